//! Last changes to a block's order, for what the memory system does and one warp's timing does not
//! show.

use super::{
    graph::{Graph, Node},
    pressure::Budget,
};

/// How far into a block the first loads are looked for, and how far a store may sink.
const REACH: usize = 128;

/// Makes each change for which the `budget` has room.
pub fn adjust<'u>(order: &mut Vec<Node>, graph: &Graph, budget: impl Fn() -> Budget<'u>) {
    if order.is_empty() {
        return;
    }
    for change in [with_loads_first, with_stores_together] {
        match change(order, graph) {
            Some(changed) if changed != *order && budget().admits(&changed, order) => {
                *order = changed
            }
            _ => {}
        }
    }
}

/// What fills the stalls in front of the first loads holds them up when other warps compete for the
/// issue slot. Behind them it has their latency to run in.
fn with_loads_first(order: &[Node], graph: &Graph) -> Option<Vec<Node>> {
    let is_load = |node: Node| graph.tail(node) > 0;
    let reads_load =
        |node| graph.edges_into(node).iter().any(|it| it.is_data && is_load(it.from as Node));
    let start = order.iter().take(REACH).take_while(|&&node| !reads_load(node)).count();
    let end = order[..start].iter().rposition(|&node| is_load(node))? + 1;
    let mut is_needed = vec![false; graph.len()];
    for &node in order[..end].iter().rev() {
        if is_needed[node] || is_load(node) {
            is_needed[node] = true;
            graph.edges_into(node).iter().for_each(|edge| is_needed[edge.from as Node] = true);
        }
    }
    let mut order = order.to_vec();
    order[..end].sort_by_key(|&node| !is_needed[node]);
    Some(order)
}

/// Stores to parts of one sector leave the cache as one request, but only if they come in a row.
fn with_stores_together(order: &[Node], graph: &Graph) -> Option<Vec<Node>> {
    order.iter().filter(|&&node| graph.is_global_store(node)).nth(1)?;
    let (mut order, mut next) = (order.to_vec(), None::<usize>);
    // From the bottom up, each sinks to the one that follows it.
    for place in (0..order.len()).rev() {
        let store = order[place];
        if !graph.is_global_store(store) {
            continue;
        }
        let follows =
            |&node: &Node| graph.edges_into(node).iter().any(|it| it.from as Node == store);
        let neighbour = next.filter(|&next| {
            next - place <= REACH
                && graph.may_share_sector(store, order[next])
                && !order[place + 1..next].iter().any(follows)
        });
        let end = neighbour.unwrap_or(place + 1);
        order[place..end].rotate_left(1);
        next = Some(end - 1);
    }
    Some(order)
}
