//! Covers trees of logic with three-input lookup tables, and chains comparisons.
//!
//! This is technology mapping by area flow: each operation keeps its few cheapest ways to be a
//! function of three inputs, and an input that has several uses costs each of them a share.

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;
use warpsmith_isa::{Adjust, Modifier, Opcode};

use super::word::Selector;
use crate::ir::{
    Binary, Build, Inst, Instruction, Machine, Op, Operand, Operands, Type, Value, lut::INPUTS,
};

/// How many covers each operation keeps.
const KEPT: usize = 4;
/// How many uses suggest that the word of a comparison serves several.
const MIN_SHARED_USES: u32 = 3;

/// What `table` gives when its inputs have the truth tables `inputs`.
pub fn compose(table: u8, inputs: [u8; 3]) -> u8 {
    let choose = |input: u8, if_clear: u8, if_set: u8| input & if_set | !input & if_clear;
    let rows = |first: u8| {
        choose(
            inputs[2],
            0_u8.wrapping_sub(table >> first & 1),
            0_u8.wrapping_sub(table >> (first + 1) & 1),
        )
    };
    choose(inputs[0], choose(inputs[1], rows(0), rows(2)), choose(inputs[1], rows(4), rows(6)))
}

/// A value as a function of up to three others.
#[derive(Clone)]
struct Cover {
    inputs: ArrayVec<Operand, 3>,
    table: u8,
    /// The instructions that the inputs need.
    cost: f32,
}

/// The covers of each operation, cheapest first.
#[derive(Default)]
pub struct Covers(FxHashMap<Value, ArrayVec<Cover, KEPT>>);

impl Selector<'_, '_> {
    pub fn logic(&mut self, inst: Inst) -> Operand {
        let instruction = &self.builder.function[inst];
        let (op, operands, result) =
            (instruction.op, instruction.operands.clone(), instruction.results[0]);
        if let Some(chained) = self.chain_either(op, &operands, |this, test| this.is_sole_use(test))
        {
            return chained;
        }
        let [first, second, third] = INPUTS;
        let mut covers = Vec::new();
        match op {
            Op::Binary(binary) => {
                let table = binary.evaluate(Type::Word, first.into(), second.into()) as u8;
                let rights = self.covers_of(operands[1]);
                for left in self.covers_of(operands[0]) {
                    covers.extend(
                        rights.iter().filter_map(|right| self.combine(table, &[&left, right])),
                    );
                }
            }
            _ => {
                let [choice, left, right] = [0, 1, 2].map(|index| leaf(operands[index]));
                covers.extend(
                    self.combine(first & second | !first & third, &[&choice, &left, &right]),
                );
            }
        }
        covers.sort_by(|left, right| {
            left.cost.total_cmp(&right.cost).then(left.inputs.len().cmp(&right.inputs.len()))
        });
        let ty = operands[0].ty;
        let input = |index| {
            covers[0]
                .inputs
                .get(index)
                .copied()
                .unwrap_or(Operand::immediate(ty, (ty == Type::Predicate).into()))
        };
        let sources = [input(0), input(1), input(2), Operand::literal(covers[0].table.into())];
        let absorbs =
            covers[0].inputs.iter().any(|&input| operands.iter().all(|it| it.bare() != input));
        self.state.covers.0.insert(result, covers.into_iter().take(KEPT).collect());
        if !absorbs
            && let Some(chained) = self.chain_either(op, &operands, Self::is_cheap_to_repeat)
        {
            return chained;
        }
        self.builder.value(
            Op::machine(if ty == Type::Predicate { Opcode::PLOP3 } else { Opcode::LOP3 }, &[]),
            ty,
            &sources,
        )
    }

    /// The operand as an input, and the ways in which it can be absorbed.
    fn covers_of(&self, operand: Operand) -> ArrayVec<Cover, { KEPT + 1 }> {
        // Absorbing a shared predicate would keep more of those few registers alive.
        let may_absorb = if operand.ty == Type::Predicate {
            self.is_sole_use(operand)
        } else {
            self.is_local(operand)
        };
        let inner = operand
            .value()
            .filter(|_| may_absorb)
            .and_then(|value| self.state.covers.0.get(&value));
        let inversion = if operand.is_inverted() { 0xff } else { 0 };
        let absorbed = inner
            .into_iter()
            .flatten()
            .map(|cover| Cover { table: cover.table ^ inversion, ..cover.clone() });
        std::iter::once(leaf(operand)).chain(absorbed).collect()
    }

    /// The function `table` of `parts`, if they have no more than three inputs among them.
    fn combine(&self, table: u8, parts: &[&Cover]) -> Option<Cover> {
        let (mut inputs, mut tables) = (ArrayVec::<Operand, 3>::new(), [0; 3]);
        for (part, part_table) in parts.iter().zip(&mut tables) {
            let mut renamed = [0; 3];
            for (&input, renamed) in part.inputs.iter().zip(&mut renamed) {
                if !inputs.contains(&input) {
                    inputs.try_push(input).ok()?;
                }
                *renamed = INPUTS[inputs.iter().position(|&known| known == input)?];
            }
            *part_table = compose(part.table, renamed);
        }
        let share = |input: &Operand| {
            let value = input.value().filter(|_| self.is_local(*input))?;
            Some(
                (1.0 + self.state.covers.0.get(&value)?[0].cost)
                    / self.state.use_counts[value] as f32,
            )
        };
        let extra_moves =
            inputs.iter().filter(|input| input.value().is_none()).count().saturating_sub(1);
        let cost = inputs.iter().filter_map(share).sum::<f32>() + extra_moves as f32;
        Some(Cover { inputs, table: compose(table, tables), cost })
    }

    /// Chains a logical operation to whichever operand is a comparison that `may_chain`.
    fn chain_either(
        &mut self,
        op: Op,
        operands: &[Operand],
        may_chain: fn(&mut Self, Operand) -> bool,
    ) -> Option<Operand> {
        let (Op::Binary(binary), Type::Predicate) = (op, operands[0].ty) else { return None };
        let orders = [[operands[1], operands[0]], [operands[0], operands[1]]];
        orders.into_iter().find_map(|[test, other]| {
            may_chain(self, test).then(|| self.chain(binary, test, other))?
        })
    }

    /// Comparing a word with a constant again costs what reading the outcome would, and spares one
    /// of the few predicates. The word lives longer for it, so several must share that.
    fn is_cheap_to_repeat(&mut self, test: Operand) -> bool {
        let is_cheap = |(machine, operands, _): (Machine, Operands, _)| {
            machine.opcode == Opcode::ISETP
                && operands.iter().filter_map(|it| it.value()).count() == 1
        };
        let is_shared = |comparison: &Instruction| {
            comparison.uses().all(|word| self.state.use_counts[word] >= MIN_SHARED_USES)
        };
        self.is_local(test)
            && self.builder.function.definition(test).is_some_and(is_shared)
            && self.selected(test).is_some_and(is_cheap)
    }

    /// Has the comparison that computes `test` combine its outcome with `other`.
    fn chain(&mut self, binary: Binary, test: Operand, other: Operand) -> Option<Operand> {
        let (machine, mut operands, adjust) = self.selected(test)?;
        let is_comparison = matches!(
            machine.opcode,
            Opcode::ISETP | Opcode::FSETP | Opcode::DSETP | Opcode::HSETP2
        );
        let position = operands.iter().position(|operand| operand.ty == Type::Predicate)?;
        if !is_comparison || !machine.has(Modifier::AND) || operands[position] != Operand::TRUE {
            return None;
        }
        // An inverted comparison is moved outside by De Morgan's laws.
        let is_inverted = adjust == Adjust::NOT;
        let combination = match (binary, is_inverted) {
            (Binary::And, false) | (Binary::Or, true) => Modifier::AND,
            (Binary::And, true) | (Binary::Or, false) => Modifier::OR,
            _ => Modifier::XOR,
        };
        operands[position] = other.inverted_if(is_inverted && combination != Modifier::XOR);
        let chained = machine.without(Modifier::AND).with(combination);
        Some(self.builder.value(chained, Type::Predicate, &operands).inverted_if(is_inverted))
    }
}

fn leaf(operand: Operand) -> Cover {
    let (inputs, table) = match operand.bits() {
        Some(0) => (ArrayVec::new(), 0),
        Some(bits) if bits == operand.ty.mask() => (ArrayVec::new(), 0xff),
        _ if operand.is_inverted() => ([operand.bare()].into_iter().collect(), !INPUTS[0]),
        _ => ([operand].into_iter().collect(), INPUTS[0]),
    };
    Cover { inputs, table, cost: 0.0 }
}
