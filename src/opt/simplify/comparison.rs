//! The rules for integer comparisons.
//!
//! Inverting a predicate is free, so only `Equal`, `Less` and `Greater` are kept, and a test and
//! its opposite get one number.

use super::Simplifier;
use crate::ir::{Binary, Build, Condition, Op, Operand, Sign, Type};

fn truth(holds: bool) -> Operand {
    Operand::TRUE.inverted_if(!holds)
}

impl Simplifier<'_> {
    pub fn fold_comparison(
        &mut self,
        condition: Condition,
        sign: Sign,
        left: Operand,
        right: Operand,
    ) -> Option<Operand> {
        use Condition::*;
        let ty = left.ty;

        let holds = |left, right| condition.holds(sign.number(ty, left), sign.number(ty, right));
        match (left.bits(), right.bits()) {
            (Some(left), Some(right)) => return Some(truth(holds(left, right))),
            (Some(_), None) => return Some(self.compare(condition.swapped(), sign, right, left)),
            _ if left == right => return Some(truth(holds(0, 0))),
            _ => {}
        }
        if matches!(condition, NotEqual | LessOrEqual | GreaterOrEqual) {
            return Some(self.compare(condition.opposite(), sign, left, right).inverted());
        }
        if sign == Sign::Signed
            && (condition == Equal || self.is_non_negative(left) && self.is_non_negative(right))
        {
            return Some(self.compare(condition, Sign::Unsigned, left, right));
        }
        if ty == Type::Wide {
            for extension in [Sign::Unsigned, Sign::Signed] {
                if let Some((left, right)) =
                    self.narrowed(left, extension).zip(self.narrowed(right, extension))
                {
                    let sign = if extension == Sign::Unsigned { extension } else { sign };
                    return Some(self.compare(condition, sign, left, right));
                }
            }
        }
        self.fold_with_bound(condition, sign, left, right)
    }

    /// The rules for a comparison with an immediate.
    fn fold_with_bound(
        &mut self,
        condition: Condition,
        sign: Sign,
        left: Operand,
        right: Operand,
    ) -> Option<Operand> {
        use Condition::*;
        let ty = left.ty;
        let holds = |left, right| condition.holds(sign.number(ty, left), sign.number(ty, right));
        let (bits, possible) = (right.bits()?, self.possible(left));
        if let Some([predicate, if_true, if_false]) = self.matches(left, Op::Select)
            && let (Some(if_true), Some(if_false)) = (if_true.bits(), if_false.bits())
        {
            return Some(self.select(
                predicate,
                truth(holds(if_true, bits)),
                truth(holds(if_false, bits)),
            ));
        }
        if let Some([predicate, if_true, if_false]) = self.matches(left, Op::Select)
            && condition == Equal
            && [if_true, if_false].iter().any(|side| side.bits().is_some())
            && [if_true, if_false].iter().any(|&side| self.matches::<3>(side, Op::Select).is_some())
        {
            let sides = [if_true, if_false].map(|side| self.compare(Equal, sign, side, right));
            return Some(self.select(predicate, sides[0], sides[1]));
        }
        match (condition, sign) {
            (Equal, _) if bits & !possible != 0 => Some(Operand::FALSE),
            (Equal, _) if bits == possible && bits.is_power_of_two() => Some(self.is_nonzero(left)),
            (Equal, _) if ty == Type::Wide && possible >> 32 == 0 => {
                let low = self.low(left);
                Some(self.compare(Equal, sign, low, Operand::word(bits as u32)))
            }
            (Equal, _) if ty == Type::Wide && possible as u32 == 0 => {
                let high = self.high(left);
                Some(self.compare(Equal, sign, high, Operand::word((bits >> 32) as u32)))
            }
            (Equal, _) if bits == 0 => {
                let [left, right] = self.matches(left, Op::Binary(Binary::Xor))?;
                Some(self.compare(Equal, sign, left, right))
            }
            (Less | Greater, Sign::Unsigned) if holds(0, bits) == holds(possible, bits) => {
                Some(truth(holds(0, bits)))
            }
            _ => None,
        }
    }
}
