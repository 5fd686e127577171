//! The products of narrow floats within a warp, and the moves of narrow fragments.

use super::{
    super::{matrix::*, memory::ADDRESS, operands::*},
    blackwell, consumer,
};

const NARROW_A: Field = field!(78..79, 82..84: 0 = E4M3, 1 = E5M2, 3 = E3M2, 4 = E2M3, 5 = E2M1);
const NARROW_B: Field = field!(79..80, 84..86:
    0 = FROM_E4M3, 1 = FROM_E5M2, 3 = FROM_E3M2, 4 = FROM_E2M3, 5 = FROM_E2M1);

// Only `B` goes through the reuse cache.
const LEFT: Slot = HALF_A.uncached();
const LEFT_BY_ROWS: Slot = ROW_A.uncached();

// A scaled product always has four registers of `A`, whatever its depth.
const SCALED_A: Slot = LEFT.run(4);
/// A sparse product has its metadata, and then this.
const SCALES_OF_A: Slot = METADATA;
const SCALES_OF_B: Slot = Slot::source(general(52));
/// Which byte and which lanes have the scales: three bits for `A`, and then four for `B`.
const SCALE_SELECTORS: Slot = Slot::source(Place::Register(RegisterField {
    rest: Some(73),
    ..RegisterField::new(RegisterFile::Uniform, 60)
}));
const SCALED: &[Slot] =
    &[SUM, SCALED_A, HALF_B.pair(), ADDEND, USES_ADDEND, SCALES_OF_A, SCALES_OF_B, SCALE_SELECTORS];
const SPARSE_SCALED: &[Slot] = &[
    SUM,
    SCALED_A,
    HALF_B.run(4),
    ADDEND,
    USES_ADDEND,
    SCALES_OF_A.pair(),
    SCALES_OF_B,
    SCALE_SELECTORS,
    SELECTOR,
];
/// The reuse flag of the scales of `B`, which is not in the control word.
const KEEPS_SCALES: Field = field!(51: SCALE_REUSE).after_slot(6);
const NIBBLES: Field = field!(F32.E2M1.FROM_E2M1);
const NIBBLE_SCALES: Field = field!(82..84: 2 = E8, 0 = E8._4X, 1 = UE4M3._4X);

const DENSE: &[Slot] = &[SUM, LEFT, HALF_B, ADDEND, USES_ADDEND];
const SPARSE: &[Slot] = &[SUM, LEFT, HALF_B, ADDEND, USES_ADDEND, METADATA, SELECTOR];

/// A matrix of sixteen rows takes two registers.
fn loaded_words(modifiers: Modifiers) -> u8 {
    matrix_count(modifiers) << u8::from(with!(MT1616)(modifiers))
}

const COUNT: Field = field!(72..74: 0, 1 = _2, 2 = _4);

pub const FORMS: &[Form] = &[
    consumer(HALF_PRODUCT).operands(DENSE),
    consumer(SPARSE_HALF_PRODUCT).operands(SPARSE),
    consumer(BYTE_PRODUCT)
        .operands(&[SUM, LEFT_BY_ROWS, COLUMN_B, ADDEND, USES_ADDEND])
        .only(without!(_8816)),
    consumer(SPARSE_BYTE_PRODUCT)
        .operands(&[SUM, LEFT_BY_ROWS, COLUMN_B, ADDEND, USES_ADDEND, METADATA, SELECTOR])
        .only(without!(_8832)),
    consumer(Form::new(QMMA, 0x27a))
        .set(&[BY_COLUMNS])
        .fields(&[field!(75..77: 0 = _16816, 1 = _16832), FP8_SUM, NARROW_A, NARROW_B])
        .operands(DENSE)
        .only(|modifiers| {
            with!(_16832)(modifiers)
                || with!(E4M3 | E5M2)(modifiers) && with!(FROM_E4M3 | FROM_E5M2)(modifiers)
        }),
    consumer(Form::new(QMMA, 0x27a))
        .set(&[BY_COLUMNS, 76, 80])
        .fields(&[field!(SP._16864), FP8_SUM, NARROW_A, NARROW_B])
        .operands(SPARSE),
    consumer(Form::new(QMMA, 0x47a))
        .fields(&[field!(SF._16832.F32), NARROW_A, NARROW_B, field!(E8), KEEPS_SCALES])
        .operands(SCALED),
    consumer(Form::new(QMMA, 0x47a))
        .set(&[80])
        .fields(&[field!(SF.SP._16864.F32), NARROW_A, NARROW_B, field!(E8), KEEPS_SCALES])
        .operands(SPARSE_SCALED),
    consumer(Form::new(OMMA, 0x47f))
        .fields(&[field!(SF._16864), NIBBLES, NIBBLE_SCALES, KEEPS_SCALES])
        .operands(SCALED),
    consumer(Form::new(OMMA, 0x47f))
        .set(&[80])
        .fields(&[field!(SF.SP._168128), NIBBLES, NIBBLE_SCALES, KEEPS_SCALES])
        .operands(SPARSE_SCALED),
    blackwell(Form::new(LDSM, 0x03b))
        .fields(&[
            field!(75..78: 5 = U4x16P64TO8, 6 = U6x16P32TO8, 7 = _8),
            field!(78..81: 2 = M816, 4 = MT1616),
            COUNT,
        ])
        .operands(&[D.sized(loaded_words), ADDRESS])
        .only(|modifiers| {
            loaded_words(modifiers) <= 4 && (with!(MT1616)(modifiers) || without!(_8)(modifiers))
        })
        .layouts(&row_address(32)),
    blackwell(Form::new(STSM, 0x044))
        .set(&[75, 79])
        .fields(&[field!(_8.MT168), COUNT])
        .operands(&[ADDRESS, REGISTER_B.sized(matrix_count)])
        .layouts(&row_address(64)),
    // Widens the nibbles of a fragment to bytes.
    blackwell(Form::new(MOVM, 0x23a))
        .set(&[75, 78])
        .fields(&[field!(U4TO8.M832)])
        .operands(&[D.pair(), A.uncached()]),
];
