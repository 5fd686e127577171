//! The approximate functions.
//!
//! The hardware flushes subnormal arguments and results, so without `.ftz` those are scaled into
//! its range and back. The factors are the ones that give the same bits as ptxas's code.

use warpsmith_isa::{Adjust, Modifier as M, Modifiers, Opcode::*};

use super::{APPROXIMATIONS, PLAIN, least_normal};
use crate::{
    ir::{Build, Machine, Operand, Traits, Type},
    lower::{Lowering, Outcome, Refusal},
    ptx::{self, Modifier, Opcode},
};

/// Two to this power makes every subnormal single a normal one.
const LIFT: i32 = 24;
/// The greatest single whose reciprocal is normal.
const GREATEST_DIVISOR: f32 = 1.0 / f32::MIN_POSITIVE;
/// Brings every single below [`GREATEST_DIVISOR`].
const SHRINK: f32 = 0.25;
/// The hardware takes angles in turns.
const TURNS_PER_RADIAN: f32 = 1.0 / std::f32::consts::TAU;

impl Lowering<'_> {
    /// Everything with `.approx` or `.full`.
    pub fn approximate(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ty = instruction.types[0];
        let is_full = self.take_any(&APPROXIMATIONS) == Some(Modifier::Full);
        let mode = self.take_flush();
        let [value, divisor] = self.sources(instruction, ty)?;
        let function = match instruction.opcode {
            Opcode::Div => {
                let quotient = self.approximate_quotient(mode, is_full, value, divisor);
                return self.finish_with(instruction, quotient);
            }
            Opcode::Rcp => M::RCP,
            Opcode::Sqrt => M::SQRT,
            Opcode::Rsqrt => M::RSQ,
            Opcode::Sin => M::SIN,
            Opcode::Cos => M::COS,
            Opcode::Lg2 => M::LG2,
            Opcode::Ex2 => M::EX2,
            Opcode::Tanh => M::TANH,
            _ => return Err(Refusal::Unsupported),
        };
        let result = match ty {
            _ if self.take(Modifier::InTurns) => self.estimate(function, value),
            ptx::Type::F32 => self.single_function(function, mode, value),
            ptx::Type::F64 if mode == PLAIN => self.double_reciprocal_root(value),
            ptx::Type::F64 => {
                let function = if function == M::RCP { M::RCP64H } else { M::RSQ64H };
                self.double_estimate(function, value, Operand::ZERO)
            }
            _ => self.half_function(function, ty, value),
        };
        self.finish_with(instruction, result)
    }

    /// A function of a double's high word, with `low` as the rest of the result.
    pub(super) fn double_estimate(&mut self, function: M, value: Operand, low: Operand) -> Operand {
        let high = self.high(value);
        let high = self.estimate(function, high);
        self.pack(low, high)
    }

    fn half_function(&mut self, function: M, ty: ptx::Type, value: Operand) -> Operand {
        let modifiers = [function, super::pair_format(ty).map_or(M::F16, |_| M::BF16)];
        let low = self.word(MUFU, &modifiers, &[value]);
        if ty.bits() == 16 {
            return low;
        }
        let high = self.word(MUFU, &modifiers, &[value.adjusted(Adjust::H1)]);
        self.insert_bytes(low, high, 2, 2)
    }

    fn single_function(&mut self, function: M, mode: Modifiers, value: Operand) -> Operand {
        match function {
            M::SIN | M::COS => {
                let per_radian = Operand::float(TURNS_PER_RADIAN);
                let turns = self.times(PLAIN.with(M::RZ), value, per_radian);
                self.estimate(function, turns)
            }
            _ if mode != PLAIN || function == M::TANH => self.estimate(function, value),
            M::RCP => self.approximate_quotient(mode, true, Operand::float(1.0), value),
            M::EX2 => {
                let is_low = self.holds(value, M::LT, Operand::float(f32::MIN_EXP as f32 - 1.0));
                let exponent = self.scaled_if(is_low, value, 0.5);
                let power = self.estimate(function, exponent);
                let square = self.times(PLAIN, power, power);
                self.select(is_low, square, power)
            }
            _ if self.is_never_subnormal(value) => self.estimate(function, value),
            _ => {
                let is_tiny = self.is_tiny(value);
                let lifted = self.scaled_if(is_tiny, value, 2_f32.powi(LIFT));
                let result = self.estimate(function, lifted);
                let restored = match function {
                    M::LG2 => self.plus(PLAIN, result, Operand::float(-LIFT as f32)),
                    M::SQRT => self.scaled(result, 2_f64.powi(-LIFT / 2)),
                    _ => self.scaled(result, 2_f64.powi(LIFT / 2)),
                };
                self.select(is_tiny, restored, result)
            }
        }
    }

    /// The dividend times the divisor's reciprocal. Only `is_full` allows for huge divisors.
    fn approximate_quotient(
        &mut self,
        mode: Modifiers,
        is_full: bool,
        dividend: Operand,
        divisor: Operand,
    ) -> Operand {
        let may_be_tiny = mode == PLAIN && !self.is_never_subnormal(divisor);
        let tiny = may_be_tiny.then(|| (self.is_tiny(divisor), 2_f32.powi(LIFT)));
        let limit = Operand::float(GREATEST_DIVISOR);
        let huge = is_full.then(|| (self.holds(divisor.absolute(), M::GT, limit), SHRINK));
        let multiply = Machine::new(FMUL, mode).with_traits(Traits::CONTRACTIBLE);
        let [dividend, divisor] = match (tiny, huge) {
            (None, None) => [dividend, divisor],
            (Some((is_extreme, factor)), None) | (None, Some((is_extreme, factor))) => {
                [dividend, divisor].map(|value| {
                    let scaled = self.times(mode, value, Operand::float(factor));
                    self.select(is_extreme, scaled, value)
                })
            }
            // One factor for both cases serves every division by the same number.
            (Some((is_tiny, lift)), Some((is_huge, shrink))) => {
                let factor = self.select(is_tiny, Operand::float(lift), Operand::float(1.0));
                let factor = self.select(is_huge, Operand::float(shrink), factor);
                [dividend, divisor].map(|value| self.value(multiply, Type::Word, &[value, factor]))
            }
        };
        let reciprocal = self.estimate(M::RCP, divisor);
        self.value(multiply, Type::Word, &[dividend, reciprocal])
    }

    fn is_tiny(&mut self, single: Operand) -> Operand {
        self.holds(single.absolute(), M::LT, least_normal(Type::Word))
    }

    fn scaled_if(&mut self, condition: Operand, single: Operand, factor: f32) -> Operand {
        let scaled = self.scaled(single, factor.into());
        self.select(condition, scaled, single)
    }

    /// Whether what computes a single rules out a subnormal.
    fn is_never_subnormal(&self, single: Operand) -> bool {
        // Whatever nearly cancels such a term, even an unrounded product, has no bit that low.
        let is_large = |term: &Operand| {
            let bits = term.bare().bits();
            bits.is_some_and(|bits| f32::from_bits(bits as u32).abs() >= 2_f32.powi(-64))
        };
        let Some(definition) = self.function.definition(single) else { return false };
        definition.machine().is_some_and(|machine| match machine.opcode {
            FADD | FMUL | FFMA if machine.has(M::FTZ) => true,
            FADD => definition.operands.iter().any(is_large),
            FFMA => is_large(&definition.operands[2]),
            HADD2 | I2FP => machine.has(M::F32),
            _ => false,
        })
    }
}
