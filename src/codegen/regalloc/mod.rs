//! The `allocate` pass: register allocation for the general and the uniform file.
//!
//! Spilling and rematerialization bring the general registers' pressure under the limit. In each
//! file, coalescing then merges the values that want to share or adjoin registers into sets, and
//! assignment places the sets. Where some find no room, live ranges are split.
//!
//! It needs legalized SSA with split critical edges, whose predicates have their registers. It
//! leaves the function in SSA form with any spills, reloads and splits, and an [`Allocation`] beside it,
//! which also implies the parallel copies.

mod assign;
mod banks;
mod check;
mod coalesce;
mod general;
mod occupancy;
mod parallel_copy;
mod predicates;
mod ranges;
mod register_set;
mod slots;
mod spill;
mod split;
mod uniform;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use warpsmith_isa::RegisterFile;

use self::{assign::Assignment, coalesce::Sets};
use super::budget::RegisterPolicy;
use crate::ir::{Block, Function, Inst, Op, Operand, Value};

pub use check::check;
pub use parallel_copy::{CopyStep, sequentialize};
pub use predicates::allocate_predicates;
pub use ranges::Ranges;
pub use slots::{Transfer, transfers};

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
    /// The most slots that one access takes, to which the first is aligned.
    pub slot_alignment: u32,
}

impl Allocation {
    /// That of a function whose values all name their registers, as in the text of an allocated
    /// one. Fails with a value that is read and names none.
    pub fn as_written(function: &Function) -> Result<Self, Value> {
        let mut allocation = Self::default();
        let mut read = function.layout().flat_map(|(_, inst)| function[inst].uses());
        if let Some(value) = read.find(|&value| function[value].fixed.is_none()) {
            return Err(value);
        }
        for (value, data) in &function.values {
            let Some(number) = data.fixed.map(u32::from) else { continue };
            let count = match data.file() {
                Some(RegisterFile::General) => &mut allocation.register_count,
                Some(RegisterFile::Uniform) => &mut 0,
                Some(_) => continue,
                None => &mut allocation.slot_count,
            };
            *count = (number + 1).max(*count);
            allocation.locations[value] = Some(number);
        }
        Ok(allocation)
    }

    /// Fixes each value to the register or the slot that it was given, so that its text names it.
    pub fn write_into(&self, function: &mut Function) {
        for (value, data) in &mut function.values {
            data.fixed = self.locations[value].and_then(|it| it.try_into().ok()).or(data.fixed);
        }
    }

    /// The register that operand number `position` of `inst` is read from.
    pub fn source(&self, function: &Function, inst: Inst, position: usize) -> Option<u32> {
        let copy = self.copies.get(&(inst, position)).copied();
        copy.or_else(|| self.locations[function[inst].operands[position].value()?])
    }

    /// The parallel copy before `inst`, which is all that a split does.
    pub fn copies_before(&self, function: &Function, inst: Inst) -> Vec<parallel_copy::Copy> {
        let instruction = &function[inst];
        if instruction.op == Op::Split {
            let copy =
                |(from, &to): (Value, &Value)| self.copy(function, from, self.locations[to]?);
            return instruction.uses().zip(&instruction.results).filter_map(copy).collect();
        } else if self.copies.is_empty() || !instruction.binds_operands() {
            return Vec::new();
        }
        let operands = instruction.operands.iter().enumerate();
        let copy = |(position, operand): (usize, &Operand)| {
            self.copy(function, operand.value()?, *self.copies.get(&(inst, position))?)
        };
        operands.filter_map(copy).collect()
    }

    /// The parallel copy at the end of `from`, for the phis of its successor.
    pub fn copies_after(&self, function: &Function, from: Block) -> Vec<parallel_copy::Copy> {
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

    fn copy(&self, function: &Function, value: Value, to: u32) -> Option<parallel_copy::Copy> {
        let (file, from) = (function[value].file()?, self.locations[value]?);
        (from != to).then_some(parallel_copy::Copy { file, from: from as u8, to: to as u8 })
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
) -> Result<Allocation, OutOfRegisters> {
    // No step changes the graph of blocks.
    let loops = function.loops();
    let mut allocation = general::allocate(function, &loops, policy, budget)
        .ok_or(OutOfRegisters(RegisterFile::General))?;
    uniform::allocate(function, &loops, policy.target.generation, &mut allocation)
        .ok_or(OutOfRegisters(RegisterFile::Uniform))?;
    Ok(allocation)
}
