//! The values of a kernel's parameters.

use serde::{Deserialize, Serialize};

use super::{Buffer, Texture};
use crate::{ElementType, Failure};

pub const POINTER_SIZE: usize = 8;
const TENSOR_MAP_SIZE: usize = 128;
const MAX_TENSOR_RANK: usize = 5;

/// The value of a kernel parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument {
    Pointer(Pointer),
    /// A scalar or a struct, with addresses to be written at byte offsets.
    Bytes {
        bytes: Vec<u8>,
        pointers: Vec<(usize, Pointer)>,
    },
    TensorMap(TensorMap),
    /// The handle of a texture or a surface.
    Texture(Texture),
}

/// An address, in bytes from the start of one of [`Launch::buffers`](super::Launch::buffers).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pointer {
    pub buffer: usize,
    pub offset: i64,
}

/// A tiled TMA descriptor. Lists start with the innermost dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    pub base: Pointer,
    pub element: ElementType,
    pub dimensions: Vec<u64>,
    /// In bytes, for all but the innermost dimension.
    pub strides: Vec<u64>,
    pub tile: Vec<u32>,
    /// 0, 32, 64 or 128 bytes.
    pub swizzle: u32,
}

/// What a back end makes of the arguments that only a driver can give a value.
pub trait Handles {
    /// The bytes of a descriptor for the tensor at `address`.
    fn tensor_map(&mut self, map: &TensorMap, address: u64) -> Result<Vec<u8>, Failure>;

    /// The handle of a texture or a surface whose texels start at `address`.
    fn texture(&mut self, texture: &Texture, address: u64) -> Result<u64, Failure>;
}

impl Argument {
    /// Its bytes, given the addresses of the buffers.
    pub fn pack(&self, addresses: &[u64], handles: &mut impl Handles) -> Result<Vec<u8>, Failure> {
        let address = |it: Pointer| addresses[it.buffer].wrapping_add_signed(it.offset);
        match self {
            Self::Pointer(pointer) => Ok(address(*pointer).to_le_bytes().into()),
            Self::Bytes { bytes, pointers } => {
                let mut bytes = bytes.clone();
                for &(at, pointer) in pointers {
                    bytes[at..][..POINTER_SIZE].copy_from_slice(&address(pointer).to_le_bytes());
                }
                Ok(bytes)
            }
            Self::TensorMap(map) => handles.tensor_map(map, address(map.base)),
            Self::Texture(texture) => {
                Ok(handles.texture(texture, address(texture.base))?.to_le_bytes().into())
            }
        }
    }

    /// Its size, or what is wrong with it.
    pub(super) fn size(&self, buffers: &[Buffer]) -> Result<usize, &'static str> {
        let check = |pointer: &Pointer| {
            (pointer.buffer < buffers.len()).then_some(()).ok_or("points into no buffer")
        };
        match self {
            Self::Pointer(pointer) => check(pointer).map(|()| POINTER_SIZE),
            Self::Bytes { bytes, pointers } => {
                for (at, pointer) in pointers {
                    check(pointer)?;
                    if at.saturating_add(POINTER_SIZE) > bytes.len() {
                        return Err("has an address that runs past the end of its bytes");
                    }
                }
                Ok(bytes.len())
            }
            Self::Texture(texture) => {
                check(&texture.base)?;
                texture.check(buffers[texture.base.buffer].size).map(|()| POINTER_SIZE)
            }
            Self::TensorMap(map) => {
                let rank = map.dimensions.len();
                if rank > MAX_TENSOR_RANK || map.tile.len() != rank || map.strides.len() + 1 != rank
                {
                    return Err(
                        "needs 1 to 5 dims, as many numbers in box, and one fewer in strides",
                    );
                }
                check(&map.base).map(|()| TENSOR_MAP_SIZE)
            }
        }
    }
}
