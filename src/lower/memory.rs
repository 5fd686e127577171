//! Loads, stores and addresses.

use smallvec::{SmallVec, smallvec};

use super::{
    Lowering, Outcome, Refusal,
    operands::{Words, elements, sign_of},
};
use crate::{
    ir::{Binary, Build, Machine, Operand, Operands, Role, Sign, Type},
    ptx::{self, Base, Modifier, Space},
    sass::{Modifier as M, Modifiers, Opcode, SpecialRegister},
};

const SPACES: [(Modifier, Space); 8] = [
    (Modifier::Global, Space::Global),
    (Modifier::Shared, Space::Shared),
    (Modifier::SharedCta, Space::Shared),
    (Modifier::Local, Space::Local),
    (Modifier::Const, Space::Const),
    (Modifier::Param, Space::Param),
    (Modifier::ParamEntry, Space::Param),
    (Modifier::ParamFunc, Space::Param),
];

/// A place in memory. A generic address has no space.
#[derive(Clone, Copy)]
pub struct Place {
    pub space: Option<Space>,
    /// Wide for global and generic addresses, and otherwise a word.
    pub address: Operand,
}

impl Place {
    /// Whether accesses go through the caches, and so name a descriptor.
    pub fn is_far(self) -> bool {
        matches!(self.space, None | Some(Space::Global))
    }
}

impl Lowering<'_> {
    /// The place that an address operand names in the instruction's state space.
    pub fn place(&mut self, operand: &ptx::Operand) -> Outcome<Place> {
        let &ptx::Operand::Address(ptx::Address { base, offset }) = operand else {
            return Err(Refusal::Unsupported);
        };
        let mut space = self.choose(&SPACES);
        let base = match base {
            Base::Register(register) => self.register(register),
            Base::Absolute => Operand::ZERO,
            Base::Variable(id) => {
                space = Some(self.module.variables[id].space);
                self.address_of(id)?
            }
        };
        let is_far = Place { space, address: base }.is_far();
        let base = self.resize(base, if is_far { Type::Wide } else { Type::Word }, Sign::Unsigned);
        let address =
            if offset == 0 { base } else { self.binary_with(Binary::Add, base, offset as u64) };
        Ok(Place { space, address })
    }

    /// The operands that make up the address of an access. Folding fills in the offset.
    pub fn address_operands(&mut self, place: Place) -> Operands {
        let offset = match place.space {
            Some(space @ (Space::Const | Space::Param)) => {
                Operand::constant(Type::Word, Self::bank_of(space), 0)
            }
            _ => Operand::ZERO,
        };
        let descriptor =
            place.is_far().then(|| self.default_descriptor().with_role(Role::Descriptor));
        descriptor
            .into_iter()
            .chain([place.address.with_role(Role::Base), offset.with_role(Role::Offset)])
            .collect()
    }

    /// The bytes that a load or store moves, and the modifiers that say so and where from.
    fn access(&mut self, place: Place, data: &ptx::Operand, ty: ptx::Type) -> (u32, Modifiers) {
        let count = elements(data).len() as u32;
        let is_signed = count == 1 && ty.is_signed();
        let size = match count * ty.bytes() {
            1 => Some(if is_signed { M::S8 } else { M::U8 }),
            2 => Some(if is_signed { M::S16 } else { M::U16 }),
            4 => None,
            8 => Some(M::_64),
            _ => Some(M::_128),
        };
        (count * ty.bytes(), size.into_iter().chain(place.is_far().then_some(M::E)).collect())
    }

    pub fn load(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (ty, data) = (instruction.types[0], &instruction.operands[0]);
        self.take_any(&[Modifier::V2, Modifier::V4]);
        self.take(Modifier::Weak);
        if let Some((id, offset)) = self.named_parameter(&instruction.operands[1]) {
            return self.load_parameter(id, offset, data, ty);
        }
        let place = self.place(&instruction.operands[1])?;
        let (bytes, mut modifiers) = self.access(place, data, ty);
        if self.take(Modifier::Nc) {
            modifiers = modifiers.with(M::CONSTANT);
        }
        let opcode = match place.space {
            None => Opcode::LD,
            Some(Space::Global) => Opcode::LDG,
            Some(Space::Shared) => Opcode::LDS,
            Some(Space::Local) => Opcode::LDL,
            Some(Space::Const | Space::Param) if bytes <= 8 => Opcode::LDC,
            _ => return Err(Refusal::Unsupported),
        };
        let types: SmallVec<[Type; 4]> = smallvec![Type::Word; bytes.div_ceil(4) as usize];
        let address = self.address_operands(place);
        match bytes {
            0..4 if elements(data).len() == 1 => {
                let value = self.value(Machine::new(opcode, modifiers), Type::Word, &address);
                self.write_extended(&elements(data)[0], value, sign_of(ty))
            }
            0..=16 => {
                let words = self.emit(Machine::new(opcode, modifiers).into(), &types, &address);
                self.write_packed(data, ty, &words)
            }
            _ => Err(Refusal::Unsupported),
        }
    }

    pub fn store(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (ty, data) = (instruction.types[0], &instruction.operands[1]);
        self.take_any(&[Modifier::V2, Modifier::V4]);
        self.take(Modifier::Weak);
        let words = self.read_packed(data, ty)?;
        if let Some((id, offset)) = self.named_parameter(&instruction.operands[0]) {
            let bytes = elements(data).len() as u32 * ty.bytes();
            for (&word, index) in words.iter().zip(offset / 4..) {
                let old = self.read_parameter_word(id, index);
                let new = if bytes < 4 {
                    self.insert_bytes(old, word, offset as u32 % 4, bytes)
                } else {
                    word
                };
                self.write_parameter_word(id, index, new);
            }
            return Ok(());
        }
        let place = self.place(&instruction.operands[0])?;
        let (bytes, modifiers) = self.access(place, data, ty);
        let opcode = match place.space {
            _ if bytes > 16 => return Err(Refusal::Unsupported),
            None => Opcode::ST,
            Some(Space::Global) => Opcode::STG,
            Some(Space::Shared) => Opcode::STS,
            Some(Space::Local) => Opcode::STL,
            Some(Space::Const | Space::Param) => return Err(Refusal::Unsupported),
        };
        let mut operands = self.address_operands(place);
        operands.extend(Operand::run(words));
        self.emit(Machine::new(opcode, modifiers).into(), &[], &operands);
        Ok(())
    }

    /// The parameter that an address names, and the offset into it.
    fn named_parameter(&mut self, operand: &ptx::Operand) -> Option<(ptx::VariableId, u64)> {
        let &ptx::Operand::Address(ptx::Address { base: Base::Variable(id), offset }) = operand
        else {
            return None;
        };
        let variable = &self.module.variables[id];
        if variable.space != Space::Param
            || !(variable.is_unsized || (offset as u64) < variable.size)
        {
            return None;
        }
        self.choose(&SPACES);
        Some((id, offset as u64))
    }

    fn load_parameter(
        &mut self,
        id: ptx::VariableId,
        offset: u64,
        data: &ptx::Operand,
        ty: ptx::Type,
    ) -> Outcome {
        let bytes = elements(data).len() as u32 * ty.bytes();
        let in_bank = self.placement.parameters.get(&id).map(|start| u64::from(*start) + offset);
        let first = in_bank.unwrap_or(offset);
        let mut words: Words = (first / 4..first / 4 + u64::from(bytes.div_ceil(4)))
            .map(|index| match in_bank {
                Some(_) => Operand::constant(Type::Word, 0, 4 * index as u32),
                None => self.read_parameter_word(id, index),
            })
            .collect();
        if first % 4 != 0 {
            words[0] =
                self.binary_with(Binary::ShiftRight(Sign::Unsigned), words[0], 8 * (first % 4));
        }
        self.write_packed(data, ty, &words)
    }

    /// `cvta`: between an address in a state space and a generic one.
    pub fn convert_address(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let address = self.read(&instruction.operands[1], ptx::Type::U64)?;
        let bank0 = &self.target.bank0;
        let window = match self.choose(&SPACES).ok_or(Refusal::Unsupported)? {
            Space::Global => Operand::wide(0),
            Space::Local => Operand::constant(Type::Wide, 0, bank0.local_window),
            Space::Const => Operand::constant(Type::Wide, 0, bank0.constant_window),
            Space::Param => return Err(Refusal::Unsupported),
            Space::Shared => {
                let high =
                    self.word(Opcode::S2R, &[], &[Operand::special(SpecialRegister::SWINHI)]);
                self.pack(Operand::ZERO, high)
            }
        };
        let binary = if self.take(Modifier::To) { Binary::Subtract } else { Binary::Add };
        let result = if window.is_zero() { address } else { self.binary(binary, address, window) };
        self.finish_with(instruction, result)
    }
}
