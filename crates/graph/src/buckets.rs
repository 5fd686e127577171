//! Entries that are gathered by dense keys, in one allocation.

#[derive(Default)]
pub struct Buckets<T> {
    /// Where each key's entries start. They end where the next key's start.
    starts: Vec<u32>,
    entries: Vec<T>,
}

impl<T: Copy> Buckets<T> {
    /// The keys are below `count`. The entries of one key keep their order.
    pub fn new(count: usize, pairs: &[(u32, T)]) -> Self {
        let mut starts = vec![0; count + 1];
        pairs.iter().for_each(|&(key, _)| starts[key as usize] += 1);
        (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
        let mut entries: Vec<T> = pairs.iter().map(|pair| pair.1).collect();
        for &(key, entry) in pairs.iter().rev() {
            starts[key as usize] -= 1;
            entries[starts[key as usize] as usize] = entry;
        }
        Self { starts, entries }
    }

    /// Nothing, for a key that is newer than the table.
    pub fn of(&self, key: usize) -> &[T] {
        match self.starts.get(key..key + 2) {
            Some(&[start, end]) => &self.entries[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn sort(&mut self)
    where
        T: Ord,
    {
        for bounds in self.starts.windows(2).filter(|bounds| bounds[1] - bounds[0] > 1) {
            self.entries[bounds[0] as usize..bounds[1] as usize].sort_unstable();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_entries_in_their_order() {
        let buckets = Buckets::new(3, &[(2, 'c'), (0, 'a'), (2, 'b')]);
        assert_eq!([0, 1, 2, 3].map(|key| buckets.of(key)), [&['a'][..], &[], &['c', 'b'], &[]]);
    }
}
