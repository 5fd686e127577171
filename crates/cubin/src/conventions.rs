//! What differs between the cubins of two generations, as ptxas writes them.

use warpsmith_isa::{CubinStyle, Target};

use crate::format::{RELOCATION_CALL, RELOCATION_OLDER_CALL};

pub const INSTRUCTION_SET_VERSION: u16 = 0x101;

#[derive(Clone, Copy)]
pub struct Conventions {
    /// Pointers to the functions of an object go through a table that the linker makes.
    pub has_function_table: bool,
    /// The kind of a call's relocation.
    pub call_relocation: u32,
    /// Every relocation stores its addend, even a zero. Otherwise a section describes their kinds.
    pub stores_all_addends: bool,
    /// Constant banks are loaded apart from the code, and each kernel's parameters come last.
    pub separates_constants: bool,
    /// The local symbols come before the others, in any release.
    pub sorts_symbols: bool,
    /// The relocations of the debugging sections come before those of data.
    pub has_early_debug_tables: bool,
    /// There is a section of what the code needs from the driver.
    pub has_compatibility_section: bool,
    /// There are symbols for the system's shared memory.
    pub names_reserved_shared: bool,
    /// The header of a kernel's code has its register count.
    pub has_registers_in_header: bool,
    /// A kernel's records end with those of its parameter bank and workarounds, and do not begin so.
    pub ends_with_bank_records: bool,
    /// A kernel records its kinds of sparse `mma`.
    pub records_sparse_mma: bool,
    /// A kernel records the banks of its textures and surfaces.
    pub records_handle_banks: bool,
    pub instruction_set_version: u16,
    /// ptxas adds a second, opaque copy of the code, from which the driver makes code for a sibling
    /// chip. A file without one says so, and names the chips that may run it as it is.
    pub expects_capsule: bool,
    /// A kernel records its claim on tensor memory, even if it has none.
    pub records_tensor_memory: bool,
}

impl Conventions {
    pub fn of(target: &Target) -> &'static Self {
        match target.generation.cubin_style() {
            CubinStyle::Turing => &TURING,
            CubinStyle::Hopper => &HOPPER,
            CubinStyle::Blackwell => &BLACKWELL,
        }
    }
}

const TURING: Conventions = Conventions {
    has_function_table: false,
    call_relocation: RELOCATION_OLDER_CALL,
    stores_all_addends: false,
    separates_constants: false,
    sorts_symbols: true,
    has_early_debug_tables: false,
    has_compatibility_section: false,
    names_reserved_shared: false,
    has_registers_in_header: true,
    ends_with_bank_records: false,
    records_sparse_mma: false,
    records_handle_banks: true,
    instruction_set_version: 0,
    expects_capsule: false,
    records_tensor_memory: false,
};

const HOPPER: Conventions = Conventions {
    has_function_table: true,
    call_relocation: RELOCATION_CALL,
    stores_all_addends: true,
    separates_constants: true,
    sorts_symbols: false,
    has_early_debug_tables: true,
    has_compatibility_section: true,
    names_reserved_shared: true,
    has_registers_in_header: false,
    ends_with_bank_records: true,
    records_sparse_mma: true,
    records_handle_banks: false,
    instruction_set_version: INSTRUCTION_SET_VERSION,
    expects_capsule: false,
    records_tensor_memory: false,
};

const BLACKWELL: Conventions =
    Conventions { expects_capsule: true, records_tensor_memory: true, ..HOPPER };
