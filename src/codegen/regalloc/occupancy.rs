//! Which registers are taken at which points.

use super::{
    coalesce::Set,
    ranges::{Point, Range},
    register_set::RegisterSet,
};

/// The points that one word stands for.
const CHUNK: Point = u64::BITS;

/// How many chunks are searched for the next use of a register.
const MAX_LOOKAHEAD: usize = 256;

pub struct Occupancy {
    /// A row of words for each register that has been taken, with a bit for each point.
    rows: Vec<u64>,
    /// For each chunk of points, the registers that are taken throughout it and anywhere in it.
    throughout: Vec<RegisterSet>,
    anywhere: Vec<RegisterSet>,
    /// How many points a range that lingers is taken to last longer.
    lingering: Point,
}

impl Occupancy {
    pub fn new(point_count: Point, lingering: Point) -> Self {
        let chunks =
            vec![RegisterSet::default(); (point_count + lingering).div_ceil(CHUNK) as usize];
        Self { rows: Vec::new(), throughout: chunks.clone(), anywhere: chunks, lingering }
    }

    /// The first and the last chunk that a range touches, each with the points that it covers.
    fn ends(&self, range: Range) -> [(usize, u64); 2] {
        let last = range.end - 1 + if range.lingers { self.lingering } else { 0 };
        let (head, tail) = (u64::MAX << (range.start % CHUNK), u64::MAX >> (!last % CHUNK));
        match [range.start, last].map(|point| (point / CHUNK) as usize) {
            [first, last] if first == last => [(first, head & tail); 2],
            [first, last] => [(first, head), (last, tail)],
        }
    }

    pub fn occupy_set(&mut self, set: &Set, base: u32) {
        for (lane, register) in set.lanes.iter().zip(base..) {
            lane.iter().for_each(|&range| self.occupy(range, register));
        }
    }

    fn occupy(&mut self, range: Range, register: u32) {
        let [first, last] = self.ends(range);
        self.take(register, first);
        if first != last {
            self.take(register, last);
            (first.0 + 1..last.0).for_each(|chunk| self.take(register, (chunk, u64::MAX)));
        }
    }

    pub fn block(&mut self, point: Point, registers: RegisterSet) {
        for register in registers.iter() {
            self.take(register, ((point / CHUNK) as usize, 1 << (point % CHUNK)));
        }
    }

    fn take(&mut self, register: u32, (chunk, points): (usize, u64)) {
        let row = register as usize * self.anywhere.len();
        if row >= self.rows.len() {
            self.rows.resize(row + self.anywhere.len(), 0);
        }
        self.rows[row + chunk] |= points;
        self.anywhere[chunk].insert(register);
        if self.rows[row + chunk] == u64::MAX {
            self.throughout[chunk].insert(register);
        }
    }

    /// The first point from `start` on at which the register is taken, if that is near, or else `end`.
    pub fn free_until(&self, register: u32, start: Point, end: Point) -> Point {
        let first = register as usize * self.anywhere.len();
        let row = self.rows.get(first..first + self.anywhere.len()).unwrap_or_default();
        let taken = |chunk: Point| {
            let points = row.get(chunk as usize)? & u64::MAX << start.saturating_sub(chunk * CHUNK);
            (points != 0).then(|| chunk * CHUNK + points.trailing_zeros())
        };
        let chunks = (start / CHUNK..end.div_ceil(CHUNK)).take(MAX_LOOKAHEAD);
        chunks.filter_map(taken).next().map_or(end, |point| point.min(end))
    }

    /// How many of the set's ranges would meet something, if it started at `base`.
    pub fn collisions(&self, set: &Set, base: u32) -> usize {
        let ranges = set
            .lanes
            .iter()
            .zip(base..)
            .flat_map(|(lane, register)| lane.iter().map(move |it| (it, register)));
        ranges
            .filter(|&(range, register)| {
                self.free_until(register, range.start, range.end) < range.end
            })
            .count()
    }

    /// The `bases` at which the set lies in `available` registers that the summaries do not rule
    /// out. [`Self::first_fit`] has the last word.
    pub fn candidates(&self, set: &Set, bases: RegisterSet, available: RegisterSet) -> RegisterSet {
        set.lanes.iter().zip(0..).fold(bases, |bases, (lane, number)| {
            let mut taken = RegisterSet::default();
            for &range in lane {
                let [(first, _), (last, _)] = self.ends(range);
                taken |= self.throughout[first] | self.throughout[last];
                (first + 1..last).for_each(|chunk| taken |= self.anywhere[chunk]);
            }
            bases & (available & !taken).shifted_down(number)
        })
    }

    /// The lowest of some candidates at which the set meets nothing.
    pub fn first_fit(&self, set: &Set, candidates: RegisterSet) -> Option<u32> {
        let is_free = |register: u32, ends: [(usize, u64); 2]| {
            let row = register as usize * self.anywhere.len();
            let taken = |(chunk, points)| self.rows.get(row + chunk).unwrap_or(&0) & points;
            taken(ends[0]) | taken(ends[1]) == 0
        };
        // Most sets are one short range.
        if let [lane] = &set.lanes[..]
            && let [range] = lane[..]
        {
            let ends = self.ends(range);
            return candidates.iter().find(|&base| is_free(base, ends));
        }
        candidates.iter().find(|&base| {
            let mut lanes = set.lanes.iter().zip(base..);
            lanes.all(|(lane, register)| lane.iter().all(|&it| is_free(register, self.ends(it))))
        })
    }
}
