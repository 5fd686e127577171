//! The table of a comparison, as text, Markdown and JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{assemblers::Resources, judge::Verdict};

/// That of the JSON. It grows when a field changes its meaning or goes.
const VERSION: u32 = 1;
const TITLES: [&str; 7] =
    ["launch", "ptxas us", "ours us", "ratio", "registers", "spills", "result"];
/// Launches that are shorter than this are mostly the cost of launching, and count for no mean.
const MIN_MICROSECONDS: f64 = 5.0;

#[derive(Default, Serialize)]
pub struct Comparison {
    pub launches: Vec<Row>,
    /// The names of the kernels that have no case, by the reason.
    pub not_captured: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize)]
pub struct Row {
    pub case: String,
    pub kernel: String,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// What the kernel does that may explain a difference.
    pub remarks: Vec<String>,
    /// Whether ptxas's code gives what the program got, where that can be told.
    pub is_as_recorded: Option<bool>,
    pub ptxas: Figures,
    pub warpsmith: Figures,
}

#[derive(Default, Serialize)]
pub struct Figures {
    pub microseconds: Option<f64>,
    #[serde(flatten)]
    pub resources: Option<Resources>,
}

impl Row {
    pub fn new(kernel: &str, verdict: Verdict) -> Self {
        let (case, remarks, ptxas, warpsmith) = Default::default();
        Self {
            case,
            kernel: kernel.into(),
            verdict,
            remarks,
            is_as_recorded: None,
            ptxas,
            warpsmith,
        }
    }

    fn ratio(&self) -> Option<f64> {
        Some(self.warpsmith.microseconds? / self.ptxas.microseconds?)
    }

    fn cells(&self) -> [String; TITLES.len()] {
        let number = |value: Option<f64>, digits: usize| {
            value.map_or("-".into(), |it| format!("{it:.digits$}"))
        };
        let both =
            |figure: fn(Resources) -> u32| match (self.ptxas.resources, self.warpsmith.resources) {
                (Some(theirs), Some(ours)) => format!("{}/{}", figure(theirs), figure(ours)),
                _ => "-".into(),
            };
        let is_unfaithful = self.is_as_recorded == Some(false)
            && !matches!(self.verdict, Verdict::NotDeterministic { .. });
        let unfaithful = is_unfaithful.then_some("ptxas's differ from the program's own");
        let remarks = self.remarks.iter().map(String::as_str).chain(unfaithful);
        let result = remarks.fold(self.verdict.to_string(), |text, remark| text + "; " + remark);
        [
            self.case.trim_end_matches(".toml").into(),
            number(self.ptxas.microseconds, 1),
            number(self.warpsmith.microseconds, 1),
            number(self.ratio(), 2),
            both(|it| it.registers),
            both(|it| it.spill_store_bytes),
            result,
        ]
        .map(|cell| cell.replace(char::is_control, " "))
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Same => write!(out, "same bits"),
            Self::WithinTolerance { difference } => write!(out, "within tolerance: {difference}"),
            Self::NotDeterministic { spread, difference } => {
                write!(out, "not deterministic under ptxas either: {spread}; ours: {difference}")
            }
            Self::Differs { difference } => write!(out, "DIFFERS: {difference}"),
            Self::Fails { reason } => write!(out, "FAILS: {reason}"),
            Self::NotCompared { reason } => write!(out, "not compared: {reason}"),
        }
    }
}

impl Comparison {
    pub fn text(&self) -> String {
        let rows = Vec::from_iter(
            [TITLES.map(String::from)].into_iter().chain(self.launches.iter().map(Row::cells)),
        );
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; TITLES.len()] = std::array::from_fn(width);
        let line = |[name, figures @ .., result]: &[String; TITLES.len()]| {
            let figures =
                figures.iter().zip(&widths[1..]).map(|(cell, &width)| format!("  {cell:>width$}"));
            format!("{name:0$}{1}  {result}\n", widths[0], String::from_iter(figures))
        };
        String::from_iter(rows.iter().map(line)) + &self.summary()
    }

    pub fn markdown(&self) -> String {
        let escaped = |cell: &String| {
            let letters = cell.chars().flat_map(|it| {
                "\\`*_[]<>|&~$".contains(it).then_some('\\').into_iter().chain([it])
            });
            String::from_iter(letters)
        };
        let line = |cells: &[String]| {
            format!("| {} |\n", Vec::from_iter(cells.iter().map(escaped)).join(" | "))
        };
        let rows = String::from_iter(self.launches.iter().map(|row| line(&row.cells())));
        let rule = "| --- | ---: | ---: | ---: | ---: | ---: | --- |\n";
        format!("{}{rule}{rows}\n{}", line(&TITLES.map(String::from)), self.summary())
    }

    pub fn json(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u32,
            #[serde(flatten)]
            comparison: &'a Comparison,
        }
        let json = serde_json::to_string_pretty(&Versioned { version: VERSION, comparison: self });
        json.expect("every key is a string") + "\n"
    }

    fn summary(&self) -> String {
        let mut counts = [0, 0, 0, 0, 0, 0];
        for row in &self.launches {
            counts[match row.verdict {
                Verdict::Same => 0,
                Verdict::Differs { .. } => 1,
                Verdict::WithinTolerance { .. } => 2,
                Verdict::NotDeterministic { .. } => 3,
                Verdict::Fails { .. } => 4,
                Verdict::NotCompared { .. } => 5,
            }] += 1;
        }
        let fates =
            ["same", "differ", "within tolerance", "not deterministic", "fail", "not compared"];
        let parts =
            counts.iter().zip(fates).enumerate().filter(|(index, it)| *index < 2 || *it.0 > 0);
        let mut text =
            Vec::from_iter(parts.map(|(_, (count, fate))| format!("{count} {fate}"))).join(", ");
        let long =
            self.launches.iter().filter(|row| row.ptxas.microseconds >= Some(MIN_MICROSECONDS));
        let ratios = Vec::from_iter(long.filter_map(Row::ratio));
        if let Some(worst) = ratios.iter().copied().reduce(f64::max) {
            let mean = libm::exp(
                ratios.iter().map(|&it| libm::log(it)).sum::<f64>() / ratios.len() as f64,
            );
            text += &format!(
                "; time / ptxas: geomean {mean:.3}, worst {worst:.3}, over the {} of {MIN_MICROSECONDS} us or more",
                ratios.len()
            );
        }
        text + "\n"
    }
}
