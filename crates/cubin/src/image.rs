//! An ELF file in memory, and its layout as bytes: header, sections, section table, segments.

use object::{
    LittleEndian, elf,
    write::elf::{Encoder, FileHeader, FileHeaderLayout, ProgramHeader, Rel, SectionHeader, Sym},
};

use crate::{conventions::Conventions, format::RELOCATION_CLEAR_IF_UNUSED};

/// A place in the section table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SectionIndex(pub u32);

/// A place in the symbol table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SymbolIndex(pub u32);

/// The tables of one section's relocations: without addends, and with them.
#[derive(Clone, Copy)]
pub struct RelocationTables([Option<SectionIndex>; 2]);

const SECTION_NAMES: SectionIndex = SectionIndex(1);
const SYMBOL_NAMES: SectionIndex = SectionIndex(2);
pub const SYMBOLS: SectionIndex = SectionIndex(3);

/// The loadable parts of the file. Each is a run of neighbouring sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Constants,
    Code,
    Data,
    Parameters,
}

#[derive(Default)]
pub struct Section {
    /// The offset is filled in by the layout, and so is the size of a section with contents.
    pub header: SectionHeader,
    pub contents: Vec<u8>,
    pub segment: Option<Segment>,
    /// The type that the file gives it, if not the one that says whether it has contents.
    pub written_type: Option<u32>,
}

/// What a symbol says, apart from its name.
#[derive(Clone, Copy, Default)]
pub struct Definition {
    pub bind: elf::SymbolBind,
    pub kind: elf::SymbolType,
    pub other: u8,
    pub section: Option<SectionIndex>,
    /// Whether the linker allocates it, and `value` is its alignment.
    pub is_common: bool,
    pub value: u64,
    pub size: u64,
}

pub struct Image {
    encoder: Encoder<LittleEndian>,
    sections: Vec<Section>,
    names: Vec<String>,
    /// For each symbol, its section's index if that is too large for the symbol table, else 0.
    extended_indices: Vec<u32>,
    /// How many symbols are local, with the null one, and how many are not.
    symbol_counts: [u32; 2],
    /// Where the global symbols start, if the local ones come first.
    first_global: Option<u32>,
    conventions: &'static Conventions,
}

impl Image {
    pub fn new(conventions: &'static Conventions) -> Self {
        let mut image = Self {
            encoder: Encoder::new(LittleEndian, true, elf::EM_CUDA),
            sections: vec![Section::default()],
            names: vec![String::new()],
            extended_indices: vec![0],
            symbol_counts: [1, 0],
            first_global: None,
            conventions,
        };
        for name in [".shstrtab", ".strtab"] {
            let index = image.add_section(name, elf::SHT_STRTAB, 0, 1);
            image[index].contents.push(0);
        }
        let encoder = image.encoder;
        image.add_section(".symtab", elf::SHT_SYMTAB, 0, 8);
        image[SYMBOLS].header.sh_link = SYMBOL_NAMES.0;
        image[SYMBOLS].header.sh_entsize = encoder.sym_size();
        encoder.null_symbol(&mut image[SYMBOLS].contents);
        image
    }

    /// An empty image for the same symbols as `attempt` has, with the local ones first.
    pub fn sorted_like(attempt: &Self) -> Self {
        Self { first_global: Some(attempt.symbol_counts[0]), ..Self::new(attempt.conventions) }
    }

    pub fn add_section(
        &mut self,
        name: impl Into<String>,
        kind: elf::SectionType,
        flags: u64,
        alignment: u32,
    ) -> SectionIndex {
        let header = SectionHeader {
            sh_type: kind,
            sh_flags: elf::SectionFlags(flags),
            sh_addralign: alignment.max(1).into(),
            ..SectionHeader::default()
        };
        self.sections.push(Section { header, ..Section::default() });
        self.names.push(name.into());
        SectionIndex(self.sections.len() as u32 - 1)
    }

    /// Adds text to the names of the symbols, and gives its offset.
    pub fn add_name(&mut self, name: &str) -> u32 {
        add_string(&mut self[SYMBOL_NAMES].contents, name)
    }

    pub fn add_symbol(&mut self, name: &str, definition: Definition) -> SymbolIndex {
        let symbol = Sym {
            section: definition.section.map(|index| index.0),
            st_name: self.add_name(name),
            st_info: elf::SymbolInfo::new(definition.bind, definition.kind),
            st_other: elf::SymbolOther(definition.other),
            st_shndx: if definition.is_common { elf::SHN_COMMON } else { elf::SHN_UNDEF },
            st_value: definition.value,
            st_size: definition.size,
        };
        let [locals, globals] = self.symbol_counts;
        let is_global = definition.bind != elf::STB_LOCAL;
        self.symbol_counts[usize::from(is_global)] += 1;
        let index = match self.first_global {
            None => locals + globals,
            Some(first) if is_global => first + globals,
            Some(_) => locals,
        } as usize;
        let (encoder, count) = (self.encoder, self.extended_indices.len().max(index + 1));
        let (size, table) = (encoder.sym_size() as usize, &mut self[SYMBOLS].contents);
        table.resize(count * size, 0);
        let extended = encoder.symbol(&mut &mut table[index * size..], &symbol);
        self.extended_indices.resize(count, 0);
        self.extended_indices[index] = extended.unwrap_or(0);
        SymbolIndex(index as u32)
    }

    pub fn add_section_symbol(&mut self, section: SectionIndex) -> SymbolIndex {
        let name = self.names[section.0 as usize].clone();
        let definition =
            Definition { kind: elf::STT_SECTION, section: Some(section), ..Definition::default() };
        self.add_symbol(&name, definition)
    }

    /// Adds the sections that will hold the relocations of the one named `target`, given the kind
    /// and the addend of each.
    pub fn add_relocation_tables(
        &mut self,
        target: &str,
        relocations: impl IntoIterator<Item = (u32, i64)>,
    ) -> RelocationTables {
        let mut is_needed = [false; 2];
        for (kind, addend) in relocations {
            is_needed[usize::from(self.stores_addend(kind, addend))] = true;
        }
        let kinds = [(".rel", elf::SHT_REL), (".rela", elf::SHT_RELA)];
        RelocationTables([false, true].map(|has_addends| {
            let (prefix, kind) = kinds[usize::from(has_addends)];
            is_needed[usize::from(has_addends)].then(|| {
                let index =
                    self.add_section([prefix, target].concat(), kind, elf::SHF_INFO_LINK.0, 8);
                self[index].header.sh_link = SYMBOLS.0;
                self[index].header.sh_entsize = self.encoder.rel_size(has_addends);
                index
            })
        }))
    }

    /// Before Hopper, an address with nothing added to it goes in a table without addends.
    fn stores_addend(&self, kind: u32, addend: i64) -> bool {
        self.conventions.stores_all_addends || addend != 0 || kind == RELOCATION_CLEAR_IF_UNUSED
    }

    /// Has the place at `offset` in the section `target` filled in.
    pub fn add_relocation(
        &mut self,
        tables: RelocationTables,
        (target, offset): (SectionIndex, u64),
        kind: u32,
        symbol: SymbolIndex,
        addend: i64,
    ) {
        let (encoder, has_addend) = (self.encoder, self.stores_addend(kind, addend));
        let table = tables.0[usize::from(has_addend)].expect("every relocation was announced");
        let r_type = elf::RelocationType(kind);
        let relocation = Rel { r_offset: offset, r_sym: symbol.0, r_type, r_addend: addend };
        encoder.relocation(&mut self[table].contents, has_addend, &relocation);
        self[table].header.sh_info = target.0;
    }

    pub fn into_bytes(mut self, header: &FileHeader) -> Vec<u8> {
        self.finish_tables();
        let encoder = self.encoder;
        let mut file = vec![0; encoder.file_header_size() as usize];
        for Section { header, contents, .. } in &mut self.sections[1..] {
            header.sh_offset = pad(&mut file, header.sh_addralign);
            if header.sh_type != elf::SHT_NOBITS {
                header.sh_size = contents.len() as u64;
                file.append(contents);
            }
        }

        let section_table = pad(&mut file, 8);
        let end = section_table + self.sections.len() as u64 * encoder.section_header_size();
        let segments =
            if header.e_type == elf::ET_REL { Vec::new() } else { self.program_headers(end) };
        let layout = FileHeaderLayout {
            e_shoff: section_table,
            section_num: self.sections.len() as u32,
            e_phoff: if segments.is_empty() { 0 } else { end },
            segment_num: segments.len() as u32,
            shstrtab_index: SECTION_NAMES.0,
        };
        encoder.null_section_header(&mut file, &layout);
        for Section { header, written_type, .. } in &mut self.sections[1..] {
            header.sh_type = written_type.map_or(header.sh_type, elf::SectionType);
            encoder.section_header(&mut file, header);
        }
        for segment in &segments {
            encoder.program_header(&mut file, segment);
        }
        encoder
            .file_header(&mut file.as_mut_slice(), header, &layout)
            .expect("a header with a section table is always valid");
        file
    }

    fn finish_tables(&mut self) {
        // Where local and global symbols are mixed, none may be taken for the first global one.
        self[SYMBOLS].header.sh_info =
            self.first_global.unwrap_or(self.extended_indices.len() as u32);
        if self.extended_indices.iter().any(|&index| index != 0) {
            let contents = words_to_bytes(&self.extended_indices);
            let table = self.add_section(".symtab_shndx", elf::SHT_SYMTAB_SHNDX, 0, 4);
            self[table].header.sh_link = SYMBOLS.0;
            self[table].header.sh_entsize = 4;
            self[table].contents = contents;
        }
        let mut strings = vec![0];
        for (section, name) in self.sections.iter_mut().zip(&self.names).skip(1) {
            section.header.sh_name = add_string(&mut strings, name);
        }
        self[SECTION_NAMES].contents = strings;
    }

    /// The table that lies at `offset`. Two of its entries describe the table itself.
    fn program_headers(&self, offset: u64) -> Vec<ProgramHeader> {
        let segments = self.segments();
        let size = (segments.len() as u64 + 2) * self.encoder.program_header_size();
        let is_with_code = !self.conventions.separates_constants;
        let table =
            load(if is_with_code { elf::PF_R | elf::PF_X } else { elf::PF_R }, offset, size, size);
        let mut headers =
            [vec![ProgramHeader { p_type: elf::PT_PHDR, ..table }], segments].concat();
        headers.insert(if is_with_code { headers.len() } else { 1 }, table);
        headers
    }

    fn segments(&self) -> Vec<ProgramHeader> {
        // In the older layout, constants are loaded with the code.
        let segment = |section: &Section| match section.segment {
            Some(Segment::Constants | Segment::Parameters)
                if !self.conventions.separates_constants =>
            {
                Some(Segment::Code)
            }
            own => own,
        };
        let runs = self.sections.chunk_by(|left, right| segment(left) == segment(right));
        runs.filter_map(|run| {
            let flags = match segment(&run[0])? {
                Segment::Constants | Segment::Parameters => elf::PF_R,
                Segment::Code => elf::PF_R | elf::PF_X,
                Segment::Data => elf::PF_R | elf::PF_W,
            };
            let start = run[0].header.sh_offset;
            let (mut file_end, mut zeroed) = (start, 0);
            for Section { header, .. } in run {
                if header.sh_type == elf::SHT_NOBITS {
                    file_end = header.sh_offset;
                    zeroed = u64::next_multiple_of(zeroed, header.sh_addralign) + header.sh_size;
                } else {
                    file_end = header.sh_offset + header.sh_size;
                }
            }
            Some(load(flags, start, file_end - start, file_end - start + zeroed))
        })
        .collect()
    }
}

impl std::ops::Index<SectionIndex> for Image {
    type Output = Section;

    fn index(&self, index: SectionIndex) -> &Section {
        &self.sections[index.0 as usize]
    }
}

impl std::ops::IndexMut<SectionIndex> for Image {
    fn index_mut(&mut self, index: SectionIndex) -> &mut Section {
        &mut self.sections[index.0 as usize]
    }
}

pub fn words_to_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Appends `text` to a string table and gives its offset.
pub fn add_string(table: &mut Vec<u8>, text: &str) -> u32 {
    let offset = table.len() as u32;
    table.extend(text.bytes().chain([0]));
    offset
}

/// Fills `bytes` with zeros up to a multiple of `alignment` and gives its new length.
pub fn pad(bytes: &mut Vec<u8>, alignment: u64) -> u64 {
    bytes.resize(bytes.len().next_multiple_of(alignment as usize), 0);
    bytes.len() as u64
}

fn load(flags: elf::ProgramFlags, offset: u64, file_size: u64, memory_size: u64) -> ProgramHeader {
    ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: flags,
        p_offset: offset,
        p_vaddr: 0,
        p_paddr: 0,
        p_filesz: file_size,
        p_memsz: memory_size,
        p_align: 8,
    }
}
