//! Hopper: the H100 and H200. Its timing is the only one that has been checked on hardware.

mod estimates;
pub(super) mod gaps;
mod observed;
mod targets;
pub(super) mod timing;

pub use estimates::{COSTS, ESTIMATES};
pub(super) use observed::observed_since_ampere;
pub use targets::{SM_90, SM_90A};

use super::{CubinStyle, Description, Feature, Syntax};
use crate::{Operand, SpecialRegister};

pub const DESCRIPTION: Description = Description {
    features: Feature::CLUSTERS
        .union(Feature::COLLECTIVE_FORM)
        .union(Feature::VOTING_BRANCH)
        .union(Feature::LEPC_OFFSET)
        .union(Feature::DEFERRED_BARRIERS)
        .union(Feature::DEFERRED_DIVERGENT_BARRIERS)
        .union(Feature::ALIGNED_SHARED_WINDOW)
        .union(Feature::LEADING_RESERVED_SHARED)
        .union(Feature::PARAMETER_POINTERS)
        .union(Feature::MEMORY_DESCRIPTORS)
        .union(Feature::COUNTING_ATOMICS)
        .union(Feature::NULL_SWAP_OPERANDS)
        .union(Feature::UNIFORM_TEXTURE_HANDLES)
        .union(Feature::GRADIENT_CALLS)
        .union(Feature::WARP_COUNT_REGISTER)
        .union(Feature::NAN_EXTREMES)
        .union(Feature::BFLOAT_ARITHMETIC)
        .union(Feature::DEEP_MMA)
        .union(Feature::FRUGAL_DRIVER)
        .union(Feature::EDITABLE_TEXT)
        .union(Feature::CONSTANT_OPERANDS)
        .union(Feature::MULTIPLIED_SUMS)
        .union(Feature::SECOND_HALF_PIPE)
        .union(Feature::ALL_MMA_SHAPES)
        .union(Feature::UNORDERED_SPARSE_MMA)
        .union(Feature::REMOTE_BULK_COPIES),
    syntax: Syntax::empty(),
    cubin_style: CubinStyle::Hopper,
    uniform_registers: 63,
    timing: &timing::Hopper,
    estimates: &ESTIMATES,
    respell: |_| (),
    refused_operand: |instruction| {
        let later = Operand::Special(SpecialRegister::CgaSize);
        instruction.sources.contains(&later).then_some(later)
    },
};
