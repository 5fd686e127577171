//! Register allocation.
//!
//! Predicates go first, through regalloc2, and those that it spills become words. Then each file
//! of words takes three steps: spilling brings the pressure under the limit, coalescing gathers
//! the values that want to share or adjoin registers into sets, and assignment places the sets.

mod assign;
mod banks;
mod check;
mod coalesce;
mod distances;
mod isolate;
mod moves;
mod occupancy;
mod predicates;
mod ranges;
mod register_set;
mod slots;
mod spill;
mod turns;
mod uniform;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use warpsmith_isa::RegisterFile;

use self::{assign::Assignment, banks::Rivals, coalesce::Sets, register_set::RegisterSet};
use super::{budget::RegisterPolicy, convention::is_preserved};
use crate::{
    ir::{Block, Convention, Dominators, Function, Inst, Loops, Operand, Value},
    lower::STACK_POINTER,
    opt,
};

pub use check::check;
pub use moves::{Transfer, sequence};
pub use predicates::allocate_predicates;
pub use ranges::Ranges;

/// How often spilling is tried again with more room for alignment.
const MAX_ATTEMPTS: u32 = 12;

/// Where every word lives.
#[derive(Default)]
pub struct Allocation {
    /// The number of each value's register or slot. A result that is not kept has none.
    pub locations: SecondaryMap<Value, Option<u32>>,
    /// The operands, by position, that are read from a register which the value is copied to just
    /// before the instruction.
    pub copies: FxHashMap<(Inst, usize), u32>,
    /// One more than the highest general register.
    pub register_count: u32,
    pub slot_count: u32,
}

impl Allocation {
    /// The register that operand number `position` of `inst` is read from.
    pub fn source(&self, function: &Function, inst: Inst, position: usize) -> Option<u32> {
        let copy = self.copies.get(&(inst, position)).copied();
        copy.or_else(|| self.locations[function[inst].operands[position].value()?])
    }

    /// The copies that happen all at once before `inst`.
    pub fn copies_before(&self, function: &Function, inst: Inst) -> Vec<moves::Copy> {
        if self.copies.is_empty() || !function[inst].binds_operands() {
            return Vec::new();
        }
        let operands = function[inst].operands.iter().enumerate();
        let copy = |(position, operand): (usize, &Operand)| {
            self.copy(function, operand.value()?, *self.copies.get(&(inst, position))?)
        };
        operands.filter_map(copy).collect()
    }

    /// The copies that happen all at once at the end of `from`, for the phis of its successor.
    pub fn copies_after(&self, function: &Function, from: Block) -> Vec<moves::Copy> {
        let [to] = function[from].successors[..] else { return Vec::new() };
        let edge = if function.phi_count(to) == 0 { 0 } else { function.edge_index(from, to) };
        let copy = |&phi: &Inst| {
            self.copy(
                function,
                function[phi].operands[edge].value()?,
                self.locations[function[phi].results[0]]?,
            )
        };
        function.phis(to).iter().filter_map(copy).collect()
    }

    fn copy(&self, function: &Function, value: Value, to: u32) -> Option<moves::Copy> {
        let (file, from) = (function[value].file()?, self.locations[value]?);
        (from != to).then_some(moves::Copy { file, from: from as u8, to: to as u8 })
    }

    fn record(&mut self, sets: &Sets, assignment: &Assignment) {
        sets.values()
            .for_each(|(value, place)| self.locations[value] = Some(assignment.register(place)));
        self.copies
            .extend(sets.operands().map(|(operand, place)| (operand, assignment.register(place))));
    }
}

/// The file that had too few registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfRegisters(pub RegisterFile);

/// Allocates the words, within `budget` general registers if that takes no spill to memory.
pub fn allocate(
    function: &mut Function,
    policy: &RegisterPolicy,
    budget: u32,
    has_frame: bool,
) -> Result<Allocation, OutOfRegisters> {
    // No step changes the graph of blocks.
    let loops = Loops::new(function, &Dominators::new(function));
    let mut allocation = allocate_general(function, &loops, policy, budget, has_frame)
        .ok_or(OutOfRegisters(RegisterFile::General))?;
    uniform::allocate(function, &loops, &mut allocation)
        .ok_or(OutOfRegisters(RegisterFile::Uniform))?;
    Ok(allocation)
}

fn allocate_general(
    function: &mut Function,
    loops: &Loops,
    policy: &RegisterPolicy,
    budget: u32,
    has_frame: bool,
) -> Option<Allocation> {
    let end = |usable: u32| usable + u32::from(has_frame);
    let ranges = general_ranges(function);
    let pressure = ranges.pressure;
    // The schedule may have left part of its budget unused, and a step of occupancy with it.
    let budget = budget.min(policy.least_budget(pressure));
    let firm_pressure = ranges.max_pressure(|value| {
        !spill::is_repeatable(&function[function[value].definition.unwrap()])
    });
    let unspilled = (pressure <= policy.usable())
        .then(|| place(function, loops, ranges, end(budget), end(policy.usable()), has_frame))
        .flatten();
    if unspilled.as_ref().is_some_and(|allocation| allocation.register_count <= end(budget)) {
        return unspilled;
    }
    // Repeating cheap instructions is worth a step of occupancy, and is better than any spill.
    let goal = if unspilled.is_some() { budget } else { policy.usable() };
    let limits = [0, 2].map(|slack| goal.min(pressure).saturating_sub(slack));
    for limit in limits.into_iter().filter(|limit| (firm_pressure..pressure).contains(limit)) {
        let mut attempt = function.clone();
        if spill::spill(&mut attempt, limit, spill::Means::Repetition) {
            opt::remove_dead_code(&mut attempt);
            if let Some(allocation) =
                place(&attempt, loops, general_ranges(&attempt), end(goal), end(goal), has_frame)
            {
                *function = attempt;
                return Some(allocation);
            }
        }
    }
    unspilled.or_else(|| {
        let end = end(policy.usable());
        let slacks = (0..MAX_ATTEMPTS).map(|attempt| 1 + attempt + attempt * attempt * end / 160);
        let slacks = slacks.take_while(|&slack| slack + 4 < end);
        let attempts = [false, true]
            .into_iter()
            .flat_map(|isolates| slacks.clone().map(move |slack| (isolates, end - 1 - slack)));
        // Those that leave room for everything have failed above.
        let attempts = attempts.filter(|&(isolates, limit)| isolates || limit < pressure);
        attempts.chain([(true, spill::NO_ROOM)]).find_map(|(isolates, limit)| {
            let mut attempt = function.clone();
            if isolates {
                isolate::isolate_runs(&mut attempt);
            }
            spill::spill(&mut attempt, limit, spill::Means::Memory).then_some(())?;
            opt::remove_dead_code(&mut attempt);
            let (slots, slot_count) = slots::allocate_slots(&mut attempt, loops);
            let mut allocation = place(&attempt, loops, general_ranges(&attempt), end, end, true)?;
            slots.into_iter().for_each(|(value, slot)| allocation.locations[value] = Some(slot));
            *function = attempt;
            Some(Allocation { slot_count, ..allocation })
        })
    })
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
    let rivals = function.is_kernel().then(|| Rivals::new(function, loops, &sets));
    let assign = |available| assign::assign(&sets, available, goal, rivals.as_ref());
    let assignment = is_leaf.then(|| assign(unsaved())).flatten();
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
