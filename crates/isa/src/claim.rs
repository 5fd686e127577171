//! What an assembler believes about an instruction, which its bytes do not show.

/// The code may be right only if these hold whenever the instruction runs. The emulator asserts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    /// All the living lanes of the warp come to it together.
    pub is_converged: bool,
    /// A general register that it reads, and that is the same in all the lanes which pass its guard.
    pub uniform_source: Option<u8>,
}
