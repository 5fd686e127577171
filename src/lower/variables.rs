//! Where a module's global and constant variables live.

use cranelift_entity::SecondaryMap;

use crate::{
    Diagnostic,
    container::{self, StoredAddress},
    ptx::{self, Linkage, Space, VariableId},
    target::Target,
};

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
}

impl ModuleLayout {
    pub fn new(module: &ptx::Module, target: &Target) -> Result<Self, Diagnostic> {
        let mut layout = Self::default();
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
            let needed = constant_bytes.max(8 * layout.address_table.len() as u64);
            if needed > limit {
                let message = format!(
                    "File uses too much global constant data ({needed:#x} bytes, {limit:#x} max)"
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
        for ((_, variable), placed) in defined().zip(&mut layout.variables) {
            for fixup in variable.initializer.iter().flat_map(|initializer| &initializer.fixups) {
                let index = match fixup.symbol {
                    ptx::Symbol::Variable(id) if module.variables[id].space == Space::Global => {
                        indices[id]
                    }
                    _ => None,
                };
                let Some(index) = index.filter(|_| fixup.size == 8) else {
                    let message = format!(
                        "An address in the initializer of '{}' is not supported",
                        variable.name
                    );
                    return Err(Diagnostic::error(variable.span, message));
                };
                placed.addresses.push(StoredAddress {
                    offset: fixup.offset,
                    symbol: container::Symbol::Variable(index),
                    addend: fixup.addend,
                    is_generic: fixup.is_generic,
                });
            }
        }
        Ok(layout)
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
