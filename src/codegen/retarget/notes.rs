//! What ptxas's cubins tell debuggers and sanitizers beside the code.
//!
//! Hopper's driver is known to do without it. No such thing is known of the others.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashSet;

use crate::{
    Span,
    codegen::Step,
    compilation::CompiledUnit,
    container::{Kernel, Unwinding, WarpSynchronization},
    ir::{Function, Role, Unit},
    lower::STACK_POINTER,
    sass::{INSTRUCTION_SIZE, Opcode::*, Register, RegisterFile},
};

pub struct Notes {
    /// The statements at which lanes meet.
    meetings: FxHashSet<Span>,
}

impl Notes {
    /// Takes the functions as they were lowered.
    pub fn new<'a>(functions: impl Iterator<Item = &'a Function>) -> Self {
        let instructions = functions.flat_map(|function| function.insts.values());
        let meetings = instructions.filter(|it| it.position(Role::Members).is_some());
        Self { meetings: meetings.map(|it| it.span).collect() }
    }

    pub fn add_to(&self, kernel: &mut Kernel, units: &PrimaryMap<Unit, CompiledUnit>) {
        let steps = units.values().flat_map(|unit| unit.code.steps());
        kernel.is_straight = true;
        for (offset, step) in (0..).step_by(INSTRUCTION_SIZE as usize).zip(steps) {
            match step.instruction.opcode {
                SHFL | VOTE | VOTEU | MATCH | REDUX | WARPSYNC | NOP
                    if self.meetings.contains(&step.span) =>
                {
                    let meeting = WarpSynchronization { offset, mask_register: None };
                    kernel.warp_synchronizations.push(meeting);
                }
                SHFL | VOTE | VOTEU | MATCH | REDUX => kernel.warp_wide_instructions.push(offset),
                BSSY | BRA | BRX | CALL => kernel.is_straight = false,
                _ => {}
            }
        }
        if !kernel.is_function && kernel.unwinding.is_empty() {
            kernel.unwinding.push(describe_frame(&units[Unit::KERNEL]));
        }
    }
}

/// A kernel's own frame. Those of its callees can be described only with `-g`, which keeps their
/// return addresses in one place.
fn describe_frame(unit: &CompiledUnit) -> Unwinding {
    let stack = Register::new(RegisterFile::General, STACK_POINTER);
    let opens = |step: &Step| {
        step.instruction.opcode == IADD3 && step.instruction.results.first() == Some(&stack)
    };
    let frame_size = unit.frame.bytes;
    let opening = unit.code.steps().position(opens).filter(|_| frame_size > 0);
    Unwinding {
        code: 0..unit.code.steps().count() as u32 * INSTRUCTION_SIZE,
        opened_at: opening.map_or(0, |index| index as u32 + 1) * INSTRUCTION_SIZE,
        frame_size,
        ..Unwinding::default()
    }
}
