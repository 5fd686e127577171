//! Reading the machine code that a companion command is given.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::Path,
};

use warpsmith_cubin::{DeviceCode, FoundCubin};
use warpsmith_hints::choose_kernels;

use super::files;
use crate::Architecture;

/// Which cubins of a fatbin, a program or a library a command works on.
#[derive(clap::Args)]
pub struct Selection {
    /// Of a fatbin, a program or a library, take only the cubins for this architecture
    #[arg(long = "arch", value_name = "sm_NN")]
    pub architecture: Option<Architecture>,
}

impl Selection {
    /// Says on standard error which of the file's code is left out.
    pub fn read(&self, path: &Path) -> Result<Vec<FoundCubin>, Box<dyn std::error::Error>> {
        let code = DeviceCode::read(&files::read(path)?, self.architecture)?;
        for image in &code.passed_over {
            writeln!(io::stderr(), "{}: passed over {image}", path.display())?;
        }
        Ok(code.cubins)
    }
}

/// Keeps the kernels that `wanted` names, wholly or in part, and the cubins that have any.
pub fn narrow(cubins: &mut Vec<FoundCubin>, wanted: Option<&str>) -> Result<(), String> {
    let Some(wanted) = wanted else { return Ok(()) };
    let names = cubins.iter().flat_map(|found| &found.cubin.kernels).map(|it| it.name.as_str());
    let chosen = BTreeSet::from_iter(choose_kernels(wanted, names)?.into_iter().map(String::from));
    cubins.retain_mut(|found| {
        found.cubin.kernels.retain(|kernel| chosen.contains(&kernel.name));
        !found.cubin.kernels.is_empty()
    });
    Ok(())
}
