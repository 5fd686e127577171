//! Allocating the columns of tensor memory.
//!
//! The driver runs code of its own before a kernel and after it, which shares a record with this
//! code in the system's part of shared memory. So the steps and their order are ptxas's.

use warpsmith_isa::{
    Modifier as M, Modifiers, Opcode, SpecialRegister,
    tensor_memory::{COLUMN_SHIFT, COLUMNS, Record},
};

use super::mbarrier::{ARRIVAL, PARITY_SHIFT, PHASE_TEST, operands};
use crate::{
    ir::{Binary, Build, Condition, Machine, Operand, Operands, Role, Sign, Traits, Type},
    lower::{Lowering, Outcome, Refusal, barrier::WHOLE_WARP, memory::Place},
    ptx::{self},
};

/// The nanoseconds between two tries, while other blocks hold the columns.
const PAUSE: u32 = 100;
/// The block's claim on the pool, which the cubin declares.
const PERMIT: u32 = 0x80;

impl Lowering<'_> {
    pub(super) fn allocate_columns(
        &mut self,
        instruction: &ptx::Instruction,
        is_pair: bool,
    ) -> Outcome {
        let answer = self.shared_address(&instruction.operands[0])?;
        let units = self.units_of(&instruction.operands[1])?;
        let has_relinquished = self.read_record(self.record().phase, 1)?;
        let has_relinquished = self.is_nonzero(has_relinquished);
        self.trap_if(has_relinquished);
        self.in_one_lane(|this| {
            if !is_pair {
                let first = this.find_free_units(units, None);
                return this.record_allocation(answer, first, units);
            }
            let rank = this.word(Opcode::S2R, &[], &[Operand::special(SpecialRegister::CgaCtaId)]);
            let (is_odd, peer) =
                (this.binary_with(Binary::And, rank, 1), this.binary_with(Binary::Xor, rank, 1));
            let is_follower = this.is_nonzero(is_odd);
            let [follower, leader, end] = [(); 3].map(|()| this.new_block());
            this.fork(is_follower, follower, leader);
            this.start(leader);
            this.lead_allocation(answer, units, peer)?;
            this.jump(end);
            this.start(follower);
            this.follow_allocation(answer, units, peer)?;
            this.jump(end);
            this.start(end);
            this.update_record(M::XOR, this.record().parity, Operand::word(1))
        })
    }

    /// The even block of a pair takes the columns of both, and tells the other which they are.
    fn lead_allocation(&mut self, answer: Operand, units: Operand, peer: Operand) -> Outcome {
        let first = self.find_free_units(units, Some(M::_2CTA));
        let barrier = self.wait_for_peer()?;
        let [remote_answer, remote_barrier] =
            [answer, barrier].map(|own| self.insert_bytes(own, peer, 3, 1));
        let bytes = Operand::word(size_of::<u32>() as u32);
        self.emit(ARRIVAL.with(M::RED).into(), &[], &operands(remote_barrier, bytes));
        let message = [
            remote_answer.with_role(Role::Base),
            remote_barrier.with_role(Role::Continued),
            Operand::ZERO.with_role(Role::Offset),
            first,
        ];
        self.effect(Opcode::STAS, &[], &message);
        self.record_allocation(answer, first, units)
    }

    fn follow_allocation(&mut self, answer: Operand, units: Operand, peer: Operand) -> Outcome {
        let barrier = self.wait_for_peer()?;
        let first = self.read_shared(answer, 4);
        self.record_allocation(answer, first, units)?;
        let remote = self.insert_bytes(barrier, peer, 3, 1);
        self.emit(ARRIVAL.with(M::RED).with(M::A1T0).into(), &[], &operands(remote, Operand::ZERO));
        Ok(())
    }

    /// Waits at the record's mbarrier, and gives that.
    fn wait_for_peer(&mut self) -> Outcome<Operand> {
        let (barrier, parity) =
            (self.in_record(self.record().barrier)?, self.read_record(self.record().parity, 4)?);
        let phase = self.binary_with(Binary::ShiftLeft, parity, PARITY_SHIFT);
        let (again, end) = (self.new_block(), self.new_block());
        self.jump(again);
        self.start(again);
        let is_over =
            self.value(PHASE_TEST.with(M::TRYWAIT), Type::Predicate, &operands(barrier, phase));
        self.fork(is_over, end, again);
        self.start(end);
        Ok(barrier)
    }

    /// Takes `units` in a row as soon as they are free, and gives the first.
    fn find_free_units(&mut self, units: Operand, pair: Option<M>) -> Operand {
        let [attempt, pause, end] = [(); 3].map(|()| self.new_block());
        self.jump(attempt);
        self.start(attempt);
        let modifiers = [M::FIND_AND_SET, M::ALIGN].into_iter().chain(pair).collect();
        // ptxas has it wait until its scoreboard is far from full.
        let search = Machine::new(Opcode::UTCATOMSWS, modifiers).with_traits(Traits::DRAINS);
        let found = self.emit(search.into(), &[Type::Word, Type::Predicate], &[units]);
        self.fork(found[1], end, pause);
        self.start(pause);
        self.effect(Opcode::NANOSLEEP, &[], &[Operand::word(PAUSE)]);
        self.jump(attempt);
        self.start(end);
        found[0]
    }

    fn record_allocation(&mut self, answer: Operand, first: Operand, units: Operand) -> Outcome {
        for (field, mask) in self.masks(first, units) {
            self.update_record(M::OR, field, mask)?;
        }
        let column = self.binary_with(Binary::ShiftLeft, first, COLUMN_SHIFT.into());
        self.write_shared(answer, column, 4);
        Ok(())
    }

    pub(super) fn free_columns(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let address = self.read(&instruction.operands[0], ptx::Type::U32)?;
        let column = self.extend_narrow(Sign::Unsigned, 16, address);
        let first =
            self.binary_with(Binary::ShiftRight(Sign::Unsigned), column, COLUMN_SHIFT.into());
        let units = self.units_of(&instruction.operands[1])?;
        let masks = self.masks(first, units);
        self.in_one_lane(|this| {
            for &(field, mask) in &masks {
                let held = this.read_record(field, 4)?;
                let held = this.and(held, mask);
                let is_foreign = this.compare(Condition::NotEqual, Sign::Unsigned, held, mask);
                this.trap_if(is_foreign);
            }
            let kept = Vec::from_iter(masks.iter().map(|&(field, mask)| (field, this.not(mask))));
            this.effect(Opcode::UTCATOMSWS, &[M::AND], &[kept[0].1]);
            kept.into_iter().try_for_each(|(field, mask)| this.update_record(M::AND, field, mask))
        })
    }

    pub(super) fn relinquish_permit(&mut self) -> Outcome {
        let phase = self.in_record(self.record().phase)?;
        let release = Machine::new(Opcode::UVIRTCOUNT, Modifiers::new(&[M::DEALLOC, M::SMPOOL]));
        self.emit(release.with_traits(Traits::ALIGNED).into(), &[], &[Operand::literal(PERMIT)]);
        self.write_shared(phase, Operand::word(1), 1);
        Ok(())
    }

    /// An exclusive allocation keeps all others out by taking every column.
    fn units_of(&mut self, columns: &ptx::Operand) -> Outcome<Operand> {
        let columns = match self.take(ptx::Modifier::Exclusive) {
            true => Operand::word(COLUMNS),
            false => self.read(columns, ptx::Type::U32)?,
        };
        Ok(self.binary_with(Binary::ShiftRight(Sign::Unsigned), columns, COLUMN_SHIFT.into()))
    }

    fn record(&self) -> Record {
        self.surroundings.settings.column_record
    }

    /// The bits that an allocation has in each of the record's masks.
    fn masks(&mut self, first: Operand, units: Operand) -> Vec<(u32, Operand)> {
        let beyond = self.binary(Binary::ShiftLeft, Operand::word(u32::MAX), units);
        let (all, Record { used, starts, .. }) = (self.not(beyond), self.record());
        let masks = match starts {
            Some(starts) => vec![(used, all), (starts, Operand::word(1))],
            None => vec![(used, self.binary_with(Binary::Or, all, 1 << u16::BITS))],
        };
        let shifted = |(field, bits)| (field, self.binary(Binary::ShiftLeft, bits, first));
        masks.into_iter().map(shifted).collect()
    }

    /// Has one lane of the warp do what `build` says, while the others wait.
    fn in_one_lane(&mut self, build: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let election = Machine::new(Opcode::ELECT, Modifiers::NONE);
        let is_elected =
            self.emit(election.into(), &[Type::Word, Type::Predicate], &[WHOLE_WARP])[1];
        let (alone, end) = (self.new_block(), self.new_block());
        self.fork(is_elected, alone, end);
        self.start(alone);
        let outcome = build(self);
        self.jump(end);
        self.start(end);
        self.gather_warp();
        outcome
    }

    /// The address of a field of the record.
    fn in_record(&mut self, field: u32) -> Outcome<Operand> {
        if self.surroundings.settings.is_relocatable {
            let message = "Allocating tensor memory in relocatable code is not supported";
            return Err(Refusal::Because(message.into()));
        }
        self.placement.storage.tensor_memory.allocates = true;
        let offset = self
            .reserved_shared(Operand::word(self.surroundings.target.system_shared_bytes + field));
        let window = self.shared_window();
        Ok(self.add(window, offset))
    }

    fn read_record(&mut self, field: u32, bytes: u32) -> Outcome<Operand> {
        let address = self.in_record(field)?;
        Ok(self.read_shared(address, bytes))
    }

    fn update_record(&mut self, operation: M, field: u32, bits: Operand) -> Outcome {
        let mut operands = Place::shared(self.in_record(field)?).bare_operands();
        operands.push(bits);
        self.word(Opcode::ATOMS, &[operation], &operands);
        Ok(())
    }

    fn read_shared(&mut self, address: Operand, bytes: u32) -> Operand {
        let load = Place::shared(address).load(bytes, false).with_traits(Traits::VOLATILE);
        self.value(load, Type::Word, &Place::shared(address).bare_operands())
    }

    fn write_shared(&mut self, address: Operand, value: Operand, bytes: u32) {
        let mut operands: Operands = Place::shared(address).bare_operands();
        operands.push(value);
        self.emit(
            Place::shared(address).store(bytes).with_traits(Traits::VOLATILE).into(),
            &[],
            &operands,
        );
    }
}
