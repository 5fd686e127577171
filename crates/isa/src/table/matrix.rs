//! The tensor cores, and the moves of their fragments.
//!
//! Where an instruction names the types of both factors, that of `B` is a `FROM_` modifier.

use strum::VariantArray;

use super::{
    memory::{ADDRESS, based, windowed},
    operands::*,
};
use crate::form::Choice;

// Products within a warp

/// The rows and the depth of a product. It always has eight columns.
fn shape(modifiers: Modifiers) -> (u32, u32) {
    let shape = modifiers.iter().find_map(|modifier| match modifier {
        Modifier::_8x8x4 => Some((8, 4)),
        Modifier::_8816 => Some((8, 16)),
        Modifier::_8832 => Some((8, 32)),
        Modifier::_88128 => Some((8, 128)),
        Modifier::_1684 | Modifier::_16x8x4 => Some((16, 4)),
        Modifier::_1688 | Modifier::_16x8x8 => Some((16, 8)),
        Modifier::_16816 | Modifier::_16x8x16 => Some((16, 16)),
        Modifier::_16832 => Some((16, 32)),
        Modifier::_16864 => Some((16, 64)),
        Modifier::_168128 => Some((16, 128)),
        Modifier::_168256 => Some((16, 256)),
        _ => None,
    });
    shape.unwrap_or_default()
}

fn is_double(modifiers: Modifiers) -> bool {
    with!(_8x8x4 | _16x8x4 | _16x8x8 | _16x8x16)(modifiers)
}

fn factor_bits(modifiers: Modifiers) -> u32 {
    match () {
        () if is_double(modifiers) => 64,
        () if with!(TF32)(modifiers) => 32,
        () if with!(U8 | S8 | E4M3 | E5M2 | E3M2 | E2M3 | E2M1)(modifiers) => 8,
        () if with!(U4 | S4)(modifiers) => 4,
        () if with!(POPC)(modifiers) => 1,
        () => 16,
    }
}

fn accumulator_bits(modifiers: Modifiers) -> u32 {
    match () {
        () if is_double(modifiers) => 64,
        () if with!(F16)(modifiers) => 16,
        () => 32,
    }
}

/// The registers that each lane needs for a warp to hold this many bits.
fn registers(bits: u32) -> u8 {
    (bits / (32 * 32)) as u8
}

fn a_count(modifiers: Modifiers) -> u8 {
    let (rows, depth) = shape(modifiers);
    registers(rows * depth * factor_bits(modifiers)) >> u8::from(with!(SP)(modifiers))
}

fn b_count(modifiers: Modifiers) -> u8 {
    registers(shape(modifiers).1 * 8 * factor_bits(modifiers))
}

fn accumulator_count(modifiers: Modifiers) -> u8 {
    registers(shape(modifiers).0 * 8 * accumulator_bits(modifiers))
}

pub const SUM: Slot = D.sized(accumulator_count);
pub const FACTOR_A: Slot = A.sized(a_count);
pub const FACTOR_B: Slot = REGISTER_B.reuse(1).sized(b_count);
pub const HALF_A: Slot = FACTOR_A.adjusts(&[negate(72)]);
pub const HALF_B: Slot = FACTOR_B.adjusts(&[negate(63)]);
pub const ROW_A: Slot = FACTOR_A.decorated(Decoration::Suffix(".ROW"));
pub const COLUMN_B: Slot = FACTOR_B.decorated(Decoration::Suffix(".COL"));
pub const ADDEND: Slot = REGISTER_C.sized(accumulator_count);
/// The addend counts only where this is true.
pub const USES_ADDEND: Slot =
    inverted_predicate(RegisterFile::UniformPredicate, 87).adjusts(&[not(90)]);
/// Which elements a sparse `A` holds, and which lanes say so.
pub const METADATA: Slot = Slot::source(general(40));
pub const SELECTOR: Slot = immediate(48..50);

const SPARSE: Field = field!(73..74: 1 = SP);
const HALF_SUM: Field = field!(76..77: 0 = F16, 1 = F32);
const HALF_FACTORS: Field = field!(82..84: 0, 1 = BF16, 2 = TF32);
const BYTE_A: Field = field!(76..77: 0 = U8, 1 = S8);
const BYTE_B: Field = field!(78..79: 0 = FROM_U8, 1 = FROM_S8);
const NIBBLE_A: Field = field!(76..77, 83..84: 2 = U4, 3 = S4);
const NIBBLE_B: Field = field!(78..79, 84..85: 2 = FROM_U4, 3 = FROM_S4);
pub const FP8_SUM: Field = field!(77..78: 0 = F16, 1 = F32);
const ADA_A: Field = field!(78..79: 0 = E4M3, 1 = E5M2);
const ADA_B: Field = field!(79..80: 0 = FROM_E4M3, 1 = FROM_E5M2);
const XOR_POPC: Field = field!(77..81: 8 = XOR.POPC);
const AND_POPC: Field = field!(77..81: 10 = AND.POPC);
/// `B` is stored by columns.
pub const BY_COLUMNS: u8 = 74;

/// Only halves are summed in halves.
fn suits_sum(modifiers: Modifiers) -> bool {
    without!(F16)(modifiers) || without!(BF16 | TF32)(modifiers)
}

fn suits_half_product(modifiers: Modifiers) -> bool {
    suits_sum(modifiers) && matches!(a_count(modifiers), 2 | 4)
}

pub const HALF_PRODUCT: Form = Form::new(HMMA, 0x23c)
    .fields(&[field!(75..76, 78..79: 0 = _1688, 1 = _16816, 2 = _1684), HALF_SUM, HALF_FACTORS])
    .operands(&[SUM, HALF_A, HALF_B, ADDEND, USES_ADDEND])
    .only(suits_half_product);
pub const SPARSE_HALF_PRODUCT: Form = Form::new(HMMA, 0x23c)
    .fields(&[
        SPARSE,
        field!(75..76, 78..79: 0 = _1688, 1 = _16816, 3 = _16832),
        HALF_SUM,
        HALF_FACTORS,
    ])
    .operands(&[SUM, HALF_A, HALF_B, ADDEND, USES_ADDEND, METADATA, SELECTOR])
    .only(suits_half_product);
pub const BYTE_PRODUCT: Form = Form::new(IMMA, 0x237)
    .set(&[BY_COLUMNS])
    .fields(&[
        field!(75..76, 85..87: 0 = _8816, 4 = _16816, 5 = _16832),
        BYTE_A,
        BYTE_B,
        field!(82: SAT),
    ])
    .operands(&[SUM, ROW_A, COLUMN_B, ADDEND, USES_ADDEND]);
pub const SPARSE_BYTE_PRODUCT: Form = Form::new(IMMA, 0x237)
    .set(&[BY_COLUMNS])
    .fields(&[
        field!(72..73: 1 = SP),
        field!(75..76, 85..87: 2 = _8832, 5 = _16832, 6 = _16864),
        BYTE_A,
        BYTE_B,
        field!(82: SAT),
    ])
    .operands(&[SUM, ROW_A, COLUMN_B, ADDEND, USES_ADDEND, METADATA, SELECTOR]);

/// The products that Hopper has given up.
const fn former(opcode: crate::Opcode, code: u16, fields: &'static [Field]) -> Form {
    let dense = const { &[SUM, ROW_A, COLUMN_B, ADDEND] };
    Form::new(opcode, code).set(&[BY_COLUMNS]).fields(fields).operands(dense).between(Sm80, Sm89)
}

const SPARSE_OPERANDS: &[Slot] = &[SUM, ROW_A, COLUMN_B, ADDEND, METADATA, SELECTOR];

// Products across a warpgroup

/// Every multiple of eight columns.
const FLOAT_WIDTHS: [u8; 32] = {
    let (mut widths, mut index) = ([0; 32], 0);
    while index < widths.len() {
        widths[index] = index as u8 + 1;
        index += 1;
    }
    widths
};
/// In eights of columns.
const INTEGER_WIDTHS: [u8; 18] = [1, 2, 3, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32];

/// The shapes that have the depth of `narrowest`, whose value is `first`.
const fn shapes<const N: usize>(
    narrowest: Modifier,
    widths: [u8; N],
    first: u8,
    step: u8,
) -> [Choice; N] {
    let (mut choices, mut index) = ([Choice::new(0, &[]); N], 0);
    while index < N {
        let shape = Modifier::VARIANTS[narrowest as usize + widths[index] as usize - 1];
        choices[index] = Choice::new(first + step * index as u8, &[shape]);
        index += 1;
    }
    choices
}

const fn shape_field(choices: &'static [Choice]) -> Field {
    Field::new(Bits::new(53..60), choices)
}

fn group_accumulator_count(modifiers: Modifiers) -> u8 {
    let columns = modifiers.iter().find_map(Modifier::warpgroup_shape).map_or(0, |shape| shape.0);
    registers(16 * columns * accumulator_bits(modifiers))
}

const GROUP_SUM: Slot = D.sized(group_accumulator_count);
const GROUP_ADDEND: Slot = REGISTER_C.sized(group_accumulator_count);

/// `A`, which is either four registers or described with `B`.
const GROUP_A: Slot = FIRST.run(4);
/// The descriptors of `A` and `B`: a pair each. With `A` in registers, the first pair is ignored.
const DESCRIPTORS: Slot = SECOND.run(4).decorated(Decoration::MatrixDescriptor);
const A_DESCRIBED: Layout = Layout::new(0x800, Place::Absent, uniform(24));
const A_IN_REGISTERS: Layout = Layout::new(0xc00, general(24), uniform(32));

const NEGATE_A: Switch = Switch::bit(Adjust::NEGATE_A, 72).when(with!(F16 | F32));
const NEGATE_B: Switch = Switch::bit(Adjust::NEGATE_B, 63).when(with!(F16 | F32));
const TRANSPOSE_A: Switch = Switch::bit(Adjust::TRANSPOSE_A, 61).when(has_half_factors);
const TRANSPOSE_B: Switch = Switch::bit(Adjust::TRANSPOSE_B, 62).when(has_half_factors);
const NEGATED_A: Slot = GROUP_A.adjusts(&[negate(72).when(with!(F16 | F32))]);
const BOTH_DESCRIBED: Slot = DESCRIPTORS.adjusts(&[NEGATE_A, NEGATE_B, TRANSPOSE_A, TRANSPOSE_B]);
const B_DESCRIBED: Slot = DESCRIPTORS.adjusts(&[NEGATE_B, TRANSPOSE_B]);

fn has_half_factors(modifiers: Modifiers) -> bool {
    without!(TF32 | E4M3 | E5M2 | U8 | S8 | POPC)(modifiers)
}

/// `gsb0` closes a group of products.
const COMMIT: Field = field!(84..87: 7, 0 = gsb0).keyword();
const GROUP_SUM_TYPE: Field = field!(75..76: 0 = F16, 1 = F32);
const HALF_TYPES: Field = field!(76..78: 0, 1 = BF16);
const TF32_TYPES: Field = field!(75..78: 5 = F32.TF32);
const FP8_A: Field = field!(76..77: 0 = E4M3, 1 = E5M2);
const FP8_B: Field = field!(77..78: 0 = FROM_E4M3, 1 = FROM_E5M2);
const GROUP_BYTE_B: Field = field!(82..83: 0 = FROM_U8, 1 = FROM_S8);
const GROUP_SAT: Field = field!(75: SAT);

const DEPTH_8: Field = shape_field(&shapes(Modifier::_64x8x8, FLOAT_WIDTHS, 32, 1));
const DEPTH_16: Field = shape_field(&shapes(Modifier::_64x8x16, FLOAT_WIDTHS, 0, 1));
const DEPTH_32: Field = shape_field(&shapes(Modifier::_64x8x32, FLOAT_WIDTHS, 64, 1));
const FP8_DEPTH_32: Field = shape_field(&shapes(Modifier::_64x8x32, FLOAT_WIDTHS, 0, 1));
const FP8_DEPTH_64: Field = shape_field(&shapes(Modifier::_64x8x64, FLOAT_WIDTHS, 32, 1));
const BYTE_DEPTH_32: Field = shape_field(&shapes(Modifier::_64x8x32, INTEGER_WIDTHS, 0, 3));
const BYTE_DEPTH_64: Field = shape_field(&shapes(Modifier::_64x8x64, INTEGER_WIDTHS, 1, 3));
const BIT_DEPTH_256: Field = shape_field(&shapes(Modifier::_64x8x256, INTEGER_WIDTHS, 0, 1));

const GROUP: Form = Form::new(HGMMA, 0x1f0).set(&[USES_UNIFORM]).only(suits_sum);
const HALVES: Form = GROUP.fields(&[DEPTH_16, GROUP_SUM_TYPE, HALF_TYPES, COMMIT]);
const SPARSE_HALVES: Form = GROUP.fields(&[SPARSE, DEPTH_32, GROUP_SUM_TYPE, HALF_TYPES, COMMIT]);
const TF32S: Form = GROUP.fields(&[DEPTH_8, TF32_TYPES, COMMIT]);
const SPARSE_TF32S: Form = GROUP.fields(&[SPARSE, DEPTH_16, TF32_TYPES, COMMIT]);
const FP8S: Form =
    GROUP.variant(QGMMA, 0x1f3).fields(&[FP8_DEPTH_32, GROUP_SUM_TYPE, FP8_A, FP8_B, COMMIT]);
const SPARSE_FP8S: Form =
    FP8S.fields(&[SPARSE, FP8_DEPTH_64, GROUP_SUM_TYPE, FP8_A, FP8_B, COMMIT]);
const BYTES: Form =
    GROUP.variant(IGMMA, 0x1f1).fields(&[BYTE_DEPTH_32, BYTE_A, GROUP_BYTE_B, GROUP_SAT, COMMIT]);
const SPARSE_BYTES: Form =
    BYTES.fields(&[SPARSE, BYTE_DEPTH_64, BYTE_A, GROUP_BYTE_B, GROUP_SAT, COMMIT]);
const BITS: Form = GROUP.variant(BGMMA, 0x1f2).fields(&[BIT_DEPTH_256, AND_POPC, COMMIT]);

const DESCRIBED: &[Slot] = &[GROUP_SUM, BOTH_DESCRIBED, GROUP_ADDEND, USES_ADDEND, KEYWORD];
const IN_REGISTERS: &[Slot] =
    &[GROUP_SUM, NEGATED_A, B_DESCRIBED, GROUP_ADDEND, USES_ADDEND, KEYWORD];

const fn described(form: Form, slots: &'static [Slot]) -> Form {
    form.operands(slots).layouts(&[A_DESCRIBED])
}

const fn in_registers(form: Form, slots: &'static [Slot]) -> Form {
    form.operands(slots).layouts(&[A_IN_REGISTERS])
}

/// Only halves have a selector.
const GROUP_SELECTOR: Slot = SELECTOR.when(without!(E4M3 | E5M2 | U8 | S8), Immediate(0));
const SPARSE_DESCRIBED: &[Slot] =
    &[GROUP_SUM, BOTH_DESCRIBED, GROUP_ADDEND, USES_ADDEND, METADATA, GROUP_SELECTOR, KEYWORD];
const SPARSE_IN_REGISTERS: &[Slot] = &[
    GROUP_SUM,
    NEGATED_A,
    B_DESCRIBED,
    GROUP_ADDEND,
    USES_ADDEND,
    METADATA,
    GROUP_SELECTOR,
    KEYWORD,
];

// Fragments

pub fn matrix_count(modifiers: Modifiers) -> u8 {
    if with!(_4)(modifiers) { 4 } else { 1 + u8::from(with!(_2)(modifiers)) }
}

pub const fn row_address(uniform: u8) -> [Layout; 2] {
    let plain = Place::Address(AddressFields { signs_lone_offset: true, ..based(1) });
    [Layout::single(0x800, plain), windowed(0x800, uniform)[1]]
}

const FRAGMENTS: &[Field] =
    &[field!(_16).implied(), field!(78..79: 0 = M88, 1 = MT88), field!(72..74: 0, 1 = _2, 2 = _4)];

pub const FORMS: &[Form] = &[
    // On Turing, a reuse flag for `A` is illegal.
    Form::new(HMMA, 0x23c)
        .fields(&[field!(_1688), HALF_SUM])
        .operands(&[SUM, HALF_A.uncached(), HALF_B, ADDEND])
        .between(Sm75, Sm75),
    HALF_PRODUCT,
    SPARSE_HALF_PRODUCT,
    BYTE_PRODUCT,
    SPARSE_BYTE_PRODUCT,
    Form::new(BMMA, 0x23d)
        .set(&[BY_COLUMNS])
        .fields(&[field!(75..77: 0 = _88128, 1 = _168128, 2 = _168256), AND_POPC])
        .operands(&[SUM, ROW_A, COLUMN_B, ADDEND, USES_ADDEND]),
    former(IMMA, 0x237, &[field!(85..86: 1 = _8832), NIBBLE_A, NIBBLE_B, field!(82: SAT)])
        .between(Sm75, Sm89),
    former(
        IMMA,
        0x237,
        &[field!(75..76, 85..87: 5 = _16832, 6 = _16864), NIBBLE_A, NIBBLE_B, field!(82: SAT)],
    ),
    former(
        IMMA,
        0x237,
        &[
            field!(72..73: 1 = SP),
            field!(75..76, 85..87: 6 = _16864, 7 = _168128),
            NIBBLE_A,
            NIBBLE_B,
            field!(82: SAT),
        ],
    )
    .operands(SPARSE_OPERANDS),
    former(BMMA, 0x23d, &[field!(_88128), XOR_POPC]).between(Sm75, Sm89),
    former(BMMA, 0x23d, &[field!(75..77: 1 = _168128, 2 = _168256), XOR_POPC]),
    former(QMMA, 0x27a, &[field!(75..77: 0 = _16816, 1 = _16832), FP8_SUM, ADA_A, ADA_B])
        .operands(&[SUM, ROW_A.adjusts(&[negate(72)]), COLUMN_B.adjusts(&[negate(63)]), ADDEND])
        .between(Sm89, Sm89),
    former(
        QMMA,
        0x27a,
        &[field!(80..81: 1 = SP), field!(75..77: 2 = _16864), FP8_SUM, ADA_A, ADA_B],
    )
    .operands(SPARSE_OPERANDS)
    .between(Sm89, Sm89),
    Form::new(DMMA, 0x23f)
        .fields(&[field!(76..78: 0 = _8x8x4, 1 = _16x8x4, 2 = _16x8x8, 3 = _16x8x16), ROUNDING])
        .operands(&[
            SUM,
            FLOAT_A.sized(a_count),
            FACTOR_B.adjusts(SIGN_AT_32),
            ADDEND.adjusts(SIGN_AT_64),
            USES_ADDEND,
        ]),
    described(HALVES, DESCRIBED),
    in_registers(HALVES, IN_REGISTERS),
    described(TF32S, DESCRIBED),
    in_registers(TF32S, IN_REGISTERS),
    described(FP8S, DESCRIBED),
    in_registers(FP8S, IN_REGISTERS),
    described(BYTES, DESCRIBED),
    in_registers(BYTES, IN_REGISTERS),
    described(BITS, DESCRIBED),
    in_registers(BITS, IN_REGISTERS),
    described(SPARSE_HALVES, SPARSE_DESCRIBED),
    in_registers(SPARSE_HALVES, SPARSE_IN_REGISTERS),
    described(SPARSE_TF32S, SPARSE_DESCRIBED),
    in_registers(SPARSE_TF32S, SPARSE_IN_REGISTERS),
    described(SPARSE_FP8S, SPARSE_DESCRIBED),
    in_registers(SPARSE_FP8S, SPARSE_IN_REGISTERS),
    described(SPARSE_BYTES, SPARSE_DESCRIBED),
    in_registers(SPARSE_BYTES, SPARSE_IN_REGISTERS),
    Form::new(WARPGROUP, 0x9c5).fields(&[field!(ARRIVE)]),
    // Waits until at most this many groups are pending.
    Form::new(WARPGROUP, 0x9c5)
        .set(&[47, 80])
        .fields(&[field!(DEPBAR), field!(LE).implied(), field!(gsb0).implied().keyword()])
        .operands(&[KEYWORD, immediate(72..75)]),
    Form::new(LDSM, 0x03b)
        .fields(FRAGMENTS)
        .operands(&[D.sized(matrix_count), ADDRESS])
        .layouts(&row_address(32)),
    Form::new(STSM, 0x044)
        .fields(FRAGMENTS)
        .operands(&[ADDRESS, REGISTER_B.sized(matrix_count)])
        .layouts(&row_address(64)),
    Form::new(MOVM, 0x23a).fields(&[field!(_16.MT88).implied()]).operands(&[D, A.uncached()]),
];
