//! The rules for neutral arithmetic. Immediates go on the right.

use warpsmith_isa::{Modifier, Opcode};

use super::Simplifier;
use crate::ir::{Binary, Build, Condition, Op, Operand, Packed, Sign, Source, Type};

/// How many uses of a factor pay for its negation.
const MIN_NEGATED_USES: u32 = 4;

impl Simplifier<'_> {
    pub fn fold_binary(
        &mut self,
        binary: Binary,
        left: Operand,
        right: Operand,
    ) -> Option<Operand> {
        use Binary::*;
        let ty = left.ty;
        match (left.bits(), right.bits()) {
            (Some(left), Some(right)) => {
                return Some(Operand::immediate(
                    binary.result_type(ty),
                    binary.evaluate(ty, left, right),
                ));
            }
            (Some(_), None) if binary.is_commutative() => {
                return Some(self.binary(binary, right, left));
            }
            (Some(0), None) if matches!(binary, ShiftLeft | ShiftRight(_)) => return Some(left),
            (None, Some(bits)) => {
                if let Some(folded) = self.fold_with_immediate(binary, left, bits) {
                    return Some(folded);
                }
            }
            _ => {}
        }
        if matches!(binary, Add | Or | Xor)
            && let Some(joined) =
                self.fold_funnel(left, right).or_else(|| self.fold_funnel(right, left))
        {
            return Some(joined);
        }
        self.fold_identity(binary, left, right)
    }

    /// The rules that need no immediate on the right.
    fn fold_identity(&mut self, binary: Binary, left: Operand, right: Operand) -> Option<Operand> {
        use Binary::*;
        let ty = left.ty;
        match binary {
            And | Or | Minimum(_) | Maximum(_) if left == right => Some(left),
            Xor | Subtract if left == right && !left.is_undefined() => {
                Some(Operand::immediate(ty, 0))
            }
            And if ty == Type::Predicate && left == right.inverted() => Some(Operand::FALSE),
            Or | Xor if ty == Type::Predicate && left == right.inverted() => Some(Operand::TRUE),
            ShiftRight(Sign::Signed) if self.is_non_negative(left) => {
                Some(self.binary(ShiftRight(Sign::Unsigned), left, right))
            }
            ShiftLeft | ShiftRight(_) if ty == Type::Word => {
                self.fold_wrapped_shift(binary, left, right)
            }
            Subtract
                if let (Some(outer), Some([inner, value])) =
                    (left.bits(), self.matches(right, Op::Binary(Subtract))) =>
            {
                Some(self.binary_with(Add, value, outer.wrapping_sub(inner.bits()?)))
            }
            Divide(sign) => self.fold_quotient(sign, left, right),
            Remainder(sign) => self.fold_remainder(sign, left, right),
            Multiply if ty == Type::Wide => {
                [Sign::Unsigned, Sign::Signed].into_iter().find_map(|sign| {
                    let (left, right) = (self.narrowed(left, sign)?, self.narrowed(right, sign)?);
                    Some(self.binary(MultiplyWide(sign), left, right))
                })
            }
            Subtract => match self.matches(left, Op::Binary(Add)) {
                Some([kept, cancelled] | [cancelled, kept]) if cancelled == right => Some(kept),
                _ => self.fold_subtracted_multiply(left, right),
            },
            Add => [(left, right), (right, left)].into_iter().find_map(|(difference, other)| {
                let [minuend, subtrahend] = self.matches(difference, Op::Binary(Subtract))?;
                if subtrahend == other {
                    Some(minuend)
                } else if minuend.is_zero() && other.bits().is_none() {
                    Some(self.subtract(other, subtrahend))
                } else {
                    None
                }
            }),
            _ => None,
        }
    }

    /// The shifter can take its distance modulo 32 itself.
    fn fold_wrapped_shift(
        &mut self,
        shift: Binary,
        value: Operand,
        masked: Operand,
    ) -> Option<Operand> {
        use Modifier::*;
        let [distance, mask] = self.matches(masked, Op::Binary(Binary::And))?;
        let (modifiers, low, high): (&[_], _, _) = match shift {
            _ if mask.bits() != Some(31) => return None,
            Binary::ShiftLeft => (&[L, W, U32], value, Operand::ZERO),
            Binary::ShiftRight(Sign::Unsigned) => (&[R, W, U32, HI], Operand::ZERO, value),
            _ => (&[R, W, S32, HI], Operand::ZERO, value),
        };
        Some(self.word(Opcode::SHF, modifiers, &[low, distance, high]))
    }

    /// A choice between two integers by their own comparison.
    fn fold_extreme(&mut self, predicate: Operand, sides: [Operand; 2]) -> Option<Operand> {
        let comparison = self.builder.function.definition(predicate)?;
        let (Op::Compare(condition, sign), &[left, right]) =
            (comparison.op, &comparison.operands[..])
        else {
            return None;
        };
        let takes_left = sides == [left, right];
        if condition.is_equality() || !takes_left && sides != [right, left] || left.ty != Type::Word
        {
            return None;
        }
        let is_minimum =
            matches!(condition, Condition::Less | Condition::LessOrEqual) == takes_left;
        Some(self.binary(
            if is_minimum { Binary::Minimum(sign) } else { Binary::Maximum(sign) },
            left,
            right,
        ))
    }

    /// Two shifts that fill each other's gaps exactly, as in a rotation, are one funnel shift.
    fn fold_funnel(&mut self, upper: Operand, lower: Operand) -> Option<Operand> {
        let [high, distance] = self.matches(upper, Op::Binary(Binary::ShiftLeft))?;
        let [low, complement] =
            self.matches(lower, Op::Binary(Binary::ShiftRight(Sign::Unsigned)))?;
        let (distance, width) = (distance.bits()?, u64::from(high.ty.bits()));
        if distance + complement.bits()? != width || distance % width == 0 {
            return None;
        }
        let funnel = |this: &mut Self, low, high| match distance as u32 % 32 {
            0 => high,
            bits => this.word(
                Opcode::SHF,
                &[Modifier::L, Modifier::U32, Modifier::HI],
                &[low, Operand::word(bits), high],
            ),
        };
        if high.ty == Type::Word {
            return Some(funnel(self, low, high));
        }
        let words = [self.low(low), self.high(low), self.low(high), self.high(high)];
        let first = usize::from(distance < 32);
        let halves = [first, first + 1].map(|index| funnel(self, words[index], words[index + 1]));
        Some(self.pack(halves[0], halves[1]))
    }

    /// `IMAD` can add its product, but not subtract it. A factor that many multiplications share is
    /// negated once for them all.
    fn fold_subtracted_multiply(&mut self, minuend: Operand, product: Operand) -> Option<Operand> {
        let uses =
            |operand: &Operand| operand.value().map_or(u32::MAX, |value| self.use_counts[value]);
        let mut factors = self.matches::<2>(product, Op::Binary(Binary::Multiply))?;
        factors.sort_by_key(uses);
        if uses(&product) != 1
            || uses(&factors[1]) < MIN_NEGATED_USES
            || product.ty != Type::Word
            || minuend.is_zero()
        {
            return None;
        }
        let negated = self.negate(factors[1]);
        let product = self.binary(Binary::Multiply, factors[0], negated);
        Some(self.add(minuend, product))
    }

    fn fold_with_immediate(&mut self, binary: Binary, left: Operand, bits: u64) -> Option<Operand> {
        use Binary::*;
        let (ty, possible) = (left.ty, self.possible(left));
        let zero = Operand::immediate(binary.result_type(ty), 0);
        match binary {
            Add | Subtract | Or | Xor | ShiftLeft | ShiftRight(_) if bits == 0 => {
                return Some(left);
            }
            Multiply | MultiplyWide(_) if bits == 0 => return Some(zero),
            Subtract => return Some(self.binary_with(Add, left, bits.wrapping_neg())),
            Multiply if bits.is_power_of_two() => {
                return Some(self.binary_with(ShiftLeft, left, bits.ilog2().into()));
            }
            // With no carry between them, the words are added separately.
            Add if ty == Type::Wide
                && bits >> 32 != 0
                && possible.saturating_add(bits & Type::Word.mask()) >> 32 == 0 =>
            {
                let low = self.low(left);
                let low = self.binary_with(Add, low, bits);
                return Some(self.pack(low, Operand::word((bits >> 32) as u32)));
            }
            MultiplyWide(sign) if bits == 1 => return Some(self.extend(sign, left)),
            And if possible & bits == 0 => return Some(zero),
            And if possible & !bits == 0 => return Some(left),
            Or if possible & !bits == 0 => return Some(Operand::immediate(ty, bits)),
            Xor if ty == Type::Predicate => return Some(left.inverted()),
            ShiftLeft | ShiftRight(Sign::Unsigned) if binary.evaluate(ty, possible, bits) == 0 => {
                return Some(zero);
            }
            ShiftRight(Sign::Signed) if bits >= ty.bits().into() => {
                return Some(self.binary_with(binary, left, u64::from(ty.bits()) - 1));
            }
            ShiftLeft if ty == Type::Wide && bits < 31 => {
                if let Some((sign, word, factor)) = self.scaled_word(left)
                    && factor << bits < 1 << 31
                {
                    return Some(self.binary_with(MultiplyWide(sign), word, factor << bits));
                }
            }
            _ => {}
        }
        let [inner, first] = self.matches(left, Op::Binary(binary))?;
        let combined = match binary {
            Add | Multiply | And | Or | Xor | Minimum(_) | Maximum(_) => {
                binary.evaluate(ty, first.bits()?, bits)
            }
            ShiftLeft | ShiftRight(_) => (first.bits()? + bits).min(64),
            _ => return None,
        };
        Some(self.binary_with(binary, inner, combined))
    }

    /// The word that a wide operand is the extension of.
    pub fn narrowed(&self, wide: Operand, sign: Sign) -> Option<Operand> {
        if let Some(bits) = wide.bits() {
            let word = Operand::immediate(Type::Word, bits);
            return (sign.number(Type::Word, word.bits()?) as u64 == bits).then_some(word);
        }
        let [low, high] = self.matches(wide, Op::Pack)?;
        let is_extension = match sign {
            _ if high.is_zero() => sign == Sign::Unsigned || self.is_non_negative(low),
            Sign::Unsigned => false,
            Sign::Signed => {
                self.matches(high, Op::Binary(Binary::ShiftRight(sign)))
                    == Some([low, Operand::word(31)])
            }
        };
        is_extension.then_some(low)
    }

    /// A wide operand as an extended word times a positive factor.
    pub fn scaled_word(&self, wide: Operand) -> Option<(Sign, Operand, u64)> {
        [Sign::Unsigned, Sign::Signed].into_iter().find_map(|sign| {
            match self.matches(wide, Op::Binary(Binary::MultiplyWide(sign))) {
                Some([word, factor]) => {
                    Some((sign, word, factor.bits().filter(|&bits| bits < 1 << 31)?))
                }
                None => Some((sign, self.narrowed(wide, sign)?, 1)),
            }
        })
    }

    pub fn fold_select(
        &mut self,
        predicate: Operand,
        if_true: Operand,
        if_false: Operand,
    ) -> Option<Operand> {
        if predicate == Operand::TRUE || if_true == if_false || if_false.is_undefined() {
            return Some(if_true);
        }
        if predicate == Operand::FALSE || if_true.is_undefined() {
            return Some(if_false);
        }
        if predicate.is_inverted() {
            return Some(self.select(predicate.inverted(), if_false, if_true));
        }
        let side = |operand, index: usize| match self.matches::<3>(operand, Op::Select) {
            Some(inner) if inner[0] == predicate => inner[index],
            _ => operand,
        };
        match (side(if_true, 1), side(if_false, 2)) {
            sides if sides != (if_true, if_false) => Some(self.select(predicate, sides.0, sides.1)),
            (Operand::TRUE, other) => Some(self.or(predicate, other)),
            (Operand::FALSE, other) => Some(self.and(predicate.inverted(), other)),
            (other, Operand::TRUE) => Some(self.or(predicate.inverted(), other)),
            (other, Operand::FALSE) => Some(self.and(predicate, other)),
            _ => self.fold_extreme(predicate, [if_true, if_false]),
        }
    }

    pub fn fold_pack(&mut self, low: Operand, high: Operand) -> Option<Operand> {
        match (low.source, high.source) {
            (Source::Immediate(Packed(low)), Source::Immediate(Packed(high))) => {
                Some(Operand::wide(low | high << 32))
            }
            (Source::Constant { bank, offset }, _) if offset % 8 == 0 => {
                Some(Operand::constant(Type::Wide, bank, offset))
                    .filter(|wide| wide.fixed_words() == Some([low, high]))
            }
            _ => {
                let [wide] = self.matches(low, Op::Low)?;
                (self.matches(high, Op::High) == Some([wide])).then_some(wide)
            }
        }
    }

    pub fn fold_high(&mut self, wide: Operand) -> Option<Operand> {
        let words = wide.fixed_words().or_else(|| self.matches(wide, Op::Pack));
        words.map(|words| words[1]).or((self.possible(wide) >> 32 == 0).then_some(Operand::ZERO))
    }

    pub fn fold_low(&mut self, wide: Operand) -> Option<Operand> {
        use Binary::*;
        if let Some([low, _]) = wide.fixed_words().or_else(|| self.matches(wide, Op::Pack)) {
            return Some(low);
        }
        // Where nothing else needs the wide result, the operation is done on words.
        let definition = self.builder.function.definition(wide)?;
        let (Op::Binary(binary), &[left, right]) = (definition.op, &definition.operands[..]) else {
            return None;
        };
        match binary {
            _ if self.use_counts[wide.value()?] > 1 => None,
            MultiplyWide(_) => Some(self.binary(Multiply, left, right)),
            Add | Subtract | Multiply | And | Or | Xor | ShiftLeft => {
                let left = self.low(left);
                let right = if binary == ShiftLeft { right } else { self.low(right) };
                Some(self.binary(binary, left, right))
            }
            _ => None,
        }
    }
}
