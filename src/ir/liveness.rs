//! Which values are live on each edge, found by walking up from every use to its definition.

use cranelift_entity::{EntityRef, packed_option::PackedOption};
use warpsmith_graph::Buckets;

use super::{Block, Function, Op, Value};

/// The values that are live into and out of each block, in ascending order.
pub struct Liveness {
    /// Without the block's own phis.
    pub live_in: LiveValues,
    /// With what the successors' phis take from the block.
    pub live_out: LiveValues,
}

/// A list for each block.
pub struct LiveValues(Buckets<Value>);

impl std::ops::Index<Block> for LiveValues {
    type Output = [Value];

    fn index(&self, block: Block) -> &[Value] {
        self.0.of(block.index())
    }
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
        // One value is finished before the next, so the latest that an edge got tells whether it
        // has it.
        needs.sort_unstable_by_key(|need| need.0);
        let mut latest = vec![[PackedOption::<Value>::default(); 2]; function.blocks.len()];
        let mut found = [(); 2].map(|()| Vec::with_capacity(2 * needs.len()));
        let mut pending = Vec::new();
        for (value, block, edge) in needs {
            pending.push((block, edge));
            while let Some((block, edge)) = pending.pop() {
                let latest = &mut latest[block.index()][edge as usize];
                if std::mem::replace(latest, value.into()) == value.into() {
                    continue;
                }
                found[edge as usize].push((block.as_u32(), value));
                match edge {
                    Edge::In => pending
                        .extend(function[block].predecessors.iter().map(|&from| (from, Edge::Out))),
                    Edge::Out if homes[value] != block.into() => pending.push((block, Edge::In)),
                    Edge::Out => {}
                }
            }
        }
        let [live_in, live_out] =
            found.map(|pairs| LiveValues(Buckets::new(function.blocks.len(), &pairs)));
        Self { live_in, live_out }
    }

    pub fn is_live_in(&self, block: Block, value: Value) -> bool {
        self.live_in[block].binary_search(&value).is_ok()
    }

    pub fn is_live_out(&self, block: Block, value: Value) -> bool {
        self.live_out[block].binary_search(&value).is_ok()
    }
}
