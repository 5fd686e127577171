//! One section of code: compiling its functions, callees first, and putting them together.
//!
//! It is a kernel's, or in a relocatable module that of a function which others may call.

mod annotate;
mod repairs;
mod stack;
mod units;

use cranelift_entity::PrimaryMap;
use warpsmith_cubin as cubin;
use warpsmith_isa::{INSTRUCTION_SIZE, Opcode, Target};

use self::{annotate::Annotator, stack::stack_size, units::CompiledUnit};
use super::{
    Pass,
    dwarf::{FunctionCopy, SectionPlaces},
    passes::{Failure, Log},
    source_map::SourceMap,
};
use crate::{
    Diagnostic, FunctionReport, KernelReport, Options,
    codegen::{self, RegisterPolicy, select::Literals},
    ir::{CallTarget, Storage, Unit},
    lower::{self, Lowered, ModuleLayout, linkage_of},
    ptx,
};

pub struct CompiledKernel {
    pub kernel: cubin::Kernel,
    pub report: KernelReport,
    pub places: SectionPlaces,
}

pub struct Linker<'a> {
    pub module: &'a ptx::Module<'a>,
    pub layout: &'a ModuleLayout,
    pub source_map: Option<&'a SourceMap>,
    pub id: ptx::FunctionId,
    pub kernel: &'a ptx::Function<'a>,
    pub options: &'a Options,
    pub target: &'a Target,
}

type Targets = PrimaryMap<Unit, Vec<CallTarget>>;

impl Linker<'_> {
    pub fn link(
        &self,
        log: &mut Log,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<CompiledKernel, Failure> {
        let (compiled, forgoes_registers) = self.link_once(log, warnings)?;
        if forgoes_registers {
            // A kernel that takes all that its block size allows has a known count at entry after
            // all. Any limit on the command line says so, and the block size then replaces it.
            let max_registers = Some(self.target.limits.max_registers);
            let (options, mut own) = (&Options { max_registers, ..self.options.clone() }, vec![]);
            if let Ok((trading, _)) = (Linker { options, ..*self }).link_once(log, &mut own) {
                *warnings = own;
                return Ok(trading);
            }
        }
        Ok(compiled)
    }

    /// Also says whether the kernel is at its limit, and has ignored a `setmaxnreg` to more.
    fn link_once(
        &self,
        log: &mut Log,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(CompiledKernel, bool), Failure> {
        let Lowered { units, pointees, pointer_signatures, frames, addresses, warnings: found } =
            log.times.time(Pass::Lower.name(), || self.lower())?;
        warnings.extend(found);
        let storage = &units[Unit::KERNEL].storage;
        let RegisterPolicy { limit, entry_limit, .. } =
            RegisterPolicy::new(self.target, self.options.bounds(&self.kernel.directives), storage);
        storage.check_register_trades(entry_limit.unwrap_or(limit), self.target)?;
        let targets: Targets = (units.values())
            .map(|unit| unit.function.calls.callees.values().map(|callee| callee.0).collect())
            .collect();
        let has_pointers = targets.values().flatten().any(|&target| target == CallTarget::Pointer);
        let pointers = [&None].into_iter().chain(&pointees).filter(|_| has_pointers);
        let mut literals = Literals::new(pointers.clone().count());
        let annotator = Annotator::new(units.values().map(|unit| &unit.function));
        let (storage, units) =
            self.compile_units(units, &targets, limit, &mut literals, log, warnings)?;
        let stack_size = stack_size(&units, &targets, &pointees);
        let most = self.target.limits.local_bytes;
        if stack_size > most.into() {
            return Err(lower::too_much(self.kernel, "local data", stack_size, most).into());
        }
        let (mut kernel, report) =
            self.describe(&units, &storage, stack_size as u32, entry_limit.unwrap_or(limit));
        kernel.indirect_signatures = pointer_signatures;
        self.annotate(&units, &mut kernel);
        annotator.annotate(&mut kernel, &units, &storage);
        let described =
            frames.into_iter().map(|it| it.1).zip(units.values()).zip(&kernel.unwinding);
        let functions = described.filter_map(|((frame, unit), unwinding)| {
            FunctionCopy::new(self.module, frame, unwinding, &unit.code)
        });
        let places = SectionPlaces { functions: functions.collect(), addresses };
        let code = units.into_iter().map(|(_, unit)| unit.code).collect();
        let starts = log
            .times
            .time("encode", || codegen::encode(code, &self.layout.address_table, &mut kernel))?;
        let mut end = kernel.code.len() as u32 * INSTRUCTION_SIZE;
        for (function, &start) in kernel.functions.iter_mut().rev().zip(starts.values().rev()) {
            (function.offset, function.size) = (start, std::mem::replace(&mut end, start) - start);
        }
        // A pointer to no function of this kernel leads out of its code, and so faults.
        let offsets = pointers.map(|unit| unit.map_or(NOWHERE, |unit| starts[unit].into()));
        kernel.literals = literals.into_bytes(offsets);
        let allotted = report.registers.next_multiple_of(self.target.multiprocessor.register_step);
        let forgoes_registers = (limit..storage.ignored_register_limit).contains(&allotted);
        Ok((CompiledKernel { kernel, report, places }, forgoes_registers))
    }

    fn lower(&self) -> Result<Lowered, Failure> {
        let settings = self.options.for_lowering();
        lower::lower(self.module, self.layout, self.target, settings, self.id)
            .map_err(Failure::Errors)
    }

    /// Adds what the linker and debuggers need to know of single instructions.
    fn annotate(&self, units: &PrimaryMap<Unit, CompiledUnit>, kernel: &mut cubin::Kernel) {
        let offsets = |start: u32| (start..).step_by(INSTRUCTION_SIZE as usize);
        let steps = || offsets(0).zip(units.values().flat_map(|unit| unit.code.steps()));
        if let Some(symbols) = &self.layout.symbols {
            kernel.relocations.extend(steps().filter_map(|(offset, step)| {
                let (symbol, part) = step.symbol?;
                let symbol = symbols.table[symbol].clone();
                Some(cubin::Relocation { offset, symbol, part, addend: 0 })
            }));
            // The linker sees one function in the section, and adds up the frames by itself.
            kernel.functions.clear();
            kernel.frame_size = kernel.stack_size;
        }
        if let Some(map) = self.source_map {
            kernel.lines = map.lines(steps().map(|(offset, step)| (offset, step.span)));
        }
        let mut start = 0;
        for CompiledUnit { code, unwinding, .. } in units.values() {
            let Some(unwinding) = unwinding else { break };
            let after = |count: usize| start + count as u32 * INSTRUCTION_SIZE;
            let end = after(code.steps().count());
            kernel.unwinding.push(cubin::Unwinding {
                code: start..end,
                opened_at: after(code.blocks[0].steps.len()),
                closed_at: code
                    .steps()
                    .position(|step| step.instruction.opcode == Opcode::RET)
                    .map(after),
                ..unwinding.clone()
            });
            start = end;
        }
    }

    /// Everything about the kernel that does not depend on where its instructions lie.
    fn describe(
        &self,
        units: &PrimaryMap<Unit, CompiledUnit>,
        storage: &Storage,
        stack_size: u32,
        limit: u32,
    ) -> (cubin::Kernel, KernelReport) {
        let (directives, name, limits) =
            (&self.kernel.directives, self.kernel.name, &self.target.limits);
        let (own, callees) = (&units[Unit::KERNEL], || units.values().skip(1));
        let used = units.values().map(|unit| unit.registers).fold(2, u32::max);
        // Warps that trade registers start with all that they are allowed.
        let trades = storage.highest_register_limit.is_some();
        let register_count = if trades { limit } else { used + limits.reserved_registers };
        let callee =
            |unit: &CompiledUnit| FunctionReport { name: unit.name.clone(), frame: unit.frame };
        let report = KernelReport {
            name: name.into(),
            registers: register_count,
            barriers: storage.barrier_count.into(),
            frame: own.frame,
            cumulative_stack_bytes: stack_size,
            shared_bytes: storage.shared_size.unwrap_or(0),
            compile_time: Default::default(),
            functions: callees().filter(|unit| !unit.is_routine).map(callee).collect(),
            units: units.values().map(|unit| unit.name.clone()).collect(),
            traces: units.values().filter_map(|unit| unit.trace.clone()).collect(),
            claims: units.values().flat_map(|unit| unit.code.steps()).map(|it| it.claims).collect(),
        };
        let symbol = |unit: &CompiledUnit| cubin::Function {
            name: format!("${name}${}{}", if unit.is_routine { "$" } else { "" }, unit.name),
            offset: 0,
            size: 0,
            frame_size: unit.stack_bytes,
        };
        let kernel = cubin::Kernel {
            name: name.into(),
            generation: self.target.generation,
            linkage: linkage_of(self.kernel.linkage),
            is_function: !self.kernel.is_kernel,
            is_tools_patch: self.options.is_tools_patch,
            register_count,
            register_limit: Some(limit).filter(|&limit| limit < limits.max_registers),
            frame_size: own.stack_bytes,
            stack_size,
            shared_size: storage.shared_size,
            shared_alignment: storage.shared_alignment,
            uses_reserved_shared: storage.uses_reserved_shared,
            tensor_memory: storage.tensor_memory,
            peer_accesses: storage.peer_accesses,
            sparse_mma_kinds: (storage.sparse_tensor_products.iter())
                .fold(0, |kinds, &opcode| kinds | codegen::sparse_mma_kind(opcode)),
            barrier_count: storage.barrier_count,
            uses_wmma: storage.uses_wmma,
            requirements: cubin::Requirements {
                edits_tensor_maps: storage.edits_tensor_maps,
                block_memory: directives.block_memory.unwrap_or(0),
                ..Default::default()
            },
            parameters: storage.parameters.clone(),
            pointees: storage.pointees.clone(),
            references: storage.references.clone(),
            max_threads: directives.max_threads,
            required_threads: directives.required_threads,
            cluster_shape: directives.required_cluster,
            is_explicit_cluster: directives.explicit_cluster,
            blocks_are_clusters: directives.blocks_are_clusters,
            max_cluster_rank: directives.max_cluster_rank,
            functions: callees().map(symbol).collect(),
            ..cubin::Kernel::default()
        };
        (kernel, report)
    }
}

/// An offset beyond any kernel's code.
const NOWHERE: u64 = 1 << 40;
