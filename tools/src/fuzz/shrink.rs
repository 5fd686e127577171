//! Makes a failing program as small as it can while it still fails.

use super::program::{Node, Program};

/// Drops steps and unwraps branches and loops for as long as `still_fails` agrees.
pub fn shrink(mut program: Program, mut still_fails: impl FnMut(&Program) -> bool) -> Program {
    loop {
        let mut has_shrunk = false;
        let mut lists = vec![Vec::new()];
        while let Some(path) = lists.pop() {
            has_shrunk |= shrink_list(&mut program, &path, &mut still_fails);
            for (index, node) in list_at(&mut program, &path).iter_mut().enumerate() {
                lists.extend(
                    (0..node.children().len()).map(|child| [&path[..], &[(index, child)]].concat()),
                );
            }
        }
        if !has_shrunk {
            return program;
        }
    }
}

/// The way to a list of steps: at each level, a step and one of its lists.
type Path = [(usize, usize)];

fn list_at<'program>(program: &'program mut Program, path: &Path) -> &'program mut Vec<Node> {
    path.iter()
        .fold(&mut program.body, |list, &(index, child)| list[index].children().swap_remove(child))
}

/// Shrinks one list, and says whether anything went.
fn shrink_list(
    program: &mut Program,
    path: &Path,
    still_fails: &mut impl FnMut(&Program) -> bool,
) -> bool {
    let mut has_shrunk = false;
    let mut attempt = |program: &mut Program, range, replacement: Vec<Node>| {
        let mut candidate = program.clone();
        list_at(&mut candidate, path).splice(range, replacement);
        let is_better = still_fails(&candidate);
        if is_better {
            (*program, has_shrunk) = (candidate, true);
        }
        is_better
    };
    // From the end, since a step can go only after those that read its result.
    let mut chunk = list_at(program, path).len().next_power_of_two();
    while chunk > 0 {
        let mut end = list_at(program, path).len();
        while end > 0 {
            let start = end.saturating_sub(chunk);
            attempt(program, start..end, Vec::new());
            end = start;
        }
        chunk /= 2;
    }
    for index in (0..list_at(program, path).len()).rev() {
        let children = list_at(program, path)[index].children();
        let children: Vec<_> = children.into_iter().map(|child| child.clone()).collect();
        _ = children.into_iter().any(|child| attempt(program, index..index + 1, child));
    }
    has_shrunk
}
