//! Which sections a cubin has, in ptxas's order.

use std::collections::BTreeMap;

use object::elf::{self, SHT_NOBITS, SHT_PROGBITS, SectionType};
use warpsmith_isa::Target;

use crate::{
    Cubin, Kernel, Linkage, Storage, Variable,
    conventions::Conventions,
    debug::DebugSection,
    format::*,
    image::{Image, RelocationTables, SYMBOLS, SectionIndex, Segment},
};

const ALLOCATED: u64 = elf::SHF_ALLOC.0;
const WRITABLE: u64 = ALLOCATED | elf::SHF_WRITE.0;
const EXECUTABLE: u64 = ALLOCATED | elf::SHF_EXECINSTR.0;
const LINKED: u64 = elf::SHF_INFO_LINK.0;
const CODE_ALIGNMENT: u32 = 128;
pub(crate) const ADDRESS_SIZE: usize = 8;

/// Whether a section of this file holds the variable.
pub(crate) fn is_defined(variable: &Variable) -> bool {
    !matches!(variable.linkage, Linkage::External | Linkage::Common)
}

/// The name of the section that holds a variable.
pub(crate) fn home(variable: &Variable) -> &'static str {
    match variable.storage {
        Storage::Constant { .. } => CONSTANT_VARIABLES,
        Storage::Shared => SHARED_VARIABLES,
        _ if variable.contents.is_some() || !variable.addresses.is_empty() => INITIALIZED_GLOBALS,
        _ => ZEROED_GLOBALS,
    }
}

/// Every section of the file. They are made first, and empty, because they name each other.
pub(crate) struct Sections {
    pub debug: Vec<(SectionIndex, RelocationTables)>,
    /// About the tool, and about the target.
    pub notes: Option<[SectionIndex; 2]>,
    pub module_info: SectionIndex,
    pub compatibility: Option<SectionIndex>,
    pub call_graph: SectionIndex,
    pub relocation_actions: Option<SectionIndex>,
    pub signatures: Option<SectionIndex>,
    pub reserved_shared: Option<SectionIndex>,
    /// The sections of variables and addresses that the module needs, by name.
    pub data: BTreeMap<&'static str, SectionIndex>,
    /// The relocation tables of those that hold addresses.
    pub relocations: BTreeMap<&'static str, RelocationTables>,
    pub kernels: Vec<KernelSections>,
}

#[derive(Clone, Copy)]
pub(crate) struct KernelSections {
    pub info: SectionIndex,
    pub literals: Option<SectionIndex>,
    pub code: SectionIndex,
    pub relocations: RelocationTables,
    pub shared: Option<SectionIndex>,
    pub parameters: Option<SectionIndex>,
    /// The relocations of the parameters' bank.
    pub handles: RelocationTables,
}

impl Sections {
    pub fn add(image: &mut Image, cubin: &Cubin, target: &Target, debug: &[DebugSection]) -> Self {
        let conventions = Conventions::of(target);
        let table = |image: &mut Image, name: &str, kind, flags| {
            let index = image.add_section(name, SectionType(kind), flags, 4);
            image[index].header.sh_link = SYMBOLS.0;
            index
        };
        let kernels = cubin.kernels.iter();
        let debug_indices =
            Vec::from_iter(debug.iter().map(|it| image.add_section(&it.name, SHT_PROGBITS, 0, 1)));
        let target_note =
            if cubin.cuda_release.is_cuda_13() { TARGET_NOTE } else { CUDA_12_TARGET_NOTE };
        let notes = cubin.cuda_release.has_notes(target).then(|| {
            [(TOOL_NOTE, FLAG_TOOL_NOTE), (target_note, FLAG_TARGET_NOTE)]
                .map(|(name, flags)| image.add_section(name, elf::SHT_NOTE, flags, 4))
        });
        let module_info = table(image, MODULE_INFO, SECTION_INFO, 0);
        let compatibility = (conventions.has_compatibility_section && notes.is_some())
            .then(|| image.add_section(COMPATIBILITY, SectionType(SECTION_COMPATIBILITY), 0, 4));
        let info = Vec::from_iter(kernels.clone().map(|kernel| {
            table(image, &format!("{KERNEL_INFO}{}", kernel.name), SECTION_INFO, LINKED)
        }));
        let call_graph = table(image, ".nv.callgraph", SECTION_CALL_GRAPH, 0);

        let relocation_actions =
            (!conventions.stores_all_addends && !cubin.is_relocatable).then(|| {
                image.add_section(".nv.rel.action", SectionType(SECTION_RELOCATION_ACTIONS), 0, 8)
            });
        let signatures =
            cubin.is_relocatable.then(|| table(image, ".nv.prototype", SECTION_SIGNATURES, 0));
        let code_relocations = Vec::from_iter(kernels.clone().map(|kernel| {
            let addends = kernel.relocations.iter().map(|relocation| relocation.addend);
            let calls =
                kernel.indirect_calls.iter().filter(|_| conventions.has_function_table).map(|_| 0);
            let kinds = addends.chain(calls).map(|addend| (RELOCATION_ADDRESS, addend));
            image.add_relocation_tables(&[KERNEL_CODE, &kernel.name].concat(), kinds)
        }));
        let handles = Vec::from_iter(kernels.clone().map(|kernel| {
            let kinds = kernel.references.iter().map(|_| (RELOCATION_ADDRESS, 0));
            image.add_relocation_tables(&[KERNEL_PARAMETERS, &kernel.name].concat(), kinds)
        }));
        let add_debug_tables = |image: &mut Image| {
            Vec::from_iter(debug.iter().map(|section| {
                let kept = section.references.iter().filter(|it| it.is_kept(cubin.is_relocatable));
                image.add_relocation_tables(&section.name, kept.map(|it| (it.kind, it.addend)))
            }))
        };
        let early_debug_tables =
            conventions.has_early_debug_tables.then(|| add_debug_tables(image));

        let mut alignments = BTreeMap::new();
        let mut relocations = BTreeMap::new();
        if !cubin.address_table.is_empty() {
            alignments.insert(ADDRESS_TABLE, ADDRESS_SIZE as u32);
            let tables = image.add_relocation_tables(ADDRESS_TABLE, [(RELOCATION_ADDRESS, 0)]);
            relocations.insert(ADDRESS_TABLE, tables);
        }
        let defined = cubin.variables.iter().filter(|variable| is_defined(variable));
        for variable in defined.clone() {
            let name = home(variable);
            let alignment = alignments.entry(name).or_insert(1);
            *alignment = variable.alignment.max(*alignment);
            if !variable.addresses.is_empty() {
                relocations.entry(name).or_insert_with(|| {
                    let held = defined.clone().filter(|it| home(it) == name);
                    let addresses = held.flat_map(|it| &it.addresses);
                    image.add_relocation_tables(
                        name,
                        addresses.map(|it| (RELOCATION_ADDRESS, it.addend)),
                    )
                });
            }
        }

        let debug_tables = early_debug_tables.unwrap_or_else(|| add_debug_tables(image));
        let debug = debug_indices.into_iter().zip(debug_tables).collect();

        let mut data = BTreeMap::new();
        let mut add_data = |image: &mut Image, name: &'static str, kind, segment| {
            if let Some(&alignment) = alignments.get(name) {
                data.insert(name, add_loaded(image, name.into(), kind, segment, alignment));
            }
        };
        let per_kernel = |image: &mut Image, kernel: &Kernel, prefix, kind, segment, alignment| {
            add_loaded(image, format!("{prefix}{}", kernel.name), kind, segment, alignment)
        };
        let mut banks = [ADDRESS_TABLE, CONSTANT_VARIABLES];
        banks.rotate_left(usize::from(!conventions.separates_constants));
        for bank in banks {
            add_data(image, bank, SHT_PROGBITS, Segment::Constants);
        }
        let literals = Vec::from_iter(kernels.clone().map(|kernel| {
            (!kernel.literals.is_empty()).then(|| {
                per_kernel(image, kernel, KERNEL_LITERALS, SHT_PROGBITS, Segment::Constants, 4)
            })
        }));
        let add_parameters = |image: &mut Image, kernel: &Kernel| {
            (!kernel.is_function).then(|| {
                per_kernel(image, kernel, KERNEL_PARAMETERS, SHT_PROGBITS, Segment::Parameters, 4)
            })
        };
        let early_parameters = Vec::from_iter(
            kernels
                .clone()
                .filter(|_| !conventions.separates_constants)
                .map(|it| add_parameters(image, it)),
        );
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
        let names_reserved =
            conventions.names_reserved_shared && cubin.cuda_release.names_reserved_shared();
        let reserved_shared = (names_reserved && !cubin.is_relocatable).then(|| {
            add_loaded(image, ".nv.shared.reserved.0".into(), SHT_NOBITS, Segment::Data, 1)
        });
        add_data(image, ZEROED_GLOBALS, SHT_NOBITS, Segment::Data);
        add_data(image, SHARED_VARIABLES, SHT_NOBITS, Segment::Data);
        let kernels = Vec::from_iter(kernels.enumerate().map(|(index, kernel)| KernelSections {
            info: info[index],
            literals: literals[index],
            code: code[index],
            shared: shared[index],
            relocations: code_relocations[index],
            handles: handles[index],
            parameters: if conventions.separates_constants {
                add_parameters(image, kernel)
            } else {
                early_parameters[index]
            },
        }));
        let sections = Self {
            debug,
            notes,
            module_info,
            compatibility,
            call_graph,
            relocation_actions,
            signatures,
            reserved_shared,
            data,
            relocations,
            kernels,
        };
        if cubin.is_relocatable {
            sections.retype_for_linker(image);
        }
        sections
    }

    fn retype_for_linker(&self, image: &mut Image) {
        let data = [
            (CONSTANT_VARIABLES, SECTION_CONSTANTS + 3),
            (INITIALIZED_GLOBALS, SECTION_INITIALIZED_GLOBALS),
            (ZEROED_GLOBALS, SECTION_ZEROED_GLOBALS),
            (SHARED_VARIABLES, SECTION_SHARED),
        ];
        let data = data.map(|(name, kind)| (self.data.get(name).copied(), kind));
        let own = self.kernels.iter().flat_map(|kernel| {
            [
                (kernel.parameters, SECTION_CONSTANTS),
                (kernel.literals, SECTION_CONSTANTS + 2),
                (kernel.shared, SECTION_SHARED),
            ]
        });
        for (section, kind) in data.into_iter().chain(own) {
            section.into_iter().for_each(|section| image[section].written_type = Some(kind));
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
