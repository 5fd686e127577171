//! A kernel's code as lines that can be compared.

use std::time::Duration;

use similar::TextDiff;
use warpsmith_isa::{Control, Disassembly, Instruction, Opcode};

/// A difference in the code that does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum Ignored {
    /// Stalls, scoreboards and reuse flags, which ignoring anything else implies
    Control,
    /// The numbers of registers, predicates and convergence barriers
    Registers,
    /// The order of the instructions within a basic block
    Order,
}

/// A line for each label and each instruction, without addresses.
pub(super) fn lines(code: &Disassembly, ignored: &[Ignored]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut block_start = 0;
    let mut close_block = |lines: &mut Vec<String>, boundary: Option<String>| {
        if ignored.contains(&Ignored::Order) {
            lines[block_start..].sort();
        }
        lines.extend(boundary);
        block_start = lines.len();
    };
    for (label, instruction) in code.instructions() {
        if let Some(label) = label {
            close_block(&mut lines, Some(format!("{label}:")));
        }
        let text = match instruction {
            Ok(known) if ignored.is_empty() => {
                format!("{}  // {}", code.text(instruction), known.control)
            }
            Ok(known) => {
                code.text(&Ok(Instruction { control: Control::default(), ..known.clone() }))
            }
            Err(_) => code.text(instruction),
        };
        let text =
            if ignored.contains(&Ignored::Registers) { without_numbers(&text) } else { text };
        let line = format!("    {}", text.trim_end());
        if instruction.as_ref().is_ok_and(ends_block) {
            close_block(&mut lines, Some(line));
        } else {
            lines.push(line);
        }
    }
    close_block(&mut lines, None);
    lines
}

fn ends_block(instruction: &Instruction) -> bool {
    use Opcode::*;
    matches!(instruction.opcode, BRA | BRX | BRXU | JMP | CALL | RET | EXIT)
}

/// Turns `R12` into `R`. What follows a dot is a modifier, even if it looks like a register.
fn without_numbers(text: &str) -> String {
    let is_part = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let mut follows_dot = false;
    let mut result = String::new();
    for piece in text.split_inclusive(|character| !is_part(character)) {
        let word = piece.trim_end_matches(|character| !is_part(character));
        let stem = word.trim_end_matches(|character: char| character.is_ascii_digit());
        let is_register = !follows_dot && matches!(stem, "R" | "UR" | "P" | "UP" | "B");
        result.extend([if is_register { stem } else { word }, &piece[word.len()..]]);
        follows_dot = piece.ends_with('.');
    }
    result
}

pub(super) fn unified_diff(before: &[String], after: &[String]) -> String {
    // Past this, the diff is still right, but no longer the shortest.
    const PATIENCE: Duration = Duration::from_secs(2);
    let (before, after) = (before.join("\n") + "\n", after.join("\n") + "\n");
    TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after).unified_diff().to_string()
}

#[cfg(test)]
mod tests {
    use super::without_numbers;

    #[test]
    fn only_registers_lose_their_numbers() {
        let text = "@!P1 R2P.B1 R12.B2, desc[UR4][R2.64+0x10], RZ, B3, `(.L_x_1)";
        assert_eq!(without_numbers(text), "@!P R2P.B1 R.B2, desc[UR][R.64+0x10], RZ, B, `(.L_x_1)");
    }
}
