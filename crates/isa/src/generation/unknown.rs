//! A generation of which nothing is known, and from which the description of a new one starts.

use super::{CubinStyle, Description, Feature, Syntax, hopper};
use crate::{
    RegisterFile,
    timing::{Class, LONGEST_GAP, MAX_STALL, Read, Timing},
};

pub const DESCRIPTION: Description = Description {
    features: Feature::CONSTANT_OPERANDS,
    syntax: Syntax::empty(),
    cubin_style: CubinStyle::Hopper,
    uniform_registers: RegisterFile::Uniform.capacity(),
    timing: &Cautious,
    estimates: &hopper::ESTIMATES,
    respell: |_| (),
    refused_operand: |_| None,
};

/// Every result takes the longest time that any is known to.
struct Cautious;

impl Timing for Cautious {
    fn is_timed(&self, class: Class) -> bool {
        class.has_fixed_latency()
    }

    fn is_scoreboarded(&self, class: Class) -> bool {
        class.has_variable_latency()
    }

    fn min_stall(&self, _: Class) -> u8 {
        MAX_STALL
    }

    fn min_gap(&self, _: Class, _: Class) -> u8 {
        MAX_STALL
    }

    fn latency(&self, _: Class, _: RegisterFile, _: u8, _: Class, _: Read) -> u8 {
        LONGEST_GAP
    }

    fn rewrite_latency(&self, _: Class, _: RegisterFile, _: u8, _: Class, _: bool) -> u8 {
        LONGEST_GAP
    }

    fn write_after_read(&self, _: Class, _: RegisterFile, _: Class) -> u8 {
        LONGEST_GAP
    }
}
