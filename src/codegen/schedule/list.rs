//! List scheduling that starts from a good order and pulls instructions forward into its stalls.
//!
//! An instruction may jump only so far ahead of the first unscheduled one: a short way to fill a
//! pipeline, and a long way if it is a load or leads to one. That keeps huge blocks linear, and
//! keeps the registers that early results need for the latencies that matter.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
};

use strum::EnumCount;
use warpsmith_isa::timing::{Class, Pipe};

use super::{
    graph::{Graph, Node},
    ordered_set::{OrderedSet, Ranking},
};

/// How far any instruction may jump.
const NEAR: usize = 20;
/// How far the instructions of variable latency may jump.
const GLOBAL_REACH: usize = 400;
const SHARED_REACH: usize = 72;
const VARIABLE_LATENCY_REACH: usize = 32;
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
        Class::Global | Class::Texture => GLOBAL_REACH,
        Class::Shared => SHARED_REACH,
        _ if class.has_variable_latency() => VARIABLE_LATENCY_REACH,
        _ => NEAR,
    }
}

#[derive(Clone, Default)]
pub struct Schedule {
    /// The nodes in their new order.
    pub order: Vec<Node>,
    /// How long one warp takes on its own, until its last load has arrived.
    pub cycles: u32,
}

/// What is known of a node, in one place since each step looks at many.
#[derive(Clone, Copy)]
struct State {
    /// The first cycle that its operands allow.
    start: u32,
    /// The cycles from it to the end of the block, along the longest chain.
    height: u32,
    waiting_for: u32,
    reach: u16,
    pipe: Pipe,
    is_scheduled: bool,
}

fn initial_states(graph: &Graph) -> Vec<State> {
    let mut states = Vec::from_iter(graph.classes.iter().enumerate().map(|(node, class)| State {
        start: 0,
        height: 0,
        waiting_for: 0,
        reach: if graph.tail(node) > 0 { GLOBAL_REACH } else { NEAR } as u16,
        pipe: class.pipe(),
        is_scheduled: false,
    }));
    for node in (0..graph.len()).rev() {
        let (later, edges) = (states[node], graph.edges_into(node));
        states[node].waiting_for = edges.len() as u32;
        for edge in edges {
            let (from, state) = (edge.from as usize, &mut states[edge.from as usize]);
            state.height =
                state.height.max(later.height + u32::from(edge.latency.min(MAX_CHAIN_STEP)));
            // A store has no result to wait for, so it gains nothing by going early.
            let own = if edge.is_data { reach(graph.classes[from]) } else { 0 };
            let inherited = usize::from(later.reach).saturating_sub(node - from);
            state.reach = state.reach.max(own.max(inherited) as u16);
        }
    }
    states
}

/// The nodes whose operands have arrived, or are about to.
struct Ready {
    /// Those that may jump far, and the others.
    by_order: [OrderedSet; 2],
    /// It stays empty in a short block.
    by_height: OrderedSet,
    heights: Ranking,
}

impl Ready {
    fn new(states: &[State]) -> Self {
        let ranked = if states.len() > 2 * NEAR { states } else { &[] };
        let heights = Ranking::new(ranked.iter().map(|state| state.height));
        let empty = OrderedSet::new(states.len());
        Self { by_order: [empty.clone(), empty.clone()], by_height: empty, heights }
    }

    /// The node that can `start` first, of those that may go before `front`, or else `front`
    /// itself.
    fn earliest(
        &self,
        states: &[State],
        front: Node,
        cycle: u32,
        start: impl Fn(Node) -> u32,
        constraint: &impl Constraint,
    ) -> Node {
        let (mut best, mut best_start) = (front, start(front) + 1);
        for (set, most) in self.by_order.iter().zip([FAR_CANDIDATES, NEAR_CANDIDATES]) {
            for node in set.iter().take(most) {
                let reach = usize::from(states[node].reach);
                if best_start == cycle || reach == NEAR && node - front > NEAR {
                    break;
                } else if node - front > reach || start(node) >= best_start {
                    continue;
                } else if node == front || constraint.allows(front, node, reach > SHARED_REACH) {
                    (best, best_start) = (node, start(node));
                }
            }
        }
        best
    }

    /// A `suitable` node whose chain is at least as long as that of the `stalled` one, and so may
    /// fill its stall even from far ahead.
    fn longer_chain(
        &self,
        states: &[State],
        stalled: Node,
        suitable: impl Fn(Node) -> bool,
    ) -> Option<Node> {
        let ranks = self.by_height.iter().take(CHAIN_CANDIDATES);
        let mut nodes = ranks.map(|rank| self.heights.nodes[rank] as usize);
        nodes.find(|&node| states[node].height >= states[stalled].height && suitable(node))
    }

    fn update(&mut self, node: Node, state: &State, change: impl Fn(&mut OrderedSet, usize)) {
        change(&mut self.by_order[usize::from(usize::from(state.reach) == NEAR)], node);
        if let Some(&rank) = self.heights.ranks.get(node) {
            change(&mut self.by_height, rank as usize);
        }
    }
}

pub fn run(graph: &Graph, constraint: &mut impl Constraint) -> Schedule {
    let (count, successors) = (graph.len(), graph.successors());
    let mut states = initial_states(graph);
    let mut ready = Ready::new(&states);
    // Nodes whose operands are still on their way stay here, or they would crowd out the
    // candidates.
    let mut in_flight = BinaryHeap::new();
    for (node, state) in states.iter().enumerate().filter(|(_, state)| state.waiting_for == 0) {
        ready.update(node, state, OrderedSet::insert);
    }
    let (mut pipes, mut cycle) = ([0_u32; Pipe::COUNT], 0);
    let mut order = Vec::with_capacity(count);
    let mut end = 0;
    // The first unscheduled node waits for no other.
    let (mut front, mut horizon) = (0, 0);
    while front < count {
        horizon = horizon.max(cycle + LOOKAHEAD);
        while let Some(next) = in_flight
            .peek_mut()
            .filter(|next| matches!(**next, Reverse((start, _)) if start <= horizon))
        {
            let Reverse((_, node)): Reverse<(u32, u32)> = PeekMut::pop(next);
            ready.update(node as usize, &states[node as usize], OrderedSet::insert);
        }
        let start =
            |node: Node| cycle.max(states[node].start).max(pipes[states[node].pipe as usize]);
        let mut node = ready.earliest(&states, front, cycle, start, constraint);
        if let Some(&Reverse((arrival, _))) =
            in_flight.peek().filter(|next| next.0.0 <= start(node))
        {
            horizon = arrival + LOOKAHEAD;
            continue;
        }
        if start(node) >= cycle + FILLED_STALL {
            let is_filler = |other: Node| {
                other - front <= CHAIN_REACH
                    && start(other) <= cycle + 1
                    && start(other) < start(node)
                    && constraint.allows(front, other, false)
            };
            node = ready.longer_chain(&states, node, is_filler).unwrap_or(node);
        }
        let issue = start(node);
        constraint.commit(front, node);
        ready.update(node, &states[node], OrderedSet::remove);
        order.push(node);
        states[node].is_scheduled = true;
        front += states[front..].iter().take_while(|state| state.is_scheduled).count();
        cycle = issue + 1;
        end = end.max(cycle + graph.tail(node));
        pipes[states[node].pipe as usize] = issue + u32::from(graph.cost(node).issue_interval);
        for &(next, latency) in successors.of(node) {
            let state = &mut states[next as usize];
            state.start = state.start.max(issue + u32::from(latency));
            state.waiting_for -= 1;
            match state.waiting_for {
                0 if state.start <= cycle + LOOKAHEAD => {
                    ready.update(next as usize, state, OrderedSet::insert)
                }
                0 => in_flight.push(Reverse((state.start, next))),
                _ => {}
            }
        }
    }
    Schedule { order, cycles: end }
}
