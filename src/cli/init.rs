//! `warpsmith init`: writes a launch file to fill in.

use std::{
    fmt::Write as _,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};
use warpsmith_hints::{choose_kernels, demangled};

use warpsmith_hints as hints;
use warpsmith_runner::ElementType;

use super::{Outcome, files, kernel::Outline};
use crate::ptx::{self, Type, Variable};

/// What the file starts out with, for a block that the kernel leaves open and for each buffer.
const THREADS: u32 = 128;
const ELEMENTS: u32 = 1024;

/// Write a launch file for a kernel, to fill in
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "KERNEL.ptx")]
    module: PathBuf,
    /// Which kernel, by its name or a part of it, if the module has several
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// The new file, or - for standard output [default: check.toml beside the module]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let name = self.module.display();
        let source = files::read_text(&self.module).map_err(|error| format!("{name}: {error}"))?;
        let module = ptx::check_as_written(&source).map_err(|error| format!("{name}{error}"))?;
        let mut kernels = Vec::from_iter(Outline::all(&module));
        let names = Vec::from_iter(kernels.iter().map(|it| it.0));
        if let Some(wanted) = &self.kernel {
            let chosen = choose_kernels(wanted, names).map_err(|it| format!("{name}: {it}"))?;
            kernels.retain(|it| chosen.contains(&it.0));
        }
        let [(kernel, outline)] = &kernels[..] else {
            let names = Vec::from_iter(kernels.iter().map(|it| demangled(it.0)));
            let advice = hints::for_kernel("", names.iter().map(String::as_str));
            return Err(format!("{name}: choose a kernel with --kernel; {advice}").into());
        };

        let output =
            self.output.clone().unwrap_or_else(|| self.module.with_file_name("check.toml"));
        let is_beside = output.parent() == self.module.parent() || output == Path::new("-");
        let path = if is_beside {
            self.module.file_name().unwrap_or_default().into()
        } else {
            self.module.canonicalize()?
        };
        let text = format!(
            "module = {}\noptions = [\"-arch={}\"]\nkernel = {}\n{}",
            quoted(&path.to_string_lossy()),
            module.target,
            quoted(kernel),
            launch_text(outline)
        );
        if output == Path::new("-") {
            return Ok(io::stdout().write_all(text.as_bytes()).map(|()| ExitCode::SUCCESS)?);
        }
        let (shown, folder) = (output.display(), output.parent().filter(|it| *it != Path::new("")));
        File::create_new(&output)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| format!("cannot write {shown}: {error}"))?;
        let folder = folder.unwrap_or(Path::new(".")).display();
        writeln!(
            io::stdout(),
            "Wrote {shown}. Fill it in, and record its results:\n  warpsmith run {shown} --save {folder}"
        )?;
        Ok(ExitCode::SUCCESS)
    }
}

/// JSON's strings are TOML's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The type that a launch file has for a scalar of PTX.
fn element_of(variable: &Variable) -> Option<ElementType> {
    let name = variable.element.to_string();
    let integer = || name.replacen('b', "u", 1).parse().ok();
    name.parse().ok().or_else(integer)
}

fn launch_text(outline: &Outline) -> String {
    let directives = outline.directives();
    let most = directives.most_threads().map_or(THREADS, |most| most.min(THREADS));
    let (grid, block) = (
        directives.required_cluster.unwrap_or([1; 3]),
        directives.required_threads.unwrap_or([most, 1, 1]),
    );
    let mut text = format!(
        "grid = {grid:?}\nblock = {block:?}\nshared = 0  # bytes of dynamic shared memory\nargs = [\n"
    );
    let mut buffers = String::new();
    let float = outline.floats().first().map_or(ElementType::U32, |&it| it);
    for (number, (_, parameter)) in (1..).zip(outline.parameters()) {
        let Variable { name, size, element, .. } = parameter;
        let line = match element_of(parameter).filter(|it| it.size() as u64 == *size) {
            _ if *size == 8 && matches!(element, Type::U64 | Type::B64) => {
                _ = write!(
                    buffers,
                    "\n[buffers.buffer{number}]\ntype = \"{float}\"\ncount = {ELEMENTS}\n\
                    random = {{ min = 0, max = 1, seed = {number} }}\noutput = true  # remove this from an input\n"
                );
                format!(
                    "{{ ptr = \"buffer{number}\" }},  # {name}; or {{ u64 = 0 }} if it is no address"
                )
            }
            Some(element) => format!("{{ {element} = 0 }},  # {name}"),
            None => format!("{{ bytes = \"{}\" }},  # {name}", "00".repeat(*size as usize)),
        };
        _ = writeln!(text, "    {line}");
    }
    for variable in outline.variables().filter(|it| it.initializer.is_none() && it.size > 0) {
        let element = element_of(variable).unwrap_or(ElementType::U8);
        _ = write!(
            buffers,
            "\n[buffers.{}]\nvariable = true\ntype = \"{element}\"\ncount = {}\nvalue = 0\nscratch = true\n",
            quoted(variable.name),
            variable.size / element.size() as u64
        );
    }
    text + "]\n" + &buffers
}
