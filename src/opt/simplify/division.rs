//! Division by a constant, as multiplication by a rounded-up reciprocal.
//!
//! With `factor = ceil(2^shift / divisor)`, the quotient is `dividend * factor >> shift` as long as
//! the excess `factor * divisor - 2^shift`, times the largest dividend, stays below `2^shift`.

use super::Simplifier;
use crate::ir::{Binary::*, Build, Operand, Sign, Type};

/// The factor and the shift, from `least_shift` on, that are exact up to the dividend `largest`.
fn reciprocal(divisor: u64, largest: u64, least_shift: u32) -> Option<(u128, u32)> {
    (least_shift..u128::BITS).find_map(|shift| {
        let (scale, divisor) = (1_u128 << shift, u128::from(divisor));
        let factor = scale.div_ceil(divisor);
        ((factor * divisor - scale) * u128::from(largest) < scale).then_some((factor, shift))
    })
}

impl Simplifier<'_> {
    pub fn fold_quotient(&mut self, sign: Sign, left: Operand, right: Operand) -> Option<Operand> {
        if sign == Sign::Signed && self.is_non_negative(left) && self.is_non_negative(right) {
            return Some(self.binary(Divide(Sign::Unsigned), left, right));
        }
        Some(match (sign, right.bits()?) {
            (_, 0) => Operand::immediate(left.ty, u64::MAX),
            (Sign::Unsigned, divisor) => self.unsigned_quotient(left, self.possible(left), divisor),
            (Sign::Signed, divisor) => {
                let divisor = left.ty.signed(divisor);
                let quotient = self.signed_quotient(left, divisor.unsigned_abs());
                if divisor < 0 { self.negate(quotient) } else { quotient }
            }
        })
    }

    pub fn fold_remainder(&mut self, sign: Sign, left: Operand, right: Operand) -> Option<Operand> {
        if sign == Sign::Signed && self.is_non_negative(left) && self.is_non_negative(right) {
            return Some(self.binary(Remainder(Sign::Unsigned), left, right));
        }
        Some(match (sign, right.bits()?) {
            (_, 0) => Operand::immediate(left.ty, u64::MAX),
            (Sign::Unsigned, divisor) if divisor.is_power_of_two() => {
                self.binary_with(And, left, divisor - 1)
            }
            (_, divisor) => {
                let quotient = self.fold_quotient(sign, left, right)?;
                let removed = self.binary_with(Multiply, quotient, divisor.wrapping_neg());
                self.add(left, removed)
            }
        })
    }

    fn unsigned_quotient(&mut self, dividend: Operand, largest: u64, divisor: u64) -> Operand {
        let (ty, down) = (dividend.ty, ShiftRight(Sign::Unsigned));
        if divisor.is_power_of_two() {
            return self.binary_with(down, dividend, divisor.ilog2().into());
        }
        if largest < divisor {
            return Operand::immediate(ty, 0);
        }
        if ty == Type::Wide && largest <= u32::MAX.into() {
            let word = self.low(dividend);
            let quotient = self.unsigned_quotient(word, largest, divisor);
            return self.extend(Sign::Unsigned, quotient);
        }
        let fits = |number: u128| number <= ty.mask().into();
        match reciprocal(divisor, largest, largest.ilog2()).filter(|found| fits(found.0)) {
            Some((factor, shift)) if fits(factor * u128::from(largest)) => {
                let product = self.binary_with(Multiply, dividend, factor as u64);
                self.binary_with(down, product, shift.into())
            }
            Some((factor, shift)) => {
                let factor = (factor as u64) << ty.bits().saturating_sub(shift);
                let high = self.carried_high_product(
                    Sign::Unsigned,
                    dividend,
                    Operand::immediate(ty, factor),
                );
                self.binary_with(down, high, shift.saturating_sub(ty.bits()).into())
            }
            None if divisor.is_multiple_of(2) => {
                let zeros = divisor.trailing_zeros();
                let smaller = self.binary_with(down, dividend, zeros.into());
                self.unsigned_quotient(smaller, largest >> zeros, divisor >> zeros)
            }
            // The factor has one bit too many. That bit adds the dividend, halved to make room.
            None => {
                let above = (2_u128 << divisor.ilog2()) - u128::from(divisor);
                let factor = (above << ty.bits()).div_ceil(divisor.into()) as u64;
                let high = self.carried_high_product(
                    Sign::Unsigned,
                    dividend,
                    Operand::immediate(ty, factor),
                );
                let gap = self.subtract(dividend, high);
                let half_gap = self.binary_with(down, gap, 1);
                let mean = self.add(half_gap, high);
                self.binary_with(down, mean, divisor.ilog2().into())
            }
        }
    }

    /// Shifting rounds down, so a negative dividend needs a correction towards zero.
    fn signed_quotient(&mut self, dividend: Operand, divisor: u64) -> Operand {
        let (ty, bits, down) = (dividend.ty, dividend.ty.bits(), ShiftRight(Sign::Signed));
        let signs = self.binary_with(down, dividend, (bits - 1).into());
        if divisor.is_power_of_two() {
            let unused = bits - divisor.ilog2();
            let bias = self.binary_with(ShiftRight(Sign::Unsigned), signs, unused.into());
            let biased = self.add(dividend, bias);
            return self.binary_with(down, biased, divisor.ilog2().into());
        }
        let (factor, shift) = reciprocal(divisor, 1 << (bits - 1), bits)
            .expect("half the range leaves a bit to spare");
        let factor = factor as u64;
        let mut high =
            self.carried_high_product(Sign::Signed, dividend, Operand::immediate(ty, factor));
        if ty.signed(factor) < 0 {
            high = self.add(high, dividend);
        }
        let floor = self.binary_with(down, high, (shift - bits).into());
        self.subtract(floor, signs)
    }
}
