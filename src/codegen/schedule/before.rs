//! The `schedule` pass: list scheduling before allocation, within a register budget that it
//! chooses.
//!
//! Each block first gets an order that needs few registers. A cost model then picks the kernel's
//! budget, rematerializing values if that avoids spills or gains occupancy, and the list scheduler
//! hides as much latency as the budget pays for.
//!
//! It needs legalized SSA. It leaves each block in its new order, and the budget for allocation to
//! aim at. Only rematerialization moves work between blocks.

use cranelift_entity::SecondaryMap;
use warpsmith_isa::timing::{Class, Estimates, Read};

use super::{
    by_priority, critical,
    flights::FlightOrder,
    graph::{Graph, Node, Ordering},
    greedy::{self, Greed},
    list,
    pressure::{Budget, Counts, GENERAL, PREDICATE, UNIFORM, Usage},
    rematerialize::{Effort, rematerialize, within},
};
use crate::{
    codegen::budget::RegisterPolicy,
    ir::{Block, Function, Inst, Liveness, Op, Role, Value},
    opt,
};

/// Below this many registers occupancy is full, so no order is worth looking for.
const ALWAYS_AFFORDABLE: i16 = 24;
/// The registers that a block must save to be given an order that owes nothing to its own.
const MIN_RELIEF: i16 = 4;
/// How many uniform registers and predicates a schedule may keep live.
const UNIFORM_LIMIT: i16 = 48;
const PREDICATE_LIMIT: i16 = 6;
/// How many uniform registers a subwarp may write. Each is lost to the lasting values everywhere.
const SCRATCH_LIMIT: i16 = 12;
/// What a predicate that does not fit counts for, in general registers.
const SPILLED_PREDICATE_COST: i16 = 2;

/// The part of its estimated time that a kernel must save to be given another budget.
const WORTHWHILE_GAIN: f64 = 0.04;
/// A larger budget is tried only if blocks that hold back loads take more than one part in so many
/// of a warp's time.
const HELD_BACK_PARTS: f64 = 3.0;
/// Nor is it tried once the resident warps together give the busiest unit this many times as much
/// work as one warp takes on its own.
const SATURATION: f64 = 2.0;
/// How many steps of occupancy rematerialization may aim to gain.
const MAX_OCCUPANCY_STEPS: usize = 2;
/// The cycles for which a rematerialized instruction takes its pipe.
const REMATERIALIZATION_CYCLES: f64 = 2.0;

/// Schedules every block, and gives the number of general registers that it aimed at.
pub fn schedule(function: &mut Function, policy: &RegisterPolicy) -> u32 {
    let weights = weights(function);
    let mut scheduler = Scheduler::new(function, policy);
    let (mut blocks, mut best) = scheduler.plan(&weights, policy);
    for reach in [Reach::AcrossBlocks, Reach::WithinBlocks] {
        if scheduler.rematerialize(&blocks, &weights, policy, &best, reach) {
            scheduler = Scheduler::new(function, policy);
            (blocks, best) = scheduler.plan(&weights, policy);
        }
    }
    for (prepared, order) in blocks.iter().zip(&best.orders) {
        scheduler.reorder(prepared.block, order);
    }
    best.budget
}

fn weights(function: &Function) -> SecondaryMap<Block, u32> {
    let loops = function.loops();
    let mut weights = SecondaryMap::new();
    function.order.iter().for_each(|&block| weights[block] = loops.weight(function, block));
    weights
}

fn peak(blocks: &[Prepared]) -> u32 {
    blocks.iter().map(Prepared::need).max().unwrap_or(0) as u32
}

#[derive(Clone, Copy)]
enum Reach {
    AcrossBlocks,
    WithinBlocks,
}

/// What one budget gives.
struct Outcome {
    budget: u32,
    orders: Vec<Vec<Node>>,
    /// The cycles that one warp takes on its own, with blocks counted by their weights.
    alone: f64,
    /// Those for which it keeps its busiest unit busy.
    busy: f64,
    /// Whether it waits for loads that more registers would let start earlier.
    may_gain: bool,
}

impl Outcome {
    /// That of the least budget, or of a larger one whose earlier loads make up for its occupancy.
    fn best(
        blocks: &[Prepared],
        weights: &SecondaryMap<Block, u32>,
        policy: &RegisterPolicy,
    ) -> Self {
        let mut best = Self::new(blocks, weights, policy, policy.budget(peak(blocks)));
        while best.may_gain && best.budget < policy.usable() {
            let roomier = Self::new(blocks, weights, policy, policy.budget(best.budget));
            let [old, new] = [&best, &roomier].map(|one| one.time(policy.warps(one.budget)));
            if new > old * (1.0 - WORTHWHILE_GAIN) {
                break;
            }
            best = roomier;
        }
        best
    }

    /// A scheduler's cycles for each of its `warps`. They fill in for each other, never perfectly.
    fn time(&self, warps: f64) -> f64 {
        libm::hypot(self.alone / warps, self.busy)
    }

    fn new(
        blocks: &[Prepared],
        weights: &SecondaryMap<Block, u32>,
        policy: &RegisterPolicy,
        budget: u32,
    ) -> Self {
        let (mut alone, mut busy, mut held_back) = (0.0, 0.0, 0.0);
        let mut orders = Vec::with_capacity(blocks.len());
        for Prepared { block, graph, usage, withheld, uniform_limit, .. } in blocks {
            if graph.len() < 2 {
                orders.push(Vec::new());
                continue;
            }
            let limits =
                [policy.schedulable(budget - withheld) as i16, *uniform_limit, PREDICATE_LIMIT];
            let slack = (budget - withheld) as i16 - limits[GENERAL];
            let registers = &mut Budget::new(usage, limits, slack);
            let mut schedule = match &policy.heuristics.priority {
                Some(priority) => by_priority::run(graph, registers, priority),
                None => list::run(graph, registers),
            };
            if policy.heuristics.priority.is_none() && critical::suits(graph) {
                let (order, cycles) = critical::run(graph, &mut Budget::new(usage, limits, slack));
                if cycles < schedule.cycles {
                    (schedule.order, schedule.cycles) = (order, cycles);
                }
            }
            let weighted = |cycles: u32| f64::from(cycles) * f64::from(weights[*block]);
            alone += weighted(schedule.cycles);
            busy += weighted(graph.busiest_unit());
            held_back += if schedule.holds_back_loads { weighted(schedule.cycles) } else { 0.0 };
            orders.push(schedule.order);
        }
        let may_gain =
            HELD_BACK_PARTS * held_back > alone && SATURATION * alone > busy * policy.warps(budget);
        Self { budget, orders, alone, busy, may_gain }
    }
}

/// A predicate that does not fit takes a general register, and instructions to get there and back.
fn cost(peak: Counts) -> i16 {
    let spilled_predicates = (peak[PREDICATE] - PREDICATE_LIMIT - 1).max(0);
    peak[GENERAL].saturating_add(spilled_predicates.saturating_mul(SPILLED_PREDICATE_COST))
}

struct Prepared {
    block: Block,
    withheld: u32,
    uniform_limit: i16,
    graph: Graph,
    usage: Usage,
    peak: Counts,
}

impl Prepared {
    /// The general registers that the kernel must have for this block.
    fn need(&self) -> i16 {
        self.peak[GENERAL] + self.withheld as i16
    }
}

struct Scheduler<'f> {
    function: &'f mut Function,
    estimates: &'static Estimates,
    liveness: Liveness,
    numbers: SecondaryMap<Value, Option<u32>>,
    /// The block and node that define each value.
    writers: SecondaryMap<Value, Option<(Block, u32)>>,
}

impl<'f> Scheduler<'f> {
    fn new(function: &'f mut Function, policy: &RegisterPolicy) -> Self {
        Self {
            estimates: policy.target.generation.estimates(),
            liveness: Liveness::new(function, |_| true),
            numbers: function.value_map(None),
            writers: function.value_map(None),
            function,
        }
    }

    /// Gives each block the order to start from, and finds the budget.
    fn plan(
        &mut self,
        weights: &SecondaryMap<Block, u32>,
        policy: &RegisterPolicy,
    ) -> (Vec<Prepared>, Outcome) {
        let order = self.function.order.clone().into_iter();
        let mut blocks =
            Vec::from_iter(order.map(|block| self.relieve(block, policy.usable() as i16)));
        let (usual, usual_peak) = (Outcome::best(&blocks, weights, policy), peak(&blocks));
        let replaced = self.rebuild_fullest(&mut blocks, policy);
        let spills = usual_peak >= policy.usable();
        if !replaced.is_empty()
            && (spills || policy.budget(peak(&blocks)) < policy.budget(usual_peak))
        {
            let rebuilt = Outcome::best(&blocks, weights, policy);
            let [old, new] = [&usual, &rebuilt].map(|one| one.time(policy.warps(one.budget)));
            if spills || new < old * (1.0 - WORTHWHILE_GAIN) {
                return (blocks, rebuilt);
            }
        }
        for (index, prepared, insts) in replaced {
            self.function[prepared.block].insts = insts;
            blocks[index] = prepared;
        }
        (blocks, usual)
    }

    /// Orders the blocks that set the kernel's need afresh, where that lowers it. Gives the index of
    /// each, and what it was.
    fn rebuild_fullest(
        &mut self,
        blocks: &mut [Prepared],
        policy: &RegisterPolicy,
    ) -> Vec<(usize, Prepared, Vec<Inst>)> {
        let mut fullest = Vec::from_iter(0..blocks.len());
        fullest.sort_by_key(|&index| std::cmp::Reverse(blocks[index].need()));
        let (mut floor, mut replaced, limit) =
            (ALWAYS_AFFORDABLE, Vec::new(), policy.usable() as i16);
        for index in fullest {
            let Prepared { block, ref graph, ref usage, peak, withheld, .. } = blocks[index];
            if blocks[index].need() <= floor.min(limit - 1) {
                break;
            }
            let mut best = (cost(peak) - MIN_RELIEF, None);
            for sinks_loads in [false, true] {
                let spills = best.0 + MIN_RELIEF + withheld as i16 >= limit;
                if best.0 > usage.least_peak() && (spills || !sinks_loads) {
                    for greed in [Greed::Cheapest, Greed::Deepest] {
                        let order = greedy::order(usage, graph, greed, sinks_loads);
                        let cost = cost(usage.peak_in(&order));
                        if cost <= best.0 {
                            best = (cost - 1, Some(order));
                        }
                    }
                }
            }
            if let Some(order) = best.1 {
                let insts = self.function[block].insts.clone();
                self.reorder(block, &order);
                replaced.push((
                    index,
                    std::mem::replace(&mut blocks[index], self.prepare(block)),
                    insts,
                ));
            }
            floor = floor.max(blocks[index].need());
        }
        replaced
    }

    /// Rematerializes cheap values if that avoids spills or gains occupancy, and says whether it
    /// did.
    fn rematerialize(
        &mut self,
        blocks: &[Prepared],
        weights: &SecondaryMap<Block, u32>,
        policy: &RegisterPolicy,
        outcome: &Outcome,
        reach: Reach,
    ) -> bool {
        let mut goals = Vec::new();
        if peak(blocks) >= policy.usable() {
            goals.push((policy.usable(), Effort::Any));
        } else if outcome.budget == policy.budget(peak(blocks)) {
            let to_beat = outcome.time(policy.warps(outcome.budget)) * (1.0 - WORTHWHILE_GAIN);
            let lower = |&budget: &u32| policy.step_down(budget);
            for budget in
                std::iter::successors(lower(&outcome.budget), lower).take(MAX_OCCUPANCY_STEPS)
            {
                let allowance =
                    (to_beat - outcome.time(policy.warps(budget))) / REMATERIALIZATION_CYCLES;
                if allowance > 0.0 {
                    goals.push((budget, Effort::Within(allowance as u64)));
                }
            }
        }
        goals.into_iter().rev().any(|(budget, effort)| {
            let room = policy.schedulable(budget) as i16;
            let crowded = blocks.iter().filter(|one| one.need() > room);
            match reach {
                Reach::AcrossBlocks => {
                    let excess = crowded.map(|one| (one.block, one.need() - room)).collect();
                    blocks.len() > 1
                        && rematerialize(self.function, &self.liveness, weights, excess, effort)
                }
                Reach::WithinBlocks => {
                    self.rematerialize_within(&Vec::from_iter(crowded), weights, room, effort)
                }
            }
        })
    }

    fn rematerialize_within(
        &mut self,
        crowded: &[&Prepared],
        weights: &SecondaryMap<Block, u32>,
        room: i16,
        effort: Effort,
    ) -> bool {
        let (mut plans, mut total) = (Vec::new(), 0);
        for &Prepared { block, usage, withheld, .. } in crowded {
            let room = room - *withheld as i16;
            if effort != Effort::Any && usage.least_peak() > room {
                return false;
            }
            let plan = within::Plan::new(
                self.function,
                &self.liveness,
                *block,
                &usage.counts_of(GENERAL),
                room,
            );
            total += plan.cost() * u64::from(weights[*block]);
            if matches!(effort, Effort::Within(allowance) if !plan.suffices || total > allowance) {
                return false;
            }
            plans.push(plan);
        }
        if total > 0 {
            plans.into_iter().for_each(|plan| plan.apply(self.function));
            opt::remove_dead_code(self.function);
        }
        total > 0
    }

    /// Moves what replaces a phi's value below the last reader of that value, so that the two can
    /// share a register. Says whether anything moved.
    fn delay_replacements(&mut self, block: Block) -> bool {
        let (function, replaced) = (&*self.function, self.replaced_phis(block));
        if replaced.is_empty() {
            return false;
        }
        let body = function.body(block);
        // The first and the last reader of each value that a phi takes or gives.
        let mut readers = rustc_hash::FxHashMap::from_iter(
            replaced.iter().flat_map(|(&incoming, &phi)| [(incoming, None), (phi, None)]),
        );
        for (node, &inst) in body.iter().enumerate() {
            for value in function[inst].uses() {
                if let Some(ends) = readers.get_mut(&value) {
                    let first = ends.map_or(node, |(first, _)| first);
                    *ends = Some((first, node));
                }
            }
        }
        // A node that stays has the key `2 * node`, so an odd key falls just after one.
        let delayed = |node: Node| {
            let instruction = &function[body[node]];
            let [result] = instruction.results[..] else { return None };
            let last = readers[replaced.get(&result)?]?.1;
            let is_free = instruction.facts().is_pure()
                && instruction.uses().all(|value| function[value].fixed.is_none());
            (is_free && node < last && readers[&result].is_none_or(|own| own.0 > last))
                .then_some(2 * last + 1)
        };
        let mut order: Vec<Node> = (0..body.len()).collect();
        order.sort_by_cached_key(|&node| delayed(node).unwrap_or(2 * node));
        self.reorder(block, &order);
        !order.is_sorted()
    }

    /// Gives the block the order that needs the fewest registers, if that is worth having.
    fn relieve(&mut self, block: Block, limit: i16) -> Prepared {
        if self.delay_replacements(block) {
            // What has moved may now be the last reader of another phi.
            self.delay_replacements(block);
        }
        let mut best = self.prepare(block);
        if best.peak[PREDICATE] > PREDICATE_LIMIT {
            let order = best.usage.sunk_order(&best.graph, PREDICATE, false);
            if best.usage.peak_in(&order)[PREDICATE] < best.peak[PREDICATE] {
                self.reorder(block, &order);
                best = self.prepare(block);
            }
        }
        // Loads from global memory keep their lead unless the alternative is to spill.
        for (sinks_loads, affordable) in [(false, ALWAYS_AFFORDABLE), (true, limit)] {
            if best.peak[GENERAL] > affordable {
                let (graph, usage) = (&best.graph, &best.usage);
                let orders = [
                    usage.sunk_order(graph, GENERAL, sinks_loads),
                    usage.demand_order(graph, sinks_loads),
                ];
                let peaks = orders.each_ref().map(|order| cost(usage.peak_in(order)));
                let choice = usize::from(peaks[1] < peaks[0]);
                if peaks[choice] < cost(best.peak) {
                    self.reorder(block, &orders[choice]);
                    best = self.prepare(block);
                }
            }
        }
        best
    }

    fn prepare(&mut self, block: Block) -> Prepared {
        let graph = self.graph(block);
        let usage = Usage::new(
            self.function,
            &self.liveness,
            block,
            self.function.body(block),
            &mut self.numbers,
        );
        Prepared {
            block,
            withheld: self.function[block].withheld,
            uniform_limit: match self.function[block].is_converged {
                true => UNIFORM_LIMIT,
                false => usage.on_entry()[UNIFORM] + SCRATCH_LIMIT,
            },
            peak: usage.peak(),
            graph,
            usage,
        }
    }

    fn reorder(&mut self, block: Block, order: &[Node]) {
        let (body, first) = (self.function.body(block).to_vec(), self.function.phi_count(block));
        let places = self.function[block].insts[first..].iter_mut();
        places.zip(order).for_each(|(place, &node)| *place = body[node]);
    }

    fn graph(&mut self, block: Block) -> Graph {
        let function = &*self.function;
        let body = function.body(block);
        let mut graph = Graph::new(self.estimates, body.len());
        let replaced = self.replaced_phis(block);
        let mut readers = rustc_hash::FxHashMap::<Value, Vec<Node>>::from_iter(
            replaced.values().map(|&phi| (phi, Vec::new())),
        );
        let mut holders = rustc_hash::FxHashMap::<_, Vec<Node>>::default();
        let mut flights = FlightOrder::of(function, block);
        for &inst in body {
            let instruction = &function[inst];
            let class = class_of(function, inst);
            let ordering =
                if function[block].is_converged { Ordering::when_converged } else { Ordering::of };
            let node = graph.add_node(class, ordering(instruction));
            if let Some(flights) = &mut flights {
                flights.order(instruction, &mut graph);
            }
            // A value that replaces another in its register waits for the other's readers.
            for phi in instruction.results.iter().filter_map(|result| replaced.get(result)) {
                readers[phi].iter().for_each(|&reader| graph.follow(reader));
            }
            // So does one that is fixed to the register of another.
            let fixed =
                |value: Value| function[value].fixed.map(|index| (function[value].file(), index));
            for register in instruction.results.iter().copied().filter_map(fixed) {
                for holder in holders.insert(register, vec![node]).unwrap_or_default() {
                    graph.follow(holder);
                }
            }
            for register in instruction.uses().filter_map(fixed) {
                holders.entry(register).or_default().push(node);
            }
            for operand in &instruction.operands {
                let Some(value) = operand.value() else { continue };
                if let Some(readers) = readers.get_mut(&value) {
                    readers.push(node);
                }
                if let Some((_, writer)) = self.writers[value].filter(|writer| writer.0 == block) {
                    let source = graph.classes[writer as usize];
                    let read = if operand.role == Role::Guard { Read::Guard } else { Read::Data };
                    let latency = match function[value].file() {
                        // Asynchronous operations queue up behind each other.
                        _ if source == Class::MatrixAsync && class != Class::WarpgroupWait => 1,
                        Some(file) => self.estimates.latency(source, file, class, read),
                        None => self.estimates.cost(source).latency,
                    };
                    graph.depend(writer as usize, latency);
                }
            }
            for &result in &instruction.results {
                self.writers[result] = Some((block, node as u32));
            }
        }
        graph
    }

    /// For each value that goes from the block into a phi, the result of that phi.
    fn replaced_phis(&self, block: Block) -> rustc_hash::FxHashMap<Value, Value> {
        let function = &*self.function;
        let mut replaced = rustc_hash::FxHashMap::default();
        for &next in function[block].successors.iter().filter(|&&next| function.phi_count(next) > 0)
        {
            let edge = function.edge_index(block, next);
            for phi in function.phis(next).iter().map(|&phi| &function[phi]) {
                replaced
                    .extend(phi.operands[edge].value().map(|incoming| (incoming, phi.results[0])));
            }
        }
        replaced
    }
}

fn class_of(function: &Function, inst: Inst) -> Class {
    match function[inst].op {
        Op::Machine(machine) => machine.class(),
        _ => Class::Alu,
    }
}
