//! Writes a fatbin.

use warpsmith_isa::Suffix;

use super::*;

const FILE_VERSION: u16 = 1;
const IMAGE_VERSION: u16 = 0x101;

/// One fatbin of `images`, in that order.
pub fn write(images: &[Image]) -> Vec<u8> {
    let entries = images.iter().map(entry).collect::<Vec<_>>().concat();
    [
        &MAGIC.to_le_bytes()[..],
        &FILE_VERSION.to_le_bytes(),
        &FILE_HEADER_BYTES.to_le_bytes(),
        &(entries.len() as u64).to_le_bytes(),
        &entries,
    ]
    .concat()
}

fn entry(image: &Image) -> Vec<u8> {
    let options = if image.kind == Kind::Ptx { located_options(image) } else { Vec::new() };
    let options_offset = if options.is_empty() { 0 } else { IMAGE_HEADER_BYTES };
    let contents = padded(image.stored.to_vec());
    let (compressed_size, full_size) = match image.compression {
        Compression::None => (0, 0),
        _ => (image.stored.len() as u32, image.size),
    };
    let suffix = match image.architecture.suffix {
        Suffix::Portable => Flags::empty(),
        Suffix::Family => Flags::FAMILY,
        Suffix::Specific => Flags::SPECIFIC,
    };
    let ((major, minor), no_name, reserved) = (image.version, [0; 8], [0; 8]);
    [
        &(image.kind as u16).to_le_bytes()[..],
        &IMAGE_VERSION.to_le_bytes(),
        &(IMAGE_HEADER_BYTES + options.len() as u32).to_le_bytes(),
        &(contents.len() as u64).to_le_bytes(),
        &compressed_size.to_le_bytes(),
        &options_offset.to_le_bytes(),
        &minor.to_le_bytes(),
        &major.to_le_bytes(),
        &u32::from(image.architecture.number).to_le_bytes(),
        &no_name,
        &(Flags::LINUX_64 | image.compression.flag() | suffix).bits().to_le_bytes(),
        &reserved,
        &full_size.to_le_bytes(),
        &options,
        &contents,
    ]
    .concat()
}

/// The offset and the length of the options, and then their text.
fn located_options(image: &Image) -> Vec<u8> {
    let place = [IMAGE_HEADER_BYTES + 8, image.options.len() as u32].map(u32::to_le_bytes);
    padded([place.as_flattened(), image.options.as_bytes(), b"\0"].concat())
}

fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    bytes
}
