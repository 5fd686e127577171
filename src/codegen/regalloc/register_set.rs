//! Sets of the registers of one file.

use std::{
    array::from_fn,
    ops::{BitAnd, BitOr, BitOrAssign, Not},
};

/// Registers of one file, a bit each.
#[derive(Clone, Copy, Default)]
pub struct RegisterSet([u64; 4]);

impl RegisterSet {
    pub const CAPACITY: usize = 256;

    pub fn range(registers: std::ops::Range<u32>) -> Self {
        let ones = |count: u32| !u64::MAX.unbounded_shl(count);
        let below = |end: u32| Self([0, 64, 128, 192].map(|first| ones(end.saturating_sub(first))));
        below(registers.end) & !below(registers.start)
    }

    /// `step` is a power of two.
    pub fn multiples(step: u32) -> Self {
        // Entry `n` has a bit set at each multiple of 2^n.
        const WORDS: [u64; 7] = [!0, !0 / 3, !0 / 15, !0 / 255, !0 / 0xffff, 1 << 32 | 1, 1];
        Self([WORDS[step.ilog2().min(6) as usize]; 4])
    }

    pub fn insert(&mut self, register: u32) {
        self.0[register as usize / 64] |= 1 << (register % 64);
    }

    pub fn contains(self, register: u32) -> bool {
        self.0.get(register as usize / 64).is_some_and(|word| word >> (register % 64) & 1 != 0)
    }

    pub fn remove(&mut self, register: u32) {
        *self = *self & !Self::single(register);
    }

    pub fn single(register: u32) -> Self {
        Self([0, 1, 2, 3].map(|word| u64::from(register / 64 == word) << (register % 64)))
    }

    /// One more than the highest.
    pub fn end(self) -> u32 {
        let last = self.0.iter().rposition(|&word| word != 0);
        last.map_or(0, |index| 64 * (index as u32 + 1) - self.0[index].leading_zeros())
    }

    /// From the lowest up.
    pub fn iter(self) -> impl Iterator<Item = u32> {
        self.0.into_iter().zip([0, 64, 128, 192]).flat_map(|(word, first)| {
            let rests =
                std::iter::successors(Some(word), |&rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| first + rest.trailing_zeros())
        })
    }

    pub fn first(self) -> Option<u32> {
        self.iter().next()
    }

    /// Those at which `width` of them follow each other.
    pub fn starts_of(self, width: u32) -> Self {
        (1..width).fold(self, |starts, distance| starts & self.shifted_down(distance))
    }

    pub fn shifted_down(self, distance: u32) -> Self {
        if distance == 0 {
            return self;
        }
        let word = |index: usize| {
            u128::from(self.0.get(index + distance as usize / 64).copied().unwrap_or(0))
        };
        Self(from_fn(|index| ((word(index + 1) << 64 | word(index)) >> (distance % 64)) as u64))
    }
}

impl FromIterator<u8> for RegisterSet {
    fn from_iter<T: IntoIterator<Item = u8>>(registers: T) -> Self {
        registers.into_iter().fold(Self::default(), |set, one| set | Self::single(one.into()))
    }
}

impl BitAnd for RegisterSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(from_fn(|index| self.0[index] & other.0[index]))
    }
}

impl BitOr for RegisterSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(from_fn(|index| self.0[index] | other.0[index]))
    }
}

impl BitOrAssign for RegisterSet {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl Not for RegisterSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(|word| !word))
    }
}
