//! `mutate`: how many damaged copies of ptxas's code the hazard checker flags.
//!
//! Whether a mutant takes away something that is needed is decided here, without the checker.

use std::{fmt, path::PathBuf};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use warpsmith_analysis::hazard::{self, Access, Role, are_exclusive};
use warpsmith_isa::{
    Architecture, Generation, INSTRUCTION_SIZE, Instruction, Scoreboard,
    timing::{Class, Read},
};

use super::{
    Sample,
    gaps::{LeastGaps, Order, class, gaps},
    samples,
    spare::Paths,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// ptxas's cubins, or PTX for it to assemble
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The most mutants of one kind to make of a kernel, evenly spread
    #[arg(long, default_value_t = 50)]
    per_kernel: usize,
    /// List the mutants that are not flagged, and the spare waits that are
    #[arg(long)]
    list_missed: bool,
    /// The architecture of the files
    #[arg(long, default_value = "sm_90a")]
    arch: Architecture,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// The instruction itself touches a register that the scoreboard is plainly there to protect.
    NeededWait,
    /// On every path, another wait comes in time. Dropping it is no fault.
    SpareWait,
    /// Any other wait.
    OtherWait,
    /// One cycle less puts a read closer to its write than ptxas ever does for those classes.
    NeededStall,
}

const KINDS: [(Kind, &str); 4] = [
    (Kind::NeededWait, "needed wait dropped"),
    (Kind::OtherWait, "other wait dropped"),
    (Kind::NeededStall, "needed stall shortened"),
    (Kind::SpareWait, "spare wait dropped"),
];

#[derive(Clone, Copy)]
struct Mutant {
    kind: Kind,
    index: usize,
    /// The wait to drop; without one, the stall is shortened.
    wait: Option<Scoreboard>,
}

/// Each mutant's kind, and whether it was flagged.
struct Score(Vec<(Kind, bool)>);

impl Arguments {
    pub fn run(self) -> Result<()> {
        print!("{}", self.measure()?);
        Ok(())
    }

    fn measure(&self) -> Result<Score> {
        let least = LeastGaps::committed(Generation::of(self.arch))?;
        let mut score = Score(Vec::new());
        for Sample { kernel, code } in samples(&self.files, self.arch)? {
            ensure!(hazard::check(&kernel, &code).is_empty(), "{} has hazards", kernel.name);
            let all = mutants(&Paths::new(&kernel, &code), &code, &least);
            let chosen = KINDS.iter().flat_map(|(kind, _)| {
                let of_kind: Vec<_> = all.iter().filter(|mutant| mutant.kind == *kind).collect();
                let stride = of_kind.len().div_ceil(self.per_kernel.max(1)).max(1);
                of_kind.into_iter().step_by(stride)
            });
            score.0.par_extend(chosen.collect::<Vec<_>>().into_par_iter().map(|mutant| {
                let is_flagged = !hazard::check(&kernel, &mutant.applied_to(&code)).is_empty();
                if self.list_missed && is_flagged == (mutant.kind == Kind::SpareWait) {
                    println!("{} in {}", mutant.describe(&code), kernel.name);
                }
                (mutant.kind, is_flagged)
            }));
        }
        Ok(score)
    }
}

impl Mutant {
    /// Names the instruction, and the last before it that sets the scoreboard.
    fn describe(self, code: &[Instruction]) -> String {
        let sets = |it: &&Instruction| {
            self.wait.is_some()
                && [it.control.write_scoreboard, it.control.read_scoreboard].contains(&self.wait)
        };
        let setter = code[..self.index].iter().rfind(sets);
        let after = setter.map_or(String::new(), |setter| format!(" ; after {setter}"));
        let offset = self.index * INSTRUCTION_SIZE as usize;
        format!("{:?} at {offset:#06x}: {}{after} ;", self.kind, code[self.index])
    }

    fn applied_to(self, code: &[Instruction]) -> Vec<Instruction> {
        let mut code = code.to_vec();
        let control = &mut code[self.index].control;
        match self.wait {
            Some(scoreboard) => control.wait_mask &= !(1 << scoreboard.0),
            None => control.stall -= 1,
        }
        code
    }
}

fn mutants(paths: &Paths, code: &[Instruction], least: &LeastGaps) -> Vec<Mutant> {
    let mut mutants = Vec::new();
    for (index, instruction) in code.iter().enumerate() {
        for wait in instruction.control.waits() {
            let kind = if is_plainly_needed(&code[..index], instruction, wait) {
                Kind::NeededWait
            } else if paths.is_spare(index, wait) {
                Kind::SpareWait
            } else {
                Kind::OtherWait
            };
            mutants.push(Mutant { kind, index, wait: Some(wait) });
        }
    }
    let tight = gaps(code).into_iter().filter(|gap| {
        matches!(gap.pair.order, Order::ReadAfterWrite(_))
            && least.0.get(&gap.pair).is_some_and(|&least| gap.cycles <= least)
    });
    let mut stalls: Vec<_> = tight.flat_map(|gap| gap.first..gap.second).collect();
    stalls.retain(|&index| code[index].control.stall > 1);
    stalls.sort_unstable();
    stalls.dedup();
    let shortened = |index| Mutant { kind: Kind::NeededStall, index, wait: None };
    mutants.into_iter().chain(stalls.into_iter().map(shortened)).collect()
}

/// Whether, with no branch in between, an instruction sets `wait` to protect a register that
/// `waiter` touches, and nothing that was issued since then has been waited for.
fn is_plainly_needed(before: &[Instruction], waiter: &Instruction, wait: Scoreboard) -> bool {
    let bit = |scoreboard: Option<Scoreboard>| scoreboard.map_or(0, |one| 1u8 << one.0);
    let mut waited_for = waiter.control.wait_mask & !bit(Some(wait));
    for setter in before.iter().rev() {
        let control = setter.control;
        let sets = bit(control.write_scoreboard) | bit(control.read_scoreboard);
        if matches!(class(setter), Class::Branch | Class::ScoreboardWait) || sets & waited_for != 0
        {
            return false;
        }
        let protects = |access: &Access| match access.role {
            Role::Write => control.write_scoreboard == Some(wait),
            Role::Read(Read::Guard) => false,
            Role::Read(_) => {
                sets & bit(Some(wait)) != 0 && class(setter).reads_late(access.registers.file)
            }
        };
        // Two instructions of variable latency may be ordered by a queue, unless one needs a value.
        let conflicts = |earlier: &Access, later: &Access| match later.role {
            Role::Read(_) => earlier.role == Role::Write,
            Role::Write => class(waiter).has_fixed_latency(),
        } && earlier.shared_with(*later) != 0;
        let touched = Access::all_of(waiter);
        let mut protected = Access::all_of(setter).into_iter().filter(protects);
        if !are_exclusive(setter.guard, waiter.guard)
            && protected.any(|earlier| touched.iter().any(|later| conflicts(&earlier, later)))
        {
            return true;
        }
        waited_for |= control.wait_mask;
    }
    false
}

impl Score {
    /// How many mutants of `kind` were flagged, and how many there were.
    fn of(&self, kind: Kind) -> (usize, usize) {
        let all = || self.0.iter().filter(|(own, _)| *own == kind);
        (all().filter(|(_, is_flagged)| *is_flagged).count(), all().count())
    }
}

impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        KINDS.iter().try_for_each(|&(kind, name)| {
            let (flagged, total) = self.of(kind);
            let share = 100.0 * flagged as f64 / total.max(1) as f64;
            writeln!(out, "{name:24}{flagged:6} of {total:6} flagged, {share:5.1}%")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outside;

    #[test]
    fn the_checker_passes_the_basic_group_and_flags_its_mutants() {
        let (Some(corpus), Some(_)) = (outside::corpus(), outside::tool("ptxas")) else { return };
        let cases = std::fs::read_dir(corpus.join("basic")).unwrap();
        let files = cases.map(|case| case.unwrap().path().join("kernel.ptx")).collect();
        let score =
            Arguments { files, per_kernel: 20, list_missed: false, arch: Architecture::SM_90A }
                .measure()
                .unwrap();
        for kind in [Kind::NeededWait, Kind::NeededStall] {
            let (flagged, total) = score.of(kind);
            assert!(total >= 100 && flagged * 100 >= total * 95, "{score}");
        }
        let (flagged, total) = score.of(Kind::SpareWait);
        assert!(total > 0 && flagged == 0, "{score}");
    }
}
