//! The static cycle model: how long each loop of a kernel takes, and what holds it back.
//!
//! It starts from machine code, so it judges ptxas's cubins and ours alike. docs/internals/machine.md says
//! what it assumes and how far it is off.

mod demand;
mod regions;
mod scheduler;
mod text;
mod trips;
mod work;

use serde::Serialize;
use strum::VariantArray;
use warpsmith_cubin::Kernel;
use warpsmith_isa::{BlockNeeds, INSTRUCTION_SIZE, Instruction, Target, WARP_SIZE};

use demand::Demand;

pub use demand::Unit;
pub use text::Table;
pub use work::{Element, Work};

/// The multiprocessors of an H100 SXM and of an H200.
pub const USUAL_MULTIPROCESSORS: u32 = 132;
/// The block size that is assumed for a kernel which declares none.
pub const USUAL_THREADS: u32 = 256;
/// The cycles that a load from global memory is taken to need: between L2 and DRAM.
pub const USUAL_MEMORY_LATENCY: u32 = 400;
/// A unit that is busy for this share of the time is what limits a region.
const SATURATED: f64 = 0.85;

/// What the code alone does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Conditions {
    /// The warps that share one scheduler.
    pub warps: u32,
    /// How many of those belong to one block, and so meet at its barriers.
    pub warps_of_block: u32,
    pub memory_latency: u32,
}

impl Conditions {
    /// Those of a launch that fills the GPU with such blocks.
    pub fn of_full_launch(target: &Target, block: BlockNeeds) -> Self {
        let per_scheduler = |warps: u32| warps.div_ceil(target.multiprocessor.partitions).max(1);
        Self {
            warps: per_scheduler(target.occupancy(block).warps),
            warps_of_block: per_scheduler(block.threads.div_ceil(WARP_SIZE)),
            memory_latency: USUAL_MEMORY_LATENCY,
        }
    }
}

/// What a block of `kernel` needs. Without `threads`, its size is the declared or the usual one.
pub fn block_needs(kernel: &Kernel, threads: Option<u32>, dynamic_shared: u32) -> BlockNeeds {
    let declared = kernel.required_threads.or(kernel.max_threads);
    let declared = declared.map(|shape| shape.into_iter().fold(1, u32::saturating_mul));
    BlockNeeds {
        threads: threads.or(declared).unwrap_or(USUAL_THREADS),
        registers: kernel.register_count,
        shared_bytes: kernel.shared_size.unwrap_or(0).saturating_add(dynamic_shared),
    }
}

/// One trip round a loop, or once through the whole kernel.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    /// How many loops it is in, counting itself: 0 for the whole kernel.
    pub depth: u32,
    /// The addresses of its first and its last instruction.
    pub start: u32,
    pub end: u32,
    /// The instructions of the trip.
    pub instructions: u32,
    /// The cycles of its scheduler that one warp's trip takes up when all the warps make it.
    pub cycles: f64,
    /// The cycles of a warp that has the scheduler to itself.
    pub cycles_alone: f64,
    /// What the trip gets done, if that can be counted.
    pub work: Option<Work>,
    /// The trips that it makes each time that it is entered: counted, or else a guess.
    pub trips: u32,
    /// The part of the kernel's time that goes to it, without its inner loops, given those trips.
    pub share: f64,
    /// The saturated unit. There is none where the warps mostly wait for results.
    pub limiter: Option<Unit>,
    /// The cycles for which a trip keeps each unit busy, busiest first.
    pub units: Vec<UnitLoad>,
    /// The instructions of the trip in order, as a warp that is alone meets them.
    #[serde(skip)]
    pub steps: Vec<TimedStep>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct UnitLoad {
    pub unit: Unit,
    pub cycles: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct TimedStep {
    /// Its place in the kernel's code.
    pub index: usize,
    /// The cycles by which it issues later than the stall before it allows.
    pub delay: u32,
    /// How many registers it reads from its busier bank.
    pub bank_reads: u8,
}

impl Estimate {
    pub fn limiter_name(&self) -> &'static str {
        self.limiter.map_or("latency", Into::into)
    }

    /// The cycles for each element of its work.
    pub fn rate(&self) -> Option<(f64, Element)> {
        self.work.map(|work| (self.cycles / f64::from(work.count), work.element))
    }
}

/// The index of the loop that takes the most time, or of the whole kernel if it has no loop.
pub fn hottest(estimates: &[Estimate]) -> Option<usize> {
    let heat = |index: usize| (estimates[index].depth > 0, estimates[index].share);
    (0..estimates.len()).reduce(|best, next| if heat(next) > heat(best) { next } else { best })
}

/// The whole kernel first, with one trip of each loop, and then its loops in the order of the code.
pub fn estimate(kernel: &Kernel, code: &[Instruction], conditions: Conditions) -> Vec<Estimate> {
    let address = |index: usize| index as u32 * INSTRUCTION_SIZE;
    let estimate = |region: &regions::Region| {
        let demands = Demand::of_trip(code, &region.trip, conditions.memory_latency);
        let alone =
            scheduler::run(&demands, Conditions { warps: 1, ..conditions }, region.depth > 0);
        let units = unit_loads(&demands);
        let cycles = match conditions.warps {
            1 => alone.cycles,
            _ => scheduler::run(&demands, conditions, region.depth > 0).cycles,
        };
        // Queues can hide work for as long as the simulation lasts, but not for ever.
        let bound = f64::from(units[0].cycles);
        let steps = region.trip.iter().zip(&demands).zip(alone.delays);
        Estimate {
            depth: region.depth,
            start: address(region.trip[0]),
            end: address(region.trip[region.trip.len() - 1]),
            instructions: region.trip.len() as u32,
            cycles: cycles.max(bound),
            cycles_alone: alone.cycles.max(bound),
            work: Work::of(code, &region.trip),
            trips: if region.depth == 0 { 1 } else { trips::trips(code, &region.trip) },
            share: 0.0,
            limiter: (bound >= SATURATED * cycles).then_some(units[0].unit),
            steps: Vec::from_iter(steps.map(|((&index, demand), delay)| TimedStep {
                index,
                delay,
                bank_reads: demand.bank_reads[0].max(demand.bank_reads[1]),
            })),
            units,
        }
    };
    let regions = regions::find(kernel, code);
    let mut estimates = Vec::from_iter(regions.iter().map(estimate));
    share_out(&mut estimates, &regions, code.len());
    estimates
}

/// Gives each region its share of the time.
fn share_out(estimates: &mut [Estimate], regions: &[regions::Region], code_length: usize) {
    let mut outer_first = Vec::from_iter(0..regions.len());
    outer_first.sort_by_key(|&index| regions[index].depth);
    // Each instruction belongs to the innermost region whose trip has it.
    let (mut owners, mut runs) = (vec![None; code_length], vec![0.0; regions.len()]);
    for index in outer_first {
        let entries = owners[regions[index].trip[0]].map_or(1.0, |parent: usize| runs[parent]);
        runs[index] = entries * f64::from(estimates[index].trips);
        regions[index].trip.iter().for_each(|&instruction| owners[instruction] = Some(index));
    }
    for (index, estimate) in estimates.iter_mut().enumerate() {
        let own = regions[index].trip.iter().filter(|&&it| owners[it] == Some(index)).count();
        estimate.share =
            runs[index] * estimate.cycles * own as f64 / f64::from(estimate.instructions);
    }
    let total: f64 = estimates.iter().map(|estimate| estimate.share).sum();
    estimates.iter_mut().for_each(|estimate| estimate.share /= total.max(f64::MIN_POSITIVE));
}

fn unit_loads(demands: &[Demand]) -> Vec<UnitLoad> {
    let sum = |share: &dyn Fn(&Demand) -> u32| demands.iter().map(share).sum::<u32>();
    let load = |unit| match unit {
        Unit::Issue => sum(&|demand| demand.busy(unit).max(1)),
        Unit::Banks => {
            let bank = |index: usize| sum(&|demand| demand.bank_reads[index].into());
            bank(0).max(bank(1))
        }
        // Single precision can go to the multiplier too, and the two share that work evenly.
        Unit::Float => (sum(&|it| it.busy(unit)) + sum(&|it| it.busy(Unit::Multiply))) / 2,
        _ => sum(&|demand| demand.busy(unit)),
    };
    let loads = Unit::VARIANTS.iter().map(|&unit| UnitLoad { unit, cycles: load(unit) });
    let mut loads = Vec::from_iter(loads.filter(|load| load.cycles > 0));
    loads.sort_by_key(|load| std::cmp::Reverse(load.cycles));
    loads
}
