//! Registers in flight: those that an asynchronous operation uses from its start until a wait.
//!
//! This is all that the allocator and the schedulers know of `wgmma`.

use std::ops::Range;

use warpsmith_isa::{Effect, Modifier, Modifiers, Opcode};

use crate::ir::{Function, Instruction};

/// Registers in flight start here, and accumulators at multiples of the alignment, as they do in
/// all of ptxas's code.
pub const FIRST_REGISTER: u32 = 24;
pub const ACCUMULATOR_ALIGNMENT: u32 = 4;

/// The words of a `wgmma`'s two descriptors, and of an `A` fragment that it has in registers.
const DESCRIPTOR_WORDS: usize = 4;
const FRAGMENT_WORDS: usize = 4;

/// The role of an instruction in the life of a `wgmma`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Orders earlier accesses to the registers before the operations that follow.
    Fence,
    /// Starts an operation, which writes its results some time later.
    Start,
    /// Closes a group of operations.
    Commit,
    /// Waits for groups to end.
    Wait,
}

impl Phase {
    fn new(opcode: Opcode, modifiers: Modifiers, has_results: impl Fn() -> bool) -> Option<Self> {
        match opcode {
            _ if opcode.row().effect != Effect::AsyncMma => None,
            Opcode::WARPGROUP if modifiers.contains(Modifier::ARRIVE) => Some(Self::Fence),
            Opcode::WARPGROUP => Some(Self::Wait),
            _ if has_results() => Some(Self::Start),
            Opcode::HGMMA => Some(Self::Commit),
            _ => None,
        }
    }

    pub fn of(instruction: &Instruction) -> Option<Self> {
        let machine = instruction.machine()?;
        Self::new(machine.opcode, machine.modifiers, || !instruction.results.is_empty())
    }

    pub fn of_code(instruction: &warpsmith_isa::Instruction) -> Option<Self> {
        Self::new(instruction.opcode, instruction.modifiers, || {
            instruction.writes().next().is_some()
        })
    }

    /// The positions of a `wgmma`'s descriptors. Any words before them are its `A` fragment.
    pub fn descriptor_positions(start: &Instruction) -> Range<usize> {
        let has_fragment = start.runs().nth(1).is_some_and(|run| run.len() > 1);
        let first = if has_fragment { FRAGMENT_WORDS } else { 0 };
        first..first + DESCRIPTOR_WORDS
    }

    /// Whether the instruction's results are separate words, each tied to an operand.
    pub fn only_renames(instruction: &Instruction) -> bool {
        matches!(Self::of(instruction), Some(Self::Fence | Self::Wait))
    }
}

pub fn has_flights(function: &Function) -> bool {
    function.layout().any(|(_, inst)| Phase::of(&function[inst]).is_some())
}
