//! A block of warps: their turns, their barriers, and the reports of what went wrong in them.

use std::fmt::Write as _;

use warpsmith_isa::{INSTRUCTION_SIZE, Register, RegisterFile};
use warpsmith_runner::{Failure, volume};

use crate::{
    Emulator, Trap, claims,
    cluster::Neighbourhood,
    device::Device,
    lanes::{ALL_LANES, LANE_COUNT, first_lane},
    paths::State,
    program::Program,
    sanitizer::BlockWatch,
    unmodelled,
    warp::{Step, Warp, thread_id},
};

/// A warp runs this many instructions in a row unless it waits, so that it can get far ahead of
/// the others where a barrier is missing.
const WARP_TURN: u32 = 4096;
/// A block's warps get turn after turn until they have run this many instructions together.
const BLOCK_TURN: u64 = 8192;
pub const BARRIER_COUNT: usize = 16;

/// What the warps of a block share.
pub struct Common {
    pub id: [u32; 3],
    /// Its number in its cluster.
    pub rank: u32,
    /// The registers that its warps have released, counted for one lane of each.
    pub spare_registers: u32,
    pub warpgroups: std::collections::BTreeMap<usize, super::flights::Warpgroup>,
    pub watch: BlockWatch,
}

/// A warp's arrival at a block barrier.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub barrier: usize,
    /// `None` for all the warps that have not exited.
    pub thread_count: Option<u32>,
    pub waits: bool,
    pub reduction: Option<Reduction>,
    /// The lanes whose predicate is true, and those that have one.
    pub votes: u32,
    pub voters: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Count,
    All,
    Any,
}

pub struct Block {
    common: Common,
    pub warps: Vec<Warp>,
    /// The warps that have been counted at each barrier.
    barriers: [Vec<(usize, Arrival)>; BARRIER_COUNT],
}

impl Block {
    pub fn new(id: [u32; 3], rank: u32, device: &mut Device) -> Self {
        let threads = volume(device.step.block) as usize;
        let mut watches = device.sanitizer.as_mut().map(|sanitizer| sanitizer.add_block(id));
        let warps = (0..threads.div_ceil(LANE_COUNT)).map(|index| {
            let live = ALL_LANES >> ((index + 1) * LANE_COUNT).saturating_sub(threads);
            Warp::new(index, live, watches.as_mut().and_then(Iterator::next), device)
        });
        Self {
            warps: warps.collect(),
            common: Common {
                id,
                rank,
                spare_registers: 0,
                warpgroups: Default::default(),
                watch: BlockWatch::default(),
            },
            barriers: Default::default(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.warps.iter().all(|warp| warp.paths.live == 0)
    }

    pub fn take_turn(
        &mut self,
        cluster: &mut Neighbourhood,
        program: &Program,
        device: &mut Device,
        emulator: &mut Emulator,
    ) -> Result<(), Failure> {
        let end = emulator.executed + BLOCK_TURN;
        while emulator.executed < end {
            let (before, first) = (emulator.executed, device.noise.below(self.warps.len()));
            for index in (first..self.warps.len()).chain(0..first) {
                let warp = &mut self.warps[index];
                run_warp(
                    &mut Step { lanes: 0, warp, block: &mut self.common, cluster, device },
                    program,
                    emulator,
                )?;
                self.count_arrival(index, program, device);
            }
            if self.is_finished() {
                break;
            } else if emulator.executed == before {
                return Err(Failure::Fault(format!("deadlock: {}", self.describe(program))));
            }
        }
        Ok(())
    }

    /// Counts a warp at the barrier that it has reached, and opens the barriers that are full.
    fn count_arrival(&mut self, index: usize, program: &Program, device: &mut Device) {
        let block_size = (self.warps.len() * LANE_COUNT) as u32;
        let warp = &mut self.warps[index];
        if let Some(arrival) = warp.arrival.take() {
            self.barriers[arrival.barrier].push((index, arrival));
            if let Some(sanitizer) = &mut device.sanitizer {
                let watch = &mut self.common.watch.barriers[arrival.barrier];
                sanitizer.arrive(watch, warp, arrival, block_size, program);
            }
        } else if warp.paths.live != 0 {
            return;
        }
        let live_warps = self.warps.iter().filter(|warp| warp.paths.live != 0).count();
        for (arrivals, watch) in self.barriers.iter_mut().zip(&mut self.common.watch.barriers) {
            let Some((_, last)) = arrivals.last() else { continue };
            let expected =
                last.thread_count.map_or(live_warps, |count| count as usize / LANE_COUNT);
            if arrivals.len() < expected {
                continue;
            }
            if let Some(sanitizer) = &mut device.sanitizer {
                sanitizer.open(watch, &mut self.warps);
            }
            let votes = arrivals.iter().map(|(_, arrival)| arrival.votes).sum::<u32>();
            let voters = arrivals.iter().map(|(_, arrival)| arrival.voters).sum::<u32>();
            for (index, arrival) in arrivals.drain(..).filter(|(_, arrival)| arrival.waits) {
                let warp = &mut self.warps[index];
                warp.is_at_barrier = false;
                warp.barrier_result = match arrival.reduction {
                    Some(Reduction::Count) => votes,
                    Some(Reduction::All) => (votes == voters).into(),
                    Some(Reduction::Any) => (votes > 0).into(),
                    None => warp.barrier_result,
                };
            }
        }
    }

    /// Says where the first few parts of warps are.
    pub fn describe(&self, program: &Program) -> String {
        const MOST_PARTS: usize = 8;
        let parts = self.warps.iter().flat_map(|warp| {
            let paths = warp.paths.parked.iter().chain([&warp.paths.running]);
            paths.filter(|path| path.lanes != 0).map(move |path| (warp, path))
        });
        let mut text = format!("in block {:?}", self.common.id);
        for (warp, path) in parts.take(MOST_PARTS) {
            let (verb, address) = match path.state {
                State::Ready if warp.is_at_barrier && path.lanes == warp.paths.running.lanes => {
                    ("wait", path.next - INSTRUCTION_SIZE)
                }
                State::Ready | State::Yielded => ("run", path.next),
                _ => ("wait", path.next - INSTRUCTION_SIZE),
            };
            let (lanes, index, place) = (path.lanes, warp.index, program.describe(address));
            let _ = write!(text, "\n     lanes {lanes:#010x} of warp {index} {verb} at {place}");
        }
        text
    }
}

/// Runs a warp until it must wait for others, yields, or has had its turn.
fn run_warp(step: &mut Step, program: &Program, emulator: &mut Emulator) -> Result<(), Failure> {
    step.warp.ends_turn = step.warp.is_at_barrier;
    for _ in 0..WARP_TURN {
        let paths = &mut step.warp.paths;
        if step.warp.ends_turn || paths.running.lanes == 0 && !paths.resume() {
            break;
        }
        let address = paths.running.next;
        paths.running.next = address.wrapping_add(INSTRUCTION_SIZE);
        step.lanes = paths.running.lanes;
        emulator.executed += 1;
        if let Some(observer) = &mut emulator.observer {
            crate::observer::observe(observer, step, address);
        }
        if emulator.sanitize {
            step.begin_watching(program, address);
        }
        let claims = step.device.step.claims.get((address / INSTRUCTION_SIZE) as usize);
        let outcome = claims
            .map_or(Ok(()), |&claims| claims::check(claims, step, program, address))
            .and_then(|()| program.execute(address, step));
        if emulator.sanitize {
            step.end_watching();
        }
        if let Some(trace) = &mut emulator.trace {
            let _ = writeln!(trace, "{}", trace_line(step, program, address));
        }
        outcome.map_err(|trap| report(trap, step, program, address))?;
        if step.warp.paths.live == 0 {
            let groups = &mut step.warp.bulk_groups;
            groups.ends.push(groups.jobs.len());
            step.finish_bulk_groups(0).map_err(|trap| report(trap, step, program, address))?;
        }
    }
    Ok(())
}

fn report(trap: Trap, step: &Step, program: &Program, address: u32) -> Failure {
    let place = program.describe(address);
    match trap {
        Trap::Unmodelled(what) => unmodelled(format!("{what}, at {place}")),
        Trap::Fault { lane, message } => {
            let lane = lane.unwrap_or(first_lane(step.lanes));
            let (thread, block) =
                (thread_id(step.warp.index, lane, step.device.step.block), step.block.id);
            Failure::Fault(format!("{message}, in thread {thread:?} of block {block:?} at {place}"))
        }
    }
}

/// An executed instruction, with what it left in the first of its lanes.
fn trace_line(step: &Step, program: &Program, address: u32) -> String {
    let (warp, lane) = (&step.warp, first_lane(step.lanes));
    let place = program.describe(address);
    let mut line = format!("{:?} w{} {:08x} {place:60}", step.block.id, warp.index, step.lanes);
    for result in program.decode(address).iter().flat_map(|instruction| &instruction.results) {
        for index in result.indices().filter(|_| step.lanes != 0) {
            let value = match result.file {
                RegisterFile::General => warp.general.get(index).map(|register| &register[lane]),
                RegisterFile::Uniform => warp.uniform.get(index),
                RegisterFile::Predicate => warp.predicates.get(index),
                RegisterFile::UniformPredicate => {
                    warp.predicates.get(super::warp::PREDICATE_COUNT + index)
                }
                RegisterFile::Barrier => warp.paths.barriers.get(index),
            };
            if let Some(value) = value {
                let _ = write!(line, " {}={value:#x}", Register::new(result.file, index as u8));
            }
        }
    }
    line.trim_end().into()
}
