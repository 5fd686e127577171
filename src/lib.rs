//! An open, optimizing PTX assembler.
//!
//! [`assemble`] turns a module into a cubin, and [`research`] lets a pass of one's own take part.
//! Reading, checking and running cubins is the work of other crates, which do not know this one.

// Some options and reports can be asked for only on the command line.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

pub mod asm;
#[cfg(feature = "cli")]
pub mod cli;
mod codegen;
mod diagnostic;
mod ir;
mod lower;
mod opt;
mod pipeline;
pub mod ptx;
mod report;
pub mod research;

pub use diagnostic::{Diagnostic, Diagnostics, Hint, Severity, Span};
pub use pipeline::{Assembled, Frame, FunctionReport, KernelReport, PassTimes, Report};
pub use pipeline::{DebugLevel, OptimizationLevel, Options, assemble};
pub use warpsmith_cubin::CudaRelease;
pub use warpsmith_isa::Architecture;
