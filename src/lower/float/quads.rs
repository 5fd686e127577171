//! Arithmetic on four floats of eight bits or fewer, done in singles.

use warpsmith_isa::{Modifier as M, Opcode};

use super::{PLAIN, minus_zero};
use crate::{
    ir::{Binary, Build, Operand, Type},
    lower::{Lowering, Outcome},
    ptx::{self, Modifier, Type::*},
};

/// The type of half of a quad.
fn pair_type(quad: ptx::Type) -> ptx::Type {
    match quad {
        E4m3x4 => E4m3x2,
        E5m2x4 => E5m2x2,
        E3m2x4 => E3m2x2,
        E2m3x4 => E2m3x2,
        Ue8m0x4 => Ue8m0x2,
        _ => E2m1x2,
    }
}

impl Lowering<'_> {
    /// `add`, `sub`, `mul` and `fma`
    pub(super) fn quad_arithmetic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        self.take(Modifier::Rn);
        let (to, stays_finite) = (instruction.types[0], self.take(Modifier::Satfinite));
        let types = instruction.types[1..].iter().copied().chain([to]);
        let mut sources = Vec::new();
        for (operand, ty) in instruction.operands[1..].iter().zip(types) {
            sources.push(self.read_quad(operand, ty)?);
        }
        let singles: [Operand; 4] = std::array::from_fn(|index| {
            let (source, one) = (|at: usize| sources[at][index], Operand::float(1.0));
            self.fused_to_odd(match instruction.opcode {
                ptx::Opcode::Add => [source(0), one, source(1)],
                ptx::Opcode::Sub => [source(0), one, source(1).negated()],
                ptx::Opcode::Mul => [source(0), source(1), minus_zero(Type::Word)],
                _ => [source(0), source(1), source(2)],
            })
        });
        let format = if to == E4m3x4 { M::E4M3 } else { M::E5M2 };
        let packing = [M::SATFINITE, format, M::FROM_F32, M::PACK_AB_MERGE_C];
        let mut result = singles.rchunks(2).fold(Operand::ZERO, |above, pair| {
            self.word(Opcode::F2FP, &packing, &[pair[1], pair[0], above])
        });
        // What an overflow gives has the code after that of the largest number.
        let (overflows, limit) = if to == E4m3x4 { (M::GT, 464.0) } else { (M::GE, 61440.0) };
        for (single, byte) in singles.into_iter().zip(0..).filter(|_| !stays_finite) {
            let is_beyond = self.holds(single.absolute(), overflows, Operand::float(limit));
            let raised = self.binary_with(Binary::Add, result, 1 << (8 * byte));
            result = self.select(is_beyond, raised, result);
        }
        self.finish_with(instruction, result)
    }

    /// The elements as singles, from the lowest.
    fn read_quad(&mut self, operand: &ptx::Operand, ty: ptx::Type) -> Outcome<Vec<Operand>> {
        let (quad, mut singles) = (self.read(operand, ty)?, Vec::new());
        for start in [0, u64::from(ty.bits() / 2)] {
            let mut pair = self.masked(quad, start, u16::MAX.into());
            if ty == E2m1p4x4 {
                let (low, high) = (self.masked(pair, 0, 0x0f), self.masked(pair, 4, 0xf0));
                pair = self.or(low, high);
            }
            singles.extend(self.as_singles(pair_type(ty), pair)?);
        }
        Ok(singles)
    }

    /// A fused multiply-add that is rounded to odd, so that rounding it again is right.
    fn fused_to_odd(&mut self, [left, right, addend]: [Operand; 3]) -> Operand {
        let [below, above] =
            [M::RM, M::RP].map(|direction| self.fused(PLAIN.with(direction), left, right, addend));
        let last_bit = self.binary_with(Binary::And, below, 1);
        let is_odd = self.is_nonzero(last_bit);
        self.select(is_odd, below, above)
    }
}
