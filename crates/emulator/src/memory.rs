//! The address spaces, and the checks on every access to them.

use crate::{
    Trap,
    lanes::LANE_COUNT,
    sanitizer::{Effect, Shadow},
    warp::Step,
};
use warpsmith_isa::Feature;

/// The high word of the generic addresses of shared memory.
pub const SHARED_WINDOW_HIGH: u32 = 0x7ffe;
/// Before Hopper, their low words do not start at zero.
pub const OLDER_SHARED_WINDOW_LOW: u32 = 0xfe00_0000;
/// Where a shared address has the rank of its block in the cluster.
pub const RANK_SHIFT: u32 = 24;
/// The generic address of local memory. As on hardware, its low word is not zero.
pub const LOCAL_WINDOW: u64 = 0x7ffd_fd00_0000;
const LOCAL_WINDOW_SIZE: u64 = 1 << 24;
/// The local address just past a thread's stack.
pub const STACK_TOP: u32 = 0xff_fdc0;

/// Each allocation has a region of 2^36 bytes to itself, so that an address names its allocation.
const REGION_BITS: u32 = 36;
const FIRST_REGION: u64 = 0x801;
const MIN_ALIGNMENT: u64 = 256;

/// The generic address of a place in the cluster's shared memory.
pub fn in_cluster(shared: u32) -> u64 {
    u64::from(SHARED_WINDOW_HIGH) << 32 | u64::from(shared)
}

/// The same place in another block.
pub fn with_rank(shared: u32, rank: u32) -> u32 {
    rank << RANK_SHIFT | shared & ((1 << RANK_SHIFT) - 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
}

impl Space {
    /// The space that an address of this space lies in, and its address there.
    #[inline(always)]
    pub fn resolve(self, address: u64) -> (Self, u64) {
        let local = address.wrapping_sub(LOCAL_WINDOW);
        match self {
            Self::Generic if (address >> 32) as u32 == SHARED_WINDOW_HIGH => {
                (Self::Shared, (address as u32).into())
            }
            Self::Generic if local < LOCAL_WINDOW_SIZE => (Self::Local, local),
            Self::Generic | Self::Global => (Self::Global, address),
            Self::Shared | Self::Local => (self, (address as u32).into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

/// What an allocation starts with, as the sanitizer sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// Values that must not change, so that nothing can race on them.
    Constant,
    Given,
    /// The zeros of a buffer for which the launch names no contents.
    Zeros,
    Garbage,
}

pub struct Allocation {
    pub name: String,
    pub address: u64,
    pub bytes: Vec<u8>,
    pub is_writable: bool,
    pub contents: Contents,
    pub shadow: Shadow,
}

#[derive(Default)]
pub struct GlobalMemory {
    pub allocations: Vec<Allocation>,
}

impl GlobalMemory {
    /// Places `bytes` across a multiple of 2^32, so that a lost carry in an address shows.
    pub fn allocate(&mut self, name: &str, bytes: Vec<u8>, alignment: u32) -> &mut Allocation {
        let index = self.allocations.len();
        let middle = (FIRST_REGION + index as u64) << REGION_BITS;
        let alignment = MIN_ALIGNMENT.max(alignment.into());
        let address = middle - bytes.len() as u64 / 2 / alignment * alignment;
        self.allocations.push(Allocation {
            name: name.into(),
            address,
            bytes,
            is_writable: true,
            contents: Contents::Given,
            shadow: Shadow::default(),
        });
        &mut self.allocations[index]
    }

    /// The index of the allocation in whose region `address` lies. There may be no such one.
    pub fn index_of(address: u64) -> usize {
        let region = address.wrapping_add(1 << (REGION_BITS - 1)) >> REGION_BITS;
        region.wrapping_sub(FIRST_REGION) as usize
    }

    pub fn nearest(&mut self, address: u64) -> Option<&mut Allocation> {
        self.allocations.get_mut(Self::index_of(address))
    }

    /// Takes every buffer for initialized, since blocks that do not run might have written it.
    pub fn assume_written(&mut self) {
        let unset = self.allocations.iter_mut().filter(|it| it.contents == Contents::Zeros);
        unset.for_each(|it| it.contents = Contents::Given);
    }
}

impl Step<'_, '_> {
    /// The `size` bytes, a power of two, that a lane finds at `address`.
    #[inline(always)]
    pub fn memory(
        &mut self,
        space: Space,
        lane: usize,
        address: u64,
        size: usize,
        access: Access,
    ) -> Result<&mut [u8], Trap> {
        let (is_generic, (space, address)) =
            (space == Space::Generic, self.resolve(space, address));
        let (name, start, bytes) = match space {
            Space::Shared => {
                let reserved = self.device.target.reserved_shared_bytes as usize;
                let start = if self.device.kernel.uses_reserved_shared { 0 } else { reserved };
                // Only a generic address reaches another block.
                let (named, blocks) = (address as u32 >> RANK_SHIFT, &mut self.cluster.shared);
                let is_reached = is_generic && (named as usize) < blocks.len();
                let rank = if is_reached { named } else { self.block.rank };
                let first = with_rank(start as u32, rank).into();
                ("shared memory", first, &mut blocks[rank as usize][start..])
            }
            Space::Local => {
                let size = self.device.stack_size();
                if self.warp.local.is_empty() {
                    self.warp.local = self.device.noise.bytes(LANE_COUNT * size);
                }
                let start = u64::from(STACK_TOP) - size as u64;
                ("the stack", start, &mut self.warp.local[lane * size..][..size])
            }
            Space::Global | Space::Generic => match self.device.global.nearest(address) {
                Some(it) if it.is_writable || access == Access::Read => {
                    (it.name.as_str(), it.address, it.bytes.as_mut_slice())
                }
                Some(it) => return Err(Trap::in_lane(lane, format!("a write to {}", it.name))),
                None => ("", 0, [].as_mut_slice()),
            },
        };
        let (offset, length) = (address.wrapping_sub(start) as usize, bytes.len());
        match bytes.get_mut(offset..offset.saturating_add(size)) {
            Some(bytes) if address as usize & (size - 1) == 0 => Ok(bytes),
            found => {
                let problem = if found.is_some() { "misaligned" } else { "out-of-bounds" };
                let mut message =
                    format!("{problem} {space} {access} of {size} bytes at {address:#x}");
                if !name.is_empty() {
                    message += &format!(" (byte {} of {name}, which has {length})", offset as i64);
                }
                Err(Trap::in_lane(lane, message))
            }
        }
    }

    /// The space that an address lies in, and its address as that space's instructions have it.
    #[inline(always)]
    pub fn resolve(&self, space: Space, address: u64) -> (Space, u64) {
        match space.resolve(address) {
            (Space::Shared, low) if space == Space::Generic => {
                (Space::Shared, self.leave_window(low))
            }
            resolved => resolved,
        }
    }

    /// Whether a generic address lies in the shared memory of another block.
    pub fn is_remote(&self, address: u64) -> bool {
        let (space, address) = Space::Generic.resolve(address);
        space == Space::Shared && self.leave_window(address) as u32 >> RANK_SHIFT != self.block.rank
    }

    /// The shared address that the low word of a generic one stands for.
    fn leave_window(&self, low: u64) -> u64 {
        if self.device.target.has(Feature::ALIGNED_SHARED_WINDOW) {
            low
        } else {
            low ^ u64::from(OLDER_SHARED_WINDOW_LOW)
        }
    }

    /// Reads a little-endian value of up to 16 bytes.
    #[inline(always)]
    pub fn load(
        &mut self,
        space: Space,
        lane: usize,
        address: u64,
        size: usize,
    ) -> Result<u128, Trap> {
        let value = from_bytes(self.memory(space, lane, address, size, Access::Read)?);
        if self.device.sanitizer.is_some() {
            self.note(space, lane, address, size, Effect::Read);
        }
        Ok(value)
    }

    /// Writes the low `size` bytes of `value`.
    #[inline(always)]
    pub fn store(
        &mut self,
        space: Space,
        lane: usize,
        address: u64,
        size: usize,
        value: u128,
    ) -> Result<(), Trap> {
        let (is_watched, new) = (self.device.sanitizer.is_some(), &value.to_le_bytes()[..size]);
        let bytes = self.memory(space, lane, address, size, Access::Write)?;
        let effect =
            is_watched.then(|| Effect::of_write(bytes, value & u128::MAX >> (128 - 8 * size)));
        bytes.copy_from_slice(new);
        if let Some(effect) = effect {
            self.note(space, lane, address, size, effect);
        }
        Ok(())
    }
}

#[inline(always)]
pub fn from_bytes(bytes: &[u8]) -> u128 {
    if let Ok(word) = bytes.try_into() {
        return u32::from_le_bytes(word).into();
    }
    let mut wide = [0; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(wide)
}
