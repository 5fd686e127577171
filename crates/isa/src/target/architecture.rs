//! The names of GPU architectures.

use std::{fmt, str::FromStr};

/// A GPU architecture, such as `sm_90` or `sm_90a`. Parse one from its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Architecture {
    /// The number in its name.
    pub number: u16,
    /// The letter after it.
    pub suffix: Suffix,
}

/// The letter after an architecture's number, which says which instructions it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Suffix {
    /// No suffix: those that every later architecture has too.
    Portable,
    /// `f`: those of its family.
    Family,
    /// `a`: all of its own.
    Specific,
}

impl Architecture {
    /// Turing: the oldest that CUDA 13 has, and the default of ptxas.
    pub const SM_75: Self = Self { number: 75, suffix: Suffix::Portable };
    /// Hopper: the H100 and H200.
    pub const SM_90: Self = Self { number: 90, suffix: Suffix::Portable };
    /// Hopper, with the instructions that no other architecture has.
    pub const SM_90A: Self = Self { number: 90, suffix: Suffix::Specific };

    /// In words, those that machine code is generated for.
    pub const SUPPORTED: &str = "sm_75 to sm_103, sm_120 and sm_121";

    /// What to do about an architecture that no machine code is generated for.
    pub fn advice(self) -> String {
        let name = self.to_string().replace("sm_", "compute_");
        format!(
            "warpsmith generates code for {}; for another GPU, let `warpsmith exec` hand it to the ptxas of a toolkit, or put the PTX in a fatbin, which its driver compiles (nvcc -gencode arch={name},code={name})",
            Self::SUPPORTED
        )
    }

    /// Whether CUDA 13 has such an architecture.
    pub fn exists(self) -> bool {
        match self.number {
            75 | 80 | 86..=89 => self.suffix == Suffix::Portable,
            90 => self.suffix != Suffix::Family,
            100 | 103 | 107 | 110 | 120 | 121 => true,
            _ => false,
        }
    }
}

/// A name that is not of the form `sm_90` or `sm_90a`.
#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not the name of an architecture")]
pub struct UnknownArchitecture(String);

impl FromStr for Architecture {
    type Err = UnknownArchitecture;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let (stem, suffix) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(stem), _) => (stem, Suffix::Specific),
            (_, Some(stem)) => (stem, Suffix::Family),
            _ => (name, Suffix::Portable),
        };
        let number = stem.strip_prefix("sm_").and_then(|digits| digits.parse().ok());
        number.map(|number| Self { number, suffix }).ok_or_else(|| UnknownArchitecture(name.into()))
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let suffix = match self.suffix {
            Suffix::Portable => "",
            Suffix::Family => "f",
            Suffix::Specific => "a",
        };
        write!(formatter, "sm_{}{suffix}", self.number)
    }
}

impl From<Architecture> for String {
    fn from(architecture: Architecture) -> Self {
        architecture.to_string()
    }
}

impl TryFrom<String> for Architecture {
    type Error = UnknownArchitecture;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}
