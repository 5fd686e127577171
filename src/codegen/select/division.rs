//! The `divisions` pass: expands integer division and remainder, which the machine lacks.
//!
//! A floating-point reciprocal that errs low is refined by Newton's method in fixed point. The
//! quotient that it gives is at most two too small. What depends only on the divisor is shared and
//! hoisted like any other code.
//!
//! It runs on neutral arithmetic after `simplify`, which has cheaper code for constant divisors. It
//! leaves no division or remainder. The block of a wide one is cold if narrow operands bypass it.

use rustc_hash::FxHashSet;
use warpsmith_isa::{Modifier::*, Opcode::*};

use crate::ir::{Binary, Block, Build, Builder, Condition, Function, Op, Operand, Sign, Type};

pub fn expand_divisions(function: &mut Function) {
    let divisions = function.layout().filter(|&(_, inst)| {
        matches!(function[inst].op, Op::Binary(Binary::Divide(_) | Binary::Remainder(_)))
    });
    let sites: FxHashSet<_> =
        divisions.map(|(block, inst)| (block, function[inst].operands[0].ty)).collect();
    if sites.is_empty() {
        return;
    }
    // LLVM steers wide operands that fit a word to a division of words, and nearly all do.
    for &(block, _) in sites.iter().filter(|site| site.1 == Type::Wide) {
        if let [test] = function[block].predecessors[..] {
            let is_bypass = |&other: &Block| other != block && sites.contains(&(other, Type::Word));
            function[block].is_cold |= function[test].successors.iter().any(is_bypass);
        }
    }
    function.rewrite(|builder, inst| {
        let instruction = &builder.function[inst];
        let result = match (instruction.op, &instruction.operands[..]) {
            (Op::Binary(Binary::Divide(sign)), &[left, right]) => {
                expand(builder, sign, true, left, right)
            }
            (Op::Binary(Binary::Remainder(sign)), &[left, right]) => {
                expand(builder, sign, false, left, right)
            }
            _ => return builder.keep(inst),
        };
        builder.replace(inst, &[result]);
    });
}

fn expand(
    builder: &mut Builder,
    sign: Sign,
    wants_quotient: bool,
    dividend: Operand,
    divisor: Operand,
) -> Operand {
    let [left, right] = [dividend, divisor]
        .map(|number| if sign == Sign::Signed { builder.magnitude(number) } else { number });
    let [quotient, remainder] = divide_unsigned(builder, left, right);
    let mut result = if wants_quotient { quotient } else { remainder };
    if sign == Sign::Signed {
        let signs = match wants_quotient {
            true => builder.binary(Binary::Xor, dividend, divisor),
            false => dividend,
        };
        let (is_negative, negated) = (builder.is_negative(signs), builder.negate(result));
        result = builder.select(is_negative, negated, result);
    }
    let is_defined = builder.is_nonzero(divisor);
    builder.select(is_defined, result, Operand::immediate(result.ty, u64::MAX))
}

/// The quotient and the remainder.
fn divide_unsigned(builder: &mut Builder, dividend: Operand, divisor: Operand) -> [Operand; 2] {
    let minus_divisor = builder.negate(divisor);
    let mut reciprocal = estimate_reciprocal(builder, divisor);
    // The estimate has 21 good bits, and each step doubles them.
    for _ in 0..divisor.ty.bits() / 32 {
        let error = builder.binary(Binary::Multiply, minus_divisor, reciprocal);
        let correction = builder.carried_high_product(Sign::Unsigned, reciprocal, error);
        reciprocal = builder.add(reciprocal, correction);
    }
    let mut quotient = builder.carried_high_product(Sign::Unsigned, dividend, reciprocal);
    let removed = builder.binary(Binary::Multiply, quotient, minus_divisor);
    let mut remainder = builder.add(dividend, removed);
    for _ in 0..2 {
        let is_short = builder.compare(Condition::Less, Sign::Unsigned, remainder, divisor);
        let more = builder.binary_with(Binary::Add, quotient, 1);
        let less = builder.add(remainder, minus_divisor);
        quotient = builder.select(is_short, quotient, more);
        remainder = builder.select(is_short, remainder, less);
    }
    [quotient, remainder]
}

/// A little less than `2^bits / divisor`.
fn estimate_reciprocal(builder: &mut Builder, divisor: Operand) -> Operand {
    /// Adding this to the bits of a single doubles it.
    const EXPONENT_UNIT: u32 = 1 << 23;
    /// More units in the last place than the approximation can have added.
    const MARGIN: u32 = 2;
    let (from, to) = if divisor.ty == Type::Wide { (FROM_U64, U64) } else { (FROM_U32, U32) };
    let rounded_up = builder.word(I2F, &[from, RP], &[divisor]);
    let inverse = builder.word(MUFU, &[RCP], &[rounded_up]);
    let scaled = builder.add(inverse, Operand::word(divisor.ty.bits() * EXPONENT_UNIT - MARGIN));
    builder.value(Op::machine(F2I, &[to, TRUNC]), divisor.ty, &[scaled])
}
