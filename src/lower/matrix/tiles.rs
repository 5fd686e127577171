//! `wmma`: fragments that are those of one or two `mma`s, and their loads and stores.
//!
//! A result with 8 rows and 32 columns is computed as its transpose.

use warpsmith_isa::{Adjust, Modifier as M, Opcode, WARP_SIZE};

use super::{Fragment, aligned, warp::Mma};
use crate::{
    ir::{Binary, Build, Operand, Sign, Type},
    lower::{Lowering, Outcome, Refusal, memory::Place},
    ptx::{self, Modifier, Shape, Space},
};

/// The lines of a tile. Each is in four neighbouring lanes.
const BAND: u32 = 8;
/// The bits that a warp holds in one register of each lane.
const WARP_WORD_BITS: usize = (WARP_SIZE * u32::BITS) as usize;

/// A matrix as tiles of eight lines, in each of which a lane holds one run of elements.
#[derive(Clone, Copy)]
struct Tiling {
    bits: u32,
    lines: u32,
    length: u32,
    run: u32,
    /// How many tiles of one `mma` fragment lie across the lines.
    bands: u32,
    /// Whether the lines are the matrix's rows.
    has_rows: bool,
}

impl Tiling {
    fn new(matrix: Modifier, shape: Shape, ty: ptx::Type) -> Self {
        let ([m, n, k], bits) = ([shape.m, shape.n, shape.k].map(u32::from), ty.bits());
        let (is_transposed, run) = (n > m, (32 / bits).max(1));
        let (lines, length, run, is_left, has_rows) = match matrix {
            Modifier::A => (m, k, run, !is_transposed, true),
            Modifier::B => (n, k, run, is_transposed, false),
            _ => (m.max(n), m.min(n), 2, true, !is_transposed),
        };
        let bands = if is_left { (lines / BAND).min(2) } else { 1 };
        Self { bits, lines, length, run, bands, has_rows }
    }

    /// The first line of each tile, and its first place along the lines.
    fn origins(&self) -> Vec<[u32; 2]> {
        let (steps, width) = (self.length / (4 * self.run), 4 * self.run);
        let origin = |tile: u32| {
            let band = tile / (self.bands * steps) * self.bands + tile % self.bands;
            [BAND * band, tile / self.bands % steps * width]
        };
        (0..self.lines / BAND * steps).map(origin).collect()
    }
}

/// A matrix in memory.
struct Stored {
    tiling: Tiling,
    place: Place,
    /// In bytes.
    stride: Operand,
    /// Whether the elements of a line are neighbours.
    is_contiguous: bool,
}

impl Stored {
    /// A tile of halves is moved as it lies in memory, and transposed in registers.
    fn is_transposed(&self) -> bool {
        !self.is_contiguous && self.tiling.bits == 16
    }

    /// The bytes of one access.
    fn size(&self) -> u32 {
        let Tiling { bits, run, .. } = self.tiling;
        if self.is_contiguous || self.is_transposed() { run * bits / 8 } else { bits / 8 }
    }
}

impl Lowering<'_> {
    pub fn tiled_matrix(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        self.begin_aligned();
        self.placement.storage.uses_wmma = true;
        let shape = instruction.shape.ok_or(Refusal::Unsupported)?;
        let action = self.take_any(&[Load, Store, Mma]);
        let Some(matrix) = self.take_any(&[A, B, C, D]) else {
            return self.multiply_tiles(instruction, shape);
        };
        let (ty, operands) = (instruction.types[0], &instruction.operands);
        let is_store = action == Some(Store);
        let (address, data) =
            if is_store { (&operands[0], &operands[1]) } else { (&operands[1], &operands[0]) };
        let tiling = Tiling::new(matrix, shape, ty);
        let is_contiguous = self.take_layouts()[0] == tiling.has_rows;
        let stride = match operands.get(2) {
            Some(stride) => self.read(stride, ptx::Type::U32)?,
            None => Operand::word(if is_contiguous { tiling.length } else { tiling.lines }),
        };
        let stride = match ty.bits() {
            bits @ 8.. => self.binary_with(Binary::Multiply, stride, (bits / 8).into()),
            bits => self.masked(stride, (8 / bits).ilog2().into(), u64::MAX),
        };
        let stored = Stored { tiling, place: self.place(address)?, stride, is_contiguous };
        if is_store {
            let words = self.read_fragment(data, ty)?;
            self.store_tiles(&stored, words);
            return Ok(());
        }
        let words = match (stored.place.space, stored.size()) {
            (Some(Space::Shared), 4) if is_contiguous || stored.is_transposed() => {
                self.load_shared_tiles(&stored)
            }
            _ => self.load_tiles(&stored),
        };
        self.write_fragment(data, ty, &words)
    }

    fn multiply_tiles(&mut self, instruction: &ptx::Instruction, shape: Shape) -> Outcome {
        use ptx::Type::F16;
        let ([sum, left, right, addend], [d, a, b, c]) =
            match (&instruction.types[..], &instruction.operands[..]) {
                (&[sum, addend], [d, a, b, c]) => ([sum, F16, F16, addend], [d, a, b, c]),
                (&[sum, left, right, addend], [d, a, b, c]) => {
                    ([sum, left, right, addend], [d, a, b, c])
                }
                _ => return Err(Refusal::Unsupported),
            };
        // The loads have undone the layouts.
        self.take_layouts();
        let (mut a, mut b) = (self.read_fragment(a, left)?, self.read_fragment(b, right)?);
        if shape.n > shape.m {
            std::mem::swap(&mut a, &mut b);
        }
        let [lines, length] = [shape.m.max(shape.n), shape.m.min(shape.n)];
        let mma = Mma {
            rows: lines.min(16),
            depth: shape.k,
            factors: [left, right],
            sum: if sum == addend { sum } else { ptx::Type::F32 },
            manner: self.take_manner(),
            sparsity: None,
        };
        let c = self.read_fragment(c, addend)?;
        let c = if addend == mma.sum { c } else { self.widen_halves(&c) };
        let words_for =
            |lines: u16| usize::from(lines * shape.k) * left.bits() as usize / WARP_WORD_BITS;
        let lefts = a.chunks(words_for(mma.rows)).take((lines / mma.rows).into());
        let rights = b.chunks(words_for(8)).take((length / 8).into());
        let pairs: Vec<_> = lefts.flat_map(|a| rights.clone().map(move |b| (a, b))).collect();
        let mut words = Fragment::new();
        for (&(a, b), c) in pairs.iter().zip(c.chunks(c.len() / pairs.len())) {
            words.extend(self.multiply(mma, [a, b, c])?);
        }
        if sum != mma.sum {
            words = self.narrow_singles(&words);
        }
        self.write_fragment(d, sum, &words)
    }

    fn widen_halves(&mut self, words: &[Operand]) -> Fragment {
        let halves = words
            .iter()
            .flat_map(|word| [Adjust::H0_H0, Adjust::H1_H1].map(|it| word.adjusted(it)));
        halves.map(|half| self.widen_half(half)).collect()
    }

    /// The place of a line of memory and a byte in it, each given for this lane and then fixed.
    fn place_in(&mut self, stored: &Stored, own: [Operand; 2], [line, byte]: [u32; 2]) -> Place {
        let mut address = stored.place.address;
        for (line, byte) in [(own[0], own[1]), (Operand::word(line), Operand::word(byte))] {
            let start = match address.ty {
                Type::Wide => {
                    self.binary(Binary::MultiplyWide(Sign::Unsigned), line, stored.stride)
                }
                _ => self.binary(Binary::Multiply, line, stored.stride),
            };
            let (start, byte) =
                (self.add(address, start), self.resize(byte, address.ty, Sign::Unsigned));
            address = self.add(start, byte);
        }
        Place { address, ..stored.place }
    }

    /// The places of this lane's accesses, in the order of its registers.
    fn tile_places(&mut self, stored: &Stored) -> Vec<Place> {
        let (Tiling { bits, run, .. }, lane) = (stored.tiling, self.lane_number());
        let (line, member) = (self.masked(lane, 2, 7), self.masked(lane, 0, 3));
        let mut scaled =
            |word, factor: u32| self.binary_with(Binary::Multiply, word, factor.into());
        let (own, count) = match stored.is_contiguous || stored.is_transposed() {
            true => ([line, scaled(member, stored.size())], 1),
            false => ([scaled(member, run), scaled(line, stored.size())], run),
        };
        let starts = stored.tiling.origins().into_iter().flat_map(|[line, along]| {
            (0..count).map(move |element| match stored.is_contiguous {
                true => [line, along * bits / 8],
                false => [along + element, line * bits / 8],
            })
        });
        starts.map(|start| self.place_in(stored, own, start)).collect()
    }

    fn transpose_if_needed(&mut self, stored: &Stored, words: Fragment) -> Fragment {
        let machine = aligned(Opcode::MOVM, [M::_16, M::MT88]);
        let transpose = |word| self.value(machine, Type::Word, &[word]);
        if stored.is_transposed() { words.into_iter().map(transpose).collect() } else { words }
    }

    fn load_tiles(&mut self, stored: &Stored) -> Fragment {
        let load = stored.place.load(stored.size(), false);
        let types = vec![Type::Word; stored.size().div_ceil(4) as usize];
        let mut words = Fragment::new();
        for (place, index) in self.tile_places(stored).into_iter().zip(0..) {
            let address = self.address_operands(place);
            let loaded = self.emit(load.into(), &types, &address);
            match (index * stored.size() % 4, words.last_mut()) {
                (byte @ 1.., Some(word)) => *word = self.insert_bytes(*word, loaded[0], byte, 1),
                _ => words.extend(loaded),
            }
        }
        self.transpose_if_needed(stored, words)
    }

    /// Loads up to four tiles at a time, with each lane naming one line of one of them.
    fn load_shared_tiles(&mut self, stored: &Stored) -> Fragment {
        let in_memory = |[line, along]: [u32; 2]| match stored.is_contiguous {
            true => [line, along * stored.tiling.bits / 8],
            false => [along, line * 2],
        };
        let starts: Vec<[u32; 2]> = stored.tiling.origins().into_iter().map(in_memory).collect();
        let lane = self.lane_number();
        let mut own = [self.masked(lane, 0, 7), Operand::ZERO];
        for (tile, bit) in [(1, 3), (2, 4)].into_iter().filter(|step| step.0 < starts.len()) {
            let is_beyond = self.masked(lane, bit, 1);
            for (own, step) in own.iter_mut().zip(starts[tile]) {
                let distance = self.binary_with(Binary::Multiply, is_beyond, step.into());
                *own = self.add(*own, distance);
            }
        }
        let mut words = Fragment::new();
        for tiles in starts.chunks(4) {
            let layout = if stored.is_contiguous { M::M88 } else { M::MT88 };
            let count = [None, Some(M::_2), Some(M::_4)][tiles.len() / 2];
            let load = aligned(Opcode::LDSM, [M::_16, layout].into_iter().chain(count));
            let place = self.place_in(stored, own, tiles[0]);
            let address = self.address_operands(place);
            words.extend(self.emit(load.into(), &[Type::Word; 4][..tiles.len()], &address));
        }
        words
    }

    fn store_tiles(&mut self, stored: &Stored, words: Fragment) {
        let (store, words) =
            (stored.place.store(stored.size()), self.transpose_if_needed(stored, words));
        let pieces = words.chunks(stored.size() as usize / 4);
        for (place, piece) in self.tile_places(stored).into_iter().zip(pieces) {
            let mut operands = self.address_operands(place);
            operands.extend(Operand::run(piece.iter().copied()));
            self.emit(store.into(), &[], &operands);
        }
    }
}
