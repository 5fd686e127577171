//! What a kernel's records tell tools about single instructions. The driver reads none of it.

use serde::{Deserialize, Serialize};

/// An instruction at which the lanes named by a mask meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarpSynchronization {
    pub offset: u32,
    /// The general register that holds the mask, if one does.
    pub mask_register: Option<u8>,
}

/// An instruction that stands for an operation on an mbarrier, and where that barrier lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MbarrierAccess {
    pub offset: u32,
    pub operation: MbarrierOperation,
    /// The general and the uniform register of the address. Either may be the null one.
    pub base: u8,
    pub uniform_base: u8,
    /// What `base` is multiplied by, as the instruction encodes it.
    pub scale: u8,
    pub displacement: i32,
}

/// An arrival that also expects bytes has no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, Serialize, Deserialize)]
#[repr(u8)]
pub enum MbarrierOperation {
    Init,
    Arrive,
    ArriveNoComplete,
    ArriveDrop,
    ArriveDropNoComplete,
    TestWait,
    TestWaitParity,
    ArriveAfterCopies,
    Invalidate,
    TryWait,
    TryWaitParity,
    ExpectBytes,
    CompleteBytes,
}

/// An operand of an [`MbarrierAccess`] that a tool cannot find from the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MbarrierOperand {
    pub offset: u32,
    pub register: u8,
    /// Whether it is the phase that is waited for, and not a count of arrivals.
    pub is_phase: bool,
}

/// ptxas sets these bits in every entry.
const ACCESS_TAG: u32 = 0x100;
const OPERAND_TAG: u32 = 0x200;
const OPERAND_IS_COUNT: u32 = 1;
const OPERAND_IS_PHASE: u32 = 2;

impl MbarrierAccess {
    pub(crate) fn to_words(self) -> [u32; 4] {
        let kind = u32::from(self.scale << 4 | self.operation as u8);
        let last = u32::from(self.uniform_base) << 16 | ACCESS_TAG | kind;
        [self.offset, self.base.into(), self.displacement.cast_unsigned(), last]
    }

    pub(crate) fn from_words(&[offset, base, displacement, last]: &[u32; 4]) -> Option<Self> {
        let [kind, _, uniform_base, _] = last.to_le_bytes();
        Some(Self {
            offset,
            operation: MbarrierOperation::from_repr(kind & 0xf)?,
            base: base as u8,
            uniform_base,
            scale: kind >> 4,
            displacement: displacement.cast_signed(),
        })
    }
}

impl MbarrierOperand {
    pub(crate) fn to_words(self) -> [u32; 3] {
        let kind = if self.is_phase { OPERAND_IS_PHASE } else { OPERAND_IS_COUNT };
        [self.offset, u32::from(self.register) << 16 | OPERAND_TAG | kind, u32::MAX]
    }

    pub(crate) fn from_words(&[offset, word, _]: &[u32; 3]) -> Option<Self> {
        let operand =
            Self { offset, register: (word >> 16) as u8, is_phase: word & OPERAND_IS_PHASE != 0 };
        (operand.to_words()[1] == word).then_some(operand)
    }
}
