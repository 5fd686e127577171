//! Where one kernel's parameters and its shared and local variables live.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    Lowering, Outcome, Refusal,
    variables::{ADDRESS_BANK, VARIABLE_BANK},
};
use crate::{
    Diagnostic, container,
    ir::{self, Binary, Build, Op, Operand, Source, Substitution, Type, Value},
    ptx::{self, FunctionId, Space, VariableId},
    sass::{Modifier, Opcode, RegisterFile, SpecialRegister},
    target::Target,
};

/// The register that points to the thread's stack frame, in a kernel that has one.
pub const STACK_POINTER: u8 = 1;

/// The memory that a kernel needs.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub parameters: Vec<container::Parameter>,
    /// The static bytes, or `None` where no shared variable is used.
    pub shared_size: Option<u32>,
    pub shared_alignment: u32,
    /// The bytes of its local variables, which start at the stack pointer.
    pub local_size: u32,
    pub local_alignment: u32,
    pub barrier_count: u8,
    /// The functions that it calls, in the order of their first calls.
    pub callees: Vec<FunctionId>,
}

/// A kernel's [`Storage`] while it is being lowered. Only the variables that it uses get a place.
pub struct Placement {
    pub storage: Storage,
    /// The kernel parameters' offsets in constant bank 0.
    pub parameters: FxHashMap<VariableId, u32>,
    parameter_size: u64,
    /// Stand-ins for the offsets of shared and local variables, which are fixed last.
    offsets: BTreeMap<VariableId, Value>,
    shared_window: Option<Operand>,
    descriptor: Option<Operand>,
}

impl Placement {
    pub fn new(module: &ptx::Module, kernel: &ptx::Function, target: &Target) -> Self {
        let (mut storage, mut parameters) = (Storage::default(), FxHashMap::default());
        let first = u64::from(target.bank0.parameters);
        let mut end = first;
        for parameter in &kernel.parameters {
            if let &ptx::Parameter::Variable(id) = parameter {
                let variable = &module.variables[id];
                let offset = end.next_multiple_of(variable.alignment.into());
                end = offset.saturating_add(variable.size).min(u32::MAX.into());
                parameters.insert(id, offset as u32);
                let (offset, size) = ((offset - first) as u32, variable.size as u32);
                storage.parameters.push(container::Parameter { offset, size });
            }
        }
        let (offsets, shared_window, descriptor) = Default::default();
        Self {
            storage,
            parameters,
            parameter_size: end - first,
            offsets,
            shared_window,
            descriptor,
        }
    }

    /// Fixes the offsets, and checks the sizes against the target's limits.
    pub fn finish(
        mut self,
        function: &mut ir::Function,
        module: &ptx::Module,
        kernel: &ptx::Function,
        target: &Target,
    ) -> Result<Storage, Vec<Diagnostic>> {
        let mut substitution = Substitution::default();
        let mut place = |space, start: u32| {
            let used = self.offsets.iter().map(|(&id, &value)| (&module.variables[id], value));
            let (dynamic, sized): (Vec<_>, Vec<_>) = used
                .filter(|(variable, _)| variable.space == space)
                .partition(|one| one.0.is_unsized);
            let alignment = sized.iter().chain(&dynamic).map(|one| one.0.alignment).max()?;
            let mut end = u64::from(start);
            for (variable, value) in sized {
                end = end.next_multiple_of(variable.alignment.into());
                substitution.insert(value, Operand::word(end as u32));
                end = end.saturating_add(variable.size).min(1 << 62);
            }
            // Every array that is sized at launch starts at the same place.
            if let Some(strictest) = dynamic.iter().map(|one| one.0.alignment).max() {
                end = end.next_multiple_of(strictest.max(16).into());
            }
            dynamic.iter().for_each(|one| substitution.insert(one.1, Operand::word(end as u32)));
            Some((end - u64::from(start), alignment))
        };
        let shared = place(Space::Shared, target.reserved_shared_bytes);
        let (local_size, local_alignment) = place(Space::Local, 0).unwrap_or((0, 1));
        let sizes = [
            ("parameter space", self.parameter_size, target.limits.parameter_bytes),
            ("shared data", shared.map_or(0, |shared| shared.0), target.limits.static_shared_bytes),
            ("local data", local_size, target.limits.local_bytes),
        ];
        if let Some((what, size, limit)) = sizes.into_iter().find(|one| one.1 > one.2.into()) {
            let name = kernel.name;
            let message = format!(
                "Entry function '{name}' uses too much {what} ({size:#x} bytes, {limit:#x} max)"
            );
            return Err(vec![Diagnostic::new(crate::Severity::Error, None, message)]);
        }
        substitution.apply(function);
        self.storage.shared_size = shared.map(|shared| shared.0 as u32);
        self.storage.shared_alignment = shared.map_or(1, |shared| shared.1);
        (self.storage.local_size, self.storage.local_alignment) =
            (local_size as u32, local_alignment);
        Ok(self.storage)
    }
}

impl Lowering<'_> {
    /// A variable's address in its own state space: wide for a global, and otherwise a word.
    pub fn address_of(&mut self, id: VariableId) -> Outcome<Operand> {
        let variable = &self.module.variables[id];
        let name = variable.name;
        match (variable.space, self.layout.offsets[id]) {
            (Space::Global, Some(offset)) => {
                Ok(Operand::constant(Type::Wide, ADDRESS_BANK, offset))
            }
            (Space::Const, Some(offset)) => Ok(Operand::word(offset)),
            (Space::Global | Space::Const, None) => {
                Err(Refusal::Because(format!("Unresolved extern variable '{name}'")))
            }
            (Space::Param, _) => match self.placement.parameters.get(&id) {
                Some(&offset) => Ok(Operand::word(offset)),
                None => Err(Refusal::Because(format!(
                    "The address of parameter '{name}' is not supported"
                ))),
            },
            (Space::Shared | Space::Local, _) => {
                let stand_in = self.placement.offsets.entry(id);
                let offset = *stand_in.or_insert_with(|| self.function.add_value(Type::Word));
                let base = match variable.space {
                    Space::Shared => self.shared_window(),
                    _ => Operand::new(
                        Source::Register(RegisterFile::General, STACK_POINTER),
                        Type::Word,
                    ),
                };
                Ok(self.add(base, self.function.operand(offset)))
            }
        }
    }

    /// The constant bank that holds a state space.
    pub fn bank_of(space: Space) -> u8 {
        if space == Space::Const { VARIABLE_BANK } else { 0 }
    }

    /// Where this block's shared memory starts among that of its cluster.
    pub fn shared_window(&mut self) -> Operand {
        let window = self.placement.shared_window.unwrap_or_else(|| {
            self.at_entry(|entry| {
                let rank = Operand::special(SpecialRegister::CgaCtaId);
                let rank = entry.word(Opcode::S2UR, &[], &[rank]);
                let shift = [entry.make_uniform(rank), Operand::word(24), Operand::ZERO];
                let window = entry.word(Opcode::USHF, &[Modifier::L, Modifier::U32], &shift);
                entry.make_uniform(window)
            })
        });
        *self.placement.shared_window.insert(window)
    }

    /// The descriptor that global and generic accesses name unless they have a cache policy.
    pub fn default_descriptor(&mut self) -> Operand {
        let place = Operand::constant(Type::Wide, 0, self.target.bank0.global_descriptor);
        let descriptor = self.placement.descriptor.unwrap_or_else(|| {
            self.at_entry(|entry| {
                let load = Op::machine(Opcode::ULDC, &[Modifier::_64]);
                let descriptor = entry.value(load, Type::Wide, &[place]);
                entry.make_uniform(descriptor)
            })
        });
        *self.placement.descriptor.insert(descriptor)
    }
}
