//! Walks over graphs of any depth.

use std::hash::Hash;

use rustc_hash::FxHashSet;

/// The nodes that `roots` reach, each after its successors unless a cycle leads back to it.
pub fn post_order<Node: Copy + Eq + Hash, Successors: IntoIterator<Item = Node>>(
    roots: impl IntoIterator<Item = Node>,
    mut successors: impl FnMut(Node) -> Successors,
) -> Vec<Node> {
    let (mut order, mut seen, mut path) = (Vec::new(), FxHashSet::default(), Vec::new());
    for root in roots {
        path.extend(seen.insert(root).then(|| (root, successors(root).into_iter())));
        while let Some((node, rest)) = path.last_mut() {
            match rest.find(|&next| seen.insert(next)) {
                Some(next) => path.push((next, successors(next).into_iter())),
                None => {
                    order.push(*node);
                    path.pop();
                }
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn successors_come_first_except_round_a_cycle() {
        let edges: [&[usize]; 5] = [&[1, 2], &[2], &[0], &[1], &[]];
        assert_eq!(post_order([0, 3], |node| edges[node].iter().copied()), [2, 1, 0, 3]);
    }
}
