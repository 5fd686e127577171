//! The forms of `mma` that a machine has no instruction for, made of those that it has.
//!
//! A sum does not depend on the order of its terms, so the elements of `A` and `B` may be dealt
//! out to two `mma`s in any way that treats both alike.

use warpsmith_isa::{Adjust, Modifier as M, Opcode};

use super::{
    Fragment,
    warp::{Mma, Sparsity},
};
use crate::{
    ir::{Binary, Build, Operand, Role, Sign, Type, WHOLE_WARP_BOUNDS},
    lower::{Lowering, Outcome, Refusal},
    ptx::{
        self,
        Type::{E4m3, F16, F32, S8, U8},
    },
};

impl Lowering<'_> {
    /// Two `mma`s of half the depth, from zero. `part` gives one half of a word of one factor.
    fn multiply_halves(
        &mut self,
        mma: Mma,
        [a, b, c]: [&[Operand]; 3],
        part: impl Fn(&mut Self, Operand, usize, bool) -> Operand,
    ) -> Outcome<Fragment> {
        let half = Mma { depth: mma.depth / 2, manner: None, ..mma };
        [false, true].into_iter().try_fold(vec![Operand::ZERO; c.len()], |sum, is_high| {
            let [a, b] = [(a, 0), (b, 1)].map(|(words, factor)| {
                Fragment::from_iter(words.iter().map(|&word| part(self, word, factor, is_high)))
            });
            self.multiply(half, [&a, &b, &sum])
        })
    }

    /// Eight rows, as the upper half of sixteen.
    pub(super) fn multiply_upper_rows(
        &mut self,
        mma: Mma,
        [a, b, c]: [&[Operand]; 3],
    ) -> Outcome<Fragment> {
        let a = Fragment::from_iter(a.iter().flat_map(|&word| [word, Operand::ZERO]));
        let mut sums =
            self.multiply(Mma { rows: 16, ..mma }, [&a, b, &[c, &[Operand::ZERO; 2]].concat()])?;
        sums.truncate(c.len());
        Ok(sums)
    }

    /// Sixteen rows of doubles, in steps of eight rows and a depth of four.
    pub(super) fn multiply_doubles_in_parts(
        &mut self,
        mma: Mma,
        [a, b, c]: [&[Operand]; 3],
    ) -> Outcome<Fragment> {
        let (part, mut sums) = (Mma { rows: 8, depth: 4, ..mma }, Fragment::new());
        for (band, sum) in c.chunks(4).enumerate() {
            let mut steps = a.chunks(2).skip(band).step_by(2).zip(b.chunks(2));
            sums.extend(
                steps.try_fold(sum.to_vec(), |sum, (a, b)| self.multiply(part, [a, b, &sum]))?,
            );
        }
        Ok(sums)
    }

    /// Bits become bytes: each product takes one bit of every byte.
    pub(super) fn count_common_bits(
        &mut self,
        mma: Mma,
        [a, b, c]: [&[Operand]; 3],
    ) -> Outcome<Fragment> {
        let bytes = Mma { depth: mma.depth / 8, factors: [U8; 2], ..mma };
        (0..u8::BITS.into()).try_fold(c.to_vec(), |sum, bit| {
            let [a, b] = [a, b].map(|words| {
                Fragment::from_iter(words.iter().map(|&word| self.masked(word, bit, 0x0101_0101)))
            });
            self.multiply(bytes, [&a, &b, &sum])
        })
    }

    /// Swaps the two elements of each group of a sparse `A` whose positions are not in order, and
    /// those positions.
    pub(super) fn order_sparse_elements(
        &mut self,
        ty: ptx::Type,
        a: &mut [Operand],
        sparsity: &mut Sparsity,
    ) {
        // A `tf32` takes two positions, which are always in order.
        if ty == ptx::Type::Tf32 {
            return;
        }
        const POSITIONS: u64 = 0x3333_3333;
        const GROUPS: u64 = 0x1111_1111;
        let [first, second] = [0, 2].map(|start| self.masked(sparsity.metadata, start, POSITIONS));
        // With four added, a difference has its third bit set unless it is negative.
        let raised = self.binary_with(Binary::Or, second, 4 * GROUPS);
        let differences = self.subtract(raised, first);
        let in_order = self.masked(differences, 2, GROUPS);
        let swapped = self.binary_with(Binary::Xor, in_order, GROUPS);
        let (changes, mask) = (
            self.binary(Binary::Xor, first, second),
            self.binary_with(Binary::Multiply, swapped, 3),
        );
        let changes = self.and(changes, mask);
        let changes = self.binary_with(Binary::Multiply, changes, 5);
        sparsity.metadata = self.binary(Binary::Xor, sparsity.metadata, changes);

        let lane = self.lane_number();
        let (quad, member) = (self.masked(lane, 0, 0x1c), self.masked(lane, 0, 3));
        let (is_half, count) = (ty.bits() == 16, a.len() as u64);
        for (word, index) in a.iter_mut().zip(0..) {
            // A word of halves is one group, and any other two. A lane describes one word of each
            // of its quad, or two of halves.
            let (describer, start) = match is_half {
                true => (
                    u64::from(sparsity.selector) * count / 2 + index / 2,
                    self.scaled_bits(member, 3, 2),
                ),
                false => {
                    (u64::from(sparsity.selector) * count + index, self.scaled_bits(member, 3, 3))
                }
            };
            let describer = self.binary_with(Binary::Or, quad, describer);
            let flags = self.fetch(swapped, describer);
            let flags = self.binary(Binary::ShiftRight(Sign::Unsigned), flags, start);
            // Exchanging the digits of the selector exchanges the bytes or the halves.
            let changes = if is_half {
                let flag = self.masked(flags, 16 * (index % 2), 1);
                self.binary_with(Binary::Multiply, flag, 0x2222)
            } else {
                let [low, high] = [(0, 0x11), (4, 0x1100)].map(|(start, digits)| {
                    let flag = self.masked(flags, start, 1);
                    self.binary_with(Binary::Multiply, flag, digits)
                });
                self.or(low, high)
            };
            let selector = self.binary_with(Binary::Xor, changes, 0x3210);
            *word = self.word(Opcode::PRMT, &[], &[*word, selector, Operand::ZERO]);
        }
    }

    /// Eight-bit floats become halves, which hold them exactly.
    pub(super) fn multiply_small_floats(
        &mut self,
        mma: Mma,
        [a, b, c]: [&[Operand]; 3],
    ) -> Outcome<Fragment> {
        if let Some(sparsity) = mma.sparsity {
            let a = self.spread_sparse_bytes(a, sparsity.metadata);
            let dense = Mma { depth: mma.depth / 2, sparsity: None, ..mma };
            let sum = self.multiply(dense, [&a[..4], &b[..2], c])?;
            return self.multiply(dense, [&a[4..], &b[2..], &sum]);
        }
        let widened = Mma { factors: [F16; 2], ..mma };
        let terms = self.multiply_halves(widened, [a, b, c], |this, word, factor, is_high| {
            let format = if mma.factors[factor] == E4m3 { M::FROM_E4M3 } else { M::FROM_E5M2 };
            let pair = if is_high { word.adjusted(Adjust::H1) } else { word };
            this.word(Opcode::F2FP, &[M::F16, format, M::UNPACK_B], &[pair])
        })?;
        let add = if mma.sum == F16 { Opcode::HADD2 } else { Opcode::FADD };
        Ok(terms.into_iter().zip(c).map(|(term, &old)| self.word(add, &[], &[term, old])).collect())
    }

    /// A sparse `A` of 16 by 64 bytes as two dense ones.
    fn spread_sparse_bytes(&mut self, a: &[Operand], metadata: Operand) -> Fragment {
        let lane = self.lane_number();
        let (quad, member) = (self.masked(lane, 0, 0x1c), self.masked(lane, 0, 3));
        let spread = |index: usize| {
            // A dense word is one group of four columns, and a stored word holds two groups.
            let stored = index % 2 + index / 4 * 2;
            let group = self.binary_with(Binary::Or, member, (index as u64 & 2) * 2);
            let holder = self.masked(group, 1, 3);
            let holder = self.or(quad, holder);
            let describer = self.binary_with(Binary::Or, quad, stored as u64);
            let (pairs, places) = (self.fetch(a[stored], holder), self.fetch(metadata, describer));
            let [pair_start, places_start] =
                [(1, 4), (7, 2)].map(|(mask, scale)| self.scaled_bits(group, mask, scale));
            let [pair, places] = [(pairs, pair_start), (places, places_start)]
                .map(|(word, start)| self.binary(Binary::ShiftRight(Sign::Unsigned), word, start));
            let [first, second] = [0, 1].map(|which| {
                let (byte, place) =
                    (self.masked(pair, 8 * which, 0xff), self.masked(places, 2 * which, 3));
                let distance = self.binary_with(Binary::ShiftLeft, place, 3);
                self.binary(Binary::ShiftLeft, byte, distance)
            });
            self.or(first, second)
        };
        (0..2 * a.len()).map(spread).collect()
    }

    /// Nibbles become the high halves of bytes, which keeps their signs and scales them by 16.
    pub(super) fn multiply_nibbles(
        &mut self,
        mma: Mma,
        fragments: [&[Operand]; 3],
    ) -> Outcome<Fragment> {
        let factors = mma.factors.map(|ty| if ty.is_signed() { S8 } else { U8 });
        let widened = Mma { factors, ..mma };
        let terms = self.multiply_halves(widened, fragments, |this, word, _, is_high| {
            let word = if is_high { word } else { this.binary_with(Binary::ShiftLeft, word, 4) };
            this.binary_with(Binary::And, word, 0xf0f0_f0f0)
        })?;
        let add = |(scaled, &old): (Operand, &Operand)| {
            let term = self.binary_with(Binary::ShiftRight(Sign::Signed), scaled, 8);
            let old = if mma.manner == Some(M::SAT) { self.make_room(old, term) } else { old };
            self.add(old, term)
        };
        Ok(terms.into_iter().zip(fragments[2]).map(add).collect())
    }

    /// The number nearest to `sum` that `term` can be added to without overflow.
    fn make_room(&mut self, sum: Operand, term: Operand) -> Operand {
        let (least, most) = (Binary::Minimum(Sign::Signed), Binary::Maximum(Sign::Signed));
        [(i32::MAX, most, least), (i32::MIN, least, most)].into_iter().fold(
            sum,
            |sum, (end, toward, within)| {
                let reach = self.binary(toward, term, Operand::ZERO);
                let bound = self.subtract(Operand::word(end as u32), reach);
                self.binary(within, sum, bound)
            },
        )
    }

    /// Two bits differ where one is set and the other is clear.
    pub(super) fn count_differences(
        &mut self,
        mma: Mma,
        [a, b, c]: [&[Operand]; 3],
    ) -> Outcome<Fragment> {
        if mma.manner != Some(M::XOR) {
            return Err(Refusal::Unsupported);
        }
        let [not_a, not_b] =
            [a, b].map(|words| Fragment::from_iter(words.iter().map(|&word| self.not(word))));
        let common = Mma { manner: None, ..mma };
        let sum = self.multiply(common, [a, &not_b, c])?;
        self.multiply(common, [&not_a, b, &sum])
    }

    /// `m8n8k4` on halves: four `mma`s side by side, each in lanes `4n..4n + 4` and those 16 on.
    pub(super) fn multiply_in_quad_pairs(
        &mut self,
        [a_by_rows, b_by_rows]: [bool; 2],
        [sum, addend]: [ptx::Type; 2],
        [a, b, c]: [&[Operand]; 3],
    ) -> Fragment {
        let lane = self.lane_number();
        let mut singles = Fragment::new();
        for index in 0..8 {
            // The row and the column of this element of the result.
            let upper = self.masked(lane, 2, 4);
            let (row_bits, row, column_bits, column) =
                if sum == F16 { (3, 0, 0, index) } else { (1, index & 2, 2, index & 5) };
            let [row, column] = [(row_bits, row), (column_bits, column)].map(|(mask, rest)| {
                let bits = self.binary_with(Binary::And, lane, mask);
                self.binary_with(Binary::Or, bits, rest)
            });
            let row = self.or(row, upper);
            let factors = [0, 1, 2, 3].map(|step| {
                [
                    self.fetch_factor(a, a_by_rows, row, step),
                    self.fetch_factor(b, !b_by_rows, column, step),
                ]
            });
            let old = match addend {
                F32 => c[index as usize],
                _ => {
                    let (holder, half) = (self.masked(row, 0, 3), self.masked(column, 0, 3));
                    self.fetch_half(&c[index as usize / 4 * 2..][..2], row, holder, half)
                }
            };
            // The sums are ordered as by ptxas. A pair starts from its first product, even a -0.
            let (run, start) =
                if sum == F16 { (2, Operand::ZERO.negated()) } else { (4, Operand::ZERO) };
            singles.push(factors.chunks(run).fold(old, |total, factors| {
                let dot = factors.iter().fold(start, |dot, &[left, right]| {
                    self.word(Opcode::FFMA, &[], &[left, right, dot])
                });
                self.word(Opcode::FADD, &[], &[total, dot])
            }));
        }
        if sum == F16 { self.narrow_singles(&singles) } else { singles }
    }

    pub(super) fn narrow_singles(&mut self, singles: &[Operand]) -> Fragment {
        let pack = |pair: &[Operand]| {
            self.word(Opcode::F2FP, &[M::F16, M::FROM_F32, M::PACK_AB], &[pair[1], pair[0]])
        };
        singles.chunks(2).map(pack).collect()
    }

    pub(super) fn widen_half(&mut self, half: Operand) -> Operand {
        self.word(Opcode::HADD2, &[M::F32], &[Operand::ZERO.negated(), half])
    }

    /// Element `step` of a row of `A` or a column of `B`. One lane holds the whole line, or else
    /// each of four holds one element of it.
    fn fetch_factor(
        &mut self,
        words: &[Operand],
        is_whole: bool,
        line: Operand,
        step: u32,
    ) -> Operand {
        let (within, step) = (self.masked(line, 0, 3), Operand::word(step));
        let (holder, half) = if is_whole { (within, step) } else { (step, within) };
        self.fetch_half(words, line, holder, half)
    }

    /// One of the four halves in two `words`, as a single, from a lane of the quad that has `line`.
    fn fetch_half(
        &mut self,
        words: &[Operand],
        line: Operand,
        holder: Operand,
        half: Operand,
    ) -> Operand {
        let lane = self.lane_number();
        let (pair, quad) = (self.masked(lane, 0, 0xc), self.scaled_bits(line, 4, 2));
        let first = self.or(pair, quad);
        let source = self.or(first, holder);
        let [low, high] = [words[0], words[1]].map(|word| self.fetch(word, source));
        // The selector of half `n` has the digits `2n + 1` and `2n`.
        let bytes = self.binary_with(Binary::Multiply, half, 0x22);
        let selector = self.binary_with(Binary::Add, bytes, 0x10);
        let picked = self.word(Opcode::PRMT, &[], &[low, selector, high]);
        self.widen_half(picked.adjusted(Adjust::H0_H0))
    }

    /// What `word` is in another lane.
    pub fn fetch(&mut self, word: Operand, lane: Operand) -> Operand {
        let whole_warp = Operand::word(u32::MAX).with_role(Role::Members);
        let operands = [word, lane, Operand::word(WHOLE_WARP_BOUNDS), whole_warp];
        self.value(super::aligned(Opcode::SHFL, [M::IDX]), Type::Word, &operands)
    }

    /// `word >> start & mask`
    pub fn masked(&mut self, word: Operand, start: u64, mask: u64) -> Operand {
        let shifted = self.binary_with(Binary::ShiftRight(Sign::Unsigned), word, start);
        self.binary_with(Binary::And, shifted, mask)
    }

    /// `(word & mask) << scale`
    pub(super) fn scaled_bits(&mut self, word: Operand, mask: u64, scale: u64) -> Operand {
        let bits = self.binary_with(Binary::And, word, mask);
        self.binary_with(Binary::ShiftLeft, bits, scale)
    }
}
