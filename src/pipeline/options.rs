//! What a caller can ask of the assembler.

use crate::{Architecture, CudaRelease, pipeline::overrides::Overrides, research::Pass};

/// How hard the assembler works for fast code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OptimizationLevel {
    /// No optimization, and every instruction waits for the one before it.
    O0,
    /// Folding, value numbering, fusion and scheduling.
    O1,
    /// Also code motion, if-conversion and the uniform datapath.
    O2,
    /// Also the passes that trade code size for speed.
    #[default]
    O3,
}

/// What a cubin tells debuggers and profilers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DebugLevel {
    /// Nothing.
    #[default]
    None,
    /// The source line and the line of PTX of each instruction. The code stays the same.
    Lines,
    /// Also how to find each function's caller, for which it keeps its return address on the stack.
    Frames,
}

/// The settings of one call to the assembler. Start from [`Options::new`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The GPU to generate code for.
    pub architecture: Architecture,
    /// The release of CUDA whose linker and driver are to take the cubin.
    pub cuda_release: CudaRelease,
    /// How hard to optimize.
    pub level: OptimizationLevel,
    /// The most registers that a thread may use, unless its kernel's directives say otherwise.
    pub max_registers: Option<u32>,
    /// Whether a multiplication and an addition without explicit rounding may fuse.
    pub fuse_multiply_add: bool,
    /// What to tell debuggers and profilers.
    pub debug: DebugLevel,
    /// Whether to write an object for nvlink, in place of a whole program.
    pub is_relocatable: bool,
    /// The names of the optional passes to leave out.
    pub disabled_passes: Vec<String>,
    /// Whether to verify the program after every pass and to prove the register allocation.
    pub verify: bool,
    /// The names of the passes after which to list the program, in
    /// [`Assembled::listings`](crate::Assembled::listings). `all` names every pass.
    pub print_after: Vec<String>,
    /// The registers that a schedule may use even at a cost in occupancy. The limit still holds.
    pub register_budget: Option<u32>,
    /// How many copies to make of each loop that can be unrolled, in place of the usual choice.
    pub unroll: Option<u8>,
    /// Passes of the caller's own, which run in this order.
    pub added_passes: Vec<Pass>,
    /// Whether to keep what explanations and reports are made from.
    pub(crate) keeps_traces: bool,
    pub(crate) overrides: Overrides,
    /// Where the modules after the first begin, if the text has several.
    pub(crate) later_starts: Vec<usize>,
    /// Whether to write functions that a tool patches into other code. They are compiled as for an
    /// object, so `is_relocatable` is set too.
    pub(crate) is_tools_patch: bool,
}

impl Options {
    /// The defaults of ptxas, for one architecture.
    pub fn new(architecture: Architecture) -> Self {
        Self {
            architecture,
            cuda_release: CudaRelease::default(),
            level: OptimizationLevel::default(),
            max_registers: None,
            fuse_multiply_add: true,
            debug: DebugLevel::None,
            is_relocatable: false,
            disabled_passes: Vec::new(),
            verify: cfg!(debug_assertions),
            print_after: Vec::new(),
            register_budget: None,
            unroll: None,
            added_passes: Vec::new(),
            keeps_traces: false,
            overrides: Overrides::default(),
            later_starts: Vec::new(),
            is_tools_patch: false,
        }
    }

    pub(crate) fn disables(&self, pass: &str) -> bool {
        self.disabled_passes.iter().any(|name| name == pass)
    }

    pub(crate) fn prints_after(&self, pass: &str) -> bool {
        self.print_after.iter().any(|name| name == pass || name == "all")
    }
}
