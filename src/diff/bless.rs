//! Makes one side of a comparison the golden copy of the other.

use std::error::Error;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::DiffError;
use super::kernel::Resources;
use super::side::{CUBIN_EXTENSION, FATBIN_EXTENSION, LISTING_EXTENSION, Module, Side};
use crate::container::{Cubin, fatbin::holds_machine_code};
use crate::report::write_listing;
use crate::sass::Columns;
use crate::target::Target;

/// Rewrites `golden`, which need not exist, to match `build`, and says how many files it wrote.
///
/// New goldens are listings, so that a review can read them. In a folder, the goldens of modules
/// that `build` lacks are deleted.
pub fn bless(golden: &Path, build: &Side) -> Result<usize, DiffError> {
    let old =
        if build.is_folder && golden.exists() { Side::read(golden)? } else { Side::default() };
    let destination = |name: &str| match old.modules.get(name) {
        Some(module) => module.path.clone(),
        None if build.is_folder => golden.join(format!("{name}.{LISTING_EXTENSION}")),
        None => golden.to_owned(),
    };
    // Everything is prepared first, so that trouble leaves the goldens as they were.
    let files = (build.modules.iter())
        .map(|(name, module)| {
            let path = destination(name);
            let bytes = contents(module, &path).map_err(|error| DiffError::file(&path, error))?;
            Ok((path, bytes))
        })
        .collect::<Result<Vec<(PathBuf, Vec<u8>)>, DiffError>>()?;
    for (path, bytes) in &files {
        replace(path, bytes).map_err(|error| DiffError::file(path, error))?;
    }
    for (_, stale) in old.modules.iter().filter(|(name, _)| !build.modules.contains_key(*name)) {
        fs::remove_file(&stale.path).map_err(|error| DiffError::file(&stale.path, error))?;
    }
    Ok(files.len())
}

fn contents(module: &Module, destination: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let extension = destination.extension().unwrap_or_default();
    let wants_code = extension == CUBIN_EXTENSION
        || extension == FATBIN_EXTENSION
        || fs::read(destination).is_ok_and(|old| holds_machine_code(&old));
    match (&module.cubins[..], wants_code) {
        ([], true) => Err("a cubin cannot be made from a listing".into()),
        (cubins @ [_, ..], false) => {
            Ok(cubins.iter().map(listing_with_resources).collect::<Result<Vec<_>, _>>()?.concat())
        }
        _ => Ok(module.bytes.clone()),
    }
}

/// The resources are written as `cuobjdump -res-usage` writes them.
fn listing_with_resources(cubin: &Cubin) -> Result<Vec<u8>, Box<dyn Error>> {
    let reserved = Target::of(cubin.architecture).map_or(0, |target| target.reserved_shared_bytes);
    let mut text = b"Resource usage:\n".to_vec();
    for kernel in &cubin.kernels {
        let Resources { registers, stack_bytes, shared_bytes } = Resources::of(kernel);
        let shared = kernel.shared_size.map_or(0, |_| shared_bytes.saturating_add(reserved));
        writeln!(text, " Function {}:", kernel.name)?;
        writeln!(text, "  REG:{registers} STACK:{stack_bytes} SHARED:{shared}")?;
    }
    write_listing(&mut text, cubin, Columns { encoding: true, control: false })?;
    Ok(text)
}

/// Never leaves half a file.
fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    let draft = staging.path().join("draft");
    fs::write(&draft, bytes)?;
    fs::rename(draft, path)
}
