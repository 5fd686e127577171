//! Reads the driver's descriptions of a texture or a surface.

use warpsmith_hook::{DESCRIPTION_BYTES, Request};

use super::{Memory, Obstacle, ParameterKind, Pending, memory::words};
use crate::{Addressing, Layout, Pointer, Sampling, Texture};

// The kinds of resource, and the flags of arrays and of sampling, as the driver numbers them.
const ARRAY: u32 = 0;
const LINEAR: u32 = 2;
const PITCHED: u32 = 3;
const LAYERED: u32 = 1;
const CUBE: u32 = 4;
const READS_INTEGERS: u32 = 1;
const NORMALIZES_COORDINATES: u32 = 2;
const SRGB: u32 = 0x10;

/// A texture whose texels have no buffer yet.
pub struct Described {
    texture: Texture,
    /// Its array, or else its address.
    storage: u64,
}

/// A C struct, whose fields are read by their offsets.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.0[offset..].as_chunks().0[0])
    }

    fn wide(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.0[offset..].as_chunks().0[0])
    }
}

/// What an argument stands for, if it is a handle.
pub fn describe(
    pending: &mut Pending,
    value: &[u8],
    kind: ParameterKind,
) -> Result<Option<Described>, Obstacle> {
    // A kernel may be given no texture, if it takes a path that needs none.
    let Some(handle) = words(value).next().filter(|&it| it != 0 && kind != ParameterKind::Bytes)
    else {
        return Ok(None);
    };
    let is_surface = kind == ParameterKind::Surface;
    let reply = pending.ask(Request::Texture, &[handle, is_surface.into()])?;
    let [resource, sampling, array] = reply.bytes.as_chunks::<DESCRIPTION_BYTES>().0 else {
        return Err(Obstacle::Gone);
    };
    let sampling = (!is_surface)
        .then(|| read_sampling(&Fields(sampling)).ok_or(Obstacle::Texture))
        .transpose()?;
    read_resource(&Fields(resource), &Fields(array), sampling).map(Some).ok_or(Obstacle::Texture)
}

/// A `CUDA_RESOURCE_DESC`, and the `CUDA_ARRAY3D_DESCRIPTOR` of any array that it names.
fn read_resource(
    resource: &Fields,
    array: &Fields,
    sampling: Option<Sampling>,
) -> Option<Described> {
    let (format, channels) = match resource.word(0) {
        ARRAY => (array.word(24), array.word(28)),
        _ => (resource.word(16), resource.word(20)),
    };
    let element = Texture::FORMATS.iter().find(|it| it.1 == format)?.0;
    let (layout, extents) = match (resource.word(0), array.word(32) & (LAYERED | CUBE)) {
        (LINEAR, _) => (
            Layout::Linear,
            vec![resource.wide(24) / (element.size() as u64 * u64::from(channels))],
        ),
        (PITCHED, _) => {
            (Layout::Pitch(resource.wide(40) as u32), vec![resource.wide(24), resource.wide(32)])
        }
        (ARRAY, flags) => {
            let layouts = [(0, Layout::Array), (LAYERED, Layout::Layered), (CUBE, Layout::Cube)];
            (layouts.iter().find(|it| it.0 == flags)?.1, [0, 8, 16].map(|at| array.wide(at)).into())
        }
        _ => return None,
    };
    let dimensions = extents.into_iter().filter(|&it| it != 0).map(|it| it as u32).collect();
    let base = Pointer { buffer: 0, offset: 0 };
    Some(Described {
        texture: Texture { base, element, channels, dimensions, layout, sampling },
        storage: resource.wide(8),
    })
}

/// A `CUDA_TEXTURE_DESC`.
fn read_sampling(fields: &Fields) -> Option<Sampling> {
    let [x, y, z] = [0, 4, 8].map(|at| Addressing::from_repr(fields.word(at) as usize));
    let flags = Some(fields.word(16)).filter(|flags| flags & SRGB == 0)?;
    Some(Sampling {
        is_filtered: fields.word(12) != 0,
        addressing: [x?, y?, z?],
        normalizes_coordinates: flags & NORMALIZES_COORDINATES != 0,
        normalizes_values: flags & READS_INTEGERS == 0,
        border: [40, 44, 48, 52].map(|at| f32::from_bits(fields.word(at))),
    })
}

impl Described {
    /// That of its texels, unless they are in an array.
    pub fn address(&self) -> Option<u64> {
        (!self.texture.is_in_array()).then_some(self.storage)
    }

    pub fn place(self, pending: &mut Pending, memory: &mut Memory) -> Result<Texture, Obstacle> {
        let Self { texture, storage } = self;
        let base = if texture.is_in_array() {
            let (rows, planes) = match (texture.layout, &texture.dimensions[1..]) {
                (Layout::Layered, &[layers]) => (1, layers),
                (_, rest) => {
                    (rest.first().copied().unwrap_or(1), rest.get(1).copied().unwrap_or(1))
                }
            };
            let extent = [texture.pitch() as u64, rows.into(), planes.into()];
            Pointer { buffer: memory.add_array(pending, storage, extent)?, offset: 0 }
        } else {
            memory.pointer(storage).ok_or(Obstacle::Texture)?
        };
        Ok(Texture { base, ..texture })
    }
}
