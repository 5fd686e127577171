//! The video instructions, of which Hopper has kept only the absolute differences.
//!
//! The rest are worked out part by part, in a type that is wide enough for exact results.

use warpsmith_isa::{self as isa, Modifier as M};

use super::{Lowering, Outcome, compare::INTEGER_CONDITIONS, operands::sign_of, resize::range};
use crate::{
    ir::{Binary, Build, Condition, Operand, Sign, Type},
    ptx::{self, Modifier, Opcode, Selector},
};

/// The width of a scalar instruction's signed result before it is clamped or combined.
const INTERMEDIATE_BITS: u32 = 34;
/// The position of the source that a result is combined with or merged into.
const ACCUMULATOR: usize = 3;

const SECONDARY: [(Modifier, Binary); 3] = [
    (Modifier::Add, Binary::Add),
    (Modifier::Min, Binary::Minimum(Sign::Signed)),
    (Modifier::Max, Binary::Maximum(Sign::Signed)),
];

/// The operation on two exact, signed numbers.
#[derive(Clone, Copy, PartialEq)]
enum Primary {
    Binary(Binary),
    Distance,
    /// Rounded away from zero.
    Average,
    Compare(Condition),
}

/// An operand without its selector and sign, and those.
fn undecorated(operand: &ptx::Operand) -> (ptx::Operand, Option<Selector>, bool) {
    match *operand {
        ptx::Operand::Selected { register, selector, negated } => {
            (ptx::Operand::Register(register), selector, negated)
        }
        _ => (operand.clone(), None, false),
    }
}

/// The signs of the result and of the two sources. That of a comparison is unsigned.
fn signs(instruction: &ptx::Instruction) -> [Sign; 3] {
    match instruction.types[..] {
        [result, left, right] => [result, left, right].map(sign_of),
        ref sources => [Sign::Unsigned, sign_of(sources[0]), sign_of(sources[1])],
    }
}

/// The first byte and the number of bytes that a scalar instruction's selector names.
fn bytes(selector: Selector) -> (u32, u32) {
    let count = u32::from(selector.bits / 8);
    (u32::from(selector.parts[0]) * count, count)
}

impl Lowering<'_> {
    fn primary(&mut self, opcode: Opcode) -> Primary {
        use Opcode::*;
        match (opcode, self.choose(&INTEGER_CONDITIONS)) {
            (_, Some(condition)) => Primary::Compare(condition),
            (Vadd | Vadd2 | Vadd4, _) => Primary::Binary(Binary::Add),
            (Vsub | Vsub2 | Vsub4, _) => Primary::Binary(Binary::Subtract),
            (Vmin | Vmin2 | Vmin4, _) => Primary::Binary(Binary::Minimum(Sign::Signed)),
            (Vmax | Vmax2 | Vmax4, _) => Primary::Binary(Binary::Maximum(Sign::Signed)),
            (Vshl, _) => Primary::Binary(Binary::ShiftLeft),
            (Vshr, _) => Primary::Binary(Binary::ShiftRight(Sign::Signed)),
            (Vavrg2 | Vavrg4, _) => Primary::Average,
            _ => Primary::Distance,
        }
    }

    fn apply(&mut self, primary: Primary, left: Operand, right: Operand) -> Operand {
        let number = |bits| Operand::immediate(left.ty, bits);
        match primary {
            Primary::Binary(binary) => self.binary(binary, left, right),
            Primary::Distance => self.add_distance(Sign::Signed, left, right, number(0)),
            Primary::Average => {
                let sum = self.add(left, right);
                let minus_if_negative = self.binary_with(Binary::ShiftRight(Sign::Signed), sum, 31);
                let up = self.binary_with(Binary::Add, sum, 1);
                let rounded = self.add(up, minus_if_negative);
                self.binary_with(Binary::ShiftRight(Sign::Signed), rounded, 1)
            }
            Primary::Compare(condition) => {
                let holds = self.compare(condition, Sign::Signed, left, right);
                self.select(holds, number(1), number(0))
            }
        }
    }

    /// The selected part of a scalar instruction's source, as a wide number.
    fn part(&mut self, operand: &ptx::Operand, sign: Sign) -> Outcome<Operand> {
        let (operand, selector, _) = undecorated(operand);
        let mut word = self.read(&operand, ptx::Type::B32)?;
        if let Some((first, count)) = selector.map(bytes) {
            word = self.extract_bytes(word, first, count, sign);
        }
        Ok(self.extend(sign, word))
    }

    pub fn scalar_video(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (operands, [sign, left_sign, right_sign]) = (&instruction.operands, signs(instruction));
        let (destination, place, _) = undecorated(&operands[0]);
        let primary = self.primary(instruction.opcode);
        let (left, mut right) =
            (self.part(&operands[1], left_sign)?, self.part(&operands[2], right_sign)?);
        if let Some(mode) = self.take_any(&[Modifier::Clamp, Modifier::Wrap]) {
            let distance = self.low(right);
            right = match mode {
                Modifier::Wrap => self.binary_with(Binary::And, distance, 31),
                _ => self.binary_with(Binary::Minimum(Sign::Unsigned), distance, 32),
            };
        }
        let mut value = self.apply(primary, left, right);
        let saturates = self.take(Modifier::Sat);
        let secondary = self.choose(&SECONDARY);
        let needs_top = saturates || secondary.is_some_and(|binary| binary != Binary::Add);
        if needs_top && primary == Primary::Binary(Binary::ShiftLeft) {
            value = self.low_bits(Sign::Signed, value, Operand::word(INTERMEDIATE_BITS));
        }
        if saturates {
            let limits = range(sign, place.map_or(32, |place| place.bits.into()));
            value = self.clamp(Sign::Signed, value, limits);
        }
        if let Some(secondary) = secondary {
            let other = self.part(&operands[ACCUMULATOR], sign)?;
            value = self.binary(secondary, value, other);
        }
        let mut result = self.low(value);
        if let Some((first, count)) = place.map(bytes) {
            let base = self.read(&operands[ACCUMULATOR], ptx::Type::B32)?;
            result = self.insert_bytes(base, result, first, count);
        }
        self.write(&destination, result)
    }

    /// `vmad`
    pub fn video_multiply_add(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (operands, [_, left_sign, right_sign]) = (&instruction.operands, signs(instruction));
        let is_negated = |index: usize| undecorated(&operands[index]).2;
        let (subtracts_product, subtracts_addend) = (is_negated(1) != is_negated(2), is_negated(3));
        let is_product_unsigned = (left_sign, right_sign) == (Sign::Unsigned, Sign::Unsigned);
        let sign = Sign::of(!is_product_unsigned || subtracts_product || subtracts_addend);
        let (left, right) =
            (self.part(&operands[1], left_sign)?, self.part(&operands[2], right_sign)?);
        let addend = self.part(&operands[ACCUMULATOR], sign)?;
        let saturates = self.take(Modifier::Sat);
        let mut product = self.binary(Binary::Multiply, left, right);
        if saturates && is_product_unsigned && sign == Sign::Signed {
            // Anything this large saturates, and the top bit is needed for the sign.
            product = self.binary_with(Binary::Minimum(Sign::Unsigned), product, 1 << 62);
        }
        let mut value = match (subtracts_product, subtracts_addend) {
            (true, _) => self.subtract(addend, product),
            (_, true) => self.subtract(product, addend),
            _ => self.add(product, addend),
        };
        if self.take(Modifier::Po) {
            value = self.binary_with(Binary::Add, value, 1);
        }
        if let Some(distance) = self.choose(&[(Modifier::Shr7, 7), (Modifier::Shr15, 15)]) {
            value = self.binary_with(Binary::ShiftRight(sign), value, distance);
        }
        if saturates {
            value = self.clamp(sign, value, range(sign, 32));
        }
        self.finish_with(instruction, value)
    }

    /// An instruction on the `lanes` equal parts of its words.
    pub fn packed_video(&mut self, instruction: &ptx::Instruction, lanes: u32) -> Outcome {
        let (operands, [sign, left_sign, right_sign]) = (&instruction.operands, signs(instruction));
        let [(destination, mask, _), (first, left_parts, _), (second, right_parts, _)] =
            [0, 1, 2].map(|index| undecorated(&operands[index]));
        let words = [self.read(&first, ptx::Type::B32)?, self.read(&second, ptx::Type::B32)?];
        let base = self.read(&operands[ACCUMULATOR], ptx::Type::B32)?;
        let left = left_parts.map_or(words[0], |parts| self.selected_parts(words, parts));
        let right = right_parts.map_or(words[1], |parts| self.selected_parts(words, parts));
        let is_written = |lane: &u32| {
            mask.is_none_or(|mask| mask.parts[..mask.count.into()].contains(&(*lane as u8)))
        };
        let primary = self.primary(instruction.opcode);
        let (saturates, accumulates) = (self.take(Modifier::Sat), self.take(Modifier::Add));
        if !saturates
            && left_sign == right_sign
            && (0..lanes).all(|lane| is_written(&lane))
            && let Some(result) =
                self.at_once(primary, lanes, left_sign, [left, right], accumulates.then_some(base))
        {
            return self.write(&destination, result);
        }
        let (width, mut result) = (4 / lanes, base);
        for first in (0..lanes).filter(is_written).map(|lane| lane * width) {
            let left = self.extract_bytes(left, first, width, left_sign);
            let right = self.extract_bytes(right, first, width, right_sign);
            let mut value = self.apply(primary, left, right);
            if saturates {
                value = self.clamp(Sign::Signed, value, range(sign, 8 * width));
            }
            result = match accumulates {
                true => self.add(result, value),
                false => self.insert_bytes(result, value, first, width),
            };
        }
        self.write(&destination, result)
    }

    /// The parts of two words that a selector lists.
    fn selected_parts(&mut self, [low, high]: [Operand; 2], selector: Selector) -> Operand {
        let width = u32::from(selector.bits / 8);
        let source =
            |byte: u32| u32::from(selector.parts[(byte / width) as usize]) * width + byte % width;
        self.permute(low, high, (0..4).map(|byte| source(byte) << (4 * byte)).sum())
    }

    /// The result of all the lanes, if the machine has one instruction for it.
    fn at_once(
        &mut self,
        primary: Primary,
        lanes: u32,
        sign: Sign,
        [left, right]: [Operand; 2],
        accumulator: Option<Operand>,
    ) -> Option<Operand> {
        use isa::Opcode::*;
        let is_unsigned = sign == Sign::Unsigned;
        Some(match (primary, lanes, accumulator) {
            (Primary::Distance, 4, _) if self.surroundings.target.has_opcode(VABSDIFF4) => {
                let modifiers = is_unsigned.then_some(M::U8).into_iter();
                let modifiers: Vec<M> = modifiers.chain(accumulator.map(|_| M::ACC)).collect();
                self.word(
                    VABSDIFF4,
                    &modifiers,
                    &[left, right, accumulator.unwrap_or(Operand::ZERO)],
                )
            }
            _ if !self.surroundings.target.has_opcode(VIMNMX) => return None,
            (Primary::Binary(Binary::Add), 2, None) => {
                self.word(VIADD, &[M::_16x2], &[left, right])
            }
            (Primary::Binary(binary @ (Binary::Minimum(_) | Binary::Maximum(_))), 2, None) => {
                let wants_minimum = matches!(binary, Binary::Minimum(_));
                let choice = Operand::immediate(Type::Predicate, wants_minimum.into());
                let halves = if is_unsigned { M::U16x2 } else { M::S16x2 };
                self.word(VIMNMX, &[halves], &[left, right, choice])
            }
            _ => return None,
        })
    }
}
