//! Ampere's mbarriers, which are ordinary words of shared memory.
//!
//! The high word counts up to its top bit, which is the phase's parity. The low word holds what the
//! last arrival of a phase reloads it with.

use super::uniform_run;
use crate::{
    ir::{Binary, Build, Condition, Op, Operand, Operands, Sign, Traits, Type},
    lower::{Lowering, Outcome, Refusal, memory::Place, order::Scope},
    ptx::{self, Modifier, Space},
    sass::{Modifier as M, Opcode},
};

const PARITY: u32 = 1 << 31;
/// What the low word holds when no arrival is expected.
const NONE_EXPECTED: u32 = 1 << 30;

impl Lowering<'_> {
    pub(super) fn counting_barrier(
        &mut self,
        instruction: &ptx::Instruction,
        operation: Modifier,
    ) -> Outcome {
        let operands = &instruction.operands;
        let result = match operation {
            Modifier::Init => {
                let barrier = self.shared_address(&operands[0])?;
                let count = self.read(&operands[1], ptx::Type::U32)?;
                let words =
                    [NONE_EXPECTED, PARITY].map(|it| self.subtract(Operand::word(it), count));
                let mut sources = self.barrier_word(barrier, 0);
                sources.extend(Operand::run(words));
                self.effect(Opcode::STS, &[M::_64], &sources);
                return Ok(());
            }
            Modifier::Inval => return self.shared_address(&operands[0]).map(drop),
            Modifier::Arrive | Modifier::ArriveDrop => {
                self.count_arrival(instruction, operation == Modifier::ArriveDrop)?
            }
            Modifier::TestWait => {
                let barrier = self.shared_address(&operands[1])?;
                let (phase, sources) = (self.phase(&operands[2])?, self.barrier_word(barrier, 1));
                let load = Place { space: Some(Space::Shared), address: barrier }.load(4, false);
                let now = self.value(load.with_traits(Traits::VOLATILE), Type::Word, &sources);
                self.acquire(Scope::Block, &[now]);
                let change = self.binary(Binary::Xor, now, phase);
                self.compare(Condition::Less, Sign::Signed, change, Operand::ZERO)
            }
            Modifier::PendingCount => {
                let [state] = self.sources(instruction, ptx::Type::B64)?;
                let high = self.high(state);
                let counted = self.and(high, Operand::word(!PARITY));
                self.subtract(Operand::word(PARITY), counted)
            }
            _ => return Err(Refusal::Unsupported),
        };
        self.finish_with(instruction, result)
    }

    /// Gives the state before the arrival.
    fn count_arrival(&mut self, instruction: &ptx::Instruction, drops: bool) -> Outcome<Operand> {
        let barrier = self.shared_address(&instruction.operands[1])?;
        let count = instruction.operands.get(2).map(|count| self.read(count, ptx::Type::U32));
        let count = count.transpose()?.unwrap_or(Operand::word(1));
        self.release(Scope::Block);
        if drops {
            self.add_to_barrier(barrier, 0, count);
        }
        if self.take(Modifier::NoComplete) {
            let before = self.add_to_barrier(barrier, 1, count);
            return Ok(self.pack(before, before));
        }
        let sources = self.barrier_word(barrier, 0);
        Ok(self.value(Op::machine(Opcode::ATOMS, &[M::ARRIVE, M::_64]), Type::Wide, &sources))
    }

    /// `cp.async.mbarrier.arrive`. Unless it `counts`, one more arrival is awaited first.
    pub(super) fn count_after_copies(&mut self, barrier: Operand, counts: bool) {
        if !counts {
            self.add_to_barrier(barrier, 1, Operand::word(u32::MAX));
        }
        self.effect(Opcode::ARRIVES, &[M::LDGSTSBAR, M::_64], &uniform_run([barrier]));
    }

    fn add_to_barrier(&mut self, barrier: Operand, word: u64, amount: Operand) -> Operand {
        let mut sources = self.barrier_word(barrier, word);
        sources.push(amount);
        self.word(Opcode::ATOMS, &[M::ADD], &sources)
    }

    fn barrier_word(&mut self, barrier: Operand, word: u64) -> Operands {
        let address = self.binary_with(Binary::Add, barrier, 4 * word);
        Place { space: Some(Space::Shared), address }.bare_operands()
    }
}
