//! Reads an instruction in nvdisasm's syntax.
//!
//! Each form of the opcode is tried in turn, so the table alone decides what an operand means.

use std::str::FromStr;

use strum::VariantArray;

use crate::{
    Address, Adjust, Constant, EncodeError, Generation, Instruction, Modifiers, Opcode, Operand,
    Register, RegisterFile, SpecialRegister,
    decode::{SlotOperands, arrange},
    encode,
    form::{Field, Form, Layout, Position},
    literal::{parse_hex, parse_wide},
    print::{ADJUST_SUFFIXES, IMAD_ALIASES, LOW_NEGATED, SINGLES, notation_in, spelling_in},
    slot::{AddressFields, Decoration, Place, Shown, Slot},
    table,
};

/// Why a text is not an instruction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("`{0}` is not a guard")]
    Guard(String),
    #[error("`{0}` is not an opcode")]
    Opcode(String),
    #[error("no form of the opcode is spelled `{0}`")]
    Modifiers(String),
    #[error("no form of `{mnemonic}` takes the operands `{operands}`")]
    Operands { mnemonic: String, operands: String },
    #[error(transparent)]
    Encoding(#[from] EncodeError),
}

/// Gives what the generation's decoder would. Of the control word, the text holds only the reuse
/// flags.
impl FromStr for Instruction {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse(text, Generation::REFERENCE, &|_| None)
    }
}

/// Parses an instruction whose targets may be labels, which `labels` resolves.
pub fn parse(
    text: &str,
    generation: Generation,
    labels: &dyn Fn(&str) -> Option<u32>,
) -> Result<Instruction, ParseError> {
    let mut text = text.trim().trim_end_matches(';');
    let mut guard = Register::PT;
    if let Some(guarded) = text.strip_prefix('@') {
        let name;
        (name, text) = first_word(guarded);
        guard = parse_guard(name).ok_or_else(|| ParseError::Guard(name.into()))?;
    }
    let (mnemonic, operands) = first_word(text);
    let mut suffixes: Vec<&str> = mnemonic.split('.').collect();
    let name = suffixes.remove(0);
    let opcode = Opcode::from_str(name).map_err(|_| ParseError::Opcode(name.into()))?;
    suffixes.retain(|suffix| opcode != Opcode::IMAD || !IMAD_ALIASES.contains(suffix));

    let mut error = ParseError::Modifiers(mnemonic.into());
    let bare =
        Instruction { guard, generation, ..Instruction::new(opcode, Modifiers::NONE, [], []) };
    for form in table::forms_of(opcode).filter(|form| form.generations.contains(generation)) {
        let mut instruction = bare.clone();
        if take_choices(form, Position::Mnemonic, &suffixes, &mut instruction)
            != Some(suffixes.len())
            || !form.exists_on(generation, instruction.modifiers)
        {
            continue;
        }
        if matches!(error, ParseError::Modifiers(_)) {
            error = ParseError::Operands { mnemonic: mnemonic.into(), operands: operands.into() };
        }
        for layout in form.layouts_on(generation) {
            let instruction = instruction.clone();
            let parser = Parser { form, layout, labels, rest: operands, instruction, high_word: 0 };
            let Some(instruction) = parser.operands() else { continue };
            match encode(&instruction, 0) {
                Ok(_) => return Ok(instruction),
                Err(refusal) => error = refusal.into(),
            }
        }
    }
    Err(error)
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

fn parse_guard(text: &str) -> Option<Register> {
    let name = text.strip_prefix('!').unwrap_or(text);
    let adjust = if name == text { Adjust::empty() } else { Adjust::NOT };
    let guard = parse_register(name, RegisterFile::Predicate)
        .or_else(|| parse_register(name, RegisterFile::UniformPredicate))?;
    Some(Register { adjust, ..guard })
}

/// Adds the modifiers of the form's fields at `position` that `words` start with, and says how many
/// of the words that took.
fn take_choices(
    form: &Form,
    position: Position,
    words: &[&str],
    instruction: &mut Instruction,
) -> Option<usize> {
    let mut fields = form.fields.iter().filter(|field| field.position == position);
    fields
        .try_fold(0, |taken, field| Some(taken + take_choice(field, &words[taken..], instruction)?))
}

/// Adds the longest choice that `words` start with, and says how many of them that took.
fn take_choice(field: &Field, words: &[&str], instruction: &mut Instruction) -> Option<usize> {
    let spelled = field.choices.iter().filter_map(|choice| {
        let names = choice.modifiers().iter().filter_map(|&it| spelling_in(instruction, it));
        let names = Vec::from_iter(names);
        words.starts_with(&names).then_some((choice, names.len()))
    });
    let implied = field.is_implied.then_some((&field.choices[0], 0));
    let (choice, length) = spelled.max_by_key(|&(_, length)| length).or(implied)?;
    instruction.modifiers = instruction.modifiers.try_with(choice.modifiers())?;
    Some(length)
}

fn parse_register(text: &str, file: RegisterFile) -> Option<Register> {
    let (prefix, null) = file.spelling();
    let number = text.strip_prefix(prefix)?;
    let real = number.parse().ok().filter(|&index| index < file.capacity());
    Some(Register::new(file, real.or((number == null).then_some(Register::NULL))?))
}

fn parse_constant(text: &str, index_file: Option<RegisterFile>, width: u8) -> Option<Constant> {
    let (bank, rest) = text.strip_prefix("c[")?.split_once(']')?;
    let inner = rest.trim_start().strip_prefix('[')?.strip_suffix(']')?;
    let (first, offset) = inner.split_once('+').unwrap_or((inner, "0x0"));
    let index = index_file.and_then(|file| parse_register(first, file));
    let offset = i32::try_from(parse_hex(if index.is_some() { offset } else { inner })?).ok()?;
    let is_indexed = index.is_some_and(|index| !index.is_null());
    Some(Constant {
        bank: parse_hex(bank)?.try_into().ok()?,
        // The upper half of a bank is written with negative offsets.
        offset: if !is_indexed && (-1 << (width - 1)..0).contains(&offset) {
            offset + (1 << width)
        } else {
            offset
        },
        index,
        adjust: Adjust::empty(),
    })
}

fn parse_address(mut text: &str, fields: &AddressFields) -> Option<Address> {
    let mut descriptor = None;
    if fields.descriptor.is_some() {
        let name;
        (name, text) = text.strip_prefix("desc[")?.split_once(']')?;
        descriptor = Some(parse_register(name, RegisterFile::Uniform)?);
    }
    let mut parts = text.strip_prefix('[')?.strip_suffix(']')?.split('+').peekable();
    let mut take = |suffix, file| {
        let register = parse_register(parts.peek()?.strip_suffix(suffix)?, file)?;
        parts.next().map(|_| register)
    };
    let base = fields.base.and_then(|_| take(fields.base_suffix.text(), RegisterFile::General));
    let uniform = fields.uniform.map(|_| take("", RegisterFile::Uniform).unwrap_or(Register::URZ));
    let mut offset = parts.next().map_or(Some(0), parse_hex)?;
    let span = 1 << fields.offset.bits.width();
    if base.is_none() && uniform.is_none() && (span / 2..span).contains(&offset) {
        offset -= span;
    }
    let (base, offset) = (base.unwrap_or(Register::RZ), offset.try_into().ok()?);
    parts.next().is_none().then_some(Address { descriptor, base, uniform, offset })
}

/// Reads the operands as one layout of one form.
struct Parser<'a> {
    form: &'static Form,
    layout: &'static Layout,
    labels: &'a dyn Fn(&str) -> Option<u32>,
    rest: &'a str,
    instruction: Instruction,
    /// That of the last wide immediate.
    high_word: u32,
}

impl<'a> Parser<'a> {
    fn operands(mut self) -> Option<Instruction> {
        let mut operands = SlotOperands::new();
        for (index, slot) in (0..).zip(self.form.slots) {
            let place = self.layout.place(slot);
            let before = self.rest;
            operands.push(match place {
                Place::Absent => None,
                Place::Keyword => self.keyword().map(|()| None)?,
                _ if slot.is_ignored(self.instruction.modifiers) => {
                    Some(slot.default_at(self.form, place)?)
                }
                _ if matches!(slot.shown, Shown::Never) => Some(Operand::Immediate(self.high_word)),
                _ => Some(self.operand(index, slot, place).or_else(|| {
                    self.rest = before;
                    slot.default_at(self.form, place)
                })?),
            });
        }
        arrange(&mut self.instruction, self.form, self.layout, &operands);
        self.rest.is_empty().then_some(self.instruction)
    }

    /// Takes the text up to the next comma or space that is outside brackets.
    fn token(&mut self) -> &'a str {
        let text = self.rest;
        let mut depth = 0;
        let end = text.char_indices().find_map(|(index, character)| {
            match character {
                '[' | '{' | '(' => depth += 1,
                ']' | '}' | ')' => depth -= 1,
                // Some constants have a space between their brackets, and some floats before a suffix.
                ' ' if text[index + 1..].starts_with(['[', '.']) => {}
                ',' | ' ' if depth == 0 => return Some(index),
                _ => {}
            }
            None
        });
        let (token, rest) = text.split_at(end.unwrap_or(text.len()));
        let rest = rest.trim_start();
        self.rest = rest.strip_prefix(',').unwrap_or(rest).trim_start();
        token
    }

    fn keyword(&mut self) -> Option<()> {
        let before = self.rest;
        let words: Vec<&str> = self.token().split('.').collect();
        if take_choices(self.form, Position::Keyword, &words, &mut self.instruction)? != words.len()
        {
            self.rest = before;
        }
        Some(())
    }

    fn operand(&mut self, index: u8, slot: &Slot, place: &Place) -> Option<Operand> {
        if slot.decoration == Decoration::AfterPredicates {
            let (name, _) = slot.decoration.brackets(self.form);
            (self.token() == name.trim_end_matches(", ")).then_some(())?;
        }
        let token = self.token();
        match place {
            Place::Register(_) | Place::Constant { .. } => {
                let token = self.without_modifiers(index, token)?;
                let operand = self.adjusted(slot, place, token)?;
                let Some(open) = slot.decoration.second_bracket() else { return Some(operand) };
                let first = operand.registers().next()?;
                let second = Register { index: first.index.checked_add(1)?, ..first };
                (self.token() == format!("{open}{second}]")).then_some(operand)
            }
            Place::Immediate(_) if slot.notation.is_wide() => {
                let bits = parse_wide(token)?;
                self.high_word = (bits >> u32::BITS) as u32;
                Some(Operand::Immediate(bits as u32))
            }
            Place::Immediate(_) => {
                let notation = notation_in(&self.instruction, slot.notation);
                let mut bits =
                    notation.parse(token.strip_suffix(slot.decoration.suffix())?.trim_end())?;
                if notation.is_pair() {
                    bits = bits << 16 | notation.parse(self.token())?;
                }
                Some(Operand::Immediate(bits))
            }
            Place::Address(fields) => {
                let token = self.without_modifiers(index, token)?;
                let (open, _) = slot.decoration.brackets(self.form);
                let address =
                    parse_address(token.strip_prefix(open.trim_end_matches('['))?, fields)?;
                let follower = slot.decoration.suffix().trim_start_matches(", ");
                (follower.is_empty() || self.token() == follower)
                    .then_some(Operand::Address(address))
            }
            Place::Special => (SpecialRegister::VARIANTS.iter().copied())
                .find(|special| special.to_string() == token)
                .map(Operand::Special),
            Place::Target(_) => match token.strip_prefix("`(") {
                Some(label) => (self.labels)(label.strip_suffix(')')?).map(Operand::Target),
                None => parse_hex(token)?.try_into().ok().map(Operand::Target),
            },
            Place::First | Place::Second | Place::Absent | Place::Keyword => None,
        }
    }

    /// Takes the modifiers that follow the operand of a slot off its text.
    fn without_modifiers(&mut self, slot: u8, token: &'a str) -> Option<&'a str> {
        let position = Position::Slot(slot);
        if self.form.fields.iter().all(|field| field.position != position) {
            return Some(token);
        }
        let mut parts = token.split('.');
        let (name, words) = (parts.next()?, Vec::from_iter(parts));
        let taken = take_choices(self.form, position, &words, &mut self.instruction)?;
        (taken == words.len()).then_some(name)
    }

    fn adjusted(&mut self, slot: &Slot, place: &Place, token: &str) -> Option<Operand> {
        // The closing bar may come before the suffixes or after them.
        let mut adjust = Adjust::empty();
        let bars = token.matches('|').count();
        adjust.set(Adjust::ABSOLUTE, bars == 2);
        let token = token.replacen('|', "", if bars == 2 { 2 } else { 0 });
        let mut text = token.strip_suffix(slot.decoration.suffix())?;
        let singles = SINGLES.into_iter().chain([(Adjust::NEGATE_LOW, LOW_NEGATED)]);
        let suffixes = match slot.decoration {
            Decoration::Singles => Vec::from_iter(singles),
            _ => ADJUST_SUFFIXES.into(),
        };
        for (flag, suffix) in suffixes.into_iter().rev() {
            if let Some(rest) = text.strip_suffix(suffix) {
                (adjust, text) = (adjust | flag, rest);
            }
        }
        let mut reuse = 0;
        if let Some(rest) = text.strip_suffix(".reuse") {
            (text, reuse) = (rest, 1 << slot.reuse_at(self.form, place)?);
        }
        if slot.decoration != Decoration::AfterPredicates {
            let (open, close) = slot.decoration.brackets(self.form);
            text = text.strip_prefix(open)?.strip_suffix(close)?;
        }
        for (flag, sign) in [(Adjust::NOT, '!'), (Adjust::NOT, '~'), (Adjust::NEGATE, '-')] {
            if let Some(rest) = text.strip_prefix(sign) {
                (text, adjust) = (rest, adjust | flag);
            }
        }

        let operand = match place {
            Place::Register(field) => {
                Register { adjust, ..parse_register(text, self.form.file(field.file))? }.into()
            }
            Place::Constant { index, offset } => {
                let width = offset.bits.width() + offset.scale;
                let constant = parse_constant(text, index.map(|field| field.file), width)?;
                let index = constant.index.filter(|&index| self.form.names_index(index));
                Operand::Constant(Constant { adjust, index, ..constant })
            }
            _ => return None,
        };
        self.instruction.control.reuse_mask |= reuse;
        Some(operand)
    }
}
