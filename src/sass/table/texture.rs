//! Textures and surfaces, named by a handle in uniform registers, or before Hopper in a general one.
//!
//! A texture instruction writes the components that its mask picks: the first two to its second
//! result, and the others to its first. Its shape is a modifier that is printed as an operand.

use super::atomic::{OPERATION, REDUCTION};
use super::memory::{EVICTION, LOAD_ORDER, SIZE, STORE_ORDER, based};
use super::older::{LOAD_STRENGTH, SCOPE, STRENGTH};
use super::operands::*;
use crate::sass::{Instruction, Opcode, Operand};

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
fn coordinate_count(modifiers: Modifiers) -> u8 {
    let is_array = with!(ARRAY_1D | ARRAY_2D | ARRAY_CUBE | _1D_ARRAY | _2D_ARRAY)(modifiers);
    axes(modifiers) + u8::from(is_array)
}

/// The handle, the level of detail, the offsets, the sample and the depth, as far as present.
fn parameter_count(modifiers: Modifiers) -> u8 {
    use Modifier::*;
    let words = |modifier| match modifier {
        BINDLESS | LB | LL | AOFFI | MS | DC => 1,
        PTP => 2,
        _ => 0,
    };
    modifiers.iter().map(words).sum()
}

/// The offsets share a word with the layer.
fn gradient_coordinates(modifiers: Modifiers) -> u8 {
    coordinate_count(modifiers).max(axes(modifiers) + u8::from(with!(AOFFI)(modifiers)))
}

const GRADIENTS: Slot = REGISTER_B.sized(|modifiers| 2 * axes(modifiers));
const FAULTED: Slot = P_OUT.optional(Null);
const LOW: Slot = D.sized_by_operands(low_words);
const HIGH: Slot =
    Slot::result(general(64)).sized_by_operands(|it| component_words(it) - low_words(it));
const COORDINATES: Slot = A.uncached().sized(coordinate_count).never_null();
const PARAMETERS: Slot = REGISTER_B.sized(parameter_count).optional(Null);
const HANDLE: Slot = Slot::source(uniform(40));
const TEXTURE_HANDLE: Slot = HANDLE.pair().never_null();
/// Which texture or surface, counting from the handle's.
const INDEX: Slot = immediate(46..54).or(Immediate(0));
const MASK: Slot = immediate(72..76).optional(Immediate(0xf));

const SHAPE: Field = field!(61..64:
    0 = _1D, 1 = _2D, 2 = _3D, 3 = CUBE, 4 = ARRAY_1D, 5 = ARRAY_2D, 7 = ARRAY_CUBE)
.keyword();
const FETCH_SHAPE: Field =
    field!(61..64: 0 = _1D, 1 = _2D, 2 = _3D, 4 = ARRAY_1D, 5 = ARRAY_2D).keyword();
const GATHER_SHAPE: Field =
    field!(61..64: 1 = _2D, 3 = CUBE, 5 = ARRAY_2D, 7 = ARRAY_CUBE).keyword();
const GRADIENT_SHAPE: Field =
    field!(61..64: 0 = _1D, 1 = _2D, 4 = ARRAY_1D, 5 = ARRAY_2D).keyword();
const LEVEL: Field = field!(87..90: 0, 1 = LZ, 2 = LB, 3 = LL);
const FETCH_LEVEL: Field = field!(87..90: 1 = LZ, 3 = LL);
const COMPONENT: Field = field!(87..89: 0 = R, 1 = G, 2 = B, 3 = A);
const GATHER_OFFSETS: Field = field!(76..78: 0, 1 = AOFFI, 2 = PTP);
const QUERY: Field = field!(62..64:
    0 = TEX_HEADER_DIMENSION, 1 = TEX_HEADER_TEXTURE_TYPE, 2 = TEX_HEADER_SAMPLER_POS)
.keyword();
const HALVES: Field = field!(79..81: 0, 1 = F16.RN, 2 = F16.RZ);
const OFFSETS: Field = field!(76: AOFFI);
const DEPTH: Field = field!(78: DC);
const NODEP: Field = field!(90: NODEP);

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

const SURFACE_COORDINATES: Slot = Slot::source(Place::Address(AddressFields {
    base: Some(AddressPart { field: RegisterField::new(RegisterFile::General, 24), count: None }),
    offset: Number::unsigned(Bits::NONE),
    ..based(1)
}))
.sized(coordinate_count)
.never_null();

const SURFACE_SHAPE: Field =
    field!(61..64: 0 = _1D, 1 = _1D_BUFFER, 2 = _1D_ARRAY, 3 = _2D, 4 = _2D_ARRAY, 5 = _3D);
/// Raw data, where `P` converts pixels.
const RAW: Field = field!(D);
const IN_BYTES: Field = field!(72: BA);
const OUT_OF_BOUNDS: Field = field!(59..61: 0 = IGN, 1, 2 = TRAP);
const CHANNELS: Field = field!(72..76: 1 = R, 3 = RG, 15);
const SURFACE_TYPE: Field =
    field!(73..76: 0, 1 = S32, 2 = U64, 3 = F32.FTZ.RN, 4 = F16x2.RN, 5 = S64, 6 = SD32, 7 = SD64);

fn channel_count(modifiers: Modifiers) -> u8 {
    if with!(R)(modifiers) { 1 } else { 4 - 2 * u8::from(with!(RG)(modifiers)) }
}

const SURFACE: Form = Form::new(SULD, 0).set(&[USES_UNIFORM]);
const DATA: Slot = REGISTER_B.sized(words);

// Before Hopper

const BINDLESS: Field = field!(59..60: 1 = BINDLESS);
const OLDER_TEXTURE: Form = Form::new(TEX, 0x361)
    .operands(&[FAULTED, HIGH, LOW, COORDINATES, PARAMETERS, KEYWORD, MASK])
    .between(Sm75, Sm89);
const fn older_surface(opcode: Opcode, code: u16, operands: &'static [Slot]) -> Form {
    Form::new(opcode, code).operands(operands).between(Sm80, Sm89)
}
/// nvdisasm does not print it.
const OWN_HANDLE: Field = field!(BINDLESS).keyword();
const OLDER_LOAD: Form =
    older_surface(SULD, 0x99a, &[FAULTED, D.sized(words), SURFACE_COORDINATES, REGISTER_C]);
const OLDER_STORE: Form = older_surface(SUST, 0x99e, &[SURFACE_COORDINATES, DATA, REGISTER_C]);
const OLDER_PIXEL_STORE: Form =
    older_surface(SUST, 0x99c, &[SURFACE_COORDINATES, DATA.sized(channel_count), REGISTER_C]);
const OLDER_REDUCTION: Form = OLDER_STORE.variant(SURED, 0x3a0);

pub const OLDER_FORMS: &[Form] = &[
    OLDER_TEXTURE.fields(&[
        BINDLESS,
        HALVES,
        LEVEL,
        OFFSETS,
        DEPTH,
        EVICTION,
        field!(77: NDV),
        NODEP,
        SHAPE,
    ]),
    OLDER_TEXTURE.variant(TLD, 0x367).fields(&[
        BINDLESS,
        HALVES,
        FETCH_LEVEL,
        OFFSETS,
        EVICTION,
        field!(78: MS),
        field!(77: CL),
        NODEP,
        FETCH_SHAPE,
    ]),
    OLDER_TEXTURE.variant(TLD4, 0x364).fields(&[
        COMPONENT,
        BINDLESS,
        HALVES,
        GATHER_OFFSETS,
        DEPTH,
        EVICTION,
        NODEP,
        GATHER_SHAPE,
    ]),
    // In these two, the handle starts the first source.
    OLDER_TEXTURE
        .variant(TXD, 0x36d)
        .fields(&[BINDLESS, HALVES, OFFSETS, EVICTION, NODEP, GRADIENT_SHAPE])
        .operands(&[
            FAULTED,
            HIGH,
            LOW,
            COORDINATES.sized(|modifiers| 1 + gradient_coordinates(modifiers)),
            GRADIENTS,
            KEYWORD,
            MASK,
        ]),
    OLDER_TEXTURE.variant(TXQ, 0x370).fields(&[BINDLESS, NODEP, QUERY]).operands(&[
        HIGH,
        LOW,
        A.uncached().pair(),
        KEYWORD,
        MASK,
    ]),
    OLDER_LOAD.fields(&[
        OWN_HANDLE,
        RAW,
        IN_BYTES,
        SURFACE_SHAPE,
        EVICTION,
        SIZE,
        LOAD_ORDER,
        OUT_OF_BOUNDS,
    ]),
    OLDER_STORE.fields(&[
        OWN_HANDLE,
        RAW,
        IN_BYTES,
        SURFACE_SHAPE,
        EVICTION,
        SIZE,
        STORE_ORDER,
        OUT_OF_BOUNDS,
    ]),
    OLDER_PIXEL_STORE.fields(&[
        OWN_HANDLE,
        field!(P),
        SURFACE_SHAPE,
        EVICTION,
        STORE_ORDER,
        CHANNELS,
        OUT_OF_BOUNDS,
    ]),
    OLDER_REDUCTION.fields(&[
        OWN_HANDLE,
        RAW,
        IN_BYTES,
        SURFACE_SHAPE,
        REDUCTION,
        EVICTION,
        SURFACE_TYPE,
        STORE_ORDER,
        OUT_OF_BOUNDS,
    ]),
    OLDER_LOAD.between(Sm75, Sm75).fields(&[
        OWN_HANDLE,
        RAW,
        IN_BYTES,
        SURFACE_SHAPE,
        EVICTION,
        SIZE,
        LOAD_STRENGTH,
        SCOPE,
        OUT_OF_BOUNDS,
    ]),
    OLDER_STORE.between(Sm75, Sm75).fields(&[
        OWN_HANDLE,
        RAW,
        IN_BYTES,
        SURFACE_SHAPE,
        EVICTION,
        SIZE,
        STRENGTH,
        SCOPE,
        OUT_OF_BOUNDS,
    ]),
    OLDER_PIXEL_STORE.between(Sm75, Sm75).fields(&[
        OWN_HANDLE,
        field!(P),
        SURFACE_SHAPE,
        EVICTION,
        STRENGTH,
        SCOPE,
        CHANNELS,
        OUT_OF_BOUNDS,
    ]),
    OLDER_REDUCTION.between(Sm75, Sm75).fields(&[
        OWN_HANDLE,
        RAW,
        IN_BYTES,
        SURFACE_SHAPE,
        REDUCTION,
        EVICTION,
        SURFACE_TYPE,
        STRENGTH,
        SCOPE,
        OUT_OF_BOUNDS,
    ]),
];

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
    SURFACE
        .variant(SULD, 0xf99)
        .fields(&[RAW, IN_BYTES, SURFACE_SHAPE, EVICTION, SIZE, LOAD_ORDER, OUT_OF_BOUNDS])
        .operands(&[FAULTED, D.sized(words), SURFACE_COORDINATES, HANDLE, INDEX]),
    SURFACE
        .variant(SULD, 0xf97)
        .fields(&[field!(P), SURFACE_SHAPE, EVICTION, LOAD_ORDER, CHANNELS, OUT_OF_BOUNDS])
        .operands(&[FAULTED, D.sized(channel_count), SURFACE_COORDINATES, HANDLE, INDEX]),
    SURFACE
        .variant(SUST, 0xf9d)
        .fields(&[RAW, IN_BYTES, SURFACE_SHAPE, EVICTION, SIZE, STORE_ORDER, OUT_OF_BOUNDS])
        .operands(&[SURFACE_COORDINATES, DATA, HANDLE, INDEX]),
    SURFACE
        .variant(SUST, 0xf9b)
        .fields(&[field!(P), SURFACE_SHAPE, EVICTION, STORE_ORDER, CHANNELS, OUT_OF_BOUNDS])
        .operands(&[SURFACE_COORDINATES, DATA.sized(channel_count), HANDLE, INDEX]),
    SURFACE
        .variant(SURED, 0xf9f)
        .fields(&[
            RAW,
            IN_BYTES,
            SURFACE_SHAPE,
            REDUCTION,
            EVICTION,
            SURFACE_TYPE,
            STORE_ORDER,
            OUT_OF_BOUNDS,
        ])
        .operands(&[SURFACE_COORDINATES, DATA, HANDLE, INDEX]),
    SURFACE
        .variant(SUATOM, 0xf93)
        .fields(&[
            RAW,
            IN_BYTES,
            SURFACE_SHAPE,
            OPERATION,
            EVICTION,
            SURFACE_TYPE,
            STORE_ORDER,
            OUT_OF_BOUNDS,
        ])
        .operands(&[FAULTED, D.sized(words), SURFACE_COORDINATES, DATA, HANDLE, INDEX]),
];
