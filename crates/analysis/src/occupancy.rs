//! How many blocks are resident, and what it would take to have one more.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use warpsmith_cubin::Kernel;
use warpsmith_hints::counted;
use warpsmith_isa::{BlockNeeds, Occupancy, Target};

use crate::cycles::block_needs;

/// The launch that occupancy and cycles are worked out for.
#[derive(Clone, Copy, Debug, Default)]
pub struct AssumedLaunch {
    pub threads: Option<u32>,
    pub dynamic_shared: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct OccupancyReport {
    pub block_size: u32,
    /// Whether neither the kernel nor the user gave the block size.
    pub is_assumed: bool,
    /// Static and dynamic together.
    pub shared_bytes: u32,
    pub blocks: u32,
    pub warps: u32,
    pub max_warps: u32,
    pub limiter: String,
    /// There is none where only another block size would help.
    pub next_step: Option<NextStep>,
    /// The resident warps for each register count up to the first of a pair, with the rest as it is.
    pub warps_by_registers: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct NextStep {
    pub blocks: u32,
    pub warps: u32,
    pub registers_less: u32,
    pub shared_bytes_less: u32,
}

impl OccupancyReport {
    pub fn new(target: &Target, kernel: &Kernel, launch: AssumedLaunch) -> Self {
        let block = block_needs(kernel, launch.threads, launch.dynamic_shared);
        let resident = |block| target.occupancy_with_barriers(block, kernel.barrier_count.into());
        let Occupancy { blocks, warps, limiter } = resident(block);
        let counts = Vec::from_iter(1..=target.limits.max_registers);
        let warps_with = |registers| resident(BlockNeeds { registers, ..block }).warps;
        let steps = counts.chunk_by(|&one, &next| warps_with(one) == warps_with(next));
        Self {
            block_size: block.threads,
            is_assumed: launch.threads.is_none()
                && kernel.required_threads.or(kernel.max_threads).is_none(),
            shared_bytes: block.shared_bytes,
            blocks,
            warps,
            max_warps: target.multiprocessor.warps,
            limiter: limiter.to_string(),
            next_step: next_step(target, block, &resident),
            warps_by_registers: steps
                .map(|step| (step[step.len() - 1], warps_with(step[0])))
                .collect(),
        }
    }

    /// The share of the most warps that can be resident.
    pub fn percent(&self, warps: u32) -> f64 {
        100.0 * f64::from(warps) / f64::from(self.max_warps)
    }
}

impl Display for OccupancyReport {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self { blocks, block_size, warps, max_warps, limiter, .. } = self;
        let assumed = if self.is_assumed { " (assumed; see --block-size)" } else { "" };
        write!(
            out,
            "{} of {block_size} threads{assumed} on each multiprocessor: {warps} of {max_warps} warps, {:.0}%. Limited by {limiter}.",
            counted(*blocks as usize, "block"),
            self.percent(*warps)
        )?;
        let Some(step) = self.next_step else { return Ok(()) };
        let savings = [(step.registers_less, "register"), (step.shared_bytes_less, "shared byte")];
        let savings = savings.into_iter().filter(|saving| saving.0 > 0);
        let savings = Vec::from_iter(savings.map(|(count, what)| counted(count as usize, what)));
        let (blocks, percent) = (counted(step.blocks as usize, "block"), self.percent(step.warps));
        write!(out, " {} less would fit {blocks} ({percent:.0}%).", savings.join(" and "))
    }
}

fn next_step(
    target: &Target,
    block: BlockNeeds,
    resident: &dyn Fn(BlockNeeds) -> Occupancy,
) -> Option<NextStep> {
    let gains = |needs| resident(needs).blocks > resident(block).blocks;
    let registers = (1..=block.registers.min(target.limits.max_registers)).rev();
    let registers = registers
        .into_iter()
        .find(|&registers| gains(BlockNeeds { registers, shared_bytes: 0, ..block }))?;
    let step = target.multiprocessor.shared_step;
    let sizes = (0..=block.shared_bytes.min(target.limits.shared_bytes) / step)
        .rev()
        .map(|steps| steps * step);
    let mut smaller = std::iter::once(block.shared_bytes)
        .chain(sizes)
        .map(|shared_bytes| BlockNeeds { registers, shared_bytes, ..block });
    let needs = smaller.find(|&needs| gains(needs))?;
    let Occupancy { blocks, warps, .. } = resident(needs);
    Some(NextStep {
        blocks,
        warps,
        registers_less: block.registers - registers,
        shared_bytes_less: block.shared_bytes - needs.shared_bytes,
    })
}
