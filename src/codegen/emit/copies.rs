//! The instructions that allocation asked for: spills, reloads and the steps of parallel copies.

use warpsmith_isa::{Instruction, Opcode, Operand, Register, RegisterFile};

use super::{
    Emitter,
    frame::{STACK, WORD_BYTES},
    instruction,
};
use crate::{
    codegen::{
        regalloc::{CopyStep, Transfer, transfers},
        schedule::Ordering,
    },
    ir::{Inst, Op, lut},
};

const XOR: Operand = Operand::Immediate(lut::A ^ lut::B);

impl Emitter<'_> {
    /// Emits spills, or reloads, that follow each other, as vectors where their places allow.
    pub(super) fn access_slots(&mut self, burst: &[Inst]) {
        let (first, allocation) = (&self.function[burst[0]], self.allocation);
        let places = |it: Transfer| Some((it.register, allocation.locations[it.slot]?));
        let places = Vec::from_iter(
            transfers(self.function, allocation, burst).into_iter().filter_map(places),
        );
        let mut rest = &places[..];
        self.span = first.span;
        while let Some(&(index, slot)) = rest.first() {
            let fits = |&width: &u32| {
                (index | slot).is_multiple_of(width)
                    && rest
                        .iter()
                        .copied()
                        .take(width as usize)
                        .eq((index..index + width).zip(slot..))
            };
            let width = [4, 2]
                .into_iter()
                .filter(|&it| it <= allocation.slot_alignment)
                .find(fits)
                .unwrap_or(1);
            let run = Register {
                count: width as u8,
                ..Register::new(RegisterFile::General, index as u8)
            };
            let offset = self.frame.first_slot + WORD_BYTES * slot;
            match first.op {
                Op::Spill => self.store(STACK, offset, run),
                _ => self.load(run, offset),
            }
            rest = &rest[width as usize..];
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
