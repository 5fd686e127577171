//! What assignment had in mind for each value, and where that leaves registers free.

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;

use super::super::{
    assign::Assignment,
    coalesce::{Set, Sets},
    occupancy::Occupancy,
    ranges::Point,
    register_set::RegisterSet,
};
use crate::ir::Value;

pub struct Homes<'s> {
    sets: &'s Sets,
    available: RegisterSet,
    /// The register of each set's first lane.
    bases: Vec<Option<u32>>,
    occupancy: Occupancy,
    /// The point after each value's last range.
    ends: SecondaryMap<Value, Point>,
}

/// Whether the set is more than one value, so that a member which strays will be copied back.
fn binds(set: &Set) -> bool {
    let mut values = set.lanes.iter().flatten().map(|range| range.value);
    let first = values.next();
    set.lanes.len() > 1 || values.any(|value| Some(value) != first)
}

impl<'s> Homes<'s> {
    pub fn new(sets: &'s Sets, assignment: &Assignment, available: RegisterSet) -> Self {
        let bases = Vec::from_iter((0..sets.sets.len()).map(|set| assignment.base(set)));
        let (mut occupancy, mut ends) =
            (Occupancy::new(sets.point_count, 0), SecondaryMap::<Value, Point>::new());
        sets.clobbers.iter().for_each(|&(point, registers)| occupancy.block(point, registers));
        for (set, base) in sets.sets.iter().zip(&bases) {
            base.iter().for_each(|&base| occupancy.occupy_set(set, base));
            for range in set.lanes.iter().flatten() {
                ends[range.value] = ends[range.value].max(range.end);
            }
        }
        let mut homes = Self { sets, available, bases, occupancy, ends };
        homes.house_the_rest();
        homes
    }

    /// A set that found no room still has its members aim at one place: where least is in the way.
    fn house_the_rest(&mut self) {
        let sets = &self.sets.sets;
        let mut rest = Vec::from_iter(
            (0..sets.len()).filter(|&it| self.bases[it].is_none() && binds(&sets[it])),
        );
        rest.sort_by_key(|&index| Reverse(sets[index].lanes.len()));
        for index in rest {
            let set = &sets[index];
            let (starts, owned) = self.sets.choices(set, self.available);
            let bases = starts & (self.available & owned).starts_of(set.lanes.len() as u32);
            self.bases[index] =
                bases.iter().min_by_key(|&base| self.occupancy.collisions(set, base));
            self.bases[index].iter().for_each(|&base| self.occupancy.occupy_set(set, base));
        }
    }

    pub fn of(&self, value: Value) -> Option<u32> {
        let place = self.sets.place(value)?;
        Some(self.bases[place.set as usize]? + place.lane)
    }

    /// Whether the value will be copied back if it is not at home.
    pub fn is_bound(&self, value: Value) -> bool {
        self.sets.place(value).is_some_and(|place| binds(&self.sets.sets[place.set as usize]))
    }

    /// The registers that the warp owns for as long as the value lives.
    pub fn allowed(&self, value: Value) -> RegisterSet {
        let Some(place) = self.sets.place(value) else { return self.available };
        self.available & self.sets.choices(&self.sets.sets[place.set as usize], self.available).1
    }

    pub fn end(&self, value: Value) -> Point {
        self.ends[value]
    }

    /// How long the value could stay in a register from `point` on, up to its own end.
    pub fn stay(&self, value: Value, register: u32, point: Point) -> Point {
        match self.of(value) == Some(register) {
            true => self.end(value),
            false => self.occupancy.free_until(register, point, self.end(value)),
        }
    }

    /// The one of the `free` registers that the value can keep longest.
    pub fn shelter(&self, value: Value, free: RegisterSet, point: Point) -> Option<u32> {
        let free = free & self.allowed(value);
        let home = self.of(value).filter(|&home| free.contains(home));
        home.or_else(|| {
            free.iter().min_by_key(|&register| Reverse(self.stay(value, register, point)))
        })
    }
}
