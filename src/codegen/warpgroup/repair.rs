//! The fences and waits that had to be added, for notes to the user.

use crate::Span;

/// A fence or a wait that was added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Repair {
    pub remedy: Remedy,
    /// The instruction that it comes before.
    pub span: Span,
    /// The register that made it necessary.
    pub cause: Word,
}

/// One register of a `wgmma`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Word {
    /// The `wgmma` that it belongs to.
    pub wgmma: Span,
    /// Whether it is part of the accumulator, and not of `A` or its metadata.
    pub is_written: bool,
    pub index: u8,
    /// The length of its run.
    pub count: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Fence,
    /// A wait for a register that is touched.
    Wait,
    /// A wait for registers that the next `wgmma` needs.
    Room,
}
