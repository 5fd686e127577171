//! The calls into the CUDA driver, which is loaded at run time.
//!
//! This runs in the worker process, which ends at its first failure. So nothing is released on
//! the way out of an error.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_void},
    ptr::null_mut,
};

use cudarc::driver::sys::{self, CUresult};
use warpsmith_cubin::{Cubin, CudaRelease};

use crate::{
    Buffer, DeviceFacts, ElementType, Execution, Failure, Launch, Phases, TensorMap, volume,
};

/// A larger cluster must be asked for.
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;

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

/// The newest release of CUDA that this machine's driver serves. No GPU is touched.
pub fn driver_release() -> Option<CudaRelease> {
    let mut number = 0;
    // SAFETY: this loads the system's driver library, which writes one number.
    unsafe { sys::is_culib_present().then(|| sys::cuDriverGetVersion(&mut number)) }?
        .result()
        .ok()?;
    Some(CudaRelease::new((number / 1000) as u8, (number % 1000 / 10) as u8))
}

/// Proof that the driver is loaded and that this thread has a context.
pub struct Driver {
    device: sys::CUdevice,
}

impl Driver {
    pub fn start() -> Result<Self, Failure> {
        // SAFETY: this loads the system's driver library and nothing else.
        if !unsafe { sys::is_culib_present() } {
            let reason = "the CUDA driver (libcuda.so.1) is not installed; `warpsmith run --emulate` needs none";
            return Err(Failure::Unavailable(reason.into()));
        }
        let (mut device, mut context) = (0, null_mut());
        call!(cuInit(0));
        call!(cuDeviceGet(&mut device, 0));
        call!(cuDevicePrimaryCtxRetain(&mut context, device));
        call!(cuCtxSetCurrent(context));
        Ok(Self { device })
    }

    /// Runs a launch whose arguments are known to suit its kernel.
    pub fn execute(&self, launch: &Launch, cubin: &[u8]) -> Result<Execution, Failure> {
        let mut phases = Phases::default();
        let arena =
            phases.time("filling the buffers and copying them in", || Arena::new(launch))?;
        let mut kernel = phases.time("loading the module", || Prepared::new(&arena, cubin))?;
        if launch.is_explained {
            kernel.run_in_phases(&mut phases)?;
        } else {
            kernel.run_once()?;
        }
        let mut execution =
            phases.time("copying the buffers out and checking the inputs", || {
                arena.check_guards()?;
                launch.collect(|index| arena.download(index))
            })?;
        if launch.is_timed {
            let times = (0..TIMED_BATCHES).map(|_| kernel.time_batch());
            execution.microseconds = Some(median(times.collect::<Result<_, _>>()?));
        }
        execution.device = launch.is_explained.then(|| self.facts(&kernel)).transpose()?;
        kernel.unload()?;
        arena.release()?;
        Ok(Execution { phases, ..execution })
    }

    fn facts(&self, kernel: &Prepared) -> Result<DeviceFacts, Failure> {
        let (mut name, mut multiprocessors, mut blocks) = ([0_u8; 128], 0, 0);
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, self.device));
        let count = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        call!(cuDeviceGetAttribute(&mut multiprocessors, count, self.device));
        let (threads, shared) = (volume(kernel.launch.block) as i32, kernel.launch.shared as usize);
        call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
            &mut blocks,
            kernel.function,
            threads,
            shared
        ));
        Ok(DeviceFacts {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            multiprocessors: multiprocessors.cast_unsigned(),
            resident_blocks: blocks.cast_unsigned(),
        })
    }
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The buffers of a launch, on the device.
pub struct Arena<'a> {
    launch: &'a Launch,
    addresses: Vec<u64>,
}

impl<'a> Arena<'a> {
    pub fn new(launch: &'a Launch) -> Result<Self, Failure> {
        let uploads = launch.buffers.iter().map(upload);
        Ok(Self { launch, addresses: uploads.collect::<Result<_, _>>()? })
    }

    /// Gives every buffer its first contents again.
    pub fn refill(&self) -> Result<(), Failure> {
        self.launch.buffers.iter().zip(&self.addresses).try_for_each(|(it, &at)| fill(it, at))
    }

    pub fn download(&self, index: usize) -> Result<Vec<u8>, Failure> {
        download(self.addresses[index], self.launch.buffers[index].size)
    }

    pub fn check_guards(&self) -> Result<(), Failure> {
        for (buffer, &address) in self.launch.buffers.iter().zip(&self.addresses) {
            for guard in [address - GUARD_SIZE as u64, address + buffer.size as u64] {
                if download(guard, GUARD_SIZE)? != [GUARD_VALUE; GUARD_SIZE] {
                    return Err(Failure::Fault(format!("wrote outside {}", buffer.name)));
                }
            }
        }
        Ok(())
    }

    pub fn release(self) -> Result<(), Failure> {
        for address in self.addresses {
            call!(cuMemFree_v2(address - GUARD_SIZE as u64));
        }
        Ok(())
    }
}

/// Puts the buffer between guards on the device, and gives its address.
fn upload(buffer: &Buffer) -> Result<u64, Failure> {
    let (mut base, size) = (0, buffer.size + 2 * GUARD_SIZE);
    call!(cuMemAlloc_v2(&mut base, size));
    call!(cuMemsetD8_v2(base, GUARD_VALUE, size));
    let address = base + GUARD_SIZE as u64;
    fill(buffer, address).map(|()| address)
}

/// Only the pattern crosses the bus. The device doubles it until the buffer is full.
fn fill(buffer: &Buffer, address: u64) -> Result<(), Failure> {
    let mut filled = buffer.pattern.len().min(buffer.size);
    match filled {
        _ if buffer.size == 0 => {}
        0 => call!(cuMemsetD8_v2(address, 0, buffer.size)),
        _ => call!(cuMemcpyHtoD_v2(address, buffer.pattern.as_ptr().cast(), filled)),
    }
    while (1..buffer.size).contains(&filled) {
        let size = filled.min(buffer.size - filled);
        call!(cuMemcpyDtoD_v2(address + filled as u64, address, size));
        filled += size;
    }
    Ok(())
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
pub struct Prepared<'a> {
    launch: &'a Launch,
    module: sys::CUmodule,
    function: sys::CUfunction,
    arguments: Vec<Vec<u8>>,
    /// How many launches are timed together, once that is known.
    batch_size: Option<u32>,
}

impl<'a> Prepared<'a> {
    pub fn new(arena: &Arena<'a>, cubin: &[u8]) -> Result<Self, Failure> {
        let launch = arena.launch;
        let name = CString::new(launch.kernel.as_str())
            .map_err(|_| Failure::Invalid("a kernel's name cannot hold a NUL".into()))?;
        let (mut module, mut function) = (null_mut(), null_mut());
        call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()));
        call!(cuModuleGetFunction(&mut function, module, name.as_ptr()));
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        call!(cuFuncSetAttribute(function, limit, launch.shared.cast_signed()));
        // A launch is checked before it comes here, so the cubin has its kernel.
        let read = Cubin::read(cubin).map_err(|error| Failure::Invalid(error.to_string()))?;
        let kernel = read.kernels.iter().find(|kernel| kernel.name == launch.kernel);
        let cluster = kernel.map_or([1; 3], |kernel| launch.cluster_shape(kernel));
        if cluster.iter().product::<u32>() > PORTABLE_CLUSTER_BLOCKS {
            let allowed =
                sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
            call!(cuFuncSetAttribute(function, allowed, 1));
        }
        let arguments = launch.pack_arguments(&arena.addresses, encode_tensor_map)?;
        Ok(Self { launch, module, function, arguments, batch_size: None })
    }

    pub fn unload(self) -> Result<(), Failure> {
        call!(cuModuleUnload(self.module));
        Ok(())
    }

    pub fn run_once(&mut self) -> Result<(), Failure> {
        self.start(1)?;
        synchronize()
    }

    fn run_in_phases(&mut self, phases: &mut Phases) -> Result<(), Failure> {
        synchronize()?;
        phases.time("the call that launches the kernel", || self.start(1))?;
        phases.time("waiting for the kernel to end", synchronize)
    }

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

    /// The microseconds of one launch, as the mean of a batch.
    pub fn time_batch(&mut self) -> Result<f64, Failure> {
        let count = match self.batch_size {
            Some(count) => count,
            None => ((BATCH_MICROSECONDS / self.time(1)?) as u32).clamp(1, MAX_BATCH_SIZE),
        };
        self.batch_size = Some(count);
        self.time(count)
    }

    fn time(&mut self, count: u32) -> Result<f64, Failure> {
        let (mut begin, mut end, mut milliseconds) = (null_mut(), null_mut(), 0.0);
        call!(cuEventCreate(&mut begin, 0));
        call!(cuEventCreate(&mut end, 0));
        // One launch ahead of the first event keeps the GPU busy while the rest are queued.
        self.start(1)?;
        call!(cuEventRecord(begin, null_mut()));
        self.start(count)?;
        call!(cuEventRecord(end, null_mut()));
        call!(cuEventSynchronize(end));
        call!(cuEventElapsedTime_v2(&mut milliseconds, begin, end));
        call!(cuEventDestroy_v2(begin));
        call!(cuEventDestroy_v2(end));
        Ok(f64::from(milliseconds) * 1000.0 / f64::from(count))
    }
}

fn synchronize() -> Result<(), Failure> {
    call!(cuCtxSynchronize());
    Ok(())
}
