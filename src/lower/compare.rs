//! Comparisons and selections.

use super::{
    Lowering, Outcome, Refusal,
    operands::{sides, sign_of},
};
use crate::{
    ir::{Binary, Build, Condition, Machine, Operand, Type},
    ptx::{self, Modifier},
    sass::{Modifier as M, Modifiers, Opcode},
};

const INTEGER_CONDITIONS: [(Modifier, Condition); 10] = [
    (Modifier::Eq, Condition::Equal),
    (Modifier::Ne, Condition::NotEqual),
    (Modifier::Lt, Condition::Less),
    (Modifier::Le, Condition::LessOrEqual),
    (Modifier::Gt, Condition::Greater),
    (Modifier::Ge, Condition::GreaterOrEqual),
    (Modifier::Lo, Condition::Less),
    (Modifier::Ls, Condition::LessOrEqual),
    (Modifier::Hi, Condition::Greater),
    (Modifier::Hs, Condition::GreaterOrEqual),
];

const FLOAT_CONDITIONS: [(Modifier, M); 14] = [
    (Modifier::Eq, M::EQ),
    (Modifier::Ne, M::NE),
    (Modifier::Lt, M::LT),
    (Modifier::Le, M::LE),
    (Modifier::Gt, M::GT),
    (Modifier::Ge, M::GE),
    (Modifier::Equ, M::EQU),
    (Modifier::Neu, M::NEU),
    (Modifier::Ltu, M::LTU),
    (Modifier::Leu, M::LEU),
    (Modifier::Gtu, M::GTU),
    (Modifier::Geu, M::GEU),
    (Modifier::Num, M::NUM),
    (Modifier::Nan, M::NAN),
];

const COMBINATIONS: [(Modifier, Binary); 3] =
    [(Modifier::And, Binary::And), (Modifier::Or, Binary::Or), (Modifier::Xor, Binary::Xor)];

impl Lowering<'_> {
    pub fn set_predicate(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let holds = self.comparison(instruction, instruction.types[0])?;
        let other = match self.choose(&COMBINATIONS) {
            Some(binary) => Some((binary, self.read(&instruction.operands[3], ptx::Type::Pred)?)),
            None => None,
        };
        for (destination, mut value) in
            sides(&instruction.operands[0]).into_iter().zip([holds, holds.inverted()])
        {
            if let Some((binary, other)) = other.filter(|_| *destination != ptx::Operand::Sink) {
                value = self.binary(binary, value, other);
            }
            self.write(destination, value)?;
        }
        Ok(())
    }

    /// Whether the instruction's condition holds between its first two sources.
    fn comparison(&mut self, instruction: &ptx::Instruction, ty: ptx::Type) -> Outcome<Operand> {
        if !ty.is_float() {
            let condition = self.choose(&INTEGER_CONDITIONS).ok_or(Refusal::Unsupported)?;
            let left = self.read_extended(&instruction.operands[1], ty)?;
            let right = self.read_extended(&instruction.operands[2], ty)?;
            return Ok(self.compare(condition, sign_of(ty), left, right));
        }
        let opcode = match ty {
            ptx::Type::F32 => Opcode::FSETP,
            ptx::Type::F64 => Opcode::DSETP,
            _ => return Err(Refusal::Unsupported),
        };
        let condition = self.choose(&FLOAT_CONDITIONS).ok_or(Refusal::Unsupported)?;
        let flush = self.take(Modifier::Ftz).then_some(M::FTZ);
        let modifiers: Modifiers = [condition, M::AND].into_iter().chain(flush).collect();
        let [left, right] = self.sources(instruction, ty)?;
        Ok(self.value(
            Machine::new(opcode, modifiers),
            Type::Predicate,
            &[left, right, Operand::TRUE],
        ))
    }

    pub fn select_by_predicate(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [if_true, if_false] = self.sources(instruction, instruction.types[0])?;
        let predicate = self.read(&instruction.operands[3], ptx::Type::Pred)?;
        let result = self.select(predicate, if_true, if_false);
        self.finish_with(instruction, result)
    }
}
