//! A module's way from text to cubin.
//!
//! [`assemble`] checks the module and compiles its kernels side by side. For each, [`link`] lowers
//! it, sends it and its callees through the [`passes`], and lays them out as one section.

mod assemble;
mod directives;
mod dwarf;
mod link;
mod options;
mod output;
pub mod overrides;
mod passes;
mod source_map;
mod threads;
mod times;
mod tools_patch;
mod trace;

pub use assemble::assemble;
pub use options::{DebugLevel, OptimizationLevel, Options};
pub use output::{Assembled, Frame, FunctionReport, KernelReport, Report};
pub use passes::{AddedPass, EditedIr, Pass, Position, run_pass, run_passes};
pub use times::PassTimes;
pub use trace::{Fusion, Snapshot, Trace};
