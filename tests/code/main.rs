//! The code that is generated, as opposed to what it computes.

mod selection;
mod snapshots;
