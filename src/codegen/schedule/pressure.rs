//! How many registers a block needs at each instruction, and orders that need fewer.

use std::{cell::Cell, collections::BinaryHeap};

use cranelift_entity::SecondaryMap;
use warpsmith_isa::{RegisterFile, timing::Class};

use super::{
    graph::{Graph, Node},
    list::Constraint,
};
use crate::ir::{Block, Function, Inst, Liveness, Value};

/// A number for each of the general, uniform and predicate files.
pub type Counts = [i16; 3];
pub const GENERAL: usize = 0;
pub const UNIFORM: usize = 1;
pub const PREDICATE: usize = 2;
/// How many predicates an early load from global memory may displace.
const URGENT_PREDICATES: i16 = 3;

/// The holes that other causes are taken to make, beside the dead words of runs.
const SPARE_HOLES: i16 = 2;
/// The registers for hiding latency that holes never take away.
const LEAST_ROOM: i16 = 12;

/// A value that the block reads or defines.
#[derive(Clone, Copy)]
struct Local {
    file: u8,
    /// The instructions that have yet to read it, and one more if it outlives the block.
    readers: u32,
    is_live_out: bool,
}

/// What one instruction does to the locals.
struct Effect {
    /// Where the distinct values that it reads are listed.
    reads: std::ops::Range<u32>,
    definitions: std::ops::Range<u32>,
    /// How many of those that it defines are needed.
    gain: Counts,
}

/// What the instructions of a block do to the number of live values.
pub struct Usage {
    locals: Vec<Local>,
    effects: Vec<Effect>,
    reads: Vec<u32>,
    /// The counts on entry and then after each node, in the order that the block has.
    counts: Vec<Counts>,
}

/// A block's values, with those that one node defines as one.
pub struct Bundles {
    /// The general registers and predicates of each.
    pub sizes: Vec<i32>,
    pub is_live_out: Vec<bool>,
    /// Each node with each bundle that it reads.
    pub reads: Vec<(u32, u32)>,
    /// The size of what each node defines.
    pub defined: Vec<i32>,
}

fn file_of(function: &Function, value: Value) -> u8 {
    match function[value].file() {
        Some(RegisterFile::General) => GENERAL as u8,
        Some(RegisterFile::Uniform) => UNIFORM as u8,
        _ => PREDICATE as u8,
    }
}

fn counts_on_entry(function: &Function, liveness: &Liveness, block: Block) -> Counts {
    let mut on_entry: Counts = [0; 3];
    let phis = function.phis(block).iter().map(|&phi| function[phi].results[0]);
    for value in liveness.live_in[block].iter().copied().chain(phis) {
        let count = &mut on_entry[usize::from(file_of(function, value))];
        *count = count.saturating_add(1);
    }
    on_entry
}

fn highest(counts: impl Iterator<Item = Counts>) -> Counts {
    counts.fold([0; 3], |peak, counts| [0, 1, 2].map(|file| peak[file].max(counts[file])))
}

impl Usage {
    /// `numbers` is scratch space that holds no number between calls.
    pub fn new(
        function: &Function,
        liveness: &Liveness,
        block: Block,
        body: &[Inst],
        numbers: &mut SecondaryMap<Value, Option<u32>>,
    ) -> Self {
        let room = 2 * body.len();
        let (mut locals, mut values) = (Vec::with_capacity(room), Vec::with_capacity(room));
        let (mut reads, mut effects) = (Vec::with_capacity(room), Vec::with_capacity(body.len()));
        let mut number = |locals: &mut Vec<Local>, value: Value| {
            *numbers[value].get_or_insert_with(|| {
                values.push(value);
                locals.push(Local {
                    file: file_of(function, value),
                    readers: 0,
                    is_live_out: false,
                });
                locals.len() as u32 - 1
            })
        };
        for &inst in body {
            let first_read = reads.len();
            for value in function[inst].uses() {
                let local = number(&mut locals, value);
                if !reads[first_read..].contains(&local) {
                    reads.push(local);
                    locals[local as usize].readers += 1;
                }
            }
            let first = locals.len() as u32;
            for &result in &function[inst].results {
                number(&mut locals, result);
            }
            let (reads, definitions) =
                (first_read as u32..reads.len() as u32, first..locals.len() as u32);
            effects.push(Effect { reads, definitions, gain: [0; 3] });
        }
        let leaving = liveness.live_out[block]
            .iter()
            .copied()
            .chain(function[function.terminator(block)].uses());
        for local in leaving.filter_map(|value| numbers[value]) {
            let local = &mut locals[local as usize];
            if !local.is_live_out {
                local.is_live_out = true;
                local.readers += 1;
            }
        }
        values.into_iter().for_each(|value| numbers[value] = None);
        for effect in &mut effects {
            for local in effect.definitions.clone().map(|local| locals[local as usize]) {
                effect.gain[usize::from(local.file)] += i16::from(local.readers > 0);
            }
        }
        let usage = Self {
            locals,
            effects,
            reads,
            counts: vec![counts_on_entry(function, liveness, block)],
        };
        Self { counts: usage.profile(0..body.len()).collect(), ..usage }
    }

    fn reads(&self, node: Node) -> &[u32] {
        let std::ops::Range { start, end } = self.effects[node].reads;
        &self.reads[start as usize..end as usize]
    }

    /// How the counts change if `node` goes next.
    fn change(&self, locals: &[Local], node: Node) -> Counts {
        let mut change = self.effects[node].gain;
        for local in self.reads(node).iter().map(|&local| locals[local as usize]) {
            change = [0, 1, 2].map(|file| {
                change[file] - i16::from(local.readers == 1 && usize::from(local.file) == file)
            });
        }
        change
    }

    fn retire(&self, locals: &mut [Local], node: Node) {
        self.reads(node).iter().for_each(|&local| locals[local as usize].readers -= 1);
    }

    /// The counts on entry and then after each node of `order`.
    fn profile(&self, order: impl Iterator<Item = Node>) -> impl Iterator<Item = Counts> {
        let (mut locals, mut counts) = (self.locals.clone(), self.counts[0]);
        std::iter::once(counts).chain(order.map(move |node| {
            let change = self.change(&locals, node);
            self.retire(&mut locals, node);
            counts = [0, 1, 2].map(|file| counts[file].saturating_add(change[file]));
            counts
        }))
    }

    /// The most registers of each file that are live at once.
    pub fn peak(&self) -> Counts {
        highest(self.counts.iter().copied())
    }

    pub fn on_entry(&self) -> Counts {
        self.counts[0]
    }

    /// The general registers that are live both before and after a node.
    pub fn live_across(&self, node: Node) -> i16 {
        self.counts[node + 1][GENERAL] - self.effects[node].gain[GENERAL]
    }

    /// Those of one file that are live in front of each node, and after the last.
    pub fn counts_of(&self, file: usize) -> Vec<i16> {
        self.counts.iter().map(|counts| counts[file]).collect()
    }

    /// In front of each node, the dead words of runs whose other words live on. No run fits there.
    fn holes(&self) -> impl Iterator<Item = i16> {
        let mut ends = vec![0; self.locals.len()];
        for node in 0..self.effects.len() {
            self.reads(node).iter().for_each(|&local| ends[local as usize] = node + 1);
        }
        let mut changes = vec![0_i16; self.counts.len() + 1];
        for (node, effect) in
            self.effects.iter().enumerate().filter(|it| it.1.definitions.len() > 1)
        {
            let words = || {
                effect
                    .definitions
                    .clone()
                    .map(|it| it as usize)
                    .filter(|&it| usize::from(self.locals[it].file) == GENERAL)
            };
            if words().all(|word| !self.locals[word].is_live_out) {
                let last = words().map(|word| ends[word]).fold(node + 1, usize::max);
                for word in words() {
                    changes[ends[word].max(node + 1)] += 1;
                    changes[last] -= 1;
                }
            }
        }
        changes.into_iter().scan(0, |holes, change| {
            *holes += change;
            Some(*holes)
        })
    }

    /// No order needs fewer general registers than the block starts or ends with.
    pub fn least_peak(&self) -> i16 {
        self.counts[0][GENERAL].max(self.counts[self.counts.len() - 1][GENERAL])
    }

    /// Gathers the values that one node defines, since their registers are taken together.
    pub fn bundles(&self) -> Bundles {
        let mut bundle_of = Vec::from_iter(0..self.locals.len() as u32);
        for effect in &self.effects {
            effect
                .definitions
                .clone()
                .for_each(|local| bundle_of[local as usize] = effect.definitions.start);
        }
        let (mut sizes, mut is_live_out) = (vec![0; bundle_of.len()], vec![false; bundle_of.len()]);
        for (local, &bundle) in self.locals.iter().zip(&bundle_of) {
            sizes[bundle as usize] +=
                i32::from(local.readers > 0 && usize::from(local.file) != UNIFORM);
            is_live_out[bundle as usize] |= local.is_live_out;
        }
        let mut reads = Vec::with_capacity(self.reads.len());
        for node in 0..self.effects.len() {
            reads.extend(
                self.reads(node).iter().map(|&local| (node as u32, bundle_of[local as usize])),
            );
        }
        reads.sort_unstable();
        reads.dedup();
        let defined = self
            .effects
            .iter()
            .map(|it| i32::from(it.gain[GENERAL] + it.gain[PREDICATE]))
            .collect();
        Bundles { sizes, is_live_out, reads, defined }
    }

    /// The [`Self::peak`] of another order.
    pub fn peak_in(&self, order: &[Node]) -> Counts {
        highest(self.profile(order.iter().copied()))
    }

    /// An order built from the bottom up, in which an instruction that makes no more values live
    /// than it defines sits right above its first use.
    pub fn sunk_order(&self, graph: &Graph, file: usize, sinks_loads: bool) -> Vec<Node> {
        let mut followers = vec![0_u32; graph.len()];
        for edge in (0..graph.len()).flat_map(|node| graph.edges_into(node)) {
            followers[edge.from as usize] += 1;
        }
        let mut ready: BinaryHeap<Node> =
            (0..graph.len()).filter(|&node| followers[node] == 0).collect();
        let mut is_live: Vec<bool> = self.locals.iter().map(|local| local.is_live_out).collect();
        let (mut order, mut eager) = (Vec::with_capacity(graph.len()), Vec::new());
        while let Some(node) = eager.pop().or_else(|| ready.pop()) {
            order.push(node);
            self.reads(node).iter().for_each(|&local| is_live[local as usize] = true);
            for edge in graph.edges_into(node) {
                let from = edge.from as usize;
                followers[from] -= 1;
                if followers[from] == 0 {
                    let may_sink = sinks_loads || graph.classes[from] != Class::Global;
                    match may_sink && self.saves_by_sinking(from, file, &is_live) {
                        true => eager.push(from),
                        false => ready.push(from),
                    }
                }
            }
        }
        order.reverse();
        order
    }

    /// Whether fewer registers of `file` are live above `node` than below, where `is_live` holds.
    fn saves_by_sinking(&self, node: Node, file: usize, is_live: &[bool]) -> bool {
        let file_of = |local: u32| usize::from(self.locals[local as usize].file);
        let is_revived = |&&local: &&u32| file_of(local) == file && !is_live[local as usize];
        let revived = self.reads(node).iter().filter(is_revived).count();
        let definitions = || self.effects[node].definitions.clone();
        let defined = definitions().filter(|&local| file_of(local) == file).count();
        // A predicate that waits for its use is worse than one more that is needed early.
        let is_predicate = definitions().any(|local| file_of(local) == PREDICATE);
        revived < defined || is_predicate && (file == PREDICATE || revived == 0)
    }

    /// An order in which nothing is computed until an effect or a result of the block needs it.
    pub fn demand_order(&self, graph: &Graph, sinks_loads: bool) -> Vec<Node> {
        let mut is_root = vec![true; graph.len()];
        for edge in
            (0..graph.len()).flat_map(|node| graph.edges_into(node)).filter(|edge| edge.is_data)
        {
            is_root[edge.from as usize] =
                !sinks_loads && graph.classes[edge.from as usize] == Class::Global;
        }
        let (mut order, mut is_placed) =
            (Vec::with_capacity(graph.len()), vec![false; graph.len()]);
        let mut depths = vec![0_u32; graph.len()];
        for node in 0..graph.len() {
            depths[node] = graph
                .edges_into(node)
                .iter()
                .map(|edge| depths[edge.from as usize] + 1)
                .max()
                .unwrap_or(0);
        }
        let mut stack: Vec<(Node, bool)> = (0..graph.len())
            .rev()
            .filter(|&node| is_root[node])
            .map(|node| (node, false))
            .collect();
        while let Some((node, has_its_sources)) = stack.pop() {
            if has_its_sources {
                order.push(node);
            } else if !std::mem::replace(&mut is_placed[node], true) {
                stack.push((node, true));
                let first = stack.len();
                stack.extend(graph.edges_into(node).iter().map(|edge| (edge.from as usize, false)));
                // The deepest source goes first, so that the others do not wait for it in
                // registers.
                stack[first..]
                    .sort_by_key(|&(source, _)| (depths[source], std::cmp::Reverse(source)));
            }
        }
        order
    }
}

/// Lets an instruction go early only if the rest of the block, in its old order, still fits.
pub struct Budget<'u> {
    usage: &'u Usage,
    locals: Vec<Local>,
    /// For each file, the count before each node.
    profiles: [Vec<i16>; 3],
    limits: Counts,
    has_run_short: Cell<bool>,
}

impl<'u> Budget<'u> {
    /// `slack` is how many general registers above their limit are there for holes.
    pub fn new(usage: &'u Usage, limits: Counts, slack: i16) -> Self {
        let mut profiles = [0, 1, 2].map(|file| usage.counts_of(file));
        for (count, holes) in profiles[GENERAL].iter_mut().zip(usage.holes()) {
            *count +=
                (holes + SPARE_HOLES - slack).min(limits[GENERAL] - LEAST_ROOM - *count).max(0);
        }
        Self {
            locals: usage.locals.clone(),
            usage,
            profiles,
            limits,
            has_run_short: Cell::new(false),
        }
    }

    /// Whether it has kept a node back for want of general registers.
    pub fn has_run_short(&self) -> bool {
        self.has_run_short.get()
    }

    /// Whether an order fits from its start to its end, or is no worse than `old` where it is not
    /// the general registers that it lacks.
    pub fn admits(&self, new: &[Node], old: &[Node]) -> bool {
        let new = self.usage.peak_in(new);
        let fits = |file: usize| {
            new[file] <= self.limits[file]
                || file != GENERAL && new[file] <= self.usage.peak_in(old)[file]
        };
        [GENERAL, UNIFORM, PREDICATE].into_iter().all(fits)
    }

    /// Whether more values are live after `node`, if it goes next, than before it.
    pub fn grows(&self, node: Node) -> bool {
        self.usage.change(&self.locals, node).iter().any(|&change| change > 0)
    }

    /// Like [`Constraint::allows`], with some registers of each file held back.
    pub fn allows_leaving(&self, front: Node, node: Node, reserve: Counts) -> bool {
        let change = self.usage.change(&self.locals, node);
        let peak =
            |file: usize| self.profiles[file][front..=node].iter().copied().fold(0, i16::max);
        let fits = |file: usize| {
            change[file] <= 0 || peak(file) <= self.limits[file] - change[file] - reserve[file]
        };
        if !fits(GENERAL) {
            self.has_run_short.set(true);
            return false;
        }
        fits(UNIFORM) && fits(PREDICATE)
    }
}

impl Constraint for Budget<'_> {
    fn allows(&self, front: Node, node: Node, is_urgent: bool) -> bool {
        let mut reserve = [0; 3];
        reserve[PREDICATE] = if is_urgent { -URGENT_PREDICATES } else { 0 };
        self.allows_leaving(front, node, reserve)
    }

    fn commit(&mut self, front: Node, node: Node) {
        if node != front {
            for (profile, change) in
                self.profiles.iter_mut().zip(self.usage.change(&self.locals, node))
            {
                if change != 0 {
                    profile[front..=node]
                        .iter_mut()
                        .for_each(|count| *count = count.saturating_add(change));
                }
            }
        }
        self.usage.retire(&mut self.locals, node);
    }
}
