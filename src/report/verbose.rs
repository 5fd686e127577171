//! The text of `-v`, which build scripts and tuners parse, so it follows ptxas to the letter.

use std::fmt;

use crate::{Architecture, Frame, KernelReport, Report};

impl Report {
    /// The lines that `ptxas -v` prints, each starting with the name of `program`.
    pub fn verbose(&self, program: &str, architecture: Architecture) -> impl fmt::Display {
        let info = format!("{program} info    :");
        fmt::from_fn(move |out| {
            writeln!(out, "{info} {} bytes gmem", self.global_bytes)?;
            for function in &self.functions {
                write_frame(out, &info, &function.name, function.frame)?;
            }
            for kernel in self.kernels.iter().rev() {
                let name = &kernel.name;
                writeln!(out, "{info} Compiling entry function '{name}' for '{architecture}'")?;
                write_frame(out, &info, name, kernel.frame)?;
                write_usage(out, &info, kernel)?;
                for function in &kernel.functions {
                    write_frame(out, &info, &function.name, function.frame)?;
                }
            }
            Ok(())
        })
    }
}

fn write_frame(out: &mut fmt::Formatter, info: &str, name: &str, frame: Frame) -> fmt::Result {
    writeln!(out, "{info} Function properties for {name}")?;
    writeln!(
        out,
        "    {} bytes stack frame, {} bytes spill stores, {} bytes spill loads",
        frame.bytes, frame.spill_store_bytes, frame.spill_load_bytes
    )
}

fn write_usage(out: &mut fmt::Formatter, info: &str, kernel: &KernelReport) -> fmt::Result {
    write!(out, "{info} Used {} registers, used {} barriers", kernel.registers, kernel.barriers)?;
    let sizes =
        [(kernel.cumulative_stack_bytes, "cumulative stack size"), (kernel.shared_bytes, "smem")];
    for (bytes, what) in sizes.into_iter().filter(|&(bytes, _)| bytes != 0) {
        write!(out, ", {bytes} bytes {what}")?;
    }
    writeln!(out, "\n{info} Compile time = {:.3} ms", kernel.compile_time.as_secs_f64() * 1e3)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::FunctionReport;

    #[test]
    fn kernels_come_last_first_and_zero_sizes_are_left_out() {
        let first = KernelReport { name: "first".into(), registers: 10, ..Default::default() };
        let second = KernelReport {
            claims: Vec::new(),
            name: "second".into(),
            registers: 32,
            barriers: 1,
            frame: Frame { bytes: 80, spill_store_bytes: 8, spill_load_bytes: 12 },
            cumulative_stack_bytes: 96,
            shared_bytes: 400,
            compile_time: Duration::from_micros(3252),
            functions: vec![FunctionReport { name: "callee".into(), frame: Frame::default() }],
            units: Vec::new(),
            traces: Vec::new(),
        };
        let report =
            Report { global_bytes: 44, kernels: vec![first, second], ..Default::default() };
        let expected = "\
ptxas info    : 44 bytes gmem
ptxas info    : Compiling entry function 'second' for 'sm_90a'
ptxas info    : Function properties for second
    80 bytes stack frame, 8 bytes spill stores, 12 bytes spill loads
ptxas info    : Used 32 registers, used 1 barriers, 96 bytes cumulative stack size, 400 bytes smem
ptxas info    : Compile time = 3.252 ms
ptxas info    : Function properties for callee
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Compiling entry function 'first' for 'sm_90a'
ptxas info    : Function properties for first
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 10 registers, used 0 barriers
ptxas info    : Compile time = 0.000 ms
";
        assert_eq!(report.verbose("ptxas", Architecture::SM_90A).to_string(), expected);
    }
}
