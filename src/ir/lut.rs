//! The lookup tables of `LOP3` and `PLOP3`.
//!
//! A table is its function applied to the truth tables of the three inputs, as in `A & !B`.

pub const A: u32 = 0xf0;
pub const B: u32 = 0xcc;
pub const C: u32 = 0xaa;
pub const INPUTS: [u8; 3] = [A as u8, B as u8, C as u8];
