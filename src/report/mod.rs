//! What people are told about an assembled module.

#[cfg(feature = "cli")]
pub mod explain;
mod verbose;
