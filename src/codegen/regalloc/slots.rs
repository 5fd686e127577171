//! Gives spilled values their places on the stack, side by side where their registers are too.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};
use warpsmith_isa::RegisterFile;

use super::{Allocation, coalesce::Sets, ranges::Ranges};
use crate::{
    codegen::slot_pool::SlotPool,
    ir::{Function, Inst, Loops, Op, Type, Value},
};

/// The words that one access may take, the most first.
const WIDTHS: [usize; 3] = [4, 2, 1];

/// One word's way between its register and its slot.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub register: u32,
    pub slot: Value,
}

/// Those of some spills, or of some reloads, that follow each other. They are sorted by register.
pub fn transfers(function: &Function, allocation: &Allocation, burst: &[Inst]) -> Vec<Transfer> {
    let mut transfers = Vec::from_iter(burst.iter().filter_map(|&inst| {
        let (read, written) = (function[inst].operands[0].value()?, function[inst].results[0]);
        let (word, slot) =
            if function[inst].op == Op::Spill { (read, written) } else { (written, read) };
        Some(Transfer { register: allocation.locations[word]?, slot })
    }));
    transfers.sort_by_key(|transfer| transfer.register);
    transfers
}

/// Gathers the slots that are to be one. A phi's operands join its result, through a reload and a
/// spill if need be.
pub fn coalesce(function: &mut Function, loops: &Loops) -> Sets {
    loop {
        let ranges = Ranges::new(function, |value| function[value].ty == Type::Slot);
        let sets = Sets::new(function, loops, ranges, RegisterFile::General);
        if !copy_stragglers(function, &sets) {
            return sets;
        }
    }
}

/// Numbers the slots, once the registers are known.
pub fn assign(function: &Function, loops: &Loops, sets: &Sets, allocation: &mut Allocation) {
    let vectors = vectors(function, loops, sets, allocation);
    let mut numbers = vec![0; sets.sets.len()];
    for width in WIDTHS {
        let hull = |vector: &[u32]| {
            let ranges = || vector.iter().flat_map(|&set| &sets.sets[set as usize].lanes[0]);
            (ranges().map(|it| it.start).min(), ranges().map(|it| it.end).max())
        };
        let own = vectors.iter().filter(|vector| vector.len() == width);
        let mut hulls = Vec::from_iter(own.map(|vector| (hull(vector), vector)));
        hulls.sort_unstable();
        let mut pool = SlotPool::default();
        for ((start, end), vector) in hulls {
            let first = pool.take(start..end, || {
                allocation.slot_count += width as u32;
                allocation.slot_count - width as u32
            });
            vector.iter().zip(first..).for_each(|(&set, number)| numbers[set as usize] = number);
            allocation.slot_alignment = allocation.slot_alignment.max(width as u32);
        }
    }
    sets.values()
        .for_each(|(value, place)| allocation.locations[value] = Some(numbers[place.set as usize]));
}

/// Puts each set in one vector, so that the most frequent transfers of aligned runs are one access.
fn vectors(
    function: &Function,
    loops: &Loops,
    sets: &Sets,
    allocation: &Allocation,
) -> Vec<SmallVec<[u32; 4]>> {
    // A callee would have to realign its stack for more than a pair.
    let widths = &WIDTHS[usize::from(!function.is_kernel())..WIDTHS.len() - 1];
    let mut wishes = Vec::new();
    for &block in &function.order {
        let bursts =
            function.body(block).chunk_by(|&one, &next| function[one].op == function[next].op);
        for burst in bursts.filter(|burst| matches!(function[burst[0]].op, Op::Spill | Op::Reload))
        {
            let transfers = transfers(function, allocation, burst);
            for &width in widths {
                let runs = transfers.chunk_by(|one, next| {
                    one.register + 1 == next.register
                        && !(next.register as usize).is_multiple_of(width)
                });
                for run in runs.filter(|run| run.len() == width) {
                    let members = run.iter().filter_map(|it| Some(sets.place(it.slot)?.set));
                    wishes.push((
                        Reverse((loops.weight(function, block), width)),
                        SmallVec::from_iter(members),
                    ));
                }
            }
        }
    }
    wishes.sort();
    let singles =
        (0..).zip(&sets.sets).filter(|it| !it.1.lanes.is_empty()).map(|it| smallvec![it.0]);
    let mut is_placed = vec![false; sets.sets.len()];
    let is_granted = |vector: &SmallVec<[u32; 4]>| {
        let is_new = |(index, set): (usize, &u32)| {
            !is_placed[*set as usize] && !vector[..index].contains(set)
        };
        let is_granted = vector.iter().enumerate().all(is_new);
        vector.iter().for_each(|&set| is_placed[set as usize] |= is_granted);
        is_granted
    };
    wishes.into_iter().map(|wish| wish.1).chain(singles).filter(is_granted).collect()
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
