//! The special registers.

use warpsmith_isa::{
    Feature, Modifier, Opcode,
    SpecialRegister::{self, *},
};

use super::{Lowering, Outcome};
use crate::{
    ir::{Binary, Build, Condition, Op, Operand, Sign, Type},
    ptx::{Axis, Special},
};

const BLOCK_ID: [SpecialRegister; 3] = [CTAID_X, CTAID_Y, CTAID_Z];
const COUNTERS: [SpecialRegister; 8] = [PM0, PM1, PM2, PM3, PM4, PM5, PM6, PM7];

fn bank_word(offset: u32) -> Operand {
    Operand::constant(Type::Word, 0, offset)
}

/// One of three extents: what the kernel requires, or else what the driver has put in bank 0.
fn extent(required: Option<[u32; 3]>, offset: u32, axis: Axis) -> Operand {
    let launched = bank_word(offset + 4 * axis as u32);
    required.map_or(launched, |shape| Operand::word(shape[axis as usize]))
}

impl Lowering<'_> {
    pub fn special(&mut self, special: Special) -> Outcome<Operand> {
        use Special::*;
        let (bank0, directives) =
            (&self.surroundings.target.bank0, &self.surroundings.kernel.directives);
        let target = self.surroundings.target;
        let reserves_last = !target.has(Feature::LEADING_RESERVED_SHARED);
        let known_cluster = directives.required_cluster.filter(|_| directives.explicit_cluster);
        let cluster_extent = |axis| extent(known_cluster, bank0.cluster_shape, axis);
        Ok(match special {
            Tid(axis) => self.state([TID_X, TID_Y, TID_Z][axis as usize]),
            Ntid(axis) => extent(directives.required_threads, bank0.block_shape, axis),
            Ctaid(axis) => self.state(BLOCK_ID[axis as usize]),
            Nctaid(axis) => extent(None, bank0.grid_shape, axis),
            Clusterid(axis) | ClusterCtaid(axis) => {
                let block = self.state(BLOCK_ID[axis as usize]);
                let part =
                    if special == Clusterid(axis) { Binary::Divide } else { Binary::Remainder };
                self.binary(part(Sign::Unsigned), block, cluster_extent(axis))
            }
            Nclusterid(axis) => extent(None, bank0.cluster_grid_shape, axis),
            ClusterNctaid(axis) => cluster_extent(axis),
            ClusterCtarank => self.state(CgaCtaId),
            ClusterNctarank => bank_word(bank0.cluster_size),
            IsExplicitCluster => {
                let flag = bank_word(bank0.is_explicit_cluster);
                self.compare(Condition::Equal, Sign::Unsigned, flag, Operand::word(1))
            }
            Laneid => self.state(LANEID),
            Warpid => self.second_byte(VIRTID, 0x7f),
            Nwarpid if !target.has(Feature::WARP_COUNT_REGISTER) => {
                Operand::word(target.multiprocessor.warps)
            }
            Nwarpid => self.second_byte(VIRTCFG, 0xff),
            Smid => self.state(VIRTUALSMID),
            Nsmid => bank_word(bank0.multiprocessor_count),
            Gridid => Operand::constant(Type::Wide, 0, bank0.grid_id),
            CurrentGraphExec => Operand::constant(Type::Wide, 0, bank0.graph),
            Envreg(index) => bank_word(bank0.environment + 4 * u32::from(index)),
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
            ReservedSmemOffset(0) if reserves_last => {
                self.reserved_shared(bank_word(bank0.reserved_shared_offsets))
            }
            ReservedSmemOffsetBegin | ReservedSmemOffset(0) => self.reserved_shared(Operand::ZERO),
            ReservedSmemOffsetEnd => self.reserved_shared(bank_word(bank0.reserved_shared_offsets)),
            ReservedSmemOffset(_) => {
                self.reserved_shared(bank_word(bank0.reserved_shared_offsets + 4))
            }
            ReservedSmemOffsetCap => Operand::word(self.surroundings.target.reserved_shared_bytes),
            DynamicSmemSize => bank_word(bank0.dynamic_shared_size),
            TotalSmemSize => {
                let allocated = self.state(SMEMSZ);
                self.subtract(allocated, bank_word(bank0.reserved_shared_size))
            }
            AggrSmemSize => {
                let (allocated, asked) = (self.state(SMEMSZ), bank0.aggregate_shared_size);
                self.binary(Binary::Minimum(Sign::Unsigned), allocated, bank_word(asked))
            }
        })
    }

    fn state(&mut self, register: SpecialRegister) -> Operand {
        self.word(Opcode::S2R, &[], &[Operand::special(register)])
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
