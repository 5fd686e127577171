//! What is known about each case.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The cases, by their names of the form `GROUP/NAME`.
#[derive(Default)]
pub struct Results(pub BTreeMap<String, Case>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    pub ours: Option<Build>,
    pub ptxas: Option<Build>,
    /// The time of the kernel, in microseconds.
    pub us: Option<f64>,
    pub ptxas_us: Option<f64>,
    /// Its time after `warpsmith tune`, as a share of that before.
    pub tuned: Option<f64>,
    pub error: Option<String>,
}

/// One assembler's work on one module.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    /// Of the processor, in all threads.
    pub seconds: f64,
    pub peak_mib: f64,
    pub instructions: u64,
    pub registers: u64,
    pub spill_bytes: u64,
    pub error: Option<String>,
}

/// A line of `warpsmith tune --json`.
#[derive(Deserialize)]
struct Tuning {
    launch: String,
    default_us: f64,
    us: f64,
}

impl Case {
    pub fn failure(&self) -> Option<&str> {
        let builds = self.ours.iter().chain(&self.ptxas).filter_map(|build| build.error.as_deref());
        self.error.as_deref().into_iter().chain(builds).next()
    }

    /// Ours and ptxas's.
    pub fn builds(&self) -> Option<(&Build, &Build)> {
        self.ours.as_ref().zip(self.ptxas.as_ref()).filter(|_| self.failure().is_none())
    }

    pub fn compile_speedup(&self) -> Option<f64> {
        self.builds().map(|(ours, ptxas)| ptxas.seconds / ours.seconds)
    }

    pub fn kernel_time(&self) -> Option<f64> {
        Some(self.us? / self.ptxas_us?).filter(|_| self.failure().is_none())
    }
}

/// Some cases with their names.
pub type Group<'a> = Vec<(&'a str, &'a Case)>;

impl Results {
    /// Takes in objects of cases, whose names may go on with that of a launch, and tunings.
    pub fn merge(&mut self, text: &str) -> Result<()> {
        for value in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
            let value = value?;
            if let Ok(Tuning { launch, default_us, us }) = Tuning::deserialize(&value) {
                let folders = Vec::from_iter(launch.rsplit('/').skip(1).take(2));
                let name = Vec::from_iter(folders.into_iter().rev()).join("/");
                self.add(&name, Case { tuned: Some(us / default_us), ..Case::default() });
            } else {
                BTreeMap::<String, Case>::deserialize(value)?
                    .into_iter()
                    .for_each(|(name, case)| self.add(&name, case));
            }
        }
        Ok(())
    }

    pub fn add(&mut self, name: &str, new: Case) {
        let old = self.0.entry(Vec::from_iter(name.split('/').take(2)).join("/")).or_default();
        *old = Case {
            ours: new.ours.or(old.ours.take()),
            ptxas: new.ptxas.or(old.ptxas.take()),
            us: new.us.or(old.us),
            ptxas_us: new.ptxas_us.or(old.ptxas_us),
            tuned: new.tuned.or(old.tuned),
            error: new.error.or(old.error.take()),
        };
    }

    pub fn all(&self) -> Group<'_> {
        self.0.iter().map(|(name, case)| (name.as_str(), case)).collect()
    }

    /// Each group, and then all the cases together.
    pub fn groups(&self) -> Vec<(&str, Group<'_>)> {
        let mut groups = BTreeMap::<_, Group>::new();
        for (name, case) in self.all() {
            groups.entry(name.split('/').next().unwrap_or(name)).or_default().push((name, case));
        }
        groups.into_iter().chain([("all", self.all())]).collect()
    }

    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, case)| Some((name.as_str(), case.failure()?)))
    }
}

/// The cases that have a figure, with it, in rising order.
pub fn figures<'a>(
    group: &Group<'a>,
    figure: impl Fn(&Case) -> Option<f64>,
) -> Vec<(&'a str, f64)> {
    let known = group.iter().filter_map(|&(name, case)| Some((name, figure(case)?)));
    let mut known = Vec::from_iter(known.filter(|(_, figure)| figure.is_normal() && *figure > 0.0));
    known.sort_by(|one, other| one.1.total_cmp(&other.1));
    known
}

pub fn geometric_mean(figures: &[(&str, f64)]) -> f64 {
    (figures.iter().map(|(_, figure)| figure.ln()).sum::<f64>() / figures.len() as f64).exp()
}
