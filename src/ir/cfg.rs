//! Edits to the control-flow graph that keep the phis right, among them the `split-edges` pass.

use std::{cmp::Reverse, collections::BinaryHeap};

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::{Block, Function, Op, Operands};

/// Drops the unreachable blocks and lays the rest out as [`Function::order`] promises.
pub fn reorder(function: &mut Function) {
    let dominators = function.dominators();
    for &block in &dominators.order {
        if !function[block].predecessors.iter().all(|&from| dominators.contains(from)) {
            retain_predecessors(function, block, |from| dominators.contains(from));
        }
    }
    let loops = function.loops();
    let mut waiting_for = SecondaryMap::<Block, usize>::new();
    for &block in &dominators.order {
        let sources = function[block].predecessors.iter();
        waiting_for[block] =
            sources.filter(|&&from| !dominators.is_retreating(from, block)).count();
    }
    // A ready block waits in the queue of the loop that it is entered from, and the queue of the
    // innermost open loop is emptied first.
    let queue_of =
        |block| (loops.depth(block) - u32::from(loops.headed_by(block).is_some())) as usize;
    let mut queues = vec![BinaryHeap::from([Reverse((0, function.entry()))])];
    function.order.clear();
    while let Some(queue) = queues.last_mut() {
        let Some(Reverse((_, block))) = queue.pop() else {
            queues.pop();
            continue;
        };
        function.order.push(block);
        if loops.headed_by(block).is_some() {
            queues.push(BinaryHeap::new());
        }
        for &next in &function[block].successors {
            if !dominators.is_retreating(block, next) {
                waiting_for[next] -= 1;
                if waiting_for[next] == 0 {
                    let queue = queue_of(next).min(queues.len() - 1);
                    queues[queue].push(Reverse((function[next].rank, next)));
                }
            }
        }
    }
}

/// Forgets the edges into `block` that `keep` rejects. Their sources still list it.
pub fn retain_predecessors(function: &mut Function, block: Block, keep: impl Fn(Block) -> bool) {
    let sources = std::mem::take(&mut function[block].predecessors);
    for index in 0..function.phi_count(block) {
        let phi = function[block].insts[index];
        let mut sources = sources.iter();
        function[phi].operands.retain(|_| sources.next().is_some_and(|&from| keep(from)));
    }
    for from in sources.into_iter().filter(|&from| keep(from)) {
        function.add_predecessor(block, from);
    }
}

/// Forgets two edges into the block, by their indices, in a time that does not grow with the others.
/// The last ones take their places.
pub fn swap_remove_edges(function: &mut Function, block: Block, [first, second]: [usize; 2]) {
    for edge in [first.max(second), first.min(second)] {
        for index in 0..function.phi_count(block) {
            let phi = function[block].insts[index];
            function[phi].operands.swap_remove(edge);
        }
        function[block].predecessors.swap_remove(edge);
        if let Some(&moved) = function[block].predecessors.get(edge) {
            function.set_predecessor(block, edge, moved);
        }
    }
}

/// Whether `from` still has the edge that `to` lists. A switch loses all its edges but one, or
/// none.
pub fn leads_to(function: &Function, from: Block, to: Block) -> bool {
    function[from].successors.len() > 2 || function[from].successors.contains(&to)
}

/// Forgets, all at once, the edges that their sources have dropped.
pub fn prune_edges(function: &mut Function) {
    for position in 0..function.order.len() {
        let block = function.order[position];
        let sources = function[block].predecessors.iter().copied();
        let dropped: FxHashSet<Block> =
            sources.filter(|&from| !leads_to(function, from, block)).collect();
        if !dropped.is_empty() {
            retain_predecessors(function, block, |from| !dropped.contains(&from));
        }
    }
}

pub fn replace(blocks: &mut [Block], old: Block, new: Block) {
    blocks.iter_mut().filter(|block| **block == old).for_each(|block| *block = new);
}

/// Puts an empty block on edge number `index` into `to`.
pub fn split_edge(function: &mut Function, to: Block, index: usize) -> Block {
    let from = function[to].predecessors[index];
    let middle = function.add_block(function[from].rank.max(function[to].rank));
    let span = function[function.terminator(from)].span;
    let jump = function.create(Op::Jump, &[], Operands::new(), span);
    function[middle].insts.push(jump);
    function[middle].predecessors.push(from);
    function[middle].successors.push(to);
    function[middle].is_cold = function[from].is_cold || function[to].is_cold;
    function[middle].is_converged = function[from].is_converged && function[to].is_converged;
    replace(&mut function[from].successors, to, middle);
    function.set_predecessor(to, index, middle);
    middle
}

/// The `split-edges` pass: gives each critical edge, from a fork to a join, a block of its own.
///
/// It needs only SSA form, and leaves a graph in which a parallel copy can be put on any edge.
pub fn split_critical_edges(function: &mut Function) {
    for to in function.order.clone() {
        if function[to].predecessors.len() > 1 {
            for index in 0..function[to].predecessors.len() {
                if function[function[to].predecessors[index]].successors.len() > 1 {
                    split_edge(function, to, index);
                }
            }
        }
    }
    reorder(function);
}

/// Moves the instructions of `block` from `index` on to a new block, which it jumps to.
pub fn split_block(function: &mut Function, block: Block, index: usize) -> Block {
    let tail = function.add_block(function[block].rank);
    function[tail].insts = function[block].insts.split_off(index);
    function[tail].is_cold = function[block].is_cold;
    function[tail].is_converged = function[block].is_converged;
    move_successors(function, block, tail);
    function.add_jump(block, tail, function[function[tail].insts[0]].span);
    tail
}

/// Makes the edges that leave `old` leave `new`.
pub fn move_successors(function: &mut Function, old: Block, new: Block) {
    let successors = std::mem::take(&mut function[old].successors);
    for &next in &successors {
        function.set_predecessor(next, function.edge_index(old, next), new);
    }
    function[new].successors = successors;
}

/// Sends the edges from `sources` to `to` through one new block, and returns it.
pub fn merge_edges(function: &mut Function, to: Block, sources: &[Block]) -> Block {
    let join = function.add_block(function[to].rank);
    function[join].is_cold = function[to].is_cold;
    let redirected: FxHashSet<Block> = sources.iter().copied().collect();
    let edges = function[to].predecessors.clone();
    let mut merged = Vec::new();
    for phi in function.phis(to).to_vec() {
        let incoming = edges.iter().zip(&function[phi].operands);
        let operands: Operands =
            incoming.filter(|(from, _)| redirected.contains(from)).map(|(_, &one)| one).collect();
        if operands.iter().all(|operand| *operand == operands[0]) {
            merged.push((phi, operands[0]));
        } else {
            let inner = function.duplicate(phi);
            function[inner].operands = operands;
            function[join].insts.push(inner);
            merged.push((phi, function.result(inner)));
        }
    }
    retain_predecessors(function, to, |from| !redirected.contains(&from));
    for from in edges.into_iter().filter(|from| redirected.contains(from)) {
        replace(&mut function[from].successors, to, join);
        function.add_predecessor(join, from);
    }
    function.add_jump(join, to, function[function[to].insts[0]].span);
    merged.into_iter().for_each(|(phi, operand)| function[phi].operands.push(operand));
    join
}

/// Gives every loop a preheader and a single back edge.
pub fn normalize_loops(function: &mut Function) {
    let loops = function.loops();
    let blocks_before = function.blocks.len();
    let edges: Vec<_> = (loops.inner_first())
        .map(|this| {
            let header = loops.header(this);
            let sources = function[header].predecessors.iter();
            (header, sources.partition::<Vec<Block>, _>(|&&from| loops.contains(this, from)))
        })
        .collect();
    for (header, (latches, entries)) in edges {
        if latches.len() > 1 {
            merge_edges(function, header, &latches);
        }
        if entries.len() > 1 || function[entries[0]].successors.len() > 1 {
            merge_edges(function, header, &entries);
        }
    }
    if function.blocks.len() != blocks_before {
        reorder(function);
    }
}
