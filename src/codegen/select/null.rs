//! Operands that have no register: undefined ones, and zeros where `RZ` is not allowed.

use std::ops::Range;

use warpsmith_isa::Opcode;

use crate::ir::{Build, Builder, Function, Inst, Operand, Role, Type};

/// Makes a zero of each encoded source that is wholly undefined, as it may be in code that never
/// runs. Later passes then have one case to handle, and not two.
pub fn define_operands(function: &mut Function) {
    function.rewrite(|builder, inst| {
        let instruction = &mut builder.function[inst];
        let mut null_address = 0..0;
        if instruction.machine().is_some() {
            let mut start = 0;
            for run in instruction.operands.chunk_by_mut(|_, next| next.role == Role::Continued) {
                let is_encoded = !matches!(run[0].role, Role::Implicit | Role::Tied);
                if is_encoded && run.iter().all(|word| word.is_undefined() && word.ty == Type::Word)
                {
                    run.iter_mut().for_each(|word| word.source = Operand::ZERO.source);
                }
                // Several forms cannot name `RZ` as a pair, and nothing is lost at address zero.
                if run[0].role == Role::Base && run.len() == 2 && run.iter().all(is_null) {
                    null_address = start..start + 2;
                }
                start += run.len();
            }
        }
        avoid_null_registers(builder, inst, null_address);
        builder.keep(inst);
    });
}

/// Gives each zero or undefined word among these operands a register.
pub fn avoid_null_registers(builder: &mut Builder, inst: Inst, operands: Range<usize>) {
    for index in operands {
        if is_null(&builder.function[inst].operands[index]) {
            let zero = builder.word(Opcode::MOV, &[], &[Operand::ZERO]);
            builder.function[inst].operands[index].source = zero.source;
        }
    }
}

fn is_null(word: &Operand) -> bool {
    word.is_zero() || word.is_undefined()
}
