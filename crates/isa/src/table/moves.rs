//! Moves, selections, predicate logic and special registers.

use super::operands::*;

const SELECT: Form = Form::new(SEL, 0x007).operands(&[D, A, B, P_IN]);

/// Its sources are the low word, the selector and the high word.
const PERMUTE: Form = Form::new(PRMT, 0x016).operands(&[D, A, B, C]);
const PERMUTE_MODE: Field =
    field!(72..75: 0, 1 = F4E, 2 = B4E, 3 = RC8, 4 = ECL, 5 = ECR, 6 = RC16);

/// Puts the predicates that the mask `B` picks into a byte of `A`.
const PACK_PREDICATES: Form = Form::new(P2R, 0x003)
    .fields(&[field!(76..78: 0, 1 = B1, 2 = B2, 3 = B3)])
    .operands(&[D, A.decorated(Decoration::AfterPredicates), B]);
const UNPACK_PREDICATES: Form = Form::new(R2P, 0x004).operands(&[
    A.decorated(Decoration::AfterPredicates).adjusts(&[
        Switch::value(Adjust::B1, 76..78, 1),
        Switch::value(Adjust::B2, 76..78, 2),
        Switch::value(Adjust::B3, 76..78, 3),
    ]),
    B.optional(Immediate(0xff)),
]);

/// Each result has its own lookup table.
const fn predicate_logic(a: Slot, b: Slot, c: Slot, table: Bits) -> [Slot; 7] {
    let first_table = Slot::source(Place::Immediate(Number::unsigned(table)));
    [P_OUT, SECOND_P_OUT.or(Null), a, b, c, first_table, immediate(16..24).or(Immediate(0))]
}

const LUT: &[Field] = &[field!(LUT).implied()];
const SPLIT_TABLE: Bits = Bits::new(64..67).then(72..77);
const TABLE: Bits = Bits::new(72..80);
const SIGN_A: Slot = A.decorated(Decoration::Suffix(".SIGN"));
const SIGN_B: Slot = B.decorated(Decoration::Suffix(".SIGN"));
const SIGN_C: Slot = C.decorated(Decoration::Suffix(".SIGN"));
const ONE_SIGN: Form =
    Form::new(PLOP3, 0x01d).fields(LUT).operands(&predicate_logic(P_IN, SIGN_B, THIRD_P_IN, TABLE));
const TWO_SIGNS: Form =
    Form::new(PLOP3, 0x01e).fields(LUT).operands(&predicate_logic(P_IN, SIGN_B, SIGN_C, TABLE));
const THREE_SIGNS: Form =
    Form::new(PLOP3, 0x01f).fields(LUT).operands(&predicate_logic(SIGN_A, SIGN_B, SIGN_C, TABLE));

const SPECIAL: Slot = Slot::source(Place::Special);
const BYTES_AHEAD: Slot = Slot::source(Place::Target(Number::signed(Bits::new(24..82))));
const RETURN_ADDRESS: &[Field] =
    &[field!(_32).implied(), field!(31..32: 0 = Rpc.LO, 1 = Rpc.HI).keyword()];

pub const FORMS: &[Form] = &[
    // The last source is a mask of the lanes of a quad.
    Form::new(MOV, 0x002)
        .operands(&[D, B, immediate(72..76).optional(Immediate(0xf))])
        .layouts(ANY_B),
    Form::new(UMOV, 0x082).uniform().operands(&[D, B]).layouts(&[IR, UR]),
    SELECT.layouts(ANY_B),
    SELECT.uniform_twin(USEL, 0x087, &[RR, IR]),
    PERMUTE.fields(&[PERMUTE_MODE]).layouts(ANY_B_OR_C),
    PERMUTE.uniform_twin(UPRMT, 0x096, &[RR, IR]),
    PACK_PREDICATES.layouts(ANY_B),
    PACK_PREDICATES.uniform_twin(UP2UR, 0x083, &[IR, UR]),
    UNPACK_PREDICATES.layouts(ANY_B),
    UNPACK_PREDICATES.uniform_twin(UR2UP, 0x084, &[IR, UR]),
    // The third source may be a uniform predicate.
    Form::new(PLOP3, 0x81c)
        .fields(LUT)
        .operands(&predicate_logic(P_IN, SECOND_P_IN, FIRST.adjusts(&[not(71)]), SPLIT_TABLE))
        .layouts(&[
            Layout::single(0, predicate(68)),
            Layout::single(0, register(RegisterFile::UniformPredicate, 68)).set(&[67]),
        ]),
    ONE_SIGN.layouts(&[RR, UR, CR]),
    TWO_SIGNS.layouts(&[RR, UR, CR]),
    THREE_SIGNS.layouts(&[RR, UR, CR]),
    Form::new(UPLOP3, 0x89c).uniform().fields(LUT).operands(&predicate_logic(
        P_IN,
        SECOND_P_IN,
        THIRD_P_IN,
        SPLIT_TABLE,
    )),
    ONE_SIGN.uniform_twin(UPLOP3, 0x09d, &[RR]),
    TWO_SIGNS.uniform_twin(UPLOP3, 0x09e, &[RR]),
    THREE_SIGNS.uniform_twin(UPLOP3, 0x09f, &[RR]),
    Form::new(R2UR, 0x2ca).operands(&[P_OUT.optional(Null), UNIFORM_D, A]),
    Form::new(R2UR, 0x2ca).fields(&[field!(84..85: 1 = OR)]).operands(&[P_OUT, UNIFORM_D, A]),
    Form::new(S2R, 0x919).operands(&[D, SPECIAL]),
    Form::new(S2UR, 0x9c3).uniform().operands(&[D, SPECIAL]),
    Form::new(CS2R, 0x805)
        .fields(&[field!(80..81: 0 = _32, 1)])
        .operands(&[D.sized(|modifiers| if with!(_32)(modifiers) { 1 } else { 2 }), SPECIAL]),
    Form::new(LEPC, 0x34e).operands(&[D.pair()]),
    Form::new(LEPC, 0x94e).operands(&[D.pair(), BYTES_AHEAD]),
    Form::new(ULEPC, 0x3ce).uniform().set(&[USES_UNIFORM]).operands(&[D.pair()]),
    Form::new(ULEPC, 0x9ce).uniform().set(&[USES_UNIFORM]).operands(&[D.pair(), BYTES_AHEAD]),
    Form::new(RPCMOV, 0x152).fields(RETURN_ADDRESS).operands(&[KEYWORD, B]).layouts(ANY_B),
    Form::new(RPCMOV, 0x353).fields(RETURN_ADDRESS).operands(&[D, KEYWORD]),
];
