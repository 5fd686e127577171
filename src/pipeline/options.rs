//! What a caller can ask of the assembler.

use strum::VariantArray;

use super::{AddedPass, Pass, overrides::Overrides};
use crate::{
    Architecture, CudaRelease,
    codegen::{Bounds, Heuristics},
    lower,
    ptx::Directives,
};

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
    /// Which of many other schedules to make in place of the usual one.
    pub schedule_seed: Option<u8>,
    /// Passes of the caller's own, which run in this order.
    pub added_passes: Vec<AddedPass>,
    /// The caller's own choices for the scheduler and the spiller.
    pub heuristics: Heuristics,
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
            schedule_seed: None,
            added_passes: Vec::new(),
            heuristics: Heuristics::default(),
            keeps_traces: false,
            overrides: Overrides::default(),
            later_starts: Vec::new(),
            is_tools_patch: false,
        }
    }

    /// Fails on a name that no pass has, which would otherwise do nothing.
    pub(crate) fn check_pass_names(&self) -> Result<(), String> {
        self.added_passes.iter().try_for_each(AddedPass::check_position)?;
        let all = Pass::VARIANTS.iter();
        let optional = all.clone().filter(|pass| pass.row().level.is_some());
        require_among(&self.disabled_passes, optional.map(|pass| pass.name()), "disabled")?;
        let added = self.added_passes.iter().map(|pass| pass.name);
        let listed = ["all"].into_iter().chain(all.map(|pass| pass.name())).chain(added);
        require_among(&self.print_after, listed, "listed")
    }

    pub(crate) fn enables(&self, pass: Pass) -> bool {
        pass.row().level.is_none_or(|level| self.level >= level)
            && self.disabled_passes.iter().all(|name| name != pass.name())
    }

    pub(crate) fn disable(&mut self, pass: Pass) {
        self.disabled_passes.push(pass.name().into());
    }

    /// A switch stands for the pass that it is a part of.
    pub(crate) fn prints_after(&self, pass: &str) -> bool {
        self.print_after.iter().any(|name| {
            name == "all"
                || name.parse().map_or(name.as_str(), |it: Pass| it.owner().name()) == pass
        })
    }

    pub(crate) fn for_lowering(&self) -> lower::Settings {
        lower::Settings {
            inlines: self.enables(Pass::Inline),
            is_relocatable: self.is_relocatable,
            column_record: self.cuda_release.column_record(),
            describes_frames: self.debug == DebugLevel::Frames,
            max_registers: self.max_registers,
        }
    }

    /// Those of a kernel with these directives.
    pub(crate) fn bounds(&self, directives: &Directives) -> Bounds {
        Bounds {
            required_threads: directives.required_threads,
            max_threads: directives.most_threads(),
            min_blocks: directives.min_blocks,
            max_registers: directives.max_registers,
            default_registers: self.max_registers,
        }
    }
}

fn require_among<'a>(
    names: &[String],
    known: impl Iterator<Item = &'a str> + Clone,
    treatment: &str,
) -> Result<(), String> {
    match names.iter().find(|&name| known.clone().all(|it| it != name)) {
        Some(name) => {
            let known = Vec::from_iter(known).join(", ");
            Err(format!("Pass '{name}' cannot be {treatment}; these can: {known}"))
        }
        None => Ok(()),
    }
}
