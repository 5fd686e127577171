//! One architecture's limits and layout, as data. The values are in each generation's folder.

mod architecture;
mod occupancy;
pub mod tensor_map;
pub mod tensor_memory;

pub use architecture::{Architecture, Suffix};
pub use occupancy::{BlockNeeds, Limiter, Occupancy};

use crate::{
    Feature, Generation, Opcode,
    generation::{ampere, blackwell, hopper, turing},
};

/// The threads of one warp.
pub const WARP_SIZE: u32 = 32;

/// The facts about one architecture that code generation depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub generation: Generation,
    pub limits: Limits,
    pub multiprocessor: Multiprocessor,
    pub bank0: Bank0,
    /// The bytes that the system keeps at the start of each block's shared memory.
    pub reserved_shared_bytes: u32,
    /// Those of them that come before the first that a cubin may name.
    pub system_shared_bytes: u32,
    pub workarounds: Workarounds,
}

/// Up to this many bytes of parameters have the usual place, and the shorter records.
pub const SMALL_PARAMETER_BYTES: u32 = 4352;

/// What ptxas does, or tells the driver, on account of a chip's defects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workarounds {
    /// The value of a kernel's `SW_WAR` record, which is left out if that is zero.
    pub mask: u32,
    /// Whether kernels have the `SW2861232_WAR` record.
    pub has_ampere_flag: bool,
    /// Whether kernels begin with a pass through the convergence barriers.
    pub resets_barriers: bool,
}

impl Target {
    /// The data for `architecture`, if machine code can be generated for it.
    pub fn of(architecture: Architecture) -> Option<&'static Self> {
        match architecture {
            Architecture::SM_90 => Some(&hopper::SM_90),
            Architecture::SM_90A => Some(&hopper::SM_90A),
            Architecture { number: number @ (100 | 103 | 120 | 121), suffix } => {
                let [portable, specific] = match number {
                    100 => [&blackwell::SM_100, &blackwell::SM_100A],
                    103 => [&blackwell::SM_103, &blackwell::SM_103A],
                    _ => [&blackwell::SM_120, &blackwell::SM_120A],
                };
                Some(if suffix == Suffix::Specific { specific } else { portable })
            }
            Architecture { number, suffix: Suffix::Portable } => match number {
                75 => Some(&turing::SM_75),
                80 => Some(&ampere::SM_80),
                86 | 88 => Some(&ampere::SM_86),
                87 => Some(&ampere::SM_87),
                89 => Some(&ampere::SM_89),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether its generation has the feature.
    pub fn has(&self, feature: Feature) -> bool {
        self.generation.has(feature)
    }

    /// Whether its generation has the opcode.
    pub fn has_opcode(&self, opcode: Opcode) -> bool {
        self.generation.has_opcode(opcode)
    }

    /// Where in bank 0 a kernel has its `bytes` of parameters.
    pub fn first_parameter(&self, bytes: u32) -> u32 {
        let Bank0 { parameters, large_parameters, .. } = self.bank0;
        if bytes > SMALL_PARAMETER_BYTES { large_parameters } else { parameters }
    }
}

/// The most that one kernel may ask for. Register counts are declared ones, as `-v` prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_registers: u32,
    /// A lower register limit is raised to this, which the calling convention needs.
    pub min_registers: u32,
    /// The hardware's share of a declared count: a count of `n` allows `n - 2` registers.
    pub reserved_registers: u32,
    pub threads_per_block: u32,
    pub blocks_per_cluster: u32,
    pub named_barriers: u32,
    pub static_shared_bytes: u32,
    /// Static and dynamic together, without the reserved bytes.
    pub shared_bytes: u32,
    pub constant_bytes: u32,
    pub parameter_bytes: u32,
    pub local_bytes: u32,
}

/// What the blocks that are resident on one multiprocessor share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiprocessor {
    pub registers: u32,
    /// The schedulers. Each has an equal part of the registers, and a warp lives in one part.
    pub partitions: u32,
    /// A thread's registers are allocated in multiples of this.
    pub register_step: u32,
    pub warps: u32,
    pub blocks: u32,
    pub shared_bytes: u32,
    /// A block's shared bytes are allocated in multiples of this.
    pub shared_step: u32,
    /// The shared bytes that each block costs beyond its own.
    pub shared_overhead: u32,
    /// The named barriers, if its blocks take them from one pool.
    pub barriers: Option<u32>,
}

/// The byte offsets of what the driver puts in constant bank 0. Triples are x, y, z, a word each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bank0 {
    /// `%ntid`, a triple.
    pub block_shape: u32,
    /// `%nctaid`, a triple.
    pub grid_shape: u32,
    /// The generic address of shared memory, eight bytes, where no special register has it.
    pub shared_window: u32,
    /// The generic address of local memory, eight bytes.
    pub local_window: u32,
    pub stack_pointer: u32,
    /// `%dynamic_smem_size`
    pub dynamic_shared_size: u32,
    /// `%gridid`, eight bytes.
    pub grid_id: u32,
    /// `%envreg0` to `%envreg15`, and `%envreg16` to `%envreg31`.
    pub environment: [u32; 2],
    /// The generic address of constant bank 3, eight bytes.
    pub constant_window: u32,
    /// `%nsmid`
    pub multiprocessor_count: u32,
    /// `%reserved_smem_offset_end`, or before Hopper `_0`, and then `%reserved_smem_offset_1`.
    pub reserved_shared_offsets: u32,
    /// The bytes of a block's shared memory that are not the kernel's own.
    pub reserved_shared_size: u32,
    /// The most that `%aggr_smem_size` can be.
    pub aggregate_shared_size: u32,
    /// `%current_graph_exec`, eight bytes.
    pub graph: u32,
    /// The address of the memory of all resident blocks, eight bytes.
    pub block_memory: u32,
    /// `%perctamemorysize`
    pub block_memory_size: u32,
    /// `%is_explicit_cluster`
    pub is_explicit_cluster: u32,
    /// `%cluster_nctaid`, a triple.
    pub cluster_shape: u32,
    /// As singles.
    pub cluster_reciprocals: u32,
    /// `%nclusterid`, a triple.
    pub cluster_grid_shape: u32,
    /// `%cluster_nctarank`
    pub cluster_size: u32,
    /// The generic address of the first parameter, or before Hopper of the bank, eight bytes.
    pub parameter_window: u32,
    /// The generic address of the parameters' end, or before Hopper its offset in the bank.
    pub last_parameter: u32,
    /// The descriptor that global accesses name, eight bytes.
    pub global_descriptor: u32,
    /// The first kernel parameter. Each is aligned by its offset in the bank.
    pub parameters: u32,
    /// The same, where they take over [`SMALL_PARAMETER_BYTES`].
    pub large_parameters: u32,
    pub cluster_copies: Option<ClusterCopies>,
}

impl Bank0 {
    /// The place of `%envreg` number `index`.
    pub fn environment_word(&self, index: u8) -> u32 {
        const RUN: u8 = 16;
        self.environment[usize::from(index / RUN)] + 4 * u32::from(index % RUN)
    }
}

/// The words of bank 0 that have a copy for each size that a launch allows its clusters. A block
/// finds its own `SR_CgaSize` strides before the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterCopies {
    pub start: u32,
    pub end: u32,
    pub stride: u32,
}

impl ClusterCopies {
    pub fn contains(&self, offset: u32) -> bool {
        (self.start..self.end).contains(&offset)
    }
}
