//! Puts the kernel of one cubin in the place of another's.

use crate::{Cubin, Kernel, Storage, Symbol};

/// Why a kernel would not work in another's place.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("it is in an object for the linker")]
    Relocatable,
    #[error("the replacement takes other parameters")]
    Parameters,
    #[error("the replacement comes from a module with other variables or textures")]
    Variables,
}

impl Cubin {
    /// Puts the first kernel of `donor` in the place of that at `index`, whose name it takes, and
    /// gives the one that was there.
    pub fn replace_kernel(&mut self, index: usize, donor: &Self) -> Result<Kernel, Misfit> {
        let (old, new) = (&self.kernels[index], &donor.kernels[0]);
        if self.is_relocatable {
            return Err(Misfit::Relocatable);
        } else if old.parameters != new.parameters {
            return Err(Misfit::Parameters);
        } else if !self.addresses().starts_with(&donor.addresses())
            || !self.constants().starts_with(&donor.constants())
            || !self.references.starts_with(&donor.references)
        {
            return Err(Misfit::Variables);
        }
        let new = Kernel { name: old.name.clone(), linkage: old.linkage, ..new.clone() };
        Ok(std::mem::replace(&mut self.kernels[index], new))
    }

    /// What code finds in each slot of the address table.
    fn addresses(&self) -> Vec<&str> {
        let names = self.address_table.iter().map(|symbol| match symbol {
            Symbol::Variable(index) => self.variables[*index].name.as_str(),
            Symbol::Function(name) => name,
        });
        names.collect()
    }

    fn constants(&self) -> Vec<(u32, &str)> {
        let constants = self.variables.iter().filter_map(|variable| match variable.storage {
            Storage::Constant { offset } => Some((offset, variable.name.as_str())),
            _ => None,
        });
        let mut constants = Vec::from_iter(constants);
        constants.sort();
        constants
    }
}
