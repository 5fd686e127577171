//! Carries the module's DWARF over into the cubin, so that debuggers can print its variables.
//!
//! The producer describes the program in terms of the PTX: its labels, variables and registers.
//! [`read`] finds those in the entries, [`program`] says where each has gone, and [`write`] puts the
//! entries together again.
//!
//! A register that holds a whole variable becomes its home in the frame. One that holds an address or
//! a piece keeps its name, which a map of NVIDIA's resolves. That is the lesser way, since cuda-gdb
//! reads through the map from the innermost frame alone.

mod program;
mod read;
mod vacancies;
mod write;

use std::{collections::BTreeSet, ops::Range};

use cranelift_entity::SecondaryMap;
use gimli::{DwAt, DwForm, DwTag};

use crate::{
    DebugLevel, Diagnostic, OptimizationLevel, Options, Severity,
    ptx::{self, FunctionId},
};

pub use program::{FunctionCopy, Program, SectionPlaces};

const INFO: &str = ".debug_info";
const ABBREVIATIONS: &str = ".debug_abbrev";
const LOCATIONS: &str = ".debug_loc";
const RANGES: &str = ".debug_ranges";
const LINES: &str = ".debug_line";
const NAMES: &str = ".debug_str";

pub struct Dwarf<'m> {
    units: Vec<Unit<'m>>,
}

struct Unit<'m> {
    version: u16,
    /// In the order of the section, so each is followed by its descendants.
    entries: Vec<Entry<'m>>,
}

struct Entry<'m> {
    /// Where it was in the module's section.
    offset: usize,
    /// The null entry that closes a list of children has none.
    tag: Option<DwTag>,
    has_children: bool,
    /// The index after its last descendant.
    end: usize,
    /// The function that it describes, or else the one that it lies in.
    function: Option<FunctionId>,
    is_function: bool,
    attributes: Vec<(DwAt, Value<'m>)>,
}

enum Value<'m> {
    /// What stays as it is.
    Plain(DwForm, Vec<u8>),
    /// The entry that was at this offset of the section.
    Entry(usize),
    Label(Label),
    /// An offset into the names of the module.
    Name(u32),
    LineTable,
    Expression(Expression<'m>),
    Locations(Vec<(Range<Label>, Expression<'m>)>),
    Ranges(Vec<Range<Label>>),
}

/// A place in the code of a function.
#[derive(Clone, Copy)]
struct Label {
    function: FunctionId,
    /// The offset in the PTX of the instruction that follows it: zero before the first, and the
    /// largest number after the last.
    position: u32,
}

#[derive(Clone, Default)]
struct Expression<'m> {
    operations: Vec<Operation<'m>>,
    registers: Vec<String>,
}

#[derive(Clone)]
enum Operation<'m> {
    Plain(Vec<u8>),
    /// That of a variable, by its name, and a number to add.
    Address(&'m str, i64),
    /// The address of the home of the expression's one register.
    Home,
}

impl<'m> Dwarf<'m> {
    /// The module's DWARF, if it has any and the options leave its variables in place. What cannot
    /// be read gives a warning, since the code is of use without it.
    pub fn wanted(module: &'m ptx::Module, options: &Options) -> Result<Option<Self>, Diagnostic> {
        let is_debugging =
            options.debug == DebugLevel::Frames && options.level == OptimizationLevel::O0;
        if !is_debugging || module.sections.iter().all(|section| section.name != INFO) {
            return Ok(None);
        }
        let dwarf = match options.later_starts[..] {
            [] => read::read(module),
            _ => Err("several modules are assembled together".into()),
        };
        dwarf.map(Some).map_err(|cause| {
            let message = format!("Variables are not described for debuggers: {cause}");
            Diagnostic::new(Severity::Warning, None, message)
        })
    }

    /// The names of the registers in which each function has variables.
    pub fn registers(&self) -> SecondaryMap<FunctionId, BTreeSet<String>> {
        let mut registers = SecondaryMap::<_, BTreeSet<String>>::new();
        for entry in self.units.iter().flat_map(|unit| &unit.entries) {
            let Some(function) = entry.function else { continue };
            for (_, value) in &entry.attributes {
                let expressions = match value {
                    Value::Expression(expression) => vec![expression],
                    Value::Locations(list) => list.iter().map(|it| &it.1).collect(),
                    _ => continue,
                };
                registers[function]
                    .extend(expressions.iter().flat_map(|it| &it.registers).cloned());
            }
        }
        registers
    }
}
