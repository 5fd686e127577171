//! Notes the accesses of an instruction as it runs, to be checked together when it has ended.

use super::{Sanitizer, shadow::MAX_ACCESS};
use crate::{
    lanes::Mask,
    memory::{Contents, GlobalMemory, RANK_SHIFT, STACK_TOP, Space, from_bytes, with_rank},
    warp::Step,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// A write that changes the bytes.
    Write,
    /// A write that leaves them as they were.
    Rewrite,
    /// An atomic read and write.
    Update,
    /// A compare-and-swap that changes nothing, and so releases nothing.
    FailedSwap,
}

impl Effect {
    #[inline(always)]
    pub fn of_write(old: &[u8], new: u128) -> Self {
        if from_bytes(old) == new { Self::Rewrite } else { Self::Write }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// That of the block with this rank.
    Shared(u32),
    /// The stacks of the warp.
    Local,
    /// The allocation with this index.
    Global(u32),
}

/// An access by some lanes to the same bytes.
#[derive(Clone, Copy)]
pub struct Touch {
    pub memory: Memory,
    pub offset: usize,
    pub size: u8,
    pub effect: Effect,
    pub lanes: Mask,
}

impl Touch {
    #[inline(always)]
    fn has_place_of(&self, other: &Self) -> bool {
        self.offset == other.offset && self.size == other.size && self.memory == other.memory
    }

    #[inline(always)]
    pub fn reads(&self) -> bool {
        matches!(self.effect, Effect::Read | Effect::Update | Effect::FailedSwap)
    }

    /// Grows by the bytes that follow it, up to the widest access.
    #[inline(always)]
    fn absorb(&mut self, next: &Self) -> bool {
        let is_store = |it: &Self| matches!(it.effect, Effect::Write | Effect::Rewrite);
        let fits = self.offset + usize::from(self.size) == next.offset
            && self.memory == next.memory
            && self.lanes == next.lanes
            && !next.offset.is_multiple_of(MAX_ACCESS)
            && (self.effect == next.effect || is_store(self) && is_store(next));
        if fits {
            self.size += next.size;
            self.effect = if self.effect == next.effect { self.effect } else { Effect::Write };
        }
        fits
    }
}

impl Sanitizer {
    #[inline(always)]
    fn log(&mut self, touch: Touch) {
        if let Some(last) = self.touches.last_mut().filter(|last| last.has_place_of(&touch)) {
            if last.effect == touch.effect && matches!(touch.effect, Effect::Read | Effect::Rewrite)
            {
                last.lanes |= touch.lanes;
                return;
            } else if last.effect == Effect::Read && touch.reads() {
                last.effect = touch.effect;
                return;
            }
        }
        // A bulk copy goes element by element, and its reads and writes alternate.
        let is_absorbed = self.issuer.is_some()
            && self.touches.iter_mut().rev().take(2).any(|earlier| earlier.absorb(&touch));
        if !is_absorbed {
            self.touches.push(touch);
        }
    }

    /// Logs each run of the bytes that have a bit in `used`.
    #[cold]
    fn log_parts(&mut self, touch: Touch, used: u32) {
        let mut used = used & ((1 << touch.size) - 1);
        while used != 0 {
            let start = used.trailing_zeros();
            let size = (used >> start).trailing_ones();
            self.log(Touch { offset: touch.offset + start as usize, size: size as u8, ..touch });
            used &= u32::MAX << (start + size);
        }
    }
}

impl Step<'_, '_> {
    /// Tells the sanitizer of an access that has succeeded.
    #[inline(never)]
    pub fn note(&mut self, space: Space, lane: usize, address: u64, size: usize, effect: Effect) {
        let (memory, offset) = match self.resolve(space, address) {
            (Space::Shared, address) => {
                let rank = match space {
                    Space::Generic => address as u32 >> RANK_SHIFT,
                    _ => self.block.rank,
                };
                (Memory::Shared(rank), with_rank(address as u32, 0) as usize)
            }
            (Space::Local, address) => {
                let end = (lane + 1) * self.device.stack_size().next_multiple_of(MAX_ACCESS);
                (Memory::Local, end - (STACK_TOP - address as u32) as usize)
            }
            (_, address) => {
                let index = GlobalMemory::index_of(address);
                let allocation = &self.device.global.allocations[index];
                if allocation.contents == Contents::Constant {
                    return;
                }
                (Memory::Global(index as u32), (address - allocation.address) as usize)
            }
        };
        let Some(sanitizer) = &mut self.device.sanitizer else { return };
        let effect = match effect {
            Effect::Rewrite if sanitizer.site.is_swap => Effect::FailedSwap,
            Effect::Rewrite | Effect::Write if sanitizer.site.is_atomic => Effect::Update,
            _ => effect,
        };
        let lanes = 1 << sanitizer.issuer.unwrap_or(lane);
        let touch = Touch { memory, offset, size: size as u8, effect, lanes };
        match (sanitizer.site.half_address, sanitizer.site.used_bytes) {
            (None, None) => sanitizer.log(touch),
            (None, Some(used)) => sanitizer.log_parts(touch, used),
            (Some(register), _) => {
                let address = self.warp.general.get(usize::from(register)).map_or(0, |it| it[lane]);
                sanitizer.log_parts(touch, 0b11 << (address & 2));
            }
        }
    }
}
