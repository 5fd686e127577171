//! Reading the machine code that a companion command is given.

use std::{
    io::{self, Write},
    path::Path,
};

use warpsmith_cubin::{DeviceCode, FoundCubin};

use super::files;
use crate::{Architecture, ptx::hints};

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

/// The complaint about a `name` that no kernel of the cubins has.
pub fn no_such_kernel(name: &str, cubins: &[FoundCubin]) -> String {
    let names = cubins.iter().flat_map(|found| &found.cubin.kernels).map(|it| it.name.as_str());
    format!("there is no kernel named '{name}'; {}", hints::for_kernel(name, names))
}
