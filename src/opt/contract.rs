//! The `contract` pass: fuses floating-point multiplications into the additions that use them.
//!
//! The choices are those that ptxas makes, so that results keep their bits: a multiplication is
//! fused only if every use of it is a sum in its own block that can take it. A sum of two such
//! takes the one with fewer uses left, or else the left one, and the other is then fused nowhere.
//!
//! It needs the trait `CONTRACTIBLE` from lowering, and equal multiplications not to have been
//! merged. It leaves FMAs in place of the sums, and the multiplications for dead code removal.

use warpsmith_isa::{Adjust, Modifier, Opcode};

use crate::ir::{Function, Inst, Instruction, Machine, Operand, Traits, Value};

pub fn contract(function: &mut Function) {
    let sums: Vec<_> = function.layout().filter(|&(_, inst)| is_sum(&function[inst])).collect();
    if sums.is_empty() {
        return;
    }
    let (homes, mut uses) = (function.homes(), function.use_counts());
    let mut takers = function.value_map(0);
    for &(block, sum) in &sums {
        let local = fusible_terms(function, sum).filter(|term| homes[term.product] == block.into());
        local.for_each(|term| takers[term.product] += 1);
    }
    for (_, sum) in sums {
        let candidates =
            fusible_terms(function, sum).filter(|term| takers[term.product] == uses[term.product]);
        let Some(fused) = candidates.min_by_key(|term| uses[term.product]) else { continue };
        if let Some(other) = fused.addend.value() {
            takers[other] = 0;
        }
        takers[fused.product] -= 1;
        uses[fused.product] -= 1;
        let Some(machine) = function[sum].machine() else { continue };
        let opcode = match machine.opcode {
            Opcode::FADD => Opcode::FFMA,
            Opcode::DADD => Opcode::DFMA,
            _ => Opcode::HFMA2,
        };
        let traits = machine.traits & Traits::PAIRED;
        function[sum].op = Machine::new(opcode, machine.modifiers).with_traits(traits).into();
        function[sum].operands = [fused.factors[0], fused.factors[1], fused.addend][..].into();
    }
}

/// A multiplication that a sum could take.
struct Term {
    product: Value,
    factors: [Operand; 2],
    addend: Operand,
}

fn fusible_terms(function: &Function, sum: Inst) -> impl Iterator<Item = Term> {
    let sum = &function[sum];
    [[0, 1], [1, 0]].into_iter().filter_map(move |order| {
        let [term, addend] = order.map(|index| sum.operands[index]);
        Some(Term { product: term.value()?, factors: factors(function, sum, term)?, addend })
    })
}

fn contractible(instruction: &Instruction) -> Option<Machine> {
    instruction.machine().filter(|machine| machine.traits.contains(Traits::CONTRACTIBLE))
}

pub fn is_contractible_multiply(instruction: &Instruction) -> bool {
    contractible(instruction).is_some() && !is_sum(instruction)
}

fn is_sum(instruction: &Instruction) -> bool {
    contractible(instruction)
        .is_some_and(|sum| matches!(sum.opcode, Opcode::FADD | Opcode::DADD | Opcode::HADD2))
}

/// The factors of a term of `sum`, if that is a product which it could take.
fn factors(function: &Function, sum: &Instruction, term: Operand) -> Option<[Operand; 2]> {
    let definition = function.definition(term)?;
    let is_doubled = sum.operands[0].source == sum.operands[1].source;
    let (sum, multiply) = (sum.machine()?, contractible(definition)?);
    let is_pair = matches!(
        (multiply.opcode, sum.opcode),
        (Opcode::FMUL, Opcode::FADD)
            | (Opcode::DMUL, Opcode::DADD)
            | (Opcode::HMUL2, Opcode::HADD2)
    );
    let agree = multiply.modifiers == sum.modifiers.without(Modifier::SAT);
    let [first, second] = definition.operands[..] else { return None };
    (is_pair && agree && !is_doubled && !term.adjust.contains(Adjust::ABSOLUTE))
        .then(|| [first.adjusted(term.adjust), second.adjusted(term.adjust & Adjust::HALVES)])
}
