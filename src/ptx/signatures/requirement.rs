//! The PTX version and the targets that a feature needs.

use warpsmith_isa::{Architecture, Suffix};

use crate::ptx::Version;

/// What a module's header must say for it to use some feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub version: Version,
    pub targets: Targets,
}

/// A set of `.target`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    /// This number and all higher ones.
    From(u16),
    /// Those that include the features of one of these.
    Only(&'static [Architecture]),
    /// Those whose warps run in lockstep, and all others before PTX 6.4.
    Lockstep,
    /// All of them, before PTX 6.3.
    ImpliedAlignment,
}

/// The part of a [`Requirement`] that a module does not meet, as the end of a sentence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unmet {
    #[error("requires PTX ISA .version {0} or later")]
    Version(Version),
    #[error("requires .target sm_{0} or higher")]
    Number(u16),
    #[error("not supported on .target '{0}'")]
    Target(Architecture),
    #[error(
        "without '.sync' is not supported on .target sm_70 and higher from PTX ISA version 6.4"
    )]
    Lockstep,
    #[error("requires '.aligned' from PTX ISA version 6.3")]
    Unaligned,
}

impl Requirement {
    /// PTX `major.minor` or later, on `sm_number` or higher.
    pub const fn since(major: u8, minor: u8, number: u16) -> Self {
        Self { version: Version { major, minor }, targets: Targets::From(number) }
    }

    /// Whether a module with this `.version` and `.target` meets the requirement.
    pub fn check(self, version: Version, target: Architecture) -> Result<(), Unmet> {
        match self.targets {
            Targets::From(number) if target.number < number => Err(Unmet::Number(number)),
            Targets::Only(named) if !named.iter().any(|&one| includes(target, one)) => {
                Err(Unmet::Target(target))
            }
            Targets::Lockstep
                if target.number >= 70 && (version.major, version.minor) >= (6, 4) =>
            {
                Err(Unmet::Lockstep)
            }
            Targets::ImpliedAlignment if (version.major, version.minor) >= (6, 3) => {
                Err(Unmet::Unaligned)
            }
            _ if version < self.version => Err(Unmet::Version(self.version)),
            _ => Ok(()),
        }
    }
}

/// Whether `target` has all the features of `other`, whose suffix is `a` or `f`.
fn includes(target: Architecture, other: Architecture) -> bool {
    match (target.suffix, other.suffix) {
        (Suffix::Portable, _) => false,
        (_, Suffix::Family) => {
            target.number / 10 == other.number / 10 && target.number >= other.number
        }
        _ => target == other,
    }
}
