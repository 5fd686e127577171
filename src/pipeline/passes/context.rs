//! What a pass may know besides the function.

use warpsmith_isa::Target;

use super::Pass;
use crate::{
    Options,
    codegen::{
        Bounds, Frame, RegisterPolicy, regalloc::Allocation, select::Literals, warpgroup::Repair,
    },
    ir::{Footprint, Storage},
};

pub struct Context<'a> {
    pub options: &'a Options,
    pub target: &'a Target,
    pub bounds: Bounds,
    pub storage: Storage,
    /// The constant bank that the functions of one kernel share.
    pub literals: &'a mut Literals,
    /// The registers that a kernel needs for its callees.
    pub least_registers: u32,
    /// The passes that this function does without, whatever the options say.
    pub dropped: Vec<Pass>,

    // The rest is what passes leave for later ones.
    /// Whether multiplications have yet to be fused into sums.
    pub awaits_contraction: bool,
    /// Whether the function makes claims about convergence, which verification then checks.
    pub is_reconverged: bool,
    /// Whether every operand fits its instruction, which verification then checks.
    pub is_legalized: bool,
    /// The general registers that the schedule aimed at.
    pub budget: Option<u32>,
    /// Whether the predicates did not all fit, so that any block may have new instructions.
    pub spilled_predicates: bool,
    pub allocation: Option<Allocation>,
    pub emitted: Option<Emitted>,
    /// The fences and waits that were added, step by step.
    pub repairs: Vec<Vec<Repair>>,
}

/// What emission found out about a function.
pub struct Emitted {
    pub frame: Frame,
    pub footprint: Footprint,
    pub is_kernel: bool,
}

impl<'a> Context<'a> {
    pub fn new(
        options: &'a Options,
        target: &'a Target,
        bounds: Bounds,
        storage: Storage,
        literals: &'a mut Literals,
    ) -> Self {
        Self {
            options,
            target,
            bounds,
            storage,
            literals,
            least_registers: 0,
            dropped: Vec::new(),
            awaits_contraction: false,
            is_reconverged: false,
            is_legalized: false,
            budget: None,
            spilled_predicates: false,
            allocation: None,
            emitted: None,
            repairs: Vec::new(),
        }
    }

    /// Forgets what the passes have left, for a function that has been lowered again.
    pub fn restart(&mut self, storage: Storage) {
        (self.storage, self.budget) = (storage, None);
        (self.is_reconverged, self.is_legalized) = (false, false);
        self.repairs.clear();
    }

    pub fn enables(&self, pass: Pass) -> bool {
        self.options.enables(pass) && !self.dropped.contains(&pass)
    }

    pub fn policy(&self) -> RegisterPolicy<'a> {
        let mut policy = RegisterPolicy::new(self.target, self.bounds, &self.storage);
        let wanted = self.options.register_budget.unwrap_or(0).min(policy.limit);
        let reserved = self.target.limits.reserved_registers;
        policy.least = self.least_registers.max(wanted.saturating_sub(reserved));
        policy.heuristics = self.options.heuristics.clone();
        policy.variation = crate::codegen::Variation(self.options.schedule_seed);
        policy
    }

    /// The general registers that allocation is to keep to, if that takes no spill.
    pub fn budget(&self) -> u32 {
        self.budget.unwrap_or_else(|| self.policy().usable())
    }
}
