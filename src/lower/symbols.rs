//! Relocatable modules: the variables and functions whose places only the linker knows.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use warpsmith_cubin::{self as cubin, AddressPart};

use super::{
    Lowering, ModuleLayout,
    variables::{describe, store_address},
};
use crate::{
    Diagnostic,
    ir::{Build, Operand, Source, Symbol, Type},
    ptx::{self, FunctionId, Parameter, Slot, Space, VariableId},
};

#[derive(Default)]
pub struct Symbols {
    pub table: PrimaryMap<Symbol, cubin::Symbol>,
    variables: SecondaryMap<VariableId, Option<Symbol>>,
    functions: PrimaryMap<FunctionId, Symbol>,
}

impl Symbols {
    pub(super) fn of_function(&self, id: FunctionId) -> Symbol {
        self.functions[id]
    }

    fn get(&self, symbol: ptx::Symbol) -> Option<Symbol> {
        match symbol {
            ptx::Symbol::Variable(id) => self.variables[id],
            ptx::Symbol::Function(id) => Some(self.functions[id]),
        }
    }
}

impl ModuleLayout {
    /// Gives every variable and function a symbol, and leaves every address to the linker.
    pub(super) fn add_symbols(&mut self, module: &ptx::Module) -> Result<(), Diagnostic> {
        let (mut symbols, mut names) = (Symbols::default(), FxHashMap::default());
        for (id, function) in &module.functions {
            // Two modules that are assembled together may each have their own of one name.
            if let Some(other) = names.insert(function.name, id)
                && (self.graph.is_separate(id) || self.graph.is_separate(other))
            {
                let message = format!("Duplicate definition of function '{}'", function.name);
                return Err(Diagnostic::error(function.span, message));
            }
            let symbol = cubin::Symbol::Function(function.name.into());
            symbols.functions.push(symbols.table.push(symbol));
        }
        let linked = || {
            module.variables.iter().filter(|(_, variable)| {
                matches!(variable.space, Space::Global | Space::Const | Space::Shared)
                    && !variable.element.is_opaque()
            })
        };
        for (id, variable) in linked() {
            let mut described = describe(variable, self.place(variable)?);
            // Several functions may each have one of this name.
            if variable.owner.is_some() && variable.linkage == ptx::Linkage::Internal {
                described.name = format!("$__{}__{}", variable.name, id.as_u32());
            }
            self.indices[id] = Some(self.variables.len());
            let symbol = cubin::Symbol::Variable(self.variables.len());
            symbols.variables[id] = Some(symbols.table.push(symbol));
            self.variables.push(described);
        }
        for (index, (_, variable)) in linked().enumerate() {
            for fixup in variable.initializer.iter().flat_map(|initializer| &initializer.fixups) {
                let is_kernel = match fixup.symbol {
                    ptx::Symbol::Function(id) => module.functions[id].is_kernel,
                    ptx::Symbol::Variable(_) => false,
                };
                let Some(symbol) =
                    symbols.get(fixup.symbol).filter(|_| !is_kernel || fixup.size == 8)
                else {
                    let name = variable.name;
                    let message =
                        format!("An address in the initializer of '{name}' is not supported");
                    return Err(Diagnostic::error(variable.span, message));
                };
                let fixup = self.widened(module, fixup);
                store_address(&mut self.variables[index], &fixup, &symbols.table[symbol]);
            }
        }
        self.symbols = Some(symbols);
        Ok(())
    }
}

impl Lowering<'_> {
    /// The address of something that the linker places, in its own state space.
    pub(super) fn linked_address(&mut self, of: ptx::Symbol) -> Option<Operand> {
        let symbol = self.surroundings.layout.symbols.as_ref()?.get(of)?;
        let [low, high] = [AddressPart::Low, AddressPart::High]
            .map(|part| Operand::new(Source::Symbol(symbol, part), Type::Word));
        let space = match of {
            ptx::Symbol::Variable(id) => self.surroundings.module.variables[id].space,
            ptx::Symbol::Function(_) => Space::Global,
        };
        Some(match space {
            Space::Const => low,
            Space::Shared => {
                let offset =
                    self.add(low, Operand::word(self.surroundings.target.reserved_shared_bytes));
                let window = self.shared_window();
                self.add(window, offset)
            }
            _ => self.pack(low, high),
        })
    }
}

/// What decides how the function's parameters and results are passed.
pub fn prototype_of(module: &ptx::Module, function: &ptx::Function) -> ptx::Prototype {
    let slot = |parameter: &Parameter| match *parameter {
        Parameter::Variable(id) => {
            let ptx::Variable { element, size, alignment, .. } = module.variables[id];
            Slot { element, size, alignment, is_register: false }
        }
        Parameter::Register(_, element) => {
            let alignment = element.bytes();
            Slot { element, size: alignment.into(), alignment, is_register: true }
        }
    };
    let [parameters, returns] =
        [&function.parameters, &function.returns].map(|list| list.iter().map(slot).collect());
    ptx::Prototype { parameters, returns, no_return: function.directives.no_return }
}

/// The text by which the linker matches calls with callees: a letter for the result and for each
/// parameter, and a size for each array.
pub fn signature(prototype: &ptx::Prototype) -> String {
    let mut text = String::from(if prototype.returns.is_empty() { "#v" } else { "#" });
    for slot in prototype.returns.iter().chain(&prototype.parameters) {
        let is_scalar = slot.size == u64::from(slot.element.bytes());
        match (slot.element, slot.size) {
            (ptx::Type::F32, _) if is_scalar => text.push('f'),
            (ptx::Type::F64, _) if is_scalar => text.push('d'),
            (_, 1) if is_scalar => text.push('b'),
            (_, 2) if is_scalar => text.push('h'),
            (_, 4) if is_scalar => text.push('i'),
            (_, 8) if is_scalar => text.push('l'),
            (_, size) => text += &format!("b{size}"),
        }
    }
    text
}
