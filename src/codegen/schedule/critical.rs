//! List scheduling by urgency, for the loops that feed the tensor cores.
//!
//! Few warps run such a loop, and barriers keep them in step, so they do not hide each other's
//! stalls. A pass from the bottom up finds how late each instruction can issue, given the pipes
//! that it competes for. A pass from the top down then issues the most urgent one that is ready.
//! That keeps the slowest pipe busy, with the work of the others in between.

use std::{cmp::Reverse, collections::BTreeSet};

use rustc_hash::FxHashMap;
use strum::EnumCount;

use super::{
    graph::{Graph, Node},
    list::{Constraint, Successors},
    pressure::{Budget, Counts},
};
use crate::{
    ir::Function,
    sass::timing::{Class, Pipe},
};

/// How many of the ready instructions in each queue are considered at each step.
const CANDIDATES: usize = 6;
/// How far an instruction may jump, which keeps huge blocks linear.
const REACH: usize = 512;
/// An instruction that jumps further than this, with more cycles to spare than this, leaves some
/// registers to the urgent ones.
const NEAR: usize = 12;
const SPARE_CYCLES: u32 = 100;
const RESERVE: Counts = [8, 8, 2];

type Cycle = u32;

/// The cycles in which something is taken.
#[derive(Default)]
struct Calendar {
    /// For a taken cycle, a later one with no free cycle in between.
    later: FxHashMap<Cycle, Cycle>,
}

impl Calendar {
    /// Takes the first free cycle from `earliest` on.
    fn take(&mut self, earliest: Cycle) -> Cycle {
        let mut free = earliest;
        while let Some(&next) = self.later.get(&free) {
            free = next;
        }
        let mut passed = Some(earliest);
        while let Some(cycle) = passed {
            passed = self.later.insert(cycle, free + 1);
        }
        free
    }
}

/// For each node, how long before the end of the block it must issue.
fn urgencies(graph: &Graph) -> Vec<Cycle> {
    let mut urgencies =
        Vec::from_iter(graph.classes.iter().map(|class| Cycle::from(class.typical_latency())));
    let (mut pipes, mut issues) = (<[Calendar; Pipe::COUNT]>::default(), Calendar::default());
    for node in (0..graph.len()).rev() {
        let class = graph.classes[node];
        let pipe = &mut pipes[class.pipe() as usize];
        let start = (0..class.issue_interval()).fold(urgencies[node], |from, _| pipe.take(from));
        urgencies[node] = issues.take(start);
        for edge in graph.edges_into(node) {
            let from = edge.from as usize;
            urgencies[from] = urgencies[from].max(urgencies[node] + Cycle::from(edge.latency));
        }
    }
    urgencies
}

/// The nodes whose predecessors have all been scheduled.
struct Ready {
    by_order: BTreeSet<Node>,
    /// For each pipe, those that need no more registers and those that do, the most urgent first.
    queues: [BTreeSet<(Reverse<Cycle>, Node)>; 2 * Pipe::COUNT],
    queue_of: Vec<usize>,
    urgencies: Vec<Cycle>,
}

impl Ready {
    fn insert(&mut self, node: Node, graph: &Graph, budget: &Budget) {
        self.queue_of[node] =
            2 * graph.classes[node].pipe() as usize + usize::from(budget.grows(node));
        self.queues[self.queue_of[node]].insert((Reverse(self.urgencies[node]), node));
        self.by_order.insert(node);
    }

    fn remove(&mut self, node: Node) {
        self.queues[self.queue_of[node]].remove(&(Reverse(self.urgencies[node]), node));
        self.by_order.remove(&node);
    }

    /// The node that can `start` first, and of those the most urgent.
    fn choose(&self, front: Node, budget: &Budget, start: impl Fn(Node) -> Cycle) -> Node {
        let heads = self.queues.iter().filter_map(|queue| Some(queue.first()?.0.0));
        let due = heads.max().unwrap_or(0).saturating_sub(SPARE_CYCLES);
        let mut best = (start(front), Reverse(self.urgencies[front]), front);
        // When registers are short, only those near the front are allowed.
        let urgent = self.queues.iter().flat_map(|queue| queue.iter().take(CANDIDATES));
        for node in
            urgent.map(|entry| entry.1).chain(self.by_order.iter().copied().take(2 * CANDIDATES))
        {
            let urgency = Reverse(self.urgencies[node]);
            let rank = (start(node), urgency, node);
            let is_due = urgency.0 >= due || node - front <= NEAR;
            let reserve = if is_due { [0; 3] } else { RESERVE };
            if rank < best && node - front <= REACH && budget.allows_leaving(front, node, reserve) {
                best = rank;
            }
        }
        best.2
    }
}

pub fn uses_tensor_cores(function: &Function) -> bool {
    let mut machines = function.layout().filter_map(|(_, inst)| function[inst].machine());
    machines.any(|machine| Class::of(machine.opcode, machine.modifiers).pipe() == Pipe::Tensor)
}

/// A block that only starts warpgroup products has nothing to interleave.
pub fn suits(graph: &Graph) -> bool {
    let mut products = graph.classes.iter().filter(|class| class.pipe() == Pipe::Tensor);
    products
        .next()
        .is_some_and(|&class| class != Class::MatrixAsync || graph.classes.contains(&Class::Float))
}

/// The nodes in their new order, and the cycles that one warp takes for them.
pub fn run(graph: &Graph, budget: &mut Budget) -> (Vec<Node>, Cycle) {
    let (count, successors) = (graph.len(), Successors::new(graph));
    let mut ready = Ready {
        by_order: BTreeSet::new(),
        queues: Default::default(),
        queue_of: vec![0; count],
        urgencies: urgencies(graph),
    };
    let mut waiting_for = Vec::from_iter((0..count).map(|node| graph.edges_into(node).len()));
    for node in (0..count).filter(|&node| waiting_for[node] == 0) {
        ready.insert(node, graph, budget);
    }
    let (mut starts, mut pipes, mut cycle) = (vec![0; count], [0; Pipe::COUNT], 0);
    let mut order = Vec::with_capacity(count);
    while let Some(&front) = ready.by_order.first() {
        let start =
            |node: Node| starts[node].max(pipes[graph.classes[node].pipe() as usize]).max(cycle);
        let node = ready.choose(front, budget, start);
        let (issue, class) = (start(node), graph.classes[node]);
        budget.commit(front, node);
        ready.remove(node);
        order.push(node);
        cycle = issue + 1;
        pipes[class.pipe() as usize] = issue + Cycle::from(class.issue_interval());
        for &(next, latency) in successors.of(node) {
            let next = next as usize;
            starts[next] = Cycle::max(starts[next], issue + Cycle::from(latency));
            waiting_for[next] -= 1;
            if waiting_for[next] == 0 {
                ready.insert(next, graph, budget);
            }
        }
    }
    (order, cycle)
}
