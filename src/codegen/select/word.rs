//! The `select` pass: instruction selection for the neutral operations on words and predicates.
//!
//! The walk goes down, so an operand has been selected before its use looks at it. With `fusion`,
//! several operations of one block may become one instruction, such as `IMAD`, `LEA` or `LOP3`.
//!
//! It needs wide values to have been split. It leaves no neutral arithmetic, only machine
//! instructions whose operands need not be legal yet. What was fused is left for dead code removal.

use cranelift_entity::{SecondaryMap, packed_option::PackedOption};
use warpsmith_isa::{Adjust, Generation, Modifier::*, Modifiers, Opcode::*};

use super::{logic::Covers, with_sign};
use crate::ir::{
    Binary, Block, Build, Builder, Condition, Function, Inst, Machine, Op, Operand, Operands,
    Packed, Sign, Source, Type, Value,
};

/// Selects every neutral operation. Without `fuses`, each gets an instruction of its own.
pub fn select_instructions(function: &mut Function, fuses: bool, generation: Generation) {
    let mut state = State {
        use_counts: function.use_counts(),
        homes: function.homes(),
        covers: Covers::default(),
        fuses,
        generation,
    };
    function.rewrite(|builder, inst| Selector { builder, state: &mut state }.select(inst));
}

pub struct State {
    pub use_counts: SecondaryMap<Value, u32>,
    homes: SecondaryMap<Value, PackedOption<Block>>,
    pub covers: Covers,
    fuses: bool,
    pub generation: Generation,
}

pub struct Selector<'s, 'f> {
    pub builder: &'s mut Builder<'f>,
    pub state: &'s mut State,
}

impl Selector<'_, '_> {
    fn select(&mut self, inst: Inst) {
        let instruction = &self.builder.function[inst];
        let is_predicate =
            instruction.operands.last().is_some_and(|last| last.ty == Type::Predicate);
        let result = match (instruction.op, &instruction.operands[..]) {
            (Op::Copy, &[source]) => source,
            (Op::Binary(Binary::And | Binary::Or | Binary::Xor), _) => self.logic(inst),
            (Op::Select, _) if is_predicate => self.logic(inst),
            (Op::Select, &[predicate, left, right]) => {
                self.fused(Machine::new(SEL, Modifiers::NONE), &[left, right, predicate])
            }
            (Op::Binary(binary), &[left, right]) => self.arithmetic(binary, left, right),
            (Op::Compare(condition, sign), &[left, right]) => {
                self.compare(condition, sign, left, right)
            }
            (Op::Machine(machine), operands) if matches!(machine.opcode, VIMNMX | FADD | I2IP) => {
                let operands = Operands::from_slice(operands);
                let Some(fused) = self.idiom(machine, &operands) else {
                    return self.builder.keep(inst);
                };
                fused
            }
            _ => return self.builder.keep(inst),
        };
        self.builder.replace(inst, &[result]);
    }

    /// Whether the operand is computed in this block, where fusing it costs no more registers.
    pub fn is_local(&self, operand: Operand) -> bool {
        self.state.fuses
            && operand
                .value()
                .is_some_and(|value| self.state.homes[value] == self.builder.block.into())
    }

    pub fn is_sole_use(&self, operand: Operand) -> bool {
        self.is_local(operand)
            && operand.value().is_some_and(|value| self.state.use_counts[value] == 1)
    }

    /// The unguarded instruction that was selected for an operand, if that is its only result.
    pub fn selected(&mut self, operand: Operand) -> Option<(Machine, Operands, Adjust)> {
        let operand = self.builder.substitution.resolve(operand);
        let definition = self.builder.function.definition(operand)?;
        let is_simple = definition.results.len() == 1 && definition.guard().is_none();
        Some((
            definition.machine().filter(|_| is_simple)?,
            definition.operands.clone(),
            operand.adjust,
        ))
    }

    fn arithmetic(&mut self, binary: Binary, left: Operand, right: Operand) -> Operand {
        let (builder, zero) = (&mut *self.builder, Operand::ZERO);
        match binary {
            Binary::Add => self.sum(left, right),
            Binary::Subtract => self.sum(left, right.negated()),
            Binary::Multiply => builder.word(IMAD, &[], &[left, right, zero]),
            Binary::ShiftLeft => builder.word(SHF, &[L, U32], &[left, right, zero]),
            Binary::ShiftRight(Sign::Unsigned) => {
                builder.word(SHF, &[R, U32, HI], &[zero, right, left])
            }
            Binary::ShiftRight(Sign::Signed) => {
                builder.word(SHF, &[R, S32, HI], &[zero, right, left])
            }
            Binary::Minimum(sign) | Binary::Maximum(sign) => {
                let wants_minimum = Operand::TRUE.inverted_if(binary == Binary::Maximum(sign));
                self.fused(with_sign(VIMNMX, &[], sign), &[left, right, wants_minimum])
            }
            _ => unreachable!("logic and wide multiplies are selected elsewhere"),
        }
    }

    /// `left + right`, where `right` may be negated.
    fn sum(&mut self, left: Operand, right: Operand) -> Operand {
        let orders = [(left, right), (right, left)];
        let fusions = [Self::multiply_add, Self::shift_add, Self::add_three];
        let mut attempts = fusions.into_iter().flat_map(|fuse| orders.map(|order| (fuse, order)));
        attempts
            .find_map(|(fuse, (term, other))| {
                let selected = self.selected(term)?;
                fuse(self, term, selected, other)
            })
            .unwrap_or_else(|| self.builder.word(IADD3, &[], &[left, right, Operand::ZERO]))
    }

    fn multiply_add(
        &mut self,
        term: Operand,
        (machine, operands, adjust): (Machine, Operands, Adjust),
        other: Operand,
    ) -> Option<Operand> {
        let [first, second, addend] = operands[..] else { return None };
        if machine.opcode != IMAD
            || !machine.modifiers.is_empty()
            || !addend.is_zero()
            || !self.is_sole_use(term)
        {
            return None;
        }
        let second = if adjust.is_empty() {
            second
        } else {
            Operand::word((second.bits()? as u32).wrapping_neg())
        };
        Some(self.builder.word(IMAD, &[], &[first, second, other]))
    }

    fn shift_add(
        &mut self,
        term: Operand,
        (machine, operands, adjust): (Machine, Operands, Adjust),
        other: Operand,
    ) -> Option<Operand> {
        let [low, distance, high] = operands[..] else { return None };
        let distance =
            distance.bits().filter(|bits| machine.opcode == SHF && (1..32).contains(bits))? as u32;
        if !machine.has(U32)
            || !self.is_local(term)
            || !adjust.is_empty() && !other.adjust.is_empty()
        {
            return None;
        }
        match (machine.has(L), machine.has(HI)) {
            (true, false) => Some(self.builder.word(
                LEA,
                &[],
                &[low.adjusted(adjust), other, Operand::literal(distance)],
            )),
            _ if !adjust.is_empty() || !other.adjust.is_empty() || !self.is_sole_use(term) => None,
            (true, true) => {
                Some(self.builder.word(LEA, &[HI], &[low, other, high, Operand::literal(distance)]))
            }
            (false, is_high) => {
                let [low, high] = if is_high { [high, Operand::ZERO] } else { [low, high] };
                Some(self.builder.word(
                    LEA,
                    &[HI],
                    &[low, other, high, Operand::literal(32 - distance)],
                ))
            }
        }
    }

    fn add_three(
        &mut self,
        term: Operand,
        (machine, operands, adjust): (Machine, Operands, Adjust),
        other: Operand,
    ) -> Option<Operand> {
        let [first, second, third] = operands[..] else { return None };
        let terms = [first.adjusted(adjust), second.adjusted(adjust), other].map(with_own_sign);
        let count = |test: fn(&&Operand) -> bool| terms.iter().filter(test).count();
        // The adder negates one source, and has room for one that is not a register.
        let fits = count(|one| !one.adjust.is_empty()) <= 1
            && count(|one| one.value().is_none() && !one.is_zero()) <= 1;
        let is_pair = machine.opcode == IADD3 && machine.modifiers.is_empty() && third.is_zero();
        (is_pair && fits && self.is_sole_use(term)).then(|| self.builder.word(IADD3, &[], &terms))
    }

    fn compare(
        &mut self,
        condition: Condition,
        sign: Sign,
        left: Operand,
        right: Operand,
    ) -> Operand {
        if condition.is_equality()
            && right.is_zero()
            && self.is_sole_use(left)
            && let Some((machine, operands, _)) = self.selected(left)
            && machine.opcode == LOP3
        {
            let is_nonzero =
                self.builder.emit(machine.into(), &[Type::Word, Type::Predicate], &operands)[1];
            return is_nonzero.inverted_if(condition == Condition::Equal);
        }
        let machine = with_sign(ISETP, &[condition.modifier(), AND], sign);
        self.builder.value(machine, Type::Predicate, &[left, right, Operand::TRUE])
    }
}

/// A negated number as the number that it stands for, which needs no negation in a register either.
fn with_own_sign(term: Operand) -> Operand {
    match (term.source, term.adjust) {
        (Source::Immediate(Packed(bits)), Adjust::NEGATE) => {
            Operand::word((bits as u32).wrapping_neg())
        }
        _ => term,
    }
}
