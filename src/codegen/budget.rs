//! How many registers a kernel may use, and how many it should.
//!
//! The numbers here count the registers that values can live in. A kernel declares a few more.

use warpsmith_isa::{BlockNeeds, Target, WARP_SIZE};

use super::{Heuristics, Variation};
use crate::ir::Storage;

/// The registers that a schedule leaves unused, since aligned runs never pack perfectly.
const ALIGNMENT_SLACK: u32 = 2;
/// A larger budget leaves one more unused for each so many. The figure was tuned on the corpus.
const REGISTERS_PER_HOLE: u32 = 48;
/// The least room above a kernel's needs in which to hide latency.
const HEADROOM: u32 = 1;

/// What a kernel's directives and the command line say about its launches and its registers.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    /// The shape of a block, if only one is allowed.
    pub required_threads: Option<[u32; 3]>,
    pub max_threads: Option<u32>,
    pub min_blocks: Option<u32>,
    pub max_registers: Option<u32>,
    /// The limit of a kernel whose directives imply none.
    pub default_registers: Option<u32>,
}

pub struct RegisterPolicy<'t> {
    pub target: &'t Target,
    /// The declared count that must not be exceeded.
    pub limit: u32,
    /// The count that the kernel starts with, if `setmaxnreg` changes it. `limit` is the highest.
    pub entry_limit: Option<u32>,
    /// The block size, or two warps if it is unknown.
    threads: u32,
    shared_bytes: u32,
    /// Whether the stack pointer's register is taken.
    pub has_frame: bool,
    /// The registers that the kernel needs for its callees in any case.
    pub least: u32,
    pub heuristics: Heuristics,
    pub variation: Variation,
}

impl<'t> RegisterPolicy<'t> {
    pub fn new(target: &'t Target, bounds: Bounds, storage: &Storage) -> Self {
        let threads = bounds.max_threads.map(|it| it.min(target.limits.threads_per_block));
        let by_bounds = threads.map(|threads| {
            target.registers_for_launch_bounds(threads, bounds.min_blocks.unwrap_or(1))
        });
        // As in CUDA, a kernel's launch bounds replace the limit on the command line.
        let limit =
            bounds.max_registers.into_iter().chain(by_bounds).min().or(bounds.default_registers);
        let for_callee =
            storage.lowest_register_limit.filter(|_| storage.highest_register_limit.is_none());
        let limit = limit.into_iter().chain(for_callee).min();
        let clamp =
            |count: u32| count.clamp(target.limits.min_registers, target.limits.max_registers);
        let (limit, highest) = (clamp(limit.unwrap_or(u32::MAX)), storage.highest_register_limit);
        Self {
            target,
            limit: highest.map_or(limit, |highest| clamp(highest).max(limit)),
            entry_limit: highest.and(Some(limit)),
            threads: threads.unwrap_or(2 * WARP_SIZE),
            shared_bytes: threads.and(storage.shared_size).unwrap_or(0),
            has_frame: storage.has_frame(),
            least: 0,
            heuristics: Heuristics::default(),
            variation: Variation::default(),
        }
    }

    fn overhead(&self) -> u32 {
        self.target.limits.reserved_registers + u32::from(self.has_frame)
    }

    /// The most that the kernel may use.
    pub fn usable(&self) -> u32 {
        self.limit - self.overhead()
    }

    /// The least budget that leaves a schedule some room above the `needed` registers.
    pub fn budget(&self, needed: u32) -> u32 {
        self.least_budget(needed + HEADROOM)
    }

    /// The most that it can use without less occupancy than `needed` registers cost it anyway.
    pub fn least_budget(&self, needed: u32) -> u32 {
        if self.entry_limit.is_some() {
            return self.usable();
        }
        let warps = |registers| self.warps_declaring(registers);
        let least = (needed + self.overhead())
            .max(self.least + self.target.limits.reserved_registers)
            .min(self.limit);
        let step = self.target.multiprocessor.register_step;
        let steps = (least.next_multiple_of(step)..=self.limit.next_multiple_of(step))
            .step_by(step as usize);
        let most = steps
            .map(|count| count.min(self.limit))
            .take_while(|&count| warps(count) == warps(least))
            .last();
        most.unwrap_or(least) - self.overhead()
    }

    fn warps_declaring(&self, registers: u32) -> u32 {
        let needs =
            BlockNeeds { threads: self.threads, registers, shared_bytes: self.shared_bytes };
        self.target.occupancy(needs).warps
    }

    /// How many warps share a scheduler when the kernel uses `budget` registers.
    pub fn warps(&self, budget: u32) -> f64 {
        let partitions = self.target.multiprocessor.partitions;
        f64::from(self.warps_declaring(budget + self.overhead()).max(partitions))
            / f64::from(partitions)
    }

    /// The largest budget that lets more warps be resident than `budget` does.
    pub fn step_down(&self, budget: u32) -> Option<u32> {
        let (declared, step) = (budget + self.overhead(), self.target.multiprocessor.register_step);
        let counts = (1..declared.div_ceil(step)).rev().map(|steps| steps * step);
        let mut counts = counts.take_while(|&count| count >= self.least + self.overhead());
        let count =
            counts.find(|&count| self.warps_declaring(count) > self.warps_declaring(declared));
        count.filter(|_| self.entry_limit.is_none()).map(|count| count - self.overhead())
    }

    /// The pressure that a schedule may reach if its allocation is to stay within `budget`.
    pub fn schedulable(&self, budget: u32) -> u32 {
        budget - ALIGNMENT_SLACK - budget / REGISTERS_PER_HOLE
    }
}
