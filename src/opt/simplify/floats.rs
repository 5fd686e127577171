//! The rules for floating-point instructions: constants, factors of one, and clamps.

use half::{bf16, f16};
use warpsmith_isa::{Modifier::*, Modifiers, Opcode::*};

use super::Simplifier;
use crate::ir::{
    Binary, Build, Float, Inst, Machine, Op, Operand, Operands, Packed, Sign, Source, Traits, Type,
};

/// From this power of two on, a term is so large that adding a subnormal single changes nothing.
const LARGE_EXPONENT: i32 = -64;

impl Simplifier<'_> {
    /// Folds what it can into the instruction's operands, and perhaps replaces its one result.
    pub fn fold_float(&mut self, inst: Inst) -> Option<Operand> {
        let machine = self.builder.function[inst].machine()?;
        let Some(format) = machine.float_sources() else {
            return convert_constant(machine, &self.builder.function[inst].operands)
                .or_else(|| self.fold_extension(machine, inst));
        };
        for index in 0..self.builder.function[inst].operands.len() {
            let mut operand = self.builder.function[inst].operands[index];
            if format.is_pair() && operand.ty == Type::Word {
                operand = self.fold_half_choice(operand);
            }
            // The null register can be negated, which leaves room for another immediate.
            if format == Float::Single && operand == Operand::float(-0.0) && !machine.has(XORSIGN) {
                operand = Operand::ZERO.negated();
            }
            self.builder.function[inst].operands[index] =
                self.fold_sign(machine, format, operand).unwrap_or(operand);
        }
        let instruction = &self.builder.function[inst];
        if instruction.results.len() != 1 || instruction.guard().is_some() {
            return None;
        }
        let is_optional = machine.modifiers.is_empty() && machine.traits == Traits::CONTRACTIBLE;
        let one = Operand::float(1.0);
        match (machine.opcode, &instruction.operands[..]) {
            (_, operands) if instruction.uses().next().is_none() => {
                evaluate(machine, format, operands)
            }
            (FMUL, &[left, right]) if is_optional && (left == one || right == one) => {
                let other = if left == one { right } else { left };
                let is_plain = other.adjust.is_empty();
                Some(if is_plain {
                    other
                } else {
                    self.word(FADD, &[], &[Operand::ZERO.negated(), other])
                })
            }
            (FADD, &[Operand::ZERO, value]) if machine.has(SAT) => self.fold_clamp(machine, value),
            (FMNMX, &[left, right, Operand::TRUE]) if left == one || right == one => {
                self.fold_unit_interval(machine, if left == one { right } else { left })
            }
            (FADD, &[left, right]) => self
                .fold_tiny_power(machine, left, right)
                .or_else(|| self.fold_tiny_power(machine, right, left)),
            (F2I, &[whole]) => {
                self.fold_rounding(machine, self.builder.function.result(inst).ty, whole)
            }
            _ => None,
        }
    }

    /// In `1 + ex2(x)` and its like a subnormal power counts for nothing, so it may be flushed.
    fn fold_tiny_power(&mut self, sum: Machine, term: Operand, other: Operand) -> Option<Operand> {
        let is_large = constant(Float::Single, other)?.abs() >= 2_f64.powi(LARGE_EXPONENT);
        if !is_large || !sum.modifiers.is_empty() || self.use_counts[term.value()?] > 1 {
            return None;
        }
        // Lowering halves an exponent below that of the least normal number, and squares the power.
        let [is_low, square, power] = self.matches(term.bare(), Op::Select)?;
        let [scaled] = self.matches(power, Op::machine(MUFU, &[EX2]))?;
        let [exponent, limit, Operand::TRUE] =
            self.matches(is_low, Op::machine(FSETP, &[LT, AND]))?
        else {
            return None;
        };
        let [is_halved, half, whole] = self.matches(scaled, Op::Select)?;
        let factors = [square, half].map(|result| self.matches(result, Op::machine(FMUL, &[])));
        let is_scaling = factors == [Some([power, power]), Some([exponent, Operand::float(0.5)])]
            && (is_halved, limit) == (is_low, Operand::float(f32::MIN_EXP as f32 - 1.0))
            && self.fold_sign(sum, Float::Single, whole).unwrap_or(whole) == exponent;
        is_scaling.then(|| {
            let power = self.word(MUFU, &[EX2], &[exponent]);
            self.value(sum, Type::Word, &[term.reading(power), other])
        })
    }

    /// `min(max(x, 0), 1)`, which is 0 for NaN just as saturation is.
    fn fold_unit_interval(&mut self, minimum: Machine, maximum: Operand) -> Option<Operand> {
        let value = match self.matches(maximum, minimum.into())? {
            [value, Operand::ZERO, Operand::FALSE] | [Operand::ZERO, value, Operand::FALSE] => {
                value
            }
            _ => return None,
        };
        let clamp = Machine::new(FADD, minimum.modifiers.with(SAT));
        (minimum.modifiers.without(FTZ).is_empty())
            .then(|| self.value(clamp, Type::Word, &[Operand::ZERO, value]))
    }

    /// A conversion to an integer rounds as the instruction that made its operand `whole` did.
    fn fold_rounding(&mut self, conversion: Machine, ty: Type, whole: Operand) -> Option<Operand> {
        let definition =
            self.builder.function.definition(whole).filter(|_| whole.adjust.is_empty())?;
        let (rounding, &[value]) = (definition.machine()?, &definition.operands[..]) else {
            return None;
        };
        let is_direction = |one: &_| matches!(one, TRUNC | FLOOR | CEIL);
        let kept = conversion.modifiers.iter().filter(|one| !is_direction(one));
        let modifiers = kept.chain(rounding.modifiers.iter().filter(is_direction)).collect();
        let is_alike = rounding.float_sources() == conversion.float_sources()
            && rounding.has(FTZ) == conversion.has(FTZ);
        (rounding.opcode == FRND && is_alike)
            .then(|| self.value(Machine::new(F2I, modifiers), ty, &[value]))
    }

    /// A wide integer that was extended from a word is converted to a single as that word.
    fn fold_extension(&mut self, conversion: Machine, inst: Inst) -> Option<Operand> {
        let is = |from| conversion == Machine::new(I2F, Modifiers::new(&[from]));
        let &wide = self.builder.function[inst]
            .operands
            .first()
            .filter(|_| is(FROM_S64) || is(FROM_U64))?;
        let [low, high] = self.matches(wide, Op::Pack)?;
        let sign_of = self.matches(high, Op::Binary(Binary::ShiftRight(Sign::Signed)));
        let from = if high.is_zero() {
            FROM_U32
        } else if is(FROM_S64) && sign_of == Some([low, Operand::word(31)]) {
            FROM_S32
        } else {
            return None;
        };
        Some(self.word(I2FP, &[F32, from], &[low]))
    }

    /// Has what computes `value` clamp it too.
    fn fold_clamp(&mut self, clamp: Machine, value: Operand) -> Option<Operand> {
        let definition = self.builder.function.definition(value)?;
        let machine = definition.machine()?;
        let can_clamp = matches!(machine.opcode, FADD | FMUL | FFMA)
            && (machine.has(FTZ) || !clamp.has(FTZ))
            && definition.guard().is_none();
        // A sum that is free to fuse with this multiplication is left to do that.
        let is_plain = value.adjust.is_empty() && clamp.traits.is_empty();
        let operands: Operands = definition.operands.clone();
        (can_clamp && is_plain && self.use_counts[value.value()?] == 1)
            .then(|| self.value(machine.with(SAT), Type::Word, &operands))
    }
}

/// The number that an immediate stands for. Of a pair, it is the low half.
fn constant(format: Float, operand: Operand) -> Option<f64> {
    let Source::Immediate(Packed(bits)) = operand.source else { return None };
    // Once doubles have been split, an operand is only half of one.
    if format == Float::Double && operand.ty != Type::Wide {
        return None;
    }
    let bits = format.adjusted(bits, operand.adjust);
    Some(match format {
        Float::Single => f32::from_bits(bits as u32).into(),
        Float::Double => f64::from_bits(bits),
        Float::Halves => f16::from_bits(bits as u16).into(),
        Float::Bfloats => bf16::from_bits(bits as u16).into(),
    })
}

/// The result for constant operands, where the host's arithmetic is sure to give the same bits.
fn evaluate(machine: Machine, format: Float, operands: &[Operand]) -> Option<Operand> {
    let flushes = machine.has(FTZ) || machine.opcode == MUFU;
    // The least normal number may be one that was rounded up from below, and so flushed.
    let is_safe = |number: f64| {
        let is_tiny = number != 0.0 && number.abs() <= f32::MIN_POSITIVE.into();
        !(number.is_nan() || flushes && is_tiny)
    };
    let source = |index: usize| constant(format, *operands.get(index)?).filter(|&it| is_safe(it));
    let narrow = |index: usize| source(index).map(|number| number as f32);
    let single = |number: f32| is_safe(number.into()).then_some(Operand::float(number));
    let double = |number: f64| is_safe(number).then_some(Operand::wide(number.to_bits()));
    let mode = machine.modifiers.without(FTZ);
    let is = |modifiers: &[_]| mode == Modifiers::new(modifiers);
    match machine.opcode {
        FADD if is(&[]) => single(narrow(0)? + narrow(1)?),
        FMUL if is(&[]) => single(narrow(0)? * narrow(1)?),
        FFMA if is(&[]) => single(narrow(0)?.mul_add(narrow(1)?, narrow(2)?)),
        DADD if is(&[]) => double(source(0)? + source(1)?),
        DMUL if is(&[]) => double(source(0)? * source(1)?),
        DFMA if is(&[]) => double(source(0)?.mul_add(source(1)?, source(2)?)),
        MUFU if is(&[RCP]) => single(narrow(0)?.recip()),
        HADD2 if machine.modifiers == Modifiers::new(&[F32]) => single(narrow(0)? + narrow(1)?),
        F2F if is(&[F32, FROM_F64]) => single(narrow(0)?),
        F2F if is(&[F64, FROM_F32]) => double(source(0)?),
        FSETP | DSETP if machine.has(AND) && operands.get(2) == Some(&Operand::TRUE) => {
            let ordering = source(0)?.partial_cmp(&source(1)?)?;
            let holds = match mode.without(AND).iter().next()? {
                LT | LTU => ordering.is_lt(),
                LE | LEU => ordering.is_le(),
                GT | GTU => ordering.is_gt(),
                GE | GEU => ordering.is_ge(),
                EQ | EQU => ordering.is_eq(),
                NE | NEU => ordering.is_ne(),
                NUM => true,
                NAN => false,
                _ => return None,
            };
            Some(Operand::TRUE.inverted_if(!holds))
        }
        _ => None,
    }
}

/// The result of a conversion that rounds a constant integer, or constant singles, to nearest.
fn convert_constant(machine: Machine, operands: &[Operand]) -> Option<Operand> {
    if !matches!(machine.opcode, I2FP | I2F | F2FP) {
        return None;
    }
    let is = |modifiers: &[_]| machine.modifiers == Modifiers::new(modifiers);
    let word = |index: usize| Some(operands.get(index)?.bits()? as u32);
    let pair = |narrow: fn(f32) -> u16| {
        let half = |index| word(index).map(f32::from_bits).filter(|it| !it.is_nan()).map(narrow);
        Some(Operand::word(u32::from(half(0)?) << 16 | u32::from(half(1)?)))
    };
    match machine.opcode {
        I2FP if is(&[F32, FROM_S32]) => Some(Operand::float(word(0)? as i32 as f32)),
        I2FP if is(&[F32, FROM_U32]) => Some(Operand::float(word(0)? as f32)),
        I2F if is(&[F64]) => Some(Operand::wide(f64::from(word(0)? as i32).to_bits())),
        F2FP if is(&[F16, FROM_F32, PACK_AB]) => pair(|single| f16::from_f32(single).to_bits()),
        F2FP if is(&[BF16, FROM_F32, PACK_AB]) => pair(|single| bf16::from_f32(single).to_bits()),
        _ => None,
    }
}
