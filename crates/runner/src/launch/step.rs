//! One kernel of a launch, with its shape and its arguments.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_hints as hints;
use warpsmith_isa::{Claims, Target};

use super::{Argument, Buffer};
use crate::Failure;

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK_DEPTH: u32 = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
    pub cluster: Option<[u32; 3]>,
    pub is_cooperative: bool,
    pub arguments: Vec<Argument>,
    /// What the assembler claims about each instruction of the kernel, for the emulator to assert.
    #[serde(skip)]
    pub claims: Vec<Claims>,
}

impl Step {
    /// A step with no arguments or shared memory yet.
    pub fn new(kernel: impl Into<String>, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            kernel: kernel.into(),
            grid,
            block,
            shared: 0,
            cluster: None,
            is_cooperative: false,
            arguments: Vec::new(),
            claims: Vec::new(),
        }
    }

    /// Finds its kernel, and makes sure that the shape and the arguments suit that.
    pub fn kernel_in<'a>(
        &self,
        cubin: &'a Cubin,
        buffers: &[Buffer],
    ) -> Result<&'a Kernel, Failure> {
        let (name, kernels) = (&self.kernel, cubin.kernels.iter().filter(|it| !it.is_function));
        let kernel = kernels.clone().find(|kernel| kernel.name == *name).ok_or_else(|| {
            let advice = hints::for_kernel(name, kernels.map(|kernel| kernel.name.as_str()));
            Failure::Invalid(format!("the module has no kernel {name}; {advice}"))
        })?;
        self.check_arguments(kernel, buffers).map_err(Failure::Invalid)?;
        let step = self.in_blocks(kernel);
        step.check_shape(kernel).map_err(Failure::Invalid)?;
        if let Some(target) = Target::of(cubin.architecture) {
            step.check_limits(kernel, target).map_err(Failure::Invalid)?;
        }
        Ok(kernel)
    }

    /// The step as the driver carries it out. With `.blocksareclusters` its grid counts clusters,
    /// and a block of one thread stands for the size that the kernel requires.
    pub fn in_blocks(&self, kernel: &Kernel) -> Cow<'_, Self> {
        let Some(cluster) = kernel.cluster_shape.filter(|_| kernel.blocks_are_clusters) else {
            return Cow::Borrowed(self);
        };
        let grid = [0, 1, 2].map(|axis| self.grid[axis].saturating_mul(cluster[axis]));
        let block = kernel.required_threads.filter(|_| self.block == [1; 3]).unwrap_or(self.block);
        Cow::Owned(Self { grid, block, ..self.clone() })
    }

    fn check_arguments(&self, kernel: &Kernel, buffers: &[Buffer]) -> Result<(), String> {
        let (given, taken) = (self.arguments.len(), kernel.parameters.len());
        if given != taken {
            return Err(format!("{} takes {taken} arguments, not {given}", kernel.name));
        }
        for (number, (argument, parameter)) in
            (1..).zip(self.arguments.iter().zip(&kernel.parameters))
        {
            let size = argument.size(buffers);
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
}

/// The product of a shape's dimensions.
pub fn volume(shape: [u32; 3]) -> u128 {
    shape.map(u128::from).iter().product()
}
