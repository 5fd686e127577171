//! Where one kernel's parameters, and the shared and local variables of its functions, live.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use warpsmith_cubin as cubin;
use warpsmith_isa::{
    Bank0, Feature, Modifier, Opcode, SMALL_PARAMETER_BYTES, SpecialRegister, Target,
};

use super::{
    Lowering, Outcome, Refusal,
    generic::RANK_SHIFT,
    homes::{FrameLayout, Homes},
    memory::Place,
    units::Surroundings,
    variables::{ADDRESS_BANK, VARIABLE_BANK},
};
use crate::{
    Diagnostic, Severity,
    ir::{
        self, Build, FRAME, Op, Operand, STACK_ALIGNMENT, Source, Storage, Substitution, Type,
        Value,
    },
    ptx::{self, Space, VariableId},
};

/// Sizes are capped here, far above any limit, so that aligning them does not overflow.
const TOO_LARGE: u64 = 1 << 62;
/// The least alignment of the shared memory that is sized at launch.
const DYNAMIC_SHARED_ALIGNMENT: u32 = 16;

/// Values that stand for the offsets of variables, which are fixed last.
pub type StandIns = BTreeMap<VariableId, Value>;

/// A function's [`Storage`] while it is being lowered. Only the variables that it uses get a place.
#[derive(Default)]
pub struct Placement {
    /// It starts out with what the kernel's earlier functions needed.
    pub storage: Storage,
    /// The kernel parameters' offsets in constant bank 0.
    pub parameters: FxHashMap<VariableId, u32>,
    pub shared: StandIns,
    local: StandIns,
    pub homes: Homes,
    /// The most bytes that have been passed as each parameter.
    passed_sizes: FxHashMap<VariableId, u64>,
    /// The local addresses of the parameters that arrive on the stack.
    pub incoming: FxHashMap<VariableId, Operand>,
    /// The size and the alignment of what is passed to callees, at the bottom of the frame.
    outgoing: (u32, u32),
    shared_window: Option<Operand>,
    descriptor: Option<Operand>,
}

/// The error for a kernel that is over one of the target's limits.
pub fn too_much(kernel: &ptx::Function, what: &str, size: u64, limit: u32) -> Diagnostic {
    let name = kernel.name;
    let message =
        format!("Entry function '{name}' uses too much {what} ({size:#x} bytes, {limit:#x} max)");
    Diagnostic::new(Severity::Error, None, message)
}

fn within(
    kernel: &ptx::Function,
    what: &str,
    size: u64,
    limit: u32,
) -> Result<u32, Vec<Diagnostic>> {
    let fitting = u32::try_from(size).ok().filter(|&size| size <= limit);
    fitting.ok_or_else(|| vec![too_much(kernel, what, size, limit)])
}

/// Adds the variables that take the most room to the errors about a lack of it.
fn name_largest(
    mut errors: Vec<Diagnostic>,
    module: &ptx::Module,
    ids: &[VariableId],
) -> Vec<Diagnostic> {
    let mut variables = Vec::from_iter(ids.iter().map(|&id| &module.variables[id]));
    variables.sort_by_key(|variable| std::cmp::Reverse(variable.size));
    let largest = variables.iter().take(ptx::hints::MAX_LISTED);
    let sizes = Vec::from_iter(largest.map(|it| format!("{} ({} bytes)", it.name, it.size)));
    for error in &mut errors {
        error.message += &format!("; largest first: {}", sizes.join(", "));
    }
    errors
}

fn describe_pointee(pointee: ptx::Pointee) -> cubin::Pointee {
    use cubin::PointeeSpace::*;
    let space = match pointee.space {
        Some(Space::Local) => Local,
        Some(Space::Shared) => Shared,
        // A buffer of constants is read as global memory, and needs no bank.
        Some(_) => Global,
        None => Generic,
    };
    cubin::Pointee { space, alignment_bits: pointee.alignment.ilog2() as u8 }
}

/// Puts `size` bytes at the next aligned place from `end`, and returns that place.
fn append(end: &mut u64, size: u64, alignment: u32) -> u32 {
    let offset = end.next_multiple_of(alignment.into());
    *end = offset.saturating_add(size).min(TOO_LARGE);
    offset as u32
}

impl Placement {
    /// That of the kernel itself.
    pub fn new(
        module: &ptx::Module,
        kernel: &ptx::Function,
        target: &Target,
    ) -> Result<Self, Vec<Diagnostic>> {
        let Bank0 { parameters: usual, large_parameters: large, .. } = target.bank0;
        let (placement, size) = Self::with_parameters_at(large, module, kernel);
        if within(kernel, "parameter space", size, target.limits.parameter_bytes)?
            > SMALL_PARAMETER_BYTES
            || usual == large
        {
            return Ok(placement);
        }
        let (placement, size) = Self::with_parameters_at(usual, module, kernel);
        within(kernel, "parameter space", size, SMALL_PARAMETER_BYTES).map(|_| placement)
    }

    /// Also gives the size of the parameters.
    fn with_parameters_at(first: u32, module: &ptx::Module, kernel: &ptx::Function) -> (Self, u64) {
        let mut placement = Self::default();
        let mut end = first.into();
        for parameter in kernel.parameters.iter().filter(|_| kernel.is_kernel) {
            if let &ptx::Parameter::Variable(id) = parameter {
                let variable = &module.variables[id];
                let offset = append(&mut end, variable.size, variable.alignment);
                placement.parameters.insert(id, offset);
                let promise =
                    variable.pointee.map(|to| (Source::Constant { bank: 0, offset }, to.alignment));
                placement.storage.pointer_alignments.extend(promise);
                placement.storage.pointees.push(variable.pointee.map(describe_pointee));
                let (offset, size) = (offset.wrapping_sub(first), variable.size as u32);
                placement.storage.parameters.push(cubin::Parameter { offset, size });
            }
        }
        (placement, end - u64::from(first))
    }

    /// That of the kernel's next function.
    pub fn following(storage: Storage) -> Self {
        Self { storage, ..Self::default() }
    }

    pub fn reserve_outgoing(&mut self, bytes: u32, alignment: u32) {
        if bytes > 0 {
            self.outgoing = (bytes.max(self.outgoing.0), alignment.max(self.outgoing.1));
        }
    }

    pub fn note_size(&mut self, parameter: VariableId, size: u64) {
        let most = self.passed_sizes.entry(parameter).or_default();
        *most = size.max(*most);
    }

    /// Fixes the offsets in the frame, and returns the part of the storage that is the function's
    /// own.
    pub fn place_locals(
        &mut self,
        function: &mut ir::Function,
        Surroundings { module, kernel, target, .. }: Surroundings,
    ) -> Result<(Storage, FrameLayout), Vec<Diagnostic>> {
        let variables = self.local.iter().map(|(id, &value)| {
            let ptx::Variable { size, alignment, space, .. } = module.variables[*id];
            match space {
                // A parameter is copied in words, which become pairs.
                Space::Param => {
                    let passed = self.passed_sizes.get(id).copied().unwrap_or(0);
                    (
                        *id,
                        value,
                        size.max(passed).next_multiple_of(4),
                        alignment.max(STACK_ALIGNMENT),
                    )
                }
                _ => (*id, value, size, alignment),
            }
        });
        let (mut end, mut local_alignment) = (self.outgoing.0.into(), self.outgoing.1.max(1));
        let (mut substitution, mut layout) = (Substitution::default(), FrameLayout::default());
        // Homes go first, since debuggers reach them by short offsets.
        for (value, offset) in self.homes.place(&mut end, &mut layout) {
            substitution.insert(value, Operand::word(offset));
        }
        for (id, value, size, alignment) in variables {
            let offset = append(&mut end, size, alignment);
            substitution.insert(value, Operand::word(offset));
            layout.variables.insert(id, offset);
            local_alignment = alignment.max(local_alignment);
        }
        substitution.apply(function);
        let allocates = std::mem::take(&mut self.storage.allocates);
        let storage = Storage {
            local_size: within(kernel, "local data", end, target.limits.local_bytes)?,
            local_alignment,
            allocates,
            keeps_stack_pointer: allocates || !function.is_kernel(),
            ..Storage::default()
        };
        Ok((storage, layout))
    }
}

/// Fixes the offsets of the shared variables that any function of a kernel uses, and gives them.
pub fn place_shared<'f>(
    storage: &mut Storage,
    functions: impl Iterator<Item = (&'f mut ir::Function, &'f StandIns)>,
    Surroundings { module, kernel, target, .. }: Surroundings,
) -> Result<FxHashMap<VariableId, u32>, Vec<Diagnostic>> {
    let functions: Vec<_> = functions.collect();
    let used: BTreeSet<VariableId> =
        functions.iter().flat_map(|one| one.1.keys().copied()).collect();
    let (dynamic, sized): (Vec<_>, Vec<_>) =
        used.iter().partition(|&&id| module.variables[id].is_unsized);
    let strictest = |ids: &[VariableId]| ids.iter().map(|&id| module.variables[id].alignment).max();
    let start = u64::from(target.reserved_shared_bytes);
    let (mut end, mut offsets) = (start, FxHashMap::default());
    for &id in &sized {
        offsets.insert(
            id,
            append(&mut end, module.variables[id].size, module.variables[id].alignment),
        );
    }
    // Every array that is sized at launch starts at the same place.
    if let Some(alignment) = strictest(&dynamic) {
        let offset = append(&mut end, 0, alignment.max(DYNAMIC_SHARED_ALIGNMENT));
        offsets.extend(dynamic.iter().map(|&id| (id, offset)));
    }
    let size = within(kernel, "shared data", end - start, target.limits.static_shared_bytes);
    let size = size.map_err(|errors| name_largest(errors, module, &sized))?;
    storage.shared_size = (!used.is_empty()).then_some(size);
    storage.shared_alignment = strictest(&sized).max(strictest(&dynamic)).unwrap_or(1);
    for (function, stand_ins) in functions {
        let mut substitution = Substitution::default();
        for (id, &value) in stand_ins {
            substitution.insert(value, Operand::word(offsets[id]));
        }
        substitution.apply(function);
    }
    Ok(offsets)
}

impl Lowering<'_> {
    /// A variable's address in its own state space: wide for a global, and otherwise a word.
    pub fn address_of(&mut self, id: VariableId) -> Outcome<Operand> {
        if let Some(address) = self.linked_address(ptx::Symbol::Variable(id)) {
            return Ok(address);
        }
        let variable = &self.surroundings.module.variables[id];
        let name = variable.name;
        match (variable.space, self.surroundings.layout.offsets[id]) {
            _ if variable.element.is_opaque() => self.bound_handle(id),
            (Space::Global, Some(offset)) => {
                let address = Operand::constant(Type::Wide, ADDRESS_BANK, offset);
                self.placement
                    .storage
                    .pointer_alignments
                    .insert(address.source, variable.alignment);
                Ok(address)
            }
            (Space::Const, Some(offset)) => Ok(Operand::word(offset)),
            (Space::Global, None)
                if let Some(&[slot, offset]) =
                    self.surroundings.layout.distant_offsets.get(&id) =>
            {
                let table = Operand::constant(Type::Wide, ADDRESS_BANK, slot);
                let address = self.binary_with(ir::Binary::Add, table, offset.into());
                let place = Place::global(address);
                let operands = self.address_operands(place);
                // The table is always there to be read, whatever the guard.
                let guard = self.guard.take();
                let load = place.load(8, false).with(Modifier::CONSTANT);
                let address = self.value(load, Type::Wide, &operands);
                self.guard = guard;
                Ok(address)
            }
            (Space::Global | Space::Const, None) => {
                Err(Refusal::Because(format!("Unresolved extern variable '{name}'")))
            }
            (Space::Param, _) => match self.placement.parameters.get(&id) {
                Some(&offset) => Ok(Operand::word(offset)),
                None if self.surroundings.layout.graph.addressed.contains(&id) => {
                    Ok(self.local_address(id))
                }
                None => Err(Refusal::Because(format!(
                    "The address of parameter '{name}' is not supported"
                ))),
            },
            (Space::Local, _) => Ok(self.local_address(id)),
            (Space::Shared, _) => {
                let stand_in = self.placement.shared.entry(id);
                let offset = *stand_in.or_insert_with(|| self.function.add_value(Type::Word));
                let window = self.shared_window();
                Ok(self.add(window, self.function.operand(offset)))
            }
        }
    }

    /// The address of a variable that lives in the frame.
    pub fn local_address(&mut self, id: VariableId) -> Operand {
        if let Some(&address) = self.placement.incoming.get(&id) {
            return address;
        }
        let stand_in = self.placement.local.entry(id);
        let offset = *stand_in.or_insert_with(|| self.function.add_value(Type::Word));
        self.add(FRAME, self.function.operand(offset))
    }

    /// The value of a pointer to a function.
    pub fn address_of_function(&mut self, id: ptx::FunctionId) -> Outcome<Operand> {
        if let Some(address) = self.linked_address(ptx::Symbol::Function(id)) {
            return Ok(address);
        }
        if let Some(&offset) = self.surroundings.layout.kernel_offsets.get(&id) {
            return Ok(Operand::constant(Type::Wide, ADDRESS_BANK, offset));
        }
        let pointer = self.surroundings.layout.pointer_to(self.surroundings.module, id);
        pointer.map(Operand::wide).map_err(Refusal::Because)
    }

    /// An offset into the shared memory that belongs to the system, which the driver is told of.
    pub fn reserved_shared(&mut self, offset: Operand) -> Operand {
        self.placement.storage.uses_reserved_shared = true;
        offset
    }

    /// The constant bank that holds a state space.
    pub fn bank_of(space: Space) -> u8 {
        if space == Space::Const { VARIABLE_BANK } else { 0 }
    }

    /// Where this block's shared memory starts among that of its cluster.
    pub fn shared_window(&mut self) -> Operand {
        if !self.surroundings.target.has(Feature::CLUSTERS) {
            return Operand::ZERO;
        }
        let rank = Operand::special(SpecialRegister::CgaCtaId);
        // A callee may be entered by part of a warp, so it keeps nothing in uniform registers.
        if !self.function.is_kernel() {
            let rank = self.word(Opcode::S2R, &[], &[rank]);
            return self.binary_with(ir::Binary::ShiftLeft, rank, RANK_SHIFT.into());
        }
        let window = self.placement.shared_window.unwrap_or_else(|| {
            self.at_entry(|entry| {
                let rank = entry.word(Opcode::S2UR, &[], &[rank]);
                let shift = [entry.make_uniform(rank), Operand::word(RANK_SHIFT), Operand::ZERO];
                let window = entry.word(Opcode::USHF, &[Modifier::L, Modifier::U32], &shift);
                entry.make_uniform(window)
            })
        });
        *self.placement.shared_window.insert(window)
    }

    /// The descriptor that global and generic accesses name unless they have a cache policy.
    pub fn default_descriptor(&mut self) -> Operand {
        let place =
            Operand::constant(Type::Wide, 0, self.surroundings.target.bank0.global_descriptor);
        // A callee keeps nothing in uniform registers: it loads this where it needs it.
        if !self.function.is_kernel() {
            return place;
        }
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
