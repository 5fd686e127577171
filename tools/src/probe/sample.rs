//! Makes random words of a form.

use fastrand::Rng;
use warpsmith_isa::{
    self as isa, Generation, SpecialRegister,
    bits::{self, Number},
    form::{Form, Layout},
    slot::{Place, RegisterField, Slot},
};
use warpsmith_isa::{Modifiers, timing::Class};

/// Most random words break one of a form's rules, so each sample gets many tries.
const TRIES: usize = 300;

/// Words that cover every value of every field in every layout. All of them can be encoded.
pub fn sweep(form: &Form, generation: Generation, rounds: usize, random: &mut Rng) -> Vec<u128> {
    if !form.generations.contains(generation) {
        return Vec::new();
    }
    let mut pinned = vec![(0, 0); 4];
    for field in form.fields {
        let values = field.choices.iter().map(|choice| field.bits.place(choice.value.into()));
        pinned.extend(values.map(|value| (field.bits.mask(), value)));
    }
    let mut sampler = Sampler { form, generation, random };
    let mut words = Vec::new();
    for layout in form.layouts_on(generation) {
        for &(mask, value) in pinned.iter().cycle().take(rounds * pinned.len()) {
            let tries = (0..TRIES).map(|_| sampler.word(layout) & !mask | value);
            words.extend(tries.filter(|&word| is_legal(word, generation)).take(1));
        }
    }
    words
}

fn is_legal(word: u128, generation: Generation) -> bool {
    generation.decode(word, 0).is_ok_and(|instruction| isa::encode(&instruction, 0).is_ok())
}

struct Sampler<'a> {
    form: &'a Form,
    generation: Generation,
    random: &'a mut Rng,
}

impl Sampler<'_> {
    fn word(&mut self, layout: &Layout) -> u128 {
        let form = self.form;
        let mut word = form.fixed | layout.fixed | self.guard_and_control();
        for field in form.fields {
            let choice = field.choices[self.random.usize(..field.choices.len())];
            word |= field.bits.place(choice.value.into());
        }
        form.slots.iter().fold(word, |word, slot| word | self.operand(slot, layout.place(slot)))
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn guard_and_control(&mut self) -> u128 {
        let no_scoreboard = bits::NO_SCOREBOARD.into();
        bits::GUARD.place(self.random.u64(..))
            | bits::GUARD_NOT.place(self.random.u64(..))
            | bits::STALL.place(self.random.u64(1..12))
            | bits::STAYS.mask()
            | bits::WRITE_SCOREBOARD.place(no_scoreboard)
            | bits::READ_SCOREBOARD.place(no_scoreboard)
    }

    fn operand(&mut self, slot: &Slot, place: &Place) -> u128 {
        let mut word = match *place {
            Place::Register(field) => self.register(field),
            Place::Immediate(number) => self.number(number),
            Place::Constant { offset, index } => {
                let index = index.map_or(0, |field| self.register(field));
                bits::BANK.place(self.random.u64(..18)) | index | self.number(offset)
            }
            Place::Address(fields) => {
                let parts = [fields.descriptor, fields.base, fields.uniform].into_iter().flatten();
                parts
                    .fold(self.number(fields.offset), |word, part| word | self.register(part.field))
            }
            Place::Special => {
                let special = SpecialRegister::from_repr(self.random.u8(..));
                let usual =
                    if slot.may_be_null { SpecialRegister::Z } else { SpecialRegister::CLOCKLO };
                bits::SPECIAL_REGISTER
                    .place(special.filter(|_| slot.may_be_null).unwrap_or(usual) as u64)
            }
            Place::Target(number) => number.bits.place(self.random.u64(..0x1000) << 4),
            Place::First | Place::Second | Place::Absent | Place::Keyword => return 0,
        };
        for switch in slot.switches.iter().chain(slot.high_switches.unwrap_or_default()) {
            word |= if self.one_in(3) { switch.bits.place(switch.value.into()) } else { 0 };
        }
        let is_cached =
            !self.generation.timing().is_scoreboarded(Class::of(self.form.opcode, Modifiers::NONE));
        let reuse = slot.reuse_at(self.form, place).filter(|_| self.one_in(3) && is_cached);
        word | reuse.map_or(0, |bit| bits::REUSE_MASK.place(1 << bit))
    }

    fn register(&mut self, field: RegisterField) -> u128 {
        let file = self.form.file(field.file);
        let size = self.generation.file_size(file);
        let index = match self.random.u8(..4) {
            0 if file.has_null() => isa::Register::NULL,
            0 => size,
            1 => self.random.u8(..size),
            _ => self.random.u8(..size) & !7,
        };
        field
            .bits(file, self.generation)
            .place(if field.is_inverted { !index } else { index }.into())
    }

    fn number(&mut self, number: Number) -> u128 {
        number.bits.place(match self.random.u8(..5) {
            0 => 0,
            1 => 1 << self.random.u8(..=number.bits.width()),
            2 => self.random.i64(-256..256) as u64,
            _ => self.random.u32(..).into(),
        })
    }
}
