//! Comparisons and selections.

use warpsmith_isa::{Modifier as M, Opcode};

use super::{
    Lowering, Outcome, Refusal,
    float::pair_format,
    operands::{sides, sign_of},
};
use crate::{
    ir::{Binary, Build, Condition, Machine, Operand, Type},
    ptx::{self, Modifier},
};

pub(super) const INTEGER_CONDITIONS: [(Modifier, Condition); 10] = [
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

const COMBINATIONS: [(Modifier, (M, Binary)); 3] = [
    (Modifier::And, (M::AND, Binary::And)),
    (Modifier::Or, (M::OR, Binary::Or)),
    (Modifier::Xor, (M::XOR, Binary::Xor)),
];

/// The position of what `selp` and `slct` choose by, and what `setp` and `set` combine with.
const CONDITION: usize = 3;

/// The `.and p` of a comparison: its name, its meaning, and the predicate.
type Combination = (M, Binary, Operand);

impl Lowering<'_> {
    /// `setp`. Its second result is the opposite of the first, or is about the upper halves.
    pub fn set_predicate(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ty = instruction.types[0];
        let destinations = sides(&instruction.operands[0]);
        let outcomes = if is_pair(ty) && *destinations[1] != ptx::Operand::Sink {
            let (comparison, [left, right]) = self.float_comparison(instruction, ty)?;
            let operands = [left, right, Operand::TRUE];
            let halves =
                self.emit(comparison.with(M::AND).into(), &[Type::Predicate; 2], &operands);
            [halves[0], halves[1]]
        } else {
            let holds = self.comparison(instruction, ty)?;
            [holds, holds.inverted()]
        };
        let combination = self.combination(instruction)?;
        for (destination, outcome) in destinations.into_iter().zip(outcomes) {
            if *destination != ptx::Operand::Sink {
                let combined = self.combined(outcome, combination);
                self.write(destination, combined)?;
            }
        }
        Ok(())
    }

    /// `set`, which gives 1.0 or all ones for true.
    pub fn set_value(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use ptx::Type::*;
        let [to, from] = instruction.types[..] else { return Err(Refusal::Unsupported) };
        let combination = self.combination(instruction)?;
        let result = if is_pair(from) || (to == from && to.is_float()) {
            let (comparison, [left, right]) = self.float_comparison(instruction, from)?;
            let (logic, _, other) = combination.unwrap_or((M::AND, Binary::And, Operand::TRUE));
            let opcode = if from == F32 { Opcode::FSET } else { Opcode::HSET2 };
            let machine = Machine { opcode, ..comparison }.with(logic);
            let machine = if to.is_float() { machine.with(M::BF) } else { machine };
            self.value(machine, Type::Word, &[left, right, other])
        } else {
            let truth = match to {
                F32 => 1_f32.to_bits(),
                F16 => half::f16::ONE.to_bits().into(),
                Bf16 => half::bf16::ONE.to_bits().into(),
                _ => u32::MAX,
            };
            let holds = self.comparison(instruction, from)?;
            let holds = self.combined(holds, combination);
            self.select(holds, Operand::word(truth), Operand::ZERO)
        };
        self.finish_with(instruction, result)
    }

    fn combination(&mut self, instruction: &ptx::Instruction) -> Outcome<Option<Combination>> {
        let Some((name, binary)) = self.choose(&COMBINATIONS) else { return Ok(None) };
        Ok(Some((name, binary, self.read(&instruction.operands[CONDITION], ptx::Type::Pred)?)))
    }

    fn combined(&mut self, outcome: Operand, combination: Option<Combination>) -> Operand {
        combination.map_or(outcome, |(_, binary, other)| self.binary(binary, outcome, other))
    }

    /// Whether the instruction's condition holds between its first two sources.
    fn comparison(&mut self, instruction: &ptx::Instruction, ty: ptx::Type) -> Outcome<Operand> {
        if ty.is_float() {
            let (comparison, [left, right]) = self.float_comparison(instruction, ty)?;
            let operands = [left, right, Operand::TRUE];
            return Ok(self.value(comparison.with(M::AND), Type::Predicate, &operands));
        }
        let condition = self.choose(&INTEGER_CONDITIONS).ok_or(Refusal::Unsupported)?;
        let left = self.read_extended(&instruction.operands[1], ty)?;
        let right = self.read_extended(&instruction.operands[2], ty)?;
        Ok(self.compare(condition, sign_of(ty), left, right))
    }

    /// The operation that compares the instruction's floats, and the floats.
    fn float_comparison(
        &mut self,
        instruction: &ptx::Instruction,
        ty: ptx::Type,
    ) -> Outcome<(Machine, [Operand; 2])> {
        let opcode = match ty {
            ptx::Type::F32 => Opcode::FSETP,
            ptx::Type::F64 => Opcode::DSETP,
            _ => Opcode::HSETP2,
        };
        let condition = self.choose(&FLOAT_CONDITIONS).ok_or(Refusal::Unsupported)?;
        let modifiers = self.take_flush().with(condition).iter().chain(pair_format(ty)).collect();
        Ok((Machine::new(opcode, modifiers), self.float_sources(instruction, ty)?))
    }

    pub fn select_by_predicate(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let predicate = self.read(&instruction.operands[CONDITION], ptx::Type::Pred)?;
        self.finish_selection(instruction, predicate)
    }

    /// `slct`, which takes its first source if its last is not below zero.
    pub fn select_by_sign(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ty = instruction.types[1];
        let decider = self.read(&instruction.operands[CONDITION], ty)?;
        let predicate = if ty.is_float() {
            let comparison =
                Machine::new(Opcode::FSETP, self.take_flush().with(M::GE).with(M::AND));
            self.value(comparison, Type::Predicate, &[decider, Operand::ZERO, Operand::TRUE])
        } else {
            self.compare(Condition::GreaterOrEqual, sign_of(ty), decider, Operand::ZERO)
        };
        self.finish_selection(instruction, predicate)
    }

    fn finish_selection(&mut self, instruction: &ptx::Instruction, predicate: Operand) -> Outcome {
        let [if_true, if_false] = self.sources(instruction, instruction.types[0])?;
        let result = self.select(predicate, if_true, if_false);
        self.finish_with(instruction, result)
    }
}

fn is_pair(ty: ptx::Type) -> bool {
    matches!(ty, ptx::Type::F16x2 | ptx::Type::Bf16x2)
}
