//! What differs by architecture, as data.

mod architecture;

pub use architecture::{Architecture, Features};
