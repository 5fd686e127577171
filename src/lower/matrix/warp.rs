//! `mma`: the matrix multiply-accumulate of one warp, dense and sparse.

use warpsmith_isa::{Feature, Modifier as M, Opcode};

use super::{Fragment, aligned, factor_modifiers, sum_modifier};
use crate::{
    ir::{Build, Operand, Type},
    lower::{Lowering, Outcome, Refusal, operands::elements},
    ptx::{self, Modifier},
};

/// What an `mma` computes. Its result has eight columns.
#[derive(Clone, Copy)]
pub struct Mma {
    pub rows: u16,
    pub depth: u16,
    pub factors: [ptx::Type; 2],
    pub sum: ptx::Type,
    /// Saturation, rounding, or `XOR` for bits that are not combined by `AND`.
    pub manner: Option<M>,
    pub sparsity: Option<Sparsity>,
}

/// Which elements a sparse `A` holds, and which lanes of each four say so.
#[derive(Clone, Copy)]
pub struct Sparsity {
    pub metadata: Operand,
    pub selector: u32,
}

impl Mma {
    fn shape(self) -> Option<M> {
        Some(match (self.sum == ptx::Type::F64, self.rows, self.depth) {
            (true, 8, 4) => M::_8x8x4,
            (true, 16, 4) => M::_16x8x4,
            (true, 16, 8) => M::_16x8x8,
            (true, 16, 16) => M::_16x8x16,
            (false, 8, 16) => M::_8816,
            (false, 8, 32) => M::_8832,
            (false, 8, 128) => M::_88128,
            (false, 16, 4) => M::_1684,
            (false, 16, 8) => M::_1688,
            (false, 16, 16) => M::_16816,
            (false, 16, 32) => M::_16832,
            (false, 16, 64) => M::_16864,
            (false, 16, 128) => M::_168128,
            (false, 16, 256) => M::_168256,
            _ => return None,
        })
    }
}

impl Lowering<'_> {
    pub fn multiply_matrices(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (Some(shape), &[sum, left, right, addend, ref scale @ ..], [d, a, b, c, rest @ ..]) =
            (instruction.shape, &instruction.types[..], &instruction.operands[..])
        else {
            return Err(Refusal::Unsupported);
        };
        self.begin_aligned();
        let by_rows = self.take_layouts();
        let order = self.take_any(&[Modifier::Sp, Modifier::SpOrderedMetadata]);
        let (mut sparsity, scales) = match (order, rest) {
            (Some(_), &[ref metadata, ptx::Operand::Immediate(selector), ref scales @ ..]) => {
                let metadata = self.read(metadata, ptx::Type::B32)?;
                (Some(Sparsity { metadata, selector: selector as u32 }), scales)
            }
            _ => (None, rest),
        };
        self.take(Modifier::KindF8f6f4);
        let manner = self.take_manner();
        let mut a = self.read_fragment(a, left)?;
        if order == Some(Modifier::Sp)
            && !self.surroundings.target.has(Feature::UNORDERED_SPARSE_MMA)
        {
            sparsity.iter_mut().for_each(|it| self.order_sparse_elements(left, &mut a, it));
        }
        let mma =
            Mma { rows: shape.m, depth: shape.k, factors: [left, right], sum, manner, sparsity };
        let b = self.read_fragment(b, right)?;
        let c = self.read_fragment(c, addend)?;
        let words = match (left, shape.m) {
            _ if self.take(Modifier::BlockScale) => {
                self.multiply_scaled(mma, scale[0], [&a, &b, &c], scales)?
            }
            (ptx::Type::F16, 8) => {
                self.multiply_in_quad_pairs(by_rows, [sum, addend], [&a, &b, &c])
            }
            _ => self.multiply(mma, [&a, &b, &c])?,
        };
        self.write_fragment(d, sum, &words)
    }

    /// Whether `A` and `B` are laid out by rows.
    pub(super) fn take_layouts(&mut self) -> [bool; 2] {
        [(); 2].map(|()| self.take_any(&[Modifier::Row, Modifier::Col]) == Some(Modifier::Row))
    }

    pub(super) fn take_manner(&mut self) -> Option<M> {
        use Modifier::*;
        self.take(Popc);
        self.take_any(&[And, Rn]);
        self.choose(&[(Satfinite, M::SAT), (Xor, M::XOR), (Rz, M::RZ), (Rm, M::RM), (Rp, M::RP)])
    }

    /// `m16n8k16` on Turing, which has half the depth for halves and half the rows for bytes.
    fn multiply_in_two(&mut self, mma: Mma, [a, b, c]: [&[Operand]; 3]) -> Outcome<Fragment> {
        let (a0, a1) = a.split_at(a.len() / 2);
        if mma.factors[0] == ptx::Type::F16 {
            let half = Mma { depth: mma.depth / 2, ..mma };
            let sum = self.multiply(half, [a0, &b[..1], c])?;
            return self.multiply(half, [a1, &b[1..], &sum]);
        }
        let half = Mma { rows: mma.rows / 2, ..mma };
        Ok([self.multiply(half, [a0, b, &c[..2]])?, self.multiply(half, [a1, b, &c[2..]])?]
            .concat())
    }

    /// A product in which each block of a row of `A`, and of a column of `B`, has a scale.
    fn multiply_scaled(
        &mut self,
        mma: Mma,
        scale: ptx::Type,
        fragments: [&[Operand]; 3],
        scales: &[ptx::Operand],
    ) -> Outcome<Fragment> {
        use Modifier::*;
        let [of_a, a_selectors, of_b, b_selectors] = scales else {
            return Err(Refusal::Unsupported);
        };
        let is_padded =
            self.take_any(&[KindMxf8f6f4, KindMxf4, KindMxf4nvf4]) == Some(KindMxf8f6f4);
        let has_four = self.take_any(&[ScaleVec1X, ScaleVec2X, ScaleVec4X]) == Some(ScaleVec4X);
        let modifiers = [
            mma.shape(),
            mma.sparsity.map(|_| M::SP),
            Some(if scale == ptx::Type::Ue8m0 { M::E8 } else { M::UE4M3 }),
            has_four.then_some(M::_4X),
        ];
        let modifiers = [M::SF, M::F32].into_iter().chain(modifiers.into_iter().flatten());
        let opcode = if is_padded { Opcode::QMMA } else { Opcode::OMMA };

        // The byte and the lanes that have the scales of `A`, and those of `B`.
        let fields = elements(a_selectors).iter().chain(elements(b_selectors));
        let mut selectors = Operand::ZERO;
        for (field, (start, mask)) in fields.zip([(0, 3), (2, 1), (3, 3), (5, 3)]) {
            let field = self.read(field, ptx::Type::U16)?;
            let field = self.scaled_bits(field, mask, start);
            selectors = self.or(selectors, field);
        }
        let mut operands: Vec<Operand> =
            fragments.iter().flat_map(|words| Operand::run(words.iter().copied())).collect();
        let metadata = mma.sparsity.map(|it| it.metadata);
        operands
            .extend(Operand::run(metadata.into_iter().chain([self.read(of_a, ptx::Type::B32)?])));
        operands.extend([self.read(of_b, ptx::Type::B32)?, selectors]);
        operands.extend(mma.sparsity.map(|it| Operand::literal(it.selector)));
        let product = aligned(opcode, modifiers.chain(factor_modifiers(mma.factors)));
        Ok(self.emit(product.into(), &vec![Type::Word; fragments[2].len()], &operands).into_vec())
    }

    /// `a * b + c`
    pub(super) fn multiply(&mut self, mma: Mma, fragments: [&[Operand]; 3]) -> Outcome<Fragment> {
        use ptx::Type::*;
        let target = self.surroundings.target;
        let is_native = target.has(Feature::NARROW_MMA);
        let has_all_shapes = target.has(Feature::ALL_MMA_SHAPES);
        let opcode = match mma.factors[0] {
            F16 | S8 | U8 if !target.has(Feature::DEEP_MMA) && mma.rows * mma.depth == 16 * 16 => {
                return self.multiply_in_two(mma, fragments);
            }
            S8 | U8 if mma.rows == 8 && !has_all_shapes => {
                return self.multiply_upper_rows(mma, fragments);
            }
            F64 if mma.rows > 8 && !has_all_shapes => {
                return self.multiply_doubles_in_parts(mma, fragments);
            }
            E4m3 | E5m2 | E2m3 | E3m2 | E2m1 if target.has_opcode(Opcode::QMMA) => Opcode::QMMA,
            S4 | U4 if is_native => Opcode::IMMA,
            B1 if is_native => Opcode::BMMA,
            E4m3 | E5m2 => return self.multiply_small_floats(mma, fragments),
            S4 | U4 => return self.multiply_nibbles(mma, fragments),
            B1 if mma.manner.is_some() => return self.count_differences(mma, fragments),
            B1 if !target.has_opcode(Opcode::BMMA) => {
                return self.count_common_bits(mma, fragments);
            }
            B1 => Opcode::BMMA,
            S8 | U8 => Opcode::IMMA,
            F64 => Opcode::DMMA,
            F16 | Bf16 | Tf32 => Opcode::HMMA,
            _ => return Err(Refusal::Unsupported),
        };
        let modifiers = [
            Some(mma.shape().ok_or(Refusal::Unsupported)?),
            sum_modifier(mma.sum),
            mma.manner,
            mma.sparsity.map(|_| M::SP),
        ];
        let modifiers = modifiers.into_iter().flatten().chain(factor_modifiers(mma.factors));
        let modifiers = modifiers.filter(|&it| it != M::AND || mma.manner != Some(M::XOR));
        let mut operands: Vec<Operand> =
            fragments.iter().flat_map(|words| Operand::run(words.iter().copied())).collect();
        if let Some(Sparsity { metadata, selector }) = mma.sparsity {
            operands.extend([metadata, Operand::literal(selector)]);
        }
        let types = vec![Type::Word; fragments[2].len()];
        Ok(self.emit(aligned(opcode, modifiers).into(), &types, &operands).into_vec())
    }
}
