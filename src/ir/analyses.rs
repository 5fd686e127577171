//! The dominators and loops of a function, computed once for as long as its edges stay the same.
//!
//! Most passes leave the edges alone. The cache keeps the edges that it was computed from and
//! compares them, which costs far less than the analyses do. So no pass has to say what it
//! preserves, and none can be given a stale answer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Dominators, Function, Loops};

#[derive(Default)]
pub(super) struct Analyses(Mutex<Cache>);

#[derive(Clone, Default)]
struct Cache {
    edges: Vec<u32>,
    dominators: Option<Arc<Dominators>>,
    loops: Option<Arc<Loops>>,
}

impl Function {
    /// Its dominator tree.
    pub fn dominators(&self) -> Arc<Dominators> {
        self.cache().dominators(self)
    }

    /// Its natural loops.
    pub fn loops(&self) -> Arc<Loops> {
        let mut cache = self.cache();
        let dominators = cache.dominators(self);
        cache.loops.get_or_insert_with(|| Arc::new(Loops::new(self, &dominators))).clone()
    }

    /// The cache, emptied if the edges have changed.
    fn cache(&self) -> MutexGuard<'_, Cache> {
        let mut edges = Vec::with_capacity(6 * self.blocks.len());
        edges.push(self.entry().as_u32());
        for block in self.blocks.values() {
            for neighbours in [&block.successors, &block.predecessors] {
                edges.push(neighbours.len() as u32);
                edges.extend(neighbours.iter().map(|it| it.as_u32()));
            }
        }
        let mut cache = self.analyses.lock();
        if cache.edges != edges {
            *cache = Cache { edges, ..Cache::default() };
        }
        cache
    }
}

impl Cache {
    fn dominators(&mut self, function: &Function) -> Arc<Dominators> {
        self.dominators.get_or_insert_with(|| Arc::new(Dominators::new(function))).clone()
    }
}

impl Analyses {
    fn lock(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clone for Analyses {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.lock().clone()))
    }
}

impl std::fmt::Debug for Analyses {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Analyses").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn analyses_last_until_an_edge_changes() {
        let text = "block0:\n jump to block1\nblock1:\n exit";
        let mut function: Function = text.parse().unwrap();
        let (before, last) = (function.loops(), function.order[1]);
        function[last].is_cold = true;
        assert!(Arc::ptr_eq(&before, &function.loops()));
        function.add_edge(last, last);
        assert_eq!((before.depth(last), function.loops().depth(last)), (0, 1));
    }
}
