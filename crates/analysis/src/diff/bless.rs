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
    kernel::{Resources, block_size},
    side::{LISTING_EXTENSION, Part, Side, files_by_module, is_listing},
};
use crate::{
    build_tree::{CUBIN_EXTENSION, FATBIN_EXTENSION, TritonLaunch, has_extension, is_cache_entry},
    write_listing,
};

const HEADING: &str = "Resource usage:\n";
const NO_GOLDEN: &str = "it is no golden of this module, so it is not replaced";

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
        for (name, parts) in &build.modules {
            let mut files = old.remove(name).unwrap_or_default();
            // The one golden of all the variants takes the place of those under Triton's hashes.
            for hashed in files.extract_if(.., |it| {
                it.parent().is_some_and(is_cache_entry) && it.parent() != Some(golden)
            }) {
                if !was_blessed(&hashed) {
                    return Err(DiffError::file(hashed, NO_GOLDEN));
                }
                blessing.stale.push(hashed);
            }
            let path = files.pop().unwrap_or_else(|| match build.is_folder {
                true => golden.join(format!("{name}.{LISTING_EXTENSION}")),
                false => golden.to_owned(),
            });
            parts.iter().try_for_each(|part| require_apart(&path, &part.path))?;
            let pieces = parts.iter().map(|part| contents(part, &path));
            let pieces = pieces.collect::<Result<Vec<_>, _>>();
            let mut pieces = pieces.map_err(|error| DiffError::file(&path, error))?;
            if pieces.len() > 1 && fatbin::holds_machine_code(&pieces[0]) {
                return Err(DiffError::file(path, "only a listing can hold several variants"));
            }
            // Hashes would give them another order each time.
            pieces.sort();
            blessing.writes.push((path, pieces.concat()));
        }
        for path in old.into_values().flatten() {
            if was_blessed(&path) { &mut blessing.stale } else { &mut blessing.strangers }
                .push(path);
        }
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
fn contents(part: &Part, destination: &Path) -> Result<Vec<u8>, Box<dyn Error>> {
    let old = if destination.exists() { fs::read(destination)? } else { Vec::new() };
    let is_code = fatbin::holds_machine_code(&old);
    let is_golden = match is_code {
        true => fatbin::images(&old).is_ok() && (!is_host_file(&old) || is_host_file(&part.bytes)),
        false => old.is_empty() || is_listing(&String::from_utf8_lossy(&old)),
    };
    if !is_golden {
        return Err(NO_GOLDEN.into());
    }
    let wants_code = is_code || has_extension(destination, &[CUBIN_EXTENSION, FATBIN_EXTENSION]);
    match (&part.cubins[..], wants_code) {
        ([], true) => Err("a cubin cannot be made from a listing".into()),
        (cubins @ [_, ..], false) => {
            let listings = cubins.iter().map(|cubin| listing_with_resources(cubin, part.launch));
            Ok(listings.collect::<Result<Vec<_>, _>>()?.concat())
        }
        _ => Ok(part.bytes.clone()),
    }
}

/// Whether it is a program, an object or a library, which holds more than kernels.
fn is_host_file(bytes: &[u8]) -> bool {
    use goblin::elf::{Elf, header::EM_CUDA};
    bytes.starts_with(goblin::archive::MAGIC)
        || Elf::parse_header(bytes).is_ok_and(|header| header.e_machine != EM_CUDA)
}

/// The resources are written as `cuobjdump -res-usage` writes them, and then Triton's launch.
fn listing_with_resources(
    cubin: &Cubin,
    launch: Option<TritonLaunch>,
) -> Result<Vec<u8>, Box<dyn Error>> {
    let reserved = Target::of(cubin.architecture).map_or(0, |target| target.reserved_shared_bytes);
    let mut text = Vec::from(HEADING);
    for kernel in &cubin.kernels {
        let Resources { registers, stack_bytes, shared_bytes } = Resources::of(kernel);
        let shared = kernel.shared_size.map_or(0, |_| shared_bytes.saturating_add(reserved));
        writeln!(text, " Function {}:", kernel.name)?;
        write!(text, "  REG:{registers} STACK:{stack_bytes} SHARED:{shared}")?;
        if let Some((launch, threads)) = launch.zip(block_size(kernel, launch)) {
            write!(text, " DYNAMIC_SHARED:{} THREADS:{threads}", launch.dynamic_shared_bytes)?;
        }
        writeln!(text)?;
    }
    write_listing(&mut text, cubin, Columns { encoding: true, control: false })?;
    Ok(text)
}
