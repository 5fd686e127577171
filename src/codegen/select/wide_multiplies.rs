//! Takes the low half of a product from the wide product that gives its high half.
//!
//! PTX asks for the halves one by one, as in every round of Philox, and the high half alone costs
//! as much as both.

use rustc_hash::FxHashMap;
use warpsmith_isa::{Modifier, Opcode};

use crate::ir::{Binary, Function, Inst, Instruction, Op, Operand, Substitution};

pub fn share_wide_multiplies(function: &mut Function) {
    let mut substitution = Substitution::default();
    for block in function.order.clone() {
        let factors = |&inst: &Inst| Some((wide_factors(&function[inst])?, inst));
        let wide: FxHashMap<_, _> = function[block].insts.iter().filter_map(factors).collect();
        if wide.is_empty() {
            continue;
        }
        let mut unplaced = wide.clone();
        for inst in std::mem::take(&mut function[block].insts) {
            let instruction = &function[inst];
            let shared = match (instruction.op, &instruction.operands[..]) {
                (Op::Binary(Binary::Multiply), &[left, right]) => {
                    let factors = [[left, right], [right, left]];
                    let factors = factors.into_iter().find(|one| wide.contains_key(one));
                    factors.inspect(|factors| {
                        substitution.insert(instruction.results[0], function.result(wide[factors]))
                    })
                }
                _ => wide_factors(instruction).filter(|factors| wide[factors] == inst),
            };
            // The wide product stands where the first of its halves was asked for.
            let placed = shared.map_or(Some(inst), |factors| unplaced.remove(&factors));
            function[block].insts.extend(placed);
        }
    }
    substitution.apply(function);
}

fn wide_factors(instruction: &Instruction) -> Option<[Operand; 2]> {
    let machine = instruction.machine()?;
    let &[left, right, low, high] = &instruction.operands[..] else { return None };
    let is_product = machine.opcode == Opcode::IMAD && machine.has(Modifier::WIDE);
    (is_product && low.is_zero() && high.bare().is_zero()).then_some([left, right])
}
