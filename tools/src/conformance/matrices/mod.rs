//! Compares warpsmith with ptxas on every shape and type of the tensor cores.

mod kernel;
mod pipelines;
#[cfg(test)]
mod tests;

use std::{fs, path::PathBuf, sync::Mutex, time::Duration};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use warpsmith::{OptimizationLevel, Options};
use warpsmith_emulator::Emulator;
use warpsmith_runner::{Backend, Gpu};

use self::{
    kernel::{Kernel, OUTPUT},
    pipelines::Pipeline,
};
use super::{forms::target, judge, ptxas};

const GPU_TIME_LIMIT: Duration = Duration::from_secs(10);
/// How many differing products of one run are named.
const SHOWN: usize = 4;

/// Compare warpsmith with ptxas, which must be on PATH, on every form of mma, wmma and wgmma
#[derive(clap::Args)]
pub struct Arguments {
    /// Only the kernels whose names, such as wgmma-s8-u8-s32, start with this text
    #[arg(default_value = "")]
    prefix: String,
    /// Run this many random pipelines of wgmma instead, which needs no ptxas
    #[arg(long, value_name = "COUNT")]
    pipelines: Option<u64>,
    /// Run on the GPU, and compare the emulator with it too
    #[arg(long)]
    gpu: bool,
    /// Write a checksum of what ptxas's code gives for each kernel
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep in this folder the PTX of each kernel, or of each pipeline that fails
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
}

/// What a kernel wrote, or why it did not run.
type Outcome = Result<Vec<u8>, String>;

impl Arguments {
    pub fn run(self) -> Result<()> {
        let gpu = || Mutex::new(Gpu::new(&["conformance", "--gpu-worker"], GPU_TIME_LIMIT));
        let gpu = self.gpu.then(gpu);
        match self.pipelines {
            Some(count) => self.run_pipelines(count, gpu.as_ref()),
            None => self.compare_kernels(gpu.as_ref()),
        }
    }

    fn keep(&self, name: &str, source: &str) -> Result<()> {
        let Some(folder) = &self.keep else { return Ok(()) };
        let path = folder.join(format!("{name}.ptx"));
        let written = fs::create_dir_all(folder).and_then(|()| fs::write(&path, source));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    fn run_pipelines(&self, count: u64, gpu: Option<&Mutex<Gpu>>) -> Result<()> {
        let fails = |&seed: &u64| {
            let outcome = try_pipeline(seed, gpu);
            outcome.inspect_err(|fault| println!("pipeline-{seed}: {fault:#}")).is_err()
        };
        let failed: Vec<u64> = (0..count).into_par_iter().filter(fails).collect();
        for &seed in &failed {
            self.keep(&format!("pipeline-{seed}"), &Pipeline::new(seed).module())?;
        }
        println!("{count} pipelines");
        ensure!(failed.is_empty(), "{} pipelines did not pass", failed.len());
        Ok(())
    }

    fn compare_kernels(&self, gpu: Option<&Mutex<Gpu>>) -> Result<()> {
        let mut kernels = Kernel::all();
        kernels.retain(|kernel| kernel.name.starts_with(&self.prefix));
        ensure!(!kernels.is_empty(), "no kernel's name starts with {}", self.prefix);
        kernels.iter().try_for_each(|kernel| self.keep(&kernel.name, &kernel.module()))?;
        let findings: Vec<_> =
            kernels.par_iter().map(|kernel| examine(kernel, gpu)).collect::<Result<_>>()?;
        if let Some(path) = &self.record {
            let text = String::from_iter(findings.iter().map(|finding| finding.record.as_str()));
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let count: usize = kernels.iter().map(|kernel| kernel.products.len()).sum();
        let failed = findings.iter().filter(|finding| !finding.passes).count();
        println!("{count} products in {} kernels", kernels.len());
        ensure!(failed == 0, "{failed} kernels did not pass");
        Ok(())
    }
}

fn with_backend<T>(gpu: Option<&Mutex<Gpu>>, run: impl FnOnce(&mut dyn Backend) -> T) -> T {
    match gpu {
        Some(gpu) => run(&mut *gpu.lock().expect("no launch panics")),
        None => run(&mut Emulator::default()),
    }
}

/// Assembles a pipeline with options that its seed picks, checks it for hazards and runs it.
fn try_pipeline(seed: u64, gpu: Option<&Mutex<Gpu>>) -> Result<()> {
    let (pipeline, mut options) = (Pipeline::new(seed), Options::new(target()));
    options.verify = true;
    match seed % 4 {
        0 => options.level = OptimizationLevel::O0,
        1 => options.max_registers = Some(168),
        _ => {}
    }
    let cubin = warpsmith::assemble(&pipeline.module(), &options)?.cubin;
    judge::check_code(&cubin)?;
    with_backend(gpu, |backend| pipeline.launch().run(backend, &cubin))?;
    Ok(())
}

struct Finding {
    passes: bool,
    record: String,
}

fn examine(kernel: &Kernel, gpu: Option<&Mutex<Gpu>>) -> Result<Finding> {
    let source = kernel.module();
    let run = |cubin: &Outcome| with_backend(gpu, |backend| execute(kernel, backend, cubin));
    let reference = ptxas::assemble(&source, &[&format!("-arch={}", target())])?;
    let wanted = match run(&reference) {
        Ok(wanted) => wanted,
        Err(reason) => {
            println!("{} fails with ptxas: {reason}", kernel.name);
            return Ok(Finding { passes: false, record: String::new() });
        }
    };
    let mut runs = Vec::from_iter(
        [("-O3", OptimizationLevel::O3), ("-O0", OptimizationLevel::O0)]
            .map(|(name, level)| (name, run(&judge::assemble(&source, level)))),
    );
    runs.extend(
        gpu.map(|_| ("the emulator", execute(kernel, &mut Emulator::default(), &reference))),
    );
    let mut passes = true;
    for (name, outcome) in runs {
        if let Some(fault) = outcome.map_or_else(Some, |got| difference(kernel, &got, &wanted)) {
            println!("{} with {name}: {fault}", kernel.name);
            passes = false;
        }
    }
    Ok(Finding { passes, record: record(kernel, &wanted) })
}

fn execute(kernel: &Kernel, backend: &mut dyn Backend, cubin: &Outcome) -> Outcome {
    let execution = backend.execute(&kernel.launch(), cubin.as_ref()?);
    let mut outputs = execution.map_err(|failure| failure.to_string())?.outputs;
    Ok(outputs.remove(OUTPUT).unwrap_or_default().into_vec())
}

/// Names the products whose results differ.
fn difference(kernel: &Kernel, got: &[u8], wanted: &[u8]) -> Option<String> {
    let ends = kernel.products.iter().skip(1).map(|product| product.1).chain([wanted.len()]);
    let differing = kernel.products.iter().zip(ends).filter_map(|((text, start), end)| {
        let [got, wanted] = [got, wanted].map(|bytes| bytes[*start..end].as_chunks::<4>().0);
        let mut pairs = got.iter().zip(wanted).enumerate().filter(|(_, (got, wanted))| got != wanted);
        let (index, (&got, &wanted)) = pairs.next()?;
        let [got, wanted] = [got, wanted].map(u32::from_le_bytes);
        let (count, mnemonic) = (1 + pairs.count(), text.split(' ').next()?);
        let operands = text.rsplit('}').next()?;
        Some(format!("\n    {mnemonic} ...{operands}: {count} words, of which number {index} is {got:#x} and not {wanted:#x}"))
    });
    let lines: Vec<String> = differing.collect();
    let shown = lines[..lines.len().min(SHOWN)].concat();
    (!lines.is_empty())
        .then(|| format!("{} of {} products differ{shown}", lines.len(), kernel.products.len()))
}

/// The kernel's name and the FNV-1a hash of its output.
fn record(kernel: &Kernel, output: &[u8]) -> String {
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{} {:016x}\n", kernel.name, output.iter().fold(0xcbf2_9ce4_8422_2325, mix))
}
