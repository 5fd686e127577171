//! Integer arithmetic.

use super::{Lowering, Outcome, Refusal, operands::sign_of};
use crate::{
    ir::{Binary, Build, Condition, Operand, Sign, Type},
    ptx::{self, Modifier, Opcode},
    sass,
};

impl Lowering<'_> {
    pub fn integer_arithmetic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (ty, operands) = (instruction.types[0], &instruction.operands);
        if matches!(ty, ptx::Type::U16x2 | ptx::Type::S16x2) {
            return Err(Refusal::Unsupported);
        }
        let result = match instruction.opcode {
            Opcode::Add | Opcode::Sub => {
                let [left, right] = self.sources(instruction, ty)?;
                let is_sum = instruction.opcode == Opcode::Add;
                self.binary(if is_sum { Binary::Add } else { Binary::Subtract }, left, right)
            }
            Opcode::Mul => self.product(instruction)?,
            Opcode::Mad => {
                let product = self.product(instruction)?;
                let ty = if product.ty == Type::Wide { ptx::Type::B64 } else { ptx::Type::B32 };
                let addend = self.read(&operands[3], ty)?;
                self.add(product, addend)
            }
            Opcode::Min | Opcode::Max => {
                let left = self.read_extended(&operands[1], ty)?;
                let right = self.read_extended(&operands[2], ty)?;
                let binary = if instruction.opcode == Opcode::Min {
                    Binary::Minimum
                } else {
                    Binary::Maximum
                };
                self.binary(binary(sign_of(ty)), left, right)
            }
            Opcode::Neg => {
                let [value] = self.sources(instruction, ty)?;
                self.negate(value)
            }
            _ => {
                let value = self.read_extended(&operands[1], ty)?;
                self.magnitude(value)
            }
        };
        self.finish_with(instruction, result)
    }

    pub fn magnitude(&mut self, value: Operand) -> Operand {
        if value.ty == Type::Word {
            return self.word(sass::Opcode::IABS, &[], &[value]);
        }
        let is_negative = self.compare(Condition::Less, Sign::Signed, value, Operand::wide(0));
        let negated = self.negate(value);
        self.select(is_negative, negated, value)
    }

    /// The `.lo`, `.hi` or `.wide` product of the first two sources.
    fn product(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        let ty = instruction.types[0];
        let part = self.take_any(&[Modifier::Lo, Modifier::Hi, Modifier::Wide]);
        if matches!(part, None | Some(Modifier::Lo)) {
            let [left, right] = self.sources(instruction, ty)?;
            return Ok(self.binary(Binary::Multiply, left, right));
        }
        let left = self.read_extended(&instruction.operands[1], ty)?;
        let right = self.read_extended(&instruction.operands[2], ty)?;
        Ok(match (part, ty.bits()) {
            (Some(Modifier::Wide), 16) => self.binary(Binary::Multiply, left, right),
            (Some(Modifier::Wide), _) => {
                self.binary(Binary::MultiplyWide(sign_of(ty)), left, right)
            }
            (_, 16) => {
                let product = self.binary(Binary::Multiply, left, right);
                self.binary_with(Binary::ShiftRight(Sign::Unsigned), product, 16)
            }
            _ => self.high_product(sign_of(ty), left, right),
        })
    }

    /// The upper half of the product of two words or of two wide values.
    pub fn high_product(&mut self, sign: Sign, left: Operand, right: Operand) -> Operand {
        if left.ty == Type::Word {
            let product = self.binary(Binary::MultiplyWide(sign), left, right);
            return self.high(product);
        }
        let [left_words, right_words] = [left, right].map(|factor| self.words_of(factor));
        let step = |this: &mut Self, left: usize, right: usize, carry: Operand| {
            let product = this.binary(
                Binary::MultiplyWide(Sign::Unsigned),
                left_words[left],
                right_words[right],
            );
            let carry = this.extend(Sign::Unsigned, carry);
            let sum = this.add(product, carry);
            (sum, this.low(sum), this.high(sum))
        };
        let (_, _, carry) = step(self, 0, 0, Operand::ZERO);
        let (_, middle, first_carry) = step(self, 0, 1, carry);
        let (_, _, second_carry) = step(self, 1, 0, middle);
        let (top, ..) = step(self, 1, 1, first_carry);
        let second_carry = self.extend(Sign::Unsigned, second_carry);
        let mut high = self.add(top, second_carry);
        if sign == Sign::Signed {
            // Read as unsigned, a negative factor is 2^64 too large.
            for (factor, other) in [(left, right), (right, left)] {
                let if_negative = self.binary_with(Binary::ShiftRight(Sign::Signed), factor, 63);
                let excess = self.and(if_negative, other);
                high = self.subtract(high, excess);
            }
        }
        high
    }
}
