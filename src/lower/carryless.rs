//! `clmad`: products of polynomials over two elements, made of integer products.

use warpsmith_isa::Opcode;

use super::{Lowering, Outcome};
use crate::{
    ir::{Binary, Build, Operand, Sign},
    ptx::{self, Modifier},
};

/// The bits of a factor are dealt into this many combs. The carries of a product of two then stay
/// in the gaps between the teeth, or leave the 64 bits.
const COMBS: usize = 4;
const FIRST_COMB: u64 = 0x1111_1111_1111_1111;

impl Lowering<'_> {
    pub fn carryless_multiply_add(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [left, right, addend] = self.sources(instruction, ptx::Type::U64)?;
        let product = if self.take_any(&[Modifier::Lo, Modifier::Hi]) == Some(Modifier::Lo) {
            self.low_carryless_product([left, right])
        } else {
            // Reversed factors give the 127 bits of the product in reverse.
            let reversed = [left, right].map(|factor| self.reversed(factor));
            let product = self.low_carryless_product(reversed);
            let product = self.reversed(product);
            self.binary_with(Binary::ShiftRight(Sign::Unsigned), product, 1)
        };
        let sum = self.binary(Binary::Xor, product, addend);
        self.finish_with(instruction, sum)
    }

    fn low_carryless_product(&mut self, factors: [Operand; 2]) -> Operand {
        let [lefts, rights]: [[Operand; COMBS]; 2] = factors.map(|factor| {
            std::array::from_fn(|comb| self.binary_with(Binary::And, factor, FIRST_COMB << comb))
        });
        (0..COMBS).fold(Operand::wide(0), |product, comb| {
            let sum = (0..COMBS).fold(Operand::wide(0), |sum, left| {
                let right = (COMBS + comb - left) % COMBS;
                let term = self.binary(Binary::Multiply, lefts[left], rights[right]);
                self.binary(Binary::Xor, sum, term)
            });
            let teeth = self.binary_with(Binary::And, sum, FIRST_COMB << comb);
            self.or(product, teeth)
        })
    }

    fn reversed(&mut self, wide: Operand) -> Operand {
        let words = [self.high(wide), self.low(wide)];
        let [low, high] = words.map(|word| self.word(Opcode::BREV, &[], &[word]));
        self.pack(low, high)
    }
}
