//! Removes the instructions that no effect depends on.

use cranelift_entity::EntitySet;

use crate::ir::{Function, Inst};

pub fn remove_dead_code(function: &mut Function) {
    let insts = function.layout().map(|(_, inst)| inst);
    let mut pending: Vec<Inst> =
        insts.filter(|&inst| !function[inst].facts().is_removable()).collect();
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
