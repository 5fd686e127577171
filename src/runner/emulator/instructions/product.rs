//! Dense matrix products within a warp: `HMMA`, `IMMA` and `DMMA`.
//!
//! Integer and double products are exact. For narrower floats, hardware cuts each term short
//! before it sums them, and the emulator only cuts the sum, so that last bits can differ.

use super::float::rounding;
use super::matrix::require_whole_warp;
use super::{Action, Integer};
use crate::runner::emulator::lanes::{ALL_LANES, LANE_COUNT, Lanes, per_lane};
use crate::runner::emulator::operands::{Condition, Operands, Word};
use crate::runner::emulator::rounding::{Format, Rounding};
use crate::runner::emulator::warp::Step;
use crate::sass::Modifier::*;
use crate::sass::Opcode;

const COLUMNS: usize = 8;
/// Four neighbouring lanes share a row of a fragment, so that a warp covers eight rows at a time.
const QUAD: usize = 4;
const BAND: usize = LANE_COUNT / QUAD;

#[derive(Clone, Copy)]
enum Element {
    Float(Format),
    /// A single whose low bits are not looked at.
    Tf32,
    Integer(Integer),
}

impl Element {
    fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits() as usize,
            Self::Tf32 => 32,
            Self::Integer(integer) => integer.bits as usize,
        }
    }

    fn decode(self, code: u64) -> f64 {
        match self {
            Self::Float(format) => format.decode(code),
            Self::Tf32 => Format::TF32.decode(code >> (32 - Format::TF32.bits())),
            Self::Integer(integer) => integer.extend(code) as f64,
        }
    }
}

/// A matrix spread over a warp's registers. `B` counts as its transpose.
#[derive(Clone, Copy)]
struct Fragment {
    element: Element,
    rows: usize,
    columns: usize,
    /// How many neighbouring elements of a row one lane holds.
    run: usize,
}

impl Fragment {
    fn factor(element: Element, rows: usize, columns: usize) -> Self {
        Self { element, rows, columns, run: (32 / element.bits()).max(1) }
    }

    fn words(self) -> u8 {
        (self.rows * self.columns * self.element.bits() / (32 * LANE_COUNT)) as u8
    }

    /// The row-major place of a lane's `index`th element.
    fn place(self, lane: usize, index: usize) -> usize {
        let (tile, bands) = (index / self.run, self.rows / BAND);
        let row = tile % bands * BAND + lane / QUAD;
        let column = (tile / bands * QUAD + lane % QUAD) * self.run + index % self.run;
        row * self.columns + column
    }

    fn gather(self, step: &Step, first: Word) -> Vec<f64> {
        let registers =
            Vec::from_iter((0..self.words()).map(|at| step.read_word(first.offset(at))));
        let mut matrix = vec![0.0; self.rows * self.columns];
        for index in 0..matrix.len() / LANE_COUNT {
            let bit = index * self.element.bits();
            for lane in 0..LANE_COUNT {
                let word = |at: usize| registers.get(at).map_or(0, |it| u64::from(it[lane]));
                let code = (word(bit / 32 + 1) << 32 | word(bit / 32)) >> (bit % 32);
                matrix[self.place(lane, index)] = self.element.decode(code);
            }
        }
        matrix
    }

    /// One of the registers that hold a matrix of these codes.
    fn register(self, codes: &[u64], word: usize) -> Lanes {
        let bits = self.element.bits();
        per_lane(ALL_LANES, |lane| {
            let code = |index| codes[self.place(lane, index)];
            match bits {
                16 => (code(2 * word + 1) << 16 | code(2 * word)) as u32,
                _ => (code(32 * word / bits) >> (32 * word % bits)) as u32,
            }
        })
    }
}

/// The types of `A`, of `B` and of the sum.
fn elements(it: &mut Operands) -> [Element; 3] {
    match it.opcode {
        Opcode::DMMA => [Element::Float(Format::F64); 3],
        Opcode::IMMA => [Integer::named(it), Integer::named_second(it), Some(Integer::S32)]
            .map(|named| Element::Integer(named.unwrap_or(Integer::signed(8)))),
        _ => {
            let named = it.choose([(BF16, Element::Float(Format::BF16)), (TF32, Element::Tf32)]);
            let factor = named.unwrap_or(Element::Float(Format::F16));
            let sum = it.choose([(F16, Format::F16), (F32, Format::F32)]).unwrap_or(Format::F32);
            [factor, factor, Element::Float(sum)]
        }
    }
}

pub fn multiply_add(it: &mut Operands) -> Action {
    #[rustfmt::skip]
    let shape = it.choose([
        (_8x8x4, (8, 4)), (_8816, (8, 16)), (_1684, (16, 4)), (_16x8x4, (16, 4)), (_1688, (16, 8)),
        (_16x8x8, (16, 8)), (_16816, (16, 16)), (_16x8x16, (16, 16)), (_16832, (16, 32)),
    ]);
    let Some((rows, depth)) = shape.filter(|_| rounding(it) == Rounding::Nearest) else {
        return it.refuse("this kind of product");
    };
    let ([left, right, total], saturates) = (elements(it), it.has(SAT));
    let sum = Fragment { element: total, rows, columns: COLUMNS, run: 2 };
    let fragments =
        [Fragment::factor(left, rows, depth), Fragment::factor(right, COLUMNS, depth), sum];
    let sources = fragments.map(|fragment| (fragment, it.words(fragment.words())));
    let (uses_addend, result) = (it.condition(Condition::TRUE), it.result(sum.words()));
    let encode = move |value: f64| match total {
        Element::Float(format @ Format::F32) => format.encode(value, Rounding::TowardZero),
        Element::Float(format) => format.encode(value, Rounding::Nearest),
        _ if saturates => Integer::S32.saturate(value as i128),
        _ => value as i64 as u64,
    };
    Box::new(move |step| {
        require_whole_warp(step)?;
        let [a, b, c] = sources.map(|(fragment, first)| fragment.gather(step, first));
        let pairs =
            a.chunks(depth).flat_map(|row| b.chunks(depth).map(move |column| (row, column)));
        let codes = Vec::from_iter(pairs.zip(c).map(|((row, column), addend)| {
            let start = if step.test(uses_addend) == 0 { 0.0 } else { addend };
            encode(row.iter().zip(column).fold(start, |sum, (x, y)| x.mul_add(*y, sum)))
        }));
        for word in 0..sum.words() {
            step.write(result.offset(word), &sum.register(&codes, word.into()));
        }
        Ok(())
    })
}
