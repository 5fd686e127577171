//! The `trim` pass: picks a cheaper form for each instruction that has results which nothing reads.
//!
//! It needs selected code without dead instructions, since it goes by counts of uses. It leaves
//! `IMAD` or `IMAD.HI` for half of an `IMAD.WIDE`, a reduction for an atomic whose old value is
//! unused, and no unread carries.

use warpsmith_isa::{
    Modifier::{self, *},
    Opcode::{self, *},
};

use crate::ir::{Function, Machine, Role, Traits, Type};

/// The position of the high word of the addend of an `IMAD.WIDE`.
const HIGH_ADDEND: usize = 3;

pub fn trim_results(function: &mut Function) {
    let mut use_counts = function.use_counts();
    let insts: Vec<_> = function.layout().rev().map(|(_, inst)| inst).collect();
    for inst in insts {
        let Some(machine) = function[inst].machine() else { continue };
        let (values, instruction) = (&function.values, &mut function.insts[inst]);
        let is_dead = |index: usize| {
            instruction.results.get(index).is_none_or(|&result| use_counts[result] == 0)
        };
        let is_all_dead = (0..instruction.results.len()).all(is_dead);
        let is_plain_wide = machine.has(WIDE) && !machine.has(X) && instruction.results.len() == 2;
        match machine.opcode {
            IMAD if is_plain_wide && is_dead(1) => {
                instruction.op = machine.without(WIDE).without(U32).into();
                instruction.results.pop();
                if let Some(high) = instruction.operands.remove(HIGH_ADDEND).value() {
                    use_counts[high] -= 1;
                }
            }
            IMAD if is_plain_wide && is_dead(0) => {
                instruction.op = machine.without(WIDE).with(HI).into();
                instruction.results.remove(0);
            }
            ATOMG if is_all_dead && !machine.has(CAS) && !machine.has(EXCH) => {
                instruction.op = Machine { opcode: REDG, ..machine }.into();
                instruction.results.clear();
            }
            // The lanes that count the same place make one access.
            ATOMS if is_all_dead && machine.modifiers.without(ADD).is_empty() => {
                let addend = instruction.sources().len() - 1;
                if instruction.operands[addend].bits() == Some(1)
                    && instruction.operands[addend].role == Role::Plain
                {
                    instruction.op = machine.without(ADD).with(Modifier::POPC).with(INC).into();
                    instruction.operands.remove(addend);
                }
            }
            IADD3 | LEA | IMAD | SHFL => {
                let is_spare =
                    |&result: &_| values[result].ty == Type::Predicate && use_counts[result] == 0;
                while instruction.results.last().is_some_and(is_spare) {
                    instruction.results.pop();
                }
            }
            _ => {}
        }
        // A word that nothing reads goes to the null register, where nothing waits for it.
        if let [word, ref tests @ ..] = instruction.results[..]
            && can_discard_word(machine.opcode)
            && values[word].ty == Type::Word
            && use_counts[word] == 0
            && tests.iter().all(|&test| values[test].ty == Type::Predicate)
            && instruction.tied().is_empty()
            && !machine.traits.contains(Traits::VOLATILE)
        {
            instruction.results.remove(0);
        }
    }
}

/// Whether the instruction has a word as its first result even where the IR gives it none.
pub fn can_discard_word(opcode: Opcode) -> bool {
    matches!(opcode, LOP3 | ULOP3 | IADD3 | UIADD3 | ATOMS)
}
