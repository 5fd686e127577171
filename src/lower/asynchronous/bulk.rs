//! The copies, reductions and prefetches of the tensor memory accelerator, and their groups.

use warpsmith_isa::{Feature, Modifier as M, Modifiers, Opcode, Scoreboard};

use super::{OPERATIONS, RemoteCopy, uniform_run};
use crate::{
    ir::{Binary, Build, Machine, Operand, Operands, Sign, Type},
    lower::{
        Lowering, Outcome, Refusal,
        operands::{Words, elements},
        order::Scope,
    },
    ptx::{self, Modifier},
};

pub(super) const DIMENSIONS: [(Modifier, M); 5] = [
    (Modifier::Dim1, M::_1D),
    (Modifier::Dim2, M::_2D),
    (Modifier::Dim3, M::_3D),
    (Modifier::Dim4, M::_4D),
    (Modifier::Dim5, M::_5D),
];
const MODES: [(Modifier, M); 6] = [
    (Modifier::Im2col, M::IM2COL),
    (Modifier::Im2colNoOffs, M::IM2COL),
    (Modifier::Im2colW, M::W),
    (Modifier::Im2colW128, M::W128),
    (Modifier::TileGather4, M::GATHER4),
    (Modifier::TileScatter4, M::SCATTER4),
];
/// The bits of the halo of an `im2col::w` copy, which come before its offset.
const HALO_BITS: u64 = 11;
/// Sizes are counted in units of 16 bytes.
const SIZE_SHIFT: u64 = 4;
/// The most groups that a wait can leave pending.
const MAX_PENDING: u64 = 63;

/// The operands that have not been read yet.
type Rest<'a> = std::slice::Iter<'a, ptx::Operand>;

fn next<'a>(rest: &mut Rest<'a>) -> Outcome<&'a ptx::Operand> {
    rest.next().ok_or(Refusal::Unsupported)
}

/// Where a copy goes, and from where.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Load,
    Store,
    BetweenBlocks,
    Prefetch,
}

/// An instruction that lacks only its multicast mask and cache policy.
struct Transfer {
    machine: Machine,
    operands: Operands,
    /// The size, or the offsets of an im2col copy: the low half of the word that has the mask.
    extent: Option<Operand>,
}

impl Lowering<'_> {
    pub(super) fn bulk(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        self.take_all(&[Async, Bulk, Reduce, CompleteTxBytes, BulkGroup, L2, Tile]);
        if self.take(CommitGroup) {
            self.effect(Opcode::UTMACMDFLUSH, &[], &[]);
            return Ok(());
        } else if self.take(WaitGroup) {
            return self.wait_for_bulk_groups(instruction);
        }
        let [to, from] = [(); 2].map(|()| self.take_any(&[Global, SharedCta, SharedCluster]));
        let direction = match (to, from) {
            _ if self.take(Prefetch) => Direction::Prefetch,
            (Some(Global), _) => Direction::Store,
            (_, Some(Global)) => Direction::Load,
            _ => Direction::BetweenBlocks,
        };
        let reaches_other_blocks = self.surroundings.target.has(Feature::REMOTE_BULK_COPIES);
        if !reaches_other_blocks && let Some(copy) = RemoteCopy::of(instruction) {
            self.divert_remote_copy(instruction, copy)?;
        }
        let rest = &mut instruction.operands.iter();
        let Transfer { mut machine, mut operands, mut extent } = match self.take(Tensor) {
            true => self.tensor_transfer(direction, rest)?,
            false => self.linear_transfer(direction, instruction.types.first().copied(), rest)?,
        };
        let is_multimem = instruction.opcode == ptx::Opcode::Multimem;
        if is_multimem {
            self.note_multimem(true);
        }
        let reaches_devices = is_multimem && machine.opcode == Opcode::UBLKRED;
        if let Some(scope) = self.take_order(reaches_devices.then_some(Scope::System)).scope {
            machine = scope.strong().into_iter().fold(machine, Machine::with);
        }
        if self.take_multicast() {
            let mask = self.read(next(rest)?, ptx::Type::B16)?;
            if reaches_other_blocks {
                extent = Some(self.insert_bytes(extent.unwrap_or(Operand::ZERO), mask, 2, 2));
                machine = machine.with(M::MULTICAST);
            }
        }
        if self.take_any(&[CtaGroup1, CtaGroup2]) == Some(CtaGroup2) {
            machine = machine.with(M::_2CTA);
        }
        let policy = match self.take(L2CacheHint) {
            true => self.read_packed(next(rest)?, ptx::Type::B64)?,
            false => Words::new(),
        };
        if self.take(CpMask) {
            let mask = self.read(next(rest)?, ptx::Type::B16)?;
            extent = extent.map(|size| self.insert_bytes(size, mask, 2, 2));
            machine = machine.with(M::DST_G_BYTE_MASK);
        }
        operands.extend(extent.into_iter().chain(Operand::run(policy)));
        self.emit(machine.into(), &[], &operands);
        Ok(())
    }

    /// `st.bulk`, which clears eight bytes at a time.
    pub(super) fn clear_shared(&mut self, instruction: &ptx::Instruction) -> Outcome {
        self.take_all(&[Modifier::Bulk, Modifier::Weak]);
        let mut operands = uniform_run([self.shared_address(&instruction.operands[0])?]);
        let bytes = self.read(&instruction.operands[1], ptx::Type::U64)?;
        let bytes = self.resize(bytes, Type::Word, Sign::Unsigned);
        operands.push(self.binary_with(Binary::ShiftRight(Sign::Unsigned), bytes, 3));
        self.effect(Opcode::UMEMSETS, &[M::_64], &operands);
        Ok(())
    }

    fn linear_transfer(
        &mut self,
        direction: Direction,
        element: Option<ptx::Type>,
        rest: &mut Rest,
    ) -> Outcome<Transfer> {
        let destination = (direction != Direction::Prefetch).then(|| next(rest)).transpose()?;
        let (source, bytes) = (next(rest)?, next(rest)?);
        // Bytes beyond an allocation lie in a unit that is partly inside, so reading them is safe.
        if self.take(Modifier::IgnoreOob) {
            rest.nth(1);
        }
        let mut operands = match (destination, direction) {
            (None, _) => Operands::new(),
            (Some(place), Direction::Store) => uniform_run(self.far_address(place)?),
            (Some(place), _) => {
                uniform_run([self.shared_address(place)?, self.shared_address(next(rest)?)?])
            }
        };
        operands.extend(match direction {
            Direction::Load | Direction::Prefetch => uniform_run(self.far_address(source)?),
            _ => uniform_run([self.shared_address(source)?]),
        });
        let (machine, extent) = (self.linear_machine(direction, element), self.bulk_units(bytes)?);
        Ok(Transfer { machine, operands, extent: Some(extent) })
    }

    pub(super) fn linear_machine(
        &mut self,
        direction: Direction,
        element: Option<ptx::Type>,
    ) -> Machine {
        let (mut opcode, spaces): (_, &[M]) = match direction {
            Direction::Load => (Opcode::UBLKCP, &[M::S, M::FROM_G]),
            Direction::Store => (Opcode::UBLKCP, &[M::G, M::FROM_S]),
            Direction::BetweenBlocks => (Opcode::UBLKCP, &[M::S, M::FROM_S]),
            Direction::Prefetch => (Opcode::UBLKPF, &[M::L2]),
        };
        let mut modifiers = spaces.to_vec();
        if let Some(operation) = self.choose(&OPERATIONS) {
            self.take(Modifier::Noftz);
            opcode = Opcode::UBLKRED;
            modifiers.push(operation);
            modifiers.extend(element.map_or(&[][..], element_modifiers));
        }
        Machine::new(opcode, Modifiers::new(&modifiers))
    }

    pub(super) fn bulk_units(&mut self, bytes: &ptx::Operand) -> Outcome<Operand> {
        let bytes = self.read(bytes, ptx::Type::U32)?;
        let units = self.binary_with(Binary::ShiftRight(Sign::Unsigned), bytes, SIZE_SHIFT);
        Ok(self.extend_narrow(Sign::Unsigned, 16, units))
    }

    fn tensor_transfer(&mut self, direction: Direction, rest: &mut Rest) -> Outcome<Transfer> {
        let mut modifiers = Vec::from_iter(self.choose(&DIMENSIONS));
        let mut words = Words::new();
        if direction == Direction::Load {
            words.push(self.shared_address(next(rest)?)?);
        }
        let ptx::Operand::Indexed(tensor) = next(rest)? else { return Err(Refusal::Unsupported) };
        let [map, coordinates] = &tensor[..] else { return Err(Refusal::Unsupported) };
        // The barrier of a load, or the source of a store.
        if direction != Direction::Prefetch {
            words.push(self.shared_address(next(rest)?)?);
        }
        words.extend(self.read_packed(coordinates, ptx::Type::S32)?);
        let mut operands = uniform_run(words);
        operands.extend(uniform_run(self.far_address(map)?));

        let mode = self.choose(&MODES);
        modifiers.extend(mode);
        let extent = match mode {
            Some(M::IM2COL) if direction != Direction::Store => {
                let offsets = elements(next(rest)?);
                Some(self.pack_offsets(offsets, 16 / offsets.len() as u64)?)
            }
            Some(M::W | M::W128) => Some(self.pack_offsets(elements(next(rest)?), HALO_BITS)?),
            _ => None,
        };
        let operation = self.choose(&OPERATIONS);
        modifiers.extend(operation.or((direction == Direction::Prefetch).then_some(M::L2)));
        let opcode = match direction {
            Direction::Load => Opcode::UTMALDG,
            Direction::Prefetch => Opcode::UTMAPF,
            _ if operation.is_some() => Opcode::UTMAREDG,
            _ => Opcode::UTMASTG,
        };
        Ok(Transfer { machine: Machine::new(opcode, Modifiers::new(&modifiers)), operands, extent })
    }

    /// The offsets of an im2col copy in 16 bits, of which each has `width` or what is left.
    fn pack_offsets(&mut self, offsets: &[ptx::Operand], width: u64) -> Outcome<Operand> {
        let mut packed = Operand::ZERO;
        for (offset, index) in offsets.iter().zip(0..) {
            let offset = self.read(offset, ptx::Type::U16)?;
            let field =
                self.binary_with(Binary::And, offset, (1 << width.min(16 - index * width)) - 1);
            let placed = self.binary_with(Binary::ShiftLeft, field, index * width);
            packed = self.or(packed, placed);
        }
        Ok(packed)
    }

    fn wait_for_bulk_groups(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [ptx::Operand::Immediate(pending)] = instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        self.await_bulk_groups(pending);
        if self.take_any(&[Modifier::Read, Modifier::SyncRestrictAsync]).is_none() {
            self.acquire(Scope::Device, &[]);
        }
        Ok(())
    }

    pub(super) fn await_bulk_groups(&mut self, pending: u64) {
        // The groups belong to the warp, and they end whether or not a lane waits for them.
        self.guard = None;
        let operands = [Scoreboard::COPIES.0.into(), pending.min(MAX_PENDING) as u32];
        self.effect(Opcode::DEPBAR, &[M::LE], &operands.map(Operand::literal));
    }
}

fn element_modifiers(ty: ptx::Type) -> &'static [M] {
    match ty {
        ptx::Type::S32 => &[M::S32],
        ptx::Type::B64 | ptx::Type::U64 => &[M::U64],
        ptx::Type::S64 => &[M::S64],
        ptx::Type::F16 => &[M::F16, M::RN],
        ptx::Type::Bf16 => &[M::BF16, M::RN],
        ptx::Type::F32 => &[M::F32, M::RN],
        ptx::Type::F64 => &[M::F64, M::RN],
        _ => &[],
    }
}
