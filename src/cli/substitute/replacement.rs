//! `exec --replace`: puts edited kernels in the place of those that a command assembles.
//!
//! `exec` leaves each kernel as a cubin of its own in a folder. A run of the assembler that uses
//! one leaves the code that it replaced beside it.

use std::{
    borrow::Cow,
    env,
    error::Error,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_hints::{lasting_name, readable};

use crate::cli::{
    files,
    input::{Selection, narrow},
};

const VARIABLE: &str = "WARPSMITH_REPLACEMENTS";
const ORIGINAL_EXTENSION: &str = "original";

pub struct Replacements {
    folder: TempDir,
    /// What to call each, in the order of their files' numbers.
    titles: Vec<String>,
}

impl Replacements {
    /// Each of the `choices` is `FILE`, for all its kernels, or `NAME=FILE`.
    pub fn begin(choices: &[String], command: &mut Command) -> Result<Self, Box<dyn Error>> {
        let mut replacements = Self { folder: tempfile::tempdir()?, titles: Vec::new() };
        for choice in choices {
            let named = choice.split_once('=').filter(|_| !Path::new(choice).exists());
            let (name, path) = named.map_or((None, &**choice), |(name, path)| (Some(name), path));
            replacements.add(name, path.as_ref()).map_err(|error| format!("{path}: {error}"))?;
        }
        command.env(VARIABLE, replacements.folder.path());
        Ok(replacements)
    }

    fn add(&mut self, name: Option<&str>, path: &Path) -> Result<(), Box<dyn Error>> {
        let mut cubins = Selection { architecture: None }.read(path)?;
        narrow(&mut cubins, name)?;
        for mut cubin in cubins.into_iter().map(|found| found.cubin) {
            if cubin.is_relocatable || cubin.kernels.iter().any(|kernel| kernel.is_function) {
                return Err(
                    "only the kernels of a whole, optimized program can replace others".into()
                );
            }
            for kernel in std::mem::take(&mut cubin.kernels) {
                let title = format!("{} for {}", readable(&kernel.name), cubin.architecture);
                if self.titles.contains(&title) {
                    return Err(format!("{title} already has a replacement").into());
                }
                let alone = Cubin { kernels: vec![kernel], ..cubin.clone() };
                fs::write(numbered(self.folder.path(), self.titles.len()), alone.write())?;
                self.titles.push(title);
            }
        }
        Ok(())
    }

    /// Says what became of each, and whether all were used.
    pub fn finish(self, program: &str) -> bool {
        let mut are_used = true;
        for (number, title) in self.titles.iter().enumerate() {
            let original = numbered(self.folder.path(), number).with_extension(ORIGINAL_EXTENSION);
            are_used &= original.exists();
            _ = match original.exists() {
                true => writeln!(io::stderr(), "{program}: replaced {title}"),
                false => writeln!(
                    io::stderr(),
                    "{program}: did not replace {title}: the command did not assemble it"
                ),
            };
        }
        are_used
    }
}

fn numbered(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("{number}.cubin"))
}

/// The cubin with the replacements of the `exec` that this process runs under, if it has any.
pub fn apply(assembled: &[u8]) -> Result<Cow<'_, [u8]>, Box<dyn Error>> {
    let Some(folder) = env::var_os(VARIABLE) else { return Ok(assembled.into()) };
    let (mut cubin, mut is_changed) = (Cubin::read(assembled)?, false);
    for path in (0..).map(|number| numbered(folder.as_ref(), number)).take_while(|it| it.exists()) {
        let donor = Cubin::read(&fs::read(&path)?)?;
        let name = &donor.kernels[0].name;
        let is_meant = |kernel: &Kernel| lasting_name(&kernel.name) == lasting_name(name);
        let index = cubin.kernels.iter().position(is_meant);
        let Some(index) = index.filter(|_| donor.architecture == cubin.architecture) else {
            continue;
        };
        let refuse = |reason: &dyn std::fmt::Display| {
            format!("Kernel '{}' cannot be replaced: {reason}", readable(name))
        };
        let original = cubin.replace_kernel(index, &donor).map_err(|reason| refuse(&reason))?;
        if !is_only_original(&path.with_extension(ORIGINAL_EXTENSION), &original)? {
            return Err(refuse(&"the command assembles different kernels of this name").into());
        }
        is_changed = true;
    }
    Ok(if is_changed { cubin.write().into() } else { assembled.into() })
}

/// An autotuner's variants share their name, and one replacement cannot stand for them all.
fn is_only_original(record: &Path, original: &Kernel) -> io::Result<bool> {
    let code = Vec::from_iter(original.code.iter().flat_map(|word| word.to_le_bytes()));
    match files::draft_beside(record, &code, 0o600)?.persist_noclobber(record) {
        Ok(()) => Ok(true),
        Err(_) => Ok(fs::read(record)? == code),
    }
}
