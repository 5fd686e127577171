//! Reads the DWARF of a module, with the symbols that its sections refer to.
#![expect(non_upper_case_globals, reason = "gimli spells its constants as DWARF does")]

use std::{error::Error, ops::Range};

use gimli::{AttributeValue, EndianSlice, LittleEndian, Reader as _, constants::*};
use rustc_hash::FxHashMap;

use super::{
    ABBREVIATIONS, Dwarf, Entry, Expression, INFO, LOCATIONS, Label, Operation, RANGES, Unit, Value,
};
use crate::ptx::{self, SectionReference, Statement};

/// NVIDIA's class of address for local memory.
const LOCAL_CLASS: u8 = 6;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Outcome<T> = Result<T, Box<dyn Error>>;

/// All the pieces of one section.
#[derive(Default)]
struct Section<'m> {
    /// With the offsets into sections filled in.
    bytes: Vec<u8>,
    /// The other references, by their offsets.
    symbols: FxHashMap<usize, SectionReference<'m>>,
}

struct Reader<'a, 'm> {
    sections: &'a FxHashMap<&'m str, Section<'m>>,
    labels: FxHashMap<&'m str, Label>,
    encoding: gimli::Encoding,
}

pub fn read<'m>(module: &'m ptx::Module) -> Outcome<Dwarf<'m>> {
    let sections = sections(module);
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 2 };
    let reader = Reader { sections: &sections, labels: labels(module), encoding };
    let abbreviations = gimli::DebugAbbrev::from(reader.bytes(ABBREVIATIONS, 0)?);
    let (mut headers, mut units) = (gimli::DebugInfo::from(reader.bytes(INFO, 0)?).units(), vec![]);
    while let Some(header) = headers.next()? {
        let version = header.version();
        if version > 3 || (gimli::Encoding { version, ..encoding }) != header.encoding() {
            return Err("only DWARF 2 and 3 with 64-bit addresses can be read".into());
        }
        let entries = reader.entries(&header, &header.abbreviations(&abbreviations)?)?;
        units.push(Unit { version, entries });
    }
    Ok(Dwarf { units })
}

fn sections<'m>(module: &'m ptx::Module) -> FxHashMap<&'m str, Section<'m>> {
    let (mut sections, mut offsets) = (FxHashMap::<_, Section>::default(), FxHashMap::default());
    for piece in &module.sections {
        let section = sections.entry(piece.name).or_default();
        let start = section.bytes.len();
        offsets.insert(piece.name, 0);
        offsets.extend(piece.labels.iter().map(|&(label, offset)| (label, start + offset)));
        section.symbols.extend(piece.references.iter().map(|it| (start + it.offset, *it)));
        section.bytes.extend(&piece.bytes);
    }
    for Section { bytes, symbols } in sections.values_mut() {
        symbols.retain(|&place, &mut SectionReference { size, name, minus, addend, .. }| {
            let subtracted = minus.map_or(Some(&0), |label| offsets.get(label));
            let Some((&offset, &subtracted)) = offsets.get(name).zip(subtracted) else {
                return true;
            };
            let value = (offset as i64 - subtracted as i64).wrapping_add(addend);
            bytes[place..][..size.into()].copy_from_slice(&value.to_le_bytes()[..size.into()]);
            false
        });
    }
    sections
}

fn labels<'m>(module: &'m ptx::Module) -> FxHashMap<&'m str, Label> {
    let mut labels = FxHashMap::default();
    for (function, body) in
        module.functions.iter().filter_map(|it| Some((it.0, it.1.body.as_ref()?)))
    {
        let first = body.statements.iter().position(|it| matches!(it, Statement::Instruction(_)));
        let mut next = u32::MAX;
        for (index, statement) in body.statements.iter().enumerate().rev() {
            match statement {
                Statement::Instruction(_) if first == Some(index) => next = 0,
                Statement::Instruction(instruction) => next = instruction.span.start,
                &Statement::Label(label) => {
                    labels.insert(body.labels[label], Label { function, position: next });
                }
                Statement::Pragma(_) => {}
            }
        }
    }
    labels
}

/// Makes a variable that lies in registers, and in no other memory, one in local memory.
fn move_to_frame(attributes: &mut Vec<(DwAt, Value)>) {
    let mut expressions = match attributes.iter_mut().find(|it| it.0 == DW_AT_location) {
        Some((_, Value::Expression(expression))) => vec![expression],
        Some((_, Value::Locations(list))) => list.iter_mut().map(|it| &mut it.1).collect(),
        _ => return,
    };
    let is_plain = |it: &Operation| matches!(it, Operation::Plain(_));
    let is_register = |it: &&mut Expression| matches!(&it.operations[..], [Operation::Plain(bytes)] if bytes[0] == DW_OP_regx.0);
    // Constants stay as they are.
    expressions.retain(|it| !it.registers.is_empty() || !it.operations.iter().all(is_plain));
    if !expressions.is_empty() && expressions.iter().all(is_register) {
        expressions.into_iter().for_each(|it| it.operations = vec![Operation::Home]);
        attributes.retain(|it| it.0 != DW_AT_address_class);
        attributes.push((DW_AT_address_class, Value::Plain(DW_FORM_data1, vec![LOCAL_CLASS])));
    }
}

impl<'a, 'm> Reader<'a, 'm> {
    /// A section from `offset` on.
    fn bytes(&self, section: &str, offset: u64) -> Outcome<Bytes<'a>> {
        let bytes = self.sections.get(section).and_then(|it| it.bytes.get(offset as usize..));
        let bytes = bytes.ok_or_else(|| format!("{section} is missing or cut short"))?;
        Ok(Bytes::new(bytes, LittleEndian))
    }

    /// What the section refers to at the start of `bytes`, which are a part of it.
    fn symbol(&self, section: &str, bytes: Bytes) -> Option<SectionReference<'m>> {
        let Section { bytes: whole, symbols } = &self.sections[section];
        symbols.get(&bytes.offset_from(Bytes::new(whole, LittleEndian))).copied()
    }

    fn label(&self, symbol: SectionReference) -> Outcome<Label> {
        let label =
            self.labels.get(symbol.name).filter(|_| symbol.minus.is_none() && symbol.addend == 0);
        Ok(*label
            .ok_or_else(|| format!("'{}' is used as a plain label, and is none", symbol.name))?)
    }

    fn entries(
        &self,
        header: &gimli::UnitHeader<Bytes<'a>>,
        abbreviations: &gimli::Abbreviations,
    ) -> Outcome<Vec<Entry<'m>>> {
        let mut raw = header.entries_raw(abbreviations, None)?;
        let (mut entries, mut open) = (Vec::<Entry>::new(), Vec::<usize>::new());
        let start = header.offset().0;
        while !raw.is_empty() {
            let (offset, abbreviation) = (start + raw.next_offset().0, raw.read_abbreviation()?);
            let mut attributes = Vec::new();
            for &specification in abbreviation.iter().flat_map(|it| it.attributes()) {
                let (from, attribute) = (raw.next_offset(), raw.read_attribute(specification)?);
                let bytes = header.range(from..raw.next_offset())?;
                let value = self.value(
                    specification,
                    &attribute,
                    bytes,
                    start..start + header.length_including_self(),
                )?;
                attributes.extend(value.map(|value| (attribute.name(), value)));
            }
            move_to_frame(&mut attributes);
            let tag = abbreviation.map(|it| it.tag());
            let own = attributes.iter().find_map(|attribute| match *attribute {
                (DW_AT_low_pc, Value::Label(it)) if tag == Some(DW_TAG_subprogram) => {
                    Some(it.function)
                }
                _ => None,
            });
            let function = own.or(open.last().and_then(|&parent| entries[parent].function));
            let (has_children, end) =
                (abbreviation.is_some_and(|it| it.has_children()), entries.len() + 1);
            let is_function = own.is_some();
            entries.push(Entry {
                offset,
                tag,
                has_children,
                end,
                function,
                is_function,
                attributes,
            });
            if has_children {
                open.push(end - 1);
            } else if let Some(parent) = open.pop_if(|_| tag.is_none()) {
                entries[parent].end = end;
            }
        }
        open.into_iter().for_each(|unclosed| entries[unclosed].end = entries.len());
        Ok(entries)
    }

    /// There is none for what would point to the wrong place afterwards, and is not needed.
    fn value(
        &self,
        specification: gimli::AttributeSpecification,
        attribute: &gimli::Attribute<Bytes<'a>>,
        bytes: Bytes<'a>,
        unit: Range<usize>,
    ) -> Outcome<Option<Value<'m>>> {
        use AttributeValue::*;
        let symbol = self.symbol(INFO, bytes);
        Ok(Some(match (attribute.name(), attribute.value(), symbol) {
            (DW_AT_sibling | DW_AT_macro_info, ..) => return Ok(None),
            (DW_AT_stmt_list, ..) => Value::LineTable,
            (_, Addr(_), Some(symbol)) => Value::Label(self.label(symbol)?),
            (name, _, Some(symbol)) => {
                return Err(format!("{name} refers to '{}'", symbol.name).into());
            }
            (_, UnitRef(offset), _) => Value::Entry(unit.start.saturating_add(offset.0)),
            (_, DebugInfoRef(offset), _) if unit.contains(&offset.0) => Value::Entry(offset.0),
            (_, DebugInfoRef(_), _) => return Err("an entry refers to another unit".into()),
            (_, DebugStrRef(offset), _) => Value::Name(offset.0 as u32),
            (DW_AT_location | DW_AT_frame_base, Exprloc(it), _) => {
                Value::Expression(self.expression(INFO, it.0)?)
            }
            (DW_AT_location | DW_AT_frame_base, ..) if specification.form() == DW_FORM_data4 => {
                Value::Locations(self.list(
                    LOCATIONS,
                    bytes.clone().read_u32()?.into(),
                    |rest| {
                        let length = rest.read_u16()?;
                        self.expression(LOCATIONS, rest.split(length.into())?)
                    },
                )?)
            }
            (DW_AT_ranges, ..) if specification.form() == DW_FORM_data4 => {
                let list = self.list(RANGES, bytes.clone().read_u32()?.into(), |_| Ok(()))?;
                Value::Ranges(list.into_iter().map(|it| it.0).collect())
            }
            _ => Value::Plain(specification.form(), bytes.to_vec()),
        }))
    }

    /// A list of ranges of code, each followed by what `item` reads.
    fn list<T>(
        &self,
        section: &str,
        offset: u64,
        item: impl Fn(&mut Bytes<'a>) -> Outcome<T>,
    ) -> Outcome<Vec<(Range<Label>, T)>> {
        let (mut rest, mut list) = (self.bytes(section, offset)?, Vec::new());
        loop {
            let bounds = [rest.split(8)?, rest.split(8)?];
            match bounds.map(|bound| self.symbol(section, bound)) {
                [None, None] => return Ok(list),
                [Some(start), Some(end)] => {
                    list.push((self.label(start)?..self.label(end)?, item(&mut rest)?))
                }
                _ => return Err(format!("a range in {section} lacks a label").into()),
            }
        }
    }

    fn expression(&self, section: &str, mut rest: Bytes<'a>) -> Outcome<Expression<'m>> {
        let mut expression = Expression::default();
        while !rest.is_empty() {
            let mut start = rest;
            match DwOp(rest.read_u8()?) {
                DW_OP_addr if let Some(symbol) = self.symbol(section, rest) => {
                    rest.skip(8)?;
                    expression.operations.push(Operation::Address(symbol.name, symbol.addend));
                    continue;
                }
                // The number spells the register's name, and is too large for gimli.
                opcode @ (DW_OP_regx | DW_OP_bregx) => {
                    let letters = rest.read_uleb128()?.to_be_bytes();
                    let name = String::from_utf8_lossy(&letters);
                    expression.registers.push(name.trim_start_matches('\0').into());
                    if opcode == DW_OP_bregx {
                        rest.read_sleb128()?;
                    }
                }
                _ => {
                    rest = start;
                    gimli::Operation::parse(&mut rest, self.encoding)?;
                }
            }
            expression
                .operations
                .push(Operation::Plain(start.split(rest.offset_from(start))?.to_vec()));
        }
        Ok(expression)
    }
}
