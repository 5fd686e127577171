//! Runs of bits in an instruction word.

use std::ops::Range;

use crate::{Generation, generation::Syntax};

/// The word that has only the given bits set.
pub const fn bits_at(mut positions: &[u8]) -> u128 {
    let mut word = 0;
    while let [position, rest @ ..] = positions {
        word |= 1 << *position;
        positions = rest;
    }
    word
}

/// Where a number of at most 63 bits is stored: in one run of bits, or split over two.
#[derive(Clone, Copy, Debug)]
pub struct Bits {
    start: u8,
    width: u8,
    high_start: u8,
    high_width: u8,
}

impl Bits {
    pub const NONE: Self = Self::new(0..0);

    pub const fn new(range: Range<u8>) -> Self {
        Self { start: range.start, width: range.end - range.start, high_start: 0, high_width: 0 }
    }

    /// Continues the number in a second run.
    pub const fn then(self, range: Range<u8>) -> Self {
        Self { high_start: range.start, high_width: range.end - range.start, ..self }
    }

    pub const fn width(self) -> u8 {
        self.width + self.high_width
    }

    /// The word that has the low bits of `value` here, and zeros elsewhere.
    pub const fn place(self, value: u64) -> u128 {
        let low = (value & ones(self.width)) as u128;
        if self.high_width == 0 {
            return low << self.start;
        }
        let high = (value >> self.width & ones(self.high_width)) as u128;
        low << self.start | high << self.high_start
    }

    pub const fn mask(self) -> u128 {
        self.place(u64::MAX)
    }

    pub const fn get(self, word: u128) -> u64 {
        let low = (word >> self.start) as u64 & ones(self.width);
        let high = (word >> self.high_start) as u64 & ones(self.high_width);
        low | high << self.width
    }
}

const fn ones(width: u8) -> u64 {
    (1 << width) - 1
}

/// How an offset or an immediate is stored.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub bits: Bits,
    pub signed: bool,
    /// How many low bits must be zero, and are not stored.
    pub scale: u8,
    /// Where the machines before Hopper store it.
    pub older_bits: Bits,
}

impl Number {
    pub const fn unsigned(bits: Bits) -> Self {
        Self { bits, signed: false, scale: 0, older_bits: bits }
    }

    pub const fn signed(bits: Bits) -> Self {
        Self { bits, signed: true, scale: 0, older_bits: bits }
    }

    /// The same, counting four bytes at a time.
    pub const fn in_words(self) -> Self {
        Self { scale: 2, ..self }
    }

    pub const fn formerly(self, older_bits: Bits) -> Self {
        Self { older_bits, ..self }
    }

    pub fn on(self, generation: Generation) -> Self {
        if generation.writes(Syntax::UNSPLIT_TARGETS) {
            Self { bits: self.older_bits, ..self }
        } else {
            self
        }
    }

    pub fn holds(self, value: i64) -> bool {
        self.get(self.bits.place((value >> self.scale) as u64)) == value
    }

    pub fn get(self, word: u128) -> i64 {
        let raw = self.bits.get(word) as i64;
        let is_negative = self.signed && raw << 1 >> self.bits.width() != 0;
        (raw - (i64::from(is_negative) << self.bits.width())) << self.scale
    }
}

// What every instruction has.
pub const OPCODE: Bits = Bits::new(0..12);
pub const GUARD: Bits = Bits::new(12..15);
pub const GUARD_NOT: Bits = Bits::new(15..16);
pub const STALL: Bits = Bits::new(105..109);
pub const STAYS: Bits = Bits::new(109..110);
pub const WRITE_SCOREBOARD: Bits = Bits::new(110..113);
pub const READ_SCOREBOARD: Bits = Bits::new(113..116);
pub const WAIT_MASK: Bits = Bits::new(116..122);
pub const REUSE_MASK: Bits = Bits::new(122..126);
pub const NO_SCOREBOARD: u8 = 7;

// What every constant operand and every special register has.
pub const BANK: Bits = Bits::new(54..59);
pub const SPECIAL_REGISTER: Bits = Bits::new(72..80);
