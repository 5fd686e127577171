//! A kernel's arguments: from Python's values to a launch's bytes and buffers, and back.

use std::ops::Range;

use half::f16;
use pyo3::{
    exceptions::{PyOverflowError, PyTypeError},
    prelude::*,
    types::{PyBytes, PyCapsule, PyFloat},
};
use warpsmith::ptx::Type;
use warpsmith_runner::{Argument, Buffer, ElementType, Execution, Launch, Pointer, Role};

use crate::tensor::Tensor;

/// The widest access needs this alignment, so a copy keeps its tensor's place within it.
const ALIGNMENT: usize = 16;

pub enum Value {
    Integer(i128),
    Float(f64),
    Bytes(Vec<u8>),
    Tensor(Tensor),
}

/// What is known of a kernel's parameter.
#[derive(Clone, Copy)]
pub struct Parameter {
    pub size: usize,
    /// A cubin does not say.
    pub declared: Option<Type>,
}

impl Value {
    pub fn new(object: &Bound<PyAny>) -> PyResult<Self> {
        Ok(if let Ok(capsule) = object.cast::<PyCapsule>() {
            Self::Tensor(Tensor::new(capsule)?)
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            Self::Bytes(bytes.as_bytes().into())
        } else if let Ok(float) = object.cast::<PyFloat>() {
            Self::Float(float.value())
        } else {
            Self::Integer(object.extract()?)
        })
    }
}

/// The bytes of a number, as the argument with that `number`.
fn encode(
    value: &Value,
    Parameter { size, declared }: Parameter,
    number: usize,
) -> PyResult<Vec<u8>> {
    use Type::*;
    let wants_float = matches!(declared, Some(F16 | F32 | F64));
    let wants_integer = matches!(declared, Some(U8 | U16 | U32 | U64 | S8 | S16 | S32 | S64));
    match (value, size) {
        (Value::Bytes(bytes), _) => Ok(bytes.clone()),
        (&Value::Integer(integer), _) if wants_float => {
            encode(&Value::Float(integer as f64), Parameter { size, declared }, number)
        }
        (&Value::Integer(integer), 1 | 2 | 4 | 8) => {
            let fits = (-1 << (8 * size - 1)..1 << (8 * size)).contains(&integer);
            let excess = || format!("argument {number}: {integer} does not fit {size} bytes");
            fits.then(|| integer.to_le_bytes()[..size].into())
                .ok_or_else(|| PyOverflowError::new_err(excess()))
        }
        (Value::Float(_), _) if wants_integer => Err(PyTypeError::new_err(format!(
            "argument {number} is a float, but the kernel takes an integer"
        ))),
        (&Value::Float(float), 2) if wants_float => Ok(f16::from_f64(float).to_le_bytes().into()),
        (&Value::Float(float), 4) => Ok((float as f32).to_le_bytes().into()),
        (&Value::Float(float), 8) => Ok(float.to_le_bytes().into()),
        _ => Err(PyTypeError::new_err(format!(
            "argument {number} has {size} bytes of no known type; give it as bytes or as a NumPy scalar"
        ))),
    }
}

/// Tensors whose extents overlap, and which so share a buffer.
struct Region<'a> {
    addresses: Range<usize>,
    /// Each with the index of its argument.
    tensors: Vec<(usize, &'a Tensor)>,
}

impl Region<'_> {
    fn place_of(&self, tensor: &Tensor) -> Range<usize> {
        tensor.extent.start - self.addresses.start..tensor.extent.end - self.addresses.start
    }
}

/// The memory of a launch's tensors. Each region is the buffer with the same index.
pub struct Memory<'a>(Vec<Region<'a>>);

impl<'a> Memory<'a> {
    /// Gives `launch` its arguments, and copies of the tensors.
    pub fn pass(
        values: &'a [Value],
        parameters: &[Parameter],
        launch: &mut Launch,
    ) -> PyResult<Self> {
        let memory = Self::of(values);
        let mut pointers = vec![None; values.len()];
        for (buffer, region) in memory.0.iter().enumerate() {
            let mut contents = vec![0; region.addresses.len()];
            for &(index, tensor) in &region.tensors {
                contents[region.place_of(tensor)].copy_from_slice(&tensor.read()?);
                let offset = (tensor.origin - region.addresses.start) as i64;
                pointers[index] = Some(Argument::Pointer(Pointer { buffer, offset }));
            }
            let name = format!("argument {}", region.tensors[0].0 + 1);
            let role = Role::Output { expected: None, tolerance: None };
            launch.buffers.push(Buffer::new(name, ElementType::U8, contents.len(), contents, role));
        }
        for (index, (value, pointer)) in values.iter().zip(pointers).enumerate() {
            match pointer {
                Some(pointer) => launch.steps[0].arguments.push(pointer),
                // The launch has words for an argument too many.
                None => launch.pass_bytes(match parameters.get(index) {
                    Some(&parameter) => encode(value, parameter, index + 1)?,
                    None => Vec::new(),
                }),
            }
        }
        Ok(memory)
    }

    fn of(values: &'a [Value]) -> Self {
        let mut tensors =
            Vec::from_iter(values.iter().enumerate().filter_map(|(index, value)| match value {
                Value::Tensor(tensor) => Some((index, tensor)),
                _ => None,
            }));
        tensors.sort_by_key(|(_, tensor)| (tensor.place, tensor.extent.start));
        let mut regions = Vec::<Region>::new();
        for (index, tensor) in tensors {
            let Range { start, end } = tensor.extent;
            match regions.last_mut() {
                Some(last)
                    if last.tensors[0].1.place == tensor.place && start < last.addresses.end =>
                {
                    last.addresses.end = end.max(last.addresses.end);
                    last.tensors.push((index, tensor));
                }
                _ => regions.push(Region {
                    addresses: start - start % ALIGNMENT..end,
                    tensors: vec![(index, tensor)],
                }),
            }
        }
        Self(regions)
    }

    /// Copies back what the kernel has changed. If it changed what it must not, nothing is copied.
    pub fn update(&self, launch: &Launch, execution: &Execution) -> PyResult<()> {
        let mut changes = Vec::new();
        for (region, buffer) in self.0.iter().zip(&launch.buffers) {
            let (after, mut expected) = (&execution.outputs[&buffer.name], buffer.contents());
            for &(_, tensor) in region.tensors.iter().filter(|it| it.1.is_writable) {
                let place = region.place_of(tensor);
                if after[place.clone()] != expected[place.clone()] {
                    expected[place.clone()].copy_from_slice(&after[place.clone()]);
                    changes.push((tensor, &after[place]));
                }
            }
            if after[..] != expected {
                let name = &buffer.name;
                let message =
                    format!("the kernel wrote to {name} where that is read-only, or before it");
                return Err(crate::LaunchError::new_err(message));
            }
        }
        changes.into_iter().try_for_each(|(tensor, bytes)| tensor.write(bytes))
    }
}
