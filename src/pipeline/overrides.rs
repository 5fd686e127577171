//! The options that edit a checked module, as if its text had said otherwise.

use crate::{
    Diagnostic, Options, Severity,
    ptx::{
        Directives, Instruction, Modifier, Module, Opcode, Space, Statement, Type, hints,
        limits::MAX_DIAGNOSTICS,
    },
};

const CACHE_OPERATORS: [Modifier; 7] = {
    use Modifier::*;
    [Ca, Cg, Cs, Lu, Cv, Wb, Wt]
};

/// An access with one of these says how it is cached, and takes no cache operator.
const OWN_CACHING: [Modifier; 13] = {
    use Modifier::*;
    [
        Volatile,
        Relaxed,
        Acquire,
        Release,
        Async,
        Bulk,
        L1EvictNormal,
        L1EvictFirst,
        L1EvictLast,
        L1EvictUnchanged,
        L1NoAllocate,
        L2EvictFirst,
        L2EvictLast,
    ]
};

/// A cache operator for global and generic accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheOverride {
    pub operator: Modifier,
    /// Whether it also replaces an operator that an instruction names.
    pub is_forced: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The only kernels of a whole program to assemble, unless it is empty.
    pub entries: Vec<String>,
    pub load_cache: Option<CacheOverride>,
    pub store_cache: Option<CacheOverride>,
    /// `.maxntid`, for a kernel that states no block size.
    pub max_threads: Option<[u32; 3]>,
    /// `.minnctapersm`, for a kernel that has none.
    pub min_blocks: Option<u32>,
    /// Whether those two and the register limit also replace what a kernel states.
    pub replaces_directives: bool,
    /// The register limit of the functions of an object, in place of the general one.
    pub function_registers: Option<u32>,
    pub warns_about_doubles: bool,
}

/// Edits `module` as `options` ask.
pub fn apply(options: &Options, module: &mut Module) -> Result<(), Diagnostic> {
    let overrides = &options.overrides;
    let kernels = || module.functions.values().filter(|it| it.is_kernel).map(|it| it.name);
    if let Some(name) = overrides.entries.iter().find(|&name| kernels().all(|it| it != name)) {
        let message = format!("Unknown function {name}; {}", hints::for_kernel(name, kernels()));
        return Err(Diagnostic::new(Severity::Fatal, None, message));
    }
    let reads_instructions =
        overrides.warns_about_doubles || overrides.load_cache.or(overrides.store_cache).is_some();
    for function in module.functions.values_mut() {
        if function.is_kernel {
            overrides.bound(&mut function.directives, options.max_registers);
            // Other objects may name any kernel of this one.
            let entries = if options.is_relocatable { &[] } else { &overrides.entries[..] };
            function
                .body
                .take_if(|_| !entries.is_empty() && !entries.iter().any(|it| it == function.name));
        }
        let body = function.body.iter_mut().filter(|_| reads_instructions);
        for statement in body.flat_map(|body| &mut body.statements) {
            if let Statement::Instruction(instruction) = statement {
                overrides.edit(instruction, &mut module.warnings);
            }
        }
    }
    Ok(())
}

impl Overrides {
    fn bound(&self, directives: &mut Directives, max_registers: Option<u32>) {
        let states_threads = directives.max_threads.or(directives.required_threads).is_some();
        if self.max_threads.is_some() && (self.replaces_directives || !states_threads) {
            (directives.max_threads, directives.required_threads) = (self.max_threads, None);
        }
        if self.replaces_directives {
            directives.min_blocks = self.min_blocks.or(directives.min_blocks);
            directives.max_registers = max_registers.or(directives.max_registers);
        } else {
            directives.min_blocks = directives.min_blocks.or(self.min_blocks);
        }
    }

    fn edit(&self, instruction: &mut Instruction, warnings: &mut Vec<Diagnostic>) {
        match instruction.opcode {
            Opcode::Ld | Opcode::Ldu => {
                self.load_cache.iter().for_each(|cache| cache.apply(instruction))
            }
            Opcode::St => self.store_cache.iter().for_each(|cache| cache.apply(instruction)),
            _ => {}
        }
        let is_double = self.warns_about_doubles && instruction.types.contains(&Type::F64);
        if is_double && warnings.len() < MAX_DIAGNOSTICS {
            let message = "The instruction uses double precision";
            warnings.push(Diagnostic::new(Severity::Warning, Some(instruction.span), message));
        }
    }
}

impl CacheOverride {
    fn apply(self, access: &mut Instruction) {
        let space = access.modifiers.iter().find_map(|modifier| modifier.space());
        // Data that never changes has no coherence to choose, only its stay in the cache.
        let is_pointless = access.has(Modifier::Nc) && self.operator != Modifier::Cs;
        let keeps_its_own = access.find(&OWN_CACHING).is_some()
            || !self.is_forced && access.find(&CACHE_OPERATORS).is_some();
        if space.is_none_or(|space| space == Space::Global) && !is_pointless && !keeps_its_own {
            access.modifiers.retain(|modifier| !CACHE_OPERATORS.contains(modifier));
            access.modifiers.push(self.operator);
        }
    }
}
