//! Initial values of variables, as bytes and addresses.

use super::{Checked, Checker, refuse_name, scope::Binding, variable::Layout};
use crate::ptx::{
    Fixup, Initializer, Linkage, Space, Symbol, Type, VariableId,
    constant::Constant,
    limits::MAX_INITIALIZED_BYTES,
    syntax::{self, Declarator, Name, SymbolAddress},
};

impl Checker<'_> {
    /// Gives the variable `id` its declarator's initializer, if that has one.
    pub(super) fn initialize(
        &mut self,
        id: VariableId,
        layout: Layout,
        declarator: &Declarator,
    ) -> Checked {
        let Some(initializer) = &declarator.initializer else { return Ok(()) };
        let (name, variable) = (declarator.name, &self.module.variables[id]);
        if !matches!(variable.space, Space::Global | Space::Const) {
            let message =
                format!("No initial value is allowed for .{} variable '{{}}'", variable.space);
            return refuse_name(name, &message);
        }
        if variable.linkage == Linkage::Extern {
            return refuse_name(name, "No initial value is allowed for external variable '{}'");
        }
        if layout.element.is_opaque() {
            return refuse_name(
                name,
                "Initial properties of texture, sampler or surface '{}' are not supported",
            );
        }
        if self.initialized_bytes + variable.size > MAX_INITIALIZED_BYTES {
            let message = format!(
                "'{{}}' takes initialized data past the limit of {MAX_INITIALIZED_BYTES} bytes"
            );
            return refuse_name(name, &message);
        }
        self.initialized_bytes += variable.size;
        let mut writer =
            Writer { checker: self, name, element: layout.element, output: Initializer::default() };
        writer.write(initializer, &declarator.extents(layout.lanes), 0)?;
        self.module.variables[id].initializer = Some(writer.output);
        Ok(())
    }
}

/// Lays out the initializer of one variable.
struct Writer<'checker, 'source> {
    checker: &'checker Checker<'source>,
    name: Name<'checker>,
    element: Type,
    output: Initializer,
}

impl Writer<'_, '_> {
    /// Writes an array with these `extents`, or a scalar, starting at scalar number `index`.
    /// The recursion is no deeper than the limit on dimensions.
    fn write(&mut self, initializer: &syntax::Initializer, extents: &[u64], index: u64) -> Checked {
        match (initializer, extents) {
            (syntax::Initializer::Constant(constant), []) => self.constant(*constant, index),
            (syntax::Initializer::Address(address), []) => self.address(address, index),
            (syntax::Initializer::List(list), [extent, inner @ ..]) => {
                if list.len() as u64 > *extent {
                    return refuse_name(self.name, "Too many elements in the initializer of '{}'");
                }
                if inner.is_empty() && self.element.bits() == 8 {
                    self.put(index, &list.bytes);
                } else {
                    for (offset, &byte) in (0..).zip(&list.bytes) {
                        let element = syntax::Initializer::Constant(Constant::Signed(byte.into()));
                        self.write(&element, inner, index + offset)?;
                    }
                }
                let stride = inner.iter().fold(1, |size: u64, &extent| size.saturating_mul(extent));
                let mut rest = (list.bytes.len() as u64..).zip(&list.rest);
                rest.try_for_each(|(position, element)| {
                    self.write(element, inner, index + position * stride)
                })
            }
            _ => refuse_name(
                self.name,
                "The braces in the initializer of '{}' do not match its dimensions",
            ),
        }
    }

    fn put(&mut self, index: u64, bytes: &[u8]) {
        self.output.bytes.resize((index * u64::from(self.element.bytes())) as usize, 0);
        self.output.bytes.extend_from_slice(bytes);
    }

    fn constant(&mut self, constant: Constant, index: u64) -> Checked {
        let ty = match (constant, self.element) {
            (Constant::Double(_), Type::B32) => Type::F32,
            (_, Type::B128) => Type::B64,
            (_, ty) => ty,
        };
        let Some(bits) = constant.to_bits(ty) else {
            return refuse_name(self.name, "Initial value type mismatch for '{}'");
        };
        self.put(index, &u128::from(bits).to_le_bytes()[..self.element.bytes() as usize]);
        Ok(())
    }

    fn address(&mut self, address: &SymbolAddress, index: u64) -> Checked {
        let SymbolAddress { name, addend, is_generic, byte } = *address;
        let is_static =
            |id| matches!(self.checker.module.variables[id].space, Space::Global | Space::Const);
        let symbol = match self.checker.scopes.binding(name.text) {
            Some(Binding::Function(id)) => Symbol::Function(id),
            Some(Binding::Variable(id)) if is_static(id) => Symbol::Variable(id),
            Some(_) => return refuse_name(name, "Invalid initial value symbol '{}'"),
            None => return refuse_name(name, "Unknown symbol '{}'"),
        };
        let bytes = self.element.bytes();
        if self.element.is_float() || !(byte.is_some() || bytes == 4 || bytes == 8) {
            return refuse_name(self.name, "Initial value type mismatch for '{}'");
        }
        self.output.fixups.push(Fixup {
            offset: index * u64::from(bytes),
            size: if byte.is_some() { 1 } else { bytes as u8 },
            first_byte: byte.unwrap_or(0),
            symbol,
            addend,
            is_generic,
        });
        self.constant(Constant::Signed(0), index)
    }
}
