//! `warpsmith compare`: runs each kernel of a program from both assemblers, on the same memory.

mod assemblers;
mod judge;
mod reduce;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use warpsmith_runner::{ElementType, Failure, LaunchFile, Role};

use super::{
    Outcome,
    capture::{self, Choices},
    files,
    kernel::{Freedom, Outline},
    progress::Progress,
};
use crate::ptx;
use assemblers::Build;
use judge::{Judge, Machine, Setup, Verdict};
pub use reduce::Reduce;
use table::{Comparison, Row};

/// Compare the results and times of a program's kernels with those of ptxas's code
///
/// The status is 1 if a kernel differs or fails, 2 if none was compared or the program failed, and
/// otherwise 0.
#[derive(clap::Args)]
pub struct Arguments {
    /// Launch files, or folders of them such as capture writes
    #[arg(
        value_name = "CASE|FOLDER",
        required_unless_present = "command",
        conflicts_with = "command"
    )]
    paths: Vec<PathBuf>,
    /// A CUDA program and its arguments, whose launches are captured first
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// Keep the program's cases in this new or empty folder
    #[arg(long, value_name = "FOLDER", requires = "command")]
    keep: Option<PathBuf>,
    /// Also write the table as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the table as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    choices: Choices,
}

/// A launch file's path, and what it says apart from its buffers.
type Case = (PathBuf, Result<LaunchFile, Failure>);

/// What both assemblers made of one module, and what its PTX shows of each kernel.
struct Builds {
    theirs: Result<Build, String>,
    ours: Result<Build, String>,
    kernels: FxHashMap<String, (Vec<ElementType>, BTreeSet<Freedom>)>,
}

impl Arguments {
    pub fn run(mut self, program: &str) -> Outcome {
        let (temporary, mut comparison, mut status) =
            (tempfile::tempdir()?, Comparison::default(), 0);
        if !self.command.is_empty() {
            let (folder, summary);
            folder = self.keep.clone().unwrap_or(temporary.path().into());
            (status, summary) = capture::capture(&folder, &self.choices, &self.command, program)?;
            write!(io::stderr(), "{program}: {summary}")?;
            (self.paths, comparison.not_captured) = (vec![folder], summary.missed);
            self.setup.ptxas = self.setup.ptxas.or(summary.ptxas);
        }
        let cases = self.cases()?;
        if cases.is_empty() {
            return Err("there is no launch to compare".into());
        }
        let builds = self.assemble(&cases)?;
        let (mut judge, progress) = (self.setup.judge(), Progress::new(cases.len()));
        for (path, outline) in &cases {
            let builds = outline.as_ref().map(|it| &builds[&(&it.module, &it.options)]);
            let mut row = progress.during(path, || compare_case(&mut judge, path, builds))?;
            row.case = path.strip_prefix(temporary.path()).unwrap_or(path).display().to_string();
            comparison.launches.push(row);
        }
        drop(progress);
        write!(io::stdout(), "{}", comparison.text())?;
        let inputs = || cases.iter().filter_map(|it| it.1.as_ref().ok()).flat_map(|it| &it.inputs);
        for (path, text) in
            [(&self.json, comparison.json()), (&self.markdown, comparison.markdown())]
        {
            path.iter()
                .try_for_each(|path| files::write_output(path, text.as_bytes(), inputs()))?;
        }
        let verdicts = || comparison.launches.iter().map(|row| &row.verdict);
        if verdicts().any(Verdict::is_failure) {
            Ok(ExitCode::FAILURE)
        } else if status != 0 {
            Err(format!("the program ended with status {status}").into())
        } else if verdicts().all(|it| matches!(it, Verdict::NotCompared { .. })) {
            Err("no launch could be compared".into())
        } else {
            Ok(ExitCode::SUCCESS)
        }
    }

    /// Each launch file that is wanted, read without its buffers.
    fn cases(&self) -> Result<Vec<Case>, String> {
        let mut paths = Vec::new();
        for path in &self.paths {
            if path.is_file() {
                paths.push(path.clone());
                continue;
            }
            let found = LaunchFile::find_all(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            paths.extend(found.into_iter().filter(|it| !LaunchFile::is_benchmark(it)));
        }
        let cases = paths
            .into_iter()
            .map(|path| (LaunchFile::outline(&path), path))
            .map(|(file, path)| (path, file));
        Ok(cases
            .filter(|it| {
                it.1.as_ref().map_or(true, |it| self.choices.wants(&it.launch.first().kernel))
            })
            .collect())
    }

    /// Assembles each module once, with just the kernels that are launched.
    fn assemble<'c>(
        &self,
        cases: &'c [Case],
    ) -> Result<BTreeMap<(&'c PathBuf, &'c Vec<String>), Builds>, String> {
        let programs = self.setup.programs()?;
        let mut modules = BTreeMap::<_, (&LaunchFile, BTreeSet<&str>)>::new();
        for file in cases.iter().filter_map(|case| case.1.as_ref().ok()) {
            let (_, kernels) =
                modules.entry((&file.module, &file.options)).or_insert((file, BTreeSet::new()));
            kernels.extend(file.launch.steps.iter().map(|step| step.kernel.as_str()));
        }
        let (setup, progress) = (&self.setup, Progress::new(modules.len()));
        let build = |(key, (file, kernels)): (_, (&LaunchFile, BTreeSet<&str>))| {
            (key, progress.during(&file.module, || Builds::new(setup, &programs, file, &kernels)))
        };
        Ok(modules.into_par_iter().map(build).collect())
    }
}

impl Builds {
    fn new(
        setup: &Setup,
        [ptxas, other]: &[PathBuf; 2],
        file: &LaunchFile,
        kernels: &BTreeSet<&str>,
    ) -> Self {
        let (source, options) = match setup.module_of(file) {
            Ok(module) => module,
            Err(reason) => {
                return Self {
                    theirs: Err(reason.clone()),
                    ours: Err(reason),
                    kernels: FxHashMap::default(),
                };
            }
        };
        let own_options = [&options[..], &setup.options].concat();
        let (theirs, ours) = rayon::join(
            || assemblers::assemble(ptxas, &source, &options, kernels),
            || assemblers::assemble(other, &source, &own_options, kernels),
        );
        let module = ptx::check_as_written(&source);
        let outlines = module.iter().flat_map(Outline::all).filter(|it| kernels.contains(it.0));
        Self {
            theirs,
            ours,
            kernels: outlines
                .map(|(name, it)| (name.into(), (it.floats(), it.freedoms())))
                .collect(),
        }
    }
}

/// Fails only if nothing can be run here.
fn compare_case(
    judge: &mut Judge,
    path: &Path,
    builds: Result<&Builds, &Failure>,
) -> Result<Row, Failure> {
    let (builds, mut launch) = match builds
        .map_err(Clone::clone)
        .and_then(|it| Ok((it, LaunchFile::load(path)?.launch)))
    {
        Ok(loaded) => loaded,
        Err(failure) => {
            return Ok(Row::new("", Verdict::NotCompared { reason: failure.to_string() }));
        }
    };
    // Memory is recorded as an input also when the kernel wrote what was there already. The emulator
    // rounds some results otherwise than a GPU, and then changes it.
    if launch.is_recorded() && matches!(judge.machine, Machine::Emulator(_)) {
        for buffer in launch.buffers.iter_mut().filter(|buffer| buffer.role == Role::Input) {
            buffer.role = Role::Output { expected: None, tolerance: None };
        }
    }
    let kernel = launch.first().kernel.clone();
    let (theirs, ours) = match (&builds.theirs, &builds.ours) {
        (Err(reason), _) => {
            return Ok(Row::new(&kernel, Verdict::NotCompared { reason: reason.clone() }));
        }
        (_, Err(reason)) => {
            return Ok(Row::new(&kernel, Verdict::Fails { reason: reason.clone() }));
        }
        (Ok(theirs), Ok(ours)) => (theirs, ours),
    };
    let (floats, freedoms) = builds.kernels.get(&kernel).cloned().unwrap_or_default();
    let cubins = [&theirs.cubin[..], &ours.cubin];
    let (verdict, reference) = judge.compare(&launch, cubins, &floats)?;
    let mut row = Row::new(&kernel, verdict);
    if let Verdict::Differs { .. } | Verdict::Fails { .. } | Verdict::NotDeterministic { .. } =
        row.verdict
    {
        row.remarks.extend(freedoms.iter().map(Freedom::to_string));
    }
    let is_comparable = launch.is_recorded() && matches!(judge.machine, Machine::Gpu(_));
    row.is_as_recorded = reference.filter(|_| is_comparable).map(|it| launch.compare(&it).is_ok());
    [row.ptxas.resources, row.warpsmith.resources] =
        [theirs, ours].map(|build| build.resources(&kernel));
    if !matches!(row.verdict, Verdict::Fails { .. } | Verdict::NotCompared { .. })
        && let Some(times) = judge.time(launch, cubins)
    {
        [row.ptxas.microseconds, row.warpsmith.microseconds] = times.map(Some);
    }
    Ok(row)
}
