//! Floating-point arithmetic.

use super::{Lowering, Outcome, Refusal, operands::held_in};
use crate::{
    ir::{Build, Machine, Operand, Traits},
    ptx::{self, Modifier, Opcode},
    sass::{Modifier as M, Modifiers, Opcode::*},
};

/// Rounding to nearest is the default, which has no modifier.
pub const ROUNDINGS: [(Modifier, Option<M>); 4] = [
    (Modifier::Rn, None),
    (Modifier::Rz, Some(M::RZ)),
    (Modifier::Rm, Some(M::RM)),
    (Modifier::Rp, Some(M::RP)),
];

impl Lowering<'_> {
    pub fn float_arithmetic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ty = instruction.types[0];
        let [add, multiply, fused] = match ty {
            ptx::Type::F32 => [FADD, FMUL, FFMA],
            ptx::Type::F64 => [DADD, DMUL, DFMA],
            _ => return Err(Refusal::Unsupported),
        };
        let rounding = self.choose(&ROUNDINGS);
        let flags = [(Modifier::Ftz, M::FTZ), (Modifier::Sat, M::SAT)];
        let flags = flags.into_iter().filter(|flag| self.take(flag.0)).map(|flag| flag.1);
        let modifiers: Modifiers = flags.chain(rounding.flatten()).collect();
        let traits = if rounding.is_none() { Traits::CONTRACTIBLE } else { Traits::empty() };
        let [first, second, third] = self.sources(instruction, ty)?;
        let minus_zero = Operand::immediate(held_in(ty), 0).negated();
        let exact = |opcode| Machine::new(opcode, modifiers);
        let (machine, operands): (_, &[Operand]) = match instruction.opcode {
            Opcode::Add => (exact(add).with_traits(traits), &[first, second]),
            Opcode::Sub => (exact(add).with_traits(traits), &[first, second.negated()]),
            Opcode::Mul => (exact(multiply).with_traits(traits), &[first, second]),
            Opcode::Fma | Opcode::Mad => (exact(fused), &[first, second, third]),
            Opcode::Neg => (exact(add), &[minus_zero, first.negated()]),
            Opcode::Abs => (exact(add), &[minus_zero, first.absolute()]),
            opcode if ty == ptx::Type::F32 && instruction.operands.len() == 3 => {
                (exact(FMNMX), &[first, second, Operand::TRUE.inverted_if(opcode == Opcode::Max)])
            }
            _ => return Err(Refusal::Unsupported),
        };
        let result = self.value(machine, held_in(ty), operands);
        self.finish_with(instruction, result)
    }
}
