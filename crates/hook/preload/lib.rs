//! The preloaded library. It stands between a program and CUDA's driver, NVRTC and nvJitLink.
//!
//! All of it is a foreign boundary. Its exported functions have the contracts of NVIDIA's functions of
//! the same names.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod assembler;
mod driver;
mod images;
mod jit;
#[allow(dead_code, reason = "the assembler uses the rest")]
#[path = "../src/job.rs"]
mod job;
mod launches;
mod libraries;
mod lookup;
mod modules;
#[allow(dead_code, reason = "the listener uses the rest")]
#[path = "../src/protocol.rs"]
mod protocol;
mod service;

use std::{env, ffi::OsString, os::unix::net::UnixStream, sync::LazyLock};

static SOCKET: LazyLock<Option<OsString>> =
    LazyLock::new(|| env::var_os(protocol::SOCKET_VARIABLE));

/// Whether a listener wants to hear of launches.
fn is_watched() -> bool {
    SOCKET.is_some()
}

/// A connection to the listener, if there is one.
fn connect() -> Option<UnixStream> {
    UnixStream::connect(SOCKET.as_ref()?).ok()
}
