//! Line tables and frame descriptions, in the dialect of DWARF that NVIDIA's tools read.
//!
//! gimli's writers cannot express it: an extended opcode of NVIDIA's own marks inlined code, and
//! register numbers take 32 bits.

use gimli::{constants::*, leb128::write::Leb128};
use rustc_hash::FxHashMap;
use warpsmith_isa::INSTRUCTION_SIZE;

use crate::{
    Kernel, Storage,
    format::{
        RELOCATION_ADDRESS, RELOCATION_CLEAR_IF_UNUSED, RELOCATION_GENERIC_ADDRESS, RELOCATION_WORD,
    },
    image::add_string,
};

/// What the line tables of all kernels refer to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DebugInfo {
    pub files: Vec<SourceFile>,
    /// The caller of an inlined place comes before it.
    pub places: Vec<SourcePlace>,
    /// The names of the inlined functions, each ended by a zero.
    pub names: Vec<u8>,
    /// The lines of the PTX, each ended by a zero.
    pub ptx: Vec<u8>,
    /// The sections that describe types, scopes and variables.
    pub descriptions: Vec<DebugSection>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFile {
    pub path: String,
    pub timestamp: u64,
    pub size: u64,
}

/// A line of the program that the PTX was compiled from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourcePlace {
    /// An index into [`DebugInfo::files`].
    pub file: usize,
    pub line: u32,
    pub inlining: Option<Inlining>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inlining {
    /// An index into [`DebugInfo::places`].
    pub caller: usize,
    /// Where the callee's name starts in [`DebugInfo::names`].
    pub name: u32,
}

/// What the instructions from an offset on were compiled from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub offset: u32,
    pub ptx_line: u32,
    /// An index into [`DebugInfo::places`].
    pub place: Option<usize>,
}

/// How to find the caller of one function. Offsets into code count from the section's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unwinding {
    pub code: std::ops::Range<u32>,
    /// The offsets at which the frame has been opened, and at which it has been closed again.
    pub opened_at: u32,
    pub closed_at: Option<u32>,
    pub frame_size: u32,
    /// The general registers whose first values the frame holds, with their offsets in it.
    pub saved: Vec<(u8, u32)>,
    /// The register in which the return address arrives. A kernel has none.
    pub link: Option<u8>,
    /// Whether that is a whole address, in a pair, and not an offset in the section.
    pub is_link_absolute: bool,
}

/// What an address in a [`DebugSection`] counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// The code of the kernel that has this index.
    Code(usize),
    /// The variable of the cubin that has this index.
    Variable(usize),
    OwnSection,
    Section(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    pub offset: u64,
    pub kind: u32,
    pub anchor: Anchor,
    pub addend: i64,
}

impl Reference {
    /// Whether the file lists it. A loader fills in only the addresses of code and data.
    pub fn is_kept(&self, is_relocatable: bool) -> bool {
        is_relocatable
            || match self.anchor {
                Anchor::Code(_) => self.kind == RELOCATION_ADDRESS,
                Anchor::Variable(_) => true,
                Anchor::OwnSection | Anchor::Section(_) => false,
            }
    }
}

/// The bytes of a section for debuggers, and the places in it that hold addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DebugSection {
    pub name: String,
    pub bytes: Vec<u8>,
    pub(crate) references: Vec<Reference>,
}

pub(crate) const SOURCE_LINES: &str = ".debug_line";
pub(crate) const PTX_LINES: &str = ".nv_debug_line_sass";
pub(crate) const PTX_TEXT: &str = ".nv_debug_ptx_txt";

const LINE_BASE: i64 = -5;
const LINE_RANGE: i64 = 14;
/// How many operands each standard opcode has.
const OPERAND_COUNTS: [u8; 9] = [0, 1, 1, 1, 1, 0, 0, 0, 1];
/// Takes the number of the caller's row in the sequence, or zero, and the callee's name.
pub(crate) const SET_INLINING: DwLne = DwLne(0x90);

const CODE_FACTOR: u32 = 4;
const DATA_FACTOR: i64 = -4;
const GENERAL_REGISTERS: u64 = 0x0500_0000;
const STACK_POINTER: u64 = GENERAL_REGISTERS + 1;
const ZERO_REGISTER: u64 = GENERAL_REGISTERS + 255;
/// Stands for a return address that has to be computed.
const COMPUTED_REGISTER: u64 = GENERAL_REGISTERS + 256;

impl DebugInfo {
    /// The sections that tie the instructions of `code` to source lines and to lines of PTX.
    pub(crate) fn sections(&self, code: &[Kernel], is_relocatable: bool) -> Vec<DebugSection> {
        let plain = |name: &str, bytes: &[u8]| DebugSection {
            name: name.into(),
            bytes: bytes.into(),
            references: Vec::new(),
        };
        let mut sections = Vec::new();
        if !self.places.is_empty() {
            let mut table = LineTable::new(SOURCE_LINES, &self.files, !self.names.is_empty());
            for (index, kernel) in code.iter().enumerate() {
                table.add_source_lines(index, kernel, &self.places);
            }
            sections.push(table.finish());
            sections.extend((!self.names.is_empty()).then(|| plain(".debug_str", &self.names)));
        }
        let mut text = SourceFile { path: PTX_TEXT.into(), ..SourceFile::default() };
        if is_relocatable {
            // The linker keeps the text of each module under a name of its own.
            text.path += &format!(".{}", crc32fast::hash(self.ptx.as_ref()));
        }
        let files = if is_relocatable { std::slice::from_ref(&text) } else { &[] };
        let mut table = LineTable::new(PTX_LINES, files, false);
        for (index, kernel) in code.iter().enumerate() {
            table.begin(index);
            for run in kernel.lines.chunk_by(|left, right| left.ptx_line == right.ptx_line) {
                table.add_row(run[0].offset, files.len(), run[0].ptx_line);
            }
            table.end(kernel);
        }
        sections.extend([table.finish(), plain(&text.path, &self.ptx)]);
        sections.extend(self.descriptions.iter().cloned());
        sections
    }
}

impl DebugSection {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Appends the address of a place in the code of the kernel that has this index.
    pub fn code_address(&mut self, kernel: usize, offset: u32) {
        self.address(RELOCATION_ADDRESS, Anchor::Code(kernel), offset, offset);
    }

    /// Appends the address of a place in the variable that has this index.
    pub fn variable_address(&mut self, index: usize, storage: Storage, offset: u32) {
        let is_constant = matches!(storage, Storage::Constant { .. });
        let kind = if is_constant { RELOCATION_GENERIC_ADDRESS } else { RELOCATION_ADDRESS };
        self.address(kind, Anchor::Variable(index), offset, offset);
    }

    /// Appends an offset into one of the module's sections, which the linker moves.
    pub fn section_offset(&mut self, section: &'static str, offset: u32) {
        let (anchor, place) = (Anchor::Section(section), self.bytes.len() as u64);
        self.references.push(Reference {
            offset: place,
            kind: RELOCATION_WORD,
            anchor,
            addend: offset.into(),
        });
        self.bytes.extend(offset.to_le_bytes());
    }

    pub fn unsigned(&mut self, number: u64) {
        self.bytes.extend(Leb128::unsigned(number).bytes());
    }

    /// An opcode and its unsigned operands.
    fn operation(&mut self, opcode: u8, operands: &[u64]) {
        self.bytes.push(opcode);
        operands.iter().for_each(|&operand| self.unsigned(operand));
    }

    /// Eight bytes that the loader or the linker may replace.
    fn address(&mut self, kind: u32, anchor: Anchor, addend: u32, contents: u32) {
        let offset = self.bytes.len() as u64;
        self.references.push(Reference { offset, kind, anchor, addend: addend.into() });
        self.bytes.extend(u64::from(contents).to_le_bytes());
    }

    /// Fills in the field of `size` bytes at `offset` with the count of the bytes after it.
    pub fn set_length(&mut self, offset: usize, size: usize) {
        let length = (self.bytes.len() - offset - size) as u64;
        self.bytes[offset..][..size].copy_from_slice(&length.to_le_bytes()[..size]);
    }
}

/// A line number program of DWARF 2, with a sequence for each section of code.
struct LineTable {
    section: DebugSection,
    state: LineState,
}

#[derive(Default)]
struct LineState {
    offset: u32,
    file: Option<usize>,
    line: u32,
    inlining: [u64; 2],
    rows: u64,
}

impl LineTable {
    fn new(name: &str, files: &[SourceFile], has_names: bool) -> Self {
        const HEADER_LENGTH: usize = 6;
        let mut section = DebugSection::new(name);
        // Two lengths with the version between them, the size of a step, and `is_stmt`.
        section.bytes.extend([0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 1, 1]);
        section.bytes.extend([LINE_BASE as u8, LINE_RANGE as u8, 1 + OPERAND_COUNTS.len() as u8]);
        section.bytes.extend(OPERAND_COUNTS);
        let (mut folders, mut entries) = (FxHashMap::default(), Vec::new());
        for file in files {
            let path = file.path.split('\0').next().unwrap_or_default();
            let parts = path.rsplit_once('/').filter(|(folder, _)| !folder.is_empty());
            let next = folders.len() as u64 + 1;
            let folder = parts.map_or(0, |(folder, _)| {
                *folders.entry(folder).or_insert_with(|| {
                    add_string(&mut section.bytes, folder);
                    next
                })
            });
            // An empty name would end the list.
            let name = Some(parts.map_or(path, |parts| parts.1)).filter(|name| !name.is_empty());
            entries.push((name.unwrap_or("."), [folder, file.timestamp, file.size]));
        }
        section.bytes.push(0);
        for (name, numbers) in entries {
            add_string(&mut section.bytes, name);
            numbers.into_iter().for_each(|number| section.unsigned(number));
        }
        section.bytes.push(0);
        if has_names {
            // Where this module's names start, which the linker changes.
            section.bytes.extend([0; 4]);
        }
        section.set_length(HEADER_LENGTH, 4);
        Self { section, state: LineState::default() }
    }

    fn begin(&mut self, index: usize) {
        self.state = LineState { line: 1, ..LineState::default() };
        self.section.bytes.extend([0, 9, DW_LNE_set_address.0]);
        self.section.address(RELOCATION_ADDRESS, Anchor::Code(index), 0, 0);
    }

    fn add_source_lines(&mut self, index: usize, kernel: &Kernel, places: &[SourcePlace]) {
        self.begin(index);
        let (mut rows, mut current, mut chain) = (FxHashMap::default(), None, Vec::new());
        for line in &kernel.lines {
            let Some(place) = line.place.filter(|&place| current != Some(place)) else { continue };
            current = Some(place);
            // A row names the row of its caller, so callers that have none yet get one here.
            let unlisted_caller = |&place: &usize| {
                Some(places[place].inlining?.caller).filter(|caller| !rows.contains_key(caller))
            };
            chain.extend(std::iter::successors(current, unlisted_caller));
            while let Some(index) = chain.pop() {
                let place = places[index];
                self.set_inlining(
                    place
                        .inlining
                        .map_or([0; 2], |Inlining { caller, name }| [rows[&caller], name.into()]),
                );
                self.add_row(line.offset, place.file + 1, place.line);
                rows.entry(index).or_insert(self.state.rows);
            }
        }
        self.end(kernel);
    }

    fn set_inlining(&mut self, operands: [u64; 2]) {
        if std::mem::replace(&mut self.state.inlining, operands) != operands {
            let size: usize = operands.into_iter().map(|one| Leb128::unsigned(one).len()).sum();
            self.section.bytes.extend([0, 1 + size as u8]);
            self.section.operation(SET_INLINING.0, &operands);
        }
    }

    fn add_row(&mut self, offset: u32, file: usize, line: u32) {
        let Self { section, state } = self;
        if state.file.replace(file) != Some(file) {
            section.operation(DW_LNS_set_file.0, &[file as u64]);
        }
        let (bytes, lines) = (offset - state.offset, i64::from(line) - i64::from(state.line));
        (state.offset, state.line, state.rows) = (offset, line, state.rows + 1);
        let first_special = 1 + OPERAND_COUNTS.len() as i64;
        let special = first_special + lines - LINE_BASE + LINE_RANGE * i64::from(bytes);
        match u8::try_from(special) {
            Ok(opcode) if (0..LINE_RANGE).contains(&(lines - LINE_BASE)) => {
                section.bytes.push(opcode);
            }
            _ => {
                section.bytes.push(DW_LNS_advance_line.0);
                section.bytes.extend(Leb128::signed(lines).bytes());
                section.operation(DW_LNS_advance_pc.0, &[bytes.into()]);
                section.bytes.push(DW_LNS_copy.0);
            }
        }
    }

    fn end(&mut self, kernel: &Kernel) {
        let rest = kernel.code.len() as u32 * INSTRUCTION_SIZE - self.state.offset;
        self.section.operation(DW_LNS_advance_pc.0, &[rest.into()]);
        self.section.bytes.extend([0, 1, DW_LNE_end_sequence.0]);
    }

    fn finish(mut self) -> DebugSection {
        self.section.set_length(0, 4);
        self.section
    }
}

/// The contents of `.debug_frame`: a common entry and a description for each function.
pub(crate) fn describe_frames(code: &[Kernel]) -> DebugSection {
    let mut section = DebugSection::new(".debug_frame");
    for (index, kernel) in code.iter().enumerate() {
        for function in &kernel.unwinding {
            let (anchor, common) = (Anchor::Code(index), section.bytes.len() as u32);
            section.frame_entry(|section| section.describe_entry_state(function, anchor));
            section.frame_entry(|section| {
                let std::ops::Range { start, end } = function.code;
                section.address(RELOCATION_ADDRESS, Anchor::OwnSection, common, common);
                section.address(RELOCATION_ADDRESS, anchor, start, start);
                section.address(RELOCATION_CLEAR_IF_UNUSED, anchor, 0, end - start);
                section.describe_frame(function);
            });
        }
    }
    section
}

impl DebugSection {
    /// An entry in the 64-bit format.
    fn frame_entry(&mut self, write: impl FnOnce(&mut Self)) {
        self.bytes.extend(u32::MAX.to_le_bytes());
        let start = self.bytes.len();
        self.bytes.extend([0; 8]);
        write(self);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), DW_CFA_nop.0);
        self.set_length(start, 8);
    }

    fn describe_entry_state(&mut self, function: &Unwinding, anchor: Anchor) {
        const VERSION: u8 = 3;
        let link = function.link.map(|link| GENERAL_REGISTERS + u64::from(link));
        self.bytes.extend(u64::MAX.to_le_bytes());
        self.bytes.extend([VERSION, 0, CODE_FACTOR as u8]);
        self.bytes.extend(Leb128::signed(DATA_FACTOR).bytes());
        self.unsigned(match link {
            None => u32::MAX.into(),
            Some(link) if function.is_link_absolute => link,
            Some(_) => COMPUTED_REGISTER,
        });
        self.operation(DW_CFA_def_cfa.0, &[STACK_POINTER, 0]);
        let high = link.filter(|_| function.is_link_absolute).map(|link| link + 1);
        for register in [ZERO_REGISTER, STACK_POINTER].into_iter().chain(link).chain(high) {
            self.operation(DW_CFA_same_value.0, &[register]);
        }
        if let Some(link) = link.filter(|_| !function.is_link_absolute) {
            self.operation(DW_CFA_val_expression.0, &[COMPUTED_REGISTER, 0]);
            let length = self.bytes.len() - 1;
            self.bytes.push(DW_OP_addr.0);
            self.address(RELOCATION_ADDRESS, anchor, 0, 0);
            self.operation(DW_OP_bregx.0, &[link, 0]);
            self.bytes.push(DW_OP_plus.0);
            self.set_length(length, 1);
        }
    }

    fn describe_frame(&mut self, function: &Unwinding) {
        let (mut reached, size) = (function.code.start, function.frame_size);
        let mut resize_at = |section: &mut Self, offset: u32, size: u32| {
            let distance = offset - std::mem::replace(&mut reached, offset);
            section.bytes.push(DW_CFA_advance_loc4.0);
            section.bytes.extend((distance / CODE_FACTOR).to_le_bytes());
            section.operation(DW_CFA_def_cfa.0, &[STACK_POINTER, size.into()]);
        };
        resize_at(self, function.opened_at, size);
        for &(register, offset) in &function.saved {
            let depth = u64::from(size - offset) / DATA_FACTOR.unsigned_abs();
            let register = GENERAL_REGISTERS + u64::from(register);
            self.operation(DW_CFA_offset_extended.0, &[register, depth]);
        }
        // Only the return itself runs without the frame.
        if let Some(offset) = function.closed_at {
            resize_at(self, offset, 0);
            if offset + INSTRUCTION_SIZE < function.code.end {
                resize_at(self, offset + INSTRUCTION_SIZE, size);
            }
        }
    }
}
