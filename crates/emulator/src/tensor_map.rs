//! Tensor maps: making them as the driver does, and finding the elements of a tile.

use warpsmith_isa::tensor_map::{self as layout, BYTES, Field, MAX_RANK, STRIDE_SHIFT};
use warpsmith_runner::{ElementType, Failure, TensorMap};

use crate::Trap;

/// The element types by their codes.
const ELEMENTS: [ElementType; 11] = {
    use ElementType::*;
    [U8, U16, U32, S32, U64, S64, F16, F32, F32, F64, Bf16]
};
const FLUSHING_SINGLE: u32 = 8;
/// The spans in bytes of the swizzle modes.
const SWIZZLES: [u32; 4] = [0, 32, 64, 128];
/// Addresses, strides and rows are multiples of this many bytes, and swizzling moves as many.
const UNIT: u32 = 16;

pub struct Map(pub [u32; BYTES / 4]);

/// One element of a tile: where it lies in shared memory, and in the tensor unless it is outside.
pub struct Element {
    pub shared: u32,
    pub global: Option<u64>,
}

impl Map {
    pub fn encode(map: &TensorMap, address: u64) -> Result<Vec<u8>, Failure> {
        let element = match map.element {
            ElementType::S8 => ElementType::U8,
            ElementType::S16 => ElementType::U16,
            other => other,
        };
        let code = ELEMENTS.iter().position(|&one| one == element).unwrap_or(0) as u64;
        let swizzle = SWIZZLES.iter().position(|&span| span == map.swizzle);
        let mut offsets = map.strides.iter().chain([&address]);
        let (mut words, mut is_valid) =
            ([0; BYTES / 4], offsets.all(|it| it % u64::from(UNIT) == 0));
        let mut put = |field: Field, value: u64| {
            is_valid &= value >> field.width == 0;
            words[field.word as usize] |= (value as u32) << field.shift & field.mask();
        };
        let halves = |value: u64| [value & u64::from(u32::MAX), value >> 32];
        layout::ADDRESS.into_iter().zip(halves(address)).for_each(|(at, half)| put(at, half));
        put(layout::LAST_AXIS, (map.dimensions.len() as u64).wrapping_sub(1));
        put(layout::ELEMENT, code);
        put(layout::SWIZZLE, swizzle.map_or(u64::MAX, |mode| mode as u64));
        for (axis, (size, &extent)) in (0..MAX_RANK).zip(map.dimensions.iter().zip(&map.tile)) {
            put(layout::size(axis), size.wrapping_sub(1));
            put(layout::box_size(axis), u64::from(extent).wrapping_sub(1));
        }
        for (axis, stride) in (0..MAX_RANK - 1).zip(&map.strides) {
            let parts = layout::stride(axis).into_iter().zip(halves(stride >> STRIDE_SHIFT));
            parts.for_each(|(at, half)| put(at, half));
        }
        match is_valid && map.dimensions.len() <= MAX_RANK as usize {
            true => Ok(words.iter().flat_map(|word| word.to_le_bytes()).collect()),
            false => Err(Failure::Invalid("no tensor map can describe that tensor".into())),
        }
    }

    fn get(&self, field: Field) -> u32 {
        (self.0[field.word as usize] & field.mask()) >> field.shift
    }

    fn wide(&self, [low, high]: [Field; 2]) -> u64 {
        u64::from(self.get(high)) << 32 | u64::from(self.get(low))
    }

    /// The elements' type, and whether reductions flush denormals.
    pub fn element(&self) -> Result<(ElementType, bool), Trap> {
        let code = self.get(layout::ELEMENT);
        let is_packed =
            (layout::FIRST_PACKED_TYPE as u32..16).any(|it| layout::element_code(it).0 == code);
        if is_packed || self.get(layout::SWIZZLE_ATOMICITY) | self.get(layout::SWIZZLES_96) != 0 {
            return Err(Trap::Unmodelled(
                "a tensor map with Blackwell's element types or swizzles".into(),
            ));
        }
        let element = ELEMENTS.get(code as usize).ok_or_else(|| Trap::fault("not a tensor map"))?;
        Ok((*element, code == FLUSHING_SINGLE))
    }

    /// The elements of the tile that starts at `corner` in the tensor and at `shared` in a block.
    pub fn tile(&self, corner: &[u32], shared: u32) -> Result<Vec<Element>, Trap> {
        let size = self.element()?.0.size() as u32;
        let (row, span) = (size * (self.get(layout::box_size(0)) + 1), self.swizzle_span());
        let rare = [layout::INTERLEAVE, layout::FILLS_WITH_NAN, layout::ROUNDS_TO_TF32];
        if rare.iter().any(|&field| self.get(field) != 0) || span != 0 && row < span {
            return Err(Trap::Unmodelled("this kind of tensor map".into()));
        } else if self.get(layout::LAST_AXIS) + 1 != corner.len() as u32 {
            return Err(Trap::fault("the tensor map has another number of dimensions"));
        } else if row % UNIT != 0
            || span != 0 && row > span
            || !corner[0].wrapping_mul(size).is_multiple_of(UNIT)
        {
            return Err(Trap::fault("the tile's rows are misaligned or too long for its swizzle"));
        } else if !shared.is_multiple_of(128) {
            return Err(Trap::fault(format!("a tile cannot start at shared address {shared:#x}")));
        }
        let mut addresses = vec![Some(self.wide(layout::ADDRESS))];
        for (&first, axis) in corner.iter().zip(0..corner.len() as u32).rev() {
            let (stride, step) = match axis.checked_sub(1) {
                None => (size.into(), 1),
                Some(below) => (
                    self.wide(layout::stride(below)) << STRIDE_SHIFT,
                    self.get(layout::step(axis)) + 1,
                ),
            };
            let offsets =
                (0..=self.get(layout::box_size(axis))).step_by(step as usize).map(|index| {
                    let index = u64::try_from(i64::from(first as i32) + i64::from(index)).ok()?;
                    (index <= self.get(layout::size(axis)).into())
                        .then_some(index.wrapping_mul(stride))
                });
            if addresses.len() * offsets.clone().count() > 1 << 18 {
                return Err(Trap::fault("the tile is larger than shared memory"));
            }
            let along = |base: Option<u64>| {
                offsets.clone().map(move |offset| Some(base?.wrapping_add(offset?)))
            };
            addresses = addresses.into_iter().flat_map(along).collect();
        }
        Ok(self.place(addresses, shared, size))
    }

    /// The same for rows that start at one column, which is the first of the `coordinates`.
    pub fn rows(&self, coordinates: &[u32], shared: u32) -> Result<Vec<Element>, Trap> {
        let mut addresses = Vec::new();
        for &row in &coordinates[1..] {
            addresses.extend(self.tile(&[coordinates[0], row], shared)?.iter().map(|it| it.global));
        }
        Ok(self.place(addresses, shared, self.element()?.0.size() as u32))
    }

    fn place(&self, addresses: Vec<Option<u64>>, shared: u32, size: u32) -> Vec<Element> {
        let swizzled = |place: u32| place ^ place >> 3 & self.swizzle_span().saturating_sub(UNIT);
        let places = (0..).map(|index: u32| swizzled(shared.wrapping_add(index * size)));
        addresses
            .into_iter()
            .zip(places)
            .map(|(global, shared)| Element { shared, global })
            .collect()
    }

    fn swizzle_span(&self) -> u32 {
        SWIZZLES[self.get(layout::SWIZZLE) as usize]
    }
}
