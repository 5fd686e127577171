//! The images that programs hand to the driver, which come with no size.

use std::{
    ffi::{CStr, OsStr, c_char},
    fs,
    os::unix::ffi::OsStrExt,
    slice,
};

const FATBIN_MAGIC: u32 = 0xba55_ed50;
const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");
/// The kinds of a fatbin's entries.
const PTX: u64 = 1;
const CUBIN: u64 = 2;
/// The flag of an entry for an architecture such as `sm_90a`.
const SPECIFIC: u64 = 0x10_0000;
/// The first version of the ELF ABI whose cubins name their assembler.
const ABI_WITH_NOTES: u8 = 8;

/// The runtime's record that points at a fatbin.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Wrapper {
    magic: u32,
    version: u32,
    pub fatbin: *const u8,
    /// After separate compilation: the fatbins of the objects, up to a null. The driver links them if
    /// the first fatbin has nothing for the GPU.
    pub objects: *const *const u8,
}

impl Wrapper {
    pub unsafe fn at(start: *const u8) -> Option<Self> {
        unsafe {
            let is_wrapper = start.cast::<u32>().read_unaligned() == WRAPPER_MAGIC;
            is_wrapper.then(|| start.cast::<Self>().read_unaligned())
        }
    }

    pub unsafe fn objects(&self) -> Vec<*const u8> {
        if self.version != 2 || self.objects.is_null() {
            return Vec::new();
        }
        (0..)
            .map(|index| unsafe { *self.objects.add(index) })
            .take_while(|it| !it.is_null())
            .collect()
    }
}

/// The bytes of a cubin, a fatbin or PTX. Its headers are trusted, as the driver trusts them.
pub unsafe fn at<'a>(start: *const u8) -> &'a [u8] {
    unsafe {
        let wide = |at: usize| start.add(at).cast::<u64>().read_unaligned() as usize;
        let half = |at: usize| usize::from(start.add(at).cast::<u16>().read_unaligned());
        let size = match start.cast::<u32>().read_unaligned() {
            WRAPPER_MAGIC => return at(wide(8) as *const u8),
            // The sizes of the header and of the rest.
            FATBIN_MAGIC => half(6) + wide(8),
            // The ends of the tables of segments and of sections, one of which comes last.
            ELF_MAGIC => (wide(32) + half(54) * half(56)).max(wide(40) + half(58) * half(60)),
            _ => CStr::from_ptr(start.cast()).count_bytes(),
        };
        slice::from_raw_parts(start, size)
    }
}

/// Nothing, if it cannot be read.
pub unsafe fn in_file(path: *const c_char) -> Vec<u8> {
    let path =
        (!path.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()));
    path.and_then(|path| fs::read(path).ok()).unwrap_or_default()
}

fn has(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|it| it[0] == part[0] && it == part)
}

pub fn is_fatbin(bytes: &[u8]) -> bool {
    bytes.starts_with(&FATBIN_MAGIC.to_le_bytes())
}

pub fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(&ELF_MAGIC.to_le_bytes())
}

pub fn is_ptx(bytes: &[u8]) -> bool {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    !is_container(bytes) && has(text, b".version")
}

/// Whether it is a fatbin, or may be an object or a library with some.
pub fn is_container(bytes: &[u8]) -> bool {
    is_fatbin(bytes) || is_elf(bytes) || bytes.starts_with(b"!<arch>")
}

/// Whether it is a cubin that is known to be another assembler's.
pub fn is_foreign_cubin(bytes: &[u8]) -> bool {
    is_elf(bytes) && bytes.get(8) >= Some(&ABI_WITH_NOTES) && !has(bytes, b"warpsmith")
}

/// What a fatbin has that a GPU can run.
#[derive(Clone, Copy, Default)]
pub struct Stock {
    pub has_cubin: bool,
    pub has_ptx: bool,
}

/// It reads only headers. A framework loads thousands of fatbins, and nearly all need no assembler.
pub fn stock(fatbin: &[u8], gpu: u32) -> Stock {
    let field = |start: usize, size: usize| {
        let bytes = fatbin.get(start..)?.get(..size)?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    let entry = |at| {
        Some([
            field(at, 2)?,
            field(at + 4, 4)?,
            field(at + 8, 8)?,
            field(at + 28, 2)?,
            field(at + 40, 8)?,
        ])
    };
    let (mut stock, mut at, gpu) =
        (Stock::default(), field(6, 2).unwrap_or(0) as usize, u64::from(gpu));
    while let Some([kind, header @ 1..=u64::MAX, size, number, flags]) = entry(at) {
        let suits = if flags & SPECIFIC != 0 { number == gpu } else { number <= gpu };
        stock.has_ptx |= suits && kind == PTX;
        stock.has_cubin |= suits && kind == CUBIN && number / 10 == gpu / 10;
        at = at.saturating_add(header.saturating_add(size) as usize);
    }
    stock
}
