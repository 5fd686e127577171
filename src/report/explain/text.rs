//! The text of `--explain`.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Formatter},
};

use warpsmith_hints::counted;

use super::{Explanation, KernelExplanation};

const WIDTH: usize = 100;
/// Longer lists are cut short. The JSON report has everything.
const MAX_ROWS: usize = 12;
const MAX_NAMES: usize = 32;

impl Display for Explanation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, kernel) in self.kernels.iter().enumerate() {
            write!(out, "{}{kernel}", if index == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}

impl Display for KernelExplanation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let limit = self.register_limit;
        writeln!(out, "kernel {}", self.name)?;
        writeln!(
            out,
            "  {} registers of the {} that {} allows, {} bytes of shared memory, {} of stack",
            self.registers, limit.count, limit.set_by, self.shared_bytes, self.stack_bytes
        )?;
        heading(out, "Occupancy")?;
        paragraph(out, 4, &self.occupancy.to_string())?;
        self.write_pressure(out)?;
        self.write_spills(out)?;
        self.write_locals(out)?;
        self.write_fusions(out)?;
        if !self.notes.is_empty() {
            heading(out, "Added waits and other notes")?;
        }
        for note in &self.notes {
            paragraph(out, 4, &format!("{}: {}", or_dash(&note.place), note.message))?;
        }
        self.write_cycles(out)?;
        if !self.advice.is_empty() {
            heading(out, "Advice")?;
        }
        for advice in &self.advice {
            paragraph(out, 4, &advice.message)?;
            if !advice.options.is_empty() {
                writeln!(out, "      try: {}", advice.options.join(" "))?;
            }
        }
        Ok(())
    }
}

impl KernelExplanation {
    fn write_pressure(&self, out: &mut Formatter) -> fmt::Result {
        let pressure = &self.pressure;
        heading(out, "Register pressure")?;
        let mut text =
            format!("Peaks at {} live registers, with room for {}", pressure.peak, pressure.room);
        text.extend(pressure.place.iter().map(|place| format!(", at {place}")));
        text.extend(pressure.in_loop.iter().map(|place| format!(", in {place}")));
        if pressure.peak > pressure.room && self.spills.is_empty() {
            text += ". Cheap values are computed again to make room";
        }
        paragraph(out, 4, &(text + "."))?;
        for group in pressure.live.chunk_by(|one, next| one.role == next.role) {
            let total: u32 = group.iter().map(|value| value.registers).sum();
            writeln!(out, "    {total:3} {}:", group[0].role)?;
            let mut by_source = BTreeMap::<_, Vec<String>>::new();
            for value in group {
                let source = value.defined.as_ref().and_then(|place| place.source.as_ref());
                let times = if value.registers > 1 {
                    format!("*{}", value.registers)
                } else {
                    String::new()
                };
                by_source.entry(source).or_default().push(format!("{}{times}", value.name));
            }
            for (source, names) in by_source.iter().take(MAX_ROWS) {
                let lead = source.map(|source| format!("{source}: ")).unwrap_or_default();
                paragraph(out, 8, &(lead + &shortened(names, MAX_NAMES, " ")))?;
            }
            write_rest(out, 8, by_source.len(), "source line")?;
        }
        Ok(())
    }

    fn write_spills(&self, out: &mut Formatter) -> fmt::Result {
        if self.spills.is_empty() {
            return heading(out, "No spills");
        }
        let (stores, loads) = (self.spill_store_bytes, self.spill_load_bytes);
        let values = counted(self.spills.len(), "value");
        heading(out, format_args!("Spills: {values}, {stores} bytes of stores, {loads} of loads"))?;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for spill in &self.spills {
            let key =
                (std::cmp::Reverse(spill.loop_depth), &spill.function, &spill.in_loop, spill.cause);
            groups.entry(key).or_default().push(spill);
        }
        for ((depth, function, place, cause), spills) in groups {
            let mut text = match (depth.0, place) {
                (0, _) => "Outside loops".into(),
                (depth, Some(place)) => format!("In {place}, at depth {depth}"),
                (depth, None) => format!("In a loop at depth {depth}"),
            };
            text.extend((*function != self.name).then(|| format!(" of {function}")));
            paragraph(out, 4, &format!("{text}, because {cause}:"))?;
            writeln!(
                out,
                "      {:12}{:>7}{:>7}  {:29} where it is most crowded",
                "value", "stores", "loads", "defined at"
            )?;
            for spill in spills.iter().take(MAX_ROWS) {
                let (name, defined) = (&spill.name, or_dash(&spill.defined));
                let line = or_dash(&spill.crowded_at.as_ref().map(|place| place.ptx_line));
                writeln!(
                    out,
                    "      {name:12}{:7}{:7}  {defined:29} line {line}: {}",
                    spill.stores, spill.loads, spill.role
                )?;
            }
            if let Some(rest) = spills.get(MAX_ROWS..).filter(|rest| !rest.is_empty()) {
                let names = Vec::from_iter(rest.iter().map(|spill| spill.name.as_str()));
                paragraph(out, 6, &format!("also {}", shortened(&names, 2 * MAX_NAMES, " ")))?;
            }
        }
        Ok(())
    }

    fn write_locals(&self, out: &mut Formatter) -> fmt::Result {
        if self.local_bytes == 0 {
            return Ok(());
        }
        heading(
            out,
            format_args!("Local variables: {} bytes, which are not spills", self.local_bytes),
        )?;
        let variables = self.local_variables.iter();
        let names = Vec::from_iter(variables.map(|it| format!("{} ({} bytes)", it.name, it.bytes)));
        paragraph(out, 4, &shortened(&names, MAX_NAMES, ", "))
    }

    fn write_fusions(&self, out: &mut Formatter) -> fmt::Result {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for fusion in &self.fusions {
            let kind = (!fusion.changes_rounding, fusion.into, fusion.parts.join(" + "));
            kinds.entry(kind).or_default().extend(fusion.ptx_lines.last().map(usize::to_string));
        }
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort_by_key(|((is_exact, ..), lines)| (*is_exact, std::cmp::Reverse(lines.len())));
        if !kinds.is_empty() {
            heading(out, "Fusions")?;
        }
        for ((is_exact, into, parts), lines) in kinds.iter().take(MAX_ROWS) {
            let rounding = if *is_exact { "" } else { ", rounded once" };
            let (count, lines) = (lines.len(), shortened(lines, 3, ", "));
            writeln!(out, "    {count:3} x {parts} -> {into}{rounding}: line {lines}")?;
        }
        write_rest(out, 4, kinds.len(), "kind")
    }

    fn write_cycles(&self, out: &mut Formatter) -> fmt::Result {
        let warps = counted(self.conditions.warps as usize, "warp");
        heading(
            out,
            format_args!(
                "Estimated cycles for one trip of one warp, with {warps} on each scheduler"
            ),
        )?;
        for region in &self.regions {
            let estimate = &region.estimate;
            let name = match (estimate.depth, &region.place) {
                (0, _) => "whole kernel, each loop once".into(),
                (_, Some(place)) => place.to_string(),
                (_, None) => format!("loop at {:#06x}", estimate.start),
            };
            let indent = 2 + 2 * estimate.depth.max(1) as usize;
            let text = format!(
                "{name}: {:.0} cycles for {}, limited by {} ({})",
                estimate.cycles,
                counted(estimate.instructions as usize, "instruction"),
                estimate.limiter_name(),
                estimate.notable_units()
            );
            paragraph(out, indent, &text)?;
        }
        Ok(())
    }
}

fn heading(out: &mut Formatter, text: impl Display) -> fmt::Result {
    writeln!(out, "\n  {text}")
}

/// Fills lines up to [`WIDTH`].
fn paragraph(out: &mut Formatter, indent: usize, text: &str) -> fmt::Result {
    let mut line = String::new();
    for word in text.split(' ') {
        if !line.is_empty() && indent + line.len() + word.len() > WIDTH {
            writeln!(out, "{:indent$}{}", "", std::mem::take(&mut line).trim_end())?;
        }
        line.extend([word, " "]);
    }
    writeln!(out, "{:indent$}{}", "", line.trim_end())
}

fn write_rest(out: &mut Formatter, indent: usize, total: usize, noun: &str) -> fmt::Result {
    match total.saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        rest => writeln!(out, "{:indent$}and {}", "", counted(rest, &format!("more {noun}"))),
    }
}

fn shortened(items: &[impl AsRef<str>], most: usize, separator: &str) -> String {
    let shown = Vec::from_iter(items.iter().take(most).map(AsRef::as_ref)).join(separator);
    match items.len().saturating_sub(most) {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

fn or_dash(value: &Option<impl Display>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}
