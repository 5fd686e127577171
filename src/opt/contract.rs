//! Fuses products into the sums that use them.
//!
//! The choices are those that ptxas makes, so that results keep their bits: a product is fused
//! only if every use of it is a sum that can take it, and a sum of two such takes the left one.

use crate::{
    ir::{Function, Inst, Instruction, Machine, Operand, Traits},
    sass::{Adjust, Modifier, Opcode},
};

pub fn contract(function: &mut Function) {
    let sums: Vec<Inst> =
        function.layout().map(|(_, inst)| inst).filter(|&inst| is_sum(&function[inst])).collect();
    if sums.is_empty() {
        return;
    }
    let mut other_uses = function.use_counts();
    for &sum in &sums {
        for &term in &function[sum].operands {
            if let (Some(value), Some(_)) = (term.value(), factors(function, &function[sum], term))
            {
                other_uses[value] -= 1;
            }
        }
    }
    for sum in sums {
        let [left, right] = function[sum].operands[..] else { continue };
        let fused = [(left, right), (right, left)].into_iter().find_map(|(term, addend)| {
            let [first, second] = factors(function, &function[sum], term)?;
            (other_uses[term.value()?] == 0).then_some([first, second, addend])
        });
        if let (Some(operands), Some(machine)) = (fused, function[sum].machine()) {
            let opcode = match machine.opcode {
                Opcode::FADD => Opcode::FFMA,
                Opcode::DADD => Opcode::DFMA,
                _ => Opcode::HFMA2,
            };
            function[sum].op = Machine::new(opcode, machine.modifiers).into();
            function[sum].operands = operands[..].into();
        }
    }
}

fn contractible(instruction: &Instruction) -> Option<Machine> {
    instruction.machine().filter(|machine| machine.traits.contains(Traits::CONTRACTIBLE))
}

fn is_sum(instruction: &Instruction) -> bool {
    contractible(instruction)
        .is_some_and(|sum| matches!(sum.opcode, Opcode::FADD | Opcode::DADD | Opcode::HADD2))
}

/// The factors of a term of `sum`, if that is a product which it could take.
fn factors(function: &Function, sum: &Instruction, term: Operand) -> Option<[Operand; 2]> {
    let definition = function.definition(term)?;
    let is_doubled = sum.operands[0].source == sum.operands[1].source;
    let (sum, product) = (sum.machine()?, contractible(definition)?);
    let is_pair = matches!(
        (product.opcode, sum.opcode),
        (Opcode::FMUL, Opcode::FADD)
            | (Opcode::DMUL, Opcode::DADD)
            | (Opcode::HMUL2, Opcode::HADD2)
    );
    let agree = product.modifiers == sum.modifiers.without(Modifier::SAT);
    let [first, second] = definition.operands[..] else { return None };
    (is_pair && agree && !is_doubled && !term.adjust.contains(Adjust::ABSOLUTE))
        .then(|| [first.adjusted(term.adjust), second.adjusted(term.adjust & Adjust::HALVES)])
}
