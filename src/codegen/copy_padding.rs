//! The `pad-copies` pass: puts loads that never run between any use of shared memory and an
//! asynchronous copy to it, as ptxas does.
//!
//! It needs emitted code in its final order, and leaves that code with only those loads added.

use warpsmith_isa::{
    Address, Adjust, Instruction, Modifiers, Opcode, Operand, Register, Target, timing::Class,
};

use super::code::{Code, Step};

/// The loads before the first `LDGSTS` of a block, or the first after a use of shared memory.
const LOADS_BEFORE_COPY: usize = 3;
/// The loads before the arrival that follows such copies, on a target without transaction barriers.
const LOADS_BEFORE_ARRIVAL: usize = 4;

pub fn pad_copies(code: &mut Code, target: &Target) {
    let is_arrival = |step: &Step| {
        step.instruction.opcode == Opcode::ARRIVES && !target.has_opcode(Opcode::SYNCS)
    };
    let is_copy = |step: &Step| step.instruction.opcode == Opcode::LDGSTS || is_arrival(step);
    for block in code.blocks.iter_mut().filter(|block| block.steps.iter().any(is_copy)) {
        let mut is_padded = false;
        for step in std::mem::take(&mut block.steps) {
            let count = if is_arrival(&step) {
                LOADS_BEFORE_ARRIVAL
            } else if is_copy(&step) && !is_padded {
                is_padded = true;
                LOADS_BEFORE_COPY
            } else {
                0
            };
            block
                .steps
                .extend((0..count).map(|_| Step::new(idle_load(), step.ordering, step.span)));
            is_padded &= !may_use_shared_memory(&step);
            block.steps.push(step);
        }
    }
}

/// `@!PT LDS RZ, [RZ]`
fn idle_load() -> Instruction {
    let nowhere = Address { descriptor: None, base: Register::RZ, uniform: None, offset: 0 };
    let mut load =
        Instruction::new(Opcode::LDS, Modifiers::NONE, [Register::RZ], [Operand::Address(nowhere)]);
    load.guard.adjust = Adjust::NOT;
    load
}

fn may_use_shared_memory(step: &Step) -> bool {
    matches!(step.instruction.opcode, Opcode::LD | Opcode::ST | Opcode::ATOM)
        || matches!(step.class, Class::Shared | Class::BlockBarrier | Class::Transaction)
}
