//! Finds, without running it, where machine code breaks a rule that the hardware does not enforce.
//!
//! It shares only the timing table with the scheduler, and judges ptxas's code and ours alike.
//! docs/internals/machine.md lists the rules and what they assume.

mod access;
mod flow;
mod order;
mod pending;
mod single;
mod solve;

use std::fmt;

use warpsmith_cubin::Kernel;
use warpsmith_isa::{
    DecodeError, INSTRUCTION_SIZE, Instruction, Register, Scoreboard,
    timing::{Class, Dependence},
};

pub use access::{Access, Role, are_exclusive};
pub use flow::Graph;

/// One broken rule. Instructions are named by their indices in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hazard {
    pub at: usize,
    /// The earlier instruction that it conflicts with.
    pub earlier: Option<usize>,
    pub fault: Fault,
}

/// What is wrong with the instruction of a [`Hazard`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{register} is {dependence}: the gap is {gap} and must be {needed} cycles")]
    ShortGap { register: Register, dependence: Dependence, gap: u8, needed: u8 },
    #[error("{register} is {dependence}: {release}")]
    NoWait { register: Register, dependence: Dependence, release: Release },
    #[error("it issues too soon: the gap is {gap} and must be {needed} cycles")]
    ShortStall { gap: u8, needed: u8 },
    #[error("it waits on SB{} one cycle after that is set, and so misses it", .0.0)]
    EarlyWait(Scoreboard),
    #[error("it could overtake the earlier instruction: a wait on SB{} is missing", .0.0)]
    Overtakes(Scoreboard),
    #[error("{register} is still in use at the edge of a collective: {release}")]
    PendingInCollective { register: Register, release: Release },
    #[error("a stall of {0} needs the yield flag")]
    StallWithoutYield(u8),
    #[error("a reuse flag is set together with the yield flag")]
    ReuseWithYield,
    #[error("a move into a convergence barrier never releases a write scoreboard")]
    UnreleasedScoreboard,
    #[error("reuse flag {0} belongs to no general register")]
    ReuseOfNothing(u8),
    #[error("{0} comes from the reuse cache but has been overwritten")]
    StaleReuse(Register),
    #[error("a run of {} registers starts at {register}, not at a multiple of {alignment}", register.count)]
    Misaligned { register: Register, alignment: u8 },
    #[error("{register} needs a register count of {needed}, but the kernel has {declared}")]
    BeyondCount { register: Register, needed: u32, declared: u32 },
    #[error("the run from {0} goes past the last register")]
    BeyondFile(Register),
    #[error("the adder cannot negate both of its first two sources")]
    TwoNegations,
    #[error("control can leave the kernel's code")]
    LeavesCode,
}

/// The wait that would have retired an access of variable latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Release {
    #[error("a wait on SB{} is missing", .0.0)]
    Scoreboard(Scoreboard),
    #[error("a wait for the warpgroup is missing")]
    Warpgroup,
    #[error("nothing that could be waited on covers the earlier instruction")]
    Nothing,
}

/// Decodes the code of `kernel`.
pub fn instructions(kernel: &Kernel) -> Result<Vec<Instruction>, DecodeError> {
    let addresses = (0..).step_by(INSTRUCTION_SIZE as usize);
    kernel
        .code
        .iter()
        .zip(addresses)
        .map(|(&word, address)| kernel.generation.decode(word, address))
        .collect()
}

/// The hazards of `code`, which stands for the code of `kernel`, in the order of the code.
/// Instructions that control cannot reach are not judged.
pub fn check(kernel: &Kernel, code: &[Instruction]) -> Vec<Hazard> {
    let steps: Vec<_> = code.iter().map(Step::new).collect();
    let graph = flow::Graph::new(kernel, code);
    let rules = single::Rules::new(kernel, code);
    let mut hazards = Vec::new();
    for (block, state) in graph.blocks.iter().zip(solve::entry_states(&graph, &steps)) {
        let Some(mut state) = state else { continue };
        for index in block.instructions.clone() {
            rules.check(index, &mut hazards);
            state.advance(&steps, index, Some(&mut hazards));
        }
    }
    // One message for each pair of instructions is enough.
    hazards.sort_by_key(|hazard| (hazard.at, hazard.earlier));
    hazards.dedup_by(|one, other| one.earlier.is_some() && one.pair() == other.pair());
    hazards
}

impl Hazard {
    fn pair(&self) -> (usize, Option<usize>) {
        (self.at, self.earlier)
    }

    /// The fault, and below it the instructions that it is about.
    pub fn describe(&self, code: &[Instruction]) -> impl fmt::Display {
        let address = |index: usize| index * INSTRUCTION_SIZE as usize;
        fmt::from_fn(move |out| {
            write!(out, "at {:#06x}, {}", address(self.at), self.fault)?;
            for index in self.earlier.into_iter().chain([self.at]) {
                write!(out, "\n    /*{:04x}*/ {}", address(index), code[index])?;
            }
            Ok(())
        })
    }
}

/// An instruction, with what the dataflow asks about it again and again.
struct Step<'a> {
    instruction: &'a Instruction,
    class: Class,
    accesses: smallvec::SmallVec<[Access; 6]>,
}

impl<'a> Step<'a> {
    fn new(instruction: &'a Instruction) -> Self {
        let class = instruction.class();
        Self { instruction, class, accesses: Access::all_of(instruction) }
    }
}
