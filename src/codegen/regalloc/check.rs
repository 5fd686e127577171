//! Proves an allocation by running it on the names of values.
//!
//! It knows nothing of live ranges or sets. Each register and slot holds the values that it is
//! known to equal on every path, and each operand must be found where its instruction reads it.

use std::collections::BTreeSet;

use cranelift_entity::{EntitySet, SecondaryMap};
use warpsmith_isa::{Register, RegisterFile};

use super::{Allocation, CopyStep, parallel_copy::Copy, sequentialize};
use crate::{
    codegen::in_flight::Phase,
    ir::{Block, Function, Homes, Inst, Op, Role, Type, Value},
};

/// A register, or a slot if it has no file.
type Location = (Option<RegisterFile>, u32);

#[derive(Clone, Default, PartialEq)]
struct State(std::collections::BTreeMap<Location, BTreeSet<Value>>);

impl State {
    fn holds(&self, location: Location, value: Value) -> bool {
        self.0.get(&location).is_some_and(|values| values.contains(&value))
    }

    /// A value is being defined again, so what held it is out of date.
    fn forget(&mut self, value: Value) {
        self.0.retain(|_, values| {
            let was_last = values.remove(&value) && values.is_empty();
            !was_last
        });
    }

    fn run(&mut self, copies: Vec<Copy>) {
        let location = |register: Register| (Some(register.file), register.index.into());
        for step in sequentialize(copies) {
            let (CopyStep::Move { from, to } | CopyStep::Swap(from, to)) = step;
            let moved = self.0.get(&location(from)).cloned().unwrap_or_default();
            let displaced = self.0.insert(location(to), moved).unwrap_or_default();
            if matches!(step, CopyStep::Swap(..)) {
                self.0.insert(location(from), displaced);
            }
        }
    }

    fn meet(&self, other: &Self) -> Self {
        let common = self
            .0
            .iter()
            .filter_map(|(location, values)| Some((*location, values & other.0.get(location)?)));
        Self(common.filter(|entry| !entry.1.is_empty()).collect())
    }
}

/// Says which operand is not where it should be.
pub fn check(function: &Function, allocation: &Allocation) -> Result<(), String> {
    let mut checker = Checker { function, allocation, defined: EntitySet::new() };
    let mut on_entry = SecondaryMap::<Block, Option<State>>::new();
    on_entry[function.entry()] = Some(State::default());
    let (positions, homes) = (function.positions(), function.homes());
    let mut pending = BTreeSet::from([0]);
    let mut last = 0;
    // Going round in order settles all the loops together.
    while let Some(&position) = pending.range(last..).next().or(pending.first()) {
        pending.remove(&position);
        last = position;
        let block = function.order[position as usize];
        let mut state = on_entry[block].clone().unwrap_or_default();
        for &inst in &function[block].insts[function.phi_count(block)..] {
            checker
                .step(&mut state, inst)
                .and_then(|()| check_uniform_copies(function, allocation, &homes, block, inst))
                .map_err(|fault| format!("{}: {fault}", function.display(inst)))?;
        }
        state.run(allocation.copies_after(function, block));
        for &next in &function[block].successors {
            let arriving = checker.cross(state.clone(), block, next)?;
            let merged = on_entry[next].as_ref().unwrap_or(&arriving).meet(&arriving);
            if on_entry[next].as_ref() != Some(&merged) {
                on_entry[next] = Some(merged);
                pending.insert(positions[next]);
            }
        }
    }
    Ok(())
}

/// A subwarp must not write the register of a lasting value, which the others may yet read.
fn check_uniform_copies(
    function: &Function,
    allocation: &Allocation,
    homes: &Homes,
    block: Block,
    inst: Inst,
) -> Result<(), String> {
    if function[block].is_converged {
        return Ok(());
    }
    for (position, operand) in function[inst].operands.iter().enumerate() {
        if let Some(value) = operand.value()
            && function[value].is_uniform
            && function.outlasts_block(homes, value)
            && allocation.source(function, inst, position) != allocation.locations[value]
        {
            return Err(format!("part of the warp copies {value} among the lasting registers"));
        }
    }
    Ok(())
}

struct Checker<'a> {
    function: &'a Function,
    allocation: &'a Allocation,
    /// The results of the instructions that have run. No other can be in a state.
    defined: EntitySet<Value>,
}

impl Checker<'_> {
    fn home(&self, value: Value) -> Option<Location> {
        Some((self.function[value].file(), self.allocation.locations[value]?))
    }

    fn step(&mut self, state: &mut State, inst: Inst) -> Result<(), String> {
        let (function, instruction) = (self.function, &self.function[inst]);
        state.run(self.allocation.copies_before(function, inst));
        let is_split = instruction.op == Op::Split;
        // A split's operands have been copied to where its results are.
        let source = |position: usize| match is_split {
            true => self.allocation.locations[instruction.results[position]],
            false => self.allocation.source(function, inst, position),
        };
        for (position, operand) in instruction.operands.iter().enumerate() {
            let expected = match operand.role {
                Role::Continued => source(position - 1).map(|previous| previous + 1),
                Role::Tied => {
                    self.allocation.locations
                        [instruction.results[position - instruction.sources().len()]]
                }
                _ => None,
            };
            let Some(value) = operand.value() else { continue };
            if !source(position)
                .is_some_and(|number| state.holds((function[value].file(), number), value))
            {
                return Err(format!("{value} is not where it is read from"));
            }
            if expected.is_some() && expected != source(position) {
                return Err(format!("{value} is not in the register that its role demands"));
            }
        }
        for &register in function.footprint(inst).iter().flat_map(|callee| &callee.registers) {
            state.0.remove(&(Some(RegisterFile::General), register.into()));
        }
        let mut previous = None;
        for &result in
            instruction.results.iter().filter(|&&result| function[result].ty != Type::Predicate)
        {
            let home = self.home(result).ok_or_else(|| format!("{result} has no register"))?;
            let is_misplaced =
                function[result].fixed.is_some_and(|fixed| u32::from(fixed) != home.1);
            let is_detached = previous.is_some_and(|previous| previous + 1 != home.1);
            previous = Some(home.1);
            if is_misplaced || is_detached && !is_split && !Phase::only_renames(instruction) {
                return Err(format!("{result} is not in the register that it must be in"));
            }
            if !self.defined.insert(result) {
                state.forget(result);
            }
            state.0.insert(home, BTreeSet::from([result]));
        }
        Ok(())
    }

    /// The state once the phis of `to` have taken their operands from `from`.
    fn cross(&self, mut state: State, from: Block, to: Block) -> Result<State, String> {
        let function = self.function;
        let mut arrivals = Vec::new();
        for &phi in function.phis(to) {
            let (result, incoming) =
                (function[phi].results[0], function[phi].operands[function.edge_index(from, to)]);
            let home = self
                .home(result)
                .filter(|&home| incoming.value().is_none_or(|value| state.holds(home, value)));
            let Some(home) = home else {
                return Err(format!("{}: nothing arrives from {from}", function.display(phi)));
            };
            arrivals.push((result, home));
        }
        for &(result, _) in &arrivals {
            state.forget(result);
        }
        for (result, home) in arrivals {
            state.0.insert(home, BTreeSet::from([result]));
        }
        Ok(state)
    }
}
