//! The functions that the driver provides to kernels.
//!
//! Arguments start at R4, a result goes to R4, and the caller has put where to return in R20.

use warpsmith_cubin::copy_function;

use crate::{
    Trap,
    instructions::bulk,
    lanes::{Lanes, lanes_in},
    memory::{Contents, Space},
    printf,
    warp::Step,
};

/// The addresses of system calls count up from this one, which stands for those not modelled.
pub const FIRST_ADDRESS: u64 = 0x7ffc_0000;
const SPACING: u64 = warpsmith_isa::INSTRUCTION_SIZE as u64;
const FIRST_ARGUMENT: usize = 4;
const RETURN_ADDRESS: usize = 20;
/// The driver's heap, unless a program asks for more.
const HEAP_SIZE: u64 = 8 << 20;
const HEAP_NAME: &str = "a block from malloc";
/// The calling convention lets a callee overwrite these, apart from the result.
const CLOBBERED: [usize; 14] = [0, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

const MAX_DIMENSIONS: usize = 5;

#[derive(Clone, Copy)]
enum SystemCall {
    Print,
    FailAssertion,
    Allocate,
    Free,
    /// In bulk, to other blocks. One that is linear has no dimensions.
    Copy {
        dimensions: usize,
        multicasts: bool,
    },
}

pub fn address_of(name: &str) -> u64 {
    let index = SystemCall::all().position(|call| call.name() == name);
    FIRST_ADDRESS + SPACING * index.map_or(0, |index| 1 + index as u64)
}

/// Runs the function at each executing lane's address, and returns from it.
pub fn call(step: &mut Step, addresses: &Lanes<u64>) -> Result<(), Trap> {
    if step.warp.general.len() < step.device.target.limits.min_registers as usize {
        return Err(Trap::fault("a system call from a kernel with too few registers for one"));
    }
    for lane in lanes_in(step.lanes) {
        let number = addresses[lane].wrapping_sub(FIRST_ADDRESS) / SPACING;
        if number == 0 {
            return Err(Trap::Unmodelled("this system call".into()));
        }
        let call = SystemCall::all().nth(number as usize - 1).ok_or_else(|| {
            Trap::in_lane(lane, format!("a call to {:#x}, where no function is", addresses[lane]))
        })?;
        let result = call.run(step, lane)?;
        let is_frugal = step.device.cuda_release.has_frugal_driver(step.device.target);
        let end = if is_frugal { 0 } else { step.warp.general.len() };
        for register in CLOBBERED.into_iter().chain((32..end).filter(|index| index & 4 == 0)) {
            step.warp.general[register][lane] = step.device.noise.next();
        }
        step.warp.general[FIRST_ARGUMENT][lane] = result as u32;
        step.warp.general[FIRST_ARGUMENT + 1][lane] = (result >> 32) as u32;
    }
    let returns = step.warp.general[RETURN_ADDRESS];
    step.warp.paths.scatter(step.lanes, returns);
    Ok(())
}

impl SystemCall {
    fn all() -> impl Iterator<Item = Self> {
        let copies = (0..=MAX_DIMENSIONS).flat_map(|dimensions| {
            [false, true].map(|multicasts| Self::Copy { dimensions, multicasts })
        });
        [Self::Print, Self::FailAssertion, Self::Allocate, Self::Free].into_iter().chain(copies)
    }

    fn name(self) -> String {
        match self {
            Self::Print => "vprintf".into(),
            Self::FailAssertion => "__assertfail".into(),
            Self::Allocate => "malloc".into(),
            Self::Free => "free".into(),
            Self::Copy { dimensions, multicasts } => {
                copy_function((dimensions > 0).then_some(dimensions), false, multicasts)
            }
        }
    }

    fn run(self, step: &mut Step, lane: usize) -> Result<u64, Trap> {
        let word = |index: usize| u64::from(step.warp.general[FIRST_ARGUMENT + index][lane]);
        let [first, second, third] = [0, 2, 4].map(|index| word(index + 1) << 32 | word(index));
        let mut memory = LaneMemory { step, lane };
        match self {
            Self::Print => {
                let format = printf::Memory::string(&mut memory, first)?;
                let (text, argument_count) = printf::format(&format, second, &mut memory)?;
                step.device.printed += &text;
                Ok(argument_count)
            }
            Self::FailAssertion => {
                let condition = printf::Memory::string(&mut memory, first)?;
                let file = printf::Memory::string(&mut memory, second)?;
                let line = third as u32;
                Err(Trap::in_lane(lane, format!("{file}:{line}: assertion `{condition}` failed")))
            }
            Self::Allocate if first > HEAP_SIZE - step.device.heap_in_use => Ok(0),
            Self::Allocate => {
                step.device.heap_in_use += first;
                let garbage = step.device.noise.bytes(first as usize);
                let block = step.device.global.allocate(HEAP_NAME, garbage, 1);
                block.contents = Contents::Garbage;
                Ok(block.address)
            }
            Self::Copy { dimensions, multicasts } => {
                let registers = &step.warp.general[FIRST_ARGUMENT..RETURN_ADDRESS];
                let arguments = Vec::from_iter(registers.iter().map(|register| register[lane]));
                let callers = std::mem::replace(&mut step.lanes, 1 << lane);
                bulk::copy_by_driver(step, &arguments, dimensions, multicasts)?;
                step.lanes = callers;
                Ok(0)
            }
            Self::Free if first == 0 => Ok(0),
            Self::Free => {
                let block = (step.device.global.nearest(first))
                    .filter(|block| block.address == first && block.name == HEAP_NAME)
                    .ok_or_else(|| {
                        Trap::in_lane(lane, format!("free of {first:#x}, which is not in use"))
                    })?;
                block.name = "a block that was freed".into();
                step.device.heap_in_use -= std::mem::take(&mut block.bytes).len() as u64;
                Ok(0)
            }
        }
    }
}

struct LaneMemory<'a, 'step, 'launch> {
    step: &'a mut Step<'step, 'launch>,
    lane: usize,
}

impl printf::Memory for LaneMemory<'_, '_, '_> {
    fn load(&mut self, address: u64, size: usize) -> Result<u64, Trap> {
        Ok(self.step.load(Space::Generic, self.lane, address, size)? as u64)
    }
}
