//! Calls, returns and switches: the jumps whose targets are not simply the next blocks.

use warpsmith_cubin::AddressPart;
use warpsmith_isa::{Modifier::*, Opcode, Operand, Register, RegisterFile};

use super::{
    Destination, Emitter,
    frame::{SPARE, STACK, bank_word},
    instruction,
};
use crate::{
    codegen::{
        convention::link_register,
        descriptor::{DESCRIPTOR, reads_descriptor},
        schedule::Ordering,
    },
    ir::{Call, CallTarget, Convention, Inst, Instruction, Spaces},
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
        let has_moved = !call.stack_top.is_undefined();
        if has_moved {
            self.compute(Opcode::MOV, STACK, &[SPARE.into()]);
        }
        let address = Register { count: 2, ..self.translator(inst).register(Call::ADDRESS) };
        let (kind, sources): (_, &[Operand]) = match target {
            CallTarget::Unit(_) => (REL, &[ORIGIN]),
            CallTarget::Pointer => (REL, &[address.into(), ORIGIN]),
            CallTarget::System(_) | CallTarget::Address => (ABS, &[address.into()]),
            CallTarget::Symbol(_) => (ABS, &[ORIGIN]),
        };
        match kind {
            ABS => self.compute(Opcode::LEPC, link, &[Operand::Target(after)]),
            _ => {
                self.compute(Opcode::MOV, Register { count: 1, ..link }, &[Operand::Target(after)])
            }
        }
        self.push(instruction(Opcode::CALL, &[kind, NOINC], &[], sources), Ordering::fence());
        if let CallTarget::Symbol(symbol) = *target {
            self.relocate(Some((symbol, AddressPart::Call)));
        }
        self.current().callee = Some(*target);
        self.cut(true);
        if has_moved {
            self.load(STACK, call.stack_bytes);
        }
    }

    /// Loads a callee's descriptor of global memory, if the instruction needs it and it may be
    /// lost.
    pub(super) fn provide_descriptor(&mut self, reader: &Instruction) {
        if reads_descriptor(reader) && !self.holds_descriptor {
            self.holds_descriptor = true;
            let place = bank_word(self.target.bank0.global_descriptor);
            self.push(
                instruction(Opcode::ULDC, &[_64], &[DESCRIPTOR], &[place]),
                Ordering::fence(),
            );
        }
        // Whatever waits for other lanes lets them run.
        self.holds_descriptor &= !reader.facts().writes.contains(Spaces::ORDER);
    }

    pub(super) fn return_to_caller(&mut self) {
        self.close_frame();
        let calls = &self.function.calls;
        let (kind, base) =
            if calls.is_distant { (ABS, Operand::Immediate(0)) } else { (REL, ORIGIN) };
        let sources = [link_pair(calls.convention).into(), base];
        self.push(instruction(Opcode::RET, &[kind, NODEC], &[], &sources), Ordering::fence());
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
