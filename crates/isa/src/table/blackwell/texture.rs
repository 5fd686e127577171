//! Textures and surfaces, which no longer count from their handles.

use super::{
    super::{memory::EVICTION, operands::*, texture::*},
    blackwell,
};

/// It takes no bits, and keeps the operands where Hopper has them.
const NO_INDEX: Slot = immediate(0..0).optional(Immediate(0));
const OFFSETS: Field = field!(56: AOFFI);

/// The field of a second uniform register is always `URZ`.
const fn unit(opcode: crate::Opcode, code: u16) -> Form {
    blackwell(Form::new(opcode, code)).set(&[USES_UNIFORM]).unused(Slot::source(general(48)))
}

const FETCH: &[Slot] =
    &[FAULTED, HIGH, LOW, COORDINATES, PARAMETERS, TEXTURE_HANDLE, NO_INDEX, KEYWORD, MASK];

pub const FORMS: &[Form] = &[
    unit(TEX, 0xf60).operands(FETCH).fields(&[
        HALVES,
        field!(59..60, 87..90: 0, 1 = LZ, 2 = LB, 3 = LL),
        OFFSETS,
        DEPTH,
        EVICTION,
        field!(76: NDV),
        NODEP,
        SHAPE,
    ]),
    unit(TLD, 0xf66).operands(FETCH).fields(&[
        HALVES,
        field!(87..88: 0 = LZ, 1 = LL),
        OFFSETS,
        EVICTION,
        field!(77: MS),
        field!(76: CL),
        NODEP,
        FETCH_SHAPE,
    ]),
    unit(TLD4, 0xf63).operands(FETCH).fields(&[
        COMPONENT,
        HALVES,
        GATHER_OFFSETS,
        DEPTH,
        EVICTION,
        NODEP,
        GATHER_SHAPE,
    ]),
    unit(TXD, 0xf6c).fields(&[HALVES, OFFSETS, EVICTION, NODEP, GRADIENT_SHAPE]).operands(&[
        FAULTED,
        HIGH,
        LOW,
        COORDINATES.sized(gradient_coordinates),
        GRADIENTS,
        TEXTURE_HANDLE,
        NO_INDEX,
        KEYWORD,
        MASK,
    ]),
    blackwell(Form::new(TXQ, 0xf6f)).set(&[USES_UNIFORM]).fields(&[NODEP, QUERY]).operands(&[
        HIGH,
        LOW,
        A.uncached(),
        KEYWORD,
        TEXTURE_HANDLE,
        immediate(0..0).or(Immediate(0)),
        immediate(72..76),
    ]),
    unit(SULD, 0xf99).fields(RAW_LOAD_FIELDS).operands(&[
        FAULTED,
        D.sized(words),
        SURFACE_COORDINATES,
        HANDLE,
        NO_INDEX,
    ]),
    unit(SULD, 0xf97).fields(PIXEL_LOAD_FIELDS).operands(&[
        FAULTED,
        D.sized(channel_count),
        SURFACE_COORDINATES,
        HANDLE,
        NO_INDEX,
    ]),
    unit(SUST, 0xf9d).fields(RAW_STORE_FIELDS).operands(&[
        SURFACE_COORDINATES,
        DATA,
        HANDLE,
        NO_INDEX,
    ]),
    unit(SUST, 0xf9b).fields(PIXEL_STORE_FIELDS).operands(&[
        SURFACE_COORDINATES,
        DATA.sized(channel_count),
        HANDLE,
        NO_INDEX,
    ]),
    unit(SURED, 0xf9f).fields(RAW_REDUCTION_FIELDS).operands(&[
        SURFACE_COORDINATES,
        DATA,
        HANDLE,
        NO_INDEX,
    ]),
    unit(SUATOM, 0xf93).fields(RAW_ATOMIC_FIELDS).operands(&[
        FAULTED,
        D.sized(words),
        SURFACE_COORDINATES,
        DATA,
        HANDLE,
        NO_INDEX,
    ]),
];
