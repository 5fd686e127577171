//! One launch of a kernel, in memory: its shape, arguments, buffers and right results.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_hints as hints;
use warpsmith_isa::{Claims, Target};

use crate::{Backend, ElementType, Execution, Failure, Tolerance};

/// One launch of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
    pub cluster: Option<[u32; 3]>,
    pub is_cooperative: bool,
    pub arguments: Vec<Argument>,
    pub buffers: Vec<Buffer>,
    /// Whether to measure the kernel's time, which runs it again and again on its own output.
    pub is_timed: bool,
    /// Whether to time each step of the launch, and to ask the driver about it.
    pub is_explained: bool,
    /// What the assembler claims about each instruction of the kernel, for the emulator to assert.
    #[serde(skip)]
    pub claims: Vec<Claims>,
}

/// The value of a kernel parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument {
    Pointer(Pointer),
    /// A scalar or a struct, with addresses to be written at byte offsets.
    Bytes {
        bytes: Vec<u8>,
        pointers: Vec<(usize, Pointer)>,
    },
    TensorMap(TensorMap),
}

/// An address, in bytes from the start of one of [`Launch::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pointer {
    pub buffer: usize,
    pub offset: i64,
}

/// A tiled TMA descriptor. Lists start with the innermost dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    pub base: Pointer,
    pub element: ElementType,
    pub dimensions: Vec<u64>,
    /// In bytes, for all but the innermost dimension.
    pub strides: Vec<u64>,
    pub tile: Vec<u32>,
    /// 0, 32, 64 or 128 bytes.
    pub swizzle: u32,
}

/// An allocation in global memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
    pub element: ElementType,
    /// In bytes.
    pub size: usize,
    /// The bytes that are repeated to fill the buffer. With none, it starts as zeros.
    #[serde(with = "serde_bytes")]
    pub pattern: Vec<u8>,
    pub role: Role,
}

/// What must be true of a [`Buffer`] after the launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// It has not changed.
    Input,
    /// Nothing.
    Scratch,
    /// It matches `expected`, where that is known.
    Output {
        #[serde(with = "serde_bytes")]
        expected: Option<Vec<u8>>,
        tolerance: Option<Tolerance>,
    },
}

const POINTER_SIZE: usize = 8;
const TENSOR_MAP_SIZE: usize = 128;
const MAX_TENSOR_RANK: usize = 5;
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK_DEPTH: u32 = 64;

impl Launch {
    /// A launch with no arguments, buffers or shared memory yet.
    pub fn new(kernel: impl Into<String>, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            kernel: kernel.into(),
            grid,
            block,
            shared: 0,
            cluster: None,
            is_cooperative: false,
            arguments: Vec::new(),
            buffers: Vec::new(),
            is_timed: false,
            is_explained: false,
            claims: Vec::new(),
        }
    }

    /// Adds a buffer, and its address as the next argument.
    pub fn pass_buffer(&mut self, buffer: Buffer) {
        self.arguments.push(Argument::Pointer(Pointer { buffer: self.buffers.len(), offset: 0 }));
        self.buffers.push(buffer);
    }

    /// Adds a scalar, given as its little-endian bytes, as the next argument.
    pub fn pass_bytes(&mut self, bytes: impl Into<Vec<u8>>) {
        self.arguments.push(Argument::Bytes { bytes: bytes.into(), pointers: Vec::new() });
    }

    /// Has the emulator assert the claims of the launch's kernel, given those of each by its name.
    pub fn adopt_claims<'a>(&mut self, kernels: impl IntoIterator<Item = (&'a str, &'a [Claims])>) {
        let own = kernels.into_iter().find(|kernel| kernel.0 == self.kernel);
        self.claims = own.map(|kernel| kernel.1.to_vec()).unwrap_or_default();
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

    /// Finds the launch's kernel, and makes sure that the shape and the arguments suit it.
    pub fn kernel_in<'a>(&self, cubin: &'a Cubin) -> Result<&'a Kernel, Failure> {
        let (name, kernels) = (&self.kernel, cubin.kernels.iter().filter(|it| !it.is_function));
        let kernel = kernels.clone().find(|kernel| kernel.name == *name).ok_or_else(|| {
            let advice = hints::for_kernel(name, kernels.map(|kernel| kernel.name.as_str()));
            Failure::Invalid(format!("the module has no kernel {name}; {advice}"))
        })?;
        self.check_arguments(kernel).map_err(Failure::Invalid)?;
        let launch = self.in_blocks(kernel);
        launch.check_shape(kernel).map_err(Failure::Invalid)?;
        if let Some(target) = Target::of(cubin.architecture) {
            launch.check_limits(kernel, target).map_err(Failure::Invalid)?;
        }
        Ok(kernel)
    }

    /// The launch as the driver carries it out. With `.blocksareclusters` its grid counts clusters,
    /// and a block of one thread stands for the size that the kernel requires.
    pub fn in_blocks(&self, kernel: &Kernel) -> Cow<'_, Self> {
        let Some(cluster) = kernel.cluster_shape.filter(|_| kernel.blocks_are_clusters) else {
            return Cow::Borrowed(self);
        };
        let grid = [0, 1, 2].map(|axis| self.grid[axis].saturating_mul(cluster[axis]));
        let block = kernel.required_threads.filter(|_| self.block == [1; 3]).unwrap_or(self.block);
        Cow::Owned(Self { grid, block, ..self.clone() })
    }

    fn check_arguments(&self, kernel: &Kernel) -> Result<(), String> {
        let (given, taken) = (self.arguments.len(), kernel.parameters.len());
        if given != taken {
            return Err(format!("{} takes {taken} arguments, not {given}", kernel.name));
        }
        for (number, (argument, parameter)) in
            (1..).zip(self.arguments.iter().zip(&kernel.parameters))
        {
            let size = argument.size(self.buffers.len());
            let size = size.map_err(|problem| format!("argument {number} {problem}"))?;
            if size != parameter.size as usize {
                let taken = parameter.size;
                return Err(format!(
                    "argument {number} has {size} bytes, but the kernel takes {taken}"
                ));
            }
        }
        Ok(())
    }

    pub fn cluster_shape(&self, kernel: &Kernel) -> [u32; 3] {
        self.cluster.or(kernel.cluster_shape).unwrap_or([1; 3])
    }

    fn check_shape(&self, kernel: &Kernel) -> Result<(), String> {
        let Self { grid, block, .. } = self;
        let cluster = self.cluster_shape(kernel);
        if [grid, block, &cluster].iter().any(|shape| shape.contains(&0)) {
            return Err("no dimension of a grid, a block or a cluster may be 0".into());
        }
        if (0..3).any(|axis| grid[axis] % cluster[axis] != 0) {
            return Err(format!("the grid {grid:?} is no multiple of the cluster {cluster:?}"));
        }
        if let Some(shape) = kernel.required_threads.filter(|shape| shape != block) {
            return Err(format!("the kernel requires the block {shape:?}, not {block:?}"));
        }
        match kernel.max_threads.map(volume).filter(|&most| volume(*block) > most) {
            Some(most) => Err(format!("the block {block:?} exceeds the kernel's {most} threads")),
            None => Ok(()),
        }
    }

    fn check_limits(&self, kernel: &Kernel, target: &Target) -> Result<(), String> {
        let Self { grid, block, .. } = self;
        let threads = target.limits.threads_per_block;
        if volume(*block) > threads.into() || block[2] > MAX_BLOCK_DEPTH {
            return Err(format!(
                "the block {block:?} exceeds {threads} threads, or {MAX_BLOCK_DEPTH} in z"
            ));
        }
        if (0..3).any(|axis| grid[axis] > MAX_GRID[axis]) {
            return Err(format!("the grid {grid:?} exceeds {MAX_GRID:?}"));
        }
        let cluster = self.cluster_shape(kernel);
        let blocks =
            target.limits.blocks_per_cluster.min(kernel.max_cluster_rank.unwrap_or(u32::MAX));
        if volume(cluster) > blocks.into() {
            return Err(format!("the cluster {cluster:?} exceeds the limit of {blocks} blocks"));
        }
        let shared = u64::from(self.shared) + u64::from(kernel.shared_size.unwrap_or(0));
        let limit = target.limits.shared_bytes;
        if shared > limit.into() {
            return Err(format!("{shared} bytes of shared memory exceed the limit of {limit}"));
        }
        Ok(())
    }

    /// The bytes of each argument, given the buffers' addresses and a maker of tensor maps.
    pub fn pack_arguments(
        &self,
        addresses: &[u64],
        mut tensor_map: impl FnMut(&TensorMap, u64) -> Result<Vec<u8>, Failure>,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let address = |it: Pointer| addresses[it.buffer].wrapping_add_signed(it.offset);
        let pack = |argument: &Argument| match argument {
            Argument::Pointer(pointer) => Ok(address(*pointer).to_le_bytes().to_vec()),
            Argument::Bytes { bytes, pointers } => {
                let mut bytes = bytes.clone();
                for &(at, pointer) in pointers {
                    bytes[at..][..POINTER_SIZE].copy_from_slice(&address(pointer).to_le_bytes());
                }
                Ok(bytes)
            }
            Argument::TensorMap(map) => tensor_map(map, address(map.base)),
        };
        self.arguments.iter().map(pack).collect()
    }

    /// Gathers the outputs and checks the inputs, given a way to fetch a buffer by its index.
    pub fn collect(
        &self,
        mut fetch: impl FnMut(usize) -> Result<Vec<u8>, Failure>,
    ) -> Result<Execution, Failure> {
        let mut execution = Execution::default();
        for (index, buffer) in self.buffers.iter().enumerate() {
            let Buffer { name, element, .. } = buffer;
            match buffer.role {
                Role::Output { .. } => {
                    drop(execution.outputs.insert(name.clone(), fetch(index)?.into()))
                }
                Role::Input => {
                    if let Some(change) =
                        element.difference(&fetch(index)?, &buffer.contents(), None)
                    {
                        return Err(Failure::Fault(format!("changed its input {name}: {change}")));
                    }
                }
                Role::Scratch => {}
            }
        }
        Ok(execution)
    }
}

/// The product of a shape's dimensions.
pub fn volume(shape: [u32; 3]) -> u128 {
    shape.map(u128::from).iter().product()
}

impl Argument {
    /// The argument's bytes, or what is wrong with it.
    fn size(&self, buffer_count: usize) -> Result<usize, &'static str> {
        let check = |pointer: &Pointer| {
            (pointer.buffer < buffer_count).then_some(()).ok_or("points into no buffer")
        };
        match self {
            Self::Pointer(pointer) => check(pointer).map(|()| POINTER_SIZE),
            Self::Bytes { bytes, pointers } => {
                for (at, pointer) in pointers {
                    check(pointer)?;
                    if at.saturating_add(POINTER_SIZE) > bytes.len() {
                        return Err("has an address that runs past the end of its bytes");
                    }
                }
                Ok(bytes.len())
            }
            Self::TensorMap(map) => {
                let rank = map.dimensions.len();
                if rank > MAX_TENSOR_RANK || map.tile.len() != rank || map.strides.len() + 1 != rank
                {
                    return Err(
                        "needs 1 to 5 dims, as many numbers in box, and one fewer in strides",
                    );
                }
                check(&map.base).map(|()| TENSOR_MAP_SIZE)
            }
        }
    }
}

impl Buffer {
    /// A buffer that starts as `contents` and must not change.
    pub fn input(name: impl Into<String>, element: ElementType, contents: Vec<u8>) -> Self {
        Self {
            name: name.into(),
            element,
            size: contents.len(),
            pattern: contents,
            role: Role::Input,
        }
    }

    /// A buffer that starts as zeros and must end as `expected`, bit for bit.
    pub fn output(name: impl Into<String>, element: ElementType, expected: Vec<u8>) -> Self {
        let size = expected.len();
        let role = Role::Output { expected: Some(expected), tolerance: None };
        Self { name: name.into(), element, size, pattern: Vec::new(), role }
    }

    /// Compares two contents of an output, within its tolerance.
    pub(crate) fn compare(&self, got: &[u8], want: &[u8]) -> Result<(), Failure> {
        let tolerance = match self.role {
            Role::Output { tolerance, .. } => tolerance,
            Role::Input | Role::Scratch => None,
        };
        let difference = self.element.difference(got, want, tolerance);
        difference.map_or(Ok(()), |difference| {
            Err(Failure::Wrong { buffer: self.name.clone(), difference })
        })
    }

    /// What the buffer holds before the launch.
    pub fn contents(&self) -> Vec<u8> {
        if self.pattern.is_empty() {
            return vec![0; self.size];
        }
        let mut contents = self.pattern.repeat(self.size.div_ceil(self.pattern.len()));
        contents.truncate(self.size);
        contents
    }
}
