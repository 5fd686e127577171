//! The bodies that are too long for the table. Each hands a pass what it needs from the context,
//! and notes there what later passes must know.

use super::{Context, Failure, Pass, context::Emitted};
use crate::{
    DebugLevel,
    codegen::{self, Code, Frame, Pace, regalloc, select, warpgroup},
    ir::{self, Footprint, Function},
    opt,
};

type Outcome = Result<(), Failure>;

pub fn promote_local_arrays(function: &mut Function, cx: &mut Context) -> bool {
    let is_promoted = opt::promote_local_arrays(function, cx.storage.local_size);
    if is_promoted {
        (cx.storage.local_size, cx.storage.local_alignment) = (0, 1);
    }
    is_promoted
}

pub fn contract(function: &mut Function, cx: &mut Context) {
    opt::contract(function);
    cx.awaits_contraction = false;
}

pub fn vectorize(function: &mut Function, cx: &mut Context) {
    opt::vectorize_accesses(function, &cx.storage.alignments());
}

pub fn find_lone_lanes(function: &mut Function, cx: &mut Context) {
    codegen::find_lone_lanes(function, cx.bounds.required_threads);
}

pub fn select(function: &mut Function, cx: &mut Context) {
    select::select_instructions(function, cx.enables(Pass::Fusion), cx.target.generation);
}

pub fn drop_descriptor(function: &mut Function, cx: &mut Context) {
    codegen::drop_descriptor(function, cx.target.bank0.global_descriptor);
}

pub fn pin(function: &mut Function, cx: &mut Context) {
    if !cx.enables(Pass::Flights) {
        cx.repairs.push(warpgroup::wait_after_each_mma(function));
    }
    let limit = cx.policy().usable();
    cx.repairs.push(warpgroup::pin_registers(function, limit));
}

pub fn reconverge(function: &mut Function, cx: &mut Context) {
    codegen::reconverge(function);
    cx.is_reconverged = true;
}

pub fn collectives(function: &mut Function, cx: &mut Context) -> bool {
    if cx.options.verify {
        ir::claim_uniform_values(function);
    }
    cx.storage.barrier_count = cx.storage.barrier_count.max(codegen::barriers_named(function));
    codegen::synchronize_collectives(function, cx.target)
}

pub fn use_uniform_datapath(function: &mut Function, cx: &mut Context) {
    select::use_uniform_datapath(function, cx.target.generation);
}

pub fn name_descriptor(function: &mut Function, cx: &mut Context) {
    codegen::name_descriptor(function, cx.target.bank0.global_descriptor);
}

pub fn legalize(function: &mut Function, cx: &mut Context) -> Outcome {
    let uses_uniform = cx.enables(Pass::Uniform);
    select::legalize_operands(function, cx.target.generation, uses_uniform).map_err(|inst| {
        match function[inst].opcode().is_none_or(|opcode| cx.target.has_opcode(opcode)) {
            true => Failure::internal(
                Pass::Legalize.name(),
                format_args!("no encoding for {}", function.display(inst)),
            ),
            false => Failure::Unsupported(vec![function[inst].span]),
        }
    })?;
    cx.is_legalized = true;
    Ok(())
}

pub fn balance_pipes(function: &mut Function, cx: &mut Context) {
    select::balance_pipes(function, cx.target.generation);
}

pub fn schedule(function: &mut Function, cx: &mut Context) {
    cx.budget = Some(codegen::schedule(function, &cx.policy()));
}

pub fn predicates(function: &mut Function, cx: &mut Context) -> Outcome {
    let outcome = regalloc::allocate_predicates(function, cx.enables(Pass::RepeatComparisons));
    cx.spilled_predicates =
        outcome.map_err(|error| Failure::internal(Pass::Predicates.name(), error))?;
    Ok(())
}

pub fn allocate(function: &mut Function, cx: &mut Context) -> Outcome {
    let policy = cx.policy();
    let outcome = regalloc::allocate(function, &policy, cx.budget());
    let allocation =
        outcome.map_err(|shortage| Failure::OutOfRegisters(shortage.0, policy.limit))?;
    cx.allocation = Some(allocation);
    Ok(())
}

pub fn emit(function: &Function, cx: &mut Context) -> Code {
    let allocation = cx.allocation.as_ref().expect("emission follows allocation");
    let footprint = Footprint::of(function, allocation, cx.target.generation);
    let is_described = cx.options.debug == DebugLevel::Frames;
    let frame = Frame::new(&cx.storage, allocation, &footprint, &function.calls, is_described);
    let code = codegen::emit(function, allocation, &frame, cx.target);
    cx.emitted = Some(Emitted { frame, footprint, is_kernel: function.is_kernel() });
    code
}

pub fn reschedule(code: &mut Code, cx: &mut Context) -> Outcome {
    codegen::pair_zeros(code);
    codegen::schedule_code(code, cx.target.generation.estimates(), cx.spilled_predicates);
    Ok(())
}

pub fn protect(code: &mut Code, cx: &mut Context) -> Outcome {
    cx.repairs.push(warpgroup::protect_registers(code));
    Ok(())
}

pub fn pad_copies(code: &mut Code, cx: &mut Context) -> Outcome {
    codegen::pad_copies(code, cx.target);
    Ok(())
}

pub fn retarget(code: &mut Code, cx: &mut Context) -> Outcome {
    let is_kernel = cx.emitted.as_ref().is_some_and(|emitted| emitted.is_kernel);
    codegen::retarget(code, cx.target, is_kernel).map_err(Failure::Unsupported)
}

pub fn control(code: &mut Code, cx: &mut Context) -> Outcome {
    let pace = if cx.enables(Pass::Overlap) { Pace::Overlapped } else { Pace::Serialized };
    codegen::add_control_words(code, pace);
    Ok(())
}
