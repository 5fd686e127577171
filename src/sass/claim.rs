//! What an assembler believes about an instruction, which its bytes do not show.

bitflags::bitflags! {
    /// The code is right only if these hold whenever the instruction runs. The emulator asserts them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Claims: u8 {
        /// All the living lanes of the warp come to it together.
        const CONVERGED = 1;
        /// It is an `R2UR` whose source is the same in all the lanes that run it.
        const UNIFORM = 1 << 1;
    }
}
