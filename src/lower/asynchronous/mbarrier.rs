//! Barriers in shared memory that count arrivals and bytes.
//!
//! The low word of one holds the arrivals of a phase from bit 1, and the high word those still
//! awaited from bit 11, both negated in 20 bits. The top bit is the phase's parity, and the lowest
//! one the number of the layout.

use warpsmith_cubin::MbarrierOperation;
use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{SHARED_SPACES, uniform_run};
use crate::{
    ir::{Binary, Build, Condition, Machine, Op, Operand, Operands, Role, Sign, Type},
    lower::{Lowering, Outcome, Refusal, annotations::witness, operands::sides, order::Scope},
    ptx::{self, Modifier},
};

/// The width of each count.
const COUNT_BITS: u32 = 20;
const COUNT_RANGE: Operand = Operand::word(1 << COUNT_BITS);
/// How many instructions back an initialization looks for another, whose fence serves both.
const FENCE_REACH: usize = 32;
const EXPECTED_SHIFT: u64 = 1;
const PENDING_SHIFT: u64 = 11;
pub(super) const PARITY_SHIFT: u64 = 31;
pub(super) const ARRIVAL: Machine =
    Machine::new(Opcode::SYNCS, Modifiers::new(&[M::ARRIVE, M::TRANS64]));
pub(super) const PHASE_TEST: Machine =
    Machine::new(Opcode::SYNCS, Modifiers::new(&[M::PHASECHK, M::TRANS64]));

pub(super) fn operands(barrier: Operand, data: Operand) -> Operands {
    [barrier.with_role(Role::Base), Operand::ZERO.with_role(Role::Offset), data][..].into()
}

/// What tools call an arrival.
pub(super) fn kind_of_arrival(instruction: &ptx::Instruction) -> MbarrierOperation {
    match (instruction.has(Modifier::ArriveDrop), instruction.has(Modifier::NoComplete)) {
        (false, false) => MbarrierOperation::Arrive,
        (false, true) => MbarrierOperation::ArriveNoComplete,
        (true, false) => MbarrierOperation::ArriveDrop,
        (true, true) => MbarrierOperation::ArriveDropNoComplete,
    }
}

/// What tools call a test of the phase.
pub(super) fn kind_of_wait(instruction: &ptx::Instruction) -> MbarrierOperation {
    match (instruction.has(Modifier::TryWait), instruction.has(Modifier::Parity)) {
        (false, false) => MbarrierOperation::TestWait,
        (false, true) => MbarrierOperation::TestWaitParity,
        (true, false) => MbarrierOperation::TryWait,
        (true, true) => MbarrierOperation::TryWaitParity,
    }
}

impl Lowering<'_> {
    pub(super) fn mbarrier(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        let is_remote = instruction.find(&SHARED_SPACES).is_none_or(|space| space == SharedCluster);
        // Within a block, shared memory and the first cache keep accesses in order by themselves.
        let is_relaxed = self.take_any(&[Relaxed, Acquire, Release]) == Some(Relaxed);
        let needs_fence = self.take_any(&[Cta, Cluster]) == Some(Cluster) && !is_relaxed;
        let operation = (self.take_any(&[Arrive, ArriveDrop, TestWait, TryWait])).or_else(|| {
            self.take_any(&[Init, Inval, ExpectTx, CompleteTx, PendingCount, CheckLayout])
        });
        let layout = self.choose(&[(LayoutV0, 0), (LayoutV1, 1)]).unwrap_or(0);
        match operation.ok_or(Refusal::Unsupported)? {
            operation if !self.surroundings.target.has_opcode(Opcode::SYNCS) => {
                self.counting_barrier(instruction, operation)
            }
            operation @ (Arrive | ArriveDrop) => {
                if needs_fence {
                    self.release(Scope::Device);
                }
                let machine = if operation == Arrive { ARRIVAL } else { ARRIVAL.with(M::OPTOUT) };
                self.arrive(instruction, machine, is_remote)
            }
            operation @ (TestWait | TryWait) => {
                // Only the units of sm_107 make reports. Without any, the two phases end together.
                self.take_any(&[PrimaryPhase, ConditionalPhase]);
                let is_address = |it: &ptx::Operand| matches!(it, ptx::Operand::Address(_));
                let count = instruction.operands.iter().take_while(|it| !is_address(it)).count();
                let (results, sources) = instruction.operands.split_at(count);
                let is_over = self.test_phase(instruction, sources, operation == TryWait)?;
                if needs_fence {
                    self.only_where(is_over, |this| this.acquire(Scope::Device, &[]));
                }
                let [outcome, has_report] = sides(&results[0]);
                self.write(outcome, is_over)?;
                self.write(has_report, Operand::FALSE)?;
                results[1..].iter().try_for_each(|report| self.write(report, Operand::ZERO))
            }
            Init => self.initialize_mbarrier(instruction, layout),
            CheckLayout => {
                let barrier = self.shared_address(&instruction.operands[1])?;
                let load = Machine::new(Opcode::SYNCS, Modifiers::new(&[M::LD, M::_64]));
                let state = self.value(load, Type::Wide, &operands(barrier, barrier)[..2]);
                let low = self.low(state);
                let found = self.binary_with(Binary::And, low, 1);
                let matches =
                    self.compare(Condition::Equal, Sign::Unsigned, found, Operand::word(layout));
                self.finish_with(instruction, matches)
            }
            Inval => {
                let barrier = self.shared_address(&instruction.operands[0])?;
                let evict = Machine::new(Opcode::SYNCS, Modifiers::new(&[M::CCTL, M::IV]));
                let evict = self.on_mbarrier(evict, MbarrierOperation::Invalidate);
                self.emit(evict.into(), &[], &operands(barrier, barrier)[..2]);
                Ok(())
            }
            PendingCount => {
                let [state] = self.sources(instruction, ptx::Type::B64)?;
                let high = self.high(state);
                let field =
                    self.binary_with(Binary::ShiftRight(Sign::Unsigned), high, PENDING_SHIFT);
                let negated = self.binary_with(Binary::And, field, (1 << COUNT_BITS) - 1);
                let count = self.subtract(COUNT_RANGE, negated);
                self.finish_with(instruction, count)
            }
            operation => {
                let barrier = self.shared_address(&instruction.operands[0])?;
                let bytes = self.read(&instruction.operands[1], ptx::Type::U32)?;
                match operation {
                    ExpectTx => {
                        self.count_bytes(barrier, bytes, M::A0TR, MbarrierOperation::ExpectBytes)
                    }
                    _ => self.complete_bytes(barrier, bytes),
                }
                Ok(())
            }
        }
    }

    pub(super) fn complete_bytes(&mut self, barrier: Operand, bytes: Operand) {
        self.count_bytes(barrier, bytes, M::A0TX, MbarrierOperation::CompleteBytes);
    }

    fn count_bytes(
        &mut self,
        barrier: Operand,
        bytes: Operand,
        change: M,
        kind: MbarrierOperation,
    ) {
        let machine = self.on_mbarrier(ARRIVAL.with(M::RED).with(change), kind);
        self.emit(machine.into(), &[], &operands(barrier, bytes));
    }

    fn initialize_mbarrier(&mut self, instruction: &ptx::Instruction, layout: u32) -> Outcome {
        let barrier = self.shared_address(&instruction.operands[0])?;
        let count = self.read(&instruction.operands[1], ptx::Type::U32)?;
        let negated = self.subtract(COUNT_RANGE, count);
        let mut state = [EXPECTED_SHIFT, PENDING_SHIFT]
            .map(|shift| self.binary_with(Binary::ShiftLeft, negated, shift));
        if layout != 0 {
            state[0] = self.or(state[0], Operand::word(layout));
        }
        // Barriers have a cache of their own, so earlier stores to the place must land first.
        let exchange = Machine::new(Opcode::SYNCS, Modifiers::new(&[M::EXCH, M::_64]));
        let exchange = Op::from(self.on_mbarrier(exchange, MbarrierOperation::Init));
        let earlier = self.function[self.block].insts.iter().map(|&inst| &self.function[inst]);
        let last_access =
            earlier.rev().take(FENCE_REACH).find(|earlier| !earlier.facts().is_pure());
        if last_access.is_none_or(|access| access.op != exchange) {
            let guard = self.guard.take();
            self.effect(Opcode::FENCE, &[M::VIEW, M::ASYNC, M::S], &[]);
            self.guard = guard;
        }
        let mut operands = uniform_run([barrier]);
        operands.extend(Operand::run(state));
        self.emit(exchange, &[], &operands);
        Ok(())
    }

    fn arrive(
        &mut self,
        instruction: &ptx::Instruction,
        machine: Machine,
        is_remote: bool,
    ) -> Outcome {
        let barrier = self.shared_address(&instruction.operands[1])?;
        let amount = instruction.operands.get(2).map(|amount| self.read(amount, ptx::Type::U32));
        let (amount, kind) = (amount.transpose()?, kind_of_arrival(instruction));
        let (machine, data) = match amount {
            Some(bytes) if self.take(Modifier::ExpectTx) => (machine, bytes),
            Some(count) if count.bits() != Some(1) => {
                (self.on_mbarrier(machine.with(M::ART0), kind), count)
            }
            _ => (self.on_mbarrier(machine.with(M::A1T0), kind), Operand::ZERO),
        };
        let (mut operands, reveals_count) =
            (operands(barrier, data), self.take(Modifier::NoComplete));
        operands.extend(amount.filter(|_| reveals_count).map(witness));
        if instruction.operands[0] == ptx::Operand::Sink {
            self.emit(
                if is_remote { machine.with(M::RED) } else { machine }.into(),
                &[],
                &operands,
            );
            return Ok(());
        } else if !reveals_count {
            let state = self.value(machine, Type::Wide, &operands);
            return self.finish_with(instruction, state);
        }
        // Lanes that arrive together get one state, but each is owed the count that it found. So
        // they arrive one at a time, in a waterfall loop.
        self.unguard();
        let (body, done) = (self.new_block(), self.new_block());
        self.jump(body);
        self.start(body);
        let is_first = self.test(Opcode::ELECT, &[], &[]);
        let state = self
            .only_where(is_first, |this| this.value(machine.with(M::TMASK), Type::Wide, &operands));
        self.fork(is_first, done, body);
        self.start(done);
        self.finish_with(instruction, state)
    }

    /// A word whose top bit is the parity of the phase that is waited for.
    pub(super) fn phase(&mut self, operand: &ptx::Operand) -> Outcome<Operand> {
        if self.take(Modifier::Parity) {
            let parity = self.read(operand, ptx::Type::U32)?;
            return Ok(self.binary_with(Binary::ShiftLeft, parity, PARITY_SHIFT));
        }
        let state = self.read(operand, ptx::Type::B64)?;
        Ok(self.high(state))
    }

    /// Whether the phase is over. The hardware may wait a while before it says no.
    fn test_phase(
        &mut self,
        instruction: &ptx::Instruction,
        sources: &[ptx::Operand],
        may_wait: bool,
    ) -> Outcome<Operand> {
        let barrier = self.shared_address(&sources[0])?;
        let phase = self.phase(&sources[1])?;
        let operands = operands(barrier, phase);
        let first = if may_wait { PHASE_TEST.with(M::TRYWAIT) } else { PHASE_TEST };
        let first = self.on_mbarrier(first, kind_of_wait(instruction));
        let is_over = self.value(first, Type::Predicate, &operands);
        let Some(patience) = sources.get(2) else { return Ok(is_over) };
        let nanoseconds = self.read(patience, ptx::Type::U32)?;
        let is_over_now = self.only_where(is_over.inverted(), |this| {
            this.effect(Opcode::NANOSLEEP, &[M::SYNCS], &[nanoseconds]);
            this.value(PHASE_TEST, Type::Predicate, &operands)
        });
        Ok(self.or(is_over, is_over_now))
    }

    /// `cp.async.mbarrier.arrive`
    pub(super) fn arrive_after_copies(&mut self, instruction: &ptx::Instruction) -> Outcome {
        self.take_all(&[Modifier::Async, Modifier::Mbarrier, Modifier::Arrive]);
        let barrier = self.shared_address(&instruction.operands[0])?;
        let counts = self.take(Modifier::Noinc);
        self.mark_mbarrier(barrier, MbarrierOperation::ArriveAfterCopies);
        if !self.surroundings.target.has_opcode(Opcode::SYNCS) {
            self.count_after_copies(barrier, counts);
            return Ok(());
        }
        let mut counter = M::ARVCNT;
        // The phase is held open as by a byte in flight, which leaves the arrivals as they are.
        if !counts {
            let hold = ARRIVAL.with(M::RED).with(M::A0T1);
            self.emit(hold.into(), &[], &operands(barrier, Operand::ZERO));
            counter = M::TRANSCNT;
        }
        self.effect(Opcode::ARRIVES, &[M::LDGSTSBAR, M::_64, counter], &uniform_run([barrier]));
        Ok(())
    }

    /// Builds instructions that take a guard, under a narrower one.
    pub(super) fn only_where<T>(
        &mut self,
        condition: Operand,
        build: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.guard;
        self.guard = Some(outer.map_or(condition, |outer| self.and(outer, condition)));
        let built = build(self);
        self.guard = outer;
        built
    }
}
