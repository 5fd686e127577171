//! Integer arithmetic.

use warpsmith_isa::{self as isa, Modifier as M};

use super::{Lowering, Outcome, operands::sign_of};
use crate::{
    ir::{Binary, Build, Condition, Operand, Sign, Type},
    ptx::{self, Modifier, Opcode},
};

/// The position of the addend of `mad`, `mad24` and `sad`.
const ADDEND: usize = 3;

/// The modifier that has an instruction read its words as unsigned.
pub fn unsigned_if(sign: Sign) -> &'static [M] {
    if sign == Sign::Unsigned { &[M::U32] } else { &[] }
}

/// The parts of a word that `VIADD` adds one by one, if it is needed for the instruction.
fn lanes_of(instruction: &ptx::Instruction) -> Option<M> {
    use ptx::Type::*;
    match (instruction.types[0], instruction.has(Modifier::Sat)) {
        (U8x4, _) => Some(M::U8x4),
        (S8x4, _) => Some(M::S8x4),
        (S16x2, true) => Some(M::S16x2),
        (U16x2 | S16x2, _) => Some(M::_16x2),
        (U32, true) => Some(M::_32),
        _ => None,
    }
}

impl Lowering<'_> {
    /// A difference is the complement of a sum, which saturates where it does.
    fn sum_in_lanes(&mut self, instruction: &ptx::Instruction, lanes: M) -> Outcome<Operand> {
        let modifiers =
            Vec::from_iter([lanes].into_iter().chain(self.take(Modifier::Sat).then_some(M::ISAT)));
        let [left, right] =
            match (instruction.opcode, self.sources(instruction, instruction.types[0])?) {
                (Opcode::Add, terms) => {
                    return Ok(self.word(isa::Opcode::VIADD, &modifiers, &terms));
                }
                (Opcode::Neg, [value, _]) => [Operand::ZERO, value],
                (_, terms) => terms,
            };
        let complement = self.not(left);
        let sum = self.word(isa::Opcode::VIADD, &modifiers, &[complement, right]);
        Ok(self.not(sum))
    }

    pub fn integer_arithmetic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (opcode, ty, operands) =
            (instruction.opcode, instruction.types[0], &instruction.operands);
        let result = match opcode {
            Opcode::Add | Opcode::Sub | Opcode::Neg if let Some(lanes) = lanes_of(instruction) => {
                self.sum_in_lanes(instruction, lanes)?
            }
            Opcode::Add | Opcode::Sub => {
                let [left, right] = self.sources(instruction, ty)?;
                let binary = if opcode == Opcode::Add { Binary::Add } else { Binary::Subtract };
                self.sum(binary, left, right)
            }
            Opcode::Mul | Opcode::Mul24 => self.multiply_integers(instruction)?,
            Opcode::Mad | Opcode::Mad24 => {
                let product = self.multiply_integers(instruction)?;
                let ty = if product.ty == Type::Wide { ptx::Type::B64 } else { ptx::Type::B32 };
                let addend = self.read(&operands[ADDEND], ty)?;
                self.sum(Binary::Add, product, addend)
            }
            Opcode::Div | Opcode::Rem => {
                let [dividend, divisor] = self.extended_pair(instruction)?;
                let binary = if opcode == Opcode::Div { Binary::Divide } else { Binary::Remainder };
                return self.divide(instruction, binary, dividend, divisor);
            }
            Opcode::Min | Opcode::Max => self.extreme(instruction)?,
            Opcode::Sad => {
                let [left, right] = self.extended_pair(instruction)?;
                let addend = self.read(&operands[ADDEND], ty)?;
                self.add_distance(sign_of(ty), left, right, addend)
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

    /// The first two sources, extended to at least a word.
    fn extended_pair(&mut self, instruction: &ptx::Instruction) -> Outcome<[Operand; 2]> {
        let (ty, operands) = (instruction.types[0], &instruction.operands);
        Ok([self.read_extended(&operands[1], ty)?, self.read_extended(&operands[2], ty)?])
    }

    /// A sum or difference, which `.sat` keeps within the signed words.
    fn sum(&mut self, binary: Binary, left: Operand, right: Operand) -> Operand {
        let wrapped = self.binary(binary, left, right);
        if !self.take(Modifier::Sat) {
            return wrapped;
        }
        // It overflows where the terms pull the same way and the result's sign is the other.
        let signs = self.binary(Binary::Xor, left, right);
        let agree = if binary == Binary::Add { self.not(signs) } else { signs };
        let changed = self.binary(Binary::Xor, left, wrapped);
        let both = self.and(agree, changed);
        let overflows = self.is_negative(both);
        let is_below = self.binary_with(Binary::ShiftRight(Sign::Unsigned), left, 31);
        let limit = self.binary_with(Binary::Add, is_below, i32::MAX as u64);
        self.select(overflows, limit, wrapped)
    }

    /// The `.lo`, `.hi` or `.wide` product of the first two sources.
    fn multiply_integers(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        let (ty, sign) = (instruction.types[0], sign_of(instruction.types[0]));
        let part = self.take_any(&[Modifier::Lo, Modifier::Hi, Modifier::Wide]);
        let (bits, [left, right]) = match (instruction.opcode, part) {
            (Opcode::Mul24 | Opcode::Mad24, _) => {
                let factors = self.sources(instruction, ty)?;
                (24, factors.map(|factor| self.low_bits(sign, factor, Operand::word(24))))
            }
            (_, Some(Modifier::Lo)) => (ty.bits(), self.sources(instruction, ty)?),
            _ => (ty.bits(), self.extended_pair(instruction)?),
        };
        Ok(match (part, bits) {
            (Some(Modifier::Hi), 16 | 24) => {
                let binary = if bits == 16 { Binary::Multiply } else { Binary::MultiplyWide(sign) };
                let product = self.binary(binary, left, right);
                let high = self.binary_with(Binary::ShiftRight(Sign::Unsigned), product, 16);
                self.resize(high, Type::Word, sign)
            }
            (Some(Modifier::Hi), _) => self.multiply_high(sign, left, right),
            (Some(Modifier::Wide), 32) => self.binary(Binary::MultiplyWide(sign), left, right),
            _ => self.binary(Binary::Multiply, left, right),
        })
    }

    /// Wide operands usually hold small numbers, and dividing those takes a fifth of the work.
    fn divide(
        &mut self,
        instruction: &ptx::Instruction,
        binary: fn(Sign) -> Binary,
        dividend: Operand,
        divisor: Operand,
    ) -> Outcome {
        let whole = binary(sign_of(instruction.types[0]));
        if divisor.ty == Type::Word || divisor.bits().is_some() || self.follows_size_test() {
            let result = self.binary(whole, dividend, divisor);
            return self.finish_with(instruction, result);
        }
        self.unguard();
        let either = self.or(dividend, divisor);
        let high = self.high(either);
        let (is_large, is_zero) = (self.is_nonzero(high), self.is_nonzero(divisor).inverted());
        let needs_whole = self.or(is_large, is_zero);
        let [small, large, after] = [(); 3].map(|()| self.new_block());
        self.fork(needs_whole, large, small);

        self.start(small);
        let words = [dividend, divisor].map(|wide| self.low(wide));
        let result = self.binary(binary(Sign::Unsigned), words[0], words[1]);
        self.finish_with(instruction, result)?;
        self.jump(after);

        self.start(large);
        let result = self.binary(whole, dividend, divisor);
        self.finish_with(instruction, result)?;
        self.jump(after);
        self.start(after);
        Ok(())
    }

    /// Whether the producer has just tested for small operands itself, as LLVM does.
    fn follows_size_test(&self) -> bool {
        /// How many statements back such a test is looked for.
        const REACH: usize = 16;
        let high_word = ptx::Operand::Immediate(u64::MAX << 32);
        self.frame.past().take(REACH).any(|statement| {
            let ptx::Statement::Instruction(test) = statement else { return false };
            test.opcode == Opcode::And && test.operands[2] == high_word
        })
    }

    fn extreme(&mut self, instruction: &ptx::Instruction) -> Outcome<Operand> {
        let (ty, is_minimum) = (instruction.types[0], instruction.opcode == Opcode::Min);
        // A lone half is the low one of a pair, and so needs no extension.
        let has_pairs = self.surroundings.target.has_opcode(warpsmith_isa::Opcode::VIMNMX);
        let [left, right] = if has_pairs {
            self.sources(instruction, ty)?
        } else {
            self.extended_pair(instruction)?
        };
        let modifiers: &[M] = match (ty, self.take(Modifier::Relu)) {
            (ptx::Type::U16, _) if !has_pairs => &[M::U32],
            (ptx::Type::S16, _) if !has_pairs => &[],
            (ptx::Type::U16x2 | ptx::Type::U16, _) => &[M::U16x2],
            (ptx::Type::S16x2 | ptx::Type::S16, false) => &[M::S16x2],
            (ptx::Type::S16x2, true) => &[M::S16x2, M::RELU],
            (ptx::Type::U8x4, _) => &[M::U8x4],
            (ptx::Type::S8x4, false) => &[M::S8x4],
            (ptx::Type::S8x4, true) => &[M::S8x4, M::RELU],
            (_, true) => &[M::RELU],
            (_, false) => {
                let binary = if is_minimum { Binary::Minimum } else { Binary::Maximum };
                return Ok(self.binary(binary(sign_of(ty)), left, right));
            }
        };
        let wants_minimum = Operand::TRUE.inverted_if(!is_minimum);
        Ok(self.word(isa::Opcode::VIMNMX, modifiers, &[left, right, wants_minimum]))
    }

    /// `|left - right| + addend`
    pub fn add_distance(
        &mut self,
        sign: Sign,
        left: Operand,
        right: Operand,
        addend: Operand,
    ) -> Operand {
        if left.ty == Type::Word && self.surroundings.target.has_opcode(isa::Opcode::VABSDIFF) {
            return self.word(isa::Opcode::VABSDIFF, unsigned_if(sign), &[left, right, addend]);
        }
        let is_less = self.compare(Condition::Less, sign, left, right);
        let (up, down) = (self.subtract(right, left), self.subtract(left, right));
        let distance = self.select(is_less, up, down);
        self.add(distance, addend)
    }

    /// `dp4a` and `dp2a`
    pub fn dot_product(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let sources = self.sources::<3>(instruction, ptx::Type::B32)?;
        let pick = |index: usize, signed, unsigned| {
            if instruction.types[index].is_signed() { signed } else { unsigned }
        };
        let bytes = pick(1, M::FROM_S8, M::FROM_U8);
        let modifiers = match self.choose(&[(Modifier::Lo, M::LO), (Modifier::Hi, M::HI)]) {
            Some(half) => &[M::_2A, half, pick(0, M::S16, M::U16), bytes][..],
            None => &[M::_4A, pick(0, M::S8, M::U8), bytes],
        };
        let result = self.word(isa::Opcode::IDP, modifiers, &sources);
        self.finish_with(instruction, result)
    }
}
