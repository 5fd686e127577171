//! The `unroll` pass: unrolls short counted loops, whole if they make a few trips, and otherwise if
//! they wait for memory, so that several trips' loads are in flight.
//!
//! The copies of the body are not separated by branches. Unless they divide a known number of
//! trips, each is guarded by the condition that the loop would have got to it, which depends only
//! on the counter and so is known early. That needs no second loop for the remainder.
//!
//! It needs a loop to be one block, as `if-conversion` may make it, with a counter of constant
//! step. It leaves the copies in that block, for `simplify` to fold their counters. A body with
//! guards of its own also gets a loop of unguarded copies in front.

mod counter;

use rustc_hash::FxHashMap;
use warpsmith_isa::Opcode;

use self::counter::Counter;
use super::trip::Trip;
use crate::ir::{Block, Build, Builder, Function, Inst, Op, Operand, Spaces, Value, cfg};

/// The most instructions, and the most words loaded, that an unrolled body may have.
const MAX_LENGTH: usize = 160;
const MAX_LOADED_WORDS: usize = 16;
/// Each copy holds a predicate for as long as its loads are in flight.
const MAX_COPIES: usize = 4;
/// The most instructions of a body that is unrolled on request.
const MAX_WANTED_LENGTH: usize = 2048;

#[derive(Clone, Copy)]
enum Unrolling {
    /// As many copies as trips, and no loop.
    Whole(usize),
    /// Copies that divide the number of trips.
    Exact(usize),
    Guarded(usize),
}

/// `wanted_copies` replaces the usual choice of how many copies each loop gets.
pub fn unroll_loops(function: &mut Function, wanted_copies: Option<u8>) {
    let candidates = function
        .order
        .iter()
        .filter_map(|&block| Some((block, copies_for(function, block, wanted_copies)?)));
    let candidates: Vec<(Block, Unrolling)> = candidates.collect();
    if candidates.is_empty() {
        return;
    }
    let homes = function.homes();
    let mut escaping = FxHashMap::<Block, Vec<(Inst, usize)>>::from_iter(
        candidates.iter().map(|one| (one.0, Vec::new())),
    );
    for (block, inst) in function.layout() {
        for (index, operand) in function[inst].operands.iter().enumerate() {
            let home = operand
                .value()
                .and_then(|value| homes[value].expand())
                .filter(|&home| home != block);
            if let Some(home) = home
                && let Some(uses) = escaping.get_mut(&home)
            {
                uses.push((inst, index));
            }
        }
    }
    for (block, unrolling) in candidates {
        // A body that has guards of its own would run out of predicates with those of the copies.
        let has_guards = function.body(block).iter().any(|&inst| function[inst].guard().is_some());
        if let Unrolling::Guarded(copies) = unrolling
            && has_guards
            && function[block].predecessors.len() == 2
        {
            add_full_rounds(function, block, copies);
        }
        unroll(function, block, unrolling, &escaping[&block]);
    }
    cfg::reorder(function);
    super::simplify_branches(function);
}

/// How many copies of the block to make, if it is a loop that gains from having several.
fn copies_for(function: &Function, block: Block, wanted_copies: Option<u8>) -> Option<Unrolling> {
    let (data, branch) = (&function[block], &function[function.terminator(block)]);
    if branch.op != Op::Branch || !data.successors.contains(&block) || data.keeps_rolled {
        return None;
    }
    let trips = Counter::find(function, block)?.trips(function, block);
    let is_short =
        |trips: &usize| trips * data.insts.len() <= MAX_LENGTH && wanted_copies.is_none();
    if let Some(trips) = trips.filter(is_short) {
        let is_simple = |&inst: &Inst| !function[inst].facts().is_fence;
        return function.body(block).iter().all(is_simple).then_some(Unrolling::Whole(trips));
    }
    let (mut written, mut loads) = (Spaces::empty(), Vec::new());
    for instruction in function.body(block).iter().map(|&inst| &function[inst]) {
        let facts = instruction.facts();
        if facts.is_convergent || facts.is_fence || !instruction.tied().is_empty() {
            return None;
        }
        written |= facts.writes;
        if instruction.opcode() == Some(Opcode::LDG) {
            loads.push((facts.reads, instruction.results.len()));
        }
    }
    if let Some(wanted) = wanted_copies {
        let copies = usize::from(wanted).min(MAX_WANTED_LENGTH / data.insts.len());
        let is_possible = !written.contains(Spaces::ORDER);
        return (is_possible && copies > 1).then_some(Unrolling::Guarded(copies));
    }
    let words: usize = loads.iter().map(|load| load.1).sum();
    let can_overlap =
        loads.iter().any(|load| !load.0.intersects(written)) && !written.contains(Spaces::ORDER);
    let most = (MAX_LENGTH / data.insts.len()).min(MAX_LOADED_WORDS.checked_div(words)?);
    let guarded = most.min(MAX_COPIES);
    let divisor =
        trips.and_then(|trips| (guarded..=most).rfind(|&copies| trips.is_multiple_of(copies)));
    (can_overlap && guarded > 1)
        .then(|| divisor.map_or(Unrolling::Guarded(guarded), Unrolling::Exact))
}

/// Puts a loop of unguarded copies in front, which runs while more trips than those remain.
fn add_full_rounds(function: &mut Function, block: Block, copies: usize) -> Option<()> {
    let (counter, entry) = (Counter::find(function, block)?, 1 - function.edge_index(block, block));
    let (phis, body) = (function.phis(block).to_vec(), function.body(block).to_vec());
    let starts: Vec<Operand> = phis.iter().map(|&phi| function[phi].operands[entry]).collect();
    let after = cfg::split_edge(function, block, entry);
    let before = cfg::split_edge(function, after, 0);
    let rounds = function.add_block(function[before].rank);
    function[before].insts.clear();
    for (from, to) in [(before, rounds), (rounds, after), (rounds, rounds)] {
        function.add_edge(from, to);
    }
    let mut builder = Builder::new(function);
    builder.span = builder.function[builder.function.terminator(block)].span;
    let branch = |builder: &mut Builder, carried: &[Operand]| {
        let stays = counter.outlasts(builder, carried[counter.phi], copies);
        builder.emit(Op::Branch, &[], &[stays.inverted()]);
    };
    builder.block = before;
    branch(&mut builder, &starts);
    builder.block = rounds;
    let mut carried =
        Vec::from_iter(starts.iter().map(|start| builder.value(Op::Phi, start.ty, &[])));
    for _ in 0..copies {
        carried = Trip::copy(&mut builder, block, &body, carried, Operand::TRUE)
            .carried(builder.function, block);
    }
    branch(&mut builder, &carried);
    for (index, phi) in phis.into_iter().enumerate() {
        let inner = function[rounds].insts[index];
        function[inner].operands = [starts[index], carried[index]][..].into();
        let merged = function.duplicate(inner);
        function[after].insts.insert(index, merged);
        function[phi].operands[entry] = function.result(merged);
    }
    Some(())
}

fn unroll(function: &mut Function, block: Block, unrolling: Unrolling, escaping: &[(Inst, usize)]) {
    let (Unrolling::Whole(copies) | Unrolling::Exact(copies) | Unrolling::Guarded(copies)) =
        unrolling;
    let (phis, body, branch) =
        (function.phis(block).to_vec(), function.body(block).to_vec(), function.terminator(block));
    let (edge, leaves_if_true) =
        (function.edge_index(block, block), function[block].successors[1] == block);
    let goes_on = function[branch].operands[0].inverted_if(leaves_if_true);
    let escaped = |&(inst, index): &(Inst, usize)| function[inst].operands[index].value();
    let mut finals: Vec<(Value, Operand)> =
        escaping.iter().filter_map(escaped).map(|value| (value, function.operand(value))).collect();
    finals.sort_by_key(|entry| entry.0);
    finals.dedup();
    function[block].insts.pop();
    let mut builder = Builder::new(function);
    (builder.block, builder.span) = (block, builder.function[branch].span);
    let (mut latest, mut is_reached) = (Trip::default(), goes_on);
    for _ in 1..copies {
        if !matches!(unrolling, Unrolling::Guarded(_)) {
            is_reached = Operand::TRUE;
        }
        let carried = latest.carried(builder.function, block);
        latest = Trip::copy(&mut builder, block, &body, carried, is_reached);
        for (value, last) in &mut finals {
            *last = builder.select(is_reached, latest.0[value], *last);
        }
        is_reached = builder.and(is_reached, latest.read(goes_on));
    }
    builder.keep(branch);
    let repeats =
        if matches!(unrolling, Unrolling::Whole(_)) { Operand::FALSE } else { is_reached };
    function[branch].operands[0] = repeats.inverted_if(leaves_if_true);
    for phi in phis {
        function[phi].operands[edge] = latest.read(function[phi].operands[edge]);
    }
    let finals = Trip(FxHashMap::from_iter(finals));
    for &(inst, index) in escaping {
        function[inst].operands[index] = finals.read(function[inst].operands[index]);
    }
}
