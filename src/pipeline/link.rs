//! One section of code: compiling its functions, callees first, and putting them together.
//!
//! It is a kernel's, or in a relocatable module that of a function which others may call.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use warpsmith_cubin as cubin;
use warpsmith_graph::post_order;
use warpsmith_isa::{INSTRUCTION_SIZE, Opcode, Target};

use crate::{
    Diagnostic, FunctionReport, KernelReport, Options, PassTimes,
    codegen::{self, RegisterPolicy, select::Literals},
    ir::{CallTarget, Convention, Flow, Footprint, Unit},
    lower::{Lowered, LoweredUnit, ModuleLayout, Storage, linkage_of},
    pipeline::{
        compilation::{Compilation, CompiledUnit, Failure},
        optional::Optional,
        source_map::SourceMap,
    },
    ptx,
};

pub struct CompiledKernel {
    pub kernel: cubin::Kernel,
    pub report: KernelReport,
}

pub struct Linker<'a> {
    pub module: &'a ptx::Module<'a>,
    pub layout: &'a ModuleLayout,
    pub source_map: Option<&'a SourceMap>,
    pub kernel: &'a ptx::Function<'a>,
    pub options: &'a Options,
    pub target: &'a Target,
    pub times: &'a mut PassTimes,
    pub listings: &'a mut String,
    pub warnings: &'a mut Vec<Diagnostic>,
}

type Targets = PrimaryMap<Unit, Vec<CallTarget>>;

impl Linker<'_> {
    pub fn link(&mut self, lowered: Lowered) -> Result<CompiledKernel, Failure> {
        let Lowered { units, pointees, pointer_signatures, .. } = lowered;
        let storage = &units[Unit::KERNEL].storage;
        let RegisterPolicy { limit, entry_limit, .. } =
            RegisterPolicy::new(self.target, self.options, &self.kernel.directives, storage);
        storage.check_register_trades(entry_limit.unwrap_or(limit), self.target)?;
        let targets: Targets = (units.values())
            .map(|unit| unit.function.calls.callees.values().map(|callee| callee.0).collect())
            .collect();
        let has_pointers = targets.values().flatten().any(|&target| target == CallTarget::Pointer);
        let pointers = [&None].into_iter().chain(&pointees).filter(|_| has_pointers);
        let mut literals = Literals::new(pointers.clone().count());
        let annotator = codegen::Annotator::new(units.values().map(|unit| &unit.function));
        let (storage, units) = self.compile_units(units, &targets, limit, &mut literals)?;
        let stack_size = stack_size(&units, &targets, &pointees);
        let most = self.target.limits.local_bytes;
        if stack_size > most.into() {
            return Err(crate::lower::too_much(self.kernel, "local data", stack_size, most).into());
        }
        let CompiledKernel { mut kernel, report } =
            self.describe(&units, &storage, stack_size as u32, entry_limit.unwrap_or(limit));
        kernel.indirect_signatures = pointer_signatures;
        self.annotate(&units, &mut kernel);
        annotator.annotate(&mut kernel, &units, &storage);
        let code = units.into_iter().map(|(_, unit)| unit.code).collect();
        let starts = self
            .times
            .time("encode", || codegen::encode(code, &self.layout.address_table, &mut kernel))?;
        let mut end = kernel.code.len() as u32 * INSTRUCTION_SIZE;
        for (function, &start) in kernel.functions.iter_mut().rev().zip(starts.values().rev()) {
            (function.offset, function.size) = (start, std::mem::replace(&mut end, start) - start);
        }
        // A pointer to no function of this kernel leads out of its code, and so faults.
        let offsets = pointers.map(|unit| unit.map_or(NOWHERE, |unit| starts[unit].into()));
        kernel.literals = literals.into_bytes(offsets);
        Ok(CompiledKernel { kernel, report })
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

    /// Also returns the kernel's storage.
    fn compile_units(
        &mut self,
        units: PrimaryMap<Unit, LoweredUnit>,
        targets: &Targets,
        limit: u32,
        literals: &mut Literals,
    ) -> Result<(Storage, PrimaryMap<Unit, CompiledUnit>), Failure> {
        let private = |target: &CallTarget| match *target {
            CallTarget::Unit(unit)
                if units[unit].function.calls.convention == Convention::Private =>
            {
                Some(unit)
            }
            _ => None,
        };
        let order = post_order(units.keys().rev(), |unit| targets[unit].iter().filter_map(private));
        let callees = units.values().map(|unit| &unit.function).filter(|it| !it.is_kernel());
        let any_flow = Flow::of_any(callees);
        let lowest_limit = units[Unit::KERNEL].storage.lowest_register_limit;
        let mut waiting: PrimaryMap<Unit, _> = units.into_iter().map(|unit| Some(unit.1)).collect();
        let mut compiled: PrimaryMap<Unit, Option<CompiledUnit>> =
            waiting.keys().map(|_| None).collect();
        let end = limit - self.target.limits.reserved_registers;
        let mut storage = Storage::default();
        for index in order {
            let mut unit = waiting[index].take().expect("the order has each unit once");
            for (target, footprint) in unit.function.calls.callees.values_mut() {
                *footprint = match *target {
                    CallTarget::System(call) => {
                        let is_frugal = self.options.cuda_release.has_frugal_driver(self.target);
                        Footprint::of_system_call(call, is_frugal, end)
                    }
                    CallTarget::Pointer => Footprint::standard(end, any_flow),
                    CallTarget::Symbol(_) | CallTarget::Address => {
                        Footprint::standard(end, Flow::UNKNOWN)
                    }
                    CallTarget::Unit(callee) => (compiled[callee].as_ref())
                        .filter(|callee| callee.footprint.convention == Convention::Private)
                        .map_or_else(
                            || Footprint::standard(end, any_flow),
                            |callee| callee.footprint.clone(),
                        ),
                };
            }
            unit.storage.keeps_stack_pointer |=
                unit.function.footprints().any(|one| one.uses_stack);
            if index != Unit::KERNEL {
                unit.storage.lowest_register_limit = lowest_limit;
            }
            let mut options = self.options.clone();
            let mut least_registers = 0;
            if index == Unit::KERNEL {
                least_registers =
                    compiled.values().flatten().map(|callee| callee.registers).max().unwrap_or(0);
            } else if unit.is_routine {
                // Its callers pay for every register that it would spend on hiding latency.
                options.disable(Optional::Schedule);
            }
            let mut compilation = Compilation {
                module: self.module,
                kernel: self.kernel,
                name: &unit.name,
                options: &options,
                target: self.target,
                function: unit.function,
                storage: unit.storage,
                least_registers,
                is_reconverged: false,
                literals,
                times: self.times,
                listings: self.listings,
                warnings: self.warnings,
                trace: options.keeps_traces.then(Default::default),
            };
            let outcome = compilation.run("lower", |_| ()).and_then(|()| compilation.compile())?;
            if options.is_tools_patch {
                crate::pipeline::tools_patch::review_code(&outcome.code)?;
            }
            compiled[index] = Some(CompiledUnit { is_routine: unit.is_routine, ..outcome });
            let barrier_count = storage.barrier_count.max(compilation.storage.barrier_count);
            storage = Storage { barrier_count, ..compilation.storage };
        }
        Ok((storage, compiled.into_iter().filter_map(|unit| unit.1).collect()))
    }

    /// Everything about the kernel that does not depend on where its instructions lie.
    fn describe(
        &self,
        units: &PrimaryMap<Unit, CompiledUnit>,
        storage: &Storage,
        stack_size: u32,
        limit: u32,
    ) -> CompiledKernel {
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
            barrier_count: storage.barrier_count,
            uses_wmma: storage.uses_wmma,
            requirements: cubin::Requirements {
                edits_tensor_maps: storage.edits_tensor_maps,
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
        CompiledKernel { kernel, report }
    }
}

/// An offset beyond any kernel's code.
const NOWHERE: u64 = 1 << 40;

/// How many calls through pointers the stack has room for, one within another.
const MAX_NESTED_POINTERS: usize = 8;

/// The bytes of the deepest chain of calls. Recursion lives on what the driver adds to that.
fn stack_size(
    units: &PrimaryMap<Unit, CompiledUnit>,
    targets: &Targets,
    pointees: &[Option<Unit>],
) -> u64 {
    let callees = |unit: Unit| {
        targets[unit].iter().filter_map(|target| match *target {
            CallTarget::Unit(callee) => Some(callee),
            _ => None,
        })
    };
    let calls_pointer = |unit: &Unit| targets[*unit].contains(&CallTarget::Pointer);
    let pointees = pointees.iter().flatten().copied();
    let order = post_order(pointees.clone().chain([Unit::KERNEL]), callees);
    // Without recursion, each function that calls through a pointer is in a chain only once.
    let nesting = order.iter().copied().filter(calls_pointer).count().min(MAX_NESTED_POINTERS);
    let (mut depths, mut behind_pointer) = (SecondaryMap::<Unit, u64>::new(), 0);
    for _ in 0..=nesting {
        depths.clear();
        for &unit in &order {
            let direct = callees(unit).map(|callee| depths[callee]);
            let below = direct.chain(calls_pointer(&unit).then_some(behind_pointer)).max();
            depths[unit] = below.unwrap_or(0) + u64::from(units[unit].stack_bytes);
        }
        behind_pointer = pointees.clone().map(|unit| depths[unit]).max().unwrap_or(0);
    }
    depths[Unit::KERNEL]
}
