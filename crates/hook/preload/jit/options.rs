//! The options of the driver's JIT: what they mean to ptxas, and the logs that they ask for.

use std::{ffi::c_uint, ptr, slice};

use super::Order;
use crate::{driver, job::Caller};

pub type Keys = *const c_uint;
pub type Values = *mut usize;

// `CUjit_option`.
const MAX_REGISTERS: c_uint = 0;
const THREADS_PER_BLOCK: c_uint = 1;
const INFO_LOG: [c_uint; 2] = [3, 4];
const ERROR_LOG: [c_uint; 2] = [5, 6];
const OPTIMIZATION_LEVEL: c_uint = 7;
const TARGET: c_uint = 9;
const DEBUG_INFO: c_uint = 11;
const VERBOSE: c_uint = 12;
const LINE_INFO: c_uint = 13;
const CACHE_MODE: c_uint = 14;
const HOST_SYMBOL_COUNT: c_uint = 19;
const MIN_BLOCKS: c_uint = 31;
const MAX_THREADS: c_uint = 32;
const OVERRIDE_DIRECTIVES: c_uint = 33;

/// A `CUjit_target` is an architecture's number, and above this bit what follows that in its name.
const SUFFIX_SHIFT: u32 = 16;
/// A multiprocessor has four schedulers. Each has this many registers for a lane of all its warps,
/// and gives them out in eights.
const SCHEDULER_REGISTERS: u32 = 512;
const MOST_REGISTERS: u32 = 255;

/// The caller's arrays.
#[derive(Clone, Copy)]
pub struct Options {
    pub count: c_uint,
    pub keys: Keys,
    pub values: Values,
}

impl Options {
    pub const NONE: Self = Self { count: 0, keys: ptr::null(), values: ptr::null_mut() };

    fn place(self, key: c_uint) -> Option<Values> {
        let count =
            if self.keys.is_null() || self.values.is_null() { 0 } else { self.count as usize };
        // SAFETY: both arrays have that many entries.
        (0..count)
            .rev()
            .find_map(|at| unsafe { (*self.keys.add(at) == key).then(|| self.values.add(at)) })
    }

    /// A number is stored in the place of a pointer.
    fn number(self, key: c_uint) -> Option<u32> {
        self.place(key).map(|place| unsafe { *place } as u32)
    }

    fn nonzero(self, key: c_uint) -> Option<u32> {
        self.number(key).filter(|&number| number != 0)
    }

    /// Whether undefined variables are to be found on the host, which only a link can do.
    pub fn binds_host_symbols(self) -> bool {
        self.nonzero(HOST_SYMBOL_COUNT).is_some()
    }

    /// The architecture that they name.
    pub fn target(self) -> Option<String> {
        let target = self.nonzero(TARGET)?;
        let suffix = ["", "a", "f"].get((target >> SUFFIX_SHIFT) as usize)?;
        Some(format!("sm_{}{suffix}", target as u16))
    }

    pub fn for_ptxas(self) -> Vec<String> {
        let fitting = |threads: u32| {
            (SCHEDULER_REGISTERS / threads.div_ceil(4 * 32) / 8 * 8).min(MOST_REGISTERS)
        };
        let limits = [self.nonzero(MAX_REGISTERS), self.nonzero(THREADS_PER_BLOCK).map(fitting)];
        let level = self.number(OPTIMIZATION_LEVEL).filter(|_| self.nonzero(DEBUG_INFO).is_none());
        let numbers = [
            ("-maxrregcount", limits.into_iter().flatten().min()),
            ("-O", level),
            ("-minnctapersm", self.nonzero(MIN_BLOCKS)),
            ("-maxntid", self.nonzero(MAX_THREADS)),
        ];
        let flags = [
            ("-g", self.nonzero(DEBUG_INFO).is_some()),
            ("-lineinfo", self.nonzero(LINE_INFO).is_some()),
            ("-v", self.nonzero(VERBOSE).is_some()),
            ("-dlcm=cg", self.number(CACHE_MODE) == Some(1)),
            ("-dlcm=ca", self.number(CACHE_MODE) == Some(2)),
            ("-override-directive-values", self.nonzero(OVERRIDE_DIRECTIVES).is_some()),
        ];
        let numbers = numbers.into_iter().filter_map(|(name, it)| Some(format!("{name}={}", it?)));
        numbers.chain(flags.into_iter().filter(|it| it.1).map(|it| it.0.into())).collect()
    }

    pub(super) fn order(self, architectures: Vec<String>) -> Order {
        Order {
            caller: Caller::Driver,
            release: driver::release(),
            architectures,
            options: self.for_ptxas(),
        }
    }

    /// The info log and the error log. The driver replaces their capacities by what it has written,
    /// so this must come before it sees them.
    pub fn logs(self) -> [Log; 2] {
        [INFO_LOG, ERROR_LOG].map(|[buffer, size]| {
            let start = self.place(buffer).map_or(0, |place| unsafe { *place });
            let capacity = self.number(size).filter(|_| start != 0).unwrap_or(0) as usize;
            let log = Log { start, capacity, size: self.place(size).unwrap_or_default() as usize };
            log.bytes().iter_mut().take(1).for_each(|first| *first = 0);
            log
        })
    }
}

/// A buffer of the caller's, by its address and that of its size.
#[derive(Clone, Copy)]
pub struct Log {
    start: usize,
    capacity: usize,
    size: usize,
}

impl Log {
    fn bytes<'a>(self) -> &'a mut [u8] {
        // SAFETY: a caller keeps its buffers for as long as the driver may write to them.
        if self.capacity == 0 {
            &mut []
        } else {
            unsafe { slice::from_raw_parts_mut(self.start as _, self.capacity) }
        }
    }

    /// Puts text before what the driver has written, and cuts off what does not fit.
    pub fn prepend(self, text: &str) {
        let bytes = self.bytes();
        if bytes.is_empty() || text.is_empty() {
            return;
        }
        let mut all =
            [text.as_bytes(), bytes.split(|&byte| byte == 0).next().unwrap_or_default()].concat();
        all.truncate(bytes.len() - 1);
        all.push(0);
        bytes[..all.len()].copy_from_slice(&all);
        // SAFETY: it keeps its values as long.
        unsafe { *(self.size as Values) = all.len() - 1 };
    }
}
