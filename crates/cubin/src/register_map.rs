//! The map from PTX registers, which DWARF names, to where the machine keeps them.

use crate::{DebugSection, image::add_string};

/// The kind of place, in the top byte, for local memory at an offset from R1.
const ON_STACK: u32 = 0x0701_0000;
const WORD_BYTES: u32 = 4;

/// The registers that one function keeps in its frame.
#[derive(PartialEq)]
pub struct FunctionHomes<'a> {
    pub name: &'a str,
    pub homes: Vec<RegisterHome<'a>>,
}

#[derive(PartialEq)]
pub struct RegisterHome<'a> {
    pub name: &'a str,
    pub ty: RegisterType,
    /// From the stack pointer.
    pub offset: u32,
    pub words: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RegisterType {
    B16 = 1,
    B32,
    B64,
    F32 = 0xe,
    F64,
    Predicate,
}

/// Each home holds from the start of its function for `extent` bytes of code. One that lies beyond
/// the 16 bits of an offset is left out.
pub fn register_map(functions: &[FunctionHomes], extent: u32) -> [DebugSection; 2] {
    let mut places = DebugSection::new(".nv_debug_info_reg_sass");
    let mut types = DebugSection::new(".nv_debug_info_reg_type");
    for FunctionHomes { name, homes } in functions {
        let near = homes.iter().filter(|it| it.offset + WORD_BYTES * it.words <= 1 << u16::BITS);
        let words = Vec::from_iter(near.flat_map(|home| (0..home.words).map(move |it| (home, it))));
        for section in [&mut places, &mut types] {
            add_string(&mut section.bytes, name);
            section.bytes.extend((words.len() as u32).to_le_bytes());
        }
        for (home, word) in words {
            places.bytes.extend(word.to_le_bytes());
            add_string(&mut places.bytes, home.name);
            let place = ON_STACK | (home.offset + WORD_BYTES * word);
            places.bytes.extend([place, 0, extent].into_iter().flat_map(u32::to_le_bytes));
            types.bytes.push(home.ty as u8);
        }
    }
    [places, types]
}
