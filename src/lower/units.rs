//! The functions in one kernel's section, each lowered once its first call has been seen.

use std::collections::BTreeSet;

use cranelift_entity::PrimaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use warpsmith_isa::Target;

use super::{
    FrameLayout, Lowering, ModuleLayout,
    call_graph::Outlined,
    routines::Library,
    storage::{self, Placement, StandIns},
};
use crate::{
    Diagnostic, Span,
    ir::{self, Convention, Storage, Unit},
    lower::Settings,
    ptx::{self, FunctionId, VariableId},
};

/// A kernel and the functions that it calls, in the IR.
pub struct Lowered {
    pub units: PrimaryMap<Unit, LoweredUnit>,
    /// For each function whose address the module takes, its unit if the kernel may call it.
    pub pointees: Vec<Option<Unit>>,
    /// Those of its calls through pointers, in a relocatable module.
    pub pointer_signatures: Vec<String>,
    pub frames: PrimaryMap<Unit, FrameLayout>,
    /// Those of the kernel's parameters and of its shared variables, each in its own space.
    pub addresses: FxHashMap<VariableId, u32>,
    pub warnings: Vec<Diagnostic>,
}

pub struct LoweredUnit {
    pub name: String,
    pub is_routine: bool,
    pub function: ir::Function,
    /// The kernel's covers its callees too, apart from their local variables.
    pub storage: Storage,
}

/// Where the PTX of a unit comes from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin {
    /// `None` for the module that is being assembled.
    pub library: Option<&'static Library>,
    pub id: FunctionId,
}

/// The units that have been asked for. It passes from the lowering of one to that of the next.
#[derive(Default)]
pub struct Units {
    /// With the first call to each.
    wanted: PrimaryMap<Unit, (Origin, Convention, Span)>,
    numbers: FxHashMap<Origin, Unit>,
    /// The counts of parameters and results that calls through pointers have had.
    pub pointer_shapes: FxHashSet<(usize, usize)>,
    pub pointer_signatures: BTreeSet<String>,
}

impl Units {
    pub fn request(&mut self, origin: Origin, convention: Convention, span: Span) -> Unit {
        *self.numbers.entry(origin).or_insert_with(|| self.wanted.push((origin, convention, span)))
    }
}

/// What every lowering of the functions of one module, for one kernel, reads.
#[derive(Clone, Copy)]
pub struct Surroundings<'m> {
    pub module: &'m ptx::Module<'m>,
    pub layout: &'m ModuleLayout,
    pub target: &'m Target,
    pub settings: Settings,
    pub kernel: &'m ptx::Function<'m>,
    pub outlined: &'m Outlined,
    /// Whether the kernel is known to call a function that is compiled apart from it.
    pub calls_foreign_code: bool,
}

/// Lowers a kernel, or a function that has a section of its own, and its callees in that section.
pub fn lower(
    module: &ptx::Module,
    layout: &ModuleLayout,
    target: &Target,
    settings: Settings,
    id: FunctionId,
) -> Result<Lowered, Vec<Diagnostic>> {
    let kernel = &module.functions[id];
    let outlined = &layout.graph.outline(module, id, settings.inlines);
    let calls_foreign_code = false;
    let own =
        Surroundings { module, layout, target, settings, kernel, outlined, calls_foreign_code };
    let lowered = lower_units(own, id)?;
    // Nothing keeps such a callee within the registers that a `setmaxnreg` leaves.
    let mut callees = lowered.units.values().flat_map(|unit| unit.function.calls.callees.values());
    if lowered.units[Unit::KERNEL].storage.lowest_register_limit.is_some()
        && callees.any(|callee| layout.is_foreign(callee.0))
    {
        return lower_units(Surroundings { calls_foreign_code: true, ..own }, id);
    }
    Ok(lowered)
}

fn lower_units(own: Surroundings, id: FunctionId) -> Result<Lowered, Vec<Diagnostic>> {
    let (Surroundings { module, layout, target, kernel, .. }, nothing) = (own, Outlined::default());
    let mut units = Units::default();
    let convention = if kernel.is_kernel { Convention::Kernel } else { Convention::Standard };
    units.request(Origin { library: None, id }, convention, kernel.span);
    let mut placement = Placement::new(module, kernel, target)?;
    let (mut lowered, mut warnings) = (PrimaryMap::<Unit, LoweredUnit>::new(), Vec::new());
    let (mut shared, mut frames) = (Vec::<StandIns>::new(), PrimaryMap::new());
    let mut addresses = FxHashMap::default();
    while let Some(&(Origin { library, id }, convention, span)) =
        units.wanted.get(lowered.next_key())
    {
        let surroundings = library.map_or(own, |library| {
            let (module, layout) = library.parsed(target);
            Surroundings { module, layout, outlined: &nothing, ..own }
        });
        let mut lowering = Lowering::new(surroundings, id, convention, placement, units);
        lowering.run()?;
        let Lowering {
            mut function, placement: mut finished, units: wanted, warnings: more, ..
        } = lowering;
        let (storage, frame) = finished.place_locals(&mut function, surroundings)?;
        frames.push(FrameLayout { function: library.is_none().then_some(id), ..frame });
        addresses.extend(finished.parameters);
        shared.push(finished.shared);
        (placement, units) = (Placement::following(finished.storage), wanted);
        warnings.extend(more);
        if library.is_some() {
            function.insts.values_mut().for_each(|instruction| instruction.span = span);
        }
        let name = surroundings.module.functions[id].name.into();
        lowered.push(LoweredUnit { name, is_routine: library.is_some(), function, storage });
    }
    let mut storage = placement.storage;
    let functions = lowered.values_mut().map(|unit| &mut unit.function);
    addresses.extend(storage::place_shared(&mut storage, functions.zip(&shared), own)?);
    lowered[Unit::KERNEL].function.calls.is_distant = !kernel.is_kernel;
    let own_storage = &mut lowered[Unit::KERNEL].storage;
    *own_storage = Storage {
        local_size: own_storage.local_size,
        local_alignment: own_storage.local_alignment,
        keeps_stack_pointer: own_storage.keeps_stack_pointer,
        allocates: own_storage.allocates,
        ..storage
    };
    let pointee = |&id| {
        let unit = units.numbers.get(&Origin { library: None, id }).copied();
        unit.filter(|&unit| units.wanted[unit].1 == Convention::Standard)
    };
    let pointed_to =
        if units.pointer_shapes.is_empty() { &[][..] } else { &layout.graph.pointed_to };
    let pointees = pointed_to.iter().map(pointee).collect();
    let pointer_signatures = units.pointer_signatures.into_iter().collect();
    Ok(Lowered { units: lowered, pointees, pointer_signatures, frames, addresses, warnings })
}
