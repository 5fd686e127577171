//! Orders the instructions of each block, before registers are allocated and after.

mod after;
mod before;
mod critical;
mod graph;
mod list;
mod ordered_set;
mod pressure;
mod products;
mod recompute;

pub use after::schedule_code;
pub use before::schedule;

pub use graph::Ordering;
