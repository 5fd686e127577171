//! A CUDA toolkit made of links to a real one, in which only ptxas differs.
//!
//! nvcc has no option for another assembler: it runs the `ptxas` that lies beside itself.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Tells a mirror from a folder of the user's, which must not be changed.
const MARKER: &str = ".warpsmith-mirror";
/// Where NVIDIA's installer and Debian put the toolkit.
const USUAL_ROOTS: [&str; 2] = ["/usr/local/cuda", "/usr/lib/nvidia-cuda-toolkit"];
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

/// An installed CUDA toolkit.
#[derive(Hash)]
pub struct Toolkit {
    pub root: PathBuf,
}

impl Toolkit {
    pub fn at(root: &Path) -> Result<Self, String> {
        Self::of_nvcc(&root.join("bin/nvcc"))
            .ok_or_else(|| format!("{} is no CUDA toolkit: it lacks bin/nvcc", root.display()))
    }

    /// Links are followed, so a mirror's nvcc leads to the real toolkit. Wrapper scripts do not.
    pub fn of_nvcc(nvcc: &Path) -> Option<Self> {
        let nvcc = nvcc.canonicalize().ok()?;
        let root = nvcc.parent()?.parent()?;
        root.join("bin/nvcc.profile").exists().then(|| Self { root: root.into() })
    }

    /// The one that a build would find.
    pub fn in_use() -> Option<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).map(|folder| folder.join("nvcc"));
        let roots = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].into_iter().filter_map(env::var_os);
        let roots = roots.chain(USUAL_ROOTS.map(Into::into));
        let in_roots = roots.map(|root| Path::new(&root).join("bin/nvcc"));
        let candidates = env::var_os("CUDACXX").map(PathBuf::from).into_iter();
        candidates.chain(on_path).chain(in_roots).find_map(|nvcc| Self::of_nvcc(&nvcc))
    }
}

pub struct Mirror {
    pub root: PathBuf,
    /// Without one there is only `bin/ptxas`, which is all that Triton needs.
    pub toolkit: Option<Toolkit>,
}

impl Mirror {
    /// Makes the mirror, or brings it up to date.
    pub fn build(root: &Path, toolkit: Option<Toolkit>) -> Result<Self, String> {
        let build = || {
            let mirror = Self { root: std::path::absolute(root)?, toolkit };
            let _lock = mirror.claim()?;
            fs::create_dir_all(mirror.programs())?;
            mirror.link_all("", |name| !["bin", "activate", "cache"].contains(&name))?;
            mirror
                .link_all("bin", |name| PROGRAM_PREFIXES.iter().any(|it| name.starts_with(it)))?;
            mirror.place_assembler()?;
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
        self.toolkit.as_ref().map(|_| self.programs().join("nvcc"))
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

    /// Makes the links in `folder` those to the chosen entries of the toolkit's, and no others.
    fn link_all(&self, folder: &str, is_chosen: impl Fn(&str) -> bool) -> io::Result<()> {
        let mut originals = self.toolkit.iter().map(|toolkit| entries(&toolkit.root.join(folder)));
        let mut missing = originals.next_back().transpose()?.unwrap_or_default();
        missing.retain(|path| path.file_name().and_then(|it| it.to_str()).is_some_and(&is_chosen));
        let folder = self.root.join(folder);
        for entry in entries(&folder)? {
            if fs::read_link(&entry).is_ok_and(|original| !missing.remove(&original)) {
                fs::remove_file(entry)?;
            }
        }
        let link =
            |path: &PathBuf| symlink(path, folder.join(path.file_name().unwrap_or_default()));
        missing.iter().try_for_each(link)
    }

    /// It is a copy, because clang finds the toolkit from where `ptxas` lies once links are followed.
    fn place_assembler(&self) -> io::Result<()> {
        let executable = env::current_exe()?;
        if fs::read(self.ptxas()).ok() != Some(fs::read(&executable)?) {
            let draft = self.root.join("ptxas.new");
            fs::copy(executable, &draft)?;
            fs::rename(draft, self.ptxas())?;
        }
        Ok(())
    }
}

fn entries(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}
