//! Ampere and Ada. None of this has been checked on hardware.

mod targets;
mod timing;

pub use targets::*;

use super::{
    CubinStyle, Description, Feature, Syntax,
    before_hopper::{self, margins::Chip},
    hopper,
};
use timing::Ampere;

/// sm_89
pub const ADA: Description = Description {
    features: before_hopper::FEATURES
        .union(Feature::DEFERRED_BARRIERS)
        .union(Feature::MEMORY_DESCRIPTORS)
        .union(Feature::POLICY_FLAG)
        .union(Feature::COUNTING_ATOMICS)
        .union(Feature::NULL_SWAP_OPERANDS)
        .union(Feature::NAN_EXTREMES)
        .union(Feature::DEEP_MMA)
        .union(Feature::UNIFORM_FILLER)
        .union(Feature::FRUGAL_DRIVER),
    syntax: before_hopper::SYNTAX,
    cubin_style: CubinStyle::Turing,
    uniform_registers: 63,
    timing: &Ampere(Chip::Sm89),
    estimates: &hopper::ESTIMATES,
    respell: before_hopper::respell,
    refused_operand: before_hopper::refused_operand,
};

/// sm_86, sm_87 and sm_88
pub const CONSUMER: Description = Description {
    syntax: ADA.syntax.union(Syntax::IMPLIED_PACK_TYPES),
    timing: &Ampere(Chip::Sm86),
    ..ADA
};

/// sm_80
pub const A100: Description = Description {
    syntax: CONSUMER.syntax.union(Syntax::PAIRED_HALVES),
    timing: &Ampere(Chip::Sm80),
    ..CONSUMER
};
