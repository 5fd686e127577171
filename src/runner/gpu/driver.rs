//! The calls into the CUDA driver, which is loaded at run time.
//!
//! This runs in the worker process, which ends at its first failure. So nothing is released on
//! the way out of an error.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use crate::runner::{ElementType, Execution, Failure, Launch, TensorMap};

/// Each buffer lies between two runs of this many known bytes, which reveal stray stores.
const GUARD_SIZE: usize = 1024;
const GUARD_VALUE: u8 = 0xa5;
const TIMED_BATCHES: usize = 11;
/// A batch of launches is sized to last about this long, within `MAX_BATCH_SIZE`.
const BATCH_MICROSECONDS: f64 = 1500.0;
const MAX_BATCH_SIZE: u32 = 25;

/// Calls a function of the driver, and returns from the caller if it fails.
///
/// Every use passes live handles of the current context, and pointers to as many bytes as the
/// function reads or writes; none is kept after the call.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), unsafe { sys::$function($($argument),*) })?
    };
}

fn check(function: &str, status: CUresult) -> Result<(), Failure> {
    status.result().map_err(|error| {
        let name = error.error_name().map_or("an unknown error".into(), |it| it.to_string_lossy());
        Failure::Fault(format!("{function}: {name}"))
    })
}

/// Proof that the driver is loaded and that this thread has a context.
pub struct Driver(());

impl Driver {
    pub fn start() -> Result<Self, Failure> {
        // SAFETY: this loads the system's driver library and nothing else.
        if !unsafe { sys::is_culib_present() } {
            let reason = "the CUDA driver (libcuda.so.1) is not installed; --emulate needs none";
            return Err(Failure::Unavailable(reason.into()));
        }
        let (mut device, mut context) = (0, null_mut());
        call!(cuInit(0));
        call!(cuDeviceGet(&mut device, 0));
        call!(cuDevicePrimaryCtxRetain(&mut context, device));
        call!(cuCtxSetCurrent(context));
        Ok(Self(()))
    }

    /// Runs a launch whose arguments are known to suit its kernel.
    pub fn execute(&self, launch: &Launch, cubin: &[u8]) -> Result<Execution, Failure> {
        let name = CString::new(launch.kernel.as_str())
            .map_err(|_| Failure::Invalid("a kernel's name cannot hold a NUL".into()))?;
        let (mut module, mut function) = (null_mut(), null_mut());
        call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()));
        call!(cuModuleGetFunction(&mut function, module, name.as_ptr()));
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        call!(cuFuncSetAttribute(function, limit, launch.shared.cast_signed()));

        let uploads = launch.buffers.iter().map(|buffer| upload(&buffer.contents()));
        let addresses = uploads.collect::<Result<Vec<_>, _>>()?;
        let arguments = launch.pack_arguments(&addresses, encode_tensor_map)?;
        let mut kernel = Prepared { launch, function, arguments };
        kernel.start(1)?;
        call!(cuCtxSynchronize());

        for (buffer, &address) in launch.buffers.iter().zip(&addresses) {
            for guard in [address - GUARD_SIZE as u64, address + buffer.size as u64] {
                if download(guard, GUARD_SIZE)? != [GUARD_VALUE; GUARD_SIZE] {
                    return Err(Failure::Fault(format!("wrote outside {}", buffer.name)));
                }
            }
        }
        let mut execution =
            launch.collect(|at| download(addresses[at], launch.buffers[at].size))?;
        if launch.is_timed {
            execution.microseconds = Some(kernel.median_microseconds()?);
        }
        for address in addresses {
            call!(cuMemFree_v2(address - GUARD_SIZE as u64));
        }
        call!(cuModuleUnload(module));
        Ok(execution)
    }
}

/// Puts `contents` between guards on the device, and gives its address.
fn upload(contents: &[u8]) -> Result<u64, Failure> {
    let (mut base, size) = (0, contents.len() + 2 * GUARD_SIZE);
    call!(cuMemAlloc_v2(&mut base, size));
    call!(cuMemsetD8_v2(base, GUARD_VALUE, size));
    let address = base + GUARD_SIZE as u64;
    if !contents.is_empty() {
        call!(cuMemcpyHtoD_v2(address, contents.as_ptr().cast(), contents.len()));
    }
    Ok(address)
}

fn download(address: u64, size: usize) -> Result<Vec<u8>, Failure> {
    let mut contents = vec![0_u8; size];
    if size > 0 {
        call!(cuMemcpyDtoH_v2(contents.as_mut_ptr().cast(), address, size));
    }
    Ok(contents)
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

/// A loaded kernel with its packed arguments.
struct Prepared<'a> {
    launch: &'a Launch,
    function: sys::CUfunction,
    arguments: Vec<Vec<u8>>,
}

impl Prepared<'_> {
    /// Queues the kernel `count` times.
    fn start(&mut self, count: u32) -> Result<(), Failure> {
        let Launch { grid, block, shared, .. } = *self.launch;
        let mut attributes = self.attributes();
        let configuration = sys::CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared,
            hStream: null_mut(),
            attrs: if attributes.is_empty() { null_mut() } else { attributes.as_mut_ptr() },
            numAttrs: attributes.len() as u32,
        };
        let mut pointers: Vec<*mut c_void> =
            self.arguments.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()).collect();
        let table = if pointers.is_empty() { null_mut() } else { pointers.as_mut_ptr() };
        for _ in 0..count {
            call!(cuLaunchKernelEx(&configuration, self.function, table, null_mut()));
        }
        Ok(())
    }

    fn attributes(&self) -> Vec<sys::CUlaunchAttribute> {
        use sys::CUlaunchAttributeID_enum::*;
        let blank = |id| sys::CUlaunchAttribute {
            id,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { pad: [0; 64] },
        };
        let mut attributes = Vec::new();
        if let Some([x, y, z]) = self.launch.cluster {
            let mut cluster = blank(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
            cluster.value.clusterDim = sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z };
            attributes.push(cluster);
        }
        if self.launch.is_cooperative {
            let mut cooperative = blank(CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
            cooperative.value.cooperative = 1;
            attributes.push(cooperative);
        }
        attributes
    }

    fn median_microseconds(&mut self) -> Result<f64, Failure> {
        let (mut begin, mut end) = (null_mut(), null_mut());
        call!(cuEventCreate(&mut begin, 0));
        call!(cuEventCreate(&mut end, 0));
        let mut time_batch = |count: u32| {
            let mut milliseconds = 0.0;
            // One launch ahead of the first event keeps the GPU busy while the rest are queued.
            self.start(1)?;
            call!(cuEventRecord(begin, null_mut()));
            self.start(count)?;
            call!(cuEventRecord(end, null_mut()));
            call!(cuEventSynchronize(end));
            call!(cuEventElapsedTime_v2(&mut milliseconds, begin, end));
            Ok::<_, Failure>(f64::from(milliseconds) * 1000.0 / f64::from(count))
        };
        let count = ((BATCH_MICROSECONDS / time_batch(1)?) as u32).clamp(1, MAX_BATCH_SIZE);
        let times = (0..TIMED_BATCHES).map(|_| time_batch(count));
        let mut times = times.collect::<Result<Vec<_>, _>>()?;
        call!(cuEventDestroy_v2(begin));
        call!(cuEventDestroy_v2(end));
        times.sort_by(f64::total_cmp);
        Ok(times[TIMED_BATCHES / 2])
    }
}
