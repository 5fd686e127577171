//! What the sanitizer keeps about the bytes of one allocation. Only touched pages cost anything.

use rustc_hash::FxHashMap;

use super::{
    clock::{Clock, Group},
    history::History,
};

const PAGE_SIZE: usize = 256;
/// The widest access. None crosses a multiple of it.
pub const MAX_ACCESS: usize = 16;

#[derive(Default)]
pub struct Shadow {
    pages: Vec<Option<Box<Page>>>,
    /// What strong writes have released at each offset: to one block, and to the device.
    pub released: [FxHashMap<(usize, Option<Group>), Clock>; 2],
}

#[derive(Default)]
pub struct Page {
    /// A bit for each byte that has been written.
    written: [u16; PAGE_SIZE / MAX_ACCESS],
    /// One for each granule, which is as wide as the narrowest access to the page so far.
    histories: Vec<History>,
}

impl Shadow {
    #[inline(always)]
    pub fn page(&mut self, offset: usize) -> &mut Page {
        let index = offset / PAGE_SIZE;
        if index >= self.pages.len() {
            self.pages.resize_with(index + 1, || None);
        }
        self.pages[index].get_or_insert_default()
    }

    /// The end of a kernel orders all its accesses before those of the next.
    pub fn forget_accesses(&mut self) {
        self.released = Default::default();
        self.pages.iter_mut().flatten().for_each(|page| page.histories = Vec::new());
    }
}

impl Page {
    #[inline(always)]
    fn bits(&mut self, offset: usize, size: usize) -> (&mut u16, u16) {
        let mask = u16::MAX >> (MAX_ACCESS - size) << (offset % MAX_ACCESS);
        (&mut self.written[offset % PAGE_SIZE / MAX_ACCESS], mask)
    }

    /// The offset of the first of these bytes that has never been written.
    #[inline(always)]
    pub fn first_unwritten(&mut self, offset: usize, size: usize) -> Option<usize> {
        let (written, mask) = self.bits(offset, size);
        let missing = mask & !*written;
        (missing != 0).then(|| offset - offset % MAX_ACCESS + missing.trailing_zeros() as usize)
    }

    #[inline(always)]
    pub fn mark_written(&mut self, offset: usize, size: usize) {
        let (written, mask) = self.bits(offset, size);
        *written |= mask;
    }

    /// The histories of exactly these bytes.
    #[inline(always)]
    pub fn histories(&mut self, offset: usize, size: usize) -> &mut [History] {
        let needed = PAGE_SIZE >> (offset | size).trailing_zeros();
        if needed > self.histories.len() {
            self.refine(needed);
        }
        let index = |offset: usize| offset * self.histories.len() / PAGE_SIZE;
        let granules = index(offset % PAGE_SIZE)..index(offset % PAGE_SIZE + size);
        &mut self.histories[granules]
    }

    #[cold]
    fn refine(&mut self, count: usize) {
        self.histories = match &self.histories[..] {
            [] => vec![History::default(); count],
            coarse => (0..count).map(|index| coarse[index * coarse.len() / count]).collect(),
        };
    }
}
