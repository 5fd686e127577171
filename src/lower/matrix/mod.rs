//! The tensor cores, and the copies that feed them.

mod copy;
mod tiles;
mod warp;
mod warpgroup;
mod widened;

use warpsmith_isa::{Modifier as M, Modifiers, Opcode};

use super::{Lowering, Outcome, operands::elements};
use crate::{
    ir::{Build, Machine, Operand, Traits},
    ptx::{self, Modifier},
};

/// One lane's part of a matrix, word by word.
type Fragment = Vec<Operand>;

/// An instruction that every lane of the warp must run together.
fn aligned(opcode: Opcode, modifiers: impl IntoIterator<Item = M>) -> Machine {
    Machine::new(opcode, Modifiers::from_iter(modifiers)).with_traits(Traits::ALIGNED)
}

/// The modifiers that name the types of `A` and `B`. Halves go without.
fn factor_modifiers(factors: [ptx::Type; 2]) -> impl Iterator<Item = M> {
    use ptx::Type::*;
    let names = |ty| match ty {
        Bf16 => [Some(M::BF16), None],
        Tf32 => [Some(M::TF32), None],
        U8 => [M::U8, M::FROM_U8].map(Some),
        S8 => [M::S8, M::FROM_S8].map(Some),
        U4 => [M::U4, M::FROM_U4].map(Some),
        S4 => [M::S4, M::FROM_S4].map(Some),
        E4m3 => [M::E4M3, M::FROM_E4M3].map(Some),
        E5m2 => [M::E5M2, M::FROM_E5M2].map(Some),
        E2m3 => [M::E2M3, M::FROM_E2M3].map(Some),
        E3m2 => [M::E3M2, M::FROM_E3M2].map(Some),
        E2m1 => [M::E2M1, M::FROM_E2M1].map(Some),
        B1 => [M::AND, M::POPC].map(Some),
        _ => [None; 2],
    };
    names(factors[0])[0].into_iter().chain(names(factors[1])[1])
}

fn sum_modifier(sum: ptx::Type) -> Option<M> {
    match sum {
        ptx::Type::F16 => Some(M::F16),
        ptx::Type::F32 => Some(M::F32),
        _ => None,
    }
}

/// The type of the registers that hold elements of type `ty`.
fn register_type(ty: ptx::Type) -> ptx::Type {
    if ty.bits() == 64 { ptx::Type::B64 } else { ptx::Type::B32 }
}

impl Lowering<'_> {
    /// Takes what every matrix instruction says. All lanes agree on its guard, so that is a branch.
    fn begin_aligned(&mut self) {
        self.take(Modifier::Sync);
        self.take(Modifier::Aligned);
        self.unguard();
    }

    fn read_fragment(&mut self, operand: &ptx::Operand, ty: ptx::Type) -> Outcome<Fragment> {
        Ok(self.read_packed(operand, register_type(ty))?.into_vec())
    }

    /// Writes a fragment. One that has more registers than it needs holds `words` over again.
    fn write_fragment(
        &mut self,
        operand: &ptx::Operand,
        ty: ptx::Type,
        words: &[Operand],
    ) -> Outcome {
        let count = elements(operand).len() * register_type(ty).bytes() as usize / 4;
        let words: Fragment = words.iter().copied().cycle().take(count).collect();
        self.write_packed(operand, register_type(ty), &words)
    }

    fn lane_number(&mut self) -> Operand {
        self.word(Opcode::S2R, &[], &[Operand::special(warpsmith_isa::SpecialRegister::LANEID)])
    }
}
