//! Lets a caller look at a thread before each of its instructions, as a debugger would.

use crate::{
    lanes::has_lane,
    memory::{Access, Space},
    warp::Step,
};

/// It is called for the first thread of the first block.
pub type Observer = Box<dyn FnMut(&mut Stop)>;

/// A thread that is about to run an instruction.
pub struct Stop<'s, 'a, 'launch> {
    /// That of the instruction. The kernel lies at zero, and a linked module's functions after it.
    pub address: u32,
    step: &'s mut Step<'a, 'launch>,
}

#[derive(Clone, Copy, Debug)]
pub enum Memory {
    Generic,
    Local,
    Shared,
    Constant { bank: u8 },
}

pub(crate) fn observe(observer: &mut Observer, step: &mut Step, address: u32) {
    if step.block.id == [0; 3] && step.warp.index == 0 && has_lane(step.lanes, 0) {
        observer(&mut Stop { address, step });
    }
}

impl Stop<'_, '_, '_> {
    pub fn register(&self, index: usize) -> Option<u32> {
        self.step.warp.general.get(index).map(|lanes| lanes[0])
    }

    /// The address of a global variable of the module.
    pub fn variable(&self, name: &str) -> Option<u64> {
        self.step.device.global.allocations.iter().find(|it| it.name == name).map(|it| it.address)
    }

    pub fn byte(&mut self, memory: Memory, address: u64) -> Option<u8> {
        let space = match memory {
            Memory::Generic => Space::Generic,
            Memory::Local => Space::Local,
            Memory::Shared => Space::Shared,
            Memory::Constant { bank } => {
                return Some(self.step.device.constant(bank, address as i64, 1).ok()?[0]);
            }
        };
        Some(self.step.memory(space, 0, address, 1, Access::Read).ok()?[0])
    }
}
