//! Atomic operations and reductions in memory.

use super::{memory::*, operands::*};

pub const OPERATION: Field = field!(87..91:
    0 = ADD, 1 = MIN, 2 = MAX, 3 = INC, 4 = DEC, 5 = AND, 6 = OR, 7 = XOR, 8 = EXCH);
pub const REDUCTION: Field =
    field!(87..90: 0 = ADD, 1 = MIN, 2 = MAX, 3 = INC, 4 = DEC, 5 = AND, 6 = OR, 7 = XOR);
const FLOAT_OPERATION: Field = field!(88..90: 0 = ADD, 1 = MIN, 2 = MAX);
/// `CAST.SPIN` gives whether it stored, in place of the old value.
pub const SWAP: Field = field!(87..89: 0 = CAS, 1 = CAST, 3 = CAST.SPIN);

const INTEGER_TYPE: Field = field!(73..76: 0, 1 = S32, 2 = _64, 3 = S64, 4 = _128);
/// For the operations that have no signed form of 64 bits.
pub const SHORT_TYPE: Field = field!(73..76: 0, 1 = S32, 2 = _64, 4 = _128);
const FLOAT_TYPE: Field = field!(73..77:
    0 = F16x2.RN, 1 = F16x4.RN, 2 = F16x8.RN, 3 = BF16x2.RN, 4 = BF16x4.RN, 5 = BF16x8.RN,
    9 = F32.FTZ.RN, 10 = F32x2.FTZ.RN, 11 = F32x4.FTZ.RN,
    12 = F32.RN, 13 = F32x2.RN, 14 = F32x4.RN, 15 = F64.RN);

pub const NEW_VALUE: Slot = REGISTER_C.sized(words);

pub const ATOMIC: Form = Form::new(ATOM, 0x18a)
    .fields(&[E, OPERATION, EVICTION, INTEGER_TYPE, STORE_ORDER])
    .operands(&[P_OUT.or(Null), LOADED, ADDRESS, STORED])
    .layouts(&global(PLAIN_GLOBAL, 64, 70, 71));
pub const FLOAT_FIELDS: &[Field] = &[E, FLOAT_OPERATION, EVICTION, FLOAT_TYPE, STORE_ORDER];
pub const COMPARE_AND_SWAP: Form = Form::new(ATOM, 0x18b)
    .fields(&[E, SWAP, EVICTION, SHORT_TYPE, STORE_ORDER])
    .operands(&[P_OUT.or(Null), LOADED, ADDRESS, STORED, NEW_VALUE])
    .layouts(&[PLAIN_GLOBAL]);

pub const REDUCE: Form = Form::new(REDG, 0x18e)
    .fields(&[E, REDUCTION, EVICTION, field!(73..76: 0, 1 = S32, 2 = _64, 3 = S64), STORE_ORDER])
    .operands(&[ADDRESS, STORED])
    .layouts(&global(Layout::single(0x800, Place::Address(based(2))), 64, 90, 71));

/// Loads from every memory behind a multicast address, and combines the values.
pub const LOAD_REDUCE: Form =
    Form::new(LDGMC, 0x1a4).set(&[USES_UNIFORM]).operands(&[LOADED, ADDRESS]).layouts(&[
        Layout::single(0x800, Place::Address(with_uniform_pair(64, 2))).set(&[70]),
        Layout::single(0x800, Place::Address(with_uniform_pair(64, 1))),
        Layout::single(0x800, Place::Address(described(64))).set(&[70, 71]),
    ]);
pub const SYSTEM_ORDER: Field = field!(77..81: 10 = STRONG.SYS).implied();
pub const GATHERED_INTEGERS: &[Field] = &[
    E,
    field!(87..91: 0 = ADD, 1 = MIN, 2 = MAX, 5 = AND, 6 = OR, 7 = XOR),
    field!(73..76: 0 = _32, 1 = S32, 2 = _64, 3 = S64),
    SYSTEM_ORDER,
];
pub const GATHERED_FLOATS: &[Field] = &[
    E,
    field!(88..90: 0 = ADD, 1 = MIN, 2 = MAX, 3 = F32ADD),
    field!(73..77:
            0 = F16x2.RN, 1 = F16x4.RN, 2 = F16x8.RN, 3 = BF16x2.RN, 4 = BF16x4.RN, 5 = BF16x8.RN,
            12 = F32.RN, 13 = F32x2.RN, 14 = F32x4.RN, 15 = F64.RN),
    SYSTEM_ORDER,
];

pub const FORMS: &[Form] = &[
    ATOMIC,
    ATOMIC.variant(ATOM, 0x1a2).fields(FLOAT_FIELDS),
    COMPARE_AND_SWAP,
    ATOMIC.variant(ATOMG, 0x1a8),
    ATOMIC.variant(ATOMG, 0x1a3).fields(FLOAT_FIELDS),
    COMPARE_AND_SWAP.variant(ATOMG, 0x1a9).fields(&[
        E,
        field!(CAS),
        EVICTION,
        SHORT_TYPE,
        STORE_ORDER,
    ]),
    REDUCE,
    REDUCE.variant(REDG, 0x1a6).fields(FLOAT_FIELDS),
    Form::new(ATOMS, 0x18c)
        .fields(&[OPERATION, SHORT_TYPE])
        .operands(&[LOADED, ADDRESS, STORED])
        .layouts(&windowed(0x200, 64)),
    Form::new(ATOMS, 0x38d).fields(&[SWAP, SHORT_TYPE]).operands(&[
        LOADED,
        Slot::source(Place::Address(based(1))),
        STORED,
        NEW_VALUE,
    ]),
    // Adds the number of lanes that name each address.
    Form::new(ATOMS, 0xf8c)
        .set(&[USES_UNIFORM])
        .fields(&[field!(87..91: 11 = POPC.INC), field!(_32).implied()])
        .operands(&[D, Slot::source(Place::Address(with_uniform(64)))]),
    LOAD_REDUCE.fields(GATHERED_INTEGERS),
    LOAD_REDUCE.variant(LDGMC, 0x1a5).fields(GATHERED_FLOATS),
];
