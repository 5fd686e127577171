//! Reads one side of a comparison: a file of device code, a listing, or a folder of them.

use std::{
    collections::BTreeMap,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use warpsmith_cubin::{Cubin, DeviceCode, FindError, fatbin::holds_machine_code};
use warpsmith_isa::{
    Architecture, INSTRUCTION_SIZE, Target,
    listing::{self, ListedFunction},
};

use super::{
    DiffError,
    kernel::{Kernel, Resources, has_closing_branch},
};
use crate::build_tree::{
    CUBIN_EXTENSION, FATBIN_EXTENSION, TritonLaunch, device_files, has_extension, is_cache_entry,
};

pub(super) const LISTING_EXTENSION: &str = "sass";
const EXTENSIONS: [&str; 3] = [CUBIN_EXTENSION, FATBIN_EXTENSION, LISTING_EXTENSION];

/// The modules of a build, by name. The one module of a single file has an empty name.
pub struct Side {
    pub(super) path: PathBuf,
    /// A module is one file, or all the variants of a kernel in Triton's cache.
    pub(super) modules: BTreeMap<String, Vec<Part>>,
    pub(super) is_folder: bool,
    /// A sentence for each piece of code that is not compared.
    pub passed_over: Vec<String>,
}

/// A file, and the kernels in it.
pub(super) struct Part {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// Empty for a listing.
    pub cubins: Vec<Cubin>,
    pub launch: Option<TritonLaunch>,
    pub kernels: Vec<Kernel>,
}

impl Side {
    /// Reads the code for `architecture`, or else all. A side without a kernel is an error, since it
    /// is more likely a wrong path than a build.
    pub fn read(path: &Path, architecture: Option<Architecture>) -> Result<Self, DiffError> {
        let is_folder = path.is_dir();
        let files = match is_folder {
            true => files_by_module(path)?,
            false => [(String::new(), vec![path.into()])].into(),
        };
        if files.is_empty() {
            return Err(DiffError::file(path, "no device code and no .sass file is below it"));
        }
        let mut side =
            Self { path: path.into(), modules: BTreeMap::new(), is_folder, passed_over: vec![] };
        for (name, files) in files {
            for file in files {
                let part = side.read_part(&file, architecture);
                let part = part.map_err(|error| DiffError::file(&file, error))?;
                if !part.kernels.is_empty() {
                    side.modules.entry(name.clone()).or_default().push(part);
                }
            }
        }
        if side.modules.is_empty() {
            let wanted = architecture.map(|it| format!(" for {it}")).unwrap_or_default();
            return Err(DiffError::file(path, format!("it holds no kernel to compare{wanted}")));
        }
        Ok(side)
    }

    /// The file of `folder` that has the name of `file`, whichever its extension.
    pub fn counterpart(folder: &Path, file: &Path) -> PathBuf {
        let named = folder.join(file.file_name().unwrap_or_default());
        let stem = without_extension(&named);
        let candidates = EXTENSIONS.iter().map(|it| stem.with_added_extension(it));
        // The last is where the listing of an object or a library may lie too.
        let mut candidates =
            candidates.chain([stem.clone(), named.with_extension(LISTING_EXTENSION)]);
        candidates.find(|it| it.is_file()).unwrap_or(stem.with_added_extension(LISTING_EXTENSION))
    }

    /// Every kernel, with the name of its module.
    pub(super) fn kernels(&self) -> impl Iterator<Item = (&str, &Kernel)> {
        self.modules.iter().flat_map(|(name, parts)| {
            parts.iter().flat_map(|part| &part.kernels).map(|kernel| (name.as_str(), kernel))
        })
    }

    fn read_part(
        &mut self,
        path: &Path,
        architecture: Option<Architecture>,
    ) -> Result<Part, Box<dyn Error>> {
        let (bytes, launch) = (fs::read(path)?, TritonLaunch::beside(path));
        let (mut cubins, mut kernels, mut passed_over) = (Vec::new(), Vec::new(), Vec::new());
        if holds_machine_code(&bytes) {
            match DeviceCode::read(&bytes, architecture) {
                Ok(code) => {
                    cubins.extend(code.cubins.into_iter().map(|it| it.cubin));
                    passed_over = code.passed_over;
                }
                Err(FindError::Absent { held, .. }) if self.is_folder => {
                    passed_over
                        .extend(architecture.is_none().then(|| format!("all of it: {held}")));
                }
                Err(error) => return Err(error.into()),
            }
            kernels.extend(cubins.iter().flat_map(|cubin| Kernel::all_of(cubin, launch)));
        } else {
            kernels = kernels_of_listing(&String::from_utf8_lossy(&bytes), &mut passed_over)?;
            kernels.retain(|kernel| architecture.is_none_or(|it| it == kernel.architecture));
        }
        let sentence = |phrase| format!("{}: passed over {phrase}", path.display());
        self.passed_over.extend(passed_over.into_iter().map(sentence));
        Ok(Part { path: path.into(), bytes, cubins, launch, kernels })
    }
}

/// The files below a folder, by the names of their modules: their paths in it, without Triton's
/// hashes and without an extension that says only in which form the code is stored.
pub(super) fn files_by_module(folder: &Path) -> Result<BTreeMap<String, Vec<PathBuf>>, DiffError> {
    let mut modules = BTreeMap::<String, Vec<PathBuf>>::new();
    for file in device_files(folder, &[LISTING_EXTENSION])? {
        let relative = file.strip_prefix(folder).unwrap_or(&file);
        let mut name = without_extension(relative);
        if let Some(entry) = relative.parent().filter(|it| is_cache_entry(it)) {
            name = entry.with_file_name(name.file_name().unwrap_or_default());
        } else if let Some([other, ..]) = modules.get(&*name.to_string_lossy()).map(Vec::as_slice) {
            if has_extension(other, &EXTENSIONS) {
                return Err(DiffError::file(other, "two files have this name"));
            }
            // A program has taken the name.
            name = relative.into();
        }
        modules.entry(name.to_string_lossy().into_owned()).or_default().push(file);
    }
    Ok(modules)
}

fn without_extension(path: &Path) -> PathBuf {
    if has_extension(path, &EXTENSIONS) { path.with_extension("") } else { path.into() }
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
) -> Result<Vec<Kernel>, Box<dyn Error>> {
    if !is_listing(text) {
        return Err("neither a cubin nor a listing in UTF-8".into());
    }
    let target_of = |name: &str| {
        let architecture = name.parse::<Architecture>().ok()?;
        Some((architecture, Target::of(architecture)?))
    };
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
        let Some((architecture, target)) = architecture.and_then(target_of) else {
            let architecture = architecture.unwrap_or("an unnamed architecture");
            passed_over.push(format!("{name} for {architecture}, which cannot be read"));
            continue;
        };
        let usage = function.usage.unwrap_or_default();
        let code = Vec::from_iter(function.instructions.iter().map(|listed| listed.word));
        let mut addresses = function.instructions.iter().zip(0..);
        let has_gap = addresses.any(|(listed, index)| listed.address != index * INSTRUCTION_SIZE);
        if has_gap || !has_closing_branch(target, &code) {
            return Err(format!("the code of {name} is cut short, or lacks lines").into());
        }
        kernels.push(Kernel {
            resources: resources(usage, target),
            threads: figure(usage, "THREADS:"),
            dynamic_shared_bytes: figure(usage, "DYNAMIC_SHARED:"),
            ..Kernel::new(name, architecture, target, code)
        });
    }
    Ok(kernels)
}

/// Reads `REG:17 STACK:0 SHARED:1280 ...`, where shared memory includes the reserved bytes.
fn resources(usage: &str, target: &Target) -> Option<Resources> {
    Some(Resources {
        registers: figure(usage, "REG:")?,
        stack_bytes: figure(usage, "STACK:")?,
        shared_bytes: figure(usage, "SHARED:")?.saturating_sub(target.reserved_shared_bytes),
    })
}

fn figure(usage: &str, key: &str) -> Option<u32> {
    usage.split(' ').find_map(|word| word.strip_prefix(key)?.parse().ok())
}
