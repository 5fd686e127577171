//! Dominator trees, by the algorithm of Lengauer and Tarjan.

use std::{mem::replace, ops::Range};

use cranelift_entity::{EntityRef, SecondaryMap, packed_option::PackedOption};

use crate::{Block, FlowGraph};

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
    pub fn new(graph: &impl FlowGraph) -> Self {
        let entry = graph.block_order()[0];
        Self::of_graph(
            graph.block_count(),
            entry,
            |it| graph.successors(it),
            |it| graph.predecessors(it),
        )
    }

    /// The tree of any graph over the first `count` blocks.
    pub fn of_graph<'g>(
        count: usize,
        root: Block,
        successors: impl Fn(Block) -> &'g [Block],
        predecessors: impl Fn(Block) -> &'g [Block],
    ) -> Self {
        let (mut search, order) = Search::new(count, root, successors);
        search.find_dominators(predecessors);
        let mut tree = Self { nodes: SecondaryMap::new(), order: Vec::new() };
        tree.nodes.resize(count);
        order.iter().zip(1..).for_each(|(&block, number)| tree.nodes[block].number = number);
        for vertex in &search.vertices[1..] {
            tree.nodes[vertex.block].parent = search.vertices[vertex.dominator].block.into();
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

    /// The numbers, in a preorder walk, of the blocks that `block` dominates. Its own is the first.
    pub fn subtree(&self, block: Block) -> Range<u32> {
        let Node { first, size, .. } = self.nodes[block];
        first..first + size
    }

    /// Whether an edge goes against the reverse postorder, as one edge of every cycle does.
    pub fn is_retreating(&self, from: Block, to: Block) -> bool {
        self.nodes[to].number <= self.nodes[from].number
    }
}

/// A block in a depth-first search. Vertices are named by their places in its preorder.
#[derive(Clone, Copy)]
struct Vertex {
    block: Block,
    parent: usize,
    /// The earliest vertex with a path to this one that otherwise passes only later vertices.
    semidominator: usize,
    dominator: usize,
    /// A shortcut up the search tree, and the vertex below it with the earliest semidominator.
    ancestor: usize,
    best: usize,
    /// The list of the vertices whose semidominator this is. The root ends a list.
    first_waiting: usize,
    next_waiting: usize,
}

struct Search {
    vertices: Vec<Vertex>,
    indices: Vec<Option<u32>>,
    /// Scratch space.
    path: Vec<usize>,
}

impl Search {
    /// Also returns the blocks in reverse postorder.
    fn new<'g>(
        count: usize,
        root: Block,
        successors: impl Fn(Block) -> &'g [Block],
    ) -> (Self, Vec<Block>) {
        let mut search = Self {
            vertices: Vec::with_capacity(count),
            indices: vec![None; count],
            path: Vec::new(),
        };
        let (mut stack, mut order) = (Vec::with_capacity(count), Vec::with_capacity(count));
        stack.push((search.add(root, 0), successors(root).iter()));
        while let Some(&mut (index, ref mut rest)) = stack.last_mut() {
            match rest.find(|&&next| search.indices[next.index()].is_none()) {
                Some(&next) => stack.push((search.add(next, index), successors(next).iter())),
                None => {
                    order.push(search.vertices[index].block);
                    stack.pop();
                }
            }
        }
        order.reverse();
        (search, order)
    }

    fn add(&mut self, block: Block, parent: usize) -> usize {
        let index = self.vertices.len();
        self.indices[block.index()] = Some(index as u32);
        self.vertices.push(Vertex {
            block,
            parent,
            semidominator: index,
            dominator: parent,
            ancestor: parent,
            best: index,
            first_waiting: 0,
            next_waiting: 0,
        });
        index
    }

    fn find_dominators<'g>(&mut self, predecessors: impl Fn(Block) -> &'g [Block]) {
        for index in (1..self.vertices.len()).rev() {
            let Vertex { block, parent, .. } = self.vertices[index];
            let mut semidominator = parent;
            for &from in predecessors(block) {
                let Some(from) = self.indices[from.index()] else { continue };
                let best = self.best_above(from as usize, index + 1);
                semidominator = semidominator.min(self.vertices[best].semidominator);
            }
            self.vertices[index].semidominator = semidominator;
            self.vertices[index].next_waiting =
                replace(&mut self.vertices[semidominator].first_waiting, index);
            let mut waiting = replace(&mut self.vertices[parent].first_waiting, 0);
            while waiting != 0 {
                let best = self.best_above(waiting, index);
                self.vertices[waiting].dominator =
                    if self.vertices[best].semidominator < parent { best } else { parent };
                waiting = self.vertices[waiting].next_waiting;
            }
        }
        for index in 1..self.vertices.len() {
            let Vertex { dominator, semidominator, .. } = self.vertices[index];
            if dominator != semidominator {
                self.vertices[index].dominator = self.vertices[dominator].dominator;
            }
        }
    }

    /// Of a vertex and its ancestors from number `first` on, that with the earliest semidominator.
    fn best_above(&mut self, index: usize, first: usize) -> usize {
        let mut top = index;
        while self.vertices[top].ancestor >= first {
            self.path.push(top);
            top = self.vertices[top].ancestor;
        }
        while let Some(below) = self.path.pop() {
            let Vertex { ancestor, best, .. } = self.vertices[replace(&mut top, below)];
            if self.vertices[best].semidominator
                < self.vertices[self.vertices[below].best].semidominator
            {
                self.vertices[below].best = best;
            }
            self.vertices[below].ancestor = ancestor;
        }
        self.vertices[index].best
    }
}

#[cfg(test)]
mod tests {

    use proptest::prelude::*;

    use super::*;
    use crate::post_order;

    const COUNT: usize = 9;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_block_dominates_what_cannot_be_reached_without_it(
            edges in proptest::collection::vec((0..COUNT, 1..COUNT), 0..2 * COUNT),
        ) {
            let (mut forward, mut backward) = (vec![Vec::new(); COUNT], vec![Vec::new(); COUNT]);
            for (from, to) in edges {
                forward[from].push(Block::new(to));
                backward[to].push(Block::new(from));
            }
            let root = Block::new(0);
            let tree = Dominators::of_graph(COUNT, root, |it| &forward[it.index()], |it| &backward[it.index()]);
            for &above in &tree.order {
                let onward = |block: Block| forward[block.index()].iter().copied().filter(move |_| block != above);
                let reached = post_order([root], onward);
                for &block in &tree.order {
                    prop_assert_eq!(tree.dominates(above, block), block == above || !reached.contains(&block));
                }
            }
        }
    }
}
