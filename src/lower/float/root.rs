//! Correctly rounded square roots, and the reciprocal root of a double.
//!
//! The usual path refines the hardware's estimate. An argument that is too small for that is
//! scaled by an even power of two, which loses nothing, since no root is subnormal.

use warpsmith_isa::{Modifier as M, Modifiers};

use super::{PLAIN, number};
use crate::{
    ir::{Build, Condition, Operand, Sign, Type},
    lower::{Lowering, Outcome},
    ptx,
};

/// The least arguments whose residues have no bits below the last of a subnormal.
const LEAST_SINGLE: f64 = 1.0 / (1_u128 << 101) as f64;
const LEAST_DOUBLE: f64 = f64::MIN_POSITIVE * (1_u64 << 53) as f64;

/// The square of this lifts every positive number above those.
const LIFT: f64 = (1_u64 << 54) as f64;

/// The NaN that an invalid operation on doubles gives.
const INVALID: Operand = Operand::wide(0xfff8 << 48);

impl Lowering<'_> {
    pub fn square_root(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (rounding, flush) = (self.take_rounding(), self.take_flush());
        let [value] = self.sources(instruction, instruction.types[0])?;
        let least = if value.ty == Type::Wide { LEAST_DOUBLE } else { LEAST_SINGLE };
        let is_usual = self.is_finite_from(least, value);
        let usual = self.usual_root(rounding, value);
        let root = self.or_rarely(is_usual, usual, |this| {
            let [lift, back] = this.factors_below(least, value, [LIFT * LIFT, LIFT.recip()]);
            let lifted = this.times(flush, value, lift);
            let root = this.usual_root(rounding, lifted);
            let root = this.times(PLAIN, root, back);
            // The roots of zero, of infinity and of NaN are those values themselves.
            let special = match value.ty {
                Type::Wide => lifted,
                _ => this.estimate(M::SQRT, lifted),
            };
            this.unless_failed(root, value, special)
        });
        self.finish_with(instruction, root)
    }

    /// `rsqrt.approx.f64`
    pub(super) fn double_reciprocal_root(&mut self, value: Operand) -> Operand {
        let is_usual = self.is_finite_from(f64::MIN_POSITIVE, value);
        let usual = self.usual_reciprocal_root(value);
        self.or_rarely(is_usual, usual, |this| {
            let [lift, back] = this.factors_below(f64::MIN_POSITIVE, value, [LIFT * LIFT, LIFT]);
            let lifted = this.times(PLAIN, value, lift);
            let result = this.usual_reciprocal_root(lifted);
            let result = this.times(PLAIN, result, back);
            let extreme = this.double_estimate(M::RSQ64H, lifted, Operand::ZERO);
            let is_nan = this.holds(lifted, M::NAN, lifted);
            let special = this.select(is_nan, lifted, extreme);
            this.unless_failed(result, value, special)
        })
    }

    /// The `factors` where `value` is below `least`, and elsewhere ones.
    fn factors_below(&mut self, least: f64, value: Operand, factors: [f64; 2]) -> [Operand; 2] {
        let is_small = self.holds(value, M::LT, number(value.ty, least));
        factors.map(|factor| self.select(is_small, number(value.ty, factor), number(value.ty, 1.0)))
    }

    /// Whether `value` is finite and at least `least`, which is a power of two.
    fn is_finite_from(&mut self, least: f64, value: Operand) -> Operand {
        let [word, least, infinity] =
            [value, number(value.ty, least), number(value.ty, f64::INFINITY)]
                .map(|one| if one.ty == Type::Wide { self.high(one) } else { one });
        let [offset, span] = [word, infinity].map(|one| self.subtract(one, least));
        self.compare(Condition::Less, Sign::Unsigned, offset, span)
    }

    /// The refinement gives NaN for every `value` that is not positive and finite.
    fn unless_failed(&mut self, result: Operand, value: Operand, mut special: Operand) -> Operand {
        if value.ty == Type::Wide {
            let is_negative = self.holds(value, M::LT, number(value.ty, 0.0));
            special = self.select(is_negative, INVALID, special);
        }
        let has_failed = self.holds(result, M::NAN, result);
        self.select(has_failed, special, result)
    }

    fn usual_root(&mut self, rounding: Modifiers, value: Operand) -> Operand {
        let reciprocal = self.usual_reciprocal_root(value);
        let estimate = self.times(PLAIN, value, reciprocal);
        let inverse_slope = self.scaled(reciprocal, 0.5);
        self.corrected(rounding, estimate, inverse_slope, |this, root| {
            this.residue(value, root, root)
        })
    }

    /// `1 / sqrt(value)`, within an ulp or two.
    fn usual_reciprocal_root(&mut self, value: Operand) -> Operand {
        if value.ty == Type::Word {
            return self.estimate(M::RSQ, value);
        }
        // The first three terms of the series for `(1 - error) ^ -1/2` triple the good bits.
        let [one, linear, quadratic] = [1.0, 0.5, 0.375].map(|term| number(value.ty, term));
        let seed = self.double_estimate(M::RSQ64H, value, Operand::ZERO);
        let square = self.times(PLAIN, seed, seed);
        let error = self.residue(one, square, value);
        let series = self.fused(PLAIN, error, quadratic, linear);
        let step = self.times(PLAIN, seed, error);
        self.fused(PLAIN, series, step, seed)
    }
}
