//! Allocates the general registers: as they are if that keeps to the budget, and otherwise by the
//! first of a list of tactics that succeeds.

use warpsmith_isa::RegisterFile;

use super::{
    Allocation, Ranges, assign, banks::BankConflicts, coalesce::Sets, isolate,
    register_set::RegisterSet, slots, spill,
};
use crate::{
    codegen::{budget::RegisterPolicy, convention::is_preserved},
    ir::{Convention, Function, Loops, STACK_POINTER},
    opt,
};

/// How many registers below its goal rematerialization aims, on each try.
const REMATERIALIZATION_SLACKS: [u32; 2] = [0, 2];
/// How often spilling is tried again with more room for alignment.
const MAX_SPILL_ROUNDS: u32 = 12;
/// In a file of this many registers, that room grows with the square of the round, and in others in
/// proportion. The figure was tuned on the corpus.
const SQUARE_GROWTH_AT: u32 = 160;
/// An instruction needs this many registers at once, so no lower limit is tried.
const MIN_SPILL_LIMIT: u32 = 4;

/// A way to lower the pressure to a `limit`, for the registers below `end` to be enough.
#[derive(Clone, Copy)]
enum Tactic {
    /// Worth a step of occupancy, and better than any spill.
    Rematerialize {
        limit: u32,
        end: u32,
    },
    Spill {
        limit: u32,
        end: u32,
        isolates_runs: bool,
    },
}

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
    let unspilled = (pressure <= policy.usable())
        .then(|| place(function, loops, ranges, end(budget), end(policy.usable()), has_frame))
        .flatten();
    if unspilled.as_ref().is_some_and(|allocation| allocation.register_count <= end(budget)) {
        return unspilled;
    }

    let goal = if unspilled.is_some() { budget } else { policy.usable() };
    let limits = REMATERIALIZATION_SLACKS.map(|slack| goal.min(pressure).saturating_sub(slack));
    let reachable = limits.into_iter().filter(|limit| (firm_pressure..pressure).contains(limit));
    let mut tactics =
        Vec::from_iter(reachable.map(|limit| Tactic::Rematerialize { limit, end: end(goal) }));
    if unspilled.is_none() {
        tactics.extend(spill_tactics(pressure, end(goal)));
    }
    for tactic in tactics {
        let mut attempt = function.clone();
        if let Some(allocation) = tactic.apply(&mut attempt, loops, has_frame) {
            *function = attempt;
            return Some(allocation);
        }
    }
    unspilled
}

/// Ever lower limits, then the same with every short run copied apart, and then the last resort.
fn spill_tactics(pressure: u32, end: u32) -> impl Iterator<Item = Tactic> {
    let slacks =
        (0..MAX_SPILL_ROUNDS).map(move |round| 1 + round + round * round * end / SQUARE_GROWTH_AT);
    // The stack pointer takes one register.
    let limits = slacks
        .map_while(move |slack| (end - 1).checked_sub(slack))
        .take_while(|&limit| limit >= MIN_SPILL_LIMIT);
    let tactic = move |isolates_runs| move |limit| Tactic::Spill { limit, end, isolates_runs };
    // Those that leave room for everything would change nothing.
    let plain = limits.clone().filter(move |&limit| limit < pressure).map(tactic(false));
    plain.chain(limits.chain([spill::NO_ROOM]).map(tactic(true)))
}

impl Tactic {
    /// If it fails, the function is left half done.
    fn apply(self, function: &mut Function, loops: &Loops, has_frame: bool) -> Option<Allocation> {
        match self {
            Self::Rematerialize { limit, end } => {
                if !spill::spill(function, limit, spill::Means::Rematerialization) {
                    return None;
                }
                opt::remove_dead_code(function);
                place(function, loops, general_ranges(function), end, end, has_frame)
            }
            Self::Spill { limit, end, isolates_runs } => {
                if isolates_runs {
                    isolate::isolate_runs(function);
                }
                if !spill::spill(function, limit, spill::Means::Memory) {
                    return None;
                }
                opt::remove_dead_code(function);
                let (slots, slot_count) = slots::allocate_slots(function, loops);
                let mut allocation =
                    place(function, loops, general_ranges(function), end, end, true)?;
                for (value, slot) in slots {
                    allocation.locations[value] = Some(slot);
                }
                Some(Allocation { slot_count, ..allocation })
            }
        }
    }
}

fn general_ranges(function: &Function) -> Ranges {
    Ranges::new(function, |value| function[value].file() == Some(RegisterFile::General))
}

/// Coalesces and assigns, trying harder if the first outcome is above `goal`.
fn place(
    function: &Function,
    loops: &Loops,
    ranges: Ranges,
    goal: u32,
    end: u32,
    has_frame: bool,
) -> Option<Allocation> {
    let mut available = RegisterSet::range(0..end);
    if has_frame {
        available.remove(STACK_POINTER.into());
    }
    let sets = Sets::new(function, loops, ranges, RegisterFile::General);
    // A function that calls nothing has no use for registers that it would have to save.
    let is_leaf = function.calls.convention == Convention::Standard
        && function.footprints().all(|it| it.convention != Convention::Standard);
    let unsaved = || available & (0..goal as u8).filter(|&it| !is_preserved(it)).collect();
    // Every register that a function touches is lost to its callers.
    let conflicts = function.is_kernel().then(|| BankConflicts::new(function, loops, &sets));
    let assign = |available| assign::assign(&sets, available, goal, conflicts.as_ref());
    let assignment = if is_leaf { assign(unsaved()) } else { None };
    let assignment = assignment.or_else(|| assign(available))?;
    let least = if has_frame { u32::from(STACK_POINTER) + 1 } else { 0 };
    let mut allocation = Allocation {
        locations: function.value_map(None),
        register_count: assignment.end.max(least),
        ..Allocation::default()
    };
    allocation.record(&sets, &assignment);
    Some(allocation)
}
