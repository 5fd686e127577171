//! An open, optimizing PTX assembler.

mod assemble;
mod buckets;
mod codegen;
mod compilation;
mod diagnostic;
mod directives;
mod graph;
mod ir;
mod link;
mod lower;
mod opt;
mod optional;
mod options;
mod overrides;
mod pipeline;
mod placement;
pub mod research;
mod source_map;
mod tools_patch;

// The stages are public for the `warpsmith` binary and the developers' tools. They are not part
// of the stable interface and change without notice.
#[doc(hidden)]
pub mod asm;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod container;
#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod ptx;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod runner;
#[doc(hidden)]
pub mod sass;
#[doc(hidden)]
pub mod target;

pub use assemble::assemble;
pub use diagnostic::{Diagnostic, Diagnostics, Hint, Severity, Span};
pub use options::{DebugLevel, OptimizationLevel, Options};
pub use report::{Assembled, Frame, FunctionReport, KernelReport, PassTimes, Report};
pub use target::{Architecture, CudaRelease};
