//! Integer arithmetic and conversions.

use std::fmt;

use crate::fuzz::{
    generator::Generator,
    program::{Class, Register, Value, mask, sign_extend},
};

/// An integer type of PTX.
#[derive(Clone, Copy)]
pub struct Integer {
    pub bits: u32,
    pub is_signed: bool,
}

impl Integer {
    /// One of 16, 32 or 64 bits.
    pub fn any(generator: &mut Generator) -> Self {
        Self::among(generator, &[16, 32, 32, 32, 64, 64])
    }

    pub fn among(generator: &mut Generator, widths: &[u32]) -> Self {
        Self { bits: generator.pick(widths), is_signed: generator.one_in(2) }
    }

    pub fn class(self) -> Class {
        Class::of_integers(self.bits)
    }

    pub fn signed(self) -> Self {
        Self { is_signed: true, ..self }
    }

    /// The number that the low bits of a register stand for.
    pub fn number(self, bits: u64) -> i128 {
        if self.is_signed {
            sign_extend(bits, self.bits).into()
        } else {
            (bits & mask(self.bits)).into()
        }
    }

    pub fn saturate(self, number: i128) -> u64 {
        let largest = i128::from(mask(self.bits - u32::from(self.is_signed)));
        number.clamp(if self.is_signed { -largest - 1 } else { 0 }, largest) as u64
    }

    fn product(self, a: u64, b: u64) -> i128 {
        self.number(a).wrapping_mul(self.number(b))
    }

    /// `("lo", 0)` or `("hi", bits)`: a half of a product, and where it starts.
    fn half(self, generator: &mut Generator) -> (&'static str, u32) {
        generator.pick(&[("lo", 0), ("lo", 0), ("hi", self.bits)])
    }
}

impl fmt::Display for Integer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", if self.is_signed { 's' } else { 'u' }, self.bits)
    }
}

/// A name and the meaning of an operation on two numbers.
pub type Binary = (&'static str, fn(i128, i128) -> i128);

pub const ADD: Binary = ("add", |a, b| a + b);
pub const SUB: Binary = ("sub", |a, b| a - b);
pub const MIN: Binary = ("min", i128::min);
pub const MAX: Binary = ("max", i128::max);

/// The mnemonic and the meaning of `operation` at type `ty`.
pub fn binary((name, operation): Binary, ty: Integer) -> (String, impl Fn([u64; 2]) -> u64 + Copy) {
    (format!("{name}.{ty}"), move |[a, b]: [u64; 2]| operation(ty.number(a), ty.number(b)) as u64)
}

pub fn arithmetic(generator: &mut Generator) {
    let ty = Integer::any(generator);
    let class = ty.class();
    let [a, b, c] = generator.values(class);
    let (half, shift) = ty.half(generator);
    match generator.random.u8(..16) {
        0..2 => generator.compute(format!("mul.{half}.{ty}"), class, [a, b], move |[a, b]| {
            (ty.product(a, b) >> shift) as u64
        }),
        2..4 => {
            generator.compute(format!("mad.{half}.{ty}"), class, [a, b, c], move |[a, b, c]| {
                c.wrapping_add((ty.product(a, b) >> shift) as u64)
            })
        }
        4..6 if ty.bits < 64 => {
            let wide = Class::of_integers(2 * ty.bits);
            if generator.one_in(2) {
                return generator.compute(format!("mul.wide.{ty}"), wide, [a, b], move |[a, b]| {
                    ty.product(a, b) as u64
                });
            }
            let c = generator.value(wide);
            generator.compute(format!("mad.wide.{ty}"), wide, [a, b, c], move |[a, b, c]| {
                c.wrapping_add(ty.product(a, b) as u64)
            });
        }
        6 => generator.compute(format!("neg.{}", ty.signed()), class, [a], |[a]| a.wrapping_neg()),
        7 => generator.compute(format!("abs.{}", ty.signed()), class, [a], move |[a]| {
            ty.signed().number(a).unsigned_abs() as u64
        }),
        8 if ty.bits == 32 => {
            let ((name, operation), ty) = (generator.pick(&[ADD, SUB]), ty.signed());
            generator.compute(format!("{name}.sat.s32"), class, [a, b], move |[a, b]| {
                ty.saturate(operation(ty.number(a), ty.number(b)))
            });
        }
        9 => generator.compute(format!("mov.{class}"), class, [a], |[a]| a),
        _ => {
            let (mnemonic, meaning) =
                binary(generator.pick(&[ADD, ADD, ADD, SUB, SUB, MIN, MAX]), ty);
            generator.compute(mnemonic, class, [a, b], meaning);
        }
    }
}

pub fn division(generator: &mut Generator) {
    let ty = Integer::any(generator);
    let class = ty.class();
    let dividend = generator.value(class);
    // Neither 0 nor -1, which overflows.
    let divisor = match generator.value(class) {
        Value::Constant(_, bits) if matches!(sign_extend(bits, ty.bits), 0 | -1) => {
            Value::Constant(class, 7)
        }
        constant @ Value::Constant(..) => constant,
        register => {
            let kept = Value::Constant(class, mask(generator.pick(&[8, ty.bits, ty.bits])) & !2);
            let some =
                generator.derive(format!("and.{class}"), class, [register, kept], |[a, b]| a & b);
            generator.derive(
                format!("or.{class}"),
                class,
                [some, Value::Constant(class, 4)],
                |[a, b]| a | b,
            )
        }
    };
    let (name, operation) =
        generator.pick::<Binary>(&[("div", |a, b| a / b), ("rem", |a, b| a % b)]);
    generator.compute(format!("{name}.{ty}"), class, [dividend, divisor], move |[a, b]| {
        (!matches!(ty.number(b), 0 | -1)).then(|| operation(ty.number(a), ty.number(b)) as u64)
    });
}

pub fn carries(generator: &mut Generator) {
    let ty = Integer::among(generator, &[32, 32, 64]);
    let (length, subtracts) = (generator.random.usize(2..5), generator.one_in(3));
    let (flag, guard) = (generator.temporary(Class::Predicate), generator.guard());
    for link in 0..length {
        let [a, b, c] = generator.values(ty.class());
        let target = generator.destination(ty.class());
        let carry_in = if link > 0 { "c" } else { "" };
        let carry_out = if link + 1 < length { ".cc" } else { "" };
        let product = (!subtracts && generator.one_in(3)).then(|| ty.half(generator));
        let text = match product {
            Some((half, _)) => {
                format!("mad{carry_in}.{half}{carry_out}.{ty} {target}, {a}, {b}, {c};")
            }
            None if subtracts => format!("sub{carry_in}{carry_out}.{ty} {target}, {a}, {c};"),
            None => format!("add{carry_in}{carry_out}.{ty} {target}, {a}, {c};"),
        };
        generator.action(guard, text, move |block, thread| {
            let mut first = block.read(a, thread)?;
            if let Some((_, shift)) = product {
                first = (ty.product(first, block.read(b, thread)?) >> shift) as u64 & mask(ty.bits);
            }
            let carry = if link > 0 { block.read(flag, thread)? } else { 0 };
            let rest = i128::from(block.read(c, thread)?) + i128::from(carry);
            let total = i128::from(first) + if subtracts { -rest } else { rest };
            block.write(target, thread, total as u64);
            block.write(flag, thread, (total >> ty.bits) as u64);
            Ok(())
        });
    }
    generator.fuse(length);
}

pub fn conversion(generator: &mut Generator) {
    let [to, from] = [(); 2].map(|()| Integer::among(generator, &[8, 16, 32, 32, 64]));
    let (whole, part, count) = generator.pick(&[
        (Class::B32, Class::B16, 2),
        (Class::B64, Class::B32, 2),
        (Class::B64, Class::B16, 4),
    ]);
    match generator.random.u8(..6) {
        0 => {
            let parts: Vec<_> = (0..count).map(|_| generator.value(part)).collect();
            let target = generator.destination(whole);
            pack(generator, target, parts);
        }
        1 => {
            let source = generator.register(whole).into();
            let mut parts: Vec<_> = (0..count).map(|_| generator.temporary(part)).collect();
            parts[generator.random.usize(..count)] = generator.destination(part);
            unpack(generator, parts, source);
        }
        _ => {
            // `cvt` lets narrow values sit in wider registers.
            let [target, source] =
                [to, from].map(|ty| Class::of_integers(ty.bits.max(generator.pick(&[8, 8, 32]))));
            let source = generator.register(source).into();
            let always_fits = [i128::MIN, i128::MAX]
                .map(|far| from.number(from.saturate(far)))
                .iter()
                .all(|&end| to.number(end as u64) == end);
            let saturates = !always_fits && generator.one_in(4);
            let mnemonic = format!("cvt{}.{to}.{from}", if saturates { ".sat" } else { "" });
            generator.compute(mnemonic, target, [source], move |[a]| {
                if saturates {
                    to.saturate(from.number(a))
                } else {
                    to.number(from.number(a) as u64) as u64
                }
            });
        }
    }
}

/// `{a, b}`
pub fn braced(items: &[impl ToString]) -> String {
    format!("{{{}}}", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

pub fn pack(generator: &mut Generator, target: Register, parts: Vec<Value>) {
    let width = target.class.bits() / parts.len() as u32;
    let text = format!("mov.{} {target}, {};", target.class, braced(&parts));
    generator.action(None, text, move |block, thread| {
        let whole = parts
            .iter()
            .rev()
            .try_fold(0, |bits, &part| Ok(bits << width | block.read(part, thread)?))?;
        block.write(target, thread, whole);
        Ok(())
    });
}

pub fn unpack(generator: &mut Generator, parts: Vec<Register>, source: Value) {
    let width = parts[0].class.bits();
    let text = format!("mov.b{} {}, {source};", width * parts.len() as u32, braced(&parts));
    generator.action(None, text, move |block, thread| {
        let whole = block.read(source, thread)?;
        (0..)
            .zip(&parts)
            .for_each(|(position, &part)| block.write(part, thread, whole >> (width * position)));
        Ok(())
    });
}

/// The mnemonic and the meaning of `operation` on both halves of a word.
pub fn pairwise(operation: Binary, is_signed: bool) -> (String, impl Fn([u64; 2]) -> u64 + Copy) {
    let (mnemonic, half) = binary(operation, Integer { bits: 16, is_signed });
    (mnemonic + "x2", move |[a, b]: [u64; 2]| {
        half([a >> 16, b >> 16]) << 16 | half([a, b]) & 0xffff
    })
}

pub fn packed(generator: &mut Generator) {
    let [a, b, c] = [(); 3].map(|()| generator.register(Class::B32).into());
    if generator.one_in(4) {
        let [left, right] = [(); 2].map(|()| Integer::among(generator, &[8]));
        let mnemonic =
            format!("dp4a.{}.{}", Integer { bits: 32, ..left }, Integer { bits: 32, ..right });
        return generator.compute(mnemonic, Class::B32, [a, b, c], move |[a, b, c]| {
            let products =
                [0, 8, 16, 24].map(|shift| left.number(a >> shift) * right.number(b >> shift));
            c.wrapping_add(products.iter().sum::<i128>() as u64)
        });
    }
    let (mnemonic, meaning) = pairwise(generator.pick(&[ADD, MIN, MAX]), generator.one_in(2));
    generator.compute(mnemonic, Class::B32, [a, b], meaning);
}
