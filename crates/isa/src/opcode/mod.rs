//! What is true of an opcode whatever its form. Nothing is decided from the letters of a name.

mod table;

pub use table::Opcode;

use crate::{Generation, timing::Class};

impl Opcode {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Its facts.
    pub fn row(self) -> &'static Row {
        &table::ROWS[self as usize]
    }
}

/// The facts of one opcode.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// [`Class::of`] has the modifiers that change it.
    pub(crate) class: Class,
    pub effect: Effect,
    /// The first generation that encodes it as Hopper does. An older one may have forms of its own.
    pub(crate) since: Generation,
    /// Whether it runs on the uniform datapath, and so reads only uniform registers.
    pub is_uniform: bool,
    /// Whether some source of it can only be a uniform register.
    pub needs_uniform_sources: bool,
    /// The same operation on the uniform datapath.
    pub uniform_twin: Option<Opcode>,
    /// The pairs of sources that can change places, if its condition or lookup table follows them.
    pub commuting: &'static [[usize; 2]],
    /// Whether a minus before a source is that of an integer.
    pub negates_integers: bool,
}

const FIRST_TWO: &[[usize; 2]] = &[[0, 1]];
const FIRST_THREE: &[[usize; 2]] = &[[0, 1], [1, 2]];

const fn row(class: Class, effect: Effect, since: Generation) -> Row {
    Row {
        class,
        effect,
        since,
        is_uniform: false,
        needs_uniform_sources: false,
        uniform_twin: None,
        commuting: &[],
        negates_integers: false,
    }
}

impl Row {
    const fn uniform(self) -> Self {
        Self { is_uniform: true, ..self }
    }

    const fn needs_uniform_sources(self) -> Self {
        Self { needs_uniform_sources: true, ..self }
    }

    const fn twin(self, twin: Opcode) -> Self {
        Self { uniform_twin: Some(twin), ..self }
    }

    const fn commutes(self, commuting: &'static [[usize; 2]]) -> Self {
        Self { commuting, ..self }
    }

    const fn negates_integers(self) -> Self {
        Self { negates_integers: true, ..self }
    }
}

/// What an opcode does besides computing its results from its sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Pure,
    /// It depends on which special register is read.
    ReadsSpecial,
    /// It reads memory that no kernel writes.
    ReadsInvariant,
    Load(Space),
    Store(Space),
    Atomic(Space),
    /// It changes no value, as a prefetch does not.
    Hint,
    /// It may write or order any memory that threads share.
    Orders,
    /// The same, and it takes no guard. A warp has one count of its barriers and groups of copies,
    /// and outside a cluster a remote store faults even if no lane passes its guard.
    OrdersWarp,
    /// The lanes read a matrix from shared memory together.
    LoadMatrix,
    StoreMatrix,
    /// It exchanges values between the lanes that run it.
    CrossLane,
    /// The whole warp works on one matrix in its registers.
    WarpMatrix,
    /// It copies from global to shared memory, some time later.
    AsyncCopy,
    /// It starts, fences or awaits a `wgmma`.
    AsyncMma,
    /// It takes its source from any one of the lanes that run it.
    ReadsOneLane,
    /// Nothing may move across it.
    Pinned,
    /// The same, and lanes on another path may run before it ends.
    Switches,
    /// Its lanes yield to others for a while.
    Sleep,
    /// It may do anything, and yield. This is always safe to say.
    Unknown,
}

/// The memory that an access may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Local,
    /// Any of the three.
    Generic,
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::table::forms_of;

    #[test]
    fn rows_agree_with_the_forms() {
        for &opcode in Opcode::VARIANTS {
            let row = opcode.row();
            if let Some(twin) = row.uniform_twin {
                assert!(twin.row().is_uniform || opcode == Opcode::S2R, "{opcode:?}");
                assert!(forms_of(twin).next().is_some(), "{twin:?} has no form");
                assert_eq!(twin.row().effect, row.effect, "{opcode:?}");
                assert_eq!(twin.row().commuting, row.commuting, "{opcode:?}");
            }
        }
    }
}
