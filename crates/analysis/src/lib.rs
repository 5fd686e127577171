//! What reads finished code: the hazard checker, the cycle model, occupancy, listings and diffs.
//!
//! All of it starts from a cubin, so it judges ptxas's code and ours alike.

pub mod cycles;
pub mod diff;
mod graphviz;
pub mod hazard;
mod listing;
mod occupancy;

pub use graphviz::control_flow_graph;
pub use listing::write_listing;
pub use occupancy::{AssumedLaunch, NextStep, OccupancyReport};
