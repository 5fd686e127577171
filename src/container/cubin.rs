//! What a cubin holds, apart from how ELF stores it. The writer takes this and the reader gives it.

use crate::Architecture;

/// A whole-program module of machine code.
#[derive(Clone, Debug, PartialEq)]
pub struct Cubin {
    pub architecture: Architecture,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<Variable>,
    /// Constant bank 4: the addresses that the loader fills in, eight bytes each.
    pub address_table: Vec<Symbol>,
}

/// Something whose address only the loader knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symbol {
    /// An index into [`Cubin::variables`].
    Variable(usize),
    /// A function of the driver, such as `vprintf`.
    SystemCall(String),
}

/// A variable of the module.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub storage: Storage,
    pub size: u64,
    pub alignment: u32,
    pub is_visible: bool,
    /// The first bytes; the rest are zero. `None` for a variable without an initializer.
    pub contents: Option<Vec<u8>>,
    pub addresses: Vec<StoredAddress>,
}

/// Where a [`Variable`] lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Global,
    Managed,
    /// In constant bank 3.
    Constant {
        offset: u32,
    },
}

/// Eight bytes of an initializer that hold another variable's address.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredAddress {
    pub offset: u64,
    pub symbol: Symbol,
    pub addend: i64,
    pub is_generic: bool,
}

/// An entry point, with every function that it calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    pub name: String,
    /// The instructions, with the closing branch and padding.
    pub code: Vec<u128>,
    /// The highest register used, plus three.
    pub register_count: u32,
    pub register_limit: Option<u32>,
    /// The kernel's own bytes of local memory.
    pub frame_size: u32,
    /// The same, with those of its callees.
    pub stack_size: u32,
    /// The static bytes, without the reserved ones; `None` where no shared memory is used at all.
    pub shared_size: Option<u32>,
    pub shared_alignment: u32,
    pub barrier_count: u8,
    pub parameters: Vec<Parameter>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub cluster_shape: Option<[u32; 3]>,
    pub is_explicit_cluster: bool,
    pub max_cluster_rank: Option<u32>,
    /// Constant bank 2: jump tables and literals.
    pub literals: Vec<u8>,
    /// The byte offset of every `EXIT`.
    pub exits: Vec<u32>,
    /// The byte offset of every call to the driver, with the function's name.
    pub system_calls: Vec<(u32, String)>,
    /// The byte offset of every indirect branch, with its possible targets.
    pub indirect_branches: Vec<(u32, Vec<u32>)>,
}

/// A kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Bytes from the first parameter's place in constant bank 0.
    pub offset: u32,
    pub size: u32,
}
