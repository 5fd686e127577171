//! The syntax tree: what was written, with constant expressions evaluated and names unresolved.

use std::borrow::Cow;

use super::{Linkage, Location, Position, Space, Type, constant::Constant};
use crate::{Diagnostic, Severity, Span};

/// A diagnostic after which nothing more is read. It is boxed to keep the parser's results small.
pub type Fatal = Box<Diagnostic>;

pub fn fatal(span: Span, message: impl Into<String>) -> Fatal {
    Box::new(Diagnostic::new(Severity::Fatal, Some(span), message))
}

pub fn span(start: u32, end: u32) -> Span {
    Span { start, end }
}

/// A word and where it stands.
#[derive(Clone, Copy, Debug)]
pub struct Name<'source> {
    pub text: &'source str,
    pub span: Span,
}

/// Something at the top level of a module.
#[derive(Debug)]
pub enum Item<'source> {
    /// Where the number stands, since its digits matter and not its value.
    Version(Span),
    Target(Vec<Name<'source>>),
    AddressSize(u64, Span),
    File {
        index: u32,
        path: Name<'source>,
        timestamp: u64,
        size: u64,
    },
    Section(Name<'source>, Vec<SectionLine<'source>>),
    Pragma(Vec<Name<'source>>),
    IntermediateSource(Name<'source>),
    Alias(Name<'source>, Name<'source>),
    Variables(Declaration<'source>),
    Function(Function<'source>),
}

impl Item<'_> {
    /// A place on the item's first line.
    pub fn span(&self) -> Span {
        match self {
            Self::Version(span) | Self::AddressSize(_, span) => *span,
            Self::Target(words) | Self::Pragma(words) => words[0].span,
            Self::File { path: name, .. }
            | Self::Section(name, _)
            | Self::IntermediateSource(name)
            | Self::Alias(name, _) => name.span,
            Self::Variables(declaration) => declaration.span,
            Self::Function(function) => function.header.name.span,
        }
    }
}

/// A declaration of variables, of registers or of a parameter.
#[derive(Debug)]
pub struct Declaration<'source> {
    pub linkage: Linkage,
    /// `None` for registers.
    pub space: Option<Space>,
    pub qualifiers: Vec<Qualifier<'source>>,
    pub declarators: Vec<Declarator<'source>>,
    pub span: Span,
}

/// A word between a declaration's state space and its names.
#[derive(Debug)]
pub enum Qualifier<'source> {
    Type(Type),
    Vector(u8),
    Align(u64),
    Pointer(Option<Space>),
    /// The items of an `.attribute`.
    Attributes(Vec<&'source str>),
}

/// One name of a declaration.
#[derive(Debug)]
pub struct Declarator<'source> {
    pub name: Name<'source>,
    /// The `N` of `name<N>`.
    pub count: Option<u64>,
    /// An array's extents, outermost first; `None` for `[]`.
    pub dimensions: Vec<Option<u64>>,
    pub initializer: Option<Initializer<'source>>,
}

impl Declarator<'_> {
    /// The extents of its dimensions, and last that of a vector of `lanes` elements. The
    /// initializer gives the extent of `[]`; without one it is zero.
    pub fn extents(&self, lanes: u8) -> Vec<u64> {
        let implied = match &self.initializer {
            Some(Initializer::List(list)) => list.len() as u64,
            _ => 0,
        };
        let extents = self.dimensions.iter().map(|extent| extent.unwrap_or(implied));
        extents.chain((lanes > 1).then_some(lanes.into())).collect()
    }
}

/// What follows `=`, or an element of it.
#[derive(Debug)]
pub enum Initializer<'source> {
    Constant(Constant),
    Address(Box<SymbolAddress<'source>>),
    List(Box<List<'source>>),
    /// `name = value`, for a texture, a sampler or a surface.
    Property,
}

/// The elements between a pair of braces.
#[derive(Debug, Default)]
pub struct List<'source> {
    /// The leading elements that fit in a byte. Compilers write all large tables as bytes.
    pub bytes: Vec<u8>,
    pub rest: Vec<Initializer<'source>>,
}

impl<'source> List<'source> {
    pub fn push(mut self: Box<Self>, element: Initializer<'source>) -> Box<Self> {
        match element {
            Initializer::Constant(Constant::Signed(value @ 0..=255)) if self.rest.is_empty() => {
                self.bytes.push(value as u8);
            }
            _ => self.rest.push(element),
        }
        self
    }

    pub fn len(&self) -> usize {
        self.bytes.len() + self.rest.len()
    }
}

/// `name`, `generic(name) + 4` or `0xff00(name)` in an initializer.
#[derive(Debug)]
pub struct SymbolAddress<'source> {
    pub name: Name<'source>,
    pub addend: i64,
    pub is_generic: bool,
    /// The byte that a mask selects.
    pub byte: Option<u8>,
}

/// A kernel or a function, with or without a body.
#[derive(Debug)]
pub struct Function<'source> {
    pub linkage: Linkage,
    pub is_kernel: bool,
    pub attributes: Vec<&'source str>,
    pub header: Header<'source>,
    pub body: Option<Block<'source>>,
}

/// What a function and a `.callprototype` have in common.
#[derive(Debug)]
pub struct Header<'source> {
    pub name: Name<'source>,
    pub returns: Vec<Declaration<'source>>,
    pub parameters: Vec<Declaration<'source>>,
    pub directives: Vec<Directive<'source>>,
}

/// Something between a function's parameters and its body.
#[derive(Debug)]
pub enum Directive<'source> {
    Tuning(Name<'source>, Vec<u32>),
    /// One that is followed by strings.
    Text(Name<'source>),
    Pragma(Vec<Name<'source>>),
}

pub type Block<'source> = Vec<Statement<'source>>;

/// Something between a function's braces.
#[derive(Debug)]
pub enum Statement<'source> {
    Instruction(Instruction<'source>),
    Label(Name<'source>),
    Block(Block<'source>),
    Position(Position),
    IntermediateLocation(Name<'source>),
    InlinedLocation(Box<Location<'source>>),
    Variables(Box<Declaration<'source>>),
    Pragma(Vec<Name<'source>>),
    BranchTargets(Name<'source>, Vec<Name<'source>>),
    CallTargets(Name<'source>, Vec<Name<'source>>),
    CallPrototype(Name<'source>, Box<Header<'source>>),
}

/// The one shape that all instructions have.
#[derive(Debug)]
pub struct Instruction<'source> {
    /// The predicate, and whether it is negated.
    pub guard: Option<(&'source str, bool)>,
    /// Owned only if there is space between its words.
    pub mnemonic: Cow<'source, str>,
    /// Their places in the checker's list.
    pub operands: std::ops::Range<u32>,
    pub span: Span,
}

/// An operand. Names keep their suffixes, such as `.x` or `.b0`.
#[derive(Debug)]
pub enum Operand<'source> {
    Name(&'source str),
    Constant(Constant),
    /// `_`
    Sink,
    /// `!p`
    Not(&'source str),
    /// `-a`
    Minus(&'source str),
    /// `a + 4`
    Sum(&'source str, i64),
    /// `[a + 4]`
    Address(&'source str, i64),
    /// `[4]`
    Absolute(i64),
    /// `array[index]`
    Element(&'source str, Box<Operand<'source>>),
    /// `d|p`
    Pair(Box<[Operand<'source>; 2]>),
    /// `{a, b}`
    Vector(Vec<Operand<'source>>),
    /// `(a, b)`. A lone constant in parentheses is a constant expression instead.
    List(Vec<Operand<'source>>),
    /// `[a, {x, y}]`
    Indexed(Vec<Operand<'source>>),
}

/// A line of a `.section`.
#[derive(Debug)]
pub enum SectionLine<'source> {
    Label(&'source str),
    Data(Type, Vec<Datum<'source>>),
}

/// A value in a `.section`.
#[derive(Debug)]
pub enum Datum<'source> {
    Integer(u64),
    Reference { name: &'source str, minus: Option<&'source str>, addend: i64 },
}
