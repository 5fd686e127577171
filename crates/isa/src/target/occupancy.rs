//! How many blocks fit on a multiprocessor at once, and how many registers that leaves a thread.

use super::{Target, WARP_SIZE};

/// What one block takes from its multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockNeeds {
    pub threads: u32,
    /// The declared count of each thread.
    pub registers: u32,
    /// Static and dynamic together, without the reserved bytes.
    pub shared_bytes: u32,
}

/// What is resident on one multiprocessor. No blocks means that the launch fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupancy {
    pub blocks: u32,
    pub warps: u32,
    pub limiter: Limiter,
}

/// The resource that runs out first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Limiter {
    Warps,
    Blocks,
    Registers,
    #[strum(to_string = "shared memory")]
    SharedMemory,
    Barriers,
}

impl Target {
    /// How many such blocks are resident at once.
    pub fn occupancy(&self, block: BlockNeeds) -> Occupancy {
        let whole = &self.multiprocessor;
        let warps = warps_of(block.threads);
        let fits = block.threads <= self.limits.threads_per_block;
        let shared_steps =
            (block.shared_bytes.saturating_add(whole.shared_overhead)).div_ceil(whole.shared_step);
        let bounds = [
            (if fits { whole.warps / warps } else { 0 }, Limiter::Warps),
            (whole.blocks, Limiter::Blocks),
            (self.warps_with_registers(block.registers) / warps, Limiter::Registers),
            (whole.shared_bytes / whole.shared_step / shared_steps.max(1), Limiter::SharedMemory),
        ];
        let (blocks, limiter) = (bounds.into_iter())
            .fold(bounds[0], |least, bound| if bound.0 < least.0 { bound } else { least });
        Occupancy { blocks, warps: blocks * warps, limiter }
    }

    /// The same for a kernel that names `barriers`.
    pub fn occupancy_with_barriers(&self, block: BlockNeeds, barriers: u32) -> Occupancy {
        let plain = self.occupancy(block);
        match self.multiprocessor.barriers.map(|pool| pool / barriers.max(1)) {
            Some(blocks) if blocks < plain.blocks => Occupancy {
                blocks,
                warps: blocks * warps_of(block.threads),
                limiter: Limiter::Barriers,
            },
            _ => plain,
        }
    }

    /// How many warps are resident when each thread declares `registers`.
    pub fn warps_with_registers(&self, registers: u32) -> u32 {
        if registers > self.limits.max_registers {
            return 0;
        }
        let whole = &self.multiprocessor;
        let per_warp = registers.max(1).next_multiple_of(whole.register_step) * WARP_SIZE;
        let per_partition = whole.registers / whole.partitions / per_warp;
        (per_partition * whole.partitions).min(whole.warps)
    }

    /// The highest declared count at which `warps` are resident, or as many as can ever be.
    pub fn registers_for_warps(&self, warps: u32) -> u32 {
        let whole = &self.multiprocessor;
        let per_partition = warps.clamp(1, whole.warps).div_ceil(whole.partitions);
        let registers = whole.registers / whole.partitions / per_partition / WARP_SIZE;
        (registers - registers % whole.register_step).min(self.limits.max_registers)
    }

    /// The highest declared count at which `blocks` blocks of `threads` are resident. When that
    /// many never can be, the wish is ignored and the count is that for one block.
    pub fn registers_for_launch_bounds(&self, threads: u32, blocks: u32) -> u32 {
        let warps = warps_of(threads);
        self.registers_for_warps(if self.can_hold(threads, blocks) {
            warps * blocks
        } else {
            warps
        })
    }

    /// Whether a multiprocessor has the warps and the slots for `blocks` blocks of `threads`.
    pub fn can_hold(&self, threads: u32, blocks: u32) -> bool {
        let whole = &self.multiprocessor;
        (1..=whole.blocks.min(whole.warps / warps_of(threads))).contains(&blocks)
    }
}

fn warps_of(threads: u32) -> u32 {
    threads.div_ceil(WARP_SIZE).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generation::hopper::SM_90;

    #[test]
    fn the_scarcest_resource_limits_the_blocks() {
        let resident = |threads, registers, shared_bytes| {
            let occupancy = SM_90.occupancy(BlockNeeds { threads, registers, shared_bytes });
            (occupancy.blocks, occupancy.limiter)
        };
        assert_eq!(resident(256, 32, 0), (8, Limiter::Warps));
        assert_eq!(resident(32, 16, 0), (32, Limiter::Blocks));
        assert_eq!(resident(256, 33, 0), (6, Limiter::Registers));
        assert_eq!(resident(1024, 65, 0), (0, Limiter::Registers));
        assert_eq!(resident(128, 32, 48 * 1024), (4, Limiter::SharedMemory));
        assert_eq!(resident(128, 32, 227 * 1024), (1, Limiter::SharedMemory));
        assert_eq!(resident(128, 32, 227 * 1024 + 1), (0, Limiter::SharedMemory));
    }

    #[test]
    fn a_register_budget_is_the_last_count_that_keeps_its_warps() {
        for warps in 1..=64 {
            let registers = SM_90.registers_for_warps(warps);
            assert!(SM_90.warps_with_registers(registers) >= warps);
            assert!(SM_90.warps_with_registers(registers + 1) < warps);
        }
    }

    #[test]
    fn launch_bounds_set_the_budget() {
        assert_eq!(SM_90.registers_for_launch_bounds(384, 1), 168);
        assert_eq!(SM_90.registers_for_launch_bounds(256, 2), 128);
        assert_eq!(SM_90.registers_for_launch_bounds(128, 1), 255);
        assert_eq!(SM_90.registers_for_launch_bounds(1024, 3), 64);
    }
}
