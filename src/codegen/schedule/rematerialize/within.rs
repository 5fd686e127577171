//! Rematerialization within a block, between two uses that are far apart.
//!
//! Unrolled code has long rows of `base + constant`, each used to load and much later to store. With
//! the base alone alive in between, each costs an instruction or two to compute again.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_isa::RegisterFile;

use super::{MAX_LENGTH, cheap_definition};
use crate::ir::{Block, Function, Inst, Liveness, Source, Type, Value};

/// Pressure is followed in stretches of this many instructions, and a gap counts for those that it spans.
const STRETCH: usize = 16;
/// A value that is read so often is worth keeping alive for what is computed from it.
const MIN_ANCHOR_USES: usize = 6;

/// An instruction to run again before the one at `position` of the body.
struct Repeat {
    position: usize,
    /// What it needs and then itself, in their order.
    recipe: SmallVec<[Inst; 4]>,
}

pub struct Plan {
    block: Block,
    repeats: Vec<Repeat>,
    /// Whether the block then fits.
    pub suffices: bool,
}

struct Planner<'a> {
    function: &'a Function,
    liveness: &'a Liveness,
    block: Block,
    /// The positions at which each value is read.
    uses: FxHashMap<Value, SmallVec<[usize; 2]>>,
}

impl Plan {
    /// `counts` are the general registers that are live in front of each instruction of the body.
    pub fn new(
        function: &Function,
        liveness: &Liveness,
        block: Block,
        counts: &[i16],
        room: i16,
    ) -> Self {
        let (body, mut uses) = (function.body(block), FxHashMap::<_, SmallVec<_>>::default());
        for (position, &inst) in body.iter().enumerate() {
            function[inst].uses().for_each(|value| uses.entry(value).or_default().push(position));
        }
        let planner = Planner { function, liveness, block, uses };
        let mut gaps = Vec::from_iter(
            body.iter().enumerate().flat_map(|(position, &inst)| planner.gaps(inst, position)),
        );
        gaps.sort_by_key(|(from, repeat)| Reverse((repeat.position - from) / repeat.recipe.len()));
        let mut excess = Vec::from_iter(
            counts
                .chunks(STRETCH)
                .map(|it| it.iter().fold(0, |most, count| (count - room).max(most))),
        );
        let mut repeats = Vec::new();
        for (from, repeat) in gaps {
            let spanned = &mut excess[from / STRETCH + 1..repeat.position / STRETCH];
            if spanned.iter().any(|&count| count > 0) {
                let freed = planner.words(repeat.recipe[repeat.recipe.len() - 1]).count() as i16;
                spanned.iter_mut().for_each(|count| *count -= freed);
                repeats.push(repeat);
            }
        }
        repeats.sort_by_key(|repeat| repeat.position);
        Self { block, repeats, suffices: excess.iter().all(|&count| count <= 0) }
    }

    /// The instructions that it adds, at most.
    pub fn cost(&self) -> u64 {
        self.repeats.iter().map(|repeat| repeat.recipe.len() as u64).sum()
    }

    /// It may leave dead code.
    pub fn apply(self, function: &mut Function) {
        let (body, mut repeats) =
            (function.body(self.block).to_vec(), self.repeats.into_iter().peekable());
        let originals =
            FxHashMap::from_iter(body.iter().map(|&inst| (inst, function[inst].operands.clone())));
        let (mut output, mut current) = (function.phis(self.block).to_vec(), FxHashMap::default());
        for (position, &inst) in body.iter().enumerate() {
            let mut copies = FxHashMap::default();
            while let Some(Repeat { recipe, .. }) =
                repeats.next_if(|next| next.position == position)
            {
                for &step in &recipe {
                    if !copies.contains_key(&function[step].results[0]) {
                        let copy = function.duplicate(step);
                        function[copy].operands =
                            originals.get(&step).unwrap_or(&function[step].operands).clone();
                        rename(function, copy, |value| {
                            copies.get(&value).or(current.get(&value)).copied()
                        });
                        copies.extend(
                            function[step]
                                .results
                                .iter()
                                .copied()
                                .zip(function[copy].results.iter().copied()),
                        );
                        output.push(copy);
                    }
                }
                let results = function[recipe[recipe.len() - 1]].results.iter();
                current.extend(
                    results
                        .filter(|&&result| function[result].ty == Type::Word)
                        .map(|result| (*result, copies[result])),
                );
            }
            rename(function, inst, |value| current.get(&value).copied());
            output.push(inst);
        }
        output.push(function.terminator(self.block));
        function[self.block].insts = output;
    }
}

fn rename(function: &mut Function, inst: Inst, new: impl Fn(Value) -> Option<Value>) {
    for operand in &mut function[inst].operands {
        operand.source = operand.value().and_then(&new).map_or(operand.source, Source::Value);
    }
}

impl Planner<'_> {
    fn reads(&self, value: Value) -> &[usize] {
        self.uses.get(&value).map_or(&[], |positions| positions)
    }

    fn words(&self, inst: Inst) -> impl Iterator<Item = Value> {
        let results = self.function[inst].results.iter().copied();
        results.filter(|&result| self.function[result].file() == Some(RegisterFile::General))
    }

    /// Each long wait of the instruction's results for a use: where it starts, and how to avoid it.
    fn gaps(&self, inst: Inst, position: usize) -> Vec<(usize, Repeat)> {
        let leaves = |value: Value| {
            self.liveness.is_live_out(self.block, value)
                || self.function[self.function.terminator(self.block)].uses().any(|it| it == value)
        };
        let mut positions = SmallVec::<[_; 4]>::from_iter(
            self.words(inst).flat_map(|it| self.reads(it)).copied().chain([position]),
        );
        positions.sort_unstable();
        let long = positions
            .windows(2)
            .filter(|ends| ends[1] - ends[0] >= 2 * STRETCH && !self.words(inst).any(leaves));
        let repeat = |ends: &[usize]| {
            let mut recipe = SmallVec::new();
            self.extend(&mut recipe, self.function[inst].results[0], ends[1], 0)?;
            Some((ends[0], Repeat { position: ends[1], recipe }))
        };
        long.filter_map(repeat).collect()
    }

    /// Adds what it takes to compute `value` at `position`.
    fn extend(
        &self,
        recipe: &mut SmallVec<[Inst; 4]>,
        value: Value,
        position: usize,
        depth: usize,
    ) -> Option<()> {
        let inst = cheap_definition(self.function, value)
            .filter(|_| depth + recipe.len() < MAX_LENGTH / 2)?;
        for source in self.function[inst].uses() {
            let reads = self.reads(source);
            // Other lanes may overwrite a uniform register while the warp is diverged.
            let lasts = self.function[source].ty == Type::Word
                && (!self.function[source].is_uniform || self.function[self.block].is_converged);
            let is_alive =
                self.liveness.is_live_out(self.block, source) || reads.last() >= Some(&position);
            let is_at_hand = lasts && (is_alive || reads.len() >= MIN_ANCHOR_USES);
            if !is_at_hand
                && !recipe.iter().any(|&step| self.function[step].results.contains(&source))
            {
                self.extend(recipe, source, position, depth + 1)?;
            }
        }
        recipe.push(inst);
        Some(())
    }
}
