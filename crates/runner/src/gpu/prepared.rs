//! A loaded module, with the arguments of its launch packed: running it and timing it.
#![allow(unsafe_code)]

use std::{
    ffi::{CString, c_void},
    ptr::null_mut,
};

use cudarc::driver::sys;
use warpsmith_cubin::Cubin;

use super::{
    arena::{self, Arena},
    driver::{call, synchronize},
    handles::Objects,
};
use crate::{Execution, Failure, Launch, Phases, Relocation, Role, Step, volume};

/// A larger cluster must be asked for.
const PORTABLE_CLUSTER_BLOCKS: u128 = 8;
/// A batch of launches is sized to last about this long, within `MAX_BATCH_SIZE`.
const BATCH_MICROSECONDS: f64 = 1500.0;
const MAX_BATCH_SIZE: u32 = 25;
/// Clearing this many bytes keeps the GPU busy for longer than it takes to queue a launch.
const DELAY_BYTES: usize = 128 << 20;

pub struct Prepared<'a> {
    launch: &'a Launch,
    module: sys::CUmodule,
    /// Those of the buffers, with the variables where this module has them.
    addresses: Vec<u64>,
    relocation: Relocation,
    objects: Objects,
    kernels: Vec<Kernel<'a>>,
    /// How many launches are timed together, once that is known.
    batch_size: Option<u32>,
    rewind: Option<Rewind>,
}

struct Kernel<'a> {
    step: &'a Step,
    function: sys::CUfunction,
    arguments: Vec<Vec<u8>>,
}

/// What lets a recorded launch start from its first contents each time that it is timed.
struct Rewind {
    /// For each buffer that the launch changes: its index, and the address of a copy.
    copies: Vec<(usize, u64)>,
    delay: u64,
}

fn c_name(name: &str) -> Result<CString, Failure> {
    CString::new(name).map_err(|_| Failure::Invalid("a name cannot hold a NUL".into()))
}

impl<'a> Prepared<'a> {
    pub fn new(arena: &Arena<'a>, cubin: &[u8]) -> Result<Self, Failure> {
        let (launch, mut module) = (arena.launch, null_mut());
        call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()));
        let mut addresses = Vec::new();
        for (buffer, address) in launch.buffers.iter().zip(&arena.addresses) {
            let mut address = address.unwrap_or(0);
            if buffer.is_variable {
                let name = c_name(&buffer.name)?;
                call!(cuModuleGetGlobal_v2(&mut address, null_mut(), module, name.as_ptr()));
            }
            addresses.push(address);
        }
        let read = Cubin::read(cubin).map_err(|error| Failure::Invalid(error.to_string()))?;
        let (mut objects, mut kernels) = (Objects::default(), Vec::new());
        for step in &launch.steps {
            let arguments = step.arguments.iter().map(|it| it.pack(&addresses, &mut objects));
            let arguments = arguments.collect::<Result<_, _>>()?;
            let cluster = step.cluster_shape(step.kernel_in(&read, &launch.buffers)?);
            kernels.push(Kernel {
                step,
                function: find_function(module, step, cluster)?,
                arguments,
            });
        }
        let relocation = Relocation::new(&launch.buffers, &addresses);
        Ok(Self {
            launch,
            module,
            addresses,
            relocation,
            objects,
            kernels,
            batch_size: None,
            rewind: None,
        })
    }

    pub fn unload(self) -> Result<(), Failure> {
        if let Some(Rewind { copies, delay }) = self.rewind {
            copies.into_iter().map(|copy| copy.1).chain([delay]).try_for_each(arena::free)?;
        }
        self.objects.release()?;
        call!(cuModuleUnload(self.module));
        Ok(())
    }

    /// Gives every buffer its first contents.
    pub fn fill(&self) -> Result<(), Failure> {
        for (buffer, &address) in self.launch.buffers.iter().zip(&self.addresses) {
            if buffer.keeps_initializer() {
                continue;
            } else if buffer.recorded_at.is_some() && !buffer.pattern.is_empty() {
                arena::fill(address, buffer.size, &self.relocation.contents(buffer))?;
            } else {
                arena::fill(address, buffer.size, &buffer.pattern)?;
            }
        }
        self.objects.copy_in()
    }

    /// Gathers the outputs and checks the inputs.
    pub fn collect(&self) -> Result<Execution, Failure> {
        self.objects.copy_out()?;
        let download =
            |index: usize| arena::download(self.addresses[index], self.launch.buffers[index].size);
        self.launch.collect(&self.relocation, download)
    }

    /// For each step, how many of its blocks a multiprocessor holds.
    pub fn resident_blocks(&self) -> Result<Vec<u32>, Failure> {
        let resident = |Kernel { step, function, .. }: &Kernel| {
            let (mut blocks, threads) = (0, volume(step.block) as i32);
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                *function,
                threads,
                step.shared as usize
            ));
            Ok(blocks.cast_unsigned())
        };
        self.kernels.iter().map(resident).collect()
    }

    pub fn run_once(&mut self) -> Result<(), Failure> {
        self.start(1)?;
        synchronize()
    }

    pub fn run_in_phases(&mut self, phases: &mut Phases) -> Result<(), Failure> {
        synchronize()?;
        phases.time("the call that launches the kernel", || self.start(1))?;
        phases.time("waiting for the kernel to end", synchronize)
    }

    /// Queues the steps `count` times.
    fn start(&mut self, count: u32) -> Result<(), Failure> {
        (0..count).try_for_each(|_| self.kernels.iter_mut().try_for_each(Kernel::start))
    }

    /// The microseconds of one launch: the mean of a batch, or of a recorded launch a single one.
    pub fn time_batch(&mut self) -> Result<f64, Failure> {
        if self.launch.is_recorded() {
            return self.time(1, Self::rewind);
        }
        // One launch ahead of the first event keeps the GPU busy while the rest are queued.
        let lead = |this: &mut Self| this.start(1);
        let count = match self.batch_size {
            Some(count) => count,
            None => ((BATCH_MICROSECONDS / self.time(1, lead)?) as u32).clamp(1, MAX_BATCH_SIZE),
        };
        self.batch_size = Some(count);
        self.time(count, lead)
    }

    /// A program's kernel may hang or fault on its own output, so it gets its first contents again.
    fn rewind(&mut self) -> Result<(), Failure> {
        let buffers = &self.launch.buffers;
        if self.rewind.is_none() {
            self.fill()?;
            let mut copies = Vec::new();
            for (index, buffer) in buffers.iter().enumerate().filter(|it| it.1.role != Role::Input)
            {
                let copy = arena::allocate(buffer.size)?;
                call!(cuMemcpyDtoD_v2(copy, self.addresses[index], buffer.size));
                copies.push((index, copy));
            }
            self.rewind = Some(Rewind { copies, delay: arena::allocate(DELAY_BYTES)? });
        }
        let Some(Rewind { copies, delay }) = &self.rewind else { return Ok(()) };
        for &(index, copy) in copies {
            call!(cuMemcpyDtoD_v2(self.addresses[index], copy, buffers[index].size));
        }
        call!(cuMemsetD8_v2(*delay, 0, DELAY_BYTES));
        Ok(())
    }

    fn time(
        &mut self,
        count: u32,
        lead: impl Fn(&mut Self) -> Result<(), Failure>,
    ) -> Result<f64, Failure> {
        let (mut begin, mut end, mut milliseconds) = (null_mut(), null_mut(), 0.0);
        call!(cuEventCreate(&mut begin, 0));
        call!(cuEventCreate(&mut end, 0));
        lead(self)?;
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

/// The step's kernel, with the driver told what it will be asked for.
fn find_function(
    module: sys::CUmodule,
    step: &Step,
    cluster: [u32; 3],
) -> Result<sys::CUfunction, Failure> {
    use sys::CUfunction_attribute::*;
    let (name, mut function) = (c_name(&step.kernel)?, null_mut());
    call!(cuModuleGetFunction(&mut function, module, name.as_ptr()));
    call!(cuFuncSetAttribute(
        function,
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        step.shared.cast_signed()
    ));
    if volume(cluster) > PORTABLE_CLUSTER_BLOCKS {
        call!(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    }
    Ok(function)
}

impl Kernel<'_> {
    fn start(&mut self) -> Result<(), Failure> {
        let Step { grid, block, shared, .. } = *self.step;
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
        call!(cuLaunchKernelEx(&configuration, self.function, table, null_mut()));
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
        if let Some([x, y, z]) = self.step.cluster {
            let mut cluster = blank(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
            cluster.value.clusterDim = sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z };
            attributes.push(cluster);
        }
        if self.step.is_cooperative {
            let mut cooperative = blank(CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
            cooperative.value.cooperative = 1;
            attributes.push(cooperative);
        }
        attributes
    }
}
