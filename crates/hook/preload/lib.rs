//! The preloaded library. It stands between a program and the CUDA driver, and changes no result.
//!
//! All of it is a foreign boundary. Its exported functions have the contracts of the driver's
//! functions of the same names, and hand their arguments on as they came.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

mod assembler;
mod driver;
mod launches;
mod lookup;
mod modules;
#[allow(dead_code, reason = "the listener uses the rest")]
#[path = "../src/protocol.rs"]
mod protocol;
mod service;

use std::{env, os::unix::net::UnixStream};

/// A connection to the listener, if there is one.
fn connect() -> Option<UnixStream> {
    UnixStream::connect(env::var_os(protocol::SOCKET_VARIABLE)?).ok()
}
