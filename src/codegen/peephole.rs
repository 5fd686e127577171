//! The peephole optimization that starts the `reschedule` pass: two moves of zero to an aligned
//! pair of registers become one `CS2R`.
//!
//! It needs emitted code, and leaves the blocks that it changed marked for scheduling again.

use warpsmith_isa::{
    Instruction, Modifiers, Opcode, Operand, Register, RegisterFile, SpecialRegister,
};

use super::code::{Code, Step, UNITS, reads, units};

/// Clears both registers of a pair with one instruction.
pub fn pair_zeros(code: &mut Code) {
    for block in &mut code.blocks {
        if block.steps.iter().filter_map(cleared_register).nth(1).is_none() {
            continue;
        }
        // For each register that has not been touched since, the step that cleared it.
        let mut cleared_by = [None; UNITS];
        let mut merged = vec![false; block.steps.len()];
        for index in 0..block.steps.len() {
            let step = &block.steps[index];
            reads(&step.instruction, |register, _| {
                units(register).for_each(|unit| cleared_by[unit] = None)
            });
            step.instruction.writes().flat_map(units).for_each(|unit| cleared_by[unit] = None);
            if step.ordering.is_fence() {
                cleared_by = [None; UNITS];
            }
            let Some(register) = cleared_register(step) else { continue };
            match cleared_by[usize::from(register ^ 1)].take() {
                Some(earlier) => {
                    let pair = Register {
                        count: 2,
                        ..Register::new(RegisterFile::General, register & !1)
                    };
                    let zero = Operand::Special(SpecialRegister::Z);
                    block.steps[index] = Step::new(
                        Instruction::new(Opcode::CS2R, Modifiers::NONE, [pair], [zero]),
                        step.ordering,
                        step.span,
                    );
                    merged[earlier] = true;
                }
                None => cleared_by[usize::from(register)] = Some(index),
            }
        }
        let mut merged = merged.into_iter();
        block.steps.retain(|_| merged.next() == Some(false));
        block.is_disturbed |=
            block.steps.iter().any(|step| step.instruction.opcode == Opcode::CS2R);
    }
}

fn cleared_register(step: &Step) -> Option<u8> {
    let instruction = &step.instruction;
    let is_zero = |source: &Operand| match source {
        Operand::Register(register) => register.is_null() && register.adjust.is_empty(),
        _ => false,
    };
    let clears = matches!(instruction.opcode, Opcode::MOV | Opcode::IMAD)
        && instruction.guard == Register::PT
        && instruction.sources.iter().all(is_zero);
    match instruction.results[..] {
        [result] if clears && result.count == 1 && !result.is_null() => Some(result.index),
        _ => None,
    }
}
