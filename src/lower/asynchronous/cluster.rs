//! What the blocks of a cluster do together: their barrier, and stores that signal each other.

use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{OPERATIONS, SHARED_SPACES};
use crate::{
    ir::{Build, Machine, Operand, Operands, Role, Traits, Type},
    lower::{Lowering, Outcome, Refusal, order::Scope},
    ptx::{self, Modifier},
};

impl Lowering<'_> {
    pub(super) fn cluster_barrier(&mut self) -> Outcome {
        use Modifier::*;
        self.take_all(&[Cluster, Release, Acquire]);
        let (is_aligned, is_relaxed) = (self.take(Aligned), self.take(Relaxed));
        let waits = self.take_any(&[Arrive, Wait]) == Some(Wait);
        let whole_warp = |this: &mut Self, machine: Machine, operands: &[Operand]| {
            let members = (!is_aligned).then_some(Operand::word(u32::MAX).with_role(Role::Members));
            let traits = if is_aligned { Traits::ALIGNED } else { Traits::empty() };
            let operands: Operands = operands.iter().copied().chain(members).collect();
            this.emit(machine.with_traits(traits).into(), &[], &operands);
        };
        let in_cluster = |this: &mut Self| {
            if !waits && !is_relaxed {
                this.release(Scope::Device);
            }
            let opcode = if waits { Opcode::UCGABAR_WAIT } else { Opcode::UCGABAR_ARV };
            whole_warp(this, Machine::new(opcode, Modifiers::NONE), &[]);
            if waits {
                this.acquire(Scope::Device, &[]);
            }
        };
        self.unguard();
        if self.surroundings.kernel.directives.explicit_cluster {
            in_cluster(self);
            return Ok(());
        }
        // A block that is launched outside any cluster has no such barrier, and uses its own.
        let is_in_cluster = self.is_in_cluster();
        let [together, alone, after] = [(); 3].map(|()| self.new_block());
        self.fork(is_in_cluster, together, alone);
        self.start(together);
        in_cluster(self);
        self.jump(after);
        self.start(alone);
        if waits {
            let barrier = Machine::new(Opcode::BAR, Modifiers::new(&[M::SYNC, M::DEFER_BLOCKING]));
            whole_warp(self, barrier, &[Operand::ZERO; 2]);
        }
        self.jump(after);
        self.start(after);
        Ok(())
    }

    pub(super) fn is_in_cluster(&mut self) -> Operand {
        let offset = self.surroundings.target.bank0.is_explicit_cluster;
        self.is_nonzero(Operand::constant(Type::Word, 0, offset))
    }

    /// `st.async` and `red.async`
    pub(super) fn store_remotely(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        self.take_all(&[Async, Weak, Relaxed, Cluster, CompleteTxBytes, V2, V4]);
        self.take_any(&SHARED_SPACES);
        let (ty, [place, data, barrier]) = (instruction.types[0], &instruction.operands[..]) else {
            return Err(Refusal::Unsupported);
        };
        let words = self.read_packed(data, ty)?;
        let operation = self.choose(&OPERATIONS);
        let size = match words.len() {
            1 => (operation.is_some() && ty.is_signed()).then_some(M::S32),
            2 => Some(M::_64),
            4 => Some(M::_128),
            _ => return Err(Refusal::Unsupported),
        };
        let mut operands = Operands::from_slice(&[
            self.shared_address(place)?.with_role(Role::Base),
            self.shared_address(barrier)?.with_role(Role::Continued),
            Operand::ZERO.with_role(Role::Offset),
        ]);
        operands.extend(Operand::run(words));
        let opcode = if operation.is_some() { Opcode::REDAS } else { Opcode::STAS };
        let modifiers = operation.into_iter().chain(size).collect();
        self.emit(Machine::new(opcode, modifiers).into(), &[], &operands);
        Ok(())
    }
}
