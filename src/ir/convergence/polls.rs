//! Finds where a loop may be waiting for another thread.
//!
//! Hardware runs one subwarp until it yields. So one that waits for another must yield.

use cranelift_entity::EntitySet;
use warpsmith_isa::Opcode;

use crate::ir::{Block, Function, Inst, Instruction, Loop, Loops, Spaces, Traits};

const SHARED_BY_THREADS: Spaces = Spaces::GLOBAL.union(Spaces::SHARED);

/// How an instruction sees what other threads do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Observation {
    /// A volatile or ordered load, an atomic, or a test of an mbarrier.
    Strong,
    /// A step of a loop of swaps that stands for one atomic. That loop waits for nobody.
    LockFree,
    /// An ordinary load. Polling by one is a race, which programs get away with.
    Weak,
}

fn observation(instruction: &Instruction) -> Option<Observation> {
    use Opcode::*;
    let (machine, facts) = (instruction.machine()?, instruction.facts());
    let is_atomic = matches!(machine.opcode, ATOM | ATOMG | ATOMS | SUATOM | SYNCS);
    let loads = facts.reads.intersects(SHARED_BY_THREADS) && !facts.is_convergent;
    if instruction.results.is_empty() {
        None
    } else if machine.traits.contains(Traits::LOCK_FREE) {
        Some(Observation::LockFree)
    } else if is_atomic || loads && !facts.is_removable() {
        Some(Observation::Strong)
    } else {
        loads.then_some(Observation::Weak)
    }
}

/// Whether a caller that repeats the instruction may be waiting for another thread.
pub fn observes_others(instruction: &Instruction) -> bool {
    is_memory_fence(instruction)
        || observation(instruction).is_some_and(|it| it != Observation::Weak)
}

fn is_memory_fence(instruction: &Instruction) -> bool {
    instruction.opcode() == Some(Opcode::MEMBAR)
}

/// The observations on which the way out of some loop can depend, in layout order.
pub fn find(function: &Function, loops: &Loops) -> Vec<(Block, Inst)> {
    let is_in_cycle = |block: &Block| loops.is_irreducible || loops.innermost(*block).is_some();
    let blocks = Vec::from_iter(function.order.iter().copied().filter(is_in_cycle));
    let (mut candidates, mut storing, mut has_fence) =
        (Vec::new(), EntitySet::<Loop>::new(), false);
    for &block in &blocks {
        for &inst in function.body(block).iter().filter(|&&it| function[it].machine().is_some()) {
            let instruction = &function[inst];
            has_fence |= is_memory_fence(instruction);
            if function.call(inst).is_some() || observation(instruction).is_some() {
                candidates.push((block, inst));
            } else if instruction.facts().writes.intersects(Spaces::GENERIC) {
                storing.extend(loops.innermost(block));
            }
        }
    }
    if candidates.is_empty() {
        return candidates;
    }
    let slice = Slice::of_branches(function, &blocks);
    let (homes, use_counts) = (function.homes(), function.use_counts());
    // A loop that stores nothing has one reason to load from the same place again.
    let rereads = |block: Block, inst: Inst| {
        loops.innermost(block).is_some_and(|this| {
            let mut sources = function[inst].uses().filter_map(|value| homes[value].expand());
            !storing.contains(this) && !sources.any(|home| loops.contains(this, home))
        })
    };
    candidates.retain(|&(block, inst)| {
        let decides = slice.insts.contains(inst);
        if let Some(callee) = function.footprint(inst) {
            return callee.flow.observes || decides && has_fence;
        }
        let is_used = function[inst].results.iter().any(|&result| use_counts[result] > 0);
        match observation(&function[inst]) {
            Some(Observation::Strong) => decides || is_used && !slice.reads.is_empty(),
            Some(Observation::LockFree) => decides || slice.reads.contains(Spaces::LOCAL),
            _ => decides && (has_fence || rereads(block, inst)),
        }
    });
    candidates
}

/// What the branches of some blocks are computed from, within those blocks.
struct Slice {
    insts: EntitySet<Inst>,
    /// The memory through which any other value may reach them.
    reads: Spaces,
}

impl Slice {
    fn of_branches(function: &Function, blocks: &[Block]) -> Self {
        let mut inside = EntitySet::new();
        inside.extend(blocks.iter().flat_map(|&block| function[block].insts.iter().copied()));
        let retries_swap = |block: Block| {
            let is_swap =
                |&inst: &Inst| observation(&function[inst]) == Some(Observation::LockFree);
            function[block].successors.contains(&block) && function.body(block).iter().any(is_swap)
        };
        let branches = blocks.iter().filter(|&&block| !retries_swap(block));
        let mut pending = Vec::from_iter(branches.map(|&block| function.terminator(block)));
        let mut slice = Self { insts: EntitySet::new(), reads: Spaces::empty() };
        while let Some(inst) = pending.pop() {
            if inside.contains(inst) && slice.insts.insert(inst) {
                let instruction = &function[inst];
                let reads = if function.call(inst).is_some() {
                    Spaces::all()
                } else {
                    instruction.facts().reads
                };
                slice.reads |= reads & Spaces::GENERIC;
                pending
                    .extend(instruction.uses().filter_map(|it| function[it].definition.expand()));
            }
        }
        slice
    }
}
