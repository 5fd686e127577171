//! The choices of the scheduler and the spiller that a caller can make in their place.
//!
//! Each only ranks what is allowed, so none can make the code wrong.

use std::{fmt, sync::Arc};

use warpsmith_isa::timing::Class;

use crate::ir::{Function, Value};

pub type Priority = Arc<dyn Fn(&Ready) -> i64 + Send + Sync>;
pub type Eviction = Arc<dyn Fn(&Resident) -> i64 + Send + Sync>;

/// For the `heuristics` of the options. What is `None` stays as it is.
#[derive(Clone, Default)]
pub struct Heuristics {
    /// Of the instructions that are ready and fit the register budget, the highest goes next. Of
    /// equals, the earliest does.
    pub priority: Option<Priority>,
    /// Of the values that can give up their general registers, the highest does.
    pub eviction: Option<Eviction>,
}

/// An instruction whose predecessors have all been scheduled.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    pub class: Class,
    /// The cycles for which it would wait for its operands or its pipe.
    pub stall: u32,
    /// The cycles from it to the end of the block, along the longest chain.
    pub height: u32,
    /// How far it lies after the first unscheduled one, in the order that needs fewest registers.
    pub distance: usize,
}

/// A value that has a register where there are too few.
#[derive(Clone, Copy)]
pub struct Resident<'f> {
    pub function: &'f Function,
    pub value: Value,
    /// The instructions until its next use. Leaving a loop counts as very many.
    pub distance: u64,
    /// Whether it can be computed again.
    pub is_rematerializable: bool,
    /// Whether giving it up takes no store here.
    pub is_clean: bool,
}

impl fmt::Debug for Heuristics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (priority, eviction) = (self.priority.is_some(), self.eviction.is_some());
        out.debug_struct("Heuristics")
            .field("priority", &priority)
            .field("eviction", &eviction)
            .finish()
    }
}
