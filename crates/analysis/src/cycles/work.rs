//! What a trip gets done, by which loops that are unrolled differently can be compared.

use serde::Serialize;
use warpsmith_isa::{Instruction, Opcode};

use crate::spills::accessed_bytes;

/// A count of the first kind of element that a trip has. No assembler can do with fewer of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Work {
    pub element: Element,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Element {
    /// An instruction of the tensor cores.
    Mma,
    /// An addition or a multiplication of floats. One that is fused counts as both.
    Flop,
    /// A byte that a thread loads or stores, other than in its local memory.
    Byte,
}

impl Work {
    pub fn of(code: &[Instruction], trip: &[usize]) -> Option<Self> {
        [Element::Mma, Element::Flop, Element::Byte].into_iter().find_map(|element| {
            let count = trip.iter().map(|&index| element.count_in(&code[index])).sum();
            (count > 0).then_some(Self { element, count })
        })
    }
}

impl Element {
    fn count_in(self, instruction: &Instruction) -> u32 {
        use Opcode::*;
        match (self, instruction.opcode) {
            (Self::Mma, HMMA | IMMA | DMMA | BMMA | HGMMA | IGMMA | QGMMA | BGMMA) => 1,
            (Self::Mma, QMMA | OMMA | UTCHMMA | UTCQMMA | UTCIMMA | UTCOMMA) => 1,
            // ptxas loads constants with an `HFMA2` that reads no register.
            (Self::Flop, _) if instruction.reads().all(|it| it.is_null()) => 0,
            (Self::Flop, FADD | FMUL | DADD | DMUL) => 1,
            (Self::Flop, FFMA | DFMA | HADD2 | HMUL2 | FADD2 | FMUL2) => 2,
            (Self::Flop, HFMA2 | FFMA2) => 4,
            (Self::Byte, LD | LDG | LDS | LDGSTS | ST | STG | STS) => accessed_bytes(instruction),
            (Self::Byte, ATOM | ATOMG | ATOMS | REDG) => accessed_bytes(instruction),
            _ => 0,
        }
    }
}
