//! The loops of machine code, and the way that a warp most likely takes round each.

use cranelift_entity::{EntityRef, SecondaryMap};
use warpsmith_cubin::Kernel;
use warpsmith_graph::{Block, Dominators, FlowGraph, Loop, Loops};
use warpsmith_isa::{Instruction, Opcode};

use crate::hazard::Graph;

/// Loops around this many levels of others are left out, which keeps the work linear.
const MAX_HEIGHT: u32 = 16;
/// More than any path gains by its length.
const RARE: i64 = 1 << 32;

pub struct Region {
    pub depth: u32,
    /// The indices of the instructions of one trip. It is not empty.
    pub trip: Vec<usize>,
}

pub fn find(kernel: &Kernel, code: &[Instruction]) -> Vec<Region> {
    let graph = Graph::new(kernel, code);
    if graph.blocks.is_empty() {
        return Vec::new();
    }
    let skeleton = Skeleton::new(&graph);
    let dominators = Dominators::new(&skeleton);
    let loops = Loops::new(&skeleton, &dominators);
    let mut members = SecondaryMap::<Loop, Vec<Block>>::new();
    let mut heights = SecondaryMap::<Loop, u32>::new();
    for this in loops.inner_first() {
        if let Some(parent) = loops.parent(this) {
            heights[parent] = heights[parent].max(heights[this] + 1);
        }
    }
    for &block in &dominators.order {
        let around = loops.around(block).take_while(|&this| heights[this] < MAX_HEIGHT);
        around.for_each(|this| members[this].push(block));
    }

    let mut paths = Paths { graph: &graph, code, skeleton: &skeleton, best: SecondaryMap::new() };
    let whole = Vec::from_iter(dominators.order[1..].iter().copied());
    let exits = |block: Block| paths.last_opcode(block) == Opcode::EXIT;
    let ends = Vec::from_iter(whole.iter().copied().filter(|&block| exits(block)));
    let mut regions =
        vec![Region { depth: 0, trip: paths.likeliest(Block::new(0), &whole, &ends) }];
    for (_, blocks) in members.iter().filter(|(_, blocks)| !blocks.is_empty()) {
        let header = blocks[0];
        let trip = paths.likeliest(header, blocks, &skeleton.predecessors[header]);
        regions.push(Region { depth: loops.depth(header), trip });
    }
    regions.retain(|region| !region.trip.is_empty());
    regions.sort_by_key(|region| (region.trip[0], region.depth));
    regions
}

/// The edges alone, which are all that the search for loops needs.
/// The entry is an extra block that leads to the kernel and to each callee.
#[derive(Default)]
struct Skeleton {
    order: Vec<Block>,
    successors: SecondaryMap<Block, Vec<Block>>,
    predecessors: SecondaryMap<Block, Vec<Block>>,
}

impl Skeleton {
    fn new(graph: &Graph) -> Self {
        let entry = graph.blocks.len();
        let mut edges = vec![(entry, 0)];
        for (index, block) in graph.blocks.iter().enumerate() {
            edges.extend(block.successors.iter().map(|&next| (index, next)));
            edges.extend(block.callees.iter().map(|&callee| (entry, callee)));
            if !block.callees.is_empty() && index + 1 < entry {
                edges.push((index, index + 1));
            }
        }
        edges.sort_unstable();
        edges.dedup();
        let order = [entry].into_iter().chain(0..entry).map(Block::new).collect();
        let mut skeleton = Self { order, ..Self::default() };
        for (from, to) in edges {
            skeleton.successors[Block::new(from)].push(Block::new(to));
            skeleton.predecessors[Block::new(to)].push(Block::new(from));
        }
        skeleton
    }
}

impl FlowGraph for Skeleton {
    fn block_count(&self) -> usize {
        self.order.len()
    }

    fn block_order(&self) -> &[Block] {
        &self.order
    }

    fn successors(&self, block: Block) -> &[Block] {
        &self.successors[block]
    }

    fn predecessors(&self, block: Block) -> &[Block] {
        &self.predecessors[block]
    }
}

struct Paths<'a> {
    graph: &'a Graph,
    code: &'a [Instruction],
    skeleton: &'a Skeleton,
    /// The score of the best path to a block, and the block before it on that path.
    best: SecondaryMap<Block, Option<(i64, Option<Block>)>>,
}

impl Paths<'_> {
    fn instructions(&self, block: Block) -> std::ops::Range<usize> {
        self.graph.blocks[block.index()].instructions.clone()
    }

    fn last_opcode(&self, block: Block) -> Opcode {
        self.code[self.instructions(block).end - 1].opcode
    }

    /// The longest path from `start` to one of `ends`, of those with the fewest calls and jumps
    /// back from code that is out of line. `blocks` are in reverse postorder.
    fn likeliest(&mut self, start: Block, blocks: &[Block], ends: &[Block]) -> Vec<usize> {
        for &block in blocks {
            let is_rare = matches!(self.last_opcode(block), Opcode::CALL | Opcode::BPT);
            let own = self.instructions(block).len() as i64 - RARE * i64::from(is_rare);
            let ways = self.skeleton.predecessors[block].iter().filter_map(|&from| {
                Some((self.best[from]?.0 - RARE * i64::from(from > block), Some(from)))
            });
            let way = if block == start { Some((0, None)) } else { ways.max() };
            self.best[block] = way.map(|(score, from)| (score + own, from));
        }
        let end = ends.iter().filter_map(|&end| Some((self.best[end]?.0, end))).max();
        let backwards = std::iter::successors(end.map(|end| end.1), |&block| self.best[block]?.1);
        let path = Vec::from_iter(backwards);
        blocks.iter().for_each(|&block| self.best[block] = None);
        path.into_iter().rev().flat_map(|block| self.instructions(block)).collect()
    }
}
