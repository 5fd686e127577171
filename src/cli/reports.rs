//! The assembler's options that ask for explanations, reports and the text of a stage.

use std::{
    error::Error,
    fmt::Write,
    path::{Path, PathBuf},
    str::FromStr,
};

use strum::VariantNames;
use warpsmith_analysis::{AssumedLaunch, control_flow_graph, hazard};
use warpsmith_cubin::Cubin;

use super::files;
use crate::{
    pipeline::Snapshot,
    report::explain::{Explanation, Subject},
};

/// A larger source file is left out of the page.
const MAX_SOURCE_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
#[group(id = "reports")]
pub struct Arguments {
    /// Explain each kernel's registers, spills, occupancy and loops, and give advice
    #[arg(long)]
    explain: bool,
    /// Write all of that to these files, each a .json or a .html
    #[arg(long, value_name = "FILE,...", value_delimiter = ',', value_parser = ReportFile::from_str)]
    report: Vec<ReportFile>,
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
        self.explain || !self.report.is_empty() || !self.emit.is_empty()
    }

    /// Writes the files that were asked for, and gives the text for standard output.
    pub fn produce(&self, subject: Subject, inputs: &[PathBuf]) -> Result<String, Box<dyn Error>> {
        let mut printed = String::new();
        for Emission(form, path) in &self.emit {
            let text = emit(*form, subject)?;
            match path {
                Some(path) => files::write_output(path, text.as_bytes(), inputs)?,
                None => printed += &text,
            }
        }
        if !self.explain && self.report.is_empty() {
            return Ok(printed);
        }
        let launch = AssumedLaunch {
            threads: self.block_size,
            dynamic_shared: self.dynamic_shared.unwrap_or(0),
        };
        let explanation = Explanation::new(subject, launch)?;
        if self.explain {
            write!(printed, "{explanation}")?;
        }
        for file in &self.report {
            let (path, text) = match file {
                ReportFile::Json(path) => (path, serde_json::to_string(&explanation)? + "\n"),
                ReportFile::Html(path) => {
                    (path, explanation.html(subject, |file| read_source(subject.name, file))?)
                }
            };
            files::write_output(path, text.as_bytes(), inputs)?;
        }
        Ok(printed)
    }
}

fn emit(form: Form, subject: Subject) -> Result<String, Box<dyn Error>> {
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
    [Some(file.into()), beside].into_iter().flatten().find_map(|path: PathBuf| {
        path.metadata()
            .ok()
            .filter(|it| it.is_file() && (1..=MAX_SOURCE_BYTES).contains(&it.len()))?;
        Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
    })
}
