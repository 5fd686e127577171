//! The `pipes` pass: shares integer work between the two pipes that can do it.
//!
//! Each takes a warp's instruction every other cycle, so a block that keeps only one of them busy
//! runs at half speed. Moves, plain sums and left shifts can all be written as multiplications.
//! Arithmetic on pairs of halves is shared between its two pipes likewise.
//!
//! It needs legalized code, and leaves it legal, with the same values in the same order.

use warpsmith_isa::{Feature, Generation, Modifier, Opcode, timing::Pipe};

use crate::ir::{Function, Instruction, Op, Operand, Operands, Role, Source, Type};

/// An instruction that changes pipes takes two cycles from one and adds two to the other.
const GAIN_PER_MOVE: usize = 4;

pub fn balance_pipes(function: &mut Function, generation: Generation) {
    if generation.has(Feature::SECOND_HALF_PIPE) {
        super::half_pipes::balance_half_pipes(function);
    }
    let may_move = |instruction: &Instruction| {
        generation.has(Feature::MULTIPLIED_SUMS)
            || matches!(instruction.opcode(), Some(Opcode::SHF | Opcode::LEA))
    };
    let estimates = generation.estimates();
    for block in function.order.clone() {
        let (mut alu, mut fma) = (0, 0);
        for machine in function.body(block).iter().filter_map(|&inst| function[inst].machine()) {
            let class = machine.class();
            match class.pipe() {
                Pipe::Alu => alu += u32::from(estimates.cost(class).issue_interval),
                Pipe::Fma => fma += u32::from(estimates.cost(class).issue_interval),
                _ => {}
            }
        }
        let insts = function.body(block).iter().filter(|&&inst| may_move(&function[inst]));
        let movable: Vec<_> = insts
            .filter_map(|&inst| Some((inst, as_multiply(function, &function[inst])?)))
            .collect();
        let (count, wanted) = (movable.len(), alu.saturating_sub(fma) as usize / GAIN_PER_MOVE);
        // The ones that change pipes are spread evenly over the block.
        for (index, (inst, (op, sources))) in movable.into_iter().enumerate() {
            if (index + 1) * wanted / count > index * wanted / count {
                let instruction = &mut function[inst];
                let rest = instruction.operands[instruction.sources().len()..].iter();
                instruction.operands =
                    sources.into_iter().chain(rest.copied()).collect::<Operands>();
                instruction.op = op;
            }
        }
    }
}

/// The same operation as an `IMAD`.
fn as_multiply(function: &Function, instruction: &Instruction) -> Option<(Op, Operands)> {
    let machine = instruction
        .machine()
        .filter(|_| matches!(instruction.results[..], [only] if function[only].ty == Type::Word))?;
    let is_register =
        |operand: Operand| operand.value().is_some_and(|value| !function[value].is_uniform);
    let is_factor = |operand: Operand| is_register(operand) && operand.adjust.is_empty();
    let (zero, one) = (Operand::ZERO, Operand::literal(1));
    let power = |distance: Operand| {
        distance.bits().filter(|&bits| bits < 31).map(|bits| Operand::literal(1 << bits))
    };
    let imad = |sources: [Operand; 3]| {
        Some((Op::machine(Opcode::IMAD, &[Modifier::U32]), sources[..].into()))
    };
    match (machine.opcode, instruction.sources()) {
        (Opcode::MOV, &[source]) if !matches!(source.source, Source::Register(..)) => {
            imad([zero, zero, source])
        }
        (Opcode::IADD3, &[first, second, third])
            if machine.modifiers.is_empty() && third.is_zero() =>
        {
            if is_factor(first) && is_register(second) {
                imad([first, one, second])
            } else if is_factor(second) && is_register(first) {
                imad([second, one, first])
            } else if is_factor(first) && second.role == Role::Literal {
                Some((Op::machine(Opcode::VIADD, &[]), [first, second][..].into()))
            } else {
                None
            }
        }
        (Opcode::IADD3, &[first, second, third, carry, Operand::FALSE]) if is_factor(carry) => {
            let mut terms = [first, second, third].into_iter().filter(|term| !term.is_zero());
            let [left, right, addend] = match [terms.next(), terms.next(), terms.next()] {
                [Some(only), None, _] if only.adjust.is_empty() => [zero, zero, only],
                [Some(left), Some(right), None] if is_factor(left) && is_register(right) => {
                    [left, one, right]
                }
                _ => return None,
            };
            Some((
                Op::machine(Opcode::IMAD, &[Modifier::X]),
                [left, right, addend, carry][..].into(),
            ))
        }
        (Opcode::SHF, &[low, distance, _])
            if machine.has(Modifier::L) && !machine.has(Modifier::HI) && is_factor(low) =>
        {
            imad([low, power(distance)?, zero])
        }
        (Opcode::LEA, &[shifted, addend, distance])
            if is_factor(shifted) && is_register(addend) =>
        {
            imad([shifted, power(distance)?, addend])
        }
        _ => None,
    }
}
