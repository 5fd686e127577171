//! A checked instruction and its operands.

use std::fmt;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::{
    BranchTableId, FunctionId, LabelId, LocationId, Modifier, Opcode, PrototypeId, RegisterId,
    Shape, Special, Type, VariableId,
};
use crate::Span;

pub type Operands = SmallVec<[Operand; 3]>;

/// An instruction that matches a signature: its operands' number, kinds and widths are right.
///
/// A register is as wide as its operand's type, except that the data of `ld`, `ldu`, `st` and
/// `cvt`, and of surfaces, may sit in a wider one. Special registers occur only in `mov` and `cvt`,
/// which may take just their low bits. A predicate that is read may be a register, an
/// [`Operand::Not`] or an immediate. The rare operands `a + 4` and `array[index]` arrive as
/// instructions of their own that compute a temporary.
///
/// The operands of `call` are always the [`Operand::List`] of results, the callee, the list of
/// arguments and, if the callee is a register, an [`Operand::Prototype`].
#[derive(Clone, Debug)]
pub struct Instruction {
    pub guard: Option<Guard>,
    pub opcode: Opcode,
    /// The types, in written order.
    pub types: ArrayVec<Type, 5>,
    /// The modifiers, in written order.
    pub modifiers: ArrayVec<Modifier, 12>,
    pub shape: Option<Shape>,
    /// The operands, in written order.
    pub operands: Operands,
    /// From the mnemonic to the last operand.
    pub span: Span,
    /// The `.loc` in force.
    pub location: Option<LocationId>,
}

impl Instruction {
    /// Whether the mnemonic includes `modifier`.
    pub fn has(&self, modifier: Modifier) -> bool {
        self.modifiers.contains(&modifier)
    }

    /// The first written modifier that is among `choices`.
    pub fn find(&self, choices: &[Modifier]) -> Option<Modifier> {
        self.modifiers.iter().copied().find(|modifier| choices.contains(modifier))
    }
}

/// Prints the mnemonic, with the types last.
impl fmt::Display for Instruction {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.opcode)?;
        self.modifiers.iter().try_for_each(|word| write!(formatter, ".{word}"))?;
        self.shape.iter().try_for_each(|word| write!(formatter, ".{word}"))?;
        self.types.iter().try_for_each(|word| write!(formatter, ".{word}"))
    }
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub register: RegisterId,
    pub negated: bool,
}

/// An operand of an [`Instruction`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(RegisterId),
    /// `!p`
    Not(RegisterId),
    /// A register of a video instruction that has a selector or a sign: `a.b0`, `-b`.
    Selected {
        register: RegisterId,
        selector: Option<Selector>,
        negated: bool,
    },
    /// `_`
    Sink,
    /// The bits of a constant of the operand's type, zero-extended. A predicate is 0 or 1.
    Immediate(u64),
    Special(Special),
    /// The address of a variable in its own state space, plus an offset. In the lists of a `call`,
    /// and for a texture, a sampler or a surface, the variable itself.
    Variable(VariableId, i64),
    Function(FunctionId),
    Label(LabelId),
    BranchTable(BranchTableId),
    Prototype(PrototypeId),
    /// `[base + offset]`
    Address(Address),
    /// `{a, b}`, or a whole vector register. In `mov`, the parts of a wider value, lowest first.
    Vector(Box<[Operand]>),
    /// `d|p`
    Pair(Box<[Operand; 2]>),
    /// `(a, b)`: the results or the arguments of a `call`.
    List(Box<[Operand]>),
    /// `[a, {x, y}]`: a texture, a surface or a tensor map, perhaps a sampler, and coordinates.
    /// A tensor map is an [`Operand::Address`], and coordinates are always an [`Operand::Vector`].
    Indexed(Box<[Operand]>),
}

/// A place in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub base: Base,
    pub offset: i64,
}

/// What an [`Address`] is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// A register of 64 bits, or of 16 or 32 outside global memory and generic addresses.
    Register(RegisterId),
    /// A variable of the instruction's state space, or of any if the instruction names none.
    Variable(VariableId),
    /// Address zero.
    Absolute,
}

/// The parts of a register that a video instruction takes: `.b2`, `.h10`, `.b3210`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    /// 8 for `.b` and 16 for `.h`.
    pub bits: u8,
    /// How many digits were written.
    pub count: u8,
    /// The digits, the last written first.
    pub parts: [u8; 4],
}
