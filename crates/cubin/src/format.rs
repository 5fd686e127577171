//! The names and numbers that NVIDIA adds to ELF, shared by the reader and the writer.

pub const OS_ABI: u8 = 0x41;
pub const ABI_VERSION: u8 = 8;
// CUDA 12's container has no notes, and says more in its flags.
pub const CUDA_12_OS_ABI: u8 = 0x33;
pub const CUDA_12_ABI_VERSION: u8 = 7;
/// In the file's flags: 64-bit addresses, and textures in the unified mode.
pub const CUDA_12_USUAL_FLAGS: u32 = 0x500;
/// In the file's flags: `sm_90a` and not `sm_90`.
pub const CUDA_12_SPECIFIC_FLAG: u32 = 0x800;
/// Where the flags of a section of code have its count of barriers.
pub const CUDA_12_BARRIER_SHIFT: u32 = 20;

pub const SECTION_INFO: u32 = 0x7000_0000;
pub const SECTION_CALL_GRAPH: u32 = 0x7000_0001;
pub const SECTION_SIGNATURES: u32 = 0x7000_0002;
// Data has types of its own in a relocatable file.
pub const SECTION_ZEROED_GLOBALS: u32 = 0x7000_0007;
pub const SECTION_INITIALIZED_GLOBALS: u32 = 0x7000_0008;
pub const SECTION_SHARED: u32 = 0x7000_000a;
/// That of constant bank 0. Those of the other banks follow it.
pub const SECTION_CONSTANTS: u32 = 0x7000_0064;
pub const SECTION_RELOCATION_ACTIONS: u32 = 0x7000_000b;
/// What every file before Hopper has in that section.
pub const RELOCATION_ACTIONS: [u32; 4] = [0x73, 0, 0x1100_0000, 0x3605_0025];
pub const SECTION_COMPATIBILITY: u32 = 0x7000_0086;
pub const FLAG_TARGET_NOTE: u64 = 0x100_0000;
pub const FLAG_TOOL_NOTE: u64 = 0x200_0000;

// Values of `st_other`.
pub const SYMBOL_MANAGED: u8 = 4;
pub const SYMBOL_ENTRY: u8 = 0x10;
pub const SYMBOL_GLOBAL: u8 = 0x20;
pub const SYMBOL_SHARED: u8 = 0x40;
pub const SYMBOL_CONSTANT: u8 = 0x80;
pub const SYMBOL_RESERVED_SHARED: u8 = 0xa0;
/// The type of a variable's symbol in a relocatable file.
pub const SYMBOL_TYPE_VARIABLE: u8 = 13;

pub const RELOCATION_WORD: u32 = 1;
pub const RELOCATION_ADDRESS: u32 = 2;
pub const RELOCATION_GENERIC_ADDRESS: u32 = 4;
/// That of the lowest byte of a generic address. Those of the other seven follow it.
pub const RELOCATION_GENERIC_BYTE: u32 = 84;
pub const RELOCATION_FUNCTION: u32 = 102;
/// What stands for a kernel in a launch, which is not the address of its code.
pub const RELOCATION_KERNEL: u32 = 35;
/// Zeroes the size of a function that the linker drops.
pub const RELOCATION_CLEAR_IF_UNUSED: u32 = 73;

// Relocations of an instruction's immediate. A pair is for the low and the high word.
pub const RELOCATION_SHARED_OFFSET: u32 = 55;
pub const RELOCATION_ADDRESS_WORDS: [u32; 2] = [56, 57];
pub const RELOCATION_OLDER_CALL: u32 = 58;
pub const RELOCATION_CONSTANT_OFFSET: u32 = 59;
pub const RELOCATION_KERNEL_WORDS: [u32; 2] = [62, 63];
pub const RELOCATION_CALL: u32 = 75;
pub const RELOCATION_FUNCTION_WORDS: [u32; 2] = [112, 113];
pub const RELOCATION_INDIRECT_CALL: u32 = 114;

pub const MODULE_INFO: &str = ".nv.info";
pub const COMPATIBILITY: &str = ".nv.compat";
pub const CONSTANT_VARIABLES: &str = ".nv.constant3";
pub const ADDRESS_TABLE: &str = ".nv.constant4";
pub const INITIALIZED_GLOBALS: &str = ".nv.global.init";
pub const ZEROED_GLOBALS: &str = ".nv.global";
/// The shared variables of a relocatable file, which the linker hands out to the kernels.
pub const SHARED_VARIABLES: &str = ".nv_debug.shared";

// Prefixes of the sections that are named after a kernel.
pub const KERNEL_INFO: &str = ".nv.info.";
pub const KERNEL_CODE: &str = ".text.";
pub const KERNEL_SHARED: &str = ".nv.shared.";
pub const KERNEL_PARAMETERS: &str = ".nv.constant0.";
pub const KERNEL_LITERALS: &str = ".nv.constant2.";

pub const TOOL_NOTE: &str = ".note.nv.tkinfo";
pub const TARGET_NOTE: &str = ".note.nv.cuinfo";
/// CUDA 12 has notes only for Blackwell, and tells `sm_100a` from `sm_100` in the header.
pub const CUDA_12_TARGET_NOTE: &str = ".note.nv.cuver";
pub const CUDA_12_NOTED_SPECIFIC_FLAG: u32 = 8;

/// The record of [`COMPATIBILITY`] that tells `sm_90a` from `sm_90`.
pub const COMPATIBILITY_SPECIFIC_TARGET: u8 = 9;
pub const COMPATIBILITY_CHIPS: u8 = 11;
pub const COMPATIBILITY_CLASS: u8 = 2;
pub const COMPATIBILITY_TENSOR_MAPS: u8 = 3;
/// The bits of that record.
pub const TENSOR_MAPS_USED: u8 = 1;
pub const TENSOR_MAPS_EDITED: u8 = 2;
