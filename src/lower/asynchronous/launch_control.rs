//! `clusterlaunchcontrol`: a running cluster takes over the work of one that has not started.

use warpsmith_isa::{Modifier as M, Opcode};

use crate::{
    ir::{Binary, Build, Operand, Sign},
    lower::{Lowering, Outcome, Refusal},
    ptx::{self, Modifier::*},
};

impl Lowering<'_> {
    pub(super) fn control_launch(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [first, second] = &instruction.operands[..] else { return Err(Refusal::Unsupported) };
        if self.take(QueryCancel) {
            return self.query_cancellation(first, second);
        }
        self.take_all(&[TryCancel, Async, CompleteTxBytes]);
        let receivers = if self.take(MulticastClusterAll) { M::BROADCAST } else { M::SELFCAST };
        let (answer, barrier) = (self.shared_address(first)?, self.shared_address(second)?);
        self.effect(
            Opcode::UGETNEXTWORKID,
            &[receivers],
            &Vec::from_iter(Operand::run([answer, barrier])),
        );
        Ok(())
    }

    /// The answer has the block's `x`, then its `y` and `z` in a word, and then whether it is valid.
    fn query_cancellation(&mut self, result: &ptx::Operand, answer: &ptx::Operand) -> Outcome {
        let words = self.read_packed(answer, ptx::Type::B128)?;
        if self.take(IsCanceled) {
            let flag = self.binary_with(Binary::And, words[2], 1);
            let is_canceled = self.is_nonzero(flag);
            return self.write(result, is_canceled);
        }
        let [y, z] = [0, 2].map(|byte| self.extract_bytes(words[1], byte, 2, Sign::Unsigned));
        let block = [words[0], y, z, Operand::ZERO];
        self.take_all(&[GetFirstCtaid, V4]);
        match self.choose(&[(GetFirstCtaidX, 0), (GetFirstCtaidY, 1), (GetFirstCtaidZ, 2)]) {
            Some(axis) => self.write(result, block[axis]),
            None => self.write_packed(result, ptx::Type::B32, &block),
        }
    }
}
