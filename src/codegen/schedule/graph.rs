//! The dependence graph of one block.

use strum::EnumCount;
use warpsmith_graph::Buckets;
use warpsmith_isa::{
    Modifier, Opcode,
    timing::{Class, Cost, Estimates, Pipe},
};

use crate::ir::{Facts, Instruction, Operand, Role, Source, Spaces};

/// How many accesses to one space are told apart by their addresses.
const MAX_TRACKED: usize = 48;
const SECTOR_BYTES: u32 = 32;

/// An instruction's place in the order that its block has before scheduling.
pub type Node = usize;

#[derive(Clone, Copy)]
pub struct Edge {
    pub from: u32,
    /// The cycles after which the later instruction can start.
    pub latency: u16,
    /// Whether the later instruction reads a result of the earlier one.
    pub is_data: bool,
}

/// All edges go from lower nodes to higher ones.
pub struct Graph {
    pub classes: Vec<Class>,
    pub estimates: &'static Estimates,
    /// Whether each node loads registers from global memory.
    fetches: Vec<bool>,
    /// The plain stores to global memory, in order.
    stores: Vec<(Node, Extent)>,
    edges: Vec<Edge>,
    first_edges: Vec<u32>,
    last_fence: Option<Node>,
    spaces: [Accesses; Spaces::all().bits().count_ones() as usize],
}

/// The accesses to one space since the last write that all others were ordered against.
#[derive(Default)]
struct Accesses {
    last_sweep: Option<Node>,
    reads: Vec<(Node, Option<Extent>)>,
    writes: Vec<(Node, Option<Extent>)>,
}

/// What orders an instruction against others, apart from its registers.
#[derive(Clone, Copy, Default)]
pub struct Ordering {
    facts: Facts,
    extent: Option<Extent>,
}

/// The bytes that one thread touches.
#[derive(Clone, Copy)]
struct Extent {
    /// The words that the offset is added to.
    base: [Source; 2],
    offset: i32,
    size: u8,
}

impl Ordering {
    pub fn of(instruction: &Instruction) -> Self {
        let mut facts = instruction.facts();
        // What lanes do together stays behind the `WARPSYNC` that reconverges them, and before the
        // next.
        facts.reads.set(Spaces::ORDER, facts.is_convergent);
        Self { facts, extent: if facts.is_pure() { None } else { Extent::of(instruction) } }
    }

    /// That of an instruction in a block which the whole warp runs together. There, work that only
    /// needs the lanes to be present may pass barriers.
    pub fn when_converged(instruction: &Instruction) -> Self {
        let mut facts = instruction.facts();
        if matches!(instruction.opcode(), Some(Opcode::ACQBULK | Opcode::PREEXIT)) {
            // All that these order against another kernel is memory.
            facts.is_fence = false;
            return Self { facts, extent: None };
        }
        let is_pure_but_for_lanes = Facts { is_convergent: false, ..facts }.is_pure();
        if is_pure_but_for_lanes { Self { facts, extent: None } } else { Self::of(instruction) }
    }

    /// That of a spill or a reload, which no other kind of access can alias.
    pub fn of_slot(offset: i32, size: u8, writes: bool) -> Self {
        let [reads, writes] =
            [!writes, writes].map(|is_set| if is_set { Spaces::SLOTS } else { Spaces::empty() });
        let extent = Extent { base: [Source::Undefined; 2], offset, size };
        Self { facts: Facts { reads, writes, ..Facts::default() }, extent: Some(extent) }
    }

    pub fn is_fence(self) -> bool {
        self.facts.is_fence
    }

    /// A fence that also waits for all that is in flight.
    pub fn drain() -> Self {
        Self { facts: Facts { drains: true, ..Self::fence().facts }, extent: None }
    }

    pub fn touches_slots(self) -> bool {
        self.extent.is_some() && self.facts.reads | self.facts.writes == Spaces::SLOTS
    }

    pub fn drains(self) -> bool {
        self.facts.drains
    }

    /// That of an instruction which waits for every earlier access.
    pub fn draining() -> Self {
        Self { facts: Facts { drains: true, ..Facts::default() }, extent: None }
    }

    pub fn fence() -> Self {
        Self { facts: Facts { is_fence: true, ..Facts::default() }, extent: None }
    }
}

impl Extent {
    fn of(instruction: &Instruction) -> Option<Self> {
        use warpsmith_isa::Opcode::*;
        let machine = instruction
            .machine()
            .filter(|one| matches!(one.opcode, LD | LDG | LDS | LDL | ST | STG | STS | STL))?;
        let address = &instruction.operands
            [instruction.position(Role::Base)?..=instruction.position(Role::Offset)?];
        let (offset, base) = address.split_last()?;
        let word =
            |index: usize| base.get(index).map_or(Source::Undefined, |word: &Operand| word.source);
        let sizes = [(Modifier::_256, 32), (Modifier::_128, 16), (Modifier::_64, 8)];
        let size = sizes.into_iter().find(|size| machine.has(size.0)).map_or(4, |size| size.1);
        (base.len() <= 2).then_some(Self {
            base: [word(0), word(1)],
            offset: offset.bits()? as i32,
            size,
        })
    }
}

fn may_overlap(left: Option<Extent>, right: Option<Extent>) -> bool {
    let (Some(left), Some(right)) = (left, right) else { return true };
    left.base != right.base
        || left.offset < right.offset + i32::from(right.size)
            && right.offset < left.offset + i32::from(left.size)
}

impl Graph {
    /// An empty graph with room for `count` nodes.
    pub fn new(estimates: &'static Estimates, count: usize) -> Self {
        Self {
            classes: Vec::with_capacity(count),
            estimates,
            fetches: Vec::with_capacity(count),
            stores: Vec::new(),
            edges: Vec::with_capacity(2 * count),
            first_edges: Vec::with_capacity(count),
            last_fence: None,
            spaces: Default::default(),
        }
    }

    /// For each node, those that follow it and by how many cycles.
    pub fn successors(&self) -> Buckets<(u32, u16)> {
        let mut pairs = Vec::with_capacity(self.edges.len());
        for node in 0..self.len() {
            pairs.extend(
                self.edges_into(node).iter().map(|it| (it.from, (node as u32, it.latency))),
            );
        }
        Buckets::new(self.len(), &pairs)
    }

    pub fn cost(&self, node: Node) -> Cost {
        self.estimates.cost(self.classes[node])
    }

    /// The cycles after its issue for which the node keeps a later block waiting, if not its own.
    pub fn tail(&self, node: Node) -> u32 {
        if self.fetches[node] { self.cost(node).latency.into() } else { 0 }
    }

    /// Has the latest node, an asynchronous copy, count as a load for a later block.
    pub fn await_copy(&mut self) {
        self.fetches.pop();
        self.fetches.push(true);
    }

    fn stored(&self, node: Node) -> Option<Extent> {
        Some(self.stores[self.stores.binary_search_by_key(&node, |it| it.0).ok()?].1)
    }

    pub fn is_global_store(&self, node: Node) -> bool {
        self.classes[node] == Class::Global && self.stored(node).is_some()
    }

    pub fn may_share_sector(&self, store: Node, other: Node) -> bool {
        self.stored(store).zip(self.stored(other)).is_some_and(|(left, right)| {
            left.base == right.base && left.offset.abs_diff(right.offset) < SECTOR_BYTES
        })
    }

    pub fn len(&self) -> usize {
        self.classes.len()
    }

    /// The cycles that the nodes take of the unit that has most to do, the issue slot included.
    pub fn busiest_unit(&self) -> u32 {
        let mut pipes = [0; Pipe::COUNT];
        for &class in &self.classes {
            pipes[class.pipe() as usize] += u32::from(self.estimates.cost(class).issue_interval);
        }
        pipes.into_iter().fold(self.len() as u32, u32::max)
    }

    pub fn edges_into(&self, node: Node) -> &[Edge] {
        let end = self.first_edges.get(node + 1).map_or(self.edges.len(), |&end| end as usize);
        &self.edges[self.first_edges[node] as usize..end]
    }

    /// Adds a node, after the fences and the accesses to memory that it must follow.
    pub fn add_node(&mut self, class: Class, Ordering { facts, extent }: Ordering) -> Node {
        let node = self.len();
        self.classes.push(class);
        let is_slow = matches!(class, Class::Global | Class::Texture);
        self.fetches.push(is_slow && facts.writes.is_empty());
        self.first_edges.push(self.edges.len() as u32);
        self.stores.extend(extent.filter(|_| facts.writes == Spaces::GLOBAL).map(|it| (node, it)));
        if facts.is_fence {
            (self.last_fence.unwrap_or(0)..node).for_each(|earlier| self.follow(earlier));
            self.last_fence = Some(node);
            self.spaces = Default::default();
            return node;
        }
        if let Some(fence) = self.last_fence {
            self.follow(fence);
        }
        if (facts.reads | facts.writes).is_empty() {
            return node;
        }
        for space in (facts.reads | facts.writes).iter() {
            let accesses = &mut self.spaces[space.bits().trailing_zeros() as usize];
            let writes = facts.writes.contains(space);
            let is_told_apart = extent.is_some() && space != Spaces::ORDER;
            let sweeps = writes
                && (!is_told_apart || accesses.reads.len() + accesses.writes.len() > MAX_TRACKED);
            let reads = if writes { &accesses.reads[..] } else { &[] };
            let conflicts = accesses.writes.iter().chain(reads);
            let earlier = conflicts
                .filter(|&&(_, other)| sweeps || may_overlap(other, extent))
                .map(|&(other, _)| other);
            let edge = |from: Node| Edge { from: from as u32, latency: 1, is_data: false };
            self.edges.extend(earlier.chain(accesses.last_sweep).map(edge));
            match (sweeps, writes) {
                (true, _) => *accesses = Accesses { last_sweep: Some(node), ..Accesses::default() },
                (false, true) => accesses.writes.push((node, extent)),
                (false, false) => accesses.reads.push((node, extent)),
            }
        }
        node
    }

    /// Keeps the latest node after `earlier`.
    pub fn follow(&mut self, earlier: Node) {
        self.edges.push(Edge { from: earlier as u32, latency: 1, is_data: false });
    }

    /// Has the latest node read a result of `earlier`.
    pub fn depend(&mut self, earlier: Node, latency: u16) {
        self.edges.push(Edge { from: earlier as u32, latency, is_data: true });
    }
}
