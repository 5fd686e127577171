//! Unrolls short counted loops: whole if they make a few trips, and otherwise if they wait for
//! memory, so that several trips' loads are in flight.
//!
//! The copies of the body are not separated by branches. Unless they divide a known number of
//! trips, each is guarded by the condition that the loop would have got to it, which depends only
//! on the counter and so is known early. That needs no second loop for the remainder.

use rustc_hash::FxHashMap;

use crate::{
    ir::{Binary, Block, Build, Builder, Function, Inst, Op, Operand, Spaces, Value},
    sass::Opcode,
};

/// The most instructions, and the most words loaded, that an unrolled body may have.
const MAX_LENGTH: usize = 160;
const MAX_LOADED_WORDS: usize = 16;
/// Each copy holds a predicate for as long as its loads are in flight.
const MAX_COPIES: usize = 4;
/// The most instructions of a body that is unrolled on request.
const MAX_WANTED_LENGTH: usize = 2048;

/// The most trips that are counted.
const MAX_TRIPS: usize = 1 << 12;

#[derive(Clone, Copy)]
enum Unrolling {
    /// As many copies as trips, and no loop.
    Whole(usize),
    /// Copies that divide the number of trips.
    Exact(usize),
    Guarded(usize),
}

pub fn unroll_loops(function: &mut Function) {
    let candidates =
        function.order.iter().filter_map(|&block| Some((block, copies_for(function, block)?)));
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
            home.and_then(|home| escaping.get_mut(&home))
                .into_iter()
                .for_each(|uses| uses.push((inst, index)));
        }
    }
    for (block, unrolling) in candidates {
        unroll(function, block, unrolling, &escaping[&block]);
    }
    super::simplify_branches(function);
}

/// How many copies of the block to make, if it is a loop that gains from having several.
fn copies_for(function: &Function, block: Block) -> Option<Unrolling> {
    let (data, branch) = (&function[block], &function[function.terminator(block)]);
    if branch.op != Op::Branch || !data.successors.contains(&block) || data.keeps_rolled {
        return None;
    }
    let trips = trip_count(function, block, branch.operands[0]);
    let is_short =
        |trips: &usize| trips * data.insts.len() <= MAX_LENGTH && function.wanted_copies.is_none();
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
        loads.extend(
            (instruction.opcode() == Some(Opcode::LDG))
                .then_some((facts.reads, instruction.results.len())),
        );
    }
    if let Some(wanted) = function.wanted_copies {
        let copies = usize::from(wanted).min(MAX_WANTED_LENGTH / data.insts.len());
        let is_possible =
            !written.contains(Spaces::ORDER) && is_counted(function, block, branch.operands[0]);
        return (is_possible && copies > 1).then_some(Unrolling::Guarded(copies));
    }
    let words: usize = loads.iter().map(|load| load.1).sum();
    let can_overlap =
        loads.iter().any(|load| !load.0.intersects(written)) && !written.contains(Spaces::ORDER);
    let most = (MAX_LENGTH / data.insts.len()).min(MAX_LOADED_WORDS.checked_div(words)?);
    let guarded = most.min(MAX_COPIES);
    let divisor =
        trips.and_then(|trips| (guarded..=most).rfind(|&copies| trips.is_multiple_of(copies)));
    (can_overlap && guarded > 1 && is_counted(function, block, branch.operands[0]))
        .then(|| divisor.map_or(Unrolling::Guarded(guarded), Unrolling::Exact))
}

/// The number of trips, if the condition compares a counter of constant start and step with a constant.
fn trip_count(function: &Function, block: Block, condition: Operand) -> Option<usize> {
    let test = function.definition(condition)?;
    let (Op::Compare(relation, sign), &[tested, bound]) = (test.op, &test.operands[..]) else {
        return None;
    };
    let (ty, bound, edge) = (tested.ty, bound.bits()?, function.edge_index(block, block));
    let is_tested =
        |&&phi: &&Inst| [function.result(phi), function[phi].operands[edge]].contains(&tested);
    let &phi = function.phis(block).iter().find(is_tested)?;
    let incoming: [Operand; 2] = function[phi].operands[..].try_into().ok()?;
    let [from, step] = function.matches(incoming[edge], Op::Binary(Binary::Add))?;
    let (start, step) =
        (incoming[1 - edge].bits()?, step.bits().filter(|_| from == function.result(phi))?);
    let counts =
        std::iter::successors(Some(start), |&count| Some(Binary::Add.evaluate(ty, count, step)));
    let leaves_if = (function[block].successors[1] == block) != condition.is_inverted();
    let is_last =
        |count| relation.holds(sign.number(ty, count), sign.number(ty, bound)) == leaves_if;
    Some(1 + counts.skip(usize::from(tested != from)).take(MAX_TRIPS).position(is_last)?)
}

/// Whether the condition compares a counter that has a constant step with something invariant.
fn is_counted(function: &Function, block: Block, condition: Operand) -> bool {
    let is_inside = |operand: &Operand| {
        operand.value().is_some_and(|value| {
            function[block].insts.contains(&function[value].definition.unwrap())
        })
    };
    let Some(comparison) =
        function.definition(condition).filter(|test| matches!(test.op, Op::Compare(..)))
    else {
        return false;
    };
    let edge = function.edge_index(block, block);
    let is_counter = |&operand: &Operand| {
        function.phis(block).iter().any(|&phi| {
            let (current, next) = (function.result(phi), function[phi].operands[edge]);
            let step = function.matches::<2>(next, Op::Binary(Binary::Add));
            (operand == current || operand == next)
                && step.is_some_and(|[from, step]| from == current && step.bits().is_some())
        })
    };
    comparison.operands.iter().filter(|operand| is_inside(operand)).all(is_counter)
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
    // What each value of the body is in the latest copy, and whether the loop gets to the next.
    let (mut latest, mut is_reached) = (FxHashMap::<Value, Operand>::default(), goes_on);
    let read = |latest: &FxHashMap<Value, Operand>, operand: Operand| {
        operand
            .value()
            .and_then(|value| latest.get(&value))
            .map_or(operand, |&copy| operand.reading(copy))
    };
    for _ in 1..copies {
        if !matches!(unrolling, Unrolling::Guarded(_)) {
            is_reached = Operand::TRUE;
        }
        let carried = phis
            .iter()
            .map(|&phi| &builder.function[phi])
            .map(|phi| (phi.results[0], read(&latest, phi.operands[edge])));
        latest = carried.collect();
        for &inst in &body {
            let copy = builder.function.duplicate(inst);
            builder.function[copy]
                .operands
                .iter_mut()
                .for_each(|operand| *operand = read(&latest, *operand));
            if is_reached != Operand::TRUE && !builder.function[copy].facts().is_pure() {
                let guard = builder.function[copy]
                    .guard()
                    .map_or(is_reached, |own| builder.and(is_reached, own));
                builder.function[copy].set_guard(guard);
            }
            builder.keep(copy);
            let function = &*builder.function;
            latest.extend(
                function[inst]
                    .results
                    .iter()
                    .zip(&function[copy].results)
                    .map(|(&old, &new)| (old, function.operand(new))),
            );
        }
        for (value, last) in &mut finals {
            *last = builder.select(is_reached, latest[value], *last);
        }
        is_reached = builder.and(is_reached, read(&latest, goes_on));
    }
    builder.keep(branch);
    let repeats =
        if matches!(unrolling, Unrolling::Whole(_)) { Operand::FALSE } else { is_reached };
    function[branch].operands[0] = repeats.inverted_if(leaves_if_true);
    for phi in phis {
        function[phi].operands[edge] = read(&latest, function[phi].operands[edge]);
    }
    let finals = FxHashMap::from_iter(finals);
    for &(inst, index) in escaping {
        function[inst].operands[index] = read(&finals, function[inst].operands[index]);
    }
}
