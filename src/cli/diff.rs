//! `warpsmith diff`: compares two builds, for a project's continuous integration.

use std::{
    error::Error,
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use warpsmith_analysis::diff::{Blessing, Format, Ignored, Limits, Settings, Side, compare};

use super::{Outcome, files, input::Selection};

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier build: a cubin, a fatbin, a program, a library or a listing; or a folder
    /// with any of them below it
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The later build
    #[arg(value_name = "B")]
    after: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Compare only the kernels with this name, or with this in their names
    #[arg(long, value_name = "NAME", conflicts_with = "bless")]
    kernel: Option<String>,
    /// Show how the code differs
    #[arg(long)]
    code: bool,
    /// Differences in the code that do not count
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',')]
    ignore: Vec<Ignored>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// The block size for occupancy [default: the kernel's launch bounds, or else 256]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    /// The dynamic shared memory of a block, for occupancy [default: what Triton recorded, or 0]
    #[arg(long, value_name = "BYTES")]
    dynamic_shared: Option<u32>,
    /// Compare nothing, but rewrite the goldens in A to match B
    #[arg(long)]
    bless: bool,
    #[command(flatten)]
    limits: Limits,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        // As with diff, a folder beside a file stands for its file of that name.
        let narrowed = |path: &Path, other: &Path| {
            if path.is_dir() && other.is_file() {
                Side::counterpart(path, other)
            } else {
                path.into()
            }
        };
        let before = narrowed(&self.before, &self.after);
        let architecture = self.selection.architecture;
        let build = Side::read(&narrowed(&self.after, &self.before), architecture)?;
        let mut output = BufWriter::new(io::stdout().lock());
        let passed = if self.bless {
            bless(&before, &build, &mut output)?;
            true
        } else {
            let settings = Settings {
                threads: self.threads,
                dynamic_shared_bytes: self.dynamic_shared,
                kernel: self.kernel,
                ignored: self.ignore,
                shows_code: self.code,
                limits: self.limits,
            };
            let comparison = compare(&Side::read(&before, architecture)?, &build, &settings)?;
            comparison.write(&mut output, self.format)?;
            comparison.passed
        };
        output.flush()?;
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn bless(golden: &Path, build: &Side, output: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let Blessing { writes, stale, strangers } = Blessing::plan(golden, build)?;
    let trouble = |path: &Path, error| format!("{}: {error}", path.display());
    for sentence in &build.passed_over {
        writeln!(output, "{sentence}")?;
    }
    for (path, bytes) in &writes {
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| files::replace(path, bytes)).map_err(|it| trouble(path, it))?;
    }
    for path in &stale {
        fs::remove_file(path).map_err(|error| trouble(path, error))?;
        writeln!(output, "deleted {}", path.display())?;
    }
    for path in &strangers {
        writeln!(output, "kept {}: the build lacks it, but no blessing made it", path.display())?;
    }
    Ok(writeln!(output, "files written to {}: {}", golden.display(), writes.len())?)
}
