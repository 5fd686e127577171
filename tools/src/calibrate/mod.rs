//! Measures how far the static cycle model is from the GPU.

mod profile;
mod random;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use warpsmith_runner::Gpu;

/// Compare the cycle model's estimates with the GPU
///
/// Without launches, it times random loops by the clock register. With launches, it has Nsight
/// Compute count the cycles and the trips of each kernel's hottest loop.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "LAUNCH.toml")]
    launches: Vec<PathBuf>,
    /// How many random loops to time
    #[arg(long, default_value_t = 200, conflicts_with = "launches")]
    loops: u64,
    #[arg(long, default_value_t = 0, conflicts_with = "launches")]
    seed: u64,
    #[arg(long, hide = true, exclusive = true)]
    gpu_worker: bool,
}

/// The scheduler's cycles for one trip of one warp.
struct Sample {
    name: String,
    estimated: f64,
    measured: f64,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if self.gpu_worker {
            return Ok(Gpu::serve()?);
        }
        let samples = match self.launches.is_empty() {
            true => random::measure(self.seed..self.seed + self.loops)?,
            false => profile::measure(&self.launches)?,
        };
        ensure!(!samples.is_empty(), "nothing was measured");
        let mut errors = Vec::new();
        for Sample { name, estimated, measured } in samples {
            let error = 100.0 * (estimated / measured - 1.0);
            println!("{estimated:9.1} estimated {measured:9.1} measured {error:+6.1}%  {name}");
            errors.push(error.abs());
        }
        errors.sort_by(f64::total_cmp);
        let [median, most, worst] =
            [50, 90, 100].map(|percent| errors[(errors.len() - 1) * percent / 100]);
        println!(
            "{} loops: the median error is {median:.1}%, nine in ten are within {most:.1}%, the worst is {worst:.1}%",
            errors.len()
        );
        Ok(())
    }
}
