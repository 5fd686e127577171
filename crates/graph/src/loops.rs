//! The forest of natural loops. A cycle with several entries is not a loop.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl, packed_option::PackedOption};

use crate::{Block, Dominators, FlowGraph};

/// The trips that a loop is taken to make, and the runs of a function for each of a cold block.
const ASSUMED_TRIPS: u32 = 8;
/// Deeper loops weigh no more, so that sums of weights stay within a word.
const MAX_WEIGHED_DEPTH: u32 = 6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Loop(u32);
entity_impl!(Loop, "loop");

struct LoopData {
    header: Block,
    parent: PackedOption<Loop>,
    depth: u32,
    /// The loops inside it, and itself, have the numbers `first..first + size` of a preorder walk.
    first: u32,
    size: u32,
}

pub struct Loops {
    /// Inner loops come before the loops around them.
    loops: PrimaryMap<Loop, LoopData>,
    innermost: SecondaryMap<Block, PackedOption<Loop>>,
    /// Whether some cycle has more than one entry.
    pub is_irreducible: bool,
}

impl Loops {
    pub fn new(graph: &impl FlowGraph, dominators: &Dominators) -> Self {
        let mut forest = Self {
            loops: PrimaryMap::new(),
            innermost: SecondaryMap::new(),
            is_irreducible: false,
        };
        let mut outermost = PrimaryMap::new();
        let mut pending = Vec::new();
        for &header in dominators.order.iter().rev() {
            for &from in graph.predecessors(header) {
                if dominators.contains(from) && dominators.is_retreating(from, header) {
                    match dominators.dominates(header, from) {
                        true => pending.push(from),
                        false => forest.is_irreducible = true,
                    }
                }
            }
            if pending.is_empty() {
                continue;
            }
            let data = LoopData { header, parent: None.into(), depth: 1, first: 0, size: 1 };
            let this = forest.loops.push(data);
            outermost.push(this);
            forest.innermost[header] = this.into();
            while let Some(mut block) = pending.pop() {
                match forest.innermost(block).map(|inner| root(&mut outermost, inner)) {
                    None => forest.innermost[block] = this.into(),
                    Some(inner) if inner == this => continue,
                    Some(inner) => {
                        outermost[inner] = this;
                        forest.loops[inner].parent = this.into();
                        forest.loops[inner].first = forest.loops[this].size;
                        forest.loops[this].size += forest.loops[inner].size;
                        block = forest.header(inner);
                    }
                }
                let sources = graph.predecessors(block).iter();
                pending.extend(sources.filter(|&&from| dominators.contains(from)));
            }
        }
        forest.number_from_the_top();
        forest
    }

    fn number_from_the_top(&mut self) {
        let mut next = 0;
        for this in self.loops.keys().rev() {
            if let Some(parent) = self.parent(this) {
                self.loops[this].depth += self.loops[parent].depth;
                self.loops[this].first += self.loops[parent].first;
            } else {
                self.loops[this].first = next;
                next += self.loops[this].size;
            }
        }
    }

    /// Every loop, before those around it.
    pub fn inner_first(&self) -> impl DoubleEndedIterator<Item = Loop> + use<> {
        self.loops.keys()
    }

    pub fn innermost(&self, block: Block) -> Option<Loop> {
        self.innermost[block].expand()
    }

    /// The loops that `block` is in, innermost first.
    pub fn around(&self, block: Block) -> impl Iterator<Item = Loop> {
        std::iter::successors(self.innermost(block), |&inner| self.parent(inner))
    }

    /// The loop that `block` is the header of.
    pub fn headed_by(&self, block: Block) -> Option<Loop> {
        self.innermost(block).filter(|&this| self.header(this) == block)
    }

    pub fn header(&self, this: Loop) -> Block {
        self.loops[this].header
    }

    pub fn parent(&self, this: Loop) -> Option<Loop> {
        self.loops[this].parent.expand()
    }

    pub fn is_innermost(&self, this: Loop) -> bool {
        self.loops[this].size == 1
    }

    pub fn depth(&self, block: Block) -> u32 {
        self.innermost(block).map_or(0, |this| self.loops[this].depth)
    }

    pub fn contains(&self, this: Loop, block: Block) -> bool {
        let this = &self.loops[this];
        let inner = self.innermost(block);
        inner.is_some_and(|inner| self.loops[inner].first.wrapping_sub(this.first) < this.size)
    }

    /// The only block that enters the loop, if it goes nowhere else.
    pub fn preheader(&self, graph: &impl FlowGraph, this: Loop) -> Option<Block> {
        let sources = graph.predecessors(self.header(this)).iter();
        let mut entries = sources.copied().filter(|&from| !self.contains(this, from));
        entries.next().filter(|&only| entries.next().is_none() && graph.successors(only).len() == 1)
    }

    /// The places in the layout of each loop's blocks.
    pub fn spans(&self, graph: &impl FlowGraph) -> SecondaryMap<Loop, std::ops::Range<usize>> {
        let mut spans = SecondaryMap::<Loop, std::ops::Range<usize>>::new();
        for (place, &block) in graph.block_order().iter().enumerate() {
            if let Some(this) = self.headed_by(block) {
                spans[this].start = place;
            }
            if let Some(this) = self.innermost(block) {
                spans[this].end = place + 1;
            }
        }
        for this in self.inner_first() {
            if let Some(parent) = self.parent(this) {
                spans[parent].end = spans[parent].end.max(spans[this].end);
            }
        }
        spans
    }

    /// A guess at how often the block runs, where a cold one runs once.
    pub fn weight(&self, graph: &impl FlowGraph, block: Block) -> u32 {
        let depth = self.depth(block).min(MAX_WEIGHED_DEPTH);
        if graph.is_cold(block) { 1 } else { ASSUMED_TRIPS.pow(depth + 1) }
    }
}

/// The outermost loop found so far around `this`, with path halving.
fn root(outermost: &mut PrimaryMap<Loop, Loop>, mut this: Loop) -> Loop {
    while outermost[this] != this {
        outermost[this] = outermost[outermost[this]];
        this = outermost[this];
    }
    this
}
