//! The `compact` pass: frees the instructions and values that are no longer part of a function.
//! Passes leave most of the arenas dead, and new memory costs more than this does.
//!
//! It needs every value that is read to be defined in some block. It leaves the same code, numbered
//! anew in its old order, so that any side table by instruction or value is void.

use cranelift_entity::{
    EntityRef, PrimaryMap,
    packed_option::{PackedOption, ReservedValue},
};

use super::{Function, Inst, Source, Value};

pub fn compact(function: &mut Function) {
    let mut insts = Renumbering::<Inst>::new(function.insts.len());
    let mut values = Renumbering::<Value>::new(function.values.len());
    for (_, inst) in function.layout() {
        insts.keep(inst);
        function[inst].results.iter().for_each(|&result| values.keep(result));
    }
    insts.apply(&mut function.insts);
    values.apply(&mut function.values);
    for (inst, instruction) in &mut function.insts {
        for result in &mut instruction.results {
            *result = values.of(*result);
            function.values[*result].definition = inst.into();
        }
        for operand in &mut instruction.operands {
            if let Source::Value(value) = &mut operand.source {
                *value = values.of(*value);
            }
        }
    }
    let positions = function.positions();
    for (block, data) in &mut function.blocks {
        if positions[block] == u32::MAX {
            data.insts.clear();
        }
        data.insts.iter_mut().for_each(|inst| *inst = insts.of(*inst));
    }
}

struct Renumbering<K: ReservedValue>(Vec<PackedOption<K>>);

impl<K: EntityRef + ReservedValue> Renumbering<K> {
    fn new(count: usize) -> Self {
        Self(vec![None.into(); count])
    }

    fn keep(&mut self, key: K) {
        self.0[key.index()] = key.into();
    }

    fn apply<V>(&mut self, arena: &mut PrimaryMap<K, V>) {
        let kept = self.0.iter_mut().filter(|key| key.is_some());
        kept.enumerate().for_each(|(index, key)| *key = K::new(index).into());
        let (mut entries, mut keys) = (Vec::from(std::mem::take(arena)), self.0.iter());
        entries.retain(|_| keys.next().is_some_and(|key| key.is_some()));
        *arena = entries.into();
    }

    fn of(&self, key: K) -> K {
        self.0[key.index()].expect("what is used is defined")
    }
}
