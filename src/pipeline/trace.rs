//! What is kept of a function's way through the pipeline when a report is wanted.
//!
//! The passes know nothing of reports. Whatever a report says about a pass, it finds by comparing
//! the function before and after it.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use warpsmith_isa::Opcode;

use super::Pass;
use crate::{
    Span,
    codegen::{Code, regalloc::Allocation},
    ir::{Function, Op, Storage},
    opt,
};

/// A point of the pipeline at which the function is kept.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Snapshot {
    Lowered,
    Optimized,
    Selected,
    /// In its final order, and before any spill.
    Scheduled,
    /// With the register of each value.
    Allocated,
}

/// One PTX instruction that became a part of another's machine instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fusion {
    pub into: Span,
    pub part: Span,
    /// Whether a rounding was lost with it.
    pub is_contraction: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub name: String,
    pub stages: BTreeMap<Snapshot, Function>,
    pub fusions: Vec<Fusion>,
    /// Each machine instruction's opcode and origin, and whether it is a spill or a reload.
    pub code: Vec<(Opcode, Span, bool)>,
    /// The bytes of the frame that hold the source's own variables.
    pub local_bytes: u32,
    /// The most registers that `setmaxnreg` asks for.
    pub raised_limit: Option<u32>,
    latest: Function,
}

impl Trace {
    /// An added pass is `None`.
    pub fn after_pass(&mut self, pass: Option<Pass>, function: &Function) {
        let before = std::mem::replace(&mut self.latest, function.clone());
        let (stage, kept) = match pass {
            Some(Pass::Contract) => return self.find_fusions(&before, true),
            Some(Pass::Select) => return self.find_fusions(&before, false),
            Some(Pass::Lower) => (Snapshot::Lowered, function.clone()),
            Some(Pass::Split) => (Snapshot::Optimized, before),
            Some(Pass::Schedule | Pass::Conventions) => (Snapshot::Selected, before),
            Some(Pass::Allocate) => (Snapshot::Scheduled, before),
            _ => return,
        };
        self.stages.entry(stage).or_insert(kept);
    }

    pub fn finish(
        mut self,
        name: &str,
        function: &Function,
        allocation: &Allocation,
        code: &Code,
        storage: &Storage,
    ) -> Self {
        let mut function = function.clone();
        allocation.write_into(&mut function);
        self.latest = Function::default();
        self.stages.insert(Snapshot::Allocated, function);
        let steps = code.blocks.iter().flat_map(|block| &block.steps);
        let code = steps
            .map(|step| (step.instruction.opcode, step.span, step.ordering.touches_slots()))
            .collect();
        let local_bytes = storage.local_size - storage.spill_size;
        let raised_limit = storage.highest_register_limit;
        Self { name: name.into(), code, local_bytes, raised_limit, ..self }
    }

    /// What has left no instruction behind, though its result was used, is now part of its user.
    fn find_fusions(&mut self, before: &Function, is_contraction: bool) {
        let (mut before, mut after) = (before.clone(), self.latest.clone());
        opt::remove_dead_code(&mut before);
        opt::remove_dead_code(&mut after);
        let left = FxHashSet::from_iter(after.layout().map(|(_, inst)| after[inst].span));
        for user in before.layout().map(|(_, inst)| &before[inst]) {
            if user.op == Op::Phi || user.op.is_terminator() || !left.contains(&user.span) {
                continue;
            }
            let parts = user.operands.iter().filter_map(|&operand| before.definition(operand));
            let parts = parts.filter(|part| part.op != Op::Phi && !left.contains(&part.span));
            self.fusions.extend(parts.map(|part| Fusion {
                into: user.span,
                part: part.span,
                is_contraction,
            }));
        }
    }
}
