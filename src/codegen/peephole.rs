//! Improvements that depend on which registers were allocated.

use warpsmith_isa::{
    Address, Adjust, Instruction, Modifiers, Opcode, Operand, Register, RegisterFile,
    SpecialRegister, Target, timing::Class,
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

/// Puts three loads that never run between any use of shared memory and an asynchronous copy to
/// it, as ptxas does. Without transaction barriers, the arrival that follows such copies gets four.
pub fn pad_copies(code: &mut Code, target: &Target) {
    let is_arrival = |step: &Step| {
        step.instruction.opcode == Opcode::ARRIVES && !target.has_opcode(Opcode::SYNCS)
    };
    let is_copy = |step: &Step| step.instruction.opcode == Opcode::LDGSTS || is_arrival(step);
    for block in code.blocks.iter_mut().filter(|block| block.steps.iter().any(is_copy)) {
        let mut is_clear = false;
        for step in std::mem::take(&mut block.steps) {
            if is_arrival(&step) || is_copy(&step) && !std::mem::replace(&mut is_clear, true) {
                let nowhere =
                    Address { descriptor: None, base: Register::RZ, uniform: None, offset: 0 };
                let mut load = Instruction::new(
                    Opcode::LDS,
                    Modifiers::NONE,
                    [Register::RZ],
                    [Operand::Address(nowhere)],
                );
                load.guard.adjust = Adjust::NOT;
                let loads = std::iter::repeat_n(load, 3 + usize::from(is_arrival(&step)));
                block.steps.extend(loads.map(|load| Step::new(load, step.ordering, step.span)));
            }
            let is_generic =
                matches!(step.instruction.opcode, Opcode::LD | Opcode::ST | Opcode::ATOM);
            is_clear &= !is_generic
                && !matches!(step.class, Class::Shared | Class::BlockBarrier | Class::Transaction);
            block.steps.push(step);
        }
    }
}

fn cleared_register(step: &Step) -> Option<u8> {
    let instruction = &step.instruction;
    let is_zero = |source: &Operand| matches!(source, Operand::Register(register) if register.is_null() && register.adjust.is_empty());
    let clears = matches!(instruction.opcode, Opcode::MOV | Opcode::IMAD)
        && instruction.guard == Register::PT
        && instruction.sources.iter().all(is_zero);
    match instruction.results[..] {
        [result] if clears && result.count == 1 && !result.is_null() => Some(result.index),
        _ => None,
    }
}
