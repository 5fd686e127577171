//! Where a module's global and constant variables live.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use warpsmith_cubin::{self as cubin, StoredAddress};
use warpsmith_isa::{Feature, Target};

use super::{
    call_graph::CallGraph,
    gradients,
    symbols::{self, Symbols},
};
use crate::{
    Diagnostic, Severity,
    ir::{CallTarget, SystemCall},
    lower::Settings,
    ptx::{self, FunctionId, Linkage, Space, VariableId},
};

/// The constant bank that tells where in a kernel's code the function of each pointer lies.
pub const POINTER_BANK: u8 = 2;
/// The constant bank of `.const` variables.
pub const VARIABLE_BANK: u8 = 3;
/// The constant bank of the addresses that the loader fills in.
pub const ADDRESS_BANK: u8 = 4;
/// The size of an address in those banks.
const ADDRESS_BYTES: u32 = 8;
/// The variable that holds the addresses for which that bank has no room. No PTX can name it.
const DISTANT_ADDRESSES: &str = ".addresses";

/// What all the kernels of a module share.
#[derive(Default)]
pub struct ModuleLayout {
    pub variables: Vec<cubin::Variable>,
    /// The index of each among them.
    pub indices: SecondaryMap<VariableId, Option<usize>>,
    /// The names of the registers in which a debugger looks for each function's variables.
    pub watched_registers: SecondaryMap<FunctionId, BTreeSet<String>>,
    pub address_table: Vec<cubin::Symbol>,
    /// A constant's offset in its bank, or the offset of a global's address in that of addresses.
    pub(super) offsets: SecondaryMap<VariableId, Option<u32>>,
    /// The globals that the bank has no room for. Their addresses lie in a variable of their own:
    /// this gives the offset of its address in the bank, and that of theirs within it.
    pub(super) distant_offsets: FxHashMap<VariableId, [u32; 2]>,
    /// The declarations that stand for functions of the driver.
    pub(super) system_calls: FxHashMap<FunctionId, CallTarget>,
    /// The functions of the driver that instructions call, by their names, with their signatures.
    implied_calls: BTreeMap<String, (CallTarget, String)>,
    pub references: Vec<cubin::Reference>,
    /// The index of each among them.
    pub(super) reference_indices: FxHashMap<VariableId, usize>,
    /// Where the addresses of kernels lie in their bank.
    pub(super) kernel_offsets: FxHashMap<FunctionId, u32>,
    pub graph: CallGraph,
    /// What stands for the addresses in a relocatable module, which has no table of them.
    pub symbols: Option<Symbols>,
    /// Whether a kernel takes a `.ptr .const` parameter, which points to a buffer in global memory.
    /// Any address of a constant may then be one of those, so all of them are generic addresses.
    pub(super) has_generic_constants: bool,
    constant_end: u64,
    bank_size: u64,
}

impl ModuleLayout {
    pub fn new(
        module: &ptx::Module,
        target: &Target,
        settings: Settings,
    ) -> Result<Self, Diagnostic> {
        let limit = u64::from(target.limits.constant_bytes);
        let mut layout =
            Self { graph: CallGraph::new(module), bank_size: limit, ..Self::default() };
        let mut pointees = module.variables.values().filter_map(|variable| variable.pointee);
        layout.has_generic_constants = pointees.any(|pointee| pointee.space == Some(Space::Const));
        if settings.is_relocatable {
            // Debuggers know a function by its section.
            layout.graph.separate(module, settings.describes_frames);
            layout.add_symbols(module)?;
            layout.add_implied_calls(target);
            return Ok(layout);
        }
        layout.add_system_calls(module);
        layout.add_named_kernels(module);
        layout.add_implied_calls(target);
        layout.add_references(module);
        let mut indices = SecondaryMap::<VariableId, Option<usize>>::new();
        let defined = || {
            module.variables.iter().filter(|(_, variable)| {
                matches!(variable.space, Space::Global | Space::Const)
                    && variable.linkage != Linkage::Extern
                    && !variable.element.is_opaque()
            })
        };
        let mut globals = Vec::new();
        for (id, variable) in defined() {
            let (index, storage) = (layout.variables.len(), layout.place(variable)?);
            match storage {
                cubin::Storage::Constant { offset } => layout.offsets[id] = Some(offset),
                _ => globals.push((id, index)),
            }
            indices[id] = Some(index);
            let mut described = describe(variable, storage);
            if variable.linkage == Linkage::Common {
                described.linkage = cubin::Linkage::Visible;
            }
            layout.variables.push(described);
        }
        layout.add_addresses(module, globals)?;
        // No function has the number zero.
        let most = limit / u64::from(ADDRESS_BYTES) - 1;
        if let Some(&id) = layout.graph.pointed_to.get(most as usize) {
            let message = format!("File takes the addresses of more than {most} functions");
            return Err(Diagnostic::error(module.functions[id].span, message));
        }
        for (index, (_, variable)) in defined().enumerate() {
            for fixup in variable.initializer.iter().flat_map(|initializer| &initializer.fixups) {
                let outcome =
                    layout.fix_up(module, index, &layout.widened(module, fixup), &indices);
                outcome.map_err(|message| Diagnostic::error(variable.span, message))?;
            }
        }
        Ok(Self { indices, ..layout })
    }

    /// Gives each global, which comes with its index among the variables, a slot for its address.
    fn add_addresses(
        &mut self,
        module: &ptx::Module,
        mut globals: Vec<(VariableId, usize)>,
    ) -> Result<(), Diagnostic> {
        let slots = self.bank_size as usize / ADDRESS_BYTES as usize;
        let Some(room) = slots.checked_sub(self.address_table.len() + 1) else {
            let message = format!("File takes the addresses of more than {} kernels", slots - 1);
            return Err(Diagnostic::new(Severity::Error, None, message));
        };
        let mut distant = Vec::new();
        if globals.len() > room {
            // The loader is known to put the address of a managed variable only in the bank.
            globals.sort_by_key(|&(id, _)| !module.variables[id].is_managed);
            distant = globals.split_off(room);
        }
        for (id, index) in globals {
            self.offsets[id] = Some(self.next_address_offset());
            self.address_table.push(cubin::Symbol::Variable(index));
        }
        let Some(first) = distant.first().map(|it| &module.variables[it.0]) else { return Ok(()) };
        if first.is_managed {
            let message = format!("File has more than {room} managed variables");
            return Err(Diagnostic::error(first.span, message));
        }
        let (slot, mut addresses) = (self.next_address_offset(), Vec::new());
        for ((id, index), offset) in distant.into_iter().zip((0..).step_by(ADDRESS_BYTES as usize))
        {
            self.distant_offsets.insert(id, [slot, offset]);
            let (offset, symbol) = (offset.into(), cubin::Symbol::Variable(index));
            addresses.push(StoredAddress {
                offset,
                symbol,
                addend: 0,
                is_generic: true,
                byte: None,
            });
        }
        self.address_table.push(cubin::Symbol::Variable(self.variables.len()));
        self.variables.push(cubin::Variable {
            name: DISTANT_ADDRESSES.into(),
            storage: cubin::Storage::Global,
            size: u64::from(ADDRESS_BYTES) * addresses.len() as u64,
            alignment: ADDRESS_BYTES,
            linkage: cubin::Linkage::Local,
            contents: Some(Vec::new()),
            addresses,
        });
        Ok(())
    }

    /// Where the next entry of the address table will lie in its bank.
    fn next_address_offset(&self) -> u32 {
        ADDRESS_BYTES * self.address_table.len() as u32
    }

    /// Gives a slot in the address table to each kernel whose address is taken.
    fn add_named_kernels(&mut self, module: &ptx::Module) {
        for &id in &self.graph.named_kernels {
            self.kernel_offsets.insert(id, self.next_address_offset());
            self.address_table.push(cubin::Symbol::Function(module.functions[id].name.into()));
        }
    }

    /// Chooses a variable's storage, and gives a constant its place in the bank.
    pub(super) fn place(&mut self, variable: &ptx::Variable) -> Result<cubin::Storage, Diagnostic> {
        use cubin::Storage::*;
        match variable.space {
            Space::Const if variable.linkage == Linkage::Extern => {
                return Ok(Constant { offset: 0 });
            }
            Space::Const => {}
            Space::Shared => return Ok(Shared),
            _ => return Ok(if variable.is_managed { Managed } else { Global }),
        }
        let offset = self.constant_end.next_multiple_of(variable.alignment.into());
        let (end, limit) = (offset.saturating_add(variable.size), self.bank_size);
        if end > limit {
            let message =
                format!("File uses too much global constant data ({end:#x} bytes, {limit:#x} max)");
            return Err(Diagnostic::error(variable.span, message));
        }
        self.constant_end = end;
        Ok(Constant { offset: offset as u32 })
    }

    fn add_system_calls(&mut self, module: &ptx::Module) {
        for &id in self.graph.summaries.values().flat_map(|summary| &summary.callees) {
            let function = &module.functions[id];
            if function.body.is_none() && cubin::is_driver_function(function.name) {
                self.system_calls
                    .entry(id)
                    .or_insert_with(|| system_call(&mut self.address_table, function.name));
            }
        }
    }

    fn add_implied_calls(&mut self, target: &Target) {
        let mut functions = Vec::new();
        if target.has(Feature::GRADIENT_CALLS) || self.symbols.is_some() {
            let names = self.graph.gradient_functions.iter();
            functions.extend(names.map(|name| (name.clone(), gradients::signature(name))));
        }
        if !target.has(Feature::REMOTE_BULK_COPIES) && self.graph.may_meet_other_blocks() {
            let copies = self.graph.remote_copies.iter();
            functions.extend(copies.map(|copy| (copy.driver_function(), copy.signature())));
        }
        for (name, signature) in functions {
            let callee = match &mut self.symbols {
                Some(symbols) => {
                    CallTarget::Symbol(symbols.table.push(cubin::Symbol::Function(name.clone())))
                }
                None => system_call(&mut self.address_table, &name),
            };
            self.implied_calls.insert(name, (callee, signature));
        }
    }

    pub(super) fn implied_call(&self, name: &str) -> Option<CallTarget> {
        self.implied_calls.get(name).map(|&(callee, _)| callee)
    }

    /// Whether the callee's need of registers is unknown. Like ptxas, this takes `vprintf` and the
    /// other system calls to fit in the fewest that a warp can have.
    pub(super) fn is_foreign(&self, callee: CallTarget) -> bool {
        matches!(callee, CallTarget::Symbol(_) | CallTarget::Address)
            || self.implied_calls.values().any(|&(implied, _)| implied == callee)
    }

    fn add_references(&mut self, module: &ptx::Module) {
        let references = module.variables.iter().filter_map(|(id, variable)| {
            let kind = match (variable.space, variable.element) {
                _ if module.has_independent_samplers
                    || variable.size > variable.element.bytes().into() =>
                {
                    return None;
                }
                (Space::Global, ptx::Type::Texref) => cubin::ReferenceKind::Texture,
                (Space::Global, ptx::Type::Surfref) => cubin::ReferenceKind::Surface,
                _ => return None,
            };
            Some((id, cubin::Reference { name: variable.name.into(), kind }))
        });
        for (id, reference) in references {
            self.reference_indices.insert(id, self.references.len());
            self.references.push(reference);
        }
    }

    /// The fix-up, made generic if it is of a constant and those have generic addresses.
    pub(super) fn widened(&self, module: &ptx::Module, fixup: &ptx::Fixup) -> ptx::Fixup {
        let is_constant = |id| module.variables[id].space == Space::Const;
        let is_generic = self.has_generic_constants
            && matches!(fixup.symbol, ptx::Symbol::Variable(id) if is_constant(id));
        ptx::Fixup { is_generic: is_generic || fixup.is_generic, ..*fixup }
    }

    /// Writes an address into variable number `index`, or asks the loader to.
    fn fix_up(
        &mut self,
        module: &ptx::Module,
        index: usize,
        fixup: &ptx::Fixup,
        indices: &SecondaryMap<VariableId, Option<usize>>,
    ) -> Result<(), String> {
        let known = match fixup.symbol {
            ptx::Symbol::Function(id)
                if self.kernel_offsets.contains_key(&id) && fixup.size == 8 =>
            {
                let kernel = cubin::Symbol::Function(module.functions[id].name.into());
                store_address(&mut self.variables[index], fixup, &kernel);
                return Ok(());
            }
            ptx::Symbol::Function(id) => self.pointer_to(module, id)?,
            ptx::Symbol::Variable(id) => {
                let ptx::Variable { name, space, .. } = module.variables[id];
                let Some(target) = indices[id] else {
                    return Err(format!("Unresolved extern variable '{name}'"));
                };
                if space == Space::Global || fixup.is_generic {
                    store_address(
                        &mut self.variables[index],
                        fixup,
                        &cubin::Symbol::Variable(target),
                    );
                    return Ok(());
                }
                self.offsets[id].expect("a constant has its place").into()
            }
        };
        let bytes = known.wrapping_add_signed(fixup.addend).to_le_bytes();
        let bytes = &bytes[fixup.first_byte.into()..][..fixup.size.into()];
        let (start, contents) =
            (fixup.offset as usize, self.variables[index].contents.get_or_insert_default());
        contents.resize(contents.len().max(start + bytes.len()), 0);
        contents[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    /// A pointer to a function, which is its place in the [`POINTER_BANK`] of every kernel.
    pub(super) fn pointer_to(&self, module: &ptx::Module, id: FunctionId) -> Result<u64, String> {
        let name = module.functions[id].name;
        match self.graph.number(id) {
            Some(number) => Ok(u64::from(ADDRESS_BYTES) * number as u64),
            None if self.kernel_offsets.contains_key(&id) => {
                Err(format!("Part of the address of kernel '{name}' is not supported"))
            }
            None => Err(format!("Unresolved extern function '{name}'")),
        }
    }

    /// The bytes of the bank that constant variables take, or may take once linked.
    pub fn constant_bytes(&self) -> u64 {
        if self.symbols.is_some() { self.bank_size } else { self.constant_end }
    }

    /// The signature of each function that the linker may have to match, by its name.
    pub fn signatures(&self, module: &ptx::Module) -> BTreeMap<String, String> {
        let functions =
            module.functions.values().filter(|it| !it.is_kernel && self.symbols.is_some());
        let signature = |function| symbols::signature(&symbols::prototype_of(module, function));
        let implied = self.implied_calls.iter().filter(|_| self.symbols.is_some());
        let implied = implied.map(|(name, (_, signature))| (name.clone(), signature.clone()));
        functions
            .map(|function| (function.name.into(), signature(function)))
            .chain(implied)
            .collect()
    }

    /// The bytes of all global variables.
    pub fn global_bytes(&self) -> u64 {
        let is_global = |one: &&cubin::Variable| {
            matches!(one.storage, cubin::Storage::Global | cubin::Storage::Managed)
                && one.linkage != cubin::Linkage::External
        };
        self.variables.iter().filter(is_global).fold(0, |sum, one| sum.saturating_add(one.size))
    }
}

/// In a whole program, makes a variable of zeros of each that is declared but never defined.
pub fn define_extern_variables(module: &mut ptx::Module) {
    for variable in module.variables.values_mut() {
        if variable.linkage == Linkage::Extern
            && matches!(variable.space, Space::Global | Space::Const)
            && !variable.is_unsized
            && !variable.element.is_opaque()
        {
            variable.linkage = Linkage::Visible;
            let message = format!(
                "Unresolved extern variable '{}' in whole program compilation, \
                 ignoring extern qualifier",
                variable.name
            );
            if module.warnings.len() < ptx::limits::MAX_DIAGNOSTICS {
                module.warnings.push(Diagnostic::new(Severity::Warning, None, message));
            }
        }
    }
}

/// Gives a function of the driver a place in the table of addresses.
fn system_call(table: &mut Vec<cubin::Symbol>, name: &str) -> CallTarget {
    table.push(cubin::Symbol::Function(name.into()));
    CallTarget::System(SystemCall { slot: table.len() as u32 - 1, returns: name != "__assertfail" })
}

pub fn linkage_of(linkage: Linkage) -> cubin::Linkage {
    match linkage {
        Linkage::Internal => cubin::Linkage::Local,
        Linkage::Visible => cubin::Linkage::Visible,
        Linkage::Extern => cubin::Linkage::External,
        Linkage::Weak => cubin::Linkage::Weak,
        Linkage::Common => cubin::Linkage::Common,
    }
}

/// The variable as the cubin holds it, without the addresses in its initializer.
pub(super) fn describe(variable: &ptx::Variable, storage: cubin::Storage) -> cubin::Variable {
    cubin::Variable {
        name: variable.name.into(),
        storage,
        size: variable.size,
        alignment: variable.alignment,
        linkage: match (variable.linkage, &variable.initializer) {
            (Linkage::Common, Some(_)) => cubin::Linkage::Visible,
            (linkage, _) => linkage_of(linkage),
        },
        contents: variable.initializer.as_ref().map(|initializer| initializer.bytes.clone()),
        addresses: Vec::new(),
    }
}

/// Asks the loader, which fills in whole addresses or single bytes of them, to make a fix-up.
pub(super) fn store_address(
    holder: &mut cubin::Variable,
    fixup: &ptx::Fixup,
    symbol: &cubin::Symbol,
) {
    let bytes = match fixup.size {
        8 => vec![None],
        size => (0..size).map(|byte| Some(fixup.first_byte + byte)).collect(),
    };
    let ptx::Fixup { addend, is_generic, .. } = *fixup;
    let stored =
        |(byte, offset)| StoredAddress { offset, symbol: symbol.clone(), addend, is_generic, byte };
    holder.addresses.extend(bytes.into_iter().zip(fixup.offset..).map(stored));
}
