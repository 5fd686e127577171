//! The one loop that runs passes again: when registers that cannot be spilled do not suffice.

use warpsmith_isa::RegisterFile;

use super::{Compilation, Failure, Pass};
use crate::{
    ir::{Function, Storage},
    pipeline::Trace,
};

impl Compilation<'_> {
    /// Takes a lowered function to machine code. `lower_again` gives another copy of it.
    pub fn compile(
        &mut self,
        lower_again: impl Fn() -> Result<(Function, Storage), Failure>,
    ) -> Result<(), Failure> {
        loop {
            self.optimize()?;
            self.select()?;
            match self.schedule_and_allocate() {
                Err(shortage @ Failure::OutOfRegisters(file, _)) => {
                    let spender = spenders(file).iter().find(|&&pass| self.context.enables(pass));
                    self.context.dropped.push(*spender.ok_or(shortage)?);
                    self.restart(lower_again()?);
                }
                outcome => return outcome.and_then(|()| self.emit()),
            }
        }
    }

    fn restart(&mut self, (function, storage): (Function, Storage)) {
        self.function = function;
        self.context.restart(storage);
        self.trace = self.trace.as_ref().map(|_| Trace::default());
    }
}

/// The passes that a function does without, one after the other, if the file has too few registers.
/// Neither uniform registers nor those in flight can be spilled.
fn spenders(file: RegisterFile) -> &'static [Pass] {
    match file {
        RegisterFile::Uniform => &[Pass::Uniform, Pass::Schedule],
        _ => &[Pass::Flights],
    }
}
