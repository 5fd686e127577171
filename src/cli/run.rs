//! `warpsmith run`: assembles the modules of launch files, runs them and checks their results.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use super::{Outcome, files, parse_options};
use crate::container::{FoundCubin, fatbin, find_cubins};
use crate::runner::{Backend, Emulator, Failure, Gpu, LaunchFile};
use crate::{Architecture, Severity, assemble};

#[derive(clap::Args)]
pub struct Arguments {
    /// Launch files, or folders with launch files below them
    #[arg(required_unless_present = "gpu_worker", value_name = "LAUNCH.toml|FOLDER")]
    paths: Vec<PathBuf>,
    /// Take the kernel from this cubin, fatbin, program or library, and not from the module
    #[arg(long, value_name = "FILE", conflicts_with = "options")]
    cubin: Option<PathBuf>,
    /// One more option for the assembler, as in --option=-O0
    #[arg(long = "option", value_name = "OPTION", allow_hyphen_values = true)]
    options: Vec<String>,
    /// Also run each folder's bench.toml and time it; a launch file given by name is timed too
    #[arg(long)]
    bench: bool,
    /// Run on the emulator, which needs no GPU
    #[arg(long, conflicts_with = "bench")]
    emulate: bool,
    /// Print each instruction that the emulator executes, to standard error
    #[arg(long, requires = "emulate")]
    trace: bool,
    /// Picks the emulator's garbage, and the order in which it runs warps and diverged lanes
    #[arg(long, requires = "emulate")]
    seed: Option<u64>,
    /// The time after which a launch counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Serve launches to the process that started this one
    #[arg(long, hide = true, exclusive = true)]
    gpu_worker: bool,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        if self.gpu_worker {
            Gpu::serve()?;
            return Ok(ExitCode::SUCCESS);
        }
        let launches = self.launches()?;
        let cubin = self.cubin.as_deref().map(read).transpose()?;
        let mut backend = self.backend();
        let mut failed = 0;
        for (path, is_timed) in &launches {
            let name = path.display();
            match self.run_one(path, *is_timed, cubin.as_deref(), backend.as_mut()) {
                Ok(remarks) => writeln!(io::stdout(), "ok   {name}{remarks}")?,
                Err(failure @ Failure::Unavailable(_)) => return Err(failure.into()),
                Err(failure) => {
                    failed += 1;
                    writeln!(io::stdout(), "FAIL {name}: {failure}")?;
                }
            }
        }
        writeln!(io::stdout(), "{} passed, {failed} failed", launches.len() - failed)?;
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn backend(&self) -> Box<dyn Backend> {
        let time_limit = Duration::from_secs(self.timeout.into());
        if !self.emulate {
            return Box::new(Gpu::new(&["run", "--gpu-worker"], time_limit));
        }
        Box::new(Emulator {
            time_limit,
            seed: self.seed.unwrap_or(0),
            trace: self.trace.then(|| Box::new(io::LineWriter::new(io::stderr())) as _),
            ..Emulator::default()
        })
    }

    /// The launch files to run, and whether to time each.
    fn launches(&self) -> Result<Vec<(PathBuf, bool)>, String> {
        let mut launches = Vec::new();
        for path in &self.paths {
            if path.is_file() {
                launches.push((path.clone(), self.bench));
                continue;
            }
            let found = LaunchFile::find_all(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            let found = found.into_iter().map(|file| (LaunchFile::is_benchmark(&file), file));
            let wanted = found.filter(|(is_benchmark, _)| self.bench || !is_benchmark);
            launches.extend(wanted.map(|(is_benchmark, file)| (file, is_benchmark)));
        }
        if launches.is_empty() { Err("no launch files found".into()) } else { Ok(launches) }
    }

    /// Runs one launch file, and gives what there is to say after its name if it passes.
    fn run_one(
        &self,
        path: &Path,
        is_timed: bool,
        cubin: Option<&[u8]>,
        backend: &mut dyn Backend,
    ) -> Result<String, Failure> {
        let mut file = LaunchFile::load(path)?;
        file.launch.is_timed = is_timed;
        let cubin = self.cubin_for(&file, cubin).map_err(Failure::Invalid)?;
        let execution = file.launch.run(backend, &cubin)?;
        let _ = io::stdout().write_all(execution.printed.as_bytes());

        let mut remarks = String::new();
        if let Some(microseconds) = execution.microseconds {
            remarks += &format!(": {microseconds:.1} us");
        }
        let uncompared = Vec::from_iter(file.launch.uncompared_outputs());
        if !uncompared.is_empty() {
            remarks += &format!(" (not compared, no expected file: {})", uncompared.join(", "));
        }
        Ok(remarks)
    }

    fn cubin_for(&self, file: &LaunchFile, given: Option<&[u8]>) -> Result<Vec<u8>, String> {
        let words = file.options.iter().chain(&self.options);
        let options = parse_options(words).map_err(|error| error.to_string())?;
        let bytes = given.map_or_else(|| read(&file.module), |bytes| Ok(bytes.to_vec()))?;
        if given.is_some() || fatbin::holds_machine_code(&bytes) {
            return pick_cubin(&bytes, &file.launch.kernel, options.architecture);
        }
        let source = files::text(bytes);
        assemble(&source, &options).map(|assembled| assembled.cubin).map_err(|diagnostics| {
            let module = file.module.display();
            let errors = diagnostics.0.iter().filter(|one| one.severity >= Severity::Error);
            let lines = errors.map(|error| match error.span {
                Some(span) => format!("{module}, line {}: {}", span.line(&source), error.message),
                None => format!("{module}: {}", error.message),
            });
            Vec::from_iter(lines).join("\n     ")
        })
    }
}

/// Of the cubins in a file that have `kernel`, the one that is nearest to `architecture`.
fn pick_cubin(bytes: &[u8], kernel: &str, architecture: Architecture) -> Result<Vec<u8>, String> {
    let cubins = find_cubins(bytes, None).map_err(|error| error.to_string())?;
    let best = cubins.into_iter().min_by_key(|FoundCubin { cubin, .. }| {
        let lacks_kernel = cubin.kernels.iter().all(|it| it.name != kernel);
        let distance = cubin.architecture.number.abs_diff(architecture.number);
        (lacks_kernel, distance, cubin.architecture != architecture)
    });
    Ok(best.map(|found| found.bytes).unwrap_or_default())
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    files::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}
