//! Calls, returns and switches: the jumps whose targets are not simply the next blocks.

use super::{
    Destination, Emitter,
    frame::{SPARE, STACK, STACK_ALIGNMENT},
    instruction,
};
use crate::{
    codegen::{convention::link_register, schedule::Ordering},
    ir::{Call, CallTarget, Convention, Inst},
    sass::{Modifier::*, Opcode, Operand, Register, RegisterFile},
};

/// What addresses in the kernel's section are counted from. Linking fills it in.
const ORIGIN: Operand = Operand::Target(0);

fn link_pair(convention: Convention) -> Register {
    Register { count: 2, ..Register::new(RegisterFile::General, link_register(convention)) }
}

impl Emitter<'_> {
    pub(super) fn call(&mut self, inst: Inst, call: Call) {
        let (target, footprint) = &self.function.calls.callees[call.callee];
        let (link, after) = (link_pair(footprint.convention), self.blocks.len() as u32);
        // The callee's frame goes below what `alloca` gave out, and the way back goes between them.
        let has_moved = !call.stack_top.is_undefined();
        if has_moved {
            let below = Operand::Immediate(STACK_ALIGNMENT.wrapping_neg());
            self.compute(Opcode::IADD3, SPARE, &[SPARE.into(), below]);
            self.store(SPARE, 0, STACK);
            self.compute(Opcode::MOV, STACK, &[SPARE.into()]);
        }
        let address = Register { count: 2, ..self.translator(inst).register(Call::ADDRESS) };
        let (kind, sources): (_, &[Operand]) = match target {
            CallTarget::Unit(_) => (REL, &[ORIGIN]),
            CallTarget::Pointer => (REL, &[address.into(), ORIGIN]),
            CallTarget::System(_) => (ABS, &[address.into()]),
        };
        match kind {
            ABS => self.compute(Opcode::LEPC, link, &[Operand::Target(after)]),
            _ => {
                self.compute(Opcode::MOV, Register { count: 1, ..link }, &[Operand::Target(after)])
            }
        }
        self.push(instruction(Opcode::CALL, &[kind, NOINC], &[], sources), Ordering::fence());
        self.current().callee = Some(*target);
        self.cut(true);
        if has_moved {
            self.load(STACK, 0);
        }
    }

    pub(super) fn return_to_caller(&mut self) {
        self.close_frame();
        let sources = [link_pair(self.function.calls.convention).into(), ORIGIN];
        self.push(instruction(Opcode::RET, &[REL, NODEC], &[], &sources), Ordering::fence());
        self.cut(false);
    }

    /// Jumps into a row of branches, which needs no table in memory and so has no limit.
    pub(super) fn switch(&mut self, inst: Inst, destinations: &[Destination]) {
        let offset = Register { count: 2, ..self.translator(inst).register(0) };
        self.push(instruction(Opcode::BRX, &[], &[], &[offset.into()]), Ordering::fence());
        let first = self.blocks.len();
        self.current().successors.extend(first..first + destinations.len());
        self.cut(false);
        destinations.iter().for_each(|&destination| self.leave(destination, Register::PT));
    }
}
