//! How a matrix is spread over the registers of a warp.

use warpsmith_isa::Modifier;

use crate::{
    instructions::Integer,
    lanes::{ALL_LANES, LANE_COUNT, per_lane},
    operands::{Destination, Operands, Word},
    rounding::Format,
    warp::Step,
};

/// Four neighbouring lanes share a row of a fragment, so that a warp covers eight rows at a time.
const QUAD: usize = 4;
const BAND: usize = LANE_COUNT / QUAD;

#[derive(Clone, Copy)]
pub enum Element {
    Float(Format),
    /// A single whose low bits are not looked at.
    Tf32,
    Integer(Integer),
}

impl Element {
    pub fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits() as usize,
            Self::Tf32 => 32,
            Self::Integer(integer) => integer.bits as usize,
        }
    }

    /// The value of the low bits of `code`.
    pub fn decode(self, code: u64) -> f64 {
        match self {
            Self::Float(format) => format.decode(code),
            Self::Tf32 => Format::TF32.decode(code >> (32 - Format::TF32.bits())),
            Self::Integer(integer) => integer.extend(code) as f64,
        }
    }
}

/// The shape of a matrix in registers. `B` counts as its transpose.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    /// How many neighbouring elements of a row one lane holds.
    run: usize,
}

impl Fragment {
    pub fn factor(element: Element, rows: usize, columns: usize) -> Self {
        Self { element, rows, columns, run: (32 / element.bits()).max(1) }
    }

    pub fn sum(element: Element, rows: usize, columns: usize) -> Self {
        Self { element, rows, columns, run: 2 }
    }

    pub fn words(self) -> u8 {
        (self.rows * self.columns * self.element.bits() / (32 * LANE_COUNT)) as u8
    }

    /// The row-major place of a lane's `index`th element.
    fn place(self, lane: usize, index: usize) -> usize {
        let (tile, bands) = (index / self.run, self.rows / BAND);
        let row = tile % bands * BAND + lane / QUAD;
        let column = (tile / bands * QUAD + lane % QUAD) * self.run + index % self.run;
        row * self.columns + column
    }

    /// The elements, row by row.
    pub fn gather(self, step: &Step, first: Word) -> Vec<f64> {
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

    /// Writes the matrix that has these codes, row by row.
    pub fn scatter(self, step: &mut Step, first: Destination, codes: &[u64]) {
        let bits = self.element.bits();
        for word in 0..usize::from(self.words()) {
            let register = per_lane(ALL_LANES, |lane| {
                let code = |index| codes[self.place(lane, index)];
                match bits {
                    16 => (code(2 * word + 1) << 16 | code(2 * word)) as u32,
                    _ => (code(32 * word / bits) >> (32 * word % bits)) as u32,
                }
            });
            step.write(first.offset(word as u8), &register);
        }
    }
}

/// Says which half of its elements a sparse `A` holds: four bits for each group of columns.
#[derive(Clone, Copy)]
pub struct Sparsity {
    metadata: Word,
    /// Which lanes of each quad are asked.
    selector: usize,
}

impl Sparsity {
    /// The last two sources of an instruction that has `.SP`.
    pub fn of(it: &mut Operands) -> Option<Self> {
        let is_sparse = it.has(Modifier::SP);
        is_sparse.then(|| Self { metadata: it.words(1), selector: it.immediate() as usize })
    }

    /// The matrix with its zeros, which has twice the columns of the `stored` one.
    pub fn expand(self, step: &Step, shape: Fragment, stored: &[f64]) -> Vec<f64> {
        let (metadata, bits) = (step.read_word(self.metadata), shape.element.bits());
        // Two bits pick one half of a single, or else a whole element.
        let per_group = if bits == 32 { 1 } else { 2 };
        let groups = shape.columns / per_group;
        let mut dense = vec![0.0; 2 * stored.len()];
        for (place, &value) in stored.iter().enumerate() {
            let (row, group) = (place / shape.columns, place % shape.columns / per_group);
            let (member, nibble) = match bits {
                8 => (group / 8 * 2 + row / BAND, group % 8),
                _ => (group / 4, row / BAND * 4 + group % 4),
            };
            let lane = row % BAND * QUAD + (self.selector * groups / 4 + member) % QUAD;
            let pick = metadata[lane] as usize >> (4 * nibble + 2 * (place % per_group)) & 3;
            dense[2 * (place - place % per_group) + pick * per_group / 2] += value;
        }
        dense
    }
}
