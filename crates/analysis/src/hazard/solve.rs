//! Carries what is pending along the edges of the graph, calls and returns too, to a fixed point.

use std::collections::BTreeMap;

use super::{
    Step,
    flow::{BlockIndex, Graph},
    pending::State,
};

/// The state at the start of each block; `None` where control never gets.
pub fn entry_states(graph: &Graph, steps: &[Step]) -> Vec<Option<State>> {
    let count = graph.blocks.len();
    let mut solver = Solver { entries: vec![None; count], work: BTreeMap::new() };
    // For each call, the state in which it is made and the state in which its callees return.
    let mut at_call: Vec<Option<State>> = vec![None; count];
    let mut at_return: Vec<Option<State>> = vec![None; count];
    solver.reach(0, State::default());
    while let Some((index, arrivals)) = solver.work.pop_first() {
        let Some(mut state) = solver.enter(index, arrivals) else { continue };
        let block = &graph.blocks[index];
        block.instructions.clone().for_each(|at| state.advance(steps, at, None));
        block.successors.iter().for_each(|&successor| solver.reach(successor, state.clone()));
        block.callees.iter().for_each(|&callee| solver.reach(callee, state.called(steps)));
        for &caller in &block.callers {
            at_return[caller].get_or_insert_default().merge([state.clone()]);
        }
        let is_call = !block.callees.is_empty();
        at_call[index] = is_call.then_some(state);
        for &call in block.callers.iter().chain(is_call.then_some(&index)) {
            if let (Some(before), Some(after)) = (&at_call[call], &at_return[call]) {
                solver.reach(call + 1, after.returned(before));
            }
        }
    }
    solver.entries
}

struct Solver {
    entries: Vec<Option<State>>,
    /// The states that have come to each block since its last visit. They are merged all at once,
    /// since a join may have thousands.
    work: BTreeMap<BlockIndex, Vec<State>>,
}

impl Solver {
    fn reach(&mut self, block: BlockIndex, state: State) {
        if block < self.entries.len() {
            self.work.entry(block).or_default().push(state);
        }
    }

    /// The state at the start of the block, if there is anything new in it.
    fn enter(&mut self, block: BlockIndex, arrivals: Vec<State>) -> Option<State> {
        let is_first_visit = self.entries[block].is_none();
        let entry = self.entries[block].get_or_insert_default();
        (entry.merge(arrivals) || is_first_visit).then(|| entry.clone())
    }
}
