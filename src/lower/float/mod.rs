//! Floating-point instructions, and the steps that their longer sequences are made of.
//!
//! A step works on singles or on doubles, as its operands are words or wide values.

mod approximate;
mod arithmetic;
mod convert;
mod division;
mod quads;
mod root;

use warpsmith_isa::{Adjust, Modifier as M, Modifiers, Opcode};

use super::{Lowering, Outcome};
use crate::{
    ir::{Build, Machine, Op, Operand, Type},
    ptx::{self, Modifier},
};

/// Rounding to nearest is the default, which has no modifier.
const ROUNDINGS: [(Modifier, Option<M>); 4] = [
    (Modifier::Rn, None),
    (Modifier::Rz, Some(M::RZ)),
    (Modifier::Rm, Some(M::RM)),
    (Modifier::Rp, Some(M::RP)),
];

pub const APPROXIMATIONS: [Modifier; 2] = [Modifier::Approx, Modifier::Full];

/// Rounds to nearest, and keeps subnormals.
const PLAIN: Modifiers = Modifiers::NONE;

/// A single or a double.
fn number(ty: Type, value: f64) -> Operand {
    if ty == Type::Wide { Operand::wide(value.to_bits()) } else { Operand::float(value as f32) }
}

/// What can be added to any number without changing it.
fn minus_zero(ty: Type) -> Operand {
    Operand::immediate(ty, 0).negated()
}

/// The least positive single or double that is not subnormal.
fn least_normal(ty: Type) -> Operand {
    number(ty, if ty == Type::Wide { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() })
}

/// The modifier that tells an instruction on pairs that they hold values of type `ty`.
pub fn pair_format(ty: ptx::Type) -> Option<M> {
    matches!(ty, ptx::Type::Bf16 | ptx::Type::Bf16x2).then_some(M::BF16_V2)
}

/// A value as instructions on pairs read it: a lone half stands for both.
fn spread(value: Operand, ty: ptx::Type) -> Operand {
    if ty.bits() == 16 { value.adjusted(Adjust::H0_H0) } else { value }
}

impl Lowering<'_> {
    /// Takes the PTX modifiers among `flags`, and gives the machine's words for them.
    pub fn take_flags(&mut self, flags: &[(Modifier, M)]) -> Modifiers {
        let mut modifiers = Modifiers::NONE;
        for &(flag, modifier) in flags {
            if self.take(flag) {
                modifiers = modifiers.with(modifier);
            }
        }
        modifiers
    }

    pub fn take_flush(&mut self) -> Modifiers {
        self.take_flags(&[(Modifier::Ftz, M::FTZ)])
    }

    fn take_rounding(&mut self) -> Modifiers {
        self.choose(&ROUNDINGS).flatten().into_iter().collect()
    }

    pub fn float_sources<const N: usize>(
        &mut self,
        instruction: &ptx::Instruction,
        ty: ptx::Type,
    ) -> Outcome<[Operand; N]> {
        Ok(self.sources(instruction, ty)?.map(|source| spread(source, ty)))
    }

    fn step(&mut self, opcodes: [Opcode; 2], mode: Modifiers, operands: &[Operand]) -> Operand {
        let ty = operands[0].ty;
        self.value(Machine::new(opcodes[usize::from(ty == Type::Wide)], mode), ty, operands)
    }

    fn plus(&mut self, mode: Modifiers, left: Operand, right: Operand) -> Operand {
        self.step([Opcode::FADD, Opcode::DADD], mode, &[left, right])
    }

    fn times(&mut self, mode: Modifiers, left: Operand, right: Operand) -> Operand {
        self.step([Opcode::FMUL, Opcode::DMUL], mode, &[left, right])
    }

    fn fused(
        &mut self,
        mode: Modifiers,
        left: Operand,
        right: Operand,
        addend: Operand,
    ) -> Operand {
        self.step([Opcode::FFMA, Opcode::DFMA], mode, &[left, right, addend])
    }

    /// `target - left * right`, which is exact if the product is close.
    fn residue(&mut self, target: Operand, left: Operand, right: Operand) -> Operand {
        self.fused(PLAIN, left.negated(), right, target)
    }

    /// Makes an estimate within an ulp or two the correctly rounded result, by Newton's method.
    ///
    /// The first step rounds to nearest. After it the residue's sign tells on which side the true
    /// result lies, so a second step can round in any direction.
    fn corrected(
        &mut self,
        rounding: Modifiers,
        estimate: Operand,
        inverse_slope: Operand,
        residue: impl Fn(&mut Self, Operand) -> Operand,
    ) -> Operand {
        let modes = std::iter::once(PLAIN).chain((rounding != PLAIN).then_some(rounding));
        modes.fold(estimate, |estimate, mode| {
            let residue = residue(self, estimate);
            self.fused(mode, residue, inverse_slope, estimate)
        })
    }

    /// `usual` if `is_usual` holds in every lane, and else what `rare` computes in a cold block.
    /// That must be right for usual operands too, since the lanes do not diverge.
    fn or_rarely(
        &mut self,
        is_usual: Operand,
        usual: Operand,
        rare: impl FnOnce(&mut Self) -> Operand,
    ) -> Operand {
        let guard = self.guard.take();
        let is_done = guard.map_or(is_usual, |guard| self.or(is_usual, guard.inverted()));
        let result = self.variables.declare(usual.ty);
        self.set(result, usual);
        let (cold, after) = (self.new_block(), self.new_block());
        self.terminate(Op::BranchIfAny, &[is_done.inverted()], &[cold, after]);
        self.start_cold(cold);
        let value = rare(self);
        self.set(result, value);
        self.jump(after);
        self.start(after);
        self.guard = guard;
        self.get(result)
    }

    fn scaled(&mut self, value: Operand, factor: f64) -> Operand {
        self.times(PLAIN, value, number(value.ty, factor))
    }

    /// A single, or a zero of its sign if it is subnormal.
    fn flushed(&mut self, single: Operand) -> Operand {
        self.plus(PLAIN.with(M::FTZ), minus_zero(Type::Word), single)
    }

    fn holds(&mut self, left: Operand, condition: M, right: Operand) -> Operand {
        let opcode = if left.ty == Type::Wide { Opcode::DSETP } else { Opcode::FSETP };
        self.test(opcode, &[condition, M::AND], &[left, right, Operand::TRUE])
    }

    /// One of the hardware's approximate functions.
    fn estimate(&mut self, function: M, word: Operand) -> Operand {
        self.word(Opcode::MUFU, &[function], &[word])
    }
}
