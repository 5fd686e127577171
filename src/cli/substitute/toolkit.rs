//! An installed CUDA toolkit, and how it is found.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use super::mirror::TOOLKIT_LINK;
use crate::CudaRelease;

/// Where NVIDIA's installer and Debian put the toolkit.
const USUAL_ROOTS: [&str; 2] = ["/usr/local/cuda", "/usr/lib/nvidia-cuda-toolkit"];

#[derive(Hash)]
pub struct Toolkit {
    pub root: PathBuf,
}

impl Toolkit {
    /// CUDA 12's wheel has ptxas but no nvcc.
    pub fn at(root: &Path) -> Option<Self> {
        let has_ptxas =
            |root: &PathBuf| root.join("bin/ptxas").is_file() && root.join("nvvm").is_dir();
        let without_nvcc = || root.canonicalize().ok().filter(has_ptxas).map(Self::behind);
        Self::of_nvcc(&root.join("bin/nvcc")).or_else(without_nvcc)
    }

    /// Links are followed, but wrapper scripts are not.
    pub fn of_nvcc(nvcc: &Path) -> Option<Self> {
        let nvcc = nvcc.canonicalize().ok()?;
        let root = nvcc.parent()?.parent()?;
        root.join("bin/nvcc.profile").exists().then(|| Self::behind(root.into()))
    }

    /// A mirror leads to the toolkit that it mirrors.
    fn behind(root: PathBuf) -> Self {
        Self { root: root.join(TOOLKIT_LINK).canonicalize().unwrap_or(root) }
    }

    /// The one that a build would find.
    pub fn in_use() -> Option<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).map(|folder| folder.join("nvcc"));
        let compilers = env::var_os("CUDACXX").map(PathBuf::from).into_iter().chain(on_path);
        let roots = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].into_iter().filter_map(env::var_os);
        let roots = roots.chain(USUAL_ROOTS.map(Into::into)).map(|root| Self::at(root.as_ref()));
        compilers.map(|nvcc| Self::of_nvcc(&nvcc)).chain(roots).flatten().next()
    }

    pub fn has_nvcc(&self) -> bool {
        self.root.join("bin/nvcc").exists()
    }

    /// What its ptxas prints for `--version`.
    pub fn version(&self) -> Option<String> {
        let output = Command::new(self.root.join("bin/ptxas")).arg("--version").output().ok()?;
        String::from_utf8(output.stdout).ok()
    }
}

/// The release that the text of a `--version` names, or the nearest that is known.
pub fn release_in(version: &str) -> Option<CudaRelease> {
    let number = version.split_once(", V")?.1.split_whitespace().next()?;
    CudaRelease::parse(number).map(CudaRelease::nearest_known)
}
