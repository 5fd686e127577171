//! Arithmetic on 64-bit integers, on pairs of singles and on the uniform datapath, and the
//! conversions of narrow floats.

use super::{
    super::{
        convert::*,
        float::SCALE,
        integer::{CARRY_IN, CARRY_OUT, EXTENDED, MULTIPLY_HIGH, minus},
        operands::*,
    },
    blackwell, consumer, datacenter, on_uniform_datapath,
};
use crate::{Instruction, Operand};

// Integers. An immediate beside 64-bit operands is extended by its sign.

const ADD: Form = Form::new(IADD, 0x035).fields(&[field!(73: _64), EXTENDED]).operands(&[
    D.sized(words),
    CARRY_OUT,
    A.adjusts(&minus(72)).sized(words),
    SIGNED_B.adjusts(&minus(63)).sized(words),
    CARRY_IN,
]);

const COMPARE: Form = Form::new(ISETP, 0x00c)
    .fields(&[
        field!(76..79: 0 = F, 1 = LT, 2 = EQ, 3 = LE, 4 = GT, 5 = NE, 6 = GE, 7 = T),
        field!(73..74, 80..81: 2 = U64, 3 = S64),
        COMBINE,
        field!(72: EX),
    ])
    .operands(&[
        P_OUT,
        SECOND_P_OUT.or(Null),
        A.pair(),
        SIGNED_B.pair(),
        P_IN.or(Null),
        THIRD_P_IN.when(with!(EX), Null),
    ]);

/// The first predicate source picks the minimum when it is true.
const WIDE_EXTREME: Form =
    Form::new(IMNMX, 0x017).fields(&[field!(73..75: 2 = U64, 3 = S64)]).operands(&[
        P_OUT.or(Null),
        SECOND_P_OUT.or(Null),
        D.pair(),
        A.pair(),
        SIGNED_B.pair(),
        P_IN,
        SECOND_P_IN.or(False),
    ]);

const EXTREME: Form = Form::new(VIMNMX, 0x048)
    .fields(&[
        field!(72..75: 1 = S32, 0 = U32, 2 = U16x2, 3 = S16x2, 4 = U8x4, 5 = S8x4).implied(),
        field!(76: RELU),
    ])
    .operands(&[D, A, SIGNED_B, P_IN])
    .unused(P_OUT)
    .unused(SECOND_P_OUT);

const ADD_IN_LANES: Form = consumer(Form::new(VIADD, 0x036))
    .fields(&[field!(73..76: 1 = _16x2, 3 = S16x2, 4 = U8x4, 5 = S8x4)])
    .operands(&[D, A.adjusts(&[negate(72)]), B.adjusts(&[negate(63)])])
    .layouts(ANY_B);
const SATURATING_ADD: Form = ADD_IN_LANES.set(&[80]).fields(&[
    field!(73..76: 0 = _32, 1 = _16x2, 2 = S32, 3 = S16x2, 4 = U8x4, 5 = S8x4),
    field!(ISAT),
]);

const WIDE: &[Field] = &[field!(_64)];
const WIDE_MOVE: Form =
    Form::new(MOV, 0x002).set(&[80]).fields(WIDE).operands(&[D.pair(), B.pair()]);
const WIDE_LITERAL: Form = Form::new(MOV, 0x402).fields(WIDE).operands(&[
    D.pair(),
    immediate(24..56).written(Notation::Wide),
    immediate(56..88).hidden(),
]);
const WIDE_SELECT: Form =
    Form::new(SEL, 0x007).fields(WIDE).operands(&[D.pair(), A.pair(), B.pair(), P_IN]);
/// Its immediate has a sign of its own.
const WIDE_SELECT_LITERAL: Form = Form::new(SEL, 0x407).fields(WIDE).operands(&[
    D.pair(),
    A.pair(),
    immediate(32..64).written(Notation::SignedWide),
    Slot::source(Place::Immediate(Number::signed(Bits::new(64..65)))).hidden(),
    P_IN,
]);

// Pairs of singles

/// A source that is one single, for both halves, takes one register.
fn singles<const SOURCE: usize>(instruction: &Instruction) -> u8 {
    match instruction.sources.get(SOURCE) {
        Some(Operand::Register(register)) if register.adjust.contains(Adjust::SINGLE) => 1,
        _ => 2,
    }
}

const fn pair_switches([negated, absolute]: [Switch; 2], order: u8) -> [Switch; 4] {
    let bits = order..order + 2;
    let swapped = Switch::value(Adjust::SWAPPED, bits.start..bits.end, 1);
    [negated, absolute, swapped, Switch::value(Adjust::SINGLE, bits, 2)]
}

const fn with_low_sign(switches: [Switch; 4], bit: u8) -> [Switch; 5] {
    let [negated, absolute, swapped, single] = switches;
    [negated, absolute, swapped, single, Switch::bit(Adjust::NEGATE_LOW, bit)]
}

const SIGNS_AT_32: [Switch; 2] = [negate(63), absolute(62)];
const SIGNS_AT_64: [Switch; 2] = [negate(75), absolute(74)];
const PAIR_A: Slot = A
    .adjusts(&with_low_sign(pair_switches([negate(72), absolute(73)], 81), 83))
    .sized_by_operands(singles::<0>)
    .decorated(Decoration::Singles);
const PAIR_B: Slot = FLOAT_B
    .adjusts_at(&pair_switches(SIGNS_AT_32, 87), &pair_switches(SIGNS_AT_64, 87))
    .sized_by_operands(singles::<1>)
    .decorated(Decoration::Singles);
const PAIR_C: Slot = FLOAT_C
    .adjusts_at(
        &with_low_sign(pair_switches(SIGNS_AT_32, 84), 86),
        &with_low_sign(pair_switches(SIGNS_AT_64, 84), 86),
    )
    .decorated(Decoration::Singles);

// An immediate stands for both singles, and counts as one of them.
const PAIR_IR: Layout = IR.set(&[88]);
const PAIR_RI: Layout = RI.set(&[85]);

// Halves that are read as singles

const MIXED: &[Field] = &[field!(82: BF16), ROUNDING, SAT];
const MIXED_A: Slot = A.adjusts(&[negate(72), absolute(73), Switch::bit(Adjust::H1, 83)]);
const MIXED_B: Slot = B.adjusts_at(
    &[negate(63), absolute(62), Switch::bit(Adjust::H1, 84)],
    &[negate(75), absolute(74), Switch::bit(Adjust::H1, 84)],
);

// Narrow floats

const OUTWARD: Field = field!(79..82: 2 = RP, 3 = RZ);
const STOCHASTIC: Field = field!(81..82: 1 = RS);
const NARROWING: Form = PACK.set(&[78, 90]).operands(&[D, A, PACKED, MERGED]).layouts(ANY_B);
const WIDENING: Form = PACK.set(&[89]).unused(A).unused(REGISTER_C).layouts(&[RR, IR, UR]);
/// From two halves, under a half of `C`.
const NARROWING_HALVES: Form =
    blackwell(PACK).set(&[73, 77, 90]).operands(&[D, PACKED, MERGED]).unused(A).layouts(ANY_B);
const FROM_HALVES: Field = field!(83..84: 0 = FROM_F16, 1 = FROM_BF16);
/// `C` has a scale for each element.
const SCALING: Form = blackwell(PACK).set(&[76, 89]).layouts(&[
    Layout::new(0x600, general(32), general(64)),
    Layout::new(0xa00, unsigned(32..64), general(64)),
    Layout::new(0xe00, general(64), unsigned(32..64)),
    Layout::new(0x200, uniform(32), general(64)).set(&[USES_UNIFORM]),
    Layout::new(0x400, general(64), uniform(32)).set(&[USES_UNIFORM]),
]);
const SCALES: Slot = C.written(Notation::F32).decorated(Decoration::Suffix(".H0"));
const WHOLE_C: Slot = C.written(Notation::F32);
const HALF_OF_B: Slot = PACKED.adjusts(&[Switch::bit(Adjust::H1, 88)]);

const BYTE_OF_B: Slot =
    PACKED.adjusts(&[byte_of_b(Adjust::B1, 1), byte_of_b(Adjust::B2, 2), byte_of_b(Adjust::B3, 3)]);

const fn byte_of_b(adjust: Adjust, value: u8) -> Switch {
    Switch { bits: Bits::new(72..73).then(88..89), ..Switch::value(adjust, 0..0, value) }
}

const EXPONENTS: Slot =
    B.uncached().adjusts(&[negate(63), absolute(62)]).written(Notation::ByModifiers(|modifiers| {
        match with!(BF16x2)(modifiers) {
            true => Notation::BF16Pair,
            false => Notation::F16Pair,
        }
    }));

// The uniform datapath, whose conversions take only words

const fn uniform_float(opcode: crate::Opcode, code: u16, layouts: &'static [Layout]) -> Form {
    consumer(on_uniform_datapath(opcode, code)).layouts(layouts)
}

const fn uniform_conversion(form: Form, opcode: crate::Opcode, code: u16) -> Form {
    consumer(form.uniform_twin(opcode, code, &[RR, IR]))
}

pub const FORMS: &[Form] = &[
    consumer(ADD).layouts(&[RR, IR, UR]),
    consumer(COMPARE).layouts(ANY_B),
    consumer(COMPARE).uniform_twin(UISETP, 0x08c, &[RR, IR]),
    consumer(WIDE_EXTREME).layouts(ANY_B),
    consumer(WIDE_EXTREME).uniform_twin(UIMNMX, 0x085, &[RR, IR]),
    consumer(MULTIPLY_HIGH).uniform_twin(UIMAD, 0x0a6, &[RR, IR]),
    consumer(EXTREME).layouts(ANY_B),
    consumer(EXTREME).uniform_twin(UVIMNMX, 0x04a, &[RR, IR]),
    datacenter(Form::new(VIMNMX, 0x048))
        .fields(&[field!(72..74: 0 = U32, 1, 2 = U16x2, 3 = S16x2), field!(76: RELU)])
        .operands(&[D, P_OUT.or(Null), SECOND_P_OUT.or(Null), A, SIGNED_B, P_IN])
        .layouts(ANY_B),
    ADD_IN_LANES,
    ADD_IN_LANES.uniform_twin(UVIADD, 0x049, &[RR, IR]),
    SATURATING_ADD,
    SATURATING_ADD.uniform_twin(UVIADD, 0x049, &[RR, IR]),
    consumer(WIDE_MOVE).set(&[72, 73, 74, 75]).layouts(&[RR, UR]),
    consumer(WIDE_MOVE).uniform_twin(UMOV, 0x082, &[UR]),
    consumer(WIDE_LITERAL),
    consumer(WIDE_LITERAL).variant(UMOV, 0x482).uniform().set(&[USES_UNIFORM]),
    consumer(WIDE_SELECT).layouts(&[
        Layout::single(0x600, general(32)),
        Layout::single(0xe00, uniform(32)).set(&[USES_UNIFORM]),
    ]),
    consumer(WIDE_SELECT).uniform_twin(USEL, 0x087, &[UR]),
    consumer(WIDE_SELECT_LITERAL),
    consumer(WIDE_SELECT_LITERAL).variant(USEL, 0x487).uniform().set(&[USES_UNIFORM]),
    // ptxas marks the moves that keep a uniform register in a general one for a while.
    blackwell(Form::new(MOV, 0x002))
        .set(&[72, 73, 74, 75])
        .fields(&[field!(88..89: 1 = SPILL)])
        .operands(&[D, B])
        .layouts(&[UR]),
    blackwell(Form::new(R2UR, 0x2ca))
        .fields(&[field!(86..88: 1 = FILL, 2 = BROADCAST)])
        .operands(&[P_OUT.optional(Null), UNIFORM_D, A]),
    consumer(Form::new(CS2UR, 0x8cb)).uniform().fields(&[field!(80..81: 0 = _32, 1)]).operands(&[
        D.sized(|modifiers| if with!(_32)(modifiers) { 1 } else { 2 }),
        Slot::source(Place::Special).never_null(),
    ]),
    datacenter(Form::new(CREDUX, 0x2cc))
        .fields(&[
            field!(78..80: 0 = MAX, 1 = MAXABS, 2 = MIN, 3 = MINABS),
            field!(73..75: 0, 1 = S32, 2 = F32),
            field!(77: NAN),
        ])
        .operands(&[UNIFORM_D, A])
        .only(|modifiers| with!(F32)(modifiers) || without!(MAXABS | MINABS | NAN)(modifiers)),
    // The predicate picks the minimum when it is true.
    datacenter(Form::new(FMNMX3, 0x076))
        .fields(&[FTZ, field!(81: NAN)])
        .operands(&[D, FLOAT_A, FLOAT_B, FLOAT_C, P_IN])
        .layouts(ANY_B),
    datacenter(Form::new(FADD2, 0x04b))
        .fields(&[FTZ, ROUNDING])
        .operands(&[D.pair(), PAIR_A, PAIR_C.sized_by_operands(singles::<1>)])
        .layouts(&[ONLY_R, PAIR_RI, RU]),
    datacenter(Form::new(FMUL2, 0x04a))
        .fields(&[FTZ_OR_FMZ, ROUNDING])
        .operands(&[D.pair(), PAIR_A, PAIR_B])
        .layouts(&[RR, PAIR_IR, UR]),
    datacenter(Form::new(FFMA2, 0x049))
        .fields(&[FTZ_OR_FMZ, ROUNDING])
        .operands(&[D.pair(), PAIR_A, PAIR_B, PAIR_C.sized_by_operands(singles::<2>)])
        .layouts(&[RR, PAIR_IR, PAIR_RI, UR, RU]),
    blackwell(Form::new(FHADD, 0x021))
        .set(&[81])
        .fields(MIXED)
        .operands(&[D, MIXED_A, FLOAT_C])
        .layouts(&[ONLY_R, RU]),
    blackwell(Form::new(FHFMA, 0x023))
        .set(&[81])
        .fields(MIXED)
        .operands(&[D, MIXED_A, MIXED_B, FLOAT_C])
        .layouts(&[RR, UR, RU]),
    blackwell(NARROWING).set(&[77]).fields(&[
        field!(SATFINITE),
        RELU,
        field!(76..77, 85..87: 6 = E2M3, 7 = E3M2),
        FROM_F32,
        field!(PACK_AB_MERGE_C),
    ]),
    blackwell(NARROWING).operands(&[D, A, PACKED, C]).set(&[76, 77, 85]).fields(&[
        field!(SATFINITE),
        RELU,
        field!(E2M1),
        FROM_F32,
        field!(PACK_AB_MERGE_C),
    ]),
    blackwell(NARROWING).set(&[86, 87]).fields(&[
        SATFINITE,
        field!(E8),
        FROM_F32,
        field!(PACK_AB_MERGE_C),
        OUTWARD,
    ]),
    blackwell(PACK)
        .set(&[73, 83, 86, 87, 90])
        .fields(&[SATFINITE, field!(E8.FROM_BF16.UNPACK_B_MERGE_C), OUTWARD])
        .operands(&[D, PACKED, MERGED])
        .unused(A)
        .layouts(ANY_B),
    blackwell(WIDENING)
        .set(&[82])
        .fields(&[
            RELU,
            field!(F16),
            field!(73..75: 2 = FROM_E2M3, 3 = FROM_E3M2),
            field!(UNPACK_B),
        ])
        .operands(&[D, HALF_OF_B]),
    blackwell(WIDENING)
        .set(&[73, 82])
        .fields(&[RELU, field!(F16.FROM_E2M1.UNPACK_B)])
        .operands(&[D, BYTE_OF_B]),
    SCALING
        .fields(&[
            SATFINITE,
            RELU,
            field!(BF16),
            field!(73..75, 82..84:
                2 = FROM_E5M2, 3 = FROM_E4M3, 6 = FROM_E2M3, 7 = FROM_E3M2, 10 = FROM_S2_6),
            field!(UNPACK_B),
        ])
        .operands(&[D, HALF_OF_B, SCALES]),
    SCALING
        .set(&[73, 82])
        .fields(&[SATFINITE, RELU, field!(BF16.FROM_E2M1.UNPACK_B)])
        .operands(&[D, BYTE_OF_B, SCALES]),
    NARROWING_HALVES.set(&[83, 87]).fields(&[
        field!(SATFINITE),
        RELU,
        field!(76..77: 0 = E5M2, 1 = E4M3),
        field!(FROM_BF16.UNPACK_B_MERGE_C),
    ]),
    NARROWING_HALVES.set(&[85, 86]).fields(&[
        field!(SATFINITE),
        RELU,
        field!(76..77: 0 = E2M3, 1 = E3M2),
        FROM_HALVES,
        field!(UNPACK_B_MERGE_C),
    ]),
    NARROWING_HALVES.set(&[76, 85]).operands(&[D, PACKED, C]).fields(&[
        field!(SATFINITE),
        RELU,
        field!(E2M1),
        FROM_HALVES,
        field!(UNPACK_B_MERGE_C),
    ]),
    // The high half of `C` has the scales.
    blackwell(NARROWING)
        .set(&[76, 85, 87])
        .operands(&[D, A, PACKED, WHOLE_C])
        .layouts(&[RR, RI, UR, RU])
        .fields(&[field!(SATFINITE), RELU, field!(S2_6), FROM_F32, field!(PACK_AB_MERGE_C)]),
    blackwell(PACK)
        .set(&[73, 76, 83, 85, 87, 90])
        .fields(&[field!(SATFINITE), RELU, field!(S2_6.FROM_BF16.UNPACK_B_MERGE_C)])
        .operands(&[D, PACKED, WHOLE_C])
        .unused(A)
        .layouts(ANY_B_OR_C),
    blackwell(WIDENING)
        .set(&[73, 74, 76, 83])
        .fields(&[field!(BF16.FROM_E8.UNPACK_B)])
        .operands(&[D, HALF_OF_B]),
    blackwell(PACK)
        .set(&[76, 77, 78, 86, 89])
        .fields(&[field!(SATFINITE), RELU, field!(TF32), FROM_F32, field!(PACK_B), TOWARD_ZERO])
        .operands(&[D, PACKED])
        .unused(A)
        .unused(REGISTER_C)
        .layouts(ANY_B),
    // `C` has the random bits.
    datacenter(PACK)
        .fields(&[SATFINITE, RELU, TO_HALF, FROM_F32, field!(PACK_AB), STOCHASTIC])
        .operands(&[D, A, PACKED, WHOLE_C])
        .layouts(ANY_B_OR_C),
    datacenter(NARROWING).operands(&[D, A, PACKED, WHOLE_C]).layouts(ANY_B_OR_C).set(&[77]).fields(
        &[
            field!(SATFINITE),
            RELU,
            field!(76..77, 85..88: 3 = E2M1, 6 = E2M3, 7 = E3M2, 8 = E5M2, 9 = E4M3),
            FROM_F32,
            field!(PACK_AB_MERGE_C),
            STOCHASTIC,
        ],
    ),
    Form::new(MUFU, 0x108)
        .fields(&[field!(74..78: 2 = EX2), field!(72..74, 80..81: 3 = F16x2, 4 = BF16x2)])
        .operands(&[D, EXPONENTS])
        .layouts(ANY_B)
        .between(Sm103, Sm103),
    uniform_float(UFADD, 0x054, &[RR, RI])
        .fields(&[FTZ, ROUNDING, SAT])
        .operands(&[D, FLOAT_A, FLOAT_C]),
    uniform_float(UFMUL, 0x056, &[RR, IR])
        .fields(&[FTZ_OR_FMZ, SCALE, ROUNDING, SAT])
        .operands(&[D, FLOAT_A, FLOAT_B]),
    uniform_float(UFFMA, 0x055, &[RR, IR, RI])
        .fields(&[FTZ_OR_FMZ, ROUNDING, SAT])
        .operands(&[D, FLOAT_A, FLOAT_B, FLOAT_C]),
    uniform_float(UFMNMX, 0x050, &[RR, IR])
        .fields(&[FTZ, field!(81: NAN), field!(82: XORSIGN)])
        .operands(&[D, FLOAT_A, FLOAT_B, P_IN]),
    uniform_float(UFSEL, 0x051, &[RR, IR]).fields(&[FTZ]).operands(&[D, FLOAT_A, FLOAT_B, P_IN]),
    uniform_float(UFSET, 0x052, &[RR, IR])
        .fields(&[field!(BF), FLOAT_COMPARISON, FTZ, COMBINE])
        .operands(&[D, FLOAT_A, FLOAT_B, P_IN.or(Null)]),
    uniform_float(UFSETP, 0x053, &[RR, IR]).fields(&[FLOAT_COMPARISON, FTZ, COMBINE]).operands(&[
        P_OUT,
        SECOND_P_OUT.or(Null),
        FLOAT_A,
        FLOAT_B,
        P_IN.or(Null),
    ]),
    uniform_float(UIABS, 0x04d, &[RR, IR]).operands(&[D, SIGNED_B]),
    uniform_float(UI2FP, 0x05e, &[RR, IR])
        .fields(&[
            field!(75..78: 2 = F32).implied(),
            field!(74..75, 84..86: 4 = FROM_U32, 5 = FROM_S32),
            field!(78..80: 0, 3 = RZ),
        ])
        .operands(&[D, B.written(INTEGER)]),
    uniform_conversion(INTEGER_TO_FLOAT, UI2F, 0x05a)
        .only(without!(BF16 | F64 | FROM_U64 | FROM_S64))
        .layouts(&[RR]),
    uniform_conversion(INTEGER_TO_FLOAT, UI2F, 0x05a)
        .only(without!(BF16 | F64 | FROM_U64 | FROM_S64 | FROM_U8 | FROM_S8 | FROM_U16 | FROM_S16))
        .layouts(&[IR]),
    uniform_conversion(FLOAT_TO_INTEGER, UF2I, 0x05c)
        .only(without!(U64 | S64 | FROM_BF16 | FROM_F64)),
    uniform_conversion(FLOATS_TO_BYTES, UF2IP, 0x059),
    uniform_conversion(SATURATE, UI2I, 0x04e),
    uniform_conversion(ROUND, UFRND, 0x05d).only(without!(BF16 | F64)),
    uniform_conversion(FLOAT_TO_FLOAT, UF2F, 0x05b)
        .only(|modifiers| with!(FROM_F32)(modifiers) && with!(F16 | BF16)(modifiers)),
];
