//! The `lone-lanes` pass: finds the bulk copies and their like that at most one lane of a warp
//! runs, as under `if (lane == 0)`, so that they need no waterfall loop.
//!
//! It needs conditions that are still neutral operations, and so runs before selection. It leaves
//! the trait `ONE_LANE` on those instructions, and changes nothing else.

use cranelift_entity::{EntitySet, SecondaryMap};
use warpsmith_isa::{Opcode, SpecialRegister, WARP_SIZE};

use super::waterfall::{has_candidates, runs_once_per_warp};
use crate::ir::{
    Binary, Block, Condition, Function, Instruction, Op, Operand, Role, Source, Traits, Type, Value,
};

pub fn find_lone_lanes(function: &mut Function, block_shape: Option<[u32; 3]>) {
    if !has_candidates(function) {
        return;
    }
    let numbers_lanes = block_shape.is_some_and(|[x, y, z]| x % WARP_SIZE == 0 || y == 1 && z == 1);
    let mut lone = LoneLanes { numbers_lanes, when: Default::default(), flags: EntitySet::new() };
    let (dominators, mut is_alone) = (function.dominators(), SecondaryMap::<Block, bool>::new());
    for block in function.order.clone() {
        is_alone[block] = dominators.parent(block).is_some_and(|parent| is_alone[parent])
            || lone.is_entered_alone(function, block);
        for position in 0..function[block].insts.len() {
            let inst = function[block].insts[position];
            lone.visit(function, &function[inst]);
            let instruction = &mut function[inst];
            if let Some(machine) = instruction.machine()
                && runs_once_per_warp(instruction)
                && (is_alone[block] || instruction.guard().is_some_and(|guard| lone.passes(guard)))
            {
                instruction.op = machine.with_traits(Traits::ONE_LANE).into();
            }
        }
    }
}

/// The one operand of a phi that is not `usual`. With two, lanes that came by different edges could
/// each be the lone one of theirs.
fn only_other(operands: &[Operand], usual: Operand) -> Option<Operand> {
    let mut others = operands.iter().copied().filter(|&operand| operand != usual);
    others.next().filter(|_| others.next().is_none())
}

/// The conditions that single out one lane of a warp, the same one each time.
struct LoneLanes {
    /// Whether the low bits of `%tid.x` are the lane's number.
    numbers_lanes: bool,
    /// The predicates that are true in one lane only, and those that are false in one only.
    when: [EntitySet<Value>; 2],
    /// The words that are zero in all lanes but one.
    flags: EntitySet<Value>,
}

impl LoneLanes {
    /// Whether the condition is true in one lane at most.
    fn passes(&self, condition: Operand) -> bool {
        let set = &self.when[usize::from(condition.is_inverted())];
        condition == Operand::FALSE || condition.value().is_some_and(|value| set.contains(value))
    }

    /// Whether the only edge into the block is one of a branch that one lane at most takes.
    fn is_entered_alone(&self, function: &Function, to: Block) -> bool {
        let [from] = function[to].predecessors[..] else { return false };
        let branch = &function[function.terminator(from)];
        branch.op == Op::Branch
            && self.passes(branch.operands[0].inverted_if(function[from].successors[1] == to))
    }

    fn is_flag(&self, word: Operand) -> bool {
        word.adjust.is_empty() && word.value().is_some_and(|value| self.flags.contains(value))
    }

    /// Whether the instruction gives a word that is zero in all lanes but one.
    fn gives_flag(&self, instruction: &Instruction) -> bool {
        match (instruction.op, &instruction.operands[..]) {
            (Op::Select, &[condition, yes, no]) => {
                no == Operand::ZERO && self.passes(condition)
                    || yes == Operand::ZERO && self.passes(condition.inverted())
            }
            (Op::Binary(Binary::And), &[left, right]) => self.is_flag(left) || self.is_flag(right),
            (Op::Phi, operands) => {
                only_other(operands, Operand::ZERO).is_some_and(|it| self.is_flag(it))
            }
            _ => false,
        }
    }

    fn visit(&mut self, function: &Function, instruction: &Instruction) {
        if self.gives_flag(instruction) {
            self.flags.insert(instruction.results[0]);
        }
        let is_predicate = |result: &&Value| function[**result].ty == Type::Predicate;
        let Some(&result) = instruction.results.iter().find(is_predicate) else { return };
        let [when_true, when_false] = match (instruction.op, &instruction.operands[..]) {
            (Op::Binary(Binary::And), &[left, right]) => {
                [self.passes(left) || self.passes(right), false]
            }
            (Op::Binary(Binary::Or), &[left, right]) => {
                [false, self.passes(left.inverted()) || self.passes(right.inverted())]
            }
            (Op::Phi, operands) => [
                only_other(operands, Operand::FALSE).is_some_and(|it| self.passes(it)),
                only_other(operands, Operand::TRUE).is_some_and(|it| self.passes(it.inverted())),
            ],
            (Op::Compare(condition, _), &[left, right]) if right.bits().is_some() => {
                self.comparison(function, condition, left, right)
            }
            (Op::Machine(machine), operands) if machine.opcode == Opcode::ELECT => {
                let whole_warp = Operand::word(u32::MAX).with_role(Role::Members);
                [operands.contains(&whole_warp), false]
            }
            _ => return,
        };
        for (set, holds) in self.when.iter_mut().zip([when_true, when_false]) {
            if holds {
                set.insert(result);
            }
        }
    }

    fn comparison(
        &self,
        function: &Function,
        condition: Condition,
        left: Operand,
        constant: Operand,
    ) -> [bool; 2] {
        let [when_equal, when_unequal] = match function.matches(left, Op::Select) {
            // A predicate that has been through a word.
            Some([flag, yes, no]) if yes.bits().is_some() && no.bits().is_some() && yes != no => {
                let [set, clear] = [self.passes(flag), self.passes(flag.inverted())];
                [
                    constant == yes && set || constant == no && clear,
                    constant == no && set || constant == yes && clear,
                ]
            }
            _ if self.is_flag(left) => [constant != Operand::ZERO, constant == Operand::ZERO],
            _ => [self.differs_in_each_lane(function, left), false],
        };
        match condition {
            Condition::Equal => [when_equal, when_unequal],
            Condition::NotEqual => [when_unequal, when_equal],
            _ => [false; 2],
        }
    }

    fn differs_in_each_lane(&self, function: &Function, word: Operand) -> bool {
        let lane_bits = u64::from(WARP_SIZE - 1);
        let word = match function.matches(word, Op::Binary(Binary::And)) {
            Some([word, mask]) if mask.bits().is_some_and(|mask| !mask & lane_bits == 0) => word,
            _ => word,
        };
        match function.definition(word).and_then(|read| read.operands.first()).map(|it| it.source) {
            Some(Source::Special(SpecialRegister::LANEID)) => true,
            Some(Source::Special(SpecialRegister::TID_X)) => self.numbers_lanes,
            _ => false,
        }
    }
}
