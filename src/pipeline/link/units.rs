//! Compiles the functions of one section, callees first, so that callers know what each overwrites.

use cranelift_entity::PrimaryMap;
use warpsmith_cubin::Unwinding;
use warpsmith_graph::post_order;

use super::{Linker, Targets, repairs::describe_repairs};
use crate::{
    Diagnostic, Frame,
    codegen::{Code, select::Literals},
    ir::{CallTarget, Convention, Flow, Footprint, Op, Storage, Unit},
    lower::LoweredUnit,
    pipeline::{
        Pass, Trace,
        passes::{Compilation, Context, Failure, Log},
        tools_patch,
    },
};

pub struct CompiledUnit {
    pub name: String,
    pub is_routine: bool,
    pub code: Code,
    pub footprint: Footprint,
    /// One more than its highest general register.
    pub registers: u32,
    pub frame: Frame,
    /// The most bytes that it takes from the stack, without its callees.
    pub stack_bytes: u32,
    pub unwinding: Option<Unwinding>,
    pub trace: Option<Trace>,
}

/// What is known of a section's functions so far.
struct Callees {
    compiled: PrimaryMap<Unit, Option<CompiledUnit>>,
    /// That of a call which may lead to any of them.
    any_flow: Flow,
    /// The general registers from this one on do not exist.
    end: u32,
    /// The fewest registers that a `setmaxnreg` leaves the kernel with.
    lowest_limit: Option<u32>,
}

impl Linker<'_> {
    /// Also returns the kernel's storage.
    pub(super) fn compile_units(
        &self,
        units: PrimaryMap<Unit, LoweredUnit>,
        targets: &Targets,
        limit: u32,
        literals: &mut Literals,
        log: &mut Log,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(Storage, PrimaryMap<Unit, CompiledUnit>), Failure> {
        let is_private = |unit: Unit| units[unit].function.calls.convention == Convention::Private;
        let private = |target: &CallTarget| match *target {
            CallTarget::Unit(unit) if is_private(unit) => Some(unit),
            _ => None,
        };
        let order = post_order(units.keys().rev(), |unit| targets[unit].iter().filter_map(private));
        let functions = units.values().map(|unit| &unit.function);
        let mut callees = Callees {
            compiled: units.keys().map(|_| None).collect(),
            any_flow: Flow::of_any(functions.filter(|it| !it.is_kernel())),
            end: limit - self.target.limits.reserved_registers,
            lowest_limit: units[Unit::KERNEL].storage.lowest_register_limit,
        };
        let mut waiting: PrimaryMap<Unit, _> = units.into_iter().map(|unit| Some(unit.1)).collect();
        let mut storage = Storage::default();
        for index in order {
            let unit = waiting[index].take().expect("the order has each unit once");
            let (compiled, own) =
                self.compile_unit(index, unit, &callees, literals, log, warnings)?;
            if self.options.is_tools_patch {
                tools_patch::review_code(&compiled.code)?;
            }
            callees.compiled[index] = Some(compiled);
            storage =
                Storage { barrier_count: storage.barrier_count.max(own.barrier_count), ..own };
        }
        Ok((storage, callees.compiled.into_iter().filter_map(|unit| unit.1).collect()))
    }

    fn compile_unit(
        &self,
        index: Unit,
        unit: LoweredUnit,
        callees: &Callees,
        literals: &mut Literals,
        log: &mut Log,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(CompiledUnit, Storage), Failure> {
        let LoweredUnit { name, function, storage, is_routine } =
            self.introduce(index, unit, callees);
        let bounds = self.options.bounds(&self.kernel.directives);
        let mut context = Context::new(self.options, self.target, bounds, storage, literals);
        if index == Unit::KERNEL {
            let counts = callees.compiled.values().flatten().map(|callee| callee.registers);
            context.least_registers = counts.max().unwrap_or(0);
        } else if is_routine {
            // Its callers pay for every register that it would spend on hiding latency.
            context.dropped.push(Pass::Schedule);
        }
        let trace = self.options.keeps_traces.then(Trace::default);
        let mut compilation =
            Compilation { name: &name, function, code: None, context, log, trace };
        // Few functions need a second copy, so it is cheaper to lower again than to keep one.
        compilation.compile(|| {
            let (_, unit) = self
                .lower()?
                .units
                .into_iter()
                .find(|unit| unit.0 == index)
                .expect("lowering gives the same units each time");
            let LoweredUnit { function, storage, .. } = self.introduce(index, unit, callees);
            Ok((function, storage))
        })?;
        for repairs in compilation.context.repairs.drain(..) {
            warnings.extend(describe_repairs(repairs, self.module));
        }
        Ok(CompiledUnit::new(compilation, is_routine))
    }

    /// Tells a function what its callees overwrite, and what its kernel leaves it.
    fn introduce(&self, index: Unit, mut unit: LoweredUnit, callees: &Callees) -> LoweredUnit {
        let Callees { ref compiled, any_flow, end, lowest_limit } = *callees;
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
                CallTarget::Unit(callee) => match &compiled[callee] {
                    Some(callee) if callee.footprint.convention == Convention::Private => {
                        callee.footprint.clone()
                    }
                    _ => Footprint::standard(end, any_flow),
                },
            };
        }
        unit.storage.keeps_stack_pointer |= unit.function.footprints().any(|one| one.uses_stack);
        if index != Unit::KERNEL {
            unit.storage.lowest_register_limit = lowest_limit;
        }
        unit
    }
}

impl CompiledUnit {
    fn new(compilation: Compilation, is_routine: bool) -> (Self, Storage) {
        let Compilation { name, function, code, context, trace, .. } = compilation;
        let (Some(code), Some(allocation), Some(emitted)) =
            (code, context.allocation, context.emitted)
        else {
            unreachable!("the function has been compiled")
        };
        let (frame, mut footprint, storage) = (emitted.frame, emitted.footprint, context.storage);
        let bytes = |op| {
            let count = function.layout().filter(|&(_, inst)| function[inst].op == op).count();
            4 * count as u32 + frame.saved_bytes()
        };
        // The standard convention takes a certain number of registers for granted.
        let limits = &context.target.limits;
        let is_standard = function
            .footprints()
            .chain([&footprint])
            .any(|one| one.convention == Convention::Standard);
        let least = if is_standard { limits.min_registers - limits.reserved_registers } else { 0 };
        footprint.uses_stack |= frame.size() > 0 || storage.allocates;
        let unit = Self {
            name: name.into(),
            is_routine,
            trace: trace.map(|it| it.finish(name, &function, &allocation, &code, &storage)),
            code,
            footprint,
            registers: allocation.register_count.max(least),
            frame: Frame {
                bytes: frame.size(),
                spill_store_bytes: bytes(Op::Spill) + storage.spill_store_bytes,
                spill_load_bytes: bytes(Op::Reload) + storage.spill_load_bytes,
            },
            stack_bytes: frame.extent(),
            unwinding: frame.unwinding(&function.calls),
        };
        (unit, storage)
    }
}
