//! Writes a comparison as text, Markdown or JSON.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use super::{Comparison, Figures, KernelComparison, Status};

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum Format {
    Text,
    Markdown,
    Json,
}

type Column = (&'static str, fn(&Figures) -> Option<u32>);

const COLUMNS: [Column; 7] = [
    ("registers", |it| Some(it.registers)),
    ("spill stores", |it| Some(it.spill_store_bytes)),
    ("spill loads", |it| Some(it.spill_load_bytes)),
    ("stack", |it| it.stack_bytes),
    ("shared", |it| Some(it.shared_bytes?.saturating_add(it.dynamic_shared_bytes))),
    ("resident warps", |it| it.occupancy.as_ref().map(|occupancy| occupancy.warps)),
    ("instructions", |it| Some(it.instructions)),
];

impl Comparison {
    pub fn write(&self, output: &mut impl Write, format: Format) -> io::Result<()> {
        match format {
            Format::Text => self.write_text(output),
            Format::Markdown => self.write_markdown(output),
            Format::Json => writeln!(output, "{}", serde_json::to_string_pretty(self)?),
        }
    }

    fn different(&self) -> impl Iterator<Item = &KernelComparison> {
        self.kernels.iter().filter(|it| it.status != Status::Same || !it.broken_limits.is_empty())
    }

    /// It names the architecture where there are several.
    fn title(&self, kernel: &KernelComparison) -> String {
        let KernelComparison { module, demangled, architecture, .. } = kernel;
        let separator = if module.is_empty() { "" } else { ": " };
        let mut title = format!("{module}{separator}{demangled}");
        if self.kernels.iter().any(|other| other.architecture != *architecture) {
            title += &format!(" for {architecture}");
        }
        printable(&title)
    }

    fn summary(&self) -> String {
        let counts =
            [Status::Same, Status::Changed, Status::Added, Status::Removed].map(|status| {
                format!("{} {status}", self.kernels.iter().filter(|it| it.status == status).count())
            });
        let broken: usize = self.kernels.iter().map(|kernel| kernel.broken_limits.len()).sum();
        format!("kernels: {}; limits broken: {broken}", counts.join(", "))
    }

    fn write_text(&self, output: &mut impl Write) -> io::Result<()> {
        for kernel in self.different() {
            writeln!(output, "{}: {}", self.title(kernel), kernel.status)?;
            for (name, figure) in COLUMNS {
                writeln!(output, "  {name:15} {}", kernel.cell(figure))?;
            }
            if let Some(changes) = kernel.mix_changes() {
                writeln!(output, "  {:15} {changes}", "mix")?;
            }
            for limit in &kernel.broken_limits {
                writeln!(output, "  limit broken: {limit}")?;
            }
            writeln!(output, "{}", kernel.code_diff.as_deref().unwrap_or_default())?;
        }
        for sentence in &self.passed_over {
            writeln!(output, "{}", printable(sentence))?;
        }
        writeln!(output, "{}", self.summary())
    }

    fn write_markdown(&self, output: &mut impl Write) -> io::Result<()> {
        writeln!(
            output,
            "**{}**: {}",
            if self.passed { "Passed" } else { "Failed" },
            self.summary()
        )?;
        for sentence in &self.passed_over {
            writeln!(output, "\n{}", escaped(&printable(sentence)))?;
        }
        if self.different().next().is_some() {
            let names = COLUMNS.map(|(name, _)| name).join(" | ");
            writeln!(output, "\n| kernel | status | {names} |")?;
            writeln!(output, "| --- | --- |{}", " ---: |".repeat(COLUMNS.len()))?;
        }
        for kernel in self.different() {
            let cells = COLUMNS.map(|(_, figure)| kernel.cell(figure)).join(" | ");
            writeln!(output, "| {} | {} | {cells} |", escaped(&self.title(kernel)), kernel.status)?;
        }
        for kernel in self.different() {
            let mix = kernel.mix_changes();
            if mix.is_some() || kernel.code_diff.is_some() || !kernel.broken_limits.is_empty() {
                writeln!(output, "\n### {}\n", escaped(&self.title(kernel)))?;
            }
            for limit in &kernel.broken_limits {
                writeln!(output, "- **Limit broken:** {limit}")?;
            }
            if let Some(changes) = mix {
                writeln!(output, "- Instruction mix: {changes}")?;
            }
            if let Some(diff) = &kernel.code_diff {
                writeln!(output, "\n```diff\n{diff}```")?;
            }
        }
        Ok(())
    }
}

impl KernelComparison {
    fn cell(&self, figure: fn(&Figures) -> Option<u32>) -> String {
        let text = |figures: &Figures| figure(figures).map_or("?".into(), |it| it.to_string());
        let mut values: Vec<String> = self.before.iter().chain(&self.after).map(text).collect();
        values.dedup();
        values.join(" -> ")
    }

    /// Such as `STL +12, IMAD -3`, the largest first.
    fn mix_changes(&self) -> Option<String> {
        let (before, after) = (&self.before.as_ref()?.mix, &self.after.as_ref()?.mix);
        let opcodes: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let mut changes: Vec<_> = (opcodes.into_iter())
            .map(|opcode| {
                let [old, new] =
                    [before, after].map(|mix| mix.get(opcode).map_or(0, |&it| i64::from(it)));
                (opcode, new - old)
            })
            .filter(|&(_, change)| change != 0)
            .collect();
        changes.sort_by_key(|&(_, change)| -change.abs());
        let changes: Vec<_> =
            changes.iter().map(|(opcode, by)| format!("{opcode} {by:+}")).collect();
        (!changes.is_empty()).then(|| changes.join(", "))
    }
}

/// Names come from the files, and must not reach a terminal as control codes.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// Keeps a name from being read as Markdown or HTML.
fn escaped(text: &str) -> String {
    let escape = |character: char| character.is_ascii_punctuation().then_some('\\');
    text.chars().flat_map(|character| escape(character).into_iter().chain([character])).collect()
}
