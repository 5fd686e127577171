//! How many general registers hold a value that finished code still needs.

use std::{collections::BTreeSet, ops::Range};

use warpsmith_cubin::Kernel;
use warpsmith_isa::{Instruction, Register, RegisterFile};

use crate::hazard::Graph;

/// A bit for each general register.
#[derive(Clone, Copy, Default, PartialEq)]
struct Set([u128; 2]);

impl Set {
    fn of(registers: impl Iterator<Item = Register>) -> Self {
        let mut set = Self::default();
        let general = registers.filter(|it| it.file == RegisterFile::General);
        for index in general.flat_map(Register::indices).filter(|&index| index < 256) {
            set.0[index / 128] |= 1 << (index % 128);
        }
        set
    }

    fn combine(self, other: Self, operation: fn(u128, u128) -> u128) -> Self {
        Self([0, 1].map(|half| operation(self.0[half], other.0[half])))
    }

    fn union(self, other: Self) -> Self {
        self.combine(other, |one, other| one | other)
    }

    fn without(self, other: Self) -> Self {
        self.combine(other, |one, other| one & !other)
    }

    fn count(self) -> u32 {
        self.0[0].count_ones() + self.0[1].count_ones()
    }
}

/// For each instruction, the more of the registers that are live before it and after it.
pub fn live_registers(kernel: &Kernel, code: &[Instruction]) -> Vec<u32> {
    let graph = Graph::new(kernel, code);
    let count = graph.blocks.len();
    let (mut successors, mut predecessors) = (Vec::new(), vec![Vec::new(); count]);
    for (index, block) in graph.blocks.iter().enumerate() {
        let resumptions = block.callers.iter().map(|caller| caller + 1).filter(|&it| it < count);
        let next = block.successors.iter().chain(&block.callees).copied().chain(resumptions);
        successors.push(Vec::from_iter(next));
        successors[index].iter().for_each(|&next| predecessors[next].push(index));
    }
    let instructions = |block: usize| graph.blocks[block].instructions.clone();
    let written = |range: Range<usize>| Set::of(code[range].iter().flat_map(Instruction::writes));

    // A guarded write ends no life, so without this such a value would be live from the start.
    let defined = solve(&predecessors, &successors, BTreeSet::pop_first, |block, before| {
        before.union(written(instructions(block)))
    });
    let live = solve(&successors, &predecessors, BTreeSet::pop_last, |block, after| {
        code[instructions(block)].iter().rev().fold(after, live_before)
    });

    let mut counts = vec![0; code.len()];
    for block in 0..count {
        let mut known = union_of(&defined, &predecessors[block]);
        let known_before = Vec::from_iter(instructions(block).map(|index| {
            let after = known.union(written(index..index + 1));
            std::mem::replace(&mut known, after)
        }));
        let mut after = union_of(&live, &successors[block]);
        for (index, known_before) in instructions(block).zip(known_before).rev() {
            let before = live_before(after, &code[index]);
            let size = |live: Set, known| live.combine(known, |one, other| one & other).count();
            counts[index] = size(before, known_before).max(size(after, known));
            (after, known) = (before, known_before);
        }
    }
    counts
}

fn live_before(after: Set, instruction: &Instruction) -> Set {
    let overwritten = instruction.writes().filter(|_| instruction.guard == Register::PT);
    after.without(Set::of(overwritten)).union(Set::of(instruction.reads()))
}

fn union_of(sets: &[Set], blocks: &[usize]) -> Set {
    blocks.iter().map(|&block| sets[block]).fold(Set::default(), Set::union)
}

/// What leaves each block, where sets flow from its `sources` and on to its `sinks`.
fn solve(
    sources: &[Vec<usize>],
    sinks: &[Vec<usize>],
    next: fn(&mut BTreeSet<usize>) -> Option<usize>,
    transfer: impl Fn(usize, Set) -> Set,
) -> Vec<Set> {
    let mut sets = vec![Set::default(); sources.len()];
    let mut waiting = BTreeSet::from_iter(0..sources.len());
    while let Some(block) = next(&mut waiting) {
        let leaving = transfer(block, union_of(&sets, &sources[block]));
        if std::mem::replace(&mut sets[block], leaving) != leaving {
            waiting.extend(&sinks[block]);
        }
    }
    sets
}
