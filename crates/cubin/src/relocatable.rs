//! What the writer adds for nvlink: relocations in code, signatures, and a complete call graph.

use std::collections::{BTreeMap, BTreeSet};

use object::elf;

use crate::{
    AddressPart, CudaRelease, Kernel, Relocation, Storage, Symbol,
    conventions::Conventions,
    format::*,
    image::{Definition, SymbolIndex, words_to_bytes},
    is_driver_function,
    write::Writer,
};

/// Stands for the start of the linker's table of functions, which indirect calls go through.
const FUNCTION_TABLE: &str = "__UFT_OFFSET";
/// The linker defines these.
const TABLE_SYMBOLS: [&str; 8] = [
    "__UDT_OFFSET",
    FUNCTION_TABLE,
    "__UFT_CANONICAL",
    "__UDT_CANONICAL",
    "__UFT",
    "__UDT",
    "__UFT_END",
    "__UDT_END",
];

/// The four lists of `.nv.callgraph`, as pairs of a symbol and something else.
#[derive(Default)]
pub struct CallGraph {
    pub calls: BTreeSet<[u32; 2]>,
    /// With their signatures, as are the indirect callers.
    pub pointed_to: BTreeSet<[u32; 2]>,
    indirect_callers: BTreeSet<[u32; 2]>,
    /// Who takes whose address.
    references: BTreeSet<[u32; 2]>,
}

impl CallGraph {
    pub fn into_bytes(self) -> Vec<u8> {
        let lists = [self.calls, self.pointed_to, self.indirect_callers, self.references];
        let marked = lists.into_iter().zip(1_u32..).flat_map(|(pairs, number)| {
            [[0, number.wrapping_neg()]].into_iter().chain(pairs).flatten()
        });
        words_to_bytes(&Vec::from_iter(marked))
    }
}

impl Kernel {
    /// The names of the functions in other sections that its code calls or points to.
    pub(crate) fn named_functions(&self) -> impl Iterator<Item = (&str, AddressPart)> {
        let linked = self.relocations.iter().filter_map(|relocation| match &relocation.symbol {
            Symbol::Function(name) => Some((name.as_str(), relocation.part)),
            Symbol::Variable(_) => None,
        });
        self.system_calls.iter().map(|call| (call.1.as_str(), AddressPart::Call)).chain(linked)
    }
}

impl<'a> Writer<'a> {
    pub(crate) fn write_table_symbols(&mut self) {
        let kind = elf::STT_OBJECT;
        let definition = Definition { bind: elf::STB_WEAK, kind, size: 8, ..Definition::default() };
        for name in TABLE_SYMBOLS {
            self.functions.insert(name, self.image.add_symbol(name, definition));
        }
    }

    /// Asks the linker, or the loader, to fill in the addresses in the code.
    pub(crate) fn write_code_relocations(&mut self) {
        let (cubin, conventions) = (self.cubin, Conventions::of(self.target));
        for (kernel, sections) in cubin.kernels.iter().zip(&self.sections.kernels) {
            let (tables, place) =
                (sections.relocations, |offset: u32| (sections.code, offset.into()));
            for Relocation { offset, symbol, part, addend } in kernel.relocations.iter().rev() {
                let [low, high] = match symbol {
                    // A return address.
                    Symbol::Function(_) if *addend != 0 => RELOCATION_ADDRESS_WORDS,
                    Symbol::Function(name) if self.entries.contains(&**name) => {
                        RELOCATION_KERNEL_WORDS
                    }
                    Symbol::Function(_)
                        if conventions.has_function_table && cubin.is_relocatable =>
                    {
                        RELOCATION_FUNCTION_WORDS
                    }
                    Symbol::Function(_) => RELOCATION_ADDRESS_WORDS,
                    &Symbol::Variable(index) => match cubin.variables[index].storage {
                        Storage::Shared => [RELOCATION_SHARED_OFFSET; 2],
                        Storage::Constant { .. } => [RELOCATION_CONSTANT_OFFSET; 2],
                        Storage::Global | Storage::Managed => RELOCATION_ADDRESS_WORDS,
                    },
                };
                let kind = match part {
                    AddressPart::Low => low,
                    AddressPart::High => high,
                    AddressPart::Call => conventions.call_relocation,
                };
                let symbol = self.symbol(symbol);
                self.image.add_relocation(tables, place(*offset), kind, symbol, *addend);
            }
            for &offset in kernel.indirect_calls.iter().filter(|_| conventions.has_function_table) {
                let (kind, symbol) = (RELOCATION_INDIRECT_CALL, self.functions[FUNCTION_TABLE]);
                self.image.add_relocation(tables, place(offset), kind, symbol, 0);
            }
        }
    }

    /// Tells the linker where calls through pointers may go, so that it keeps those functions and
    /// counts their registers, and what each function takes, so that it can compare declarations.
    pub(crate) fn write_signatures(&mut self) {
        let cubin = self.cubin;
        let mut offsets = BTreeMap::new();
        let mut intern = |writer: &mut Self, text: String| {
            *offsets.entry(text).or_insert_with_key(|text| writer.image.add_name(text))
        };
        let stored = cubin.variables.iter().flat_map(|variable| &variable.addresses);
        let mut pointed_to = BTreeSet::from_iter(stored.filter_map(|it| match &it.symbol {
            Symbol::Function(name) => Some(name.as_str()),
            Symbol::Variable(_) => None,
        }));
        for kernel in &cubin.kernels {
            let SymbolIndex(own) = self.function(&kernel.name);
            for (name, _) in kernel.named_functions().filter(|named| named.1 != AddressPart::Call) {
                let SymbolIndex(pointee) = self.function(name);
                self.call_graph.references.insert([own, pointee]);
                pointed_to.insert(name);
            }
            for signature in &kernel.indirect_signatures {
                let signature = intern(self, signature.clone());
                self.call_graph.indirect_callers.insert([own, signature]);
            }
        }
        // nvlink deletes an alias that nothing reaches, and with it the section of its function.
        for alias in &cubin.aliases {
            let [own, function] = [&alias.name, &alias.function].map(|name| self.function(name).0);
            for pairs in [&mut self.call_graph.calls, &mut self.call_graph.references] {
                let users = pairs.iter().filter(|&&[user, used]| used == function && user != own);
                pairs.extend(Vec::from_iter(users.map(|&[user, _]| [user, own])));
            }
            if pointed_to.contains(alias.function.as_str()) {
                pointed_to.insert(&alias.name);
            }
        }
        let mut others = Vec::new();
        for (name, signature) in &cubin.signatures {
            let Some(&SymbolIndex(symbol)) = self.functions.get(name.as_str()) else { continue };
            let is_frugal = cubin.cuda_release.has_frugal_driver(self.target);
            let signature = match is_frugal && is_driver_function(name) {
                true => intern(self, frugal_signature(signature, cubin.cuda_release)),
                false => intern(self, signature.clone()),
            };
            match pointed_to.remove(name.as_str()) {
                true => _ = self.call_graph.pointed_to.insert([symbol, signature]),
                false => others.extend([symbol, signature]),
            }
        }
        // What is left are kernels, which have no signature.
        let kernels = pointed_to.into_iter().map(|name| [self.functions[name].0, 0]);
        self.call_graph.pointed_to.extend(kernels);
        if let Some(section) = self.sections.signatures {
            self.image[section].header.sh_entsize = 8;
            self.image[section].contents = words_to_bytes(&others);
            self.image.add_section_symbol(section);
        }
    }
}

/// The signature of a function of the driver's goes on to say how its convention differs: how many
/// registers hold arguments, and that it overwrites fewer than others may.
fn frugal_signature(signature: &str, release: CudaRelease) -> String {
    // The letters of the parameters follow a `#` and that of the result.
    let parameters = signature.bytes().skip(2);
    let end_of = |end: u32, kind| if kind == b'l' { end.next_multiple_of(2) + 2 } else { end + 1 };
    let registers = if release.is_cuda_13() { 12 } else { parameters.fold(0, end_of) };
    format!("{signature}|{registers}p4r20sRx{:064x}", 0xfff9)
}
