//! The allocator's last resort: copies around every short run, so that no long-lived value has to
//! be aligned or to have a neighbour.

use warpsmith_isa::{Opcode, RegisterFile};

use crate::{
    codegen::in_flight::Phase,
    ir::{Build, Function, Operand, Role},
};

/// Longer runs are accumulators, which are copied only on their way into flight and out of it.
const LONGEST: usize = 4;

pub fn isolate_runs(function: &mut Function) {
    function.rewrite(|builder, inst| {
        let (function, instruction) = (&*builder.function, &builder.function[inst]);
        let is_free = |word: &Operand| {
            word.value().is_some_and(|value| {
                function[value].file() == Some(RegisterFile::General)
                    && function[value].fixed.is_none()
            })
        };
        let results = instruction.results.iter().map(|&result| function.operand(result));
        let words = results.filter(is_free).count();
        let phase = Phase::of(instruction);
        let copies_results =
            phase.map_or((2..=LONGEST).contains(&words), |phase| phase == Phase::Wait);
        let copied_results = if copies_results { words } else { 0 };
        let enters_flight = |word: &Operand| {
            let source = function.definition(*word).and_then(Phase::of);
            matches!(phase, Some(Phase::Fence | Phase::Start))
                && word.role == Role::Tied
                && !matches!(source, Some(Phase::Fence | Phase::Start))
        };
        let is_short = |run: &[Operand]| match phase {
            Some(_) => enters_flight(&run[0]),
            None => {
                (2..=LONGEST).contains(&run.len())
                    || run[0].role == Role::Tied && copied_results > 0
            }
        };
        let is_copied: Vec<bool> = instruction
            .runs()
            .flat_map(|run| run.iter().map(move |word| (word, is_short(run))))
            .map(|(word, is_short)| is_short && is_free(word))
            .collect();
        for position in (0..is_copied.len()).filter(|&position| is_copied[position]) {
            let word = builder.function[inst].operands[position];
            builder.function[inst].operands[position].source =
                builder.word(Opcode::MOV, &[], &[word.bare()]).source;
        }
        builder.keep(inst);
        for index in 0..copied_results {
            let result = builder.function[inst].results[index];
            let inner = builder.function.add_value_like(result);
            builder.function[inner].definition = inst.into();
            builder.function[inst].results[index] = inner;
            let copy = builder.word(Opcode::MOV, &[], &[builder.function.operand(inner)]);
            builder.substitution.insert(result, copy);
        }
    });
}
