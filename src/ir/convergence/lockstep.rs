//! Uniformity analysis: which values are the same in every lane that is on the same trip of each
//! loop, and which blocks every lane runs equally often. Whether the lanes are there at the same
//! time is not decided here.
//!
//! Divergence starts at instructions that vary, and spreads along data. It spreads along control
//! too: between a divergent branch and its post-dominator, lanes take different paths and make
//! different numbers of trips, so every phi there is divergent, and so is every result that depends
//! on when it is computed or with whom.

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use smallvec::SmallVec;
use warpsmith_isa::{Modifier, Opcode};

use crate::ir::{
    Block, Dominators, Function, Inst, Instruction, Op, Operand, Role, Source, Users, Value,
};

/// The last lane that a shuffle may read, when the whole warp is one segment.
pub const WHOLE_WARP_BOUNDS: u32 = 0x1f;
/// The position of those bounds among the operands of a `SHFL`.
const SHUFFLE_BOUNDS: usize = 2;

/// What holds if lanes that diverge wait for each other at the post-dominator.
///
/// Alone it serves only to estimate costs. Correctness needs [`super::Convergence`].
#[derive(Default)]
pub struct Lockstep {
    is_divergent: SecondaryMap<Value, bool>,
    divergent_branches: EntitySet<Block>,
    /// For each block between a divergent branch and its post-dominator, the furthest such join.
    influenced: SecondaryMap<Block, Option<Block>>,
}

impl Lockstep {
    pub fn new(function: &Function) -> Self {
        Propagation::new(function).lockstep
    }

    pub fn is_uniform(&self, value: Value) -> bool {
        !self.is_divergent[value]
    }

    /// Whether lanes that run the block together may diverge at its terminator.
    pub fn diverges(&self, block: Block) -> bool {
        self.divergent_branches.contains(block)
    }

    pub(super) fn has_divergent_branch(&self) -> bool {
        !self.divergent_branches.is_empty()
    }

    pub(super) fn reads_divergent(&self, instruction: &Instruction) -> bool {
        instruction.uses().any(|value| self.is_divergent[value])
    }

    /// Whether some lanes may enter the block more often than others. That ends at an aligned
    /// instruction, since PTX promises that the whole warp comes to it.
    pub(super) fn is_control_divergent(&self, block: Block) -> bool {
        self.influenced[block].is_some()
    }
}

/// The state of the search, which goes on when more values turn out to be divergent.
pub(super) struct Propagation<'f> {
    function: &'f Function,
    pub lockstep: Lockstep,
    /// The instructions that looked uniform, but are so only if the lanes run them together.
    pub timed: Vec<Inst>,
    /// The instructions at which lanes may wait for others or yield, in layout order.
    pub pauses: Vec<(Block, Inst)>,
    joins: Option<Dominators>,
    readers: Option<Users<(Block, Inst)>>,
    /// Divergent values whose readers have not been looked at.
    pending: Vec<Value>,
}

impl<'f> Propagation<'f> {
    pub fn new(function: &'f Function) -> Self {
        let mut this = Self {
            function,
            lockstep: Lockstep { is_divergent: function.value_map(false), ..Lockstep::default() },
            timed: Vec::new(),
            pauses: Vec::new(),
            joins: None,
            readers: None,
            pending: Vec::new(),
        };
        // One walk down the layout settles all but what goes round loops.
        function.layout().for_each(|(block, inst)| this.visit(block, inst));
        if function.has_cycle() {
            for &phi in function.order.iter().flat_map(|&block| function.phis(block)) {
                if this.lockstep.reads_divergent(&function[phi]) {
                    this.mark(phi);
                }
            }
            this.follow_readers();
        }
        this.pending.clear();
        this
    }

    /// Makes the results of these instructions divergent, with all that follows from that.
    pub fn add_divergent(&mut self, insts: impl IntoIterator<Item = Inst>) {
        insts.into_iter().for_each(|inst| self.mark(inst));
        self.follow_readers();
    }

    fn visit(&mut self, block: Block, inst: Inst) {
        let instruction = &self.function[inst];
        let facts = instruction.facts();
        if facts.lets_others_run || instruction.is_aligned() {
            self.pauses.push((block, inst));
        }
        let reads_register = |operand: &Operand| matches!(operand.source, Source::Register(..));
        let varies = || {
            (facts.varies || instruction.operands.iter().any(reads_register))
                && combined_sources(instruction).is_none()
        };
        if self.inherits_divergence(instruction) {
            instruction.results.iter().for_each(|&it| self.lockstep.is_divergent[it] = true);
            self.note_branch(block, instruction);
        } else if varies() {
            instruction.results.iter().for_each(|&it| self.lockstep.is_divergent[it] = true);
        } else if !facts.is_pure() && !instruction.results.is_empty() {
            self.timed.push(inst);
        }
    }

    fn inherits_divergence(&self, instruction: &Instruction) -> bool {
        let is_divergent =
            |operand: &Operand| operand.value().is_some_and(|it| self.lockstep.is_divergent[it]);
        instruction.operands.iter().any(is_divergent)
            && instruction.operands[combined_sources(instruction).unwrap_or(0)..]
                .iter()
                .any(is_divergent)
    }

    fn follow_readers(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let function = self.function;
        let readers = (self.readers.take())
            .unwrap_or_else(|| Users::new(function, |block, inst, _, _| (block, inst)));
        while let Some(value) = self.pending.pop() {
            for &(block, inst) in readers.of(value) {
                let reader = &function[inst];
                if combined_sources(reader).is_none() || self.inherits_divergence(reader) {
                    self.mark(inst);
                    self.note_branch(block, reader);
                }
            }
        }
        self.readers = Some(readers);
    }

    /// `instruction` reads a divergent value.
    fn note_branch(&mut self, block: Block, instruction: &Instruction) {
        let splits = match instruction.op {
            // Lanes that only end do so by a guarded `EXIT`, which leaves the rest together.
            Op::Branch => self.function.living_successors(block).nth(1).is_some(),
            Op::Switch => self.function[block].successors.len() > 1,
            _ => false,
        };
        if splits && self.lockstep.divergent_branches.insert(block) {
            self.spread_control(block);
        }
    }

    fn mark(&mut self, inst: Inst) {
        for &result in &self.function[inst].results {
            if !self.lockstep.is_divergent[result] {
                self.lockstep.is_divergent[result] = true;
                self.pending.push(result);
            }
        }
    }

    fn spread_control(&mut self, branch: Block) {
        let function = self.function;
        let joins = self.joins.take().unwrap_or_else(|| post_dominators(function));
        let join = joins.parent(branch).unwrap_or(joins.order[0]);
        if function.blocks.is_valid(join) {
            function.phis(join).iter().for_each(|&phi| self.mark(phi));
        }
        let mut stack: SmallVec<[Block; 8]> = function.living_successors(branch).collect();
        while let Some(block) = stack.pop() {
            match self.lockstep.influenced[block] {
                _ if block == join => {}
                Some(until) if joins.dominates(until, join) => {}
                Some(until) => {
                    self.lockstep.influenced[block] = Some(join);
                    stack.push(until);
                }
                None => {
                    self.lockstep.influenced[block] = Some(join);
                    if self.mark_timed(block) {
                        stack.extend(function.living_successors(block));
                    }
                }
            }
        }
        self.joins = Some(joins);
    }

    /// Marks what depends on the path or on the time at which a lane comes to the block. Says
    /// whether lanes are still out of step at its end.
    fn mark_timed(&mut self, block: Block) -> bool {
        let function = self.function;
        for &inst in &function[block].insts {
            let instruction = &function[inst];
            // In a flagged block, scheduling may have moved others ahead of the aligned
            // instruction.
            if instruction.is_aligned() || function[block].is_converged && instruction.op != Op::Phi
            {
                return false;
            } else if instruction.op == Op::Phi || !instruction.facts().is_pure() {
                self.mark(inst);
            }
        }
        true
    }
}

/// If all the lanes that run the instruction together get the same results: how many of its first
/// operands may differ between them without changing that.
fn combined_sources(instruction: &Instruction) -> Option<usize> {
    use Opcode::*;
    let machine = instruction.machine()?;
    let count = match machine.opcode {
        VOTE | VOTEU | REDUX | R2UR | USETMAXREG => 1,
        BAR => instruction.sources().len(),
        SHFL if machine.has(Modifier::IDX)
            && instruction.operands[SHUFFLE_BOUNDS].bits() == Some(WHOLE_WARP_BOUNDS.into()) =>
        {
            1
        }
        _ => return None,
    };
    (instruction.position(Role::Members).is_none() || instruction.names_whole_warp())
        .then_some(count)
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
        let is_latch = function[block].successors.len() != 1
            && forward[block].iter().all(|&next| positions[next] <= positions[block]);
        if is_latch || forward[block].is_empty() {
            forward[block].push(root);
        }
        forward[block].iter().for_each(|&next| backward[next].push(block));
    }
    // Neither would one whose latch only jumps back. Its header leads there.
    let (mut reaches_root, mut pending) = (EntitySet::new(), vec![root]);
    for &block in function.order.iter().rev() {
        while let Some(reached) = pending.pop() {
            for &from in &backward[reached] {
                if reaches_root.insert(from) {
                    pending.push(from);
                }
            }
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
