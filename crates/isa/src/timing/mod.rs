//! How instructions fall into classes, and the gaps between classes.
//!
//! All figures are cycles from issue to issue. The hardware does not interlock results of fixed
//! latency, so a gap that is too short gives a stale value and no fault. docs/internals/machine.md says
//! where the figures come from.

mod class;
mod model;

pub use class::{Class, Pipe};
pub use model::{Cost, Dependence, Estimates, Pair, Read, Timing};

/// No gap is longer than this.
pub const LONGEST_GAP: u8 = 33;

/// The cycles from setting a scoreboard until a wait sees it as set.
pub const SCOREBOARD_SET_TO_WAIT: u8 = 2;

/// The longest stall that a control word holds. A longer gap needs a `NOP`.
pub const MAX_STALL: u8 = 15;

/// The longest stall of an instruction that does not yield.
pub const MAX_STALL_WITHOUT_YIELD: u8 = 11;
