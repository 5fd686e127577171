//! Ampere's mbarriers, which are ordinary words of shared memory.
//!
//! The high word counts up to its top bit, which is the phase's parity. The low word holds what the
//! last arrival of a phase reloads it with.

use warpsmith_cubin::MbarrierOperation;
use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{
    mbarrier::{kind_of_arrival, kind_of_wait},
    uniform_run,
};
use crate::{
    ir::{Binary, Build, Condition, Machine, Operand, Operands, Sign, Traits, Type},
    lower::{Lowering, Outcome, Refusal, annotations::witness, memory::Place, order::Scope},
    ptx::{self, Modifier},
};

const PARITY: u32 = 1 << 31;
/// What the low word holds when no arrival is expected.
const NONE_EXPECTED: u32 = 1 << 30;
const ADDITION: Machine = Machine::new(Opcode::ATOMS, Modifiers::new(&[M::ADD]));
const ARRIVAL: Machine = Machine::new(Opcode::ATOMS, Modifiers::new(&[M::ARRIVE, M::_64]));
const STORE: Machine = Machine::new(Opcode::STS, Modifiers::new(&[M::_64]));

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
                let store = self.on_mbarrier(STORE, MbarrierOperation::Init);
                self.emit(store.into(), &[], &sources);
                return Ok(());
            }
            Modifier::Inval => {
                let barrier = self.shared_address(&operands[0])?;
                self.mark_mbarrier(barrier, MbarrierOperation::Invalidate);
                return Ok(());
            }
            Modifier::Arrive | Modifier::ArriveDrop => {
                self.count_arrival(instruction, operation == Modifier::ArriveDrop)?
            }
            Modifier::TestWait => {
                let barrier = self.shared_address(&operands[1])?;
                let (phase, mut sources) =
                    (self.phase(&operands[2])?, self.barrier_word(barrier, 1));
                sources.push(witness(match instruction.has(Modifier::Parity) {
                    true => self.read(&operands[2], ptx::Type::U32)?,
                    false => phase,
                }));
                let load = Place::shared(barrier).load(4, false);
                let load = self.on_mbarrier(load, kind_of_wait(instruction));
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
            self.add_to_barrier(ADDITION, barrier, 0, count);
        }
        let kind = kind_of_arrival(instruction);
        if self.take(Modifier::NoComplete) {
            let addition = self.on_mbarrier(ADDITION, kind);
            let before = self.add_to_barrier(addition, barrier, 1, count);
            return Ok(self.pack(before, before));
        }
        let sources = self.barrier_word(barrier, 0);
        let arrival = self.on_mbarrier(ARRIVAL, kind);
        Ok(self.value(arrival, Type::Wide, &sources))
    }

    /// `cp.async.mbarrier.arrive`. Unless it `counts`, one more arrival is awaited first.
    pub(super) fn count_after_copies(&mut self, barrier: Operand, counts: bool) {
        if !counts {
            self.add_to_barrier(ADDITION, barrier, 1, Operand::word(u32::MAX));
        }
        self.effect(Opcode::ARRIVES, &[M::LDGSTSBAR, M::_64], &uniform_run([barrier]));
    }

    fn add_to_barrier(
        &mut self,
        addition: Machine,
        barrier: Operand,
        word: u64,
        amount: Operand,
    ) -> Operand {
        let mut sources = self.barrier_word(barrier, word);
        sources.push(amount);
        self.value(addition, Type::Word, &sources)
    }

    fn barrier_word(&mut self, barrier: Operand, word: u64) -> Operands {
        let address = self.binary_with(Binary::Add, barrier, 4 * word);
        Place::shared(address).bare_operands()
    }
}
