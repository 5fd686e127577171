//! The stores and reloads that carry out what the walk decided.
//!
//! A value is stored either once, where it is defined, or wherever it loses its register, whichever
//! runs less often. So what a loop computes and only later code evicts is not stored on each trip.

use cranelift_entity::EntitySet;
use smallvec::smallvec;

use super::{Means, Spiller};
use crate::ir::{Block, Inst, Instruction, Op, Operand, Type, Value, ssa};

impl Spiller<'_> {
    fn slot(&mut self, value: Value) -> Value {
        *self.slots.entry(value).or_insert_with(|| self.function.add_value(Type::Slot))
    }

    fn store(&mut self, value: Value) -> Inst {
        let (slot, span) =
            (self.slot(value), self.function[self.function[value].definition.unwrap()].span);
        let operands = smallvec![self.function.operand(value)];
        self.function.add_instruction(Instruction {
            op: Op::Spill,
            results: smallvec![slot],
            operands,
            span,
        })
    }

    /// The store for a value that loses its register in `block`, unless it will be rematerialized.
    pub(super) fn store_on_eviction(&mut self, value: Value, block: Block) -> Option<Inst> {
        let is_stored = self.means == Means::Memory && !self.rematerializable.contains(value);
        let store = is_stored.then(|| self.store(value))?;
        self.evictions.entry(value).or_default().push((block, store));
        Some(store)
    }

    /// A rematerialization or a reload of `value`, for the sake of `user`.
    pub(super) fn restore(&mut self, value: Value, user: Inst) -> Inst {
        self.restored.push(value);
        let instruction = self.rematerializable(value).cloned().unwrap_or_else(|| {
            let slot = self.slot(value);
            let (operands, span) =
                (smallvec![self.function.operand(slot)], self.function[user].span);
            Instruction { op: Op::Reload, results: smallvec![value], operands, span }
        });
        self.function.insts.push(instruction)
    }

    pub(super) fn finish(mut self) {
        for block in self.function.order.clone() {
            self.join_edges(block);
        }
        self.place_stores();
        ssa::repair(self.function, self.restored);
    }

    /// Keeps each value's stores at its evictions, or replaces them with one at its definition.
    fn place_stores(&mut self) {
        let mut dropped = EntitySet::new();
        for block in self.function.order.clone() {
            let (mut output, mut stores) = (Vec::new(), Vec::new());
            for inst in std::mem::take(&mut self.function[block].insts) {
                if self.function[inst].op != Op::Phi {
                    output.append(&mut stores);
                }
                output.push(inst);
                for value in self.function[inst].results.clone() {
                    if self.definitions[value] != Some(inst) || !self.slots.contains_key(&value) {
                        continue;
                    }
                    let weight =
                        |block| u64::from(self.distances.loops.weight(self.function, block));
                    let is_cheaper = |sites: &Vec<(Block, Inst)>| {
                        sites.iter().map(|it| weight(it.0)).sum::<u64>() < weight(block)
                    };
                    if self.evictions.get(&value).is_some_and(is_cheaper) {
                        self.evictions.remove(&value);
                        self.restored.push(self.slots[&value]);
                    } else {
                        stores.push(self.store(value));
                    }
                }
            }
            self.function[block].insts = output;
        }
        dropped.extend(self.evictions.values().flatten().map(|site| site.1));
        for block in self.function.order.clone() {
            self.function[block].insts.retain(|&inst| !dropped.contains(inst));
            for &inst in &self.function.blocks[block].insts {
                if let Instruction { op: Op::Spill | Op::Phi, results, .. } =
                    &self.function.insts[inst]
                {
                    self.function.values[results[0]].definition = inst.into();
                }
            }
        }
    }

    /// Makes each edge into the block deliver what the block expects to find in registers and slots.
    fn join_edges(&mut self, block: Block) {
        let on_entry = std::mem::take(&mut self.on_entry[block]);
        let is_kept = |value: &Value| on_entry.binary_search(value).is_ok();
        let phis = self.function.phis(block).iter().copied();
        let (register_phis, slot_phis): (Vec<_>, Vec<_>) = phis
            .filter(|&phi| self.is_ours(self.function[phi].results[0]))
            .partition(|&phi| is_kept(&self.function[phi].results[0]));
        let sources = self.function[block].predecessors.clone();
        for (edge, &from) in sources.iter().enumerate() {
            let on_exit = self.on_exit[from].as_deref().unwrap_or_default();
            let is_at_hand = |value: &Value| on_exit.binary_search(value).is_ok();
            let incoming = |phis: &[Inst]| {
                Vec::from_iter(
                    phis.iter().filter_map(|&phi| self.function[phi].operands[edge].value()),
                )
            };
            let live = self.liveness.live_in[block].iter().copied();
            let [missing, leaving] = [
                Vec::from_iter(
                    live.clone()
                        .filter(is_kept)
                        .chain(incoming(&register_phis))
                        .filter(|it| !is_at_hand(it)),
                ),
                Vec::from_iter(
                    live.filter(|it| !is_kept(it)).chain(incoming(&slot_phis)).filter(is_at_hand),
                ),
            ]
            .map(|mut values| {
                values.sort_unstable();
                values.dedup();
                values
            });
            let site = if sources.len() == 1 && slot_phis.is_empty() && missing.is_empty() {
                block
            } else {
                from
            };
            let stores = Vec::from_iter(
                leaving.into_iter().filter_map(|value| self.store_on_eviction(value, site)),
            );
            if site != from {
                self.function.prepend(block, stores)
            } else {
                self.function.append(from, stores)
            }
            let jump = self.function.terminator(from);
            let restorations =
                Vec::from_iter(missing.into_iter().map(|value| self.restore(value, jump)));
            self.function.append(from, restorations);
        }
        for phi in slot_phis {
            self.function[phi].results[0] = self.slot(self.function[phi].results[0]);
            for edge in 0..sources.len() {
                let slot = self.function[phi].operands[edge].value().map(|value| self.slot(value));
                self.function[phi].operands[edge] =
                    slot.map_or(Operand::undefined(Type::Slot), |it| self.function.operand(it));
            }
        }
    }
}
