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

use super::{
    greedy::{self, Greed},
    outcome::{Model, Outcome, WORTHWHILE_GAIN},
    prepare::{ALWAYS_AFFORDABLE, Prepared, Scheduler, cost, peak},
    pressure::GENERAL,
    rematerialize::{Effort, rematerialize, within},
    traffic,
};
use crate::{
    codegen::budget::RegisterPolicy,
    ir::{Block, Function, Inst},
    opt,
};

/// The registers that a block must save to be given an order that owes nothing to its own.
const MIN_RELIEF: i16 = 4;
/// How many steps of occupancy rematerialization may aim to gain.
const MAX_OCCUPANCY_STEPS: usize = 2;
/// The cycles for which a rematerialized instruction takes its pipe.
const REMATERIALIZATION_CYCLES: f64 = 2.0;
/// How many registers it tries to free in a block whose loads wait for them.
const ROOM_FOR_LOADS: u32 = 12;

/// Schedules every block, and gives the number of general registers that it aimed at.
pub fn schedule(function: &mut Function, policy: &RegisterPolicy) -> u32 {
    let weights = weights(function);
    let mut scheduler = Scheduler::new(function, policy);
    let (mut blocks, mut best) = scheduler.plan(&weights, policy);
    for reach in [Some(Reach::AcrossBlocks), Some(Reach::WithinBlocks), None] {
        let model = Model { blocks: &blocks, weights: &weights, policy };
        let has_changed = match reach {
            Some(reach) => scheduler.rematerialize(model, &best, reach),
            None => scheduler.make_room_for_loads(model, &best),
        };
        if has_changed {
            scheduler = Scheduler::new(function, policy);
            (blocks, best) = scheduler.plan(&weights, policy);
        }
    }
    for (prepared, scheduled) in blocks.iter().zip(best.blocks) {
        let mut order = scheduled.schedule.order;
        traffic::adjust(&mut order, &prepared.graph, || prepared.budget(policy, best.budget));
        scheduler.reorder(prepared.block, &order);
    }
    best.budget
}

fn weights(function: &Function) -> SecondaryMap<Block, u32> {
    let loops = function.loops();
    let mut weights = SecondaryMap::new();
    function.order.iter().for_each(|&block| weights[block] = loops.weight(function, block));
    weights
}

#[derive(Clone, Copy)]
enum Reach {
    AcrossBlocks,
    WithinBlocks,
}

impl Scheduler<'_> {
    /// Gives each block the order to start from, and finds the budget.
    fn plan(
        &mut self,
        weights: &SecondaryMap<Block, u32>,
        policy: &RegisterPolicy,
    ) -> (Vec<Prepared>, Outcome) {
        let order = self.function.order.clone().into_iter();
        let mut blocks =
            Vec::from_iter(order.map(|block| self.relieve(block, policy.usable() as i16)));
        let (usual, usual_peak) =
            (Model { blocks: &blocks, weights, policy }.best(), peak(&blocks));
        let replaced = self.rebuild_fullest(&mut blocks, policy);
        let spills = usual_peak >= policy.usable();
        if !replaced.is_empty()
            && (spills || policy.budget(peak(&blocks)) < policy.budget(usual_peak))
        {
            let rebuilt = Model { blocks: &blocks, weights, policy }.best();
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
    fn rematerialize(&mut self, model: Model, outcome: &Outcome, reach: Reach) -> bool {
        let Model { blocks, weights, policy } = model;
        let mut goals = Vec::new();
        if peak(blocks) >= policy.usable() {
            goals.push((policy.usable(), Effort::Any));
        } else if outcome.budget == policy.budget(peak(blocks)) {
            let to_beat = outcome.to_beat(policy);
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

    /// At the limit, values that merely pass through a block may leave its loads no room to start
    /// together. Rematerializes those if that pays, and says whether it did.
    fn make_room_for_loads(&mut self, model: Model, outcome: &Outcome) -> bool {
        let Model { blocks, weights, policy } = model;
        if outcome.budget < policy.usable() || blocks.len() < 2 || !outcome.is_cramped(policy) {
            return false;
        }
        let roomier = model.outcome(outcome.budget + ROOM_FOR_LOADS, Some(outcome));
        let warps = policy.warps(outcome.budget);
        if roomier.time(warps) > outcome.to_beat(policy) {
            return false;
        }
        let pairs = outcome.blocks.iter().zip(&roomier.blocks);
        let gainers = blocks.iter().zip(pairs).filter(|(_, (old, new))| {
            f64::from(new.schedule.cycles)
                < f64::from(old.schedule.cycles) * (1.0 - WORTHWHILE_GAIN)
        });
        let excess = gainers.map(|(prepared, _)| (prepared.block, ROOM_FOR_LOADS as i16)).collect();
        // Not every value that goes brings a load forward, so only half of the gain is staked.
        let allowance =
            (outcome.time(warps) - roomier.time(warps)) / 2.0 / REMATERIALIZATION_CYCLES;
        rematerialize(
            self.function,
            &self.liveness,
            weights,
            excess,
            Effort::UpTo(allowance as u64),
        )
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
}
