//! The calls into the CUDA driver, which is loaded at run time.
//!
//! This runs in the worker process, which ends at its first failure. So nothing is released on
//! the way out of an error.
#![allow(unsafe_code)]

use std::{ffi::CStr, ptr::null_mut};

use cudarc::driver::sys::{self, CUresult};
use warpsmith_cubin::CudaRelease;

use super::{arena::Arena, prepared::Prepared};
use crate::{DeviceFacts, Execution, Failure, Launch, Phases};

const TIMED_BATCHES: usize = 11;

/// Calls a function of the driver, and returns from the caller if it fails.
///
/// Every use passes live handles of the current context, and pointers to as many bytes as the
/// function reads or writes; none is kept after the call.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::gpu::driver::check(stringify!($function), unsafe { sys::$function($($argument),*) })?
    };
}
pub(super) use call;

pub fn check(function: &str, status: CUresult) -> Result<(), Failure> {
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
        let arena = Arena::new(launch)?;
        let mut kernel = phases.time("loading the module", || Prepared::new(&arena, cubin))?;
        phases.time("filling the buffers and copying them in", || kernel.fill())?;
        if launch.is_explained {
            kernel.run_in_phases(&mut phases)?;
        } else {
            kernel.run_once()?;
        }
        let mut execution =
            phases.time("copying the buffers out and checking the inputs", || {
                arena.check_guards()?;
                kernel.collect()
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
        let (mut name, mut multiprocessors) = ([0_u8; 128], 0);
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, self.device));
        let count = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        call!(cuDeviceGetAttribute(&mut multiprocessors, count, self.device));
        Ok(DeviceFacts {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            multiprocessors: multiprocessors.cast_unsigned(),
            resident_blocks: kernel.resident_blocks()?,
        })
    }
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

pub fn synchronize() -> Result<(), Failure> {
    call!(cuCtxSynchronize());
    Ok(())
}
