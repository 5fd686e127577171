//! Machine code as text, and the rules that it keeps between passes.

use std::fmt::{self, Display, Formatter};

use warpsmith_isa::{self as isa, Control, Generation, Operand, Scoreboard};

use super::Code;

/// An instruction's control word follows it, as in `LDS R0, [R1] ; stall=2 write=0 wait=1,2`.
impl Display for Code {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, block) in self.blocks.iter().enumerate() {
            writeln!(out, "block{index}:")?;
            for instruction in block.steps.iter().map(|step| &step.instruction) {
                let text = instruction.with_labels(|target| Some(format!("block{target}")));
                write!(out, "    {} ;", text.to_string().trim_end())?;
                write_control(out, instruction.control)?;
                writeln!(out)?;
            }
        }
        Ok(())
    }
}

fn write_control(out: &mut Formatter, control: Control) -> fmt::Result {
    if control.stall > 0 {
        write!(out, " stall={}", control.stall)?;
    }
    if let Some(Scoreboard(number)) = control.write_scoreboard {
        write!(out, " write={number}")?;
    }
    if let Some(Scoreboard(number)) = control.read_scoreboard {
        write!(out, " read={number}")?;
    }
    for (index, Scoreboard(number)) in control.waits().enumerate() {
        write!(out, "{}{number}", if index == 0 { " wait=" } else { "," })?;
    }
    out.write_str(if control.yields { " yield" } else { "" })
}

impl Code {
    /// Says what the first broken rule is: each edge and target names a block, and each instruction
    /// that is one of the `generation` by now exists there.
    pub fn verify(&self, generation: Generation) -> Result<(), String> {
        for (index, block) in self.blocks.iter().enumerate() {
            if block.successors.iter().any(|&next| next >= self.blocks.len()) {
                return Err(format!("block{index}: a successor is no block"));
            }
            for instruction in block.steps.iter().map(|step| &step.instruction) {
                let is_astray = |source: &Operand| match *source {
                    Operand::Target(target) => target as usize >= self.blocks.len(),
                    _ => false,
                };
                if instruction.sources.iter().any(is_astray) {
                    return Err(format!("block{index}: {instruction}: its target is no block"));
                }
                if instruction.generation == generation && !isa::exists(instruction) {
                    return Err(format!("block{index}: {instruction}: it has no form"));
                }
            }
        }
        Ok(())
    }
}
