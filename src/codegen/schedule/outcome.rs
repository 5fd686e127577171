//! The cost model: what a budget of registers gives a kernel in time, and costs it in occupancy.

use cranelift_entity::SecondaryMap;

use super::{
    by_priority, critical,
    graph::Node,
    list,
    prepare::{PREDICATE_LIMIT, Prepared, peak},
    pressure::{Budget, GENERAL},
};
use crate::{codegen::budget::RegisterPolicy, ir::Block};

/// The part of its estimated time that a kernel must save to be given another budget.
pub const WORTHWHILE_GAIN: f64 = 0.04;
/// A larger budget is tried only if blocks that hold back loads take more than one part in so many
/// of a warp's time.
const HELD_BACK_PARTS: f64 = 3.0;
/// Nor is it tried once the resident warps together give the busiest unit this many times as much
/// work as one warp takes on its own.
const SATURATION: f64 = 2.0;

/// What one budget gives.
pub struct Outcome {
    pub budget: u32,
    pub orders: Vec<Vec<Node>>,
    /// The cycles that one warp takes on its own, with blocks counted by their weights.
    alone: f64,
    /// Those for which it keeps its busiest unit busy.
    busy: f64,
    /// Whether it waits for loads that more registers would let start earlier.
    may_gain: bool,
}

impl Outcome {
    /// That of the least budget, or of a larger one whose earlier loads make up for its occupancy.
    pub fn best(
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
    pub fn time(&self, warps: f64) -> f64 {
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
