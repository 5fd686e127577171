//! Barriers of a warp and of a block.

use super::{Lowering, Outcome, Refusal};
use crate::{
    ir::{Build, Machine, Operand, Traits},
    ptx::{self, Modifier},
    sass::{Modifier as M, Modifiers, Opcode},
};

impl Lowering<'_> {
    pub fn barrier(&mut self, instruction: &ptx::Instruction) -> Outcome {
        if self.take(Modifier::Warp) {
            let members = self.members(instruction)?;
            self.effect(Opcode::WARPSYNC, &[], &[members]);
            return Ok(());
        }
        self.take(Modifier::Cta);
        let is_aligned = self.take(Modifier::Aligned) || instruction.opcode == ptx::Opcode::Bar;
        let [ptx::Operand::Immediate(number)] = instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        if !is_aligned || !self.take(Modifier::Sync) {
            return Err(Refusal::Unsupported);
        }
        let storage = &mut self.placement.storage;
        storage.barrier_count = storage.barrier_count.max(number as u8 + 1);
        let barrier = Machine::new(Opcode::BAR, Modifiers::new(&[M::SYNC, M::DEFER_BLOCKING]));
        self.emit(
            barrier.with_traits(Traits::ALIGNED).into(),
            &[],
            &[Operand::literal(number as u32)],
        );
        Ok(())
    }
}
