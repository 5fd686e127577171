//! Where the fields of a tensor map lie in its 32 words.
//!
//! Sizes and steps are stored less one.

pub const BYTES: usize = 128;
pub const MAX_RANK: u32 = 5;
/// Strides are counted in units of 16 bytes.
pub const STRIDE_SHIFT: u32 = 4;

/// Some bits of one word.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub word: u32,
    pub shift: u32,
    pub width: u32,
}

impl Field {
    const fn new(word: u32, shift: u32, width: u32) -> Self {
        Self { word, shift, width }
    }

    pub const fn mask(self) -> u32 {
        u32::MAX >> (32 - self.width) << self.shift
    }
}

/// The low and the high word.
pub const ADDRESS: [Field; 2] = [Field::new(0, 0, 32), Field::new(1, 0, 32)];
pub const LAST_AXIS: Field = Field::new(2, 4, 3);
pub const ELEMENT: Field = Field::new(2, 7, 4);
pub const INTERLEAVE: Field = Field::new(2, 11, 2);
pub const SWIZZLE: Field = Field::new(2, 13, 2);
pub const FILLS_WITH_NAN: Field = Field::new(2, 15, 1);
pub const ROUNDS_TO_TF32: Field = Field::new(2, 16, 1);
pub const SWIZZLE_ATOMICITY: Field = Field::new(2, 19, 2);
pub const SWIZZLES_96: Field = Field::new(2, 22, 1);

/// The element types from this one on, as PTX numbers them, have four or six bits.
pub const FIRST_PACKED_TYPE: u64 = 13;

/// The low and the high part of the distance between elements along the axis after this one.
pub const fn stride(axis: u32) -> [Field; 2] {
    [Field::new(3 + axis, 0, 32), Field::new(7, 4 * axis, 4)]
}

pub const fn size(axis: u32) -> Field {
    Field::new(8 + axis, 0, 32)
}

/// How many elements a copy moves on by.
pub const fn step(axis: u32) -> Field {
    Field::new(13, 3 * axis, 3)
}

pub const fn box_size(axis: u32) -> Field {
    Field::new(13 + axis.div_ceil(4), 8 * ((axis + 3) % 4), 8)
}

/// What [`ELEMENT`] and [`ROUNDS_TO_TF32`] hold for an element type, as PTX numbers them.
pub fn element_code(number: u32) -> (u32, bool) {
    match number {
        0..=10 => (number, false),
        11 | 12 => (number - 4, true),
        _ => (number - 2, false),
    }
}
