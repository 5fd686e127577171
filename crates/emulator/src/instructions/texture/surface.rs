//! `SULD`, `SUST` and `SURED`.

use warpsmith_isa::{Modifier::*, Operand};
use warpsmith_runner::ElementType;

use super::{Handle, words_of};
use crate::{
    Trap,
    instructions::{
        Action, Integer,
        atomic::{Contents, reduction},
        load_store::{HINTS, Width, read_run},
    },
    lanes::{LANE_COUNT, lanes_in},
    memory::Space,
    operands::{Operands, Word},
    textures::Image,
    warp::Step,
};

/// What an access outside the surface does.
#[derive(Clone, Copy)]
enum Boundary {
    Clamp,
    Trap,
    /// A load gives zero, and nothing is written.
    Ignore,
}

struct Place {
    handle: Handle,
    /// With a layer last.
    coordinates: Vec<Word>,
    is_layered: bool,
    /// Whether x counts bytes, and not accesses.
    counts_bytes: bool,
    boundary: Boundary,
}

impl Place {
    /// Takes the operands that say where, and the `data_words` that lie among them.
    fn of(it: &mut Operands, data_words: u8) -> (Self, Word) {
        it.ignore(HINTS);
        it.ignore(&[_1D, _2D, _3D]);
        let run =
            it.take(|source| if let Operand::Address(it) = source { Some(it.base) } else { None });
        let coordinates = run.map_or(Vec::new(), |run| words_of(it, run).collect());
        let data = if data_words > 0 { it.words(data_words) } else { Word::Fixed(0) };
        let boundaries = [(TRAP, Boundary::Trap), (IGN, Boundary::Ignore)];
        let place = Self {
            handle: Handle::of(it).unwrap_or_else(|| Handle::Register(it.words(1))),
            coordinates,
            is_layered: it.has(_1D_ARRAY) || it.has(_2D_ARRAY),
            counts_bytes: it.has(BA),
            boundary: it.choose(boundaries).unwrap_or(Boundary::Clamp),
        };
        (place, data)
    }

    /// The address of a lane's `size` bytes, unless the access is to be ignored.
    fn address(
        &self,
        step: &Step,
        lane: usize,
        image: &Image,
        size: usize,
    ) -> Result<Option<u64>, Trap> {
        let (texture, mut given) = (&image.texture, [0; 3]);
        let count = (texture.pitch() / size) as u32;
        if texture.sampling.is_some() {
            return Err(Trap::in_lane(lane, "a surface access to a texture"));
        } else if self.coordinates.len() != texture.dimensions.len()
            || self.is_layered != image.shape().1.is_some()
            || count == 0
        {
            return Err(Trap::Unmodelled("an access to a surface of another geometry".into()));
        }
        let given = &mut given[..self.coordinates.len()];
        for (at, &word) in given.iter_mut().zip(&self.coordinates) {
            *at = step.read_lane(word, lane) as i32;
        }
        let x = given[0];
        if self.counts_bytes && x % size as i32 != 0 {
            let message = format!("misaligned surface access of {size} bytes at byte {x} of a row");
            return Err(Trap::in_lane(lane, message));
        }
        let (mut inside, mut is_outside) = ([0; 3], false);
        for (axis, &at) in given.iter().enumerate() {
            let (at, extent) = match axis {
                0 if self.counts_bytes => (at / size as i32, count),
                0 => (at, count),
                _ if self.is_layered && axis + 1 == given.len() => {
                    (at & 0xffff, texture.dimensions[axis])
                }
                _ => (at, texture.dimensions[axis]),
            };
            inside[axis] = (at.max(0) as u32).min(extent - 1);
            is_outside |= inside[axis] != at as u32;
        }
        match self.boundary {
            Boundary::Trap if is_outside => {
                let dimensions = &texture.dimensions;
                let message = format!(
                    "out-of-bounds access at {given:?} to a surface of {dimensions:?} texels"
                );
                Err(Trap::in_lane(lane, message))
            }
            Boundary::Ignore if is_outside => Ok(None),
            _ => Ok(Some(image.row(&inside[1..]) + u64::from(inside[0]) * size as u64)),
        }
    }
}

/// `SULD`
pub fn load(it: &mut Operands) -> Action {
    it.ignore(&[D]);
    let width = Width::of(it);
    let ((place, _), result, is_absent) = (Place::of(it, 0), it.result(width.words()), it.flag());
    Box::new(move |step| {
        let mut values = [0; LANE_COUNT];
        for lane in lanes_in(step.lanes) {
            let image = place.handle.image(step, lane)?;
            if let Some(address) = place.address(step, lane, &image, width.bytes)? {
                values[lane] =
                    width.extend(step.load(Space::Global, lane, address, width.bytes)?);
            }
        }
        step.write_words(result, width.words(), &values);
        step.set(is_absent, 0);
        Ok(())
    })
}

/// `SUST`, of raw bytes or with `.P` of a pixel.
pub fn store(it: &mut Operands) -> Action {
    it.ignore(&[D]);
    let is_pixel = it.has(P);
    let bytes = match is_pixel {
        true => it.choose([(R, 4), (RG, 8)]).unwrap_or(16),
        false => Width::of(it).bytes,
    };
    let words = bytes.div_ceil(4) as u8;
    let (place, data) = Place::of(it, words);
    Box::new(move |step| {
        let values = read_run(step, data, words);
        for lane in lanes_in(step.lanes) {
            let image = place.handle.image(step, lane)?;
            let size = if is_pixel { image.texture.texel_size() } else { bytes };
            if is_pixel && (image.texture.element.size() != 4 || size > bytes) {
                return Err(Trap::Unmodelled("a pixel that has to be converted or padded".into()));
            } else if let Some(address) = place.address(step, lane, &image, size)? {
                step.store(Space::Global, lane, address, size, values[lane])?;
            }
        }
        Ok(())
    })
}

/// `SURED`. With `.SD32` and `.SD64`, the surface's format says whether numbers are signed.
pub fn reduce(it: &mut Operands) -> Action {
    it.ignore(&[D]);
    let (operation, bits_by_format) = (reduction(it), it.choose([(SD32, 32), (SD64, 64)]));
    let named =
        bits_by_format.map_or(Contents::of(it), |it| Contents::Integer(Integer::unsigned(it)));
    let (size, words) = (named.bytes(), named.bytes() as u8 / 4);
    let (place, data) = Place::of(it, words);
    Box::new(move |step| {
        let operands = read_run(step, data, words);
        for lane in lanes_in(step.lanes) {
            let image = place.handle.image(step, lane)?;
            let contents = match bits_by_format {
                Some(bits) if image.texture.element == ElementType::S32 => {
                    Contents::Integer(Integer::signed(bits))
                }
                _ => named,
            };
            if let Some(address) = place.address(step, lane, &image, size)? {
                let old = step.load(Space::Global, lane, address, size)?;
                let new = contents.apply(operation, old, operands[lane], 0);
                step.store(Space::Global, lane, address, size, new)?;
            }
        }
        Ok(())
    })
}
