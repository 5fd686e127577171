//! Loads, stores, caches and fences.
//!
//! A global or generic address is one of `desc[UR4][R2.64+8]`, `[R2+8]` (a pair as well),
//! `[R2.64+UR4+8]` and `[R2.U32+UR4+8]`, where the uniform register is a pair. A shared or local
//! one is `[R2+8]`, `[R2+UR4+8]` or `[UR4+8]`.

use super::operands::*;

pub const fn part(file: RegisterFile, start: u8, count: u8) -> Option<AddressPart> {
    Some(AddressPart { field: RegisterField::new(file, start), count: Some(count) })
}

/// `[R2+8]`, with a base of `count` registers.
pub const fn based(count: u8) -> AddressFields {
    AddressFields {
        descriptor: None,
        base: part(RegisterFile::General, 24, count),
        uniform: None,
        offset: Number::signed(Bits::new(40..64)),
        base_suffix: BaseSuffix::None,
        hides_null_uniform: false,
        signs_lone_offset: false,
    }
}

/// `[R2+UR4+8]`, with the uniform register at bit `start`.
pub const fn with_uniform(start: u8) -> AddressFields {
    AddressFields { uniform: part(RegisterFile::Uniform, start, 1), ..based(1) }
}

/// `desc[UR4][R2.64+8]`
pub const fn described(start: u8) -> AddressFields {
    let descriptor = part(RegisterFile::Uniform, start, 2);
    AddressFields { descriptor, base_suffix: BaseSuffix::Wide, ..based(2) }
}

/// `[R2.64+UR4+8]` for a `count` of two, or else `[R2.U32+UR4+8]`.
pub const fn with_uniform_pair(start: u8, count: u8) -> AddressFields {
    let base_suffix = if count == 2 { BaseSuffix::Wide } else { BaseSuffix::U32 };
    AddressFields { uniform: part(RegisterFile::Uniform, start, 2), base_suffix, ..based(count) }
}

/// The layouts of a global address. The data of a store is their second operand.
pub const fn global(plain: Layout, uniform: u8, wide_bit: u8, descriptor_bit: u8) -> [Layout; 4] {
    const fn layout(fields: AddressFields) -> Layout {
        Layout::new(0x800, Place::Address(fields), general(32)).set(&[USES_UNIFORM])
    }
    [
        layout(described(uniform)).set(&[wide_bit, descriptor_bit]),
        plain,
        layout(with_uniform_pair(uniform, 2)).set(&[wide_bit]),
        layout(with_uniform_pair(uniform, 1)),
    ]
}

/// The layouts of a shared or local address.
pub const fn windowed(plain_code: u16, uniform: u8) -> [Layout; 2] {
    [
        Layout::single(plain_code, Place::Address(based(1))),
        Layout::single(0x800, Place::Address(with_uniform(uniform))).set(&[USES_UNIFORM]),
    ]
}

pub const PLAIN_GLOBAL: Layout = Layout::new(0x200, Place::Address(based(2)), general(32));
const LONG_OFFSET: Place =
    Place::Address(AddressFields { offset: Number::signed(Bits::new(32..64)), ..based(2) });

pub const ADDRESS: Slot = FIRST;
pub const LOADED: Slot = D.sized(words);
pub const STORED: Slot = REGISTER_B.sized(words);
/// A load gives zeros where this is false.
const LOAD_PREDICATE: Slot = inverted_predicate(RegisterFile::Predicate, 64).adjusts(&[not(67)]);

/// Addresses have 64 bits.
pub const E: Field = field!(72..73: 1 = E).implied();
pub const SIZE: Field = field!(73..76: 0 = U8, 1 = S8, 2 = U16, 3 = S16, 4, 5 = _64, 6 = _128);
const CONSTANT_SIZE: Field = field!(73..76: 0 = U8, 1 = S8, 2 = U16, 3 = S16, 4, 5 = _64);
pub const EVICTION: Field = field!(84..87: 0 = EF, 1, 2 = EL, 3 = LU, 4 = EU, 5 = NA);
pub const PREFETCH: Field = field!(68..70: 0, 1 = LTC64B, 2 = LTC128B, 3 = LTC256B);
pub const LOAD_ORDER: Field = field!(77..81:
    0, 4 = CONSTANT, 5 = STRONG.SM, 7 = STRONG.GPU, 10 = STRONG.SYS, 8 = MMIO.GPU, 12 = MMIO.SYS,
    6 = STRONG.GPU.PRIVATE, 1 = CONSTANT.PRIVATE, 2 = CONSTANT.CTA, 3 = CONSTANT.CTA.PRIVATE,
    9 = CONSTANT.SM, 11 = CONSTANT.SM.PRIVATE, 13 = CONSTANT.VC, 14 = CONSTANT.VC.PRIVATE,
    15 = CONSTANT.GPU);
pub const STORE_ORDER: Field = field!(77..81:
    0, 5 = STRONG.SM, 7 = STRONG.GPU, 10 = STRONG.SYS, 8 = MMIO.GPU, 12 = MMIO.SYS,
    4 = STRONG.SM.PRIVATE, 6 = STRONG.GPU.PRIVATE);

const LOAD_FIELDS: &[Field] = &[E, EVICTION, PREFETCH, SIZE, LOAD_ORDER];
const STORE_FIELDS: &[Field] = &[E, EVICTION, SIZE, STORE_ORDER];

const fn constant(index: Option<RegisterField>) -> Slot {
    Slot::source(Place::Constant { offset: Number::signed(Bits::new(38..54)), index })
}

pub const GLOBAL_LOAD: Form = Form::new(LDG, 0x181)
    .fields(LOAD_FIELDS)
    .operands(&[P_OUT.optional(Null), LOADED, ADDRESS, LOAD_PREDICATE])
    .layouts(&global(PLAIN_GLOBAL, 32, 90, 76));
pub const GENERIC_LOAD: Form = Form::new(LD, 0x180)
    .fields(LOAD_FIELDS)
    .operands(&[LOADED, ADDRESS, LOAD_PREDICATE])
    .layouts(&global(Layout::single(0x800, LONG_OFFSET), 32, 90, 76));
pub const GLOBAL_STORE: Form = Form::new(STG, 0x186)
    .fields(STORE_FIELDS)
    .operands(&[ADDRESS, STORED])
    .layouts(&global(PLAIN_GLOBAL, 64, 90, 76));
pub const GENERIC_STORE: Form = Form::new(ST, 0x185)
    .fields(STORE_FIELDS)
    .operands(&[ADDRESS, SECOND.sized(words)])
    .layouts(&global(Layout::new(0x200, LONG_OFFSET, general(64)), 64, 90, 76));
pub const SHARED_LOAD: Form = Form::new(LDS, 0x184)
    .fields(&[SIZE])
    .operands(&[LOADED, ADDRESS])
    .layouts(&windowed(0x800, 32));
pub const SHARED_STORE: Form = Form::new(STS, 0x188)
    .fields(&[SIZE])
    .operands(&[ADDRESS, STORED])
    .layouts(&windowed(0x200, 64));

/// Whether a generic address is global, local, shared, or shared within the cluster.
pub const QUERY_SPACE: Form = Form::new(QSPC, 0x1aa)
    .fields(&[E, field!(73..75: 0 = G, 1 = L, 2 = S, 3 = D)])
    .operands(&[P_OUT, D.or(Null), ADDRESS]);
pub const QUERY_LAYOUTS: [Layout; 3] = [
    Layout::single(0x200, Place::Address(based(2))),
    Layout::single(0x800, Place::Address(with_uniform_pair(32, 2))).set(&[USES_UNIFORM, 90]),
    Layout::single(0x800, Place::Address(with_uniform_pair(32, 1))).set(&[USES_UNIFORM]),
];

pub const FORMS: &[Form] = &[
    GLOBAL_LOAD,
    GENERIC_LOAD,
    GLOBAL_STORE,
    GENERIC_STORE,
    SHARED_LOAD,
    SHARED_STORE,
    Form::new(LDL, 0x183)
        .fields(&[EVICTION, SIZE])
        .operands(&[LOADED, ADDRESS])
        .layouts(&windowed(0x800, 32)),
    Form::new(STL, 0x187)
        .fields(&[EVICTION, SIZE])
        .operands(&[ADDRESS, STORED])
        .layouts(&windowed(0x200, 64)),
    Form::new(LDC, 0xb82)
        .fields(&[CONSTANT_SIZE, field!(78..80: 0, 1 = IL, 2 = IS, 3 = ISL)])
        .operands(&[LOADED, constant(Some(RegisterField::new(RegisterFile::General, 24)))]),
    Form::new(ULDC, 0xab9).uniform().fields(&[CONSTANT_SIZE]).operands(&[LOADED, constant(None)]),
    Form::new(ULDC, 0xabb)
        .uniform()
        .set(&[USES_UNIFORM])
        .fields(&[CONSTANT_SIZE])
        .operands(&[LOADED, constant(Some(RegisterField::new(RegisterFile::Uniform, 24)))]),
    QUERY_SPACE.layouts(&QUERY_LAYOUTS),
    Form::new(CCTL, 0x98f)
        .fields(&[
            E,
            field!(87..91:
            0 = PF1, 1 = PF2, 2 = WB, 3 = IV, 5 = RS, 9 = PML2, 10 = DML2, 11 = RML2),
        ])
        .operands(&[Slot::source(LONG_OFFSET)]),
    Form::new(CCTL, 0x98f)
        .fields(&[field!(87..91: 4 = IVALL, 6 = IVALLP, 7 = WBALL, 8 = WBALLP)])
        .unused(A),
    Form::new(CCTLL, 0x990)
        .fields(&[field!(87..91: 0 = PF1, 1 = PF2, 2 = WB, 3 = IV, 5 = RS)])
        .operands(&[Slot::source(Place::Address(based(1)))]),
    Form::new(MEMBAR, 0x992).fields(&[
        field!(79..81: 0 = SC, 1 = ALL, 2, 3 = MMIO),
        field!(76..79: 0 = CTA, 1 = SM, 2 = GPU, 3 = SYS, 5 = VC),
    ]),
    Form::new(FENCE, 0x3c6).fields(&[field!(VIEW.ASYNC).implied(), field!(72..73: 0 = S, 1 = G)]),
    Form::new(ERRBAR, 0x9ab),
    Form::new(CGAERRBAR, 0x5ab),
];
