//! Accesses to memory and its barriers, whose flags have made way for wider uniform registers, and
//! the marks of reconvergence.

use super::{
    super::{
        asynchronous::*,
        atomic::*,
        control::{IF, IF_DIVERGED, TARGET, convergence_barrier},
        memory::*,
        operands::*,
    },
    blackwell, consumer, datacenter, on_uniform_datapath,
};
use crate::{Instruction, Operand};

// Atomics

/// The same layouts, where those that name a uniform register store their offsets as `offset` says.
const fn with_offset<const COUNT: usize>(
    mut layouts: [Layout; COUNT],
    offset: Number,
) -> [Layout; COUNT] {
    let mut index = 0;
    while index < COUNT {
        if let Place::Address(fields) = &mut layouts[index].places[0]
            && (fields.uniform.is_some() || fields.descriptor.is_some())
        {
            fields.offset = offset;
        }
        index += 1;
    }
    layouts
}

const fn atomic_layouts(descriptor_bit: u8) -> [Layout; 4] {
    with_offset(global(PLAIN_GLOBAL, 64, 63, descriptor_bit), Number::signed(Bits::new(40..63)))
}

const INTEGER_ATOMIC: Form = blackwell(ATOMIC).layouts(&atomic_layouts(76));
const FLOAT_ATOMIC: Form = blackwell(ATOMIC).fields(FLOAT_FIELDS).layouts(&atomic_layouts(90));
const REDUCTION_TO_MEMORY: Form =
    blackwell(REDUCE).layouts(&const { global(REDUCE.layouts[1], 64, 90, 81) });
const GATHER: Form = blackwell(LOAD_REDUCE).layouts(&[
    Layout::single(0x800, Place::Address(with_uniform_pair(64, 2))).set(&[81]),
    Layout::single(0x800, Place::Address(with_uniform_pair(64, 1))),
]);

// Accesses of 256 bits. The words that a mask picks of each half fill a run of registers.

fn picked_words<const HALF: u32>(instruction: &Instruction) -> u8 {
    let mask = instruction.sources.iter().find_map(|source| match source {
        Operand::Immediate(mask) => Some(mask),
        _ => None,
    });
    (mask.unwrap_or(&u32::MAX) >> (4 * HALF) & 0xf).count_ones() as u8
}

const fn wide_layouts(uniform: u8, offset_end: u8) -> [Layout; 3] {
    let [described, _, wide, narrow] = global(PLAIN_GLOBAL, uniform, 75, 76);
    let offset = Number { scale: 5, ..Number::signed(Bits::new(40..offset_end)) };
    with_offset([described, wide, narrow], offset)
}

const fn word_mask(bits: Bits) -> Slot {
    Slot::source(Place::Immediate(Number::unsigned(bits))).optional(Immediate(0xff))
}

const L2_EVICTION: Field = field!(81..83: 1 = ENL2, 0 = EFL2, 2 = ELL2).implied();
const ADDRESSES_64: Field = field!(E).implied();

// Bulk copies

const PAIRED: Field = field!(85: _2CTA);
const LOAD_MODE: Field = field!(82..85: 0, 1 = IM2COL, 2 = W128, 3 = W, 4 = GATHER4);
const GATHER_MODE: Field = field!(82..85: 0, 4 = GATHER4);

/// Four rows and a column take the place of the two coordinates.
fn coordinates(modifiers: Modifiers) -> u8 {
    if with!(GATHER4 | SCATTER4)(modifiers) { 5 } else { dimensions(modifiers) }
}

fn suits_mode(modifiers: Modifiers) -> bool {
    match () {
        () if with!(GATHER4 | SCATTER4)(modifiers) => dimensions(modifiers) == 2,
        () if with!(IM2COL | W | W128)(modifiers) => dimensions(modifiers) >= 3,
        () => true,
    }
}

/// Hopper has the forms without any of these.
fn is_new_mode(modifiers: Modifiers) -> bool {
    with!(_2CTA | W | W128 | GATHER4 | SCATTER4)(modifiers) && suits_mode(modifiers)
}

const LOADED_BOX: Slot = uniform_run(32).sized(|modifiers| 2 + coordinates(modifiers));

const fn uniform_address(offset: Bits) -> Slot {
    let fields = AddressFields {
        offset: Number::signed(offset),
        signs_lone_offset: true,
        ..uniform_run_fields(24)
    };
    Slot::source(Place::Address(fields))
}

const RELEASE: Field = field!(77..81: 7 = STRONG.GPU, 10 = STRONG.SYS, 12 = MMIO.SYS);
const NOT_ALLOCATING: Field = field!(NA);
const UNIFORM_STORE: Form = datacenter(on_uniform_datapath(USTGR, 0x377))
    .set(&[83])
    .operands(&[uniform_address(Bits::new(40..64)).pair(), REGISTER_B.sized(words)]);

// Reconvergence

const MANNER: &[Field] = &[field!(72..74: 1 = RELIABLE, 2 = RECONVERGENT)];
const JOIN: Slot = Slot::source(convergence_barrier(16));

pub const FORMS: &[Form] = &[
    blackwell(on_uniform_datapath(LDCU, 0x7ac)).fields(&[SIZE]).operands(&[
        LOADED,
        Slot::source(Place::Constant {
            offset: Number::signed(Bits::new(37..54)),
            index: Some(RegisterField::new(RegisterFile::Uniform, 24)),
        }),
    ]),
    INTEGER_ATOMIC,
    INTEGER_ATOMIC.variant(ATOMG, 0x1a8),
    FLOAT_ATOMIC.variant(ATOM, 0x1a2),
    FLOAT_ATOMIC.variant(ATOMG, 0x1a3),
    REDUCTION_TO_MEMORY,
    REDUCTION_TO_MEMORY.variant(REDG, 0x1a6).fields(FLOAT_FIELDS),
    GATHER.fields(GATHERED_INTEGERS),
    GATHER.variant(LDGMC, 0x1a5).fields(GATHERED_FLOATS),
    GATHER.variant(LDGMC, 0x1a5).fields(&[
        E,
        field!(88..90: 0 = ADD, 1 = MIN, 2 = MAX, 3 = F32ADD),
        field!(73..77, 87..88:
            17 = E5M2x4.RN, 18 = E5M2x8.RN, 19 = E5M2x16.RN,
            20 = E4M3x4.RN, 21 = E4M3x8.RN, 22 = E4M3x16.RN),
        SYSTEM_ORDER,
    ]),
    // What ptxas makes of `st.async` and `red.async` to global memory.
    UNIFORM_STORE.fields(&[ADDRESSES_64, NOT_ALLOCATING, SIZE, RELEASE]).only(without!(_128)),
    UNIFORM_STORE.variant(UREDGR, 0x378).fields(&[
        ADDRESSES_64,
        field!(ADD),
        NOT_ALLOCATING,
        field!(73..75: 0, 1 = S32, 2 = _64),
        RELEASE,
    ]),
    // It gives whether it stored.
    blackwell(Form::new(ATOMS, 0x58d))
        .fields(&[field!(87..89: 1 = CAST, 3 = CAST.SPIN), field!(73..76: 0, 1 = S32, 2 = _64)])
        .operands(&[P_OUT, Slot::source(Place::Address(based(1))), STORED, NEW_VALUE]),
    blackwell(Form::new(LDG, 0x17e))
        .fields(&[
            ADDRESSES_64,
            EVICTION,
            L2_EVICTION,
            field!(73..75: 0, 1 = LTC64B, 2 = LTC128B, 3 = LTC256B),
            field!(_256),
            LOAD_ORDER,
        ])
        .operands(&[
            Slot::result(general(64)).sized_by_operands(picked_words::<1>),
            D.sized_by_operands(picked_words::<0>),
            ADDRESS.never_null(),
            word_mask(Bits::new(57..64).then(72..73)),
            inverted_predicate(RegisterFile::Predicate, 87).adjusts(&[not(90)]),
        ])
        .layouts(&wide_layouts(32, 57)),
    blackwell(Form::new(STG, 0x17f))
        .fields(&[ADDRESSES_64, EVICTION, L2_EVICTION, field!(_256), STORE_ORDER])
        .operands(&[
            ADDRESS.never_null(),
            REGISTER_B.sized_by_operands(picked_words::<0>),
            Slot::source(general(16)).sized_by_operands(picked_words::<1>),
            word_mask(Bits::new(59..64).then(88..91)),
        ])
        .layouts(&wide_layouts(64, 59)),
    blackwell(COPY)
        .fields(&[
            ADDRESSES_64,
            field!(81..82: 0 = BYPASS, 1),
            EVICTION,
            field!(72..74: 0, 1 = LTC64B, 2 = LTC128B, 3 = LTC256B),
            field!(74..76: 0, 1 = _64, 2 = _128),
            field!(82: ZFILL),
        ])
        .layouts(&[
            copy_source(described(64)).set(&[76, 83]),
            copy_source(with_uniform_pair(64, 2)).set(&[83]),
            copy_source(with_uniform_pair(64, 1)),
        ]),
    blackwell(Form::new(ARRIVES, 0x9b0))
        .set(&[USES_UNIFORM])
        .fields(&[
            field!(73..76: 5 = LDGSTSBAR._64).implied(),
            field!(76..78: 1 = ARVCNT, 2 = TRANSCNT),
        ])
        .operands(&[BARRIER]),
    blackwell(Form::new(SYNCS, 0x5a7))
        .set(&[USES_UNIFORM])
        .fields(&[field!(76..78: 1 = PHASECHK), TRANS64, field!(72: TRYWAIT)])
        .operands(&[P_OUT, BARRIER, REGISTER_B]),
    // Drops a tensor map from the caches of constants.
    blackwell(Form::new(CCTL, 0x540))
        .set(&[79, 86, 87, 88, USES_UNIFORM])
        .fields(&[field!(E.C.LDCU), field!(IV.DEEP)])
        .operands(&[uniform_address(Bits::new(32..64)).pair()]),
    datacenter(BULK.variant(UTMALDG, 0x5b4))
        .fields(&[DIMENSIONS, GATHER_MODE, PAIRED])
        .operands(&[LOADED_BOX, TENSOR_MAP, POLICY])
        .only(is_new_mode),
    consumer(BULK.variant(UTMALDG, 0x5b4))
        .fields(&[DIMENSIONS, GATHER_MODE])
        .operands(&[LOADED_BOX, TENSOR_MAP, POLICY])
        .only(is_new_mode),
    datacenter(BULK.variant(UTMALDG, 0x3b4))
        .fields(&[DIMENSIONS, LOAD_MODE, MULTICAST, PAIRED])
        .operands(&[LOADED_BOX, TENSOR_MAP, PARAMETERS, POLICY])
        .only(|modifiers| {
            is_new_mode(modifiers) && with!(IM2COL | W | W128 | MULTICAST)(modifiers)
        }),
    consumer(BULK.variant(UTMALDG, 0x3b4))
        .fields(&[DIMENSIONS, field!(82..85: 3 = W)])
        .operands(&[LOADED_BOX, TENSOR_MAP, PARAMETERS, POLICY])
        .only(is_new_mode),
    datacenter(BULK.variant(UTMASTG, 0x3b5))
        .fields(&[DIMENSIONS, field!(82..84: 2 = SCATTER4)])
        .operands(&[uniform_run(32).run(6), TENSOR_MAP, POLICY])
        .only(is_new_mode),
    datacenter(BULK.variant(UTMAPF, 0x5b8))
        .fields(&[field!(L2).implied(), DIMENSIONS, GATHER_MODE])
        .operands(&[uniform_run(32).sized(coordinates), TENSOR_MAP, POLICY])
        .only(is_new_mode),
    datacenter(BULK.variant(UTMAPF, 0x3b8))
        .fields(&[field!(L2).implied(), DIMENSIONS, field!(82..85: 2 = W128, 3 = W)])
        .operands(&[uniform_run(32).sized(coordinates), TENSOR_MAP, PARAMETERS, POLICY])
        .only(is_new_mode),
    // The upper half of its size picks the bytes of every sixteen that are stored.
    blackwell(BULK.variant(UBLKCP, 0x3ba))
        .fields(&[field!(73..75: 2 = G.FROM_S), field!(84..85: 1 = DST_G_BYTE_MASK), BULK_ORDER])
        .operands(&[BULK_DESTINATION, BULK_SOURCE, PARAMETERS, POLICY]),
    // A second address is that of a counter, which gains one for each byte.
    datacenter(BULK.variant(UBLKCP, 0x3ba))
        .fields(&[field!(73..75: 2 = G.FROM_S), field!(85..86: 1 = COUNTED), BULK_ORDER])
        .operands(&[uniform_run(32).run(4), BULK_SOURCE, PARAMETERS, POLICY]),
    datacenter(BULK.variant(UBLKRED, 0x3bb))
        .fields(&[
            field!(73..75: 2 = G.FROM_S),
            REDUCTION,
            field!(85..86: 1 = COUNTED),
            BULK_TYPE,
            BULK_ORDER,
        ])
        .operands(&[uniform_run(32).run(4), BULK_SOURCE, PARAMETERS, POLICY]),
    // Clears as many pairs of words as its last source says.
    blackwell(on_uniform_datapath(UMEMSETS, 0x3cb))
        .fields(&[field!(_64).implied()])
        .operands(&[
            uniform_address(Bits::new(40..64)).decorated(Decoration::Suffix(", URZ")),
            PARAMETERS,
        ])
        .unused(REGISTER_B),
    // Its pair has the place for the answer, and an mbarrier.
    blackwell(on_uniform_datapath(UGETNEXTWORKID, 0x3ca))
        .fields(&[field!(72..73: 0 = SELFCAST, 1 = BROADCAST)])
        .operands(&[A.pair().never_null().decorated(Decoration::TwoAddresses)]),
    blackwell(IF_DIVERGED).operands(&[IF, Slot::source(uniform(24)).adjusts(&[not(82)]), TARGET]),
    blackwell(Form::new(BSSY, 0x945)).fields(MANNER).operands(&[
        IF,
        Slot::result(convergence_barrier(16)),
        Slot::source(Place::Target(Number::signed(Bits::new(34..64)).in_words())),
    ]),
    blackwell(Form::new(BSYNC, 0x941)).fields(MANNER).operands(&[IF, JOIN]),
    blackwell(Form::new(BREAK, 0x942))
        .fields(&[field!(72..73: 1 = RELIABLE)])
        .operands(&[IF, JOIN]),
];
