//! A mnemonic, split into its words.

use std::{fmt, str::FromStr};

use arrayvec::ArrayVec;

use crate::ptx::{Modifier, Opcode, Shape, Space, Type, limits::excerpt};

/// The words of an instruction before its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mnemonic {
    pub opcode: Opcode,
    pub types: ArrayVec<Type, 5>,
    pub modifiers: ArrayVec<Modifier, 12>,
    pub shape: Option<Shape>,
}

/// Why some text is not the mnemonic of an instruction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MnemonicError {
    #[error("Not a name of any known instruction: '{0}'")]
    Opcode(String),
    #[error("Unknown modifier '.{0}'")]
    Unknown(String),
    #[error("Too many modifiers for instruction '{0}'")]
    TooMany(Opcode),
    #[error("Unexpected instruction types specified for '{0}'")]
    Types(String),
    #[error("Illegal modifier '.{0}' for instruction '{1}'")]
    Illegal(Modifier, String),
    #[error("Instruction '{0}' requires modifier {1}")]
    Missing(String, String),
    #[error("Illegal combination of modifiers for instruction '{0}'")]
    Combination(String),
}

impl Mnemonic {
    pub(super) fn bare(opcode: Opcode) -> Self {
        Self { opcode, types: ArrayVec::new(), modifiers: ArrayVec::new(), shape: None }
    }

    pub(super) fn has(&self, modifier: Modifier) -> bool {
        self.modifiers.contains(&modifier)
    }

    /// The state space that is written at `position` among those that are.
    pub fn space(&self, position: u8) -> Option<Space> {
        self.modifiers.iter().filter_map(|modifier| modifier.space()).nth(position.into())
    }
}

impl Modifier {
    /// Whether ptxas lets this modifier be written twice, to mean the same as once.
    fn may_repeat(self) -> bool {
        use Modifier::*;
        matches!(self, Sat | Satfinite | Relu | Approx | PropagateNan | Cc | Shiftamt | Sync | Uni)
    }

    /// The state space that this modifier names.
    pub fn space(self) -> Option<Space> {
        match self {
            Self::Global => Some(Space::Global),
            Self::Const => Some(Space::Const),
            Self::Local => Some(Space::Local),
            Self::Shared | Self::SharedCta | Self::SharedCluster => Some(Space::Shared),
            Self::Param | Self::ParamEntry | Self::ParamFunc => Some(Space::Param),
            _ => None,
        }
    }
}

impl FromStr for Mnemonic {
    type Err = MnemonicError;

    fn from_str(text: &str) -> Result<Self, MnemonicError> {
        let mut words = text.split('.');
        let first = words.next().unwrap_or_default();
        let opcode = first.parse().map_err(|()| MnemonicError::Opcode(excerpt(first)))?;
        let mut mnemonic = Self::bare(opcode);
        for word in words {
            let fits = if let Ok(ty) = word.parse() {
                mnemonic.types.try_push(ty).is_ok()
            } else if let Ok(modifier) = word.parse::<Modifier>() {
                (modifier.may_repeat() && mnemonic.has(modifier))
                    || mnemonic.modifiers.try_push(modifier).is_ok()
            } else {
                let shape = word.parse().map_err(|()| MnemonicError::Unknown(excerpt(word)))?;
                mnemonic.shape.replace(shape).is_none()
            };
            if !fits {
                return Err(MnemonicError::TooMany(opcode));
            }
        }
        Ok(mnemonic)
    }
}

/// Prints the modifiers in order, then the shape, then the types.
impl fmt::Display for Mnemonic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.opcode)?;
        self.modifiers.iter().try_for_each(|word| write!(formatter, ".{word}"))?;
        self.shape.iter().try_for_each(|word| write!(formatter, ".{word}"))?;
        self.types.iter().try_for_each(|word| write!(formatter, ".{word}"))
    }
}
