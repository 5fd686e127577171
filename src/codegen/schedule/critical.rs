//! List scheduling by urgency, for the loops that feed the tensor cores and for blocks that stall in
//! their own order.
//!
//! Where few warps run, or barriers keep them in step, they do not hide each other's stalls. A pass
//! from the bottom up finds how late each instruction can issue, given the pipes that it competes
//! for. A pass from the top down then issues the most urgent one that is ready. That keeps the
//! slowest pipe busy, with the work of the others in between.

use std::{array::from_fn, cmp::Reverse};

use rustc_hash::FxHashMap;
use strum::EnumCount;
use warpsmith_isa::timing::{Class, Pipe};

use super::{
    graph::{Graph, Node},
    list::{Constraint, Schedule},
    ordered_set::{OrderedSet, Ranking},
    pressure::{Budget, Counts},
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
        Vec::from_iter((0..graph.len()).map(|node| Cycle::from(graph.cost(node).latency)));
    let (mut pipes, mut issues) = (<[Calendar; Pipe::COUNT]>::default(), Calendar::default());
    for node in (0..graph.len()).rev() {
        let class = graph.classes[node];
        let pipe = &mut pipes[class.pipe() as usize];
        let start =
            (0..graph.cost(node).issue_interval).fold(urgencies[node], |from, _| pipe.take(from));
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
    by_order: OrderedSet,
    /// For each pipe, the ranks of those that need no more registers and of those that do.
    queues: [OrderedSet; 2 * Pipe::COUNT],
    /// The queues that have ever had a node.
    in_use: OrderedSet,
    queue_of: Vec<usize>,
    urgencies: Vec<Cycle>,
    ranking: Ranking,
}

impl Ready {
    fn new(graph: &Graph) -> Self {
        let (count, urgencies) = (graph.len(), urgencies(graph));
        Self {
            by_order: OrderedSet::new(count),
            queues: from_fn(|_| OrderedSet::new(count)),
            in_use: OrderedSet::new(2 * Pipe::COUNT),
            queue_of: vec![0; count],
            ranking: Ranking::new(urgencies.iter().copied()),
            urgencies,
        }
    }

    fn insert(&mut self, node: Node, graph: &Graph, budget: &Budget) {
        self.queue_of[node] =
            2 * graph.classes[node].pipe() as usize + usize::from(budget.grows(node));
        self.queues[self.queue_of[node]].insert(self.ranking.ranks[node] as usize);
        self.in_use.insert(self.queue_of[node]);
        self.by_order.insert(node);
    }

    fn remove(&mut self, node: Node) {
        self.queues[self.queue_of[node]].remove(self.ranking.ranks[node] as usize);
        self.by_order.remove(node);
    }

    /// The most urgent first.
    fn queued(&self, queue: usize) -> impl Iterator<Item = Node> {
        self.queues[queue].iter().map(|rank| self.ranking.nodes[rank] as usize)
    }

    /// The node that can start first, and of those the most urgent. `arrivals` says when its
    /// operands allow that, and `pipes` when each pipe does.
    fn choose(
        &self,
        front: Node,
        budget: &Budget,
        arrivals: &[Cycle],
        pipes: [Cycle; Pipe::COUNT],
    ) -> Node {
        let heads = self.in_use.iter().filter_map(|queue| self.queued(queue).next());
        let due =
            heads.map(|head| self.urgencies[head]).max().unwrap_or(0).saturating_sub(SPARE_CYCLES);
        let rank = |node: Node| {
            (
                arrivals[node].max(pipes[self.queue_of[node] / 2]),
                Reverse(self.urgencies[node]),
                node,
            )
        };
        let better = |best, node: Node| {
            let is_due = self.urgencies[node] >= due || node - front <= NEAR;
            let reserve = if is_due { [0; 3] } else { RESERVE };
            let wins = rank(node) < best
                && node - front <= REACH
                && budget.allows_leaving(front, node, reserve);
            if wins { rank(node) } else { best }
        };
        // When registers are short, only those near the front are allowed.
        let mut best = self.by_order.iter().take(2 * CANDIDATES).fold(rank(front), better);
        for queue in self.in_use.iter() {
            for node in self.queued(queue).take(CANDIDATES) {
                // The rest of the queue is less urgent, and waits for the same pipe.
                if (pipes[queue / 2], Reverse(self.urgencies[node]), node) >= best {
                    break;
                }
                best = better(best, node);
            }
        }
        best.2
    }
}

/// A block that only starts `wgmma`s has nothing to interleave.
pub fn feeds_tensor_cores(graph: &Graph) -> bool {
    let mut mmas = graph.classes.iter().filter(|class| class.pipe() == Pipe::Tensor);
    mmas.next()
        .is_some_and(|&class| class != Class::MatrixAsync || graph.classes.contains(&Class::Float))
}

/// The nodes in their new order, and the cycles that one warp takes for them.
pub fn run(graph: &Graph, budget: &mut Budget) -> Schedule {
    let (count, successors) = (graph.len(), graph.successors());
    let mut ready = Ready::new(graph);
    let mut waiting_for = Vec::from_iter((0..count).map(|node| graph.edges_into(node).len()));
    for node in (0..count).filter(|&node| waiting_for[node] == 0) {
        ready.insert(node, graph, budget);
    }
    let (mut starts, mut pipes, mut cycle) = (vec![0; count], [0; Pipe::COUNT], 0);
    let (mut order, mut end) = (Vec::with_capacity(count), 0);
    while let Some(front) = { ready.by_order.iter().next() } {
        let node = ready.choose(front, budget, &starts, pipes.map(|free: Cycle| free.max(cycle)));
        let class = graph.classes[node];
        let issue = starts[node].max(pipes[class.pipe() as usize]).max(cycle);
        budget.commit(front, node);
        ready.remove(node);
        order.push(node);
        cycle = issue + 1;
        end = end.max(cycle + graph.tail(node));
        pipes[class.pipe() as usize] = issue + Cycle::from(graph.cost(node).issue_interval);
        for &(next, latency) in successors.of(node) {
            let next = next as usize;
            starts[next] = Cycle::max(starts[next], issue + Cycle::from(latency));
            waiting_for[next] -= 1;
            if waiting_for[next] == 0 {
                ready.insert(next, graph, budget);
            }
        }
    }
    Schedule { order, cycles: end }
}
