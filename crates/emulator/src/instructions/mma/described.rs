//! The matrices in shared memory that descriptors name.

use std::ops::Range;

use super::fragment::{Element, PADDED_BITS};
use crate::{
    Trap,
    flights::{CHUNK_SIZE, Chunk},
    instructions::matrix::spread,
    memory::{Space, in_cluster, with_rank},
    warp::Step,
};

/// The lines of a core matrix, each of which is one chunk.
const CORE: usize = 8;

/// A factor, as rows of `A` or columns of `B`, which are both called lines here.
#[derive(Clone, Copy)]
pub struct Described {
    pub element: Element,
    pub depth: usize,
    /// Whether a chunk runs across the lines, and not along one.
    pub is_transposed: bool,
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    /// The rank of the block that has the matrix, unless that is the one which runs.
    block: Option<u32>,
    start: usize,
    leading_offset: usize,
    stride_offset: usize,
    /// The row of 128 bytes at which the swizzle's pattern starts.
    base_row: usize,
    /// The chunks that lie side by side. Without a swizzle, it is one.
    width: usize,
}

impl Descriptor {
    pub fn new(bits: u64) -> Self {
        let bytes = |start: u32| (bits >> start & 0x3fff) as usize * CHUNK_SIZE;
        Self {
            block: None,
            start: bytes(0),
            leading_offset: bytes(16),
            stride_offset: bytes(32),
            base_row: (bits >> 49 & 7) as usize,
            width: [1, 8, 4, 2][(bits >> 62) as usize],
        }
    }

    /// The descriptors of `tcgen05` have more modes.
    pub fn of_tensor_cores(bits: u64) -> Result<Self, Trap> {
        match [bits >> 61 & 1, bits >> 52 & 1] {
            [0, 0] => Ok(Self::new(bits)),
            [0, _] => Err(Trap::Unmodelled("a leading dimension that is an address".into())),
            _ => Err(Trap::Unmodelled("a swizzle of 32 bytes at a time".into())),
        }
    }

    pub fn in_block(self, rank: u32) -> Self {
        Self { block: Some(rank), ..self }
    }

    /// The address and the contents of a chunk.
    pub fn load(
        &self,
        step: &mut Step,
        row: usize,
        chunk: usize,
        is_transposed: bool,
    ) -> Result<(u32, u128), Trap> {
        let address = self.address(row, chunk, is_transposed);
        let (space, place) = match self.block {
            Some(rank) => (Space::Generic, in_cluster(with_rank(address, rank))),
            None => (Space::Shared, address.into()),
        };
        Ok((address, step.load(space, 0, place, CHUNK_SIZE)?))
    }

    /// The address of chunk number `chunk` of a row of memory.
    fn address(&self, row: usize, chunk: usize, is_transposed: bool) -> u32 {
        let (next_core, next_chunks) = match is_transposed && self.width == 1 {
            true => (self.leading_offset, self.stride_offset),
            false => (self.stride_offset, self.leading_offset),
        };
        let within = (row % CORE * self.width + chunk % self.width) * CHUNK_SIZE;
        let plain = self.start + row / CORE * next_core + chunk / self.width * next_chunks + within;
        (plain ^ ((plain / 128).wrapping_sub(self.base_row) % self.width * CHUNK_SIZE)) as u32
    }
}

impl Described {
    /// The elements of some `lines`, one after another. What it `reads` is noted.
    pub fn gather(
        self,
        step: &mut Step,
        descriptor: Descriptor,
        lines: Range<usize>,
        reads: &mut Vec<Chunk>,
    ) -> Result<Vec<f64>, Trap> {
        let bits = self.element.bits();
        let per_chunk = 8 * CHUNK_SIZE / bits;
        let (rows, along) = match self.is_transposed {
            true => (0..self.depth, lines.clone()),
            false => (lines.clone(), 0..self.depth),
        };
        let mut matrix = vec![0.0; lines.len() * self.depth];
        for (row, first) in
            rows.flat_map(|row| along.clone().step_by(per_chunk).map(move |it| (row, it)))
        {
            let (address, mut contents) =
                descriptor.load(step, row, first / per_chunk, self.is_transposed)?;
            reads.push(Chunk { address, contents });
            if let Element::Padded(format) = self.element {
                contents =
                    spread(contents, format.bits() as usize) << (PADDED_BITS - format.bits());
            }
            for index in 0..per_chunk.min(along.end - first) {
                let (line, place) =
                    if self.is_transposed { (first + index, row) } else { (row, first + index) };
                matrix[(line - lines.start) * self.depth + place] =
                    self.element.decode((contents >> (index * bits)) as u64);
            }
        }
        Ok(matrix)
    }
}
