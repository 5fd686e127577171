//! Prints instructions exactly as nvdisasm does.

use std::fmt::{self, Display, Formatter};

use crate::{
    Address, Adjust, Constant, Instruction, Modifier, Opcode, Operand, Register, RegisterFile,
    SpecialRegister,
    form::Position,
    generation::Syntax,
    literal::Hex,
    select::{Filled, Selection},
    slot::{AddressFields, BaseSuffix, Decoration, Notation, Place, Shown},
};

/// The adjustments that are written before an operand.
const SIGNS: Adjust = Adjust::NEGATE.union(Adjust::ABSOLUTE).union(Adjust::NOT);

/// The adjustments that are written after an operand, in their order.
pub(crate) const ADJUST_SUFFIXES: [(Adjust, &str); 12] = [
    (Adjust::H0_NH1, ".H0_NH1"),
    (Adjust::SINGLE, ".F32"),
    (Adjust::H0_H0, ".H0_H0"),
    (Adjust::H1_H1, ".H1_H1"),
    (Adjust::H1, ".H1"),
    (Adjust::B1, ".B1"),
    (Adjust::B2, ".B2"),
    (Adjust::B3, ".B3"),
    (Adjust::NEGATE_A, ".negA"),
    (Adjust::NEGATE_B, ".negB"),
    (Adjust::TRANSPOSE_A, ".tnspA"),
    (Adjust::TRANSPOSE_B, ".tnspB"),
];

/// What follows a pair of singles, by its adjustment.
pub(crate) const SINGLES: [(Adjust, &str); 3] = [
    (Adjust::SINGLE, ".F32"),
    (Adjust::SWAPPED, ".F32x2.LO_HI"),
    (Adjust::empty(), ".F32x2.HI_LO"),
];
pub(crate) const LOW_NEGATED: &str = ".NP";

impl RegisterFile {
    /// What its registers' names start with, and what the null one has in place of a number.
    pub(crate) fn spelling(self) -> (&'static str, &'static str) {
        match self {
            Self::General => ("R", "Z"),
            Self::Uniform => ("UR", "Z"),
            Self::Predicate => ("P", "T"),
            Self::UniformPredicate => ("UP", "T"),
            Self::Barrier => ("B", "16"),
        }
    }
}

/// The name of the run's first register, without its adjustments.
impl Display for Register {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        match self.file.spelling() {
            (prefix, null) if self.is_null() => write!(formatter, "{prefix}{null}"),
            (prefix, _) => write!(formatter, "{prefix}{}", self.index),
        }
    }
}

impl Display for SpecialRegister {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let name: &str = self.into();
        match name.rsplit_once('_') {
            Some((vector, axis @ ("X" | "Y" | "Z"))) => write!(formatter, "SR_{vector}.{axis}"),
            _ if *self == Self::Z => formatter.write_str("SRZ"),
            _ => write!(formatter, "SR_{name}"),
        }
    }
}

/// The guard, the mnemonic and the operands, without the closing semicolon.
impl Display for Instruction {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        self.with_labels(|_| None::<&str>).fmt(formatter)
    }
}

impl Instruction {
    /// Prints it with the names that `label` gives to places in the code.
    pub fn with_labels<L: Display>(&self, label: impl Fn(u32) -> Option<L>) -> impl Display {
        fmt::from_fn(move |formatter| {
            if !self.guard.is_null() || !self.guard.adjust.is_empty() {
                let not = if self.guard.adjust.contains(Adjust::NOT) { "!" } else { "" };
                write!(formatter, "@{not}{} ", self.guard)?;
            }
            let is_renamed =
                self.opcode == Opcode::REDG && self.generation.writes(Syntax::SHORT_NAMES);
            formatter.write_str(if is_renamed { "RED" } else { self.opcode.name() })?;
            match Selection::new(self) {
                Ok(selection) => Printer { selection, formatter }.instruction(&label),
                // This is for messages about an instruction that has no encoding.
                Err(_) => {
                    write!(
                        formatter,
                        "{:?} {:?} <- {:?}",
                        self.modifiers, self.results, self.sources
                    )
                }
            }
        })
    }
}

/// The names that nvdisasm gives to multiplications which do something simpler.
pub(crate) const IMAD_ALIASES: [&str; 3] = ["MOV", "IADD", "SHL"];

fn imad_alias(instruction: &Instruction) -> Option<&'static str> {
    let [move_, add, shift] = IMAD_ALIASES;
    let [a, b, c, ..] = instruction.sources[..] else { return None };
    let in_file = |file| move |operand| matches!(operand, Operand::Register(r) if r.file == file);
    if instruction.opcode != Opcode::IMAD
        || !instruction.modifiers.without(Modifier::U32).is_empty()
        || [b, c].into_iter().any(in_file(RegisterFile::Uniform))
    {
        return None;
    }
    let is_zero = |operand| matches!(operand, Operand::Register(register) if register.is_null());
    match b {
        _ if is_zero(a) || is_zero(b) => Some(move_),
        Operand::Immediate(0) => Some(move_),
        Operand::Immediate(1) => Some(if is_zero(c) { move_ } else { add }),
        Operand::Immediate(0x1_0000 | 0x8000_0000) => None,
        Operand::Immediate(factor) if factor.is_power_of_two() && is_zero(c) => Some(shift),
        _ => None,
    }
}

/// What nvdisasm calls a modifier on the instruction's machine, unless it hides it there.
pub(crate) fn spelling_in(instruction: &Instruction, modifier: Modifier) -> Option<&'static str> {
    match (instruction.opcode, modifier) {
        (Opcode::F2FP, Modifier::F16 | Modifier::FROM_F32)
            if instruction.generation.writes(Syntax::IMPLIED_PACK_TYPES) =>
        {
            None
        }
        (Opcode::UTCOMMA, Modifier::_4X) if instruction.generation.writes(Syntax::BLOCK_SIZES) => {
            Some("BLOCK16")
        }
        (Opcode::UTCQMMA, Modifier::SF) => None,
        (_, Modifier::F32ADD) if instruction.generation.writes(Syntax::PRECISE_SUMS) => {
            Some("HPADD")
        }
        (_, Modifier::BINDLESS) => Some("B"),
        (_, Modifier::SCALE_REUSE) => Some("reuse"),
        (_, Modifier::_8x8x4) if instruction.generation.writes(Syntax::SHORT_NAMES) => Some("884"),
        _ => Some(modifier.name()),
    }
}

/// How nvdisasm writes an immediate on the instruction's machine.
pub(crate) fn notation_in(instruction: &Instruction, notation: Notation) -> Notation {
    match (instruction.opcode, notation.resolve(instruction.modifiers)) {
        (Opcode::P2R, _) if instruction.generation.writes(Syntax::SIGNED_MASKS) => {
            Notation::SignedHex
        }
        (Opcode::HADD2, Notation::F16) if instruction.generation.writes(Syntax::PAIRED_HALVES) => {
            Notation::F16Pair
        }
        (_, notation) => notation,
    }
}

struct Printer<'a, 'b> {
    selection: Selection<'a>,
    formatter: &'a mut Formatter<'b>,
}

impl Printer<'_, '_> {
    fn instruction<L: Display>(&mut self, label: &impl Fn(u32) -> Option<L>) -> fmt::Result {
        let Selection { instruction, form, .. } = self.selection;
        let (suffixes, keyword) =
            (self.spelling(Position::Mnemonic), self.spelling(Position::Keyword).join("."));
        for suffix in imad_alias(instruction).into_iter().chain(suffixes) {
            write!(self.formatter, ".{suffix}")?;
        }
        let mut separator = " ";
        for (index, filled) in (0..).zip(self.selection.slots().collect::<Vec<_>>()) {
            let Filled { slot, place, operand, .. } = filled;
            if slot.decoration == Decoration::Spaced {
                separator = " ";
            }
            let is_default =
                operand.map(Operand::without_null_count) == slot.default_at(form, place);
            let is_shown_carry = slot.is_result
                && matches!(form.opcode, Opcode::IADD3 | Opcode::UIADD3)
                && instruction.generation.writes(Syntax::SHOWN_CARRIES);
            let is_optional = matches!(slot.shown, Shown::UnlessDefault) && !is_shown_carry
                || matches!(slot.shown, Shown::When(_))
                    && form.opcode == Opcode::ISETP
                    && instruction.generation.writes(Syntax::OPTIONAL_CARRY);
            let is_hidden = slot.is_ignored(instruction.modifiers)
                || is_optional && is_default
                || matches!(slot.shown, Shown::Never);
            match operand {
                None if matches!(place, Place::Keyword) && !keyword.is_empty() => {
                    write!(self.formatter, "{separator}{keyword}")?;
                }
                Some(operand) if !is_hidden => {
                    self.formatter.write_str(separator)?;
                    self.operand(&filled, operand, label)?;
                    for suffix in self.spelling(Position::Slot(index)) {
                        write!(self.formatter, ".{suffix}")?;
                    }
                }
                _ if slot.decoration == Decoration::Spaced => {}
                _ => continue,
            }
            separator = ", ";
        }
        Ok(())
    }

    /// The names of the modifiers that are printed at one position.
    fn spelling(&self, position: Position) -> Vec<&'static str> {
        let Selection { instruction, form, .. } = self.selection;
        let fields = form.fields.iter().filter(|field| field.position == position);
        let modifiers = fields.flat_map(|field| self.selection.choice(field).modifiers());
        modifiers.filter_map(|&modifier| spelling_in(instruction, modifier)).collect()
    }

    fn operand<L: Display>(
        &mut self,
        filled: &Filled,
        operand: Operand,
        label: &impl Fn(u32) -> Option<L>,
    ) -> fmt::Result {
        let modifiers = self.selection.instruction.modifiers;
        let Filled { slot, place, .. } = filled;
        match (operand, place) {
            (Operand::Register(register), _) => {
                self.adjusted(filled, register, register.adjust)?;
                let Some(open) = slot.decoration.second_bracket() else { return Ok(()) };
                let second = Register { index: register.index.saturating_add(1), ..register };
                write!(self.formatter, ", {open}{second}]")
            }
            (Operand::Immediate(low), _) if slot.notation.is_wide() => {
                let sources = &self.selection.instruction.sources;
                let high = filled.position.and_then(|at| sources.get(usize::from(at) + 1));
                let Some(&Operand::Immediate(high)) = high else { return Err(fmt::Error) };
                slot.notation.write_wide(self.formatter, u64::from(high) << 32 | u64::from(low))
            }
            (Operand::Immediate(bits), _) => {
                notation_in(self.selection.instruction, slot.notation)
                    .write(self.formatter, bits)?;
                self.formatter.write_str(slot.decoration.suffix())
            }
            (Operand::Constant(constant), _) => {
                let has_gap = !slot.decoration.suffix().is_empty()
                    || slot
                        .switches_at(place, modifiers)
                        .any(|switch| !SIGNS.contains(switch.adjust));
                let text = fmt::from_fn(|to| write_constant(to, constant, place, has_gap));
                self.adjusted(filled, text, constant.adjust)
            }
            (Operand::Address(address), Place::Address(fields)) => {
                let (open, _) = slot.decoration.brackets(self.selection.form);
                self.formatter.write_str(open.trim_end_matches('['))?;
                self.address(address, fields)?;
                self.formatter.write_str(slot.decoration.suffix())
            }
            (Operand::Address(_), _) => Err(fmt::Error),
            (Operand::Special(special), _) => special.fmt(self.formatter),
            (Operand::Target(target), _) => match label(target) {
                Some(name) => write!(self.formatter, "`({name})"),
                None => Hex(target.into()).fmt(self.formatter),
            },
        }
    }

    fn adjusted(&mut self, filled: &Filled, name: impl Display, adjust: Adjust) -> fmt::Result {
        let Selection { instruction, form, .. } = self.selection;
        let Filled { slot, place, .. } = filled;
        let text_if = |flag, text| if adjust.contains(flag) { text } else { "" };
        let is_predicate = matches!(place, Place::Register(field) if field.file.is_predicate());
        let not = text_if(Adjust::NOT, if is_predicate { "!" } else { "~" });
        let (minus, bar) = (text_if(Adjust::NEGATE, "-"), text_if(Adjust::ABSOLUTE, "|"));
        // The bars close before the place of a reuse flag, and otherwise after the suffixes.
        let reuse = slot.reuse_at(form, place);
        let (early_bar, late_bar) = if reuse.is_some() { (bar, "") } else { ("", bar) };
        let (open, close) = slot.decoration.brackets(form);
        write!(self.formatter, "{open}{not}{minus}{bar}{name}{early_bar}{close}")?;

        let control = instruction.control;
        if reuse.is_some_and(|bit| control.reuse_mask >> bit & 1 != 0 && !control.yields) {
            self.formatter.write_str(".reuse")?;
        }
        let mut left = adjust;
        if slot.decoration == Decoration::Singles {
            let layout = SINGLES.iter().find(|(flag, _)| adjust.contains(*flag));
            let sign = text_if(Adjust::NEGATE_LOW, LOW_NEGATED);
            return write!(self.formatter, "{}{sign}{late_bar}", layout.map_or("", |it| it.1));
        }
        for (flags, suffix) in ADJUST_SUFFIXES {
            if left.contains(flags) {
                left -= flags;
                self.formatter.write_str(suffix)?;
            }
        }
        write!(self.formatter, "{}{late_bar}", slot.decoration.suffix())
    }

    fn address(&mut self, address: Address, fields: &AddressFields) -> fmt::Result {
        let Address { descriptor, base, uniform, offset } = address;
        let &Instruction { opcode, generation, modifiers, .. } = self.selection.instruction;
        let shows_all = !generation.writes(Syntax::TERSE_ADDRESSES);
        if let Some(descriptor) =
            descriptor.filter(|_| shows_all || modifiers.contains(Modifier::POLICY))
        {
            write!(self.formatter, "desc[{descriptor}]")?;
        }
        let is_lone_offset = fields.base.is_none() && fields.signs_lone_offset && offset != 0;
        let hides_null = fields.hides_null_uniform || is_lone_offset;
        let uniform = (fields.uniform.map(|_| uniform.unwrap_or(Register::URZ)))
            .filter(|uniform| !(uniform.is_null() && hides_null));
        let shows_suffix = shows_all || uniform.is_none() || fields.hides_null_uniform;
        let shows_base = !base.is_null()
            || fields.base_suffix != BaseSuffix::None && shows_suffix
            || if uniform.is_none() { offset == 0 } else { !base.adjust.is_empty() };
        let scale = match [Adjust::TIMES_4, Adjust::TIMES_8].map(|it| base.adjust.contains(it)) {
            _ if base.is_null() && uniform.is_none() => "",
            [false, false] => "",
            [true, false] => ".X4",
            [false, true] => ".X8",
            [true, true] => ".X16",
        };
        let mut parts = Vec::new();
        parts.extend(shows_base.then(|| format!("{base}{scale}{}", fields.base_suffix.text())));
        parts.extend(uniform.map(|uniform| uniform.to_string()));
        if offset != 0 {
            let is_unsigned = parts.is_empty() && !fields.signs_lone_offset
                || opcode == Opcode::LDSM
                    && !shows_base
                    && generation.writes(Syntax::UNSIGNED_MATRIX_OFFSETS);
            let mask = if is_unsigned { (1 << fields.offset.bits.width()) - 1 } else { -1 };
            parts.push(Hex(i64::from(offset) & mask).to_string());
        }
        write!(self.formatter, "[{}]", parts.join("+"))
    }
}

/// A constant that could have a suffix has a gap between its brackets.
fn write_constant(
    formatter: &mut Formatter,
    constant: Constant,
    place: &Place,
    has_gap: bool,
) -> fmt::Result {
    let gap = if has_gap { " " } else { "" };
    write!(formatter, "c[{:#x}]{gap}", constant.bank)?;
    let width = match place {
        Place::Constant { offset, .. } => offset.bits.width() + offset.scale,
        _ => return Err(fmt::Error),
    };
    let unused = i32::BITS - u32::from(width);
    let offset = Hex((constant.offset << unused >> unused).into());
    match (constant.index, place) {
        (Some(index), _) if constant.offset == 0 => write!(formatter, "[{index}]"),
        (Some(index), _) => write!(formatter, "[{index}+{offset}]"),
        (None, Place::Constant { index: Some(field), .. }) if constant.offset == 0 => {
            write!(formatter, "[{}]", Register::null(field.file))
        }
        (None, _) => write!(formatter, "[{offset}]"),
    }
}
