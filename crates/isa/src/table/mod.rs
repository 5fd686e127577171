//! Every instruction of the machine, as data.
//!
//! A [`Form`] gives an opcode's bits, its modifier fields and its operands, both in printed order.
//! An [`Instruction`](super::Instruction) lists the form's results, data before predicates, and
//! its sources in that order. An operand with a default (`or`, `optional`, `when`) may be left
//! out. `operands.rs` names the operands that many forms share.

mod asynchronous;
mod atomic;
mod blackwell;
mod control;
mod convert;
mod float;
mod half;
mod integer;
mod matrix;
mod memory;
mod moves;
mod older;
mod older_texture;
mod operands;
mod texture;
mod warp;

use strum::EnumCount;

use super::{Generations, Modifiers, Opcode, form::Form};

/// The generations that encode these modifiers of one of the reference's forms as it does.
pub(super) fn reach(form: &Form, modifiers: Modifiers) -> Generations {
    let first = older::first_generation(form, modifiers);
    Generations::between(first, blackwell::last_generation(form, modifiers))
}

const FAMILIES: [&[Form]; 20] = [
    integer::FORMS,
    moves::FORMS,
    float::FORMS,
    half::FORMS,
    convert::FORMS,
    memory::FORMS,
    atomic::FORMS,
    asynchronous::FORMS,
    warp::FORMS,
    matrix::FORMS,
    texture::FORMS,
    older_texture::FORMS,
    older_texture::SURFACE_FORMS,
    control::FORMS,
    older::FORMS,
    blackwell::arithmetic::FORMS,
    blackwell::memory::FORMS,
    blackwell::matrix::FORMS,
    blackwell::texture::FORMS,
    blackwell::tensor_memory::FORMS,
];

const COUNT: usize = {
    let (mut count, mut family) = (0, 0);
    while family < FAMILIES.len() {
        count += FAMILIES[family].len();
        family += 1;
    }
    count
};

/// Every form. Those of one opcode are tried in this order.
pub static FORMS: [Form; COUNT] = {
    let mut forms = [FAMILIES[0][0]; COUNT];
    let (mut rest, mut family) = (forms.as_mut_slice(), 0);
    while family < FAMILIES.len() {
        let members;
        (members, rest) = rest.split_at_mut(FAMILIES[family].len());
        members.copy_from_slice(FAMILIES[family]);
        family += 1;
    }
    forms
};

/// The low bits of the opcode, which no layout changes, take this many values.
const CODES: usize = 1 << 9;

static BY_OPCODE: Index<{ Opcode::COUNT }> = Index::new(Key::Opcode);
static BY_CODE: Index<CODES> = Index::new(Key::Code);

pub fn forms_of(opcode: Opcode) -> impl Iterator<Item = &'static Form> {
    BY_OPCODE.get(opcode as usize)
}

/// The forms that a word could be of, going by the low bits of its opcode.
pub(super) fn forms_with_code(word: u128) -> impl Iterator<Item = &'static Form> {
    BY_CODE.get(word as usize % CODES)
}

#[derive(Clone, Copy)]
enum Key {
    Opcode,
    Code,
}

/// For each key, a linked list of the forms that have it.
struct Index<const KEYS: usize> {
    first: [Option<u16>; KEYS],
    next: [Option<u16>; COUNT],
}

impl<const KEYS: usize> Index<KEYS> {
    const fn new(key: Key) -> Self {
        let mut index = Self { first: [None; KEYS], next: [None; COUNT] };
        let mut form = COUNT;
        while form > 0 {
            form -= 1;
            let key = match key {
                Key::Opcode => FORMS[form].opcode as usize,
                Key::Code => FORMS[form].fixed as usize % CODES,
            };
            index.next[form] = index.first[key].replace(form as u16);
        }
        index
    }

    fn get(&'static self, key: usize) -> impl Iterator<Item = &'static Form> {
        std::iter::successors(self.first[key], |&form| self.next[usize::from(form)])
            .map(|form| &FORMS[usize::from(form)])
    }
}
