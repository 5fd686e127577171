//! The text of `--explain`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display, Formatter},
};

use warpsmith_hints::{counted, readable};

use super::{Explanation, KernelExplanation, Region, registers::Spill};

const WIDTH: usize = 100;
/// Longer lists are cut short. The JSON report has everything.
const MAX_ROWS: usize = 12;
const MAX_NAMES: usize = 32;
/// The registers that are named for one source line, which says more than they do.
const MAX_NAMES_OF_LINE: usize = 4;

impl Display for Explanation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, kernel) in self.kernels.iter().enumerate() {
            write!(out, "{}{kernel}", if index == 0 { "" } else { "\n" })?;
            if let Some((file, other)) = self.beside.as_ref().zip(kernel.beside.as_ref()) {
                kernel.write_beside(out, file, other)?;
            }
        }
        Ok(())
    }
}

impl Display for KernelExplanation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let limit = self.register_limit;
        writeln!(out, "kernel {}", self.demangled)?;
        writeln!(
            out,
            "  {} registers of the {} allowed by {}, {} bytes of shared memory, {} of stack",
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
        heading(
            out,
            if self.is_from_cubin {
                "Register pressure, after spilling"
            } else {
                "Register pressure"
            },
        )?;
        let mut text =
            format!("Peaks at {} live registers, with room for {}", pressure.peak, pressure.room);
        text.extend(pressure.place.iter().map(|place| format!(", at {place}")));
        text.extend(pressure.in_loop.iter().map(|place| format!(", in {place}")));
        if pressure.peak > pressure.room && self.spills.is_empty() && !self.is_from_cubin {
            text += ". Cheap values are computed again to make room";
        }
        paragraph(out, 4, &(text + "."))?;
        for group in pressure.live.chunk_by(|one, next| one.role == next.role) {
            let total: u32 = group.iter().map(|value| value.registers).sum();
            writeln!(out, "    {total:3} {}:", group[0].role)?;
            let mut by_source = BTreeMap::<_, BTreeMap<&str, u32>>::new();
            for value in group {
                let source = value.defined.as_ref().and_then(|place| place.source.as_ref());
                *by_source.entry(source).or_default().entry(&value.name).or_default() +=
                    value.registers;
            }
            let mut by_source = Vec::from_iter(by_source);
            by_source.sort_by_key(|(_, names)| std::cmp::Reverse(names.values().sum::<u32>()));
            for (source, values) in by_source.iter().take(MAX_ROWS) {
                let name = |(name, &count): (&&str, &u32)| match count {
                    1 => name.to_string(),
                    _ => format!("{name}*{count}"),
                };
                let (names, total) =
                    (Vec::from_iter(values.iter().map(name)), values.values().sum::<u32>());
                let text = match source {
                    Some(line) => {
                        format!("{line}: {total} in {}", shortened(&names, MAX_NAMES_OF_LINE, " "))
                    }
                    None => shortened(&names, MAX_NAMES, " "),
                };
                paragraph(out, 8, &text)?;
            }
            write_rest(out, 8, by_source.len(), "source line")?;
        }
        Ok(())
    }

    fn write_spills(&self, out: &mut Formatter) -> fmt::Result {
        let (stores, loads) = (self.spill_store_bytes, self.spill_load_bytes);
        if self.is_from_cubin && stores + loads > 0 {
            return self.write_spill_code(out);
        } else if self.spills.is_empty() {
            return heading(out, "No spills");
        }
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
            text.extend((*function != self.name).then(|| format!(" of {}", readable(function))));
            paragraph(out, 4, &format!("{text}, because {cause}:"))?;
            write_spill_table(out, &spills)?;
        }
        Ok(())
    }

    /// A cubin shows where its spills are, but not what they hold.
    fn write_spill_code(&self, out: &mut Formatter) -> fmt::Result {
        let (stores, loads) = (self.spill_store_bytes, self.spill_load_bytes);
        let what = "Spills, and other fixed places on the stack";
        heading(out, format_args!("{what}: {stores} bytes of stores, {loads} of loads"))?;
        let mut counts = vec![0; self.regions.len()];
        for line in self.code.iter().filter(|line| line.is_spill) {
            let around = self.regions.iter().enumerate().filter(|(_, Region { estimate, .. })| {
                estimate.depth == 0 || (estimate.start..=estimate.end).contains(&line.address)
            });
            if let Some((index, _)) = around.max_by_key(|it| it.1.estimate.depth) {
                counts[index] += 1;
            }
        }
        for (region, count) in self.regions.iter().zip(counts).filter(|it| it.1 > 0) {
            let count = counted(count, "instruction");
            match region.estimate.depth {
                0 => paragraph(out, 4, &format!("{count} outside loops"))?,
                _ => paragraph(out, 4, &format!("{count} in {region}"))?,
            }
        }
        Ok(())
    }

    fn write_beside(&self, out: &mut Formatter, file: &str, other: &Self) -> fmt::Result {
        type Figure = fn(&KernelExplanation) -> Option<String>;
        let figures: [(&str, Figure); 7] = [
            ("registers", |it| Some(it.registers.to_string())),
            ("resident warps", |it| Some(it.occupancy.warps.to_string())),
            ("bytes of stack", |it| Some(it.stack_bytes.to_string())),
            ("spill instructions", |it| {
                Some(it.code.iter().filter(|it| it.is_spill).count().to_string())
            }),
            ("instructions", |it| Some(it.code.len().to_string())),
            ("hot loop's work", |it| {
                let work = it.hot_region()?.estimate.work?;
                Some(counted(work.count as usize, &work.element.to_string()))
            }),
            ("its cycles for each", |it| {
                Some(format!("{:.2}", it.hot_region()?.estimate.rate()?.0))
            }),
        ];
        heading(out, format_args!("Beside {}", file.escape_debug()))?;
        writeln!(out, "    {:20}{:>14}{:>14}", "", "here", "there")?;
        for (name, figure) in figures {
            writeln!(
                out,
                "    {name:20}{:>14}{:>14}",
                or_dash(&figure(self)),
                or_dash(&figure(other))
            )?;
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
        // The variables of a function have the same lines.
        for group in self.local_variables.chunk_by(|one, next| one.used_at == next.used_at) {
            let names = group.iter().map(|it| format!("{} ({} bytes)", it.name, it.bytes));
            let mut text = shortened(&Vec::from_iter(names), MAX_NAMES, ", ");
            let lines = Vec::from_iter(group[0].used_at.iter().map(ToString::to_string));
            if !lines.is_empty() {
                text = format!("At {}: {text}", shortened(&lines, MAX_ROWS, ", "));
            }
            paragraph(out, 4, &text)?;
        }
        Ok(())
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
            let indent = 2 + 2 * estimate.depth.max(1) as usize;
            let mut text = format!(
                "{region}: {:.0} cycles for {}, limited by {} ({})",
                estimate.cycles,
                counted(estimate.instructions as usize, "instruction"),
                estimate.limiter_name(),
                estimate.notable_units()
            );
            if let Some((cycles, element)) = estimate.rate().filter(|_| estimate.depth > 0) {
                text += &format!("; {cycles:.2} for each {element}");
            }
            paragraph(out, indent, &text)?;
        }
        match self.hot_region().filter(|region| region.estimate.depth > 0) {
            Some(region) => paragraph(out, 4, &format!("Most of the time goes to {region}.")),
            None => Ok(()),
        }
    }
}

impl Display for Region {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match (self.estimate.depth, &self.place) {
            (0, _) => out.write_str("whole kernel, each loop once"),
            (_, Some(place)) => place.fmt(out),
            (_, None) => write!(out, "loop at {:#06x}", self.estimate.start),
        }
    }
}

/// A row for each source line and role, or for each value that has no line.
fn write_spill_table(out: &mut Formatter, spills: &[&Spill]) -> fmt::Result {
    let mut rows = BTreeMap::<_, Vec<&Spill>>::new();
    for &spill in spills {
        let source = spill.defined.as_ref().and_then(|place| place.source.as_ref());
        rows.entry((source, source.is_none().then_some(&spill.name), spill.role))
            .or_default()
            .push(spill);
    }
    let traffic = |row: &[&Spill]| {
        row.iter().fold((0, 0), |sum, spill| (sum.0 + spill.stores, sum.1 + spill.loads))
    };
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| std::cmp::Reverse(traffic(row).0 + traffic(row).1));
    let heads = format!("{:20}{:>7}{:>7}  {:29}", "value", "stores", "loads", "defined at");
    writeln!(out, "      {heads} where it is most crowded")?;
    for row in rows.iter().take(MAX_ROWS) {
        let (Spill { defined, crowded_at, role, .. }, (stores, loads)) = (row[0], traffic(row));
        let names = BTreeSet::from_iter(row.iter().map(|spill| spill.name.as_str()));
        let (name, defined) = (shortened(&Vec::from_iter(names), 1, ""), or_dash(defined));
        let line = or_dash(&crowded_at.as_ref().map(|place| place.ptx_line));
        writeln!(out, "      {name:20}{stores:7}{loads:7}  {defined:29} line {line}: {role}")?;
    }
    let rest = rows.iter().skip(MAX_ROWS).flatten().map(|spill| spill.name.as_str());
    match &Vec::from_iter(BTreeSet::from_iter(rest))[..] {
        [] => Ok(()),
        names => paragraph(out, 6, &format!("also {}", shortened(names, 2 * MAX_NAMES, " "))),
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
