//! `warpsmith tune`: finds the options under which a launch is fastest.

use std::{
    error::Error,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use serde_json::json;
use warpsmith_analysis::cycles::block_needs;
use warpsmith_cubin::Cubin;
use warpsmith_isa::Target;
use warpsmith_runner::{
    Failure, Gpu, LaunchFile,
    tuner::{self, Choice, Tuned},
};

use super::{
    Outcome, files,
    progress::Progress,
    run::{WORKER_ARGUMENTS, assemble_module},
};

/// Try register budgets, unrolling and scheduling choices on the GPU, and keep the fastest cubin
///
/// Each result is checked. The status is 1 if a launch could not be tuned.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "LAUNCH.toml")]
    paths: Vec<PathBuf>,
    /// Where the cubin goes [default: LAUNCH.tuned.cubin]
    #[arg(long, short, value_name = "FILE.cubin")]
    output: Option<PathBuf>,
    /// Write no cubin
    #[arg(long, conflicts_with = "output")]
    dry_run: bool,
    /// One more option for the assembler in every trial, as in --option=-fmad=false
    #[arg(long = "option", value_name = "OPTION", allow_hyphen_values = true)]
    options: Vec<String>,
    /// Print a line of JSON for each launch
    #[arg(long)]
    json: bool,
    /// The time after which a trial counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        if self.output.is_some() && self.paths.len() > 1 {
            return Err("--output takes the cubin of one launch only".into());
        }
        let mut gpu = Gpu::new(&WORKER_ARGUMENTS, Duration::from_secs(self.timeout.into()));
        let (progress, mut status) = (Progress::new(self.paths.len()), ExitCode::SUCCESS);
        for path in &self.paths {
            match progress.during(path, || self.tune(path, &mut gpu)) {
                Ok(text) => progress.above(|| io::stdout().write_all(text.as_bytes()))?,
                Err(error) if matches!(error.downcast_ref(), Some(Failure::Unavailable(_))) => {
                    return Err(error);
                }
                Err(error) => {
                    status = ExitCode::FAILURE;
                    progress
                        .above(|| writeln!(io::stderr(), "FAIL {}: {error}", path.display()))?;
                }
            }
        }
        Ok(status)
    }

    fn tune(&self, path: &Path, gpu: &mut Gpu) -> Result<String, Box<dyn Error>> {
        let mut file = LaunchFile::load(path)?;
        file.options.extend(self.options.iter().cloned());
        let module = &file.module;
        let source = files::read(module)
            .map(files::text)
            .map_err(|error| format!("{}: {error}", module.display()))?;
        let default = assemble_module(&file, &source, &[])?.cubin;
        let cubin = Cubin::read(&default)?;
        let target =
            Target::of(cubin.architecture).ok_or("the architecture has no machine code")?;
        let kernel = file.launch.kernel_in(&cubin)?;
        let block = block_needs(
            kernel,
            Some(file.launch.first().block.iter().product()),
            file.launch.first().shared,
        );
        let mut groups = tuner::choices(target, block);
        if kernel.changes_register_limit {
            // `setmaxnreg` deals out exactly the registers that the kernel declares.
            groups[0].clear();
        }
        let assemble =
            |choice: &Choice| assemble_module(&file, &source, choice).ok().map(|it| it.cubin);
        let tuned =
            tuner::tune(default, &groups, assemble, |cubins| gpu.race(&file.launch, cubins))?;

        if tuned.best != 0 {
            // A race does not look whether the inputs have changed.
            file.launch.run(gpu, &tuned.trials[tuned.best].cubin)?;
        }

        let output = self.output.clone().unwrap_or_else(|| path.with_extension("tuned.cubin"));
        if !self.dry_run {
            files::write_output(&output, &tuned.trials[tuned.best].cubin, &file.inputs)?;
        }
        let options = [&file.options[..], &tuned.trials[tuned.best].options].concat();
        if self.json {
            return Ok(format!("{}\n", as_json(path, &tuned, &options)));
        }
        let (module, output) =
            (quoted(&module.to_string_lossy()), quoted(&output.to_string_lossy()));
        let options = Vec::from_iter(options.iter().map(|option| quoted(option))).join(" ");
        let verb = if self.dry_run { "build it" } else { "it is written; build it again" };
        Ok(format!(
            "{}\n{}  {verb} with: warpsmith {options} {module} -o {output}\n",
            path.display(),
            table(&tuned)
        ))
    }
}

fn table(tuned: &Tuned) -> String {
    let mut text = String::new();
    for (index, trial) in tuned.trials.iter().enumerate() {
        let mark = if index == tuned.best { '*' } else { ' ' };
        let options = if index == 0 { "(the default)".into() } else { trial.options.join(" ") };
        text += &match &trial.microseconds {
            Ok(time) => format!("  {mark} {time:10.1} us  {options}\n"),
            Err(failure) => format!("         rejected  {options}: {failure}\n"),
        };
    }
    let [default, best] = tuned.finals;
    text + &match tuned.best {
        0 => "  nothing is clearly faster than the default\n".into(),
        _ => {
            format!("  timed again: {best:.1} us against {default:.1} us, {:.3}x\n", best / default)
        }
    }
}

fn as_json(path: &Path, tuned: &Tuned, options: &[String]) -> serde_json::Value {
    let trials = tuned.trials.iter().map(|trial| match &trial.microseconds {
        Ok(time) => json!({ "options": trial.options, "us": time }),
        Err(failure) => json!({ "options": trial.options, "error": failure.to_string() }),
    });
    json!({
        "launch": path.to_string_lossy(),
        "options": options,
        "default_us": tuned.finals[0],
        "us": tuned.finals[1],
        "trials": Vec::from_iter(trials),
    })
}

/// A word as a shell must be given it.
fn quoted(word: &str) -> String {
    let is_plain =
        word.chars().all(|symbol| symbol.is_ascii_alphanumeric() || "-_=./,:+".contains(symbol));
    if is_plain && !word.is_empty() {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
