//! A CUDA toolkit made of links to a real one, in which only ptxas differs.
//!
//! nvcc has no option for another assembler: it runs the `ptxas` that lies beside itself.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use warpsmith_hook::LIBRARY;

use super::{stand_in::Stamp, toolkit::Toolkit};
use crate::cli::{files, ptxas};

/// Tells a mirror from a folder of the user's, which must not be changed.
const MARKER: &str = ".warpsmith-mirror";
/// The link from a mirror's root to its toolkit's.
pub const TOOLKIT_LINK: &str = ".toolkit";
/// The link in `bin` to the toolkit's nvcc, which may be a script that looks beside itself.
pub const NVCC_LINK: &str = ".nvcc";
/// The folder of the preloaded library, and its name there.
const PRELOAD_FOLDER: &str = ".preload";
pub const PRELOAD_NAME: &str = "libwarpsmith-preload.so";
/// The programs that warpsmith stands in for.
const STAND_INS: [&str; 2] = ["ptxas", "nvcc"];
/// How the names of CUDA's programs start. In a conda environment they share their folder with
/// all others, such as Python, which the mirror must not put first on `PATH`.
const PROGRAM_PREFIXES: [&str; 13] = [
    "__nvcc",
    "bin2c",
    "cicc",
    "compute",
    "crt",
    "cu++",
    "cuda",
    "cuobjdump",
    "fatbinary",
    "ncu",
    "nsys",
    "nv",
    "tileiras",
];

pub struct Mirror {
    pub root: PathBuf,
    /// Without one there is only `bin/ptxas`, which is all that Triton needs.
    pub toolkit: Option<Toolkit>,
    /// That of its stand-ins, which differs with all that decides their output.
    pub fingerprint: u64,
    /// The folder of the library that programs are to preload, if they are.
    pub preload: Option<PathBuf>,
}

/// What a mirror has for an entry of its toolkit.
#[derive(PartialEq)]
enum Likeness {
    Link(PathBuf),
    /// One of its own. conda's nvcc finds ptxas by way of `targets/ARCH/../..`, which a link on the
    /// way would take to the real one.
    Folder,
    Nothing,
}

impl Likeness {
    /// `entry` is a path within the toolkit at `root`.
    fn of(root: &Path, entry: &Path) -> Self {
        let original = root.join(entry);
        match Vec::from_iter(entry.iter().map(|part| part.to_str().unwrap_or_default()))[..] {
            ["bin" | "targets"] | ["targets", _] | ["targets", _, "bin"] if original.is_dir() => {
                Self::Folder
            }
            ["targets", _, "bin", name] if STAND_INS.contains(&name) => {
                Self::Link(Path::new("../../../bin").join(name))
            }
            ["activate" | "cache" | MARKER | PRELOAD_FOLDER | TOOLKIT_LINK] | ["bin", "nvcc"] => {
                Self::Nothing
            }
            ["bin", name] if !PROGRAM_PREFIXES.iter().any(|it| name.starts_with(it)) => {
                Self::Nothing
            }
            _ => Self::Link(original),
        }
    }
}

impl Mirror {
    /// Makes the mirror, or brings it up to date. What a user has added to it stays.
    pub fn build(root: &Path, toolkit: Option<Toolkit>, stamp: &Stamp) -> Result<Self, String> {
        let build = || {
            let executable = stamp.executable()?;
            let fingerprint = ptxas::fingerprint(&executable);
            let root = std::path::absolute(root)?;
            let preload = stamp.preloads.then(|| root.join(PRELOAD_FOLDER));
            let mirror = Self { root, toolkit, fingerprint, preload };
            let _lock = mirror.claim()?;
            fs::create_dir_all(mirror.programs())?;
            mirror.link_toolkit()?;
            mirror.place_stand_ins(&executable)?;
            mirror.place_library()?;
            Ok(mirror)
        };
        build().map_err(|error: io::Error| format!("cannot set up {}: {error}", root.display()))
    }

    pub fn programs(&self) -> PathBuf {
        self.root.join("bin")
    }

    pub fn ptxas(&self) -> PathBuf {
        self.programs().join("ptxas")
    }

    pub fn nvcc(&self) -> Option<PathBuf> {
        self.toolkit.as_ref().filter(|it| it.has_nvcc()).map(|_| self.programs().join("nvcc"))
    }

    /// Marks the folder as a mirror, and locks it against the other jobs of a parallel build.
    fn claim(&self) -> io::Result<fs::File> {
        if self.root.as_os_str().as_encoded_bytes().contains(&b':') {
            return Err(io::Error::other("a folder with a colon in its name cannot be on PATH"));
        }
        fs::create_dir_all(&self.root)?;
        let marker = self.root.join(MARKER);
        if fs::read_dir(&self.root)?.next().is_some() && !marker.exists() {
            return Err(io::Error::other("it is neither empty nor a shim"));
        }
        let marker = fs::File::create(marker)?;
        marker.lock()?;
        Ok(marker)
    }

    fn link_toolkit(&self) -> io::Result<()> {
        let (link, wanted) =
            (self.root.join(TOOLKIT_LINK), self.toolkit.as_ref().map(|it| &*it.root));
        let linked = fs::read_link(&link).ok();
        let profile = fs::read_link(self.programs().join("nvcc.profile")).ok();
        let earlier = linked.as_deref().or(profile.as_deref().and_then(|it| it.parent()?.parent()));
        if let Some(earlier) = earlier {
            self.unlink_stale(earlier, Path::new(""))?;
        }
        if linked.as_deref() != wanted {
            linked.map_or(Ok(()), |_| fs::remove_file(&link))?;
            wanted.map_or(Ok(()), |root| symlink(root, &link))?;
        }
        wanted.map_or(Ok(()), |root| self.link_missing(root, Path::new("")))
    }

    /// Removes the links that were made for the toolkit at `earlier`, unless they are still right.
    fn unlink_stale(&self, earlier: &Path, folder: &Path) -> io::Result<()> {
        for entry in entries(&self.root, folder)? {
            let path = self.root.join(&entry);
            let Ok(target) = fs::read_link(&path) else {
                if path.is_dir() && (entry == Path::new("bin") || entry.starts_with("targets")) {
                    self.unlink_stale(earlier, &entry)?;
                }
                continue;
            };
            let is_ours = target == earlier.join(&entry)
                && Likeness::of(earlier, &entry) != Likeness::Nothing;
            let now = self.toolkit.as_ref().map(|toolkit| Likeness::of(&toolkit.root, &entry));
            let is_right = target.symlink_metadata().is_ok() && now == Some(Likeness::Link(target));
            if is_ours && !is_right {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn link_missing(&self, toolkit: &Path, folder: &Path) -> io::Result<()> {
        for entry in entries(toolkit, folder)? {
            let path = self.root.join(&entry);
            match Likeness::of(toolkit, &entry) {
                Likeness::Link(target) if path.symlink_metadata().is_err() => {
                    symlink(target, path)?
                }
                // Through a link of the user's, the mirror would grow into another folder.
                Likeness::Folder if !path.is_symlink() => {
                    fs::create_dir_all(path)?;
                    self.link_missing(toolkit, &entry)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// They are copies, because clang finds the toolkit from where `ptxas` lies once links are
    /// followed, and because caches follow links too.
    fn place_stand_ins(&self, executable: &[u8]) -> io::Result<()> {
        let nvcc = self.programs().join("nvcc");
        let is_standing_in = Stamp::of(&nvcc).is_some();
        if self.nvcc().is_none() && is_standing_in {
            fs::remove_file(&nvcc)?;
        } else if nvcc.exists() && !is_standing_in && !nvcc.is_symlink() {
            return Err(io::Error::other("its bin/nvcc is not warpsmith's, and would be lost"));
        }
        let link = self.programs().join(NVCC_LINK);
        if self.nvcc().is_some() && !link.is_symlink() {
            symlink(Path::new("..").join(TOOLKIT_LINK).join("bin/nvcc"), link)?;
        }
        // ccache knows a compiler by its size and time, so the time follows from the contents. It
        // lies in the past, and is the same on every machine.
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(self.fingerprint % (1 << 30));
        for path in [self.ptxas()].into_iter().chain(self.nvcc()) {
            if path.symlink_metadata().and_then(|it| it.modified()).ok() != Some(time) {
                let draft = files::draft_beside(&path, executable, 0o777)?;
                fs::File::open(&draft)?.set_modified(time)?;
                draft.persist(path)?;
            }
        }
        Ok(())
    }

    fn place_library(&self) -> io::Result<()> {
        let Some(folder) = &self.preload else { return Ok(()) };
        let path = folder.join(PRELOAD_NAME);
        if fs::read(&path).ok().as_deref() != Some(LIBRARY) {
            fs::create_dir_all(folder)?;
            files::draft_beside(&path, LIBRARY, 0o777)?.persist(path)?;
        }
        Ok(())
    }
}

/// What lies in a `folder` below `root`, as paths from `root`.
fn entries(root: &Path, folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    fs::read_dir(root.join(folder))?.map(|entry| Ok(folder.join(entry?.file_name()))).collect()
}
