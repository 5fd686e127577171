//! An order for few registers that owes nothing to the one that a block has.
//!
//! It is built from the bottom up, and takes whatever makes the fewest values live. So the readers
//! of a load come together, and the load right above them. That turns a matrix product that is
//! written one sum at a time, after all its loads, into one that adds a term to every sum in turn.

use std::{cmp::Reverse, collections::BinaryHeap};

use warpsmith_graph::Buckets;
use warpsmith_isa::timing::Class;

use super::{
    graph::{Graph, Node},
    pressure::{Bundles, Usage},
};

/// What goes next if everything that can makes more values live.
#[derive(Clone, Copy)]
pub enum Greed {
    /// What adds the fewest.
    Cheapest,
    /// What ends the longest chain, so that chains which share their sources keep abreast.
    Deepest,
}

/// Unless it `sinks_loads`, those from global memory stay above all that they were above.
pub fn order(usage: &Usage, graph: &Graph, greed: Greed, sinks_loads: bool) -> Vec<Node> {
    let Bundles { sizes, is_live_out: mut is_live, reads, defined } = usage.bundles();
    let mut growths = Vec::from_iter(defined.into_iter().map(|size| -size));
    for &(node, bundle) in reads.iter().filter(|read| !is_live[read.1 as usize]) {
        growths[node as usize] += sizes[bundle as usize];
    }
    let readers = Buckets::new(
        sizes.len(),
        &Vec::from_iter(reads.iter().map(|&(node, bundle)| (bundle, node))),
    );
    let sources = Buckets::new(graph.len(), &reads);
    let (mut followers, mut depths) = (vec![0_u32; graph.len()], vec![0_u32; graph.len()]);
    for node in 0..graph.len() {
        for edge in graph.edges_into(node) {
            followers[edge.from as usize] += 1;
            depths[node] = depths[node].max(depths[edge.from as usize] + 1);
        }
    }
    let entry = |node: Node, growth: i32| match greed {
        Greed::Cheapest => (Reverse(growth), depths[node], node),
        Greed::Deepest => (Reverse(growth.min(1)), depths[node], node),
    };
    let is_held = |node: Node| !sinks_loads && graph.classes[node] == Class::Global;
    // A node's growth only falls, so its newest entry comes out first.
    let free = (0..graph.len()).filter(|&node| followers[node] == 0 && !is_held(node));
    let mut ready = BinaryHeap::from_iter(free.map(|node| entry(node, growths[node])));
    let (mut order, mut is_placed) = (Vec::with_capacity(graph.len()), vec![false; graph.len()]);
    let mut unplaced = graph.len();
    while let Some(last) = (0..unplaced).rfind(|&node| !is_placed[node]) {
        unplaced = last + 1;
        let node = if is_held(last) { last } else { ready.pop().map_or(last, |entry| entry.2) };
        if std::mem::replace(&mut is_placed[node], true) {
            continue;
        }
        order.push(node);
        for &bundle in sources.of(node) {
            if !std::mem::replace(&mut is_live[bundle as usize], true) {
                for reader in readers
                    .of(bundle as usize)
                    .iter()
                    .map(|&it| it as Node)
                    .filter(|&it| !is_placed[it])
                {
                    growths[reader] -= sizes[bundle as usize];
                    ready.extend(
                        (followers[reader] == 0 && !is_held(reader))
                            .then(|| entry(reader, growths[reader])),
                    );
                }
            }
        }
        for from in graph.edges_into(node).iter().map(|edge| edge.from as Node) {
            followers[from] -= 1;
            ready.extend(
                (followers[from] == 0 && !is_held(from)).then(|| entry(from, growths[from])),
            );
        }
    }
    order.reverse();
    order
}
