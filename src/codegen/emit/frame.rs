//! The stack frame, and the instructions that open and close it.
//!
//! From the stack pointer up, a frame holds what is passed to callees, the local variables, the
//! spill slots, the registers and barriers that are saved for the caller, and the caller's stack
//! pointer if it was realigned.

use warpsmith_cubin::Unwinding;
use warpsmith_isa::{Address, Adjust, Constant, Modifier, Opcode, Operand, Register, RegisterFile};

use super::{Emitter, instruction};
use crate::{
    codegen::{
        convention::{SCRATCH, SCRATCH_BARRIERS, is_preserved, link_register, link_words},
        regalloc::Allocation,
        schedule::Ordering,
    },
    ir::{Calls, Convention, Footprint, STACK_ALIGNMENT, STACK_POINTER, Storage, lut},
};

pub const WORD_BYTES: u32 = 4;
pub const STACK: Register = Register::new(RegisterFile::General, STACK_POINTER);
pub const SPARE: Register = Register::new(RegisterFile::General, SCRATCH);

/// The registers through which barriers are saved. A standard function may overwrite both.
const CARRIERS: [Register; 2] = [SPARE, Register::new(RegisterFile::General, 3)];

pub struct Frame {
    size: u32,
    alignment: u32,
    pub(super) first_slot: u32,
    first_save: u32,
    saved: Vec<Register>,
    is_kernel: bool,
    /// Whether the stack pointer is read even if the frame is empty.
    is_needed: bool,
    /// Whether debuggers are told about it.
    pub(super) is_described: bool,
}

impl Frame {
    pub fn new(
        storage: &Storage,
        allocation: &Allocation,
        footprint: &Footprint,
        calls: &Calls,
        is_described: bool,
    ) -> Self {
        let (mut words, mut barriers) = (Vec::new(), 0);
        if footprint.convention == Convention::Standard {
            words.extend(footprint.registers.iter().filter(|&&index| is_preserved(index)));
            barriers = footprint.barriers & !SCRATCH_BARRIERS;
        }
        let is_kernel = footprint.convention == Convention::Kernel;
        if is_described && !is_kernel {
            // The return address moves about, so a debugger gets a copy that stays put.
            words.extend((link_register(calls.convention)..).take(link_words(calls.is_distant)));
        }
        // Pairs go first, where they are aligned for one access each.
        let runs = words.chunk_by(|&low, &high| low % 2 == 0 && high == low + 1);
        let run = |run: &[u8]| Register {
            count: run.len() as u8,
            ..Register::new(RegisterFile::General, run[0])
        };
        let mut saved = Vec::from_iter(runs.map(run));
        saved.sort_by_key(|register| register.count == 1);
        let barriers = (0..u16::BITS as u8).filter(|index| barriers >> index & 1 != 0);
        saved.extend(barriers.map(|index| Register::new(RegisterFile::Barrier, index)));

        let slot_alignment = WORD_BYTES * allocation.slot_alignment.max(1);
        let alignment =
            if storage.local_size > 0 { storage.local_alignment } else { 1 }.max(slot_alignment);
        let first_slot = storage.local_size.next_multiple_of(slot_alignment);
        let first_size = saved.first().map_or(WORD_BYTES, bytes_of);
        let first_save =
            (first_slot + WORD_BYTES * allocation.slot_count).next_multiple_of(first_size);
        let chain_bytes = if !is_kernel && alignment > STACK_ALIGNMENT { WORD_BYTES } else { 0 };
        let size = (first_save + saved.iter().map(bytes_of).sum::<u32>() + chain_bytes)
            .next_multiple_of(STACK_ALIGNMENT);
        let is_needed = storage.keeps_stack_pointer;
        Self { size, alignment, first_slot, first_save, saved, is_kernel, is_needed, is_described }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// The most bytes that it takes from the stack, with those skipped to align it.
    pub fn extent(&self) -> u32 {
        self.size + self.alignment.saturating_sub(STACK_ALIGNMENT)
    }

    /// The bytes of the caller's registers that it holds.
    pub fn saved_bytes(&self) -> u32 {
        self.saved.iter().map(bytes_of).sum()
    }

    /// What a debugger needs to know of it, without the places in the code.
    pub fn unwinding(&self, calls: &Calls) -> Option<Unwinding> {
        let general = self.saves().filter(|(register, _)| register.file == RegisterFile::General);
        let saved = general.flat_map(|(run, offset)| {
            (run.index..run.index + run.count).zip([offset, offset + WORD_BYTES])
        });
        self.is_described.then(|| Unwinding {
            frame_size: self.size,
            saved: saved.chain(self.chain().map(|offset| (STACK_POINTER, offset))).collect(),
            link: (!self.is_kernel).then(|| link_register(calls.convention)),
            is_link_absolute: calls.is_distant,
            ..Unwinding::default()
        })
    }

    fn saves(&self) -> impl Iterator<Item = (Register, u32)> {
        self.saved.iter().scan(self.first_save, |next, register| {
            Some((*register, std::mem::replace(next, *next + bytes_of(register))))
        })
    }

    /// Where the caller's stack pointer is kept, if adding the size would not give it back.
    fn chain(&self) -> Option<u32> {
        let is_kept = !self.is_kernel && self.alignment > STACK_ALIGNMENT;
        is_kept.then_some(self.first_save + self.saved_bytes())
    }
}

impl Emitter<'_> {
    pub(super) fn open_frame(&mut self) {
        let frame = self.frame;
        if frame.is_kernel && (frame.size > 0 || frame.is_needed) {
            self.compute(Opcode::MOV, STACK, &[bank_word(self.target.bank0.stack_pointer)]);
        }
        if frame.chain().is_some() {
            self.compute(Opcode::MOV, SPARE, &[STACK.into()]);
        }
        if frame.size > 0 {
            let distance = Operand::Immediate(frame.size.wrapping_neg());
            self.compute(Opcode::IADD3, STACK, &[STACK.into(), distance]);
        }
        if frame.alignment > STACK_ALIGNMENT {
            let [mask, and] =
                [frame.alignment.wrapping_neg(), lut::A & lut::B].map(Operand::Immediate);
            self.compute(Opcode::LOP3, STACK, &[STACK.into(), mask, Register::RZ.into(), and]);
        }
        if let Some(offset) = frame.chain() {
            self.store(STACK, offset, SPARE);
        }
        for ((mut register, offset), carrier) in frame.saves().zip(CARRIERS.into_iter().cycle()) {
            if register.file == RegisterFile::Barrier {
                self.move_barrier(&[Modifier::CLEAR], carrier, register);
                register = carrier;
            }
            self.store(STACK, offset, register);
        }
        if self.function.calls.takes_stack {
            self.find_caller_frame(SPARE);
        }
        // The first block then tells where the frame is open.
        if frame.is_described {
            self.cut(true);
        }
    }

    /// Puts the stack pointer that the function was entered with in a register.
    fn find_caller_frame(&mut self, register: Register) {
        match (self.frame.chain(), self.frame.size) {
            (Some(offset), _) => self.load(register, offset),
            (None, 0) if register == STACK => {}
            (None, size) => {
                self.compute(Opcode::IADD3, register, &[STACK.into(), Operand::Immediate(size)]);
            }
        }
    }

    pub(super) fn close_frame(&mut self) {
        let (barriers, mut general): (Vec<_>, Vec<_>) =
            self.frame.saves().partition(|save| save.0.file == RegisterFile::Barrier);
        // All that can be is in flight before the first barrier waits for its load.
        for batch in barriers.chunks(CARRIERS.len()) {
            for (&(_, offset), carrier) in batch.iter().zip(CARRIERS) {
                self.load(carrier, offset);
            }
            for (register, offset) in general.drain(..) {
                self.load(register, offset);
            }
            for (&(barrier, _), carrier) in batch.iter().zip(CARRIERS) {
                self.move_barrier(&[], barrier, carrier);
            }
        }
        general.into_iter().for_each(|(register, offset)| self.load(register, offset));
        self.find_caller_frame(STACK);
    }

    fn move_barrier(&mut self, modifiers: &[Modifier], to: Register, from: Register) {
        let mut transfer = instruction(Opcode::BMOV, modifiers, &[to], &[from.into()]);
        transfer.modifiers = transfer.modifiers.with(Modifier::_32);
        self.push(transfer, Ordering::fence());
    }

    pub(super) fn compute(&mut self, opcode: Opcode, result: Register, sources: &[Operand]) {
        self.push(instruction(opcode, &[], &[result], sources), Ordering::default());
    }

    pub(super) fn store(&mut self, base: Register, offset: u32, register: Register) {
        let store = instruction(
            Opcode::STL,
            width_of(register),
            &[],
            &[address(base, offset), register.into()],
        );
        self.push(store, Ordering::of_slot(offset as i32, bytes_of(&register) as u8, true));
    }

    pub(super) fn load(&mut self, register: Register, offset: u32) {
        let load =
            instruction(Opcode::LDL, width_of(register), &[register], &[address(STACK, offset)]);
        self.push(load, Ordering::of_slot(offset as i32, bytes_of(&register) as u8, false));
    }
}

fn address(base: Register, offset: u32) -> Operand {
    Operand::Address(Address { descriptor: None, base, uniform: None, offset: offset as i32 })
}

fn bytes_of(run: &Register) -> u32 {
    WORD_BYTES * u32::from(run.count)
}

fn width_of(run: Register) -> &'static [Modifier] {
    match run.count {
        4 => &[Modifier::_128],
        2 => &[Modifier::_64],
        _ => &[],
    }
}

pub fn bank_word(offset: u32) -> Operand {
    Operand::Constant(Constant {
        bank: 0,
        offset: offset as i32,
        index: None,
        adjust: Adjust::empty(),
    })
}
