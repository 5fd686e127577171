//! Makes fences and waits name the values that they are about, which PTX does not.
//!
//! A fence renames what the products after it read, so that any copy comes before it. A wait
//! defines again the accumulators that it retires, so that their readers come after it, and reads
//! the `A` fragments, so that they keep their registers until then.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_entity::SecondaryMap;

use super::{Age, OLDEST, Part};
use crate::{
    ir::{
        Block, Build, Builder, Function, Inst, Instruction, Liveness, Op, Operand, Role, Source,
        Type, Value, ssa,
    },
    opt,
    sass::{Modifier, Opcode, RegisterFile},
};

pub fn pin_registers(function: &mut Function) {
    function.rewrite(complete_operands);
    opt::remove_dead_code(function);
    let (use_counts, homes) = (function.use_counts(), function.homes());
    for block in function.order.clone() {
        rename_at_fences(function, block, |value| {
            use_counts[value] == 1 && homes[value] == block.into()
        });
    }
    let mut redefined = Vec::new();
    for (wait, retired) in find_retirements(function) {
        let wait = &mut function.insts[wait];
        let operand = |value, role| Operand::new(Source::Value(value), Type::Word).with_role(role);
        for role in [Role::Implicit, Role::Tied] {
            let values = retired.iter().filter(|entry| entry.1 == role).map(|entry| entry.0);
            wait.operands.extend(values.clone().map(|value| operand(value, role)));
            wait.results.extend(values.filter(|_| role == Role::Tied));
        }
        redefined.extend(retired.into_iter().map(|entry| entry.0));
    }
    ssa::repair(function, redefined);
    mark_pinned(function);
}

/// Gives a product the uniform predicate that it needs, now that constants are known.
fn complete_operands(builder: &mut Builder, inst: Inst) {
    let never = Operand::new(Source::Register(RegisterFile::UniformPredicate, 7), Type::Predicate);
    let never = never.inverted().with_role(Role::Literal);
    let instruction = &mut builder.function[inst];
    let condition = instruction.operands.iter().position(|operand| operand.ty == Type::Predicate);
    match (Part::of(instruction), condition) {
        (Some(Part::Commit), _) => {
            let nothing = Operand::new(Source::Register(RegisterFile::Uniform, 63), Type::Word);
            instruction.operands.extend([nothing.with_role(Role::Literal), Operand::ZERO, never]);
        }
        (Some(Part::Product), Some(position)) => match instruction.operands[position] {
            Operand::TRUE => _ = instruction.operands.remove(position),
            Operand::FALSE => {
                instruction.operands.retain(|operand| operand.role != Role::Tied);
                instruction.operands[position] = never;
                let anything = Operand::undefined(Type::Word).with_role(Role::Tied);
                instruction.operands.extend(instruction.results.iter().map(|_| anything));
            }
            condition => {
                let vote = builder.test(Opcode::VOTEU, &[Modifier::ANY], &[condition]);
                vote.value().into_iter().for_each(|vote| builder.function[vote].is_uniform = true);
                builder.function[inst].operands[position] = vote;
            }
        },
        _ => {}
    }
    builder.keep(inst);
}

/// The positions of the words that a product reads while it is in flight, its addend apart.
fn held_positions(product: &Instruction) -> impl Iterator<Item = usize> + use<> {
    let is_sparse = product.machine().is_some_and(|machine| machine.has(Modifier::SP));
    (0..Part::descriptor_positions(product).start)
        .chain(is_sparse.then(|| product.sources().len() - 2))
}

/// Has each product read, through the fence before it, the words that are there by then. That
/// keeps even the registers of an undefined addend clear from the fence on.
/// A value that `is_private` to one reader costs no copy to rename.
fn rename_at_fences(function: &mut Function, block: Block, is_private: impl Fn(Value) -> bool) {
    let (mut fence, mut newer) = (None, BTreeSet::<Value>::new());
    for inst in function.body(block).to_vec() {
        match (Part::of(&function[inst]), fence) {
            (Some(Part::Fence), _) => (fence, newer) = (Some(inst), BTreeSet::new()),
            (Some(Part::Product), Some(fence)) => {
                let product = &function[inst];
                let is_free =
                    |position: &usize| product.operands[*position].value().is_none_or(&is_private);
                let addend = product.sources().len()..product.operands.len();
                for position in
                    Vec::from_iter(held_positions(product).filter(is_free).chain(addend))
                {
                    let old = function[inst].operands[position];
                    if old.value().is_none_or(|it| !newer.contains(&it)) {
                        let new = function.add_value(Type::Word);
                        function[new].definition = fence.into();
                        function[fence].results.push(new);
                        function[fence].operands.push(old.bare().with_role(Role::Tied));
                        function[inst].operands[position].source = Source::Value(new);
                    }
                }
            }
            (Some(Part::Wait), _) => fence = None,
            _ => {}
        }
        newer.extend(function[inst].results.iter().filter(|_| fence.is_some()));
    }
}

/// A value in flight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Flight {
    /// The least on any path.
    age: Age,
    is_written: bool,
}

#[derive(Clone, Default)]
struct Flights(BTreeMap<Value, Flight>);

/// The values that a wait retires, each with the role in which it must name them.
type Retired = Vec<(Value, Role)>;

impl Flights {
    fn step(&mut self, instruction: &Instruction) -> Retired {
        let mut retired = Retired::new();
        match Part::of(instruction) {
            Some(Part::Fence) => {
                for (old, &new) in instruction.tied().iter().zip(&instruction.results) {
                    let flight = old.value().and_then(|old| self.0.remove(&old));
                    self.0.extend(flight.map(|flight| (new, flight)));
                }
            }
            Some(Part::Product) => {
                let addend = instruction.tied().iter().filter_map(|word| word.value());
                addend.for_each(|old| _ = self.0.remove(&old));
                let held =
                    held_positions(instruction).filter_map(|at| instruction.operands[at].value());
                self.0.extend(held.map(|value| (value, Flight { age: 0, is_written: false })));
                let sum = instruction.results.iter();
                self.0.extend(sum.map(|&value| (value, Flight { age: 0, is_written: true })));
            }
            Some(Part::Commit) => {
                self.0.values_mut().for_each(|flight| flight.age = OLDEST.min(flight.age + 1));
            }
            Some(Part::Wait) => {
                let pending = instruction.operands[0].bits().unwrap_or(0) as Age;
                let role =
                    |flight: Flight| if flight.is_written { Role::Tied } else { Role::Implicit };
                let done = self.0.extract_if(.., |_, flight| flight.age > pending);
                retired.extend(done.map(|(value, flight)| (value, role(flight))));
            }
            None => {}
        }
        retired
    }

    /// What is in flight, under its new names, once the phis of `to` have taken their operands.
    fn across(&self, function: &Function, liveness: &Liveness, from: Block, to: Block) -> Self {
        let (mut arriving, mut renamed) = (self.clone(), Vec::new());
        for phi in function.phis(to).iter().map(|&phi| &function[phi]) {
            let Some(old) = phi.operands[function.edge_index(from, to)].value() else { continue };
            renamed.extend(self.0.get(&old).map(|&flight| (phi.results[0], flight)));
            if !liveness.is_live_in(to, old) {
                arriving.0.remove(&old);
            }
        }
        arriving.0.extend(renamed);
        arriving
    }

    /// Adds what is in flight on another path, and says whether that was news.
    fn include(&mut self, other: Self) -> bool {
        other.0.into_iter().fold(false, |is_news, (value, flight)| {
            let is_younger = self.0.get(&value).is_none_or(|known| flight < *known);
            self.0.extend(is_younger.then_some((value, flight)));
            is_news || is_younger
        })
    }
}

fn find_retirements(function: &Function) -> BTreeMap<Inst, Retired> {
    let (liveness, positions) = (Liveness::new(function, |_| true), function.positions());
    let mut on_entry = SecondaryMap::<Block, Flights>::new();
    let mut stale: BTreeSet<u32> = (0..function.order.len() as u32).collect();
    let mut retirements = BTreeMap::new();
    while let Some(position) = stale.pop_first() {
        let block = function.order[position as usize];
        let mut flights = on_entry[block].clone();
        for &inst in function.body(block) {
            let retired = flights.step(&function[inst]);
            if Part::of(&function[inst]) == Some(Part::Wait) {
                retirements.insert(inst, retired);
            }
        }
        for &next in function[block].successors.iter().filter(|_| !flights.0.is_empty()) {
            let is_news = on_entry[next].include(flights.across(function, &liveness, block, next));
            stale.extend(is_news.then_some(positions[next]));
        }
    }
    retirements
}

/// Marks the products' values, and the phis and fences that pass them on.
fn mark_pinned(function: &mut Function) {
    let (mut pinned, mut renamings) = (Vec::new(), Vec::new());
    for instruction in function.layout().map(|(_, inst)| &function[inst]) {
        let values = instruction.operands.iter().map(|operand| operand.value());
        match Part::of(instruction) {
            Some(Part::Product) => {
                pinned.extend(&instruction.results);
                pinned.extend(
                    held_positions(instruction).filter_map(|at| instruction.operands[at].value()),
                );
            }
            Some(Part::Fence) => pinned.extend(&instruction.results),
            _ if instruction.op == Op::Phi => {
                renamings.extend(values.flatten().map(|old| (old, instruction.results[0])));
            }
            _ => {}
        }
    }
    renamings.sort_unstable();
    while let Some(value) = pinned.pop() {
        if !std::mem::replace(&mut function[value].is_pinned, true) {
            let first = renamings.partition_point(|renaming| renaming.0 < value);
            let own = renamings[first..].iter().take_while(|renaming| renaming.0 == value);
            pinned.extend(own.map(|renaming| renaming.1));
        }
    }
}
