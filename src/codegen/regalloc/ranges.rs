//! Where each value is live, as ranges of points along the layout.
//!
//! Instruction number `n` reads at point `2n` and writes at point `2n + 1`, so a result may take
//! the register of an operand that dies.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use warpsmith_isa::RegisterFile;

use crate::ir::{Block, Function, Liveness, Op, Value};

pub type Point = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub start: Point,
    /// The first point that it does not cover.
    pub end: Point,
    /// Whose bits the register holds.
    pub value: Value,
    /// Whether it ends at an instruction that reads it after issuing. Whatever takes the register
    /// next has to wait for that.
    pub lingers: bool,
}

/// Sorted, and without overlaps.
pub type RangeList = SmallVec<[Range; 1]>;

pub struct Ranges {
    /// The values that need a register, in the order of their definitions.
    pub lists: Vec<(Value, RangeList)>,
    pub indices: SecondaryMap<Value, Option<u32>>,
    pub point_count: Point,
    pub withheld: Vec<Withheld>,
    /// The [`Self::max_pressure`] of all the values.
    pub pressure: u32,
}

/// Some points at which the highest general registers are not to be had.
pub struct Withheld {
    pub points: std::ops::Range<Point>,
    pub count: u32,
}

/// The points of some blocks.
pub struct Stretches(Vec<std::ops::Range<Point>>);

impl Stretches {
    pub fn of(function: &Function, is_wanted: impl Fn(Block) -> bool) -> Self {
        let all = function.order.iter().scan(0, |end, &block| {
            let start = std::mem::replace(end, *end + 2 * function[block].insts.len() as Point);
            Some((block, start..*end))
        });
        Self(all.filter(|it| is_wanted(it.0)).map(|it| it.1).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn meets<'r>(&self, mut ranges: impl Iterator<Item = &'r Range>) -> bool {
        ranges.any(|range| {
            let next = self.0.get(self.0.partition_point(|it| it.end <= range.start));
            next.is_some_and(|it| it.start < range.end)
        })
    }
}

impl Ranges {
    pub fn new(function: &Function, wanted: impl Fn(Value) -> bool + Copy) -> Self {
        let liveness = Liveness::new(function, wanted);
        let mut ranges = Self {
            lists: Vec::with_capacity(function.size()),
            indices: function.value_map(None),
            point_count: 0,
            withheld: Vec::new(),
            pressure: 0,
        };
        for &block in &function.order {
            let start = ranges.point_count;
            liveness.live_in[block].iter().for_each(|&value| ranges.open(value, start));
            for &inst in &function[block].insts {
                let (instruction, read) = (&function[inst], ranges.point_count);
                let is_phi = instruction.op == Op::Phi;
                let lingers = || {
                    instruction
                        .machine()
                        .is_some_and(|machine| machine.class().reads_late(RegisterFile::General))
                };
                for value in instruction.uses().filter(|&value| !is_phi && wanted(value)) {
                    ranges.extend(value, read + 1, lingers());
                }
                for &result in instruction.results.iter().filter(|&&result| wanted(result)) {
                    ranges.open(result, if is_phi { start } else { read + 1 });
                }
                ranges.point_count += 2;
            }
            for &value in &liveness.live_out[block] {
                ranges.extend(value, ranges.point_count, false);
            }
            let (points, count) = (start..ranges.point_count, function[block].withheld);
            match ranges.withheld.last_mut() {
                Some(last) if last.count == count => last.points.end = points.end,
                _ => ranges.withheld.push(Withheld { points, count }),
            }
        }
        ranges.pressure = ranges.max_pressure(|_| true);
        ranges
    }

    fn open(&mut self, value: Value, start: Point) {
        let index = *self.indices[value].get_or_insert_with(|| {
            self.lists.push((value, RangeList::new()));
            self.lists.len() as u32 - 1
        });
        let list = &mut self.lists[index as usize].1;
        match list.last_mut() {
            Some(last) if last.end == start => last.end += 1,
            _ => list.push(Range { start, end: start + 1, value, lingers: false }),
        }
    }

    fn extend(&mut self, value: Value, end: Point, lingers: bool) {
        let index = self.indices[value].expect("a value is live before it is read");
        let (_, list) = &mut self.lists[index as usize];
        if let Some(last) = list.last_mut() {
            (last.end, last.lingers) = (end, lingers);
        }
    }

    /// The most values that are live at once, of those that `counts` picks, with any that
    /// are withheld there.
    pub fn max_pressure(&self, counts: impl Fn(Value) -> bool) -> u32 {
        let mut changes = vec![0_i32; self.point_count as usize + 1];
        for range in self.lists.iter().filter(|entry| counts(entry.0)).flat_map(|(_, list)| list) {
            changes[range.start as usize] += 1;
            changes[range.end as usize] -= 1;
        }
        for Withheld { points, count } in &self.withheld {
            changes[points.start as usize] += *count as i32;
            changes[points.end as usize] -= *count as i32;
        }
        let totals = changes.into_iter().scan(0, |total, change| {
            *total += change;
            Some(*total)
        });
        totals.max().unwrap_or(0) as u32
    }
}
