//! Texture and surface references: names that the host binds, and whose handles the driver writes
//! after the parameters of each kernel that uses them.

use object::elf;
use serde::{Deserialize, Serialize};

use crate::{Kernel, image::Definition, write::Writer};

/// A `.texref` or a `.surfref` of the module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub kind: ReferenceKind,
}

/// Its number is the type of its symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, Serialize, Deserialize)]
#[repr(u8)]
pub enum ReferenceKind {
    Texture = 10,
    Surface = 12,
}

impl ReferenceKind {
    fn relocation(self) -> u32 {
        match self {
            Self::Texture => 6,
            Self::Surface => 52,
        }
    }
}

/// Where handle number `slot` lies, in bytes from the start of parameters that take `size` bytes.
pub fn handle_offset(size: u32, slot: usize) -> u32 {
    size.next_multiple_of(4).saturating_add(4 * slot as u32)
}

impl Kernel {
    /// The bytes of its parameters, and of the handles after them.
    pub fn bound_size(&self) -> u32 {
        match self.references.len() {
            0 => self.parameter_size(),
            count => handle_offset(self.parameter_size(), count),
        }
    }
}

impl Writer<'_> {
    /// Asks the driver to fill in the handles.
    pub(crate) fn write_references(&mut self) {
        let symbols = Vec::from_iter(self.cubin.references.iter().map(|reference| {
            let kind = elf::SymbolType(reference.kind as u8);
            let definition = Definition { bind: elf::STB_GLOBAL, kind, ..Definition::default() };
            (self.image.add_symbol(&reference.name, definition), reference.kind.relocation())
        }));
        for (kernel, sections) in self.cubin.kernels.iter().zip(&self.sections.kernels) {
            let Some(bank) = sections.parameters else { continue };
            let size = kernel.parameter_size();
            for (slot, &index) in kernel.references.iter().enumerate().rev() {
                let offset = self.target.first_parameter(size) + handle_offset(size, slot);
                let (symbol, kind) = symbols[index];
                self.image.add_relocation(sections.handles, (bank, offset.into()), kind, symbol, 0);
            }
        }
    }
}
