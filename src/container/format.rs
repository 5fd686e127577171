//! The names and numbers that NVIDIA adds to ELF, shared by the reader and the writer.

pub const OS_ABI: u8 = 0x41;
pub const ABI_VERSION: u8 = 8;
/// The toolkit whose container this is, 13.0.
pub const TOOLKIT_VERSION: u32 = 130;

pub const SECTION_INFO: u32 = 0x7000_0000;
pub const SECTION_CALL_GRAPH: u32 = 0x7000_0001;
pub const SECTION_COMPATIBILITY: u32 = 0x7000_0086;
pub const FLAG_TARGET_NOTE: u64 = 0x100_0000;
pub const FLAG_TOOL_NOTE: u64 = 0x200_0000;

// Values of `st_other`.
pub const SYMBOL_MANAGED: u8 = 4;
pub const SYMBOL_ENTRY: u8 = 0x10;
pub const SYMBOL_RESERVED_SHARED: u8 = 0xa0;

pub const RELOCATION_ADDRESS: u32 = 2;
pub const RELOCATION_GENERIC_ADDRESS: u32 = 4;
/// That of the lowest byte of a generic address. Those of the other seven follow it.
pub const RELOCATION_GENERIC_BYTE: u32 = 84;

pub const MODULE_INFO: &str = ".nv.info";
pub const COMPATIBILITY: &str = ".nv.compat";
pub const CONSTANT_VARIABLES: &str = ".nv.constant3";
pub const ADDRESS_TABLE: &str = ".nv.constant4";
pub const INITIALIZED_GLOBALS: &str = ".nv.global.init";
pub const ZEROED_GLOBALS: &str = ".nv.global";

// Prefixes of the sections that are named after a kernel.
pub const KERNEL_INFO: &str = ".nv.info.";
pub const KERNEL_CODE: &str = ".text.";
pub const KERNEL_SHARED: &str = ".nv.shared.";
pub const KERNEL_PARAMETERS: &str = ".nv.constant0.";
pub const KERNEL_LITERALS: &str = ".nv.constant2.";

/// The record of [`COMPATIBILITY`] that tells `sm_90a` from `sm_90`.
pub const COMPATIBILITY_SPECIFIC_TARGET: u8 = 9;
pub const COMPATIBILITY_CLASS: u8 = 2;
pub const COMPATIBILITY_TENSOR_MAPS: u8 = 3;
