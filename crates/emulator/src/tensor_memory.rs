//! A block's tensor memory: its words, which columns are allocated, and the work queued on it.
//!
//! Each block has a multiprocessor, and so all the columns, to itself.

use std::collections::VecDeque;

use warpsmith_isa::tensor_memory::{COLUMN_SHIFT, COLUMNS, LANES};

use crate::{Noise, Trap, cluster::Job, device::Device, instructions::fresh_barrier, warp::Step};

const UNITS: u32 = COLUMNS >> COLUMN_SHIFT;

/// A word's place.
#[derive(Clone, Copy)]
pub struct Cell {
    pub lane: u32,
    pub column: u32,
}

impl Cell {
    pub fn at(address: u32) -> Self {
        Self { lane: address >> 16, column: address & 0xffff }
    }

    pub fn plus(self, lanes: usize, columns: usize) -> Self {
        Self { lane: self.lane + lanes as u32, column: self.column + columns as u32 }
    }
}

#[derive(Default)]
pub struct TensorMemory {
    /// By lanes. They are made at the first allocation.
    words: Vec<u32>,
    /// A bit for each unit of columns.
    pub allocated: u32,
    /// Products and copies, oldest first. They are done when a commit of them is waited for.
    queue: VecDeque<Job>,
    /// How many have left the queue.
    finished: usize,
}

impl TensorMemory {
    /// The first of the lowest `count` units that are free and aligned.
    pub fn find_free(&self, count: u32) -> Option<u32> {
        (0..UNITS).step_by(count as usize).find(|first| self.allocated & units(*first, count) == 0)
    }

    pub fn allocate(&mut self, first: u32, count: u32, noise: &mut Noise) {
        if self.words.is_empty() {
            self.words.resize_with((LANES * COLUMNS) as usize, || noise.next());
        }
        self.allocated |= units(first, count);
    }

    pub fn word(&mut self, Cell { lane, column }: Cell) -> Result<&mut u32, Trap> {
        if lane >= LANES || self.allocated.unbounded_shr(column >> COLUMN_SHIFT) & 1 == 0 {
            let place = format!("lane {lane}, column {column} of tensor memory");
            return Err(Trap::fault(format!("an access to {place}, which is not allocated")));
        }
        Ok(&mut self.words[(lane * COLUMNS + column) as usize])
    }

    pub fn start(&mut self, job: Job) {
        self.queue.push_back(job);
    }

    /// How many operations have been started so far.
    pub fn started(&self) -> usize {
        self.finished + self.queue.len()
    }
}

fn units(first: u32, count: u32) -> u32 {
    ((1 << count) - 1) << first
}

/// Does for a block's shared memory what the driver's code does before a kernel that allocates.
pub fn prepare_record(shared: &mut [u8], rank: usize, device: &Device) {
    let usage = device.kernel.tensor_memory;
    if !usage.allocates {
        return;
    }
    let layout = device.cuda_release.column_record();
    let record = &mut shared[device.target.system_shared_bytes as usize..];
    record[..layout.bytes(usage.is_pair()) as usize].fill(0);
    if usage.is_pair() {
        let barrier = fresh_barrier(1).to_le_bytes();
        record[layout.barrier as usize..][..barrier.len()].copy_from_slice(&barrier);
        record[layout.parity as usize] = rank.is_multiple_of(2).into();
    }
}

impl Step<'_, '_> {
    pub fn tensor_memory(&mut self, rank: u32) -> Result<&mut TensorMemory, Trap> {
        let memory = self.cluster.tensor_memories.get_mut(rank as usize);
        memory.ok_or_else(|| Trap::fault("the block has no peer in its cluster"))
    }

    /// The ranks of the blocks that an instruction works for: this one, or it and its peer.
    pub fn cta_group(&self, is_pair: bool) -> std::ops::RangeInclusive<u32> {
        let peer = u32::from(is_pair);
        self.block.rank & !peer..=self.block.rank | peer
    }

    /// Does a block's first `count` operations, but for those that are done.
    pub fn finish_tensor_operations(&mut self, rank: u32, count: usize) -> Result<(), Trap> {
        loop {
            let memory = self.tensor_memory(rank)?;
            let Some(job) = memory.queue.pop_front_if(|_| memory.finished < count) else {
                return Ok(());
            };
            memory.finished += 1;
            job(self)?;
        }
    }
}
