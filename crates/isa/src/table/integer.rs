//! Integer arithmetic and logic, and their twins on the uniform datapath.

use super::operands::*;

pub const UNSIGNED: Field = field!(73..74: 0 = U32, 1);
pub const EXTENDED: Field = field!(74: X);
const WRAP: Field = field!(75: W);

/// With a carry in, the bit that negates an operand complements it.
pub const fn minus(bit: u8) -> [Switch; 2] {
    [negate(bit).when(without!(X)), not(bit).when(with!(X))]
}

const MINUS_A: Slot = A.adjusts(&minus(72));
const MINUS_B: Slot = B.adjusts(&minus(63));

const ADDEND: Slot = C.adjusts_at(&minus(63), &minus(75)).written(Notation::SignedHex);
pub const CARRY_OUT: Slot = P_OUT.optional(Null);
const SECOND_CARRY_OUT: Slot = SECOND_P_OUT.optional(Null);
pub const CARRY_IN: Slot = P_IN.when(with!(X), False);
const SECOND_CARRY_IN: Slot = SECOND_P_IN.when(with!(X), False);

const fn add_operands(count: u8) -> [Slot; 8] {
    [
        D.run(count),
        CARRY_OUT,
        SECOND_CARRY_OUT,
        MINUS_A.run(count),
        MINUS_B.run(count).written(Notation::SignedHex),
        ADDEND.run(count).or(Null),
        CARRY_IN,
        SECOND_CARRY_IN,
    ]
}

const ADD: Form = Form::new(IADD3, 0x010).fields(&[EXTENDED]).operands(&add_operands(1));

const MULTIPLY: Form = Form::new(IMAD, 0x024)
    .fields(&[UNSIGNED, EXTENDED])
    .operands(&[D, A, SIGNED_B, ADDEND, CARRY_IN])
    .unused(P_OUT);
const MULTIPLY_WIDE: Form = Form::new(IMAD, 0x025)
    .fields(&[field!(WIDE), UNSIGNED, EXTENDED])
    .operands(&[D.pair(), CARRY_OUT, A, SIGNED_B, ADDEND.pair(), CARRY_IN]);
/// The high word of what `IMAD.WIDE` gives: its addend is a pair too.
pub const MULTIPLY_HIGH: Form = Form::new(IMAD, 0x027)
    .fields(&[field!(HI), UNSIGNED, EXTENDED])
    .operands(&[D, CARRY_OUT, A, SIGNED_B, ADDEND.pair(), CARRY_IN]);
const WIDE_LAYOUTS: &[Layout] = &[RR, IR, UR, RU, CR, RC];

/// `(high:a << shift) + b`, or the high word of that shift plus `b`.
const SHIFT_ADD: Form = Form::new(LEA, 0x011)
    .fields(&[field!(80: HI), EXTENDED, field!(73: SX32)])
    .operands(&[
        D,
        CARRY_OUT,
        MINUS_A,
        B.adjusts_at(&minus(63), &[]),
        C.when(|modifiers| with!(HI)(modifiers) && without!(SX32)(modifiers), Null),
        immediate(75..80),
        CARRY_IN,
    ])
    .only(|modifiers| with!(HI)(modifiers) || without!(SX32)(modifiers));

pub const COMPARE: Form = Form::new(ISETP, 0x00c)
    .fields(&[
        field!(76..79: 0 = F, 1 = LT, 2 = EQ, 3 = LE, 4 = GT, 5 = NE, 6 = GE, 7 = T),
        UNSIGNED,
        COMBINE,
        field!(72: EX),
    ])
    // The last source is the comparison of the low words.
    .operands(&[
        P_OUT,
        SECOND_P_OUT.or(Null),
        A,
        SIGNED_B,
        P_IN.or(Null),
        THIRD_P_IN.when(with!(EX), Null),
    ]);

const LOGIC: Form = Form::new(LOP3, 0x012)
    .fields(&[field!(LUT).implied(), field!(80: PAND)])
    .operands(&[P_OUT.optional(Null), D, A, B, C, immediate(72..80), P_IN.or(False)]);

/// Its sources are the low word, the distance and the high word.
const FUNNEL_SHIFT: Form = Form::new(SHF, 0x019)
    .fields(&[
        field!(76..77: 0 = L, 1 = R),
        WRAP,
        field!(73..75: 0 = S64, 1 = U64, 2 = S32, 3 = U32),
        field!(80: HI),
    ])
    .operands(&[D, A, B, C]);

const EXTEND: Form = Form::new(SGXT, 0x01a).fields(&[WRAP, UNSIGNED]).operands(&[D, A, B]);
const MASK: Form = Form::new(BMSK, 0x01b).fields(&[WRAP]).operands(&[D, A, B]);
const COUNTED: Slot = B.uncached().adjusts(&[not(63)]);
const FIND_LEADING: Form = Form::new(FLO, 0x100).fields(&[UNSIGNED, field!(74: SH)]).operands(&[
    D,
    P_OUT.optional(Null),
    COUNTED,
]);
const REVERSE: Form = Form::new(BREV, 0x101).operands(&[D, B.uncached()]);
const POPULATION: Form = Form::new(POPC, 0x109).operands(&[D, COUNTED]);

/// The predicate source picks the minimum when it is true.
const EXTREME: &[Field] = &[field!(72..74: 0 = U32, 1, 2 = U16x2, 3 = S16x2), field!(76: RELU)];
const DIFFERENCE: &[Slot] = &[D, P_OUT.optional(Null), A, B, C];
const DOT: Form =
    Form::new(IDP, 0x026).operands(&[D, A, B, C.adjusts(&[negate(75)])]).layouts(&[RR, UR, CR]);
const DOT_B_TYPE: Field = field!(74..75: 0 = FROM_U8, 1 = FROM_S8);

pub const FORMS: &[Form] = &[
    ADD.layouts(ANY_B),
    MULTIPLY.layouts(ANY_B_OR_C),
    MULTIPLY_WIDE.layouts(WIDE_LAYOUTS),
    MULTIPLY_HIGH.layouts(WIDE_LAYOUTS),
    SHIFT_ADD.layouts(&[RR, IR, UR, CR, RI]),
    COMPARE.layouts(ANY_B),
    LOGIC.layouts(ANY_B),
    FUNNEL_SHIFT.layouts(ANY_B_OR_C),
    EXTEND.layouts(ANY_B),
    MASK.layouts(ANY_B),
    FIND_LEADING.layouts(ANY_B),
    REVERSE.layouts(ANY_B),
    POPULATION.layouts(ANY_B),
    Form::new(IABS, 0x013).operands(&[D, SIGNED_B]).layouts(ANY_B),
    Form::new(IMNMX, 0x017).fields(&[UNSIGNED]).operands(&[D, A, SIGNED_B, P_IN]).layouts(ANY_B),
    Form::new(VIADD, 0x036)
        .fields(&[field!(73: _16x2)])
        .operands(&[D, A, B.adjusts(&[negate(63)])])
        .layouts(ANY_B),
    Form::new(VIMNMX, 0x048)
        .fields(EXTREME)
        .operands(&[D, A, SIGNED_B, P_IN])
        .unused(P_OUT)
        .unused(SECOND_P_OUT)
        .layouts(ANY_B),
    Form::new(VIMNMX, 0x048)
        .fields(EXTREME)
        .operands(&[D, P_OUT.never_null(), SECOND_P_OUT.never_null(), A, SIGNED_B, P_IN])
        .layouts(ANY_B),
    Form::new(VIMNMX3, 0x00f).fields(EXTREME).operands(&[D, A, B, C, P_IN]).layouts(ANY_B),
    Form::new(VIADDMNMX, 0x046)
        .fields(EXTREME)
        .operands(&[D, A, B.adjusts_at(&[negate(63)], &[negate(75)]), C, P_IN])
        .layouts(ANY_B_OR_C),
    Form::new(VABSDIFF, 0x014).fields(&[UNSIGNED]).operands(DIFFERENCE).layouts(ANY_B_OR_C),
    Form::new(VABSDIFF4, 0x015)
        .fields(&[field!(73..74: 0 = U8, 1), field!(75: ACC)])
        .operands(DIFFERENCE)
        .layouts(ANY_B_OR_C),
    DOT.fields(&[field!(_4A), field!(73..74: 0 = U8, 1 = S8), DOT_B_TYPE]),
    DOT.fields(&[
        field!(76..78: 1 = _2A.LO, 3 = _2A.HI),
        field!(73..74: 0 = U16, 1 = S16),
        DOT_B_TYPE,
    ]),
    ADD.uniform_twin(UIADD3, 0x090, &[RR, IR]),
    ADD.uniform_twin(UIADD3, 0x097, &[RR, IR])
        .fields(&[field!(_64), EXTENDED])
        .operands(&add_operands(2)),
    MULTIPLY.uniform_twin(UIMAD, 0x0a4, &[RR, IR, RI]),
    MULTIPLY_WIDE.uniform_twin(UIMAD, 0x0a5, &[RR, IR]),
    SHIFT_ADD.uniform_twin(ULEA, 0x091, &[RR, IR, RI]),
    COMPARE.uniform_twin(UISETP, 0x08c, &[RR, IR]),
    LOGIC.uniform_twin(ULOP3, 0x092, &[RR, IR]),
    FUNNEL_SHIFT.uniform_twin(USHF, 0x099, &[RR, IR, RI]),
    EXTEND.uniform_twin(USGXT, 0x09a, &[RR, IR]),
    MASK.uniform_twin(UBMSK, 0x09b, &[RR, IR]),
    FIND_LEADING.uniform_twin(UFLO, 0x0bd, &[RR, IR]),
    REVERSE.uniform_twin(UBREV, 0x0be, &[RR, IR]),
    POPULATION.uniform_twin(UPOPC, 0x0bf, &[RR, IR]),
];
