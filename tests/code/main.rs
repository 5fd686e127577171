//! The code that is generated, as opposed to what it computes.

#[path = "../common/mod.rs"]
mod common;
mod directives;
mod multimem;
mod older;
mod selection;
mod snapshots;
mod undefined;
