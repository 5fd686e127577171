//! The passes that keep the rules of `wgmma`.
//!
//! From its start until the wait for it, its accumulators and its `A` registers are in flight, and
//! nothing else may touch them. Before allocation, [`pin_registers`] shows that in SSA form, so
//! that nothing is likely to. Afterwards [`protect_registers`] looks at the machine code, and waits
//! wherever something does.

mod addresses;
mod flights;
mod pin;
mod protect;
mod repair;
mod room;

pub use addresses::{blocks_beside_mma, shift_addresses};
pub use pin::pin_registers;
pub use protect::protect_registers;
pub use repair::{Remedy, Repair, Word};
pub use room::wait_after_each_mma;

use super::in_flight::{FIRST_REGISTER, Phase};

/// How many groups have been closed since a `wgmma` started.
type Age = u8;
/// Every wait retires what is this old.
const OLDEST: Age = 8;
