//! The memory of a DLPack tensor, on the host or on a GPU.
//!
//! A capsule is only read and never consumed, so its producer frees the tensor along with it.
#![allow(unsafe_code)]

use std::{ffi::c_void, ops::Range, ptr, slice};

use cudarc::driver::{DriverError, result, sys};
use pyo3::{exceptions::PyTypeError, prelude::*, types::PyCapsule};

use crate::LaunchError;

// DLPack's numbers.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`, with which a `DLManagedTensor` starts.
#[repr(C)]
struct Layout {
    data: usize,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Without them the tensor is dense.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *const c_void,
    deleter: *const c_void,
    flags: u64,
    layout: Layout,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Host,
    Gpu(i32),
}

pub struct Tensor {
    pub place: Place,
    /// The address of its first element.
    pub origin: usize,
    /// The addresses from its lowest byte to its highest.
    pub extent: Range<usize>,
    pub is_writable: bool,
    /// It keeps the memory alive.
    _capsule: Py<PyCapsule>,
}

impl Tensor {
    pub fn new(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        // SAFETY: a capsule's name says what it points to, and that lives as long as it does.
        let (layout, flags) = unsafe {
            if capsule.is_valid_checked(Some(c"dltensor_versioned")) {
                let pointer = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
                let Versioned { layout, flags, .. } = pointer.cast().as_ref();
                (layout, *flags)
            } else {
                (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Layout>().as_ref(), 0)
            }
        };
        let place = match layout.device_type {
            CPU | CUDA_HOST => Place::Host,
            CUDA | CUDA_MANAGED => Place::Gpu(layout.device_id),
            _ => {
                return Err(PyTypeError::new_err("it is neither on the host nor on a CUDA device"));
            }
        };
        let origin = layout.data + layout.byte_offset as usize;
        let Range { start, end } = layout.reach();
        Ok(Self {
            place,
            origin,
            extent: origin.wrapping_add_signed(start)..origin.wrapping_add_signed(end),
            is_writable: flags & (READ_ONLY | IS_COPIED) == 0,
            _capsule: capsule.clone().unbind(),
        })
    }

    /// The bytes of its extent.
    pub fn read(&self) -> PyResult<Vec<u8>> {
        let (start, mut bytes) = (self.extent.start, vec![0; self.extent.len()]);
        // SAFETY: the capsule vouches for the extent.
        match self.place {
            _ if bytes.is_empty() => {}
            Place::Host => unsafe { ptr::copy(start as _, bytes.as_mut_ptr(), bytes.len()) },
            Place::Gpu(id) => {
                on_gpu(id, || unsafe { result::memcpy_dtoh_sync(&mut bytes, start as _) })?
            }
        }
        Ok(bytes)
    }

    /// Replaces the bytes of its extent.
    pub fn write(&self, bytes: &[u8]) -> PyResult<()> {
        assert!(self.is_writable && bytes.len() == self.extent.len());
        let start = self.extent.start;
        // SAFETY: the capsule vouches for the extent, and that it may be written.
        match self.place {
            Place::Host => unsafe { ptr::copy(bytes.as_ptr(), start as _, bytes.len()) },
            Place::Gpu(id) => {
                on_gpu(id, || unsafe { result::memcpy_htod_sync(start as _, bytes) })?
            }
        }
        Ok(())
    }
}

impl Layout {
    /// The bytes that its elements lie in, counted from the first element.
    fn reach(&self) -> Range<isize> {
        let list = |start: *const i64| {
            // SAFETY: each list has a number for each dimension.
            (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, self.rank as usize) })
        };
        let shape = list(self.shape).unwrap_or_default();
        let count = shape.iter().product();
        let (low, high) = match list(self.strides).filter(|_| count > 0) {
            None => (0, count),
            Some(strides) => {
                let steps = shape.iter().zip(strides).map(|(size, stride)| (size - 1) * stride);
                steps.fold((0, 1), |(low, high), step| (low + step.min(0), high + step.max(0)))
            }
        };
        let bits = i64::from(self.bits) * i64::from(self.lanes);
        (low * bits).div_euclid(8) as isize..(high * bits + 7).div_euclid(8) as isize
    }
}

/// Makes a copy in the context that frameworks share, with no other work under way before or after.
fn on_gpu(id: i32, copy: impl FnOnce() -> Result<(), DriverError>) -> PyResult<()> {
    // SAFETY: a tensor on a GPU shows that the driver is loaded. The thread gets its context back.
    let in_context = || unsafe {
        let device = result::device::get(id)?;
        sys::cuCtxPushCurrent_v2(result::primary_ctx::retain(device)?).result()?;
        let outcome = result::ctx::synchronize()
            .and_then(|()| copy())
            .and_then(|()| result::ctx::synchronize());
        sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()).result()?;
        outcome.and(result::primary_ctx::release(device))
    };
    in_context().map_err(|error| LaunchError::new_err(format!("cannot copy a tensor: {error}")))
}
