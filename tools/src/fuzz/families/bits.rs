//! Logic, shifts and bit fields.

use super::integers::{Binary, Integer};
use crate::fuzz::{
    generator::Generator,
    program::{Class, Value, mask, sign_extend},
};

pub const AND: Binary = ("and", |a, b| a & b);
pub const OR: Binary = ("or", |a, b| a | b);
pub const XOR: Binary = ("xor", |a, b| a ^ b);

/// The mnemonic and the meaning of a logical `operation` on a class.
pub fn bitwise(
    (name, operation): Binary,
    class: Class,
) -> (String, impl Fn([u64; 2]) -> u64 + Copy) {
    (format!("{name}.{class}"), move |[a, b]: [u64; 2]| operation(a.into(), b.into()) as u64)
}

pub fn shift_left([a, count]: [u64; 2]) -> u64 {
    a.unbounded_shl(count as u32)
}

pub fn shift_right(ty: Integer) -> impl Fn([u64; 2]) -> u64 {
    move |[a, count]| (ty.number(a) >> count.min(64)) as u64
}

/// A shift count, which is sometimes past the width.
fn count(generator: &mut Generator, bits: u32) -> Value {
    match generator.random.u8(..8) {
        0 => generator.value(Class::B32),
        1 => generator.masked(u64::from(2 * bits - 1)),
        _ => generator.masked(u64::from(bits - 1)),
    }
}

pub fn logic(generator: &mut Generator) {
    let ty = Integer::any(generator);
    let class = ty.class();
    let [a, b, c] = generator.values(class);
    match generator.random.u8(..14) {
        0..2 => {
            let count = count(generator, ty.bits);
            generator.compute(format!("shl.{class}"), class, [a, count], shift_left);
        }
        2..5 => {
            let count = count(generator, ty.bits);
            generator.compute(format!("shr.{ty}"), class, [a, count], shift_right(ty));
        }
        5 => generator.compute(format!("not.{class}"), class, [a], |[a]| !a),
        6 if class == Class::B32 => {
            let count = count(generator, 32);
            let (direction, mode) =
                (generator.pick(&["l", "r"]), generator.pick(&["wrap", "clamp"]));
            generator.compute(
                format!("shf.{direction}.{mode}.b32"),
                class,
                [a, b, count],
                move |[low, high, count]| {
                    let count = if mode == "wrap" { count % 32 } else { count.min(32) };
                    (high << 32 | low) >> if direction == "l" { 32 - count } else { count }
                },
            );
        }
        7 if class == Class::B32 => {
            let table = Value::word(generator.random.u64(..256));
            generator.compute("lop3.b32", class, [a, b, c, table], |[a, b, c, table]| {
                let row = |bit: u64| (a >> bit & 1) << 2 | (b >> bit & 1) << 1 | c >> bit & 1;
                (0..32).fold(0u64, |result, bit| result | (table >> row(bit) & 1) << bit)
            });
        }
        _ => {
            let (mnemonic, meaning) = bitwise(generator.pick(&[AND, OR, XOR, XOR]), class);
            generator.compute(mnemonic, class, [a, b], meaning);
        }
    }
}

pub fn field(generator: &mut Generator) {
    let ty = Integer::among(generator, &[32, 32, 64]);
    let (class, width) = (ty.class(), u64::from(ty.bits));
    let [a, b] = generator.values(class);
    match generator.random.u8(..9) {
        0 => generator
            .compute(format!("popc.{class}"), Class::B32, [a], |[a]| u64::from(a.count_ones())),
        1 => generator.compute(format!("clz.{class}"), Class::B32, [a], move |[a]| {
            u64::from(a.leading_zeros()) + width - 64
        }),
        2 => generator.compute(format!("brev.{class}"), class, [a], move |[a]| {
            a.reverse_bits() >> (64 - width)
        }),
        3 => generator.compute(format!("bfind.{ty}"), Class::B32, [a], move |[a]| {
            let number = ty.number(a);
            number.max(!number).checked_ilog2().map_or(u64::MAX, u64::from)
        }),
        4 | 5 => {
            let [start, length] = [(); 2].map(|()| field_bound(generator, width));
            generator.compute(
                format!("bfe.{ty}"),
                class,
                [a, start, length],
                move |[a, start, length]| {
                    let field = (ty.number(a) >> start.min(64)) as u64;
                    let is_extended = ty.is_signed && length > 0;
                    let length = length.min(64) as u32;
                    if is_extended {
                        sign_extend(field, length) as u64
                    } else {
                        field & mask(length)
                    }
                },
            );
        }
        6 => {
            let [start, length] = [(); 2].map(|()| field_bound(generator, width));
            generator.compute(
                format!("bfi.{class}"),
                class,
                [a, b, start, length],
                |[a, b, start, length]| {
                    let field = shift_left([mask(length as u32), start]);
                    shift_left([a, start]) & field | b & !field
                },
            );
        }
        _ => {
            let [low, high] = generator.values(Class::B32);
            let selectors = generator.pick(&[0x7777, 0xffff]);
            let selectors = generator.masked(selectors);
            generator.compute(
                "prmt.b32",
                Class::B32,
                [low, high, selectors],
                |[low, high, selectors]| {
                    let byte = |selector: u64| {
                        let byte = ((high << 32 | low) >> (8 * (selector & 7))) as i8;
                        u64::from((if selector & 8 == 0 { byte } else { byte >> 7 }) as u8)
                    };
                    (0..4).fold(0u64, |word, place| {
                        word | byte(selectors >> (4 * place)) << (8 * place)
                    })
                },
            );
        }
    }
}

fn field_bound(generator: &mut Generator, width: u64) -> Value {
    let bits = generator.pick(&[width / 2 - 1, width - 1, 2 * width - 1]);
    generator.masked(bits)
}
