//! Warpgroup products between their start and the wait for them.
//!
//! A product is computed as it starts, but hardware may take until the wait. So it is a fault if
//! anything could tell the difference: an instruction that touches the product's registers before
//! then, or a change to the shared memory that it reads.

use std::ops::BitOrAssign;

use warpsmith_isa::{Instruction, Register, RegisterFile, timing::Class};

use crate::{Trap, memory::Space, sanitizer::Unit, warp::Step};

/// The warps of a warpgroup.
pub const WARPGROUP_SIZE: usize = 4;
/// The bytes of shared memory that a product reads together.
pub const CHUNK_SIZE: usize = 16;

pub struct Chunk {
    pub address: u32,
    pub contents: u128,
}

/// General registers, a bit each.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Registers([u128; 2]);

impl Registers {
    fn of(runs: impl Iterator<Item = Register>) -> Self {
        let mut set = Self::default();
        let indices =
            runs.filter(|run| run.file == RegisterFile::General).flat_map(Register::indices);
        indices.for_each(|index| set.0[index / 128 % 2] |= 1 << (index % 128));
        set
    }

    fn first_in_common(self, other: Self) -> Option<Register> {
        let half = (0..2).find(|&half| self.0[half] & other.0[half] != 0)?;
        let index = 128 * half as u32 + (self.0[half] & other.0[half]).trailing_zeros();
        Some(Register::new(RegisterFile::General, index as u8))
    }
}

/// What an instruction reads and writes.
#[derive(Clone, Copy, Default)]
pub struct Touches {
    reads: Registers,
    writes: Registers,
    is_product: bool,
}

impl Touches {
    pub fn of(instruction: &Instruction) -> Self {
        let is_product = instruction.class() == Class::MatrixAsync;
        let is_addend = |run: &Register| is_product && instruction.results.contains(run);
        Self {
            reads: Registers::of(instruction.reads().filter(|run| !is_addend(run))),
            writes: Registers::of(instruction.writes()),
            is_product,
        }
    }

    /// A register that both touch and one writes. Products update one accumulator in their order.
    fn clash(&self, later: &Self) -> Option<Register> {
        let accumulates = later.is_product && self.writes == later.writes;
        (self.writes.first_in_common(later.reads))
            .or(self.reads.first_in_common(later.writes))
            .or(self.writes.first_in_common(later.writes).filter(|_| !accumulates))
    }
}

impl BitOrAssign for Touches {
    fn bitor_assign(&mut self, other: Self) {
        for half in 0..2 {
            self.reads.0[half] |= other.reads.0[half];
            self.writes.0[half] |= other.writes.0[half];
        }
    }
}

/// The products that one warp has not waited for.
#[derive(Default)]
pub struct Flights {
    /// With the numbers of their groups.
    products: Vec<(u64, Touches)>,
    all: Touches,
}

impl Flights {
    #[inline(always)]
    pub fn admit(&self, touches: &Touches) -> Result<(), Trap> {
        if self.products.is_empty() || self.all.clash(touches).is_none() {
            return Ok(());
        }
        match self.products.iter().find_map(|(_, product)| product.clash(touches)) {
            Some(register) => Err(Trap::fault(format!("{register} is in flight in a product"))),
            None => Ok(()),
        }
    }
}

/// What the four warps share. When one has waited for a group, all have done with its memory.
#[derive(Default)]
pub struct Warpgroup {
    /// How many groups each warp has closed.
    closed: [u64; WARPGROUP_SIZE],
    reads: Vec<(u64, Vec<Chunk>)>,
}

impl Step<'_, '_> {
    fn warpgroup(&mut self) -> &mut Warpgroup {
        self.block.warpgroups.entry(self.warp.index / WARPGROUP_SIZE).or_default()
    }

    pub fn start_product(&mut self, touches: Touches, reads: Vec<Chunk>, commits: bool) {
        let (member, warpgroup) = (self.warp.index % WARPGROUP_SIZE, self.warpgroup());
        let group = warpgroup.closed[member];
        warpgroup.closed[member] += u64::from(commits);
        warpgroup.reads.push((group, reads));
        self.warp.flights.products.push((group, touches));
        self.warp.flights.all |= touches;
    }

    /// Retires all but the `pending` newest groups, once the other warps have started them too.
    pub fn wait_for_products(&mut self, pending: u32) -> Result<(), Trap> {
        let (member, warpgroup) = (self.warp.index % WARPGROUP_SIZE, self.warpgroup());
        let end = warpgroup.closed[member].saturating_sub(pending.into());
        if warpgroup.closed.iter().any(|&closed| closed < end) {
            self.warp.stall();
            return Ok(());
        }
        let finished = Vec::from_iter(warpgroup.reads.extract_if(.., |(group, _)| *group < end));
        for Chunk { address, contents } in finished.into_iter().flat_map(|(_, reads)| reads) {
            let now =
                self.unobserved(|step| step.load(Space::Shared, 0, address.into(), CHUNK_SIZE));
            if now? != contents {
                let message = format!("shared memory at {address:#x} changed under a product");
                return Err(Trap::fault(message));
            }
        }
        self.await_unit(Unit::Warpgroup(self.warp.index / WARPGROUP_SIZE));
        let flights = &mut self.warp.flights;
        flights.products.retain(|&(group, _)| group >= end);
        flights.all = Touches::default();
        flights.products.iter().for_each(|&(_, touches)| flights.all |= touches);
        Ok(())
    }
}
