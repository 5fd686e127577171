//! The `control` pass: gives each instruction the control word that keeps it free of hazards.
//!
//! It assigns scoreboards and their waits for variable latencies, stalls for fixed ones, and reuse
//! flags. Without `overlap`, each instruction waits until the one before it has finished.
//!
//! It needs the target's own instructions in their final order, and leaves code that is ready to be
//! encoded. It adds only the fillers that a long stall takes.

mod bookings;
mod reuse;
mod scoreboards;
mod spacing;
mod stalls;
mod touches;

use self::touches::Touches;
use super::code::Code;

/// How closely instructions follow each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Each waits until the one before it has finished.
    Serialized,
    /// Each waits only for what it depends on.
    Overlapped,
}

pub fn add_control_words(code: &mut Code, pace: Pace) {
    let touches = Touches::new(code);
    scoreboards::assign(code, &touches, pace);
    stalls::assign(code, &touches, pace);
    spacing::pad(code);
    if pace == Pace::Overlapped {
        code.blocks.iter_mut().for_each(|block| reuse::mark(&mut block.steps));
    }
}
