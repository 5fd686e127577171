//! Reads fatbins, ours or fatbinary's. No number in the file is trusted.

use warpsmith_isa::Suffix;

use super::*;
use crate::read::slice;

/// The images of all the fatbins that follow one another in `bytes`, with zeros between them.
pub(super) fn read(mut bytes: &[u8]) -> Result<Vec<Image<'_>>, FatbinError> {
    let mut images = Vec::new();
    while let Some(start) = bytes.iter().position(|&byte| byte != 0) {
        let header = Fields(&bytes[start..]);
        if header.word(0)? != MAGIC {
            return Err(damaged("something else stands where a fatbin should start"));
        }
        let header_size = header.half(6)?.max(FILE_HEADER_BYTES);
        let mut entries;
        (entries, bytes) = header.body(header_size.into(), header.wide(8)?)?;
        while !entries.is_empty() {
            let header = Fields(entries);
            let contents;
            (contents, entries) = header.body(header.word(4)?, header.wide(8)?)?;
            images.push(image(Fields(&header.0[..header.word(4)? as usize]), contents)?);
        }
    }
    Ok(images)
}

fn image<'a>(header: Fields<'a>, contents: &'a [u8]) -> Result<Image<'a>, FatbinError> {
    let kind = Kind::from_repr(header.half(0)?).unwrap_or(Kind::Other);
    let flags = Flags::from_bits_retain(header.wide(40)?);
    let suffix = match flags {
        _ if flags.contains(Flags::SPECIFIC) => Suffix::Specific,
        _ if flags.contains(Flags::FAMILY) => Suffix::Family,
        _ => Suffix::Portable,
    };
    let compression = Compression::of(flags);
    let (stored, size) = match compression {
        Compression::None => (contents, contents.len() as u64),
        _ => (Fields(contents).bytes(0, header.word(16)?.into())?, header.wide(56)?),
    };
    let options = match u64::from(header.word(20)?) {
        pair if pair != 0 && kind == Kind::Ptx => {
            header.bytes(header.word(pair)?.into(), header.word(pair + 4)?.into())?
        }
        _ => &[],
    };
    Ok(Image {
        kind,
        architecture: Architecture { number: header.half(28)?, suffix },
        version: (header.half(26)?, header.half(24)?),
        options: String::from_utf8_lossy(options),
        compression,
        size,
        stored: stored.into(),
    })
}

/// Bytes that start with a header, whose fields are read by offset.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(self, offset: u64, size: u64) -> Result<&'a [u8], FatbinError> {
        slice(self.0, offset, size).ok_or_else(|| damaged("it is cut short"))
    }

    fn array<const SIZE: usize>(self, offset: u64) -> Result<[u8; SIZE], FatbinError> {
        Ok(self.bytes(offset, SIZE as u64)?.as_chunks().0[0])
    }

    fn half(self, offset: u64) -> Result<u16, FatbinError> {
        self.array(offset).map(u16::from_le_bytes)
    }

    fn word(self, offset: u64) -> Result<u32, FatbinError> {
        self.array(offset).map(u32::from_le_bytes)
    }

    fn wide(self, offset: u64) -> Result<u64, FatbinError> {
        self.array(offset).map(u64::from_le_bytes)
    }

    /// What the header describes, and what follows that.
    fn body(self, header_size: u32, size: u64) -> Result<(&'a [u8], &'a [u8]), FatbinError> {
        let body = self.bytes(header_size.into(), size)?;
        Ok((body, &self.0[header_size as usize + body.len()..]))
    }
}
