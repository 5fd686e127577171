//! Works out what makes one side of a comparison the golden copy of the other.

use std::{
    error::Error,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use warpsmith_cubin::{Cubin, fatbin};
use warpsmith_isa::{Columns, Target};

use super::{
    DiffError,
    kernel::Resources,
    side::{
        CUBIN_EXTENSION, FATBIN_EXTENSION, LISTING_EXTENSION, Module, Side, files_by_module,
        is_listing,
    },
};
use crate::write_listing;

const HEADING: &str = "Resource usage:\n";

/// What is to happen to the goldens. All of it is known first, so that trouble changes nothing.
#[derive(Default)]
pub struct Blessing {
    pub writes: Vec<(PathBuf, Vec<u8>)>,
    /// The listings that an earlier blessing wrote, for modules that the build lacks.
    pub stale: Vec<PathBuf>,
    /// The other files for such modules, which may be anyone's.
    pub strangers: Vec<PathBuf>,
}

impl Blessing {
    /// `golden` need not exist. New goldens are listings, so that a review can read them.
    pub fn plan(golden: &Path, build: &Side) -> Result<Self, DiffError> {
        require_apart(golden, &build.path)?;
        let is_filled = build.is_folder && golden.exists();
        let mut old = if is_filled { files_by_module(golden)? } else { Default::default() };
        let mut blessing = Self::default();
        for (name, module) in &build.modules {
            let path = old.remove(name).unwrap_or_else(|| match build.is_folder {
                true => golden.join(format!("{name}.{LISTING_EXTENSION}")),
                false => golden.to_owned(),
            });
            require_apart(&path, &module.path)?;
            let bytes = contents(module, &path).map_err(|error| DiffError::file(&path, error))?;
            blessing.writes.push((path, bytes));
        }
        (blessing.stale, blessing.strangers) = old.into_values().partition(|it| was_blessed(it));
        Ok(blessing)
    }
}

/// Fails if one is the other or lies in it, once links are followed.
fn require_apart(golden: &Path, build: &Path) -> Result<(), DiffError> {
    let [one, other] =
        [golden, build].map(|path| resolve(path).map_err(|it| DiffError::file(path, it)));
    let (one, other) = (one?, other?);
    if one.starts_with(&other) || other.starts_with(&one) {
        let reason = format!("goldens must lie apart from the build, {}", build.display());
        return Err(DiffError::file(golden, reason));
    }
    Ok(())
}

/// Where a path leads, whose last parts need not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|it| it.exists()).unwrap_or(&path);
    Ok(existing.canonicalize()?.join(path.strip_prefix(existing).unwrap_or(&path)))
}

/// cuobjdump starts its listings differently.
fn was_blessed(path: &Path) -> bool {
    let has_heading = |text: &str| {
        let mut lines = text.lines();
        lines.next() == Some(HEADING.trim_end()) && lines.next() != Some(" Common:")
    };
    fs::read_to_string(path).is_ok_and(|text| has_heading(&text))
}

/// A golden keeps its form. Whatever else lies at `destination` is no golden, and stays.
fn contents(module: &Module, destination: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let old = if destination.exists() { fs::read(destination)? } else { Vec::new() };
    let extension = destination.extension().unwrap_or_default();
    let is_code = fatbin::holds_machine_code(&old);
    let is_golden = match is_code {
        true => {
            fatbin::images(&old).is_ok() && (!is_host_file(&old) || is_host_file(&module.bytes))
        }
        false => old.is_empty() || is_listing(&String::from_utf8_lossy(&old)),
    };
    if !is_golden {
        return Err("it is no golden of this module, so it is not replaced".into());
    }
    let wants_code = is_code || extension == CUBIN_EXTENSION || extension == FATBIN_EXTENSION;
    match (&module.cubins[..], wants_code) {
        ([], true) => Err("a cubin cannot be made from a listing".into()),
        (cubins @ [_, ..], false) => {
            Ok(cubins.iter().map(listing_with_resources).collect::<Result<Vec<_>, _>>()?.concat())
        }
        _ => Ok(module.bytes.clone()),
    }
}

/// Whether it is a program, an object or a library, which holds more than kernels.
fn is_host_file(bytes: &[u8]) -> bool {
    use goblin::elf::{Elf, header::EM_CUDA};
    bytes.starts_with(goblin::archive::MAGIC)
        || Elf::parse_header(bytes).is_ok_and(|header| header.e_machine != EM_CUDA)
}

/// The resources are written as `cuobjdump -res-usage` writes them.
fn listing_with_resources(cubin: &Cubin) -> Result<Vec<u8>, Box<dyn Error>> {
    let reserved = Target::of(cubin.architecture).map_or(0, |target| target.reserved_shared_bytes);
    let mut text = Vec::from(HEADING);
    for kernel in &cubin.kernels {
        let Resources { registers, stack_bytes, shared_bytes } = Resources::of(kernel);
        let shared = kernel.shared_size.map_or(0, |_| shared_bytes.saturating_add(reserved));
        writeln!(text, " Function {}:", kernel.name)?;
        writeln!(text, "  REG:{registers} STACK:{stack_bytes} SHARED:{shared}")?;
    }
    write_listing(&mut text, cubin, Columns { encoding: true, control: false })?;
    Ok(text)
}
