//! What a cubin holds, apart from how ELF stores it. The writer takes this and the reader gives it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use warpsmith_isa::Architecture;

use crate::{
    CudaRelease, DebugInfo, Line, MbarrierAccess, MbarrierOperand, Reference, Unwinding,
    WarpSynchronization,
};

/// A module of machine code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cubin {
    pub architecture: Architecture,
    /// The release whose container it has.
    pub cuda_release: CudaRelease,
    /// Whether it is an object for the linker, and not a program.
    pub is_relocatable: bool,
    /// The sections of code: the entry points, and the functions that were compiled for a linker.
    pub kernels: Vec<Kernel>,
    pub variables: Vec<Variable>,
    /// Constant bank 4: the addresses that the loader fills in, eight bytes each.
    pub address_table: Vec<Symbol>,
    pub references: Vec<Reference>,
    /// What each function of a relocatable module takes and returns, by its name.
    #[serde(skip)]
    pub signatures: BTreeMap<String, String>,
    /// The kernels that other modules define.
    #[serde(skip)]
    pub external_kernels: BTreeSet<String>,
    #[serde(skip)]
    pub aliases: Vec<Alias>,
    #[serde(skip)]
    pub debug: Option<DebugInfo>,
}

impl Cubin {
    /// A program with nothing in it.
    pub fn new(architecture: Architecture) -> Self {
        Self {
            architecture,
            cuda_release: CudaRelease::default(),
            is_relocatable: false,
            kernels: Vec::new(),
            variables: Vec::new(),
            address_table: Vec::new(),
            references: Vec::new(),
            signatures: BTreeMap::new(),
            external_kernels: BTreeSet::new(),
            aliases: Vec::new(),
            debug: None,
        }
    }
}

/// Another name for a function that has a section of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alias {
    pub name: String,
    pub linkage: Linkage,
    pub function: String,
}

/// An instruction whose immediate is an address that the linker or the loader fills in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relocation {
    pub offset: u32,
    pub symbol: Symbol,
    pub part: AddressPart,
    pub addend: i64,
}

/// How much of an address an instruction takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AddressPart {
    /// The low word, which is all that a shared or a constant variable has.
    Low,
    High,
    /// All of it, as the target of a call.
    Call,
}

/// The functions that the driver defines.
const DRIVER_FUNCTIONS: [&str; 13] = [
    "vprintf",
    "vfprintf",
    "malloc",
    "free",
    "__assertfail",
    "__profile",
    "__cuda_syscall_aligned_malloc",
    "cudaGraphLaunch",
    "cudaGraphSetConditional",
    "cudaGraphKernelNodeSetEnabled",
    "cudaGraphKernelNodeSetGridDim",
    "cudaGraphKernelNodeSetParam",
    "cudaGraphKernelNodeUpdatesApply",
];

/// What the names of its functions for `tex.grad` start with.
pub const GRADIENT_FUNCTIONS: &str = "__cuda_syscall_tex_grad_";
/// And those for bulk copies to another block.
const COPY_FUNCTIONS: &str = "__cuda_syscall_cp_async_bulk_";

/// The name of one of those. A linear copy has no `dimensions`.
pub fn copy_function(dimensions: Option<usize>, is_im2col: bool, multicasts: bool) -> String {
    let mode = if is_im2col { "im2col" } else { "tile" };
    let tensor = dimensions.map(|count| format!("tensor_{count}d_{mode}_"));
    let receivers = if multicasts { "multicast" } else { "unicast" };
    format!("{COPY_FUNCTIONS}{}{receivers}", tensor.unwrap_or_default())
}

pub fn is_driver_function(name: &str) -> bool {
    let is_implied = [GRADIENT_FUNCTIONS, COPY_FUNCTIONS].iter().any(|it| name.starts_with(it));
    is_implied || DRIVER_FUNCTIONS.contains(&name)
}

/// Something whose address only the loader knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Symbol {
    /// An index into [`Cubin::variables`].
    Variable(usize),
    /// A function with a section of its own, or one of the driver's, such as `vprintf`.
    Function(String),
}

/// A variable of the module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub storage: Storage,
    pub size: u64,
    pub alignment: u32,
    pub linkage: Linkage,
    /// The first bytes; the rest are zero. `None` for a variable without an initializer.
    pub contents: Option<Vec<u8>>,
    pub addresses: Vec<StoredAddress>,
}

/// Where a [`Variable`] lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    Global,
    Managed,
    /// Only a relocatable module lists these.
    Shared,
    /// In constant bank 3.
    Constant {
        offset: u32,
    },
}

/// A place in an initializer that holds another variable's address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredAddress {
    pub offset: u64,
    pub symbol: Symbol,
    pub addend: i64,
    pub is_generic: bool,
    /// The one byte of the address that is stored, if it is not all eight.
    pub byte: Option<u8>,
}

/// An entry point or a function, with the callees that share its section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub linkage: Linkage,
    /// Whether it is called, and not launched.
    pub is_function: bool,
    /// Whether a tool patches calls to it into other code.
    pub is_tools_patch: bool,
    /// The machine that the code is for. It goes with the module's architecture.
    #[serde(skip)]
    pub generation: warpsmith_isa::Generation,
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
    /// Whether the code touches the shared bytes that belong to the system.
    pub uses_reserved_shared: bool,
    /// Whether the code reads `%ctaid.z`, which a file says only before Hopper.
    pub reads_block_depth: bool,
    pub barrier_count: u8,
    /// How many instructions initialize an mbarrier.
    pub mbarrier_count: u16,
    /// Whether its warps trade registers with `setmaxnreg`.
    pub changes_register_limit: bool,
    pub requirements: Requirements,
    #[serde(default)]
    pub tensor_memory: TensorMemory,
    /// A file has them only where the fabric is used.
    #[serde(default)]
    pub peer_accesses: PeerAccesses,
    pub parameters: Vec<Parameter>,
    /// The handles that follow the parameters, as indices into [`Cubin::references`].
    pub references: Vec<usize>,
    /// For each parameter, what its `.ptr` attribute promises.
    #[serde(skip)]
    pub pointees: Vec<Option<Pointee>>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub cluster_shape: Option<[u32; 3]>,
    pub is_explicit_cluster: bool,
    /// Whether the grid of a launch counts clusters, and not blocks.
    pub blocks_are_clusters: bool,
    pub max_cluster_rank: Option<u32>,
    /// Constant bank 2: jump tables and literals.
    pub literals: Vec<u8>,
    /// The byte offset of every `EXIT`.
    pub exits: Vec<u32>,
    /// The byte offset of every call to the driver, with the function's name.
    pub system_calls: Vec<(u32, String)>,
    /// The byte offset of every indirect branch, with its possible targets.
    pub indirect_branches: Vec<(u32, Vec<u32>)>,
    /// The instructions that stand for a `.sync` operation of the source. Only tools read this.
    pub warp_synchronizations: Vec<WarpSynchronization>,
    /// The byte offset of every vote or shuffle that the assembler added. Only tools read this.
    pub warp_wide_instructions: Vec<u32>,
    /// The byte offset of every load that is used only in part, with a bit for each byte that is.
    /// Only tools read this.
    pub used_bytes: Vec<(u32, u32)>,
    /// The operations on mbarriers. Only tools read this.
    pub mbarrier_accesses: Vec<MbarrierAccess>,
    pub mbarrier_operands: Vec<MbarrierOperand>,
    /// The byte offset of every access to a whole word that stands for an atomic one to half of it,
    /// with the register that holds the low word of the half's address. Only tools read this.
    pub half_atomics: Vec<(u32, u8)>,
    /// Whether the source has a `wmma` instruction.
    pub uses_wmma: bool,
    /// A bit for each kind of sparse `mma` and `wgmma` in the code, which a file has from Hopper on.
    pub sparse_mma_kinds: u16,
    /// Whether the code is known to need no reconvergence and no calls.
    pub is_straight: bool,
    /// The functions that lie in `code` after the kernel's own body.
    pub functions: Vec<Function>,
    pub relocations: Vec<Relocation>,
    /// The byte offset of every call through an address that the linker gave out.
    #[serde(skip)]
    pub indirect_calls: Vec<u32>,
    /// The signatures that those calls expect.
    #[serde(skip)]
    pub indirect_signatures: Vec<String>,
    /// In the order of the code.
    #[serde(skip)]
    pub lines: Vec<Line>,
    #[serde(skip)]
    pub unwinding: Vec<Unwinding>,
}

impl Kernel {
    /// The bytes from the first parameter's place to the end of the last.
    pub fn parameter_size(&self) -> u32 {
        let ends = self.parameters.iter().map(|one| one.offset.saturating_add(one.size));
        ends.max().unwrap_or(0)
    }

    /// The offsets at which control enters the code without an instruction naming them.
    pub fn entry_points(&self) -> Vec<u32> {
        let targets =
            self.indirect_branches.iter().flat_map(|(_, targets)| targets.iter().copied());
        targets.chain(self.functions.iter().map(|function| function.offset)).collect()
    }

    /// Follows an edit of the code, given where each entry point and each instruction has gone.
    pub fn move_places(&mut self, entry: impl Fn(u32) -> u32, instruction: impl Fn(u32) -> u32) {
        self.functions.iter_mut().for_each(|function| function.offset = entry(function.offset));
        for (_, targets) in &mut self.indirect_branches {
            targets.iter_mut().for_each(|target| *target = entry(*target));
        }
        (self.exits.iter_mut().chain(&mut self.warp_wide_instructions))
            .chain(self.system_calls.iter_mut().map(|call| &mut call.0))
            .chain(self.used_bytes.iter_mut().map(|load| &mut load.0))
            .chain(self.mbarrier_accesses.iter_mut().map(|access| &mut access.offset))
            .chain(self.mbarrier_operands.iter_mut().map(|operand| &mut operand.offset))
            .chain(self.half_atomics.iter_mut().map(|access| &mut access.0))
            .chain(self.indirect_branches.iter_mut().map(|branch| &mut branch.0))
            .chain(self.warp_synchronizations.iter_mut().map(|meeting| &mut meeting.offset))
            .for_each(|offset| *offset = instruction(*offset));
    }
}

/// What a [`Kernel`] needs of the hardware. A file records only the most that any kernel needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirements {
    pub class: InstructionClass,
    pub uses_tensor_maps: bool,
    /// Whether it has `tensormap.replace`, and so relies on how a tensor map is laid out.
    #[serde(default)]
    pub edits_tensor_maps: bool,
    /// The bytes of global memory that the driver gives each resident block: `.minperctamemory`.
    #[serde(default)]
    pub block_memory: u32,
}

/// The ways in which a [`Kernel`] reaches the memory of other devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerAccesses(u16);

bitflags::bitflags! {
    impl PeerAccesses: u16 {
        const FABRIC = 1 << 0;
        const FABRIC_WRITES = 1 << 1;
        const MULTIMEM = 1 << 2;
        const MULTIMEM_WRITES = 1 << 3;
    }
}

/// What a [`Kernel`] does with tensor memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorMemory {
    /// Whether its blocks claim a share of the pool when they start.
    pub is_used: bool,
    /// Whether it keeps a record of its columns, which the driver sets up.
    pub allocates: bool,
    pub group: Option<CtaGroup>,
}

impl TensorMemory {
    /// Whether two blocks work as one.
    pub fn is_pair(self) -> bool {
        self.group == Some(CtaGroup::Pair)
    }
}

/// The blocks that use their tensor memories as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CtaGroup {
    Single,
    Pair,
}

/// The least set of instructions that has all those in use.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::FromRepr,
    Serialize,
    Deserialize,
)]
#[repr(u8)]
pub enum InstructionClass {
    #[default]
    Base = 1,
    /// With bulk copies, `setmaxnreg`, textures, surfaces and tensor memory.
    Asynchronous = 2,
    /// With `tcgen05.mma` of integers, which not every chip of the family has.
    IntegerTensor = 3,
    /// With `wgmma`, and some kinds of `mma`: of bits, `m8n8k16`, and the larger ones of doubles.
    Warpgroup = 4,
}

/// Who can see the name of a [`Kernel`] or a [`Variable`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Linkage {
    #[default]
    Visible,
    Weak,
    Local,
    /// Another module defines it.
    External,
    /// The linker makes one variable, of zeros, for all the modules that declare it so.
    Common,
}

/// A function that a [`Kernel`] calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// Its symbol, which by custom is `$kernel$function`.
    pub name: String,
    /// Bytes from the start of the kernel.
    pub offset: u32,
    pub size: u32,
    pub frame_size: u32,
}

/// A kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// Bytes from the first parameter's place in constant bank 0.
    pub offset: u32,
    pub size: u32,
}

/// What a [`Parameter`] points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointee {
    pub space: PointeeSpace,
    /// The logarithm of its alignment.
    pub alignment_bits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointeeSpace {
    Local = 1,
    Shared,
    Global = 4,
    Generic,
}
