//! The 32 lanes of a warp: sets of them, and values with a word for each.

pub const LANE_COUNT: usize = warpsmith_isa::WARP_SIZE as usize;

/// A bit for each lane.
pub type Mask = u32;

pub const ALL_LANES: Mask = Mask::MAX;

/// A value for each lane.
pub type Lanes<T = u32> = [T; LANE_COUNT];

/// The lanes of `mask`, from the lowest.
pub fn lanes_in(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first_lane(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lowest lane of a mask that is not empty.
#[inline(always)]
pub fn first_lane(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % LANE_COUNT
}

#[inline(always)]
pub fn has_lane(mask: Mask, lane: usize) -> bool {
    mask >> lane & 1 != 0
}

/// Computes a value for the lanes of `mask`. The others get zero.
#[inline(always)]
pub fn per_lane<T: Copy + Default>(mask: Mask, mut compute: impl FnMut(usize) -> T) -> Lanes<T> {
    let mut values = [T::default(); LANE_COUNT];
    if mask == ALL_LANES {
        values.iter_mut().enumerate().for_each(|(lane, value)| *value = compute(lane));
    } else {
        lanes_in(mask).for_each(|lane| values[lane] = compute(lane));
    }
    values
}

/// The lanes of `mask` that pass `test`.
#[inline(always)]
pub fn lanes_where(mask: Mask, mut test: impl FnMut(usize) -> bool) -> Mask {
    let mut passed = 0;
    for lane in 0..LANE_COUNT {
        passed |= Mask::from(has_lane(mask, lane) && test(lane)) << lane;
    }
    passed
}

/// Splits `mask` into the sets of lanes that agree on a value.
pub fn groups<T: Copy + PartialEq>(
    mut mask: Mask,
    values: Lanes<T>,
) -> impl Iterator<Item = (Mask, T)> {
    std::iter::from_fn(move || {
        let value = (mask != 0).then(|| values[first_lane(mask)])?;
        let group = lanes_where(mask, |lane| values[lane] == value);
        mask &= !group;
        Some((group, value))
    })
}
