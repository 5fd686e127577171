//! The `devirtualize` pass: turns a call through a pointer into a choice among direct calls, where
//! there are few candidates. Lanes with different pointers diverge either way, but a direct call
//! can be inlined, and needs no registers saved.
//!
//! It needs the checked PTX of a whole program, which shows every function whose address is taken.
//! It leaves PTX with a chain of comparisons and direct calls, and a trap for any other pointer.

use super::{call_graph::CallGraph, symbols::prototype_of};
use crate::ptx::{
    self, Body, FunctionId, Guard, Instruction, Modifier, Opcode, Operand, Prototype, Slot,
    Statement, Type,
};

/// With more candidates than this, looking the callee up is quicker than comparing.
const MAX_CANDIDATES: usize = 12;

pub fn devirtualize(module: &mut ptx::Module) {
    let has_pointers = |function: &ptx::Function| {
        function.body.as_ref().is_some_and(|body| !body.prototypes.is_empty())
    };
    if !module.functions.values().any(has_pointers) {
        return;
    }
    let mut candidates = rustc_hash::FxHashMap::<_, Vec<FunctionId>>::default();
    for id in CallGraph::new(module).pointed_to {
        candidates.entry(sizes(&prototype_of(module, &module.functions[id]))).or_default().push(id);
    }
    let bodies = module.functions.values_mut().filter(|function| has_pointers(function));
    for body in bodies.filter_map(|function| function.body.as_mut()) {
        for statement in std::mem::take(&mut body.statements) {
            if let Statement::Instruction(call) = &statement
                && let (Opcode::Call, &[.., Operand::Prototype(id)]) =
                    (call.opcode, &call.operands[..])
                && let Some(callees) = candidates.get(&sizes(&body.prototypes[id]))
                && callees.len() <= MAX_CANDIDATES
            {
                choose_among(body, call, callees);
            } else {
                body.statements.push(statement);
            }
        }
    }
}

/// What a call and its callee must agree on.
fn sizes(prototype: &Prototype) -> [Vec<u64>; 2] {
    let words = |slot: &Slot| slot.size.div_ceil(4);
    [&prototype.parameters, &prototype.returns].map(|slots| slots.iter().map(words).collect())
}

fn choose_among(body: &mut Body, call: &Instruction, callees: &[FunctionId]) {
    let [results, pointer, arguments, _] = &call.operands[..] else {
        unreachable!("an indirect call has four operands")
    };
    let make = |guard, opcode, operands: &[Operand]| {
        let (operands, modifiers) = (operands.to_vec(), Default::default());
        Instruction { guard, opcode, operands: operands.into(), modifiers, ..call.clone() }
    };
    let branch =
        |guard, label| Statement::Instruction(make(guard, Opcode::Bra, &[Operand::Label(label)]));
    let register = body.registers.push(ptx::Register { name: "", ty: Type::Pred });
    let done = body.labels.push("");
    let skipping = call.guard.map(|guard| Guard { negated: !guard.negated, ..guard });
    body.statements.extend(skipping.map(|guard| branch(Some(guard), done)));
    for &id in callees {
        let (callee, next) = (Operand::Function(id), body.labels.push(""));
        // The low word tells the pointers of a whole program apart.
        let operands = [Operand::Register(register), pointer.clone(), callee.clone()];
        let mut comparison = make(None, Opcode::Setp, &operands);
        comparison.modifiers.push(Modifier::Ne);
        comparison.types.push(Type::U32);
        let direct = make(None, Opcode::Call, &[results.clone(), callee, arguments.clone()]);
        body.statements.extend([
            Statement::Instruction(comparison),
            branch(Some(Guard { register, negated: false }), next),
            Statement::Instruction(direct),
            branch(None, done),
            Statement::Label(next),
        ]);
    }
    let trap = Statement::Instruction(make(None, Opcode::Trap, &[]));
    body.statements.extend([trap, Statement::Label(done)]);
}
