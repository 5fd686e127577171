//! Writes the entries of a module with the addresses of the compiled program.
//!
//! A function gets an entry for each of its copies. An attribute whose place does not exist is left
//! out, so that a debugger says "optimized out" and shows no wrong value.

use std::ops::Range;

use gimli::{constants::*, leb128::write::Leb128};
use rustc_hash::FxHashMap;
use warpsmith_cubin::{DebugInfo, DebugSection};

use super::{
    ABBREVIATIONS, Dwarf, Entry, Expression, INFO, LINES, LOCATIONS, Label, NAMES, Operation,
    RANGES, Unit, Value,
    program::{Address, Program, Site},
};

const ADDRESS_BYTES: usize = 8;

type Abbreviation = (DwTag, bool, Vec<(DwAt, DwForm)>);

/// An attribute's value in the compiled program.
enum Placed<'a> {
    Plain(DwForm, &'a [u8]),
    Entry(usize),
    Code(usize, u32),
    Offset(DwForm, &'static str, u32),
    Expression(Vec<Piece<'a>>),
}

#[derive(Clone, Copy, PartialEq)]
enum Piece<'a> {
    Plain(&'a [u8]),
    Address(Address, i64),
}

/// Offsets into the section that has this index.
type Code = (usize, Range<u32>);

struct Writer<'a> {
    program: &'a Program<'a>,
    tables: &'a DebugInfo,
    info: DebugSection,
    abbreviations: DebugSection,
    locations: DebugSection,
    ranges: DebugSection,
    codes: FxHashMap<Abbreviation, u64>,
    /// The new offset of each entry of the unit, by its old one.
    offsets: FxHashMap<usize, usize>,
    /// The places that name an entry, with its old offset.
    references: Vec<(usize, usize)>,
}

impl Dwarf<'_> {
    /// `tables` has the lines and the names that the entries refer to.
    pub fn write(&self, program: &Program, tables: &DebugInfo) -> Vec<DebugSection> {
        let [info, abbreviations, locations, ranges] =
            [INFO, ABBREVIATIONS, LOCATIONS, RANGES].map(DebugSection::new);
        let (codes, offsets, references) = Default::default();
        let mut writer = Writer {
            program,
            tables,
            info,
            abbreviations,
            locations,
            ranges,
            codes,
            offsets,
            references,
        };
        self.units.iter().for_each(|unit| writer.unit(unit));
        writer.abbreviations.bytes.push(0);
        let Writer { info, abbreviations, locations, ranges, .. } = writer;
        let sections =
            program.register_map().into_iter().chain([abbreviations, locations, ranges, info]);
        sections.filter(|section| !section.bytes.is_empty()).collect()
    }
}

impl<'a> Writer<'a> {
    fn unit(&mut self, Unit { version, entries }: &'a Unit) {
        let start = self.info.bytes.len();
        self.info.bytes.extend([0; 4].into_iter().chain(version.to_le_bytes()));
        self.info.section_offset(ABBREVIATIONS, 0);
        self.info.bytes.push(ADDRESS_BYTES as u8);
        for (index, entry) in entries.iter().enumerate() {
            let sites = entry.function.map_or(&[][..], |function| self.program.sites(function));
            for &site in sites.iter().skip(1).filter(|_| entry.is_function) {
                self.further_copy(entries, index, site);
            }
            self.offsets.insert(entry.offset, self.info.bytes.len() - start);
            self.entry(entry, sites.first().copied());
        }
        for (place, entry) in self.references.drain(..) {
            // The unit's own entry stands in for one that it lacks.
            let offset = self.offsets.get(&entry).unwrap_or(&self.offsets[&entries[0].offset]);
            self.info.bytes[place..][..4].copy_from_slice(&(*offset as u32).to_le_bytes());
        }
        self.offsets.clear();
        self.info.set_length(start, 4);
    }

    /// Leaves out the functions within it, which get copies of their own.
    fn further_copy(&mut self, entries: &'a [Entry], first: usize, site: Site) {
        let mut index = first;
        while index < entries[first].end {
            if entries[index].is_function && index != first {
                index = entries[index].end;
            } else {
                self.entry(&entries[index], Some(site));
                index += 1;
            }
        }
    }

    fn entry(&mut self, entry: &'a Entry, site: Option<Site>) {
        let Some(tag) = entry.tag else { return self.info.bytes.push(0) };
        let placed =
            entry.attributes.iter().filter_map(|(name, it)| Some((*name, self.place(it, site)?)));
        let attributes = Vec::from_iter(placed);
        let forms = attributes.iter().map(|(name, value)| (*name, value.form())).collect();
        let code = self.abbreviate((tag, entry.has_children, forms));
        self.info.unsigned(code);
        for (_, value) in &attributes {
            match *value {
                Placed::Plain(_, bytes) => self.info.bytes.extend(bytes),
                Placed::Entry(offset) => {
                    self.references.push((self.info.bytes.len(), offset));
                    self.info.bytes.extend([0; 4]);
                }
                Placed::Code(section, offset) => self.info.code_address(section, offset),
                Placed::Offset(_, section, offset) => self.info.section_offset(section, offset),
                Placed::Expression(ref pieces) => {
                    let length_bytes = if value.form() == DW_FORM_block1 { 1 } else { 4 };
                    write_expression(&mut self.info, pieces, length_bytes);
                }
            }
        }
    }

    fn abbreviate(&mut self, abbreviation: Abbreviation) -> u64 {
        let next = self.codes.len() as u64 + 1;
        *self.codes.entry(abbreviation).or_insert_with_key(|(tag, has_children, forms)| {
            let pairs = forms.iter().flat_map(|(name, form)| [name.0, form.0]);
            let numbers = [tag.0, (*has_children).into()].into_iter().chain(pairs).chain([0, 0]);
            self.abbreviations.unsigned(next);
            numbers.for_each(|number| self.abbreviations.unsigned(number.into()));
            next
        })
    }

    fn place(&mut self, value: &'a Value, site: Option<Site>) -> Option<Placed<'a>> {
        let code = |range: &Range<Label>| {
            let offsets = site?.offset(range.start)?..site?.offset(range.end)?;
            (!offsets.is_empty()).then_some((site?.section, offsets))
        };
        match value {
            Value::Plain(form, bytes) => Some(Placed::Plain(*form, bytes)),
            &Value::Entry(offset) => Some(Placed::Entry(offset)),
            &Value::Label(label) => Some(Placed::Code(site?.section, site?.offset(label)?)),
            // Both sections come with the line tables.
            Value::Name(_) | Value::LineTable if self.tables.places.is_empty() => None,
            &Value::Name(offset) => ((offset as usize) < self.tables.names.len())
                .then_some(Placed::Offset(DW_FORM_strp, NAMES, offset)),
            Value::LineTable => Some(Placed::Offset(DW_FORM_data4, LINES, 0)),
            Value::Expression(expression) => {
                match self.pieces(expression, site, site.map(|it| it.section)) {
                    None if site.is_none() => self.place_by_kernel(expression),
                    pieces => pieces.map(Placed::Expression),
                }
            }
            Value::Locations(list) => {
                let parts = list.iter().filter_map(|(range, expression)| {
                    let (section, offsets) = code(range)?;
                    let pieces = self.pieces(expression, site, Some(section))?;
                    let parts = site?.parts_with(&expression.registers, offsets).into_iter();
                    Some(parts.map(move |part| ((section, part), pieces.clone())))
                });
                self.location_list(parts.flatten().collect())
            }
            Value::Ranges(list) => {
                let (list, offset) =
                    (Vec::from_iter(list.iter().filter_map(code)), self.ranges.bytes.len());
                list.first()?;
                list.iter().for_each(|code| write_range(&mut self.ranges, code));
                self.ranges.bytes.extend([0; 2 * ADDRESS_BYTES]);
                Some(Placed::Offset(DW_FORM_data4, RANGES, offset as u32))
            }
        }
    }

    /// A shared variable of the module has its own address in each kernel that uses it.
    fn place_by_kernel(&mut self, expression: &'a Expression) -> Option<Placed<'a>> {
        let sections = self.program.section_sizes().enumerate();
        let mut list = Vec::from_iter(sections.filter_map(|(section, size)| {
            Some(((section, 0..size), self.pieces(expression, None, Some(section))?))
        }));
        match list.iter().all(|it| it.1 == list[0].1) {
            true => list.pop().map(|it| Placed::Expression(it.1)),
            false => self.location_list(list),
        }
    }

    fn location_list(&mut self, list: Vec<(Code, Vec<Piece>)>) -> Option<Placed<'a>> {
        let offset = list.first().map(|_| self.locations.bytes.len() as u32)?;
        for (code, pieces) in &list {
            write_range(&mut self.locations, code);
            write_expression(&mut self.locations, pieces, 2);
        }
        self.locations.bytes.extend([0; 2 * ADDRESS_BYTES]);
        Some(Placed::Offset(DW_FORM_data4, LOCATIONS, offset))
    }

    fn pieces(
        &self,
        expression: &'a Expression,
        site: Option<Site>,
        section: Option<usize>,
    ) -> Option<Vec<Piece<'a>>> {
        let piece = |operation: &'a Operation| match operation {
            Operation::Plain(bytes) => Some(Piece::Plain(bytes)),
            Operation::Home => Some(Piece::Address(site?.home(&expression.registers[0])?, 0)),
            Operation::Address(name, addend) => {
                Some(Piece::Address(self.program.address(name, site, section)?, *addend))
            }
        };
        expression.operations.iter().map(piece).collect()
    }
}

impl Placed<'_> {
    fn form(&self) -> DwForm {
        let size = |piece: &Piece| match piece {
            Piece::Plain(bytes) => bytes.len(),
            Piece::Address(..) => 1 + ADDRESS_BYTES,
        };
        match self {
            Self::Plain(form, _) | Self::Offset(form, ..) => *form,
            Self::Entry(_) => DW_FORM_ref4,
            Self::Code(..) => DW_FORM_addr,
            Self::Expression(pieces)
                if pieces.iter().map(size).sum::<usize>() <= u8::MAX.into() =>
            {
                DW_FORM_block1
            }
            Self::Expression(_) => DW_FORM_block4,
        }
    }
}

fn write_range(section: &mut DebugSection, (kernel, offsets): &Code) {
    section.code_address(*kernel, offsets.start);
    section.code_address(*kernel, offsets.end);
}

fn write_expression(section: &mut DebugSection, pieces: &[Piece], length_bytes: usize) {
    let start = section.bytes.len();
    section.bytes.resize(start + length_bytes, 0);
    for &piece in pieces {
        match piece {
            Piece::Plain(bytes) => section.bytes.extend(bytes),
            Piece::Address(Address::InFrame(offset), addend) => {
                // It keeps the size of an address, so that branches within the expression hold.
                let end = section.bytes.len() + 1 + ADDRESS_BYTES;
                section.bytes.push(DW_OP_fbreg.0);
                section.bytes.extend(Leb128::signed(offset + i64::from(addend as i32)).bytes());
                section.bytes.resize(end, DW_OP_nop.0);
            }
            Piece::Address(Address::Fixed(address), addend) => {
                section.bytes.push(DW_OP_addr.0);
                section.bytes.extend(addend.wrapping_add(address.into()).to_le_bytes());
            }
            Piece::Address(Address::Linked(index, storage, offset), addend) => {
                section.bytes.push(DW_OP_addr.0);
                section.variable_address(index, storage, offset.wrapping_add(addend as u32));
            }
        }
    }
    section.set_length(start, length_bytes);
}
