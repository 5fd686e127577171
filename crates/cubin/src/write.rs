//! Writes a [`Cubin`] as the ELF file that the driver loads.

use std::collections::{BTreeMap, BTreeSet};

use object::{
    elf::{self, SHT_NOBITS},
    write::elf::FileHeader,
};
use warpsmith_isa::{Suffix, Target};

use crate::{
    AddressPart, Cubin, Kernel, Linkage, Storage, Symbol, Variable,
    conventions::Conventions,
    debug::{self, Anchor, DebugSection},
    format::*,
    image::{Definition, Image, SYMBOLS, SectionIndex, SymbolIndex, words_to_bytes},
    records::{Attribute, Records},
    relocatable::CallGraph,
    sections::{ADDRESS_SIZE, KernelSections, Sections, home, is_defined},
};

impl Cubin {
    /// The bytes of the ELF file.
    ///
    /// # Panics
    /// If the architecture has no [`Target`].
    pub fn write(&self) -> Vec<u8> {
        let target = Target::of(self.architecture).expect("code is made for known targets only");
        let (conventions, has_notes) =
            (Conventions::of(target), self.cuda_release.has_notes(target));
        let (mut image, mut header) = self.image(Image::new(conventions), target);
        // Where the local symbols must come first, a first attempt only counts them.
        if conventions.sorts_symbols || !has_notes {
            (image, header) = self.image(Image::sorted_like(&image), target);
        }
        let mut bytes = image.into_bytes(&header);
        if !has_notes {
            // The release stands where ELF has its own version, which the encoder cannot change.
            const VERSION_FIELD: std::ops::Range<usize> = 20..24;
            bytes[VERSION_FIELD].copy_from_slice(&self.cuda_release.number().to_le_bytes());
        }
        bytes
    }

    fn image(&self, mut image: Image, target: &Target) -> (Image, FileHeader) {
        let debug = self.debug_sections();
        let sections = Sections::add(&mut image, self, target, &debug);
        let mut writer = Writer {
            cubin: self,
            target,
            image,
            sections: &sections,
            variables: Vec::new(),
            functions: BTreeMap::new(),
            entries: self.entries(),
            call_graph: CallGraph::default(),
        };
        writer.write_notes();
        writer.write_reserved_symbols();
        writer.write_variables();
        writer.write_kernels();
        writer.write_addresses();
        writer.write_references();
        writer.write_code_relocations();
        if self.is_relocatable {
            writer.write_signatures();
        }
        writer.write_debug_sections(debug);
        writer.image[sections.call_graph].header.sh_entsize = 8;
        writer.image[sections.call_graph].contents = writer.call_graph.into_bytes();

        (writer.image, self.header(&sections, target))
    }

    fn header(&self, sections: &Sections, target: &Target) -> FileHeader {
        const PLAIN_CODE: u32 = 4;
        const FINALIZED_CODE: u32 = 2;
        // nvlink looks for the capsule of an object that says that it was finalized.
        let is_finalized = Conventions::of(target).expects_capsule && !self.is_relocatable;
        let kind = if is_finalized { FINALIZED_CODE } else { PLAIN_CODE };
        let number = u32::from(self.architecture.number);
        let is_specific = self.architecture.suffix == Suffix::Specific;
        let (os_abi, abi_version, flags) = match sections.notes {
            Some([_, target_note]) => {
                let is_flagged = is_specific && !self.cuda_release.is_cuda_13();
                let kind = kind | (u32::from(is_flagged) * CUDA_12_NOTED_SPECIFIC_FLAG);
                (OS_ABI, ABI_VERSION, target_note.0 << 24 | number << 8 | kind)
            }
            None => {
                let suffix = if is_specific { CUDA_12_SPECIFIC_FLAG } else { 0 };
                let flags = number << 16 | CUDA_12_USUAL_FLAGS | suffix | number;
                (CUDA_12_OS_ABI, CUDA_12_ABI_VERSION, flags)
            }
        };
        FileHeader {
            os_abi: elf::OsAbi(os_abi),
            abi_version,
            e_type: if self.is_relocatable { elf::ET_REL } else { elf::ET_EXEC },
            e_machine: elf::EM_CUDA,
            e_entry: 0,
            e_flags: elf::FileFlags(flags),
        }
    }

    /// The names of the kernels, wherever they are defined.
    fn entries(&self) -> BTreeSet<&str> {
        let own =
            self.kernels.iter().filter(|kernel| !kernel.is_function).map(|kernel| &kernel.name);
        own.chain(&self.external_kernels).map(String::as_str).collect()
    }

    fn debug_sections(&self) -> Vec<DebugSection> {
        let lines =
            self.debug.iter().flat_map(|info| info.sections(&self.kernels, self.is_relocatable));
        [debug::describe_frames(&self.kernels)].into_iter().chain(lines).collect()
    }
}

fn binding(linkage: Linkage) -> elf::SymbolBind {
    match linkage {
        Linkage::Visible | Linkage::External | Linkage::Common => elf::STB_GLOBAL,
        Linkage::Weak => elf::STB_WEAK,
        Linkage::Local => elf::STB_LOCAL,
    }
}

pub(crate) struct Writer<'a> {
    pub cubin: &'a Cubin,
    pub target: &'a Target,
    pub image: Image,
    pub sections: &'a Sections,
    /// The symbol of each variable, and its offset in its section.
    variables: Vec<(SymbolIndex, u64)>,
    pub functions: BTreeMap<&'a str, SymbolIndex>,
    pub entries: BTreeSet<&'a str>,
    pub call_graph: CallGraph,
}

impl<'a> Writer<'a> {
    fn write_reserved_symbols(&mut self) {
        if !Conventions::of(self.target).names_reserved_shared {
            self.image.add_section_symbol(self.sections.call_graph);
            if let Some(actions) = self.sections.relocation_actions {
                self.image[actions].contents = words_to_bytes(&RELOCATION_ACTIONS);
                self.image[actions].header.sh_entsize = 8;
                self.image.add_section_symbol(actions);
            }
            return;
        }
        let value = self.target.system_shared_bytes.into();
        let weak = Definition { bind: elf::STB_WEAK, value, ..Definition::default() };
        let offset = Definition { kind: elf::STT_OBJECT, size: 4, ..weak };
        if self.cubin.cuda_release.names_reserved_shared() {
            self.image.add_symbol(".nv.reservedSmem.offset0", offset);
        }
        if self.cubin.is_relocatable {
            self.write_table_symbols();
        }
        let mut kernels = self.cubin.kernels.iter();
        let allocates = kernels.clone().any(|kernel| kernel.tensor_memory.allocates);
        if let section @ Some(reserved) = self.sections.reserved_shared {
            let record = self.cubin.cuda_release.column_record();
            let is_pair = kernels.clone().any(|kernel| kernel.tensor_memory.is_pair());
            self.image[reserved].header.sh_size =
                value + u64::from(u32::from(allocates) * record.bytes(is_pair));
            if allocates {
                self.image.add_section_symbol(reserved);
            }
            let alias = Definition { other: SYMBOL_RESERVED_SHARED, section, ..weak };
            self.image.add_symbol("__nv_reservedSMEM_offset_0_alias", alias);
            for (name, start, size) in record.symbols(is_pair).filter(|_| allocates) {
                let part = Definition {
                    section,
                    value: value + u64::from(start),
                    size: size.into(),
                    ..offset
                };
                self.image.add_symbol(&format!("__nv_reservedSMEM_{name}"), part);
            }
        }
        if value != 0 && (allocates || kernels.any(|kernel| kernel.shared_size.is_some())) {
            let cap = Definition { value: self.target.reserved_shared_bytes.into(), ..offset };
            self.image.add_symbol(".nv.reservedSmem.cap", cap);
        }
        self.image.add_section_symbol(self.sections.call_graph);
    }

    fn write_variables(&mut self) {
        for &section in self.sections.data.values() {
            self.image.add_section_symbol(section);
        }
        for variable in &self.cubin.variables {
            let section = is_defined(variable).then(|| self.sections.data[home(variable)]);
            let offset = section.map_or(0, |section| self.place(variable, section));
            let is_common = variable.linkage == Linkage::Common;
            let mut definition = Definition {
                bind: binding(variable.linkage),
                kind: elf::STT_OBJECT,
                other: if variable.storage == Storage::Managed { SYMBOL_MANAGED } else { 0 },
                section,
                is_common,
                value: offset,
                size: variable.size,
            };
            if self.cubin.is_relocatable {
                definition.kind = elf::SymbolType(SYMBOL_TYPE_VARIABLE);
                definition.other |= match variable.storage {
                    Storage::Global | Storage::Managed => SYMBOL_GLOBAL,
                    Storage::Shared => SYMBOL_SHARED,
                    Storage::Constant { .. } => SYMBOL_CONSTANT,
                };
                // The linker places these, and needs only their alignments.
                if is_common || variable.storage == Storage::Shared && section.is_some() {
                    definition.value = variable.alignment.into();
                }
            }
            self.variables.push((self.image.add_symbol(&variable.name, definition), offset));
        }
    }

    /// Puts a variable in its section, and gives its offset.
    fn place(&mut self, variable: &Variable, section: SectionIndex) -> u64 {
        let section = &mut self.image[section];
        let offset = match variable.storage {
            Storage::Constant { offset } => offset.into(),
            _ => section.header.sh_size.next_multiple_of(variable.alignment.max(1).into()),
        };
        section.header.sh_size = section.header.sh_size.max(offset + variable.size);
        if section.header.sh_type != SHT_NOBITS {
            section.contents.resize(section.header.sh_size as usize, 0);
            let contents = variable.contents.as_deref().unwrap_or_default();
            section.contents[offset as usize..][..contents.len()].copy_from_slice(contents);
        }
        offset
    }

    fn write_kernels(&mut self) {
        let (mut records, mut stacks) = (Records::default(), Records::default());
        let kernels = self.cubin.kernels.iter().zip(&self.sections.kernels);
        for (kernel, &sections) in kernels.clone() {
            let symbol = self.write_code(kernel, sections);
            self.functions.insert(&kernel.name, symbol);
            records.add_words(Attribute::RegisterCount, &[symbol.0, kernel.register_count]);
            for function in &kernel.functions {
                let definition = Definition {
                    kind: elf::STT_FUNC,
                    section: Some(sections.code),
                    value: function.offset.into(),
                    size: function.size.into(),
                    ..Definition::default()
                };
                let symbol = self.image.add_symbol(&function.name, definition);
                records.add_words(Attribute::FrameSize, &[symbol.0, function.frame_size]);
            }
            records.add_words(Attribute::FrameSize, &[symbol.0, kernel.frame_size]);
            match (self.cubin.is_relocatable, kernel.is_function) {
                (true, _) => stacks.add_words(Attribute::UnlinkedStackSize, &[symbol.0, 0]),
                (_, false) => {
                    stacks.add_words(Attribute::StackSize, &[symbol.0, kernel.stack_size])
                }
                _ => {}
            }
        }
        if self.cubin.kernels.is_empty() {
            records.add_version(self.target, self.cubin.cuda_release);
        }
        let sizes = self.cubin.kernels.iter().map(|kernel| kernel.requirements.block_memory);
        if let Some(size) = sizes.max().filter(|&size| size > 0) {
            records.add_words(Attribute::BlockMemorySize, &[size]);
        }
        self.image[self.sections.module_info].contents = [records.0, stacks.0].concat();

        let homes =
            BTreeMap::from_iter(kernels.clone().map(|(it, at)| (it.name.as_str(), at.code)));
        for alias in &self.cubin.aliases {
            let (bind, section) = (binding(alias.linkage), homes.get(&*alias.function).copied());
            let definition =
                Definition { bind, kind: elf::STT_FUNC, section, ..Definition::default() };
            let symbol = self.image.add_symbol(&alias.name, definition);
            self.functions.insert(&alias.name, symbol);
            let function = self.function(&alias.function);
            self.call_graph.calls.insert([symbol.0, function.0]);
        }
        for (kernel, sections) in kernels {
            let (own, mut externals) = (self.function(&kernel.name), BTreeSet::new());
            for (name, part) in kernel.named_functions() {
                let SymbolIndex(callee) = self.function(name);
                externals.extend((!homes.contains_key(name)).then_some(callee));
                self.call_graph
                    .calls
                    .extend((part == AddressPart::Call).then_some([own.0, callee]));
            }
            let bank = sections.parameters.map(|bank| self.image.add_section_symbol(bank));
            let (release, externals) = (self.cubin.cuda_release, Vec::from_iter(externals));
            self.image[sections.info].contents =
                Records::of_kernel(kernel, self.target, release, bank, &externals).0;
        }
    }

    fn write_debug_sections(&mut self, contents: Vec<DebugSection>) {
        let is_relocatable = self.cubin.is_relocatable;
        let places = &self.sections.debug;
        let symbols = contents
            .iter()
            .zip(places)
            .map(|(it, place)| (it.name.clone(), self.image.add_section_symbol(place.0)));
        let symbols = BTreeMap::from_iter(symbols);
        for (DebugSection { name, mut bytes, references }, &(section, tables)) in
            contents.into_iter().zip(places)
        {
            for reference @ debug::Reference { offset, kind, anchor, addend } in references {
                let symbol = match anchor {
                    Anchor::Code(index) => self.function(&self.cubin.kernels[index].name),
                    Anchor::Variable(index) => self.variables[index].0,
                    Anchor::OwnSection => symbols[&name],
                    Anchor::Section(other) => symbols[other],
                };
                if reference.is_kept(is_relocatable) {
                    self.image.add_relocation(tables, (section, offset), kind, symbol, addend);
                }
                if is_relocatable && kind != RELOCATION_CLEAR_IF_UNUSED {
                    let size =
                        if kind == RELOCATION_WORD { size_of::<u32>() } else { ADDRESS_SIZE };
                    bytes[offset as usize..][..size].fill(0);
                }
            }
            self.image[section].contents = bytes;
        }
    }

    /// Fills a kernel's loaded sections and gives its symbol.
    fn write_code(&mut self, kernel: &Kernel, sections: KernelSections) -> SymbolIndex {
        let image = &mut self.image;
        let KernelSections { info, literals, code, shared, parameters, .. } = sections;
        for section in [Some(info), literals, shared, parameters].into_iter().flatten() {
            image[section].header.sh_flags |= elf::SHF_INFO_LINK;
            image[section].header.sh_info = code.0;
        }
        let bank_size = self.target.first_parameter(kernel.parameter_size()) + kernel.bound_size();
        parameters.into_iter().for_each(|bank| image[bank].contents = vec![0; bank_size as usize]);
        image[code].contents = kernel.code.iter().flat_map(|word| word.to_le_bytes()).collect();
        image.add_section_symbol(code);
        if let (Some(section), Some(size)) = (shared, kernel.shared_size) {
            image[section].header.sh_size = (self.target.reserved_shared_bytes + size).into();
            if size > 0 {
                image.add_section_symbol(section);
            }
        }
        if let Some(section) = literals {
            image[section].contents.clone_from(&kernel.literals);
            image.add_section_symbol(section);
        }
        let definition = Definition {
            bind: binding(kernel.linkage),
            kind: elf::STT_FUNC,
            other: if kernel.is_function { 0 } else { SYMBOL_ENTRY },
            section: Some(code),
            size: image[code].contents.len() as u64,
            ..Definition::default()
        };
        let symbol = image.add_symbol(&kernel.name, definition);
        image[code].header.sh_link = SYMBOLS.0;
        if !self.cubin.cuda_release.has_notes(self.target) {
            let barriers = u64::from(kernel.barrier_count) << CUDA_12_BARRIER_SHIFT;
            image[code].header.sh_flags |= elf::SectionFlags(barriers);
        }
        let has_registers = Conventions::of(self.target).has_registers_in_header;
        let registers = if has_registers { kernel.register_count } else { 0 };
        image[code].header.sh_info = registers << 24 | symbol.0;
        symbol
    }

    /// Asks the loader to fill in the address table and the addresses in initializers.
    fn write_addresses(&mut self) {
        let cubin = self.cubin;
        if let Some(&section) = self.sections.data.get(ADDRESS_TABLE) {
            self.image[section].contents = vec![0; cubin.address_table.len() * ADDRESS_SIZE];
        }
        for (slot, symbol) in cubin.address_table.iter().enumerate().rev() {
            let offset = (slot * ADDRESS_SIZE) as u64;
            let kind = if self.is_entry(symbol) { RELOCATION_KERNEL } else { RELOCATION_ADDRESS };
            self.relocate(ADDRESS_TABLE, offset, kind, symbol, 0);
            if kind == RELOCATION_KERNEL {
                let SymbolIndex(kernel) = self.symbol(symbol);
                self.call_graph.pointed_to.insert([kernel, 0]);
            }
        }
        for (index, variable) in cubin.variables.iter().enumerate().rev() {
            for address in variable.addresses.iter().rev() {
                let offset = self.variables[index].1 + address.offset;
                // An address in global memory is its own generic address.
                let is_global = matches!(address.symbol, Symbol::Variable(target)
                    if home(&cubin.variables[target]) != CONSTANT_VARIABLES);
                let is_generic = address.is_generic || is_global;
                let kind = match address.byte {
                    Some(byte) => RELOCATION_GENERIC_BYTE + u32::from(byte),
                    None if self.is_entry(&address.symbol) => RELOCATION_KERNEL,
                    None if is_generic => RELOCATION_GENERIC_ADDRESS,
                    None if cubin.is_relocatable
                        && Conventions::of(self.target).has_function_table
                        && matches!(address.symbol, Symbol::Function(_)) =>
                    {
                        RELOCATION_FUNCTION
                    }
                    None => RELOCATION_ADDRESS,
                };
                self.relocate(home(variable), offset, kind, &address.symbol, address.addend);
            }
        }
    }

    fn is_entry(&self, symbol: &Symbol) -> bool {
        matches!(symbol, Symbol::Function(name) if self.entries.contains(name.as_str()))
    }

    fn relocate(&mut self, section: &str, offset: u64, kind: u32, symbol: &'a Symbol, addend: i64) {
        let symbol = self.symbol(symbol);
        let (tables, place) =
            (self.sections.relocations[section], (self.sections.data[section], offset));
        self.image.add_relocation(tables, place, kind, symbol, addend);
    }

    pub fn symbol(&mut self, symbol: &'a Symbol) -> SymbolIndex {
        match symbol {
            Symbol::Variable(index) => self.variables[*index].0,
            Symbol::Function(name) => self.function(name),
        }
    }

    /// The symbol of a function, which is left undefined if the module has no code for it.
    pub fn function(&mut self, name: &'a str) -> SymbolIndex {
        let other = if self.entries.contains(name) { SYMBOL_ENTRY } else { 0 };
        let undefined = Definition {
            bind: elf::STB_GLOBAL,
            kind: elf::STT_FUNC,
            other,
            ..Definition::default()
        };
        *self.functions.entry(name).or_insert_with(|| self.image.add_symbol(name, undefined))
    }
}
