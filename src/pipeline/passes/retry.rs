//! The one loop that runs passes again, when a function does not fit its registers.

use std::mem::take;

use warpsmith_isa::RegisterFile;

use super::{Compilation, Failure, Pass};
use crate::{
    codegen::regalloc::Allocation,
    ir::{Function, Storage},
    pipeline::Trace,
};

/// The most registers that a second schedule gives up.
const MAX_SLACK: u32 = 8;
/// It gives up at least this part of its budget.
const MIN_SLACK_DIVISOR: u32 = 16;

enum Attempt {
    /// Every pass, on the function as it was lowered.
    Whole,
    /// Aligned runs can leave so many holes that a schedule does not fit after all. Then one that
    /// leaves more registers unused is tried.
    Reschedule { relieved: Box<Function>, slack: u32 },
}

/// What scheduling and allocation came to.
struct Placement {
    function: Function,
    allocation: Allocation,
    spilled_predicates: bool,
    excess: Excess,
}

/// By how much a placement misses its budget. Any spill is worse than any number of registers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Excess {
    slots: u32,
    registers: u32,
}

impl Compilation<'_> {
    /// Takes a lowered function to machine code. `lower_again` gives another copy of it.
    pub fn compile(
        &mut self,
        lower_again: impl Fn() -> Result<(Function, Storage), Failure>,
    ) -> Result<(), Failure> {
        let (mut attempt, mut best) = (Attempt::Whole, None::<Placement>);
        let placement = loop {
            match attempt {
                Attempt::Whole => self.optimize().and_then(|()| self.select())?,
                Attempt::Reschedule { relieved, slack } => {
                    (self.function, self.context.slack) = (*relieved, slack);
                }
            }
            let shortage = match self.schedule_and_allocate() {
                Ok(()) => {
                    best =
                        best.into_iter().chain([self.take_placement()]).min_by_key(|it| it.excess);
                    None
                }
                Err(Failure::OutOfRegisters(file, limit)) => Some((file, limit)),
                Err(failure) => return Err(failure),
            };

            let excess = best.as_ref().map(|best| best.excess);
            let relieved =
                self.context.relieved.take().filter(|_| excess != Some(Excess::default()));
            attempt = if let Some(relieved) = relieved {
                Attempt::Reschedule { relieved: Box::new(relieved), slack: self.slack_for(excess) }
            } else if let Some(best) = best {
                break best;
            } else {
                let (file, limit) = shortage.expect("only a shortage leaves no placement");
                let spender = spenders(file).iter().find(|&&pass| self.context.enables(pass));
                self.context.dropped.push(*spender.ok_or(Failure::OutOfRegisters(file, limit))?);
                self.restart(lower_again()?);
                Attempt::Whole
            };
        };
        self.function = placement.function;
        self.context.allocation = Some(placement.allocation);
        self.context.spilled_predicates = placement.spilled_predicates;
        self.emit()
    }

    fn take_placement(&mut self) -> Placement {
        let context = &mut self.context;
        let allocation = context.allocation.take().expect("allocation has succeeded");
        let allowed = context.budget() + u32::from(context.storage.has_frame());
        let registers = allocation.register_count.saturating_sub(allowed);
        Placement {
            excess: Excess { slots: allocation.slot_count, registers },
            function: take(&mut self.function),
            allocation,
            spilled_predicates: context.spilled_predicates,
        }
    }

    /// The registers to give up after a placement with this excess, or after none at all.
    fn slack_for(&self, excess: Option<Excess>) -> u32 {
        match excess {
            Some(Excess { slots: 0, registers }) => {
                (registers + 1).max(self.context.budget() / MIN_SLACK_DIVISOR).min(MAX_SLACK)
            }
            _ => MAX_SLACK,
        }
    }

    fn restart(&mut self, (function, storage): (Function, Storage)) {
        self.function = function;
        self.context.restart(storage);
        self.trace = self.trace.as_ref().map(|_| Trace::default());
    }
}

/// The passes that a function does without, one after the other, if the file has too few registers.
/// Neither uniform registers nor those in flight can be spilled.
fn spenders(file: RegisterFile) -> &'static [Pass] {
    match file {
        RegisterFile::Uniform => &[Pass::Uniform, Pass::Schedule],
        _ => &[Pass::Flights],
    }
}
