//! List scheduling that starts from a good order and pulls instructions forward into its stalls.
//!
//! An instruction may jump only so far ahead of the first unscheduled one: a short way to fill a
//! pipeline, and a long way if it is a load or leads to one. That keeps huge blocks linear, and
//! keeps the registers that early results need for the latencies that matter.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, binary_heap::PeekMut},
};

use strum::EnumCount;

use super::graph::{Graph, Node};
use crate::sass::timing::{Class, Pipe};

/// How far any instruction may jump.
const NEAR: usize = 20;
const SHARED_REACH: usize = 72;
/// How many ready instructions of each kind are considered at each step.
const NEAR_CANDIDATES: usize = 10;
const FAR_CANDIDATES: usize = 6;
const CHAIN_CANDIDATES: usize = 4;
/// How many cycles before its operands arrive a node becomes a candidate.
const LOOKAHEAD: u32 = 4;
const CHAIN_REACH: usize = 400;
/// The shortest stall that is worth the registers of another chain.
const FILLED_STALL: u32 = 2;
/// The most that one latency adds to a chain. Slow loads go early by their own reach.
const MAX_CHAIN_STEP: u16 = 32;

/// What may forbid pulling an instruction forward.
pub trait Constraint {
    /// Whether `node` may go before the unscheduled nodes from `front` on.
    /// It is urgent if a load from global memory waits for it.
    fn allows(&self, front: Node, node: Node, is_urgent: bool) -> bool;

    fn commit(&mut self, front: Node, node: Node);
}

impl Constraint for () {
    fn allows(&self, _: Node, _: Node, _: bool) -> bool {
        true
    }

    fn commit(&mut self, _: Node, _: Node) {}
}

/// How far an instruction of this class may jump.
fn reach(class: Class) -> usize {
    match class {
        Class::Global | Class::Texture => 400,
        Class::Shared => SHARED_REACH,
        _ if class.is_scoreboarded() => 32,
        _ => NEAR,
    }
}

pub struct Schedule {
    /// The nodes in their new order.
    pub order: Vec<Node>,
    /// How long one warp takes on its own.
    pub cycles: u32,
    /// Whether the constraint kept a load from going early.
    pub holds_back_loads: bool,
}

pub fn run(graph: &Graph, constraint: &mut impl Constraint) -> Schedule {
    let count = graph.len();
    let successors = Successors::new(graph);
    let mut reaches = vec![NEAR; count];
    // The cycles from each node to the end of the block, along the longest chain.
    let mut heights = vec![0_u32; count];
    for node in (0..count).rev() {
        for edge in graph.edges_into(node) {
            let from = edge.from as usize;
            heights[from] =
                heights[from].max(heights[node] + u32::from(edge.latency.min(MAX_CHAIN_STEP)));
            // A store has no result to wait for, so it gains nothing by going early.
            let own = if edge.is_data { reach(graph.classes[from]) } else { 0 };
            reaches[from] = reaches[from].max(own).max(reaches[node].saturating_sub(node - from));
        }
    }
    let mut waiting_for: Vec<usize> = (0..count).map(|node| graph.edges_into(node).len()).collect();
    let mut ready: [BTreeSet<u32>; 2] = Default::default();
    let mut by_height = BTreeSet::new();
    let rank = |node: Node| (count > 2 * NEAR).then_some((Reverse(heights[node]), node));
    let kind = |node: Node| usize::from(reaches[node] == NEAR);
    // Nodes whose operands are still on their way stay here, or they would crowd out the candidates.
    let roots = (0..count).filter(|&node| waiting_for[node] == 0);
    let mut in_flight: BinaryHeap<_> = roots.map(|node| Reverse((0, node))).collect();
    let (mut starts, mut pipes, mut cycle) = (vec![0_u32; count], [0_u32; Pipe::COUNT], 0);
    let (mut order, mut holds_back_loads) = (Vec::with_capacity(count), false);
    // The first unscheduled node waits for no other.
    let (mut front, mut is_scheduled, mut horizon) = (0, vec![false; count], 0);
    while front < count {
        horizon = horizon.max(cycle + LOOKAHEAD);
        while let Some(next) = in_flight.peek_mut().filter(|next| next.0.0 <= horizon) {
            let Reverse((_, node)) = PeekMut::pop(next);
            ready[kind(node)].insert(node as u32);
            by_height.extend(rank(node));
        }
        let start =
            |node: Node| cycle.max(starts[node]).max(pipes[graph.classes[node].pipe() as usize]);
        let candidates =
            ready[0].iter().take(FAR_CANDIDATES).chain(ready[1].iter().take(NEAR_CANDIDATES));
        let mut best = (start(front) + 1, front);
        for node in
            candidates.map(|&node| node as usize).filter(|&node| node - front <= reaches[node])
        {
            if start(node) >= best.0 {
                continue;
            }
            if node != front && !constraint.allows(front, node, reaches[node] > SHARED_REACH) {
                holds_back_loads |= reaches[node] >= SHARED_REACH;
                continue;
            }
            best = (start(node), node);
            if best.0 == cycle {
                break;
            }
        }
        if let Some(&Reverse((arrival, _))) =
            in_flight.peek().filter(|next| next.0.0 <= start(best.1))
        {
            horizon = arrival + LOOKAHEAD;
            continue;
        }
        // A stall is filled from another long chain, even one that starts far ahead.
        if start(best.1) >= cycle + FILLED_STALL {
            let mut chains = by_height.iter().take(CHAIN_CANDIDATES);
            let filler = chains.find(|&&(Reverse(height), node)| {
                height >= heights[best.1]
                    && node - front <= CHAIN_REACH
                    && start(node) <= cycle + 1
                    && start(node) < start(best.1)
                    && constraint.allows(front, node, false)
            });
            best.1 = filler.map_or(best.1, |filler| filler.1);
        }
        let (issue, node) = (start(best.1), best.1);
        rank(node).iter().for_each(|rank| _ = by_height.remove(rank));
        constraint.commit(front, node);
        ready[kind(node)].remove(&(node as u32));
        order.push(node);
        is_scheduled[node] = true;
        front += is_scheduled[front..].iter().take_while(|&&is_scheduled| is_scheduled).count();
        let class = graph.classes[node];
        cycle = issue + 1;
        pipes[class.pipe() as usize] = issue + u32::from(class.issue_interval());
        for &(next, latency) in successors.of(node) {
            let next = next as usize;
            starts[next] = starts[next].max(issue + u32::from(latency));
            waiting_for[next] -= 1;
            if waiting_for[next] == 0 {
                in_flight.push(Reverse((starts[next], next)));
            }
        }
    }
    Schedule { order, cycles: cycle, holds_back_loads }
}

/// The edges of a graph by their sources.
pub struct Successors {
    starts: Vec<u32>,
    targets: Vec<(u32, u16)>,
}

impl Successors {
    pub fn new(graph: &Graph) -> Self {
        let edges = || {
            (0..graph.len())
                .flat_map(|node| graph.edges_into(node).iter().map(move |edge| (node, edge)))
        };
        let mut starts = vec![0; graph.len() + 1];
        edges().for_each(|(_, edge)| starts[edge.from as usize] += 1);
        (1..starts.len()).for_each(|node| starts[node] += starts[node - 1]);
        let mut targets = vec![(0, 0); starts[graph.len()] as usize];
        for (node, edge) in edges() {
            let next_free = &mut starts[edge.from as usize];
            *next_free -= 1;
            targets[*next_free as usize] = (node as u32, edge.latency);
        }
        Self { starts, targets }
    }

    pub fn of(&self, node: Node) -> &[(u32, u16)] {
        &self.targets[self.starts[node] as usize..self.starts[node + 1] as usize]
    }
}
