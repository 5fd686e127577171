//! Finds the device code in a file, whatever it is wrapped in.

use goblin::{
    archive::{self, Archive},
    elf::{Elf, header},
};

use super::{FatbinError, Image, MAGIC, damaged, read::read};
use crate::read::slice;

/// The sections of a host file that hold fatbins: of whole programs, and of objects for nvlink.
const SECTIONS: [&str; 2] = [".nv_fatbin", "__nv_relfatbin"];

/// Whether `bytes` start as a file that [`images`] reads does, which no text does.
pub fn holds_machine_code(bytes: &[u8]) -> bool {
    let magics = [&MAGIC.to_le_bytes()[..], header::ELFMAG, archive::MAGIC];
    magics.iter().any(|magic| bytes.starts_with(magic))
}

/// The images of a fatbin, an executable, an object or a library. A cubin is its own one image.
pub fn images(bytes: &[u8]) -> Result<Vec<Image<'_>>, FatbinError> {
    let images = if bytes.starts_with(&MAGIC.to_le_bytes()) {
        read(bytes)?
    } else if bytes.starts_with(archive::MAGIC) {
        in_archive(bytes)?
    } else {
        in_elf(bytes)?
    };
    if images.is_empty() { Err(FatbinError::NoDeviceCode) } else { Ok(images) }
}

fn in_archive(bytes: &[u8]) -> Result<Vec<Image<'_>>, FatbinError> {
    let archive = Archive::parse(bytes).map_err(damaged)?;
    let mut images = Vec::new();
    for member in (0..archive.len()).filter_map(|index| archive.get_at(index)) {
        let contents = slice(bytes, member.offset, member.size() as u64);
        images.extend(in_elf(contents.ok_or_else(|| damaged("the archive is cut short"))?)?);
    }
    Ok(images)
}

fn in_elf(bytes: &[u8]) -> Result<Vec<Image<'_>>, FatbinError> {
    match Elf::parse_header(bytes) {
        Err(_) => return Ok(Vec::new()),
        Ok(it) if it.e_machine == header::EM_CUDA => return Ok(vec![Image::of_cubin(bytes)?]),
        Ok(_) => {}
    }
    let elf = Elf::parse(bytes).map_err(damaged)?;
    let mut images = Vec::new();
    for name in SECTIONS {
        let mut sections = elf.section_headers.iter();
        if let Some(section) = sections.find(|it| elf.shdr_strtab.get_at(it.sh_name) == Some(name))
        {
            let contents = slice(bytes, section.sh_offset, section.sh_size);
            images.extend(read(contents.ok_or_else(|| damaged("it lies outside the file"))?)?);
        }
    }
    Ok(images)
}
