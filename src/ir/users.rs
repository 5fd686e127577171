//! The readers of each value.

use cranelift_entity::EntityRef;

use super::{Block, Function, Inst, Value};

/// Something about each use of each value, in layout order.
pub struct Users<T> {
    /// Where each value's entries start. They end where the next value's start.
    starts: Vec<u32>,
    entries: Vec<T>,
}

impl<T: Copy> Users<T> {
    /// `describe` gets the block, the instruction, its place in the layout and the operand's index.
    pub fn new(function: &Function, describe: impl Fn(Block, Inst, u32, usize) -> T) -> Self {
        let mut uses = Vec::new();
        let mut starts = vec![0; function.values.len() + 1];
        for ((block, inst), position) in function.layout().zip(0..) {
            for (index, operand) in function[inst].operands.iter().enumerate() {
                if let Some(value) = operand.value() {
                    uses.push((value, describe(block, inst, position, index)));
                    starts[value.index()] += 1;
                }
            }
        }
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut entries: Vec<T> = uses.iter().map(|entry| entry.1).collect();
        for (value, entry) in uses.into_iter().rev() {
            starts[value.index()] -= 1;
            entries[starts[value.index()] as usize] = entry;
        }
        Self { starts, entries }
    }

    /// Nothing, for a value that is newer than the table.
    pub fn of(&self, value: Value) -> &[T] {
        match self.starts.get(value.index()..value.index() + 2) {
            Some(&[start, end]) => &self.entries[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn sort(&mut self)
    where
        T: Ord,
    {
        for bounds in self.starts.windows(2).filter(|bounds| bounds[1] - bounds[0] > 1) {
            self.entries[bounds[0] as usize..bounds[1] as usize].sort_unstable();
        }
    }
}
