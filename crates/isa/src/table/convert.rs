//! Conversions between types. The source's type is a `FROM_` modifier.

use super::operands::*;

fn source_words(modifiers: Modifiers) -> u8 {
    if with!(FROM_F64 | FROM_U64 | FROM_S64)(modifiers) { 2 } else { 1 }
}

/// Conversions that read or write 64 bits have opcodes of their own.
fn is_wide(modifiers: Modifiers) -> bool {
    words(modifiers) == 2 || source_words(modifiers) == 2
}

fn is_narrow(modifiers: Modifiers) -> bool {
    !is_wide(modifiers)
}

fn reads_whole_words(modifiers: Modifiers) -> bool {
    without!(FROM_U8 | FROM_S8 | FROM_U16 | FROM_S16)(modifiers)
}

fn changes_type(modifiers: Modifiers) -> bool {
    use Modifier::*;
    let pairs = [(F16, FROM_F16), (BF16, FROM_BF16), (F32, FROM_F32), (F64, FROM_F64)];
    !pairs.into_iter().any(|(to, from)| modifiers.contains(to) && modifiers.contains(from))
}

const fn float_source(is_half: fn(Modifiers) -> bool) -> [Switch; 3] {
    [negate(63), absolute(62), Switch::bit(Adjust::H1, 60).when(is_half)]
}

const RESULT: Slot = D.sized(words);
const FLOAT_SOURCE: Slot =
    B.uncached().sized(source_words).adjusts(&float_source(with!(FROM_F16 | FROM_BF16))).written(
        Notation::ByModifiers(|modifiers| match () {
            () if with!(FROM_F16)(modifiers) => Notation::F16,
            () if with!(FROM_BF16)(modifiers) => Notation::BF16,
            () if with!(FROM_F64)(modifiers) => Notation::F64,
            () => Notation::F32,
        }),
    );
const ROUNDED: Slot = FLOAT_SOURCE.sized(words).adjusts(&float_source(with!(F16 | BF16))).written(
    Notation::ByModifiers(|modifiers| match () {
        () if with!(F16)(modifiers) => Notation::F16,
        () if with!(BF16)(modifiers) => Notation::BF16,
        () if with!(F64)(modifiers) => Notation::F64,
        () => Notation::F32,
    }),
);

pub const INTEGER: Notation = Notation::ByModifiers(|modifiers| {
    let is_unsigned = with!(FROM_U8 | FROM_U16 | FROM_U32 | FROM_U64)(modifiers);
    if is_unsigned { Notation::Hex } else { Notation::SignedHex }
});
const INTEGER_SOURCE: Slot = B.uncached().sized(source_words).written(INTEGER).adjusts(&[
    Switch::value(Adjust::B1, 60..62, 1).when(with!(FROM_U8 | FROM_S8)),
    Switch::value(Adjust::B2, 60..62, 2).when(with!(FROM_U8 | FROM_S8)),
    Switch::value(Adjust::B3, 60..62, 3).when(with!(FROM_U8 | FROM_S8)),
    Switch::value(Adjust::H1, 60..62, 1).when(with!(FROM_U16 | FROM_S16)),
]);

const TO_INTEGER: Field = field!(78..80: 0, 1 = FLOOR, 2 = CEIL, 3 = TRUNC);

pub const FLOAT_TO_FLOAT: Form = Form::new(F2F, 0x104)
    .fields(&[
        FTZ,
        field!(75..78: 1 = F16, 2 = F32, 3 = F64, 4 = BF16),
        field!(84..87: 1 = FROM_F16, 2 = FROM_F32, 3 = FROM_F64, 4 = FROM_BF16),
        ROUNDING,
    ])
    .operands(&[RESULT, FLOAT_SOURCE])
    .layouts(ANY_B);

pub const FLOAT_TO_INTEGER: Form = Form::new(F2I, 0x105)
    .fields(&[
        FTZ,
        field!(72..73, 75..77: 0 = U8, 1 = S8, 2 = U16, 3 = S16, 4 = U32, 5, 6 = U64, 7 = S64),
        field!(84..87: 1 = FROM_F16, 2, 3 = FROM_F64, 4 = FROM_BF16),
        TO_INTEGER,
        field!(77: NTZ),
    ])
    .operands(&[RESULT, FLOAT_SOURCE])
    .layouts(ANY_B);

pub const INTEGER_TO_FLOAT: Form = Form::new(I2F, 0x106)
    .fields(&[
        field!(75..78: 1 = F16, 2, 3 = F64, 4 = BF16),
        field!(74..75, 84..86:
            0 = FROM_U8, 1 = FROM_S8, 2 = FROM_U16, 3 = FROM_S16, 4 = FROM_U32, 5,
            6 = FROM_U64, 7 = FROM_S64),
        ROUNDING,
    ])
    .operands(&[RESULT, INTEGER_SOURCE])
    .layouts(&[IR]);

/// Its one type is stored as both the result's and the source's.
pub const ROUND: Form = Form::new(FRND, 0x107)
    .fields(&[FTZ, field!(75..78, 84..87: 0o11 = F16, 0o22, 0o33 = F64, 0o44 = BF16), TO_INTEGER])
    .operands(&[RESULT, ROUNDED])
    .layouts(ANY_B);

// `F2FP` packs `A` above `B`, or converts `B` alone, and may merge the outcome with a half of `C`.
pub const PACK: Form = Form::new(F2FP, 0x03e);
pub const SATFINITE: Field = field!(77: SATFINITE);
pub const RELU: Field = field!(75: RELU);
pub const TO_HALF: Field = field!(76..77: 0 = F16, 1 = BF16);
pub const TO_BYTE: Field = field!(76..78, 87..88: 6 = E5M2, 7 = E4M3);
pub const FROM_F32: Field = field!(FROM_F32).implied();
pub const TOWARD_ZERO: Field = field!(79..82: 0, 3 = RZ);
pub const PACKED: Slot = B.written(Notation::F32);
pub const MERGED: Slot = C.adjusts(&[Switch::bit(Adjust::H1, 72)]);
const NO_IMMEDIATE: &[Layout] = &[RR, UR, CR];

pub const SATURATE: Form = Form::new(I2I, 0x038)
    .fields(&[field!(76..78: 0 = U8, 1 = S8, 2 = U16, 3 = S16), field!(FROM_S32.SAT)])
    .operands(&[D, SIGNED_B]);

/// Narrows `A` and `B`, and fills the rest of the result from the low bits of `C`.
const PACK_INTEGERS: Form = Form::new(I2IP, 0x039).layouts(ANY_B);
pub const FLOATS_TO_BYTES: Form = Form::new(F2IP, 0x043)
    .fields(&[
        field!(76..78: 0 = U8, 1 = S8),
        FROM_F32,
        field!(78..80: 0, 3 = TRUNC),
        field!(74: NTZ),
        RELU,
    ])
    .operands(&[D, A, PACKED, MERGED]);
const TO_BYTES: Form = PACK_INTEGERS.operands(&[D, A, SIGNED_B, MERGED]);
const TO_NIBBLES: Form =
    PACK_INTEGERS.set(&[73]).operands(&[D, A, SIGNED_B, C.decorated(Decoration::Suffix(".24"))]);
const TO_PAIRS: Form = PACK_INTEGERS.set(&[72, 73]).operands(&[
    D,
    A,
    SIGNED_B,
    C.decorated(Decoration::Suffix(".28")),
]);
const BYTE_TYPES: Field = field!(76..79: 0 = U8, 1 = S8, 2 = U16, 3 = S16);
const NIBBLE_TYPES: Field = field!(76..79: 6 = U4, 7 = S4);
const PAIR_TYPES: Field = field!(76..79: 4 = U2, 5 = S2);
const FROM_S32: Field = field!(FROM_S32).implied();
const CLAMP: Field = field!(74..76: 0, 1 = SAT, 2 = SATRELU);

pub const FORMS: &[Form] = &[
    FLOAT_TO_FLOAT.only(|modifiers| is_narrow(modifiers) && changes_type(modifiers)),
    FLOAT_TO_FLOAT
        .variant(F2F, 0x110)
        .only(|modifiers| is_wide(modifiers) && changes_type(modifiers)),
    FLOAT_TO_INTEGER.only(is_narrow),
    FLOAT_TO_INTEGER.variant(F2I, 0x111).only(is_wide),
    INTEGER_TO_FLOAT.only(is_narrow).layouts(NO_IMMEDIATE),
    INTEGER_TO_FLOAT.only(|modifiers| is_narrow(modifiers) && reads_whole_words(modifiers)),
    INTEGER_TO_FLOAT.variant(I2F, 0x112).only(is_wide).layouts(NO_IMMEDIATE),
    INTEGER_TO_FLOAT
        .variant(I2F, 0x112)
        .only(|modifiers| is_wide(modifiers) && reads_whole_words(modifiers)),
    ROUND.only(is_narrow),
    ROUND.variant(FRND, 0x113).only(is_wide),
    Form::new(I2FP, 0x045)
        .fields(&[
            field!(75..78: 2 = F32).implied(),
            field!(74..75, 84..86: 4 = FROM_U32, 5 = FROM_S32),
            field!(78..80: 0, 3 = RZ),
        ])
        .operands(&[D, B.written(INTEGER)])
        .layouts(ANY_B),
    PACK.fields(&[SATFINITE, RELU, TO_HALF, FROM_F32, field!(PACK_AB), TOWARD_ZERO])
        .operands(&[D, A, PACKED])
        .unused(REGISTER_C)
        .layouts(ANY_B),
    PACK.fields(&[SATFINITE, RELU, TO_HALF, FROM_F32, field!(78..79: 1 = MERGE_C), TOWARD_ZERO])
        .operands(&[D, PACKED, MERGED])
        .unused(A)
        .layouts(ANY_B),
    PACK.fields(&[RELU, field!(TF32), FROM_F32, field!(PACK_B), TOWARD_ZERO])
        .set(&[76, 78, 86, 89])
        .operands(&[D, PACKED])
        .unused(A)
        .unused(REGISTER_C)
        .layouts(ANY_B),
    PACK.fields(&[field!(SATFINITE), RELU, TO_BYTE, FROM_F32, field!(PACK_AB_MERGE_C)])
        .set(&[78, 90])
        .operands(&[D, A, PACKED, MERGED])
        .layouts(ANY_B),
    PACK.fields(&[field!(SATFINITE), RELU, TO_BYTE, field!(FROM_F16.UNPACK_B_MERGE_C)])
        .set(&[73, 90])
        .operands(&[D, PACKED, MERGED])
        .unused(A)
        .layouts(ANY_B),
    PACK.fields(&[
        RELU,
        field!(F16),
        field!(73..75: 2 = FROM_E5M2, 3 = FROM_E4M3),
        field!(UNPACK_B),
    ])
    .set(&[89])
    .operands(&[D, PACKED.adjusts(&[Switch::bit(Adjust::H1, 88)])])
    .unused(A)
    .unused(REGISTER_C)
    .layouts(ANY_B),
    FLOATS_TO_BYTES.layouts(ANY_B),
    SATURATE.layouts(ANY_B),
    TO_BYTES.fields(&[BYTE_TYPES, FROM_S32, CLAMP]),
    TO_NIBBLES.fields(&[NIBBLE_TYPES, FROM_S32, CLAMP]),
    TO_PAIRS.fields(&[PAIR_TYPES, FROM_S32, CLAMP]),
    TO_BYTES.fields(&[BYTE_TYPES, FROM_S32, field!(SAT)]).between(Sm75, Sm89),
    TO_NIBBLES.fields(&[NIBBLE_TYPES, FROM_S32, field!(SAT)]).between(Sm75, Sm89),
    TO_PAIRS.fields(&[PAIR_TYPES, FROM_S32, field!(SAT)]).between(Sm75, Sm89),
];
