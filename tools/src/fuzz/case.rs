//! A program with its launch and its right results, in memory or as a case folder.

use std::{fs, io, path::Path};

use warpsmith::{Architecture, OptimizationLevel, Options};
use warpsmith_runner::{Buffer, ElementType, Launch};

use super::{
    machine::{self, BLOCKS, Defined, Outcome, TABLE, THREADS},
    print::{self, KERNEL},
    program::Program,
};

/// How a program is to be assembled and run.
#[derive(Clone, Copy)]
pub struct Settings {
    pub architecture: Architecture,
    /// From 0 to 3.
    pub level: u8,
    pub max_registers: Option<u32>,
    /// Picks the order in which the emulator runs warps and lanes.
    pub emulator_seed: u64,
}

impl Settings {
    pub fn options(self) -> Options {
        use OptimizationLevel::*;
        let mut options = Options::new(self.architecture);
        options.level = [O0, O1, O2, O3][usize::from(self.level)];
        options.max_registers = self.max_registers;
        options.verify = true;
        options
    }

    /// The same on the command line of ptxas.
    pub fn arguments(self) -> Vec<String> {
        let limit = self.max_registers.map(|count| format!("-maxrregcount={count}"));
        [format!("-arch={}", self.architecture), format!("-O{}", self.level)]
            .into_iter()
            .chain(limit)
            .collect()
    }
}

pub struct Case {
    pub source: String,
    pub settings: Settings,
    table: Vec<u8>,
    scalars: [u64; 2],
    outcome: Outcome,
}

impl Case {
    pub fn new(program: &Program, settings: Settings) -> Defined<Self> {
        let outcome = machine::run(program)?;
        let (table, scalars) = (program.table.to_vec(), program.scalars);
        let source = print::module(program, settings.architecture);
        Ok(Self { source, settings, table, scalars, outcome })
    }

    fn outputs(&self) -> [(&str, &[u8]); 2] {
        [("results", &self.outcome.results), ("memory", &self.outcome.memory)]
    }

    fn is_cluster(&self) -> bool {
        self.source.contains(".explicitcluster")
    }

    pub fn launch(&self) -> Launch {
        let mut launch = Launch::new(KERNEL, [BLOCKS as u32, 1, 1], [THREADS as u32, 1, 1]);
        launch.steps[0].cluster = self.is_cluster().then_some([BLOCKS as u32, 1, 1]);
        launch.pass_buffer(Buffer::input("table", ElementType::U64, self.table.clone()));
        for (name, expected) in self.outputs() {
            launch.pass_buffer(Buffer::output(name, ElementType::U64, expected.to_vec()));
        }
        self.scalars.iter().for_each(|scalar| launch.pass_bytes(scalar.to_le_bytes()));
        launch.pass_bytes((THREADS as u32).to_le_bytes());
        launch
    }

    /// Writes the case as `warpsmith run` reads it, with `note` as the comment on its module.
    pub fn write(&self, folder: &Path, note: &str) -> io::Result<()> {
        let [first, second] = self.scalars.map(|scalar| scalar as i64);
        let cluster =
            if self.is_cluster() { format!("cluster = [{BLOCKS}, 1, 1]\n") } else { String::new() };
        let mut launch = format!(
            "module = \"kernel.ptx\"\noptions = {:?}\nkernel = \"{KERNEL}\"\n\
             grid = [{BLOCKS}, 1, 1]\nblock = [{THREADS}, 1, 1]\n{cluster}\
             args = [\n    \
             {{ ptr = \"table\" }}, {{ ptr = \"results\" }}, {{ ptr = \"memory\" }},\n    \
             {{ s64 = {first} }}, {{ s64 = {second} }}, {{ u32 = {THREADS} }},\n]\n\n\
             [buffers.table]\ntype = \"u64\"\ncount = {}\nfile = \"table.bin\"\n",
            self.settings.arguments(),
            TABLE / 8,
        );
        fs::create_dir_all(folder)?;
        for (name, expected) in self.outputs() {
            launch += &format!(
                "\n[buffers.{name}]\ntype = \"u64\"\ncount = {}\noutput = true\n",
                expected.len() / 8
            );
            fs::write(folder.join(format!("check.{name}.bin")), expected)?;
        }
        let comment: String = note.lines().map(|line| format!("// {line}\n")).collect();
        fs::write(folder.join("kernel.ptx"), comment + &self.source)?;
        fs::write(folder.join("table.bin"), &self.table)?;
        fs::write(folder.join("check.toml"), launch)
    }
}
