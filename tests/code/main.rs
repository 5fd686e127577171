//! The code that is generated, as opposed to what it computes.

mod older;
mod selection;
mod snapshots;
