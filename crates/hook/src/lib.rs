//! A library for `LD_PRELOAD` that lets another process look at a CUDA program's launches.
//!
//! The library decides nothing. At a launch it tells the process that listens at the socket which
//! [`SOCKET_VARIABLE`] names, answers its [`Request`]s, and goes on. Without a listener it only passes
//! calls through. Its source is in `preload/`.

mod protocol;

pub use protocol::*;

/// The bytes of the shared library.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
