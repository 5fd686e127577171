//! Which registers an instruction reads and writes.

use crate::{
    Instruction, Opcode, Operand, Register, RegisterFile,
    form::Form,
    select::{Filled, Selection},
};

impl Operand {
    /// The runs of registers that it names, null ones too.
    pub fn registers(&self) -> impl Iterator<Item = Register> + use<> {
        let parts = match *self {
            Self::Register(register) => [Some(register), None, None],
            Self::Constant(constant) => [constant.index, None, None],
            Self::Address(address) => [address.descriptor, Some(address.base), address.uniform],
            Self::Immediate(_) | Self::Special(_) | Self::Target(_) => [None; 3],
        };
        parts.into_iter().flatten()
    }
}

impl Instruction {
    /// Every run of real registers that it reads, starting with the guard.
    pub fn reads(&self) -> impl Iterator<Item = Register> {
        std::iter::once(self.guard)
            .chain(self.sources.iter().flat_map(Operand::registers))
            .filter(|register| !register.is_null())
            .chain(self.packed_predicates(Opcode::P2R, Opcode::UP2UR))
    }

    /// Every run of real registers that it writes.
    pub fn writes(&self) -> impl Iterator<Item = Register> {
        (self.results.iter().copied())
            .filter(|register| !register.is_null())
            .chain(self.packed_predicates(Opcode::R2P, Opcode::UR2UP))
    }

    /// The predicates that a move to or from `PR` picks with its mask.
    fn packed_predicates(&self, vector: Opcode, uniform: Opcode) -> impl Iterator<Item = Register> {
        let is_uniform = self.opcode == uniform;
        let file =
            if is_uniform { RegisterFile::UniformPredicate } else { RegisterFile::Predicate };
        let count = if is_uniform || self.opcode == vector { file.capacity() } else { 0 };
        let mask = match self.sources.get(1) {
            Some(&Operand::Immediate(mask)) => mask,
            _ => u32::MAX,
        };
        (0..count).filter(move |index| mask >> index & 1 != 0).map(move |i| Register::new(file, i))
    }

    /// The bit of [`Control::reuse_mask`](super::Control::reuse_mask) that belongs to a source, if
    /// it is a general register that the reuse cache can hold.
    pub fn reuse_slot(&self, source_index: usize) -> Option<u8> {
        *self.reuse_slots().get(source_index)?
    }

    /// The [`Self::reuse_slot`] of each source.
    pub fn reuse_slots(&self) -> [Option<u8>; Form::MAX_SLOTS] {
        let mut slots = [None; _];
        let Ok(selection) = Selection::new(self) else { return slots };
        for Filled { slot, place, position, .. } in selection.slots() {
            if let Some(position) =
                position.filter(|_| !slot.is_result && !slot.is_ignored(self.modifiers))
            {
                slots[usize::from(position)] = slot.reuse_at(selection.form, place);
            }
        }
        slots
    }
}
