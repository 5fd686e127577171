//! How far away the next use of a value is.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use crate::ir::{Block, Function, Loop, Loops, Op, Users, Value};

/// What leaving a loop adds to a distance. It is more than any position.
pub const LOOP_EXIT: u64 = 1 << 32;
/// How many of the loops around a block are searched for a use on their next trip.
const MAX_LOOP_LEVELS: usize = 8;

/// Where values are used, by positions along the layout.
pub struct Distances {
    pub loops: Arc<Loops>,
    /// Sorted. A phi uses its operand at the end of the predecessor.
    uses: Users<u32>,
    defined_at: SecondaryMap<Value, u32>,
    /// The first position of each block and loop, and the one after its last.
    pub extents: SecondaryMap<Block, (u32, u32)>,
    loop_extents: SecondaryMap<Loop, (u32, u32)>,
    /// The places of each loop's blocks in the layout.
    pub blocks: SecondaryMap<Loop, std::ops::Range<usize>>,
}

impl Distances {
    pub fn new(function: &Function) -> Self {
        let loops = function.loops();
        let (mut extents, mut position) = (SecondaryMap::<Block, (u32, u32)>::new(), 0);
        for &block in &function.order {
            extents[block] = (position, position + function[block].insts.len() as u32);
            position = extents[block].1;
        }
        let blocks = loops.spans(function);
        let mut loop_extents = SecondaryMap::new();
        for this in loops.inner_first() {
            let [first, last] = [blocks[this].start, blocks[this].end - 1]
                .map(|place| extents[function.order[place]]);
            loop_extents[this] = (first.0, last.1);
        }
        let mut defined_at = function.value_map(0);
        for ((_, inst), position) in function.layout().zip(0..) {
            function[inst].results.iter().for_each(|&result| defined_at[result] = position);
        }
        let mut uses =
            Users::new(function, |block, inst, position, index| match function[inst].op {
                Op::Phi => extents[function[block].predecessors[index]].1 - 1,
                _ => position,
            });
        uses.sort();
        Self { loops, uses, defined_at, extents, loop_extents, blocks }
    }

    pub fn is_defined_before(&self, value: Value, position: u32) -> bool {
        self.defined_at[value] < position
    }

    /// Whether the value comes from before the innermost loop around the block.
    pub fn is_invariant(&self, value: Value, block: Block) -> bool {
        self.loops
            .around(block)
            .next()
            .is_some_and(|this| self.is_defined_before(value, self.loop_extents[this].0))
    }

    /// The first use at `position` or after it in the layout.
    pub fn first_use(&self, value: Value, position: u32) -> Option<u32> {
        let uses = self.uses.of(value);
        uses.get(uses.partition_point(|&earlier| earlier < position)).copied()
    }

    /// The position that the next use would have if loops were unrolled.
    pub fn next_use(&self, value: Value, block: Block, position: u32) -> u64 {
        let (ahead, mut exits) = (self.first_use(value, position), 0);
        for (start, end) in
            self.loops.around(block).take(MAX_LOOP_LEVELS).map(|this| self.loop_extents[this])
        {
            if ahead.is_some_and(|next| next < end) {
                break;
            }
            if let Some(next) = self
                .first_use(value, start)
                .filter(|&next| next < end && self.defined_at[value] < start)
            {
                return exits + u64::from(end + next - start);
            }
            exits += LOOP_EXIT;
        }
        ahead.map_or(u64::MAX, |next| exits + u64::from(next))
    }
}
