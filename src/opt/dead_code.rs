//! Removes the instructions that no effect depends on.

use cranelift_entity::EntitySet;

use crate::ir::{Function, Inst, Type};

pub fn remove_dead_code(function: &mut Function) {
    let insts = function.layout().map(|(_, inst)| inst);
    let mut pending: Vec<Inst> = insts.filter(|&inst| is_root(function, inst)).collect();
    let mut live = EntitySet::with_capacity(function.insts.len());
    live.extend(pending.iter().copied());
    while let Some(inst) = pending.pop() {
        let definitions =
            function[inst].uses().filter_map(|value| function[value].definition.expand());
        pending.extend(definitions.filter(|&definition| live.insert(definition)));
    }
    for &block in &function.order {
        function.blocks[block].insts.retain(|&inst| live.contains(inst));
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
