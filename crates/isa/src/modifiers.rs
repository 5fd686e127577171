//! A small set of modifiers.

use std::fmt;

use strum::{EnumCount, VariantArray};

use crate::Modifier;

/// A set of at most [`Modifiers::CAPACITY`] modifiers. The table knows their printed order.
///
/// The members' codes are packed in ascending order, so that equal sets have equal bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(C, packed(4))]
pub struct Modifiers(u128);

const CODE_BITS: u32 = (Modifier::COUNT + 1).next_power_of_two().ilog2();
const CODE_MASK: u128 = (1 << CODE_BITS) - 1;

/// Zero marks the end of the set.
const fn code(modifier: Modifier) -> u128 {
    modifier as u128 + 1
}

impl Modifiers {
    /// More than any instruction has that a compiler writes.
    pub const CAPACITY: usize = (u128::BITS / CODE_BITS) as usize;
    pub const NONE: Self = Self(0);

    pub const fn new(mut modifiers: &[Modifier]) -> Self {
        let mut set = Self::NONE;
        while let [first, rest @ ..] = modifiers {
            set = set.with(*first);
            modifiers = rest;
        }
        set
    }

    /// Splits the set into the members before `modifier`, their width, and the other members.
    const fn split(self, modifier: Modifier) -> (u128, u32, u128) {
        let (mut width, mut rest) = (0, self.0);
        while rest != 0 && rest & CODE_MASK < code(modifier) {
            width += CODE_BITS;
            rest >>= CODE_BITS;
        }
        (self.0 ^ (rest << width), width, rest)
    }

    pub const fn contains(self, modifier: Modifier) -> bool {
        self.split(modifier).2 & CODE_MASK == code(modifier)
    }

    /// # Panics
    /// If the set is full.
    #[must_use]
    pub const fn with(self, modifier: Modifier) -> Self {
        let (before, width, rest) = self.split(modifier);
        if rest & CODE_MASK == code(modifier) {
            return self;
        }
        assert!(self.len() < Self::CAPACITY, "too many modifiers");
        Self(before | (rest << CODE_BITS | code(modifier)) << width)
    }

    /// For modifiers that come from a file: `None` if the set cannot hold them.
    pub fn try_with(self, added: &[Modifier]) -> Option<Self> {
        let fits = self.len() + added.len() <= Self::CAPACITY;
        fits.then(|| added.iter().copied().fold(self, Self::with))
    }

    #[must_use]
    pub const fn without(self, modifier: Modifier) -> Self {
        let (before, width, rest) = self.split(modifier);
        if rest & CODE_MASK != code(modifier) {
            return self;
        }
        Self(before | rest >> CODE_BITS << width)
    }

    pub const fn len(self) -> usize {
        (u128::BITS - self.0.leading_zeros()).div_ceil(CODE_BITS) as usize
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The members, in the order of their declaration.
    pub fn iter(self) -> impl Iterator<Item = Modifier> + Clone {
        std::iter::successors(Some(self.0), |rest| Some(rest >> CODE_BITS))
            .take_while(|&rest| rest != 0)
            .map(|rest| Modifier::VARIANTS[(rest & CODE_MASK) as usize - 1])
    }
}

impl FromIterator<Modifier> for Modifiers {
    fn from_iter<I: IntoIterator<Item = Modifier>>(modifiers: I) -> Self {
        modifiers.into_iter().fold(Self::NONE, Self::with)
    }
}

impl fmt::Debug for Modifiers {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::Modifier::{E, U32, WIDE, X};
    use super::*;

    #[test]
    fn order_and_repetition_do_not_matter() {
        let set = Modifiers::new(&[X, U32, WIDE, X]);
        assert_eq!(set, Modifiers::new(&[WIDE, X, U32]));
        assert_eq!(set.iter().collect::<Vec<_>>(), [U32, X, WIDE]);
        assert!(set.contains(X) && !set.contains(E));
        assert_eq!(set.without(X).without(E), Modifiers::new(&[U32, WIDE]));
    }

    #[test]
    fn a_full_set_refuses_more() {
        let (first, rest) = Modifier::VARIANTS.split_at(Modifiers::CAPACITY);
        let full = Modifiers::NONE.try_with(first).unwrap();
        assert_eq!(full.iter().collect::<Vec<_>>(), first);
        assert_eq!(full.try_with(&rest[..1]), None);
    }
}
