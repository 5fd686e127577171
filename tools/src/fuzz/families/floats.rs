//! Floating point with explicit rounding, which no assembler may fuse or approximate.
//!
//! No step exposes the bits of a NaN, since PTX does not say which NaN an operation gives.

use rustc_apfloat::{Float, Round, StatusAnd};

use super::{
    Family,
    integers::Integer,
    predicates::{COMPARISONS, choose},
};
use crate::fuzz::{generator::Generator, program::Class};

const ROUNDINGS: [(&str, Round); 6] = [
    ("rn", Round::NearestTiesToEven),
    ("rn", Round::NearestTiesToEven),
    ("rn", Round::NearestTiesToEven),
    ("rz", Round::TowardZero),
    ("rm", Round::TowardNegative),
    ("rp", Round::TowardPositive),
];

/// The number in a register of a floating-point class.
pub fn to_host(class: Class, bits: u64) -> f64 {
    if class == Class::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

/// Rounds to nearest.
fn from_host(class: Class, number: f64) -> u64 {
    if class == Class::F32 { (number as f32).to_bits().into() } else { number.to_bits() }
}

fn soft<F: Float>(bits: u64) -> F {
    F::from_bits(bits.into())
}

fn rounded<F: Float>(result: StatusAnd<F>) -> u64 {
    result.value.to_bits() as u64
}

/// One step on `class`, whose format is `F`.
pub fn step<F: Float + 'static>(generator: &mut Generator, class: Class) {
    match generator.random.u8(..10) {
        // Neighbours share the branch to their rare paths.
        0 if generator.uses(Family::Roots) => {
            (0..generator.random.u8(1..6)).for_each(|_| quotient_or_root::<F>(generator, class));
        }
        0..5 => arithmetic::<F>(generator, class),
        5..8 => exact(generator, class),
        _ => conversion::<F>(generator, class),
    }
}

fn arithmetic<F: Float + 'static>(generator: &mut Generator, class: Class) {
    let [a, b, c] = generator.values(class);
    let (rounding, mode) = generator.pick(&ROUNDINGS);
    let saturates = class == Class::F32 && generator.one_in(12);
    let suffix = format!("{rounding}{}.{class}", if saturates { ".sat" } else { "" });
    let finish = move |result: StatusAnd<F>| match to_host(class, rounded(result)) {
        _ if !saturates => rounded(result),
        number if number > 0.0 => from_host(class, number.min(1.0)),
        _ => 0,
    };
    match generator.random.u8(..8) {
        0 | 1 => generator.compute(format!("add.{suffix}"), class, [a, b], move |[a, b]| {
            finish(soft::<F>(a).add_r(soft(b), mode))
        }),
        2 => generator.compute(format!("sub.{suffix}"), class, [a, b], move |[a, b]| {
            finish(soft::<F>(a).sub_r(soft(b), mode))
        }),
        3..6 => generator.compute(format!("mul.{suffix}"), class, [a, b], move |[a, b]| {
            finish(soft::<F>(a).mul_r(soft(b), mode))
        }),
        _ => generator.compute(format!("fma.{suffix}"), class, [a, b, c], move |[a, b, c]| {
            finish(soft::<F>(a).mul_add_r(soft(b), soft(c), mode))
        }),
    }
}

fn quotient_or_root<F: Float + 'static>(generator: &mut Generator, class: Class) {
    let [a, b] = generator.values(class);
    let (rounding, mode) = generator.pick(&ROUNDINGS);
    match generator.random.u8(..4) {
        0 => generator.compute(format!("rcp.{rounding}.{class}"), class, [a], move |[a]| {
            rounded(soft::<F>(from_host(class, 1.0)).div_r(soft(a), mode))
        }),
        1 | 2 => {
            generator.compute(format!("div.{rounding}.{class}"), class, [a, b], move |[a, b]| {
                rounded(soft::<F>(a).div_r(soft(b), mode))
            })
        }
        // Rounding a double's square root again gives the nearest single.
        _ => generator.compute(format!("sqrt.rn.{class}"), class, [a], move |[a]| {
            from_host(class, to_host(class, a).sqrt())
        }),
    }
}

/// The operations that do not round.
fn exact(generator: &mut Generator, class: Class) {
    let [a, b] = generator.values(class);
    let sign = 1u64 << (class.bits() - 1);
    match generator.random.u8(..10) {
        0 | 1 => generator.compute(format!("neg.{class}"), class, [a], move |[a]| a ^ sign),
        2 => generator.compute(format!("abs.{class}"), class, [a], move |[a]| a & !sign),
        3 => {
            let name = generator.pick(&["min", "max"]);
            generator.compute(format!("{name}.{class}"), class, [a, b], move |[a, b]| {
                let (left, right) = (to_host(class, a), to_host(class, b));
                let is_left = left.total_cmp(&right).is_lt() == (name == "min");
                if right.is_nan() || (is_left && !left.is_nan()) { a } else { b }
            });
        }
        4 => {
            let condition = generator.value(Class::Predicate);
            generator.compute(format!("selp.{class}"), class, [a, b, condition], choose);
        }
        choice => {
            let ((name, holds), unordered) =
                (generator.pick(&COMPARISONS), generator.pick(&["", "u"]));
            let test = generator.derive(
                format!("setp.{name}{unordered}.{class}"),
                Class::Predicate,
                [a, b],
                move |[a, b]| {
                    u64::from(
                        to_host(class, a)
                            .partial_cmp(&to_host(class, b))
                            .map_or(unordered == "u", holds),
                    )
                },
            );
            // A choice between the compared values may be taken for their minimum or maximum.
            match choice {
                5..8 => generator.compute("mov.pred", Class::Predicate, [test], |[test]| test),
                8 => generator.compute(format!("selp.{class}"), class, [a, b, test], choose),
                _ => generator.compute(format!("selp.{class}"), class, [b, a, test], choose),
            }
        }
    }
}

fn conversion<F: Float + 'static>(generator: &mut Generator, class: Class) {
    let ty = Integer::among(generator, &[32, 32, 64]);
    let (rounding, mode) = generator.pick(&ROUNDINGS);
    let (float, integer) =
        (generator.register(class).into(), generator.register(ty.class()).into());
    let integral = move |bits| rounded(soft::<F>(bits).round_to_integral(mode));
    match generator.random.u8(..8) {
        0..3 => generator.compute(
            format!("cvt.{rounding}.{class}.{ty}"),
            class,
            [integer],
            move |[a]| rounded(F::from_i128_r(ty.number(a), mode)),
        ),
        3 => generator.compute(
            format!("cvt.{rounding}i.{class}.{class}"),
            class,
            [float],
            move |[a]| integral(a),
        ),
        4 if ty.bits == class.bits() => {
            generator.compute(format!("mov.{}", ty.class()), class, [integer], |[a]| a)
        }
        5 if generator.uses(Family::Floats) && generator.uses(Family::Doubles) => {
            let (mnemonic, other) = if class == Class::F32 {
                ("cvt.f64.f32", Class::F64)
            } else {
                ("cvt.rn.f32.f64", Class::F32)
            };
            generator
                .compute(mnemonic, other, [float], move |[a]| from_host(other, to_host(class, a)));
        }
        _ => generator.compute(
            format!("cvt.{rounding}i.{ty}.{class}"),
            ty.class(),
            [float],
            move |[a]| match to_host(class, integral(a)) {
                number if !number.is_nan() => ty.saturate(number as i128),
                _ if class == Class::F32 && ty.bits < 64 => 0,
                _ => 1 << (ty.bits - 1),
            },
        ),
    }
}
