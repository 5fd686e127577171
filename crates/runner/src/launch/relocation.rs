//! Moves the addresses that recorded buffers hold to where those buffers lie now, and back.
//!
//! An address is any aligned 64-bit word whose value lies in a recorded buffer or at its end. Data
//! has about one chance in 2^34 to be mistaken for one, for each gigabyte of buffers.

use super::{Buffer, argument::POINTER_SIZE};

/// The same stretch of memory in two address spaces.
#[derive(Clone, Copy)]
struct Move {
    from: u64,
    to: u64,
    size: u64,
}

/// For a launch that was not recorded, it changes nothing.
pub struct Relocation {
    /// Each is sorted by `from`.
    forward: Vec<Move>,
    backward: Vec<Move>,
}

impl Relocation {
    /// For `buffers` that lie at these `addresses` now.
    pub fn new(buffers: &[Buffer], addresses: &[u64]) -> Self {
        let moves = buffers.iter().zip(addresses).filter_map(|(buffer, &to)| {
            Some(Move { from: buffer.recorded_at?, to, size: buffer.size as u64 })
        });
        let mut forward = Vec::from_iter(moves);
        let mut backward =
            Vec::from_iter(forward.iter().map(|&it| Move { from: it.to, to: it.from, ..it }));
        forward.sort_by_key(|it| it.from);
        backward.sort_by_key(|it| it.from);
        Self { forward, backward }
    }

    /// What the buffer must hold before the launch.
    pub fn contents(&self, buffer: &Buffer) -> Vec<u8> {
        let mut contents = buffer.contents();
        if buffer.recorded_at.is_some() {
            for word in contents.as_chunks_mut::<POINTER_SIZE>().0 {
                *word = moved(&self.forward, *word).unwrap_or(*word);
            }
        }
        contents
    }

    /// What the buffer holds after the launch, in the terms of the recording.
    pub fn restore(&self, buffer: &Buffer, mut contents: Vec<u8>) -> Vec<u8> {
        if buffer.recorded_at.is_none() {
            return contents;
        }
        let word_at =
            |bytes: &[u8], index: usize| bytes.as_chunks::<POINTER_SIZE>().0.get(index).copied();
        for (index, word) in contents.as_chunks_mut::<POINTER_SIZE>().0.iter_mut().enumerate() {
            let Some(recorded) = moved(&self.backward, *word) else { continue };
            // A word that the recording has too is data that happens to look like an address here.
            let known = [&buffer.pattern[..], buffer.expected().unwrap_or_default()];
            if known.iter().all(|bytes| word_at(bytes, index) != Some(*word)) {
                *word = recorded;
            }
        }
        contents
    }
}

fn moved(moves: &[Move], word: [u8; POINTER_SIZE]) -> Option<[u8; POINTER_SIZE]> {
    let (address, last) = (u64::from_le_bytes(word), moves.last()?);
    if address < moves[0].from || address > last.from.saturating_add(last.size) {
        return None;
    }
    let Move { from, to, size } = moves[moves.partition_point(|it| it.from <= address) - 1];
    (address - from <= size).then(|| to.wrapping_add(address - from).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ElementType;

    fn words(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn addresses_follow_their_buffers_and_data_stays() {
        let recorded = words(&[0x1008, 0x1028, 0x1029, 0x9000, 7]);
        let buffer = Buffer {
            recorded_at: Some(0x1000),
            ..Buffer::input("a", ElementType::U64, recorded.clone())
        };
        let relocation = Relocation::new(std::slice::from_ref(&buffer), &[0x9000]);
        let placed = relocation.contents(&buffer);
        assert_eq!(placed, words(&[0x9008, 0x9028, 0x1029, 0x9000, 7]));
        assert_eq!(relocation.restore(&buffer, placed), recorded);
        let written = relocation.restore(&buffer, words(&[0, 0, 0, 0, 0x9010]));
        assert_eq!(written, words(&[0, 0, 0, 0, 0x1010]));
    }
}
