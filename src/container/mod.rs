//! The files that hold machine code.

mod cubin;
mod format;
mod image;
mod read;
mod records;
mod write;

pub use cubin::*;
pub use read::ReadError;
