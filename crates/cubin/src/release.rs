//! The releases of CUDA, whose linkers and drivers differ in what they take.

use std::{fmt, str::FromStr};

use warpsmith_isa::{Architecture, Feature, Target, tensor_memory::Record};

use crate::conventions::Conventions;

/// A release of CUDA, such as `12.8` or `13.0.88`. Parse one from its number.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct CudaRelease {
    /// 12 in 12.8.93.
    pub major: u8,
    /// 8 in 12.8.93.
    pub minor: u8,
    /// 93 in 12.8.93.
    pub patch: u16,
}

impl CudaRelease {
    const OLDEST: Self = Self::new(12, 0);
    const NEWEST: Self = Self { major: 13, minor: 5, patch: u16::MAX };

    /// The first release with these two numbers.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self { major, minor, patch: 0 }
    }

    /// Reads any number of two or three parts, even that of a release that is not known.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '.');
        let (major, minor) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { major, minor, patch: parts.next().map_or(Ok(0), str::parse).ok()? })
    }

    /// Itself, or the oldest or newest known release.
    pub fn nearest_known(self) -> Self {
        if self > Self::NEWEST { Self { patch: 0, ..Self::NEWEST } } else { self.max(Self::OLDEST) }
    }

    /// The release that a cubin for this one names. All of CUDA 13 takes those of 13.0.
    pub fn of_cubins(self) -> Self {
        if self.is_cuda_13() { Self::default() } else { Self { patch: 0, ..self } }
    }

    /// As cubins store it: 128 for 12.8.
    pub(crate) fn number(self) -> u32 {
        10 * u32::from(self.major) + u32::from(self.minor)
    }

    /// Whether it is 13.0 or later.
    pub fn is_cuda_13(self) -> bool {
        self.major >= 13
    }

    /// Whether its cubins have version 8 of the ELF ABI, with notes, and not version 7.
    pub(crate) fn has_notes(self, target: &Target) -> bool {
        self.is_cuda_13() || Conventions::of(target).expects_capsule
    }

    /// The first release whose driver and linker take code for an architecture.
    pub fn first_with(architecture: Architecture) -> Self {
        match architecture.number {
            ..100 => Self::OLDEST,
            100 | 120 => Self::new(12, 8),
            _ => Self::new(12, 9),
        }
    }

    /// How its driver wants a block's columns of tensor memory recorded.
    pub fn column_record(self) -> Record {
        if self.is_cuda_13() { Record::CUDA_13 } else { Record::CUDA_12 }
    }

    /// Whether its cubins for Hopper have a section and symbols for the system's shared memory.
    pub(crate) fn names_reserved_shared(self) -> bool {
        self >= Self::new(12, 8)
    }

    /// Whether its cubins have a record for kernels that use `setmaxnreg`.
    pub(crate) fn notes_register_trades(self) -> bool {
        self >= Self::new(12, 5)
    }

    /// Whether the driver's functions leave the general registers above R21 alone.
    /// ptxas relies on that from CUDA 12.6.
    pub fn has_frugal_driver(self, target: &Target) -> bool {
        target.has(Feature::FRUGAL_DRIVER) && self >= Self::new(12, 6)
    }

    /// The newest version of PTX that its ptxas reads.
    pub fn ptx_version(self) -> (u8, u8) {
        match (self.major, self.minor) {
            (12, minor @ ..=5) => (8, minor),
            (12, minor) => (8, minor - 1),
            (_, minor) => (9, minor),
        }
    }
}

impl Default for CudaRelease {
    fn default() -> Self {
        Self { major: 13, minor: 0, patch: 88 }
    }
}

/// Text that is not the number of a known release.
#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a CUDA release from 12.0 to 13.5")]
pub struct UnknownRelease(String);

impl FromStr for CudaRelease {
    type Err = UnknownRelease;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_known = |release: &Self| release.nearest_known() == *release && release.minor < 10;
        Self::parse(text).filter(is_known).ok_or_else(|| UnknownRelease(text.into()))
    }
}

impl fmt::Display for CudaRelease {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl From<CudaRelease> for String {
    fn from(release: CudaRelease) -> Self {
        release.to_string()
    }
}

impl TryFrom<String> for CudaRelease {
    type Error = UnknownRelease;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
