//! Loads, stores and the places that they name.

use warpsmith_isa::{Modifier as M, Opcode};

use super::{
    Lowering, Outcome, Refusal,
    operands::{Words, elements, sign_of},
    order::{Order, Scope},
};
use crate::{
    ir::{Binary, Build, Machine, Operand, Operands, Role, Sign, Traits, Type},
    ptx::{self, Base, Modifier, Space},
};

/// The most bytes that one access moves outside global memory, and one load from a constant bank.
const MAX_ACCESS_BYTES: u32 = 16;
const MAX_CONSTANT_BYTES: u32 = 8;

pub const SPACES: [(Modifier, Space); 9] = [
    (Modifier::Global, Space::Global),
    (Modifier::Shared, Space::Shared),
    (Modifier::SharedCta, Space::Shared),
    (Modifier::SharedCluster, Space::Shared),
    (Modifier::Local, Space::Local),
    (Modifier::Const, Space::Const),
    (Modifier::Param, Space::Param),
    (Modifier::ParamEntry, Space::Param),
    (Modifier::ParamFunc, Space::Param),
];

const L2_EVICTIONS: [(Modifier, M); 3] = [
    (Modifier::L2EvictNormal, M::ENL2),
    (Modifier::L2EvictFirst, M::EFL2),
    (Modifier::L2EvictLast, M::ELL2),
];

/// A place in memory. A generic address has no space.
#[derive(Clone, Copy)]
pub struct Place {
    pub space: Option<Space>,
    /// Wide for global and generic addresses, and otherwise a word.
    pub address: Operand,
}

impl Place {
    pub fn shared(address: Operand) -> Self {
        Self { space: Some(Space::Shared), address }
    }

    pub fn global(address: Operand) -> Self {
        Self { space: Some(Space::Global), address }
    }

    /// Whether accesses go through the caches, and so name a descriptor.
    pub fn is_far(self) -> bool {
        matches!(self.space, None | Some(Space::Global))
    }

    /// The place of an access of `bytes`. A generic one of 256 bits is promised to be global.
    fn for_bytes(self, bytes: u32) -> Outcome<Self> {
        match bytes {
            ..=MAX_ACCESS_BYTES => Ok(self),
            _ if self.is_far() => Ok(Self { space: Some(Space::Global), ..self }),
            _ => Err(Refusal::Unsupported),
        }
    }

    /// The operands of an address that has no descriptor. Folding fills in the offset.
    pub fn bare_operands(self) -> Operands {
        let offset = match self.space {
            Some(space @ (Space::Const | Space::Param)) => {
                Operand::constant(Type::Word, Lowering::bank_of(space), 0)
            }
            _ => Operand::ZERO,
        };
        Operands::from_slice(&[self.address.with_role(Role::Base), offset.with_role(Role::Offset)])
    }

    pub fn load(self, bytes: u32, is_signed: bool) -> Machine {
        let opcode = match self.space {
            None => Opcode::LD,
            Some(Space::Global) => Opcode::LDG,
            Some(Space::Shared) => Opcode::LDS,
            Some(Space::Local) => Opcode::LDL,
            Some(Space::Const | Space::Param) => Opcode::LDC,
        };
        self.access(opcode, size_modifier(bytes, is_signed))
    }

    /// Constants cannot be stored to.
    pub fn store(self, bytes: u32) -> Machine {
        let opcode = match self.space {
            None => Opcode::ST,
            Some(Space::Global) => Opcode::STG,
            Some(Space::Local) => Opcode::STL,
            _ => Opcode::STS,
        };
        self.access(opcode, size_modifier(bytes, false))
    }

    fn access(self, opcode: Opcode, size: Option<M>) -> Machine {
        Machine::new(opcode, size.into_iter().chain(self.is_far().then_some(M::E)).collect())
    }
}

/// What says that an access moves `bytes`. A word needs nothing.
pub fn size_modifier(bytes: u32, is_signed: bool) -> Option<M> {
    match bytes {
        1 => Some(if is_signed { M::S8 } else { M::U8 }),
        2 => Some(if is_signed { M::S16 } else { M::U16 }),
        4 => None,
        8 => Some(M::_64),
        16 => Some(M::_128),
        _ => Some(M::_256),
    }
}

impl Lowering<'_> {
    /// The place that an address operand names in the instruction's state space.
    pub fn place(&mut self, operand: &ptx::Operand) -> Outcome<Place> {
        let &ptx::Operand::Address(ptx::Address { base, offset }) = operand else {
            return Err(Refusal::Unsupported);
        };
        let names_kernel_parameter = self.take(Modifier::ParamEntry);
        let mut space = self.choose(&SPACES).or(names_kernel_parameter.then_some(Space::Param));
        // A function's parameter that has an address lies in its frame.
        if space == Some(Space::Param)
            && !self.surroundings.module.functions[self.frame.id].is_kernel
            && !names_kernel_parameter
        {
            space = Some(Space::Local);
        }
        let base = match base {
            Base::Register(register) if space.is_some_and(|it| self.is_generic_already(it)) => {
                space = Some(Space::Global);
                let base = self.register(register);
                if base.ty != Type::Wide {
                    let message = "The address of a constant needs 64 bits in a module that has a \
                        '.ptr .const' parameter";
                    return Err(Refusal::Because(message.into()));
                }
                base
            }
            Base::Register(register) => self.register(register),
            Base::Absolute => Operand::ZERO,
            Base::Variable(id) => {
                space = Some(self.surroundings.module.variables[id].space);
                self.address_of(id)?
            }
        };
        let is_far = Place { space, address: base }.is_far();
        let base = self.resize(base, if is_far { Type::Wide } else { Type::Word }, Sign::Unsigned);
        let address =
            if offset == 0 { base } else { self.binary_with(Binary::Add, base, offset as u64) };
        Ok(Place { space, address })
    }

    /// The place that a load, a store or an atomic names. Other blocks' shared memory can only be
    /// reached by a generic address.
    pub fn data_place(
        &mut self,
        instruction: &ptx::Instruction,
        operand: &ptx::Operand,
    ) -> Outcome<Place> {
        let place = self.place(operand)?;
        Ok(if instruction.has(Modifier::SharedCluster) { self.as_generic(place) } else { place })
    }

    /// The operands that make up the address of an access.
    pub fn address_operands(&mut self, place: Place) -> Operands {
        let mut operands = place.bare_operands();
        if place.is_far() {
            operands.insert(0, self.default_descriptor().with_role(Role::Descriptor));
        }
        operands
    }

    /// A plain load or store with the instruction's order and hints added, and its address.
    pub fn qualify(
        &mut self,
        instruction: &ptx::Instruction,
        place: Place,
        order: Order,
        mut access: Machine,
    ) -> Outcome<(Machine, Operands)> {
        let (hints, level) = (self.take_cache_hints(), self.take_cache_level());
        if order.scope.is_some() || level == Some(Scope::System) {
            access = access.with_traits(Traits::VOLATILE);
        }
        if access.has(M::_256) {
            access = access.with(self.choose(&L2_EVICTIONS).unwrap_or(M::ENL2));
        }
        let is_device_register = self.take(Modifier::Mmio);
        let coherence: &[M] = match order.scope.or(level) {
            _ if is_device_register => &[M::MMIO, M::SYS],
            _ if self.take(Modifier::Nc) || instruction.has(Modifier::Const) => &[M::CONSTANT],
            Some(scope) => &scope.strong(),
            None => &[],
        };
        if place.is_far() {
            access = hints.iter().chain(coherence.iter().copied()).fold(access, Machine::with);
        }
        match is_device_register {
            true => Ok((access, place.bare_operands())),
            false => Ok((access, self.hinted_address(instruction, place)?)),
        }
    }

    pub fn load(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (ty, data) = (instruction.types[0], &instruction.operands[0]);
        self.take_any(&[Modifier::V2, Modifier::V4, Modifier::V8]);
        // A promise that nothing writes the place. As with ptxas, the load stays a plain one.
        self.take(Modifier::ProxyReadonly);
        let order = self.take_order(None);
        if let Some((id, offset)) = self.named_parameter(&instruction.operands[1]) {
            return self.load_parameter(id, offset, data, ty);
        }
        let (count, bytes) = (elements(data).len(), elements(data).len() as u32 * ty.bytes());
        let place = self.data_place(instruction, &instruction.operands[1])?.for_bytes(bytes)?;
        let is_in_bank = matches!(place.space, Some(Space::Const | Space::Param));
        let piece = if is_in_bank { bytes.min(MAX_CONSTANT_BYTES) } else { bytes };
        let load = place.load(piece, count == 1 && ty.is_signed());
        let (load, address) = self.qualify(instruction, place, order, load)?;
        let types = &[Type::Word; 8][..piece.div_ceil(4) as usize];
        let partial = self.used_bytes.map(|mask| (instruction.span, (types.len() as u8, mask)));
        self.placement.storage.used_bytes.extend(partial);
        let mut words = Words::from_slice(&self.emit(load.into(), types, &address));
        if piece != bytes {
            let address = self.binary_with(Binary::Add, place.address, piece.into());
            words.extend(self.emit(
                load.into(),
                types,
                &Place { address, ..place }.bare_operands(),
            ));
        }
        self.end_access(order, &words);
        match bytes < 4 && count == 1 {
            true => self.write_extended(&elements(data)[0], words[0], sign_of(ty)),
            false => self.write_packed(data, ty, &words),
        }
    }

    pub fn store(&mut self, instruction: &ptx::Instruction) -> Outcome {
        let (ty, data) = (instruction.types[0], &instruction.operands[1]);
        self.take_any(&[Modifier::V2, Modifier::V4, Modifier::V8]);
        let order = self.take_order(None);
        let words = self.read_packed(data, ty)?;
        if let Some((id, offset)) = self.named_parameter(&instruction.operands[0]) {
            self.store_parameter(id, offset, &words, elements(data).len() as u32 * ty.bytes());
            return Ok(());
        }
        let bytes = elements(data).len() as u32 * ty.bytes();
        let place = self.data_place(instruction, &instruction.operands[0])?.for_bytes(bytes)?;
        if matches!(place.space, Some(Space::Const | Space::Param)) {
            return Err(Refusal::Unsupported);
        }
        let (store, mut operands) = self.qualify(instruction, place, order, place.store(bytes))?;
        operands.extend(Operand::run(words));
        self.begin_access(order);
        self.emit(store.into(), &[], &operands);
        Ok(())
    }
}
