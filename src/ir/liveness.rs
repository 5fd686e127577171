//! Which values are live on each edge, found by walking up from every use to its definition.

use cranelift_entity::{SecondaryMap, packed_option::PackedOption};

use super::{Block, Function, Op, Value};

/// The lists are sorted.
pub struct Liveness {
    /// Without the block's own phis.
    pub live_in: SecondaryMap<Block, Vec<Value>>,
    /// With what the successors' phis take from the block.
    pub live_out: SecondaryMap<Block, Vec<Value>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    In,
    Out,
}

impl Liveness {
    /// The liveness of the values that `wanted` picks.
    pub fn new(function: &Function, wanted: impl Fn(Value) -> bool) -> Self {
        let mut homes = function.value_map(PackedOption::<Block>::default());
        // The latest block that defines or needs each value.
        let (mut latest, mut needs) = (homes.clone(), Vec::new());
        for (block, inst) in function.layout() {
            for (index, operand) in function[inst].operands.iter().enumerate() {
                let Some(value) = operand.value().filter(|&value| wanted(value)) else { continue };
                if function[inst].op == Op::Phi {
                    needs.push((value, function[block].predecessors[index], Edge::Out));
                } else if std::mem::replace(&mut latest[value], block.into()) != block.into() {
                    needs.push((value, block, Edge::In));
                }
            }
            for &result in &function[inst].results {
                (homes[result], latest[result]) = (block.into(), block.into());
            }
        }
        // One value is finished before the next, so a list's last entry tells whether it has it.
        needs.sort_unstable_by_key(|need| need.0);
        let mut liveness = Self { live_in: SecondaryMap::new(), live_out: SecondaryMap::new() };
        let add = |list: &mut Vec<Value>, value| {
            let is_new = list.last() != Some(&value);
            list.extend(is_new.then_some(value));
            is_new
        };
        let mut pending = Vec::new();
        for (value, block, edge) in needs {
            pending.push((block, edge));
            while let Some((block, edge)) = pending.pop() {
                match edge {
                    Edge::In if add(&mut liveness.live_in[block], value) => {
                        pending.extend(
                            function[block].predecessors.iter().map(|&from| (from, Edge::Out)),
                        );
                    }
                    Edge::Out
                        if add(&mut liveness.live_out[block], value)
                            && homes[value] != block.into() =>
                    {
                        pending.push((block, Edge::In));
                    }
                    _ => {}
                }
            }
        }
        liveness
    }

    pub fn is_live_in(&self, block: Block, value: Value) -> bool {
        self.live_in[block].binary_search(&value).is_ok()
    }

    pub fn is_live_out(&self, block: Block, value: Value) -> bool {
        self.live_out[block].binary_search(&value).is_ok()
    }
}
