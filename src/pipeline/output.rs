//! What the assembler gives back: the cubin, and figures about it.

use std::time::Duration;

use warpsmith_isa::Claims;

use super::{PassTimes, Trace};
use crate::Diagnostic;

/// A module that assembled.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Assembled {
    /// The ELF image that the CUDA driver loads.
    pub cubin: Vec<u8>,
    /// Warnings and notes, in source order.
    pub warnings: Vec<Diagnostic>,
    /// The resources that the code uses, and the time that it took to make.
    pub report: Report,
    /// The listings that [`Options::print_after`](crate::Options::print_after) asked for.
    pub listings: String,
}

/// Figures about one module.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The bytes of its variables in global memory.
    pub global_bytes: u64,
    /// Its kernels, in source order.
    pub kernels: Vec<KernelReport>,
    /// The functions that a relocatable module compiles apart from any kernel.
    pub functions: Vec<FunctionReport>,
    /// The time that each pass took.
    pub pass_times: PassTimes,
}

/// Figures about one kernel.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KernelReport {
    /// Its name in the PTX.
    pub name: String,
    /// The registers that each thread needs.
    pub registers: u32,
    /// The named barriers that each block needs.
    pub barriers: u32,
    /// Its own use of the stack.
    pub frame: Frame,
    /// The bytes of stack that it needs together with its callees.
    pub cumulative_stack_bytes: u32,
    /// The bytes of its static shared variables.
    pub shared_bytes: u32,
    /// The time from its PTX to its machine code.
    pub compile_time: Duration,
    /// The functions that it calls and that were not inlined.
    pub functions: Vec<FunctionReport>,
    /// The names of all that is in its section: itself, its callees and built-in routines.
    pub(crate) units: Vec<String>,
    /// Its own and then those of its callees, if they were asked for.
    pub(crate) traces: Vec<Trace>,
    /// What its code relies on at each instruction.
    pub(crate) claims: Vec<Claims>,
}

/// Figures about a function that a kernel calls.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FunctionReport {
    /// Its name in the PTX.
    pub name: String,
    /// Its use of the stack.
    pub frame: Frame,
}

/// How one kernel or function uses the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The size of the frame: local variables and spill slots.
    pub bytes: u32,
    /// The bytes that its spill instructions write, each instruction counted once.
    pub spill_store_bytes: u32,
    /// The bytes that its reload instructions read, each instruction counted once.
    pub spill_load_bytes: u32,
}

impl Report {
    /// Each kernel's name, and what its code relies on at each instruction. The emulator can assert it.
    pub fn claims(&self) -> impl Iterator<Item = (&str, &[Claims])> {
        self.kernels.iter().map(|kernel| (&*kernel.name, &*kernel.claims))
    }
}

impl KernelReport {
    /// The kernel's frame and then those of its functions, each with its owner's name.
    pub fn frames(&self) -> impl Iterator<Item = (&str, Frame)> {
        let functions = self.functions.iter().map(|function| (&*function.name, function.frame));
        std::iter::once((&*self.name, self.frame)).chain(functions)
    }
}
