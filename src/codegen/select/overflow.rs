//! Keeps in general registers the uniform values that their own file has no room for.

use cranelift_entity::SecondaryMap;
use warpsmith_isa::{Generation, Opcode, RegisterFile};

use crate::{
    codegen::{regalloc::Ranges, waterfall::runs_once_per_warp},
    ir::{Block, Build, Function, Inst, Op, Operand, Role, Value},
};

/// So many uniform registers hold constants and the copies that runs need, or go to alignment.
const RESERVE: usize = 23;
/// More do where subwarps need scratch registers for bulk copies, and constants for them are hoisted.
const RESERVE_WITH_SCRATCH: usize = 31;
/// What a use costs that needs the value copied back, where a definition costs one.
const COPY_BACK_COST: f64 = 4.0;

pub fn move_overflow(function: &mut Function, generation: Generation) {
    let victims = choose_victims(function, generation);
    if victims.is_empty() {
        return;
    }
    let mut copies = SecondaryMap::<Value, Option<(Operand, Inst)>>::new();
    for value in victims {
        let span = function[function[value].definition.unwrap()].span;
        let source = function.operand(value);
        let copy =
            function.create(Op::machine(Opcode::MOV, &[]), &[source.ty], [source][..].into(), span);
        copies[value] = Some((function.result(copy), copy));
    }
    let mut waiting = Vec::new();
    function.rewrite(|builder, inst| {
        if builder.function[inst].op != Op::Phi {
            waiting.drain(..).for_each(|copy| builder.keep(copy));
        }
        let reads_uniform = builder.function[inst].opcode().is_some_and(|it| it.row().is_uniform);
        for position in 0..builder.function[inst].operands.len() {
            let value = builder.function[inst].operands[position].value();
            let Some((mut copy, _)) = value.and_then(|value| copies[value]) else { continue };
            if reads_uniform {
                copy = builder.word(Opcode::R2UR, &[], &[copy]);
                builder.make_uniform(copy);
            }
            builder.function[inst].operands[position].source = copy.source;
        }
        builder.keep(inst);
        let results = builder.function[inst].results.iter();
        waiting.extend(results.filter_map(|&result| copies[result]).map(|copy| copy.1));
    });
}

/// Wherever too many are live, the value whose uses are rarest for the length of its life.
fn choose_victims(function: &Function, generation: Generation) -> Vec<Value> {
    let is_uniform = |value: Value| function[value].file() == Some(RegisterFile::Uniform);
    let needs_scratch = |(block, inst): (Block, Inst)| {
        !function[block].is_converged && runs_once_per_warp(&function[inst])
    };
    let reserve = if function.layout().any(needs_scratch) { RESERVE_WITH_SCRATCH } else { RESERVE };
    let max_live = usize::from(generation.file_size(RegisterFile::Uniform)) - reserve;
    if function.values.keys().filter(|&value| is_uniform(value)).count() <= max_live {
        return Vec::new();
    }
    let loops = function.loops();
    let mut costs = function.value_map(0.0);
    for (block, inst) in function.layout() {
        let (instruction, weight) = (&function[inst], f64::from(loops.weight(function, block)));
        let needs_uniform =
            instruction.op == Op::Phi || instruction.opcode().is_some_and(|it| it.row().is_uniform);
        instruction.results.iter().for_each(|&result| costs[result] += weight);
        for run in instruction.runs() {
            let cost = match run[0].role {
                Role::Descriptor | Role::UniformBase => f64::INFINITY,
                _ if needs_uniform || run.len() > 2 => COPY_BACK_COST * weight,
                _ => 0.0,
            };
            run.iter().filter_map(|word| word.value()).for_each(|value| costs[value] += cost);
        }
    }
    let mut ranges = Vec::new();
    for (value, list) in Ranges::new(function, is_uniform).lists {
        costs[value] /= f64::from(list.iter().map(|range| range.end - range.start).sum::<u32>());
        ranges.extend(list);
    }
    ranges.sort_by_key(|range| range.start);
    let (mut live, mut victims) = (Vec::new(), std::collections::BTreeSet::new());
    for range in ranges {
        live.push(range);
        live.retain(|other| other.end > range.start && !victims.contains(&other.value));
        let values = live.iter().map(|range| range.value).filter(|&value| costs[value].is_finite());
        if live.len() > max_live {
            victims.extend(values.min_by(|&left, &right| costs[left].total_cmp(&costs[right])));
        }
    }
    victims.into_iter().collect()
}
