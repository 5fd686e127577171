//! Makes room for one instruction: finds a place for each of its runs, and moves what is in the way.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::{
    super::{ranges::Point, register_set::RegisterSet},
    Holders,
    homes::Homes,
};
use crate::ir::{Function, Value};

/// The cost of a copy, beside which the least preference counts for one.
const COPY: u32 = 4;
/// Moving a value that may be in flight costs a wait.
const PINNED_COPY: u32 = 64 * COPY;

/// Neighbouring registers that an instruction reads or writes as one.
pub struct Run {
    pub lanes: SmallVec<[Lane; 4]>,
    /// The registers that it may start at.
    pub starts: RegisterSet,
}

#[derive(Clone, Copy, Default)]
pub struct Lane {
    /// The position of the operand that is read there.
    pub operand: Option<usize>,
    pub read: Option<Value>,
    pub written: Option<Value>,
    /// For a phi, where its operand is.
    pub hint: Option<u32>,
}

/// The state in front of an instruction.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub function: &'a Function,
    pub homes: &'a Homes<'a>,
    pub holders: &'a Holders,
    /// Values that are read after this point are live after the instruction.
    pub last_reads: &'a SecondaryMap<Value, Point>,
    pub point: Point,
    /// The registers that the warp owns here, and those that the instruction destroys.
    pub owned: RegisterSet,
    pub clobbered: RegisterSet,
}

#[derive(Default)]
pub struct Shuffle {
    /// The first register of each run.
    pub bases: SmallVec<[u32; 4]>,
    /// The values that live in another register from here on.
    pub moves: Vec<(Value, u32)>,
    /// Those that are also copied to one, for this instruction alone.
    pub duplicates: Vec<(Value, u32)>,
}

struct Planner<'a> {
    scene: Scene<'a>,
    /// Whether registers count for more than copies do.
    is_thrifty: bool,
    /// What the runs so far need in each register, and those registers.
    wanted: SmallVec<[(Value, u32); 8]>,
    read: RegisterSet,
    written: RegisterSet,
    shuffle: Shuffle,
}

/// The runs that are written come first.
pub fn plan(scene: Scene, runs: &[Run]) -> Option<Shuffle> {
    [false, true].into_iter().find_map(|is_thrifty| {
        let (wanted, read, shuffle) = Default::default();
        let mut planner =
            Planner { scene, is_thrifty, wanted, read, written: scene.clobbered, shuffle };
        runs.iter().try_for_each(|run| planner.place(run))?;
        planner.clear_the_way()
    })
}

impl Scene<'_> {
    fn survives(&self, value: Value) -> bool {
        self.last_reads[value] > self.point
    }

    fn copy_cost(&self, value: Value) -> u32 {
        if self.function[value].is_pinned { PINNED_COPY } else { COPY }
    }
}

impl Planner<'_> {
    fn place(&mut self, run: &Run) -> Option<()> {
        let Scene { homes, holders, .. } = self.scene;
        // Most runs are where they should be, or can go home at no cost.
        let obvious =
            run.lanes.iter().zip(0..).find_map(|(lane, offset)| match (lane.written, lane.read) {
                (Some(result), _) => homes.of(result)?.checked_sub(offset),
                (None, read) => holders.register(read?)?.checked_sub(offset),
            });
        let is_free = |&base: &u32| {
            run.starts.contains(base) && self.cost(run, base).is_some_and(|it| it.0 == 0)
        };
        let base = obvious.filter(is_free).or_else(|| {
            run.starts
                .iter()
                .filter_map(|base| Some((self.cost(run, base)?, base)))
                .min()
                .map(|it| it.1)
        })?;
        for (lane, register) in run.lanes.iter().zip(base..) {
            if let Some(value) = lane.read.filter(|_| !self.read.contains(register)) {
                self.read.insert(register);
                self.wanted.push((value, register));
            }
            if lane.written.is_some() {
                self.written.insert(register);
            }
        }
        self.shuffle.bases.push(base);
        Some(())
    }

    /// The copies that a run at `base` takes now or later, and then how soon one of its results is
    /// in the way of another value.
    fn cost(&self, run: &Run, base: u32) -> Option<(u32, Reverse<Point>)> {
        let (scene @ Scene { homes, .. }, mut cost, mut stay) = (self.scene, 0, Point::MAX);
        for (lane, register) in run.lanes.iter().zip(base..) {
            let holder = scene.holders.value(register);
            if let Some(value) = lane.read {
                if self.read.contains(register) && !self.wanted.contains(&(value, register)) {
                    return None;
                }
                let is_wasteful = self.is_thrifty
                    && lane.written.is_none()
                    && scene.survives(value) == self.written.contains(register);
                cost += if holder == lane.read { 0 } else { scene.copy_cost(value) };
                cost += if is_wasteful { PINNED_COPY } else { 0 };
            }
            let is_in_the_way = |&holder: &Value| {
                lane.read.is_some_and(|value| value != holder)
                    || lane.written.is_some() && scene.survives(holder)
            };
            if let Some(holder) = holder.filter(is_in_the_way) {
                if scene.function[holder].fixed.is_some() {
                    return None;
                }
                let comes_back = homes.of(holder) == Some(register) && homes.is_bound(holder);
                cost += scene.copy_cost(holder) * (1 + u32::from(comes_back));
            }
            let Some(result) = lane.written else { continue };
            let is_fixed = scene.function[result].fixed.is_some();
            if !is_fixed && (self.written & !scene.clobbered).contains(register) {
                return None;
            }
            if homes.of(result) != Some(register) {
                let until = homes.stay(result, register, scene.point);
                let later =
                    u32::from(homes.is_bound(result)) + u32::from(until < homes.end(result));
                let misses_hint = lane.hint.is_some_and(|hint| hint != register);
                cost += 1 + later * scene.copy_cost(result) + u32::from(misses_hint);
                stay = stay.min(until);
            }
        }
        Some((cost, Reverse(stay)))
    }

    /// Moves the operands into their runs, and what is in the way out of them.
    fn clear_the_way(mut self) -> Option<Shuffle> {
        let scene @ Scene { homes, holders, .. } = self.scene;
        let must_leave = |&(register, holder): &(u32, Value)| {
            self.read.contains(register) && !self.wanted.contains(&(holder, register))
                || self.written.contains(register) && scene.survives(holder)
        };
        let affected = (self.read | self.written) & holders.taken;
        let held =
            affected.iter().filter_map(|register| Some((register, holders.value(register)?)));
        let mut leaving = Vec::from_iter(held.filter(must_leave));
        let mut taken = holders.taken;
        leaving.iter().for_each(|&(register, _)| taken.remove(register));

        for &(value, register) in &self.wanted {
            let (current, is_leaving) =
                (holders.register(value)?, leaving.iter().any(|it| it.1 == value));
            if current == register && !is_leaving {
                continue;
            }
            let is_settled = !is_leaving && self.wanted.contains(&(value, current))
                || self.shuffle.moves.iter().any(|it| it.0 == value);
            let can_stay = !scene.survives(value)
                || !self.written.contains(register) && homes.allowed(value).contains(register);
            let is_content = !is_leaving && !self.is_thrifty && homes.of(value) == Some(current);
            if is_settled || !can_stay || is_content || scene.function[value].fixed.is_some() {
                self.shuffle.duplicates.push((value, register));
            } else {
                taken.remove(current);
                leaving.retain(|it| it.1 != value);
                self.shuffle.moves.push((value, register));
            }
        }

        let mut free = scene.owned & !taken & !self.read;
        for (_, value) in leaving {
            let register = match scene.survives(value) {
                true => homes
                    .shelter(value, free & !self.written, scene.point)
                    .or_else(|| self.vacate(value, &mut free)),
                false => (free & self.written).first().or(free.first()),
            }?;
            free.remove(register);
            self.shuffle.moves.push((value, register));
        }
        Some(self.shuffle)
    }

    /// Frees a register for `survivor`, by moving an operand that dies here to where a result goes.
    fn vacate(&mut self, survivor: Value, free: &mut RegisterSet) -> Option<u32> {
        let (scene, spot) = (self.scene, (*free & self.written).first()?);
        let others =
            scene.holders.taken & scene.homes.allowed(survivor) & !self.read & !self.written;
        let is_movable = |&value: &Value| {
            !scene.survives(value)
                && scene.function[value].fixed.is_none()
                && self.shuffle.moves.iter().all(|it| it.0 != value)
        };
        let (register, dying) =
            others.iter().find_map(|it| Some((it, scene.holders.value(it).filter(is_movable)?)))?;
        free.remove(spot);
        self.shuffle.moves.push((dying, spot));
        Some(register)
    }
}
