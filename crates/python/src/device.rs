//! Running a kernel, on the emulator or on the GPU.

use std::{
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use pyo3::{exceptions::PyValueError, prelude::*, pybacked::PyBackedBytes};
use warpsmith::{cli::embedded, ptx};
use warpsmith_emulator::Emulator;
use warpsmith_runner::{self as runner, Backend, Launch, Step};

use crate::{
    LaunchError,
    arguments::{Memory, Parameter, Value},
    assembly::Assembly,
    code,
};

/// The fields of a `_Request`.
#[derive(FromPyObject)]
pub struct Request {
    code: PyBackedBytes,
    /// The module that the code was made from, if that is known.
    assembly: Option<Py<Assembly>>,
    kernel: String,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: Option<[u32; 3]>,
    shared: u32,
    cooperative: bool,
    #[pyo3(from_py_with = values)]
    arguments: Vec<Value>,
}

fn values(objects: &Bound<PyAny>) -> PyResult<Vec<Value>> {
    objects.try_iter()?.map(|object| Value::new(&object?)).collect()
}

impl Request {
    /// Gives what the kernel printed, if the back end knows.
    fn run(&self, backend: &mut dyn Backend) -> PyResult<String> {
        let [found] = &code::cubins(&self.code, None)?[..] else {
            return Err(code::unreadable("it holds several cubins; give only one"));
        };
        let assembly = self.assembly.as_ref().map(|it| &it.get().0);
        let types = assembly.and_then(|it| declared_types(it, &self.kernel)).unwrap_or_default();
        let kernel = found.cubin.kernels.iter().find(|it| it.name == self.kernel);
        let sizes = kernel.iter().flat_map(|it| &it.parameters).map(|it| it.size as usize);
        let parameter =
            |(index, size)| Parameter { size, declared: types.get(index).copied().flatten() };
        let parameters = Vec::from_iter(sizes.enumerate().map(parameter));

        let Self { grid, block, cluster, shared, cooperative: is_cooperative, .. } = *self;
        let step = Step { cluster, shared, is_cooperative, ..Step::new(&self.kernel, grid, block) };
        let mut launch = Launch::of(vec![step], Vec::new());
        launch.adopt_claims(assembly.iter().flat_map(|it| it.assembled.report.claims()));
        let memory = Memory::pass(&self.arguments, &parameters, &mut launch)?;
        let execution = backend.execute(&launch, &found.bytes);
        let execution = execution.map_err(|failure| LaunchError::new_err(failure.to_string()))?;
        memory.update(&launch, &execution).map(|()| execution.printed)
    }
}

/// The type of each of a kernel's parameters that is a scalar.
fn declared_types(assembly: &embedded::Assembly, kernel: &str) -> Option<Vec<Option<ptx::Type>>> {
    let module = ptx::check(&assembly.source.text, assembly.options.architecture).ok()?;
    let function = module.functions.values().find(|it| it.is_kernel && it.name == kernel)?;
    let declared = |parameter: &ptx::Parameter| {
        let &ptx::Parameter::Variable(id) = parameter else { return None };
        let ptx::Variable { element, size, .. } = module.variables[id];
        (u64::from(element.bits()) == 8 * size).then_some(element)
    };
    Some(function.parameters.iter().map(declared).collect())
}

fn time_limit(seconds: f64) -> PyResult<Duration> {
    let limit = Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero());
    limit.ok_or_else(|| PyValueError::new_err(format!("{seconds} is no timeout")))
}

#[pyfunction]
pub fn emulate(py: Python, request: Request, timeout: f64, seed: u64) -> PyResult<String> {
    let time_limit = time_limit(timeout)?;
    py.detach(|| request.run(&mut Emulator { time_limit, seed, ..Emulator::default() }))
}

/// The first GPU, by way of a worker process.
#[pyclass(frozen, module = "warpsmith._native")]
pub struct Gpu(Mutex<runner::Gpu>);

#[pymethods]
impl Gpu {
    /// `program`, given the `arguments`, must call [`serve`].
    #[new]
    fn new(program: PathBuf, arguments: Vec<String>, timeout: f64) -> PyResult<Self> {
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        let mut gpu = runner::Gpu::new(&arguments, time_limit(timeout)?);
        gpu.worker_program = Some(program);
        Ok(Self(gpu.into()))
    }

    fn run(&self, py: Python, request: Request) -> PyResult<String> {
        py.detach(|| request.run(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[pyfunction]
pub fn serve() -> PyResult<()> {
    Ok(runner::Gpu::serve()?)
}
