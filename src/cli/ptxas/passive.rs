//! The options of ptxas that the assembler does not act on: each is ignored or refused.

use super::arguments::{boolean, number};

/// An option that is only recognized.
pub(super) struct PassiveOption {
    pub long: &'static str,
    pub short: &'static str,
    pub value: Option<Value>,
    pub treatment: Treatment,
}

/// What follows an option.
#[derive(Clone, Copy)]
pub(super) enum Value {
    Boolean,
    Number,
    File,
    OneOf(&'static [&'static str]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    /// A kernel computes the same with and without it.
    Ignored,
    Refused,
    /// It is accepted with this value, which asks for what is done anyway.
    RefusedUnless(&'static str),
}

impl PassiveOption {
    /// Fails on a value that ptxas would not take.
    pub fn validate(&self, text: &str) -> Result<(), String> {
        match self.value {
            Some(Value::Boolean) => boolean(text).map(drop),
            Some(Value::Number) => number(text).map(drop),
            Some(Value::OneOf(choices)) if !choices.contains(&text) => {
                Err(format!("Value '{text}' is not defined for option '{}'", self.long))
            }
            _ => Ok(()),
        }
    }

    /// Why machine code cannot be generated under this option, if it cannot.
    pub fn refusal(&self, text: &str) -> Option<String> {
        let Self { long, short, .. } = self;
        let refusal = || format!("Option '--{long}' (-{short}) is not supported");
        match self.treatment {
            Refused => Some(refusal()),
            RefusedUnless(usual) if text != usual => {
                Some(format!("{} with the value '{text}'", refusal()))
            }
            Ignored | RefusedUnless(_) => None,
        }
    }
}

use Treatment::{Ignored, Refused, RefusedUnless};
use Value::{Boolean, File, Number, OneOf};

const fn flag(long: &'static str, short: &'static str, treatment: Treatment) -> PassiveOption {
    PassiveOption { long, short, value: None, treatment }
}

const fn valued(
    long: &'static str,
    short: &'static str,
    value: Value,
    treatment: Treatment,
) -> PassiveOption {
    PassiveOption { long, short, value: Some(value), treatment }
}

/// A flag whose short name is its long one.
const fn plain(name: &'static str, treatment: Treatment) -> PassiveOption {
    flag(name, name, treatment)
}

pub(super) static PASSIVE_OPTIONS: &[PassiveOption] = &[
    // Advice to ptxas's optimizer.
    valued("Ofast-compile", "Ofc", OneOf(&["0", "min", "mid", "max"]), Ignored),
    valued("allow-expensive-optimizations", "allow-expensive-optimizations", Boolean, Ignored),
    valued("apply-controls", "apply-controls", File, Ignored),
    flag("disable-optimizer-constants", "disable-optimizer-consts", Ignored),
    flag("dont-merge-basicblocks", "no-bb-merge", Ignored),
    valued("enable-func-clone-sc", "enable-func-clone-sc", Boolean, Ignored),
    plain("jobserver", Ignored),
    flag("optimize-float-atomics", "opt-fp-atomics", Ignored),
    valued("regAllocOptLevel", "regAllocOptLevel", Number, Ignored),
    valued("register-usage-level", "regUsageLevel", Number, Ignored),
    flag("return-at-end", "ret-end", Ignored),
    valued("split-compile", "split-compile", Number, Ignored),
    // Annotations and messages that are never written.
    flag("compiler-annotations", "annotate", Ignored),
    plain("suppress-async-bulk-multicast-advisory-warning", Ignored),
    plain("suppress-double-demote-warning", Ignored),
    plain("suppress-position-independent-code-warning", Ignored),
    plain("suppress-sparse-mma-advisory-info", Ignored),
    plain("suppress-stack-size-warning", Ignored),
    plain("uumn", Ignored),
    // Without effect on what a kernel computes on the supported architectures.
    flag("g-tensor-memory-access-check", "g-tmem-access-check", Ignored),
    plain("gno-fabric-access-check", Ignored),
    flag("gno-tensor-memory-access-check", "gno-tmem-access-check", Ignored),
    plain("legacy-bar-warp-wide-behavior", Ignored),
    valued("position-independent-code", "pic", Boolean, Ignored),
    plain("preserve-relocs", Ignored),
    // Checks at run time.
    valued("device-stack-protector", "device-stack-protector", Boolean, RefusedUnless("false")),
    plain("make-errors-visible-at-exit", Refused),
    valued("sanitize", "sanitize", OneOf(&["memcheck", "threadsteer"]), Refused),
    plain("sp-bounds-check", Refused),
];
