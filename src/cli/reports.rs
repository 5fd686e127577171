//! The assembler's options that ask for explanations, reports and the text of a stage.

use std::{
    error::Error,
    fmt::Write,
    fs::File,
    io::{self, Read, Write as _},
    path::{Path, PathBuf},
    str::FromStr,
};

use strum::VariantNames;
use warpsmith_analysis::{AssumedLaunch, control_flow_graph, hazard};
use warpsmith_cubin::{Cubin, fatbin::holds_machine_code};

use super::{
    files,
    input::{Selection, narrow},
};
use crate::{
    Architecture,
    pipeline::Snapshot,
    report::explain::{Explanation, Request, Subject},
};

type Trouble = Box<dyn Error + Send + Sync>;

#[derive(clap::Args)]
#[group(id = "reports")]
pub struct Arguments {
    /// Explain each kernel's registers, spills, occupancy and loops, and give advice. The input
    /// may also be a cubin or a library
    #[arg(long)]
    explain: bool,
    /// Write all of that to these files, each a .json or a .html
    #[arg(long, value_name = "FILE,...", value_delimiter = ',', value_parser = ReportFile::from_str)]
    report: Vec<ReportFile>,
    /// For those two, only the kernels with this name, or with this in their names
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// For those two, set the kernels of this cubin or library, such as ptxas's, beside them
    #[arg(long, value_name = "FILE")]
    beside: Option<PathBuf>,
    /// The threads of a block, for those two; the default is the kernel's own, or 256
    #[arg(long, value_name = "THREADS", value_parser = block_size)]
    block_size: Option<u32>,
    /// The dynamic shared memory of a block, for those two
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    dynamic_shared: Option<u32>,
    /// Print or write lowered, optimized, selected, scheduled, allocated, sass or cfg
    #[arg(long, value_name = "STAGE[=FILE],...", value_delimiter = ',', value_parser = Emission::from_str)]
    emit: Vec<Emission>,
}

#[derive(Clone)]
enum ReportFile {
    Json(PathBuf),
    Html(PathBuf),
}

impl FromStr for ReportFile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.rsplit_once('.') {
            Some((_, "json")) => Ok(Self::Json(name.into())),
            Some((_, "html")) => Ok(Self::Html(name.into())),
            _ => Err(format!("The name of the report '{name}' must end in .json or .html")),
        }
    }
}

#[derive(Clone)]
struct Emission(Form, Option<PathBuf>);

#[derive(Clone, Copy)]
enum Form {
    Snapshot(Snapshot),
    Sass,
    Graph,
}

impl FromStr for Emission {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, path) =
            text.split_once('=').map_or((text, None), |(name, path)| (name, Some(path.into())));
        let form = match name {
            "sass" => Form::Sass,
            "cfg" => Form::Graph,
            _ => Form::Snapshot(name.parse().map_err(|_| {
                format!(
                    "'{name}' cannot be emitted; these can: {}, sass, cfg",
                    Snapshot::VARIANTS.join(", ")
                )
            })?),
        };
        Ok(Self(form, path))
    }
}

fn block_size(text: &str) -> Result<u32, String> {
    let threads = text.parse().ok().filter(|threads| (1..=1024).contains(threads));
    threads.ok_or_else(|| format!("'{text}': expected a block size from 1 to 1024"))
}

fn bytes(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("'{text}': expected a number of bytes"))
}

impl Arguments {
    pub fn are_wanted(&self) -> bool {
        self.explains() || !self.emit.is_empty()
    }

    fn explains(&self) -> bool {
        self.explain || !self.report.is_empty()
    }

    fn launch(&self) -> AssumedLaunch {
        AssumedLaunch { threads: self.block_size, dynamic_shared: self.dynamic_shared.unwrap_or(0) }
    }

    /// Explains the input if that is machine code, of which nothing is left to assemble.
    pub fn produce_for_machine_code(
        &self,
        inputs: &[PathBuf],
        architecture: Option<Architecture>,
    ) -> Option<Result<String, Trouble>> {
        let [path] = inputs else { return None };
        let mut magic = [0; 8];
        File::open(Some(path).filter(|it| self.explains() && it.is_file())?)
            .ok()?
            .read_exact(&mut magic)
            .ok()?;
        holds_machine_code(&magic).then(|| {
            if !self.emit.is_empty() {
                return Err("--emit needs PTX; `warpsmith dis` lists machine code".into());
            }
            self.present(self.explain_file(path, architecture, self.kernel.as_deref())?, inputs)
        })
    }

    /// Without an `architecture`, takes the file's latest.
    fn explain_file(
        &self,
        path: &Path,
        architecture: Option<Architecture>,
        kernel: Option<&str>,
    ) -> Result<Explanation, Trouble> {
        let name = path.display().to_string();
        let mut cubins =
            Selection { architecture }.read(path).map_err(|it| format!("{name}: {it}"))?;
        let held = cubins.iter().map(|found| found.cubin.architecture);
        let latest = held.max_by_key(|it| it.number).expect("a file has at least one cubin");
        if cubins.extract_if(.., |found| found.cubin.architecture != latest).count() > 0 {
            writeln!(io::stderr(), "{name}: took the code for {latest}; -arch chooses another")?;
        }
        narrow(&mut cubins, kernel).map_err(|error| format!("{name}: {error}"))?;
        Explanation::of_cubins(&name, &cubins, self.launch())
    }

    /// Writes the files that were asked for, and gives the text for standard output.
    pub fn produce(&self, subject: Subject, inputs: &[PathBuf]) -> Result<String, Trouble> {
        let mut printed = String::new();
        for Emission(form, path) in &self.emit {
            let text = emit(*form, subject)?;
            match path {
                Some(path) => files::write_output(path, text.as_bytes(), inputs)?,
                None => printed += &text,
            }
        }
        if self.explains() {
            let request = Request {
                launch: self.launch(),
                kernel: self.kernel.as_deref(),
                tries_limits: true,
            };
            printed += &self.present(Explanation::new(subject, request)?, inputs)?;
        }
        Ok(printed)
    }

    fn present(&self, mut explanation: Explanation, inputs: &[PathBuf]) -> Result<String, Trouble> {
        if let Some(path) = &self.beside {
            let architecture = explanation.architecture.parse().ok();
            explanation.set_beside(self.explain_file(path, architecture, None)?)?;
        }
        for file in &self.report {
            let (path, text) = match file {
                ReportFile::Json(path) => (path, serde_json::to_string(&explanation)? + "\n"),
                ReportFile::Html(path) => {
                    (path, explanation.html(|file| read_source(&explanation.input, file))?)
                }
            };
            files::write_output(path, text.as_bytes(), inputs.iter().chain(&self.beside))?;
        }
        Ok(if self.explain { explanation.to_string() } else { String::new() })
    }
}

fn emit(form: Form, subject: Subject) -> Result<String, Trouble> {
    let (assembled, mut text) = (subject.assembled, String::new());
    match form {
        Form::Snapshot(stage) => {
            for trace in assembled.report.kernels.iter().flat_map(|kernel| &kernel.traces) {
                writeln!(text, "// {}, {stage}\n{}", trace.name, trace.stages[&stage])?;
            }
        }
        Form::Sass => write!(text, "{}", crate::asm::print(&Cubin::read(&assembled.cubin)?))?,
        Form::Graph => {
            for kernel in &Cubin::read(&assembled.cubin)?.kernels {
                write!(text, "{}", control_flow_graph(kernel, &hazard::instructions(kernel)?))?;
            }
        }
    }
    Ok(text)
}

/// The text of a file that a `.file` directive names: where it says, or else beside the PTX.
pub(super) fn read_source(ptx: &str, file: &str) -> Option<String> {
    let beside = Path::new(file).file_name().map(|name| Path::new(ptx).with_file_name(name));
    files::read_source(Path::new(file)).or_else(|| files::read_source(&beside?))
}
