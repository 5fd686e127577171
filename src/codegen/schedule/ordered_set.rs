//! A set of small numbers that lists its members in order, however few they are.

use smallvec::{SmallVec, smallvec};

const BITS: usize = u64::BITS as usize;

#[derive(Clone)]
pub struct OrderedSet {
    words: SmallVec<[u64; 4]>,
    /// A bit for each word that is not empty.
    summary: SmallVec<[u64; 1]>,
}

impl OrderedSet {
    /// An empty set for the numbers below `end`.
    pub fn new(end: usize) -> Self {
        let count = end.div_ceil(BITS);
        Self { words: smallvec![0; count], summary: smallvec![0; count.div_ceil(BITS)] }
    }

    pub fn insert(&mut self, number: usize) {
        let word = number / BITS;
        self.words[word] |= 1 << (number % BITS);
        self.summary[word / BITS] |= 1 << (word % BITS);
    }

    pub fn remove(&mut self, number: usize) {
        let word = number / BITS;
        self.words[word] &= !(1 << (number % BITS));
        self.summary[word / BITS] &= !(u64::from(self.words[word] == 0) << (word % BITS));
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let (words, summary) = (&self.words[..], &self.summary[..]);
        let (mut groups_seen, mut group, mut word, mut rest) = (0, 0_u64, 0, 0_u64);
        std::iter::from_fn(move || {
            if rest == 0 {
                while group == 0 {
                    group = *summary.get(groups_seen)?;
                    groups_seen += 1;
                }
                word = (groups_seen - 1) * BITS + take_lowest(&mut group);
                rest = words[word];
            }
            Some(word * BITS + take_lowest(&mut rest))
        })
    }
}

fn take_lowest(bits: &mut u64) -> usize {
    let lowest = bits.trailing_zeros();
    *bits &= *bits - 1;
    lowest as usize
}

/// Numbers the nodes by falling priority, and equal ones in their order, for an [`OrderedSet`].
#[derive(Default)]
pub struct Ranking {
    pub nodes: Vec<u32>,
    pub ranks: Vec<u32>,
}

impl Ranking {
    pub fn new(priorities: impl Iterator<Item = u32>) -> Self {
        let key = |(priority, node): (u32, u32)| u64::from(!priority) << 32 | u64::from(node);
        let mut keys = Vec::from_iter(priorities.zip(0..).map(key));
        keys.sort_unstable();
        let (nodes, mut ranks) =
            (Vec::from_iter(keys.iter().map(|&key| key as u32)), vec![0; keys.len()]);
        nodes.iter().zip(0..).for_each(|(&node, rank)| ranks[node as usize] = rank);
        Self { nodes, ranks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_come_in_order_across_empty_words() {
        let mut set = OrderedSet::new(10_000);
        [9_999, 64, 3, 4_096, 63, 700].into_iter().for_each(|number| set.insert(number));
        [700, 3].into_iter().for_each(|number| set.remove(number));
        assert_eq!(Vec::from_iter(set.iter()), [63, 64, 4_096, 9_999]);
        assert_eq!(Ranking::new([1, 5, 1].into_iter()).nodes, [1, 0, 2]);
    }
}
