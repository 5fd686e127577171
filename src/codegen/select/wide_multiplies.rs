//! The `products` pass: takes the low half of a multiplication from the `IMAD.WIDE` that gives its
//! high half.
//!
//! PTX asks for the halves one by one, as in every round of Philox, and the high half alone costs
//! as much as both.
//!
//! It needs code between `split` and `select`, where the wide multiply is a machine instruction and
//! the narrow one is neutral. It leaves one multiply for each such pair within a block.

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
                    if let Some(factors) = &factors {
                        substitution.insert(instruction.results[0], function.result(wide[factors]));
                    }
                    factors
                }
                _ => wide_factors(instruction).filter(|factors| wide[factors] == inst),
            };
            // The wide multiply stands where the first of its halves was asked for.
            let placed = shared.map_or(Some(inst), |factors| unplaced.remove(&factors));
            function[block].insts.extend(placed);
        }
    }
    substitution.apply(function);
}

fn wide_factors(instruction: &Instruction) -> Option<[Operand; 2]> {
    let machine = instruction.machine()?;
    let &[left, right, low, high] = &instruction.operands[..] else { return None };
    let is_wide_multiply = machine.opcode == Opcode::IMAD && machine.has(Modifier::WIDE);
    (is_wide_multiply && low.is_zero() && high.bare().is_zero()).then_some([left, right])
}
