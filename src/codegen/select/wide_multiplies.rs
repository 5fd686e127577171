//! The `products` pass: takes the low half of a multiplication from the `IMAD.WIDE` that gives its
//! high half.
//!
//! PTX asks for the halves one by one, as in every round of Philox, and the high half alone costs
//! as much as both.
//!
//! It needs code between `split` and `select`, where the wide multiply is a machine instruction and
//! the narrow one is neutral. It leaves one multiply for each such pair in a block, unless a half
//! would then take a register for long.

use rustc_hash::FxHashMap;
use warpsmith_isa::{Modifier, Opcode};

use crate::ir::{Binary, Function, Inst, Instruction, Op, Operand, Substitution};

/// The later half waits in a register, and long multiplication would have hundreds waiting.
const MAX_DISTANCE: usize = 96;

pub fn share_wide_multiplies(function: &mut Function) {
    let mut substitution = Substitution::default();
    let use_counts = function.use_counts();
    // A factor that only the two halves read gives its register to the half that waits.
    let is_freed = |factor: &Operand| factor.value().is_some_and(|it| use_counts[it] == 2);
    for block in function.order.clone() {
        let factors =
            |(place, &inst): (usize, &Inst)| Some((wide_factors(&function[inst])?, (inst, place)));
        let wide: FxHashMap<_, _> =
            function[block].insts.iter().enumerate().filter_map(factors).collect();
        if wide.is_empty() {
            continue;
        }
        let mut unplaced = wide.clone();
        for (place, inst) in std::mem::take(&mut function[block].insts).into_iter().enumerate() {
            let instruction = &function[inst];
            let shared = match (instruction.op, &instruction.operands[..]) {
                (Op::Binary(Binary::Multiply), &[left, right]) => {
                    let factors = [[left, right], [right, left]];
                    let factors = factors.into_iter().find(|one| {
                        wide.get(one).is_some_and(|it| {
                            it.1.abs_diff(place) <= MAX_DISTANCE || one.iter().any(is_freed)
                        })
                    });
                    if let Some(factors) = &factors {
                        substitution
                            .insert(instruction.results[0], function.result(wide[factors].0));
                    }
                    factors
                }
                _ => wide_factors(instruction).filter(|factors| wide[factors].0 == inst),
            };
            // The wide multiply stands where the first of its halves was asked for.
            let placed =
                shared.map_or(Some(inst), |factors| unplaced.remove(&factors).map(|it| it.0));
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
