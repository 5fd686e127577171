//! Plain list scheduling by a priority of the caller's, in place of the two usual schedulers.

use std::{cmp::Reverse, collections::BTreeSet};

use strum::EnumCount;
use warpsmith_isa::timing::{Class, Pipe};

use super::{
    graph::{Graph, Node},
    list::{Constraint, Schedule},
};
use crate::codegen::heuristics::{Priority, Ready};

/// How far an instruction may jump, and how many are ranked at each step. Huge blocks stay linear.
const REACH: usize = 400;
const CANDIDATES: usize = 64;

pub fn run(graph: &Graph, constraint: &mut impl Constraint, priority: &Priority) -> Schedule {
    let (count, successors) = (graph.len(), graph.successors());
    let mut heights = vec![0; count];
    for node in (0..count).rev() {
        let chains = successors
            .of(node)
            .iter()
            .map(|&(next, latency)| heights[next as usize] + u32::from(latency));
        heights[node] = chains.max().unwrap_or(0);
    }
    let mut waiting_for = Vec::from_iter((0..count).map(|node| graph.edges_into(node).len()));
    let mut ready = BTreeSet::from_iter((0..count).filter(|&node| waiting_for[node] == 0));
    let (mut arrivals, mut pipes) = (vec![0; count], [0; Pipe::COUNT]);
    let mut schedule = Schedule::default();
    // Edges lead forward, so the first unscheduled node is always ready.
    while let Some(&front) = ready.first() {
        let pipe = |node: Node| graph.classes[node].pipe() as usize;
        let start = |node: Node| schedule.cycles.max(arrivals[node]).max(pipes[pipe(node)]);
        let rank = |node: Node| {
            let (class, stall) = (graph.classes[node], start(node) - schedule.cycles);
            (
                priority(&Ready { class, stall, height: heights[node], distance: node - front }),
                Reverse(node),
            )
        };
        let mut best = (rank(front), front);
        for &node in ready.range(front + 1..=front + REACH).take(CANDIDATES) {
            let (rank, is_load) = (rank(node), graph.classes[node] == Class::Global);
            if rank > best.0 && constraint.allows(front, node, is_load) {
                best = (rank, node);
            }
        }
        let (node, issue) = (best.1, start(best.1));
        constraint.commit(front, node);
        ready.remove(&node);
        schedule.order.push(node);
        schedule.cycles = issue + 1;
        pipes[pipe(node)] = issue + u32::from(graph.cost(node).issue_interval);
        for &(next, latency) in successors.of(node) {
            let next = next as usize;
            arrivals[next] = arrivals[next].max(issue + u32::from(latency));
            waiting_for[next] -= 1;
            ready.extend((waiting_for[next] == 0).then_some(next));
        }
    }
    schedule
}
