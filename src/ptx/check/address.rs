//! Operands in brackets: addresses, array elements, textures, surfaces, tensors and endpoints.

use super::{
    body::BodyChecker,
    operand::{Fault, Fitted, Resolved, holds},
    scope::Binding,
};
use crate::ptx::{
    Address, Base, Modifier, Opcode, Operand, RegisterId, Space, Type, VariableId,
    constant::Constant,
    signatures::{Expected, Kind, Mnemonic},
    syntax::Operand as Written,
};

impl<'source> BodyChecker<'_, 'source> {
    /// An address in the state space that `mnemonic` names at `position`, or a generic one.
    pub(super) fn address(
        &mut self,
        written: &Written<'source>,
        mnemonic: &Mnemonic,
        position: u8,
    ) -> Fitted<'source> {
        let (base, offset) = match *written {
            Written::Address(name, offset) => (self.base(name)?, offset),
            Written::Absolute(offset) => (Base::Absolute, offset),
            Written::Element(array, ref index) => {
                let (variable, register, offset) = self.element(array, index)?;
                let space = self.checker.module.variables[variable].space;
                if register.is_some()
                    && (mnemonic.space(position) != Some(space) || space == Space::Param)
                {
                    return Err(Fault::Space(space));
                }
                (register.map_or(Base::Variable(variable), Base::Register), offset)
            }
            _ => return Err(Fault::Kind("an address in brackets")),
        };
        // Tensor memory has no state space to name.
        let is_wide = matches!(mnemonic.space(position), None | Some(Space::Global))
            && mnemonic.opcode != Opcode::Tcgen05;
        if is_wide && matches!(base, Base::Register(id) if self.body.registers[id].ty.bits() != 64)
        {
            return Err(Fault::Kind("a 64-bit address"));
        }
        if let Base::Variable(id) = base {
            let space = self.checker.module.variables[id].space;
            if mnemonic.space(position).map_or(space == Space::Param, |named| named != space) {
                return Err(Fault::Space(space));
            }
            if mnemonic.opcode == Opcode::St && self.inputs.contains(&id) {
                return Err(Fault::Kind("writable, which an input parameter is not"));
            }
        }
        Ok(Operand::Address(Address { base, offset }))
    }

    fn base(&mut self, name: &'source str) -> Fitted<'source, Base> {
        match self.resolve(name)? {
            Resolved::Register(register, ty)
                if !ty.is_float() && matches!(ty.bits(), 16 | 32 | 64) =>
            {
                Ok(Base::Register(register))
            }
            Resolved::Other(Binding::Variable(variable)) => Ok(Base::Variable(variable)),
            _ => Err(Fault::Kind("an address in an integer register, or of a variable")),
        }
    }

    /// Requires that a symbol whose address is taken lives in the space that `mnemonic` names.
    pub(super) fn in_its_space(&self, operand: Operand, mnemonic: &Mnemonic) -> Fitted<'source> {
        match operand {
            Operand::Variable(id, _)
                if matches!(mnemonic.opcode, Opcode::Cvta | Opcode::Mapa | Opcode::Getctarank) =>
            {
                let space = self.checker.module.variables[id].space;
                if mnemonic.space(0) == Some(space) {
                    Ok(operand)
                } else {
                    Err(Fault::Space(space))
                }
            }
            Operand::Variable(id, _)
                if mnemonic.opcode == Opcode::Mov && mnemonic.types[0].bits() < 64 =>
            {
                let space = self.checker.module.variables[id].space;
                if space == Space::Global {
                    Err(Fault::Kind("a 64-bit address"))
                } else {
                    Ok(operand)
                }
            }
            Operand::Function(_) if mnemonic.opcode != Opcode::Mov => {
                Err(Fault::Kind("a register or a variable"))
            }
            _ => Ok(operand),
        }
    }

    /// `array[index]`: the array, a register that holds its address plus the variable part of the
    /// index if there is one, and the constant part in bytes.
    pub(super) fn element(
        &mut self,
        array: &'source str,
        index: &Written<'source>,
    ) -> Fitted<'source, (VariableId, Option<RegisterId>, i64)> {
        let Base::Variable(variable) = self.base(array)? else {
            return Err(Fault::Kind("an element of an array"));
        };
        let declared = &self.checker.module.variables[variable];
        let stride = declared.element.bytes() as u8 * declared.lanes;
        let (name, position) = match *index {
            Written::Constant(Constant::Signed(position)) => (None, position),
            Written::Constant(Constant::Unsigned(position)) => (None, position as i64),
            Written::Name(name) => (Some(name), 0),
            Written::Sum(name, position) => (Some(name), position),
            _ => return Err(Fault::Kind("indexed by an integer")),
        };
        let register = name.map(|name| self.scaled(variable, name, stride)).transpose()?;
        Ok((variable, register, position.wrapping_mul(stride.into())))
    }

    /// Computes the address of `variable` plus `stride` times the register `name`.
    fn scaled(
        &mut self,
        variable: VariableId,
        name: &'source str,
        stride: u8,
    ) -> Fitted<'source, RegisterId> {
        let (index, mode, ty) = match self.resolve(name)? {
            Resolved::Register(index, Type::S32) => (index, Modifier::Wide, Type::S32),
            Resolved::Register(index, Type::B32 | Type::U32) => (index, Modifier::Wide, Type::U32),
            Resolved::Register(index, ty) if holds(ty, Type::U64, false) => {
                (index, Modifier::Lo, Type::U64)
            }
            _ => return Err(Fault::Kind("indexed by an integer of 32 or 64 bits")),
        };
        let start = self.temporary(
            (Opcode::Mov, None, Type::U64),
            Type::B64,
            &[Operand::Variable(variable, 0)],
        );
        let sources =
            [Operand::Register(index), Operand::Immediate(stride.into()), Operand::Register(start)];
        Ok(self.temporary((Opcode::Mad, Some(mode), ty), Type::B64, &sources))
    }

    /// `[texture]`, which becomes the variable or the register in the brackets.
    pub(super) fn handle(&mut self, written: &Written<'source>) -> Fitted<'source> {
        let resolved = match *written {
            Written::Address(name, 0) | Written::Name(name) => Some(self.resolve(name)?),
            _ => None,
        };
        match resolved {
            Some(Resolved::Register(register, ty)) if holds(ty, Type::U64, false) => {
                Ok(Operand::Register(register))
            }
            Some(Resolved::Other(Binding::Variable(id)))
                if self.checker.module.variables[id].element.is_opaque() =>
            {
                Ok(Operand::Variable(id, 0))
            }
            _ => Err(Fault::Kind("a texture, a sampler or a surface, or its 64-bit handle")),
        }
    }

    pub(super) fn endpoint(
        &mut self,
        written: &Written<'source>,
        expected: &Expected,
    ) -> Fitted<'source> {
        let malformed = Fault::Kind("an endpoint and an offset in brackets, or two if it counts");
        let Written::Indexed(list) = written else { return Err(malformed) };
        let &[Written::Address(name, 0), ref offsets @ ..] = &list[..] else {
            return Err(malformed);
        };
        if expected.length.map(usize::from) != Some(offsets.len()) {
            return Err(malformed);
        }
        let register = |ty| Expected::plain(Kind::Register, ty);
        let mut parts = vec![self.operand(&Written::Name(name), &register(Type::U32))?];
        for offset in offsets {
            parts.push(self.operand(offset, &register(expected.ty))?);
        }
        Ok(Operand::Indexed(parts.into()))
    }

    pub(super) fn indexed(
        &mut self,
        written: &Written<'source>,
        expected: &Expected,
    ) -> Fitted<'source> {
        let malformed = Fault::Kind("a handle and coordinates in brackets");
        let Written::Indexed(list) = written else { return Err(malformed) };
        let (mut parts, coordinates) = match (expected.kind, &list[..]) {
            (Kind::Tensor, &[Written::Address(name, offset), ref coordinates]) => {
                (vec![Operand::Address(Address { base: self.base(name)?, offset })], coordinates)
            }
            (_, [handle, coordinates]) => (vec![self.handle(handle)?], coordinates),
            (Kind::Texture, [texture, sampler, coordinates]) => {
                (vec![self.handle(texture)?, self.handle(sampler)?], coordinates)
            }
            _ => return Err(malformed),
        };
        let element = Expected { kind: Kind::Source, ..*expected };
        let length = match coordinates {
            // Any texel's coordinates may be padded to four.
            Written::Vector(list) if list.len() == 4 && expected.kind != Kind::Tensor => 4,
            _ => expected.length.unwrap_or(1),
        };
        parts.push(self.vector(coordinates, &element, length)?);
        Ok(Operand::Indexed(parts.into()))
    }
}
