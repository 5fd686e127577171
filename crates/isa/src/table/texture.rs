//! Textures and surfaces, named by a handle in uniform registers.
//!
//! A texture instruction writes the components that its mask picks: the first two to its second
//! result, and the others to its first. Its shape is a modifier that is printed as an operand.

use super::{
    atomic::{OPERATION, REDUCTION},
    memory::{EVICTION, LOAD_ORDER, SIZE, STORE_ORDER, based},
    operands::*,
};
use crate::{Instruction, Operand};

// Textures

/// The registers that the picked components take. Halves are packed two to a register.
fn component_words(instruction: &Instruction) -> u8 {
    let components = match instruction.sources[..] {
        [.., Operand::Immediate(_), Operand::Immediate(mask)] => mask.count_ones() as u8,
        [.., Operand::Immediate(mask)] if with!(BINDLESS)(instruction.modifiers) => {
            mask.count_ones() as u8
        }
        _ => 4,
    };
    if with!(F16)(instruction.modifiers) { components.div_ceil(2) } else { components }
}

fn low_words(instruction: &Instruction) -> u8 {
    component_words(instruction).min(if with!(F16)(instruction.modifiers) { 1 } else { 2 })
}

fn axes(modifiers: Modifiers) -> u8 {
    match () {
        () if with!(_3D | CUBE | ARRAY_CUBE)(modifiers) => 3,
        () if with!(_2D | ARRAY_2D | _2D_ARRAY)(modifiers) => 2,
        () => 1,
    }
}

/// The coordinates, and the layer of an array.
pub fn coordinate_count(modifiers: Modifiers) -> u8 {
    let is_array = with!(ARRAY_1D | ARRAY_2D | ARRAY_CUBE | _1D_ARRAY | _2D_ARRAY)(modifiers);
    axes(modifiers) + u8::from(is_array)
}

/// The handle, the level of detail, the offsets, the sample and the depth, as far as present.
pub fn parameter_count(modifiers: Modifiers) -> u8 {
    use Modifier::*;
    let words = |modifier| match modifier {
        BINDLESS | LB | LL | AOFFI | MS | DC => 1,
        PTP => 2,
        _ => 0,
    };
    modifiers.iter().map(words).sum()
}

/// The offsets share a word with the layer.
pub fn gradient_coordinates(modifiers: Modifiers) -> u8 {
    coordinate_count(modifiers).max(axes(modifiers) + u8::from(with!(AOFFI)(modifiers)))
}

pub const GRADIENTS: Slot = REGISTER_B.sized(|modifiers| 2 * axes(modifiers));
pub const FAULTED: Slot = P_OUT.optional(Null);
pub const LOW: Slot = D.sized_by_operands(low_words);
pub const HIGH: Slot =
    Slot::result(general(64)).sized_by_operands(|it| component_words(it) - low_words(it));
pub const COORDINATES: Slot = A.uncached().sized(coordinate_count).never_null();
pub const PARAMETERS: Slot = REGISTER_B.sized(parameter_count).optional(Null);
pub const HANDLE: Slot = Slot::source(uniform(40));
pub const TEXTURE_HANDLE: Slot = HANDLE.pair().never_null();
/// Which texture or surface, counting from the handle's.
const INDEX: Slot = immediate(46..54).or(Immediate(0));
pub const MASK: Slot = immediate(72..76).optional(Immediate(0xf));

pub const SHAPE: Field = field!(61..64:
    0 = _1D, 1 = _2D, 2 = _3D, 3 = CUBE, 4 = ARRAY_1D, 5 = ARRAY_2D, 7 = ARRAY_CUBE)
.keyword();
pub const FETCH_SHAPE: Field =
    field!(61..64: 0 = _1D, 1 = _2D, 2 = _3D, 4 = ARRAY_1D, 5 = ARRAY_2D).keyword();
pub const GATHER_SHAPE: Field =
    field!(61..64: 1 = _2D, 3 = CUBE, 5 = ARRAY_2D, 7 = ARRAY_CUBE).keyword();
pub const GRADIENT_SHAPE: Field =
    field!(61..64: 0 = _1D, 1 = _2D, 4 = ARRAY_1D, 5 = ARRAY_2D).keyword();
pub const LEVEL: Field = field!(87..90: 0, 1 = LZ, 2 = LB, 3 = LL);
pub const FETCH_LEVEL: Field = field!(87..90: 1 = LZ, 3 = LL);
pub const COMPONENT: Field = field!(87..89: 0 = R, 1 = G, 2 = B, 3 = A);
pub const GATHER_OFFSETS: Field = field!(76..78: 0, 1 = AOFFI, 2 = PTP);
pub const QUERY: Field = field!(62..64:
    0 = TEX_HEADER_DIMENSION, 1 = TEX_HEADER_TEXTURE_TYPE, 2 = TEX_HEADER_SAMPLER_POS)
.keyword();
pub const HALVES: Field = field!(79..81: 0, 1 = F16.RN, 2 = F16.RZ);
pub const OFFSETS: Field = field!(76: AOFFI);
pub const DEPTH: Field = field!(78: DC);
pub const NODEP: Field = field!(90: NODEP);

const TEXTURE: Form = Form::new(TEX, 0xf60).set(&[USES_UNIFORM]).operands(&[
    FAULTED,
    HIGH,
    LOW,
    COORDINATES,
    PARAMETERS,
    TEXTURE_HANDLE,
    INDEX,
    KEYWORD,
    MASK,
]);

// Surfaces

pub const SURFACE_COORDINATES: Slot = Slot::source(Place::Address(AddressFields {
    base: Some(AddressPart { field: RegisterField::new(RegisterFile::General, 24), count: None }),
    offset: Number::unsigned(Bits::NONE),
    ..based(1)
}))
.sized(coordinate_count)
.never_null();

pub const SURFACE_SHAPE: Field =
    field!(61..64: 0 = _1D, 1 = _1D_BUFFER, 2 = _1D_ARRAY, 3 = _2D, 4 = _2D_ARRAY, 5 = _3D);
/// Raw data, where `P` converts pixels.
pub const RAW: Field = field!(D);
pub const IN_BYTES: Field = field!(72: BA);
pub const OUT_OF_BOUNDS: Field = field!(59..61: 0 = IGN, 1, 2 = TRAP);
pub const CHANNELS: Field = field!(72..76: 1 = R, 3 = RG, 15);
pub const SURFACE_TYPE: Field =
    field!(73..76: 0, 1 = S32, 2 = U64, 3 = F32.FTZ.RN, 4 = F16x2.RN, 5 = S64, 6 = SD32, 7 = SD64);

pub fn channel_count(modifiers: Modifiers) -> u8 {
    if with!(R)(modifiers) { 1 } else { 4 - 2 * u8::from(with!(RG)(modifiers)) }
}

// Blackwell has these too, with other operands.
pub const RAW_LOAD_FIELDS: &[Field] =
    &[RAW, IN_BYTES, SURFACE_SHAPE, EVICTION, SIZE, LOAD_ORDER, OUT_OF_BOUNDS];
pub const PIXEL_LOAD_FIELDS: &[Field] =
    &[field!(P), SURFACE_SHAPE, EVICTION, LOAD_ORDER, CHANNELS, OUT_OF_BOUNDS];
pub const RAW_STORE_FIELDS: &[Field] =
    &[RAW, IN_BYTES, SURFACE_SHAPE, EVICTION, SIZE, STORE_ORDER, OUT_OF_BOUNDS];
pub const PIXEL_STORE_FIELDS: &[Field] =
    &[field!(P), SURFACE_SHAPE, EVICTION, STORE_ORDER, CHANNELS, OUT_OF_BOUNDS];
pub const RAW_REDUCTION_FIELDS: &[Field] =
    &[RAW, IN_BYTES, SURFACE_SHAPE, REDUCTION, EVICTION, SURFACE_TYPE, STORE_ORDER, OUT_OF_BOUNDS];
pub const RAW_ATOMIC_FIELDS: &[Field] =
    &[RAW, IN_BYTES, SURFACE_SHAPE, OPERATION, EVICTION, SURFACE_TYPE, STORE_ORDER, OUT_OF_BOUNDS];

const SURFACE: Form = Form::new(SULD, 0).set(&[USES_UNIFORM]);
pub const DATA: Slot = REGISTER_B.sized(words);

pub const FORMS: &[Form] = &[
    TEXTURE.fields(&[HALVES, LEVEL, OFFSETS, DEPTH, EVICTION, field!(77: NDV), NODEP, SHAPE]),
    TEXTURE.variant(TLD, 0xf66).fields(&[
        HALVES,
        FETCH_LEVEL,
        OFFSETS,
        EVICTION,
        field!(78: MS),
        field!(77: CL),
        NODEP,
        FETCH_SHAPE,
    ]),
    TEXTURE.variant(TLD4, 0xf63).fields(&[
        COMPONENT,
        HALVES,
        GATHER_OFFSETS,
        DEPTH,
        EVICTION,
        NODEP,
        GATHER_SHAPE,
    ]),
    TEXTURE
        .variant(TXD, 0xf6c)
        .fields(&[HALVES, OFFSETS, EVICTION, NODEP, GRADIENT_SHAPE])
        .operands(&[
            FAULTED,
            HIGH,
            LOW,
            COORDINATES.sized(gradient_coordinates),
            GRADIENTS,
            TEXTURE_HANDLE,
            INDEX,
            KEYWORD,
            MASK,
        ]),
    TEXTURE.variant(TXQ, 0xf6f).fields(&[NODEP, QUERY]).operands(&[
        HIGH,
        LOW,
        A.uncached(),
        KEYWORD,
        TEXTURE_HANDLE,
        INDEX,
        immediate(72..76),
    ]),
    SURFACE.variant(SULD, 0xf99).fields(RAW_LOAD_FIELDS).operands(&[
        FAULTED,
        D.sized(words),
        SURFACE_COORDINATES,
        HANDLE,
        INDEX,
    ]),
    SURFACE.variant(SULD, 0xf97).fields(PIXEL_LOAD_FIELDS).operands(&[
        FAULTED,
        D.sized(channel_count),
        SURFACE_COORDINATES,
        HANDLE,
        INDEX,
    ]),
    SURFACE.variant(SUST, 0xf9d).fields(RAW_STORE_FIELDS).operands(&[
        SURFACE_COORDINATES,
        DATA,
        HANDLE,
        INDEX,
    ]),
    SURFACE.variant(SUST, 0xf9b).fields(PIXEL_STORE_FIELDS).operands(&[
        SURFACE_COORDINATES,
        DATA.sized(channel_count),
        HANDLE,
        INDEX,
    ]),
    SURFACE.variant(SURED, 0xf9f).fields(RAW_REDUCTION_FIELDS).operands(&[
        SURFACE_COORDINATES,
        DATA,
        HANDLE,
        INDEX,
    ]),
    SURFACE.variant(SUATOM, 0xf93).fields(RAW_ATOMIC_FIELDS).operands(&[
        FAULTED,
        D.sized(words),
        SURFACE_COORDINATES,
        DATA,
        HANDLE,
        INDEX,
    ]),
];
