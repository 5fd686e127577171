//! Runs kernels and checks their results, on the GPU or on the emulator.
//!
//! A [`Launch`] says what to run, on which data, and what must come out. It is read from a
//! [`LaunchFile`] or built in memory, and [`Launch::run`] takes it to a [`Backend`]: the GPU
//! here, or the emulator, which is a crate of its own.

#[cfg(feature = "gpu")]
pub mod capture;
mod difference;
mod element;
mod file;
#[cfg(feature = "gpu")]
mod gpu;
mod launch;
mod path;
#[cfg(feature = "gpu")]
pub mod tuner;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use difference::Difference;
pub use element::{ElementType, Number, Tolerance};
pub use file::{LaunchFile, Store, npy};
#[cfg(feature = "gpu")]
pub use gpu::{Gpu, Standings, driver_release};
pub use launch::{
    Addressing, Argument, Buffer, Handles, Launch, Layout, Pointer, Relocation, Role, Sampling,
    Step, TensorMap, Texture, volume,
};
pub use path::{DeviceFacts, LaunchPath, Phases};

/// Something that executes kernels.
pub trait Backend {
    /// Runs `launch` once on fresh buffers, and makes sure that its inputs have not changed.
    /// Outputs are returned, not compared: [`Launch::run`] does both.
    fn execute(&mut self, launch: &Launch, cubin: &[u8]) -> Result<Execution, Failure>;
}

/// What a launch left behind.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Execution {
    /// The contents of each output buffer, by name.
    pub outputs: BTreeMap<String, ByteBuf>,
    /// The time of the kernels, for a launch that is [timed](Launch::is_timed).
    pub microseconds: Option<f64>,
    /// What the kernel printed on the emulator. On the GPU, the driver prints it.
    pub printed: String,
    /// Where the time went, on the GPU.
    pub phases: Phases,
    /// What the driver says, about a launch that is [explained](Launch::is_explained).
    pub device: Option<DeviceFacts>,
}

/// Why a launch did not give the right results.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Failure {
    /// The back end cannot run anything on this machine.
    #[error("{0}")]
    Unavailable(String),
    /// The launch is malformed, or does not fit its kernel.
    #[error("{0}")]
    Invalid(String),
    /// The kernel needs something that the back end does not model.
    #[error("{0}")]
    Unsupported(String),
    /// The kernel was refused, faulted, hung, or wrote where it must not.
    #[error("{0}")]
    Fault(String),
    #[error("{buffer}: {difference}")]
    Wrong { buffer: String, difference: String },
}
