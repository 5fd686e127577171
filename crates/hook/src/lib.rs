//! A library for `LD_PRELOAD` that stands between a program and CUDA's driver, NVRTC and nvJitLink.
//! Its source is in `preload/`. It has two uses, each turned on by a variable.
//!
//! With [`SOCKET_VARIABLE`], another process can look at the program's launches. At each, the library
//! tells the listener, answers its [`Request`]s, and goes on.
//!
//! With [`ASSEMBLER_VARIABLE`], the PTX that any of the three would assemble becomes a [`Job`] for
//! warpsmith, and they get the cubin in its place.

mod job;
mod protocol;

pub use job::*;
pub use protocol::*;

/// The bytes of the shared library.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
