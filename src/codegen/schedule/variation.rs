//! Other schedules than the usual one, for `tune` to time.
//!
//! The estimates cannot know what a launch's caches and other warps will do. A seed stands for
//! another guess: each class's latency is stretched or shrunk, and one scheduler may be preferred.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use warpsmith_isa::timing::Class;

/// What a latency may become, in halves of its estimate.
const HALVES: [u16; 6] = [1, 2, 2, 3, 4, 8];

/// The default varies nothing.
#[derive(Clone, Copy, Default)]
pub struct Variation(pub Option<u8>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    InOrder,
    ByUrgency,
}

impl Variation {
    /// What to assume in place of the `latency` of a result of this class.
    pub fn latency(self, class: Class, latency: u16) -> u16 {
        let Some(seed) = self.0 else { return latency };
        let draw = FxBuildHasher.hash_one((u64::from(seed), class as u64)) >> u32::BITS;
        (latency * HALVES[draw as usize % HALVES.len()]).div_ceil(2)
    }

    /// The scheduler for every block, in place of the one that the cost model would choose.
    pub fn style(self) -> Option<Style> {
        [None, Some(Style::InOrder), Some(Style::ByUrgency)][usize::from(self.0? % 3)]
    }
}
