//! Estimates as text.

use std::fmt::{self, Display, Formatter};

use warpsmith_isa::{INSTRUCTION_SIZE, Instruction};

use super::Estimate;

/// Units that are less busy than this share of the busiest are not worth naming.
const NOTABLE_SHARE: u32 = 5;

/// A line for each estimate.
pub struct Table<'a>(pub &'a [Estimate]);

impl Display for Table<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let heads =
            "instructions    cycles     alone  time       for each  limited by      busy cycles";
        writeln!(out, "  {:24}{heads}", "region")?;
        for estimate in self.0 {
            let Estimate { instructions, cycles, cycles_alone, .. } = estimate;
            let rate =
                estimate.rate().map_or("-".into(), |(cycles, it)| format!("{cycles:.2}/{it}"));
            writeln!(
                out,
                "  {:24}{instructions:12}{cycles:10.1}{cycles_alone:10.1}{:5.0}%{rate:>15}  {:16}{}",
                estimate.name(),
                100.0 * estimate.share,
                estimate.limiter_name(),
                estimate.notable_units()
            )?;
        }
        Ok(())
    }
}

impl Estimate {
    fn name(&self) -> String {
        match self.depth as usize {
            0 => "whole kernel".into(),
            depth => format!("{}loop {:04x}-{:04x}", " ".repeat(depth - 1), self.start, self.end),
        }
    }

    /// Such as `issue 96, float 64`.
    pub fn notable_units(&self) -> String {
        let is_notable = |cycles| cycles * NOTABLE_SHARE >= self.units[0].cycles;
        let units = self.units.iter().filter(|load| is_notable(load.cycles));
        Vec::from_iter(units.map(|load| format!("{} {}", load.unit, load.cycles))).join(", ")
    }

    /// The trip's instructions, each with the cycles that it costs a warp that is alone.
    pub fn listing(&self, code: &[Instruction]) -> impl Display {
        fmt::from_fn(move |out| {
            writeln!(out, "\n  {}:\n  address  waits  stall  bank", self.name().trim_start())?;
            for step in &self.steps {
                let (instruction, address) =
                    (&code[step.index], step.index as u32 * INSTRUCTION_SIZE);
                let above = |number: u32, floor| {
                    if number > floor { number.to_string() } else { String::new() }
                };
                let (waits, bank) = (above(step.delay, 0), above(step.bank_reads.into(), 1));
                let stall = instruction.control.stall;
                writeln!(out, "     {address:04x}{waits:>7}{stall:7}{bank:>6}  {instruction}")?;
            }
            Ok(())
        })
    }
}
