//! Addition, multiplication, extremes, signs and classes, in every format.

use warpsmith_isa::{Modifier as M, Modifiers, Opcode::*};

use super::{PLAIN, ROUNDINGS, least_normal, minus_zero, number, pair_format};
use crate::{
    ir::{Binary, Build, Machine, Op, Operand, Traits, Type},
    lower::{Lowering, Outcome, Refusal, operands::held_in},
    ptx::{self, Modifier, Opcode},
};

const FLAGS: [(Modifier, M); 6] = [
    (Modifier::Ftz, M::FTZ),
    (Modifier::Sat, M::SAT),
    (Modifier::Relu, M::RELU),
    (Modifier::Oob, M::OOB),
    (Modifier::PropagateNan, M::NAN),
    (Modifier::Xorsign, M::XORSIGN),
];

/// The bit of a double's high word that makes a NaN quiet.
const QUIET: u64 = 1 << 19;

impl Lowering<'_> {
    pub fn float_arithmetic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use ptx::Type::*;
        let ty = match instruction.types[..] {
            [ty] => ty,
            [E4m3x4 | E5m2x4, ..] => return self.quad_arithmetic(instruction),
            [F32, half] => return self.mixed_arithmetic(instruction, half),
            _ => return Err(Refusal::Unsupported),
        };
        let [add, multiply, fused] = match ty {
            F32 | F32x2 => [FADD, FMUL, FFMA],
            F64 => [DADD, DMUL, DFMA],
            F16 | F16x2 | Bf16 | Bf16x2 => [HADD2, HMUL2, HFMA2],
            _ => return Err(Refusal::Unsupported),
        };
        let rounding = self.choose(&ROUNDINGS);
        let flags = self.take_flags(&FLAGS).iter();
        let modifiers: Modifiers = flags.chain(rounding.flatten()).chain(pair_format(ty)).collect();
        let traits = if rounding.is_none() { Traits::CONTRACTIBLE } else { Traits::empty() };
        let [first, second, third] = self.float_sources(instruction, ty)?;
        let exact = |opcode| Machine::new(opcode, modifiers);
        let (machine, operands): (_, &[Operand]) = match instruction.opcode {
            Opcode::Add => (exact(add).with_traits(traits), &[first, second]),
            Opcode::Sub => (exact(add).with_traits(traits), &[first, second.negated()]),
            Opcode::Mul => (exact(multiply).with_traits(traits), &[first, second]),
            Opcode::Fma | Opcode::Mad => (exact(fused), &[first, second, third]),
            Opcode::Neg => (exact(add), &[minus_zero(first.ty), first.negated()]),
            Opcode::Abs => (exact(add), &[minus_zero(first.ty), first.absolute()]),
            opcode if ty == F64 => {
                let which = if opcode == Opcode::Min { M::MIN } else { M::MAX };
                let extreme = self.double_extreme(which, first, second);
                return self.finish_with(instruction, extreme);
            }
            opcode => {
                let by_magnitude = self.take(Modifier::Abs);
                let read = |source: Operand| if by_magnitude { source.absolute() } else { source };
                let is_minimum = Operand::TRUE.inverted_if(opcode == Opcode::Max);
                let extreme = exact(if ty == F32 { FMNMX } else { HMNMX2 });
                let operands = [read(first), read(second), is_minimum];
                match instruction.operands.len() {
                    3 => (extreme, &{ operands }),
                    _ => (
                        extreme,
                        &[self.value(extreme, Type::Word, &operands), read(third), is_minimum],
                    ),
                }
            }
        };
        let result = match ty {
            F32x2 => self.on_each_single(machine, operands),
            _ => self.value(machine, held_in(ty), operands),
        };
        self.finish_with(instruction, result)
    }

    /// An operation on pairs of singles, as two. The `pairs` pass joins them again where it can.
    fn on_each_single(&mut self, machine: Machine, pairs: &[Operand]) -> Operand {
        let [low, high] = [Op::Low, Op::High].map(|part| {
            let single =
                |pair: &Operand| self.value(part, Type::Word, &[pair.bare()]).adjusted(pair.adjust);
            Vec::from_iter(pairs.iter().map(single))
        });
        let machine = machine.with_traits(Traits::PAIRED);
        let [low, high] = [low, high].map(|singles| self.value(machine, Type::Word, &singles));
        self.pack(low, high)
    }

    /// `add`, `sub` and `fma` whose last source is a single, and whose others are of type `half`.
    fn mixed_arithmetic(&mut self, instruction: &ptx::Instruction, half: ptx::Type) -> Outcome {
        let [_, halves @ .., single] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        let format = (half == ptx::Type::Bf16).then_some(M::BF16);
        let flags = self.take_flags(&FLAGS).iter().chain(self.take_rounding().iter());
        let opcode = if instruction.opcode == Opcode::Fma { FHFMA } else { FHADD };
        let mut operands =
            halves.iter().map(|it| self.read(it, half)).collect::<Outcome<Vec<_>>>()?;
        let single = self.read(single, ptx::Type::F32)?;
        operands.push(if instruction.opcode == Opcode::Sub { single.negated() } else { single });
        let result =
            self.value(Machine::new(opcode, flags.chain(format).collect()), Type::Word, &operands);
        self.finish_with(instruction, result)
    }

    /// The `MIN` or `MAX` of two doubles. Of two NaNs it is the second, made quiet.
    fn double_extreme(&mut self, which: M, first: Operand, second: Operand) -> Operand {
        let comparison = Op::machine(DSETP, &[which, M::AND]);
        let flags = self.emit(comparison, &[Type::Predicate; 2], &[first, second, Operand::TRUE]);
        let (takes_first, are_both_nan) = (flags[0], flags[1]);
        let picked = self.select(takes_first, first, second);
        let (low, high) = (self.low(picked), self.high(picked));
        let is_number = |it: Operand| it.bits().is_some_and(|bits| !f64::from_bits(bits).is_nan());
        if is_number(first) || is_number(second) {
            return picked;
        }
        let quiet = self.binary_with(Binary::Or, high, QUIET);
        let high = self.select(are_both_nan, quiet, high);
        self.pack(low, high)
    }

    /// A value of type `ty` clamped between 0 and 1. NaN becomes 0.
    pub(super) fn saturated(&mut self, value: Operand, ty: ptx::Type) -> Operand {
        let zero = Operand::immediate(value.ty, 0);
        match ty {
            ptx::Type::F32 => self.plus(PLAIN.with(M::SAT), zero, value),
            ptx::Type::F64 => {
                let one = number(value.ty, 1.0);
                let is_positive = self.holds(value, M::GT, zero);
                let is_above = self.holds(value, M::GT, one);
                let capped = self.select(is_above, one, value);
                self.select(is_positive, capped, zero)
            }
            _ => self.word(HADD2, &[M::SAT], &[zero.negated(), super::spread(value, ty)]),
        }
    }

    /// `copysign`, which takes the sign from its first source.
    pub fn copy_sign(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [signed, magnitude] = self.sources(instruction, instruction.types[0])?;
        let difference = self.binary(Binary::Xor, signed, magnitude);
        let change = self.binary_with(Binary::And, difference, 1 << (signed.ty.bits() - 1));
        let result = self.binary(Binary::Xor, magnitude, change);
        self.finish_with(instruction, result)
    }

    /// `testp`, to which zero is a normal number.
    pub fn test_class(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        let [value] = self.sources(instruction, instruction.types[0])?;
        let (magnitude, infinity) = (value.absolute(), number(value.ty, f64::INFINITY));
        let classes = [Finite, Infinite, Number, Notanumber, Normal, Subnormal];
        let result = match self.take_any(&classes).ok_or(Refusal::Unsupported)? {
            Finite => self.holds(magnitude, M::LT, infinity),
            Infinite => self.holds(magnitude, M::EQ, infinity),
            Number => self.holds(value, M::NUM, value),
            Notanumber => self.holds(value, M::NAN, value),
            Subnormal => self.is_subnormal(value),
            _ => {
                let is_subnormal = self.is_subnormal(value);
                let is_finite = self.holds(magnitude, M::LT, infinity);
                self.and(is_finite, is_subnormal.inverted())
            }
        };
        self.finish_with(instruction, result)
    }

    fn is_subnormal(&mut self, value: Operand) -> Operand {
        let is_tiny = self.holds(value.absolute(), M::LT, least_normal(value.ty));
        let is_nonzero = self.holds(value, M::NE, number(value.ty, 0.0));
        self.and(is_tiny, is_nonzero)
    }
}
