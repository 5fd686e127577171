//! Measures the assembler beside ptxas on a folder of cases, and draws the figures.

mod chart;
mod measure;
mod results;
mod tables;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use warpsmith_runner::Gpu;

use results::Results;

/// Compare compile time, memory, code and kernel time with ptxas's, group by group
///
/// A case is a folder GROUP/NAME with a kernel.ptx. The tables go to standard output.
#[derive(clap::Args)]
pub struct Arguments {
    /// Case folders, or folders above them
    #[arg(value_name = "FOLDER", required_unless_present_any = ["from", "gpu_worker"])]
    folders: Vec<PathBuf>,
    /// Take results from this file too: one that --json or `warpsmith tune --json` wrote
    #[arg(long, value_name = "FILE.json")]
    from: Vec<PathBuf>,
    /// The assembler to measure [default: the warpsmith beside this program]
    #[arg(long, value_name = "PROGRAM")]
    assembler: Option<PathBuf>,
    #[arg(long, value_name = "PROGRAM", default_value = "ptxas")]
    ptxas: PathBuf,
    /// How often each module is assembled. The least time counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Also check and time each bench.toml on the GPU
    #[arg(long)]
    gpu: bool,
    /// Write every result here
    #[arg(long, value_name = "FILE.json")]
    json: Option<PathBuf>,
    /// Draw the compile time and the kernel time of every case here
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    #[arg(long, hide = true, exclusive = true)]
    gpu_worker: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if self.gpu_worker {
            return Ok(Gpu::serve()?);
        }
        let mut results = Results::default();
        for path in &self.from {
            let read =
                fs::read_to_string(path).map_err(Into::into).and_then(|text| results.merge(&text));
            read.with_context(|| path.display().to_string())?;
        }
        measure::measure_all(&self, &mut results)?;
        ensure!(!results.0.is_empty(), "there are no cases");
        let write = |path: &PathBuf, text: String| {
            fs::write(path, text).with_context(|| path.display().to_string())
        };
        if let Some(path) = &self.json {
            write(path, serde_json::to_string_pretty(&results.0)?)?;
        }
        if let Some(path) = &self.chart {
            write(path, chart::draw(&results))?;
        }
        print!("{}", tables::markdown(&results));
        let failed = results.failures().count();
        ensure!(failed == 0, "{failed} of the cases failed");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASSEMBLED: &str = r#"{
        "a/one": {
            "ours": {"seconds": 0.1, "peak_mib": 10, "instructions": 100, "registers": 30, "spill_bytes": 0},
            "ptxas": {"seconds": 0.4, "peak_mib": 40, "instructions": 100, "registers": 30, "spill_bytes": 8}},
        "a/two": {
            "ours": {"seconds": 0.1, "peak_mib": 10, "instructions": 400, "registers": 30, "spill_bytes": 4},
            "ptxas": {"seconds": 1.6, "peak_mib": 40, "instructions": 100, "registers": 30, "spill_bytes": 0}},
        "<b>/three": {"ours": {"error": "no | way"}, "ptxas": {}}}"#;
    const TIMED: &str = r#"{"a/one/bench": {"us": 5, "ptxas_us": 10}, "a/one/check": {}, "<b>/four/bench": {"us": 8, "ptxas_us": 1}}"#;
    const TUNED: &str =
        r#"{"launch": "x/a/one/bench.toml", "default_us": 5, "us": 4, "options": []}"#;

    fn results() -> Results {
        let mut results = Results::default();
        [ASSEMBLED, TIMED, TUNED].iter().for_each(|text| results.merge(text).unwrap());
        results
    }

    #[test]
    fn tables_give_geometric_means_and_keep_losses_and_failures() {
        let text = tables::markdown(&results());
        let rows = [
            "| a | 2 | 8.0x | 10.0x | 4.0x | 0.25x | 2.000x | 1.000x | 4 / 8 |",
            "| all | 2 | 2.000x | 0.500x | 8.000x | 1 | 1 |",
            "| a | 1 | 0.800x | 0.800x | 1 |",
            r"| \<b\>/three | no \| way |",
        ];
        rows.iter().for_each(|row| assert!(text.contains(row), "{row} is not in\n{text}"));
    }

    #[test]
    fn written_results_read_back() {
        let mut again = Results::default();
        again.merge(&serde_json::to_string(&results().0).unwrap()).unwrap();
        assert_eq!(tables::markdown(&again), tables::markdown(&results()));
    }

    #[test]
    fn the_chart_has_a_dot_for_each_figure_and_keeps_names_as_text() {
        let chart = chart::draw(&results());
        assert_eq!(chart.matches("<circle").count(), 2 * 4);
        assert!(chart.contains("&lt;b>/four") && !chart.contains("<b>"));
    }
}
