//! Where a module's global and constant variables live.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::call_graph::CallGraph;
use crate::{
    Diagnostic,
    container::{self, StoredAddress},
    ir::SystemCall,
    ptx::{self, FunctionId, Linkage, Space, VariableId},
    target::Target,
};

/// The constant bank that tells where in a kernel's code the function of each pointer lies.
pub const POINTER_BANK: u8 = 2;
/// The constant bank of `.const` variables.
pub const VARIABLE_BANK: u8 = 3;
/// The constant bank of the addresses that the loader fills in.
pub const ADDRESS_BANK: u8 = 4;

/// What all the kernels of a module share.
#[derive(Default)]
pub struct ModuleLayout {
    pub variables: Vec<container::Variable>,
    pub address_table: Vec<container::Symbol>,
    /// A constant's offset in its bank, or the offset of a global's address in that of addresses.
    pub(super) offsets: SecondaryMap<VariableId, Option<u32>>,
    /// The declarations that stand for functions of the driver, with the offsets of their addresses.
    pub(super) system_calls: FxHashMap<FunctionId, (SystemCall, u32)>,
    pub(super) graph: CallGraph,
}

impl ModuleLayout {
    pub fn new(module: &ptx::Module, target: &Target) -> Result<Self, Diagnostic> {
        let mut layout = Self { graph: CallGraph::new(module), ..Self::default() };
        layout.add_system_calls(module);
        let mut indices = SecondaryMap::<VariableId, Option<usize>>::new();
        let mut constant_bytes = 0_u64;
        let limit = u64::from(target.limits.constant_bytes);
        let defined = || {
            module.variables.iter().filter(|(_, variable)| {
                matches!(variable.space, Space::Global | Space::Const)
                    && variable.linkage != Linkage::Extern
                    && !variable.element.is_opaque()
            })
        };
        for (id, variable) in defined() {
            let index = layout.variables.len();
            let (offset, storage) = if variable.space == Space::Const {
                let offset = constant_bytes.next_multiple_of(variable.alignment.into());
                constant_bytes = offset.saturating_add(variable.size);
                (offset as u32, container::Storage::Constant { offset: offset as u32 })
            } else {
                layout.address_table.push(container::Symbol::Variable(index));
                let storage = match variable.is_managed {
                    true => container::Storage::Managed,
                    false => container::Storage::Global,
                };
                (8 * (layout.address_table.len() as u32 - 1), storage)
            };
            if 8 * layout.address_table.len() as u64 > limit {
                let message = format!("File has more than {} global variables", limit / 8);
                return Err(Diagnostic::error(variable.span, message));
            } else if constant_bytes > limit {
                let message = format!(
                    "File uses too much global constant data ({constant_bytes:#x} bytes, {limit:#x} max)"
                );
                return Err(Diagnostic::error(variable.span, message));
            }
            (layout.offsets[id], indices[id]) = (Some(offset), Some(index));
            layout.variables.push(container::Variable {
                name: variable.name.into(),
                storage,
                size: variable.size,
                alignment: variable.alignment,
                is_visible: variable.linkage != Linkage::Internal,
                contents: variable
                    .initializer
                    .as_ref()
                    .map(|initializer| initializer.bytes.clone()),
                addresses: Vec::new(),
            });
        }
        if let Some(&id) = layout.graph.pointed_to.get(limit as usize / 8 - 1) {
            let message =
                format!("File takes the addresses of more than {} functions", limit / 8 - 1);
            return Err(Diagnostic::error(module.functions[id].span, message));
        }
        for (index, (_, variable)) in defined().enumerate() {
            for fixup in variable.initializer.iter().flat_map(|initializer| &initializer.fixups) {
                let outcome = layout.fix_up(module, index, fixup, &indices);
                outcome.map_err(|message| Diagnostic::error(variable.span, message))?;
            }
        }
        Ok(layout)
    }

    fn add_system_calls(&mut self, module: &ptx::Module) {
        for &id in self.graph.summaries.values().flat_map(|summary| &summary.callees) {
            let function = &module.functions[id];
            if let (None, Ok(call)) = (&function.body, function.name.parse()) {
                self.system_calls.entry(id).or_insert_with(|| {
                    self.address_table.push(container::Symbol::SystemCall(function.name.into()));
                    (call, 8 * (self.address_table.len() as u32 - 1))
                });
            }
        }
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
            ptx::Symbol::Function(id) => self.pointer_to(module, id)?,
            ptx::Symbol::Variable(id) => {
                let ptx::Variable { name, space, .. } = module.variables[id];
                let (Some(target), Some(offset)) = (indices[id], self.offsets[id]) else {
                    return Err(format!("Unresolved extern variable '{name}'"));
                };
                if space == Space::Global || fixup.is_generic {
                    // The loader fills in whole addresses, or single bytes of them.
                    let bytes = match fixup.size {
                        8 => vec![None],
                        size => (0..size).map(|byte| Some(fixup.first_byte + byte)).collect(),
                    };
                    let stored =
                        bytes.into_iter().zip(fixup.offset..).map(|(byte, offset)| StoredAddress {
                            offset,
                            symbol: container::Symbol::Variable(target),
                            addend: fixup.addend,
                            is_generic: fixup.is_generic,
                            byte,
                        });
                    self.variables[index].addresses.extend(stored);
                    return Ok(());
                }
                offset.into()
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
        let ptx::Function { name, is_kernel, .. } = module.functions[id];
        match self.graph.number(id) {
            Some(number) => Ok(8 * number as u64),
            None if is_kernel => Err(format!("The address of kernel '{name}' is not supported")),
            None => Err(format!("Unresolved extern function '{name}'")),
        }
    }

    /// The bytes of the bank that constant variables take.
    pub fn constant_bytes(&self) -> u64 {
        let end = |variable: &container::Variable| match variable.storage {
            container::Storage::Constant { offset } => u64::from(offset) + variable.size,
            _ => 0,
        };
        self.variables.iter().map(end).max().unwrap_or(0)
    }

    /// The bytes of all global variables.
    pub fn global_bytes(&self) -> u64 {
        let is_global = |one: &&container::Variable| {
            !matches!(one.storage, container::Storage::Constant { .. })
        };
        self.variables.iter().filter(is_global).fold(0, |sum, one| sum.saturating_add(one.size))
    }
}
