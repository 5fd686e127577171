//! One warp scheduler, simulated cycle by cycle, whose warps go round the same trip for ever.

use std::collections::VecDeque;

use strum::EnumCount;
use warpsmith_isa::Scoreboard;

use super::{
    Conditions,
    demand::{Demand, Event, Groups, Unit},
};

type Cycle = u64;

/// Each warp makes enough trips to issue about this many instructions, within `TRIPS`.
const MEASURED_INSTRUCTIONS: usize = 3000;
const TRIPS: std::ops::RangeInclusive<usize> = 2..=48;
/// A whole kernel is no loop, and needs only enough trips for its warps to drift apart.
const KERNEL_TRIPS: usize = 4;
/// An instruction has a cycle for each register that it reads, and at least this many. If its
/// banks need longer, the scheduler stops.
const READ_WINDOW: u8 = 2;
/// How many instructions can wait for a unit of variable latency.
const QUEUE_LENGTH: usize = 8;
const PRODUCT_QUEUE_LENGTH: usize = 2;
/// From an instruction's start on its unit until it has read its sources.
const SOURCE_LATENCY: Cycle = 10;

pub struct Timing {
    /// The scheduler's cycles for one trip of one warp.
    pub cycles: f64,
    /// How long each instruction was held up, the last time that it issued.
    pub delays: Vec<u32>,
}

pub fn run(trip: &[Demand], conditions: Conditions, is_loop: bool) -> Timing {
    let warps = conditions.warps.max(1) as usize;
    let mut scheduler = Scheduler {
        trip,
        warps: vec![Warp::default(); warps],
        block_size: conditions.warps_of_block.max(1) as usize,
        delays: vec![0; trip.len()],
        ..Scheduler::default()
    };
    let trips = (MEASURED_INSTRUCTIONS / trip.len())
        .clamp(*TRIPS.start(), if is_loop { *TRIPS.end() } else { KERNEL_TRIPS });
    let mut after = |trips: usize| {
        (0..trips * warps * trip.len()).for_each(|_| scheduler.issue_next());
        scheduler.now
    };
    let (start, end) = (after(trips / 2), after(trips));
    Timing { cycles: (end - start) as f64 / (trips * warps) as f64, delays: scheduler.delays }
}

#[derive(Clone, Default)]
struct Warp {
    position: usize,
    ready: Cycle,
    last_issue: Cycle,
    is_at_barrier: bool,
    scoreboards: [Cycle; Scoreboard::COUNT],
    /// When its last access to memory is done, and with it a group of copies that closes now.
    memory_done: Cycle,
    /// When each of the unawaited groups is done, by [`Groups`].
    groups: [VecDeque<Cycle>; 2],
}

#[derive(Default)]
struct Scheduler<'a> {
    trip: &'a [Demand],
    warps: Vec<Warp>,
    block_size: usize,
    /// The first cycle in which it can issue.
    now: Cycle,
    /// The warp that issued last, and whether it yielded.
    current: usize,
    has_yielded: bool,
    units_free: [Cycle; Unit::COUNT],
    /// When the last few instructions in each unit's queue start.
    queues: [VecDeque<Cycle>; Unit::COUNT],
    banks_free: [Cycle; 2],
    delays: Vec<u32>,
}

impl Scheduler<'_> {
    /// It stays with a warp for as long as it can, and then takes the one that has waited longest.
    fn issue_next(&mut self) {
        let current = &self.warps[self.current];
        let first = self.now.max(self.units_free[Unit::Issue as usize]);
        if !self.has_yielded && !current.is_at_barrier && self.earliest(current) == first {
            return self.issue(self.current, first);
        }
        let mut best = None::<(Cycle, bool, Cycle, usize)>;
        for (index, warp) in self.warps.iter().enumerate().filter(|(_, warp)| !warp.is_at_barrier) {
            let rank =
                |cycle| (cycle, index != self.current || self.has_yielded, warp.last_issue, index);
            // Most warps are ruled out by their stalls, or by having issued lately.
            if best.is_none_or(|best| rank(first.max(warp.ready)) < best) {
                best = best.into_iter().chain([rank(self.earliest(warp))]).min();
            }
        }
        if let Some((cycle, .., index)) = best {
            self.issue(index, cycle);
        }
    }

    fn unit_for(&self, demand: &Demand) -> Option<usize> {
        let (own, other) = (Unit::Float as usize, Unit::Multiply as usize);
        let is_better_there = self.units_free[other].max(self.now) < self.units_free[own];
        demand.unit.map(|unit| match unit {
            Unit::Float if is_better_there => other,
            _ => unit as usize,
        })
    }

    fn earliest(&self, warp: &Warp) -> Cycle {
        let demand = &self.trip[warp.position];
        let mut cycle = self.now.max(self.units_free[Unit::Issue as usize]).max(warp.ready);
        for scoreboard in demand.control.waits() {
            cycle = cycle.max(warp.scoreboards[usize::from(scoreboard.0)]);
        }
        if let Some(Event::Await(kind, allowed)) = demand.event {
            cycle = cycle.max(*warp.groups[kind as usize].iter().rev().nth(allowed).unwrap_or(&0));
        }
        let Some(unit) = self.unit_for(demand) else { return cycle };
        if !demand.is_queued {
            let other = demand.also.map_or(0, |(other, _)| self.units_free[other as usize]);
            return cycle.max(self.units_free[unit]).max(other);
        }
        let is_product = demand.unit == Some(Unit::Tensor);
        let length = if is_product { PRODUCT_QUEUE_LENGTH } else { QUEUE_LENGTH };
        cycle.max(*self.queues[unit].iter().rev().nth(length - 1).unwrap_or(&0))
    }

    fn issue(&mut self, index: usize, cycle: Cycle) {
        let position = self.warps[index].position;
        let demand = &self.trip[position];
        let unit = self.unit_for(demand);
        let reads =
            if index == self.current { demand.bank_reads } else { demand.uncached_bank_reads };
        let cycle = self.read_registers(reads, cycle);
        let start = unit.map_or(cycle, |unit| self.occupy(unit, demand, cycle));
        let done = start + Cycle::from(demand.latency);
        (self.now, self.current, self.has_yielded) = (cycle + 1, index, demand.control.yields);

        let warp = &mut self.warps[index];
        self.delays[position] = (cycle - warp.ready) as u32;
        warp.position = (position + 1) % self.trip.len();
        (warp.last_issue, warp.ready) = (cycle, cycle + Cycle::from(demand.pause));
        let Demand { control, .. } = demand;
        for (scoreboard, release) in
            [(control.write_scoreboard, done), (control.read_scoreboard, start + SOURCE_LATENCY)]
        {
            if let Some(slot) = scoreboard.and_then(|it| warp.scoreboards.get_mut(it.0 as usize)) {
                *slot = release.max(*slot);
            }
        }
        if demand.unit == Some(Unit::Memory) {
            warp.memory_done = warp.memory_done.max(done);
        }
        match demand.event {
            Some(Event::Commit(kind)) => {
                let done = if kind == Groups::Copies { warp.memory_done } else { done };
                warp.groups[kind as usize].push_back(done);
            }
            Some(Event::Await(kind, allowed)) => {
                let groups = &mut warp.groups[kind as usize];
                groups.drain(..groups.len().saturating_sub(allowed));
            }
            Some(Event::Barrier) => self.arrive(index, done),
            None => {}
        }
    }

    /// Books the banks, and gives the cycle in which the instruction really gets through.
    fn read_registers(&mut self, reads: [u8; 2], mut cycle: Cycle) -> Cycle {
        let (issue, window) = (cycle, READ_WINDOW.max(reads[0] + reads[1]));
        for (free, count) in self.banks_free.iter_mut().zip(reads).filter(|(_, count)| *count > 0) {
            *free = issue.max(*free) + Cycle::from(count);
            cycle = cycle.max(free.saturating_sub(window.into()));
        }
        cycle
    }

    /// Books a unit, and gives the cycle in which it starts on the instruction.
    fn occupy(&mut self, unit: usize, demand: &Demand, cycle: Cycle) -> Cycle {
        let start = cycle.max(self.units_free[unit]);
        self.units_free[unit] = start + Cycle::from(demand.interval);
        if let Some((other, interval)) = demand.also {
            self.units_free[other as usize] = start + Cycle::from(interval);
        }
        if demand.is_queued {
            let queue = &mut self.queues[unit];
            queue.drain(..queue.len().saturating_sub(QUEUE_LENGTH));
            queue.push_back(start);
        }
        start
    }

    fn arrive(&mut self, index: usize, release: Cycle) {
        self.warps[index].is_at_barrier = true;
        let block = self.warps.chunks_mut(self.block_size).nth(index / self.block_size);
        let block = block.filter(|block| block.iter().all(|warp| warp.is_at_barrier));
        for warp in block.into_iter().flatten() {
            (warp.is_at_barrier, warp.ready) = (false, warp.ready.max(release));
        }
    }
}
