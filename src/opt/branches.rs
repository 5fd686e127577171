//! The `branches` pass: simplifies the control-flow graph.
//!
//! It folds branches on constants, threads jumps through empty blocks, and merges straight chains
//! of blocks. It needs only SSA form, though it finds more after `simplify`. It leaves no
//! unreachable block, and the layout in order.

use crate::ir::{Block, Function, Op, Substitution, cfg};

pub fn simplify_branches(function: &mut Function) {
    if function.order.len() == 1 {
        return;
    }
    let mut has_decided = false;
    for block in function.order.clone() {
        has_decided |= decide(function, block);
    }
    if has_decided {
        cfg::prune_edges(function);
        cfg::reorder(function);
    }
    for block in function.order.clone().into_iter().skip(1).rev() {
        bypass(function, block);
    }
    cfg::prune_edges(function);
    let mut substitution = Substitution::default();
    for block in function.order.clone() {
        while absorb_successor(function, block, &mut substitution) {}
    }
    cfg::reorder(function);
    substitution.apply(function);
}

/// Turns a branch whose outcome is known into a jump.
fn decide(function: &mut Function, block: Block) -> bool {
    let terminator = function.terminator(block);
    let (instruction, successors) = (&function[terminator], &function[block].successors);
    let taken = match (instruction.op, instruction.operands.first().and_then(|one| one.bits())) {
        (Op::Branch | Op::BranchIfAny, Some(truth)) => successors[usize::from(truth == 0)],
        (Op::Switch, Some(index)) => successors[(index as usize).min(successors.len() - 1)],
        _ => return false,
    };
    keep_only(function, block, taken);
    true
}

/// The other successors go on listing the block until the edges are pruned.
fn keep_only(function: &mut Function, block: Block, taken: Block) {
    function[block].successors = [taken][..].into();
    let terminator = function.terminator(block);
    function[terminator].op = Op::Jump;
    function[terminator].operands.clear();
}

/// Sends the edges into a block that only jumps straight to where it jumps.
fn bypass(function: &mut Function, block: Block) {
    let ([_], &[target]) = (&function[block].insts[..], &function[block].successors[..]) else {
        return;
    };
    if target == block || function[block].keeps_rolled {
        return;
    }
    for from in function[block].predecessors.clone() {
        // Each case of a switch keeps a block of its own.
        if !cfg::leads_to(function, from, block)
            || function[function.terminator(from)].op == Op::Switch
        {
            continue;
        }
        let phis = function.phis(target).to_vec();
        if function[from].successors.contains(&target) {
            // Both ways lead to one place, so the branch is needed only to choose the phis'
            // operands.
            let edges = [from, block].map(|source| function.edge_index(source, target));
            let is_same = |&phi: &_| {
                function.insts[phi].operands[edges[0]] == function.insts[phi].operands[edges[1]]
            };
            let op = function[function.terminator(from)].op;
            if matches!(op, Op::Branch | Op::BranchIfAny) && phis.iter().all(is_same) {
                keep_only(function, from, target);
            }
            continue;
        }
        for phi in phis {
            let operand = function[phi].operands[function.edge_index(block, target)];
            function[phi].operands.push(operand);
        }
        cfg::replace(&mut function[from].successors, block, target);
        function.add_predecessor(target, from);
    }
    if !function[block].predecessors.iter().any(|&from| cfg::leads_to(function, from, block)) {
        function[block].successors.clear();
    }
}

/// Appends to `block` the one block that follows it, if nothing else leads there.
pub fn absorb_successor(
    function: &mut Function,
    block: Block,
    substitution: &mut Substitution,
) -> bool {
    let [next] = function[block].successors[..] else { return false };
    if next == block || function[next].predecessors.len() != 1 {
        return false;
    }
    let phi_count = function.phi_count(next);
    let insts = std::mem::take(&mut function[next].insts);
    for &phi in &insts[..phi_count] {
        substitution.insert(function[phi].results[0], function[phi].operands[0]);
    }
    function[block].insts.pop();
    function[block].insts.extend(&insts[phi_count..]);
    function[block].keeps_rolled |= function[next].keeps_rolled;
    cfg::move_successors(function, next, block);
    true
}
