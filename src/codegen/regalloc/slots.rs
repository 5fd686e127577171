//! Gives spilled values their places on the stack.

use std::{cmp::Reverse, collections::BinaryHeap};

use warpsmith_isa::RegisterFile;

use super::{coalesce::Sets, ranges::Ranges};
use crate::ir::{Function, Loops, Op, Type, Value};

/// The number of each slot value, and how many numbers there are. A phi's operands get that of
/// its result, through a reload and a spill if need be.
pub fn allocate_slots(function: &mut Function, loops: &Loops) -> (Vec<(Value, u32)>, u32) {
    let sets = loop {
        let ranges = Ranges::new(function, |value| function[value].ty == Type::Slot);
        let sets = Sets::new(function, loops, ranges, RegisterFile::General);
        if !copy_stragglers(function, &sets) {
            break sets;
        }
    };
    let hulls = sets.sets.iter().enumerate().filter_map(|(index, set)| {
        let ranges = set.lanes.first()?;
        Some((ranges.first()?.start, ranges.last()?.end, index))
    });
    let mut hulls: Vec<_> = hulls.collect();
    hulls.sort_unstable();
    let (mut numbers, mut in_use) = (vec![0; sets.sets.len()], BinaryHeap::new());
    for (start, end, index) in hulls {
        numbers[index] = match in_use.peek() {
            Some(&Reverse((until, number))) if until <= start => {
                in_use.pop();
                number
            }
            _ => in_use.len() as u32,
        };
        in_use.push(Reverse((end, numbers[index])));
    }
    (
        sets.values().map(|(value, place)| (value, numbers[place.set as usize])).collect(),
        in_use.len() as u32,
    )
}

/// Copies each phi operand that is not in its result's set, and says whether there was any. The
/// copies are the newest values, which coalescing serves first.
fn copy_stragglers(function: &mut Function, sets: &Sets) -> bool {
    let mut has_copied = false;
    for block in function.order.clone() {
        for phi in function.phis(block).to_vec() {
            let Some(place) = sets.place(function[phi].results[0]) else { continue };
            for (edge, from) in function[block].predecessors.clone().into_iter().enumerate() {
                let (incoming, span) = (function[phi].operands[edge], function[phi].span);
                if incoming.value().is_some_and(|value| sets.place(value) != Some(place)) {
                    let reload =
                        function.create(Op::Reload, &[Type::Word], [incoming][..].into(), span);
                    let spill = function.create(
                        Op::Spill,
                        &[Type::Slot],
                        [function.result(reload)][..].into(),
                        span,
                    );
                    function.append(from, [reload, spill]);
                    function[phi].operands[edge] = function.result(spill);
                    has_copied = true;
                }
            }
        }
    }
    has_copied
}
