//! The allocations of a launch on the device, each between guards.
#![allow(unsafe_code)]

use cudarc::driver::sys;

use super::driver::call;
use crate::{Buffer, Failure, Launch};

/// Each buffer lies between two runs of this many known bytes, which reveal stray stores.
const GUARD_SIZE: usize = 1024;
const GUARD_VALUE: u8 = 0xa5;

pub struct Arena<'a> {
    pub launch: &'a Launch,
    /// That of each buffer. A variable has none until a module is loaded.
    pub addresses: Vec<Option<u64>>,
}

impl<'a> Arena<'a> {
    pub fn new(launch: &'a Launch) -> Result<Self, Failure> {
        let place =
            |buffer: &Buffer| (!buffer.is_variable).then(|| allocate(buffer.size)).transpose();
        Ok(Self { launch, addresses: launch.buffers.iter().map(place).collect::<Result<_, _>>()? })
    }

    pub fn check_guards(&self) -> Result<(), Failure> {
        for (buffer, address) in self.launch.buffers.iter().zip(&self.addresses) {
            let Some(address) = address else { continue };
            for guard in [address - GUARD_SIZE as u64, address + buffer.size as u64] {
                if download(guard, GUARD_SIZE)? != [GUARD_VALUE; GUARD_SIZE] {
                    return Err(Failure::Fault(format!("wrote outside {}", buffer.name)));
                }
            }
        }
        Ok(())
    }

    pub fn release(self) -> Result<(), Failure> {
        self.addresses.into_iter().flatten().try_for_each(free)
    }
}

pub fn allocate(size: usize) -> Result<u64, Failure> {
    let (mut base, size) = (0, size + 2 * GUARD_SIZE);
    call!(cuMemAlloc_v2(&mut base, size));
    call!(cuMemsetD8_v2(base, GUARD_VALUE, size));
    Ok(base + GUARD_SIZE as u64)
}

pub fn free(address: u64) -> Result<(), Failure> {
    call!(cuMemFree_v2(address - GUARD_SIZE as u64));
    Ok(())
}

/// Only the pattern crosses the bus. The device doubles it until the buffer is full.
pub fn fill(address: u64, size: usize, pattern: &[u8]) -> Result<(), Failure> {
    let mut filled = pattern.len().min(size);
    match filled {
        _ if size == 0 => {}
        0 => call!(cuMemsetD8_v2(address, 0, size)),
        _ => call!(cuMemcpyHtoD_v2(address, pattern.as_ptr().cast(), filled)),
    }
    while (1..size).contains(&filled) {
        let more = filled.min(size - filled);
        call!(cuMemcpyDtoD_v2(address + filled as u64, address, more));
        filled += more;
    }
    Ok(())
}

pub fn download(address: u64, size: usize) -> Result<Vec<u8>, Failure> {
    let mut contents = vec![0_u8; size];
    if size > 0 {
        call!(cuMemcpyDtoH_v2(contents.as_mut_ptr().cast(), address, size));
    }
    Ok(contents)
}
