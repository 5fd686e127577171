//! A checked module: its variables and functions, with every name resolved.
#![deny(dead_code, reason = "a field that nothing reads is a directive that was dropped")]

use std::fmt;

use cranelift_entity::{PrimaryMap, entity_impl};

use super::{Instruction, Type};
use crate::{Architecture, Diagnostic, Span};

macro_rules! indices {
    ($($(#[$attribute:meta])* $name:ident = $prefix:literal,)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);
        entity_impl!($name, $prefix);
    )*};
}

indices! {
    /// An index into [`Module::variables`].
    VariableId = "variable",
    /// An index into [`Module::functions`].
    FunctionId = "function",
    /// An index into [`Body::registers`].
    RegisterId = "register",
    /// An index into [`Body::labels`].
    LabelId = "label",
    /// An index into [`Body::branch_tables`].
    BranchTableId = "table",
    /// An index into [`Body::prototypes`].
    PrototypeId = "prototype",
    /// An index into [`Body::locations`].
    LocationId = "location",
}

/// A version of PTX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u8,
    pub minor: u8,
}

impl Version {
    /// Reads any two numbers, even those of no version.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once('.')?;
        Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

/// A module that broke no rule of PTX.
#[derive(Clone, Debug)]
pub struct Module<'source> {
    pub version: Version,
    /// The architecture on the `.target` line.
    pub target: Architecture,
    /// Whether the `.target` line says `debug`.
    pub(crate) is_debug: bool,
    /// Whether the `.target` line says `texmode_independent`.
    pub(crate) has_independent_samplers: bool,
    /// Everything that lives in memory, functions' variables and parameters too, in source order.
    pub variables: PrimaryMap<VariableId, Variable<'source>>,
    /// Kernels and functions, in the order of their first declarations.
    pub functions: PrimaryMap<FunctionId, Function<'source>>,
    pub files: Vec<SourceFile>,
    pub sections: Vec<Section<'source>>,
    /// The first directive that changes a function's calling convention.
    pub(crate) own_convention: Option<(Directive, Span)>,
    pub warnings: Vec<Diagnostic>,
}

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Space {
    Global,
    Const,
    Shared,
    Local,
    /// A parameter or result of a kernel or function, or one that is being passed to a callee.
    Param,
}

/// Who else can see a symbol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    /// Defined in another module, or, in shared memory, sized at launch.
    Extern,
    Weak,
    Common,
}

/// A variable in memory, or a parameter.
#[derive(Clone, Debug)]
pub struct Variable<'source> {
    pub name: &'source str,
    pub space: Space,
    /// The type of its scalars.
    pub element: Type,
    /// 1, or the length of its vectors.
    pub lanes: u8,
    /// Its size in bytes, or zero if it is unsized.
    pub size: u64,
    /// A power of two.
    pub alignment: u32,
    /// Whether it is an array declared with `[]` and no initializer.
    pub is_unsized: bool,
    pub(crate) is_managed: bool,
    pub linkage: Linkage,
    /// The function that declares it, unless the module does.
    pub owner: Option<FunctionId>,
    /// What a kernel parameter's `.ptr` attribute promises.
    pub(crate) pointee: Option<Pointee>,
    pub initializer: Option<Initializer>,
    pub span: Span,
}

/// The memory that a kernel parameter points to.
#[derive(Clone, Copy, Debug)]
pub struct Pointee {
    /// `None` for a generic address.
    pub(crate) space: Option<Space>,
    pub(crate) alignment: u32,
}

/// The first contents of a variable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Initializer {
    /// Its leading bytes; the rest are zeros, as are those under a fix-up.
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup>,
}

/// An address in an initializer, which only the loader knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fixup {
    /// Where in the variable it goes.
    pub offset: u64,
    /// How many bytes it fills: 8, 4, or 1 under a mask.
    pub size: u8,
    /// The first byte of the address to take: 1 for `0xff00(name)`.
    pub first_byte: u8,
    pub symbol: Symbol,
    pub addend: i64,
    /// Whether it is written `generic(name)`.
    pub is_generic: bool,
}

/// Something that has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Variable(VariableId),
    Function(FunctionId),
}

/// A kernel or a function.
#[derive(Clone, Debug)]
pub struct Function<'source> {
    pub name: &'source str,
    pub is_kernel: bool,
    pub linkage: Linkage,
    pub parameters: Vec<Parameter>,
    pub returns: Vec<Parameter>,
    pub directives: Directives,
    /// `None` if the module only declares it.
    pub body: Option<Body<'source>>,
    /// The function that `.alias` makes it another name for. Operands name that one directly.
    pub alias_of: Option<FunctionId>,
    /// Its name, in its definition if it has one.
    pub span: Span,
}

impl Function<'_> {
    /// The function that other modules reach by this name, if it is an alias that they can see.
    pub fn exported_alias_of(&self) -> Option<FunctionId> {
        self.alias_of.filter(|_| self.linkage != Linkage::Internal)
    }
}

/// A parameter or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// One declared with `.param`.
    Variable(VariableId),
    /// One declared with `.reg`. The index means nothing in a function without a body.
    Register(RegisterId, Type),
}

/// The keyword of a directive between a function's parameters and its body.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray,
)]
pub enum Directive {
    #[strum(to_string = ".maxntid")]
    MaxThreads,
    #[strum(to_string = ".reqntid")]
    RequiredThreads,
    #[strum(to_string = ".minnctapersm", serialize = ".maxnctapersm")]
    MinBlocks,
    #[strum(to_string = ".maxnreg")]
    MaxRegisters,
    #[strum(to_string = ".reqnctapercluster")]
    RequiredCluster,
    #[strum(to_string = ".maxclusterrank")]
    MaxClusterRank,
    #[strum(to_string = ".explicitcluster")]
    ExplicitCluster,
    #[strum(to_string = ".blocksareclusters")]
    BlocksAreClusters,
    #[strum(to_string = ".minperctamemory")]
    BlockMemory,
    #[strum(to_string = ".noreturn")]
    NoReturn,
    #[strum(to_string = ".abi_preserve")]
    PreservedRegisters,
    #[strum(to_string = ".abi_preserve_control")]
    PreservedControlRegisters,
}

/// What stands between a function's parameters and its body. Missing dimensions are 1.
#[derive(Clone, Debug, Default)]
pub struct Directives {
    /// `.maxntid`
    pub(crate) max_threads: Option<[u32; 3]>,
    /// `.reqntid`
    pub(crate) required_threads: Option<[u32; 3]>,
    /// `.minnctapersm`
    pub(crate) min_blocks: Option<u32>,
    /// `.maxnreg`
    pub(crate) max_registers: Option<u32>,
    /// `.reqnctapercluster`
    pub(crate) required_cluster: Option<[u32; 3]>,
    /// `.maxclusterrank`
    pub(crate) max_cluster_rank: Option<u32>,
    /// `.explicitcluster`
    pub(crate) explicit_cluster: bool,
    /// `.blocksareclusters`
    pub(crate) blocks_are_clusters: bool,
    /// `.minperctamemory`
    pub(crate) block_memory: Option<u32>,
    /// `.noreturn`
    pub(crate) no_return: bool,
    /// `.pragma "nounroll"`, here or anywhere outside the functions.
    pub(crate) keeps_rolled: bool,
}

impl Directives {
    /// The most threads that a block may have, if that is stated.
    pub(crate) fn most_threads(&self) -> Option<u32> {
        let shape = self.required_threads.or(self.max_threads)?;
        Some(shape.into_iter().fold(1, u32::saturating_mul))
    }
}

/// The code of a function, with its nested scopes flattened.
#[derive(Clone, Debug, Default)]
pub struct Body<'source> {
    /// The registers that are used. Each component of a vector register is one of its own.
    pub registers: PrimaryMap<RegisterId, Register<'source>>,
    /// The labels' names. Each label occurs exactly once among the statements.
    pub labels: PrimaryMap<LabelId, &'source str>,
    /// The `.branchtargets` lists.
    pub branch_tables: PrimaryMap<BranchTableId, Vec<LabelId>>,
    /// What indirect calls know of their callees.
    pub prototypes: PrimaryMap<PrototypeId, Prototype>,
    /// The `.loc` directives.
    pub locations: PrimaryMap<LocationId, Location<'source>>,
    pub statements: Vec<Statement>,
}

/// A scalar register.
#[derive(Clone, Copy, Debug)]
pub struct Register<'source> {
    pub name: &'source str,
    pub ty: Type,
}

/// One step of a body.
#[derive(Clone, Debug)]
pub enum Statement {
    Label(LabelId),
    Instruction(Instruction),
    Pragma(Pragma),
}

/// A hint to the optimizer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Pragma {
    NoUnroll,
    /// Which bytes of the next load are used.
    UsedBytesMask(u32),
    EnableSharedSpilling,
    /// How often the block runs, for each run of the function.
    Frequency(u64),
    /// Asks for tensor products to be scheduled for throughput.
    MmaThroughput,
}

/// A `.callprototype`, or what the functions of a `.calltargets` list have in common.
#[derive(Clone, Debug, Default)]
pub struct Prototype {
    pub parameters: Vec<Slot>,
    pub returns: Vec<Slot>,
    pub(crate) no_return: bool,
}

/// The layout of one parameter or result of a [`Prototype`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub element: Type,
    /// In bytes, or zero for an unsized array.
    pub size: u64,
    pub alignment: u32,
    pub is_register: bool,
}

/// A `.file` directive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub index: u32,
    /// The path, with its escapes undone.
    pub path: String,
    pub timestamp: u64,
    pub size: u64,
}

/// A place in the program that the PTX was compiled from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    /// The [`SourceFile::index`] of the file.
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// A `.loc` directive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location<'source> {
    pub position: Position,
    pub inlined: Option<Inlined<'source>>,
}

/// The call through which a [`Location`] was inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inlined<'source> {
    /// The label in `.debug_str` of the callee's name, and an offset from it.
    pub function_name: (&'source str, i64),
    pub at: Position,
}

/// A `.section` of debugging data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Section<'source> {
    /// Its name, with the dot.
    pub name: &'source str,
    /// Its contents, with zeros under each reference.
    pub bytes: Vec<u8>,
    /// The labels that it defines, with their offsets.
    pub labels: Vec<(&'source str, usize)>,
    pub references: Vec<SectionReference<'source>>,
}

/// A value in a [`Section`] that depends on where a label, a variable or a section ends up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SectionReference<'source> {
    pub offset: usize,
    pub size: u8,
    pub name: &'source str,
    /// A label whose address is subtracted.
    pub minus: Option<&'source str>,
    pub addend: i64,
}
