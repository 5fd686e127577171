//! Scheduling and allocation, which may have to be done twice to keep to a budget.

use crate::{
    codegen::{self, RegisterPolicy, Scheduled, regalloc},
    ir::cfg,
    pipeline::{
        compilation::{Compilation, Failure},
        optional::Optional::{RepeatComparisons, Schedule},
    },
};

/// The most registers that a second schedule gives up.
const MAX_SLACK: u32 = 8;

/// What scheduling and allocation came to.
pub struct Placement {
    pub allocation: regalloc::Allocation,
    /// The slots, and the registers beyond the budget.
    excess: (u32, u32),
    /// Whether the predicates did not all fit.
    pub is_crowded: bool,
}

impl Compilation<'_> {
    /// Aligned runs can leave so many holes that a schedule does not fit after all. Then a more
    /// frugal one is tried.
    pub fn place(&mut self, policy: &mut RegisterPolicy) -> Result<Placement, Failure> {
        let Scheduled { budget, relieved } = self.schedule(policy)?;
        let first = self.allocate(policy, budget);
        let (slots, registers) = first.as_ref().map_or((1, 0), |first| first.excess);
        let Some(relieved) = relieved.filter(|_| (slots, registers) != (0, 0)) else {
            return first;
        };
        let placed = std::mem::replace(&mut self.function, relieved);
        let wanted = if slots > 0 { MAX_SLACK } else { (registers + 1).max(budget / 16) };
        policy.slack = wanted.min(MAX_SLACK);
        let budget = self.schedule(policy)?.budget;
        match (first, self.allocate(policy, budget)) {
            (Ok(first), second)
                if !second.as_ref().is_ok_and(|second| second.excess < first.excess) =>
            {
                self.function = placed;
                Ok(first)
            }
            (_, second) => second,
        }
    }

    fn schedule(&mut self, policy: &RegisterPolicy) -> Result<Scheduled, Failure> {
        codegen::withhold_registers(&mut self.function, policy);
        match self.options.enables(Schedule) {
            true => self.run(Schedule.name(), |function| codegen::schedule(function, policy)),
            false => Ok(Scheduled { budget: policy.usable(), relieved: None }),
        }
    }

    fn allocate(&mut self, policy: &RegisterPolicy, budget: u32) -> Result<Placement, Failure> {
        self.run("conventions", codegen::apply_conventions)?;
        self.run("split-edges", cfg::split_critical_edges)?;
        codegen::withhold_registers(&mut self.function, policy);
        let repeats = self.options.enables(RepeatComparisons);
        let is_crowded = self
            .run("predicates", |function| regalloc::allocate_predicates(function, repeats))?
            .map_err(|error| self.internal("predicates", error))?;
        let has_frame = self.storage.has_frame();
        let allocation = self
            .run("allocate", |function| regalloc::allocate(function, policy, budget, has_frame))?;
        let allocation =
            allocation.map_err(|shortage| Failure::OutOfRegisters(shortage.0, policy.limit))?;

        let excess = allocation.register_count.saturating_sub(budget + u32::from(has_frame));
        Ok(Placement { excess: (allocation.slot_count, excess), allocation, is_crowded })
    }
}
