//! A launch, in memory: its kernels with their shapes and arguments, its buffers, and the right results.

mod argument;
mod buffer;
mod relocation;
mod step;
mod texture;

use serde::{Deserialize, Serialize};
use warpsmith_cubin::{Cubin, Kernel, Storage};
use warpsmith_isa::Claims;

use crate::{Backend, Execution, Failure};
pub use argument::{Argument, Handles, Pointer, TensorMap};
pub use buffer::{Buffer, Role};
pub use relocation::Relocation;
pub use step::{Step, volume};
pub use texture::{Addressing, Layout, Sampling, Texture};

/// One or more kernels of a module, which run in turn on the same buffers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// There is at least one.
    pub steps: Vec<Step>,
    pub buffers: Vec<Buffer>,
    /// Whether to measure the time of the steps, which runs them again and again.
    pub is_timed: bool,
    /// Whether to time each phase of the launch, and to ask the driver about it.
    pub is_explained: bool,
}

impl Launch {
    /// A launch of one kernel, with no arguments, buffers or shared memory yet.
    pub fn new(kernel: impl Into<String>, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self::of(vec![Step::new(kernel, grid, block)], Vec::new())
    }

    pub fn of(steps: Vec<Step>, buffers: Vec<Buffer>) -> Self {
        Self { steps, buffers, is_timed: false, is_explained: false }
    }

    /// The first step, which is the only one of most launches.
    pub fn first(&self) -> &Step {
        &self.steps[0]
    }

    /// Adds a buffer, and its address as the first step's next argument.
    pub fn pass_buffer(&mut self, buffer: Buffer) {
        let pointer = Pointer { buffer: self.buffers.len(), offset: 0 };
        self.steps[0].arguments.push(Argument::Pointer(pointer));
        self.buffers.push(buffer);
    }

    /// Adds a scalar, given as its little-endian bytes, as the first step's next argument.
    pub fn pass_bytes(&mut self, bytes: impl Into<Vec<u8>>) {
        self.steps[0].arguments.push(Argument::Bytes { bytes: bytes.into(), pointers: Vec::new() });
    }

    /// Has the emulator assert the claims of the launch's kernels, given those of each by its name.
    pub fn adopt_claims<'a>(&mut self, kernels: impl IntoIterator<Item = (&'a str, &'a [Claims])>) {
        for (name, claims) in kernels {
            for step in self.steps.iter_mut().filter(|step| step.kernel == name) {
                step.claims = claims.to_vec();
            }
        }
    }

    /// Whether its buffers were recorded from a program, and so may hold each other's addresses.
    pub fn is_recorded(&self) -> bool {
        self.buffers.iter().any(|buffer| buffer.recorded_at.is_some())
    }

    /// Executes the launch, and compares each output whose right contents are known.
    pub fn run(&self, backend: &mut dyn Backend, cubin: &[u8]) -> Result<Execution, Failure> {
        let execution = backend.execute(self, cubin)?;
        self.compare(&execution).map(|()| execution)
    }

    /// Compares each output whose right contents are known.
    pub fn compare(&self, execution: &Execution) -> Result<(), Failure> {
        self.buffers.iter().try_for_each(|buffer| match &buffer.role {
            Role::Output { expected: Some(want), .. } => {
                buffer.compare(&execution.outputs[&buffer.name], want)
            }
            _ => Ok(()),
        })
    }

    /// The names of the outputs whose right contents are not known.
    pub fn uncompared_outputs(&self) -> impl Iterator<Item = &str> {
        (self.buffers.iter())
            .filter(|buffer| matches!(buffer.role, Role::Output { expected: None, .. }))
            .map(|buffer| buffer.name.as_str())
    }

    /// Makes sure that the steps and the variables suit the module, and gives the first kernel.
    pub fn kernel_in<'a>(&self, cubin: &'a Cubin) -> Result<&'a Kernel, Failure> {
        for buffer in self.buffers.iter().filter(|buffer| buffer.is_variable) {
            check_variable(buffer, cubin).map_err(Failure::Invalid)?;
        }
        let kernels = self.steps.iter().map(|step| step.kernel_in(cubin, &self.buffers));
        Ok(kernels.collect::<Result<Vec<_>, _>>()?[0])
    }

    /// Gathers the outputs and checks the inputs, given a way to fetch a buffer by its index.
    pub fn collect(
        &self,
        relocation: &Relocation,
        mut fetch: impl FnMut(usize) -> Result<Vec<u8>, Failure>,
    ) -> Result<Execution, Failure> {
        let mut execution = Execution::default();
        for (index, buffer) in
            self.buffers.iter().enumerate().filter(|it| it.1.role != Role::Scratch)
        {
            let (name, contents) = (&buffer.name, relocation.restore(buffer, fetch(index)?));
            if buffer.role != Role::Input {
                execution.outputs.insert(name.clone(), contents.into());
            } else if !buffer.keeps_initializer()
                && let Some(change) = buffer.element.difference(&contents, &buffer.contents(), None)
            {
                return Err(Failure::Fault(format!("changed its input {name}: {change}")));
            }
        }
        Ok(execution)
    }
}

fn check_variable(Buffer { name, size, .. }: &Buffer, cubin: &Cubin) -> Result<(), String> {
    let variables = cubin.variables.iter().filter(|it| it.storage != Storage::Shared);
    match variables.clone().find(|variable| variable.name == *name) {
        Some(variable) if *size as u64 <= variable.size => Ok(()),
        Some(variable) => {
            Err(format!("the variable {name} has {} bytes, not {size}", variable.size))
        }
        None => {
            let meant = warpsmith_hints::closest(name, variables.map(|it| &it.name));
            let advice = meant.map(|it| format!("; did you mean {it}?")).unwrap_or_default();
            Err(format!("the module has no variable {name}{advice}"))
        }
    }
}
