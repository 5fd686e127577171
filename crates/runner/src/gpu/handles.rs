//! Tensor maps, textures and surfaces, which the driver makes.
#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    mem::zeroed,
    ptr::{null, null_mut},
};

use cudarc::driver::sys;

use super::driver::call;
use crate::{ElementType, Failure, Handles, Layout, Sampling, TensorMap, Texture};

/// What has been made for the arguments of one launch.
#[derive(Default)]
pub struct Objects {
    arrays: Vec<Array>,
    textures: Vec<sys::CUtexObject>,
    surfaces: Vec<sys::CUsurfObject>,
}

/// A CUDA array that stands for some texels of a buffer.
struct Array {
    handle: sys::CUarray,
    address: u64,
    /// The bytes of a row, the rows and the planes.
    extent: [usize; 3],
    is_written: bool,
}

impl Handles for Objects {
    fn tensor_map(&mut self, map: &TensorMap, address: u64) -> Result<Vec<u8>, Failure> {
        encode_tensor_map(map, address)
    }

    fn texture(&mut self, texture: &Texture, address: u64) -> Result<u64, Failure> {
        let (resource, mut handle) = (self.resource(texture, address)?, 0);
        if let Some(sampling) = texture.sampling {
            call!(cuTexObjectCreate(&mut handle, &resource, &sampler(sampling), null()));
            self.textures.push(handle);
        } else {
            call!(cuSurfObjectCreate(&mut handle, &resource));
            self.surfaces.push(handle);
        }
        Ok(handle)
    }
}

impl Objects {
    /// Fills the arrays from their buffers.
    pub fn copy_in(&self) -> Result<(), Failure> {
        self.arrays.iter().try_for_each(|array| array.copy(true))
    }

    /// Brings what has been written to surfaces back to their buffers.
    pub fn copy_out(&self) -> Result<(), Failure> {
        self.arrays.iter().filter(|array| array.is_written).try_for_each(|array| array.copy(false))
    }

    pub fn release(self) -> Result<(), Failure> {
        for texture in self.textures {
            call!(cuTexObjectDestroy(texture));
        }
        for surface in self.surfaces {
            call!(cuSurfObjectDestroy(surface));
        }
        for array in self.arrays {
            call!(cuArrayDestroy(array.handle));
        }
        Ok(())
    }

    fn resource(
        &mut self,
        texture: &Texture,
        address: u64,
    ) -> Result<sys::CUDA_RESOURCE_DESC, Failure> {
        use sys::CUresourcetype::*;
        // SAFETY: zeros describe an array that is null.
        let mut resource: sys::CUDA_RESOURCE_DESC = unsafe { zeroed() };
        let (format, channels) = (format_of(texture.element), texture.channels);
        match texture.layout {
            Layout::Linear => {
                resource.resType = CU_RESOURCE_TYPE_LINEAR;
                resource.res.linear = sys::CUDA_RESOURCE_DESC_st__bindgen_ty_1__bindgen_ty_3 {
                    devPtr: address,
                    format,
                    numChannels: channels,
                    sizeInBytes: texture.pitch(),
                };
            }
            Layout::Pitch(pitch) => {
                resource.resType = CU_RESOURCE_TYPE_PITCH2D;
                resource.res.pitch2D = sys::CUDA_RESOURCE_DESC_st__bindgen_ty_1__bindgen_ty_4 {
                    devPtr: address,
                    format,
                    numChannels: channels,
                    width: texture.dimensions[0] as usize,
                    height: texture.dimensions[1] as usize,
                    pitchInBytes: pitch as usize,
                };
            }
            Layout::Array | Layout::Layered | Layout::Cube => {
                resource.res.array.hArray = self.array(texture, address)?;
            }
        }
        Ok(resource)
    }

    /// A texture and a surface on the same texels share their array.
    fn array(&mut self, texture: &Texture, address: u64) -> Result<sys::CUarray, Failure> {
        let dimension = |axis: usize| texture.dimensions.get(axis).map_or(0, |&it| it as usize);
        let (height, depth, kind) = match (texture.layout, texture.dimensions.len()) {
            (Layout::Layered, 2) => (0, dimension(1), sys::CUDA_ARRAY3D_LAYERED),
            (Layout::Layered, _) => (dimension(1), dimension(2), sys::CUDA_ARRAY3D_LAYERED),
            (Layout::Cube, _) => (dimension(1), dimension(2), sys::CUDA_ARRAY3D_CUBEMAP),
            _ => (dimension(1), dimension(2), 0),
        };
        let (extent, is_written) =
            ([texture.pitch(), height.max(1), depth.max(1)], texture.sampling.is_none());
        if let Some(array) =
            self.arrays.iter_mut().find(|it| (it.address, it.extent) == (address, extent))
        {
            array.is_written |= is_written;
            return Ok(array.handle);
        }
        let descriptor = sys::CUDA_ARRAY3D_DESCRIPTOR {
            Width: dimension(0),
            Height: height,
            Depth: depth,
            Format: format_of(texture.element),
            NumChannels: texture.channels,
            Flags: kind | sys::CUDA_ARRAY3D_SURFACE_LDST,
        };
        let mut handle = null_mut();
        call!(cuArray3DCreate_v2(&mut handle, &descriptor));
        self.arrays.push(Array { handle, address, extent, is_written });
        Ok(handle)
    }
}

impl Array {
    fn copy(&self, is_inward: bool) -> Result<(), Failure> {
        use sys::CUmemorytype::{CU_MEMORYTYPE_ARRAY, CU_MEMORYTYPE_DEVICE};
        let [row, height, depth] = self.extent;
        let (from, to) = match is_inward {
            true => (CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_ARRAY),
            false => (CU_MEMORYTYPE_ARRAY, CU_MEMORYTYPE_DEVICE),
        };
        // Each side reads only the fields of its own kind of memory.
        let copy = sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: from,
            srcHost: null(),
            srcDevice: self.address,
            srcArray: self.handle,
            reserved0: null_mut(),
            srcPitch: row,
            srcHeight: height,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: to,
            dstHost: null_mut(),
            dstDevice: self.address,
            dstArray: self.handle,
            reserved1: null_mut(),
            dstPitch: row,
            dstHeight: height,
            WidthInBytes: row,
            Height: height,
            Depth: depth,
        };
        call!(cuMemcpy3D_v2(&copy));
        Ok(())
    }
}

/// The launch has been checked, so its texels have one of these types.
fn format_of(element: ElementType) -> sys::CUarray_format {
    use sys::CUarray_format::*;
    match element {
        ElementType::U8 => CU_AD_FORMAT_UNSIGNED_INT8,
        ElementType::U16 => CU_AD_FORMAT_UNSIGNED_INT16,
        ElementType::U32 => CU_AD_FORMAT_UNSIGNED_INT32,
        ElementType::S8 => CU_AD_FORMAT_SIGNED_INT8,
        ElementType::S16 => CU_AD_FORMAT_SIGNED_INT16,
        ElementType::S32 => CU_AD_FORMAT_SIGNED_INT32,
        ElementType::F16 => CU_AD_FORMAT_HALF,
        _ => CU_AD_FORMAT_FLOAT,
    }
}

fn sampler(sampling: Sampling) -> sys::CUDA_TEXTURE_DESC {
    use sys::{CUaddress_mode::*, CUfilter_mode::*};
    let modes = [
        CU_TR_ADDRESS_MODE_WRAP,
        CU_TR_ADDRESS_MODE_CLAMP,
        CU_TR_ADDRESS_MODE_MIRROR,
        CU_TR_ADDRESS_MODE_BORDER,
    ];
    let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
    sys::CUDA_TEXTURE_DESC {
        addressMode: sampling.addressing.map(|mode| modes[mode as usize]),
        filterMode: if sampling.is_filtered {
            CU_TR_FILTER_MODE_LINEAR
        } else {
            CU_TR_FILTER_MODE_POINT
        },
        flags: flag(!sampling.normalizes_values, sys::CU_TRSF_READ_AS_INTEGER)
            | flag(sampling.normalizes_coordinates, sys::CU_TRSF_NORMALIZED_COORDINATES),
        borderColor: sampling.border,
        // SAFETY: zeros ask for no mipmaps and no anisotropy.
        ..unsafe { zeroed() }
    }
}

fn encode_tensor_map(map: &TensorMap, address: u64) -> Result<Vec<u8>, Failure> {
    use sys::CUtensorMapDataType_enum::*;
    use sys::CUtensorMapSwizzle_enum::*;
    let element = match map.element {
        // Copies do not care for the sign, and the driver has no such signed types.
        ElementType::U8 | ElementType::S8 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        ElementType::U16 | ElementType::S16 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        ElementType::U32 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        ElementType::S32 => CU_TENSOR_MAP_DATA_TYPE_INT32,
        ElementType::U64 => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        ElementType::S64 => CU_TENSOR_MAP_DATA_TYPE_INT64,
        ElementType::F16 => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        ElementType::Bf16 => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        ElementType::F32 => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        ElementType::F64 => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
    };
    let swizzle = match map.swizzle {
        0 => CU_TENSOR_MAP_SWIZZLE_NONE,
        32 => CU_TENSOR_MAP_SWIZZLE_32B,
        64 => CU_TENSOR_MAP_SWIZZLE_64B,
        128 => CU_TENSOR_MAP_SWIZZLE_128B,
        other => return Err(Failure::Invalid(format!("swizzle {other} is not 0, 32, 64 or 128"))),
    };
    let rank = map.dimensions.len();
    // The padding gives a map of one dimension a list to point at.
    let strides = [map.strides.as_slice(), &[0]].concat();
    let element_strides = vec![1; rank];
    let mut encoded = sys::CUtensorMap { opaque: [0; 16] };
    call!(cuTensorMapEncodeTiled(
        &mut encoded,
        element,
        rank as u32,
        address as *mut c_void,
        map.dimensions.as_ptr(),
        strides.as_ptr(),
        map.tile.as_ptr(),
        element_strides.as_ptr(),
        sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
        swizzle,
        sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
    ));
    Ok(encoded.opaque.iter().flat_map(|word| word.to_le_bytes()).collect())
}
