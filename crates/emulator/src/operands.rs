//! Takes a decoded instruction apart for the code that gives it meaning.
//!
//! Operands of each kind are taken in order, and each modifier and adjustment is ticked off as it
//! is asked for. Whatever is left at the end is something that the emulator does not model.

use std::collections::VecDeque;

use warpsmith_isa::{
    Adjust, Constant, Control, Instruction, Modifier, Modifiers, Opcode, Operand, Register,
    RegisterFile,
};

use crate::{
    Trap,
    device::Device,
    flights::Touches,
    instructions::Action,
    lanes::{ALL_LANES, Mask},
    memory::from_bytes,
    warp::PREDICATE_COUNT,
};

const SIGN: u32 = 1 << 31;
const HALF_SIGNS: u32 = 0x8000_8000;

/// Where a word comes from. Constants are fetched when the instruction is translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    General(u8),
    Uniform(u8),
    Fixed(u32),
}

impl Word {
    /// A later register of the same run.
    pub fn offset(self, words: u8) -> Self {
        match self {
            Self::General(index) => Self::General(index + words),
            Self::Uniform(index) => Self::Uniform(index + words),
            Self::Fixed(_) => self,
        }
    }
}

/// Which bits of a word a source wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Selection {
    Whole,
    LowHalfTwice,
    HighHalfTwice,
    /// Those from this bit up.
    From(u32),
}

/// A word, and what is done to it as it is read: select, mask, flip, then add.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub word: Word,
    selection: Selection,
    keep: u32,
    flip: u32,
    /// The one that completes an integer's negation. Carries count it as an addend of its own.
    pub increment: u32,
}

impl From<Word> for Source {
    fn from(word: Word) -> Self {
        Self { word, selection: Selection::Whole, keep: u32::MAX, flip: 0, increment: 0 }
    }
}

impl Source {
    pub fn fixed(value: u32) -> Self {
        Word::Fixed(value).into()
    }

    #[inline(always)]
    pub fn is_adjusted(&self) -> bool {
        self.selection != Selection::Whole || self.keep != u32::MAX || self.flip != 0
    }

    #[inline(always)]
    pub fn adjust(&self, word: u32) -> u32 {
        let selected = match self.selection {
            Selection::Whole => word,
            Selection::LowHalfTwice => (word & 0xffff) * 0x1_0001,
            Selection::HighHalfTwice => (word >> 16) * 0x1_0001,
            Selection::From(bit) => word >> bit,
        };
        (selected & self.keep ^ self.flip).wrapping_add(self.increment)
    }

    pub fn without_increment(self) -> Self {
        Self { increment: 0, ..self }
    }

    /// The same, with the sign that it had before its absolute value was taken.
    pub fn signed(self) -> Self {
        Self { keep: u32::MAX, ..self }
    }
}

/// A source of 64 bits.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub low: Source,
    pub high: Source,
    pub increment: u32,
}

impl From<Source> for Pair {
    fn from(low: Source) -> Self {
        Self { low, high: Source::fixed(0), increment: 0 }
    }
}

/// A predicate that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub index: u8,
    pub flip: Mask,
}

impl Condition {
    pub const TRUE: Self = Self { index: RegisterFile::Predicate.capacity(), flip: 0 };
    pub const FALSE: Self = Self { flip: ALL_LANES, ..Self::TRUE };

    pub fn of(predicate: Register) -> Self {
        let is_uniform = predicate.file == RegisterFile::UniformPredicate;
        let index = if predicate.is_null() { Self::TRUE.index } else { predicate.index };
        Self {
            index: index + u8::from(is_uniform) * PREDICATE_COUNT as u8,
            flip: if predicate.adjust.contains(Adjust::NOT) { ALL_LANES } else { 0 },
        }
    }
}

/// A predicate that is written, if any is.
#[derive(Clone, Copy, Debug)]
pub struct Flag(pub Option<u8>);

/// The first register of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    General(u8),
    Uniform(u8),
    Nowhere,
}

impl Destination {
    pub fn offset(self, words: u8) -> Self {
        match self {
            Self::General(index) => Self::General(index + words),
            Self::Uniform(index) => Self::Uniform(index + words),
            Self::Nowhere => self,
        }
    }
}

/// The parts of an instruction that have not been asked for yet.
///
/// Asking never fails. The first problem is kept, and [`Operands::finish`] reports it.
pub struct Operands<'a> {
    pub opcode: Opcode,
    pub control: Control,
    pub touches: Touches,
    /// The instruction's own byte offset.
    pub address: u32,
    device: &'a Device<'a>,
    modifiers: Modifiers,
    results: Vec<Register>,
    sources: VecDeque<Operand>,
    problem: Option<Trap>,
}

fn is_predicate(operand: &Operand) -> bool {
    matches!(operand, Operand::Register(register) if register.file.is_predicate())
}

fn is_value(operand: &Operand) -> bool {
    match operand {
        Operand::Register(it) => matches!(it.file, RegisterFile::General | RegisterFile::Uniform),
        other => matches!(other, Operand::Immediate(_) | Operand::Constant(_)),
    }
}

impl<'a> Operands<'a> {
    pub fn new(instruction: &Instruction, address: u32, device: &'a Device) -> Self {
        Self {
            opcode: instruction.opcode,
            control: instruction.control,
            touches: Touches::of(instruction),
            address,
            device,
            modifiers: instruction.modifiers,
            results: instruction.results.to_vec(),
            sources: instruction.sources.iter().copied().collect(),
            problem: None,
        }
    }

    /// Gives `action` back, unless something was wrong or went unused.
    pub fn finish(mut self, action: Action) -> Result<Action, Trap> {
        if let Some(modifier) = self.modifiers.iter().next() {
            self.lack(format!("the modifier .{}", modifier.name()));
        }
        let is_default = |operand: &Operand| match *operand {
            Operand::Register(register) => register.is_null(),
            other => other == Operand::Immediate(0),
        };
        if !self.results.iter().all(|it| it.is_null()) || !self.sources.iter().all(is_default) {
            self.lack("this form of the instruction");
        }
        self.problem.map_or(Ok(action), Err)
    }

    fn lack(&mut self, what: impl Into<String>) {
        self.problem.get_or_insert(Trap::Unmodelled(what.into()));
    }

    /// Notes something that the emulator does not model, and gives an action that is never run.
    pub fn refuse(&mut self, what: impl Into<String>) -> Action {
        self.lack(what);
        Box::new(|_| Ok(()))
    }

    fn fault(&mut self, message: String) {
        self.problem.get_or_insert(Trap::fault(message));
    }

    pub fn has(&mut self, modifier: Modifier) -> bool {
        let is_present = self.modifiers.contains(modifier);
        self.modifiers = self.modifiers.without(modifier);
        is_present
    }

    /// Whether it has the modifier, which is left to be asked for.
    pub fn lists(&self, modifier: Modifier) -> bool {
        self.modifiers.contains(modifier)
    }

    /// What `convert` makes of the first modifier that it accepts.
    pub fn find_modifier<T>(&mut self, convert: impl Fn(Modifier) -> Option<T>) -> Option<T> {
        let listed = self.modifiers;
        self.choose(listed.iter().filter_map(|modifier| Some((modifier, convert(modifier)?))))
    }

    /// What goes with the first of these modifiers that the instruction has.
    pub fn choose<T>(&mut self, choices: impl IntoIterator<Item = (Modifier, T)>) -> Option<T> {
        choices.into_iter().find(|&(modifier, _)| self.has(modifier)).map(|(_, value)| value)
    }

    /// Ticks off modifiers that change no result.
    pub fn ignore(&mut self, modifiers: &[Modifier]) {
        self.modifiers = modifiers.iter().fold(self.modifiers, |set, &one| set.without(one));
    }

    /// Takes the first source that `convert` accepts.
    pub fn take<T>(&mut self, convert: impl Fn(Operand) -> Option<T>) -> Option<T> {
        let index = self.sources.iter().position(|&operand| convert(operand).is_some())?;
        self.sources.remove(index).and_then(convert)
    }

    /// Takes the very next source, if `convert` accepts it.
    pub fn take_next<T>(&mut self, convert: impl Fn(Operand) -> Option<T>) -> Option<T> {
        convert(*self.sources.front()?).inspect(|_| _ = self.sources.pop_front())
    }

    /// Whether the next source has this adjustment, which is then ticked off.
    pub fn take_adjustment(&mut self, adjust: Adjust) -> bool {
        let own = match self.sources.front_mut() {
            Some(Operand::Register(register)) => &mut register.adjust,
            Some(Operand::Constant(constant)) => &mut constant.adjust,
            _ => return false,
        };
        let had = own.contains(adjust);
        *own -= adjust;
        had
    }

    /// How many registers, immediates and constants are left.
    pub fn value_count(&self) -> usize {
        self.sources.iter().filter(|operand| is_value(operand)).count()
    }

    /// Checks that a run of registers is aligned and that the kernel declares it.
    pub fn run(&mut self, register: Register, count: u8) -> Word {
        let (index, count) = (usize::from(register.index), usize::from(count));
        let limits = self.device.target.limits;
        let declared = self.device.register_count;
        let (word, available) = match register.file {
            _ if register.is_null() => return Word::Fixed(0),
            RegisterFile::General => {
                (Word::General(register.index), declared.saturating_sub(limits.reserved_registers))
            }
            _ => (
                Word::Uniform(register.index),
                self.device.target.generation.file_size(register.file).into(),
            ),
        };
        let first = Register::new(register.file, register.index);
        if index + count > available as usize {
            self.fault(format!(
                "{count} registers from {first} pass the {available} that the kernel may use"
            ));
        } else if index % usize::from(register.file.alignment(count as u8)) != 0 {
            self.fault(format!("a run of {count} registers cannot start at {first}"));
        } else {
            return word;
        }
        Word::Fixed(0)
    }

    fn constant(&mut self, Constant { bank, offset, index, .. }: Constant, size: usize) -> u64 {
        if index.is_some_and(|index| !index.is_null()) {
            self.lack("an indexed constant as an operand");
        }
        match self.device.constant(bank, offset.into(), size) {
            Ok(bytes) => return from_bytes(bytes) as u64,
            Err(message) => self.fault(message),
        }
        0
    }

    /// The next value's low and high words, and its adjustments, which must be among `allowed`.
    /// A value that is absent is zero.
    fn value(&mut self, words: u8, allowed: Adjust) -> ([Word; 2], Adjust) {
        let split = |value: u64| [Word::Fixed(value as u32), Word::Fixed((value >> 32) as u32)];
        let (value, adjust) = match self.take(|operand| Some(operand).filter(is_value)) {
            Some(Operand::Register(register)) => {
                let first = self.run(register, words);
                ([first, first.offset(words.min(2) - 1)], register.adjust)
            }
            Some(Operand::Constant(it)) => {
                (split(self.constant(it, 4 * usize::from(words))), it.adjust)
            }
            Some(Operand::Immediate(bits)) => (split(bits as i32 as u64), Adjust::empty()),
            _ => (split(0), Adjust::empty()),
        };
        if !allowed.contains(adjust) {
            self.lack(format!("the operand modifier {:?}", adjust - allowed));
        }
        (value, adjust)
    }

    pub fn is_next(&self, test: fn(&Operand) -> bool) -> bool {
        self.sources.front().is_some_and(test)
    }

    pub fn is_predicate_next(&self) -> bool {
        self.is_next(is_predicate)
    }

    fn is_immediate_next(&self) -> bool {
        matches!(self.sources.iter().find(|it| is_value(it)), Some(Operand::Immediate(_)))
    }

    /// The first of a run of registers that are read as they are.
    pub fn words(&mut self, count: u8) -> Word {
        self.value(count, Adjust::empty()).0[0]
    }

    pub fn immediate(&mut self) -> u32 {
        match self.words(1) {
            Word::Fixed(value) => return value,
            _ => self.lack("a register in place of an immediate"),
        }
        0
    }

    pub fn integer(&mut self) -> Source {
        let ([word, _], adjust) = self.value(1, Adjust::NEGATE | Adjust::NOT | SELECTORS);
        let flip = if adjust.intersects(Adjust::NEGATE | Adjust::NOT) { u32::MAX } else { 0 };
        let increment = adjust.contains(Adjust::NEGATE).into();
        Source { selection: selection(adjust), flip, increment, ..word.into() }
    }

    pub fn wide_integer(&mut self) -> Pair {
        let (words, adjust) = self.value(2, Adjust::NEGATE | Adjust::NOT);
        let flip = if adjust.is_empty() { 0 } else { u32::MAX };
        let [low, high] = words.map(|word| Source { flip, ..word.into() });
        Pair { low, high, increment: adjust.contains(Adjust::NEGATE).into() }
    }

    /// The same for an instruction whose immediate has its high word as a source of its own.
    pub fn long_literal(&mut self) -> Pair {
        match self.is_immediate_next() {
            true => Pair { low: self.integer(), high: self.integer(), increment: 0 },
            false => self.wide_integer(),
        }
    }

    /// The low and the high one of two singles. An immediate stands for both.
    pub fn singles(&mut self) -> [Source; 2] {
        let is_single = self.take_adjustment(Adjust::SINGLE) || self.is_immediate_next();
        let allowed = Adjust::NEGATE | Adjust::ABSOLUTE | Adjust::SWAPPED | Adjust::NEGATE_LOW;
        let (mut words, adjust) = self.value(if is_single { 1 } else { 2 }, allowed);
        if is_single {
            words[1] = words[0];
        } else if adjust.contains(Adjust::SWAPPED) {
            words.reverse();
        }
        let [low, high] = words.map(|word| with_signs(word, adjust, SIGN));
        let low_sign = if adjust.contains(Adjust::NEGATE_LOW) { SIGN } else { 0 };
        [Source { flip: low.flip ^ low_sign, ..low }, high]
    }

    pub fn float(&mut self) -> Source {
        let ([word, _], adjust) = self.value(1, Adjust::NEGATE | Adjust::ABSOLUTE);
        with_signs(word, adjust, SIGN)
    }

    /// A pair of 16-bit floats, or one that is then in the low half.
    pub fn halves(&mut self) -> Source {
        let swizzles = Adjust::H0_H0 | Adjust::H1_H1 | SELECTORS;
        let signs = Adjust::NEGATE | Adjust::ABSOLUTE | Adjust::H0_NH1;
        let ([word, _], adjust) = self.value(1, signs | swizzles);
        let source = with_signs(word, adjust, HALF_SIGNS);
        match adjust.contains(Adjust::H0_NH1) {
            true => Source { flip: source.flip ^ SIGN, ..source },
            false => Source { selection: selection(adjust), ..source },
        }
    }

    /// A pair whose immediate form is its high word.
    pub fn double(&mut self) -> Pair {
        let is_immediate = self.is_immediate_next();
        let ([low, high], adjust) = self.value(2, Adjust::NEGATE | Adjust::ABSOLUTE);
        let (low, high) = if is_immediate { (Word::Fixed(0), low) } else { (low, high) };
        Pair { low: low.into(), high: with_signs(high, adjust, SIGN), increment: 0 }
    }

    /// The next predicate that is read.
    pub fn condition(&mut self, default: Condition) -> Condition {
        match self.take(|operand| Some(operand).filter(is_predicate)) {
            Some(Operand::Register(predicate)) => Condition::of(predicate),
            _ => default,
        }
    }

    /// The code offset that the instruction names, if it names one.
    pub fn target(&mut self) -> Option<u32> {
        let target = |operand| if let Operand::Target(it) = operand { Some(it) } else { None };
        self.take(target)
    }

    fn take_result(&mut self, is_wanted: impl Fn(RegisterFile) -> bool) -> Option<Register> {
        let index = self.results.iter().position(|result| is_wanted(result.file))?;
        Some(self.results.remove(index))
    }

    /// The next result that is a run of `count` data registers.
    pub fn result(&mut self, count: u8) -> Destination {
        let is_data = |file| matches!(file, RegisterFile::General | RegisterFile::Uniform);
        match self.take_result(is_data).map(|register| self.run(register, count)) {
            Some(Word::General(index)) => Destination::General(index),
            Some(Word::Uniform(index)) => Destination::Uniform(index),
            _ => Destination::Nowhere,
        }
    }

    /// The next predicate that is written.
    pub fn flag(&mut self) -> Flag {
        let predicate = self.take_result(RegisterFile::is_predicate);
        Flag(predicate.filter(|it| !it.is_null()).map(|it| Condition::of(it).index))
    }

    /// The convergence barrier that the instruction writes, if it writes one.
    pub fn barrier_result(&mut self) -> Option<usize> {
        self.take_result(|file| file == RegisterFile::Barrier).map(|it| it.index.into())
    }

    /// The convergence barrier that the instruction reads, if it reads one.
    pub fn barrier_source(&mut self) -> Option<usize> {
        self.take(|operand| match operand {
            Operand::Register(it) if it.file == RegisterFile::Barrier => Some(it.index.into()),
            _ => None,
        })
    }
}

const SELECTORS: Adjust = Adjust::H1.union(Adjust::B1).union(Adjust::B2).union(Adjust::B3);

fn selection(adjust: Adjust) -> Selection {
    let selections = [
        (Adjust::H0_H0, Selection::LowHalfTwice),
        (Adjust::H1_H1, Selection::HighHalfTwice),
        (Adjust::B1, Selection::From(8)),
        (Adjust::B2 | Adjust::H1, Selection::From(16)),
        (Adjust::B3, Selection::From(24)),
    ];
    let found = selections.into_iter().find(|&(flags, _)| adjust.intersects(flags));
    found.map_or(Selection::Whole, |(_, selection)| selection)
}

fn with_signs(word: Word, adjust: Adjust, signs: u32) -> Source {
    let signs_if = |flag| if adjust.contains(flag) { signs } else { 0 };
    Source { keep: !signs_if(Adjust::ABSOLUTE), flip: signs_if(Adjust::NEGATE), ..word.into() }
}
