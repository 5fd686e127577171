//! Finds the memory that a launch can reach: its variables, the allocations that its arguments point
//! into, and those that any of these point into.

use std::ops::Range;

use warpsmith_hook::{Message, Request};

use super::{Obstacle, Pending};
use crate::{Argument, Buffer, ElementType, Pointer, Role};

/// No allocation lies lower, so a word with an empty high half is never an address.
const LOWEST_ADDRESS: u64 = 1 << 32;
/// Allocations start at multiples of this, so one address in each such stretch finds them all.
const ALLOCATION_ALIGNMENT: u64 = 256;

struct Region {
    source: Source,
    size: u64,
    /// Where each allocation after its first starts. The driver copies from one at a time.
    seams: Vec<u64>,
    /// Before the launch.
    contents: Vec<u8>,
}

#[derive(PartialEq)]
enum Source {
    Allocation(u64),
    Variable(u64, String),
    /// The words of a request for its texels.
    Array([u64; 4]),
}

pub struct Memory {
    regions: Vec<Region>,
    /// The process's mappings, in order. The GPU's addresses are reserved among them.
    mappings: Vec<Range<u64>>,
    /// The bytes that may still be added.
    room: u64,
}

/// The aligned words of some bytes, each of which may be an address.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

impl Region {
    fn range(&self) -> Option<Range<u64>> {
        match self.source {
            Source::Allocation(start) | Source::Variable(start, _) => {
                Some(start..start + self.size)
            }
            Source::Array(_) => None,
        }
    }

    fn read(&self, pending: &mut Pending) -> Result<Vec<u8>, Obstacle> {
        let start = match self.source {
            Source::Allocation(start) | Source::Variable(start, _) => start,
            Source::Array(words) => return Ok(pending.ask(Request::Texels, &words)?.bytes),
        };
        let bounds = [&[start], &self.seams[..], &[start + self.size]].concat();
        let mut read = |ends: &[u64]| pending.ask(Request::Memory, &[ends[0], ends[1] - ends[0]]);
        let mut bytes = read(&bounds)?.bytes;
        for ends in bounds[1..].windows(2) {
            bytes.append(&mut read(ends)?.bytes);
        }
        Ok(bytes)
    }
}

impl Memory {
    pub fn new(pending: &mut Pending, max_bytes: u64) -> Result<Self, Obstacle> {
        let text = pending.ask(Request::Mappings, &[])?.bytes;
        let range = |line: &str| {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
        };
        let mappings = String::from_utf8_lossy(&text).lines().filter_map(range).collect();
        Ok(Self { regions: Vec::new(), mappings, room: max_bytes })
    }

    fn add(&mut self, pending: &mut Pending, source: Source, size: u64) -> Result<(), Obstacle> {
        self.room = self.room.checked_sub(size).ok_or(Obstacle::TooLarge)?;
        let region = Region { source, size, seams: Vec::new(), contents: Vec::new() };
        self.regions.push(Region { contents: region.read(pending)?, ..region });
        Ok(())
    }

    pub fn add_variables(
        &mut self,
        pending: &mut Pending,
        names: &[String],
    ) -> Result<(), Obstacle> {
        for name in names {
            let request = Message {
                kind: Request::Variable as u32,
                words: Vec::new(),
                bytes: name.clone().into(),
            };
            // The program's assembler may have left out one whose uses it could all fold.
            if let Ok(&[start, size]) = pending.exchange(request).as_ref().map(|it| &it.words[..])
                && size > 0
            {
                self.add(pending, Source::Variable(start, name.clone()), size)?;
            }
        }
        Ok(())
    }

    /// Gives the index of the buffer that has the array's texels.
    pub fn add_array(
        &mut self,
        pending: &mut Pending,
        array: u64,
        [row, rows, planes]: [u64; 3],
    ) -> Result<usize, Obstacle> {
        let source = Source::Array([array, row, rows, planes]);
        match self.regions.iter().position(|region| region.source == source) {
            Some(index) => Ok(index),
            None => self.add(pending, source, row * rows * planes).map(|()| self.regions.len() - 1),
        }
    }

    /// Adds the allocations that `roots` point into, and then whatever memory points into.
    pub fn add_reachable(
        &mut self,
        pending: &mut Pending,
        roots: Vec<u64>,
    ) -> Result<(), Obstacle> {
        for [start, size] in self.new_allocations(pending, roots.into_iter())? {
            self.add(pending, Source::Allocation(start), size)?;
        }
        let mut next = 0;
        while let Some(region) = self.regions.get(next) {
            for [start, size] in self.new_allocations(pending, words(&region.contents))? {
                // A pool's free memory has stale addresses, so these are taken only if they fit.
                if size <= self.room {
                    self.add(pending, Source::Allocation(start), size)?;
                }
            }
            next += 1;
        }
        self.join_neighbours();
        Ok(())
    }

    /// The start and the size of each allocation that has one of the `words`, and is not known yet.
    fn new_allocations(
        &self,
        pending: &mut Pending,
        words: impl Iterator<Item = u64>,
    ) -> Result<Vec<[u64; 2]>, Obstacle> {
        let contains = |ranges: &[Range<u64>], word: u64| {
            ranges
                .get(ranges.partition_point(|range| range.end <= word))
                .is_some_and(|it| it.contains(&word))
        };
        let mut known = Vec::from_iter(self.regions.iter().filter_map(Region::range));
        known.sort_by_key(|range| range.start);
        let may_be_new = |&word: &u64| {
            (LOWEST_ADDRESS..1 << 57).contains(&word)
                && contains(&self.mappings, word)
                && !contains(&known, word)
        };
        let mut addresses = Vec::from_iter(words.filter(may_be_new));
        addresses.sort_unstable();
        addresses.dedup_by_key(|address| *address / ALLOCATION_ALIGNMENT);
        if addresses.is_empty() {
            return Ok(Vec::new());
        }
        let found = pending.ask(Request::Allocations, &addresses)?.words;
        let is_new = |&[start, _]: &[u64; 2]| {
            self.regions.iter().all(|it| it.source != Source::Allocation(start))
        };
        Ok(found.as_chunks().0.iter().copied().filter(is_new).collect())
    }

    /// The end of one allocation may be the start of the next. As one buffer, they leave no doubt
    /// which of the two such an address belongs to.
    fn join_neighbours(&mut self) {
        self.regions.sort_by_key(|region| region.range().map(|range| range.start));
        self.regions.dedup_by(|next, first| {
            let touches = matches!((&first.source, &next.source), (&Source::Allocation(start), &Source::Allocation(end)) if start + first.size == end);
            if touches {
                first.seams.extend(next.range().map(|range| range.start));
first.size += next.size;
                first.contents.append(&mut next.contents);
            }
            touches
        });
    }

    /// The place that an address names, which may be the end of a buffer.
    pub fn pointer(&self, address: u64) -> Option<Pointer> {
        let ranges =
            || self.regions.iter().enumerate().filter_map(|(index, it)| Some((index, it.range()?)));
        let inside = ranges().rfind(|it| it.1.contains(&address));
        let (buffer, range) = inside.or_else(|| ranges().find(|it| it.1.end == address))?;
        Some(Pointer { buffer, offset: (address - range.start) as i64 })
    }

    pub fn argument(&self, bytes: Vec<u8>) -> Argument {
        let fields = (0..).step_by(8).zip(words(&bytes));
        let pointers =
            Vec::from_iter(fields.filter_map(|(at, word)| Some((at, self.pointer(word)?))));
        match (bytes.len(), &pointers[..]) {
            (8, &[(_, pointer)]) => Argument::Pointer(pointer),
            _ => Argument::Bytes { bytes, pointers },
        }
    }

    /// The buffers, of which those that `launch` changes are outputs.
    pub fn before_and_after(
        self,
        pending: &mut Pending,
        launch: impl FnOnce(&mut Pending) -> Result<(), Obstacle>,
    ) -> Result<Vec<Buffer>, Obstacle> {
        launch(pending)?;
        let buffer = |(index, region): (usize, Region)| {
            let (after, recorded_at) =
                (region.read(pending)?, region.range().map(|range| range.start));
            let role = match after == region.contents {
                true => Role::Input,
                false => Role::Output { expected: Some(after), tolerance: None },
            };
            // No variable has a name with a hyphen.
            let (name, is_variable) = match region.source {
                Source::Variable(_, name) => (name, true),
                Source::Allocation(_) => (format!("memory-{index}"), false),
                Source::Array(_) => (format!("array-{index}"), false),
            };
            let buffer =
                Buffer::new(name, ElementType::U8, region.size as usize, region.contents, role);
            Ok(Buffer { is_variable, recorded_at, ..buffer })
        };
        self.regions.into_iter().enumerate().map(buffer).collect()
    }
}
