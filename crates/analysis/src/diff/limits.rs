//! How much worse a kernel may get.

use super::Figures;

/// With any of these, only a broken limit fails the comparison.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[cfg_attr(
    feature = "clap",
    command(
        next_help_heading = "Limits (with any, only a broken limit or a removed kernel gives status 1)"
    )
)]
pub struct Limits {
    /// Fail if a kernel stores or loads more bytes of spills, or a new kernel has any
    #[cfg_attr(feature = "clap", arg(long))]
    pub no_new_spills: bool,
    /// Fail if fewer of a kernel's warps fit on a multiprocessor
    #[cfg_attr(feature = "clap", arg(long))]
    pub no_lost_occupancy: bool,
    /// Fail if a kernel gains more registers than this
    #[cfg_attr(feature = "clap", arg(long, value_name = "COUNT"))]
    pub max_register_growth: Option<u32>,
    /// Fail if a kernel's stack grows by more than this
    #[cfg_attr(feature = "clap", arg(long, value_name = "BYTES"))]
    pub max_stack_growth: Option<u32>,
    /// Fail if a kernel's static shared memory grows by more than this
    #[cfg_attr(feature = "clap", arg(long, value_name = "BYTES"))]
    pub max_shared_growth: Option<u32>,
    /// Fail if a kernel's instruction count grows by more than this
    #[cfg_attr(feature = "clap", arg(long, value_name = "PERCENT"))]
    pub max_instruction_growth: Option<u32>,
}

type Figure = fn(&Figures) -> Option<u32>;

impl Limits {
    pub(super) fn any(&self) -> bool {
        *self != Self::default()
    }

    /// A sentence for each broken limit. The error names a figure that is needed and unknown.
    pub(super) fn broken(
        &self,
        before: Option<&Figures>,
        after: Option<&Figures>,
    ) -> Result<Vec<String>, &'static str> {
        let sentence_if = |holds: bool, text: &str| Vec::from_iter(holds.then(|| text.to_owned()));
        match (before, after) {
            (Some(before), Some(after)) => self.broken_between(before, after),
            (None, Some(after)) => {
                let spills = after.spill_store_bytes + after.spill_load_bytes > 0;
                Ok(sentence_if(self.no_new_spills && spills, "a new kernel spills"))
            }
            // Otherwise a build that lost its kernels would pass every limit.
            (_, None) => Ok(sentence_if(self.any(), "the kernel is gone")),
        }
    }

    fn broken_between(
        &self,
        before: &Figures,
        after: &Figures,
    ) -> Result<Vec<String>, &'static str> {
        let spills = self.no_new_spills.then_some(0);
        let instructions = self.max_instruction_growth.map(|percent| {
            u32::try_from(u64::from(before.instructions) * u64::from(percent) / 100)
                .unwrap_or(u32::MAX)
        });
        let growths: [(&str, Option<u32>, Figure); 6] = [
            ("spill stores", spills, |it| Some(it.spill_store_bytes)),
            ("spill loads", spills, |it| Some(it.spill_load_bytes)),
            ("registers", self.max_register_growth, |it| Some(it.registers)),
            ("stack", self.max_stack_growth, |it| it.stack_bytes),
            ("shared memory", self.max_shared_growth, |it| it.shared_bytes),
            ("instructions", instructions, |it| Some(it.instructions)),
        ];
        let mut broken = Vec::new();
        for (name, allowed, figure) in growths {
            let Some(allowed) = allowed else { continue };
            let (old, new) = figure(before).zip(figure(after)).ok_or(name)?;
            if new.saturating_sub(old) > allowed {
                broken.push(format!("{name} grew from {old} to {new}, by more than {allowed}"));
            }
        }
        if self.no_lost_occupancy {
            let (old, new) =
                before.occupancy.as_ref().zip(after.occupancy.as_ref()).ok_or("occupancy")?;
            if new.warps < old.warps {
                let (old, cause, new) = (old.warps, &new.limited_by, new.warps);
                broken
                    .push(format!("occupancy fell from {old} to {new} warps, limited by {cause}"));
            }
        }
        Ok(broken)
    }
}
