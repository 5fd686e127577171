//! `UTCHMMA`, `UTCIMMA`, `UTCQMMA` and `UTCOMMA`: products whose sums are in tensor memory.

use warpsmith_isa::{Modifier::*, Opcode, Operand, tensor_memory::LANES};

use super::{
    Arithmetic,
    described::{Described, Descriptor},
    fragment::Element,
};
use crate::{
    Trap,
    instructions::{Action, Integer, bulk::Run, tiles},
    lanes::LANE_COUNT,
    operands::{Condition, Operands},
    rounding::{Format, Rounding, power_of_two},
    tensor_memory::Cell,
    warp::Step,
};

/// A line of either factor has this many bits.
const LINE_BITS: usize = 256;

/// What an instruction says, apart from its operands.
#[derive(Clone, Copy)]
struct Kind {
    opcode: Opcode,
    is_pair: bool,
    keeps_b: bool,
    /// The scales of a line, if it has any.
    scale_count: Option<usize>,
    halvings: u32,
}

enum Left {
    Described(Descriptor),
    Stored(Cell),
}

/// One product, with the values that its operands had when it was issued.
struct Product {
    kind: Kind,
    description: u32,
    a: Left,
    b: Descriptor,
    sum: Cell,
    /// A bit for each lane that keeps its sums, or else the addresses of the scales.
    extra: Vec<u32>,
    accumulates: bool,
}

pub fn multiply_add(it: &mut Operands) -> Action {
    it.ignore(&[A_REUSE, A_KEEP, B_REUSE, B_KEEP, BUFFER1, BUFFER2, BUFFER3]);
    let scale_count = match it.opcode {
        Opcode::UTCOMMA => Some(if it.has(_4X) { 4 } else { 2 }),
        _ => it.has(SF).then_some(1),
    };
    let (is_pair, keeps_b) = (it.has(_2CTA), it.has(WS));
    let stored = it.is_next(|source| matches!(source, Operand::Address(_))).then(|| Run::of(it));
    let described = stored.is_none().then(|| Run::in_registers(it, 2));
    let [b, sum, description] = [2, 1, 2].map(|count| Run::in_registers(it, count));
    let extra_words = match () {
        () if keeps_b || scale_count.is_some() => 2,
        () => 4 << u8::from(is_pair),
    };
    let (extra, accumulates) = (Run::in_registers(it, extra_words), it.condition(Condition::TRUE));
    let kind = Kind { opcode: it.opcode, is_pair, keeps_b, scale_count, halvings: it.immediate() };
    Box::new(move |step| {
        let descriptor = |run: Run| Descriptor::of_tensor_cores(run.wide(step));
        let product = Product {
            kind,
            description: description.words(step)[1],
            a: match described {
                Some(run) => Left::Described(descriptor(run)?),
                None => Left::Stored(Cell::at(stored.map_or(0, |run| run.words(step)[0]))),
            },
            b: descriptor(b)?,
            sum: Cell::at(sum.words(step)[0]),
            extra: extra.words(step),
            accumulates: step.test(accumulates) != 0,
        };
        let (arithmetic, ranks) = (product.arithmetic()?, step.cta_group(is_pair));
        tiles::start(step, move |step| product.compute(step, arithmetic, Vec::from_iter(ranks)))
    })
}

impl Product {
    fn field(&self, start: u32, width: u32) -> usize {
        (self.description >> start & ((1 << width) - 1)) as usize
    }

    /// The rows that each block has.
    fn rows(&self) -> usize {
        (self.field(24, 5) << 4) >> u32::from(self.kind.is_pair)
    }

    fn columns(&self) -> usize {
        self.field(17, 6) << 3
    }

    fn arithmetic(&self) -> Result<Arithmetic, Trap> {
        use Opcode::*;
        let Kind { opcode, scale_count, keeps_b, is_pair, .. } = self.kind;
        let unmodelled = [
            (self.field(2, 1) != 0, "a sparse product in tensor memory"),
            (keeps_b && self.extra != [0, 0], "a mask of zero columns"),
            (opcode == UTCOMMA && self.field(31, 1) != 0, "a product of depth 96"),
            (scale_count.is_some() && self.rows() != LANES as usize, "scales for 64 rows"),
        ];
        if let Some((_, what)) = unmodelled.into_iter().find(|it| it.0) {
            return Err(Trap::Unmodelled(what.into()));
        }
        let factor = |code| {
            Some(match (opcode, code) {
                (UTCHMMA, 0) => Element::Float(Format::F16),
                (UTCHMMA, 1) => Element::Float(Format::BF16),
                (UTCHMMA, 2) => Element::Tf32,
                (UTCIMMA, 0 | 1) => Element::Integer(Integer { bits: 8, is_signed: code == 1 }),
                (UTCQMMA, 0) => Element::Float(Format::E4M3),
                (UTCQMMA, 1) => Element::Float(Format::E5M2),
                (UTCQMMA, 3) => Element::Padded(Format::E2M3),
                (UTCQMMA, 4) => Element::Padded(Format::E3M2),
                (UTCQMMA, 5) => Element::Padded(Format::E2M1),
                (UTCOMMA, 1) => Element::Float(Format::E2M1),
                _ => return None,
            })
        };
        let sum = match scale_count.map_or(self.field(4, 2), |_| 1) {
            0 => Element::Float(Format::F16),
            1 => Element::Float(Format::F32),
            _ => Element::Integer(Integer::S32),
        };
        let has_shape = matches!((self.rows(), keeps_b), (64 | 128, _) | (32, true))
            && (1..=256).contains(&self.columns())
            && self.columns().is_multiple_of(8 << u32::from(is_pair || keeps_b));
        match (factor(self.field(7, 3)), factor(self.field(10, 3))) {
            (Some(a), Some(b)) if has_shape && a.bits() == b.bits() => Ok(Arithmetic {
                factors: [a, b],
                sum,
                rounding: Rounding::Nearest,
                saturates: self.field(3, 1) != 0,
                compares: false,
            }),
            _ => Err(Trap::fault(format!("{:#x} describes no product", self.description))),
        }
    }

    /// The lane and the column of an element of the sum. Fewer rows than lanes either leave half of
    /// each quarter unused, or have their columns dealt out over the lanes.
    fn place(&self, row: usize, column: usize) -> (usize, usize) {
        let (rows, half) = (self.rows(), LANE_COUNT / 2);
        if rows == 64 && !self.kind.is_pair && !self.kind.keeps_b {
            return (row / half * LANE_COUNT + row % half, column);
        }
        let width = self.columns() * rows / LANES as usize;
        (row + column / width * rows, column % width)
    }

    fn compute(
        &self,
        step: &mut Step,
        arithmetic: Arithmetic,
        ranks: Vec<u32>,
    ) -> Result<(), Trap> {
        let (rows, columns) = (self.rows(), self.columns());
        let depth = LINE_BITS / arithmetic.factors[0].bits();
        let [left, right] = [0, 1].map(|factor| Described {
            element: arithmetic.factors[factor],
            depth,
            is_transposed: self.field(15 + factor as u32, 1) != 0,
        });
        let mut whole_b = Vec::new();
        for &rank in &ranks {
            whole_b.extend(right.gather(
                step,
                self.b.in_block(rank),
                0..columns / ranks.len(),
                &mut Vec::new(),
            )?);
        }
        for (member, &rank) in ranks.iter().enumerate() {
            let mut a = match self.a {
                Left::Described(source) => {
                    left.gather(step, source.in_block(rank), 0..rows, &mut Vec::new())?
                }
                Left::Stored(corner) => self.stored_factor(step, rank, corner, left)?,
            };
            let mut b = whole_b.clone();
            self.scale(step, rank, [&mut a, &mut b], depth)?;
            if self.field(13, 1) != self.field(14, 1) {
                a.iter_mut().for_each(|value| *value = -*value);
            }
            let memory = step.tensor_memory(rank)?;
            let weight = power_of_two(-(self.kind.halvings as i32));
            for (row, left) in a.chunks(depth).enumerate() {
                for (column, right) in b.chunks(depth).enumerate() {
                    let (lane, column) = self.place(row, column);
                    if !self.is_disabled(member * LANES as usize + lane + self.sum.lane as usize) {
                        let word = memory.word(self.sum.plus(lane, column))?;
                        let old = if self.accumulates {
                            arithmetic.sum.decode((*word).into())
                        } else {
                            0.0
                        };
                        *word = arithmetic.dot(left.iter().zip(right), old * weight) as u32;
                    }
                }
            }
        }
        Ok(())
    }

    fn is_disabled(&self, lane: usize) -> bool {
        let word = self.extra.get(lane / 32).filter(|_| self.kind.scale_count.is_none());
        word.is_some_and(|word| word >> (lane % 32) & 1 != 0)
    }

    fn stored_factor(
        &self,
        step: &mut Step,
        rank: u32,
        corner: Cell,
        shape: Described,
    ) -> Result<Vec<f64>, Trap> {
        let memory = step.tensor_memory(rank)?;
        let element = |index: usize| {
            let (lane, bit) =
                (self.place(index / shape.depth, 0).0, index % shape.depth * shape.element.bits());
            Ok(shape
                .element
                .decode((*memory.word(corner.plus(lane, bit / 32))? >> (bit % 32)).into()))
        };
        (0..self.rows() * shape.depth).map(element).collect()
    }

    /// Each quarter of the lanes has all the scales: those of 32 lines in each column.
    fn scale(
        &self,
        step: &mut Step,
        rank: u32,
        factors: [&mut [f64]; 2],
        depth: usize,
    ) -> Result<(), Trap> {
        let Some(count) = self.kind.scale_count else { return Ok(()) };
        let format =
            if self.field(23, 1) != 0 { Element::Exponent } else { Element::Float(Format::E4M3) };
        let memory = step.tensor_memory(rank)?;
        for ((factor, &address), first_byte) in factors.into_iter().zip(&self.extra).zip([29, 4]) {
            // The top bits of the address repeat which byte comes first.
            let corner = Cell::at(address << 2 >> 2);
            for (line, values) in factor.chunks_mut(depth).enumerate() {
                let word = *memory.word(corner.plus(line % LANE_COUNT, line / LANE_COUNT))?;
                format.scale_blocks(values, count, word >> (8 * self.field(first_byte, 2)));
            }
        }
        Ok(())
    }
}
