//! The chips of Ampere and Ada, each as its differences from the one after it.

use crate::{
    Bank0, Generation, Limits, Multiprocessor, Target, Workarounds, generation::hopper::SM_90,
};

pub const KIB: u32 = 1024;

/// The RTX 40 series, L4 and L40.
pub const SM_89: Target = Target {
    generation: Generation::Sm89,
    limits: Limits { shared_bytes: 99 * KIB, blocks_per_cluster: 1, ..SM_90.limits },
    multiprocessor: Multiprocessor {
        warps: 48,
        blocks: 24,
        shared_bytes: 100 * KIB,
        barriers: None,
        ..SM_90.multiprocessor
    },
    bank0: Bank0 {
        constant_window: 0x50,
        environment: [0x88, 0xc8],
        reserved_shared_offsets: 0x120,
        graph: 0x130,
        block_memory: 0x158,
        block_memory_size: 0x14c,
        parameter_window: 0x40,
        last_parameter: 0x12c,
        global_descriptor: 0x118,
        parameters: 0x160,
        large_parameters: 0x1a80,
        ..SM_90.bank0
    },
    reserved_shared_bytes: 0,
    system_shared_bytes: 0,
    workarounds: Workarounds { mask: 0, has_ampere_flag: false, resets_barriers: false },
};

/// The RTX 30 series, A10 and A40.
pub const SM_86: Target = Target {
    generation: Generation::Sm86,
    multiprocessor: Multiprocessor { blocks: 16, ..SM_89.multiprocessor },
    workarounds: Workarounds { has_ampere_flag: true, ..SM_89.workarounds },
    ..SM_89
};

/// Jetson Orin.
pub const SM_87: Target = Target {
    limits: SM_80.limits,
    multiprocessor: Multiprocessor { shared_bytes: 164 * KIB, ..SM_86.multiprocessor },
    workarounds: Workarounds { mask: 2, resets_barriers: true, ..SM_86.workarounds },
    ..SM_86
};

/// The A100 and A30.
pub const SM_80: Target = Target {
    generation: Generation::Sm80,
    limits: Limits { shared_bytes: 163 * KIB, ..SM_86.limits },
    multiprocessor: Multiprocessor {
        shared_bytes: 164 * KIB,
        barriers: None,
        ..SM_90.multiprocessor
    },
    ..SM_86
};
