//! The `invariants` pass: loop-invariant code motion.
//!
//! It hoists pure, unguarded instructions whose operands do not change in a loop, up to a limit for
//! each loop, and none from cold blocks. It needs wide values to have been split, since it counts
//! registers by instructions. It leaves every loop with a preheader, which holds what was hoisted.

use cranelift_entity::SecondaryMap;

use crate::ir::{Function, Loop, Op, Type, cfg};

/// Each hoisted value holds a register for the whole loop, so a loop gives up only so many.
const MAX_WORDS: u32 = 24;
const MAX_PREDICATES: u32 = 2;
/// How many loops an instruction may leave at once.
const MAX_LEVELS: usize = 4;

pub fn hoist_loop_invariants(function: &mut Function) {
    if !function.has_cycle() {
        return;
    }
    cfg::normalize_loops(function);
    let loops = function.loops();
    let mut homes = function.homes();
    let mut hoisted = SecondaryMap::<Loop, [u32; 2]>::new();
    for block in function.order.clone() {
        if loops.innermost(block).is_none() || function[block].is_cold {
            continue;
        }
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|&inst| {
            let instruction = &function[inst];
            if instruction.op == Op::Phi
                || instruction.guard().is_some()
                || !instruction.facts().is_pure()
            {
                return true;
            }
            let is_predicate =
                instruction.results.iter().any(|&result| function[result].ty == Type::Predicate);
            let (kind, limit) = if is_predicate { (1, MAX_PREDICATES) } else { (0, MAX_WORDS) };
            let is_invariant = |this: &Loop| {
                let mut sources = instruction.uses().filter_map(|value| homes[value].expand());
                hoisted[*this][kind] < limit && !sources.any(|home| loops.contains(*this, home))
            };
            let left: Vec<Loop> =
                loops.around(block).take(MAX_LEVELS).take_while(is_invariant).collect();
            let Some(preheader) = left.last().and_then(|&outer| loops.preheader(function, outer))
            else {
                return true;
            };
            left.into_iter().for_each(|this| hoisted[this][kind] += 1);
            instruction.results.iter().for_each(|&result| homes[result] = preheader.into());
            function.append(preheader, [inst]);
            false
        });
        function[block].insts = insts;
    }
}
