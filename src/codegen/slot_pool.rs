//! Hands a place on the stack from one spilled value on to a later one.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

/// Slots of one size, each with the time at which it is free again.
#[derive(Default)]
pub struct SlotPool<Time>(BinaryHeap<Reverse<(Time, u32)>>);

impl<Time: Ord> SlotPool<Time> {
    /// A slot that is free for a `life`, or else a `new` one. Lives must come in the order of
    /// their starts.
    pub fn take(&mut self, life: Range<Time>, new: impl FnOnce() -> u32) -> u32 {
        let slot = match self.0.peek() {
            Some(Reverse((until, slot))) if *until <= life.start => {
                let slot = *slot;
                self.0.pop();
                slot
            }
            _ => new(),
        };
        self.0.push(Reverse((life.end, slot)));
        slot
    }
}
