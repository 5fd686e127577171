//! How much stack a kernel needs with its callees.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use warpsmith_graph::post_order;

use super::{CompiledUnit, Targets};
use crate::ir::{CallTarget, Unit};

/// How many calls through pointers the stack has room for, one within another.
const MAX_NESTED_POINTERS: usize = 8;

/// The bytes of the deepest chain of calls. Recursion lives on what the driver adds to that.
pub fn stack_size(
    units: &PrimaryMap<Unit, CompiledUnit>,
    targets: &Targets,
    pointees: &[Option<Unit>],
) -> u64 {
    let callees = |unit: Unit| {
        targets[unit].iter().filter_map(|target| match *target {
            CallTarget::Unit(callee) => Some(callee),
            _ => None,
        })
    };
    let calls_pointer = |unit: &Unit| targets[*unit].contains(&CallTarget::Pointer);
    let pointees = pointees.iter().flatten().copied();
    let order = post_order(pointees.clone().chain([Unit::KERNEL]), callees);
    // Without recursion, each function that calls through a pointer is in a chain only once.
    let nesting = order.iter().copied().filter(calls_pointer).count().min(MAX_NESTED_POINTERS);
    let (mut depths, mut behind_pointer) = (SecondaryMap::<Unit, u64>::new(), 0);
    for _ in 0..=nesting {
        depths.clear();
        for &unit in &order {
            let direct = callees(unit).map(|callee| depths[callee]);
            let below = direct.chain(calls_pointer(&unit).then_some(behind_pointer)).max();
            depths[unit] = below.unwrap_or(0) + u64::from(units[unit].stack_bytes);
        }
        behind_pointer = pointees.clone().map(|unit| depths[unit]).max().unwrap_or(0);
    }
    depths[Unit::KERNEL]
}
