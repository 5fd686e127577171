//! The `pairs` pass: joins the two halves of an operation on `f32x2` into one instruction.
//!
//! Lowering writes them apart, so that they are folded and contracted as any singles are. It needs
//! selected code for a target with `FFMA2`, and leaves apart the halves that no longer match.

use warpsmith_isa::{Adjust, Modifier, Opcode};

use crate::ir::{Build, Function, Inst, Machine, Operand, Operands, Role, Traits, Type};

pub fn join_pairs(function: &mut Function) {
    if !function.layout().any(|(_, inst)| on_pairs(function, inst).is_some()) {
        return;
    }
    let mut waiting = None;
    function.rewrite(|builder, inst| {
        if let Some(low) = waiting.take() {
            if let Some((machine, operands)) = joined(builder.function, low, inst) {
                let results = builder.emit(machine.into(), &[Type::Word; 2], &operands);
                builder.replace(low, &results[..1]);
                return builder.replace(inst, &results[1..]);
            }
            builder.keep(low);
        }
        match on_pairs(builder.function, inst) {
            Some(_) => waiting = Some(inst),
            None => builder.keep(inst),
        }
    });
}

/// The instruction that does the same to both singles of a pair, if this is one half of such.
fn on_pairs(function: &Function, inst: Inst) -> Option<Machine> {
    use Modifier::*;
    let machine = function[inst].machine().filter(|it| it.traits.contains(Traits::PAIRED))?;
    let opcode = match machine.opcode {
        Opcode::FADD => Opcode::FADD2,
        Opcode::FMUL => Opcode::FMUL2,
        Opcode::FFMA => Opcode::FFMA2,
        _ => return None,
    };
    let has_form = machine.modifiers.iter().all(|it| matches!(it, FTZ | RM | RP | RZ));
    has_form.then_some(Machine::new(opcode, machine.modifiers))
}

fn joined(function: &Function, low: Inst, high: Inst) -> Option<(Machine, Operands)> {
    let machine = on_pairs(function, low).filter(|&it| Some(it) == on_pairs(function, high))?;
    let (low, high) = (&function[low], &function[high]);
    if low.span != high.span || high.uses().any(|value| low.results.contains(&value)) {
        return None;
    }
    let mut operands = Operands::new();
    for (&first, &second) in low.operands.iter().zip(&high.operands) {
        if first.adjust != second.adjust || first.role != Role::Plain {
            return None;
        } else if first == second {
            operands.push(first.adjusted(Adjust::SINGLE));
        } else {
            operands.extend(Operand::run([first, second.bare()]));
        }
    }
    Some((machine, operands))
}
