//! `fabric`: operations on other devices' memory, which an endpoint and an offset name.
//!
//! Blackwell has no unit for them. Each endpoint is a window of the global address space, and they
//! become bulk copies, atomics and reducing loads there. None of those can report a failure.

use warpsmith_cubin::PeerAccesses;
use warpsmith_isa::{Feature, Modifier as M, Opcode, WARP_SIZE};

use super::{OPERATIONS, bulk::Direction, uniform_run};
use crate::{
    Diagnostic, Severity,
    ir::{Binary, Build, Condition, Machine, Operand, Sign, Type},
    lower::{Lowering, Outcome, Refusal, memory::Place, operands::Words, order::Scope},
    ptx::{self, Modifier, Special},
};

/// The windows are 2^42 bytes each, and that of endpoint zero is the 2048th.
const WINDOW_SHIFT: u64 = 42 - 32;
const FIRST_WINDOW: u64 = 2048 << WINDOW_SHIFT;
/// Barriers count the bytes of a write in units of this many, and an atomic works within one.
const UNIT: u64 = 16;
/// The loads that each lane of a reduction has in flight.
const LOADS_IN_FLIGHT: u32 = 8;

impl Lowering<'_> {
    pub(super) fn fabric(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        let operation = self.take_any(&[Submit, Wait, TryGet, TryPut, TryRed, TryAtom, TryPullred]);
        // An endpoint knows for itself whether it stands for several devices.
        self.take_all(&[Async, Multimem, SharedCta, Relaxed, Sys, Sync, CountedBytes]);
        self.take_all(&[CompleteTxBytes, CompleteTxUnits, ReportFabric]);
        self.placement.storage.peer_accesses |= match operation {
            Some(TryGet) => PeerAccesses::FABRIC,
            Some(TryPullred) => PeerAccesses::FABRIC | PeerAccesses::MULTIMEM,
            Some(TryPut | TryRed | TryAtom) => PeerAccesses::FABRIC | PeerAccesses::FABRIC_WRITES,
            _ => PeerAccesses::empty(),
        };
        match operation.ok_or(Refusal::Unsupported)? {
            // What fetches has started already, and signals its barrier when it is done.
            Submit if self.take(OpRestrictFetching) => {}
            // A write has signalled in advance, so it must be done before its thread arrives.
            Submit => {
                self.effect(Opcode::UTMACMDFLUSH, &[], &[]);
                if !self.take(CommitGroup) {
                    self.await_bulk_groups(0);
                }
            }
            Wait => {
                self.take_any(&[SyncRestrictRead, SyncRestrictReads]);
                let pending = match instruction.operands[..] {
                    [ptx::Operand::Immediate(pending)] => pending,
                    _ => 0,
                };
                self.await_bulk_groups(pending);
            }
            TryAtom => self.update_endpoint(instruction)?,
            TryPullred => self.reduce_from_endpoint(instruction)?,
            operation => self.copy_with_endpoint(instruction, operation == TryGet)?,
        }
        Ok(())
    }

    /// The global addresses of the offsets in `[endpoint, offsets]`.
    pub fn endpoint_addresses(&mut self, operand: &ptx::Operand) -> Outcome<Words> {
        let ptx::Operand::Indexed(parts) = operand else { return Err(Refusal::Unsupported) };
        let endpoint = self.read(&parts[0], ptx::Type::U32)?;
        let distance = self.binary_with(Binary::ShiftLeft, endpoint, WINDOW_SHIFT);
        let high = self.binary_with(Binary::Add, distance, FIRST_WINDOW);
        let window = self.pack(Operand::ZERO, high);
        let address = |offset| {
            let offset = self.read(offset, ptx::Type::U64)?;
            Ok(self.add(window, offset))
        };
        parts[1..].iter().map(address).collect()
    }

    fn copy_with_endpoint(&mut self, instruction: &ptx::Instruction, fetches: bool) -> Outcome {
        if !self.surroundings.target.has(Feature::FABRIC_COPIES) {
            let message = format!("'{instruction}' traps on this target, as it does with ptxas");
            self.warnings.push(Diagnostic::new(Severity::Warning, Some(self.span), message));
            self.trap_if(Operand::TRUE);
        }
        let [first, second, bytes, barrier, rest @ ..] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        let (near, far) = if fetches { (first, second) } else { (second, first) };
        let (near, barrier) = (self.shared_address(near)?, self.shared_address(barrier)?);
        let addresses = self.endpoint_addresses(far)?;
        let far = Words::from_iter(addresses.iter().flat_map(|&address| self.words_of(address)));
        let units = self.bulk_units(bytes)?;
        let direction = if fetches { Direction::Load } else { Direction::Store };
        let machine = self.linear_machine(direction, instruction.types.first().copied());
        let mut machine = Scope::System.strong().into_iter().fold(machine, Machine::with);
        if addresses.len() > 1 {
            machine = machine.with(M::COUNTED);
        }
        let mut extent = units;
        if self.take(Modifier::CpMask) {
            let mask = self.read(&rest[0], ptx::Type::B16)?;
            extent = self.insert_bytes(units, mask, 2, 2);
            machine = machine.with(M::DST_G_BYTE_MASK);
        }
        let mut operands = match fetches {
            true => [uniform_run([near, barrier]), uniform_run(far)].concat(),
            false => [uniform_run(far), uniform_run([near])].concat(),
        };
        operands.push(extent);
        if let Some(policy) = rest.last().filter(|_| self.take(Modifier::L2CacheHint)) {
            operands.extend(Operand::run(self.read_packed(policy, ptx::Type::B64)?));
        }
        if !fetches {
            self.complete_bytes(barrier, units);
        }
        if self.surroundings.target.has(Feature::FABRIC_COPIES) {
            self.emit(machine.into(), &[], &operands);
        }
        Ok(())
    }

    /// The arguments and the result lie in shared memory, as far into their units as the element is.
    fn update_endpoint(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [far, result, source, barrier, ..] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        let operation = self.choose(&OPERATIONS).ok_or(Refusal::Unsupported)?;
        let address = self.endpoint_addresses(far)?[0];
        let low = self.low(address);
        let within_unit = self.binary_with(Binary::And, low, UNIT - 1);
        let source = self.shared_address(source)?;
        let source = self.add(source, within_unit);
        let units = 0..=u64::from(operation == M::CAS);
        let arguments = units.map(|unit| {
            let start = self.binary_with(Binary::Add, source, unit * UNIT);
            self.load_shared(start, instruction.types[0].bytes())
        });
        let arguments = arguments.collect();
        let old =
            self.update_for_system(instruction, Place::global(address), operation, arguments)?;
        let result = self.shared_address(result)?;
        let result = self.add(result, within_unit);
        self.store_shared(result, &old);
        self.asynchronous_fence(Some(Modifier::SharedCta));
        let barrier = self.shared_address(barrier)?;
        self.complete_bytes(barrier, Operand::word(1));
        Ok(())
    }

    /// The whole warp shares the work, in pieces as large as the type allows.
    fn reduce_from_endpoint(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [result, far, bytes, barrier, _] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        let ty = instruction.types[0];
        let piece = if ty.is_float() { UNIT as u32 } else { ty.bytes() };
        let operation = self.choose(&OPERATIONS).ok_or(Refusal::Unsupported)?;
        let load = self.reducing_load(operation, ty, piece);
        self.unguard();
        let (result, source) = (self.shared_address(result)?, self.endpoint_addresses(far)?[0]);
        let (bytes, lane) = (self.read(bytes, ptx::Type::U32)?, self.special(Special::Laneid)?);
        let (position, body, done) =
            (self.variables.declare(Type::Word), self.new_block(), self.new_block());
        let first = self.binary_with(Binary::Multiply, lane, piece.into());
        self.set(position, first);
        self.gather_warp();
        self.jump(body);

        self.start(body);
        let (mut offset, mut pieces) = (self.get(position), Vec::new());
        for _ in 0..LOADS_IN_FLIGHT {
            let is_inside = self.compare(Condition::Less, Sign::Unsigned, offset, bytes);
            let distance = self.extend(Sign::Unsigned, offset);
            let place = Place::global(self.add(source, distance));
            let words = self.only_where(is_inside, |this| this.load_reduced(load, place, piece));
            pieces.push((is_inside, self.add(result, offset), words));
            offset = self.binary_with(Binary::Add, offset, (WARP_SIZE * piece).into());
        }
        for (is_inside, address, words) in pieces {
            self.only_where(is_inside, |this| this.store_shared(address, &words));
        }
        self.set(position, offset);
        let has_more = self.compare(Condition::Less, Sign::Unsigned, offset, bytes);
        self.fork(has_more, body, done);

        self.start(done);
        self.gather_warp();
        self.asynchronous_fence(Some(Modifier::SharedCta));
        let is_first = self.compare(Condition::Equal, Sign::Unsigned, lane, Operand::ZERO);
        let barrier = self.shared_address(barrier)?;
        self.only_where(is_first, |this| this.complete_bytes(barrier, bytes));
        Ok(())
    }

    fn load_shared(&mut self, address: Operand, bytes: u32) -> Words {
        let place = Place::shared(address);
        let types = &[Type::Word; 4][..bytes as usize / 4];
        self.emit(place.load(bytes, false).into(), types, &place.bare_operands())
            .into_iter()
            .collect()
    }

    fn store_shared(&mut self, address: Operand, words: &[Operand]) {
        let place = Place::shared(address);
        let mut operands = place.bare_operands();
        operands.extend(Operand::run(words.iter().copied()));
        self.emit(place.store(4 * words.len() as u32).into(), &[], &operands);
    }
}
