//! What reads finished code: the hazard checker, the cycle model, occupancy, listings and diffs.
//!
//! All of it starts from a cubin, so it judges ptxas's code and ours alike.

pub mod build_tree;
pub mod cycles;
pub mod diff;
mod graphviz;
pub mod hazard;
mod listing;
mod liveness;
mod occupancy;
mod spills;

pub use graphviz::control_flow_graph;
pub use listing::{Margins, write_annotated_listing, write_listing};
pub use liveness::live_registers;
pub use occupancy::{AssumedLaunch, NextStep, OccupancyReport};
pub use spills::spilled_bytes;
