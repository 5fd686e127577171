//! `exec --report-dir`: a page for each module of a build, and one that ranks all their kernels.
//!
//! Each run of the assembler writes its module's page, and its rows beside it. `exec` gathers the
//! rows when the build has ended.

use std::{
    env,
    error::Error,
    ffi::OsString,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;
use warpsmith_hints::counted;

use crate::{
    KernelReport, Options, assemble,
    cli::{files, reports::read_source},
    report::explain::{
        Explanation, KernelExplanation, Request, Subject, index_page, is_index_page,
    },
};

const VARIABLE: &str = "WARPSMITH_REPORT_DIR";
const INDEX: &str = "index.html";
const MODULES: &str = "modules";
/// A module's files are named by a hash of this many hexadecimal digits.
const HASH_DIGITS: usize = 32;

/// The folder of a report that is being made.
pub struct BuildReport(PathBuf);

#[derive(Serialize, Deserialize)]
struct Row {
    name: String,
    module: String,
    architecture: String,
    page: String,
    spill_bytes: u32,
    stack_bytes: u32,
    registers: u32,
    occupancy: f64,
    limiter: String,
    instructions: usize,
    milliseconds: f64,
}

#[derive(Serialize)]
struct Index {
    command: String,
    kernels: Vec<Row>,
}

impl BuildReport {
    /// Takes an earlier report out of `folder`, and has the assemblers under `command` fill it.
    pub fn begin(folder: &Path, command: &mut Command) -> Result<Self, String> {
        let report = std::path::absolute(folder).map(Self);
        let report = report.and_then(|report| report.clear().map(|()| report));
        let report = report.map_err(|error| format!("{}: {error}", folder.display()))?;
        command.env(VARIABLE, &report.0);
        Ok(report)
    }

    fn clear(&self) -> io::Result<()> {
        if fs::read(self.0.join(INDEX)).is_ok_and(|page| !is_index_page(&page)) {
            return Err(io::Error::other(format!("its {INDEX} is no report, and would be lost")));
        }
        fs::create_dir_all(self.0.join(MODULES))?;
        [self.files("html")?, self.files("json")?].iter().flatten().try_for_each(fs::remove_file)
    }

    /// Those that runs of the assembler wrote.
    fn files(&self, extension: &str) -> io::Result<Vec<PathBuf>> {
        let paths = fs::read_dir(self.0.join(MODULES))?.map(|entry| Ok(entry?.path()));
        let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| {
            let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
            path.extension().is_some_and(|it| it == extension)
                && stem.len() == HASH_DIGITS
                && stem.iter().all(u8::is_ascii_hexdigit)
        });
        paths.sort();
        Ok(paths)
    }

    pub fn finish(self, command: &[OsString], program: &str) -> Result<(), Box<dyn Error>> {
        let mut kernels = Vec::new();
        for path in self.files("json")? {
            kernels.extend(serde_json::from_slice::<Vec<Row>>(&fs::read(&path)?)?);
            fs::remove_file(path)?;
        }
        let (count, path) = (counted(kernels.len(), "kernel"), self.0.join(INDEX));
        let command = command.join(" ".as_ref()).to_string_lossy().into();
        let page = index_page(&Index { command, kernels }).map_err(|error| error.to_string())?;
        files::replace(&path, page.as_bytes())?;
        Ok(writeln!(io::stderr(), "{program}: reported on {count} in {}", path.display())?)
    }
}

/// Adds a module to the report of the `exec` that this process runs under, if it makes one.
pub fn record(subject: Subject) -> Result<(), Box<dyn Error + Send + Sync>> {
    let timed = &subject.assembled.report.kernels;
    let Some(folder) = env::var_os(VARIABLE).filter(|_| !timed.is_empty()) else { return Ok(()) };
    // Keeping traces takes time, which is not to count as the kernels'.
    let options = &Options { keeps_traces: true, ..subject.options.clone() };
    let assembled = &assemble(subject.ptx, options)?;
    let mut explanation =
        Explanation::new(Subject { options, assembled, ..subject }, Request::default())?;
    let read = |file: &str| read_source(subject.name, file);
    explanation.input = module_name(subject.name, &explanation);

    let hash = XxHash3_128::oneshot(&[explanation.input.as_bytes(), &assembled.cubin].concat());
    let page = format!("{MODULES}/{hash:0HASH_DIGITS$x}.html");
    let row = |(index, (kernel, timed)): (usize, (&KernelExplanation, &KernelReport))| Row {
        name: kernel.demangled.clone(),
        module: explanation.input.clone(),
        architecture: explanation.architecture.clone(),
        page: format!("{page}#{index}"),
        spill_bytes: kernel.spill_store_bytes + kernel.spill_load_bytes,
        stack_bytes: kernel.stack_bytes,
        registers: kernel.registers,
        occupancy: kernel.occupancy.percent(kernel.occupancy.warps),
        limiter: kernel.occupancy.limiter.clone(),
        instructions: kernel.code.len(),
        milliseconds: timed.compile_time.as_secs_f64() * 1e3,
    };
    let rows = Vec::from_iter(explanation.kernels.iter().zip(timed).enumerate().map(row));
    let path = Path::new(&folder).join(&page);
    files::replace(&path, explanation.html(read)?.as_bytes())?;
    Ok(files::replace(&path.with_extension("json"), &serde_json::to_vec(&rows)?)?)
}

/// Compilers hand over temporary files. nvcc's are called `tmpxft_PID_COUNT-STEP_SOURCE.ptx`, and
/// of any other the first source line says more than the name.
fn module_name(input: &str, explanation: &Explanation) -> String {
    let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let name = last(input);
    if let Some(source) = name.strip_prefix("tmpxft_").and_then(|it| it.splitn(3, '_').nth(2)) {
        let source = source.trim_end_matches(".ptx");
        return source.split(".compute_").next().unwrap_or(source).into();
    }
    let mut sources = explanation.modules[0].places.iter().filter_map(|it| it.source.as_ref());
    sources.next().filter(|_| name.starts_with("tmp")).map_or(name, |source| last(&source.file))
}
