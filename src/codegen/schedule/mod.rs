//! Orders the instructions of each block, before registers are allocated and after.

mod after;
mod before;
mod by_priority;
mod critical;
mod flights;
mod graph;
mod greedy;
mod list;
mod ordered_set;
mod outcome;
mod prepare;
mod pressure;
mod rematerialize;
mod traffic;
mod variation;

pub use after::schedule_code;
pub use before::schedule;
pub use graph::Ordering;
pub use variation::Variation;
