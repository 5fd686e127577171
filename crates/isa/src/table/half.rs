//! Arithmetic on pairs of halves and of bfloats.

use super::operands::*;

const PAIR: Notation = Notation::ByModifiers(|modifiers| {
    if with!(BF16_V2)(modifiers) { Notation::BF16Pair } else { Notation::F16Pair }
});

/// Negation, absolute value, and the choice of one half for both lanes.
const fn swizzled(negate_bit: u8, absolute_bit: u8, swizzle: u8) -> [Switch; 4] {
    [
        negate(negate_bit),
        absolute(absolute_bit),
        Switch::value(Adjust::H0_H0, swizzle..swizzle + 2, 2),
        Switch::value(Adjust::H1_H1, swizzle..swizzle + 2, 3),
    ]
}

const AT_32: &[Switch] = &swizzled(63, 62, 60);
const AT_64: &[Switch] = &swizzled(84, 83, 81);
const HALF_A: Slot = A.adjusts(&swizzled(72, 73, 74));
const HALF_B: Slot = B.adjusts_at(AT_32, AT_64).written(PAIR);
/// A fused product can also take the conjugate of a complex number, by a third bit of the swizzle.
const fn conjugable(negate_bit: u8, absolute_bit: u8, swizzle: u8) -> [Switch; 5] {
    let bits = Bits::new(swizzle..swizzle + 2).then(86..87);
    let [negated, absolute, low, high] = swizzled(negate_bit, absolute_bit, swizzle);
    let conjugate = Switch { adjust: Adjust::H0_NH1, bits, value: 4, ..low };
    [conjugate, negated, absolute, Switch { bits, ..low }, Switch { bits, ..high }]
}
const FACTOR_B: Slot = HALF_B.adjusts_at(&conjugable(63, 62, 60), &conjugable(84, 83, 81));
const HALF_C: Slot = C.adjusts_at(AT_32, AT_64).written(PAIR);
const WIDENED_A: &[Switch] =
    &[negate(72), Switch::value(Adjust::H0_H0, 74..76, 2), Switch::value(Adjust::H1_H1, 74..76, 3)];
const MMA_AT_64: &[Switch] = &[negate(84), absolute(83)];
const MMA_B: Slot = HALF_B.adjusts_at(SIGN_AT_32, MMA_AT_64);
const MMA_C: Slot = HALF_C.adjusts_at(SIGN_AT_32, MMA_AT_64);

const BFLOAT: Field = field!(85: BF16_V2);
const RELU: Field = field!(79..80: 1 = RELU);
const FLUSH_OR_OOB: Field = field!(76..77, 80..81: 0, 1 = FMZ, 2 = FTZ, 3 = OOB);
const COMPARED_TYPE: Field = field!(65: BF16_V2);
const HALF_COMBINE: Field = field!(69..71: 0 = AND, 1 = OR, 2 = XOR).implied();

const FUSED: Form = Form::new(HFMA2, 0x031).layouts(ANY_B_OR_C).only(suits_type);
/// Runs on the pipe of doubles, and takes no swizzles.
const FUSED_MMA: Form = FUSED.variant(HFMA2, 0x035);

/// Adds one half of each source, and gives a float.
const WIDENING: Form =
    Form::new(HADD2, 0x030).fields(&[field!(78..79: 1 = F32), FTZ, SAT]).layouts(ANY_C);
const WIDENED_C: Slot = HALF_C.written(Notation::F16);

/// Bfloats are neither flushed nor saturated.
fn suits_type(modifiers: Modifiers) -> bool {
    without!(BF16_V2)(modifiers) || without!(FTZ | FMZ | SAT)(modifiers)
}

const EXTREME: Form = Form::new(HMNMX2, 0x040)
    .fields(&[BFLOAT, FTZ, field!(81: NAN), field!(82: XORSIGN)])
    .operands(&[D, HALF_A, HALF_B, P_IN])
    .only(suits_type)
    .layouts(ANY_B);

pub const FORMS: &[Form] = &[
    Form::new(HADD2, 0x030)
        .fields(&[BFLOAT, FTZ, SAT])
        .operands(&[D, HALF_A, HALF_C])
        .only(suits_type)
        .layouts(ANY_C),
    WIDENING.operands(&[D, A.adjusts(WIDENED_A), WIDENED_C]).between(Sm75, Sm75),
    WIDENING.operands(&[D, A.uncached().adjusts(WIDENED_A), WIDENED_C]),
    Form::new(HADD2, 0x030)
        .fields(&[FTZ, SAT])
        .operands(&[D, A.adjusts(&[Switch::value(Adjust::SINGLE, 74..76, 1)]), HALF_C])
        .layouts(ANY_C)
        .between(Sm75, Sm75),
    Form::new(HADD2, 0x030)
        .fields(&[FTZ, SAT])
        .operands(&[D, HALF_A, C.adjusts(&[Switch::value(Adjust::SINGLE, 60..62, 1)])])
        .layouts(&[RC])
        .between(Sm75, Sm75),
    Form::new(HMUL2, 0x032)
        .fields(&[BFLOAT, FTZ_OR_FMZ, SAT])
        .operands(&[D, HALF_A, HALF_B])
        .only(suits_type)
        .layouts(ANY_B),
    FUSED.fields(&[BFLOAT, FLUSH_OR_OOB, SAT]).operands(&[D, HALF_A, FACTOR_B, HALF_C]),
    FUSED.fields(&[BFLOAT, FLUSH_OR_OOB, RELU]).operands(&[
        D,
        HALF_A,
        FACTOR_B,
        HALF_C,
        P_IN.optional(Null),
    ]),
    FUSED_MMA.fields(&[field!(MMA), BFLOAT, FTZ_OR_FMZ, SAT]).operands(&[D, FLOAT_A, MMA_B, MMA_C]),
    FUSED_MMA.fields(&[field!(MMA), BFLOAT, FTZ_OR_FMZ, RELU]).operands(&[
        D,
        FLOAT_A,
        MMA_B,
        MMA_C,
        P_IN.optional(Null),
    ]),
    // The predicate picks the minimum when it is true.
    EXTREME,
    EXTREME.variant(VHMNMX, 0x047).between(Sm100, Sm103).operands(&[
        D,
        HALF_A,
        HALF_B,
        C.adjusts(&[
            negate(84),
            absolute(83),
            Switch::value(Adjust::H0_H0, 76..78, 2),
            Switch::value(Adjust::H1_H1, 76..78, 3),
        ]),
        P_IN,
    ]),
    Form::new(HSET2, 0x033)
        .fields(&[COMPARED_TYPE, field!(71: BF), FLOAT_COMPARISON, FTZ, HALF_COMBINE])
        .operands(&[D, HALF_A, HALF_C, P_IN.or(Null)])
        .only(suits_type)
        .layouts(ANY_C),
    // A result for each half, the low one first.
    Form::new(HSETP2, 0x034)
        .fields(&[COMPARED_TYPE, FLOAT_COMPARISON, field!(71: H_AND), FTZ, HALF_COMBINE])
        .operands(&[P_OUT, SECOND_P_OUT.or(Null), HALF_A, HALF_C, P_IN.or(Null)])
        .only(suits_type)
        .layouts(ANY_C),
];
