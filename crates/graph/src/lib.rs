//! Control-flow graphs: their orders, dominators and loops.
//!
//! The compiler's IR and finished machine code both have such a graph, and share these algorithms.

mod buckets;
mod dominators;
mod loops;
mod order;

pub use buckets::Buckets;
pub use dominators::Dominators;
pub use loops::{Loop, Loops};
pub use order::post_order;

/// A basic block, by its index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Block(u32);
cranelift_entity::entity_impl!(Block, "block");

/// Blocks and the edges between them.
pub trait FlowGraph {
    /// One more than the highest index of a block.
    fn block_count(&self) -> usize;

    /// The blocks as they are laid out. The first is the entry.
    fn block_order(&self) -> &[Block];

    fn successors(&self, block: Block) -> &[Block];

    fn predecessors(&self, block: Block) -> &[Block];

    /// Whether the block is known to run seldom.
    fn is_cold(&self, _block: Block) -> bool {
        false
    }
}
