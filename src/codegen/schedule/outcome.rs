//! The cost model: what a budget of registers gives a kernel in time, and costs it in occupancy.

use cranelift_entity::SecondaryMap;

use super::{
    by_priority, critical,
    list::{self, Schedule},
    prepare::{Prepared, peak},
    pressure::Budget,
    variation::Style,
};
use crate::{codegen::budget::RegisterPolicy, ir::Block};

/// The part of its estimated time that a kernel must save to be given another budget.
pub const WORTHWHILE_GAIN: f64 = 0.04;
/// A block is also scheduled by urgency if it has this many instructions, and its usual order takes
/// this many times as long as its busiest unit does.
const URGENCY_LENGTH: usize = 40;
const URGENCY_STALLS: f64 = 1.2;
/// That order keeps less of the program's own, so it must save this part of the block's cycles.
const URGENCY_GAIN: f64 = 0.07;

/// A function's blocks, ready to be scheduled within any budget.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub blocks: &'a [Prepared],
    pub weights: &'a SecondaryMap<Block, u32>,
    pub policy: &'a RegisterPolicy<'a>,
}

/// What one budget gives.
#[derive(Clone)]
pub struct Outcome {
    pub budget: u32,
    pub blocks: Vec<Scheduled>,
    /// The cycles that one warp takes on its own, with blocks counted by their weights.
    alone: f64,
    /// Those for which it keeps its busiest unit busy.
    busy: f64,
    /// Those for which it stalls in blocks that ran short of registers.
    avoidable: f64,
}

#[derive(Clone, Default)]
pub struct Scheduled {
    pub schedule: Schedule,
    /// Whether more registers could give another order.
    has_run_short: bool,
}

impl Model<'_> {
    /// The outcome of the least budget, or of a larger one whose fewer stalls make up for its
    /// occupancy.
    pub fn best(self) -> Outcome {
        let policy = self.policy;
        let mut best = self.outcome(policy.budget(peak(self.blocks)), None);
        let may_win = |budget: u32, alone: f64, best: &Outcome| {
            time(alone, best.busy, policy.warps(budget)) <= best.to_beat(policy)
        };
        let next = |&budget: &u32| (budget < policy.usable()).then(|| policy.budget(budget));
        if !next(&best.budget).is_some_and(|it| may_win(it, best.least_alone(), &best)) {
            return best;
        }
        // No budget does better than the largest, which so tells when to stop looking.
        let roomiest = self.outcome(policy.usable(), Some(&best));
        for budget in std::iter::successors(next(&best.budget), next) {
            if !may_win(budget, roomiest.alone, &best) {
                break;
            }
            let outcome = match budget < roomiest.budget {
                true => self.outcome(budget, Some(&best)),
                false => roomiest.clone(),
            };
            if may_win(budget, outcome.alone, &best) {
                best = outcome;
            }
        }
        best
    }

    /// The blocks that had room enough in a `smaller` budget keep their orders.
    pub fn outcome(self, budget: u32, smaller: Option<&Outcome>) -> Outcome {
        let blocks = Vec::with_capacity(self.blocks.len());
        let mut outcome = Outcome { budget, blocks, alone: 0.0, busy: 0.0, avoidable: 0.0 };
        for (index, prepared) in self.blocks.iter().enumerate() {
            let scheduled = match smaller.map(|it| &it.blocks[index]) {
                Some(old) if !old.has_run_short => old.clone(),
                _ => self.schedule(prepared, budget),
            };
            let (weight, cycles) = (self.weights[prepared.block], scheduled.schedule.cycles);
            let weighted = |cycles: u32| f64::from(cycles) * f64::from(weight);
            outcome.alone += weighted(cycles);
            outcome.busy += weighted(prepared.busy);
            if scheduled.has_run_short {
                outcome.avoidable += weighted(cycles.saturating_sub(prepared.busy));
            }
            outcome.blocks.push(scheduled);
        }
        outcome
    }

    /// The better of the two schedulers' orders.
    fn schedule(self, prepared: &Prepared, budget: u32) -> Scheduled {
        let (graph, policy) = (&prepared.graph, self.policy);
        if graph.len() < 2 {
            return Scheduled::default();
        }
        let run = |scheduler: &dyn Fn(&mut Budget) -> Schedule| {
            let mut registers = prepared.budget(policy, budget);
            let schedule = scheduler(&mut registers);
            Scheduled { schedule, has_run_short: registers.has_run_short() }
        };
        let in_order = || run(&|registers| list::run(graph, registers));
        let by_urgency = || run(&|registers| critical::run(graph, registers));
        let usual = match (&policy.heuristics.priority, policy.variation.style()) {
            (Some(priority), _) => return run(&|it| by_priority::run(graph, it, priority)),
            (_, Some(Style::InOrder)) => return in_order(),
            (_, Some(Style::ByUrgency)) => return by_urgency(),
            (None, None) => in_order(),
        };
        let cycles = f64::from(usual.schedule.cycles);
        let stalls = cycles > f64::from(prepared.busy) * URGENCY_STALLS;
        let to_beat = if critical::feeds_tensor_cores(graph) {
            cycles
        } else if stalls && graph.len() >= URGENCY_LENGTH {
            cycles * (1.0 - URGENCY_GAIN)
        } else {
            return usual;
        };
        let urgent = by_urgency();
        let has_run_short = usual.has_run_short || urgent.has_run_short;
        let better = if f64::from(urgent.schedule.cycles) < to_beat { urgent } else { usual };
        Scheduled { has_run_short, ..better }
    }
}

impl Outcome {
    pub fn time(&self, warps: f64) -> f64 {
        time(self.alone, self.busy, warps)
    }

    /// The time that another budget must reach to be worth having.
    pub fn to_beat(&self, policy: &RegisterPolicy) -> f64 {
        self.time(policy.warps(self.budget)) * (1.0 - WORTHWHILE_GAIN)
    }

    /// Whether more registers, at no cost in occupancy, could be worth having.
    pub fn is_cramped(&self, policy: &RegisterPolicy) -> bool {
        time(self.least_alone(), self.busy, policy.warps(self.budget)) <= self.to_beat(policy)
    }

    fn least_alone(&self) -> f64 {
        self.alone - self.avoidable
    }
}

/// A scheduler's cycles for each warp, where the registers allow it so many `warps`. They fill in
/// for each other, never perfectly.
///
/// A small grid or much shared memory leaves it with one warp all the same. Neither is known before
/// the launch, so the two cases count alike.
fn time(alone: f64, busy: f64, warps: f64) -> f64 {
    (libm::hypot(alone / warps, busy) * libm::hypot(alone, busy)).sqrt()
}
