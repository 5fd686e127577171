//! `warpsmith._native`: what the Python package needs from Rust, in plain values.
//!
//! The package's own modules give those their names and types. `_native.pyi` declares all of this.

mod arguments;
mod assembly;
mod code;
mod device;
mod tensor;

use pyo3::{import_exception, prelude::*};

import_exception!(warpsmith, CubinError);
import_exception!(warpsmith, Error);
import_exception!(warpsmith, LaunchError);

#[pymodule]
mod _native {
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    use super::{
        assembly::{Assembly, assemble},
        code::{check, disassemble},
        device::{Gpu, emulate, serve},
    };
}
