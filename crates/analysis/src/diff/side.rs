//! Reads one side of a comparison: a cubin, a listing, or a folder of them.

use std::{
    collections::BTreeMap,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use warpsmith_cubin::{Cubin, DeviceCode, fatbin::holds_machine_code};
use warpsmith_isa::{
    Architecture, INSTRUCTION_SIZE, Target,
    listing::{self, ListedFunction},
};

use super::{
    DiffError,
    kernel::{Kernel, Resources, has_closing_branch},
};

pub(super) const CUBIN_EXTENSION: &str = "cubin";
pub(super) const LISTING_EXTENSION: &str = "sass";
pub(super) const FATBIN_EXTENSION: &str = "fatbin";
const EXTENSIONS: [&str; 3] = [CUBIN_EXTENSION, FATBIN_EXTENSION, LISTING_EXTENSION];

/// The modules of a build, by name. The one module of a single file has an empty name.
pub struct Side {
    pub(super) path: PathBuf,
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
    /// A phrase for each piece of code that is not compared.
    passed_over: Vec<String>,
}

impl Side {
    /// Of a folder, every `.cubin`, `.fatbin` and `.sass` file below it is read. A side without a
    /// kernel is an error, since it is more likely a wrong path than a build.
    pub fn read(path: &Path) -> Result<Self, DiffError> {
        let is_folder = path.is_dir();
        let files =
            if is_folder { files_by_module(path)? } else { [(String::new(), path.into())].into() };
        let modules = files.into_iter().map(|(name, file)| Ok((name, Module::read(&file)?)));
        let side =
            Self { path: path.into(), modules: modules.collect::<Result<_, _>>()?, is_folder };
        if side.modules.is_empty() {
            Err(DiffError::file(path, "no .cubin, .fatbin or .sass file is below it"))
        } else if side.keys().next().is_none() {
            Err(DiffError::file(path, "it holds no kernel to compare"))
        } else {
            Ok(side)
        }
    }

    /// The file of `folder` that has the name of `file`, whichever its extension.
    pub fn counterpart(folder: &Path, file: &Path) -> PathBuf {
        let named = folder.join(file.file_name().unwrap_or_default());
        let existing = EXTENSIONS.iter().map(|it| named.with_extension(it)).find(|it| it.exists());
        existing.unwrap_or_else(|| named.with_extension(LISTING_EXTENSION))
    }

    /// A sentence for each piece of code that is not compared.
    pub fn passed_over(&self) -> impl Iterator<Item = String> {
        self.modules.values().flat_map(|Module { path, passed_over, .. }| {
            passed_over.iter().map(|it| format!("{}: passed over {it}", path.display()))
        })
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

/// The files that stand for modules below a folder, by their paths in it without the extension.
pub(super) fn files_by_module(folder: &Path) -> Result<BTreeMap<String, PathBuf>, DiffError> {
    let mut files = BTreeMap::new();
    for file in files_below(folder)? {
        let stem = file.strip_prefix(folder).unwrap_or(&file).with_extension("");
        if let Some(other) = files.insert(stem.to_string_lossy().into_owned(), file) {
            return Err(DiffError::file(other, "two files have this name"));
        }
    }
    Ok(files)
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
        let (cubins, kernels, passed_over) = if holds_machine_code(&bytes) {
            let DeviceCode { cubins, passed_over } = DeviceCode::read(&bytes, None)?;
            let cubins = Vec::from_iter(cubins.into_iter().map(|it| it.cubin));
            let kernels = cubins.iter().flat_map(kernels_of_cubin).collect();
            (cubins, kernels, passed_over)
        } else {
            let mut passed_over = Vec::new();
            let kernels = kernels_of_listing(&String::from_utf8_lossy(&bytes), &mut passed_over)?;
            (Vec::new(), kernels, passed_over)
        };
        Ok(Self { path: path.into(), bytes, cubins, kernels: by_name(kernels), passed_over })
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

/// Whether a line of `text` starts as only those of a listing do, even of a damaged one.
pub(super) fn is_listing(text: &str) -> bool {
    const STARTS: [&str; 5] = ["Resource usage:", "code for ", "Function : ", ".text.", ".elftype"];
    text.lines().any(|line| STARTS.iter().any(|start| line.trim_start().starts_with(start)))
}

/// A listing of a fatbin may hold code for other architectures, which is `passed_over`.
fn kernels_of_listing(
    text: &str,
    passed_over: &mut Vec<String>,
) -> Result<Vec<(String, Kernel)>, Box<dyn Error>> {
    if !is_listing(text) {
        return Err("neither a cubin nor a listing in UTF-8".into());
    }
    let target_of = |name: &str| Target::of(name.parse::<Architecture>().ok()?);
    let listing = listing::read(text)?;
    if !listing.architectures.iter().any(|name| target_of(name).is_some()) {
        let first = listing.architectures.first();
        let unsupported = |name| format!("code for {name} cannot be compared");
        return Err(first.map_or("the listing names no architecture".into(), unsupported).into());
    }
    if let Some(name) = listing.missing.first() {
        return Err(format!("the code of {name} is missing; is the listing cut short?").into());
    }
    let mut kernels = Vec::new();
    for function @ ListedFunction { name, architecture, .. } in &listing.functions {
        let Some(target) = architecture.and_then(target_of) else {
            let architecture = architecture.unwrap_or("an unnamed architecture");
            passed_over.push(format!("{name} for {architecture}, which cannot be read"));
            continue;
        };
        let resources = function.usage.and_then(|usage| resources(usage, target));
        let code = Vec::from_iter(function.instructions.iter().map(|listed| listed.word));
        let mut addresses = function.instructions.iter().zip(0..);
        let has_gap = addresses.any(|(listed, index)| listed.address != index * INSTRUCTION_SIZE);
        if has_gap || !has_closing_branch(target, &code) {
            return Err(format!("the code of {name} is cut short, or lacks lines").into());
        }
        kernels.push((name.to_string(), Kernel::new(target, code, resources)));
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
