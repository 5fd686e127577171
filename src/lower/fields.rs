//! Bit fields, searches for bits, and byte permutations.

use warpsmith_isa::{Modifier as M, Opcode};

use super::{Lowering, Outcome, integer::unsigned_if, operands::sign_of};
use crate::{
    ir::{Binary, Build, Condition, Machine, Operand, Sign, Type},
    ptx::{self, Modifier},
};

const PERMUTATION_MODES: [(Modifier, M); 6] = [
    (Modifier::F4e, M::F4E),
    (Modifier::B4e, M::B4E),
    (Modifier::Rc8, M::RC8),
    (Modifier::Ecl, M::ECL),
    (Modifier::Ecr, M::ECR),
    (Modifier::Rc16, M::RC16),
];

/// Where a field lies. Both numbers are below 256, and may reach beyond the value.
#[derive(Clone, Copy)]
struct Field {
    position: Operand,
    length: Operand,
}

impl Field {
    /// The first byte and the number of bytes, if the field is whole bytes of a word.
    fn bytes(self, ty: Type) -> Option<(u32, u32)> {
        let (position, length) = (self.position.bits()? as u32, self.length.bits()? as u32);
        (ty == Type::Word && (position | length) % 8 == 0 && length > 0 && position + length <= 32)
            .then_some((position / 8, length / 8))
    }
}

impl Lowering<'_> {
    fn field(&mut self, operands: &[ptx::Operand]) -> Outcome<Field> {
        let mut byte = |operand| {
            let word = self.read(operand, ptx::Type::U32)?;
            Ok(match word.bits() {
                Some(bits) => Operand::word(bits as u32 & 0xff),
                None => self.binary_with(Binary::And, word, 0xff),
            })
        };
        Ok(Field { position: byte(&operands[0])?, length: byte(&operands[1])? })
    }

    /// A value with the bits of `field` set.
    fn field_mask(&mut self, ty: Type, field: Field) -> Operand {
        if ty == Type::Word && field.position.bits().and(field.length.bits()).is_none() {
            return self.word(Opcode::BMSK, &[], &[field.position, field.length]);
        }
        let above = self.binary(Binary::ShiftLeft, Operand::immediate(ty, u64::MAX), field.length);
        let ones = self.not(above);
        self.binary(Binary::ShiftLeft, ones, field.position)
    }

    /// The low `length` bits of a value, extended by `sign`. A length beyond it leaves it whole.
    pub fn low_bits(&mut self, sign: Sign, value: Operand, length: Operand) -> Operand {
        match (sign, value.ty, length.bits()) {
            (Sign::Signed, Type::Word, _) | (_, Type::Word, None) => {
                self.word(Opcode::SGXT, unsigned_if(sign), &[value, length])
            }
            (Sign::Unsigned, ..) => {
                let mask = self.field_mask(value.ty, Field { position: Operand::ZERO, length });
                self.and(value, mask)
            }
            (Sign::Signed, ..) => {
                let length = self.binary_with(Binary::Minimum(Sign::Unsigned), length, 64);
                let unused = self.subtract(Operand::word(64), length);
                let at_top = self.binary(Binary::ShiftLeft, value, unused);
                self.binary(Binary::ShiftRight(sign), at_top, unused)
            }
        }
    }

    /// `bfe`
    pub fn extract_field(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let sign = sign_of(instruction.types[0]);
        let [value] = self.sources(instruction, instruction.types[0])?;
        let field = self.field(&instruction.operands[2..])?;
        let result = match field.bytes(value.ty) {
            Some((first, count)) => self.extract_bytes(value, first, count, sign),
            None => {
                let shifted = self.binary(Binary::ShiftRight(sign), value, field.position);
                self.low_bits(sign, shifted, field.length)
            }
        };
        self.finish_with(instruction, result)
    }

    /// `bfi`
    pub fn insert_field(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [part, base] = self.sources(instruction, instruction.types[0])?;
        let field = self.field(&instruction.operands[3..])?;
        let result = match field.bytes(base.ty) {
            Some((first, count)) => self.insert_bytes(base, part, first, count),
            None => {
                let mask = self.field_mask(base.ty, field);
                let shifted = self.binary(Binary::ShiftLeft, part, field.position);
                let differences = self.binary(Binary::Xor, base, shifted);
                let changes = self.and(differences, mask);
                self.binary(Binary::Xor, base, changes)
            }
        };
        self.finish_with(instruction, result)
    }

    /// `szext` and `bmsk`
    pub fn extend_or_mask(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let sources = self.sources::<2>(instruction, ptx::Type::B32)?;
        let wrap = self.choose(&[(Modifier::Wrap, Some(M::W)), (Modifier::Clamp, None)]).flatten();
        let (opcode, sign) = match instruction.opcode {
            ptx::Opcode::Szext => (Opcode::SGXT, unsigned_if(sign_of(instruction.types[0]))),
            _ => (Opcode::BMSK, &[][..]),
        };
        let machine = Machine::new(opcode, sign.iter().copied().chain(wrap).collect());
        let result = self.value(machine, Type::Word, &sources);
        self.finish_with(instruction, result)
    }

    /// `prmt`
    pub fn permute_bytes(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [low, high, selector] = self.sources(instruction, ptx::Type::B32)?;
        let mode = self.choose(&PERMUTATION_MODES);
        let result = self.word(Opcode::PRMT, mode.as_slice(), &[low, selector, high]);
        self.finish_with(instruction, result)
    }

    /// `bfind`
    pub fn find_leading_bit(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let sign = sign_of(instruction.types[0]);
        let [mut value] = self.sources(instruction, instruction.types[0])?;
        let from_top = self.take(Modifier::Shiftamt).then_some(M::SH);
        let finder = |sign| {
            Machine::new(Opcode::FLO, unsigned_if(sign).iter().copied().chain(from_top).collect())
        };
        if value.ty == Type::Word {
            let result = self.value(finder(sign), Type::Word, &[value]);
            return self.finish_with(instruction, result);
        }
        if sign == Sign::Signed {
            let signs = self.binary_with(Binary::ShiftRight(sign), value, 63);
            value = self.binary(Binary::Xor, value, signs);
        }
        let (low, high) = (self.low(value), self.high(value));
        let is_in_high = self.is_nonzero(high);
        let word = self.select(is_in_high, high, low);
        let found = self.value(finder(Sign::Unsigned), Type::Word, &[word]);
        let is_far = is_in_high.inverted_if(from_top.is_some());
        let passed = self.select(is_far, Operand::word(32), Operand::ZERO);
        // Where no bit is found the result is all ones, and this keeps it so.
        let result = self.or(found, passed);
        self.finish_with(instruction, result)
    }

    /// `fns`, as a binary search. A search downwards is one upwards in the reversed word.
    pub fn find_nth_bit(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [mask, base, offset] = self.sources(instruction, ptx::Type::B32)?;
        let is_downward = self.is_negative(offset);
        let mirror = self.select(is_downward, Operand::word(31), Operand::ZERO);
        let reversed = self.word(Opcode::BREV, &[], &[mask]);
        let mask = self.select(is_downward, reversed, mask);
        let position = self.binary(Binary::Xor, base, mirror);
        let moves = self.is_nonzero(offset);
        let length = self.select(moves, Operand::word(32), Operand::word(1));
        let searched = self.field_mask(Type::Word, Field { position, length });
        let candidates = self.and(mask, searched);
        let wanted = self.magnitude(offset);
        let wanted = self.binary_with(Binary::Maximum(Sign::Unsigned), wanted, 1);
        let has_too_few = |this: &mut Self, bits| {
            let count = this.word(Opcode::POPC, &[], &[bits]);
            this.compare(Condition::Less, Sign::Unsigned, count, wanted)
        };
        let mut found = Operand::ZERO;
        for step in [16, 8, 4, 2, 1] {
            let further = self.binary_with(Binary::Add, found, step);
            let before = self.low_bits(Sign::Unsigned, candidates, further);
            let is_beyond = has_too_few(self, before);
            found = self.select(is_beyond, further, found);
        }
        let found = self.binary(Binary::Xor, found, mirror);
        let is_missing = has_too_few(self, candidates);
        let result = self.select(is_missing, Operand::word(u32::MAX), found);
        self.finish_with(instruction, result)
    }
}
