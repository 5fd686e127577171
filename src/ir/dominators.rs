//! Dominator trees, by the iteration of Cooper, Harvey and Kennedy.

use cranelift_entity::{EntitySet, SecondaryMap, packed_option::PackedOption};

use super::{Block, Function};

#[derive(Clone, Copy, Default)]
struct Node {
    parent: PackedOption<Block>,
    /// The place in reverse postorder, from 1. It is 0 for a block outside the tree.
    number: u32,
    /// The node's subtree has the numbers `first..first + size` of a preorder walk.
    first: u32,
    size: u32,
}

pub struct Dominators {
    nodes: SecondaryMap<Block, Node>,
    /// The blocks of the tree in reverse postorder.
    pub order: Vec<Block>,
}

impl Dominators {
    pub fn new(function: &Function) -> Self {
        let successors = |block: Block| &function[block].successors[..];
        Self::of_graph(function.entry(), successors, |block| &function[block].predecessors)
    }

    /// The tree of any graph over blocks.
    pub fn of_graph<'g>(
        root: Block,
        successors: impl Fn(Block) -> &'g [Block],
        predecessors: impl Fn(Block) -> &'g [Block],
    ) -> Self {
        let order = reverse_postorder(root, successors);
        let mut tree = Self { nodes: SecondaryMap::new(), order: Vec::new() };
        order.iter().zip(1..).for_each(|(&block, number)| tree.nodes[block].number = number);
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &order[1..] {
                let is_placed = |&other: &Block| other == root || tree.parent(other).is_some();
                let placed = predecessors(block).iter().copied().filter(is_placed);
                let parent = placed.reduce(|left, right| tree.common(left, right));
                changed |= tree.parent(block) != parent;
                tree.nodes[block].parent = parent.into();
            }
        }
        tree.number_subtrees(&order);
        Self { order, ..tree }
    }

    fn number_subtrees(&mut self, order: &[Block]) {
        for &block in order.iter().rev() {
            self.nodes[block].size += 1;
            if let Some(parent) = self.parent(block) {
                // Until the second loop, `first` counts from the parent's.
                self.nodes[block].first = 1 + self.nodes[parent].size;
                self.nodes[parent].size += self.nodes[block].size;
            }
        }
        for &block in order {
            if let Some(parent) = self.parent(block) {
                self.nodes[block].first += self.nodes[parent].first;
            }
        }
    }

    pub fn contains(&self, block: Block) -> bool {
        self.nodes[block].number != 0
    }

    /// The immediate dominator.
    pub fn parent(&self, block: Block) -> Option<Block> {
        self.nodes[block].parent.expand()
    }

    /// Whether every path to `block` goes through `above`, which may be the block itself.
    pub fn dominates(&self, above: Block, block: Block) -> bool {
        let above = self.nodes[above];
        self.nodes[block].first.wrapping_sub(above.first) < above.size
    }

    /// The nearest block that dominates both.
    pub fn common(&self, mut left: Block, mut right: Block) -> Block {
        while left != right {
            let is_left_later = self.nodes[left].number > self.nodes[right].number;
            let later = if is_left_later { &mut left } else { &mut right };
            *later = self.nodes[*later].parent.unwrap();
        }
        left
    }

    /// Whether an edge goes against the reverse postorder, as one edge of every cycle does.
    pub fn is_retreating(&self, from: Block, to: Block) -> bool {
        self.nodes[to].number <= self.nodes[from].number
    }
}

fn reverse_postorder<'g>(root: Block, successors: impl Fn(Block) -> &'g [Block]) -> Vec<Block> {
    let mut seen = EntitySet::new();
    seen.insert(root);
    let mut stack = vec![(root, successors(root).iter())];
    let mut order = Vec::new();
    while let Some((block, rest)) = stack.last_mut() {
        match rest.find(|&&next| seen.insert(next)) {
            Some(&next) => stack.push((next, successors(next).iter())),
            None => {
                order.push(*block);
                stack.pop();
            }
        }
    }
    order.reverse();
    order
}
