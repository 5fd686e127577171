//! Live-range splitting, for sets that assignment found no room for.
//!
//! Aligned runs leave holes, so a function whose pressure fits may still have no assignment that
//! keeps each value in one register. A walk down the layout then puts each value in the home that
//! assignment gave it if it can. The rest live in the holes, and move on when a hole closes. Where a
//! run does not fit, what is in its way moves. Each move is a part of an [`Op::Split`] or a phi, so
//! the function stays in SSA form with one register for each value.

mod homes;
mod shuffle;

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use warpsmith_isa::RegisterFile;

use self::{
    homes::Homes,
    shuffle::{Lane, Run, Scene, Shuffle},
};
use super::{
    Allocation, assign::Assignment, coalesce::Sets, ranges::Point, register_set::RegisterSet,
};
use crate::{
    codegen::in_flight::{ACCUMULATOR_ALIGNMENT, FIRST_REGISTER, Phase},
    ir::{Block, Function, Inst, Instruction, Liveness, Loops, Op, Operand, Source, Value, ssa},
};

/// What is in each register at one point.
struct Holders {
    values: [Option<Value>; RegisterSet::CAPACITY],
    /// It is out of date for a value that is in no register.
    registers: SecondaryMap<Value, u8>,
    taken: RegisterSet,
}

impl Holders {
    fn value(&self, register: u32) -> Option<Value> {
        self.values[register as usize]
    }

    fn register(&self, value: Value) -> Option<u32> {
        Some(self.registers[value].into()).filter(|&register| self.value(register) == Some(value))
    }

    fn insert(&mut self, value: Value, register: u32) {
        (self.values[register as usize], self.registers[value]) = (Some(value), register as u8);
        self.taken.insert(register);
    }

    fn remove(&mut self, value: Value) {
        if let Some(register) = self.register(value) {
            self.values[register as usize] = None;
            self.taken.remove(register);
        }
    }

    fn apply(&mut self, moves: &[(Value, u32)]) {
        moves.iter().for_each(|&(value, _)| self.remove(value));
        moves.iter().for_each(|&(value, register)| self.insert(value, register));
    }
}

struct Splitter<'a> {
    function: &'a mut Function,
    loops: &'a Loops,
    sets: &'a Sets,
    homes: Homes<'a>,
    liveness: Liveness,
    available: RegisterSet,
    holders: Holders,
    last_reads: SecondaryMap<Value, Point>,
    /// Where the current instruction writes, among those that the function had at first. For phis it
    /// is the start of their block.
    point: Point,
    on_exit: SecondaryMap<Block, Option<FxHashMap<Value, u32>>>,
    /// The edge whose registers each block starts with.
    leading_edges: SecondaryMap<Block, usize>,
    /// The register of each result, by its position, which renaming does not change.
    definitions: Vec<(Inst, usize, u32)>,
    moved: Vec<Value>,
    allocation: Allocation,
}

/// Fails if an instruction's runs and the values that live through it cannot all be placed. The
/// function is then left half done.
pub fn split(
    function: &mut Function,
    loops: &Loops,
    sets: &Sets,
    assignment: &Assignment,
    available: RegisterSet,
) -> Option<Allocation> {
    let mut splitter = Splitter {
        loops,
        sets,
        homes: Homes::new(sets, assignment, available),
        liveness: Liveness::new(function, |value| is_general(function, value)),
        available,
        holders: Holders {
            values: [None; _],
            registers: function.value_map(0),
            taken: RegisterSet::default(),
        },
        last_reads: function.value_map(0),
        point: 0,
        on_exit: SecondaryMap::new(),
        leading_edges: SecondaryMap::new(),
        definitions: Vec::new(),
        moved: Vec::new(),
        allocation: Allocation::default(),
        function,
    };
    splitter.function.order.clone().into_iter().try_for_each(|block| splitter.walk(block))?;
    Some(splitter.finish())
}

fn is_general(function: &Function, value: Value) -> bool {
    function[value].file() == Some(RegisterFile::General)
}

impl Splitter<'_> {
    fn scene(&self, block: Block) -> Scene<'_> {
        let Self { homes, holders, last_reads, point, available, .. } = self;
        let owned = *available
            & RegisterSet::range(0..available.end().saturating_sub(self.function[block].withheld));
        Scene {
            function: self.function,
            homes,
            holders,
            last_reads,
            point: *point,
            owned,
            clobbered: RegisterSet::default(),
        }
    }

    fn walk(&mut self, block: Block) -> Option<()> {
        let (insts, phi_count) =
            (self.function[block].insts.clone(), self.function.phi_count(block));
        let end = self.point + 2 * insts.len() as Point;
        for (&inst, read) in insts.iter().zip((self.point..).step_by(2)).skip(phi_count) {
            self.function[inst].uses().for_each(|value| self.last_reads[value] = read + 1);
        }
        self.liveness.live_out[block].iter().for_each(|&value| self.last_reads[value] = end);
        let mut output = self.enter(block, &insts[..phi_count])?;
        self.point += 2 * phi_count as Point;
        for &inst in &insts[phi_count..] {
            self.point += 1;
            output.extend(self.visit(block, inst)?);
            output.push(inst);
            self.point += 1;
        }
        self.function[block].insts = output;
        let leaving = self.liveness.live_out[block].iter();
        self.on_exit[block] = Some(
            leaving
                .map(|&value| Some((value, self.holders.register(value)?)))
                .collect::<Option<_>>()?,
        );
        Some(())
    }

    /// Gives the block's phis, with one more for each value that moves on the way in.
    fn enter(&mut self, block: Block, phis: &[Inst]) -> Option<Vec<Inst>> {
        let function = &*self.function;
        (self.holders.values, self.holders.taken) = ([None; _], RegisterSet::default());
        let walked = function[block].predecessors.iter().enumerate().filter_map(|(edge, &from)| {
            Some((edge, self.on_exit[from].as_ref()?, self.loops.weight(function, from)))
        });
        let Some((edge, arriving, _)) = walked.min_by_key(|it| Reverse(it.2)) else {
            return Some(phis.into());
        };
        self.leading_edges[block] = edge;
        self.liveness.live_in[block]
            .iter()
            .for_each(|value| self.holders.insert(*value, arriving[value]));

        let mut own = Vec::from_iter(
            phis.iter().copied().filter(|&phi| is_general(function, function[phi].results[0])),
        );
        own.sort_by_key(|&phi| self.homes.of(function[phi].results[0]).is_none());
        let runs = Vec::from_iter(own.iter().map(|&phi| {
            let (result, incoming) =
                (function[phi].results[0], function[phi].operands[edge].value());
            let lane = Lane {
                written: Some(result),
                hint: incoming.map(|value| arriving[&value]),
                ..Lane::default()
            };
            Run { lanes: smallvec![lane], starts: self.starts(block, &[lane], false) }
        }));
        let Shuffle { bases, mut moves, .. } = shuffle::plan(self.scene(block), &runs)?;
        self.holders.apply(&moves);
        for (phi, register) in own.into_iter().zip(bases) {
            self.define(phi, 0, register);
        }
        if self.loops.headed_by(block).is_some() {
            self.settle(block, &mut moves);
        }
        let mut output = phis.to_vec();
        for (value, register) in moves {
            let (operand, span) =
                (self.function.operand(value), self.function[self.function.terminator(block)].span);
            let operands = smallvec![operand; self.function[block].predecessors.len()];
            let phi = self.function.insts.push(Instruction {
                op: Op::Phi,
                results: smallvec![value],
                operands,
                span,
            });
            self.definitions.push((phi, 0, register));
            self.moved.push(value);
            output.push(phi);
        }
        // A phi that nothing reads has its register until all the copies are done.
        for &phi in phis {
            self.retire(self.function[phi].results[0]);
        }
        Some(output)
    }

    /// Moves values to where they can stay longer before a loop starts, which spares moving them on
    /// each trip.
    fn settle(&mut self, header: Block, moves: &mut Vec<(Value, u32)>) {
        for &value in &self.liveness.live_in[header] {
            let free = self.scene(header).owned & !self.holders.taken;
            let stay = |register| self.homes.stay(value, register, self.point);
            if let Some(current) = self.holders.register(value)
                && self.homes.of(value) != Some(current)
                && let Some(better) = self.homes.shelter(value, free, self.point)
                && stay(better) > stay(current)
            {
                self.holders.apply(&[(value, better)]);
                moves.retain(|it| it.0 != value);
                moves.push((value, better));
            }
        }
    }

    /// Gives the copies that must come before the instruction, if there are any.
    fn visit(&mut self, block: Block, inst: Inst) -> Option<Option<Inst>> {
        let runs = self.runs(block, inst);
        let clobbered = self
            .function
            .footprint(inst)
            .iter()
            .flat_map(|it| it.registers.iter().copied())
            .collect();
        let Shuffle { bases, moves, duplicates } =
            shuffle::plan(Scene { clobbered, ..self.scene(block) }, &runs)?;
        self.holders.apply(&moves);
        self.moved.extend(moves.iter().map(|it| it.0));
        let dying = SmallVec::<[_; 4]>::from_iter(self.function[inst].uses());
        dying.into_iter().for_each(|value| self.retire(value));

        let mut results = SmallVec::from_iter(moves.iter().map(|it| it.0));
        for &(value, _) in &duplicates {
            let duplicate = self.function.add_value_like(value);
            self.function[duplicate].fixed = None;
            results.push(duplicate);
        }
        let mut written = 0;
        for (lane, register) in
            runs.iter().zip(bases).flat_map(|(run, base)| run.lanes.iter().zip(base..))
        {
            let duplicate = duplicates
                .iter()
                .position(|&(value, to)| (Some(value), to) == (lane.read, register));
            match (lane.operand, duplicate) {
                (Some(position), Some(index)) => {
                    self.function[inst].operands[position].source =
                        Source::Value(results[moves.len() + index]);
                }
                (Some(position), None) if lane.read.is_none() => {
                    _ = self.allocation.copies.insert((inst, position), register)
                }
                _ => {}
            }
            if let Some(result) = lane.written {
                self.define(inst, written, register);
                self.retire(result);
                written += 1;
            }
            self.allocation.register_count = self.allocation.register_count.max(register + 1);
        }
        if results.is_empty() {
            return Some(None);
        }
        let operands =
            moves.iter().chain(&duplicates).map(|it| self.function.operand(it.0)).collect();
        let split = self.function.add_instruction(Instruction {
            op: Op::Split,
            results,
            operands,
            span: self.function[inst].span,
        });
        self.definitions.extend(
            moves.iter().chain(&duplicates).enumerate().map(|(index, it)| (split, index, it.1)),
        );
        Some(Some(split))
    }

    fn define(&mut self, inst: Inst, index: usize, register: u32) {
        self.holders.insert(self.function[inst].results[index], register);
        self.definitions.push((inst, index, register));
    }

    /// Frees the value's register unless it is read again.
    fn retire(&mut self, value: Value) {
        if self.last_reads[value] <= self.point {
            self.holders.remove(value);
        }
    }

    /// The instruction's results in their order, and then its runs of operands, the longest first.
    fn runs(&self, block: Block, inst: Inst) -> SmallVec<[Run; 2]> {
        let (function, instruction) = (&*self.function, &self.function[inst]);
        let general =
            |operand: &Operand| operand.value().filter(|&value| is_general(function, value));
        let is_wgmma = Phase::of(instruction) == Some(Phase::Start);
        let run = |lanes: &[Lane]| Run {
            starts: self.starts(block, lanes, is_wgmma),
            lanes: lanes.into(),
        };

        let (sources, tied) = (instruction.sources(), instruction.tied());
        let words = instruction.results.iter().enumerate().filter(|it| is_general(function, *it.1));
        let results = SmallVec::<[_; 4]>::from_iter(words.map(|(index, &result)| {
            let read = tied.get(index).and_then(general);
            Lane {
                operand: read.map(|_| sources.len() + index),
                read,
                written: Some(result),
                hint: None,
            }
        }));
        let width = if Phase::only_renames(instruction) { 1 } else { results.len().max(1) };
        let mut runs = SmallVec::from_iter(results.chunks(width).map(run));

        let (first_read, mut position) = (runs.len(), 0);
        for words in instruction.runs() {
            let is_free =
                words.iter().filter_map(general).any(|value| function[value].fixed.is_none());
            let is_undefined = words.len() > 2 && words.iter().all(|word| word.is_undefined());
            if position < sources.len()
                && (words.len() > 1 || is_wgmma)
                && (is_free || is_undefined)
            {
                let lanes = (position..).zip(words).map(|(at, word)| Lane {
                    operand: Some(at),
                    read: general(word),
                    ..Lane::default()
                });
                runs.push(run(&SmallVec::<[_; 4]>::from_iter(lanes)));
            }
            position += words.len();
        }
        runs[first_read..].sort_by_key(|run: &Run| Reverse(run.lanes.len()));
        runs
    }

    /// The registers at which a run may start.
    fn starts(&self, block: Block, lanes: &[Lane], is_wgmma: bool) -> RegisterSet {
        let first = lanes[0].written;
        if let Some(fixed) = first.and_then(|result| self.function[result].fixed) {
            return RegisterSet::single(fixed.into());
        }
        let owned = first.map_or(self.scene(block).owned, |result| self.homes.allowed(result));
        let alignment = if is_wgmma && first.is_some() { ACCUMULATOR_ALIGNMENT } else { 1 };
        let reachable = !RegisterSet::range(0..if is_wgmma { FIRST_REGISTER } else { 0 });
        let aligned = RegisterSet::multiples(self.sets.alignment(lanes.len()).max(alignment));
        (owned & reachable).starts_of(lanes.len() as u32) & aligned
    }

    fn finish(self) -> Allocation {
        let Self { function, mut allocation, .. } = self;
        ssa::repair(function, self.moved);
        for (inst, index, register) in self.definitions {
            allocation.locations[function[inst].results[index]] = Some(register);
            allocation.register_count = allocation.register_count.max(register + 1);
        }
        // The phis that join a value's parts are where the block's leading edge has it.
        for &block in &function.order {
            for phi in function.phis(block).iter().map(|&phi| &function[phi]) {
                let leading = phi.operands[self.leading_edges[block]]
                    .value()
                    .and_then(|it| allocation.locations[it]);
                let location = &mut allocation.locations[phi.results[0]];
                *location = location.or(leading);
            }
        }
        allocation
    }
}
