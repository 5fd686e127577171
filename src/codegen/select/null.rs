//! The `define` pass: gives a meaning to operands that have no register.
//!
//! It needs selected code. It leaves a zero for each encoded source that was wholly undefined, as
//! one may be in code that never runs, so that later passes have one case to handle. A 64-bit
//! address of zero gets registers, since several forms cannot name `RZ` as a pair.

use std::ops::Range;

use warpsmith_isa::Opcode;

use crate::ir::{Build, Builder, Function, Inst, Operand, Role, Type};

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
