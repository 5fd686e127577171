//! Negation and absolute value as operand modifiers. On their own they are additions to `-0`.

use warpsmith_isa::{Modifier, Opcode};

use super::Simplifier;
use crate::ir::{Float, Machine, Operand, Role};

impl Simplifier<'_> {
    /// The operand with the change of sign that computes it folded in, if `reader` can make that.
    pub fn fold_sign(&self, reader: Machine, format: Float, operand: Operand) -> Option<Operand> {
        let definition = self.builder.function.definition(operand)?;
        let (machine, &[zero, source]) = (definition.machine()?, &definition.operands[..]) else {
            return None;
        };
        let is_sign_change = matches!(machine.opcode, Opcode::FADD | Opcode::DADD | Opcode::HADD2)
            && machine.float_sources() == Some(format)
            && machine.modifiers.without(Modifier::FTZ).without(Modifier::BF16_V2).is_empty()
            && zero.negated().is_zero();
        let reader_flushes = reader.has(Modifier::FTZ)
            || (reader.opcode == Opcode::MUFU && !reader.has(Modifier::TANH));
        let flushes_alike = reader_flushes || !machine.has(Modifier::FTZ);
        // `XORSIGN` reads the sign in the register, whatever is done to it afterwards.
        let can_fold = operand.role == Role::Plain && !reader.has(Modifier::XORSIGN);
        (is_sign_change && flushes_alike && can_fold).then(|| operand.reading(source))
    }
}
