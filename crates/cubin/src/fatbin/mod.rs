//! Fatbins: cubins for several architectures and PTX in one file, of which the driver picks one.

mod compression;
mod host;
mod read;
mod write;

use std::borrow::Cow;

use warpsmith_isa::Architecture;

pub use compression::Compression;
pub use host::{holds_machine_code, images};
pub use write::write;

/// The most bytes of one image, once it is decompressed.
pub const MAX_IMAGE_BYTES: u64 = 1 << 31;

const MAGIC: u32 = 0xba55_ed50;
const FILE_HEADER_BYTES: u16 = 16;
const IMAGE_HEADER_BYTES: u32 = 64;
/// Of headers and contents, and of fatbins that follow one another in a section.
const ALIGNMENT: usize = 8;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Flags: u64 {
        const LINUX_64 = 0x11;
        const LZ4 = 0x2000;
        const ZSTD = 0x8000;
        const SPECIFIC = 0x10_0000;
        const FAMILY = 0x20_0000;
    }
}

/// What an [`Image`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(u16)]
pub enum Kind {
    /// Something that only NVIDIA's tools read, such as code for link-time optimization.
    Other = 0,
    Ptx = 1,
    Cubin = 2,
}

/// One entry of a fatbin, as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image<'a> {
    pub kind: Kind,
    pub architecture: Architecture,
    /// Of PTX its `.version`, and of a cubin that of its container: major and minor.
    pub version: (u16, u16),
    /// The options with which the driver is to assemble PTX.
    pub options: Cow<'a, str>,
    pub compression: Compression,
    /// The bytes after decompression.
    pub size: u64,
    pub stored: Cow<'a, [u8]>,
}

/// Why a file gave no images, or an image no contents.
#[derive(Debug, thiserror::Error)]
pub enum FatbinError {
    #[error("not a cubin, a fatbin, or a program or library with a fatbin in it")]
    NoDeviceCode,
    #[error("damaged fatbin: {0}")]
    Damaged(String),
    #[error("an image is over the limit of {} MiB", MAX_IMAGE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Cubin(#[from] super::ReadError),
}

fn damaged(what: impl ToString) -> FatbinError {
    FatbinError::Damaged(what.to_string())
}

impl<'a> Image<'a> {
    /// A cubin, not compressed.
    pub fn of_cubin(bytes: impl Into<Cow<'a, [u8]>>) -> Result<Self, FatbinError> {
        let bytes = bytes.into();
        let architecture = super::read::architecture_of(&bytes)?;
        let version = (1, bytes[goblin::elf::header::EI_ABIVERSION].into());
        Ok(Self::plain(Kind::Cubin, architecture, version, bytes))
    }

    /// PTX that the driver may assemble for `architecture` and later ones, not compressed.
    pub fn of_ptx(text: &str, architecture: Architecture, version: (u16, u16)) -> Self {
        Self::plain(Kind::Ptx, architecture, version, [text.as_bytes(), b"\0"].concat().into())
    }

    fn plain(
        kind: Kind,
        architecture: Architecture,
        version: (u16, u16),
        stored: Cow<'a, [u8]>,
    ) -> Self {
        let (options, compression, size) = ("".into(), Compression::None, stored.len() as u64);
        Self { kind, architecture, version, options, compression, size, stored }
    }

    /// The same image, stored in another way.
    pub fn compressed(self, compression: Compression) -> Result<Self, FatbinError> {
        let stored = compression.compress(&self.decompressed()?).into();
        Ok(Self { compression, stored, ..self })
    }

    /// The file that the image was made from. PTX comes without its closing NULs.
    pub fn contents(&self) -> Result<Vec<u8>, FatbinError> {
        let mut bytes = self.decompressed()?;
        while self.kind == Kind::Ptx && bytes.pop_if(|byte| *byte == 0).is_some() {}
        Ok(bytes)
    }

    fn decompressed(&self) -> Result<Vec<u8>, FatbinError> {
        if self.size > MAX_IMAGE_BYTES {
            return Err(FatbinError::TooLarge);
        }
        self.compression.decompress(&self.stored, self.size as usize)
    }
}
