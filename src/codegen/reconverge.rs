//! The `reconverge` pass: carries out the plan of the convergence analysis.
//!
//! It places convergence barriers, puts a `WARPSYNC` where the analysis counts on the warp
//! reconverging, and puts a `YIELD` in polling loops.
//!
//! It needs selected code, and no later pass may remove a branch. It leaves a kernel's blocks split
//! and flagged so that the whole warp runs every instruction of a flagged block together: whatever
//! reconverges the warp ends the block before. No block of a callee is flagged.

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::SmallVec;
use warpsmith_isa::{Modifier, Opcode, RegisterFile};

use crate::ir::{
    Block, Convergence, Flow, Function, Inst, Op, Operand, Plan, Region, Role, Source, Type, cfg,
};

pub fn reconverge(function: &mut Function) {
    isolate_indirect_calls(function);
    cfg::normalize_loops(function);
    let (convergence, plan) = Convergence::plan(function);
    let (mut joins, block_count) = (EntitySet::new(), function.blocks.len());
    joins.extend(plan.regions.iter().filter(|it| it.is_sealed).map(|region| region.join));

    let mut tails = SecondaryMap::<Block, Option<Block>>::new();
    for block in function.order.clone() {
        let parts =
            split_by_convergence(function, &convergence, &plan, block, joins.contains(block));
        tails[block] = parts.last().copied();
        for part in parts {
            if function[part].insts.iter().any(|&inst| plan.polls.contains(inst)) {
                let pause = effect(function, part, Op::machine(Opcode::YIELD, &[]), &[]);
                function.prepend(part, [pause]);
            }
        }
    }
    for region in &plan.regions {
        insert_barrier(function, region, |block| tails[block].unwrap_or(block));
    }
    if function.blocks.len() != block_count {
        cfg::reorder(function);
    }
    if function.is_kernel() {
        let entry = function.entry();
        function[entry].is_converged = true;
    } else {
        function.calls.flow = Flow { parts: plan.returns_diverged, ..Flow::within(function) };
        // The flags permit lasting uniform values, whose registers belong to the kernel.
        function.blocks.values_mut().for_each(|block| block.is_converged = false);
    }
}

/// Gives a block of its own to each call through a pointer, so that it can have a barrier.
fn isolate_indirect_calls(function: &mut Function) {
    if function.calls.callees.values().any(|callee| callee.0.is_indirect()) {
        for block in function.order.clone() {
            for index in (0..function[block].insts.len()).rev() {
                if function.is_indirect_call(function[block].insts[index]) {
                    cfg::split_block(function, block, index + 1);
                    cfg::split_block(function, block, index);
                }
            }
        }
        cfg::reorder(function);
    }
}

/// Cuts the block wherever the warp's convergence changes, and returns the parts in order.
fn split_by_convergence(
    function: &mut Function,
    convergence: &Convergence,
    plan: &Plan,
    block: Block,
    is_sealed_join: bool,
) -> SmallVec<[Block; 2]> {
    let (mut parts, first) = (SmallVec::new(), function.phi_count(block));
    for index in (first..function[block].insts.len()).rev() {
        let insts = &function[block].insts;
        let is_converged = convergence.is_converged(insts[index]);
        let needs_sync = plan.warp_syncs.contains(insts[index]);
        let starts_part = match index == first {
            // A kernel's entry is converged even if the warp diverges at its first instruction.
            true if block == function.entry() => !is_converged && function.is_kernel(),
            // The lanes are still diverged at the join's `BSYNC`.
            true => is_converged && is_sealed_join,
            false => !is_converged && convergence.is_converged(insts[index - 1]),
        };
        if needs_sync || starts_part {
            let part = cfg::split_block(function, block, index);
            function[part].is_converged = is_converged;
            parts.push(part);
        } else if index == first {
            function[block].is_converged = is_converged && !function.only_exits(block);
        }
        if needs_sync {
            let wait =
                effect(function, block, Op::machine(Opcode::WARPSYNC, &[Modifier::ALL]), &[]);
            function.append(block, [wait]);
        }
    }
    parts.push(block);
    parts.reverse();
    parts
}

/// An instruction without results that is meant for `block`.
fn effect(function: &mut Function, block: Block, op: Op, operands: &[Operand]) -> Inst {
    function.create(op, &[], operands.into(), function[function.terminator(block)].span)
}

/// `tail` gives the last part of a block that has been split since the region was planned.
fn insert_barrier(function: &mut Function, region: &Region, tail: impl Fn(Block) -> Block) {
    let literal = |source| Operand::new(source, Type::Word).with_role(Role::Literal);
    let barrier = literal(Source::Register(RegisterFile::Barrier, region.barrier));
    let opening = tail(region.opening);
    let make = |function: &mut Function, opcode, operands: &[Operand]| {
        effect(function, opening, Op::machine(opcode, &[]), operands)
    };
    let set = make(function, Opcode::BSSY, &[barrier, literal(Source::Block(region.join))]);
    function.append(opening, [set]);
    let wait = make(function, Opcode::BSYNC, &[barrier]);
    function.prepend(region.join, [wait]);
    for &(from, to) in &region.escapes {
        let (from, leave) = (tail(from), make(function, Opcode::BREAK, &[barrier]));
        let goes_if_false = function[from].successors[1] == to;
        let condition = function[function.terminator(from)].operands[0];
        function[leave].set_guard(condition.inverted_if(goes_if_false));
        function.append(from, [leave]);
    }
}
