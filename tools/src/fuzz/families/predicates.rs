//! Comparisons, selections and logic on predicates.

use std::cmp::Ordering;

use super::{
    bits::{AND, OR, XOR, bitwise},
    integers::Integer,
};
use crate::fuzz::{
    generator::Generator,
    program::{Class, Condition, Register, Value},
};

/// The name of a comparison, and the outcomes for which it holds.
pub type Comparison = (&'static str, fn(Ordering) -> bool);

pub const COMPARISONS: [Comparison; 6] = [
    ("lt", Ordering::is_lt),
    ("le", Ordering::is_le),
    ("gt", Ordering::is_gt),
    ("ge", Ordering::is_ge),
    ("eq", Ordering::is_eq),
    ("ne", Ordering::is_ne),
];

/// The meaning of `selp`.
pub fn choose([a, b, condition]: [u64; 3]) -> u64 {
    if condition != 0 { a } else { b }
}

/// The name and the meaning of some comparison at type `ty`.
pub fn comparison(
    generator: &mut Generator,
    ty: Integer,
) -> (&'static str, impl Fn([u64; 2]) -> u64 + use<>) {
    let (name, holds) = generator.pick(&COMPARISONS);
    (name, move |[a, b]: [u64; 2]| holds(ty.number(a).cmp(&ty.number(b))).into())
}

/// Compares two integers, or tests some bits of one.
pub fn compare_into(generator: &mut Generator, guard: Option<Condition>, target: Register) {
    let ty = Integer::any(generator);
    let (name, meaning) = comparison(generator, ty);
    let sources = match ty.class() {
        // Values of few bits are equal often enough for `eq` and `le` to matter.
        Class::B32 if generator.one_in(2) => [generator.masked(3), generator.masked(3)],
        class => [generator.register(class).into(), generator.value(class)],
    };
    generator.instruction(guard, format!("setp.{name}.{ty}"), target, sources, meaning);
}

pub fn step(generator: &mut Generator) {
    let ty = Integer::any(generator);
    let class = ty.class();
    let [a, b] = generator.values(class);
    let [p, q] = generator.values(Class::Predicate);
    let (name, compare) = comparison(generator, ty);
    let combination = generator.pick(&[AND, OR, XOR]);
    let (logic, combine) = bitwise(combination, Class::Predicate);
    match generator.random.u8(..12) {
        0..3 => generator.compute(format!("selp.{class}"), class, [a, b, p], choose),
        3 | 4 => generator.compute(logic, Class::Predicate, [p, q], combine),
        5 => generator.compute("not.pred", Class::Predicate, [p], |[p]| !p),
        6 => {
            generator.compute(format!("set.{name}.u32.{ty}"), Class::B32, [a, b], move |sources| {
                compare(sources).wrapping_neg()
            })
        }
        7 => {
            let sources = [a, b, generator.condition().into()];
            let mnemonic = format!("setp.{name}.{}.{ty}", combination.0);
            generator.compute(mnemonic, Class::Predicate, sources, move |[a, b, c]| {
                combine([compare([a, b]), c])
            });
        }
        8 => {
            let (other, guard) = (generator.condition(), generator.guard());
            let [first, second] = [(); 2].map(|()| generator.destination(Class::Predicate));
            let second =
                if first == second { generator.temporary(Class::Predicate) } else { second };
            let other = Value::from(other);
            let text =
                format!("setp.{name}.{}.{ty} {first}|{second}, {a}, {b}, {other};", combination.0);
            generator.action(guard, text, move |block, thread| {
                let holds = compare([block.read(a, thread)?, block.read(b, thread)?]);
                let other = block.read(other, thread)?;
                block.write(first, thread, combine([holds, other]));
                block.write(second, thread, combine([!holds, other]));
                Ok(())
            });
        }
        _ => {
            let (guard, target) = (generator.guard(), generator.destination(Class::Predicate));
            compare_into(generator, guard, target);
        }
    }
}
