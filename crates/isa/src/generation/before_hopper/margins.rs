//! The pairs that ptxas was never seen to place as close together as their neighbours suggest.
//!
//! Most likely something else held the reader back in every sample. But no machine before Hopper has
//! confirmed that, so the scheduler leaves as much as ptxas did. The hazard checker does not ask it.

use crate::{
    RegisterFile::{self, *},
    timing::{
        Class::{self, *},
        Read::{self, *},
    },
};

/// A column of the table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chip {
    Sm75,
    Sm80,
    Sm86,
    Sm89,
}

/// The least gap that was seen, where it is above the latency. Otherwise zero.
pub fn of(chip: Chip, file: RegisterFile, writer: Class, reader: Class, read: Read) -> u8 {
    let gaps = match (file, writer, reader, read) {
        (General, Double, MatrixDouble, _) => [0, 13, 13, 13],
        (General, Double, Constant | Texture, _) => [0, 0, 10, 10],
        (General, Double, Shared, _) => [0, 0, 10, 0],
        (General, Float, Double, _) => [9, 0, 9, 9],
        (General, Half, MatrixDouble, _) => [0, 9, 9, 9],
        (General, Half, Double, _) => [0, 0, 7, 7],
        (General, HalfCompare, MatrixDouble, _) => [0, 12, 13, 13],
        (General, HalfCompare, Double, _) => [0, 0, 8, 8],
        (General, HalfToFloat, Double, _) => [9, 0, 10, 10],
        (General, HalfToFloat, MatrixDouble, _) => [0, 9, 9, 9],
        (General, MatrixSmall, Transcendental | Constant | Texture, _) => [0, 15, 15, 15],
        (General, MatrixSmall, MatrixDouble, _) => [0, 19, 19, 19],
        (General, MatrixTiny, Transcendental | Constant | Shared | Texture, _) => [0, 13, 13, 13],
        (General, MultiplyHigh, MatrixDouble, _) => [0, 13, 13, 13],
        (General, MultiplyWide, Branch, _) => [9, 6, 6, 6],
        (General, MultiplyWide, BlockBarrier, _) => [12, 9, 9, 9],
        (General, MultiplyWide, ToUniform, _) => [12, 21, 22, 22],
        (General, PairMove, Double, _) => [12, 0, 11, 11],
        (General, PairMove, MultiplyWide, _) => [25, 19, 0, 19],
        (
            General,
            PairMove,
            HalfToFloat | Transcendental | Constant | Shared | Texture | Reduce,
            _,
        ) => [0, 7, 7, 7],
        (General, Vote, Transcendental, _) => [0, 9, 10, 10],
        (Uniform, UniformAlu, MultiplyWide, Data) => [8, 0, 0, 0],
        (Uniform, UniformAlu, HalfToFloat, Data) => [9, 9, 9, 9],
        (Uniform, UniformAlu, Double, Data) => [0, 9, 9, 9],
        (Uniform, UniformAlu, Global, Address) => [0, 0, 12, 0],
        (Uniform, UniformMove, UniformMove, Address) => [12, 12, 6, 6],
        (Uniform, UniformMove, Double, Data) => [0, 7, 15, 15],
        (Uniform, UniformMove, UniformMove, Data) => [0, 22, 0, 22],
        (Predicate, Alu, Fence, Guard) => [14, 15, 0, 15],
        (Predicate, Alu, Reduce, Guard) => [0, 0, 17, 17],
        (Predicate, Double, Multiply, Guard) => [17, 16, 0, 16],
        (Predicate, HalfCompare, RareAlu, Data) => [14, 7, 6, 6],
        (Predicate, MultiplyWide, Alu, Data) => [9, 0, 7, 7],
        (Predicate, RareAlu, Alu, Guard) => [13, 0, 0, 0],
        (Predicate, RareAlu, Float, Guard) => [20, 17, 17, 17],
        (Predicate, Vote, Multiply, Guard) => [0, 18, 18, 18],
        (Predicate, Vote, Global, Guard) => [0, 21, 21, 21],
        (Predicate, Vote, RareAlu, Data) => [0, 0, 23, 23],
        _ => return 0,
    };
    gaps[chip as usize]
}
