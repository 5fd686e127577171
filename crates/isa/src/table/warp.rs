//! Exchanges between the lanes of a warp.

use super::operands::*;

const VOTE_MODE: &[Field] = &[field!(72..74: 0 = ALL, 1 = ANY, 2 = EQ)];
const UNIFORM_P_OUT: Slot = Slot::result(register(RegisterFile::UniformPredicate, 81));
const VALUE: Slot = A.uncached();

pub const FORMS: &[Form] = &[
    // Its sources are the value, the lane, and the clamp with the segment mask.
    Form::new(SHFL, 0x189)
        .fields(&[field!(58..60: 0 = IDX, 1 = UP, 2 = DOWN, 3 = BFLY)])
        .operands(&[P_OUT.or(Null), D, VALUE, FIRST, SECOND])
        .layouts(&[
            Layout::new(0xe00, unsigned(53..58), unsigned(40..53)),
            Layout::new(0x400, general(32), unsigned(40..53)),
            Layout::new(0x800, unsigned(53..58), general(64)),
            RR,
        ]),
    Form::new(VOTE, 0x806).fields(VOTE_MODE).operands(&[D.optional(Null), P_OUT.or(Null), P_IN]),
    Form::new(VOTEU, 0x886).fields(VOTE_MODE).operands(&[
        UNIFORM_D.optional(Null),
        UNIFORM_P_OUT.or(Null),
        P_IN,
    ]),
    Form::new(MATCH, 0x3a1)
        .fields(&[field!(79..80: 0 = ALL, 1 = ANY), field!(73: U64)])
        .operands(&[P_OUT.when(with!(ALL), Null), D, VALUE.sized(words)]),
    Form::new(REDUX, 0x3c4)
        .fields(&[field!(78..81: 0, 1 = OR, 2 = XOR, 3 = SUM, 4 = MIN, 5 = MAX), field!(73: S32)])
        .operands(&[UNIFORM_D, VALUE]),
    // Its results are the elected lane's number, and whether this is that lane.
    Form::new(ELECT, 0x82f).operands(&[P_OUT, UNIFORM_D.or(Null), P_IN.or(Null)]),
    Form::new(ELECT, 0x82f).set(&[USES_UNIFORM]).operands(&[
        P_OUT,
        UNIFORM_D.or(Null),
        Slot::source(uniform(24)).adjusts(&[not(72)]),
    ]),
];
