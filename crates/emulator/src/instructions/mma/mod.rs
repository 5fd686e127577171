//! Matrix products: here those within a warp, from `HMMA` to `OMMA`.
//!
//! Integer and double products are exact. For narrower floats, hardware cuts each term short
//! before it sums them, and the emulator only cuts the sum, so that last bits can differ.

pub mod described;
mod fragment;
pub mod in_tensor_memory;
pub mod warpgroup;

use rustc_apfloat::{Float, ieee::Double};
use warpsmith_isa::{Adjust, Modifier::*, Opcode};

use self::fragment::{Element, Fragment, Scales, Sparsity};
use super::{Action, Integer, float::rounding, matrix::require_whole_warp};
use crate::{
    operands::{Condition, Operands},
    rounding::{Format, Rounding},
};

const COLUMNS: usize = 8;

/// What a product computes with.
#[derive(Clone, Copy)]
struct Arithmetic {
    factors: [Element; 2],
    sum: Element,
    rounding: Rounding,
    saturates: bool,
    /// Whether a term is 1 where two bits differ.
    compares: bool,
}

impl Arithmetic {
    fn of(it: &mut Operands) -> Self {
        let integers = |factors: [Option<Integer>; 2]| {
            let factors = factors.map(|ty| Element::Integer(ty.unwrap_or(Integer::unsigned(1))));
            (factors, Element::Integer(Integer::S32))
        };
        it.ignore(&[AND, POPC]);
        let (factors, sum) = match it.opcode {
            Opcode::DMMA => ([Element::Float(Format::F64); 2], Element::Float(Format::F64)),
            Opcode::IMMA | Opcode::IGMMA => {
                let nibbles = [Integer::unsigned(4), Integer::signed(4)];
                let [a, b] = [[U4, S4], [FROM_U4, FROM_S4]]
                    .map(|names| it.choose(names.into_iter().zip(nibbles)));
                integers([a.or(Integer::named(it)), b.or(Integer::named_second(it))])
            }
            Opcode::OMMA => {
                it.ignore(&[F32, E2M1, FROM_E2M1]);
                ([Element::Float(Format::E2M1); 2], Element::Float(Format::F32))
            }
            Opcode::BMMA | Opcode::BGMMA => integers([None; 2]),
            _ => {
                let [bf16, e4m3, e5m2] =
                    [Format::BF16, Format::E4M3, Format::E5M2].map(Element::Float);
                let left =
                    it.choose([(BF16, bf16), (TF32, Element::Tf32), (E4M3, e4m3), (E5M2, e5m2)]);
                let padded = [Format::E3M2, Format::E2M3, Format::E2M1].map(Element::Padded);
                let [narrow_a, narrow_b] = [[E3M2, E2M3, E2M1], [FROM_E3M2, FROM_E2M3, FROM_E2M1]]
                    .map(|names| it.choose(names.into_iter().zip(padded)));
                let left = left.or(narrow_a).unwrap_or(Element::Float(Format::F16));
                let right =
                    it.choose([(FROM_E4M3, e4m3), (FROM_E5M2, e5m2)]).or(narrow_b).unwrap_or(left);
                let sum = it.choose([(F16, Format::F16), (F32, Format::F32)]);
                ([left, right], Element::Float(sum.unwrap_or(Format::F32)))
            }
        };
        Self { factors, sum, rounding: rounding(it), saturates: it.has(SAT), compares: it.has(XOR) }
    }

    /// The codes of `a * b + c`. All are by rows but `b`, which is by columns of `depth` elements.
    fn multiply_add(self, depth: usize, [a, b, c]: [&[f64]; 3]) -> Vec<u64> {
        let pairs =
            a.chunks(depth).flat_map(|row| b.chunks(depth).map(move |it| row.iter().zip(it)));
        let element = |(terms, &addend)| self.dot(terms, addend);
        pairs.zip(c).map(element).collect()
    }

    fn dot<'a>(self, terms: impl Iterator<Item = (&'a f64, &'a f64)>, addend: f64) -> u64 {
        if let Element::Float(Format::F64) = self.sum {
            let exact = |value: f64| Double::from_bits(value.to_bits().into());
            let sum = terms.fold(exact(addend), |sum, (&x, &y)| {
                exact(x).mul_add_r(exact(y), sum, self.rounding.into()).value
            });
            return sum.to_bits() as u64;
        }
        let term = |x: f64, y: f64| if self.compares { (x - y).abs() } else { x * y };
        let value = terms.fold(addend, |sum, (&x, &y)| sum + term(x, y));
        match self.sum {
            Element::Float(format @ Format::F32) => format.encode(value, Rounding::TowardZero),
            Element::Float(format) => format.encode(value, Rounding::Nearest),
            _ if self.saturates => Integer::S32.saturate(value as i128),
            _ => value as i64 as u64,
        }
    }
}

pub fn multiply_add(it: &mut Operands) -> Action {
    #[rustfmt::skip]
    let shape = it.choose([
        (_8x8x4, (8, 4)), (_8816, (8, 16)), (_88128, (8, 128)), (_1684, (16, 4)),
        (_16x8x4, (16, 4)), (_1688, (16, 8)), (_16x8x8, (16, 8)), (_16816, (16, 16)),
        (_16x8x16, (16, 16)), (_16832, (16, 32)), (_16864, (16, 64)), (_168128, (16, 128)),
        (_168256, (16, 256)), (_8832, (8, 32)),
    ]);
    let Some((rows, depth)) = shape else { return it.refuse("this shape of product") };
    let (arithmetic, stored_depth) = (Arithmetic::of(it), depth >> u32::from(it.lists(SP)));
    let fragments @ [left, _, sum] = [
        Fragment::factor(arithmetic.factors[0], rows, stored_depth),
        Fragment::factor(arithmetic.factors[1], COLUMNS, depth),
        Fragment::sum(arithmetic.sum, rows, COLUMNS),
    ];
    let sources = fragments
        .map(|fragment| (fragment, it.take_adjustment(Adjust::NEGATE), it.words(fragment.words())));
    let uses_addend = it.condition(Condition::TRUE);
    let scaled = it.has(SF).then(|| Scales::of(it));
    let sparsity = scaled.map_or_else(|| Sparsity::of(it), |(_, sparsity)| sparsity);
    let result = it.result(sum.words());
    Box::new(move |step| {
        require_whole_warp(step)?;
        let [mut a, mut b, mut c] = sources.map(|(fragment, is_negated, first)| {
            let mut elements = fragment.gather(step, first);
            elements.iter_mut().filter(|_| is_negated).for_each(|element| *element = -*element);
            elements
        });
        if let Some(sparsity) = sparsity {
            a = sparsity.expand(step, left, &a);
        }
        if let Some((scales, _)) = scaled {
            scales.apply(step, [&mut a, &mut b], depth);
        }
        if step.test(uses_addend) == 0 {
            c.fill(0.0);
        }
        sum.scatter(step, result, &arithmetic.multiply_add(depth, [&a, &b, &c]));
        Ok(())
    })
}
