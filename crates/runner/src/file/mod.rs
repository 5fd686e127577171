//! Launch files: the TOML that describes a [`Launch`], and the expected results beside it.

mod argument;
mod buffer;
pub mod npy;
mod store;

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize,
    de::{Deserializer, Visitor},
};

use crate::{ElementType, Failure, Launch, Number, Step};
use argument::ArgumentTable;
use buffer::BufferTable;
pub use store::Store;

/// The most bytes that the buffers of one launch may hold together.
const MAX_BYTES: u64 = 16 << 30;

/// A launch, and how to assemble its module.
#[derive(Clone, Debug)]
pub struct LaunchFile {
    /// The path of the PTX.
    pub module: PathBuf,
    /// The assembler's options, in ptxas's spelling.
    pub options: Vec<String>,
    pub launch: Launch,
    /// The launch file itself, and every file that it names.
    pub inputs: Vec<PathBuf>,
}

impl LaunchFile {
    /// Reads a launch file, the files that fill its buffers, and its expected results.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        Self::read(path, true)
    }

    /// Reads the launch file alone, which is quick. The launch has no buffers, and cannot be run.
    pub fn outline(path: &Path) -> Result<Self, Failure> {
        Self::read(path, false)
    }

    fn read(path: &Path, with_buffers: bool) -> Result<Self, Failure> {
        let load = || {
            let bytes = fs::read(path).map_err(|error| unreadable(path, &error))?;
            warpsmith_hints::for_utf16(&bytes).map_or(Ok(()), Err)?;
            let text = str::from_utf8(&bytes).map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                format!("line {line}: TOML must be saved as UTF-8")
            })?;
            let text = text.trim_start_matches('\u{feff}');
            let table = toml::from_str::<LaunchTable>(text).map_err(|error| {
                let before = error.span().map_or(0, |span| span.start);
                let line = 1 + text.bytes().take(before).filter(|&byte| byte == b'\n').count();
                format!("line {line}: {}", error.message())
            })?;
            table.resolve(path, with_buffers)
        };
        load().map_err(Failure::Invalid)
    }

    /// The text of the module.
    pub fn read_module(&self) -> Result<String, Failure> {
        let bytes = fs::read(&self.module)
            .map_err(|error| Failure::Invalid(unreadable(&self.module, &error)))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Every `.toml` file below `folder`, in order. Hidden folders are passed over.
    pub fn find_all(folder: &Path) -> io::Result<Vec<PathBuf>> {
        let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let path = entry.path();
                if entry.file_name().as_encoded_bytes().starts_with(b".") {
                    continue;
                } else if entry.file_type()?.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| extension == "toml") {
                    found.push(path);
                }
            }
        }
        found.sort();
        Ok(found)
    }

    /// Whether a launch file is one for timing, too large for the emulator.
    pub fn is_benchmark(path: &Path) -> bool {
        path.file_stem().is_some_and(|stem| stem == "bench")
    }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LaunchTable {
    module: PathBuf,
    #[serde(default)]
    options: Vec<String>,
    kernel: String,
    grid: Vec<u32>,
    block: Vec<u32>,
    #[serde(default)]
    shared: u32,
    cluster: Option<Vec<u32>>,
    #[serde(default)]
    cooperative: bool,
    #[serde(default)]
    args: Vec<ArgumentTable>,
    #[serde(default)]
    then: Vec<StepTable>,
    #[serde(default)]
    buffers: BTreeMap<String, BufferTable>,
}

/// The keys of the first step stand among the launch's own, where a mistake keeps its line.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StepTable {
    kernel: String,
    grid: Vec<u32>,
    block: Vec<u32>,
    #[serde(default)]
    shared: u32,
    cluster: Option<Vec<u32>>,
    #[serde(default)]
    cooperative: bool,
    #[serde(default)]
    args: Vec<ArgumentTable>,
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyNumber;
        impl Visitor<'_> for AnyNumber {
            type Value = Number;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a number")
            }

            fn visit_i64<E>(self, integer: i64) -> Result<Number, E> {
                Ok(Number::Integer(integer.into()))
            }

            fn visit_u64<E>(self, integer: u64) -> Result<Number, E> {
                Ok(Number::Integer(integer.into()))
            }

            fn visit_f64<E>(self, float: f64) -> Result<Number, E> {
                Ok(Number::Float(float))
            }
        }
        deserializer.deserialize_any(AnyNumber)
    }
}

impl LaunchTable {
    fn resolve(self, path: &Path, with_buffers: bool) -> Result<LaunchFile, String> {
        let Self {
            module,
            options,
            kernel,
            grid,
            block,
            shared,
            cluster,
            cooperative,
            args,
            then,
            buffers,
        } = self;
        let names = Vec::from_iter(buffers.keys().map(String::as_str));
        let first = StepTable { kernel, grid, block, shared, cluster, cooperative, args };
        let mut steps = vec![first.resolve(&names)?];
        for (number, step) in (2..).zip(then) {
            steps
                .push(step.resolve(&names).map_err(|problem| format!("step {number}: {problem}"))?);
        }
        let mut room = MAX_BYTES;
        let resolved = buffers.iter().filter(|_| with_buffers).map(|(name, buffer)| {
            buffer
                .resolve(name, path, &mut room)
                .map_err(|problem| format!("buffer {name}: {problem}"))
        });
        let launch = Launch::of(steps, resolved.collect::<Result<_, _>>()?);
        let module = beside(path, &module);
        let named = buffers.values().flat_map(BufferTable::files).map(|name| beside(path, name));
        let inputs = [path.to_owned(), module.clone()].into_iter().chain(named).collect();
        Ok(LaunchFile { module, options, launch, inputs })
    }
}

impl StepTable {
    /// `buffers` are the names of the launch's buffers, in order.
    fn resolve(self, buffers: &[&str]) -> Result<Step, String> {
        let triple = |key: &str, numbers: Vec<u32>| {
            numbers.try_into().map_err(|_| format!("{key} needs three numbers"))
        };
        let arguments = (1..).zip(self.args).map(|(number, argument)| {
            argument.resolve(buffers).map_err(|problem| format!("argument {number}: {problem}"))
        });
        Ok(Step {
            shared: self.shared,
            cluster: self.cluster.map(|shape| triple("cluster", shape)).transpose()?,
            is_cooperative: self.cooperative,
            arguments: arguments.collect::<Result<_, _>>()?,
            ..Step::new(self.kernel, triple("grid", self.grid)?, triple("block", self.block)?)
        })
    }
}

fn beside(launch_file: &Path, name: &Path) -> PathBuf {
    launch_file.parent().unwrap_or(Path::new("")).join(name)
}

fn checked(element: ElementType, number: Number) -> Result<Number, String> {
    element.holds(number).then_some(number).ok_or_else(|| format!("{number} is no {element}"))
}
