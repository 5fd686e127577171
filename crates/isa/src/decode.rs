//! Turns 128 bits into an instruction.

use arrayvec::ArrayVec;

use crate::{
    Address, Adjust, Constant, Control, Generation, INSTRUCTION_SIZE, Instruction, Modifiers,
    Operand, Register, RegisterFile, Scoreboard, SpecialRegister,
    bits::{self, Bits, Number},
    form::{Form, Layout},
    generation::Syntax,
    slot::{AddressFields, AddressPart, BaseSuffix, Place, RegisterField, Slot},
    table,
};

/// A word that is no instruction of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the word {word:#034x} at {address:#06x} is not a known instruction")]
pub struct DecodeError {
    pub word: u128,
    pub address: u32,
}

impl Generation {
    /// Decodes the word that lies `address` bytes into its section.
    ///
    /// Every operand is listed and every run has its length. A null register has a length of one.
    pub fn decode(self, word: u128, address: u32) -> Result<Instruction, DecodeError> {
        let decoder = |form| Decoder { form, generation: self, word, address, read: 0 };
        table::forms_with_code(word)
            .flat_map(|form| form.layouts_on(self).map(move |layout| (form, layout)))
            .filter(|(form, layout)| {
                let fixed = form.fixed | layout.fixed;
                word & (fixed | bits::OPCODE.mask()) == fixed
            })
            .find_map(|(form, layout)| decoder(form).instruction(layout))
            .ok_or(DecodeError { word, address })
    }
}

/// The operands of a form, in printed order. A slot that holds none has `None`.
pub(crate) type SlotOperands = ArrayVec<Option<Operand>, { Form::MAX_SLOTS }>;

/// Sorts operands into results and sources, and gives each run its length.
pub(crate) fn arrange(
    instruction: &mut Instruction,
    form: &Form,
    layout: &Layout,
    operands: &SlotOperands,
) {
    let filled = || form.slots.iter().zip(operands).filter_map(|(slot, o)| Some((slot, (*o)?)));
    // A length can depend on a source, so the sources come first.
    instruction.sources = filled().filter(|(slot, _)| !slot.is_result).map(|(_, o)| o).collect();
    let mut next_source = 0;
    for (slot, mut operand) in filled() {
        let count = slot.count_in(instruction);
        let resize = |register: &mut Register, count: u8| {
            register.count = if register.is_null() { 1 } else { count };
        };
        match (&mut operand, layout.place(slot)) {
            (Operand::Register(register), _) => resize(register, count),
            (Operand::Address(address), Place::Address(fields)) => {
                let parts = [
                    (address.descriptor.as_mut(), fields.descriptor),
                    (Some(&mut address.base), fields.base),
                    (address.uniform.as_mut(), fields.uniform),
                ];
                for (register, part) in parts.into_iter().filter_map(|(r, part)| r.zip(part)) {
                    resize(register, part.count.unwrap_or(count));
                }
            }
            _ => {}
        }
        match operand {
            Operand::Register(register) if slot.is_result => instruction.results.push(register),
            _ => {
                instruction.sources[next_source] = operand;
                next_source += 1;
            }
        }
    }
    instruction.results.sort_by_key(|result| result.file.is_predicate());
}

struct Decoder {
    form: &'static Form,
    generation: Generation,
    word: u128,
    address: u32,
    /// The bits that are accounted for.
    read: u128,
}

impl Decoder {
    fn take(&mut self, bits: Bits) -> u8 {
        self.read |= bits.mask();
        bits.get(self.word) as u8
    }

    fn number(&mut self, number: Number) -> i64 {
        let number = number.on(self.generation);
        self.read |= number.bits.mask();
        number.get(self.word)
    }

    fn instruction(mut self, layout: &Layout) -> Option<Instruction> {
        let form = self.form;
        let modifiers = self.modifiers()?;
        let mut operands = SlotOperands::new();
        for slot in form.slots {
            let place = layout.place(slot);
            if place.kind(form).is_none() {
                operands.push(None);
                continue;
            }
            let operand = self.operand(slot, place, modifiers)?;
            if !slot.permits(operand, modifiers)
                || slot.is_ignored(modifiers) && Some(operand) != slot.default_at(form, place)
            {
                return None;
            }
            operands.push(Some(operand));
        }
        let (guard, control) = (self.guard(), self.control()?);
        if self.word & !self.read != form.fixed | layout.fixed {
            return None;
        }
        let mut instruction = Instruction::new(form.opcode, modifiers, [], []);
        arrange(&mut instruction, form, layout, &operands);
        let instruction =
            Instruction { guard, control, generation: self.generation, ..instruction };
        (self.generation.description().refused_operand)(&instruction)
            .is_none()
            .then_some(instruction)
    }

    fn modifiers(&mut self) -> Option<Modifiers> {
        let mut modifiers = Modifiers::NONE;
        for field in self.form.fields {
            let value = self.take(field.bits);
            let choice = field.choices.iter().find(|choice| choice.value == value)?;
            modifiers = modifiers.try_with(choice.modifiers())?;
        }
        let exists =
            (self.form.allows)(modifiers) && self.form.exists_on(self.generation, modifiers);
        exists.then_some(modifiers)
    }

    fn guard(&mut self) -> Register {
        let guard = self.register_at(bits::GUARD, self.form.guard_file(), false);
        match self.take(bits::GUARD_NOT) {
            0 if guard.is_null() => Register::PT,
            0 => guard,
            _ => Register { adjust: Adjust::NOT, ..guard },
        }
    }

    fn control(&mut self) -> Option<Control> {
        let scoreboard = |number: u8| match number {
            bits::NO_SCOREBOARD => Some(None),
            _ => (usize::from(number) < Scoreboard::COUNT).then_some(Some(Scoreboard(number))),
        };
        Some(Control {
            stall: self.take(bits::STALL),
            yields: self.take(bits::STAYS) == 0,
            write_scoreboard: scoreboard(self.take(bits::WRITE_SCOREBOARD))?,
            read_scoreboard: scoreboard(self.take(bits::READ_SCOREBOARD))?,
            wait_mask: self.take(bits::WAIT_MASK),
            reuse_mask: self.take(bits::REUSE_MASK),
        })
    }

    fn operand(&mut self, slot: &Slot, place: &Place, modifiers: Modifiers) -> Option<Operand> {
        let mut adjust = Adjust::empty();
        for switch in slot.switches_at(place, modifiers) {
            if switch.bits.get(self.word) == u64::from(switch.value) {
                self.take(switch.bits);
                adjust |= switch.adjust;
            }
        }
        Some(match *place {
            Place::Register(field) => Register { adjust, ..self.register(field) }.into(),
            Place::Immediate(number) if number.signed => {
                Operand::Immediate(i32::try_from(self.number(number)).ok()? as u32)
            }
            Place::Immediate(number) => Operand::Immediate(self.number(number).try_into().ok()?),
            Place::Constant { offset, index } => {
                let index = index.map(|field| self.register(field));
                let signed = index.is_some_and(|index| !index.is_null());
                let offset = self.number(Number { signed, ..offset }) as i32;
                let index = index.filter(|&index| self.form.names_index(index));
                Operand::Constant(Constant { bank: self.take(bits::BANK), offset, index, adjust })
            }
            Place::Address(fields) => {
                let address = self.memory_address(&fields)?;
                Operand::Address(Address { base: Register { adjust, ..address.base }, ..address })
            }
            Place::Special => {
                Operand::Special(SpecialRegister::from_repr(self.take(bits::SPECIAL_REGISTER))?)
            }
            Place::Target(number) => {
                let next = i64::from(self.address) + i64::from(INSTRUCTION_SIZE);
                Operand::Target((next + self.number(number)).try_into().ok()?)
            }
            Place::First | Place::Second | Place::Absent | Place::Keyword => return None,
        })
    }

    fn register(&mut self, field: RegisterField) -> Register {
        let file = self.form.file(field.file);
        self.register_at(field.bits(file, self.generation), file, field.is_inverted)
    }

    fn register_at(&mut self, bits: Bits, file: RegisterFile, is_inverted: bool) -> Register {
        let (stored, all_ones) = (self.take(bits), u8::MAX >> (8 - bits.width()));
        match if is_inverted { all_ones - stored } else { stored } {
            index if index == all_ones && file.has_null() => Register::null(file),
            index => Register::new(file, index),
        }
    }

    fn memory_address(&mut self, fields: &AddressFields) -> Option<Address> {
        let mut part = |part: Option<AddressPart>| part.map(|part| self.register(part.field));
        let (descriptor, uniform) = (part(fields.descriptor), part(fields.uniform));
        let base = part(fields.base).unwrap_or(Register::RZ);
        // Another layout stands for these without their base.
        let needs_base = match fields.base_suffix {
            BaseSuffix::Wide => descriptor.is_none(),
            BaseSuffix::U32 => self.generation.writes(Syntax::NARROW_BASE_REQUIRED),
            BaseSuffix::None => false,
        };
        if base.is_null() && needs_base {
            return None;
        }
        Some(Address { descriptor, base, uniform, offset: self.number(fields.offset) as i32 })
    }
}
