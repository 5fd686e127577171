//! Logic, shifts and bit counts.

use warpsmith_isa::{self as isa, Modifier as M};

use super::{
    Lowering, Outcome, Refusal,
    operands::{sides, sign_of},
};
use crate::{
    ir::{Binary, Build, Op, Operand, Type},
    ptx::{self, Modifier, Opcode},
};

impl Lowering<'_> {
    pub fn logic(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ty = instruction.types[0];
        let result = match instruction.opcode {
            Opcode::Not => {
                let [value] = self.sources(instruction, ty)?;
                self.not(value)
            }
            Opcode::Cnot => {
                let value = self.read_extended(&instruction.operands[1], ty)?;
                let is_nonzero = self.is_nonzero(value);
                self.select(
                    is_nonzero,
                    Operand::immediate(value.ty, 0),
                    Operand::immediate(value.ty, 1),
                )
            }
            Opcode::Lop3 => {
                let [first, second, third, table] = self.sources(instruction, ty)?;
                let table =
                    Operand::literal(table.bits().ok_or(Refusal::Unsupported)? as u32 & 0xff);
                if let Some(combination) = self.take_any(&[Modifier::And, Modifier::Or]) {
                    let other = self.read(&instruction.operands[5], ptx::Type::Pred)?;
                    let both = (combination == Modifier::And).then_some(M::PAND);
                    let results = self.emit(
                        Op::machine(isa::Opcode::LOP3, both.as_slice()),
                        &[Type::Word, Type::Predicate],
                        &[first, second, third, table, other],
                    );
                    let mut writes = sides(&instruction.operands[0]).into_iter().zip(results);
                    return writes
                        .try_for_each(|(destination, value)| self.write(destination, value));
                }
                self.word(isa::Opcode::LOP3, &[], &[first, second, third, table])
            }
            opcode => {
                let [left, right] = self.sources(instruction, ty)?;
                let binary = match opcode {
                    Opcode::And => Binary::And,
                    Opcode::Or => Binary::Or,
                    _ => Binary::Xor,
                };
                self.binary(binary, left, right)
            }
        };
        self.finish_with(instruction, result)
    }

    pub fn shift(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (ty, operands) = (instruction.types[0], &instruction.operands);
        let distance = self.read(&operands[2], ptx::Type::U32)?;
        let (binary, value) = match instruction.opcode {
            Opcode::Shl => (Binary::ShiftLeft, self.read(&operands[1], ty)?),
            _ => (Binary::ShiftRight(sign_of(ty)), self.read_extended(&operands[1], ty)?),
        };
        let result = self.binary(binary, value, distance);
        self.finish_with(instruction, result)
    }

    pub fn funnel_shift(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [low, high, distance] = self.sources(instruction, ptx::Type::B32)?;
        let wraps = self.take_any(&[Modifier::Wrap, Modifier::Clamp]) == Some(Modifier::Wrap);
        let modifiers: &[M] = match (self.take_any(&[Modifier::L, Modifier::R]), wraps) {
            (Some(Modifier::L), true) => &[M::L, M::W, M::U32, M::HI],
            (Some(Modifier::L), false) => &[M::L, M::U32, M::HI],
            (_, true) => &[M::R, M::W, M::U32],
            (_, false) => &[M::R, M::U32],
        };
        let result = self.word(isa::Opcode::SHF, modifiers, &[low, distance, high]);
        self.finish_with(instruction, result)
    }

    pub fn count_bits(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [value] = self.sources(instruction, instruction.types[0])?;
        let (opcode, modifiers): (_, &[M]) = match instruction.opcode {
            Opcode::Popc => (isa::Opcode::POPC, &[]),
            Opcode::Brev => (isa::Opcode::BREV, &[]),
            _ => (isa::Opcode::FLO, &[M::U32]),
        };
        let words = self.words_of(value);
        let parts: Vec<Operand> =
            words.iter().map(|&word| self.word(opcode, modifiers, &[word])).collect();
        let result = match (instruction.opcode, value.ty) {
            (Opcode::Popc, Type::Wide) => self.add(parts[0], parts[1]),
            (Opcode::Brev, Type::Wide) => self.pack(parts[1], parts[0]),
            (Opcode::Clz, Type::Wide) => {
                let has_high_bit = self.is_nonzero(words[1]);
                let in_high = self.subtract(Operand::word(31), parts[1]);
                let in_low = self.subtract(Operand::word(63), parts[0]);
                self.select(has_high_bit, in_high, in_low)
            }
            (Opcode::Clz, _) => self.subtract(Operand::word(31), parts[0]),
            _ => parts[0],
        };
        self.finish_with(instruction, result)
    }
}
