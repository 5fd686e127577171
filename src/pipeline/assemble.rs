//! A whole module: checking it, compiling its kernels side by side, and writing the cubin.

use std::{
    panic::{self, AssertUnwindSafe},
    time::Instant,
};
use warpsmith_cubin::CudaRelease;

use rustc_hash::{FxHashMap, FxHashSet};
use warpsmith_cubin::{self as cubin, Cubin};
use warpsmith_graph::post_order;
use warpsmith_isa::{Architecture, Target};

use super::{
    Pass, directives,
    dwarf::{Dwarf, Program},
    link::{CompiledKernel, Linker},
    passes::{Failure, Log},
    source_map::SourceMap,
    threads, tools_patch,
};
use crate::{
    Assembled, DebugLevel, Diagnostic, Diagnostics, FunctionReport, OptimizationLevel, Options,
    Severity, Span,
    codegen::RegisterPolicy,
    lower::{self, ModuleLayout},
    ptx::{self, FunctionId},
};

/// Starting threads costs about as much as compiling this many statements.
const PARALLEL_STATEMENTS: usize = 2000;

/// Assembles one PTX module into a cubin.
///
/// It does no I/O and keeps no state, and the same input always gives the same bytes.
///
/// ```
/// use warpsmith::{Architecture, Options, assemble};
///
/// let ptx = "
///     .version 8.0
///     .target sm_90
///     .address_size 64
///     .visible .entry nothing() { ret; }";
/// let assembled = assemble(ptx, &Options::new(Architecture::SM_90))?;
/// assert!(assembled.cubin.starts_with(b"\x7fELF"));
/// assert_eq!(assembled.report.kernels[0].name, "nothing");
/// # Ok::<(), warpsmith::Diagnostics>(())
/// ```
///
/// # Errors
///
/// Everything that is wrong with the module, or that cannot be compiled, with its place.
pub fn assemble(ptx: &str, options: &Options) -> Result<Assembled, Diagnostics> {
    let fatal = |message: String| Diagnostic::new(Severity::Fatal, None, message);
    options.check_pass_names().map_err(fatal)?;
    let mut assembled = Assembled::default();
    let times = &mut assembled.report.pass_times;
    let mut module = times
        .time("parse", || ptx::check_joined(ptx, &options.later_starts, options.architecture))?;
    super::overrides::apply(options, &mut module)?;
    let target = Target::of(options.architecture).ok_or_else(|| {
        let architecture = options.architecture;
        fatal(format!(
            "Machine code for '{architecture}' is not supported: {}",
            architecture.advice()
        ))
    })?;
    let (release, first) = (options.cuda_release, CudaRelease::first_with(options.architecture));
    if release < first {
        let (architecture, CudaRelease { major, minor, .. }) = (options.architecture, first);
        return Err(
            fatal(format!("{architecture} needs CUDA {major}.{minor}, not {release}")).into()
        );
    }
    directives::review_bounds(&mut module, target);
    if options.is_tools_patch {
        tools_patch::review_module(&module)?;
    }
    if options.is_tools_patch || !options.is_relocatable {
        lower::define_extern_variables(&mut module);
    }
    assembled.warnings = std::mem::take(&mut module.warnings);
    // A module that was compiled for debugging asks for it by itself.
    let debugging = module.is_debug.then(|| Options {
        level: OptimizationLevel::O0,
        debug: DebugLevel::Frames,
        ..options.clone()
    });
    let options = debugging.as_ref().unwrap_or(options);
    if options.enables(Pass::Devirtualize) && !options.is_relocatable {
        times.time(Pass::Devirtualize.name(), || lower::devirtualize(&mut module));
    }
    let mut layout = ModuleLayout::new(&module, target, options.for_lowering())?;
    let dwarf = Dwarf::wanted(&module, options).unwrap_or_else(|warning| {
        assembled.warnings.push(warning);
        None
    });
    layout.watched_registers = dwarf.as_ref().map(Dwarf::registers).unwrap_or_default();
    assembled.warnings.extend(directives::review_convention(&module, &layout, options)?);
    let mut source_map = (options.debug >= DebugLevel::Lines)
        .then(|| times.time("lines", || SourceMap::new(ptx, &module)));
    let job =
        Job { module: &module, layout: &layout, source_map: source_map.as_ref(), target, options };
    let (mut kernels, mut sections, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for outcome in job.compile_all() {
        assembled.report.pass_times.merge(&outcome.log.times);
        assembled.listings += &outcome.log.listings;
        assembled.warnings.extend(outcome.warnings);
        match outcome.compiled {
            Ok(CompiledKernel { kernel, report, places }) => {
                if kernel.is_function {
                    let function = FunctionReport { name: report.name, frame: report.frame };
                    assembled.report.functions.push(function);
                } else {
                    assembled.report.kernels.push(report);
                }
                kernels.push(kernel);
                sections.push(places);
            }
            Err(found) => errors.extend(found),
        }
    }
    if !errors.is_empty() {
        // A function is refused once for each kernel and call that it is inlined in.
        errors.sort_by_key(|error| (error.span.is_none(), error.span));
        errors.dedup();
        return Err(Diagnostics(errors));
    }
    if !options.cuda_release.is_cuda_13() && kernels.iter().any(|it| it.blocks_are_clusters) {
        return Err(fatal(format!(".blocksareclusters needs CUDA 13, not {release}")).into());
    }
    if let Some((dwarf, SourceMap { info, .. })) = dwarf.zip(source_map.as_mut()) {
        let program = Program::new(&module, &layout, target, &kernels, &sections);
        info.descriptions = dwarf.write(&program, info);
    }
    assembled.report.global_bytes = layout.global_bytes();
    let aliases =
        module.functions.values().filter(|_| options.is_relocatable).filter_map(|alias| {
            let function = module.functions[alias.exported_alias_of()?].name.into();
            Some(cubin::Alias {
                name: alias.name.into(),
                linkage: lower::linkage_of(alias.linkage),
                function,
            })
        });
    let declared = module.functions.values().filter(|it| it.is_kernel && it.body.is_none());
    let cubin = Cubin {
        kernels,
        cuda_release: options.cuda_release.of_cubins(),
        is_relocatable: options.is_relocatable && !options.is_tools_patch,
        signatures: layout.signatures(&module),
        aliases: aliases.collect(),
        external_kernels: declared.map(|kernel| kernel.name.into()).collect(),
        variables: layout.variables,
        address_table: layout.address_table,
        references: layout.references,
        debug: source_map.map(|map| map.info),
        ..Cubin::new(options.architecture)
    };
    if options.is_tools_patch {
        tools_patch::review_symbols(&cubin)?;
    }
    assembled.cubin = assembled.report.pass_times.time("write", || cubin.write());
    Ok(assembled)
}

struct Job<'a> {
    module: &'a ptx::Module<'a>,
    layout: &'a ModuleLayout,
    source_map: Option<&'a SourceMap>,
    target: &'a Target,
    options: &'a Options,
}

struct Outcome {
    compiled: Result<CompiledKernel, Vec<Diagnostic>>,
    warnings: Vec<Diagnostic>,
    log: Log,
}

impl Job<'_> {
    fn compile_all(&self) -> Vec<Outcome> {
        let kernels = self
            .module
            .functions
            .iter()
            .filter(|&(id, function)| function.is_kernel || self.layout.graph.is_separate(id));
        let (ids, sizes): (Vec<FunctionId>, Vec<usize>) = kernels
            .filter_map(|(id, function)| Some((id, function.body.as_ref()?.statements.len())))
            .unzip();
        let beside_largest = sizes.iter().sum::<usize>() - sizes.iter().max().unwrap_or(&0);
        let limits = self.limits_of_callees();
        let limit = |id: &FunctionId| {
            let asked = self.options.overrides.function_registers;
            let asked = asked.filter(|_| !self.module.functions[*id].is_kernel);
            limits.get(id).copied().into_iter().chain(asked).min()
        };
        let compile = |id: &FunctionId| match limit(id) {
            Some(limit) => {
                self.compile(*id, &Options { max_registers: Some(limit), ..self.options.clone() })
            }
            None => self.compile(*id, self.options),
        };
        match beside_largest >= PARALLEL_STATEMENTS {
            true => threads::map(&ids, compile),
            false => ids.iter().map(compile).collect(),
        }
    }

    /// The linker refuses a callee with more registers than its kernel may have, so a function with
    /// a section of its own keeps to the limits of the kernels that are known to call it.
    fn limits_of_callees(&self) -> FxHashMap<FunctionId, u32> {
        let Self { module, layout: ModuleLayout { graph, .. }, target, options, .. } = *self;
        let mut limits = FxHashMap::default();
        for (id, kernel) in
            module.functions.iter().filter(|it| it.1.is_kernel && options.is_relocatable)
        {
            let limit = RegisterPolicy::new(
                target,
                options.bounds(&kernel.directives),
                &Default::default(),
            )
            .limit;
            let callees = |id| {
                let pointees =
                    graph.pointed_to.iter().filter(move |_| graph.summaries[id].calls_pointers);
                graph.callees(id).chain(pointees.copied())
            };
            if limit < options.max_registers.unwrap_or(target.limits.max_registers) {
                for callee in post_order(callees(id), callees) {
                    let least = limits.entry(callee).or_insert(limit);
                    *least = limit.min(*least);
                }
            }
        }
        limits
    }

    fn compile(&self, id: FunctionId, options: &Options) -> Outcome {
        let Self { module, layout, source_map, target, .. } = *self;
        let (start, kernel) = (Instant::now(), &module.functions[id]);
        let (mut log, mut warnings) = (Log::default(), Vec::new());
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            Linker { module, layout, source_map, id, kernel, options, target }
                .link(&mut log, &mut warnings)
        }));
        let mut compiled = outcome.unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let cause = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("it panicked");
            Err(Failure::internal(log.times.latest().unwrap_or_default(), cause))
        });
        if let Ok(compiled) = &mut compiled {
            compiled.report.compile_time = start.elapsed();
        }
        let compiled = compiled.map_err(|failure| self.explain(failure, kernel.name, &log));
        Outcome { compiled, warnings, log }
    }

    fn explain(&self, failure: Failure, kernel: &str, log: &Log) -> Vec<Diagnostic> {
        let fatal = |message| vec![Diagnostic::new(Severity::Fatal, None, message)];
        match failure {
            Failure::Errors(errors) => errors,
            Failure::Unsupported(spans) => refuse(self.module, &spans, self.options.architecture),
            Failure::OutOfRegisters(_, limit) => {
                fatal(format!("Insufficient registers ({limit}) to compile function '{kernel}'"))
            }
            Failure::Internal { pass, fault } => fatal(format!(
                "Internal error in pass '{pass}' of kernel '{kernel}': {fault}{}",
                log.listings
            )),
        }
    }
}

/// An error that names each of the PTX instructions at these places.
fn refuse(module: &ptx::Module, spans: &[Span], architecture: Architecture) -> Vec<Diagnostic> {
    let places = FxHashSet::from_iter(spans);
    let bodies = module.functions.values().filter_map(|function| function.body.as_ref());
    let refusals =
        bodies.flat_map(|body| &body.statements).filter_map(|statement| match statement {
            ptx::Statement::Instruction(found) if places.contains(&found.span) => {
                let message = format!("Instruction '{found}' is not supported on {architecture}");
                Some(Diagnostic::error(found.span, message))
            }
            _ => None,
        });
    let refusals = Vec::from_iter(refusals.take(ptx::limits::MAX_DIAGNOSTICS));
    if refusals.is_empty() {
        // What has no instruction of its own, such as the return at the end of a body.
        let message = format!("The function's entry or exit is not supported on {architecture}");
        return vec![Diagnostic::error(spans[0], message)];
    }
    refusals
}

#[cfg(test)]
mod tests {
    use warpsmith_isa::Generation;

    use super::*;

    #[test]
    fn a_generation_without_forms_refuses_every_instruction_by_name() {
        let ptx = ".version 8.0\n.target sm_90\n.address_size 64
            .visible .entry k(.param .u64 p) {
                .reg .b64 %p; .reg .f32 %x;
                ld.param.u64 %p, [p];
                ld.global.f32 %x, [%p];
                mul.f32 %x, %x, %x;
                st.global.f32 [%p], %x;
                ret;
            }";
        let options = Options::new(Architecture::SM_90);
        let hopper = Target::of(options.architecture).unwrap();
        let target = &Target { generation: Generation::Unknown, ..hopper.clone() };
        let module = &ptx::check(ptx, options.architecture).unwrap();
        let layout = &ModuleLayout::new(module, target, options.for_lowering()).unwrap();
        let job = Job { module, layout, source_map: None, target, options: &options };
        let errors = job.compile_all().remove(0).compiled.err().unwrap();
        let named = Vec::from_iter(errors.iter().map(|it| it.message.split('\'').nth(1).unwrap()));
        assert_eq!(named, ["ld.global.f32", "mul.f32", "st.global.f32", "ret"]);
    }
}
