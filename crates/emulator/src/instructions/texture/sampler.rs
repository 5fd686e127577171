//! Addressing, filtering and the conversion of texels, as CUDA's programming guide has them.

use half::f16;
use warpsmith_runner::{Addressing, ElementType, Sampling};

use crate::{Trap, memory::Space, textures::Image, warp::Step};

/// The bits of four components.
pub type Texel = [u32; 4];

/// A position between two texels has 8 bits of fraction.
const STEPS: i64 = 256;

/// One lane's look at one layer of a texture.
pub struct Sampler<'a> {
    pub image: &'a Image,
    pub sampling: Sampling,
    pub lane: usize,
    pub layer: u32,
    /// In texels.
    pub offsets: [i64; 3],
}

impl Sampler<'_> {
    fn extents(&self) -> &[u32] {
        self.image.shape().0
    }

    /// The texel at these indices, of which the texture may have fewer. Outside, it is zero.
    pub fn fetch(&self, step: &mut Step, indices: [i64; 3]) -> Result<Texel, Trap> {
        let place = self.place(indices, |_| Addressing::Border);
        place.map_or(Ok([0; 4]), |place| self.load(step, place))
    }

    /// The nearest texel, or a blend of those round the point.
    pub fn sample(&self, step: &mut Step, point: [f32; 3]) -> Result<Texel, Trap> {
        if !self.sampling.is_filtered {
            return self.addressed(step, self.in_texels(point).map(|it| it.floor() as i64));
        }
        let (first, fractions) = self.footprint(point);
        let (axes, mut sums) = (self.extents().len(), [0.0; 4]);
        for corner in 0..1 << axes {
            let is_far = |axis: usize| corner >> axis & 1;
            let share = |axis: usize| [STEPS - fractions[axis], fractions[axis]][is_far(axis)];
            let weight: f64 = (0..axes).map(|axis| share(axis) as f64 / STEPS as f64).product();
            if weight > 0.0 {
                let indices = std::array::from_fn(|axis| first[axis] + is_far(axis) as i64);
                for (sum, bits) in sums.iter_mut().zip(self.addressed(step, indices)?) {
                    *sum += weight * f64::from(f32::from_bits(bits));
                }
            }
        }
        Ok(sums.map(|sum| (sum as f32).to_bits()))
    }

    /// One component of each of the four texels that a filter would blend.
    pub fn gather(
        &self,
        step: &mut Step,
        point: [f32; 3],
        component: usize,
    ) -> Result<Texel, Trap> {
        let ([x, y, _], mut gathered) = (self.footprint(point).0, [0; 4]);
        for (result, [right, up]) in gathered.iter_mut().zip([[0, 1], [1, 1], [1, 0], [0, 0]]) {
            *result = self.addressed(step, [x + right, y + up, 0])?[component];
        }
        Ok(gathered)
    }

    fn in_texels(&self, point: [f32; 3]) -> [f64; 3] {
        // Far enough out for any texture, and near enough for sums not to overflow.
        const FAR: f64 = (1_u64 << 40) as f64;
        std::array::from_fn(|axis| {
            let extent = self.extents().get(axis).filter(|_| self.sampling.normalizes_coordinates);
            (f64::from(point[axis]) * f64::from(*extent.unwrap_or(&1))).clamp(-FAR, FAR)
        })
    }

    /// The first texel that a filter reads, and how far the point is from it to the next.
    fn footprint(&self, point: [f32; 3]) -> ([i64; 3], [i64; 3]) {
        let fixed =
            self.in_texels(point).map(|it| ((it - 0.5) * STEPS as f64 + 0.5).floor() as i64);
        (fixed.map(|it| it.div_euclid(STEPS)), fixed.map(|it| it.rem_euclid(STEPS)))
    }

    fn addressed(&self, step: &mut Step, indices: [i64; 3]) -> Result<Texel, Trap> {
        let Sampling { addressing, normalizes_coordinates, border, .. } = self.sampling;
        let mode = |axis: usize| match addressing[axis] {
            Addressing::Wrap | Addressing::Mirror if !normalizes_coordinates => Addressing::Clamp,
            mode => mode,
        };
        match self.place(indices, mode) {
            Some(place) => self.load(step, place),
            None if self.image.gives_floats() || border == [0.0; 4] => Ok(border.map(f32::to_bits)),
            None => Err(Trap::Unmodelled("a border color of a texture of integers".into())),
        }
    }

    /// The coordinates in the texture, with the layer after the last. The border has none.
    fn place(&self, indices: [i64; 3], mode: impl Fn(usize) -> Addressing) -> Option<[u32; 3]> {
        let mut place = [self.layer; 3];
        for (axis, &extent) in self.extents().iter().enumerate() {
            let (index, extent) = (indices[axis] + self.offsets[axis], i64::from(extent));
            let folded = index.rem_euclid(2 * extent);
            place[axis] = match mode(axis) {
                Addressing::Wrap => index.rem_euclid(extent),
                Addressing::Clamp => index.clamp(0, extent - 1),
                Addressing::Mirror => folded.min(2 * extent - 1 - folded),
                Addressing::Border => Some(index).filter(|it| (0..extent).contains(it))?,
            } as u32;
        }
        Some(place)
    }

    /// The components that the texture lacks are garbage.
    fn load(&self, step: &mut Step, [x, rest @ ..]: [u32; 3]) -> Result<Texel, Trap> {
        let texture = &self.image.texture;
        let address = self.image.row(&rest) + u64::from(x) * texture.texel_size() as u64;
        let bits = step.load(Space::Global, self.lane, address, texture.texel_size())?;
        Ok(std::array::from_fn(|channel| match channel < texture.channels as usize {
            true => self.convert((bits >> (8 * channel * texture.element.size())) as u32),
            false => step.device.noise.next(),
        }))
    }

    /// The component that the low bits stand for.
    fn convert(&self, bits: u32) -> u32 {
        let (value, max) = match self.image.texture.element {
            ElementType::U8 => (i32::from(bits as u8), i32::from(u8::MAX)),
            ElementType::S8 => ((bits as i8).into(), i8::MAX.into()),
            ElementType::U16 => ((bits as u16).into(), u16::MAX.into()),
            ElementType::S16 => ((bits as i16).into(), i16::MAX.into()),
            ElementType::F16 => return f16::from_bits(bits as u16).to_f32().to_bits(),
            _ => return bits,
        };
        match self.sampling.normalizes_values {
            true => (value as f32 / max as f32).max(-1.0).to_bits(),
            false => value as u32,
        }
    }
}

/// The face of a cube that a direction points at, and the point on it from 0 to 1.
pub fn project_onto_cube([x, y, z]: [f32; 3]) -> (u32, [f32; 3]) {
    let (face, major, s, t) = match () {
        () if z.abs() >= x.abs().max(y.abs()) => (4, z, x * z.signum(), -y),
        () if y.abs() >= x.abs() => (2, y, x, z * y.signum()),
        () => (0, x, -z * x.signum(), -y),
    };
    (face + u32::from(major < 0.0), [s, t, 0.0].map(|it| (it / major.abs() + 1.0) / 2.0))
}
