//! The ways in which an image may be stored.

use std::io::Read;

use ruzstd::{
    decoding::StreamingDecoder,
    encoding::{CompressionLevel, compress_to_vec},
};

use super::{FatbinError, Flags, damaged};

/// No byte of an LZ4 block stands for more than this many.
const LZ4_MAX_RATIO: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[strum(serialize_all = "lowercase")]
pub enum Compression {
    None,
    Lz4,
    Zstd,
}

impl Compression {
    pub(super) fn flag(self) -> Flags {
        match self {
            Self::None => Flags::empty(),
            Self::Lz4 => Flags::LZ4,
            Self::Zstd => Flags::ZSTD,
        }
    }

    pub(super) fn of(flags: Flags) -> Self {
        [Self::Lz4, Self::Zstd]
            .into_iter()
            .find(|it| flags.contains(it.flag()))
            .unwrap_or(Self::None)
    }

    pub(super) fn compress(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::None => bytes.to_vec(),
            Self::Lz4 => lz4_flex::block::compress(bytes),
            Self::Zstd => compress_to_vec(bytes, CompressionLevel::Fastest),
        }
    }

    /// `size` is only the file's claim, so it takes no memory that `stored` could not fill.
    pub(super) fn decompress(self, stored: &[u8], size: usize) -> Result<Vec<u8>, FatbinError> {
        let bytes = match self {
            Self::None => stored.to_vec(),
            Self::Lz4 => {
                let room = size.min(stored.len().saturating_mul(LZ4_MAX_RATIO));
                lz4_flex::block::decompress(stored, room).map_err(damaged)?
            }
            Self::Zstd => {
                let mut bytes = Vec::new();
                let decoder = StreamingDecoder::new(stored).map_err(damaged)?;
                decoder.take(size as u64 + 1).read_to_end(&mut bytes).map_err(damaged)?;
                bytes
            }
        };
        if bytes.len() != size {
            return Err(damaged("an image is not of the size that its header states"));
        }
        Ok(bytes)
    }
}
