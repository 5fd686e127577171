//! `warpsmith run`: assembles the modules of launch files, runs them and checks their results.

use std::{
    fmt,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use warpsmith_cubin::{Cubin, FoundCubin, fatbin, find_cubins};
use warpsmith_emulator::Emulator;
use warpsmith_isa::{Suffix, Target};
use warpsmith_runner::{
    Backend, Execution, Failure, Gpu, Launch, LaunchFile, LaunchPath, Phases, Role, npy, volume,
};

use super::{Outcome, files, parse_options, progress::Progress};
use crate::{Architecture, Assembled, Severity, assemble};

/// What makes this program serve launches on the GPU.
pub const WORKER_ARGUMENTS: [&str; 2] = ["run", "--gpu-worker"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("emulator").args(["emulate", "sanitize"]).multiple(true))]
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
    /// Retarget each module to this architecture, and skip those that need a later one
    #[arg(long, conflicts_with = "cubin")]
    arch: Option<Architecture>,
    /// Also run each folder's bench.toml and time it; a launch file given by name is timed too
    #[arg(long)]
    bench: bool,
    /// Show each launch's image, arguments, blocks and waves, and where its time goes
    #[arg(long)]
    explain: bool,
    /// Write each output into this folder, as LAUNCH.BUFFER.npy
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
    /// Run on the emulator, which needs no GPU
    #[arg(long, conflicts_with = "bench")]
    emulate: bool,
    /// Emulate, and report races, reads of uninitialized memory and misuse of barriers
    #[arg(long, conflicts_with = "bench")]
    sanitize: bool,
    /// Emulate only these blocks, as in 0,5,-1, and compare only the elements that they change
    #[arg(long, requires = "emulator", conflicts_with = "save", value_name = "N,...")]
    #[arg(value_delimiter = ',', allow_hyphen_values = true)]
    blocks: Option<Vec<i64>>,
    /// Print each instruction that the emulator executes, to standard error
    #[arg(long, requires = "emulator")]
    trace: bool,
    /// Picks the emulator's garbage, and the order in which it runs warps and diverged lanes
    #[arg(long, requires = "emulator")]
    seed: Option<u64>,
    /// The time after which a launch counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Serve launches to the process that started this one
    #[arg(long, hide = true, exclusive = true)]
    gpu_worker: bool,
}

/// What is printed before and after a launch's own line, whether or not its results are right.
#[derive(Default)]
struct Story {
    printed: String,
    explanation: String,
}

/// How a launch ended that did not fail, with what there is to say after its name.
enum Verdict {
    Passed(String),
    /// It was run for its time or to save its outputs, and some of those have no expected file.
    Uncompared(String),
    Skipped,
}

/// How many launches ended in each way.
#[derive(Default)]
struct Counts {
    passed: usize,
    failed: usize,
    uncompared: usize,
    skipped: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} passed, {} failed", self.passed, self.failed)?;
        let others = [(self.uncompared, "not compared"), (self.skipped, "skipped")];
        let mut others = others.into_iter().filter(|&(count, _)| count > 0);
        others.try_for_each(|(count, fate)| write!(out, ", {count} {fate}"))
    }
}

/// The cubin of a launch, and the lines that say where it comes from.
struct Image {
    bytes: Vec<u8>,
    origin: String,
}

impl Arguments {
    pub fn run(mut self) -> Outcome {
        self.emulate |= self.sanitize;
        if self.gpu_worker {
            Gpu::serve()?;
            return Ok(ExitCode::SUCCESS);
        }
        let launches = self.launches()?;
        let cubin = self.cubin.as_deref().map(read).transpose()?;
        let mut backend = self.backend();
        if self.save.is_some() && launches.len() > 1 {
            return Err("--save takes the outputs of one launch only".into());
        }
        let (mut counts, progress) = (Counts::default(), Progress::new(launches.len()));
        for (path, is_timed) in &launches {
            let name = path.display();
            let mut story = Story::default();
            let run =
                || self.run_one(path, *is_timed, cubin.as_deref(), backend.as_mut(), &mut story);
            let (count, verdict) = match progress.during(path, run) {
                Ok(Verdict::Passed(remarks)) => {
                    (&mut counts.passed, format!("ok   {name}{remarks}"))
                }
                Ok(Verdict::Uncompared(remarks)) => {
                    (&mut counts.uncompared, format!("ok   {name}{remarks}"))
                }
                Ok(Verdict::Skipped) => {
                    (&mut counts.skipped, format!("skip {name}: it needs a later architecture"))
                }
                Err(failure @ Failure::Unavailable(_)) => return Err(failure.into()),
                Err(failure) => (&mut counts.failed, format!("FAIL {name}: {failure}")),
            };
            *count += 1;
            progress.above(|| {
                write!(io::stdout(), "{}{verdict}\n{}", story.printed, story.explanation)
            })?;
        }
        writeln!(io::stdout(), "{counts}")?;
        if counts.skipped == launches.len() {
            return Err("every launch was skipped".into());
        }
        Ok(if counts.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn backend(&self) -> Box<dyn Backend> {
        let time_limit = Duration::from_secs(self.timeout.into());
        if !self.emulate {
            return Box::new(Gpu::new(&WORKER_ARGUMENTS, time_limit));
        }
        Box::new(Emulator {
            time_limit,
            seed: self.seed.unwrap_or(0),
            trace: self.trace.then(|| Box::new(io::LineWriter::new(io::stderr())) as _),
            blocks: self.blocks.clone(),
            sanitize: self.sanitize,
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

    fn run_one(
        &self,
        path: &Path,
        is_timed: bool,
        cubin: Option<&[u8]>,
        backend: &mut dyn Backend,
        story: &mut Story,
    ) -> Result<Verdict, Failure> {
        let mut phases = Phases::default();
        let mut file = phases.time("reading the launch file", || LaunchFile::load(path))?;
        (file.launch.is_timed, file.launch.is_explained) = (is_timed, self.explain);
        file.options.extend(self.options.iter().cloned());
        if self.sanitize {
            file.options.push("-lineinfo".into());
        }
        let mut retargeted = None;
        if let Some(architecture) = self.arch {
            retargeted = crate::ptx::retarget(&file.read_module()?, architecture);
            if retargeted.is_none() {
                return Ok(Verdict::Skipped);
            }
            file.options.push(format!("-arch={architecture}"));
        }
        let image =
            phases.time("making or finding the cubin", || image_for(&mut file, retargeted, cubin));
        let image = image.map_err(Failure::Invalid)?;
        let mut whole = Phases::default();
        let mut execution =
            whole.time("emulating", || backend.execute(&file.launch, &image.bytes))?;
        story.printed = std::mem::take(&mut execution.printed);
        if self.explain {
            phases.0.append(if self.emulate { &mut whole.0 } else { &mut execution.phases.0 });
            story.explanation = explain(&file.launch, &image, &execution, &phases)?;
        }
        let mut remarks = String::new();
        if let Some(blocks) = &self.blocks {
            remarks += &expect_only_changes(&mut file.launch, blocks, &image, &execution)?;
        }
        let comparison = file.launch.compare(&execution);
        if let Some(folder) = &self.save {
            let kept = save(folder, path, &file, &execution, comparison.is_ok());
            story.explanation += &kept.map_err(Failure::Invalid)?;
        }
        comparison?;

        if let Some(microseconds) = execution.microseconds {
            remarks += &format!(": {microseconds:.1} us");
        }
        let uncompared = Vec::from_iter(file.launch.uncompared_outputs());
        let complaint = format!("not compared, no expected file: {}", uncompared.join(", "));
        if uncompared.is_empty() {
            Ok(Verdict::Passed(remarks))
        } else if is_timed || self.save.is_some() {
            Ok(Verdict::Uncompared(format!("{remarks} ({complaint})")))
        } else {
            Err(Failure::Invalid(format!("{complaint}; --save records one")))
        }
    }
}

/// Expects each element of an output that the chosen `blocks` did not change to be as it started,
/// and says for the launch's line how many are left to compare.
fn expect_only_changes(
    launch: &mut Launch,
    blocks: &[i64],
    image: &Image,
    execution: &Execution,
) -> Result<String, Failure> {
    let cubin = Cubin::read(&image.bytes).map_err(|error| Failure::Invalid(error.to_string()))?;
    let mut most = 0;
    for step in &launch.steps {
        let grid = step.in_blocks(step.kernel_in(&cubin, &launch.buffers)?).grid;
        most = most.max(volume(grid) as i128);
    }
    if let Some(block) = blocks.iter().find(|&&block| !(-most..most).contains(&block.into())) {
        return Err(Failure::Invalid(format!("there is no block {block} in a grid of {most}")));
    } else if launch.steps.iter().all(|step| step.is_cooperative) {
        return Ok(": every block ran, as a cooperative launch needs".into());
    }
    let (mut changed, mut total) = (0, 0);
    for buffer in &mut launch.buffers {
        let (mut start, size) = (buffer.contents(), buffer.element.size());
        let variable = cubin.variables.iter().find(|variable| variable.name == buffer.name);
        if let Some(variable) = variable.filter(|_| buffer.keeps_initializer()) {
            start.iter_mut().zip(variable.contents.iter().flatten()).for_each(|(to, &it)| *to = it);
        }
        let Role::Output { expected: Some(expected), .. } = &mut buffer.role else { continue };
        let elements = execution.outputs[&buffer.name].chunks(size).zip(start.chunks(size));
        for (want, (got, start)) in expected.chunks_mut(size).zip(elements) {
            total += 1;
            match got == start {
                true => want.copy_from_slice(start),
                false => changed += 1,
            }
        }
    }
    let names = Vec::from_iter(blocks.iter().map(i64::to_string)).join(",");
    Ok(format!(
        ": blocks {names} only, compared in the {changed} of {total} elements that they changed"
    ))
}

fn explain(
    launch: &Launch,
    image: &Image,
    execution: &Execution,
    phases: &Phases,
) -> Result<String, Failure> {
    let cubin = Cubin::read(&image.bytes).map_err(|error| Failure::Invalid(error.to_string()))?;
    let target = Target::of(cubin.architecture);
    let target = target
        .ok_or_else(|| Failure::Unsupported(format!("{} is not known", cubin.architecture)))?;
    let (cubin, device) = (&cubin, execution.device.as_ref());
    Ok(format!("  Code\n{}{}", image.origin, LaunchPath { launch, cubin, target, device, phases }))
}

/// Writes the outputs, and gives a line for each that it does not write.
///
/// Beside a launch file of the same name they are expected results. So there, no file is replaced
/// and a wrong launch adds none.
fn save(
    folder: &Path,
    path: &Path,
    file: &LaunchFile,
    execution: &Execution,
    is_right: bool,
) -> Result<String, String> {
    std::fs::create_dir_all(folder)
        .map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
    let are_expected = folder.join(path.file_name().unwrap_or_default()).exists();
    let (stem, mut notes) = (path.file_stem().unwrap_or_default().display(), String::new());
    for buffer in &file.launch.buffers {
        let Some(bytes) = execution.outputs.get(&buffer.name) else { continue };
        let output = folder.join(format!("{stem}.{}.npy", buffer.name.replace('/', "_")));
        let reason = if are_expected && output.exists() {
            "it is the expected result; delete it to record another"
        } else if are_expected && !is_right {
            "a launch that fails must not set what is expected"
        } else {
            files::write_output(&output, &npy::write(buffer.element, bytes), &file.inputs)?;
            continue;
        };
        notes += &format!("     {} is not written: {reason}\n", output.display());
    }
    Ok(notes)
}

fn image_for(
    file: &mut LaunchFile,
    retargeted: Option<String>,
    given: Option<&[u8]>,
) -> Result<Image, String> {
    let bytes = given.map_or_else(|| read(&file.module), |bytes| Ok(bytes.to_vec()))?;
    if given.is_some() || fatbin::holds_machine_code(&bytes) {
        let options = parse_options(&file.options).map_err(|error| error.to_string())?;
        return pick_cubin(&bytes, &file.launch.first().kernel, options.architecture);
    }
    let origin =
        format!("    assembled from {} {}\n", file.module.display(), file.options.join(" "));
    let source = retargeted.unwrap_or_else(|| files::text(bytes));
    let assembled = assemble_module(file, &source, &[])?;
    file.launch.adopt_claims(assembled.report.claims());
    Ok(Image { bytes: assembled.cubin, origin })
}

/// A launch's module, assembled under its own options and then `more`.
pub fn assemble_module(
    file: &LaunchFile,
    source: &str,
    more: &[String],
) -> Result<Assembled, String> {
    let options =
        parse_options(file.options.iter().chain(more)).map_err(|error| error.to_string())?;
    assemble(source, &options).map_err(|diagnostics| {
        let module = file.module.display();
        let errors = diagnostics.0.iter().filter(|one| one.severity >= Severity::Error);
        let lines = errors.map(|error| match error.span {
            Some(span) => format!("{module}, line {}: {}", span.line(source), error.message),
            None => format!("{module}: {}", error.message),
        });
        Vec::from_iter(lines).join("\n     ")
    })
}

/// Of the cubins in a file that have `kernel` and are nearest to `architecture`, the one that the
/// driver would take: one for `sm_90a` before one for `sm_90`, and otherwise the first.
fn pick_cubin(bytes: &[u8], kernel: &str, architecture: Architecture) -> Result<Image, String> {
    let cubins = find_cubins(bytes, None).map_err(|error| error.to_string())?;
    let best = cubins.into_iter().min_by_key(|FoundCubin { cubin, .. }| {
        let lacks_kernel = cubin.kernels.iter().all(|it| it.name != kernel);
        let distance = cubin.architecture.number.abs_diff(architecture.number);
        (lacks_kernel, distance, cubin.architecture.suffix != Suffix::Specific)
    });
    let best = best.ok_or("the file holds no cubin")?;
    let taken = best.cubin.architecture;
    let describe = |(number, image): (usize, fatbin::Image)| {
        let verdict = match image.kind {
            _ if number == best.number => "taken",
            fatbin::Kind::Cubin if image.architecture.number == taken.number => {
                "it suits the GPU, but comes second"
            }
            fatbin::Kind::Cubin => "for another GPU",
            fatbin::Kind::Ptx => "the driver compiles PTX only where no cubin suits the GPU",
            fatbin::Kind::Other => "not for the driver",
        };
        format!(
            "    image {number}, {} for {}, {} bytes: {verdict}\n",
            image.kind, image.architecture, image.size
        )
    };
    let origin = (1..).zip(fatbin::images(bytes).unwrap_or_default()).map(describe).collect();
    Ok(Image { bytes: best.bytes, origin })
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    files::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}
