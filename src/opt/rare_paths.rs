//! The `rare-paths` pass: gives neighbouring divisions and roots one branch to their rare paths.
//!
//! Each is a long chain of dependent steps, and the branch after it would keep the next from
//! starting. A rare path is right in every lane, so one branch can lead through several.
//!
//! It needs the `BranchIfAny` detours that lowering makes for them. It leaves up to four fast paths
//! in one block, where the scheduler can interleave them.

use rustc_hash::FxHashSet;

use super::branches::absorb_successor;
use crate::ir::{Block, Build, Builder, Function, Inst, Op, Substitution, Type, Value, cfg};

/// The operands of all that share a branch stay in registers until it.
const MAX_SHARERS: usize = 4;
/// The most instructions that may move up to let one more share it.
const MAX_MOVED: usize = 40;

pub fn merge_rare_paths(function: &mut Function) {
    let (mut substitution, mut has_changed) = (Substitution::default(), false);
    for head in function.order.clone() {
        let Some(first) = Detour::find(function, head) else { continue };
        for _ in 1..MAX_SHARERS {
            let Some(second) = Detour::find(function, first.join) else { break };
            let Some(moved) = second.prerequisites(function) else { break };
            first.take_in(function, &second, &moved);
            absorb_successor(function, first.join, &mut substitution);
            has_changed = true;
        }
    }
    if has_changed {
        cfg::reorder(function);
    }
}

/// A branch to a rare path, which comes straight back.
struct Detour {
    head: Block,
    rare: Block,
    join: Block,
}

impl Detour {
    fn find(function: &Function, head: Block) -> Option<Self> {
        let [rare, join] = function[head].successors[..] else { return None };
        let is_detour = function[function.terminator(head)].op == Op::BranchIfAny
            && function[rare].successors[..] == [join]
            && function[rare].predecessors.len() == 1
            && function.phi_count(rare) == 0
            && function[join].predecessors.len() == 2
// The steps of several doubles take so many registers that fewer warps fit.
&& function.phis(join).iter().all(|&phi| function.result(phi).ty == Type::Word);
        is_detour.then_some(Self { head, rare, join })
    }

    /// The instructions of the head that the detour needs, if they can all go before its phis.
    fn prerequisites(&self, function: &Function) -> Option<Vec<Inst>> {
        let branch = function.terminator(self.head);
        let readers = function.body(self.rare).iter().chain(function.phis(self.join));
        let mut needed: FxHashSet<Value> =
            readers.chain([&branch]).flat_map(|&inst| function[inst].uses()).collect();
        let (mut moved, mut has_load) = (Vec::new(), false);
        for &inst in function[self.head].insts.iter().rev().skip(1) {
            let (instruction, facts) = (&function[inst], function[inst].facts());
            if instruction.results.iter().any(|result| needed.contains(result)) {
                let is_fixed = !facts.is_removable() || facts.is_convergent || facts.is_fence;
                if instruction.op == Op::Phi || is_fixed || moved.len() == MAX_MOVED {
                    return None;
                }
                has_load |= !facts.is_pure();
                needed.extend(instruction.uses());
                moved.push(inst);
            } else if facts.is_fence || has_load && !facts.is_removable() {
                return None;
            }
        }
        moved.reverse();
        Some(moved)
    }

    /// Makes `next`, which starts at this one's join, a part of this one.
    fn take_in(&self, function: &mut Function, next: &Self, moved: &[Inst]) {
        function[self.join].insts.retain(|inst| !moved.contains(inst));
        function.append(self.head, moved.iter().copied());
        let rare_steps = function.body(next.rare).to_vec();
        function.append(self.rare, rare_steps);

        let branches = [self.head, next.head].map(|block| function.terminator(block));
        let [first, second] = branches.map(|branch| function[branch].operands[0]);
        function[self.head].insts.pop();
        let mut builder = Builder::new(function);
        (builder.block, builder.span) = (self.head, builder.function[branches[0]].span);
        builder.function[branches[0]].operands[0] = builder.or(first, second);
        builder.keep(branches[0]);

        let is_in_order =
            function.edge_index(self.head, self.join) == function.edge_index(next.head, next.join);
        let phi_count = function.phi_count(next.join);
        let phis: Vec<Inst> = function[next.join].insts.drain(..phi_count).collect();
        if !is_in_order {
            phis.iter().for_each(|&phi| function[phi].operands.swap(0, 1));
        }
        function[self.join].insts.splice(..0, phis);

        function[branches[1]].op = Op::Jump;
        function[branches[1]].operands.clear();
        function[next.head].successors.remove(0);
        function[next.join].predecessors.retain(|from| *from == next.head);
        function[next.rare].successors.clear();
        function[next.rare].predecessors.clear();
    }
}
