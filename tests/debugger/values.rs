//! Finds a variable by its name, and prints it.
#![expect(non_upper_case_globals, reason = "gimli spells its constants as DWARF does")]

use gimli::{AttributeValue, Reader, constants::*};
use warpsmith_emulator::{Memory, Stop};

use crate::symbols::Symbols;

#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub pc: u64,
    pub stack: u64,
    /// The stack pointer that the function was entered with.
    pub base: u64,
}

/// Where each byte of a value is.
#[derive(Clone, Copy)]
struct Place(Memory, u64);

pub fn print(symbols: &Symbols, frame: Frame, name: &str, stop: &mut Stop) -> Option<String> {
    let entries = || symbols.entries.iter().map(|(&offset, entry)| (offset, entry));
    let named = entries().filter(|(offset, entry)| {
        let scope = entry.parent.filter(|it| symbols.entries[it].parent.is_some());
        matches!(entry.tag, DW_TAG_variable | DW_TAG_formal_parameter)
            && symbols.name(*offset, DW_AT_name) == Some(name)
            && scope.map_or(symbols.attribute(*offset, DW_AT_location).is_some(), |it| {
                symbols.covers(it, frame.pc)
            })
    });
    let depth =
        |offset| std::iter::successors(Some(offset), |it| symbols.entries[it].parent).count();
    let (variable, _) = named.max_by_key(|it| depth(it.0))?;
    let (function, _) =
        entries().find(|it| it.1.tag == DW_TAG_subprogram && symbols.covers(it.0, frame.pc))?;
    let mut printer = Printer { symbols, frame, function, stop };
    let place = printer.locate(variable)?;
    printer.value(printer.type_of(variable), place)
}

struct Printer<'p, 's, 'a, 'launch> {
    symbols: &'p Symbols,
    frame: Frame,
    function: usize,
    stop: &'p mut Stop<'s, 'a, 'launch>,
}

impl Printer<'_, '_, '_, '_> {
    fn number(&self, entry: usize, name: DwAt) -> Option<u64> {
        self.symbols.attribute(entry, name)?.udata_value()
    }

    fn type_of(&self, entry: usize) -> usize {
        self.symbols.follow(entry, self.symbols.attribute(entry, DW_AT_type).unwrap())
    }

    fn children(&self, parent: usize, tag: DwTag) -> Vec<usize> {
        let entries = self.symbols.entries.iter();
        entries
            .filter(|it| it.1.parent == Some(parent) && it.1.tag == tag)
            .map(|it| *it.0)
            .collect()
    }

    fn read(&mut self, Place(memory, address): Place, size: u64) -> Option<u64> {
        (0..size).rev().try_fold(0, |bits, index| {
            Some(bits << 8 | u64::from(self.stop.byte(memory, address + index)?))
        })
    }

    fn locate(&mut self, variable: usize) -> Option<Place> {
        let mut expression = match self.symbols.attribute(variable, DW_AT_location)? {
            AttributeValue::Block(bytes) => bytes,
            list => {
                self.symbols.list(".debug_loc", list).find(|it| it.0.contains(&self.frame.pc))?.1
            }
        };
        // NVIDIA's classes of address.
        let memory = match self.number(variable, DW_AT_address_class) {
            Some(4) => Memory::Constant { bank: 3 },
            Some(6) => Memory::Local,
            Some(7) => Memory::Constant { bank: 0 },
            Some(8) => Memory::Shared,
            _ => Memory::Generic,
        };
        // What is in the frame and no part of an array was in a register.
        let was_register = expression.first() == Some(&DW_OP_fbreg.0) && expression.len() == 9;
        let mut address = 0_u64;
        while !expression.is_empty() {
            address = match DwOp(expression.read_u8().ok()?) {
                DW_OP_addr => expression.read_u64().ok()?,
                DW_OP_fbreg => self.frame.base.wrapping_add_signed(expression.read_sleb128().ok()?),
                DW_OP_plus_uconst => address + expression.read_uleb128().ok()?,
                DW_OP_nop => address,
                DW_OP_bregx => {
                    let register = expression.read_uleb128().ok()?.to_be_bytes();
                    let home =
                        self.homes().into_iter().find(|it| register.ends_with(it.0.as_bytes()))?;
                    let base = self.read(Place(Memory::Local, self.frame.stack + home.1), 8)?;
                    base.wrapping_add_signed(expression.read_sleb128().ok()?)
                }
                other => panic!("{other}"),
            };
        }
        assert!(!was_register || self.homes().iter().any(|it| self.frame.stack + it.1 == address));
        Some(Place(memory, address))
    }

    fn homes(&self) -> Vec<(&'static str, u64)> {
        let name = |attribute| self.symbols.name(self.function, attribute);
        self.symbols.homes(name(DW_AT_MIPS_linkage_name).or(name(DW_AT_name)).unwrap())
    }

    fn size(&self, ty: usize) -> u64 {
        self.number(ty, DW_AT_byte_size).unwrap_or_else(|| self.size(self.type_of(ty)))
    }

    fn value(&mut self, ty: usize, place: Place) -> Option<String> {
        let at = |offset| Place(place.0, place.1 + offset);
        let braced = |parts: Option<Vec<String>>| Some(format!("{{{}}}", parts?.join(", ")));
        match self.symbols.entries[&ty].tag {
            DW_TAG_base_type => {
                let (bits, unused) = (self.read(place, self.size(ty))?, 64 - 8 * self.size(ty));
                Some(match DwAte(self.number(ty, DW_AT_encoding)? as u8) {
                    DW_ATE_float if unused == 0 => f64::from_bits(bits).to_string(),
                    DW_ATE_float => f32::from_bits(bits as u32).to_string(),
                    DW_ATE_signed => ((bits << unused) as i64 >> unused).to_string(),
                    _ => bits.to_string(),
                })
            }
            DW_TAG_array_type => {
                let count = self.number(self.children(ty, DW_TAG_subrange_type)[0], DW_AT_count)?;
                let (element, size) = (self.type_of(ty), self.size(self.type_of(ty)));
                braced((0..count).map(|index| self.value(element, at(index * size))).collect())
            }
            DW_TAG_structure_type => {
                let members = self.children(ty, DW_TAG_member).into_iter().map(|member| {
                    let place = self.symbols.attribute(member, DW_AT_data_member_location)?;
                    let offset = place.exprloc_value()?.0.range_from(1..).read_uleb128().ok()?;
                    let value = self.value(self.type_of(member), at(offset))?;
                    Some(format!("{} = {value}", self.symbols.name(member, DW_AT_name)?))
                });
                braced(members.collect())
            }
            DW_TAG_reference_type => {
                let address = self.read(place, 8)?;
                self.value(self.type_of(ty), Place(Memory::Generic, address))
            }
            _ => self.value(self.type_of(ty), place),
        }
    }
}
