//! `warpsmith cycles`: the static cycle model's view of any cubin.

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};
use warpsmith_hints::readable;

use clap::value_parser;
use warpsmith_analysis::{
    cycles::{self, Conditions, Table, USUAL_MEMORY_LATENCY},
    hazard,
};
use warpsmith_isa::Target;

use super::{
    Outcome,
    input::{Selection, narrow},
};

/// Estimate the cycles of each loop in cubins, and name the unit that limits it
#[derive(clap::Args)]
pub struct Arguments {
    /// Cubins, fatbins, programs or libraries
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Look only at the kernels with this name, or with this in their names
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// The threads of a block [default: what the kernel declares, or 256]
    #[arg(long, value_name = "THREADS", value_parser = value_parser!(u32).range(1..=1024))]
    block_size: Option<u32>,
    /// The dynamic shared memory of a block
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    dynamic_shared: u32,
    /// The warps of each scheduler [default: as many as fit]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=16))]
    warps: Option<u32>,
    /// The latency of a load from global memory
    #[arg(long, value_name = "CYCLES", default_value_t = USUAL_MEMORY_LATENCY)]
    #[arg(value_parser = value_parser!(u32).range(..=100_000))]
    memory_latency: u32,
    /// List each region's instructions, with their waits and their reads of one register bank
    #[arg(long)]
    list: bool,
}

impl Arguments {
    pub fn run(self) -> Outcome {
        let mut out = BufWriter::new(io::stdout().lock());
        for path in &self.files {
            let text =
                self.describe(path).map_err(|error| format!("{}: {error}", path.display()))?;
            out.write_all(text.as_bytes())?;
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }

    fn describe(&self, path: &Path) -> Result<String, Box<dyn std::error::Error>> {
        let (mut found, mut text) = (self.selection.read(path)?, String::new());
        narrow(&mut found, self.kernel.as_deref())?;
        let cubins = found.iter().map(|found| &found.cubin);
        for (cubin, kernel) in
            cubins.flat_map(|cubin| cubin.kernels.iter().map(move |it| (cubin, it)))
        {
            let target = Target::of(cubin.architecture)
                .ok_or_else(|| format!("the timing of {} is not known", cubin.architecture))?;
            let code = hazard::instructions(kernel)?;
            let block = cycles::block_needs(kernel, self.block_size, self.dynamic_shared);
            let full = Conditions::of_full_launch(target, block);
            let warps = self.warps.unwrap_or(full.warps);
            let conditions = Conditions { warps, memory_latency: self.memory_latency, ..full };
            let estimates = cycles::estimate(kernel, &code, conditions);
            text += &format!(
                "{}: {}: {} registers, blocks of {} threads, warps a scheduler: {warps}\n{}",
                path.display(),
                readable(&kernel.name),
                block.registers,
                block.threads,
                Table(&estimates)
            );
            let has_loops = estimates.len() > 1;
            for estimate in estimates.iter().skip(has_loops.into()).filter(|_| self.list) {
                text += &estimate.listing(&code).to_string();
            }
        }
        Ok(text)
    }
}
