//! The `prefetch` pass: software pipelining of loads from global memory. Each trip of a loop starts
//! those of the next, and does the rest of its work while they are in flight.
//!
//! They start once their old results have been read, and only if the loop goes on. So they need no
//! second set of registers, and load nothing that the program would not.
//!
//! It needs a loop to be one block, whose addresses and whose end depend on nothing that it loads.
//! It leaves the first trip's loads in front of the loop and phis in their place, and copies of the
//! arithmetic that they need for `simplify` to merge.

use std::cell::LazyCell;

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;
use warpsmith_isa::Opcode;

use super::trip::Trip;
use crate::ir::{Block, Builder, Function, Inst, Op, Operand, Spaces, Value, cfg};

/// The most words that may be in flight round a loop.
const MAX_WORDS: usize = 32;
/// The fewest instructions that must be left for them to overlap with. With fewer, the kernels that
/// were timed lost more by the registers than they gained.
const MIN_OVERLAP: usize = 40;

/// Says whether it changed anything.
pub fn prefetch_loads(function: &mut Function) -> bool {
    let plans = {
        let is_quiet = LazyCell::new(|| barriers_pass_on_no_store(function));
        let loops = function.order.iter().filter(|&&block| is_simple_loop(function, block));
        Vec::from_iter(loops.filter_map(|&block| Plan::new(function, block, || *is_quiet)))
    };
    plans.iter().for_each(|plan| plan.apply(function));
    if !plans.is_empty() {
        cfg::reorder(function);
    }
    !plans.is_empty()
}

fn is_simple_loop(function: &Function, block: Block) -> bool {
    function[block].successors.contains(&block)
        && function[block].predecessors.len() == 2
        && function[function.terminator(block)].op == Op::Branch
}

/// Whether no thread can write global memory, or learn of another's writes, and then come to a
/// barrier. What a thread loads from there is then the same on both sides of one.
fn barriers_pass_on_no_store(function: &Function) -> bool {
    let is_barrier = |inst: Inst| function[inst].opcode() == Some(Opcode::BAR);
    let (positions, mut leading) = (function.positions(), 0);
    for (block, place) in function.order.iter().map(|&block| (block, positions[block])) {
        let goes_back = function[block].successors.iter().any(|&next| positions[next] < leading);
        if goes_back || function.body(block).iter().any(|&inst| is_barrier(inst)) {
            leading = place + 1;
        }
    }
    let mut insts = function.order[..leading as usize].iter().flat_map(|&it| function.body(it));
    function.is_kernel() && insts.all(|&inst| is_barrier(inst) || spares_global(function, inst))
}

/// Whether a load from global memory may pass the instruction.
fn spares_global(function: &Function, inst: Inst) -> bool {
    let facts = function[inst].facts();
    let exchanges_words = facts.is_convergent && facts.writes == Spaces::ORDER;
    exchanges_words || (Spaces::SHARED | Spaces::LOCAL).contains(facts.writes) && !facts.is_fence
}

struct Plan {
    block: Block,
    loads: Vec<Inst>,
    /// The loads and what their operands are computed from, in order.
    fetch: Vec<Inst>,
    /// What computes the branch's condition and the next values of the phis that `fetch` reads.
    advance: Vec<Inst>,
    /// The last instruction that reads a load's result.
    last_reader: Inst,
}

impl Plan {
    fn new(function: &Function, block: Block, is_quiet: impl Fn() -> bool) -> Option<Self> {
        let body = function.body(block);
        let is = |opcode| move |inst: &Inst| function[*inst].opcode() == Some(opcode);
        let loads = Vec::from_iter(body.iter().copied().filter(is(Opcode::LDG)));
        let loaded = FxHashSet::from_iter(loads.iter().flat_map(|&it| &function[it].results));
        let reads_load = |&inst: &Inst| function[inst].uses().any(|it| loaded.contains(&it));
        let last_reader = body.iter().rposition(reads_load)?;
        if loaded.len() > MAX_WORDS || body.len() - last_reader < MIN_OVERLAP {
            return None;
        }
        let facts = || loads.iter().map(|&load| function[load].facts());
        let may_pass = |inst: &Inst| match facts().all(|it| it.reads == Spaces::INVARIANT) {
            _ if spares_global(function, *inst) => true,
            true => !function[*inst].facts().is_fence,
            false => is(Opcode::BAR)(inst) && is_quiet(),
        };
        if !facts().all(|it| it.is_removable()) || !body.iter().all(may_pass) {
            return None;
        }
        let operands = loads.iter().flat_map(|&load| function[load].uses());
        let (mut fetch, needed) = pure_slice(function, block, operands)?;
        fetch.extend(&loads);
        let edge = function.edge_index(block, block);
        let phis = function.phis(block).iter().map(|&phi| &function[phi]);
        let next = phis.filter(|phi| needed.contains(phi.results[0]));
        let next = next.filter_map(|phi| phi.operands[edge].value());
        let condition = function[function.terminator(block)].uses();
        let (advance, _) = pure_slice(function, block, next.chain(condition))?;
        Some(Self { block, loads, fetch, advance, last_reader: body[last_reader] })
    }

    fn apply(&self, function: &mut Function) {
        let block = self.block;
        let (edge, branch) = (function.edge_index(block, block), function.terminator(block));
        let goes_on =
            function[branch].operands[0].inverted_if(function[block].successors[1] == block);
        let phis = function.phis(block).to_vec();
        let starts = phis.iter().map(|&phi| function[phi].operands[1 - edge]).collect();
        let current = phis.iter().map(|&phi| function.result(phi)).collect();
        let before = cfg::split_edge(function, block, 1 - edge);

        let mut builder = Builder::new(function);
        builder.span = builder.function[branch].span;
        let jump = builder.open(before);
        let first = Trip::copy(&mut builder, block, &self.fetch, starts, Operand::TRUE);
        jump.into_iter().for_each(|inst| builder.keep(inst));
        let mut next = Trip::default();
        for inst in builder.open(block) {
            if !self.loads.contains(&inst) {
                builder.keep(inst);
            }
            if inst == self.last_reader {
                let this = Trip::copy(
                    &mut builder,
                    block,
                    &self.advance,
                    Vec::clone(&current),
                    Operand::TRUE,
                );
                let carried = this.carried(builder.function, block);
                next = Trip::copy(&mut builder, block, &self.fetch, carried, this.read(goes_on));
            }
        }
        for &load in &self.loads {
            for result in function[load].results.clone() {
                let mut operands = [first.0[&result]; 2];
                operands[edge] = next.0[&result];
                let phi = function.create(Op::Phi, &[], operands[..].into(), function[load].span);
                function[phi].results.push(result);
                function[result].definition = phi.into();
                function[block].insts.insert(0, phi);
            }
        }
    }
}

/// The instructions of the block that `roots` are computed from, if all are pure, and all the values
/// that are needed on the way.
fn pure_slice(
    function: &Function,
    block: Block,
    roots: impl Iterator<Item = Value>,
) -> Option<(Vec<Inst>, EntitySet<Value>)> {
    let (mut slice, mut needed) = (Vec::new(), EntitySet::new());
    needed.extend(roots);
    for &inst in function.body(block).iter().rev() {
        if function[inst].results.iter().any(|&result| needed.contains(result)) {
            slice.push(function[inst].facts().is_pure().then_some(inst)?);
            needed.extend(function[inst].uses());
        }
    }
    slice.reverse();
    Some((slice, needed))
}
