//! The `predicates` pass: allocates the predicate registers, by a linear scan if that is enough and
//! otherwise with regalloc2. With `repeat-comparisons`, it first brings their pressure down to the
//! size of their file, by rematerializing comparisons and packing the rest into the bits of words.
//!
//! It needs legalized SSA with split critical edges. It leaves each predicate operand naming its
//! register, and each predicate result fixed to one, or to none if it is never read. A spill slot
//! becomes an ordinary word, or a bit of one, for `allocate` to place.

mod bits;
mod rewrite;
mod scan;
mod view;

use regalloc2::{
    self as allocator, Allocation, Function as _, MachineEnv, PReg, PRegSet, RegClass,
    RegallocOptions,
};
use smallvec::SmallVec;
use warpsmith_isa::RegisterFile;

use self::view::View;
use super::{Ranges, spill};
use crate::{
    ir::{Convention, Function, Source, Value},
    opt,
};

/// How many of the first predicates a private function prefers.
const PRIVATE_PREDICATES: usize = 2;

/// Says whether there were too many, so that instructions were added.
pub fn allocate_predicates(
    function: &mut Function,
    rematerializes: bool,
) -> Result<bool, allocator::RegAllocError> {
    let mut view = View::new(function);
    if view.register_count == 0 {
        return Ok(false);
    }
    // The callers of a private function avoid whatever it uses, so it keeps to the first few.
    let is_private = function.calls.convention == Convention::Private;
    if !is_private && let Some(registers) = scan::allocate(&view) {
        for (index, &inst) in view.insts.iter().enumerate() {
            let operands = view.inst_operands(allocator::Inst::new(index)).iter();
            let allocations = operands.map(|it| Allocation::reg(registers[it.vreg().vreg()]));
            view.rename(function, inst, &SmallVec::<[_; 4]>::from_iter(allocations));
        }
        return Ok(false);
    }
    let limit = RegisterFile::Predicate.capacity().into();
    let is_counted = |value: Value| {
        view.registers[value].is_some_and(|register| register.class() == RegClass::Int)
    };
    let is_crowded = rematerializes
        && view.register_count > limit as usize
        && Ranges::new(function, is_counted).pressure > limit;
    if is_crowded {
        spill::spill_predicates(function, limit);
        opt::remove_dead_code(function);
        bits::lower_slots(function);
        view = View::new(function);
    }
    let output = allocator::run(&view, &environment(is_private), &RegallocOptions::default())?;
    rewrite::apply(function, &view, &output);
    Ok(is_crowded)
}

/// regalloc2's integer class stands for the predicates, and its float class for the uniform ones.
fn environment(is_private: bool) -> MachineEnv {
    let end = RegisterFile::Predicate.capacity().into();
    let preferred = if is_private { PRIVATE_PREDICATES } else { end };
    let registers = |indices: std::ops::Range<usize>| {
        let of = |class| indices.clone().map(|index| PReg::new(index, class)).collect();
        [of(RegClass::Int), of(RegClass::Float), PRegSet::empty()]
    };
    MachineEnv {
        preferred_regs_by_class: registers(0..preferred),
        non_preferred_regs_by_class: registers(preferred..end),
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    }
}

fn file_of(register: PReg) -> RegisterFile {
    if register.class() == RegClass::Int {
        RegisterFile::Predicate
    } else {
        RegisterFile::UniformPredicate
    }
}

fn source_of(register: PReg) -> Source {
    Source::Register(file_of(register), register.hw_enc() as u8)
}
