//! Reads the line tables of a cubin, ours or ptxas's.
//!
//! gimli's line programs know neither NVIDIA's opcode for inlined code nor where an address lies,
//! and only the relocation of that address says which section a sequence is for.

use std::{fmt, rc::Rc};

use gimli::{EndianSlice, LittleEndian, Reader as _, constants::*};
use rustc_hash::FxHashMap;

use crate::{
    ReadError,
    debug::{PTX_LINES, PTX_TEXT, SET_INLINING, SOURCE_LINES},
    read::{Reader, damaged, parse},
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// What the instructions of a cubin were compiled from. It is empty without `-lineinfo` or `-g`.
#[derive(Default)]
pub struct LineTables {
    source: Table,
    ptx: Table,
    /// The lines of each module's PTX, by the name of their section.
    texts: FxHashMap<String, Vec<String>>,
}

/// The rows of each section of code, by the name of its function and in the order of the code.
type Table = FxHashMap<String, Vec<Row>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileLine {
    pub file: Rc<str>,
    pub line: u32,
}

impl fmt::Display for FileLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

/// The line of the program that an instruction stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub place: FileLine,
    /// The outermost call, if the line was inlined.
    pub inlined_at: Option<FileLine>,
}

struct Row {
    offset: u64,
    /// The end of a sequence has none.
    line: Option<SourceLine>,
}

impl LineTables {
    pub fn read(bytes: &[u8]) -> Result<Self, ReadError> {
        let elf = parse(bytes)?;
        let reader = Reader::new(bytes, &elf)?;
        let mut tables = Self::default();
        for (name, table) in [(SOURCE_LINES, &mut tables.source), (PTX_LINES, &mut tables.ptx)] {
            let section = Bytes::new(reader.contents_of(name)?, LittleEndian);
            let (anchors, mut rest) = (reader.code_addresses_in(name), section);
            while !rest.is_empty() {
                read_unit(&mut rest, section, &anchors, table)
                    .map_err(|error| damaged(format!("{name}: {error}")))?;
            }
            // The end of one sequence may be the start of the next.
            (table.values_mut())
                .for_each(|rows| rows.sort_by_key(|row| (row.offset, row.line.is_some())));
        }
        for (name, text) in reader.sections_named(PTX_TEXT) {
            let text = String::from_utf8_lossy(text);
            tables.texts.insert(name.into(), text.split('\0').map(String::from).collect());
        }
        Ok(tables)
    }

    pub fn is_empty(&self) -> bool {
        self.source.is_empty() && self.ptx.is_empty()
    }

    /// The lines of the PTX that `function` was compiled from, if the cubin has them.
    pub fn ptx_text(&self, function: &str) -> Option<&[String]> {
        let first = self.ptx.get(function)?.iter().find_map(|row| row.line.as_ref())?;
        self.texts.get(&*first.place.file).or(self.texts.get(PTX_TEXT)).map(Vec::as_slice)
    }

    /// The source of the instruction at `offset` in the section of `function`.
    pub fn source(&self, function: &str, offset: u32) -> Option<&SourceLine> {
        find(&self.source, function, offset)
    }

    /// The number of its line of PTX, and that line's text, which is empty if the cubin lacks it.
    pub fn ptx(&self, function: &str, offset: u32) -> Option<(u32, &str)> {
        let FileLine { file, line } = &find(&self.ptx, function, offset)?.place;
        let lines = self.texts.get(&**file).or(self.texts.get(PTX_TEXT));
        let text = lines.and_then(|lines| lines.get(*line as usize - 1));
        Some((*line, text.map_or("", String::as_str)))
    }
}

fn find<'t>(table: &'t Table, function: &str, offset: u32) -> Option<&'t SourceLine> {
    let rows = table.get(function)?;
    let row = rows[..rows.partition_point(|row| row.offset <= offset.into())].last()?;
    row.line.as_ref().filter(|it| it.place.line != 0)
}

struct Header<'a> {
    step: u64,
    line_base: i8,
    line_range: u8,
    /// How many operands each standard opcode has, from the first.
    operand_counts: &'a [u8],
    files: Vec<Rc<str>>,
}

impl<'a> Header<'a> {
    fn read(mut bytes: Bytes<'a>) -> gimli::Result<Self> {
        let (step, _is_statement) = (bytes.read_u8()?.into(), bytes.read_u8()?);
        let (line_base, line_range) = (bytes.read_i8()?, bytes.read_u8()?.max(1));
        let standard_count = bytes.read_u8()?.saturating_sub(1);
        let operand_counts = bytes.split(standard_count.into())?.slice();
        let name = |bytes: &mut Bytes<'a>| {
            let name = bytes.read_null_terminated_slice();
            name.map(|name| (!name.is_empty()).then(|| name.to_string_lossy()))
        };
        let (mut folders, mut files) = (Vec::new(), Vec::new());
        while let Some(folder) = name(&mut bytes)? {
            folders.push(folder);
        }
        while let Some(file) = name(&mut bytes)? {
            let folder = folders.get((bytes.read_uleb128()? as usize).wrapping_sub(1));
            let _time_and_size = (bytes.read_uleb128()?, bytes.read_uleb128()?);
            files.push(folder.map_or(file.to_string(), |it| format!("{it}/{file}")).into());
        }
        Ok(Self { step, line_base, line_range, operand_counts, files })
    }
}

/// The registers of a line program, and the rows of its current sequence.
#[derive(Default)]
struct Sequence<'a> {
    function: Option<&'a str>,
    offset: u64,
    /// These two count from zero.
    file: usize,
    line: i64,
    /// The number of the caller's row, from one.
    caller: usize,
    rows: Vec<Row>,
}

impl Sequence<'_> {
    fn advance(&mut self, header: &Header, steps: u64, lines: i64) {
        self.offset = self.offset.wrapping_add(steps.wrapping_mul(header.step));
        self.line = self.line.wrapping_add(lines);
    }

    fn add_row(&mut self, header: &Header) {
        let file = header.files.get(self.file).cloned().unwrap_or_default();
        let place = FileLine { file, line: self.line.wrapping_add(1) as u32 };
        let caller = self.rows.get(self.caller.wrapping_sub(1)).and_then(|row| row.line.as_ref());
        let inlined_at = caller.map(|it| it.inlined_at.as_ref().unwrap_or(&it.place).clone());
        self.rows.push(Row { offset: self.offset, line: Some(SourceLine { place, inlined_at }) });
    }
}

/// Runs the line program of one module. `anchors` are the relocations of the whole `section`.
#[expect(non_upper_case_globals, reason = "gimli spells the opcodes as DWARF does")]
fn read_unit<'a>(
    rest: &mut Bytes<'a>,
    section: Bytes<'a>,
    anchors: &FxHashMap<u64, (&'a str, u64)>,
    table: &mut Table,
) -> gimli::Result<()> {
    let length = rest.read_u32()?;
    let mut program = rest.split(length as usize)?;
    let (version, header_length) = (program.read_u16()?, program.read_u32()?);
    if !(2..=3).contains(&version) {
        return Err(gimli::Error::UnknownVersion(version.into()));
    }
    let header = Header::read(program.split(header_length as usize)?)?;
    let first_special = header.operand_counts.len() as u8 + 1;
    let mut sequence = Sequence::default();
    while !program.is_empty() {
        match DwLns(program.read_u8()?) {
            DwLns(opcode) if opcode >= first_special => {
                let (number, range) = (opcode - first_special, header.line_range);
                let lines = i64::from(header.line_base) + i64::from(number % range);
                sequence.advance(&header, (number / range).into(), lines);
                sequence.add_row(&header);
            }
            DwLns(0) => {
                let length = program.read_uleb128()?;
                let mut operands = program.split(length as usize)?;
                match DwLne(operands.read_u8()?) {
                    DW_LNE_set_address => {
                        let anchor = anchors.get(&(operands.offset_from(section) as u64));
                        sequence.function = anchor.map(|it| it.0);
                        sequence.offset = anchor.map_or(0, |it| it.1);
                    }
                    DW_LNE_end_sequence => {
                        let Sequence { function, offset, mut rows, .. } =
                            std::mem::take(&mut sequence);
                        rows.push(Row { offset, line: None });
                        if let Some(name) = function {
                            table.entry(name.into()).or_default().extend(rows);
                        }
                    }
                    SET_INLINING => sequence.caller = operands.read_uleb128()? as usize,
                    _ => {}
                }
            }
            DW_LNS_copy => sequence.add_row(&header),
            DW_LNS_advance_pc => sequence.advance(&header, program.read_uleb128()?, 0),
            DW_LNS_advance_line => sequence.advance(&header, 0, program.read_sleb128()?),
            DW_LNS_set_file => sequence.file = (program.read_uleb128()? as usize).wrapping_sub(1),
            DW_LNS_const_add_pc => {
                sequence.advance(&header, ((u8::MAX - first_special) / header.line_range).into(), 0)
            }
            DW_LNS_fixed_advance_pc => {
                sequence.offset = sequence.offset.wrapping_add(program.read_u16()?.into());
            }
            DwLns(other) => {
                for _ in 0..header.operand_counts[usize::from(other) - 1] {
                    program.read_uleb128()?;
                }
            }
        }
    }
    Ok(())
}
