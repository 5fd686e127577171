//! Reading finished code: listing it, and finding its hazards.

use pyo3::prelude::*;
use warpsmith::Architecture;
use warpsmith_analysis::{hazard, write_listing};
use warpsmith_cubin::{FoundCubin, find_cubins};
use warpsmith_isa::{Columns, INSTRUCTION_SIZE};

use crate::CubinError;

pub fn unreadable(error: impl ToString) -> PyErr {
    CubinError::new_err(error.to_string())
}

/// Those of a cubin, a fatbin, a program or a library.
pub fn cubins(bytes: &[u8], architecture: Option<&str>) -> PyResult<Vec<FoundCubin>> {
    let architecture = architecture.map(str::parse::<Architecture>).transpose();
    find_cubins(bytes, architecture.map_err(unreadable)?).map_err(unreadable)
}

#[pyfunction]
pub fn disassemble(
    py: Python,
    bytes: &[u8],
    architecture: Option<&str>,
    kernel: Option<&str>,
    encoding: bool,
    control: bool,
) -> PyResult<String> {
    py.detach(|| {
        let mut cubins = cubins(bytes, architecture)?;
        if let Some(name) = kernel {
            cubins.iter_mut().for_each(|found| found.cubin.kernels.retain(|it| it.name == name));
            cubins.retain(|found| !found.cubin.kernels.is_empty());
            if cubins.is_empty() {
                return Err(unreadable(format_args!("there is no kernel named '{name}'")));
            }
        }
        let mut text = Vec::new();
        for FoundCubin { cubin, .. } in &cubins {
            if let Some(unknown) = write_listing(&mut text, cubin, Columns { encoding, control })? {
                return Err(unreadable(unknown));
            }
        }
        Ok(String::from_utf8_lossy(&text).into())
    })
}

/// The kernel, the address and the description of each hazard.
#[pyfunction]
pub fn check(
    py: Python,
    bytes: &[u8],
    architecture: Option<&str>,
) -> PyResult<Vec<(String, u32, String)>> {
    py.detach(|| {
        let mut hazards = Vec::new();
        for kernel in cubins(bytes, architecture)?.iter().flat_map(|it| &it.cubin.kernels) {
            let name = &kernel.name;
            let code = hazard::instructions(kernel)
                .map_err(|error| unreadable(format_args!("{name}: {error}")))?;
            hazards.extend(hazard::check(kernel, &code).iter().map(|hazard| {
                (
                    name.clone(),
                    hazard.at as u32 * INSTRUCTION_SIZE,
                    hazard.describe(&code).to_string(),
                )
            }));
        }
        Ok(hazards)
    })
}
