//! Reads one side of a comparison: a cubin, a listing, or a folder of them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use super::DiffError;
use super::kernel::{Kernel, Resources};
use crate::container::{Cubin, fatbin::holds_machine_code, find_cubins};
use crate::sass::listing;
use crate::target::{Architecture, Target};

pub(super) const CUBIN_EXTENSION: &str = "cubin";
pub(super) const LISTING_EXTENSION: &str = "sass";
pub(super) const FATBIN_EXTENSION: &str = "fatbin";
const EXTENSIONS: [&str; 3] = [CUBIN_EXTENSION, FATBIN_EXTENSION, LISTING_EXTENSION];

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
    /// Empty for a listing.
    pub cubins: Vec<Cubin>,
    kernels: BTreeMap<String, Kernel>,
}

impl Side {
    /// Of a folder, every `.cubin`, `.fatbin` and `.sass` file below it is read.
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
                    return Err(DiffError::file(file, "two files have this name"));
                }
            };
        }
        Ok(Self { modules, is_folder: true })
    }

    /// The file of `folder` that has the name of `file`, whichever its extension.
    pub fn counterpart(folder: &Path, file: &Path) -> PathBuf {
        let named = folder.join(file.file_name().unwrap_or_default());
        let existing = EXTENSIONS.iter().map(|it| named.with_extension(it)).find(|it| it.exists());
        existing.unwrap_or_else(|| named.with_extension(LISTING_EXTENSION))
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
            } else if path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known))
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
        let (cubins, kernels) = if holds_machine_code(&bytes) {
            let cubins = Vec::from_iter(find_cubins(&bytes, None)?.into_iter().map(|it| it.cubin));
            let kernels = cubins.iter().flat_map(kernels_of_cubin).collect();
            (cubins, kernels)
        } else {
            (Vec::new(), kernels_of_listing(&String::from_utf8_lossy(&bytes))?)
        };
        Ok(Self { path: path.into(), bytes, cubins, kernels: by_name(kernels) })
    }
}

/// A fatbin may hold several kernels of one name, which are numbered.
fn by_name(kernels: Vec<(String, Kernel)>) -> BTreeMap<String, Kernel> {
    let mut seen = BTreeMap::new();
    let numbered = kernels.into_iter().map(|(name, kernel)| {
        match *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => (name, kernel),
            count => (format!("{name}#{count}"), kernel),
        }
    });
    numbered.collect()
}

fn kernels_of_cubin(cubin: &Cubin) -> impl Iterator<Item = (String, Kernel)> {
    Target::of(cubin.architecture).into_iter().flat_map(|target| {
        cubin.kernels.iter().map(|it| (it.name.clone(), Kernel::from_cubin(target, it)))
    })
}

/// A listing of a fatbin may hold code for other architectures, which is passed over.
fn kernels_of_listing(text: &str) -> Result<Vec<(String, Kernel)>, Box<dyn Error>> {
    let target_of = |name: &str| Target::of(name.parse::<Architecture>().ok()?);
    let listing = listing::read(text)?;
    if !listing.architectures.iter().any(|name| target_of(name).is_some()) {
        let first = listing.architectures.first();
        let unsupported = |name| format!("code for {name} cannot be compared");
        return Err(first.map_or("neither a cubin nor a listing".into(), unsupported).into());
    }
    let mut kernels = Vec::new();
    for function in &listing.functions {
        let Some(target) = function.architecture.and_then(target_of) else { continue };
        let resources = function.usage.and_then(|usage| resources(usage, target));
        let code = function.instructions.iter().map(|listed| listed.word).collect();
        kernels.push((function.name.into(), Kernel::new(target, code, resources)));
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
