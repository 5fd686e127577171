//! A module's way from text to cubin.

mod assemble;
mod compilation;
mod directives;
mod link;
pub mod optional;
mod options;
pub mod overrides;
mod passes;
mod placement;
mod source_map;
mod tools_patch;

pub use assemble::assemble;
pub use compilation::CompiledUnit;
pub use options::{DebugLevel, OptimizationLevel, Options};
