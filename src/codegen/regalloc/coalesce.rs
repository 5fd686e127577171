//! Coalescing: merges values into sets that are placed as one.
//!
//! A set is a row of lanes, which become neighbouring registers and have nothing to do with a
//! warp's lanes. Values share a lane if their ranges do not overlap. The results of an instruction
//! start out as one set. Each operand that is part of a run, or tied, starts out as a copy that
//! lives for just that read, in the lane where the instruction needs it. Coalescing then tries to
//! put the copied value in that lane too, and the operands of each phi in the lane of its result,
//! the most frequent first.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use smallvec::{SmallVec, smallvec};
use warpsmith_isa::{Opcode, RegisterFile, timing::Class};

use super::{
    ranges::{Point, Range, RangeList, Ranges, Withheld},
    register_set::RegisterSet,
};
use crate::{
    codegen::in_flight::{self, Phase},
    ir::{Function, Inst, Loops, Op, Role, Value},
};

/// A lane of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub set: u32,
    pub lane: u32,
}

pub struct Set {
    /// Empty once it has been merged into another.
    pub lanes: SmallVec<[RangeList; 1]>,
    /// The register of its first lane, if it has no choice.
    pub fixed: Option<u8>,
    /// The lowest register that it may start at, and what that must at least be a multiple of.
    pub least: u32,
    pub alignment: u32,
    /// Where its first lane went, or itself.
    merged_into: Place,
}

/// A wish that a value were in a place.
struct Affinity {
    value: Value,
    place: Place,
    priority: Priority,
}

/// The highest is served first: frequent copies, of those the long runs, and then the newest
/// values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    weight: u32,
    /// It goes before the [`Demand`]s of its weight whose runs are no longer than this.
    run_length: usize,
    value: Option<Value>,
}

/// The most steps of a sum that are followed back to its phi.
const MAX_CHAIN: usize = 256;
/// Adding to a lane takes as long as it is, so past this many ranges a copy starts another.
const MAX_RANGES: usize = 4096;

/// The priority of a value that cannot be copied without a wait.
const PINNED: Priority = Priority { weight: u32::MAX, run_length: usize::MAX, value: None };
/// The run lengths that the operands of phis and of warpgroup fences rank with.
const PHI_RUN_LENGTH: usize = 2;
const FENCE_RUN_LENGTH: usize = 3;

/// An operand that has a lane of its own unless coalescing frees it.
struct Demand {
    inst: Inst,
    run: std::ops::Range<usize>,
    read: Point,
    weight: u32,
}

pub struct Sets {
    pub file: RegisterFile,
    pub sets: Vec<Set>,
    pub point_count: Point,
    /// No assignment takes fewer registers than this.
    pub pressure: u32,
    /// The points at which calls overwrite registers, and which those are.
    pub clobbers: Vec<(Point, RegisterSet)>,
    /// The registers that values are moved to or from, where being there would save the move.
    hints: Vec<(Value, u8)>,
    withheld: Vec<Withheld>,
    /// The set that each value started in.
    indices: SecondaryMap<Value, Option<u32>>,
    members: Vec<Value>,
    copies: Vec<((Inst, usize), Place, Option<Value>)>,
}

impl Sets {
    pub fn new(function: &Function, loops: &Loops, ranges: Ranges, file: RegisterFile) -> Self {
        let Ranges { lists, indices, point_count, mut withheld, pressure } = ranges;
        withheld.retain(|part| part.count > 0 && file == RegisterFile::General);
        let members = lists.iter().map(|entry| entry.0).collect();
        let singles = lists.into_iter().zip(0..).map(|((value, list), set)| Set {
            lanes: smallvec![list],
            fixed: function[value].fixed,
            least: 0,
            alignment: 1,
            merged_into: Place { set, lane: 0 },
        });
        // Runs add sets, and growing would copy them all.
        let mut all = Vec::with_capacity(singles.size_hint().0 + function.size() / 2);
        all.extend(singles);
        let mut sets = Self {
            file,
            sets: all,
            point_count,
            pressure,
            clobbers: Vec::new(),
            hints: Vec::new(),
            withheld,
            indices,
            members,
            copies: Vec::new(),
        };
        let (affinities, demands) = sets.collect_wishes(function, loops);
        sets.grant_wishes(function, affinities, demands);
        sets.update_in_place(function, loops);
        if file == RegisterFile::General {
            sets.restrict_wgmma_operands(function);
            sets.overwrite_late_sources(function);
        }
        sets
    }

    /// What the phis, the tied operands and the runs want, in layout order.
    fn collect_wishes(
        &mut self,
        function: &Function,
        loops: &Loops,
    ) -> (Vec<Affinity>, Vec<Demand>) {
        let (mut affinities, mut demands) = (Vec::new(), Vec::new());
        for ((block, inst), number) in function.layout().zip(0..) {
            let instruction = &function[inst];
            if instruction.op == Op::Phi {
                let Some(place) = self.place(instruction.results[0]) else { continue };
                for (operand, &from) in
                    instruction.operands.iter().zip(&function[block].predecessors)
                {
                    let Some(value) = operand.value() else { continue };
                    let priority = if function[value].is_pinned {
                        PINNED
                    } else {
                        let weight = loops.weight(function, from);
                        Priority { weight, run_length: PHI_RUN_LENGTH, value: Some(value) }
                    };
                    affinities.push(Affinity { value, place, priority });
                }
            } else {
                let (read, weight) = (2 * number, loops.weight(function, block));
                self.add_instruction(function, inst, read, weight, &mut affinities, &mut demands);
            }
        }
        (affinities, demands)
    }

    /// Merges sets for the wishes of both kinds, the most valuable first.
    fn grant_wishes(
        &mut self,
        function: &Function,
        mut affinities: Vec<Affinity>,
        mut demands: Vec<Demand>,
    ) {
        affinities.sort_by_key(|affinity| Reverse(affinity.priority));
        demands.sort_by_key(|demand| Reverse((demand.weight, demand.run.len())));
        let mut demands = demands.into_iter().peekable();
        for affinity in affinities {
            while let Some(demand) = demands.next_if(|next| {
                (next.weight, next.run.len())
                    > (affinity.priority.weight, affinity.priority.run_length)
            }) {
                self.satisfy(function, demand);
            }
            let may_be_copied =
                affinity.priority != PINNED && function[affinity.value].file().is_some();
            if !(may_be_copied && self.is_crowded(affinity.place)) {
                self.try_to_move(affinity.value, affinity.place);
            }
        }
        demands.for_each(|demand| self.satisfy(function, demand));
    }

    /// Keeps what a loop accumulates in its phi's lane throughout, which would otherwise have a gap
    /// that little else fits into.
    fn update_in_place(&mut self, function: &Function, loops: &Loops) {
        let headers = function.order.iter().filter(|&&block| loops.headed_by(block).is_some());
        for phi in headers.flat_map(|&header| function.phis(header)).map(|&phi| &function[phi]) {
            let Some(place) = self.place(phi.results[0]) else { continue };
            for incoming in phi.uses() {
                let addend = |&value: &Value| {
                    let definition = function.definition(function.operand(value))?;
                    let is_sum = matches!(
                        definition.opcode()?,
                        Opcode::FFMA | Opcode::DFMA | Opcode::HFMA2 | Opcode::IDP | Opcode::IMAD
                    );
                    let results = &definition.results;
                    let from_last = results.iter().rev().position(|&result| result == value)?;
                    definition.sources().iter().rev().nth(from_last).filter(|_| is_sum)?.value()
                };
                let chain: SmallVec<[Value; 16]> =
                    std::iter::successors(Some(incoming), addend).take(MAX_CHAIN).collect();
                if chain.last() == Some(&phi.results[0]) {
                    chain.into_iter().for_each(|value| self.try_to_move(value, place));
                }
            }
        }
    }

    /// Lets a result take the place of a source that is read late and dies there. Nothing then has
    /// to wait for that read.
    fn overwrite_late_sources(&mut self, function: &Function) {
        for instruction in function.layout().map(|(_, inst)| &function[inst]) {
            let (Some(machine), &[result]) = (instruction.machine(), &instruction.results[..])
            else {
                continue;
            };
            if matches!(machine.class(), Class::Transcendental | Class::Shared)
                && let Some(place) = instruction.uses().find_map(|value| self.lone_place(value))
                && self.lone_place(result).is_some()
            {
                self.try_to_move(result, place);
            }
        }
    }

    /// The value's place, if its set is a single range in a single lane.
    fn lone_place(&self, value: Value) -> Option<Place> {
        let place = self.place(value)?;
        let [lane] = &self.sets[place.set as usize].lanes[..] else { return None };
        (lane.len() == 1).then_some(place)
    }

    /// Keeps the operands of each `wgmma` in the registers that it can reach.
    fn restrict_wgmma_operands(&mut self, function: &Function) {
        let is_wgmma = |inst: &Inst| Phase::of(&function[*inst]) == Some(Phase::Start);
        let copies = self.copies.iter().filter(|((inst, _), ..)| is_wgmma(inst));
        let mut places: Vec<Place> = copies.map(|&(_, place, _)| self.resolve(place)).collect();
        for inst in function.layout().map(|(_, inst)| inst).filter(is_wgmma) {
            places.extend(
                function[inst].sources().iter().filter_map(|word| self.place(word.value()?)),
            );
            if let Some(sum) = self.place(function[inst].results[0]) {
                self.sets[sum.set as usize].alignment = in_flight::ACCUMULATOR_ALIGNMENT;
                places.push(sum);
            }
        }
        for place in places {
            self.sets[place.set as usize].least = in_flight::FIRST_REGISTER;
        }
    }

    fn add_instruction(
        &mut self,
        function: &Function,
        inst: Inst,
        read: Point,
        weight: u32,
        affinities: &mut Vec<Affinity>,
        demands: &mut Vec<Demand>,
    ) {
        let instruction = &function[inst];
        if self.file == RegisterFile::General {
            self.note_conventions(function, inst, read);
        }
        if instruction.results.len() < 2 && !instruction.binds_operands() {
            return;
        }
        let results: SmallVec<[Place; 4]> =
            instruction.results.iter().filter_map(|&result| self.place(result)).collect();
        if results.len() > 1 && !Phase::only_renames(instruction) {
            let run = self.add_set(results.len());
            self.sets[run as usize].fixed = self.sets[results[0].set as usize].fixed;
            for (result, lane) in results.iter().zip(0..) {
                self.absorb(result.set, Place { set: run, lane });
            }
        }
        let mut start = 0;
        for run in instruction.runs() {
            let positions = start..start + run.len();
            start = positions.end;
            let is_ours = || {
                run.iter()
                    .filter_map(|word| word.value())
                    .any(|value| self.indices[value].is_some() && function[value].fixed.is_none())
            };
            let is_all_undefined = || {
                self.file == RegisterFile::General
                    && run.len() > 2
                    && run.iter().all(|word| word.is_undefined())
            };
            if run.len() > 1 && (is_ours() || is_all_undefined()) {
                demands.push(Demand { inst, run: positions, read, weight });
            } else if let (Role::Tied, Some(value)) = (run[0].role, run[0].value()) {
                let result = instruction.results[positions.start - instruction.sources().len()];
                if let Some(place) = self.place(result) {
                    self.reserve(place, (inst, positions.start), read, Some(value));
                    let priority = match Phase::of(instruction) {
                        _ if function[value].is_pinned => PINNED,
                        // The runs that the results are for come first.
                        Some(Phase::Fence) => {
                            Priority { weight, run_length: FENCE_RUN_LENGTH, value: None }
                        }
                        _ => Priority { weight, run_length: usize::MAX, value: None },
                    };
                    affinities.push(Affinity { value, place, priority });
                }
            }
        }
    }

    fn note_conventions(&mut self, function: &Function, inst: Inst, read: Point) {
        let instruction = &function[inst];
        if let Some(callee) = function.footprint(inst) {
            self.clobbers.push((read + 1, callee.registers.iter().copied().collect()));
        } else if instruction.opcode() == Some(Opcode::MOV)
            && let (from, to) = (instruction.operands[0].value(), instruction.results[0])
            && let Some(from) = from
        {
            let hint = |(own, other): (Value, Value)| Some((own, function[other].fixed?));
            self.hints.extend([(from, to), (to, from)].into_iter().filter_map(hint));
        }
    }

    /// The sets that would like their first lanes in certain registers.
    pub fn hints(&self) -> impl Iterator<Item = (u32, u32)> {
        self.hints.iter().filter_map(|&(value, register)| {
            let place = self.place(value)?;
            Some((place.set, u32::from(register).checked_sub(place.lane)?))
        })
    }

    fn add_set(&mut self, width: usize) -> u32 {
        let set = self.sets.len() as u32;
        self.sets.push(Set {
            lanes: (0..width).map(|_| RangeList::new()).collect(),
            fixed: None,
            least: 0,
            alignment: 1,
            merged_into: Place { set, lane: 0 },
        });
        set
    }

    /// Holds a lane for an operand's copy.
    fn reserve(&mut self, place: Place, operand: (Inst, usize), read: Point, value: Option<Value>) {
        if let Some(value) = value {
            insert(
                &mut self.sets[place.set as usize].lanes[place.lane as usize],
                Range { start: read, end: read + 1, value, lingers: true },
            );
        }
        self.copies.push((operand, place, value));
    }

    fn satisfy(&mut self, function: &Function, Demand { inst, run, read, .. }: Demand) {
        let words = &function[inst].operands[run.clone()];
        let places: SmallVec<[Option<Place>; 4]> =
            words.iter().map(|word| self.place(word.value()?)).collect();
        let is_in_place = places[0].is_some_and(|first| {
            first.lane % self.alignment(words.len()) == 0
                && places
                    .iter()
                    .zip(first.lane..)
                    .all(|(&place, lane)| place == Some(Place { lane, ..first }))
        });
        if !is_in_place {
            let set = self.add_set(words.len());
            let lanes =
                || words.iter().map(|word| word.value()).zip((0..).map(|lane| Place { set, lane }));
            for ((value, place), position) in lanes().zip(run) {
                self.reserve(place, (inst, position), read, value);
            }
            for (value, place) in lanes() {
                if let Some(value) = value {
                    self.try_to_move(value, place);
                }
            }
        }
    }

    /// `DMMA` needs its long runs aligned to their lengths.
    pub fn alignment(&self, width: usize) -> u32 {
        match (self.file, width) {
            (RegisterFile::General, 8 | 16) => width as u32,
            _ => self.file.alignment(width.min(u8::MAX.into()) as u8).into(),
        }
    }

    pub fn place(&self, value: Value) -> Option<Place> {
        self.indices[value].map(|set| self.resolve(Place { set, lane: 0 }))
    }

    fn is_crowded(&self, place: Place) -> bool {
        let Place { set, lane } = self.resolve(place);
        self.sets[set as usize].lanes[lane as usize].len() >= MAX_RANGES
    }

    fn resolve(&self, mut place: Place) -> Place {
        loop {
            let next = self.sets[place.set as usize].merged_into;
            if next.set == place.set {
                return place;
            }
            place = Place { set: next.set, lane: next.lane + place.lane };
        }
    }

    /// Merges the sets so that `value` is at `place`, if the narrower one then lies aligned within
    /// the wider one and no lane holds two values at once.
    fn try_to_move(&mut self, value: Value, place: Place) {
        let Some(own) = self.place(value) else { return };
        let mut pair = [own, self.resolve(place)];
        let set = |place: Place| &self.sets[place.set as usize];
        pair.sort_by_key(|&place| {
            (set(place).lanes.len(), set(place).lanes[place.lane as usize].len())
        });
        let ([small, large], [inner, outer]) = (pair, pair.map(set));
        let Some(offset) = large.lane.checked_sub(small.lane) else { return };
        let fits = small.set != large.set
            && inner.fixed.or(outer.fixed).is_none()
            && offset % self.alignment(inner.lanes.len()) == 0
            && offset as usize + inner.lanes.len() <= outer.lanes.len()
            && inner
                .lanes
                .iter()
                .zip(&outer.lanes[offset as usize..])
                .all(|(inner, outer)| !interfere(inner, outer));
        if fits {
            self.absorb(small.set, Place { set: large.set, lane: offset });
        }
    }

    fn absorb(&mut self, set: u32, into: Place) {
        self.sets[set as usize].merged_into = into;
        let lanes = std::mem::take(&mut self.sets[set as usize].lanes);
        for (mut inner, outer) in
            lanes.into_iter().zip(&mut self.sets[into.set as usize].lanes[into.lane as usize..])
        {
            if inner.len() > outer.len() {
                std::mem::swap(&mut inner, outer);
            }
            inner.into_iter().for_each(|range| insert(outer, range));
        }
    }

    /// The registers that the set may start at, and those that the warp owns while it lives.
    pub fn choices(&self, set: &Set, available: RegisterSet) -> (RegisterSet, RegisterSet) {
        let aligned = RegisterSet::multiples(self.alignment(set.lanes.len()).max(set.alignment));
        let wanted = match (set.fixed, set.least) {
            (Some(fixed), _) => RegisterSet::single(fixed.into()),
            (None, 0) => aligned,
            (None, least) => aligned & !RegisterSet::range(0..least),
        };
        match self.withheld_from(set) {
            0 => (wanted, available),
            count => (wanted, RegisterSet::range(0..available.end().saturating_sub(count))),
        }
    }

    /// The most registers that are withheld anywhere that the set is live.
    pub fn withheld_from(&self, set: &Set) -> u32 {
        let meets = |Withheld { points, .. }: &&Withheld| {
            set.lanes.iter().flatten().any(|it| it.start < points.end && points.start < it.end)
        };
        self.withheld.iter().filter(meets).map(|part| part.count).max().unwrap_or(0)
    }

    pub fn values(&self) -> impl Iterator<Item = (Value, Place)> {
        self.members.iter().filter_map(|&value| Some((value, self.place(value)?)))
    }

    /// The operands that are not read from their values' own lanes.
    pub fn operands(&self) -> impl Iterator<Item = ((Inst, usize), Place)> {
        let resolved = self
            .copies
            .iter()
            .map(|&(operand, place, value)| (operand, self.resolve(place), value));
        resolved
            .filter(|&(_, place, value)| value.and_then(|value| self.place(value)) != Some(place))
            .map(|copy| (copy.0, copy.1))
    }
}

/// The ranges of `list` that overlap `range`.
fn overlapping(list: &RangeList, range: Range) -> std::ops::Range<usize> {
    let first = list.partition_point(|other| other.end <= range.start);
    first..first + list[first..].iter().take_while(|other| other.start < range.end).count()
}

fn interfere(left: &RangeList, right: &RangeList) -> bool {
    let (short, long) = if left.len() <= right.len() { (left, right) } else { (right, left) };
    short
        .iter()
        .any(|&range| long[overlapping(long, range)].iter().any(|other| other.value != range.value))
}

/// Adds a range, and joins it with those of the same value that it overlaps.
fn insert(list: &mut RangeList, mut range: Range) {
    if list.last().is_none_or(|last| last.end <= range.start) {
        return list.push(range);
    }
    let overlaps = overlapping(list, range);
    for other in list.drain(overlaps.clone()) {
        let last = if other.end >= range.end { other } else { range };
        range = Range { start: range.start.min(other.start), ..last };
    }
    list.insert(overlaps.start, range);
}
