//! The readers of each value.

use cranelift_entity::EntityRef;
use warpsmith_graph::Buckets;

use super::{Block, Function, Inst, Value};

/// Something about each use of each value, in layout order.
pub struct Users<T>(Buckets<T>);

impl<T: Copy> Users<T> {
    /// `describe` gets the block, the instruction, its place in the layout and the operand's index.
    pub fn new(function: &Function, describe: impl Fn(Block, Inst, u32, usize) -> T) -> Self {
        let mut uses = Vec::with_capacity(2 * function.size());
        for ((block, inst), position) in function.layout().zip(0..) {
            for (index, operand) in function[inst].operands.iter().enumerate() {
                if let Some(value) = operand.value() {
                    uses.push((value.as_u32(), describe(block, inst, position, index)));
                }
            }
        }
        Self(Buckets::new(function.values.len(), &uses))
    }

    /// Nothing, for a value that is newer than the table.
    pub fn of(&self, value: Value) -> &[T] {
        self.0.of(value.index())
    }

    pub fn sort(&mut self)
    where
        T: Ord,
    {
        self.0.sort();
    }
}
