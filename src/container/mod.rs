//! The files that hold machine code.

mod cubin;

pub use cubin::*;
