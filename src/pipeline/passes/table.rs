//! The table of all passes. docs/internals/passes.md has a paragraph on each.

use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{Context, Failure, glue};
use crate::{
    OptimizationLevel::{self, *},
    codegen::{self, Code, select, warpgroup},
    ir::{self, Function},
    opt,
};

/// Users know each by its name in kebab case. They are in the order in which they first run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Pass {
    Devirtualize,
    Inline,
    Lower,
    Simplify,
    DeadCode,
    Branches,
    AddressSpaces,
    LocalArrays,
    Divisions,
    Contract,
    IfConversion,
    Unroll,
    RedundantLoads,
    Vectors,
    Prefetch,
    WarpAtomics,
    RarePaths,
    LoneLanes,
    FarSpills,
    Compact,
    Split,
    Invariants,
    Products,
    Fusion,
    Select,
    Trim,
    Define,
    Textures,
    DropDescriptor,
    Older,
    Pairs,
    Guards,
    Fragments,
    Flights,
    Pin,
    Reconverge,
    Collectives,
    Serialize,
    Literals,
    Uniform,
    Shifts,
    Regions,
    Descriptor,
    Legalize,
    Pipes,
    Withhold,
    Schedule,
    Conventions,
    SplitEdges,
    RepeatComparisons,
    Predicates,
    Allocate,
    Emit,
    Reschedule,
    Protect,
    PadCopies,
    Retarget,
    Overlap,
    Control,
}

/// The part of the pipeline in which a pass first runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Lowering,
    Optimization,
    Selection,
    Scheduling,
    Allocation,
    Emission,
}

pub struct Row {
    pub stage: Stage,
    /// The level from which it runs, unless it is disabled. One without a level cannot be left out.
    pub level: Option<OptimizationLevel>,
    pub body: Body,
}

/// What a pass does.
pub enum Body {
    /// It reads PTX, and has run by the time that there is a function.
    Lowered,
    /// It needs nothing but the function.
    Plain(fn(&mut Function)),
    Ir(fn(&mut Function, &mut Context)),
    /// It says whether it changed anything, which decides what runs next.
    Reporting(fn(&mut Function, &mut Context) -> bool),
    Fallible(fn(&mut Function, &mut Context) -> Result<(), Failure>),
    /// It turns the function into machine code.
    Emitting(fn(&Function, &mut Context) -> Code),
    Machine(fn(&mut Code, &mut Context) -> Result<(), Failure>),
    /// It is a switch that another pass looks at.
    PartOf(Pass),
}

impl Pass {
    pub fn name(self) -> &'static str {
        self.into()
    }

    #[rustfmt::skip]
    pub fn row(self) -> Row {
        use {Body::*, Pass::*, Stage::*};
        let (stage, level, body) = match self {
            Devirtualize      => (Lowering,     Some(O1), PartOf(Lower)),
            Inline            => (Lowering,     Some(O1), PartOf(Lower)),
            Lower             => (Lowering,     None,     Lowered),

            Simplify          => (Optimization, Some(O1), Ir(|f, cx| opt::simplify(f, cx.awaits_contraction))),
            DeadCode          => (Optimization, Some(O1), Plain(opt::remove_dead_code)),
            Branches          => (Optimization, Some(O1), Plain(opt::simplify_branches)),
            AddressSpaces     => (Optimization, Some(O1), Reporting(|f, _| opt::infer_address_spaces(f))),
            LocalArrays       => (Optimization, Some(O1), Reporting(glue::promote_local_arrays)),
            Divisions         => (Optimization, None,     Plain(select::expand_divisions)),
            Contract          => (Optimization, Some(O1), Ir(glue::contract)),
            IfConversion      => (Optimization, Some(O2), Plain(opt::convert_ifs)),
            Unroll            => (Optimization, Some(O3), Ir(|f, cx| opt::unroll_loops(f, cx.options.unroll))),
            RedundantLoads    => (Optimization, Some(O2), Plain(opt::remove_redundant_loads)),
            Vectors           => (Optimization, Some(O2), Ir(glue::vectorize)),
            Prefetch          => (Optimization, Some(O3), Reporting(|f, _| opt::prefetch_loads(f))),
            WarpAtomics       => (Optimization, Some(O2), Plain(opt::combine_atomics)),
            RarePaths         => (Optimization, Some(O2), Plain(opt::merge_rare_paths)),
            LoneLanes         => (Optimization, None,     Ir(glue::find_lone_lanes)),
            FarSpills         => (Optimization, Some(O0), Ir(|f, cx| codegen::spill_far_values(f, &mut cx.storage))),
            Compact           => (Optimization, None,     Plain(ir::compact)),

            Split             => (Selection,    None,     Plain(select::split_wide_values)),
            Invariants        => (Selection,    Some(O2), Plain(opt::hoist_loop_invariants)),
            Products          => (Selection,    Some(O1), Plain(select::share_wide_multiplies)),
            Fusion            => (Selection,    Some(O1), PartOf(Select)),
            Select            => (Selection,    None,     Ir(glue::select)),
            Trim              => (Selection,    Some(O1), Plain(select::trim_results)),
            Define            => (Selection,    None,     Plain(select::define_operands)),
            Textures          => (Selection,    None,     Ir(|f, cx| codegen::finish_textures(f, cx.target))),
            DropDescriptor    => (Selection,    None,     Ir(glue::drop_descriptor)),
            Older             => (Selection,    None,     Ir(|f, cx| select::substitute_instructions(f, cx.target))),
            Pairs             => (Selection,    Some(O1), Plain(select::join_pairs)),
            Guards            => (Selection,    Some(O1), Plain(select::predicate_selections)),
            Fragments         => (Selection,    Some(O2), Plain(select::share_fragments)),
            Flights           => (Selection,    Some(O0), PartOf(Pin)),
            Pin               => (Selection,    None,     Ir(glue::pin)),
            Reconverge        => (Selection,    None,     Ir(glue::reconverge)),
            Collectives       => (Selection,    None,     Reporting(glue::collectives)),
            Serialize         => (Selection,    None,     Ir(|f, cx| codegen::add_waterfall_loops(f, cx.target))),
            Literals          => (Selection,    Some(O1), Ir(|f, cx| select::pool_literals(f, cx.literals))),
            Uniform           => (Selection,    Some(O2), Ir(glue::use_uniform_datapath)),
            Shifts            => (Selection,    Some(O2), Plain(warpgroup::shift_addresses)),
            Regions           => (Selection,    None,     Plain(codegen::divide_into_regions)),
            Descriptor        => (Selection,    None,     Ir(glue::name_descriptor)),
            Legalize          => (Selection,    None,     Fallible(glue::legalize)),
            Pipes             => (Selection,    Some(O1), Ir(glue::balance_pipes)),

            Withhold          => (Scheduling,   None,     Ir(|f, cx| codegen::withhold_registers(f, &cx.policy()))),
            Schedule          => (Scheduling,   Some(O1), Ir(glue::schedule)),

            Conventions       => (Allocation,   None,     Plain(codegen::apply_conventions)),
            SplitEdges        => (Allocation,   None,     Plain(ir::cfg::split_critical_edges)),
            RepeatComparisons => (Allocation,   Some(O1), PartOf(Predicates)),
            Predicates        => (Allocation,   None,     Fallible(glue::predicates)),
            Allocate          => (Allocation,   None,     Fallible(glue::allocate)),

            Emit              => (Emission,     None,     Emitting(glue::emit)),
            Reschedule        => (Emission,     Some(O1), Machine(glue::reschedule)),
            Protect           => (Emission,     None,     Machine(glue::protect)),
            PadCopies         => (Emission,     None,     Machine(glue::pad_copies)),
            Retarget          => (Emission,     None,     Machine(glue::retarget)),
            Overlap           => (Emission,     Some(O1), PartOf(Control)),
            Control           => (Emission,     None,     Machine(glue::control)),
        };
        Row { stage, level, body }
    }

    /// The pass that does its work: itself, unless it is a switch.
    pub fn owner(self) -> Self {
        match self.row().body {
            Body::PartOf(owner) => owner,
            _ => self,
        }
    }
}
