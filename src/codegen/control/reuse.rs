//! Marks the sources that the next instruction reads again, which spares a register bank a read.

use warpsmith_isa::{Instruction, Operand, Register, RegisterFile, timing::Class};

use crate::codegen::code::Step;

pub fn mark(steps: &mut [Step]) {
    for index in 1..steps.len() {
        let (step, next) = (&steps[index - 1], &steps[index]);
        let has_cache = |step: &Step| {
            matches!(
                step.class,
                Class::Alu | Class::Float | Class::Multiply | Class::Half | Class::Double
            ) && step.has_fixed_latency()
        };
        let (this, following) = (&step.instruction, &next.instruction);
        let are_mma = step.class.is_warp_mma()
            && step.instruction.modifiers == next.instruction.modifiers
            && step.class == next.class;
        if !(has_cache(step) && has_cache(next) || are_mma)
            || this.control.yields
            || !this.guard.is_null()
        {
            continue;
        }
        let (mut mask, mut slots) = (0, None);
        for (position, register) in general_sources(step) {
            let overlaps = |other: Register| {
                other.file == register.file
                    && other.indices().any(|one| register.indices().contains(&one))
            };
            let mut again = general_sources(next)
                .filter(|(_, other)| other.indices() == register.indices())
                .peekable();
            if again.peek().is_some() && !this.writes().any(overlaps) {
                let [own, others] =
                    *slots.get_or_insert_with(|| [this, following].map(Instruction::reuse_slots));
                let slot = own[position]
                    .filter(|&slot| again.any(|(other, _)| others[other] == Some(slot)));
                mask |= slot.map_or(0, |slot| 1 << slot);
            }
        }
        steps[index - 1].instruction.control.reuse_mask = mask;
    }
}

fn general_sources(step: &Step) -> impl Iterator<Item = (usize, Register)> {
    step.instruction.sources.iter().enumerate().filter_map(|(position, source)| match *source {
        Operand::Register(register)
            if register.file == RegisterFile::General && !register.is_null() =>
        {
            Some((position, register))
        }
        _ => None,
    })
}
