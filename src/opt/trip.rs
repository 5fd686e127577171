//! Copies of the body of a loop that is one block.

use rustc_hash::FxHashMap;

use crate::ir::{Block, Build, Builder, Function, Inst, Operand, Value};

/// What each value of the body is in the latest copy of it.
#[derive(Default)]
pub struct Trip(pub FxHashMap<Value, Operand>);

impl Trip {
    pub fn read(&self, operand: Operand) -> Operand {
        let copy = operand.value().and_then(|value| self.0.get(&value));
        copy.map_or(operand, |&copy| operand.reading(copy))
    }

    /// What the phis of the loop `block` are in the next trip.
    pub fn carried(&self, function: &Function, block: Block) -> Vec<Operand> {
        let edge = function.edge_index(block, block);
        function.phis(block).iter().map(|&phi| self.read(function[phi].operands[edge])).collect()
    }

    /// Copies `body`, with `carried` for the phis of `block` and its effects under a guard.
    pub fn copy(
        builder: &mut Builder,
        block: Block,
        body: &[Inst],
        carried: Vec<Operand>,
        is_reached: Operand,
    ) -> Self {
        let phis = builder.function.phis(block).iter();
        let mut trip =
            Self(phis.map(|&phi| builder.function[phi].results[0]).zip(carried).collect());
        for &inst in body {
            let copy = builder.function.duplicate(inst);
            for operand in &mut builder.function[copy].operands {
                *operand = trip.read(*operand);
            }
            if is_reached != Operand::TRUE && !builder.function[copy].facts().is_pure() {
                let guard = builder.function[copy].guard();
                let guard = guard.map_or(is_reached, |own| builder.and(is_reached, own));
                builder.function[copy].set_guard(guard);
            }
            builder.keep(copy);
            let function = &*builder.function;
            let copies = function[copy].results.iter().map(|&new| function.operand(new));
            trip.0.extend(function[inst].results.iter().copied().zip(copies));
        }
        trip
    }
}
