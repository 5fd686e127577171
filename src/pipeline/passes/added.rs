//! Passes of the caller's own.

use crate::ir::Function;

/// A pass for [`Options::added_passes`](crate::Options::added_passes).
#[derive(Clone, Copy, Debug)]
pub struct AddedPass {
    /// What `--print-after`, `--time-passes` and errors call it.
    pub name: &'static str,
    pub position: Position,
    /// It is called for each kernel and each function that is not inlined, on any thread.
    pub run: fn(&mut Function),
}

/// Where an added pass runs. Dead code is removed after it, from `-O1` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// After the optimizer, while integer arithmetic is still neutral and values are whole.
    Optimized,
    /// After selection, when every operation is a machine instruction on words.
    Selected,
}
