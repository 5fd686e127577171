//! The passes that can be left out.

use strum::{IntoStaticStr, VariantArray};

use crate::{
    OptimizationLevel::{self, *},
    Options,
    codegen::{select, warpgroup},
    ir::Function,
    opt,
};

/// Each is known to users by its name in kebab case.
#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Optional {
    Devirtualize,
    Inline,
    Simplify,
    DeadCode,
    Branches,
    AddressSpaces,
    LocalArrays,
    Contract,
    IfConversion,
    Unroll,
    RedundantLoads,
    Vectors,
    WarpAtomics,
    RarePaths,
    Invariants,
    Products,
    Fusion,
    Trim,
    Guards,
    Fragments,
    Flights,
    Literals,
    Uniform,
    Shifts,
    Pipes,
    Schedule,
    RepeatComparisons,
    Reschedule,
    Overlap,
}

use Optional::*;

impl Optional {
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn least_level(self) -> OptimizationLevel {
        match self {
            Flights => O0,
            Devirtualize | Inline | Simplify | DeadCode | Branches | AddressSpaces
            | LocalArrays | Contract | Products | Fusion | Trim | Guards | Literals | Pipes
            | Schedule | RepeatComparisons | Reschedule | Overlap => O1,
            IfConversion | RedundantLoads | Vectors | WarpAtomics | RarePaths | Invariants
            | Fragments | Uniform | Shifts => O2,
            Unroll => O3,
        }
    }

    /// The others work on PTX, on machine code, or as part of another pass.
    fn can_be_listed(self) -> bool {
        self.lone_pass().is_some()
            || matches!(self, AddressSpaces | LocalArrays | Vectors | Flights | Schedule)
    }

    /// What it does, if that needs nothing but the function.
    pub fn lone_pass(self) -> Option<fn(&mut Function)> {
        Some(match self {
            Simplify => opt::simplify,
            DeadCode => opt::remove_dead_code,
            Branches => opt::simplify_branches,
            Contract => opt::contract,
            IfConversion => opt::convert_ifs,
            Unroll => opt::unroll_loops,
            RedundantLoads => opt::remove_redundant_loads,
            WarpAtomics => opt::combine_atomics,
            RarePaths => opt::merge_rare_paths,
            Invariants => opt::hoist_invariants,
            Products => select::share_products,
            Trim => select::trim_results,
            Guards => select::fuse_guards,
            Fragments => select::share_fragments,
            Uniform => select::use_uniform_datapath,
            Shifts => warpgroup::shift_addresses,
            Pipes => select::balance_pipes,
            Devirtualize | Inline | AddressSpaces | LocalArrays | Vectors | Fusion | Flights
            | Literals | Schedule | RepeatComparisons | Reschedule | Overlap => return None,
        })
    }
}

/// The other passes after which the program can be listed.
const REQUIRED: &str = "lower divisions lone-lanes compact split select define textures older pin \
    reconverge collectives serialize regions descriptor legalize conventions split-edges predicates \
    allocate";

impl Options {
    /// Fails on a name that no pass has, which would otherwise do nothing.
    pub(crate) fn check_pass_names(&self) -> Result<(), String> {
        let optional = Optional::VARIANTS.iter();
        let listed = optional.clone().filter(|pass| pass.can_be_listed()).map(|pass| pass.name());
        let added = self.added_passes.iter().map(|pass| pass.name);
        let listed = ["all"].into_iter().chain(REQUIRED.split(' ')).chain(listed).chain(added);
        require_among(&self.disabled_passes, optional.map(|pass| pass.name()), "disabled")?;
        require_among(&self.print_after, listed, "listed")
    }

    pub(crate) fn enables(&self, pass: Optional) -> bool {
        self.level >= pass.least_level() && !self.disables(pass.name())
    }

    pub(crate) fn disable(&mut self, pass: Optional) {
        self.disabled_passes.push(pass.name().into());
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
