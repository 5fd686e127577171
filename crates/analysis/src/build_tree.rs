//! Finds the device code below a folder: in a build tree, or in one of Triton's caches.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use warpsmith_cubin::fatbin::{self, FatbinError};
use warpsmith_isa::WARP_SIZE;

pub const CUBIN_EXTENSION: &str = "cubin";
pub const FATBIN_EXTENSION: &str = "fatbin";

/// A folder or a file that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {error}", path.display())]
pub struct Unreadable {
    pub path: PathBuf,
    pub error: io::Error,
}

/// The cubins and fatbins below `root`, the objects, libraries and programs that hold any, and the
/// files with the `other` extensions, in the order of their paths.
pub fn device_files(root: &Path, other: &[&str]) -> Result<Vec<PathBuf>, Unreadable> {
    let extensions = [&[CUBIN_EXTENSION, FATBIN_EXTENSION], other].concat();
    let real_root = root.canonicalize().map_err(|error| Unreadable { path: root.into(), error })?;
    // Such as the other names of a shared library.
    let is_alias = |path: &Path| {
        path.is_symlink() && path.canonicalize().is_ok_and(|it| it.starts_with(&real_root))
    };
    let (mut files, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        let trouble = |error| Unreadable { path: folder.clone(), error };
        for entry in fs::read_dir(&folder).map_err(trouble)? {
            let entry = entry.map_err(trouble)?;
            let path = entry.path();
            // Links to folders are not followed, since they may form a loop.
            if entry.file_type().map_err(trouble)?.is_dir() {
                folders.push(path);
            } else if has_extension(&path, &extensions) {
                files.push(path);
            } else if path.is_file() && !is_alias(&path) {
                let holds = holds_device_code(&path);
                if holds.map_err(|error| Unreadable { path: path.clone(), error })? {
                    files.push(path);
                }
            }
        }
    }
    files.sort();
    Ok(files)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|it| own == *it))
}

/// A damaged file counts, so that whoever reads it says so.
fn holds_device_code(path: &Path) -> io::Result<bool> {
    const MAGIC_BYTES: u64 = 8;
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    (&mut file).take(MAGIC_BYTES).read_to_end(&mut bytes)?;
    if !fatbin::holds_machine_code(&bytes) {
        return Ok(false);
    }
    file.read_to_end(&mut bytes)?;
    Ok(!matches!(fatbin::images(&bytes), Err(FatbinError::NoDeviceCode)))
}

/// Whether a folder is named as Triton names that of a compilation: by a hash, which changes with
/// the source's line numbers and with the tools.
pub fn is_cache_entry(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().as_encoded_bytes();
    match name.len() {
        32 | 64 => name.iter().all(u8::is_ascii_hexdigit),
        52 => name.iter().all(|it| matches!(it, b'A'..=b'Z' | b'2'..=b'7')),
        // Base 64 spells ordinary names too, but few of those mix all kinds of letter.
        43 => {
            let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
            name.iter().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(it))
                && kinds.iter().all(|kind| name.iter().any(kind))
        }
        _ => false,
    }
}

/// How Triton launches a cubin, as the JSON beside it says.
#[derive(Clone, Copy, Deserialize)]
pub struct TritonLaunch {
    #[serde(rename = "shared")]
    pub dynamic_shared_bytes: u32,
    num_warps: u32,
}

impl TritonLaunch {
    pub fn beside(cubin: &Path) -> Option<Self> {
        let path = Some(cubin).filter(|it| has_extension(it, &[CUBIN_EXTENSION]))?;
        serde_json::from_slice(&fs::read(path.with_extension("json")).ok()?).ok()
    }

    pub fn threads(self) -> u32 {
        self.num_warps.saturating_mul(WARP_SIZE)
    }
}
