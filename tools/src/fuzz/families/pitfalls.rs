//! Patterns that assemblers have got wrong. Each is near enough to a familiar one to tempt a
//! rewrite that is slightly off.

use super::{
    Family,
    bits::{OR, XOR, bitwise, shift_left, shift_right},
    control,
    integers::{ADD, Integer, MAX, MIN, SUB, binary, pack, pairwise, unpack},
    predicates::{choose, comparison},
    values::observe,
    warps,
};
use crate::fuzz::{
    generator::Generator,
    print::FAILURES,
    program::{Class, Value},
};

pub fn step(generator: &mut Generator) {
    match generator.random.u8(..10) {
        0..2 => negation_chain(generator),
        2..4 => rotation_lookalike(generator),
        4 if generator.uses(Family::Packed) => packed_constant(generator),
        5..7 => narrow_magnitude(generator),
        7 => lagging_counter(generator),
        _ => cold_trap(generator),
    }
}

/// Negations that feed minima, maxima and sums, which a fusion may lose.
fn negation_chain(generator: &mut Generator) {
    let ty = Integer::any(generator).signed();
    let class = ty.class();
    let mut terms = vec![Value::Constant(class, 0)];
    for _ in 0..2 {
        let value = generator.register(class).into();
        terms.extend([
            value,
            generator.derive(format!("neg.{ty}"), class, [value], |[a]| a.wrapping_neg()),
        ]);
    }
    let mut chain = generator.pick(&terms[1..]);
    for _ in 0..generator.random.u8(2..5) {
        let (mnemonic, meaning) = binary(generator.pick(&[MIN, MAX, MIN, MAX, ADD, SUB]), ty);
        let mut sources = [chain, generator.pick(&terms)];
        generator.random.shuffle(&mut sources);
        chain = generator.derive(mnemonic, class, sources, meaning);
    }
    generator.compute(format!("mov.{class}"), class, [chain], |[a]| a);
}

/// Two shifts of one value that may or may not add up to a rotation.
fn rotation_lookalike(generator: &mut Generator) {
    let ty = Integer::any(generator);
    let (class, width) = (ty.class(), u64::from(ty.bits));
    let (value, count) = (generator.register(class).into(), generator.masked(width - 1));
    let total = generator.pick(&[width, width, width, width - 1, width + 1]);
    let rest = match count {
        Value::Constant(_, count) => Value::word(total - count),
        _ => generator.derive("sub.u32", Class::B32, [Value::word(total), count], |[a, b]| a - b),
    };
    let mut halves = [
        generator.derive(format!("shl.{class}"), class, [value, count], shift_left),
        generator.derive(format!("shr.{ty}"), class, [value, rest], shift_right(ty)),
    ];
    generator.random.shuffle(&mut halves);
    if generator.one_in(2) {
        let (mnemonic, meaning) = bitwise(generator.pick(&[OR, XOR]), class);
        generator.compute(mnemonic, class, halves, meaning);
    } else {
        let (mnemonic, meaning) = binary(generator.pick(&[ADD, SUB]), ty);
        generator.compute(mnemonic, class, halves, meaning);
    }
}

/// Several paired additions that share a constant, of whose results only halves are used.
fn packed_constant(generator: &mut Generator) {
    let constant = generator.constant(Class::B32);
    let constant = generator.derive("mov.b32", Class::B32, [constant], |[a]| a);
    for _ in 0..generator.random.u8(2..4) {
        let (pair, halves) = (generator.temporary(Class::B32), generator.values::<2>(Class::B16));
        pack(generator, pair, halves.into());
        let (mnemonic, meaning) = pairwise(ADD, generator.one_in(2));
        let sum = generator.derive(mnemonic, Class::B32, [pair.into(), constant], meaning);
        let mut parts = vec![generator.destination(Class::B16), generator.temporary(Class::B16)];
        generator.random.shuffle(&mut parts);
        unpack(generator, parts, sum);
    }
}

/// Magnitudes of 16-bit values from either half of a word, which must be narrowed before they are
/// compared: that of -32768 is -32768 again.
fn narrow_magnitude(generator: &mut Generator) {
    let signed = Integer { bits: 16, is_signed: true };
    let own = generator.values::<2>(Class::B16);
    let sources = [Value::Constant(Class::B16, 0x8000), own[0], generator.value(Class::Predicate)];
    let own = [generator.derive("selp.b16", Class::B16, sources, choose), own[1]];
    let (pair, theirs) =
        (generator.temporary(Class::B32), [(); 2].map(|()| generator.temporary(Class::B16)));
    let mut halves = own.to_vec();
    generator.random.shuffle(&mut halves);
    pack(generator, pair, halves);
    if generator.uses(Family::Warps) && generator.context.has_whole_block() {
        warps::shuffle(generator, pair, pair);
    }
    unpack(generator, theirs.into(), pair.into());
    for (own, theirs) in own.into_iter().zip(theirs) {
        let candidates = [own, theirs.into()];
        let magnitudes = candidates.map(|value| {
            generator.derive("abs.s16", Class::B16, [value], move |[a]| {
                signed.number(a).unsigned_abs() as u64
            })
        });
        let ty = Integer::among(generator, &[16]);
        let (name, meaning) = comparison(generator, ty);
        let wins =
            generator.derive(format!("setp.{name}.{ty}"), Class::Predicate, magnitudes, meaning);
        generator.compute("selp.b16", Class::B16, [candidates[0], candidates[1], wins], choose);
    }
}

/// A loop that all threads run equally often, but in which they drift apart and then read its
/// counter.
fn lagging_counter(generator: &mut Generator) {
    if !generator.uses(Family::Loops) {
        return;
    }
    let rounds = Value::word(generator.random.u64(2..7));
    control::repeat(generator, rounds, |generator, round| {
        control::jump(generator);
        let hops = generator.masked(3);
        control::repeat(generator, hops, |generator, _| control::jump(generator));
        let (winner, is_better) =
            (generator.destination(Class::B32), generator.value(Class::Predicate));
        generator.instruction(None, "selp.b32", winner, [round, winner.into(), is_better], choose);
        observe(generator, winner);
    });
}

/// A check that never fails, in divergent code ahead of a barrier. The way to its trap goes round
/// the barrier, yet the threads must meet there.
fn cold_trap(generator: &mut Generator) {
    if !generator.uses(Family::Branches) {
        return;
    }
    control::branch_with(generator, |generator| {
        let (label, _) = FAILURES[usize::from(generator.uses(Family::Calls))];
        generator.lines(format!("setp.ge.u32 %test, %thread, %threads;\n@%test bra {label};"));
    });
    if generator.uses(Family::Barriers) {
        warps::barrier(generator);
    }
}
