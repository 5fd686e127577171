//! A random program: instructions that know their own meaning, under structured control.

use std::{fmt, rc::Rc};

use super::machine::{Block, Defined, Lanes};

/// One kernel and its input.
#[derive(Clone)]
pub struct Program {
    pub body: Vec<Node>,
    /// How many registers it has, of all classes together.
    pub registers: usize,
    /// How many words of 64 bits each thread may store as results.
    pub results: usize,
    /// The read-only table that it loads from.
    pub table: Rc<[u8]>,
    /// Its scalar parameters.
    pub scalars: [u64; 2],
}

/// A step of a program.
#[derive(Clone)]
pub enum Node {
    Action(Action),
    Branch(Branch),
    Loop(Loop),
    /// Leaves an enclosing loop, or skips to its next trip.
    Jump {
        condition: Condition,
        target: LoopId,
        is_break: bool,
    },
    Maze(Maze),
    Meeting(Meeting),
    /// Steps that are printed as a function of their own, and a call to it.
    Call(Callee, Vec<Node>),
    /// The parts of a protocol, which hangs or races without any one of them. Shrinking keeps or
    /// drops it whole, and changes only the [`Node::Filler`] inside it.
    Protocol(Vec<Node>),
    /// Steps inside a protocol that are no part of it.
    Filler(Vec<Node>),
}

/// What some lines of PTX do to the threads that run them.
pub type Effect = Rc<dyn Fn(&mut Block, Lanes) -> Defined>;

/// Some lines of PTX, which shrinking keeps or drops together.
#[derive(Clone)]
pub struct Action {
    pub text: Rc<str>,
    pub effect: Effect,
}

#[derive(Clone)]
pub struct Branch {
    pub condition: Condition,
    pub then: Vec<Node>,
    pub otherwise: Vec<Node>,
    /// Whether `then` is laid out after the end of the kernel.
    pub is_cold: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LoopId(pub usize);

/// A loop whose counter goes from zero up to `trips`.
#[derive(Clone)]
pub struct Loop {
    pub id: LoopId,
    pub counter: Register,
    pub trips: Value,
    pub body: Vec<Node>,
    /// Whether it may run no times at all.
    pub tests_first: bool,
    pub may_unroll: bool,
}

/// Blocks that jump to each other freely, and so may form irreducible loops.
#[derive(Clone)]
pub struct Maze {
    pub entrance: Fork,
    pub rooms: Vec<(Vec<Node>, Fork)>,
    /// Counts down the rooms that a thread may still visit.
    pub fuel: Register,
    pub visits: u32,
}

/// A choice between two rooms of a maze. One past the last room is the way out.
#[derive(Clone, Copy)]
pub struct Fork {
    pub condition: Condition,
    pub taken: usize,
    pub not_taken: usize,
}

/// Rounds in each of which threads take one of two arms, and meet from both half way through.
#[derive(Clone)]
pub struct Meeting {
    pub counter: Register,
    pub rounds: u64,
    /// How many rounds a thread spends in the first arm, before it changes to the second.
    pub first_rounds: Value,
    pub arms: [Arm; 2],
    pub layout: Layout,
    pub effect: JointEffect,
}

/// What happens when the threads of two arms meet.
pub type JointEffect = Rc<dyn Fn(&mut Block, [Lanes; 2]) -> Defined>;

#[derive(Clone)]
pub struct Arm {
    pub before: Vec<Node>,
    /// The instructions at which its threads meet the others. They have no effect of their own.
    pub site: Vec<Node>,
    pub after: Vec<Node>,
    /// The function that holds the whole arm.
    pub callee: Option<Callee>,
}

impl Arm {
    pub fn lists(&self) -> [&[Node]; 3] {
        [&self.before, &self.site, &self.after]
    }
}

/// How the arms of a meeting are printed. Each thread does the same in all layouts.
#[derive(Clone, Copy)]
pub enum Layout {
    /// As the two sides of a branch.
    Diamond,
    /// As the cases of a `brx.idx`.
    Switch,
    /// As two loops or branches in a row, so that threads in the first wait for some that are past it.
    Successive,
    /// As two functions, and one indirect call.
    Dispatch(Callee),
}

#[derive(Clone, Copy)]
pub struct Callee {
    /// Registers with lower numbers belong to the caller, and are passed as parameters.
    pub first_register: usize,
    pub kind: CallKind,
}

/// An assembler may inline a direct call, but hardly the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallKind {
    Direct,
    Indirect,
    /// The function is padded with dead code, and has a second call that never runs.
    Large,
    /// The function would call itself, under a condition that never holds.
    Recursive,
}

impl Node {
    /// The lists of steps directly inside this one.
    pub fn lists(&mut self) -> Vec<&mut Vec<Node>> {
        match self {
            Self::Action(_) | Self::Jump { .. } => Vec::new(),
            Self::Branch(branch) => vec![&mut branch.then, &mut branch.otherwise],
            Self::Loop(repeated) => vec![&mut repeated.body],
            Self::Maze(maze) => maze.rooms.iter_mut().map(|(body, _)| body).collect(),
            Self::Meeting(Meeting { arms, .. }) => arms
                .iter_mut()
                .flat_map(|it| [&mut it.before, &mut it.site, &mut it.after])
                .collect(),
            Self::Call(_, body) | Self::Protocol(body) | Self::Filler(body) => vec![body],
        }
    }

    /// The outermost lists inside this step that shrinking may change.
    pub fn children(&mut self) -> Vec<&mut Vec<Node>> {
        match self {
            Self::Meeting(Meeting { arms, .. }) => {
                arms.iter_mut().flat_map(|arm| [&mut arm.before, &mut arm.after]).collect()
            }
            Self::Protocol(_) => self.fillers(),
            _ => self.lists(),
        }
    }

    fn fillers(&mut self) -> Vec<&mut Vec<Node>> {
        match self {
            Self::Filler(body) => vec![body],
            _ => self.lists().into_iter().flatten().flat_map(Self::fillers).collect(),
        }
    }

    /// Whether the text of any action in this step passes `test`.
    pub fn has_text(&mut self, test: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::Action(action) => test(&action.text),
            _ => self.lists().into_iter().flatten().any(|node| node.has_text(test)),
        }
    }
}

/// What a register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Predicate,
    B16,
    B32,
    B64,
    F32,
    F64,
}

impl Class {
    pub const ALL: [Self; 6] =
        [Self::Predicate, Self::B16, Self::B32, Self::B64, Self::F32, Self::F64];

    /// The class that holds integers of a width.
    pub fn of_integers(bits: u32) -> Self {
        match bits {
            ..=16 => Self::B16,
            32 => Self::B32,
            _ => Self::B64,
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Predicate => 1,
            Self::B16 => 16,
            Self::B32 | Self::F32 => 32,
            Self::B64 | Self::F64 => 64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// What its registers' names start with.
    pub fn prefix(self) -> &'static str {
        ["%p", "%h", "%r", "%rd", "%f", "%fd"][self as usize]
    }
}

/// Prints the PTX type of the class.
impl fmt::Display for Class {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(["pred", "b16", "b32", "b64", "f32", "f64"][*self as usize])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Register {
    pub class: Class,
    /// Its number among the registers of all classes.
    pub index: usize,
}

impl fmt::Display for Register {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.class.prefix(), self.index)
    }
}

/// A source operand.
#[derive(Clone, Copy)]
pub enum Value {
    Register(Register),
    /// A predicate, negated.
    Not(Register),
    Constant(Class, u64),
}

impl Value {
    pub const fn word(bits: u64) -> Self {
        Self::Constant(Class::B32, bits)
    }
}

impl From<Register> for Value {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Register(register) => register.fmt(formatter),
            Self::Not(register) => write!(formatter, "!{register}"),
            Self::Constant(Class::F32, bits) => write!(formatter, "0f{bits:08X}"),
            Self::Constant(Class::F64, bits) => write!(formatter, "0d{bits:016X}"),
            Self::Constant(_, bits @ ..1000) => bits.fmt(formatter),
            Self::Constant(class, bits) => match sign_extend(bits, class.bits()) {
                small @ -999..0 => small.fmt(formatter),
                _ => write!(formatter, "{bits:#x}"),
            },
        }
    }
}

/// A predicate or its negation.
#[derive(Clone, Copy)]
pub struct Condition {
    pub register: Register,
    pub is_negated: bool,
}

impl Condition {
    pub fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}

impl From<Condition> for Value {
    fn from(Condition { register, is_negated }: Condition) -> Self {
        if is_negated { Self::Not(register) } else { Self::Register(register) }
    }
}

/// Prints the condition as a guard.
impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "@{}", Value::from(*self))
    }
}

/// The low `width` bits set.
pub fn mask(width: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - width.min(64))
}

/// The low `width` bits as a signed number.
pub fn sign_extend(bits: u64, width: u32) -> i64 {
    (bits << (64 - width)) as i64 >> (64 - width)
}
