//! Negation and absolute value as operand modifiers. On their own they are additions to `-0`.

use super::Simplifier;
use crate::{
    ir::{Float, Inst, Machine, Operand, Role},
    sass::{Modifier, Opcode},
};

impl Simplifier<'_> {
    pub fn fold_signs(&mut self, inst: Inst) {
        let Some(reader) = self.builder.function[inst].machine() else { return };
        let Some(format) = reader.float_sources() else { return };
        for index in 0..self.builder.function[inst].operands.len() {
            let operand = self.builder.function[inst].operands[index];
            if let Some(inner) = self.signed_source(reader, format, operand) {
                self.builder.function[inst].operands[index] = operand.reading(inner);
            }
        }
    }

    /// What the operand is, apart from its sign, if `reader` can read that in its place.
    fn signed_source(&self, reader: Machine, format: Float, operand: Operand) -> Option<Operand> {
        let definition = self.builder.function.definition(operand)?;
        let (machine, &[zero, source]) = (definition.machine()?, &definition.operands[..]) else {
            return None;
        };
        let addition = if format == Float::Single { Opcode::FADD } else { Opcode::DADD };
        let flushes_alike = reader.has(Modifier::FTZ) || !machine.has(Modifier::FTZ);
        let is_sign_change = machine.opcode == addition
            && machine.modifiers.without(Modifier::FTZ).is_empty()
            && zero.negated().is_zero();
        (is_sign_change && flushes_alike && operand.role == Role::Plain).then_some(source)
    }
}
