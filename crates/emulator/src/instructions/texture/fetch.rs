//! `TEX`, `TLD`, `TLD4`, `TXD` and `TXQ`.
//!
//! A launch's textures have one level, so neither a level of detail nor gradients change a result.

use half::f16;
use warpsmith_isa::{Modifier::*, Opcode, RegisterFile};
use warpsmith_runner::Layout;

use super::{
    HINTS, Handle, immediate, in_file,
    sampler::{Sampler, Texel, project_onto_cube},
    words_of,
};
use crate::{
    Trap,
    instructions::{Action, load_store},
    lanes::{LANE_COUNT, Lanes, lanes_in},
    operands::{Destination, Operands, Word},
    textures::Image,
    warp::Step,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Geometry {
    Plain,
    Layered,
    Cube,
}

/// The words of both runs of sources, in one order however they are divided between the runs.
struct Sources(std::vec::IntoIter<Word>);

impl Sources {
    fn of(it: &mut Operands) -> Self {
        let mut words = Vec::new();
        while let Some(run) = it.take(|source| in_file(source, RegisterFile::General)) {
            words.extend(words_of(it, run));
        }
        Self(words.into_iter())
    }

    /// A last run of zeros may be absent.
    fn next(&mut self) -> Word {
        self.0.next().unwrap_or(Word::Fixed(0))
    }

    fn handle(&mut self, named: Option<Handle>) -> Handle {
        named.unwrap_or_else(|| Handle::Register(self.next()))
    }
}

/// Where the components that the mask picks go: two to the second result, the rest to the first.
struct Results {
    mask: u32,
    are_halves: bool,
    registers: Vec<Destination>,
}

impl Results {
    fn of(it: &mut Operands) -> Self {
        let (mask, are_halves) = (immediate(it).unwrap_or(0xf), it.lists(RN) && it.has(F16));
        it.ignore(&[RN]);
        let per_word = 1 + u8::from(are_halves);
        let words = (mask.count_ones() as u8).div_ceil(per_word);
        let low_words = words.min(2 / per_word);
        let [high, low] = [words - low_words, low_words].map(|count| (it.result(count), count));
        let runs = [low, high].map(|(first, count)| (0..count).map(move |it| first.offset(it)));
        Self { mask, are_halves, registers: runs.into_iter().flatten().collect() }
    }

    fn write(&self, step: &mut Step, texels: &Lanes<Texel>) {
        let picked = Vec::from_iter(lanes_in(self.mask));
        let groups = picked.chunks(1 + usize::from(self.are_halves));
        for (&register, components) in self.registers.iter().zip(groups) {
            step.write_each(register, |lane| match self.are_halves {
                false => texels[lane][components[0]],
                true => components.iter().rev().fold(0, |word, &component| {
                    let half = f16::from_f32(f32::from_bits(texels[lane][component]));
                    word << 16 | u32::from(half.to_bits())
                }),
            });
        }
    }
}

struct Fetch {
    opcode: Opcode,
    geometry: Geometry,
    handle: Handle,
    layer: Word,
    point: Vec<Word>,
    offsets: Word,
    /// Where the first offset starts in its word, the bits from one to the next, and those of each.
    offset_fields: (u32, u32, u32),
    /// The one that `TLD4` gathers.
    component: usize,
}

impl Fetch {
    fn suits(&self, image: &Image) -> bool {
        let geometry = match image.texture.layout {
            Layout::Layered => Geometry::Layered,
            Layout::Cube => Geometry::Cube,
            Layout::Array | Layout::Linear | Layout::Pitch(_) => Geometry::Plain,
        };
        let is_indexed = self.opcode == Opcode::TLD;
        // Assemblers sample a texture of one dimension as one row of two.
        geometry == self.geometry
            && image.shape().0.len() <= self.point.len()
            && (is_indexed || image.texture.layout != Layout::Linear)
    }

    fn run(&self, step: &mut Step, lane: usize) -> Result<Texel, Trap> {
        let image = self.handle.image(step, lane)?;
        let mut sampling = (image.texture.sampling)
            .ok_or_else(|| Trap::in_lane(lane, "a texture fetch from a surface"))?;
        if !self.suits(&image) {
            return Err(Trap::Unmodelled("a fetch from a texture of another geometry".into()));
        }
        let words: [u32; 3] = std::array::from_fn(|axis| {
            self.point.get(axis).map_or(0, |&word| step.read_lane(word, lane))
        });
        let last_layer = image.shape().1.map_or(0, |count| count - 1);
        let mut layer = (step.read_lane(self.layer, lane) & 0xffff).min(last_layer);
        let mut point = words.map(f32::from_bits);
        if self.geometry == Geometry::Cube {
            (layer, point) = project_onto_cube(point);
            sampling.normalizes_coordinates = true;
        }
        let (packed, (first, stride, bits)) =
            (step.read_lane(self.offsets, lane), self.offset_fields);
        let offsets = [0, 1, 2].map(|axis| {
            (((packed >> (first + axis * stride) << (32 - bits)) as i32) >> (32 - bits)).into()
        });
        let sampler = Sampler { image: &image, sampling, lane, layer, offsets };
        match self.opcode {
            Opcode::TLD => sampler.fetch(step, words.map(|word| (word as i32).into())),
            Opcode::TLD4 => sampler.gather(step, point, self.component),
            _ => sampler.sample(step, point),
        }
    }
}

/// `TEX`, `TLD`, `TLD4` and `TXD`
pub fn fetch(it: &mut Operands) -> Action {
    it.ignore(&[HINTS, load_store::HINTS, &[SCR, LZ]].concat());
    let shapes = [
        (_1D, (Geometry::Plain, 1)),
        (_2D, (Geometry::Plain, 2)),
        (_3D, (Geometry::Plain, 3)),
        (ARRAY_1D, (Geometry::Layered, 1)),
        (ARRAY_2D, (Geometry::Layered, 2)),
        (CUBE, (Geometry::Cube, 3)),
    ];
    let Some((geometry, axes)) = it.choose(shapes) else { return it.refuse("layers of cubes") };
    let (opcode, named, mut sources) = (it.opcode, Handle::of(it), Sources::of(it));
    let (is_layered, has_offsets) = (geometry == Geometry::Layered, it.has(AOFFI));
    let only_if = |is_wanted: bool, word: Word| if is_wanted { word } else { Word::Fixed(0) };
    let next_if = |is_present: bool, from: &mut Sources| {
        if is_present { from.next() } else { Word::Fixed(0) }
    };
    let (handle, layer, point, offsets);
    if opcode == Opcode::TXD {
        handle = sources.handle(named);
        point = Vec::from_iter((0..axes).map(|_| sources.next()));
        let both = next_if(is_layered || has_offsets, &mut sources);
        (layer, offsets) = (only_if(is_layered, both), only_if(has_offsets, both));
    } else {
        layer = next_if(is_layered, &mut sources);
        point = Vec::from_iter((0..axes).map(|_| sources.next()));
        handle = sources.handle(named);
        // A fetch by index has to clamp its level, or it would find none.
        let has_level = it.has(LB) || (opcode != Opcode::TLD || it.has(CL)) && it.has(LL);
        next_if(has_level, &mut sources);
        offsets = next_if(has_offsets, &mut sources);
    }
    let offset_fields = match opcode {
        Opcode::TXD => (16, 4, 4),
        Opcode::TLD4 => (0, 8, 6),
        _ => (0, 4, 4),
    };
    let component = it.choose([(R, 0), (G, 1), (B, 2), (A, 3)]).unwrap_or(0);
    let fetch = Fetch { opcode, geometry, handle, layer, point, offsets, offset_fields, component };
    let (results, is_absent) = (Results::of(it), it.flag());
    Box::new(move |step| {
        let mut texels = [Texel::default(); LANE_COUNT];
        for lane in lanes_in(step.lanes) {
            texels[lane] = fetch.run(step, lane)?;
        }
        results.write(step, &texels);
        step.set(is_absent, 0);
        Ok(())
    })
}

/// `TXQ`, for the extents of the first level. What else it could give is garbage.
pub fn query(it: &mut Operands) -> Action {
    it.ignore(&[HINTS, &[TEX_HEADER_DIMENSION]].concat());
    let (named, mut sources) = (Handle::of(it), Sources::of(it));
    let (handle, level, results) = (sources.handle(named), sources.next(), Results::of(it));
    Box::new(move |step| {
        let mut answers = [Texel::default(); LANE_COUNT];
        for lane in lanes_in(step.lanes) {
            if step.read_lane(level, lane) != 0 {
                return Err(Trap::Unmodelled("the levels of a texture after the first".into()));
            }
            let (image, garbage) = (handle.image(step, lane)?, step.device.noise.next());
            answers[lane] =
                std::array::from_fn(|axis| *image.shape().0.get(axis).unwrap_or(&garbage));
        }
        results.write(step, &answers);
        Ok(())
    })
}
