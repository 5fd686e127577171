//! `nvcc --fdevice-time-trace`: adds this run to the Chrome trace that nvcc hands from tool to tool.

use std::{path::PathBuf, time::Duration};

use serde_json::{Map, Value, json};

use crate::{Report, cli::files};

#[derive(clap::Args)]
#[group(id = "trace")]
pub struct Arguments {
    /// Add the time that this run took, by pass and by kernel, to the Chrome trace in this file
    #[arg(long, alias = "fdevice-time-trace", value_name = "FILE")]
    fdevice_time_trace: Option<PathBuf>,
    /// The process under which that trace shows this run
    #[arg(long, alias = "use-trace-pid", value_name = "N", default_value_t)]
    use_trace_pid: u32,
    /// The event of that trace at whose end this run starts
    #[arg(long, alias = "ftrace-phase-after", value_name = "NAME")]
    ftrace_phase_after: Option<String>,
}

impl Arguments {
    /// `elapsed` is the time that the `module` took to assemble.
    pub fn record(&self, module: &str, elapsed: Duration, report: &Report) -> Result<(), String> {
        let Some(path) = &self.fdevice_time_trace else { return Ok(()) };
        let name = path.display();
        let bytes = files::read(path)
            .map_err(|error| format!("File '{name}' could not be opened: {error}"))?;
        let mut trace: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let events = trace.get_mut("traceEvents").and_then(Value::as_array_mut);
        let events = events.ok_or_else(|| format!("File '{name}' is not a Chrome trace"))?;

        let phase = self.ftrace_phase_after.as_deref();
        let earlier = events.iter().filter(|it| phase.is_none_or(|phase| it["name"] == phase));
        let start =
            earlier.filter_map(|it| it["ts"].as_u64()?.checked_add(it["dur"].as_u64()?)).max();
        // Kernels are compiled side by side, so their times are not slices of the whole.
        let entry = |name: &str, time: Duration| (name.into(), micros(time).into());
        let passes = Map::from_iter(report.pass_times.iter().map(|(pass, time)| entry(pass, time)));
        let kernels =
            Map::from_iter(report.kernels.iter().map(|it| entry(&it.name, it.compile_time)));
        events.push(json!({
            "name": "Total PTXAS Time",
            "ph": "X",
            "pid": self.use_trace_pid,
            "tid": 0,
            "ts": start.unwrap_or(0),
            "dur": micros(elapsed),
            "args": { "name": module, "passes": passes, "kernels": kernels },
        }));
        files::replace(path, trace.to_string().as_bytes())
            .map_err(|error| format!("File '{name}' could not be written: {error}"))
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}
