//! Shares arithmetic on pairs of halves between the two pipes that can do it.
//!
//! The usual one takes a warp's instruction every other cycle. `HFMA2.MMA` runs beside it, but has
//! a longer latency and cannot choose halves, so it pays only where halves are most of the work.

use warpsmith_isa::{Adjust, Modifier, Opcode, timing::Class};

use crate::ir::{Float, Function, Instruction, Machine, Op, Operand, Operands, Role};

/// The fewest instructions on halves that make a block worth the trouble.
const MIN_COUNT: usize = 8;

pub fn balance_half_pipes(function: &mut Function) {
    for block in function.order.clone() {
        let body = function.body(block);
        let is_half = |machine: Machine| machine.class() == Class::Half;
        let halves = body.iter().filter(|&&inst| function[inst].machine().is_some_and(is_half));
        let count = halves.clone().count();
        if count < MIN_COUNT || 2 * count <= body.len() {
            continue;
        }
        let moved: Vec<_> = (halves.step_by(2))
            .filter_map(|&inst| Some((inst, on_other_pipe(function, &function[inst])?)))
            .collect();
        for (inst, (op, operands)) in moved {
            (function[inst].op, function[inst].operands) = (op, operands);
        }
    }
}

/// The same operation as an `HFMA2.MMA`.
fn on_other_pipe(function: &Function, instruction: &Instruction) -> Option<(Op, Operands)> {
    let machine = instruction.machine().filter(|machine| !machine.has(Modifier::OOB))?;
    let mut operands = instruction.operands.clone();
    let is_register = |operand: Operand| {
        operand.role == Role::Plain && operand.value().is_some_and(|it| !function[it].is_uniform)
    };
    let one = if machine.has(Modifier::BF16_V2) {
        half::bf16::ONE.to_bits()
    } else {
        half::f16::ONE.to_bits()
    };
    match machine.opcode {
        _ if operands.iter().any(|operand| operand.adjust.intersects(Adjust::HALVES)) => {
            return None;
        }
        Opcode::HFMA2 => {}
        Opcode::HMUL2 => operands.insert(2, Operand::ZERO.negated()),
        _ if is_register(operands[1]) => {
            operands.insert(1, Operand::literal(Float::both_halves(one)))
        }
        _ => return None,
    }
    Some((Machine::new(Opcode::HFMA2, machine.modifiers.with(Modifier::MMA)).into(), operands))
}
