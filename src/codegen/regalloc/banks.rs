//! Which values are read together, and so are better off in different banks.
//!
//! Even and odd registers lie in two banks, each of which gives one word a cycle.

use super::coalesce::{Place, Sets};
use crate::{
    ir::{Function, Loops},
    sass::timing::Class,
};

/// For each set of one lane, the lanes that it is read with and how much that counts.
#[derive(Default)]
pub struct Rivals {
    /// Where each set's entries start. They end where the next set's start.
    starts: Vec<u32>,
    entries: Vec<(Place, u32)>,
}

impl Rivals {
    pub fn new(function: &Function, loops: &Loops, sets: &Sets) -> Self {
        let mut pairs = Vec::new();
        let mut starts = vec![0; sets.sets.len() + 1];
        for (block, inst) in function.layout() {
            let Some(machine) = function[inst].machine() else { continue };
            // What issues every other cycle has time for a second read.
            let weight = match Class::of(machine.opcode, machine.modifiers) {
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
                    starts[own.set as usize] += 1;
                }
            }
        }
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut entries: Vec<_> = pairs.iter().map(|pair| pair.1).collect();
        for (set, entry) in pairs {
            starts[set as usize] -= 1;
            entries[starts[set as usize] as usize] = entry;
        }
        Self { starts, entries }
    }

    /// The bank with fewer of the set's rivals so far, if there is one.
    pub fn quieter_bank(&self, set: usize, base_of: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let &[start, end] = self.starts.get(set..set + 2)? else { return None };
        let mut crowds = [0_u64; 2];
        for &(rival, weight) in &self.entries[start as usize..end as usize] {
            if let Some(base) = base_of(rival.set) {
                crowds[(base + rival.lane) as usize % 2] += u64::from(weight);
            }
        }
        (crowds[0] != crowds[1]).then_some(u32::from(crowds[1] < crowds[0]))
    }
}
