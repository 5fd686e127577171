//! Assembling a module, and explaining it.

use std::ffi::OsString;

use pyo3::prelude::*;
use warpsmith::{
    KernelReport,
    cli::embedded::{self, Message, Reports, Source},
    ptx,
};
use warpsmith_analysis::AssumedLaunch;

#[pyclass(frozen, module = "warpsmith._native")]
pub struct Assembly(pub embedded::Assembly);

/// The fields of a `Diagnostic`.
#[derive(IntoPyObject)]
pub struct Diagnostic {
    severity: String,
    message: String,
    file: Option<String>,
    line: Option<usize>,
    hint: Option<String>,
}

/// The fields of a `Kernel`.
#[derive(IntoPyObject)]
struct Kernel {
    name: String,
    registers: u32,
    barriers: u32,
    shared_bytes: u32,
    stack_bytes: u32,
    spill_store_bytes: u32,
    spill_load_bytes: u32,
}

/// Gives the module unless it is refused, its messages and its log. With `follows_target`, the
/// architecture is the module's own.
#[pyfunction]
pub fn assemble(
    py: Python,
    name: &str,
    text: &[u8],
    mut options: Vec<OsString>,
    follows_target: bool,
) -> (Option<Assembly>, Vec<Diagnostic>, String) {
    let outcome = py.detach(|| {
        let source = Source::in_memory(name, text);
        if follows_target && let Some(target) = ptx::target_of(&source.text) {
            options.push(format!("-arch={target}").into());
        }
        embedded::assemble(source, options)
    });
    let diagnostic = |Message { severity, place, text, advice }| {
        let (file, line) = place.unzip();
        Diagnostic { severity: severity.to_string(), message: text, file, line, hint: advice }
    };
    let diagnostics = outcome.messages.into_iter().map(diagnostic).collect();
    (outcome.assembly.ok().map(Assembly), diagnostics, outcome.info_log + &outcome.error_log)
}

#[pymethods]
impl Assembly {
    fn cubin(&self) -> &[u8] {
        &self.0.assembled.cubin
    }

    fn architecture(&self) -> String {
        self.0.options.architecture.to_string()
    }

    fn kernels(&self) -> Vec<Kernel> {
        let kernel = |report: &KernelReport| Kernel {
            name: report.name.clone(),
            registers: report.registers,
            barriers: report.barriers,
            shared_bytes: report.shared_bytes,
            stack_bytes: report.cumulative_stack_bytes,
            spill_store_bytes: report.frames().map(|(_, frame)| frame.spill_store_bytes).sum(),
            spill_load_bytes: report.frames().map(|(_, frame)| frame.spill_load_bytes).sum(),
        };
        self.0.assembled.report.kernels.iter().map(kernel).collect()
    }

    /// The report as text, as JSON and as a page.
    fn explain(
        &self,
        py: Python,
        threads: Option<u32>,
        dynamic_shared: u32,
    ) -> PyResult<(String, String, String)> {
        let launch = AssumedLaunch { threads, dynamic_shared };
        let reports = py.detach(|| self.0.explain(launch).map_err(|error| error.to_string()));
        let Reports { text, json, html } = reports.map_err(crate::Error::new_err)?;
        Ok((text, json, html))
    }
}
