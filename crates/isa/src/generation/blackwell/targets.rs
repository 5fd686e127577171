//! The chips of Blackwell's two families.

use crate::{
    Bank0, ClusterCopies, Generation, Limits, Multiprocessor, Target, Workarounds,
    generation::hopper::SM_90,
};

pub const SM_100: Target = Target {
    generation: Generation::Sm100,
    bank0: Bank0 {
        block_shape: 0x360,
        grid_shape: 0x370,
        shared_window: 0x2f0,
        local_window: 0x2f8,
        stack_pointer: 0x37c,
        dynamic_shared_size: 0x2ac,
        grid_id: 0x140,
        environment: [0x250, 0xd0],
        constant_window: 0x120,
        multiprocessor_count: 0x2d0,
        reserved_shared_offsets: 0x278,
        reserved_shared_size: 0x16c,
        aggregate_shared_size: 0x2bc,
        graph: 0x2e8,
        block_memory: 0xa8,
        block_memory_size: 0xb0,
        is_explicit_cluster: 0x36c,
        cluster_shape: 0x2a0,
        cluster_reciprocals: 0x2b0,
        cluster_grid_shape: 0x2c0,
        cluster_size: 0x2cc,
        parameter_window: 0x348,
        last_parameter: 0x350,
        global_descriptor: 0x358,
        parameters: 0x380,
        large_parameters: 0x380,
        cluster_copies: Some(ClusterCopies { start: 0x250, end: 0x2d0, stride: 0xa0 }),
    },
    system_shared_bytes: 0x40,
    ..SM_90
};

pub const SM_103: Target = Target { generation: Generation::Sm103, ..SM_100 };

pub const SM_120: Target = Target {
    generation: Generation::Sm120,
    limits: Limits { shared_bytes: 99 * 1024, ..SM_100.limits },
    multiprocessor: Multiprocessor {
        warps: 48,
        blocks: 24,
        shared_bytes: 100 * 1024,
        barriers: Some(24),
        ..SM_100.multiprocessor
    },
    workarounds: Workarounds { mask: 0, ..SM_100.workarounds },
    ..SM_100
};

pub const SM_100A: Target = with_all_shared_memory(SM_100);
pub const SM_103A: Target = with_all_shared_memory(SM_103);
pub const SM_120A: Target = with_all_shared_memory(SM_120);

/// With a suffix, all of a block's shared memory may be static.
const fn with_all_shared_memory(target: Target) -> Target {
    let limits = Limits { static_shared_bytes: target.limits.shared_bytes, ..target.limits };
    Target { limits, ..target }
}
