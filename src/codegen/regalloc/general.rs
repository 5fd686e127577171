//! Allocates the general registers: brings the pressure down as far as it must, and places the rest.

use crate::codegen::Heuristics;
use warpsmith_isa::RegisterFile;

use super::{
    Allocation, Ranges,
    assign::{self, Assignment},
    banks::BankConflicts,
    coalesce::Sets,
    register_set::RegisterSet,
    slots,
    spill::{self, Means},
    split,
};
use crate::{
    codegen::{budget::RegisterPolicy, convention::is_preserved},
    ir::{Convention, Function, Loops, Op, STACK_POINTER},
    opt,
};

/// Doing without spills is not worth more copies than one for each so many instructions.
const INSTRUCTIONS_PER_COPY: u64 = 40;
/// A step of occupancy is worth no more than these. On an H200, kernels that paid one in a hundred
/// for it ran 2 to 6% slower.
const INSTRUCTIONS_PER_NEGLIGIBLE_COPY: u64 = 200;
/// How many copies the move of a value counts for if it may be in flight, and so cost a wait.
const PINNED_COPY_COST: u64 = 64;
/// How many registers below its goal rematerialization aims, on each try.
const REMATERIALIZATION_SLACKS: [u32; 2] = [0, 2];
/// How many instructions a spill or a reload counts for.
const TRANSFER_COST: u64 = 2;
/// More spills must save one part in so many of the cost.
const MIN_GAIN_PARTS: u64 = 100;
/// An assignment that leaves this many times more sets over than the first did is not split.
const LEFT_OVER_FACTOR: u32 = 8;
/// The registers that spilling leaves unused. The next is tried where one leaves so few holes that
/// the copies cost more than further spills would, or where fixed registers leave no way at all.
const SLACKS: [u32; 5] = [0, 3, 8, 18, 48];

pub fn allocate(
    function: &mut Function,
    loops: &Loops,
    policy: &RegisterPolicy,
    budget: u32,
) -> Option<Allocation> {
    let has_frame = policy.has_frame;
    let end = |usable: u32| usable + u32::from(has_frame);
    let ranges = general_ranges(function);
    let pressure = ranges.pressure;
    // The schedule may have left part of its budget unused, and a step of occupancy with it.
    let budget = budget.min(policy.least_budget(pressure));
    let firm_pressure = ranges.max_pressure(|value| {
        !spill::is_rematerializable(&function[function[value].definition.unwrap()])
    });
    let placer =
        Placer { heuristics: &policy.heuristics, loops, end: end(policy.usable()), has_frame };
    let untouched =
        (pressure <= policy.usable()).then(|| placer.assign(function, ranges, end(budget)));
    let untouched =
        untouched.and_then(|(sets, assignment)| placer.record(function, &sets, &assignment));
    if untouched.as_ref().is_some_and(|allocation| allocation.register_count <= end(budget)) {
        return untouched;
    }

    // Rematerializing and splitting are worth a step of occupancy, and better than any spill.
    let goal = if untouched.is_some() { budget } else { policy.usable() };
    let placer = Placer { end: end(goal), ..placer };
    let limits = REMATERIALIZATION_SLACKS.map(|slack| goal.min(pressure).saturating_sub(slack));
    let limits = limits.into_iter().filter(|&limit| limit >= firm_pressure);
    let attempt = |limit| placer.rematerialized(function, pressure, limit);
    if let Some(untouched) = untouched {
        let mut lower = limits.clone().filter(|&limit| limit < pressure);
        let best = lower.find_map(|limit| placer.unsplit(attempt(limit)?)).unwrap_or_else(|| {
            let untouched = Placement::new(function.clone(), untouched, loops);
            let mut splits = limits.filter_map(|limit| placer.place(attempt(limit)?));
            let added = |split: &Placement| split.cost().saturating_sub(untouched.cost());
            splits.find(|it| it.is_negligible(added(it))).unwrap_or(untouched)
        });
        return Some(best.adopt(function));
    }
    let mut best = None::<Placement>;
    for limit in limits {
        if !best.as_ref().is_some_and(Placement::is_good) {
            let next = attempt(limit).and_then(|it| placer.place(it));
            best = best.into_iter().chain(next).min_by_key(Placement::cost);
        }
    }
    // The stack pointer takes one register.
    let limits = SLACKS.into_iter().filter_map(|slack| (placer.end - 1).checked_sub(slack));
    for limit in limits {
        match &best {
            Some(best) if best.has_few_copies() => break,
            Some(_) if limit >= pressure => continue,
            _ => {}
        }
        let Some(next) = placer.with_spills(function.clone(), limit) else { continue };
        if best
            .as_ref()
            .is_some_and(|best| best.cost() - best.cost() / MIN_GAIN_PARTS <= next.cost())
        {
            break;
        }
        best = Some(next);
    }
    best.or_else(|| placer.with_spills(function.clone(), spill::NO_ROOM))
        .map(|it| it.adopt(function))
}

fn general_ranges(function: &Function) -> Ranges {
    Ranges::new(function, |value| function[value].file() == Some(RegisterFile::General))
}

/// A changed copy of the function, with its registers.
struct Placement {
    function: Function,
    allocation: Allocation,
    /// Its copies and its other instructions, weighted by their loops.
    copies: u64,
    work: u64,
}

impl Placement {
    fn new(function: Function, allocation: Allocation, loops: &Loops) -> Self {
        let (mut copies, mut work) = (0, 0);
        for &block in &function.order {
            let weight = u64::from(loops.weight(&function, block));
            copies += weight * allocation.copies_after(&function, block).len() as u64;
            for &inst in function.body(block) {
                let moved = function[inst].uses().filter(|_| function[inst].op == Op::Split);
                let pinned = moved.filter(|&value| function[value].is_pinned).count() as u64;
                copies += weight
                    * (allocation.copies_before(&function, inst).len() as u64
                        + pinned * PINNED_COPY_COST);
                work += weight
                    * match function[inst].op {
                        Op::Split => 0,
                        Op::Spill | Op::Reload => TRANSFER_COST,
                        _ => 1,
                    };
            }
        }
        Self { function, allocation, copies, work }
    }

    fn cost(&self) -> u64 {
        self.copies + self.work
    }

    fn has_few_copies(&self) -> bool {
        self.copies * INSTRUCTIONS_PER_COPY <= self.work
    }

    /// Whether it has so few that looking for a better one is not worth the time.
    fn is_good(&self) -> bool {
        self.is_negligible(self.copies)
    }

    fn is_negligible(&self, cost: u64) -> bool {
        cost * INSTRUCTIONS_PER_NEGLIGIBLE_COPY <= self.work
    }

    fn adopt(self, function: &mut Function) -> Allocation {
        *function = self.function;
        self.allocation
    }
}

/// Places values in the registers below `end`.
#[derive(Clone, Copy)]
struct Placer<'l> {
    loops: &'l Loops,
    heuristics: &'l Heuristics,
    end: u32,
    has_frame: bool,
}

impl Placer<'_> {
    /// A copy of the function whose `pressure` is down to `limit`.
    fn rematerialized(self, function: &Function, pressure: u32, limit: u32) -> Option<Function> {
        let mut function = function.clone();
        if pressure > limit {
            spill::spill(&mut function, limit, Means::Rematerialization, self.heuristics)?;
            opt::remove_dead_code(&mut function);
        }
        Some(function)
    }

    /// Gives each value one register for its whole life.
    fn unsplit(self, function: Function) -> Option<Placement> {
        let (sets, assignment) = self.assign(&function, general_ranges(&function), self.end);
        let allocation = self.record(&function, &sets, &assignment)?;
        Some(Placement::new(function, allocation, self.loops))
    }

    fn with_spills(self, mut function: Function, limit: u32) -> Option<Placement> {
        spill::spill(&mut function, limit, Means::Memory, self.heuristics)?;
        opt::remove_dead_code(&mut function);
        let slots = slots::coalesce(&mut function, self.loops);
        let mut placement = Self { has_frame: true, ..self }.place(function)?;
        slots::assign(&placement.function, self.loops, &slots, &mut placement.allocation);
        Some(placement)
    }

    /// Splits live ranges if it must, starting from the assignment that then takes the fewest copies.
    fn place(self, function: Function) -> Option<Placement> {
        let sets =
            Sets::new(&function, self.loops, general_ranges(&function), RegisterFile::General);
        let conflicts = self.conflicts(&function, &sets);
        let (mut best, mut most_left_over) = (None::<Placement>, None);
        for assignment in assign::hottest_first(
            &sets,
            &function,
            self.loops,
            self.available(),
            conflicts.as_ref(),
        ) {
            if let Some(allocation) = self.record(&function, &sets, &assignment) {
                return Some(Placement::new(function, allocation, self.loops));
            }
            if assignment.left_over()
                > *most_left_over.get_or_insert(LEFT_OVER_FACTOR * assignment.left_over())
            {
                continue;
            }
            let mut attempt = function.clone();
            let Some(mut allocation) =
                split::split(&mut attempt, self.loops, &sets, &assignment, self.available())
            else {
                continue;
            };
            allocation.register_count = allocation.register_count.max(self.least());
            best = best
                .into_iter()
                .chain([Placement::new(attempt, allocation, self.loops)])
                .min_by_key(Placement::cost);
            if best.as_ref().is_some_and(Placement::is_good) {
                break;
            }
        }
        best
    }

    /// Only a kernel spends registers on its banks: each that a function touches is lost to its callers.
    fn conflicts(self, function: &Function, sets: &Sets) -> Option<BankConflicts> {
        function.is_kernel().then(|| BankConflicts::new(function, self.loops, sets))
    }

    fn available(self) -> RegisterSet {
        let mut available = RegisterSet::range(0..self.end);
        if self.has_frame {
            available.remove(STACK_POINTER.into());
        }
        available
    }

    /// How many registers count as used in any case.
    fn least(self) -> u32 {
        if self.has_frame { u32::from(STACK_POINTER) + 1 } else { 0 }
    }

    /// Coalesces and assigns, trying harder if the first outcome is above `goal`.
    fn assign(self, function: &Function, ranges: Ranges, goal: u32) -> (Sets, Assignment) {
        let sets = Sets::new(function, self.loops, ranges, RegisterFile::General);
        // A function that calls nothing has no use for registers that it would have to save.
        let is_leaf = function.calls.convention == Convention::Standard
            && function.footprints().all(|it| it.convention != Convention::Standard);
        let unsaved =
            || self.available() & (0..goal as u8).filter(|&it| !is_preserved(it)).collect();
        let conflicts = self.conflicts(function, &sets);
        let assign = |available| assign::assign(&sets, available, goal, conflicts.as_ref());
        let thrifty = is_leaf.then(|| assign(unsaved())).filter(Assignment::is_whole);
        let assignment = thrifty.unwrap_or_else(|| assign(self.available()));
        (sets, assignment)
    }

    /// The allocation that an assignment is, if it has room for every set.
    fn record(
        self,
        function: &Function,
        sets: &Sets,
        assignment: &Assignment,
    ) -> Option<Allocation> {
        assignment.is_whole().then(|| {
            let register_count = assignment.end.max(self.least());
            let mut allocation = Allocation {
                locations: function.value_map(None),
                register_count,
                ..Allocation::default()
            };
            allocation.record(sets, assignment);
            allocation
        })
    }
}
