//! The H100 and H200.

use crate::{Bank0, Generation, Limits, Multiprocessor, Target, Workarounds};

pub const SM_90: Target = Target {
    generation: Generation::Sm90,
    limits: Limits {
        max_registers: 255,
        min_registers: 24,
        reserved_registers: 2,
        threads_per_block: 1024,
        blocks_per_cluster: 16,
        named_barriers: 16,
        static_shared_bytes: 0xc000,
        shared_bytes: 0x38c00,
        constant_bytes: 0x10000,
        parameter_bytes: 0x7ffc,
        local_bytes: 512 * 1024,
    },
    multiprocessor: Multiprocessor {
        registers: 65536,
        partitions: 4,
        register_step: 8,
        warps: 64,
        blocks: 32,
        shared_bytes: 228 * 1024,
        shared_step: 128,
        shared_overhead: 0x400,
        barriers: Some(64),
    },
    bank0: Bank0 {
        block_shape: 0x0,
        grid_shape: 0xc,
        shared_window: 0x18,
        local_window: 0x20,
        stack_pointer: 0x28,
        dynamic_shared_size: 0x2c,
        grid_id: 0x30,
        environment: [0x40, 0x80],
        constant_window: 0xd0,
        multiprocessor_count: 0x10c,
        reserved_shared_offsets: 0x68,
        reserved_shared_size: 0x114,
        aggregate_shared_size: 0x13c,
        graph: 0x190,
        block_memory: 0x1c0,
        block_memory_size: 0x1c8,
        is_explicit_cluster: 0x140,
        cluster_shape: 0x144,
        cluster_reciprocals: 0x150,
        cluster_grid_shape: 0x15c,
        cluster_size: 0x188,
        parameter_window: 0x198,
        last_parameter: 0x1a0,
        global_descriptor: 0x208,
        parameters: 0x210,
        large_parameters: 0x210,
        cluster_copies: None,
    },
    reserved_shared_bytes: 0x400,
    system_shared_bytes: 0,
    workarounds: Workarounds { mask: 8, has_ampere_flag: false, resets_barriers: false },
};

pub const SM_90A: Target = Target {
    limits: Limits { static_shared_bytes: SM_90.limits.shared_bytes, ..SM_90.limits },
    ..SM_90
};
