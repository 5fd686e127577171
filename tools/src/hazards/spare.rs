//! Proves that a wait is spare: without it, the code still waits for the scoreboard before anything
//! touches what that protects. Dropping such a wait is no fault, so no checker should flag it.
//!
//! The proof shares only the flow graph with the checker. It knows nothing of guards or of queues,
//! and so fails for some waits that nothing needs.

use warpsmith_analysis::hazard::{Access, Graph, Role};
use warpsmith_cubin::Kernel;
use warpsmith_graph::post_order;
use warpsmith_isa::{Instruction, Modifier, Opcode, Scoreboard, timing::Class};

use super::gaps::class;

/// A kernel's instructions, with those that may run just before and just after each.
pub struct Paths<'c> {
    code: &'c [Instruction],
    before: Vec<Vec<usize>>,
    after: Vec<Vec<usize>>,
}

impl<'c> Paths<'c> {
    pub fn new(kernel: &Kernel, code: &'c [Instruction]) -> Self {
        let (Graph { blocks }, none) = (Graph::new(kernel, code), vec![Vec::new(); code.len()]);
        let mut paths = Self { code, before: none.clone(), after: none };
        for block in &blocks {
            let last = block.instructions.end - 1;
            let entered = block.successors.iter().chain(&block.callees);
            let entered = entered.map(|&next| blocks[next].instructions.start);
            let resumed = block.callers.iter().map(|&caller| blocks[caller].instructions.end);
            let within = (block.instructions.start..last).map(|index| (index, index + 1));
            for (from, to) in within.chain(entered.chain(resumed).map(|to| (last, to))) {
                paths.after[from].push(to);
                paths.before[to].push(from);
            }
        }
        paths
    }

    pub fn is_spare(&self, waiter: usize, dropped: Scoreboard) -> bool {
        let waits = |index: usize, scoreboard: Scoreboard| {
            self.code[index].control.waits_on(scoreboard)
                && (index, scoreboard) != (waiter, dropped)
        };
        // An instruction waits before it sets a scoreboard, so the last that waited counts too.
        let earlier = post_order(self.before[waiter].iter().copied(), |index| {
            if waits(index, dropped) { &[][..] } else { &self.before[index] }.iter().copied()
        });
        earlier.into_iter().map(|index| &self.code[index]).all(|setter| {
            let (written, read) = (setter.control.write_scoreboard, setter.control.read_scoreboard);
            if written != Some(dropped) && read != Some(dropped) {
                return true;
            }
            let mut protected = Access::all_of(setter);
            protected.retain(|it| it.role != Role::Write || written == Some(dropped));
            let conflicts = |access: &Access| {
                let writes = |it: &Access| access.role == Role::Write || it.role == Role::Write;
                protected.iter().any(|other| writes(other) && other.shared_with(*access) != 0)
            };
            // Once the results are there, the sources have been read.
            let is_done = |at| waits(at, dropped) || written.is_some_and(|it| waits(at, it));
            let later = post_order([waiter], |at| {
                if is_done(at) { &[][..] } else { &self.after[at] }.iter().copied()
            });
            let mut exposed = later.into_iter().filter(|&at| !is_done(at)).map(|at| &self.code[at]);
            only_moves_data(setter)
                && exposed
                    .all(|it| only_moves_data(it) && !Access::all_of(it).iter().any(conflicts))
        })
    }
}

/// Whether its registers tell all that a wait can do for it. They do not for what orders memory, or
/// for a call to code that is not there.
fn only_moves_data(instruction: &Instruction) -> bool {
    use Class::*;
    let is_foreign =
        instruction.opcode == Opcode::CALL && instruction.modifiers.contains(Modifier::ABS);
    let class = class(instruction);
    let is_plain = matches!(
        class,
        Branch
            | Constant
            | UniformConstant
            | Special
            | Transcendental
            | Reduce
            | Shared
            | Global
            | Texture
    );
    let is_special = instruction.opcode == Opcode::LDGDEPBAR || instruction.is_collective_edge();
    (is_plain || class.has_fixed_latency()) && !is_foreign && !is_special
}
