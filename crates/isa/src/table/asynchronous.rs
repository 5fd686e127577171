//! Asynchronous copies, the tensor memory accelerator and transaction barriers.

use super::{atomic::REDUCTION, memory::*, operands::*};

// Copies from global to shared memory

const DESTINATION_FIELDS: AddressFields = AddressFields {
    base: part(RegisterFile::General, 16, 1),
    offset: Number::signed(Bits::new(44..64)),
    signs_lone_offset: true,
    ..based(1)
};
const COPY_DESTINATION: Slot = Slot::source(Place::Address(DESTINATION_FIELDS));

pub const fn copy_source(fields: AddressFields) -> Layout {
    let offset = Number::signed(Bits::new(32..44));
    Layout::single(0, Place::Address(AddressFields { offset, hides_null_uniform: true, ..fields }))
}

/// The predicate says whether to copy, or to fill with zeros.
pub const COPY: Form = Form::new(LDGSTS, 0xfae)
    .set(&[USES_UNIFORM])
    .operands(&[COPY_DESTINATION, FIRST, P_IN.optional(Null)])
    .layouts(&[
        copy_source(described(64)).set(&[70, 76]),
        copy_source(with_uniform_pair(64, 2)).set(&[70]),
        copy_source(with_uniform_pair(64, 1)),
    ]);
/// The uniform register goes to the destination, and so there is no descriptor.
const COPY_TO_UNIFORM: Form = Form::new(LDGSTS, 0xdae)
    .set(&[USES_UNIFORM])
    .operands(&[
        Slot::source(Place::Address(AddressFields {
            uniform: part(RegisterFile::Uniform, 64, 1),
            ..DESTINATION_FIELDS
        })),
        FIRST,
        P_IN.optional(Null),
    ])
    .layouts(
        &[copy_source(AddressFields { base_suffix: BaseSuffix::Wide, ..based(2) }).set(&[70])],
    );
/// Hopper lacks the last.
const COPY_FIELDS: &[Field] = &[
    field!(E).implied(),
    field!(81..82: 0 = BYPASS, 1),
    EVICTION,
    field!(71..73: 0, 1 = LTC64B, 2 = LTC128B, 3 = LTC256B),
    field!(73..76: 4, 5 = _64, 6 = _128),
    field!(82: ZFILL),
    super::older::NAMES_POLICY,
];

// Transaction barriers

pub const BARRIER: Slot = Slot::source(Place::Address(with_uniform(64)));
const UNIFORM_BARRIER: Slot = Slot::source(Place::Address(AddressFields {
    offset: Number::signed(Bits::new(40..64)),
    ..uniform_run_fields(24)
}));
pub const TRANS64: Field = field!(TRANS64).implied();

/// A pair: an address in another block's shared memory, and that of its barrier.
const REMOTE: Slot = Slot::source(Place::Address(AddressFields {
    uniform: part(RegisterFile::Uniform, 64, 1),
    base_suffix: BaseSuffix::Wide,
    hides_null_uniform: true,
    ..based(2)
}));

// Bulk copies, whose operands are runs of uniform registers in brackets

pub const fn uniform_run_fields(start: u8) -> AddressFields {
    let field = RegisterField::new(RegisterFile::Uniform, start);
    let uniform = Some(AddressPart { field, count: None });
    AddressFields { base: None, uniform, offset: Number::unsigned(Bits::NONE), ..based(1) }
}

pub const fn uniform_run(start: u8) -> Slot {
    Slot::source(Place::Address(uniform_run_fields(start)))
}

pub fn dimensions(modifiers: Modifiers) -> u8 {
    use Modifier::*;
    (1..)
        .zip([_1D, _2D, _3D, _4D, _5D])
        .find(|&(_, it)| modifiers.contains(it))
        .map_or(0, |it| it.0)
}

/// A global address, or a shared one and its barrier's.
pub const BULK_DESTINATION: Slot = uniform_run(32).pair();
pub const BULK_SOURCE: Slot =
    uniform_run(24).sized(|modifiers| if with!(FROM_G)(modifiers) { 2 } else { 1 });
/// The size, the multicast mask or the offsets of an im2col copy.
pub const PARAMETERS: Slot = Slot::source(uniform(64));
pub const TENSOR_MAP: Slot = uniform_run(24).pair();
/// The shared address, the barrier's, and the coordinates.
const LOADED_BOX: Slot = uniform_run(32).sized(|modifiers| 2 + dimensions(modifiers));
/// The shared address and the coordinates.
const STORED_BOX: Slot = uniform_run(32).sized(|modifiers| 1 + dimensions(modifiers));
const PREFETCHED_BOX: Slot = uniform_run(32).sized(dimensions);
/// The cache policy, which may be left out.
pub const POLICY: Slot = FIRST.pair().decorated(Decoration::Descriptor);

pub const DIMENSIONS: Field = field!(79..82: 0 = _1D, 1 = _2D, 2 = _3D, 3 = _4D, 4 = _5D);
pub const MULTICAST: Field = field!(75: MULTICAST);
const IM2COL: Field = field!(82: IM2COL);
pub const BULK_ORDER: Field = field!(77..81: 0, 5 = STRONG.SM, 7 = STRONG.GPU, 10 = STRONG.SYS);
pub const BULK_TYPE: Field = field!(81..85:
    0, 1 = S32, 2 = U64, 3 = S64, 4 = F16.RN, 5 = F32.RN, 6 = F32.FTZ.RN, 7 = F64.RN, 8 = BF16.RN);

pub const BULK: Form = Form::new(UBLKCP, 0)
    .uniform()
    .set(&[USES_UNIFORM])
    .layouts(&[Layout::single(0, Place::Absent), Layout::single(0, uniform(40)).set(&[76])]);

/// An im2col copy has at least three dimensions.
fn suits_im2col(modifiers: Modifiers) -> bool {
    without!(IM2COL)(modifiers) || dimensions(modifiers) >= 3
}

pub const FORMS: &[Form] = &[
    COPY.fields(COPY_FIELDS.split_last().unwrap().1),
    COPY.fields(COPY_FIELDS).between(Sm80, Sm89),
    COPY_TO_UNIFORM.fields(COPY_FIELDS).between(Sm80, Sm89),
    Form::new(LDGDEPBAR, 0x9af),
    Form::new(ARRIVES, 0x9b0)
        .set(&[USES_UNIFORM])
        .fields(&[
            field!(73..76: 5 = LDGSTSBAR._64).implied(),
            field!(70..72: 1 = ARVCNT, 2 = TRANSCNT),
        ])
        .operands(&[BARRIER]),
    Form::new(STAS, 0xdbd)
        .set(&[90, USES_UNIFORM])
        .fields(&[field!(73..76: 4, 5 = _64, 6 = _128)])
        .operands(&[REMOTE, STORED]),
    Form::new(REDAS, 0xdbe)
        .set(&[72, USES_UNIFORM])
        .fields(&[REDUCTION, field!(73..76: 0, 1 = S32, 2 = _64)])
        .operands(&[REMOTE, STORED]),
    Form::new(SYNCS, 0x9a7)
        .set(&[USES_UNIFORM])
        .fields(&[
            field!(ARRIVE),
            TRANS64,
            field!(73..75: 0, 1 = TMASK, 2 = RED),
            field!(75: OPTOUT),
            field!(84..87: 0, 1 = A1T0, 2 = A0T1, 3 = A0TR, 4 = A0TX, 5 = ART0),
        ])
        .operands(&[D.pair().or(Null), BARRIER, REGISTER_B]),
    Form::new(SYNCS, 0x5a7)
        .set(&[USES_UNIFORM])
        .fields(&[field!(70..72: 1 = PHASECHK), TRANS64, field!(72: TRYWAIT)])
        .operands(&[P_OUT, BARRIER, REGISTER_B]),
    Form::new(SYNCS, 0x5b2)
        .uniform()
        .set(&[USES_UNIFORM])
        .fields(&[field!(72..74: 1 = EXCH), field!(_64).implied()])
        .operands(&[D.pair().or(Null), UNIFORM_BARRIER, REGISTER_B.pair()]),
    Form::new(SYNCS, 0x5b1)
        .set(&[73, USES_UNIFORM])
        .fields(&[field!(LD), field!(_64).implied()])
        .operands(&[D.pair(), BARRIER]),
    Form::new(SYNCS, 0x9b1)
        .set(&[USES_UNIFORM])
        .fields(&[field!(CCTL), field!(72..73: 0 = IV, 1 = WB)])
        .operands(&[BARRIER]),
    Form::new(SYNCS, 0x9b1).fields(&[field!(CCTL), field!(72..73: 0 = IVALL, 1 = WBALL)]),
    BULK.variant(UBLKCP, 0x3ba)
        .fields(&[field!(73..75: 1 = S.FROM_G, 2 = G.FROM_S, 3 = S.FROM_S), MULTICAST, BULK_ORDER])
        .operands(&[BULK_DESTINATION, BULK_SOURCE, PARAMETERS, POLICY]),
    BULK.variant(UBLKRED, 0x3bb)
        .fields(&[field!(73..75: 2 = G.FROM_S, 3 = S.FROM_S), REDUCTION, BULK_TYPE, BULK_ORDER])
        .operands(&[BULK_DESTINATION, BULK_SOURCE, PARAMETERS, POLICY]),
    BULK.variant(UBLKPF, 0x3bc).fields(&[field!(L2).implied()]).operands(&[
        uniform_run(24).pair(),
        PARAMETERS,
        POLICY,
    ]),
    BULK.variant(UTMALDG, 0x5b4).fields(&[DIMENSIONS]).operands(&[LOADED_BOX, TENSOR_MAP, POLICY]),
    BULK.variant(UTMALDG, 0x3b4)
        .fields(&[DIMENSIONS, IM2COL, MULTICAST])
        .operands(&[LOADED_BOX, TENSOR_MAP, PARAMETERS, POLICY])
        .only(|modifiers| with!(IM2COL | MULTICAST)(modifiers) && suits_im2col(modifiers)),
    BULK.variant(UTMASTG, 0x3b5)
        .fields(&[DIMENSIONS, IM2COL])
        .operands(&[STORED_BOX, TENSOR_MAP, POLICY])
        .only(suits_im2col),
    BULK.variant(UTMAREDG, 0x3b6)
        .fields(&[DIMENSIONS, IM2COL, REDUCTION])
        .operands(&[STORED_BOX, TENSOR_MAP, POLICY])
        .only(suits_im2col),
    BULK.variant(UTMAPF, 0x5b8).fields(&[field!(L2).implied(), DIMENSIONS]).operands(&[
        PREFETCHED_BOX,
        TENSOR_MAP,
        POLICY,
    ]),
    BULK.variant(UTMAPF, 0x3b8)
        .fields(&[field!(L2).implied(), DIMENSIONS, field!(82..83: 1 = IM2COL)])
        .operands(&[PREFETCHED_BOX, TENSOR_MAP, PARAMETERS, POLICY])
        .only(suits_im2col),
    Form::new(UTMACCTL, 0x9b9)
        .uniform()
        .set(&[USES_UNIFORM])
        .fields(&[field!(82..83: 0 = IV, 1 = PF)])
        .operands(&[TENSOR_MAP]),
    Form::new(UTMACCTL, 0x9b9).uniform().fields(&[field!(83..84: 1 = IVALL)]),
    Form::new(UTMACMDFLUSH, 0x9b7).uniform(),
];
