//! The textures and surfaces of a launch, and where their texels lie.
//!
//! The emulator has no arrays: it reads and writes the buffer that would have filled one.

use std::rc::Rc;

use warpsmith_runner::{ElementType, Failure, Layout, Texture};

use crate::Trap;

/// Handles count up from this one, so that zero and small garbage name nothing.
const FIRST_HANDLE: u32 = 0x5_0000;

/// A texture or a surface whose buffer has been placed.
pub struct Image {
    pub texture: Texture,
    pub address: u64,
}

#[derive(Default)]
pub struct Images(Vec<Rc<Image>>);

impl Images {
    /// Gives the handle of a new object.
    pub fn add(&mut self, texture: &Texture, address: u64) -> Result<u64, Failure> {
        let image = Image { texture: texture.clone(), address };
        if texture.sampling.is_some_and(|it| it.is_filtered) && !image.gives_floats() {
            let message = "a texture of integers can be filtered only with normalized_values";
            return Err(Failure::Invalid(message.into()));
        }
        self.0.push(Rc::new(image));
        Ok(u64::from(FIRST_HANDLE) + self.0.len() as u64 - 1)
    }

    pub fn find(&self, handle: u32, lane: usize) -> Result<Rc<Image>, Trap> {
        self.0.get(handle.wrapping_sub(FIRST_HANDLE) as usize).cloned().ok_or_else(|| {
            Trap::in_lane(lane, format!("{handle:#x} is not the handle of a texture or a surface"))
        })
    }
}

impl Image {
    /// Whether a texture's components are read as floats.
    pub fn gives_floats(&self) -> bool {
        let Texture { element, sampling, .. } = self.texture;
        matches!(element, ElementType::F16 | ElementType::F32)
            || element.size() < 4 && sampling.is_some_and(|it| it.normalizes_values)
    }

    /// The extents of one layer or face, and how many of those there are, if it has any.
    pub fn shape(&self) -> (&[u32], Option<u32>) {
        match (self.texture.layout, &self.texture.dimensions[..]) {
            (Layout::Layered | Layout::Cube, [extents @ .., layers]) => (extents, Some(*layers)),
            (_, extents) => (extents, None),
        }
    }

    /// The address of a row, given its coordinates after x. A layer is the last of those.
    pub fn row(&self, coordinates: &[u32]) -> u64 {
        let axes = coordinates.iter().zip(&self.texture.dimensions[1..]).rev();
        let row = axes.fold(0, |row, (&at, &extent)| row * u64::from(extent) + u64::from(at));
        self.address + row * self.texture.pitch() as u64
    }
}
