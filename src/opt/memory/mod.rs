//! The passes that make accesses to memory fewer or cheaper.

mod access;
mod address_spaces;
mod alignment;
mod local_arrays;
mod provenance;
mod redundant_loads;
mod vectors;
mod warp_atomics;

pub use address_spaces::infer_address_spaces;
pub use local_arrays::promote_local_arrays;
pub use redundant_loads::remove_redundant_loads;
pub use vectors::vectorize_accesses;
pub use warp_atomics::combine_atomics;
