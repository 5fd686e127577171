//! Loops that load by their counter and then compute for long, so that loads may start a trip early.

use super::{
    bits::XOR,
    control::repeat,
    integers::{Integer, binary},
    memory,
};
use crate::fuzz::{
    generator::Generator,
    program::{Class, Value},
};

/// Each takes two instructions.
const ROUNDS: u64 = 22;

/// Random steps follow in the loop, which may be stores or barriers that a load must not pass.
pub fn step(generator: &mut Generator) {
    let trips = generator.masked(7);
    repeat(generator, trips, |generator, counter| {
        let word = Integer { bits: 32, is_signed: false };
        let offset =
            generator.derive("shl.b32", Class::B32, [counter, Value::word(2)], |[a, b]| a << b);
        let mut mixed = memory::load_word(generator, offset);
        for round in 0..ROUNDS {
            let sources = [mixed, Value::word(2 * round + 3), counter];
            mixed = generator.derive("mad.lo.u32", Class::B32, sources, |[a, b, c]| a * b + c);
            mixed = generator.derive(
                "xor.b32",
                Class::B32,
                [mixed, Value::word(round + 1)],
                binary(XOR, word).1,
            );
        }
        let other = generator.value(Class::B32);
        generator.compute("xor.b32", Class::B32, [mixed, other], binary(XOR, word).1);
    });
}
