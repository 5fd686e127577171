//! Scheduling and allocation, which may have to be done twice to keep to a budget.

use crate::{
    codegen::{self, RegisterPolicy, regalloc},
    compilation::{Compilation, Failure},
    ir::cfg,
    optional::Optional::{RepeatComparisons, Schedule},
};

/// The registers that a second schedule gives up.
const FRUGAL_SLACK: u32 = 8;

/// What scheduling and allocation came to.
pub struct Placement {
    pub allocation: regalloc::Allocation,
    /// The slots, and the registers beyond the budget.
    excess: (u32, u32),
    /// Whether the predicates did not all fit.
    pub is_crowded: bool,
}

impl Compilation<'_> {
    fn place(&mut self, policy: &RegisterPolicy) -> Result<Placement, Failure> {
        codegen::withhold_registers(&mut self.function, policy);
        let budget = match self.options.enables(Schedule) {
            true => self.run(Schedule.name(), |function| codegen::schedule(function, policy))?,
            false => policy.usable(),
        };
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

    /// The runs of matrix products can leave so many holes that a schedule does not fit after all.
    /// Then a more frugal one is tried.
    pub fn place_within_budget(
        &mut self,
        policy: &mut RegisterPolicy,
    ) -> Result<Placement, Failure> {
        let may_retry =
            self.options.enables(Schedule) && codegen::uses_tensor_cores(&self.function);
        let unscheduled = may_retry.then(|| self.function.clone());
        let first = self.place(policy);
        let Some(unscheduled) =
            unscheduled.filter(|_| !first.as_ref().is_ok_and(|it| it.excess == (0, 0)))
        else {
            return first;
        };
        let placed = std::mem::replace(&mut self.function, unscheduled);
        policy.slack = FRUGAL_SLACK;
        match (first, self.place(policy)) {
            (Ok(first), second)
                if !second.as_ref().is_ok_and(|second| second.excess < first.excess) =>
            {
                self.function = placed;
                Ok(first)
            }
            (_, second) => second,
        }
    }
}
