//! Gives each set the lowest registers that are free wherever it is live.

use std::{
    array::from_fn,
    ops::{BitAnd, BitOr, BitOrAssign, Not},
};

use rustc_hash::FxHashMap;

use super::{
    coalesce::{Place, Set, Sets},
    ranges::{Point, Range},
};

/// The points that one summary of [`Occupancy`] stands for.
const CHUNK: usize = 16;
/// For how many points after a late read its register is better left alone.
const LINGERING: Point = 64;
/// How many registers above its needs even a small kernel may spend on comfort.
const LEAST_SPARE: u32 = 3;

/// The base of a set that found no room.
const NOWHERE: u32 = 256;

pub struct Assignment {
    /// The register of each set's first lane.
    bases: Vec<u32>,
    /// One more than the highest register.
    pub end: u32,
    is_complete: bool,
}

impl Assignment {
    pub fn register(&self, place: Place) -> u32 {
        self.bases[place.set as usize] + place.lane
    }
}

/// The orders in which sets are placed. None is always best, so they are tried in turn.
#[derive(Clone, Copy)]
enum Order {
    /// Runs first, so that single words fill the holes between them.
    Widest,
    /// Down the layout, which is the best order where there are no runs.
    Earliest,
    /// What lives longest first, so that what comes and goes has the rest in one piece.
    Longest,
}

/// What some spare registers may be spent on.
#[derive(Clone, Copy)]
enum Comfort {
    None,
    /// Keeping the sources of an instruction in different banks.
    Banks(RegisterSet),
    /// That, and sparing an instruction the wait for a late read of its result's register.
    LateReads(RegisterSet),
}

/// The assignment with the fewest registers, or the first that ends within `goal`. A thrifty one
/// spends none on comfort.
pub fn assign(
    sets: &Sets,
    available: RegisterSet,
    goal: u32,
    is_thrifty: bool,
) -> Option<Assignment> {
    let mut urgencies = vec![0; sets.sets.len()];
    let comfortable = if is_thrifty { 0 } else { sets.pressure + sets.pressure / 8 + LEAST_SPARE };
    let spare = available & RegisterSet::range(0..goal.min(comfortable));
    let mut best = assign_in(Order::Widest, sets, available, Comfort::LateReads(spare), &urgencies);
    if best.end > goal && sets.pressure <= goal && !is_thrifty {
        let tighter = assign_in(Order::Widest, sets, available, Comfort::Banks(spare), &urgencies);
        best = std::cmp::min_by_key(best, tighter, |assignment| assignment.end);
    }
    // Each order gets more tries the more that it usually gains from them.
    let orders = [(Order::Widest, 6), (Order::Longest, 2), (Order::Earliest, 1)];
    for (order, rounds) in orders {
        urgencies.fill(0);
        for _ in 0..if sets.pressure <= goal { rounds } else { 1 } {
            if best.end <= goal {
                return best.is_complete.then_some(best);
            }
            let attempt = assign_in(order, sets, available, Comfort::None, &urgencies);
            // What did not fit goes earlier next time.
            for ((set, base), urgency) in sets.sets.iter().zip(&attempt.bases).zip(&mut urgencies) {
                *urgency += u32::from(base + set.lanes.len() as u32 > goal);
            }
            best = std::cmp::min_by_key(best, attempt, |assignment| assignment.end);
        }
    }
    best.is_complete.then_some(best)
}

/// When a set is placed: the least goes first. It is one number, as that is much quicker to sort by.
fn turn(order: Order, sets: &Sets, set: &Set, urgency: u32) -> u64 {
    let ranges = || set.lanes.iter().flatten();
    let start = set.lanes.iter().filter_map(|lane| lane.first()).map(|range| range.start).min();
    let width = set.lanes.len() as u32;
    let rank = match order {
        Order::Widest => 2 * width + u32::from(ranges().nth(set.lanes.len()).is_some()),
        Order::Earliest => 0,
        Order::Longest => {
            ranges().map(|range| range.end - range.start).sum::<u32>().max(1).ilog2() / 2
        }
    };
    let claims = [
        (set.fixed.is_some().into(), 1),
        (sets.withheld_from(set), 8),
        (width / 8, 6),
        (urgency, 6),
        (rank, 10),
    ];
    let precedence = claims
        .into_iter()
        .fold(0, |key, (claim, bits): (u32, u32)| key << bits | claim.min((1 << bits) - 1));
    u64::from(!precedence) << u32::BITS | u64::from(start.unwrap_or(0))
}

fn assign_in(
    order: Order,
    sets: &Sets,
    available: RegisterSet,
    comfort: Comfort,
    urgencies: &[u32],
) -> Assignment {
    let unmerged = sets.sets.iter().enumerate().filter(|(_, set)| !set.lanes.is_empty());
    let mut queue: Vec<(u64, usize)> =
        unmerged.map(|(index, set)| (turn(order, sets, set, urgencies[index]), index)).collect();
    queue.sort_unstable();
    let mut exact = Occupancy::new(sets.point_count, 0);
    let (mut roomy, spare) = match comfort {
        Comfort::None => (None, None),
        Comfort::Banks(spare) => (None, Some(spare)),
        Comfort::LateReads(spare) => {
            (Some(Occupancy::new(sets.point_count, LINGERING)), Some(spare))
        }
    };
    let mut assignment =
        Assignment { bases: vec![NOWHERE; sets.sets.len()], end: 0, is_complete: true };
    let hints: FxHashMap<usize, u32> = sets.hints().collect();
    let mut clobbers = &sets.clobbers[..];
    for (_, index) in queue {
        let set = &sets.sets[index];
        // The fixed sets come first, and they are what a call overwrites its registers with.
        if set.fixed.is_none() {
            for &(point, registers) in std::mem::take(&mut clobbers) {
                exact.block(point, registers);
                roomy.iter_mut().for_each(|roomy| roomy.block(point, registers));
            }
        }
        let aligned = RegisterSet::multiples(sets.alignment(set.lanes.len()).max(set.alignment));
        let wanted = set.fixed.map_or(aligned & !RegisterSet::range(0..set.least), |fixed| {
            RegisterSet::single(fixed.into())
        });
        let owned = RegisterSet::range(0..available.end().saturating_sub(sets.withheld_from(set)));
        let base_of =
            |set: u32| Some(assignment.bases[set as usize]).filter(|&base| base != NOWHERE);
        let bank = spare.filter(|_| set.lanes.len() == 1).and_then(|spare| {
            let even = RegisterSet::multiples(2);
            Some(spare & if sets.rivals.quieter_bank(index, base_of)? == 0 { even } else { !even })
        });
        let first_free = |occupancy: &Occupancy, among| {
            let free = occupancy.free_bases(set, among & owned) & wanted;
            bank.and_then(|bank| (free & bank).first()).or(free.first())
        };
        let hinted = hints.get(&index).and_then(|&hint| {
            (exact.free_bases(set, available & owned) & wanted & RegisterSet::single(hint)).first()
        });
        let base = hinted
            .or_else(|| first_free(roomy.as_ref()?, spare?))
            .or_else(|| first_free(&exact, available));
        let Some(base) = base else {
            assignment.end = assignment.end.max(NOWHERE) + 1;
            assignment.is_complete = false;
            continue;
        };
        for occupancy in roomy.iter_mut().chain([&mut exact]) {
            for (lane, register) in set.lanes.iter().zip(base..) {
                lane.iter().for_each(|&range| occupancy.occupy(range, register));
            }
        }
        assignment.bases[index] = base;
        assignment.end = assignment.end.max(base + set.lanes.len() as u32);
    }
    assignment
}

/// The registers that are taken at each point.
struct Occupancy {
    points: Vec<RegisterSet>,
    /// For each chunk of points, the registers that are taken throughout it, which its points
    /// leave out, and those that are taken anywhere in it.
    throughout: Vec<RegisterSet>,
    anywhere: Vec<RegisterSet>,
    /// How many points a range that lingers is taken to last longer.
    lingering: Point,
}

impl Occupancy {
    fn new(point_count: Point, lingering: Point) -> Self {
        let point_count = point_count + lingering;
        let chunks = vec![RegisterSet::default(); (point_count as usize).div_ceil(CHUNK)];
        Self {
            points: vec![RegisterSet::default(); point_count as usize],
            throughout: chunks.clone(),
            anywhere: chunks,
            lingering,
        }
    }

    /// The chunks that a range touches, each with the points of it that are covered.
    fn pieces(
        &self,
        range: Range,
    ) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> + use<> {
        let end = range.end + if range.lingers { self.lingering } else { 0 };
        let (start, end) = (range.start as usize, end as usize);
        (start / CHUNK..end.div_ceil(CHUNK))
            .map(move |chunk| (chunk, start.max(chunk * CHUNK)..end.min((chunk + 1) * CHUNK)))
    }

    fn taken(&self, range: Range) -> RegisterSet {
        self.pieces(range).fold(RegisterSet::default(), |taken, (chunk, points)| {
            match points.len() {
                CHUNK => taken | self.anywhere[chunk],
                _ => self.points[points]
                    .iter()
                    .fold(taken | self.throughout[chunk], |taken, &point| taken | point),
            }
        })
    }

    fn occupy(&mut self, range: Range, register: u32) {
        for (chunk, points) in self.pieces(range) {
            self.anywhere[chunk].insert(register);
            match points.len() {
                CHUNK => self.throughout[chunk].insert(register),
                _ => self.points[points].iter_mut().for_each(|point| point.insert(register)),
            }
        }
    }

    fn block(&mut self, point: Point, registers: RegisterSet) {
        self.points[point as usize] |= registers;
        self.anywhere[point as usize / CHUNK] |= registers;
    }

    /// The registers at which the set could start, alignment apart.
    fn free_bases(&self, set: &Set, available: RegisterSet) -> RegisterSet {
        set.lanes.iter().zip(0..).fold(available, |bases, (lane, number)| {
            let taken =
                lane.iter().fold(RegisterSet::default(), |taken, &range| taken | self.taken(range));
            bases & (available & !taken).shifted_down(number)
        })
    }
}

/// Registers of one file, a bit each.
#[derive(Clone, Copy, Default)]
pub struct RegisterSet([u64; 4]);

impl RegisterSet {
    pub fn range(registers: std::ops::Range<u32>) -> Self {
        let ones = |count: u32| !u64::MAX.unbounded_shl(count);
        let below = |end: u32| Self([0, 64, 128, 192].map(|first| ones(end.saturating_sub(first))));
        below(registers.end) & !below(registers.start)
    }

    /// `step` is a power of two.
    fn multiples(step: u32) -> Self {
        Self([(step.ilog2()..6).fold(1, |word: u64, power| word | word << (1 << power)); 4])
    }

    fn insert(&mut self, register: u32) {
        self.0[register as usize / 64] |= 1 << (register % 64);
    }

    pub fn remove(&mut self, register: u32) {
        *self = *self & !Self::single(register);
    }

    fn single(register: u32) -> Self {
        Self([0, 1, 2, 3].map(|word| u64::from(register / 64 == word) << (register % 64)))
    }

    /// One more than the highest.
    fn end(self) -> u32 {
        let last = self.0.iter().rposition(|&word| word != 0);
        last.map_or(0, |index| 64 * (index as u32 + 1) - self.0[index].leading_zeros())
    }

    fn first(self) -> Option<u32> {
        let index = self.0.iter().position(|&word| word != 0)?;
        Some(64 * index as u32 + self.0[index].trailing_zeros())
    }

    fn shifted_down(self, distance: u32) -> Self {
        if distance == 0 {
            return self;
        }
        let word = |index: usize| {
            u128::from(self.0.get(index + distance as usize / 64).copied().unwrap_or(0))
        };
        Self(from_fn(|index| ((word(index + 1) << 64 | word(index)) >> (distance % 64)) as u64))
    }
}

impl FromIterator<u8> for RegisterSet {
    fn from_iter<T: IntoIterator<Item = u8>>(registers: T) -> Self {
        registers.into_iter().fold(Self::default(), |set, one| set | Self::single(one.into()))
    }
}

impl BitAnd for RegisterSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(from_fn(|index| self.0[index] & other.0[index]))
    }
}

impl BitOr for RegisterSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(from_fn(|index| self.0[index] | other.0[index]))
    }
}

impl BitOrAssign for RegisterSet {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl Not for RegisterSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(|word| !word))
    }
}
