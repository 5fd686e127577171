//! The special registers.

use warpsmith_isa::{
    Feature, Modifier, Opcode,
    SpecialRegister::{self, *},
    Target,
};

use super::{Lowering, Outcome, Refusal};
use crate::{
    ir::{Binary, Build, Condition, Op, Operand, Role, Sign, Type},
    ptx::{Axis, Special},
};

const BLOCK_ID: [SpecialRegister; 3] = [CTAID_X, CTAID_Y, CTAID_Z];
const COUNTERS: [SpecialRegister; 8] = [PM0, PM1, PM2, PM3, PM4, PM5, PM6, PM7];

impl Lowering<'_> {
    /// A word that the driver has put in bank 0.
    fn bank_word(&mut self, offset: u32) -> Operand {
        let place = Operand::constant(Type::Word, 0, offset);
        let copies = self.surroundings.target.bank0.cluster_copies;
        let Some(copies) = copies.filter(|copies| copies.contains(offset)) else { return place };
        let size = self.counter(Type::Word, CgaSize);
        let index =
            self.binary(Binary::Multiply, size, Operand::word(copies.stride.wrapping_neg()));
        self.word(Opcode::LDC, &[], &[index.with_role(Role::Base), place.with_role(Role::Offset)])
    }

    /// One of three extents: what the kernel requires, or else what the launch has.
    fn extent(&mut self, required: Option<[u32; 3]>, offset: u32, axis: Axis) -> Operand {
        match required {
            Some(shape) => Operand::word(shape[axis as usize]),
            None => self.bank_word(offset + 4 * axis as u32),
        }
    }

    pub fn special(&mut self, special: Special) -> Outcome<Operand> {
        use Special::*;
        let (bank0, directives) =
            (&self.surroundings.target.bank0, &self.surroundings.kernel.directives);
        let target = self.surroundings.target;
        let reserves_last = !target.has(Feature::LEADING_RESERVED_SHARED);
        let known_cluster = directives.required_cluster.filter(|_| directives.explicit_cluster);
        Ok(match special {
            Tid(axis) => self.state([TID_X, TID_Y, TID_Z][axis as usize]),
            Ntid(axis) => self.extent(directives.required_threads, bank0.block_shape, axis),
            Ctaid(axis) => self.state(BLOCK_ID[axis as usize]),
            Nctaid(axis) => self.extent(None, bank0.grid_shape, axis),
            Clusterid(axis) | ClusterCtaid(axis) => {
                let block = self.state(BLOCK_ID[axis as usize]);
                let part =
                    if special == Clusterid(axis) { Binary::Divide } else { Binary::Remainder };
                let extent = self.extent(known_cluster, bank0.cluster_shape, axis);
                self.binary(part(Sign::Unsigned), block, extent)
            }
            Nclusterid(axis) => self.extent(None, bank0.cluster_grid_shape, axis),
            ClusterNctaid(axis) => self.extent(known_cluster, bank0.cluster_shape, axis),
            ClusterCtarank => self.state(CgaCtaId),
            ClusterNctarank => self.bank_word(bank0.cluster_size),
            IsExplicitCluster => {
                let flag = self.bank_word(bank0.is_explicit_cluster);
                self.compare(Condition::Equal, Sign::Unsigned, flag, Operand::word(1))
            }
            Laneid => self.state(LANEID),
            Warpid => self.second_byte(VIRTID, 0x7f),
            Nwarpid if !target.has(Feature::WARP_COUNT_REGISTER) => {
                Operand::word(target.multiprocessor.warps)
            }
            Nwarpid => self.second_byte(VIRTCFG, 0xff),
            Smid => self.state(VIRTUALSMID),
            LocalityDomainId if !target.has(Feature::TWO_DIES) => Operand::ZERO,
            LocalityDomainId => self.die(),
            Perctamemoryoffset | Perctamemorysize
                if self.surroundings.kernel.is_kernel && directives.block_memory.is_none() =>
            {
                let message = "The memory of a block needs '.minperctamemory' on its kernel";
                return Err(Refusal::Because(message.into()));
            }
            Perctamemoryoffset => self.block_memory(),
            Perctamemorysize => self.bank_word(bank0.block_memory_size),
            Nsmid => self.bank_word(bank0.multiprocessor_count),
            Gridid => Operand::constant(Type::Wide, 0, bank0.grid_id),
            CurrentGraphExec => Operand::constant(Type::Wide, 0, bank0.graph),
            Envreg(index) => self.bank_word(bank0.environment_word(index)),
            LanemaskEq => self.state(EQMASK),
            LanemaskLt => self.state(LTMASK),
            LanemaskLe => self.state(LEMASK),
            LanemaskGt => self.state(GTMASK),
            LanemaskGe => self.state(GEMASK),
            Clock => self.counter(Type::Word, CLOCKLO),
            ClockHi => self.counter(Type::Word, CLOCKHI),
            Clock64 => self.counter(Type::Wide, CLOCKLO),
            GlobaltimerLo => self.counter(Type::Word, GLOBALTIMERLO),
            GlobaltimerHi => self.counter(Type::Word, GLOBALTIMERHI),
            Globaltimer => self.counter(Type::Wide, GLOBALTIMERLO),
            Pm(index) => self.counter(Type::Word, COUNTERS[usize::from(index)]),
            Pm64(index) => self.counter(Type::Wide, COUNTERS[usize::from(index)]),
            // Ampere and Ada keep the reserved bytes at the end, and Turing has none.
            TotalSmemSize if self.surroundings.target.multiprocessor.shared_overhead == 0 => {
                self.state(SMEMSZ)
            }
            ReservedSmemOffsetBegin if reserves_last => {
                let own = self.special(TotalSmemSize)?;
                self.reserved_shared(own)
            }
            ReservedSmemOffsetEnd | ReservedSmemOffsetCap if reserves_last => self.state(SMEMSZ),
            ReservedSmemOffsetBegin => self.reserved_shared(Operand::ZERO),
            ReservedSmemOffset(0) if !reserves_last => {
                self.reserved_shared(Operand::word(target.system_shared_bytes))
            }
            ReservedSmemOffset(0) | ReservedSmemOffsetEnd => {
                let offset = self.bank_word(bank0.reserved_shared_offsets);
                self.reserved_shared(offset)
            }
            ReservedSmemOffset(_) => {
                let offset = self.bank_word(bank0.reserved_shared_offsets + 4);
                self.reserved_shared(offset)
            }
            ReservedSmemOffsetCap => Operand::word(self.surroundings.target.reserved_shared_bytes),
            DynamicSmemSize => self.bank_word(bank0.dynamic_shared_size),
            TotalSmemSize => {
                let allocated = self.state(SMEMSZ);
                let reserved = self.bank_word(bank0.reserved_shared_size);
                self.subtract(allocated, reserved)
            }
            AggrSmemSize => {
                let allocated = self.state(SMEMSZ);
                let asked = self.bank_word(bank0.aggregate_shared_size);
                self.binary(Binary::Minimum(Sign::Unsigned), allocated, asked)
            }
        })
    }

    fn state(&mut self, register: SpecialRegister) -> Operand {
        self.word(Opcode::S2R, &[], &[Operand::special(register)])
    }

    /// The die that the warp runs on. Bit 21 of its virtual address says which later bit has that.
    fn die(&mut self) -> Operand {
        let address = self.state(VIRTID);
        let (place, further) = (self.masked(address, 22, 0x7f), self.masked(address, 19, 4));
        let shifted = self.binary(Binary::ShiftRight(Sign::Unsigned), place, further);
        self.binary_with(Binary::And, shifted, 1)
    }

    /// The driver's array has an element for each place that a block can have on a multiprocessor.
    fn block_memory(&mut self) -> Operand {
        let Target { bank0, multiprocessor, .. } = self.surroundings.target;
        let (address, number) = (self.state(VIRTID), self.state(VIRTUALSMID));
        let (low, high) = (self.masked(address, 16, 0xf), self.masked(address, 25, 0x30));
        let place = self.or(low, high);
        let first = self.binary_with(Binary::Multiply, number, multiprocessor.blocks.into());
        let (index, size) = (self.add(first, place), self.bank_word(bank0.block_memory_size));
        let [index, size] = [index, size].map(|word| self.extend(Sign::Unsigned, word));
        let offset = self.binary(Binary::Multiply, index, size);
        self.add(Operand::constant(Type::Wide, 0, bank0.block_memory), offset)
    }

    fn second_byte(&mut self, register: SpecialRegister, mask: u64) -> Operand {
        let word = self.state(register);
        let shifted = self.binary_with(Binary::ShiftRight(Sign::Unsigned), word, 8);
        self.binary_with(Binary::And, shifted, mask)
    }

    /// Both words of a wide counter are read at the same moment.
    fn counter(&mut self, ty: Type, register: SpecialRegister) -> Operand {
        let width: &[Modifier] = if ty == Type::Word { &[Modifier::_32] } else { &[] };
        self.value(Op::machine(Opcode::CS2R, width), ty, &[Operand::special(register)])
    }
}
