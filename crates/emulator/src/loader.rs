//! Loads the code of a linked module, whose functions have sections of their own.
//!
//! The kernel lies at address zero, and the functions follow it.

use rustc_hash::FxHashMap;
use warpsmith_cubin::{AddressPart, Cubin, Kernel, Relocation, Symbol};
use warpsmith_isa::{self as isa, Generation, INSTRUCTION_SIZE, Operand};
use warpsmith_runner::Failure;

use crate::system_calls;

pub struct Loader<'a> {
    sections: Vec<&'a Kernel>,
    addresses: FxHashMap<&'a str, u32>,
}

impl<'a> Loader<'a> {
    pub fn new(cubin: &'a Cubin, kernel: &'a Kernel) -> Result<Self, Failure> {
        if cubin.is_relocatable {
            return Err(Failure::Invalid("a relocatable cubin has to be linked first".into()));
        }
        let sections = Vec::from_iter(
            [kernel].into_iter().chain(cubin.kernels.iter().filter(|it| it.is_function)),
        );
        let (mut addresses, mut end) = (FxHashMap::default(), 0);
        for section in &sections {
            addresses.insert(section.name.as_str(), end);
            end += section.code.len() as u32 * INSTRUCTION_SIZE;
        }
        Ok(Self { sections, addresses })
    }

    pub fn address_of(&self, function: &str) -> u64 {
        self.addresses.get(function).map_or(system_calls::address_of(function), |&at| at.into())
    }

    /// The section that has this address, and the offset in it.
    pub fn section_at(&self, address: u32) -> (&'a Kernel, u32) {
        let start = |section: &Kernel| self.addresses[section.name.as_str()];
        let following = self.sections.partition_point(|section| start(section) <= address);
        let section = self.sections[following.saturating_sub(1)];
        (section, address.wrapping_sub(start(section)))
    }

    /// All the instructions, with their addresses filled in.
    pub fn load(&self, address_of: impl Fn(&Symbol) -> u64) -> Result<Vec<u128>, Failure> {
        let mut code = Vec::new();
        for section in &self.sections {
            let start = code.len();
            code.extend(&section.code);
            for relocation in &section.relocations {
                let address = address_of(&relocation.symbol).wrapping_add_signed(relocation.addend);
                let word = code[start..].get_mut((relocation.offset / INSTRUCTION_SIZE) as usize);
                word.and_then(|word| relocate(word, section.generation, relocation, address))
                    .ok_or_else(|| {
                        let (name, offset) = (&section.name, relocation.offset);
                        Failure::Invalid(format!("no address fits at {offset:#x} in {name}"))
                    })?;
            }
        }
        Ok(code)
    }
}

fn relocate(
    word: &mut u128,
    generation: Generation,
    relocation: &Relocation,
    address: u64,
) -> Option<()> {
    let mut instruction = generation.decode(*word, relocation.offset).ok()?;
    let mut sources = instruction.sources.iter_mut();
    let immediate = sources.find(|source| matches!(source, Operand::Immediate(_)))?;
    let shift = if relocation.part == AddressPart::High { 32 } else { 0 };
    *immediate = Operand::Immediate((address >> shift) as u32);
    *word = isa::encode(&instruction, relocation.offset).ok()?;
    Some(())
}
