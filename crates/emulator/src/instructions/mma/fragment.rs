//! How a matrix is spread over the registers of a warp.

use warpsmith_isa::{Modifier, Opcode};

use crate::{
    instructions::Integer,
    lanes::{ALL_LANES, LANE_COUNT, per_lane},
    operands::{Destination, Operands, Word},
    rounding::{Format, decode_exponent},
    warp::Step,
};

/// Four neighbouring lanes share a row of a fragment, so that a warp covers eight rows at a time.
const QUAD: usize = 4;
const BAND: usize = LANE_COUNT / QUAD;

/// The low bits of a byte that a padded element may take.
pub const PADDED_BITS: u32 = 6;

#[derive(Clone, Copy)]
pub enum Element {
    Float(Format),
    /// A single whose low bits are not looked at.
    Tf32,
    /// A narrower float in a byte, with its sign in the same place whatever its width.
    Padded(Format),
    /// A `ue8m0`
    Exponent,
    Integer(Integer),
}

impl Element {
    pub fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits() as usize,
            Self::Tf32 => 32,
            Self::Padded(_) | Self::Exponent => 8,
            Self::Integer(integer) => integer.bits as usize,
        }
    }

    /// The value of the low bits of `code`.
    pub fn decode(self, code: u64) -> f64 {
        match self {
            Self::Float(format) => format.decode(code),
            Self::Tf32 => Format::TF32.decode(code >> (32 - Format::TF32.bits())),
            Self::Padded(format) => format.decode(code >> (PADDED_BITS - format.bits())),
            Self::Exponent => decode_exponent(code as u8),
            Self::Integer(integer) => integer.extend(code) as f64,
        }
    }

    /// Multiplies each of the `count` blocks of a line by a byte of `scales`, of this type.
    pub fn scale_blocks(self, line: &mut [f64], count: usize, scales: u32) {
        for (block, byte) in line.chunks_mut(line.len() / count).zip(scales.to_le_bytes()) {
            let scale = self.decode(byte.into()).abs();
            block.iter_mut().for_each(|value| *value *= scale);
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
        // Nibbles are picked in pairs, as if they were bytes.
        if shape.element.bits() == 4 {
            let bytes = Fragment::factor(Element::Exponent, shape.rows, shape.columns / 2);
            let [even, odd] = [0, 1].map(|first| {
                self.expand(
                    step,
                    bytes,
                    &Vec::from_iter(stored[first..].iter().step_by(2).copied()),
                )
            });
            return even.into_iter().zip(odd).flat_map(<[f64; 2]>::from).collect();
        }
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

/// The scales of the blocks of both factors, and which lanes and bytes have them.
#[derive(Clone, Copy)]
pub struct Scales {
    element: Element,
    /// How many a line has.
    count: usize,
    sources: [Word; 2],
    selectors: Word,
}

impl Scales {
    /// The last sources of an instruction that has `.SF`. A sparse one has its metadata among them.
    pub fn of(it: &mut Operands) -> (Self, Option<Sparsity>) {
        it.ignore(&[Modifier::E8, Modifier::SCALE_REUSE]);
        let element =
            if it.has(Modifier::UE4M3) { Element::Float(Format::E4M3) } else { Element::Exponent };
        let count =
            if it.has(Modifier::_4X) { 4 } else { 1 + usize::from(it.opcode == Opcode::OMMA) };
        let skipped = u8::from(it.has(Modifier::SP));
        let first = it.words(1 + skipped);
        let (sources, selectors) = ([first.offset(skipped), it.words(1)], it.words(1));
        let sparsity =
            (skipped > 0).then(|| Sparsity { metadata: first, selector: it.immediate() as usize });
        (Self { element, count, sources, selectors }, sparsity)
    }

    pub fn apply(self, step: &Step, [a, b]: [&mut [f64]; 2], depth: usize) {
        let selectors = step.read_first(self.selectors.into()) as usize;
        let [of_a, of_b] = self.sources.map(|source| step.read_word(source));
        for (row, line) in a.chunks_mut(depth).enumerate() {
            let lane = row % BAND * QUAD + (selectors >> 2 & 1) * 2 + row / BAND;
            self.element.scale_blocks(line, self.count, of_a[lane] >> (8 * (selectors & 3)));
        }
        for (column, line) in b.chunks_mut(depth).enumerate() {
            let lane = column * QUAD + (selectors >> 5 & 3);
            self.element.scale_blocks(line, self.count, of_b[lane] >> (8 * (selectors >> 3 & 3)));
        }
    }
}
