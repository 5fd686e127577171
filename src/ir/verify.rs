//! Checks the rules that every pass relies on and must keep.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::{Binary, Block, Dominators, Function, Inst, Instruction, Op, Role, Type};

/// Says what the first broken rule is.
pub fn verify(function: &Function) -> Result<(), String> {
    let dominators = Dominators::new(function);
    if dominators.order.len() != function.order.len() {
        return Err("the layout does not list exactly the reachable blocks".into());
    }
    let edges = |sides: fn(&Function, Block) -> Vec<(Block, Block)>| {
        let mut edges: Vec<_> =
            function.order.iter().flat_map(|&block| sides(function, block)).collect();
        edges.sort_unstable();
        edges
    };
    if edges(|function, from| function[from].successors.iter().map(|&to| (from, to)).collect())
        != edges(|function, to| function[to].predecessors.iter().map(|&from| (from, to)).collect())
    {
        return Err("an edge is listed at only one of its ends".into());
    }
    let mut places = SecondaryMap::<Inst, Option<(Block, usize)>>::new();
    for &block in &function.order {
        verify_shape(function, block).map_err(|rule| format!("{block}: {rule}"))?;
        for (index, &inst) in function[block].insts.iter().enumerate() {
            if places[inst].replace((block, index)).is_some() {
                return Err(format!("{}: it is listed twice", function.display(inst)));
            }
        }
    }
    for &block in &function.order {
        for (index, &inst) in function[block].insts.iter().enumerate() {
            let instruction = &function[inst];
            let fail = |rule: &str| Err(format!("{block}: {}: {rule}", function.display(inst)));
            if instruction.results.iter().any(|&result| function[result].definition != inst.into())
            {
                return fail("a result has another definition");
            }
            if !is_well_typed(function, instruction) {
                return fail("its operands do not fit its operation");
            }
            for (position, operand) in instruction.operands.iter().enumerate() {
                let Some(value) = operand.value() else { continue };
                let (reader, time) = match instruction.op {
                    Op::Phi => (function[block].predecessors[position], usize::MAX),
                    _ => (block, index),
                };
                let place = function[value].definition.expand().and_then(|inst| places[inst]);
                let is_available = place.is_some_and(|(home, defined)| match home == reader {
                    true => defined < time,
                    false => dominators.dominates(home, reader),
                });
                if !is_available {
                    return fail(&format!("{value} is not defined on every path to it"));
                }
                if operand.ty != function[value].ty {
                    return fail(&format!("{value} is read as another type"));
                }
            }
        }
    }
    Ok(())
}

fn verify_shape(function: &Function, block: Block) -> Result<(), &'static str> {
    let data = &function[block];
    let last = data.insts.last().map(|&inst| function[inst].op);
    let has_its_successors = match last {
        Some(Op::Exit) => data.successors.is_empty(),
        Some(Op::Jump) => data.successors.len() == 1,
        Some(Op::Branch | Op::BranchIfDiverged | Op::BranchIfAny) => {
            matches!(data.successors[..], [first, second] if first != second)
        }
        Some(Op::Switch) => !data.successors.is_empty(),
        _ => return Err("it has no terminator"),
    };
    let is_misplaced =
        |&inst: &Inst| function[inst].op == Op::Phi || function[inst].op.is_terminator();
    let covers_edges = |&phi: &Inst| function[phi].operands.len() == data.predecessors.len();
    if !has_its_successors {
        Err("its successors do not fit its terminator")
    } else if function.body(block).iter().any(is_misplaced) {
        Err("a phi or a terminator is in its middle")
    } else if !function.phis(block).iter().all(covers_edges) {
        Err("a phi lacks one operand for each predecessor")
    } else {
        Ok(())
    }
}

fn is_well_typed(function: &Function, instruction: &Instruction) -> bool {
    use Type::*;
    let results: SmallVec<[Type; 8]> =
        instruction.results.iter().map(|&result| function[result].ty).collect();
    let operands: SmallVec<[Type; 8]> =
        instruction.operands.iter().map(|operand| operand.ty).collect();
    match (instruction.op, &results[..], &operands[..]) {
        (Op::Phi | Op::Copy, &[result], _) => operands.iter().all(|&ty| ty == result),
        (Op::Binary(Binary::ShiftLeft | Binary::ShiftRight(_)), [result], [left, Word]) => {
            result == left
        }
        (Op::Binary(binary), &[result], &[left, right]) => {
            left == right && result == binary.result_type(left)
        }
        (Op::Compare(..), [Predicate], [left, right]) => left == right,
        (Op::Select, [result], [Predicate, left, right]) => result == left && left == right,
        (Op::Split, results, operands) => results == operands,
        (Op::Machine(_), ..) => {
            let tied: SmallVec<[Type; 8]> =
                instruction.tied().iter().map(|operand| operand.ty).collect();
            (tied.is_empty() || tied == results)
                && instruction.guard().is_none_or(|guard| guard.ty == Predicate)
                && instruction
                    .sources()
                    .iter()
                    .all(|one| !matches!(one.role, Role::Tied | Role::Guard))
        }
        (Op::Pack, [Wide], [Word, Word])
        | (Op::Generic(_) | Op::FromGeneric, [Wide], [Wide, _])
        | (Op::Low | Op::High, [Word], [Wide])
        | (Op::Spill, [Slot], [Word])
        | (Op::Reload, [Word], [Slot])
        | (Op::Jump | Op::Exit | Op::BranchIfDiverged, [], [])
        | (Op::Branch | Op::BranchIfAny, [], [Predicate])
        | (Op::Claim, _, [])
        | (Op::Switch, [], [Word] | [Word, Word]) => true,
        _ => false,
    }
}
