//! The `dead-code` pass: dead code elimination, by marking from the instructions that have effects.
//!
//! It needs only SSA form, and runs on both sides of selection. It leaves the instructions that
//! some effect or branch depends on, and every block and edge.

use cranelift_entity::SecondaryMap;

use crate::ir::{Function, Inst, Op, Type};

pub fn remove_dead_code(function: &mut Function) {
    let mut is_live = SecondaryMap::<Inst, bool>::new();
    is_live.resize(function.insts.len());
    let mut is_read = function.value_map(false);
    // Going up meets readers before definitions, so only what goes round a loop is visited again.
    let mut pending = Vec::new();
    for (_, inst) in function.layout().rev() {
        let instruction = &function[inst];
        if instruction.results.iter().any(|&result| is_read[result]) || is_root(function, inst) {
            is_live[inst] = true;
            instruction.uses().for_each(|value| is_read[value] = true);
            if instruction.op == Op::Phi {
                pending.extend(instruction.uses());
            }
        }
    }
    while let Some(value) = pending.pop() {
        if let Some(inst) = function[value].definition.expand().filter(|&inst| !is_live[inst]) {
            is_live[inst] = true;
            pending.extend(function[inst].uses());
        }
    }
    for &block in &function.order {
        function.blocks[block].insts.retain(|&inst| is_live[inst]);
    }
}

fn is_root(function: &Function, inst: Inst) -> bool {
    // Once predicates are allocated, their readers name registers and not values.
    let is_allocated = |&result: &_| {
        let data = &function.values[result];
        data.ty == Type::Predicate && data.fixed.is_some()
    };
    !function[inst].facts().is_removable() || function[inst].results.iter().any(is_allocated)
}
