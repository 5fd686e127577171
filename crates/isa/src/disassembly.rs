//! Lists a whole kernel in nvdisasm's syntax, with labels.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Formatter},
};

use crate::{Control, DecodeError, Generation, INSTRUCTION_SIZE, Instruction, Operand, Scoreboard};

/// Decoded code, with a name for each place that it refers to.
pub struct Disassembly<'a> {
    code: &'a [u128],
    instructions: Vec<Result<Instruction, DecodeError>>,
    labels: BTreeMap<u32, String>,
}

/// What a listing shows beside each instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct Columns {
    pub encoding: bool,
    pub control: bool,
}

/// The comments on one instruction of a listing.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    pub above: Option<String>,
    pub beside: Option<String>,
}

impl<'a> Disassembly<'a> {
    /// `symbols` name places in the code. Other targets get labels, numbered from `next_label`
    /// in the order of their first use.
    pub fn new(
        generation: Generation,
        code: &'a [u128],
        symbols: impl IntoIterator<Item = (u32, String)>,
        next_label: &mut u32,
    ) -> Self {
        let instructions: Vec<_> =
            addresses().zip(code).map(|(at, &word)| generation.decode(word, at)).collect();
        let mut labels: BTreeMap<_, _> = symbols.into_iter().collect();
        let end = code.len() as u32 * INSTRUCTION_SIZE;
        for source in instructions.iter().flatten().flat_map(|instruction| &instruction.sources) {
            if let &Operand::Target(target) = source
                && target < end
                && target.is_multiple_of(INSTRUCTION_SIZE)
            {
                labels.entry(target).or_insert_with(|| {
                    *next_label += 1;
                    format!(".L_x_{}", *next_label - 1)
                });
            }
        }
        Self { code, instructions, labels }
    }

    /// Each instruction, with the label that comes before it, if any.
    pub fn instructions(
        &self,
    ) -> impl Iterator<Item = (Option<&str>, &Result<Instruction, DecodeError>)> {
        addresses().map(|address| self.label(address)).zip(&self.instructions)
    }

    pub fn label(&self, address: u32) -> Option<&str> {
        self.labels.get(&address).map(String::as_str)
    }

    /// An instruction's text, with this code's labels.
    pub fn text(&self, instruction: &Result<Instruction, DecodeError>) -> String {
        match instruction {
            Ok(instruction) => instruction.with_labels(|target| self.label(target)).to_string(),
            Err(error) => format!("UNKNOWN {:#034x}", error.word),
        }
    }

    pub fn listing(&self, columns: Columns) -> impl Display {
        self.remarked_listing(columns, &[])
    }

    /// The same, with the remarks on each instruction, as far as there are any.
    pub fn remarked_listing(&self, columns: Columns, remarks: &[Remarks]) -> impl Display {
        fmt::from_fn(move |formatter| {
            let lines: Vec<String> =
                addresses().zip(&self.instructions).map(|(at, it)| self.line(at, it)).collect();
            let width = lines.iter().map(String::len).max().unwrap_or(0);
            for (index, (label, instruction)) in self.instructions().enumerate() {
                let (line, word) = (&lines[index], self.code[index]);
                let Remarks { above, beside } = remarks.get(index).cloned().unwrap_or_default();
                if let Some(label) = label {
                    writeln!(formatter, "{label}:")?;
                }
                if let Some(above) = above {
                    writeln!(formatter, "\t//## {above}")?;
                }
                if !columns.encoding && !columns.control && beside.is_none() {
                    writeln!(formatter, "{line}")?;
                    continue;
                }
                write!(formatter, "{line:width$}")?;
                if columns.encoding {
                    let (low, high) = (word as u64, word >> 64);
                    write!(formatter, "  /* {low:#018x} */\n{:width$}  /* {high:#018x} */", "")?;
                }
                if let Some(beside) = beside {
                    write!(formatter, "  // {beside}")?;
                }
                match instruction {
                    Ok(known) if columns.control => writeln!(formatter, "  // {}", known.control)?,
                    _ => writeln!(formatter)?,
                }
            }
            Ok(())
        })
    }

    fn line(&self, address: u32, instruction: &Result<Instruction, DecodeError>) -> String {
        let text = self.text(instruction);
        // nvdisasm hangs a guard in the margin, unless it is a uniform predicate.
        let hangs = text.starts_with("@P") || text.starts_with("@!P");
        let (guard, text) = text.split_once(' ').filter(|_| hangs).unwrap_or(("", &text));
        // It leaves a space where it hides scheduling information.
        let is_scheduled =
            |it: &Instruction| it.control != Control { yields: true, ..Control::default() };
        let space = if instruction.as_ref().is_ok_and(is_scheduled) { " " } else { "" };
        format!("        /*{address:04x}*/{guard:>18} {text}{space};")
    }
}

fn addresses() -> impl Iterator<Item = u32> {
    (0..).step_by(INSTRUCTION_SIZE as usize)
}

/// Such as `wait 0,2 read 1 write 3 stall 2 yield`. The reuse flags belong to the operands' text.
impl Display for Control {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let mut lead = "wait ";
        for Scoreboard(number) in self.waits() {
            write!(formatter, "{}{number}", std::mem::replace(&mut lead, ","))?;
        }
        formatter.write_str(if self.wait_mask == 0 { "" } else { " " })?;
        for (name, scoreboard) in [("read", self.read_scoreboard), ("write", self.write_scoreboard)]
        {
            if let Some(Scoreboard(number)) = scoreboard {
                write!(formatter, "{name} {number} ")?;
            }
        }
        write!(formatter, "stall {}{}", self.stall, if self.yields { " yield" } else { "" })
    }
}
