//! Textures and surfaces, whose texels are those of a buffer.

use serde::{Deserialize, Serialize};

use super::Pointer;
use crate::ElementType;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Texture {
    /// The first texel. Rows and then planes follow one another.
    pub base: Pointer,
    pub element: ElementType,
    /// 1, 2 or 4 elements make a texel.
    pub channels: u32,
    /// The width, and any height and depth, in texels. The last of a layered one counts its layers.
    pub dimensions: Vec<u32>,
    pub layout: Layout,
    /// A surface has none.
    pub sampling: Option<Sampling>,
}

/// Where the driver keeps the texels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// In a CUDA array, which is filled from the buffer and, for a surface, copied back to it.
    #[default]
    Array,
    /// In a layered array.
    Layered,
    /// In an array of the six faces of a cube.
    Cube,
    /// In the buffer itself, in one dimension.
    Linear,
    /// In the buffer itself, in rows that are this many bytes apart.
    Pitch(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// Whether it interpolates between texels, and does not take the nearest.
    pub is_filtered: bool,
    pub addressing: [Addressing; 3],
    /// Whether coordinates run from 0 to 1, and do not count texels.
    pub normalizes_coordinates: bool,
    /// Whether integers of 8 and 16 bits are read as floats from 0 or -1 to 1.
    pub normalizes_values: bool,
    pub border: [f32; 4],
}

/// What a coordinate outside the texture means. They are in the order of the driver's numbers.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::FromRepr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Addressing {
    Wrap,
    #[default]
    Clamp,
    Mirror,
    Border,
}

impl Texture {
    /// The types that texels can have, with the driver's number for each.
    pub const FORMATS: [(ElementType, u32); 8] = {
        use ElementType::*;
        [(U8, 1), (U16, 2), (U32, 3), (S8, 8), (S16, 9), (S32, 10), (F16, 0x10), (F32, 0x20)]
    };

    pub fn texel_size(&self) -> usize {
        self.element.size() * self.channels as usize
    }

    /// The bytes from one row to the next.
    pub fn pitch(&self) -> usize {
        match self.layout {
            Layout::Pitch(bytes) => bytes as usize,
            _ => self.dimensions[0] as usize * self.texel_size(),
        }
    }

    pub fn is_in_array(&self) -> bool {
        !matches!(self.layout, Layout::Linear | Layout::Pitch(_))
    }

    /// Says what is wrong with it, in a buffer of `size` bytes.
    pub(super) fn check(&self, size: usize) -> Result<(), &'static str> {
        if Self::FORMATS.iter().all(|it| it.0 != self.element)
            || ![1, 2, 4].contains(&self.channels)
        {
            return Err("needs 1, 2 or 4 channels of f16, f32, or integers of up to 32 bits");
        }
        let has_its_rank = match (self.layout, &self.dimensions[..]) {
            (Layout::Array, [_] | [_, _] | [_, _, _]) | (Layout::Layered, [_, _] | [_, _, _]) => {
                true
            }
            (Layout::Cube, [width, height, 6]) => width == height,
            (Layout::Linear, [_]) | (Layout::Pitch(_), [_, _]) => true,
            _ => false,
        };
        if !has_its_rank || self.dimensions.contains(&0) {
            return Err("has dims that do not suit its layout");
        }
        if self.sampling.is_none() && !self.is_in_array() {
            return Err("is a surface, which must be in an array");
        }
        let rows: u128 = self.dimensions[1..].iter().map(|&extent| u128::from(extent)).product();
        let row = self.dimensions[0] as usize * self.texel_size();
        let end = u128::try_from(self.base.offset)
            .map(|start| start + (rows - 1) * self.pitch() as u128 + row as u128);
        match row <= self.pitch() && end.is_ok_and(|end| end <= size as u128) {
            true => Ok(()),
            false => Err("has more texels than its buffer"),
        }
    }
}
