//! How many low bits of each value are zero.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use warpsmith_isa::{Modifier, Opcode};

use super::access::Origin;
use crate::ir::{Binary, Function, Instruction, Op, Operand, Packed, Source, Value};

/// No vector needs more low zeros than this.
const ENOUGH_ZEROS: u8 = 4;
/// After this many rounds, no phi is taken to be aligned.
const MAX_ROUNDS: usize = 8;

pub struct Alignments<'a> {
    zeros: SecondaryMap<Value, u8>,
    /// The alignments, in bytes, of the addresses that the kernel is given.
    given: &'a FxHashMap<Source, u32>,
}

impl<'a> Alignments<'a> {
    /// The analysis is optimistic: what comes round a loop counts as aligned until shown otherwise.
    pub fn new(function: &Function, given: &'a FxHashMap<Source, u32>) -> Self {
        let mut alignments = Self { zeros: function.value_map(ENOUGH_ZEROS), given };
        let has_cycle = function.has_cycle();
        for round in 0.. {
            let mut has_changed = false;
            for instruction in function.layout().map(|(_, inst)| &function[inst]) {
                let is_given_up = instruction.op == Op::Phi && round >= MAX_ROUNDS;
                let count = if is_given_up { 0 } else { alignments.of_result(instruction) };
                for &result in &instruction.results {
                    has_changed |= count < alignments.zeros[result];
                    alignments.zeros[result] = alignments.zeros[result].min(count);
                }
            }
            if !has_changed || !has_cycle {
                break;
            }
        }
        alignments
    }

    /// A power of two that divides the address.
    pub fn bytes(&self, origin: Origin) -> i32 {
        1 << self.zeros(origin.base).min(self.zeros(origin.uniform))
    }

    fn zeros(&self, operand: Operand) -> u8 {
        let multiple = match operand.source {
            Source::Value(value) => return self.zeros[value],
            Source::Immediate(Packed(bits)) => bits as u32,
            source => self.given.get(&source).copied().unwrap_or(1),
        };
        ENOUGH_ZEROS.min(multiple.trailing_zeros() as u8)
    }

    fn of_result(&self, Instruction { op, operands, .. }: &Instruction) -> u8 {
        let of = |index: usize| self.zeros(operands[index]);
        let least = |from: usize| (from..operands.len()).map(of).min().unwrap_or(0);
        let distance = || operands[1].bits().map(|bits| bits.min(64) as u8);
        match op {
            Op::Low | Op::Pack | Op::Generic(_) => of(0),
            Op::Select => least(1),
            Op::Binary(Binary::And) => of(0).max(of(1)),
            Op::Binary(Binary::Multiply | Binary::MultiplyWide(_)) => of(0) + of(1),
            Op::Binary(Binary::ShiftLeft) => of(0) + distance().unwrap_or(0),
            Op::Binary(Binary::ShiftRight(_)) => {
                distance().map_or(0, |bits| of(0).saturating_sub(bits))
            }
            Op::Binary(Binary::Divide(_) | Binary::Remainder(_)) => 0,
            Op::Phi | Op::Binary(_) => least(0),
            // The shared window is computed on the uniform datapath from the start.
            _ if *op == Op::machine(Opcode::USHF, &[Modifier::L, Modifier::U32]) => {
                distance().map_or(0, |bits| of(0) + bits)
            }
            _ => 0,
        }
    }
}
