//! Which values are read together, and so are better off in different banks.
//!
//! Even and odd registers lie in two banks, each of which gives one word a cycle.

use warpsmith_graph::Buckets;
use warpsmith_isa::timing::Class;

use super::coalesce::{Place, Sets};
use crate::ir::{Function, Loops};

/// For each set of one lane, the lanes that it is read with and how much that counts.
pub struct BankConflicts(Buckets<(Place, u32)>);

impl BankConflicts {
    pub fn new(function: &Function, loops: &Loops, sets: &Sets) -> Self {
        let mut pairs = Vec::with_capacity(2 * function.size());
        for (block, inst) in function.layout() {
            let Some(machine) = function[inst].machine() else { continue };
            // What issues every other cycle has time for a second read.
            let weight = match machine.class() {
                Class::Float => 2,
                Class::Alu | Class::Multiply | Class::Half => 1,
                _ => continue,
            } * loops.weight(function, block);
            let mut places = arrayvec::ArrayVec::<Place, 3>::new();
            places.extend(
                function[inst]
                    .sources()
                    .iter()
                    .filter_map(|source| sets.place(source.value()?))
                    .take(3),
            );
            for &own in places.iter().filter(|own| sets.sets[own.set as usize].lanes.len() == 1) {
                for &other in places.iter().filter(|&&other| other != own) {
                    pairs.push((own.set, (other, weight)));
                }
            }
        }
        Self(Buckets::new(sets.sets.len(), &pairs))
    }

    /// The bank with fewer of the set's conflicts so far, if there is one.
    pub fn quieter_bank(&self, set: u32, base_of: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let mut crowds = [0_u64; 2];
        for &(other, weight) in self.0.of(set as usize) {
            if let Some(base) = base_of(other.set) {
                crowds[(base + other.lane) as usize % 2] += u64::from(weight);
            }
        }
        (crowds[0] != crowds[1]).then_some(u32::from(crowds[1] < crowds[0]))
    }
}
