//! The variables that lead each caller of ptxas to a [`Mirror`], or that let it be watched.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::Path,
};

use warpsmith_hook::ASSEMBLER_VARIABLE;

use super::{Mirror, mirror::PRELOAD_NAME};

/// Without these, XLA prefers the assemblers inside NVIDIA's libraries.
const XLA_FLAGS: &str =
    "--xla_gpu_enable_libnvptxcompiler=false --xla_gpu_enable_libnvjitlink=false";

/// The caches of kernels whose keys say nothing of the assembler, and their folders in the mirror.
/// Triton's own tells assemblers apart.
const CACHES: [(&str, &str); 9] = [
    ("TORCHINDUCTOR_CACHE_DIR", "inductor"),
    ("VLLM_CACHE_ROOT", "vllm"),
    ("DG_JIT_CACHE_DIR", "deepgemm"),
    ("TILELANG_CACHE_DIR", "tilelang"),
    ("FLASHINFER_WORKSPACE_BASE", "flashinfer"),
    ("CUPY_CACHE_DIR", "cupy"),
    ("NUMBA_CACHE_DIR", "numba"),
    ("PYTORCH_KERNEL_CACHE_PATH", "jiterator"),
    ("WARP_CACHE_PATH", "warp"),
];

pub struct Setting {
    pub name: &'static str,
    value: OsString,
    placement: Placement,
}

/// Where a value goes among what the variable already holds, and the sign between them.
enum Placement {
    Alone,
    Before(&'static str),
    After(&'static str),
}

/// For a program that is to keep its own ptxas, but to run it for every kernel: with empty caches in
/// `folder`, and with `library` preloaded.
pub fn watching(folder: &Path, library: &Path) -> Vec<Setting> {
    let mut settings = empty_caches(folder);
    settings.extend(preloading(library));
    settings.extend([
        alone("JAX_ENABLE_COMPILATION_CACHE", "false".into()),
        // XLA would otherwise keep all its buffers in one allocation, and launch from graphs.
        alone("XLA_PYTHON_CLIENT_ALLOCATOR", "platform".into()),
        Setting {
            name: "XLA_FLAGS",
            value: format!("{XLA_FLAGS} --xla_gpu_enable_command_buffer=").into(),
            placement: Placement::After(" "),
        },
    ]);
    settings
}

/// The variables that make programs load `library` first.
fn preloading(library: &Path) -> Vec<Setting> {
    let after = |name, value: &OsStr| Setting {
        name,
        value: value.into(),
        placement: Placement::After(":"),
    };
    // A program that is built with AddressSanitizer would refuse to start.
    let mut settings = vec![after("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref())];
    match library.parent().zip(library.file_name()) {
        // A space would end the path in `LD_PRELOAD`.
        Some((folder, name)) if folder.as_os_str().as_encoded_bytes().contains(&b' ') => {
            settings.extend([after("LD_LIBRARY_PATH", folder.as_ref()), after("LD_PRELOAD", name)]);
        }
        _ => settings.push(after("LD_PRELOAD", library.as_ref())),
    }
    settings
}

pub(super) fn empty_caches(folder: &Path) -> Vec<Setting> {
    let caches = CACHES.into_iter().chain([("TRITON_CACHE_DIR", "triton")]);
    caches.map(|(name, own)| alone(name, folder.join(own).into())).collect()
}

fn alone(name: &'static str, value: OsString) -> Setting {
    Setting { name, value, placement: Placement::Alone }
}

pub(super) fn settings(mirror: &Mirror) -> Vec<Setting> {
    let root = || mirror.root.clone().into();
    let cache = |folder| mirror.root.join(format!("cache/{folder}/{:016x}", mirror.fingerprint));
    let mut settings = vec![
        Setting {
            name: "PATH",
            value: mirror.programs().into(),
            placement: Placement::Before(":"),
        },
        alone("TRITON_PTXAS_PATH", mirror.ptxas().into()),
        alone("TRITON_PTXAS_BLACKWELL_PATH", mirror.ptxas().into()),
        alone("JAX_ENABLE_COMPILATION_CACHE", "false".into()),
        alone("CUDA_ROOT", root()),
        Setting { name: "XLA_FLAGS", value: XLA_FLAGS.into(), placement: Placement::After(" ") },
    ];
    settings.extend(CACHES.map(|(name, folder)| alone(name, cache(folder).into())));
    // An empty one turns off what an outer `exec` has set up.
    let assembler = mirror.preload.as_ref().map(|_| mirror.ptxas()).unwrap_or_default();
    settings.push(alone(ASSEMBLER_VARIABLE, assembler.into()));
    settings
        .extend(mirror.preload.iter().flat_map(|folder| preloading(&folder.join(PRELOAD_NAME))));
    if let Some(nvcc) = mirror.nvcc() {
        settings.push(alone("CUDACXX", nvcc.into()));
        settings.extend(["CUDA_HOME", "CUDA_PATH"].map(|name| alone(name, root())));
    }
    settings
}

impl Setting {
    /// The variable's new value in this process's environment.
    pub fn applied(&self) -> OsString {
        let old = env::var_os(self.name).filter(|old| !old.is_empty());
        match (&self.placement, old) {
            (Placement::Before(sign), Some(old)) => [self.value.clone(), old].join(sign.as_ref()),
            (Placement::After(sign), Some(old)) => [old, self.value.clone()].join(sign.as_ref()),
            _ => self.value.clone(),
        }
    }

    fn shell_command(&self) -> Vec<u8> {
        let name = self.name;
        let (before, after) = match self.placement {
            Placement::Alone => Default::default(),
            Placement::Before(sign) => (String::new(), format!("\"${{{name}:+{sign}${name}}}\"")),
            Placement::After(sign) => (format!("\"${{{name}:+${name}{sign}}}\""), String::new()),
        };
        let start = format!("export {name}={before}");
        [start.as_bytes(), &quoted(&self.value), after.as_bytes(), b"\n"].concat()
    }
}

/// The settings, for a POSIX shell to read.
pub(super) fn script(mirror: &Mirror) -> Vec<u8> {
    let heading = b"# Source this file to make warpsmith the ptxas of a shell.\n".iter().copied();
    heading.chain(settings(mirror).iter().flat_map(Setting::shell_command)).collect()
}

/// `text` as one word of a shell, in which nothing is expanded.
pub fn quoted(text: &OsStr) -> Vec<u8> {
    let parts = Vec::from_iter(text.as_encoded_bytes().split(|&byte| byte == b'\''));
    [b"'", &parts.join(&b"'\\''"[..])[..], b"'"].concat()
}
