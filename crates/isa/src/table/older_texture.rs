//! Textures and surfaces before Hopper.
//!
//! Each instruction has two forms. The bindless one takes its handle from a general register. The
//! bound one names a word of a constant bank, and only ptxas uses it.

use super::{
    atomic::REDUCTION,
    memory::{EVICTION, LOAD_ORDER, SIZE, STORE_ORDER},
    older::{ATOMIC_STRENGTH, SCOPE, STRENGTH},
    operands::*,
    texture::*,
};
use crate::Opcode;

const BANK: Slot = immediate(54..59);
const WORD: Slot = immediate(40..54);

// Textures

/// With `SCR`, up to four sources are dealt out evenly, and the first run gets the odd one.
fn run_lengths(modifiers: Modifiers) -> [u8; 2] {
    let (coordinates, parameters) = (coordinate_count(modifiers), parameter_count(modifiers));
    let total = coordinates + parameters;
    if with!(SCR)(modifiers) { [total.div_ceil(2), total / 2] } else { [coordinates, parameters] }
}

fn suits_runs(modifiers: Modifiers) -> bool {
    without!(SCR)(modifiers) || run_lengths(modifiers)[0] <= 2
}

const FIRST_RUN: Slot = COORDINATES.sized(|modifiers| run_lengths(modifiers)[0]);
const SECOND_RUN: Slot = PARAMETERS.sized(|modifiers| run_lengths(modifiers)[1]);
const SAMPLE: &[Slot] = &[FAULTED, HIGH, LOW, FIRST_RUN, SECOND_RUN, KEYWORD, MASK];
const BOUND_SAMPLE: &[Slot] =
    &[FAULTED, HIGH, LOW, FIRST_RUN, SECOND_RUN, BANK, WORD, KEYWORD, MASK];

const SCALAR: Field = field!(60: SCR);
const BINDLESS: Field = field!(59: BINDLESS);
const FILTERED: &[Field] =
    &[SCALAR, BINDLESS, HALVES, LEVEL, OFFSETS, DEPTH, EVICTION, field!(77: NDV), NODEP, SHAPE];
const FETCHED: &[Field] = &[
    SCALAR,
    BINDLESS,
    HALVES,
    FETCH_LEVEL,
    OFFSETS,
    EVICTION,
    field!(78: MS),
    field!(77: CL),
    NODEP,
    FETCH_SHAPE,
];
const GATHERED: &[Field] =
    &[SCALAR, COMPONENT, BINDLESS, HALVES, GATHER_OFFSETS, DEPTH, EVICTION, NODEP, GATHER_SHAPE];
const WITH_GRADIENTS: &[Field] = &[BINDLESS, HALVES, OFFSETS, EVICTION, NODEP, GRADIENT_SHAPE];
const QUERIED: &[Field] = &[BINDLESS, NODEP, QUERY];

const fn bindless(opcode: Opcode, code: u16, fields: &'static [Field]) -> Form {
    let form = Form::new(opcode, code).fields(fields).operands(SAMPLE).between(Sm75, Sm89);
    form.only(|modifiers| with!(BINDLESS)(modifiers) && suits_runs(modifiers))
}

const fn bound(opcode: Opcode, code: u16, fields: &'static [Field]) -> Form {
    let form = bindless(opcode, code, fields).operands(BOUND_SAMPLE);
    form.only(|modifiers| without!(BINDLESS)(modifiers) && suits_runs(modifiers))
}

// Surfaces

/// nvdisasm does not print it. It comes first, so that a bound form can leave it out.
const OWN_HANDLE: Field = field!(BINDLESS).keyword();

macro_rules! raw_fields {
    ($($field:expr),*) => { &[OWN_HANDLE, RAW, IN_BYTES, SURFACE_SHAPE, $($field,)* OUT_OF_BOUNDS] };
}
macro_rules! pixel_fields {
    ($($order:expr),*) => {
        &[OWN_HANDLE, field!(P), SURFACE_SHAPE, EVICTION, $($order,)* CHANNELS, OUT_OF_BOUNDS]
    };
}

/// The opcode, and the code and the operands of its bindless and of its bound form.
type Access = (Opcode, [(u16, &'static [Slot]); 2]);

const LOADED: Slot = D.sized(words);
const PIXEL: Slot = DATA.sized(channel_count);
const WRITES: &[Slot] = &[SURFACE_COORDINATES, DATA, REGISTER_C];
const BOUND_WRITES: &[Slot] = &[SURFACE_COORDINATES, DATA, BANK, WORD];
const LOAD: Access = (
    SULD,
    [
        (0x99a, &[FAULTED, LOADED, SURFACE_COORDINATES, REGISTER_C]),
        (0xb99, &[FAULTED, LOADED, SURFACE_COORDINATES, BANK, WORD]),
    ],
);
const STORE: Access = (SUST, [(0x99e, WRITES), (0xb9d, BOUND_WRITES)]);
const PIXEL_STORE: Access = (
    SUST,
    [
        (0x99c, &[SURFACE_COORDINATES, PIXEL, REGISTER_C]),
        (0xb9b, &[SURFACE_COORDINATES, PIXEL, BANK, WORD]),
    ],
);
const REDUCE: Access = (SURED, [(0x3a0, WRITES), (0x59f, BOUND_WRITES)]);

/// Each access, with its fields on Turing and on the later machines.
const ACCESSES: [(Access, [&[Field]; 2]); 4] = [
    (LOAD, [raw_fields![EVICTION, SIZE, STRENGTH, SCOPE], raw_fields![EVICTION, SIZE, LOAD_ORDER]]),
    (
        STORE,
        [raw_fields![EVICTION, SIZE, STRENGTH, SCOPE], raw_fields![EVICTION, SIZE, STORE_ORDER]],
    ),
    (PIXEL_STORE, [pixel_fields![STRENGTH, SCOPE], pixel_fields![STORE_ORDER]]),
    (
        REDUCE,
        [
            raw_fields![REDUCTION, EVICTION, SURFACE_TYPE, ATOMIC_STRENGTH, SCOPE],
            raw_fields![REDUCTION, EVICTION, SURFACE_TYPE, STORE_ORDER],
        ],
    ),
];

pub const SURFACE_FORMS: &[Form] = &{
    let (mut forms, mut index) = ([Form::new(SULD, 0); 4 * ACCESSES.len()], 0);
    while index < forms.len() {
        let ((opcode, variants), fields) = ACCESSES[index / 4];
        let (machine, variant) = (index / 2 % 2, index % 2);
        let ((code, operands), [first, last]) =
            (variants[variant], [[Sm75; 2], [Sm80, Sm89]][machine]);
        let fields = fields[machine].split_at(variant).1;
        forms[index] =
            Form::new(opcode, code).fields(fields).operands(operands).between(first, last);
        index += 1;
    }
    forms
};

const ANSWERS: Slot = immediate(72..76);
const GRADIENT_RUN: Slot =
    COORDINATES.sized(|it| gradient_coordinates(it) + u8::from(with!(BINDLESS)(it)));

pub const FORMS: &[Form] = &[
    bindless(TEX, 0x361, FILTERED),
    bound(TEX, 0xb60, FILTERED),
    bindless(TLD, 0x367, FETCHED),
    bound(TLD, 0xb66, FETCHED),
    bindless(TLD4, 0x364, GATHERED),
    bound(TLD4, 0xb63, GATHERED),
    // In these two, a bindless handle starts the first source.
    bindless(TXD, 0x36d, WITH_GRADIENTS).operands(&[
        FAULTED,
        HIGH,
        LOW,
        GRADIENT_RUN,
        GRADIENTS,
        KEYWORD,
        MASK,
    ]),
    bound(TXD, 0xb6c, WITH_GRADIENTS).operands(&[
        FAULTED,
        HIGH,
        LOW,
        GRADIENT_RUN,
        GRADIENTS,
        BANK,
        WORD,
        KEYWORD,
        MASK,
    ]),
    bindless(TXQ, 0x370, QUERIED).operands(&[HIGH, LOW, A.uncached().pair(), KEYWORD, ANSWERS]),
    bound(TXQ, 0xb6f, QUERIED).operands(&[HIGH, LOW, A.uncached(), KEYWORD, BANK, WORD, ANSWERS]),
];
