//! Texture and surface instructions.
//!
//! Hopper has their handle in a uniform register. Older machines have it among the general
//! registers, or in a constant bank, where ptxas finds that of a parameter.

pub mod fetch;
mod sampler;
pub mod surface;

use std::rc::Rc;

use warpsmith_isa::{Modifier, Operand, Register, RegisterFile};

use crate::{
    Trap,
    memory::from_bytes,
    operands::{Operands, Word},
    textures::Image,
    warp::Step,
};

const HINTS: &[Modifier] = &[Modifier::NODEP, Modifier::NDV];

#[derive(Clone, Copy)]
enum Handle {
    Register(Word),
    Constant { bank: u8, word: u32 },
}

impl Handle {
    /// Takes one that is not among the general registers. `None` is for a bindless instruction.
    fn of(it: &mut Operands) -> Option<Self> {
        if it.has(Modifier::BINDLESS) {
            return None;
        }
        let uniform = it.take(|source| in_file(source, RegisterFile::Uniform));
        Some(match uniform {
            Some(register) => {
                if immediate(it).is_some_and(|index| index != 0) {
                    drop(it.refuse("an index beside a handle"));
                }
                Self::Register(it.run(register, register.count))
            }
            None => {
                let [bank, word] = [(); 2].map(|()| immediate(it).unwrap_or(0));
                Self::Constant { bank: bank as u8, word }
            }
        })
    }

    fn image(self, step: &Step, lane: usize) -> Result<Rc<Image>, Trap> {
        let handle = match self {
            Self::Register(word) => step.read_lane(word, lane),
            Self::Constant { bank, word } => {
                let bytes = step.device.constant(bank, 4 * i64::from(word), 4);
                from_bytes(bytes.map_err(Trap::fault)?) as u32
            }
        };
        step.device.images.find(handle, lane)
    }
}

fn in_file(source: Operand, file: RegisterFile) -> Option<Register> {
    match source {
        Operand::Register(register) if register.file == file => Some(register),
        _ => None,
    }
}

fn immediate(it: &mut Operands) -> Option<u32> {
    it.take(|source| if let Operand::Immediate(bits) = source { Some(bits) } else { None })
}

/// Each word of a run of registers.
fn words_of(it: &mut Operands, run: Register) -> impl Iterator<Item = Word> + use<> {
    let first = it.run(run, run.count);
    (0..run.count).map(move |index| first.offset(index))
}
