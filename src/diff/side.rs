//! Reads one side of a comparison: a cubin, a listing, or a folder of them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use super::DiffError;
use super::kernel::{Kernel, Resources};
use crate::container::Cubin;
use crate::sass::listing;
use crate::target::{Architecture, Target};

pub(super) const CUBIN_EXTENSION: &str = "cubin";
pub(super) const LISTING_EXTENSION: &str = "sass";

/// The modules of a build, by name. The one module of a single file has an empty name.
#[derive(Default)]
pub struct Side {
    pub(super) modules: BTreeMap<String, Module>,
    pub(super) is_folder: bool,
}

/// A file, and the kernels in it by name.
pub(super) struct Module {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// `None` for a listing.
    pub cubin: Option<Cubin>,
    kernels: BTreeMap<String, Kernel>,
}

impl Side {
    /// Of a folder, every `.cubin` and `.sass` file below it is read.
    pub fn read(path: &Path) -> Result<Self, DiffError> {
        if !path.is_dir() {
            return Ok(Self {
                modules: [(String::new(), Module::read(path)?)].into(),
                is_folder: false,
            });
        }
        let mut modules = BTreeMap::new();
        for file in files_below(path)? {
            let stem = file.strip_prefix(path).unwrap_or(&file).with_extension("");
            match modules.entry(stem.to_string_lossy().into_owned()) {
                Entry::Vacant(entry) => entry.insert(Module::read(&file)?),
                Entry::Occupied(_) => {
                    return Err(DiffError::file(file, "a cubin and a listing have this name"));
                }
            };
        }
        Ok(Self { modules, is_folder: true })
    }

    /// The file of `folder` that has the name of `file`, whichever its extension.
    pub fn counterpart(folder: &Path, file: &Path) -> PathBuf {
        let named = folder.join(file.file_name().unwrap_or_default());
        let cubin = named.with_extension(CUBIN_EXTENSION);
        if cubin.exists() { cubin } else { named.with_extension(LISTING_EXTENSION) }
    }

    pub fn is_empty(&self) -> bool {
        self.modules.is_empty()
    }

    /// The module and the name of every kernel.
    pub(super) fn keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.modules.iter().flat_map(|(name, module)| {
            module.kernels.keys().map(move |kernel| (name.as_str(), kernel.as_str()))
        })
    }

    pub(super) fn kernel(&self, (module, name): (&str, &str)) -> Option<&Kernel> {
        self.modules.get(module)?.kernels.get(name)
    }
}

/// Links to folders are not followed, since they may form a loop.
fn files_below(root: &Path) -> Result<Vec<PathBuf>, DiffError> {
    let (mut files, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        let trouble = |error| DiffError::file(&folder, error);
        for entry in fs::read_dir(&folder).map_err(trouble)? {
            let entry = entry.map_err(trouble)?;
            let path = entry.path();
            if entry.file_type().map_err(trouble)?.is_dir() {
                folders.push(path);
            } else if path
                .extension()
                .is_some_and(|it| it == CUBIN_EXTENSION || it == LISTING_EXTENSION)
            {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}

impl Module {
    fn read(path: &Path) -> Result<Self, DiffError> {
        Self::try_read(path).map_err(|error| DiffError::file(path, error))
    }

    fn try_read(path: &Path) -> Result<Self, Box<dyn Error>> {
        let bytes = fs::read(path)?;
        let is_cubin = bytes.starts_with(b"\x7fELF");
        let cubin = is_cubin.then(|| Cubin::read(&bytes)).transpose()?;
        let kernels = match &cubin {
            Some(cubin) => kernels_of_cubin(cubin)?,
            None => kernels_of_listing(&String::from_utf8_lossy(&bytes))?,
        };
        Ok(Self { path: path.into(), bytes, cubin, kernels })
    }
}

fn unsupported(architecture: impl std::fmt::Display) -> String {
    format!("code for {architecture} cannot be compared")
}

fn kernels_of_cubin(cubin: &Cubin) -> Result<BTreeMap<String, Kernel>, String> {
    let target = Target::of(cubin.architecture).ok_or_else(|| unsupported(cubin.architecture))?;
    Ok(cubin.kernels.iter().map(|it| (it.name.clone(), Kernel::from_cubin(target, it))).collect())
}

/// A listing of a fatbin may hold code for other architectures, which is passed over, and several
/// kernels of one name, which are numbered.
fn kernels_of_listing(text: &str) -> Result<BTreeMap<String, Kernel>, Box<dyn Error>> {
    let target_of = |name: &str| Target::of(name.parse::<Architecture>().ok()?);
    let listing = listing::read(text)?;
    if !listing.architectures.iter().any(|name| target_of(name).is_some()) {
        let first = listing.architectures.first();
        return Err(first.map_or("neither a cubin nor a listing".into(), unsupported).into());
    }
    let (mut kernels, mut seen) = (BTreeMap::new(), BTreeMap::new());
    for function in &listing.functions {
        let Some(target) = function.architecture.and_then(target_of) else { continue };
        let resources = function.usage.and_then(|usage| resources(usage, target));
        let code = function.instructions.iter().map(|listed| listed.word).collect();
        let name = match *seen.entry(function.name).and_modify(|count| *count += 1).or_insert(1) {
            1 => function.name.to_owned(),
            count => format!("{}#{count}", function.name),
        };
        kernels.insert(name, Kernel::new(target, code, resources));
    }
    Ok(kernels)
}

/// Reads `REG:17 STACK:0 SHARED:1280 ...`, where shared memory includes the reserved bytes.
fn resources(usage: &str, target: &Target) -> Option<Resources> {
    let figure =
        |key| usage.split(' ').find_map(|word| word.strip_prefix(key)?.parse::<u32>().ok());
    Some(Resources {
        registers: figure("REG:")?,
        stack_bytes: figure("STACK:")?,
        shared_bytes: figure("SHARED:")?.saturating_sub(target.reserved_shared_bytes),
    })
}
