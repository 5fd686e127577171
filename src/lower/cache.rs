//! What a program tells the caches: hints on accesses, policies, and prefetches.

use warpsmith_isa::{Feature, Modifier as M, Modifiers, Opcode};

use super::{Lowering, Outcome, Refusal, memory::Place, order::Scope};
use crate::{
    ir::{Binary, Build, Operand, Operands, Role, Sign, Type},
    ptx::{self, Modifier, Space},
};

const EVICTIONS: [(Modifier, Option<M>); 7] = [
    (Modifier::L1EvictNormal, None),
    (Modifier::L1EvictFirst, Some(M::EF)),
    (Modifier::L1EvictLast, Some(M::EL)),
    (Modifier::L1EvictUnchanged, Some(M::EU)),
    (Modifier::L1NoAllocate, Some(M::NA)),
    (Modifier::Cs, Some(M::EF)),
    (Modifier::Lu, Some(M::LU)),
];

const PREFETCHES: [(Modifier, M); 3] = [
    (Modifier::L2Prefetch64, M::LTC64B),
    (Modifier::L2Prefetch128, M::LTC128B),
    (Modifier::L2Prefetch256, M::LTC256B),
];

/// A cache operator names the nearest level that may hold the data, as a scope does.
const LEVELS: [(Modifier, Scope); 5] = [
    (Modifier::Ca, Scope::Block),
    (Modifier::Wb, Scope::Block),
    (Modifier::Cg, Scope::Device),
    (Modifier::Cv, Scope::System),
    (Modifier::Wt, Scope::System),
];

const PRIORITIES: [(Modifier, u32); 4] = [
    (Modifier::L2EvictUnchanged, 0),
    (Modifier::L2EvictFirst, 1),
    (Modifier::L2EvictLast, 2),
    (Modifier::L2EvictNormal, 3),
];

// A policy is a descriptor whose low word is zero. These are the fields of its high word.
const HAS_POLICY: u32 = 1 << 28;
const IS_RANGE: u32 = 1 << 27;
const PRIMARY_SHIFT: u32 = 25;
const SECONDARY_SHIFT: u32 = 24;
/// The fraction in sixteenths less one, or the size of a range's pages.
const SCALE_SHIFT: u64 = 20;
const FIRST_PAGE_SHIFT: u64 = 12;
const PAGE_COUNT_SHIFT: u64 = 5;
const PAGE_BITS: u64 = 7;
const SMALLEST_PAGE_BITS: u64 = 12;
/// Takes a fraction up to one to a number below sixteen.
const SIXTEENTHS: f32 = 15.99;

impl Lowering<'_> {
    /// Takes the hints on eviction and prefetching.
    pub fn take_cache_hints(&mut self) -> Modifiers {
        self.choose(&EVICTIONS).flatten().into_iter().chain(self.choose(&PREFETCHES)).collect()
    }

    pub fn take_cache_level(&mut self) -> Option<Scope> {
        self.choose(&LEVELS)
    }

    /// The operands of an address. With `.L2::cache_hint`, the last operand is its descriptor.
    pub fn hinted_address(
        &mut self,
        instruction: &ptx::Instruction,
        place: Place,
    ) -> Outcome<Operands> {
        let mut operands = self.address_operands(place);
        if self.take(Modifier::L2CacheHint) && place.is_far() {
            let policy = instruction.operands.last().ok_or(Refusal::Unsupported)?;
            operands[0] = self.read(policy, ptx::Type::B64)?.with_role(Role::Descriptor);
        }
        Ok(operands)
    }

    pub fn create_policy(&mut self, instruction: &ptx::Instruction) -> Outcome {
        if self.take(Modifier::Cvt) {
            self.take(Modifier::L2);
            let [property] = self.sources(instruction, ptx::Type::B64)?;
            return self.finish_with(instruction, property);
        }
        let [primary, secondary] = [(); 2].map(|()| self.choose(&PRIORITIES).unwrap_or(0));
        let priorities = HAS_POLICY | primary << PRIMARY_SHIFT | secondary << SECONDARY_SHIFT;
        let extent = match self.take_any(&[Modifier::Range, Modifier::Fractional]) {
            Some(Modifier::Range) => self.policy_range(instruction)?,
            _ => self.policy_fraction(instruction.operands.get(1))?,
        };
        let high = self.or(extent, Operand::word(priorities));
        let policy = self.pack(Operand::ZERO, high);
        self.finish_with(instruction, policy)
    }

    fn policy_fraction(&mut self, fraction: Option<&ptx::Operand>) -> Outcome<Operand> {
        let fraction =
            fraction.map_or(Ok(Operand::float(1.0)), |one| self.read(one, ptx::Type::F32))?;
        let sixteenths = match fraction.bits() {
            Some(bits) => Operand::word((f32::from_bits(bits as u32) * SIXTEENTHS) as u32),
            None => {
                let scaled = self.word(Opcode::FMUL, &[], &[fraction, Operand::float(SIXTEENTHS)]);
                self.word(Opcode::F2I, &[M::U32, M::TRUNC, M::NTZ], &[scaled])
            }
        };
        let field = self.binary_with(Binary::And, sixteenths, 0xf);
        Ok(self.binary_with(Binary::ShiftLeft, field, SCALE_SHIFT))
    }

    /// The whole range is cut into 128 pages, and the policy names those of its primary part.
    fn policy_range(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        use {Binary::*, Sign::*};
        let start = match self.take(Modifier::Fabric) {
            true => self.endpoint_addresses(&instruction.operands[1])?[0],
            false => self.place(&instruction.operands[1])?.address,
        };
        let (primary_size, total_size) = (&instruction.operands[2], &instruction.operands[3]);
        let primary_size = self.read(primary_size, ptx::Type::U32)?;
        let total_size = self.read(total_size, ptx::Type::U32)?;
        let last_byte = self.binary_with(Subtract, total_size, 1);
        let top_bit = self.word(Opcode::FLO, &[M::U32], &[last_byte]);
        let page_bits = self.binary_with(Subtract, top_bit, PAGE_BITS - 1);
        let page_bits = self.binary_with(Maximum(Signed), page_bits, SMALLEST_PAGE_BITS);
        let [length, one] =
            [primary_size, Operand::word(1)].map(|word| self.extend(Unsigned, word));
        let page = self.binary(ShiftLeft, one, page_bits);
        let end = [length, page, Operand::wide(u64::MAX)]
            .into_iter()
            .fold(start, |sum, term| self.add(sum, term));
        let [first, last] = [start, end].map(|address| {
            let page = self.binary(ShiftRight(Unsigned), address, page_bits);
            self.low(page)
        });
        let count = self.subtract(last, first);
        let fields = [
            (self.binary_with(Subtract, page_bits, SMALLEST_PAGE_BITS), SCALE_SHIFT),
            (self.binary_with(And, first, (1 << PAGE_BITS) - 1), FIRST_PAGE_SHIFT),
            (self.binary_with(Minimum(Unsigned), count, (1 << PAGE_BITS) - 1), PAGE_COUNT_SHIFT),
        ];
        let range = fields.into_iter().fold(Operand::ZERO, |word, (field, shift)| {
            let field = self.binary_with(ShiftLeft, field, shift);
            self.or(word, field)
        });
        let has_size = self.is_nonzero(total_size);
        let range = self.select(has_size, range, Operand::ZERO);
        Ok(self.or(range, Operand::word(IS_RANGE)))
    }

    /// `prefetch`, `prefetchu`, `applypriority` and `discard`
    pub fn control_cache(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let place = self.place(&instruction.operands[0])?;
        if self.take(Modifier::Tensormap) {
            let map = self.as_generic(place);
            self.control_tensor_map_cache(M::PF, map);
            return Ok(());
        }
        // A promise about the address, which a prefetch has no need of.
        self.take(Modifier::ValidAddr);
        let level = self.choose(&[
            (Modifier::L1, M::PF1),
            (Modifier::L1Sector, M::PF1),
            (Modifier::L2, M::PF2),
            (Modifier::L2EvictNormal, M::PF2),
            (Modifier::L2EvictLast, M::PML2),
        ]);
        let operation = match instruction.opcode {
            ptx::Opcode::Applypriority => M::DML2,
            ptx::Opcode::Discard => M::RML2,
            _ => level.ok_or(Refusal::Unsupported)?,
        };
        match place.space {
            None | Some(Space::Global) => {
                self.effect(Opcode::CCTL, &[M::E, operation], &place.bare_operands())
            }
            Some(Space::Local) if matches!(operation, M::PF1 | M::PF2) => {
                self.effect(Opcode::CCTLL, &[operation], &place.bare_operands())
            }
            // The other spaces are not behind these caches.
            _ => {}
        }
        Ok(())
    }

    /// Prefetches or invalidates the copy of a tensor map that the accelerator keeps.
    pub fn control_tensor_map_cache(&mut self, operation: M, map: Place) {
        if operation == M::IV && self.surroundings.target.has(Feature::CACHED_TENSOR_MAPS) {
            self.unguard();
        }
        let address = self.as_generic(map).address;
        debug_assert_eq!(address.ty, Type::Wide);
        let operands =
            [address.with_role(Role::UniformBase), Operand::ZERO.with_role(Role::Offset)];
        self.effect(Opcode::UTMACCTL, &[operation], &operands);
    }
}
