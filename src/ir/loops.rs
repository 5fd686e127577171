//! The forest of natural loops. A cycle with several entries is not a loop.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl, packed_option::PackedOption};

use super::{Block, Dominators, Function};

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
    pub fn new(function: &Function, dominators: &Dominators) -> Self {
        let mut forest = Self {
            loops: PrimaryMap::new(),
            innermost: SecondaryMap::new(),
            is_irreducible: false,
        };
        let mut outermost = PrimaryMap::new();
        let mut pending = Vec::new();
        for &header in dominators.order.iter().rev() {
            for &from in &function[header].predecessors {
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
                let sources = function[block].predecessors.iter();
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
    pub fn preheader(&self, function: &Function, this: Loop) -> Option<Block> {
        let sources = function[self.header(this)].predecessors.iter();
        let mut entries = sources.copied().filter(|&from| !self.contains(this, from));
        entries
            .next()
            .filter(|&only| entries.next().is_none() && function[only].successors.len() == 1)
    }

    /// The places in the layout of each loop's blocks.
    pub fn spans(&self, function: &Function) -> SecondaryMap<Loop, std::ops::Range<usize>> {
        let mut spans = SecondaryMap::<Loop, std::ops::Range<usize>>::new();
        for (place, &block) in function.order.iter().enumerate() {
            self.headed_by(block).into_iter().for_each(|this| spans[this].start = place);
            self.innermost(block).into_iter().for_each(|this| spans[this].end = place + 1);
        }
        for this in self.inner_first() {
            if let Some(parent) = self.parent(this) {
                spans[parent].end = spans[parent].end.max(spans[this].end);
            }
        }
        spans
    }

    /// A guess at how often the block runs for each run of the function.
    pub fn weight(&self, function: &Function, block: Block) -> u32 {
        if function[block].is_cold { 1 } else { 8 << (3 * self.depth(block).min(6)) }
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
