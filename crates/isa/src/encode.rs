//! Turns an instruction into its 128 bits.

use crate::{
    Address, Adjust, Constant, Control, INSTRUCTION_SIZE, Instruction, Modifiers, Opcode, Operand,
    Register, Scoreboard,
    bits::{self, Bits, Number},
    form::Form,
    select::{Filled, Selection},
    slot::{AddressFields, AddressPart, Place, RegisterField, Slot},
};

/// Why an instruction has no encoding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("no form of {0:?} takes the modifiers {1:?}")]
    Modifiers(Opcode, Modifiers),
    #[error("no form of {0:?} with these modifiers takes these operands")]
    Operands(Opcode),
    #[error("an operand cannot be adjusted by {0:?}")]
    Adjust(Adjust),
    #[error("the value {0} does not fit its field")]
    OutOfRange(i64),
    #[error("{register} starts a run of {}, where one of {expected} is needed", register.count)]
    RunLength { register: Register, expected: u8 },
    #[error("a run of {} cannot start at {}", .0.count, .0)]
    Misaligned(Register),
    #[error("{0} cannot be used here")]
    Register(Register),
    #[error("the operand cannot be {0:?}")]
    Value(Operand),
    #[error("an operand has no effect without a modifier that is missing")]
    Ignored,
    #[error("two operands or adjustments ask for different values of the same bits")]
    Conflict,
    #[error("a reuse flag is set for a slot that holds no register")]
    Reuse,
}

type Outcome = Result<(), EncodeError>;

/// Encodes an instruction that is placed `address` bytes into its section.
pub fn encode(instruction: &Instruction, address: u32) -> Result<u128, EncodeError> {
    let selection = Selection::new(instruction)?;
    if let Some(operand) = (instruction.generation.description().refused_operand)(instruction) {
        return Err(EncodeError::Value(operand));
    }
    let form = selection.form;
    let word = form.fixed | selection.layout.fixed | selection.modifier_bits;
    let mut encoder = Encoder { instruction, form, address, word, written: 0 };
    encoder.guard(instruction.guard)?;
    let mut reusable = 0;
    for Filled { slot, place, operand, .. } in selection.slots() {
        let Some(operand) = operand else { continue };
        if !slot.is_ignored(instruction.modifiers) {
            reusable |= slot.reuse_at(form, place).map_or(0, |bit| 1 << bit);
        } else if Some(operand.without_null_count()) != slot.default_at(form, place) {
            return Err(EncodeError::Ignored);
        }
        encoder.operand(slot, place, operand)?;
    }
    if instruction.control.reuse_mask & !reusable != 0 {
        return Err(EncodeError::Reuse);
    }
    Ok(encoder.word | encode_control(instruction.control)?)
}

fn encode_control(control: Control) -> Result<u128, EncodeError> {
    let checked = |value: u8, limit: usize| {
        let fits = usize::from(value) < limit;
        if fits { Ok(u64::from(value)) } else { Err(EncodeError::OutOfRange(value.into())) }
    };
    let scoreboard = |scoreboard: Option<Scoreboard>| match scoreboard {
        Some(Scoreboard(number)) => checked(number, Scoreboard::COUNT),
        None => Ok(bits::NO_SCOREBOARD.into()),
    };
    Ok(bits::STALL.place(checked(control.stall, 1 << bits::STALL.width())?)
        | bits::STAYS.place((!control.yields).into())
        | bits::WRITE_SCOREBOARD.place(scoreboard(control.write_scoreboard)?)
        | bits::READ_SCOREBOARD.place(scoreboard(control.read_scoreboard)?)
        | bits::WAIT_MASK.place(checked(control.wait_mask, 1 << Scoreboard::COUNT)?)
        | bits::REUSE_MASK.place(control.reuse_mask.into()))
}

struct Encoder<'a> {
    instruction: &'a Instruction,
    form: &'static Form,
    address: u32,
    word: u128,
    /// The bits that operands have been stored in. A few operands share theirs.
    written: u128,
}

impl Encoder<'_> {
    fn put(&mut self, bits: Bits, value: u64) -> Outcome {
        let (mask, placed) = (bits.mask(), bits.place(value));
        if (self.word ^ placed) & mask & self.written != 0 {
            return Err(EncodeError::Conflict);
        }
        self.word |= placed;
        self.written |= mask;
        Ok(())
    }

    fn number(&mut self, number: Number, value: i64) -> Outcome {
        let number = number.on(self.instruction.generation);
        if !number.holds(value) {
            return Err(EncodeError::OutOfRange(value));
        }
        self.put(number.bits, (value >> number.scale) as u64)
    }

    fn guard(&mut self, guard: Register) -> Outcome {
        let file = self.form.guard_file();
        let guard = if guard.is_null() && guard.file.is_predicate() {
            Register { file, ..guard }
        } else {
            guard
        };
        self.word |= bits::GUARD_NOT.place(guard.adjust.contains(Adjust::NOT).into());
        let guard = Register { adjust: guard.adjust - Adjust::NOT, ..guard };
        self.plain_register(RegisterField::new(file, 12), guard, 1)
    }

    fn operand(&mut self, slot: &Slot, place: &Place, operand: Operand) -> Outcome {
        if !slot.permits(operand, self.instruction.modifiers) {
            return Err(EncodeError::Value(operand));
        }
        match (place, operand) {
            (&Place::Register(field), Operand::Register(register)) => {
                self.adjust(slot, place, register.adjust)?;
                self.register(field, register, slot.count_in(self.instruction))
            }
            (&Place::Immediate(number), Operand::Immediate(value)) => self
                .number(number, if number.signed { (value as i32).into() } else { value.into() }),
            (&Place::Constant { offset, index }, Operand::Constant(constant)) => {
                self.adjust(slot, place, constant.adjust)?;
                self.constant(offset, index, constant)
            }
            (Place::Address(fields), Operand::Address(mut address)) => {
                self.adjust(slot, place, std::mem::take(&mut address.base.adjust))?;
                self.memory_address(slot, fields, address)
            }
            (Place::Special, Operand::Special(special)) => {
                self.put(bits::SPECIAL_REGISTER, special as u64)
            }
            (&Place::Target(number), Operand::Target(target)) => {
                let next = i64::from(self.address) + i64::from(INSTRUCTION_SIZE);
                self.number(number, i64::from(target) - next)
            }
            _ => Err(EncodeError::Operands(self.form.opcode)),
        }
    }

    fn adjust(&mut self, slot: &Slot, place: &Place, mut adjust: Adjust) -> Outcome {
        if adjust.is_empty() {
            return Ok(());
        }
        for switch in slot.switches_at(place, self.instruction.modifiers) {
            if adjust.contains(switch.adjust) {
                adjust -= switch.adjust;
                self.put(switch.bits, switch.value.into())?;
            }
        }
        if adjust.is_empty() { Ok(()) } else { Err(EncodeError::Adjust(adjust)) }
    }

    fn register(&mut self, field: RegisterField, register: Register, expected: u8) -> Outcome {
        let file = self.form.file(field.file);
        let is_null = register.is_null() && file.has_null();
        let end = usize::from(register.index) + usize::from(register.count);
        if register.file != file
            || !is_null && end > self.instruction.generation.file_size(file).into()
        {
            return Err(EncodeError::Register(register));
        } else if !is_null && (register.count != expected || expected == 0) {
            return Err(EncodeError::RunLength { register, expected });
        } else if !is_null && !register.index.is_multiple_of(file.alignment(expected)) {
            return Err(EncodeError::Misaligned(register));
        }
        // The null register fills its field with ones, however wide that is.
        let index = if field.is_inverted { !register.index } else { register.index };
        self.put(field.bits(file, self.instruction.generation), index.into())
    }

    /// A register that takes no adjustment.
    fn plain_register(&mut self, field: RegisterField, register: Register, count: u8) -> Outcome {
        if !register.adjust.is_empty() {
            return Err(EncodeError::Adjust(register.adjust));
        }
        self.register(field, register, count)
    }

    fn constant(
        &mut self,
        offset: Number,
        index: Option<RegisterField>,
        from: Constant,
    ) -> Outcome {
        self.number(Number::unsigned(bits::BANK), from.bank.into())?;
        if let Some(field) = index {
            self.plain_register(field, from.index.unwrap_or(Register::null(field.file)), 1)?;
        }
        // Without an index, the offset reaches the whole bank.
        let signed = from.index.is_some_and(|index| !index.is_null());
        self.number(Number { signed, ..offset }, from.offset.into())
    }

    fn memory_address(&mut self, slot: &Slot, fields: &AddressFields, address: Address) -> Outcome {
        let parts = [
            (fields.descriptor, address.descriptor),
            (fields.base, Some(address.base)),
            (fields.uniform, address.uniform),
        ];
        for (part, register) in parts {
            let Some(AddressPart { field, count }) = part else { continue };
            let count = count.unwrap_or_else(|| slot.count_in(self.instruction));
            self.plain_register(field, register.unwrap_or(Register::URZ), count)?;
        }
        self.number(fields.offset, address.offset.into())
    }
}
