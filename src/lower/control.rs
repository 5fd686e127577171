//! Branches, returns and the end of a thread.

use warpsmith_isa::{self as isa, Opcode};

use super::{Lowering, Outcome, Refusal};
use crate::{
    Diagnostic, Severity,
    ir::{Block, Build, Op, Operand},
    ptx::{self, LabelId, Modifier, Pragma},
};

impl Lowering<'_> {
    pub fn label(&mut self, label: LabelId) -> Block {
        let block = self.frame.labels[label].unwrap_or_else(|| self.new_block());
        *self.frame.labels[label].insert(block)
    }

    /// The block of a label that is jumped to. Every loop has a backward jump, whose target takes
    /// the `nounroll` of the whole function or kernel.
    fn jump_target(&mut self, label: LabelId) -> Block {
        let (block, own) = (self.label(label), &self.surroundings.module.functions[self.frame.id]);
        let is_asked =
            own.directives.keeps_rolled || self.surroundings.kernel.directives.keeps_rolled;
        self.function[block].keeps_rolled |= is_asked && self.has_started(block);
        block
    }

    #[deny(clippy::wildcard_enum_match_arm, reason = "no pragma may be dropped unseen")]
    pub fn pragma(&mut self, pragma: Pragma) {
        let ignored = match pragma {
            Pragma::NoUnroll => {
                self.function[self.block].keeps_rolled = true;
                return;
            }
            Pragma::UsedBytesMask(mask) => {
                self.used_bytes = Some(mask);
                return;
            }
            Pragma::EnableSharedSpilling => "enable_smem_spilling",
            Pragma::MmaThroughput => "mma_throughput",
            Pragma::Frequency(_) => "frequency",
        };
        let function = &self.surroundings.module.functions[self.frame.id];
        let message = format!("Pragma '{ignored}' is ignored in function '{}'", function.name);
        let note = Diagnostic::new(Severity::Info, Some(function.span), message);
        if self.warnings.last() != Some(&note) {
            self.warnings.push(note);
        }
    }

    /// Sends the lanes that the guard lets through to `target`.
    fn go_to(&mut self, target: Block) {
        let next = self.new_block();
        match self.guard.take() {
            Some(guard) => self.fork(guard, target, next),
            None => self.jump(target),
        }
        self.start(next);
    }

    pub fn branch(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let ptx::Operand::Label(label) = instruction.operands[0] else {
            return Err(Refusal::Unsupported);
        };
        // Producers promise this of branches that do diverge, so it is proven or not believed.
        self.take(Modifier::Uni);
        let target = self.jump_target(label);
        self.go_to(target);
        Ok(())
    }

    /// `brx.idx`. A label may be listed many times, so each entry gets a block of its own.
    pub fn switch(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let [index, ptx::Operand::BranchTable(table)] = &instruction.operands[..] else {
            return Err(Refusal::Unsupported);
        };
        self.take(Modifier::Idx);
        self.take(Modifier::Uni);
        self.unguard();
        let (index, labels) =
            (self.read(index, ptx::Type::U32)?, &self.frame.body.branch_tables[*table]);
        let cases: Vec<Block> = labels.iter().map(|_| self.new_block()).collect();
        self.terminate(Op::Switch, &[index], &cases);
        for (case, &label) in cases.into_iter().zip(labels) {
            self.start(case);
            let target = self.jump_target(label);
            self.jump(target);
        }
        let unreachable = self.new_block();
        self.start(unreachable);
        Ok(())
    }

    pub fn leave_function(&mut self) -> Outcome {
        self.take(Modifier::Uni);
        match self.frame.returns {
            Some((last, _)) => self.go_to(last),
            None => self.exit(),
        }
        Ok(())
    }

    /// Traps in the lanes that pass the guard and have `condition`.
    pub fn trap_if(&mut self, condition: Operand) {
        let guard = self.guard.take();
        let condition = guard.map_or(condition, |guard| self.and(guard, condition));
        let (fault, after) = (self.new_block(), self.new_block());
        self.fork(condition, fault, after);
        self.start_cold(fault);
        self.trap();
        self.terminate(Op::Exit, &[], &[]);
        self.start(after);
        self.guard = guard;
    }

    pub fn end_thread(&mut self, instruction: &ptx::Instruction) -> Outcome {
        if instruction.opcode == ptx::Opcode::Trap {
            self.trap();
        }
        self.exit();
        Ok(())
    }

    pub fn trap(&mut self) {
        self.effect(Opcode::BPT, &[isa::Modifier::TRAP], &[Operand::literal(1)]);
    }

    pub fn exit(&mut self) {
        self.unguard();
        self.terminate(Op::Exit, &[], &[]);
        let unreachable = self.new_block();
        self.start(unreachable);
    }
}
