//! The debugging information of a cubin, as it is once the module has been loaded.

use std::{collections::BTreeMap, ops::Range};

use gimli::{AttributeValue, EndianSlice, LittleEndian, Reader, constants::*};
use goblin::elf::Elf;
use warpsmith_cubin::{Cubin, Kernel, LineTables};
use warpsmith_emulator::Stop;
use warpsmith_isa::{INSTRUCTION_SIZE, Opcode};

pub type Bytes = EndianSlice<'static, LittleEndian>;

/// Where the code of the kernels that are not launched is taken to lie.
const ELSEWHERE: u64 = 1 << 40;

pub struct Entry {
    pub tag: DwTag,
    pub parent: Option<usize>,
    attributes: Vec<gimli::Attribute<Bytes>>,
    /// Where its unit starts.
    unit: usize,
}

pub struct Symbols {
    /// By their offsets.
    pub entries: BTreeMap<usize, Entry>,
    sections: BTreeMap<String, Bytes>,
    code: Vec<(u64, Kernel)>,
    lines: LineTables,
}

impl Symbols {
    pub fn read(bytes: &[u8], stop: &Stop) -> Self {
        let mut kernels = Cubin::read(bytes).unwrap().kernels;
        kernels.retain(|kernel| kernel.name == "k" || kernel.is_function);
        kernels.sort_by_key(|kernel| kernel.is_function);
        let code = Vec::from_iter(kernels.into_iter().scan(0, |end, kernel| {
            let next = *end + kernel.code.len() as u64 * u64::from(INSTRUCTION_SIZE);
            Some((std::mem::replace(end, next), kernel))
        }));
        let sections = relocated_sections(bytes, |name, symbol| match symbol.is_function() {
            true => code.iter().find(|it| it.1.name == name).map_or(ELSEWHERE, |it| it.0),
            false => stop.variable(name).unwrap_or(symbol.st_value),
        });
        let mut entries = BTreeMap::new();
        let mut units = gimli::DebugInfo::from(sections[".debug_info"]).units();
        while let Some(header) = units.next().unwrap() {
            let abbreviations = header.abbreviations(&sections[".debug_abbrev"].into()).unwrap();
            let (mut cursor, mut path, unit) =
                (header.entries(&abbreviations), vec![], header.offset().0);
            while let Some(entry) = cursor.next_dfs().unwrap() {
                path.truncate(entry.depth() as usize);
                let (tag, parent, attributes) =
                    (entry.tag(), path.last().copied(), entry.attrs().into());
                path.push(unit + entry.offset().0);
                entries.insert(unit + entry.offset().0, Entry { tag, parent, attributes, unit });
            }
        }
        Self { entries, sections, code, lines: LineTables::read(bytes).unwrap() }
    }

    fn section_at(&self, pc: u64) -> (&Kernel, u32) {
        let (start, kernel) = self.code.iter().rfind(|it| it.0 <= pc).unwrap();
        (kernel, (pc - start) as u32)
    }

    pub fn opcode(&self, pc: u64) -> Opcode {
        let (kernel, offset) = self.section_at(pc);
        kernel
            .generation
            .decode(kernel.code[(offset / INSTRUCTION_SIZE) as usize], offset)
            .unwrap()
            .opcode
    }

    /// Whether it is the first instruction of the line, on which gdb puts a breakpoint.
    pub fn starts_line(&self, pc: u64, file: &str, line: u32) -> bool {
        let (kernel, offset) = self.section_at(pc);
        let is_on_line = |offset| {
            let source = self.lines.source(&kernel.name, offset);
            source.is_some_and(|it| it.place.line == line && it.place.file.ends_with(file))
        };
        is_on_line(offset) && !(0..offset).step_by(INSTRUCTION_SIZE as usize).any(is_on_line)
    }

    /// An entry's attribute, or that of the entry which it is an instance of.
    pub fn attribute(&self, entry: usize, name: DwAt) -> Option<AttributeValue<Bytes>> {
        let own = |name| self.entries[&entry].attributes.iter().find(|it| it.name() == name);
        own(name).map(gimli::Attribute::raw_value).or_else(|| {
            own(DW_AT_abstract_origin)
                .or(own(DW_AT_specification))
                .and_then(|origin| self.attribute(self.follow(entry, origin.raw_value()), name))
        })
    }

    pub fn follow(&self, entry: usize, reference: AttributeValue<Bytes>) -> usize {
        let AttributeValue::UnitRef(offset) = reference else { panic!("{reference:?}") };
        self.entries[&entry].unit + offset.0
    }

    pub fn name(&self, entry: usize, attribute: DwAt) -> Option<&'static str> {
        let names = self.sections.get(".debug_str").copied().unwrap_or_default();
        self.attribute(entry, attribute)?.string_value(&names.into())?.to_string().ok()
    }

    /// Whether the entry is a scope with the instruction in it.
    pub fn covers(&self, entry: usize, pc: u64) -> bool {
        match [DW_AT_low_pc, DW_AT_high_pc, DW_AT_ranges].map(|it| self.attribute(entry, it)) {
            [Some(AttributeValue::Addr(low)), Some(AttributeValue::Addr(high)), _] => {
                (low..high).contains(&pc)
            }
            [.., Some(list)] => self.list(".debug_ranges", list).any(|it| it.0.contains(&pc)),
            _ => false,
        }
    }

    /// The ranges of a list, each with its expression if it is one of locations.
    pub fn list(
        &self,
        section: &str,
        offset: AttributeValue<Bytes>,
    ) -> impl Iterator<Item = (Range<u64>, Bytes)> {
        let offset = offset.offset_value().or(offset.udata_value().map(|it| it as usize)).unwrap();
        let mut rest = self.sections[section].range_from(offset..);
        std::iter::from_fn(move || {
            let range =
                Some(rest.read_u64().ok()?..rest.read_u64().ok()?).filter(|it| *it != (0..0))?;
            let length = if section == ".debug_loc" { rest.read_u16().ok()? } else { 0 };
            Some((range, rest.split(length.into()).ok()?))
        })
    }

    /// The words of a function's PTX registers, with their offsets from the stack pointer.
    pub fn homes(&self, function: &str) -> Vec<(&'static str, u64)> {
        let (mut rest, mut homes) = (self.sections[".nv_debug_info_reg_sass"], Vec::new());
        let text =
            |rest: &mut Bytes| rest.read_null_terminated_slice().unwrap().to_string().unwrap();
        while !rest.is_empty() {
            let owner = text(&mut rest);
            for _ in 0..rest.read_u32().unwrap() {
                let (_word, register) = (rest.read_u32().unwrap(), text(&mut rest));
                let [place, _start, _end] = [(); 3].map(|()| rest.read_u32().unwrap());
                assert!(register.starts_with('%') && place >> 16 == 0x701);
                homes.extend((owner == function).then_some((register, u64::from(place & 0xffff))));
            }
        }
        homes
    }
}

fn relocated_sections(
    bytes: &[u8],
    address_of: impl Fn(&str, goblin::elf::Sym) -> u64,
) -> BTreeMap<String, Bytes> {
    let (elf, mut sections) = (Elf::parse(bytes).unwrap(), BTreeMap::new());
    for (index, header) in elf.section_headers.iter().enumerate() {
        let name = &elf.shdr_strtab[header.sh_name];
        let Some(range) = header.file_range().filter(|_| name.contains("debug_")) else { continue };
        let mut contents = bytes[range].to_vec();
        let tables =
            elf.shdr_relocs.iter().filter(|it| elf.section_headers[it.0].sh_info as usize == index);
        for relocation in tables.flat_map(|it| it.1.iter()).filter(|it| [2, 4].contains(&it.r_type))
        {
            let symbol = elf.syms.get(relocation.r_sym).unwrap();
            let field = contents[relocation.r_offset as usize..].first_chunk_mut().unwrap();
            let addend = relocation.r_addend.unwrap_or(i64::from_le_bytes(*field));
            *field = address_of(&elf.strtab[symbol.st_name], symbol)
                .wrapping_add_signed(addend)
                .to_le_bytes();
        }
        sections.insert(name.into(), Bytes::new(contents.leak(), LittleEndian));
    }
    sections
}
