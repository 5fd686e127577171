//! Carries what is pending along the edges of the graph, calls and returns too, to a fixed point.

use std::collections::BTreeSet;

use super::{
    Step,
    flow::{BlockIndex, Graph},
    pending::State,
};

/// The state at the start of each block; `None` where control never gets.
pub fn entry_states(graph: &Graph, steps: &[Step]) -> Vec<Option<State>> {
    let count = graph.blocks.len();
    let mut solver = Solver { entries: vec![None; count], work: BTreeSet::new() };
    // For each call, the state in which it is made and the state in which its callees return.
    let mut at_call: Vec<Option<State>> = vec![None; count];
    let mut at_return: Vec<Option<State>> = vec![None; count];
    solver.reach(0, &State::default());
    while let Some(index) = solver.work.pop_first() {
        let block = &graph.blocks[index];
        let mut state = solver.entries[index].clone().unwrap_or_default();
        block.instructions.clone().for_each(|at| state.advance(steps, at, None));
        block.successors.iter().for_each(|&successor| solver.reach(successor, &state));
        block.callees.iter().for_each(|&callee| solver.reach(callee, &state.called(steps)));
        for &caller in &block.callers {
            at_return[caller].get_or_insert_default().merge(&state);
        }
        let is_call = !block.callees.is_empty();
        at_call[index] = is_call.then_some(state);
        for &call in block.callers.iter().chain(is_call.then_some(&index)) {
            if let (Some(before), Some(after)) = (&at_call[call], &at_return[call]) {
                solver.reach(call + 1, &after.returned(before));
            }
        }
    }
    solver.entries
}

struct Solver {
    entries: Vec<Option<State>>,
    work: BTreeSet<BlockIndex>,
}

impl Solver {
    fn reach(&mut self, block: BlockIndex, state: &State) {
        let Some(entry) = self.entries.get_mut(block) else { return };
        let is_first_visit = entry.is_none();
        if entry.get_or_insert_default().merge(state) || is_first_visit {
            self.work.insert(block);
        }
    }
}
