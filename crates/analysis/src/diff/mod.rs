//! Compares two builds of the same kernels: their resources, instruction mix and code.

mod bless;
mod code;
mod kernel;
mod limits;
mod pairing;
mod render;
mod side;

use std::path::PathBuf;

use serde::Serialize;
use warpsmith_hints::{choose_kernels, demangled};

use crate::build_tree::Unreadable;
use kernel::Kernel;
use pairing::Pair;

pub use bless::Blessing;
pub use code::Ignored;
pub use kernel::Figures;
pub use limits::Limits;
pub use render::Format;
pub use side::Side;

/// What stops a comparison from being made.
#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    #[error("{}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error(
        "{kernel}: a limit needs its {figure}, which a listing has only from `cuobjdump -sass -res-usage`"
    )]
    UnknownFigure { kernel: String, figure: &'static str },
    #[error(transparent)]
    Folder(#[from] Unreadable),
    #[error("{0}")]
    NoSuchKernel(String),
}

impl DiffError {
    fn file(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self::File { path: path.into(), reason: reason.to_string() }
    }
}

/// How to compare.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The block size for occupancy, in place of the kernel's launch bounds.
    pub threads: Option<u32>,
    /// In place of what Triton has recorded.
    pub dynamic_shared_bytes: Option<u32>,
    /// A name, or a part of those to compare.
    pub kernel: Option<String>,
    pub ignored: Vec<Ignored>,
    pub shows_code: bool,
    pub limits: Limits,
}

/// The outcome for every kernel. Its JSON is part of the stable interface.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// Raised when a field goes or changes its meaning.
    version: u32,
    /// With limits, whether all hold. Without, whether nothing differs.
    pub passed: bool,
    pub kernels: Vec<KernelComparison>,
    /// A sentence for each piece of code that could not be read.
    pub passed_over: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct KernelComparison {
    /// What the file is called below the folder. Empty where files are compared.
    pub module: String,
    pub name: String,
    pub demangled: String,
    /// Where the sides differ in it, the later one's.
    pub architecture: String,
    pub status: Status,
    pub before: Option<Figures>,
    pub after: Option<Figures>,
    pub broken_limits: Vec<String>,
    /// A unified diff, if it was asked for and the code differs.
    pub code_diff: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Same,
    Changed,
    Added,
    Removed,
}

/// The block size of a kernel that has no launch bounds.
const USUAL_THREADS: u32 = 256;

pub fn compare(before: &Side, after: &Side, settings: &Settings) -> Result<Comparison, DiffError> {
    let mut pairs = pairing::pair(before, after);
    if let Some(wanted) = &settings.kernel {
        let names = before.kernels().chain(after.kernels()).map(|it| it.1.name.as_str());
        let chosen = choose_kernels(wanted, names).map_err(DiffError::NoSuchKernel)?;
        pairs.retain(|it| it.before.iter().chain(&it.after).any(|it| chosen.contains(&&*it.name)));
    }
    let kernels = pairs.into_iter().map(|pair| compare_kernel(pair, settings));
    let kernels = kernels.collect::<Result<Vec<_>, _>>()?;
    let passed = if settings.limits.any() {
        kernels.iter().all(|kernel| kernel.broken_limits.is_empty())
    } else {
        kernels.iter().all(|kernel| kernel.status == Status::Same)
    };
    let unknown = kernels.iter().filter_map(|KernelComparison { name, before, after, .. }| {
        let count =
            before.iter().chain(after).filter_map(|it| it.mix.get(kernel::UNKNOWN)).max()?;
        Some(format!("{name}: passed over {count} unknown instructions, but compared their bits"))
    });
    let passed_over =
        before.passed_over.iter().chain(&after.passed_over).cloned().chain(unknown).collect();
    Ok(Comparison { version: 1, passed, kernels, passed_over })
}

fn compare_kernel(
    Pair { module, number, before, after }: Pair,
    settings: &Settings,
) -> Result<KernelComparison, DiffError> {
    let Kernel { name, architecture, .. } = after.or(before).expect("a pair has a kernel");
    let suffix = if number > 1 { format!("#{number}") } else { String::new() };
    // A listing may say nothing of the launch, and then borrows that of the other side.
    let examine = |kernel: Option<&Kernel>, other: Option<&Kernel>| {
        let kernel = kernel?;
        let threads = settings.threads.or(kernel.threads).or(other.and_then(|it| it.threads));
        let code = kernel.disassembly();
        let dynamic = settings.dynamic_shared_bytes.or(kernel.dynamic_shared_bytes);
        let dynamic = dynamic.or(other.and_then(|it| it.dynamic_shared_bytes)).unwrap_or(0);
        let figures = kernel.figures(&code, threads.unwrap_or(USUAL_THREADS), dynamic);
        Some((figures, code::lines(&code, &settings.ignored)))
    };
    let ((before, old_code), (after, new_code)) =
        (examine(before, after).unzip(), examine(after, before).unzip());
    let status = match (&before, &after) {
        (None, _) => Status::Added,
        (_, None) => Status::Removed,
        (Some(old), Some(new)) if old.agree_with(new) && old_code == new_code => Status::Same,
        _ => Status::Changed,
    };
    let code_diff = (old_code.zip(new_code))
        .filter(|(old, new)| settings.shows_code && old != new)
        .map(|(old, new)| code::unified_diff(&old, &new));
    let broken_limits = (settings.limits.broken(before.as_ref(), after.as_ref()))
        .map_err(|figure| DiffError::UnknownFigure { kernel: demangled(name), figure })?;
    Ok(KernelComparison {
        module: module.into(),
        name: format!("{name}{suffix}"),
        demangled: demangled(name) + &suffix,
        architecture: architecture.to_string(),
        status,
        before,
        after,
        broken_limits,
        code_diff,
    })
}
