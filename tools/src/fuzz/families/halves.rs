//! `f16` and `bf16`: pairs that are taken apart, worked on alike, and put together again.
//!
//! A change of sign only ever feeds arithmetic, since PTX does not say what it makes of a NaN.

use rustc_apfloat::{
    Float, FloatConvert,
    ieee::{BFloat, Half, Single},
};

use super::integers::{pack, unpack};
use crate::fuzz::{
    generator::Generator,
    program::{Class, Value},
};

const SIGN: u64 = 0x8000;
const CANONICAL_NAN: u64 = 0x7fff;

/// What is done to the value so far, with two other operands.
#[derive(Clone, Copy)]
enum Operation {
    Add,
    SubtractFromMagnitude,
    MultiplyNegated,
    Fuse,
    Maximum,
    /// A product of lone halves, which is formed as a single.
    MultiplyWidened,
}

/// A 16-bit format.
trait Format: Float + FloatConvert<Single> + 'static {
    fn narrow(single: Single) -> Self;
}

impl<F: Float + FloatConvert<Single> + 'static> Format for F
where
    Single: FloatConvert<F>,
{
    fn narrow(single: Single) -> Self {
        single.convert(&mut false).value
    }
}

pub fn step(generator: &mut Generator) {
    if generator.one_in(2) {
        chain::<Half>(generator, "f16")
    } else {
        chain::<BFloat>(generator, "bf16")
    }
}

fn chain<F: Format>(generator: &mut Generator, ty: &str) {
    use Operation::*;
    let mut values = halves(generator);
    for _ in 0..generator.random.u8(1..4) {
        let operation = generator.pick(&[
            Add,
            SubtractFromMagnitude,
            MultiplyNegated,
            Fuse,
            Maximum,
            MultiplyWidened,
        ]);
        let [second, third] = [(); 2].map(|()| halves(generator));
        values = if !matches!(operation, MultiplyWidened) && generator.one_in(3) {
            let pairs = [values, second, third].map(|halves| joined(generator, halves));
            let pair = apply::<F>(generator, operation, &format!("{ty}x2"), Class::B32, pairs);
            split(generator, pair)
        } else {
            let operands = |half: usize| [values[half], second[half], third[half]];
            [0, 1].map(|half| apply::<F>(generator, operation, ty, Class::B16, operands(half)))
        };
    }
    let target = generator.destination(Class::B32);
    pack(generator, target, values.into());
}

/// Two halves: mostly those of one word, and mostly in their order.
fn halves(generator: &mut Generator) -> [Value; 2] {
    let word = generator.value(Class::B32);
    let word = generator.derive("mov.b32", Class::B32, [word], |[word]| word);
    let [low, high] = split(generator, word);
    match generator.random.u8(..10) {
        0 => [high, low],
        1 => [low, low],
        2 => [high, high],
        3 => [generator.register(Class::B16).into(), high],
        _ => [low, high],
    }
}

fn split(generator: &mut Generator, word: Value) -> [Value; 2] {
    let parts = [(); 2].map(|()| generator.temporary(Class::B16));
    unpack(generator, parts.into(), word);
    parts.map(Value::from)
}

fn joined(generator: &mut Generator, halves: [Value; 2]) -> Value {
    let word = generator.temporary(Class::B32);
    pack(generator, word, halves.into());
    word.into()
}

/// Adds the instructions of `operation`, on single halves or on pairs.
fn apply<F: Format>(
    generator: &mut Generator,
    operation: Operation,
    ty: &str,
    class: Class,
    [a, b, c]: [Value; 3],
) -> Value {
    let signs = if class == Class::B32 { SIGN << 16 | SIGN } else { SIGN };
    match operation {
        Operation::Add => {
            let sum = each_half(|[a, b]: [F; 2]| (a + b).value);
            generator.derive(format!("add.rn.{ty}"), class, [a, b], sum)
        }
        Operation::SubtractFromMagnitude => {
            let b = generator.derive(format!("abs.{ty}"), class, [b], move |[b]| b & !signs);
            let difference = each_half(|[b, a]: [F; 2]| (b - a).value);
            generator.derive(format!("sub.rn.{ty}"), class, [b, a], difference)
        }
        Operation::MultiplyNegated => {
            let a = generator.derive(format!("neg.{ty}"), class, [a], move |[a]| a ^ signs);
            let product = each_half(|[a, b]: [F; 2]| (a * b).value);
            generator.derive(format!("mul.rn.{ty}"), class, [a, b], product)
        }
        Operation::Maximum => {
            let greater = each_half(|[a, b]: [F; 2]| match a.is_nan() || b.is_nan() {
                true => {
                    if a.is_nan() {
                        b
                    } else {
                        a
                    }
                }
                false => a.maximum(b),
            });
            generator.derive(format!("max.{ty}"), class, [a, b], greater)
        }
        Operation::MultiplyWidened => {
            let single = |bits: u64| Single::from_bits(bits.into());
            let factors = [a, b].map(|half| {
                generator.derive(format!("cvt.f32.{ty}"), Class::F32, [half], |[half]| {
                    F::from_bits(half.into()).convert(&mut false).value.to_bits() as u64
                })
            });
            let product = generator.derive("mul.rn.f32", Class::F32, factors, move |[a, b]| {
                (single(a) * single(b)).value.to_bits() as u64
            });
            generator.derive(format!("cvt.rn.{ty}.f32"), class, [product], move |[product]| {
                bits_of(F::narrow(single(product)))
            })
        }
        Operation::Fuse => {
            let fused = each_half(|[b, c, a]: [F; 3]| b.mul_add(c, a).value);
            generator.derive(format!("fma.rn.{ty}"), class, [b, c, a], fused)
        }
    }
}

/// `meaning` on the low halves of words and on the high ones.
fn each_half<F: Float, const N: usize>(meaning: impl Fn([F; N]) -> F) -> impl Fn([u64; N]) -> u64 {
    move |words| {
        let half = |shift: u32| {
            bits_of(meaning(words.map(|word| F::from_bits((word >> shift & 0xffff).into()))))
        };
        half(16) << 16 | half(0)
    }
}

fn bits_of(half: impl Float) -> u64 {
    if half.is_nan() { CANONICAL_NAN } else { half.to_bits() as u64 }
}
