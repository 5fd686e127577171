//! `wgmma`: a matrix multiply-accumulate that four warps start together and wait for later.
//!
//! Here it gives its results at once. `codegen::warpgroup` deals with the time between.

use warpsmith_isa::{Adjust, Modifier as M, Opcode};

use super::{aligned, factor_modifiers, sum_modifier};
use crate::{
    ir::{Build, Operand, Role, Type},
    lower::{Lowering, Outcome, Refusal, operands::elements},
    ptx::{self, Modifier},
};

/// The most groups that a wait can leave pending.
const MAX_PENDING: u64 = 7;

impl Lowering<'_> {
    pub fn multiply_in_warpgroup(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use Modifier::*;
        self.begin_aligned();
        let action = self.take_any(&[Fence, CommitGroup, WaitGroup, MmaAsync]);
        let (machine, operands) = match (action, &instruction.operands[..]) {
            (Some(Fence), _) => (aligned(Opcode::WARPGROUP, [M::ARRIVE]), vec![]),
            (Some(WaitGroup), &[ptx::Operand::Immediate(pending)]) => (
                aligned(Opcode::WARPGROUP, [M::DEPBAR, M::LE, M::gsb0]),
                vec![Operand::literal(pending.min(MAX_PENDING) as u32)],
            ),
            // Only a `wgmma` can close a group, so this is one that computes nothing.
            (Some(CommitGroup), _) => {
                (aligned(Opcode::HGMMA, [M::_64x8x16, M::F16, M::gsb0]), vec![])
            }
            _ => return self.start_wgmma(instruction),
        };
        self.emit(machine.into(), &[], &operands);
        Ok(())
    }

    /// The sources are `A` if it is in registers, the descriptors, a stand-in for the addend,
    /// whether that counts, and the sparsity. The addend itself is tied to the results.
    fn start_wgmma(&mut self, instruction: &ptx::Instruction) -> Outcome {
        use ptx::Type::*;
        let (Some(shape), &[sum, left, right], [d, a, b, rest @ ..]) =
            (instruction.shape, &instruction.types[..], &instruction.operands[..])
        else {
            return Err(Refusal::Unsupported);
        };
        let is_sparse = self.take(Modifier::Sp);
        let (sparsity, rest) = rest.split_at(if is_sparse { 2 } else { 0 });
        let is_in_registers = elements(a).len() > 1;
        let (mut operands, mut adjust) = (Vec::new(), adjustments(&rest[1..], is_in_registers));
        let mut descriptors = vec![Operand::undefined(Type::Word); 2];
        if is_in_registers {
            operands.extend(Operand::run(self.read_fragment(a, left)?));
            if adjust.contains(Adjust::NEGATE_A) {
                operands[0] = operands[0].negated();
                adjust -= Adjust::NEGATE_A;
            }
        } else {
            descriptors = self.read_fragment(a, B64)?;
        }
        descriptors.extend(self.read_fragment(b, B64)?);
        descriptors[0] = descriptors[0].adjusted(adjust);
        operands.extend(Operand::run(descriptors));
        let accumulates = self.read(&rest[0], Pred)?;
        operands.extend([Operand::ZERO, accumulates]);
        if let [metadata, ptx::Operand::Immediate(selector)] = sparsity {
            operands.extend([self.read(metadata, B32)?, Operand::literal(*selector as u32)]);
        }
        if accumulates != Operand::FALSE {
            let addend = self.read_fragment(d, sum)?;
            operands.extend(addend.into_iter().map(|word| word.with_role(Role::Tied)));
        }
        let opcode = match left {
            E4m3 | E5m2 => Opcode::QGMMA,
            S8 | U8 => Opcode::IGMMA,
            B1 => Opcode::BGMMA,
            _ => Opcode::HGMMA,
        };
        let shape = M::of_warpgroup_shape(shape.n.into(), shape.k.into());
        let modifiers = [
            Some(shape.ok_or(Refusal::Unsupported)?),
            sum_modifier(sum),
            self.take_manner(),
            is_sparse.then_some(M::SP),
        ];
        let modifiers = modifiers.into_iter().flatten().chain(factor_modifiers([left, right]));
        let types = vec![Type::Word; elements(d).len()];
        let words = self.emit(aligned(opcode, modifiers).into(), &types, &operands);
        self.write_fragment(d, sum, &words)
    }
}

/// What the last immediates ask for: two scales, and a transposition for each described factor.
fn adjustments(immediates: &[ptx::Operand], is_in_registers: bool) -> Adjust {
    let mut meanings = vec![(Adjust::NEGATE_A, 1), (Adjust::NEGATE_B, 1)];
    if !is_in_registers {
        meanings.push((Adjust::TRANSPOSE_A, 0));
    }
    meanings.push((Adjust::TRANSPOSE_B, 0));
    let pairs = immediates.iter().zip(meanings);
    let unusual = pairs.filter(|(given, (_, usual))| **given != ptx::Operand::Immediate(*usual));
    unusual.map(|(_, (adjust, _))| adjust).collect()
}
