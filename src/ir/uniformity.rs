//! Which values are the same in every lane of a warp, and which branches keep its lanes together.
//!
//! Divergence starts at instructions that vary, and spreads along data. It spreads along control
//! too: between a divergent branch and its post-dominator, lanes take different paths and make
//! different numbers of trips, so every phi and every read of memory there is divergent.

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use smallvec::SmallVec;

use super::{
    Block, Dominators, Function, Inst, Instruction, Op, Operand, Role, Source, Users, Value,
};
use crate::sass::Opcode;

pub struct Uniformity {
    is_divergent: SecondaryMap<Value, bool>,
    divergent_branches: EntitySet<Block>,
}

impl Uniformity {
    /// What holds if parted lanes come together again at the post-dominator.
    pub fn new(function: &Function) -> Self {
        Analysis::of(function).facts
    }

    /// What holds among any lanes that happen to run an instruction together. They need not wait
    /// for each other, so in a loop that is not known to be converged they may be on different trips.
    pub fn among_active_lanes(function: &Function) -> Self {
        let mut analysis = Analysis::of(function);
        if !function.is_kernel() || !analysis.facts.divergent_branches.is_empty() {
            let positions = function.positions();
            for &block in function.order.iter().filter(|&&block| !function[block].is_converged) {
                let goes_back = |&from: &Block| positions[from] >= positions[block];
                if function[block].predecessors.iter().any(goes_back) {
                    function.phis(block).iter().for_each(|&phi| analysis.mark(phi));
                }
            }
            analysis.follow_loops();
        }
        analysis.facts
    }

    pub fn is_uniform(&self, value: Value) -> bool {
        !self.is_divergent[value]
    }

    /// Whether the block's terminator may part lanes that all go on running.
    pub fn diverges(&self, block: Block) -> bool {
        self.divergent_branches.contains(block)
    }
}

impl Function {
    /// The successors in which lanes do more than end.
    pub fn living_successors(&self, block: Block) -> impl Iterator<Item = Block> {
        self[block].successors.iter().copied().filter(|&next| !self.only_exits(next))
    }
}

/// The post-dominator tree, without the edges on which lanes only end. Its root is no real block.
fn post_dominators(function: &Function) -> Dominators {
    let root = Block::new(function.blocks.len());
    let mut forward = SecondaryMap::<Block, SmallVec<[Block; 2]>>::new();
    let mut backward = forward.clone();
    let positions = function.positions();
    for &block in &function.order {
        forward[block].extend(function.living_successors(block));
        // A loop that is left only to end would never reach the root, so its latch leads there.
        if forward[block].iter().all(|&next| positions[next] <= positions[block])
            && function[block].successors.len() != 1
        {
            forward[block].push(root);
        }
        forward[block].iter().for_each(|&next| backward[next].push(block));
    }
    // Neither would one whose latch only jumps back. Its header leads there.
    let (mut reaches_root, mut pending) = (EntitySet::new(), vec![root]);
    for &block in function.order.iter().rev() {
        while let Some(reached) = pending.pop() {
            pending.extend(backward[reached].iter().filter(|&&from| reaches_root.insert(from)));
        }
        if let [header] = forward[block][..]
            && !reaches_root.contains(block)
            && positions[header] <= positions[block]
        {
            forward[header].push(root);
            backward[root].push(header);
            reaches_root.insert(header);
            pending.push(header);
        }
    }
    Dominators::of_graph(root.index() + 1, root, |block| &backward[block], |block| &forward[block])
}

struct Analysis<'f> {
    function: &'f Function,
    facts: Uniformity,
    joins: Dominators,
    /// For each block between a divergent branch and its post-dominator, the furthest such join.
    influenced: SecondaryMap<Block, Option<Block>>,
    /// Divergent values whose readers have not been looked at.
    pending: Vec<Value>,
}

impl<'f> Analysis<'f> {
    fn of(function: &'f Function) -> Self {
        let facts = Uniformity {
            is_divergent: function.value_map(false),
            divergent_branches: EntitySet::new(),
        };
        let (joins, influenced) = (post_dominators(function), SecondaryMap::new());
        let mut analysis = Self { function, facts, joins, influenced, pending: Vec::new() };
        analysis.run();
        analysis
    }

    /// One walk down the layout settles all but what goes round loops.
    fn run(&mut self) {
        let function = self.function;
        for (block, inst) in function.layout() {
            let instruction = &function[inst];
            let reads_register = |operand: &Operand| matches!(operand.source, Source::Register(..));
            let reads_divergent = self.reads_divergent(instruction);
            let varies =
                || instruction.facts().varies || instruction.operands.iter().any(reads_register);
            if (reads_divergent || varies()) && !is_warp_wide(instruction) {
                instruction
                    .results
                    .iter()
                    .for_each(|&result| self.facts.is_divergent[result] = true);
            }
            if reads_divergent {
                self.note_branch(block, instruction);
            }
        }
        if function.has_cycle() {
            self.follow_loops();
        }
    }

    fn follow_loops(&mut self) {
        let function = self.function;
        for &phi in function.order.iter().flat_map(|&block| function.phis(block)) {
            if self.reads_divergent(&function[phi]) {
                self.mark(phi);
            }
        }
        if self.pending.is_empty() {
            return;
        }
        let readers = Users::new(function, |block, inst, _, _| (block, inst));
        while let Some(value) = self.pending.pop() {
            for &(block, inst) in
                readers.of(value).iter().filter(|reader| !is_warp_wide(&function[reader.1]))
            {
                self.mark(inst);
                self.note_branch(block, &function[inst]);
            }
        }
    }

    fn reads_divergent(&self, instruction: &Instruction) -> bool {
        instruction.uses().any(|value| self.facts.is_divergent[value])
    }

    /// `instruction` reads a divergent value.
    fn note_branch(&mut self, block: Block, instruction: &Instruction) {
        if instruction.op.is_terminator()
            && instruction.op != Op::BranchIfAny
            && self.function.living_successors(block).nth(1).is_some()
            && self.facts.divergent_branches.insert(block)
        {
            self.spread_control(block);
        }
    }

    fn mark(&mut self, inst: Inst) {
        let is_new =
            |result: &&Value| !std::mem::replace(&mut self.facts.is_divergent[**result], true);
        self.pending.extend(self.function[inst].results.iter().filter(is_new));
    }

    fn spread_control(&mut self, branch: Block) {
        let function = self.function;
        let join = self.joins.parent(branch).unwrap_or(self.joins.order[0]);
        if function.blocks.is_valid(join) {
            function.phis(join).iter().for_each(|&phi| self.mark(phi));
        }
        let mut stack: SmallVec<[Block; 8]> = function.living_successors(branch).collect();
        while let Some(block) = stack.pop() {
            match self.influenced[block] {
                _ if block == join => continue,
                Some(until) if self.joins.dominates(until, join) => continue,
                Some(until) => stack.push(until),
                None => {
                    self.mark_timed(block);
                    stack.extend(function.living_successors(block));
                }
            }
            self.influenced[block] = Some(join);
        }
    }

    /// Marks what depends on the path or on the time at which a lane comes to the block.
    fn mark_timed(&mut self, block: Block) {
        let function = self.function;
        for &inst in &function[block].insts {
            let instruction = &function[inst];
            if instruction.op == Op::Phi
                || !instruction.facts().is_pure() && !is_warp_wide(instruction)
            {
                self.mark(inst);
            }
        }
    }
}

/// Whether every lane of the warp takes part in the instruction and gets the same results.
fn is_warp_wide(instruction: &Instruction) -> bool {
    let is_whole_warp = || {
        let members = instruction.position(Role::Members).map(|index| instruction.operands[index]);
        members.is_some_and(|members| members.bits() == Some(u32::MAX.into()))
            || instruction.machine().is_some_and(|one| one.traits.contains(super::Traits::ALIGNED))
    };
    match instruction.opcode() {
        Some(Opcode::VOTE | Opcode::REDUX) => is_whole_warp(),
        Some(Opcode::SHFL) => {
            let is_indexed = instruction
                .machine()
                .is_some_and(|shuffle| shuffle.has(crate::sass::Modifier::IDX));
            let [lane, bounds] = [1, 2].map(|index| instruction.operands[index].bits());
            is_indexed && lane.is_some() && bounds == Some(0x1f) && is_whole_warp()
        }
        _ => false,
    }
}
