//! Writes a [`Cubin`] as the ELF file that the driver loads, with ptxas's sections in its order.

use std::collections::BTreeMap;

use object::elf::{self, SHT_NOBITS, SHT_PROGBITS, SectionType};
use object::write::elf::{FileHeader, Rel};

use super::format::*;
use super::image::{
    Definition, Image, SYMBOLS, SectionIndex, Segment, SymbolIndex, add_string, pad, words_to_bytes,
};
use super::records::{Attribute, INSTRUCTION_SET_VERSION, Records, Value};
use super::{Cubin, Kernel, Linkage, Storage, Symbol, Variable};
use crate::target::{Features, Target};

const ALLOCATED: u64 = elf::SHF_ALLOC.0;
const WRITABLE: u64 = ALLOCATED | elf::SHF_WRITE.0;
const EXECUTABLE: u64 = ALLOCATED | elf::SHF_EXECINSTR.0;
const LINKED: u64 = elf::SHF_INFO_LINK.0;
const CODE_ALIGNMENT: u32 = 128;
const ADDRESS_SIZE: usize = 8;

impl Cubin {
    /// The bytes of the ELF file.
    ///
    /// # Panics
    /// If the architecture has no [`Target`].
    pub fn write(&self) -> Vec<u8> {
        let mut image = Image::new();
        let sections = Sections::add(&mut image, self);
        let mut writer = Writer {
            cubin: self,
            target: Target::of(self.architecture).expect("code is made for known targets only"),
            image,
            sections: &sections,
            variables: Vec::new(),
            system_calls: BTreeMap::new(),
        };
        writer.write_notes();
        writer.write_reserved_symbols();
        writer.write_variables();
        writer.write_kernels();
        writer.write_addresses();

        const ADDRESSES_ARE_64_BIT: u32 = 4;
        let number = u32::from(self.architecture.number);
        writer.image.into_bytes(&FileHeader {
            os_abi: elf::OsAbi(OS_ABI),
            abi_version: ABI_VERSION,
            e_type: elf::ET_EXEC,
            e_machine: elf::EM_CUDA,
            e_entry: 0,
            e_flags: elf::FileFlags(
                sections.target_note.0 << 24 | number << 8 | ADDRESSES_ARE_64_BIT,
            ),
        })
    }
}

/// The name of the section that holds a variable.
fn home(variable: &Variable) -> &'static str {
    match variable.storage {
        Storage::Constant { .. } => CONSTANT_VARIABLES,
        _ if variable.contents.is_some() || !variable.addresses.is_empty() => INITIALIZED_GLOBALS,
        _ => ZEROED_GLOBALS,
    }
}

/// Every section of the file. They are made first, and empty, because they name each other.
struct Sections {
    frames: SectionIndex,
    tool_note: SectionIndex,
    target_note: SectionIndex,
    module_info: SectionIndex,
    compatibility: SectionIndex,
    call_graph: SectionIndex,
    reserved_shared: SectionIndex,
    /// The sections of variables and addresses that the module needs, by name.
    data: BTreeMap<&'static str, SectionIndex>,
    /// The relocation tables of those that hold addresses.
    relocations: BTreeMap<&'static str, SectionIndex>,
    kernels: Vec<KernelSections>,
}

#[derive(Clone, Copy)]
struct KernelSections {
    info: SectionIndex,
    literals: Option<SectionIndex>,
    code: SectionIndex,
    shared: Option<SectionIndex>,
    parameters: SectionIndex,
}

impl Sections {
    fn add(image: &mut Image, cubin: &Cubin) -> Self {
        let table = |image: &mut Image, name: &str, kind, flags| {
            let index = image.add_section(name, SectionType(kind), flags, 4);
            image[index].header.sh_link = SYMBOLS.0;
            index
        };
        let kernels = cubin.kernels.iter();
        let frames = image.add_section(".debug_frame", SHT_PROGBITS, 0, 1);
        let tool_note = image.add_section(".note.nv.tkinfo", elf::SHT_NOTE, FLAG_TOOL_NOTE, 4);
        let target_note =
            image.add_section(".note.nv.cuinfo", elf::SHT_NOTE, FLAG_TARGET_NOTE | LINKED, 4);
        let module_info = table(image, MODULE_INFO, SECTION_INFO, 0);
        let compatibility =
            image.add_section(COMPATIBILITY, SectionType(SECTION_COMPATIBILITY), 0, 4);
        let info = Vec::from_iter(kernels.clone().map(|kernel| {
            table(image, &format!("{KERNEL_INFO}{}", kernel.name), SECTION_INFO, LINKED)
        }));
        let call_graph = table(image, ".nv.callgraph", SECTION_CALL_GRAPH, 0);

        let mut alignments = BTreeMap::new();
        let mut relocations = BTreeMap::new();
        if !cubin.address_table.is_empty() {
            alignments.insert(ADDRESS_TABLE, ADDRESS_SIZE as u32);
            relocations.insert(ADDRESS_TABLE, image.add_relocation_section(ADDRESS_TABLE));
        }
        for variable in &cubin.variables {
            let name = home(variable);
            let alignment = alignments.entry(name).or_insert(1);
            *alignment = variable.alignment.max(*alignment);
            if !variable.addresses.is_empty() {
                relocations.entry(name).or_insert_with(|| image.add_relocation_section(name));
            }
        }

        let mut data = BTreeMap::new();
        let mut add_data = |image: &mut Image, name: &'static str, kind, segment| {
            if let Some(&alignment) = alignments.get(name) {
                data.insert(name, add_loaded(image, name.into(), kind, segment, alignment));
            }
        };
        let per_kernel = |image: &mut Image, kernel: &Kernel, prefix, kind, segment, alignment| {
            add_loaded(image, format!("{prefix}{}", kernel.name), kind, segment, alignment)
        };
        add_data(image, ADDRESS_TABLE, SHT_PROGBITS, Segment::Constants);
        add_data(image, CONSTANT_VARIABLES, SHT_PROGBITS, Segment::Constants);
        let literals = Vec::from_iter(kernels.clone().map(|kernel| {
            (!kernel.literals.is_empty()).then(|| {
                per_kernel(image, kernel, KERNEL_LITERALS, SHT_PROGBITS, Segment::Constants, 4)
            })
        }));
        let code = Vec::from_iter(kernels.clone().map(|kernel| {
            per_kernel(image, kernel, KERNEL_CODE, SHT_PROGBITS, Segment::Code, CODE_ALIGNMENT)
        }));
        add_data(image, INITIALIZED_GLOBALS, SHT_PROGBITS, Segment::Data);
        let shared = Vec::from_iter(kernels.clone().map(|kernel| {
            let alignment = kernel.shared_alignment;
            kernel.shared_size.map(|_| {
                per_kernel(image, kernel, KERNEL_SHARED, SHT_NOBITS, Segment::Data, alignment)
            })
        }));
        let reserved_shared =
            add_loaded(image, ".nv.shared.reserved.0".into(), SHT_NOBITS, Segment::Data, 1);
        add_data(image, ZEROED_GLOBALS, SHT_NOBITS, Segment::Data);
        let kernels = Vec::from_iter(kernels.enumerate().map(|(index, kernel)| {
            let segment = Segment::Parameters;
            KernelSections {
                info: info[index],
                literals: literals[index],
                code: code[index],
                shared: shared[index],
                parameters: per_kernel(image, kernel, KERNEL_PARAMETERS, SHT_PROGBITS, segment, 4),
            }
        }));
        Self {
            frames,
            tool_note,
            target_note,
            module_info,
            compatibility,
            call_graph,
            reserved_shared,
            data,
            relocations,
            kernels,
        }
    }
}

fn add_loaded(
    image: &mut Image,
    name: String,
    kind: SectionType,
    segment: Segment,
    alignment: u32,
) -> SectionIndex {
    let flags = match segment {
        Segment::Constants | Segment::Parameters => ALLOCATED,
        Segment::Code => EXECUTABLE,
        Segment::Data => WRITABLE,
    };
    let index = image.add_section(name, kind, flags, alignment);
    image[index].segment = Some(segment);
    index
}

struct Writer<'a> {
    cubin: &'a Cubin,
    target: &'a Target,
    image: Image,
    sections: &'a Sections,
    /// The symbol of each variable, and its offset in its section.
    variables: Vec<(SymbolIndex, u64)>,
    system_calls: BTreeMap<&'a str, SymbolIndex>,
}

impl<'a> Writer<'a> {
    fn write_notes(&mut self) {
        const NOTE_VERSION: u32 = 2;
        const TARGET_NOTE: u32 = 1000;
        const TOOL_NOTE: u32 = 2000;
        let Sections { tool_note, target_note, compatibility, .. } = *self.sections;
        let architecture = self.cubin.architecture;

        // The input's name, the tool, its version, its build and its options.
        let options = format!("-arch {architecture} ");
        let mut strings = Vec::new();
        let offsets = ["", "warpsmith", env!("CARGO_PKG_VERSION"), "", &options]
            .map(|text| add_string(&mut strings, text));
        let tool = [words_to_bytes(&[NOTE_VERSION]), words_to_bytes(&offsets), strings].concat();
        self.write_note(tool_note, TOOL_NOTE, tool);

        let target = [u32::from(architecture.number) << 16 | NOTE_VERSION, TOOLKIT_VERSION];
        self.write_note(target_note, TARGET_NOTE, words_to_bytes(&target));
        self.image[target_note].header.sh_link = tool_note.0;
        self.image[target_note].header.sh_info = compatibility.0;

        let mut records = Records::default();
        let is_specific = architecture.features == Features::Specific;
        records.add_raw(COMPATIBILITY_SPECIFIC_TARGET, Value::Byte(is_specific.into()));
        let mut needs = self.cubin.kernels.iter().map(|kernel| kernel.requirements);
        let class = needs.clone().map(|needs| needs.class).max().unwrap_or_default();
        records.add_raw(COMPATIBILITY_CLASS, Value::Byte(class as u8));
        records.add_raw(5, Value::Byte(5));
        records.add_raw(7, Value::Short(INSTRUCTION_SET_VERSION));
        let uses_tensor_maps = needs.any(|needs| needs.uses_tensor_maps);
        records.add_raw(COMPATIBILITY_TENSOR_MAPS, Value::Byte(uses_tensor_maps.into()));
        records.add_raw(6, Value::Byte(1));
        records.add_raw(11, Value::Words(vec![0, 0]));
        self.image[compatibility].contents = records.0;
    }

    fn write_note(&mut self, section: SectionIndex, kind: u32, mut description: Vec<u8>) {
        const OWNER: &[u8] = b"NVIDIA Corp\0";
        let size = pad(&mut description, 4) as u32;
        let header = words_to_bytes(&[OWNER.len() as u32, size, kind]);
        self.image[section].contents = [&header, OWNER, &description].concat();
        self.image.add_section_symbol(section);
    }

    fn write_reserved_symbols(&mut self) {
        let weak = Definition { bind: elf::STB_WEAK, ..Definition::default() };
        let offset = Definition { kind: elf::STT_OBJECT, size: 4, ..weak };
        self.image.add_symbol(".nv.reservedSmem.offset0", offset);
        let section = Some(self.sections.reserved_shared);
        let alias = Definition { other: SYMBOL_RESERVED_SHARED, section, ..weak };
        self.image.add_symbol("__nv_reservedSMEM_offset_0_alias", alias);
        self.image.add_section_symbol(self.sections.frames);
        self.image.add_section_symbol(self.sections.call_graph);
    }

    fn write_variables(&mut self) {
        for &section in self.sections.data.values() {
            self.image.add_section_symbol(section);
        }
        for variable in &self.cubin.variables {
            let index = self.sections.data[home(variable)];
            let section = &mut self.image[index];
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
            let definition = Definition {
                bind: if variable.is_visible { elf::STB_GLOBAL } else { elf::STB_LOCAL },
                kind: elf::STT_OBJECT,
                other: if variable.storage == Storage::Managed { SYMBOL_MANAGED } else { 0 },
                section: Some(index),
                value: offset,
                size: variable.size,
            };
            self.variables.push((self.image.add_symbol(&variable.name, definition), offset));
        }
    }

    fn write_kernels(&mut self) {
        let (mut records, mut stacks) = (Records::default(), Records::default());
        // The graph's four markers open the lists of calls, of functions whose address is taken,
        // of indirect callers, and of references. Only the first has entries in a whole program.
        let mut call_graph = vec![0, -1_i32 as u32];
        for (kernel, &sections) in self.cubin.kernels.iter().zip(&self.sections.kernels) {
            let symbol = self.write_code(kernel, sections);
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
            stacks.add_words(Attribute::StackSize, &[symbol.0, kernel.stack_size]);

            let names = kernel.system_calls.iter().map(|(_, name)| name);
            let mut callees = Vec::from_iter(names.map(|name| self.system_call(name).0));
            callees.sort_unstable();
            callees.dedup();
            call_graph.extend(callees.iter().rev().flat_map(|&callee| [symbol.0, callee]));

            let bank = self.image.add_section_symbol(sections.parameters);
            self.image[sections.info].contents =
                Records::of_kernel(kernel, self.target, bank, &callees).0;
        }
        if self.cubin.kernels.is_empty() {
            records.add(Attribute::InstructionSetVersion, Value::Short(INSTRUCTION_SET_VERSION));
        }
        self.image[self.sections.module_info].contents = [records.0, stacks.0].concat();
        call_graph.extend([0, -2, 0, -3, 0, -4].map(i32::cast_unsigned));
        self.image[self.sections.call_graph].header.sh_entsize = 8;
        self.image[self.sections.call_graph].contents = words_to_bytes(&call_graph);
    }

    /// Fills a kernel's loaded sections and gives its symbol.
    fn write_code(&mut self, kernel: &Kernel, sections: KernelSections) -> SymbolIndex {
        let image = &mut self.image;
        let KernelSections { info, literals, code, shared, parameters } = sections;
        for section in [Some(info), literals, shared, Some(parameters)].into_iter().flatten() {
            image[section].header.sh_flags |= elf::SHF_INFO_LINK;
            image[section].header.sh_info = code.0;
        }
        let bank_size = self.target.bank0.parameters + kernel.parameter_size();
        image[parameters].contents = vec![0; bank_size as usize];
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
            bind: match kernel.linkage {
                Linkage::Visible => elf::STB_GLOBAL,
                Linkage::Weak => elf::STB_WEAK,
                Linkage::Local => elf::STB_LOCAL,
            },
            kind: elf::STT_FUNC,
            other: SYMBOL_ENTRY,
            section: Some(code),
            value: 0,
            size: image[code].contents.len() as u64,
        };
        let symbol = image.add_symbol(&kernel.name, definition);
        image[code].header.sh_link = SYMBOLS.0;
        image[code].header.sh_info = symbol.0;
        symbol
    }

    /// Asks the loader to fill in the address table and the addresses in initializers.
    fn write_addresses(&mut self) {
        let cubin = self.cubin;
        for (name, &table) in &self.sections.relocations {
            self.image[table].header.sh_info = self.sections.data[name].0;
        }
        if let Some(&section) = self.sections.data.get(ADDRESS_TABLE) {
            self.image[section].contents = vec![0; cubin.address_table.len() * ADDRESS_SIZE];
        }
        for (slot, symbol) in cubin.address_table.iter().enumerate().rev() {
            let offset = (slot * ADDRESS_SIZE) as u64;
            self.relocate(ADDRESS_TABLE, offset, RELOCATION_ADDRESS, symbol, 0);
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
                    None if is_generic => RELOCATION_GENERIC_ADDRESS,
                    None => RELOCATION_ADDRESS,
                };
                self.relocate(home(variable), offset, kind, &address.symbol, address.addend);
            }
        }
    }

    fn relocate(&mut self, section: &str, offset: u64, kind: u32, symbol: &'a Symbol, addend: i64) {
        let symbol = match symbol {
            Symbol::Variable(index) => self.variables[*index].0,
            Symbol::SystemCall(name) => self.system_call(name),
        };
        let r_type = elf::RelocationType(kind);
        let relocation = Rel { r_offset: offset, r_sym: symbol.0, r_type, r_addend: addend };
        self.image.add_relocation(self.sections.relocations[section], &relocation);
    }

    fn system_call(&mut self, name: &'a str) -> SymbolIndex {
        let undefined =
            Definition { bind: elf::STB_GLOBAL, kind: elf::STT_FUNC, ..Definition::default() };
        *self.system_calls.entry(name).or_insert_with(|| self.image.add_symbol(name, undefined))
    }
}
