//! An emulator that runs a cubin from its bytes, with no GPU.
//!
//! It models what instructions compute, not when: stall counts and scoreboards are the hazard
//! checker's business. Where hardware may do as it likes, the emulator does what is most likely to
//! expose a mistake: storage starts as garbage, the parts of a diverged warp take every freedom
//! that hardware has, and each buffer straddles a 4 GiB boundary.

mod block;
mod claims;
mod cluster;
mod device;
mod flights;
mod instructions;
mod lanes;
mod loader;
mod memory;
mod observer;
mod operands;
mod paths;
mod printf;
mod program;
mod rounding;
mod sanitizer;
mod system_calls;
mod tensor_map;
mod tensor_memory;
mod textures;
mod warp;

use std::{
    io::Write,
    time::{Duration, Instant},
};

use warpsmith_cubin::{Cubin, LineTables};
use warpsmith_isa::Target;
use warpsmith_runner::{Backend, Execution, Failure, Launch};

use cluster::Cluster;
use device::Device;
use loader::Loader;
use program::Program;
use sanitizer::Sanitizer;

pub use observer::{Memory, Observer, Stop};

/// The most clusters that run at once, unless a cooperative launch needs all of them to.
const MAX_RESIDENT_CLUSTERS: usize = 16;
/// The multiprocessors of an H100.
const MULTIPROCESSOR_COUNT: u32 = 132;

/// The emulator as a [`Backend`]. Making one costs nothing.
pub struct Emulator {
    /// The time after which a launch counts as hung.
    pub time_limit: Duration,
    /// Picks the garbage and the order of diverged lanes. Equal seeds give equal runs.
    pub seed: u64,
    /// Where to write a line for each instruction that a warp executes.
    pub trace: Option<Box<dyn Write>>,
    pub observer: Option<Observer>,
    /// The only blocks to run, each with its cluster, by their places in the grid with x counting
    /// fastest. A negative one counts from the end. A cooperative launch runs whole.
    pub blocks: Option<Vec<i64>>,
    /// Whether races, reads of uninitialized memory and misuse of barriers fail a launch. The
    /// cubin should have line tables: they name the lines, and say which shared accesses are strong.
    pub sanitize: bool,
    /// The warp instructions of all launches so far.
    pub executed: u64,
}

impl Default for Emulator {
    fn default() -> Self {
        Self {
            time_limit: Duration::from_secs(20),
            seed: 0,
            trace: None,
            observer: None,
            blocks: None,
            sanitize: false,
            executed: 0,
        }
    }
}

impl Backend for Emulator {
    fn execute(&mut self, launch: &Launch, cubin: &[u8]) -> Result<Execution, Failure> {
        let invalid = |error: warpsmith_cubin::ReadError| Failure::Invalid(error.to_string());
        let lines = if self.sanitize { LineTables::read(cubin) } else { Ok(Default::default()) };
        let (cubin, lines) = (Cubin::read(cubin).map_err(invalid)?, lines.map_err(invalid)?);
        let kernel = launch.kernel_in(&cubin)?;
        let target = Target::of(cubin.architecture)
            .ok_or_else(|| unmodelled(format!("code for {}", cubin.architecture)))?;
        let mut device = Device::new(launch, &cubin, kernel, target, self.seed)?;
        if self.blocks.is_some() {
            device.global.assume_written();
        }
        for step in &launch.steps {
            let code = device.begin(step, &cubin)?;
            let loader = Loader::new(&cubin, device.kernel)?;
            let program = Program::new(&code, target.generation, &loader, &lines);
            device.sanitizer = self.sanitize.then(|| Box::new(Sanitizer::new(code.len())));
            let outcome = self.run_grid(&program, &mut device);
            match &device.sanitizer {
                Some(sanitizer) => sanitizer.judge(outcome, &device.step, &program)?,
                None => outcome?,
            }
            device.global.allocations.iter_mut().for_each(|it| it.shadow.forget_accesses());
        }
        let mut execution = device.collect()?;
        execution.printed = device.printed;
        Ok(execution)
    }
}

impl Emulator {
    /// Gives each resident cluster a turn, round after round. One joins with every round, so
    /// that short ones run one after another and those that wait for each other still end.
    fn run_grid(&mut self, program: &Program, device: &mut Device) -> Result<(), Failure> {
        let start = Instant::now();
        let is_cooperative = device.step.is_cooperative;
        device.unstarted =
            device.chosen_clusters(self.blocks.as_deref().filter(|_| !is_cooperative));
        let mut resident = Vec::new();
        loop {
            if is_cooperative || resident.len() < MAX_RESIDENT_CLUSTERS {
                resident.extend(device.unstarted.next().map(|id| Cluster::new(id, device)));
            }
            if resident.is_empty() {
                return Ok(());
            }
            for cluster in &mut resident {
                if start.elapsed() > self.time_limit {
                    let (seconds, state) =
                        (self.time_limit.as_secs_f64(), cluster.describe(program));
                    return Err(Failure::Fault(format!("no result in {seconds} s: {state}")));
                }
                device.sanitizer.as_deref().map_or(Ok(()), Sanitizer::check_limits)?;
                cluster.take_turn(program, device, self)?;
            }
            resident.retain(|cluster| !cluster.is_finished());
        }
    }
}

fn unmodelled(what: impl std::fmt::Display) -> Failure {
    Failure::Unsupported(format!("the emulator does not model {what}"))
}

/// Why an instruction could not be executed.
#[derive(Clone, Debug)]
enum Trap {
    /// It names what the emulator lacks.
    Unmodelled(String),
    /// The code is wrong: for one lane, or for all that execute it.
    Fault { lane: Option<usize>, message: String },
}

impl Trap {
    fn fault(message: impl Into<String>) -> Self {
        Self::Fault { lane: None, message: message.into() }
    }

    /// The same, as a fault of asynchronous work that the current instruction waits for.
    fn of_awaited_work(self) -> Self {
        match self {
            Self::Fault { message, .. } => {
                Self::fault(format!("{message} by an asynchronous copy, awaited"))
            }
            unmodelled => unmodelled,
        }
    }

    fn in_lane(lane: usize, message: impl Into<String>) -> Self {
        Self::Fault { lane: Some(lane), message: message.into() }
    }
}

/// A cheap, seeded source of garbage and of arbitrary choices.
struct Noise(u64);

impl Noise {
    fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.0 >> 32) as u32
    }

    fn below(&mut self, bound: usize) -> usize {
        self.next() as usize % bound
    }

    /// Garbage that repeats, which is much cheaper than garbage that does not.
    fn bytes(&mut self, count: usize) -> Vec<u8> {
        const PERIOD: usize = 61;
        let pattern = [(); PERIOD].map(|()| self.next() as u8);
        let mut bytes = pattern.repeat(count.div_ceil(PERIOD));
        bytes.truncate(count);
        bytes
    }
}
