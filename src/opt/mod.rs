//! The passes that make a function better without choosing instructions or registers.

mod branches;
mod contract;
mod dead_code;
mod if_conversion;
mod loop_invariants;
mod memory;
mod prefetch;
mod rare_paths;
mod simplify;
mod trip;
mod unroll;

pub use branches::simplify_branches;
pub use contract::contract;
pub use dead_code::remove_dead_code;
pub use if_conversion::convert_ifs;
pub use loop_invariants::hoist_loop_invariants;
pub use memory::{
    combine_atomics, infer_address_spaces, promote_local_arrays, remove_redundant_loads,
    vectorize_accesses,
};
pub use prefetch::prefetch_loads;
pub use rare_paths::merge_rare_paths;
pub use simplify::simplify;
pub use unroll::unroll_loops;
