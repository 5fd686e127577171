//! Barriers of a warp and of a block, and the instructions that only pause or signal.

use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{Lowering, Outcome, Refusal, operands::held_in};
use crate::{
    ir::{Build, Machine, Operand, Operands, Role, Traits},
    ptx::{self, Modifier},
};

const REDUCTIONS: [(Modifier, M); 3] =
    [(Modifier::Popc, M::POPC), (Modifier::And, M::AND), (Modifier::Or, M::OR)];

pub const WHOLE_WARP: Operand = Operand::word(u32::MAX).with_role(Role::Members);

impl Lowering<'_> {
    pub fn gather_warp(&mut self) {
        self.effect(Opcode::WARPSYNC, &[], &[WHOLE_WARP]);
    }

    /// `BAR` gets a number, a thread count that is zero for all, and any predicate to reduce.
    pub fn barrier(&mut self, instruction: &ptx::Instruction) -> Outcome {
        if self.take(Modifier::Warp) {
            let members = self.members(instruction)?;
            self.effect(Opcode::WARPSYNC, &[], &[members]);
            return Ok(());
        }
        self.take(Modifier::Cta);
        let kind = self.take_any(&[Modifier::Sync, Modifier::Arrive, Modifier::Red]);
        let (modifiers, numbers, reduced): (&[M], _, _) = match (kind, &instruction.operands[..]) {
            (Some(Modifier::Sync), numbers) => (&[M::SYNC, M::DEFER_BLOCKING], numbers, None),
            (Some(Modifier::Arrive), numbers @ [_, _]) => (&[M::ARV], numbers, None),
            (Some(Modifier::Red), [_, numbers @ .., predicate]) => {
                let reduction = self.choose(&REDUCTIONS).ok_or(Refusal::Unsupported)?;
                (&[M::RED, reduction, M::DEFER_BLOCKING], numbers, Some(predicate))
            }
            _ => return Err(Refusal::Unsupported),
        };
        let mut barrier = Machine::new(Opcode::BAR, Modifiers::new(modifiers));
        let mut operands = Operands::from_slice(&[Operand::ZERO; 2]);
        for (operand, number) in operands.iter_mut().zip(numbers) {
            *operand = self.read(number, ptx::Type::U32)?;
        }
        if let Some(predicate) = reduced {
            operands.push(self.read(predicate, ptx::Type::Pred)?);
        }
        if self.take(Modifier::Aligned) || instruction.opcode == ptx::Opcode::Bar {
            barrier = barrier.with_traits(Traits::ALIGNED);
        } else {
            operands.push(Operand::word(u32::MAX).with_role(Role::Members));
        }
        let ty = reduced.map(|_| held_in(instruction.types[0]));
        let results = self.emit(barrier.into(), ty.as_slice(), &operands);
        results.into_iter().try_for_each(|result| self.finish_with(instruction, result))
    }

    /// `nanosleep`, `pmevent` and `brkpt`
    pub fn signal(&mut self, instruction: &ptx::Instruction) -> Outcome {
        match (instruction.opcode, &instruction.operands[..]) {
            (ptx::Opcode::Nanosleep, [time]) => {
                let time = self.read(time, ptx::Type::U32)?;
                self.effect(Opcode::NANOSLEEP, &[], &[time]);
            }
            (ptx::Opcode::Pmevent, &[ptx::Operand::Immediate(events)]) => {
                let mask = if self.take(Modifier::Mask) { events } else { 1 << events };
                self.effect(Opcode::PMTRIG, &[], &[Operand::literal(mask as u32)]);
            }
            _ => self.effect(Opcode::BPT, &[M::TRAP], &[Operand::literal(1)]),
        }
        Ok(())
    }
}
