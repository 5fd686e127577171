//! Arithmetic in single and double precision, and the special functions.

use super::operands::*;

const DOUBLE_D: Slot = D.pair();
const DOUBLE_A: Slot = FLOAT_A.pair();
const DOUBLE_B: Slot = FLOAT_B.pair().written(Notation::F64);
const DOUBLE_C: Slot = FLOAT_C.pair().written(Notation::F64);

pub const SCALE: Field = field!(84..87: 1 = D8, 2 = D4, 3 = D2, 4, 5 = M2, 6 = M4, 7 = M8);
const DOUBLE_COMPARISON: Field = field!(76..80:
    0 = MIN, 1 = LT, 2 = EQ, 3 = LE, 4 = GT, 5 = NE, 6 = GE, 7 = NUM,
    8 = NAN, 9 = LTU, 10 = EQU, 11 = LEU, 12 = GTU, 13 = NEU, 14 = GEU, 15 = MAX);
const FUNCTION: Field = field!(74..78:
    0 = COS, 1 = SIN, 2 = EX2, 3 = LG2, 4 = RCP, 5 = RSQ, 6 = RCP64H, 7 = RSQ64H, 8 = SQRT, 9 = TANH);

const FUNCTION_ARGUMENT: Slot = B
    .uncached()
    .adjusts(&[negate(63), absolute(62), Switch::bit(Adjust::H1, 60).when(with!(F16 | BF16))])
    .written(Notation::ByModifiers(|modifiers| match () {
        () if with!(F16)(modifiers) => Notation::F16,
        () if with!(BF16)(modifiers) => Notation::BF16,
        () if with!(RCP64H | RSQ64H)(modifiers) => Notation::F64,
        () => Notation::F32,
    }));

pub const FORMS: &[Form] = &[
    Form::new(FADD, 0x021)
        .fields(&[FTZ, ROUNDING, SAT])
        .operands(&[D, FLOAT_A, FLOAT_C])
        .layouts(ANY_C),
    Form::new(FMUL, 0x020)
        .fields(&[FTZ_OR_FMZ, SCALE, ROUNDING, SAT])
        .operands(&[D, FLOAT_A, FLOAT_B])
        .layouts(ANY_B),
    Form::new(FFMA, 0x023)
        .fields(&[FTZ_OR_FMZ, ROUNDING, SAT])
        .operands(&[D, FLOAT_A, FLOAT_B, FLOAT_C])
        .layouts(ANY_B_OR_C),
    // The predicate picks the minimum when it is true.
    Form::new(FMNMX, 0x009)
        .fields(&[FTZ, field!(81: NAN), field!(82: XORSIGN)])
        .operands(&[D, FLOAT_A, FLOAT_B, P_IN])
        .layouts(ANY_B),
    Form::new(FSEL, 0x008).fields(&[FTZ]).operands(&[D, FLOAT_A, FLOAT_B, P_IN]).layouts(ANY_B),
    Form::new(FSET, 0x00a)
        .fields(&[field!(BF), FLOAT_COMPARISON, FTZ, COMBINE])
        .operands(&[D, FLOAT_A, FLOAT_B, P_IN.or(Null)])
        .layouts(ANY_B),
    Form::new(FSETP, 0x00b)
        .fields(&[FLOAT_COMPARISON, FTZ, COMBINE])
        .operands(&[P_OUT, SECOND_P_OUT.or(Null), FLOAT_A, FLOAT_B, P_IN.or(Null)])
        .layouts(ANY_B),
    Form::new(FCHK, 0x102)
        .operands(&[P_OUT, FLOAT_A.uncached(), FLOAT_B.uncached()])
        .layouts(ANY_B),
    Form::new(MUFU, 0x108)
        .fields(&[FUNCTION, field!(72..74: 0, 1 = F16, 2 = BF16)])
        .operands(&[D, FUNCTION_ARGUMENT])
        .only(|modifiers| without!(RCP64H | RSQ64H)(modifiers) || modifiers.len() == 1)
        .layouts(ANY_B),
    Form::new(MUFU, 0x108)
        .fields(&[FUNCTION, field!(73..74: 1 = F16)])
        .operands(&[D, FUNCTION_ARGUMENT])
        .only(without!(RCP64H | RSQ64H))
        .layouts(ANY_B)
        .between(Sm75, Sm89),
    Form::new(DADD, 0x029)
        .fields(&[ROUNDING])
        .operands(&[DOUBLE_D, DOUBLE_A, DOUBLE_C])
        .layouts(&[RR, RI, RU, RC]),
    Form::new(DMUL, 0x028)
        .fields(&[ROUNDING])
        .operands(&[DOUBLE_D, DOUBLE_A, DOUBLE_B])
        .layouts(ANY_B),
    Form::new(DFMA, 0x02b)
        .fields(&[ROUNDING])
        .operands(&[DOUBLE_D, DOUBLE_A, DOUBLE_B, DOUBLE_C])
        .layouts(ANY_B_OR_C),
    Form::new(DSETP, 0x02a)
        .fields(&[DOUBLE_COMPARISON, COMBINE])
        .operands(&[P_OUT, SECOND_P_OUT.or(Null), DOUBLE_A, DOUBLE_C, P_IN.or(Null)])
        .layouts(ANY_C),
];
