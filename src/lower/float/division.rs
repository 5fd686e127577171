//! Correctly rounded quotients and reciprocals.
//!
//! The usual path refines the hardware's estimate of the reciprocal, and is right wherever no step
//! leaves the range of normal numbers. All else goes to a routine.

use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{PLAIN, number};
use crate::{
    ir::{Build, Machine, Operand, Type},
    lower::{Lowering, Outcome, routines::Library},
    ptx,
};

static SINGLES: Library = Library::new(include_str!("../routines/divide_singles.ptx"));
static DOUBLES: Library = Library::new(include_str!("../routines/divide_doubles.ptx"));

/// The roundings that the routine for doubles numbers from 1.
const DIRECTIONS: [M; 3] = [M::RZ, M::RP, M::RM];

/// The least double dividend whose residues have no bits below the last of a subnormal.
const LEAST_DIVIDEND: f64 = f64::MIN_POSITIVE * (1_u64 << 54) as f64;
/// A bound that keeps a double clear of the subnormals, however it is rounded.
const SAFELY_NORMAL: f64 = 2.0 * f64::MIN_POSITIVE;

impl Lowering<'_> {
    /// `div` and `rcp`
    pub fn float_division(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (rounding, flush) = (self.take_rounding(), self.take_flush());
        let [first, second] = self.sources(instruction, instruction.types[0])?;
        let one = number(first.ty, 1.0);
        let [dividend, divisor] =
            if instruction.opcode == ptx::Opcode::Rcp { [one, first] } else { [first, second] };
        let (quotient, is_usual) = match constant_reciprocal(divisor) {
            Some(reciprocal) if is_power_of_two(divisor) => {
                let mode = rounding.iter().chain(flush.iter()).collect();
                let quotient = self.times(mode, dividend, reciprocal);
                return self.finish_with(instruction, quotient);
            }
            None if dividend == one => self.usual_reciprocal(rounding, divisor),
            known => self.usual_quotient(rounding, dividend, divisor, known),
        };
        let quotient = self.or_rarely(is_usual, quotient, |this| {
            this.rare_quotient(rounding, flush, dividend, divisor)
        });
        self.finish_with(instruction, quotient)
    }

    /// A reciprocal that one more step of Newton's method makes the nearest.
    fn reciprocal_estimate(&mut self, divisor: Operand) -> Operand {
        if divisor.ty == Type::Word {
            return self.estimate(M::RCP, divisor);
        }
        // From a seed that is a power of two, the reciprocal of all ones would end in a tie.
        let seed = self.double_estimate(M::RCP64H, divisor, Operand::word(1));
        let error = self.residue(number(Type::Wide, 1.0), divisor, seed);
        let series = self.fused(PLAIN, error, error, error);
        self.fused(PLAIN, series, seed, seed)
    }

    fn refined_reciprocal(
        &mut self,
        rounding: Modifiers,
        divisor: Operand,
        estimate: Operand,
    ) -> Operand {
        let one = number(divisor.ty, 1.0);
        self.corrected(rounding, estimate, estimate, |this, so_far| {
            this.residue(one, divisor, so_far)
        })
    }

    /// The reciprocal, and whether it is right.
    fn usual_reciprocal(&mut self, rounding: Modifiers, divisor: Operand) -> (Operand, Operand) {
        let estimate = self.reciprocal_estimate(divisor);
        let is_usual = if divisor.ty == Type::Wide {
            self.is_moderate(divisor, SAFELY_NORMAL)
        } else {
            let is_normal =
                self.holds(divisor.absolute(), M::GE, Operand::float(f32::MIN_POSITIVE));
            let limit = Operand::float(f32::MIN_POSITIVE.recip());
            let gives_normal = self.holds(divisor.absolute(), M::LT, limit);
            self.and(is_normal, gives_normal)
        };
        (self.refined_reciprocal(rounding, divisor, estimate), is_usual)
    }

    /// The quotient, and whether it is right.
    fn usual_quotient(
        &mut self,
        rounding: Modifiers,
        dividend: Operand,
        divisor: Operand,
        reciprocal: Option<Operand>,
    ) -> (Operand, Operand) {
        let reciprocal = reciprocal.unwrap_or_else(|| {
            let estimate = self.reciprocal_estimate(divisor);
            self.refined_reciprocal(PLAIN, divisor, estimate)
        });
        let estimate = self.times(PLAIN, dividend, reciprocal);
        let quotient = self.corrected(rounding, estimate, reciprocal, |this, so_far| {
            this.residue(dividend, divisor, so_far)
        });
        if divisor.ty == Type::Word {
            return (quotient, self.test(Opcode::FCHK, &[], &[dividend, divisor]).inverted());
        }
        let bounds =
            [(divisor, SAFELY_NORMAL), (dividend, LEAST_DIVIDEND), (quotient, SAFELY_NORMAL)];
        let tests = bounds.map(|(value, least)| self.is_moderate(value, least));
        let operands_fit = self.and(tests[0], tests[1]);
        (quotient, self.and(tests[2], operands_fit))
    }

    /// Whether a double's magnitude is from `least`, a power of two, up to about 2^1017.
    ///
    /// High words are ordered as singles are, and those of greater doubles read as NaN.
    fn is_moderate(&mut self, double: Operand, least: f64) -> Operand {
        let high = self.high(double);
        self.holds(high.absolute(), M::GE, Operand::word((least.to_bits() >> 32) as u32))
    }

    fn rare_quotient(
        &mut self,
        rounding: Modifiers,
        flush: Modifiers,
        dividend: Operand,
        divisor: Operand,
    ) -> Operand {
        if divisor.ty == Type::Wide {
            let direction = DIRECTIONS.iter().zip(1..).find(|one| rounding.contains(*one.0));
            let direction = Operand::word(direction.map_or(0, |one| one.1));
            return self.call_routine(&DOUBLES, "divide", &[dividend, divisor, direction])[0];
        }
        let name = if flush == PLAIN { "divide" } else { "divide_flushing" };
        let quotient = self.call_routine(&SINGLES, name, &[dividend, divisor]);
        let narrow = Machine::new(Opcode::F2F, rounding.with(M::F32).with(M::FROM_F64));
        self.value(narrow, Type::Word, &quotient)
    }
}

/// The nearest reciprocal of a constant, if both are normal.
fn constant_reciprocal(divisor: Operand) -> Option<Operand> {
    let bits = divisor.bits()?;
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    if divisor.ty == Type::Wide {
        (double.is_normal() && double.recip().is_normal())
            .then(|| number(divisor.ty, double.recip()))
    } else {
        (single.is_normal() && single.recip().is_normal()).then(|| Operand::float(single.recip()))
    }
}

fn is_power_of_two(constant: Operand) -> bool {
    let digits =
        if constant.ty == Type::Wide { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
    constant.bits().is_some_and(|bits| bits.trailing_zeros() >= digits - 1)
}
