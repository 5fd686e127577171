//! Passes of the caller's own.

use std::{fmt, sync::Arc};

use super::{Pass, table::Stage};
use crate::{codegen::Code, ir::Function};

/// A pass for [`Options::added_passes`](crate::Options::added_passes).
///
/// It is called with each kernel and each function that is not inlined, and with its name, on any
/// thread.
#[derive(Clone)]
pub struct AddedPass {
    /// What `--print-after`, `--time-passes` and errors call it.
    pub name: &'static str,
    pub position: Position,
    pub(super) body: Body,
}

type Closure<Subject> = Arc<dyn Fn(&mut Subject, &str) -> Result<(), String> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Body {
    Ir(Closure<Function>),
    Machine(Closure<Code>),
}

/// Where an added pass runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// After the optimizer, while integer arithmetic is still neutral and values are whole. Dead
    /// code is removed after it, from `-O1` on.
    Optimized,
    /// After selection, when every operation is a machine instruction on words. The same holds.
    Selected,
    /// Each time that the pass of this name has its turn, even if the level leaves that out.
    Before(&'static str),
    After(&'static str),
}

impl AddedPass {
    /// A pass on the SSA form, which lasts until registers are allocated.
    pub fn new(
        name: &'static str,
        position: Position,
        run: impl Fn(&mut Function, &str) + Send + Sync + 'static,
    ) -> Self {
        Self::fallible(name, position, move |function, name| {
            run(function, name);
            Ok(())
        })
    }

    /// The same for one that may refuse a function. Its message becomes the assembler's error.
    pub fn fallible(
        name: &'static str,
        position: Position,
        run: impl Fn(&mut Function, &str) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self { name, position, body: Body::Ir(Arc::new(run)) }
    }

    /// A pass on machine instructions, from `emit` on. Before `control` it need not mind stalls.
    pub fn on_machine_code(
        name: &'static str,
        position: Position,
        run: impl Fn(&mut Code, &str) + Send + Sync + 'static,
    ) -> Self {
        let body = Body::Machine(Arc::new(move |code, name| {
            run(code, name);
            Ok(())
        }));
        Self { name, position, body }
    }

    /// Fails on a position at which it would never run, or would not find what it works on.
    pub(crate) fn check_position(&self) -> Result<(), String> {
        let (neighbour, is_after) = match self.position {
            Position::Optimized | Position::Selected => (Pass::Select.name(), false),
            Position::Before(name) => (name, false),
            Position::After(name) => (name, true),
        };
        let pass = neighbour.parse().ok().filter(|pass: &Pass| pass.owner() == *pass);
        let pass =
            pass.ok_or_else(|| format!("Pass '{}' cannot run beside '{neighbour}'", self.name))?;
        let fits = match (&self.body, pass) {
            (Body::Ir(_), Pass::Lower) | (Body::Machine(_), Pass::Emit) => is_after,
            (Body::Ir(_), Pass::Allocate) => !is_after,
            (Body::Ir(_), _) => pass.row().stage != Stage::Emission,
            (Body::Machine(_), _) => pass.row().stage == Stage::Emission,
        };
        let lack = || {
            format!("Pass '{}' does not find the form that it works on at '{neighbour}'", self.name)
        };
        fits.then_some(()).ok_or_else(lack)
    }
}

impl fmt::Debug for AddedPass {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} at {:?}", self.name, self.position)
    }
}
