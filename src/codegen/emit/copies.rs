//! The instructions that allocation asked for: spills, reloads and the steps of parallel copies.

use warpsmith_isa::{Instruction, Opcode, Operand, Register, RegisterFile};

use super::{
    Emitter,
    frame::{STACK, WORD_BYTES},
    instruction,
};
use crate::{
    codegen::{regalloc::CopyStep, schedule::Ordering},
    ir::{Inst, Op, lut},
};

const XOR: Operand = Operand::Immediate(lut::A ^ lut::B);

impl Emitter<'_> {
    pub(super) fn access_slot(&mut self, inst: Inst) {
        let (source, is_spill) = (&self.function[inst], self.function[inst].op == Op::Spill);
        let [read, written] = [
            self.allocation.source(self.function, inst, 0),
            self.allocation.locations[source.results[0]],
        ]
        .map(|number| number.unwrap_or(0));
        let (slot, register) = if is_spill { (written, read) } else { (read, written) };
        let offset = self.frame.first_slot + WORD_BYTES * slot;
        let register = Register::new(RegisterFile::General, register as u8);
        match is_spill {
            true => self.store(STACK, offset, register),
            false => self.load(register, offset),
        }
        self.current().is_disturbed = true;
    }

    /// A swap takes three exclusive ors, and so no spare register.
    pub(super) fn emit_copies(&mut self, steps: Vec<CopyStep>, guard: Register) {
        for step in steps {
            let (CopyStep::Move { from, to } | CopyStep::Swap(from, to)) = step;
            let [copy, logic] = match to.file {
                RegisterFile::General => [Opcode::MOV, Opcode::LOP3],
                _ => [Opcode::UMOV, Opcode::ULOP3],
            };
            let xor = |into: Register| {
                let sources = [from.into(), to.into(), Register::null(to.file).into(), XOR];
                instruction(logic, &[], &[into], &sources)
            };
            let instructions = match step {
                CopyStep::Move { .. } => vec![instruction(copy, &[], &[to], &[from.into()])],
                CopyStep::Swap(..) => vec![xor(from), xor(to), xor(from)],
            };
            for unguarded in instructions {
                self.push(Instruction { guard, ..unguarded }, Ordering::default());
            }
            self.current().is_disturbed = true;
        }
    }
}
