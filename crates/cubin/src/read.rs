//! Reads a [`Cubin`] from an ELF file, ours or ptxas's. No number in the file is trusted.

use std::collections::BTreeMap;

use goblin::elf::{Elf, SectionHeader, Sym, header, section_header, sym};
use rustc_hash::FxHashMap;
use warpsmith_isa::{Architecture, Generation, Suffix, Target};

use crate::{
    AddressPart, Cubin, CudaRelease, Function, InstructionClass, Kernel, Linkage, Reference,
    ReferenceKind, Relocation, Requirements, Storage, StoredAddress, Symbol, Variable,
    format::*,
    records::{self, Attribute, Value},
};

/// Why a file could not be read as a cubin.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("not a cubin")]
    NotACubin,

    #[error("{0} cannot be read yet")]
    Unsupported(&'static str),
    #[error("damaged cubin: {0}")]
    Damaged(String),
}

impl Cubin {
    /// Reads a cubin. What only debuggers and the linker need is left behind, apart from relocations.
    pub fn read(bytes: &[u8]) -> Result<Self, ReadError> {
        let elf = parse(bytes)?;

        let reader = Reader::new(bytes, &elf)?;
        let mut variables = reader.variables()?;
        let architecture = reader.architecture()?;
        Ok(Self {
            cuda_release: reader.cuda_release(),
            is_relocatable: reader.is_relocatable(),
            references: reader.references().map(|(_, reference)| reference).collect(),
            kernels: reader.kernels(architecture, &variables)?,
            address_table: reader.addresses(&mut variables)?,
            variables: variables.into_iter().map(|(_, variable)| variable).collect(),
            ..Self::new(architecture)
        })
    }
}

/// The architecture of a cubin, whole or relocatable.
pub(crate) fn architecture_of(bytes: &[u8]) -> Result<Architecture, ReadError> {
    Reader::new(bytes, &parse(bytes)?)?.architecture()
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Elf<'_>, ReadError> {
    match Elf::parse_header(bytes) {
        Ok(header) if header.e_machine == header::EM_CUDA => {
            Elf::parse(bytes).map_err(|error| damaged(error.to_string()))
        }
        _ => Err(ReadError::NotACubin),
    }
}

pub(crate) fn damaged(what: impl Into<String>) -> ReadError {
    ReadError::Damaged(what.into())
}

fn is_zeroed(section: &SectionHeader) -> bool {
    matches!(section.sh_type, section_header::SHT_NOBITS | SECTION_ZEROED_GLOBALS | SECTION_SHARED)
}

fn linkage(entry: &Sym) -> Linkage {
    match (entry.st_shndx as u32, entry.st_bind()) {
        (section_header::SHN_UNDEF, _) => Linkage::External,
        (_, sym::STB_LOCAL) => Linkage::Local,
        (_, sym::STB_WEAK) => Linkage::Weak,
        _ => Linkage::Visible,
    }
}

#[derive(Clone, Copy)]
struct NamedSymbol<'a> {
    index: usize,
    name: &'a str,
    entry: Sym,
}

pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    elf: &'a Elf<'a>,
    sections: FxHashMap<&'a str, &'a SectionHeader>,
    symbols: Vec<NamedSymbol<'a>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8], elf: &'a Elf<'a>) -> Result<Self, ReadError> {
        let mut reader = Self { bytes, elf, sections: FxHashMap::default(), symbols: Vec::new() };
        // Sections that overlap could make a small file stand for an enormous module.
        let mut total_size = 0;
        for section in &elf.section_headers {
            // Blackwell's second copy of the code shares its data with the first, and is not read.
            if reader.name(section).starts_with(".nv.merc.") {
                continue;
            }
            total_size += reader.contents(section)?.len();
            reader.sections.insert(reader.name(section), section);
        }
        if total_size > bytes.len() || !reader.sections.contains_key(".symtab") {
            return Err(damaged("its table of sections makes no sense"));
        }
        let extended_indices = reader.contents_of(".symtab_shndx")?.as_chunks().0;
        for (index, mut entry) in elf.syms.iter().enumerate() {
            if entry.st_shndx == section_header::SHN_XINDEX as usize {
                let word = extended_indices.get(index).ok_or_else(|| damaged("a lost symbol"))?;
                entry.st_shndx = u32::from_le_bytes(*word) as usize;
            }
            let name = elf.strtab.get_at(entry.st_name).unwrap_or_default();
            reader.symbols.push(NamedSymbol { index, name, entry });
        }
        Ok(reader)
    }

    fn name(&self, section: &SectionHeader) -> &'a str {
        self.elf.shdr_strtab.get_at(section.sh_name).unwrap_or_default()
    }

    fn contents(&self, section: &SectionHeader) -> Result<&'a [u8], ReadError> {
        if is_zeroed(section) || section.sh_type == section_header::SHT_NULL {
            return Ok(&[]);
        }
        slice(self.bytes, section.sh_offset, section.sh_size)
            .ok_or_else(|| damaged(format!("{} lies outside the file", self.name(section))))
    }

    /// A section that is absent counts as empty.
    pub(crate) fn contents_of(&self, name: &str) -> Result<&'a [u8], ReadError> {
        self.sections.get(name).map_or(Ok(&[]), |section| self.contents(section))
    }

    /// The names and contents of the sections whose names start so.
    pub(crate) fn sections_named(&self, start: &str) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let named = self.sections.iter().filter(move |(name, _)| name.starts_with(start));
        named.filter_map(|(&name, section)| Some((name, self.contents(section).ok()?)))
    }

    /// The addresses of code in a section, by their offsets: a function's section, and where in it.
    pub(crate) fn code_addresses_in(&self, name: &str) -> FxHashMap<u64, (&'a str, u64)> {
        let sections = &self.elf.section_headers;
        let lists = self.elf.shdr_relocs.iter().filter(|(index, _)| {
            sections.get(sections[*index].sh_info as usize).is_some_and(|it| self.name(it) == name)
        });
        let addresses = lists.flat_map(|(_, list)| list).filter_map(|relocation| {
            let symbol = self.symbols.get(relocation.r_sym)?;
            let offset =
                symbol.entry.st_value.wrapping_add_signed(relocation.r_addend.unwrap_or(0));
            Some((relocation.r_offset, (self.owner(symbol)?, offset)))
        });
        addresses.collect()
    }

    fn symbol(&self, index: usize) -> Result<NamedSymbol<'a>, ReadError> {
        self.symbols.get(index).copied().ok_or_else(|| damaged(format!("no symbol {index}")))
    }

    fn is_relocatable(&self) -> bool {
        self.elf.header.e_type == header::ET_REL
    }

    /// The name of the function whose section a symbol lies in.
    fn owner(&self, symbol: &NamedSymbol) -> Option<&'a str> {
        self.name(self.elf.section_headers.get(symbol.entry.st_shndx)?).strip_prefix(KERNEL_CODE)
    }

    /// What a relocation names, given the index of each variable by that of its symbol.
    fn referent(
        &self,
        index: usize,
        variables: &FxHashMap<usize, usize>,
    ) -> Result<Option<Symbol>, ReadError> {
        let named = self.symbol(index)?;
        // An alias stands for the function that it shares its start with.
        let name = self.owner(&named).filter(|_| named.entry.st_value == 0).unwrap_or(named.name);
        let function = || named.entry.is_function().then(|| Symbol::Function(name.into()));
        Ok(variables.get(&index).map(|&index| Symbol::Variable(index)).or_else(function))
    }

    /// With the indices of their symbols.
    fn references(&self) -> impl Iterator<Item = (usize, Reference)> {
        self.symbols.iter().filter_map(|symbol| {
            let kind = ReferenceKind::from_repr(symbol.entry.st_type())?;
            Some((symbol.index, Reference { name: symbol.name.into(), kind }))
        })
    }

    /// Tells the sections of code, by their indices, whose handles follow their parameters.
    fn bind(&self, kernels: &mut BTreeMap<usize, Kernel>) {
        let by_symbol = FxHashMap::from_iter(self.references().map(|it| it.0).zip(0..));
        let sections = &self.elf.section_headers;
        for (index, relocations) in &self.elf.shdr_relocs {
            let bank = sections.get(sections[*index].sh_info as usize);
            let bank = bank.filter(|bank| self.name(bank).starts_with(KERNEL_PARAMETERS));
            if let Some(kernel) = bank.and_then(|bank| kernels.get_mut(&(bank.sh_info as usize))) {
                let handles = relocations
                    .iter()
                    .filter_map(|it| Some((it.r_offset, *by_symbol.get(&it.r_sym)?)));
                kernel.references = BTreeMap::from_iter(handles).into_values().collect();
            }
        }
    }

    /// Gives the sections of code, by their indices, the relocations that [`Relocation`] can express.
    fn relocate(
        &self,
        kernels: &mut BTreeMap<usize, Kernel>,
        variables: &[(NamedSymbol, Variable)],
    ) -> Result<(), ReadError> {
        const WORDS: [[u32; 2]; 3] =
            [RELOCATION_ADDRESS_WORDS, RELOCATION_FUNCTION_WORDS, RELOCATION_KERNEL_WORDS];
        let by_symbol = FxHashMap::from_iter(variables.iter().map(|it| it.0.index).zip(0..));
        for (index, relocations) in &self.elf.shdr_relocs {
            let code = self.elf.section_headers[*index].sh_info as usize;
            let Some(kernel) = kernels.get_mut(&code) else { continue };
            for relocation in relocations {
                let part = match relocation.r_type {
                    RELOCATION_CALL | RELOCATION_OLDER_CALL => AddressPart::Call,
                    RELOCATION_SHARED_OFFSET | RELOCATION_CONSTANT_OFFSET => AddressPart::Low,
                    kind if WORDS.iter().any(|pair| pair[0] == kind) => AddressPart::Low,
                    kind if WORDS.iter().any(|pair| pair[1] == kind) => AddressPart::High,
                    _ => continue,
                };
                let (offset, addend) =
                    (relocation.r_offset as u32, relocation.r_addend.unwrap_or(0));
                let symbol = self.referent(relocation.r_sym, &by_symbol)?;
                kernel.relocations.extend(symbol.map(|symbol| Relocation {
                    offset,
                    symbol,
                    part,
                    addend,
                }));
            }
            kernel.relocations.sort_by_key(|relocation| relocation.offset);
        }
        Ok(())
    }

    fn cuda_release(&self) -> CudaRelease {
        let header = &self.elf.header;
        // The tool's note has it after a header of six words.
        let noted =
            || Some(u32::from_le_bytes(*self.contents_of(TOOL_NOTE).ok()?.as_chunks().0.get(6)?));
        let number = match header.e_ident[header::EI_ABIVERSION] {
            _ if self.sections.contains_key(CUDA_12_TARGET_NOTE) => noted().unwrap_or(128),
            ABI_VERSION.. => return CudaRelease::default(),
            _ => header.e_version,
        };
        CudaRelease::new(12, number.saturating_sub(120).min(9) as u8)
    }

    fn architecture(&self) -> Result<Architecture, ReadError> {
        let header = &self.elf.header;
        let (number, is_specific) = if header.e_ident[header::EI_ABIVERSION] < ABI_VERSION {
            (header.e_flags as u8, header.e_flags & CUDA_12_SPECIFIC_FLAG != 0)
        } else {
            let records = records::parse(self.contents_of(COMPATIBILITY)?)?;
            let specific = (COMPATIBILITY_SPECIFIC_TARGET, Value::Byte(1));
            let is_flagged = !self.cuda_release().is_cuda_13()
                && header.e_flags & CUDA_12_NOTED_SPECIFIC_FLAG != 0;
            ((header.e_flags >> 8) as u8, is_flagged || records.contains(&specific))
        };
        let suffix = if is_specific { Suffix::Specific } else { Suffix::Portable };
        Ok(Architecture { number: number.into(), suffix })
    }

    fn requirements(&self, block_memory: u32) -> Result<Requirements, ReadError> {
        let records = records::parse(self.contents_of(COMPATIBILITY)?)?;
        let class = records.iter().find_map(|record| match *record {
            (COMPATIBILITY_CLASS, Value::Byte(class)) => InstructionClass::from_repr(class),
            _ => None,
        });
        let has = |bit: u8| {
            records.iter().any(|record| matches!(*record, (COMPATIBILITY_TENSOR_MAPS, Value::Byte(bits)) if bits & bit != 0))
        };
        Ok(Requirements {
            block_memory,
            class: class.unwrap_or_default(),
            uses_tensor_maps: has(TENSOR_MAPS_USED),
            edits_tensor_maps: has(TENSOR_MAPS_EDITED),
        })
    }

    fn kernels(
        &self,
        architecture: Architecture,
        variables: &[(NamedSymbol, Variable)],
    ) -> Result<Vec<Kernel>, ReadError> {
        let (mut facts, mut block_memory) = (FxHashMap::default(), 0);
        for (id, value) in records::parse(self.contents_of(MODULE_INFO)?)? {
            let Value::Words(words) = value else { continue };
            match words[..] {
                [size, ..] if id == Attribute::BlockMemorySize as u8 => {
                    block_memory = size.max(block_memory);
                }
                [symbol, fact] => _ = facts.insert((symbol as usize, id), fact),
                _ => {}
            }
        }
        let fact = |symbol: &NamedSymbol, attribute: Attribute| {
            facts.get(&(symbol.index, attribute as u8)).copied().unwrap_or(0)
        };

        let requirements = self.requirements(block_memory)?;
        let functions = self.symbols.iter().filter(|symbol| symbol.entry.is_function());
        let (entries, callees): (Vec<&NamedSymbol>, _) = functions.partition(|symbol| {
            symbol.entry.st_other & SYMBOL_ENTRY != 0 || self.owner(symbol) == Some(symbol.name)
        });
        let mut by_section = BTreeMap::new();
        for symbol in entries.into_iter().filter(|symbol| symbol.entry.st_shndx != 0) {
            let kernel = Kernel {
                register_count: fact(symbol, Attribute::RegisterCount),
                frame_size: fact(symbol, Attribute::FrameSize),
                // The linker gives up on a recursion.
                stack_size: match fact(symbol, Attribute::StackSize) {
                    u32::MAX => fact(symbol, Attribute::FrameSize),
                    size => size,
                },
                requirements,
                ..self.kernel(symbol, architecture)?
            };
            if by_section.insert(symbol.entry.st_shndx, kernel).is_some() {
                return Err(damaged("two kernels share their code"));
            }
        }
        for symbol in callees.into_iter().filter(|symbol| symbol.entry.st_value != 0) {
            if let Some(kernel) = by_section.get_mut(&symbol.entry.st_shndx) {
                kernel.functions.push(Function {
                    name: symbol.name.into(),
                    offset: symbol.entry.st_value as u32,
                    size: symbol.entry.st_size as u32,
                    frame_size: fact(symbol, Attribute::FrameSize),
                });
            }
        }
        self.relocate(&mut by_section, variables)?;
        self.bind(&mut by_section);
        Ok(by_section.into_values().collect())
    }

    fn kernel(
        &self,
        symbol: &NamedSymbol,
        architecture: Architecture,
    ) -> Result<Kernel, ReadError> {
        let name = symbol.name;
        let contents = |prefix: &str| self.contents_of(&format!("{prefix}{name}"));
        let (code, rest) = contents(KERNEL_CODE)?.as_chunks();
        if code.is_empty() || !rest.is_empty() {
            return Err(damaged(format!("the code of {name} is missing or cut short")));
        }
        let mut kernel = Kernel {
            name: name.into(),
            generation: Generation::of(architecture),
            linkage: linkage(&symbol.entry),
            is_function: symbol.entry.st_other & SYMBOL_ENTRY == 0,
            code: code.iter().map(|word| u128::from_le_bytes(*word)).collect(),
            literals: contents(KERNEL_LITERALS)?.to_vec(),
            ..Kernel::default()
        };
        if let Some(code) = self.sections.get(format!("{KERNEL_CODE}{name}").as_str()) {
            kernel.barrier_count = (code.sh_flags >> CUDA_12_BARRIER_SHIFT & 0x1f) as u8;
        }
        if let Some(shared) = self.sections.get(format!("{KERNEL_SHARED}{name}").as_str()) {
            let reserved = Target::of(architecture).map_or(0, |it| it.reserved_shared_bytes);
            let reserved = if self.is_relocatable() { 0 } else { reserved };
            kernel.shared_size = Some((shared.sh_size as u32).saturating_sub(reserved));
            kernel.shared_alignment = shared.sh_addralign as u32;
        }
        // The file lists the calls and the callees, but not which call goes to which. Pairing
        // them in order keeps both lists.
        let externals = records::read_kernel(contents(KERNEL_INFO)?, &mut kernel)?;
        let callees = externals.iter().chain(externals.last().into_iter().cycle());
        for ((_, name), &callee) in kernel.system_calls.iter_mut().zip(callees) {
            *name = self.symbol(callee as usize)?.name.into();
        }
        Ok(kernel)
    }

    fn variables(&self) -> Result<Vec<(NamedSymbol<'a>, Variable)>, ReadError> {
        let mut variables = Vec::new();
        let mut total_size = 0;
        for &symbol in &self.symbols {
            let NamedSymbol { name, entry, .. } = symbol;
            if let Some(variable) = unplaced_variable(symbol) {
                variables.push((symbol, variable));
                continue;
            } else if ![sym::STT_OBJECT, SYMBOL_TYPE_VARIABLE].contains(&entry.st_type()) {
                continue;
            }
            let Some(section) = self.elf.section_headers.get(entry.st_shndx) else { continue };
            let storage = match self.name(section) {
                CONSTANT_VARIABLES => Storage::Constant { offset: entry.st_value as u32 },
                INITIALIZED_GLOBALS | ZEROED_GLOBALS if entry.st_other & SYMBOL_MANAGED != 0 => {
                    Storage::Managed
                }
                INITIALIZED_GLOBALS | ZEROED_GLOBALS => Storage::Global,
                _ => continue,
            };
            let outside = || damaged(format!("{name} lies outside its section"));
            let contents = if is_zeroed(section) {
                let end = entry.st_value.checked_add(entry.st_size);
                end.filter(|&end| end <= section.sh_size).ok_or_else(outside)?;
                None
            } else {
                let bytes = slice(self.contents(section)?, entry.st_value, entry.st_size);
                total_size += bytes.map_or(0, <[u8]>::len);
                Some(bytes.filter(|_| total_size <= self.bytes.len()).ok_or_else(outside)?.to_vec())
            };
            // The declared alignment is not stored: this is the largest that it can have been.
            let alignment_bits = (section.sh_addralign.max(1) | entry.st_value).trailing_zeros();
            let variable = Variable {
                name: name.into(),
                storage,
                size: entry.st_size,
                alignment: 1 << alignment_bits.min(u32::BITS - 1),
                linkage: linkage(&entry),
                contents,
                addresses: Vec::new(),
            };
            variables.push((symbol, variable));
        }
        Ok(variables)
    }

    /// Notes the addresses in the variables' initializers, and gives the address table.
    fn addresses(
        &self,
        variables: &mut [(NamedSymbol, Variable)],
    ) -> Result<Vec<Symbol>, ReadError> {
        let symbols = variables.iter().map(|(symbol, _)| *symbol).zip(0..);
        let by_symbol = FxHashMap::from_iter(symbols.clone().map(|(one, at)| (one.index, at)));
        let by_place = BTreeMap::from_iter(
            symbols
                .filter(|(symbol, _)| symbol.entry.st_size > 0)
                .map(|(symbol, at)| ((symbol.entry.st_shndx, symbol.entry.st_value), at)),
        );
        let mut table = vec![None; self.contents_of(ADDRESS_TABLE)?.len() / 8];
        for (index, relocations) in &self.elf.shdr_relocs {
            let target = self.elf.section_headers[*index].sh_info as usize;
            let name = self.elf.section_headers.get(target).map_or("", |one| self.name(one));
            if ![ADDRESS_TABLE, CONSTANT_VARIABLES, INITIALIZED_GLOBALS].contains(&name) {
                continue;
            }
            for relocation in relocations {
                let symbol = self
                    .referent(relocation.r_sym, &by_symbol)?
                    .ok_or(ReadError::Unsupported("the address of a section"))?;
                let offset = relocation.r_offset;
                let stray = || damaged(format!("a relocation of {name} points nowhere"));
                if name == ADDRESS_TABLE {
                    *table.get_mut((offset / 8) as usize).ok_or_else(stray)? = Some(symbol);
                    continue;
                }
                let mut before = by_place.range((target, 0)..=(target, offset));
                let (&(_, start), &holder) = before.next_back().ok_or_else(stray)?;
                let (_, variable): &mut (_, Variable) = &mut variables[holder];
                let byte = relocation.r_type.checked_sub(RELOCATION_GENERIC_BYTE);
                let byte = byte.filter(|&byte| byte < 8).map(|byte| byte as u8);
                if (offset - start).saturating_add(byte.map_or(8, |_| 1)) > variable.size {
                    return Err(stray());
                }
                variable.addresses.push(StoredAddress {
                    offset: offset - start,
                    symbol,
                    addend: relocation.r_addend.unwrap_or(0),
                    is_generic: relocation.r_type == RELOCATION_GENERIC_ADDRESS || byte.is_some(),
                    byte,
                });
            }
        }
        for (_, variable) in variables {
            variable.addresses.sort_by_key(|address| address.offset);
        }
        Option::from_iter(table).ok_or(ReadError::Unsupported("a literal in constant bank 4"))
    }
}

/// The variable of a relocatable file that a symbol stands for, if the linker has yet to place it.
fn unplaced_variable(NamedSymbol { name, entry, .. }: NamedSymbol) -> Option<Variable> {
    let linkage = match entry.st_shndx as u32 {
        _ if entry.st_type() != SYMBOL_TYPE_VARIABLE => return None,
        section_header::SHN_COMMON => Linkage::Common,
        _ => linkage(&entry),
    };
    let storage = match entry.st_other {
        SYMBOL_SHARED => Storage::Shared,
        _ if !matches!(linkage, Linkage::External | Linkage::Common) => return None,
        SYMBOL_CONSTANT => Storage::Constant { offset: 0 },
        other if other & SYMBOL_MANAGED != 0 => Storage::Managed,
        _ => Storage::Global,
    };
    let (size, alignment) = (entry.st_size, (entry.st_value as u32).max(1));
    Some(Variable {
        name: name.into(),
        storage,
        size,
        alignment,
        linkage,
        contents: None,
        addresses: Vec::new(),
    })
}

pub(crate) fn slice(bytes: &[u8], offset: u64, size: u64) -> Option<&[u8]> {
    bytes.get(offset.try_into().ok()?..)?.get(..size.try_into().ok()?)
}
