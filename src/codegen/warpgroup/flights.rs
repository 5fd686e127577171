//! Which values are in flight at each point, before registers are allocated.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_entity::SecondaryMap;
use warpsmith_isa::Modifier;

use super::{Age, OLDEST, Phase, repair::Word};
use crate::ir::{Block, Function, Instruction, Liveness, Role, Value};

/// The positions of the words that a `wgmma` reads while it is in flight, other than its addend:
/// those of its `A` fragment, and the metadata of a sparse one.
pub fn held_positions(wgmma: &Instruction) -> impl Iterator<Item = usize> + use<> {
    let is_sparse = wgmma.machine().is_some_and(|machine| machine.has(Modifier::SP));
    let metadata = is_sparse.then(|| wgmma.sources().len() - 2);
    (0..Phase::descriptor_positions(wgmma).start).chain(metadata)
}

/// A value in flight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Flight {
    /// The least on any path.
    age: Age,
    word: Word,
}

#[derive(Clone, Default)]
pub struct Flights(BTreeMap<Value, Flight>);

/// The values that a wait retires, each with the role in which it must name them.
pub type Retired = Vec<(Value, Role)>;

impl Flights {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.0.keys().copied()
    }

    /// A register of the earliest `wgmma`, and one of its `A` if that has any.
    pub fn oldest(&self) -> Option<Word> {
        let rank = |flight: &&Flight| (std::cmp::Reverse(flight.age), flight.word);
        self.0.values().min_by_key(rank).map(|flight| flight.word)
    }

    pub fn step(&mut self, instruction: &Instruction) -> Retired {
        let mut retired = Retired::new();
        match Phase::of(instruction) {
            Some(Phase::Fence) => {
                for (old, &new) in instruction.tied().iter().zip(&instruction.results) {
                    if let Some(old) = old.value()
                        && let Some(flight) = self.0.remove(&old)
                    {
                        self.0.insert(new, flight);
                    }
                }
            }
            Some(Phase::Start) => self.start(instruction),
            Some(Phase::Commit) => {
                self.0.values_mut().for_each(|flight| flight.age = OLDEST.min(flight.age + 1));
            }
            Some(Phase::Wait) => {
                let pending = instruction.operands[0].bits().unwrap_or(0) as Age;
                let role = |flight: Flight| {
                    if flight.word.is_written { Role::Tied } else { Role::Implicit }
                };
                // A wait closes any group that is still open.
                let done = self.0.extract_if(.., |_, flight| pending == 0 || flight.age > pending);
                retired.extend(done.map(|(value, flight)| (value, role(flight))));
            }
            None => {}
        }
        retired
    }

    fn start(&mut self, wgmma: &Instruction) {
        for old in wgmma.tied().iter().filter_map(|word| word.value()) {
            self.0.remove(&old);
        }
        let flight = |is_written, index: usize, count: usize| {
            let (index, count) = (index as u8, count as u8);
            Flight { age: 0, word: Word { wgmma: wgmma.span, is_written, index, count } }
        };
        let fragment = Phase::descriptor_positions(wgmma).start;
        for at in held_positions(wgmma) {
            let (index, count) = if at < fragment { (at, fragment) } else { (0, 1) };
            if let Some(value) = wgmma.operands[at].value() {
                self.0.insert(value, flight(false, index, count));
            }
        }
        for (index, &value) in wgmma.results.iter().enumerate() {
            self.0.insert(value, flight(true, index, wgmma.results.len()));
        }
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
        let mut is_news = false;
        for (value, flight) in other.0 {
            if self.0.get(&value).is_none_or(|known| flight < *known) {
                self.0.insert(value, flight);
                is_news = true;
            }
        }
        is_news
    }
}

pub fn flights_on_entry(function: &Function, liveness: &Liveness) -> SecondaryMap<Block, Flights> {
    let positions = function.positions();
    let mut on_entry = SecondaryMap::<Block, Flights>::new();
    on_entry.resize(function.blocks.len());
    let mut stale: BTreeSet<u32> = (0..function.order.len() as u32).collect();
    while let Some(position) = stale.pop_first() {
        let block = function.order[position as usize];
        let mut flights = on_entry[block].clone();
        for &inst in function.body(block) {
            flights.step(&function[inst]);
        }
        if flights.0.is_empty() {
            continue;
        }
        for &next in &function[block].successors {
            if on_entry[next].include(flights.across(function, liveness, block, next)) {
                stale.insert(positions[next]);
            }
        }
    }
    on_entry
}
