//! Reading the machine code that a companion command is given.

use std::path::Path;

use super::files;
use crate::Architecture;
use crate::container::{FoundCubin, find_cubins};

/// Which cubins of a fatbin, a program or a library a command works on.
#[derive(clap::Args)]
pub struct Selection {
    /// Of a fatbin, a program or a library, take only the cubins for this architecture
    #[arg(long = "arch", value_name = "sm_NN")]
    pub architecture: Option<Architecture>,
}

impl Selection {
    pub fn read(&self, path: &Path) -> Result<Vec<FoundCubin>, Box<dyn std::error::Error>> {
        Ok(find_cubins(&files::read(path)?, self.architecture)?)
    }
}
