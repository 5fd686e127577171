//! The search of `warpsmith tune`: one choice at a time, and then the best choices together.

use rayon::prelude::*;
use warpsmith_isa::{BlockNeeds, Target};

use crate::{Failure, Standings};

/// A change must gain this share of the time to be kept. Less is within the noise.
const LEAST_GAIN: f64 = 0.01;
/// How many steps of occupancy are tried on either side of the default.
const STEPS: usize = 3;
const UNROLLING: [u32; 4] = [1, 2, 4, 8];
/// How many other schedules are tried.
const SCHEDULES: u32 = 24;
/// The passes that are sometimes better left out.
const DOUBTFUL_PASSES: [&str; 7] =
    ["schedule", "reschedule", "invariants", "if-conversion", "prefetch", "uniform", "pipes"];

/// Options for the assembler, on top of the launch's own.
pub type Choice = Vec<String>;

/// One set of options that was tried.
#[derive(Clone, Debug)]
pub struct Trial {
    pub options: Choice,
    pub cubin: Vec<u8>,
    pub microseconds: Result<f64, Failure>,
}

#[derive(Debug)]
pub struct Tuned {
    /// The default first. Options that gave a cubin which had been seen already are left out.
    pub trials: Vec<Trial>,
    /// The index of the trial to keep.
    pub best: usize,
    /// The default's time and that trial's, measured side by side.
    pub finals: [f64; 2],
}

/// Groups of choices that exclude each other, for a kernel whose default build needs `block`.
pub fn choices(target: &Target, block: BlockNeeds) -> Vec<Vec<Choice>> {
    let blocks = |registers| target.occupancy(BlockNeeds { registers, ..block }).blocks;
    let limits = &target.limits;
    let ends_step = |&count: &u32| blocks(count) > blocks(count + 1);
    let steps = Vec::from_iter((limits.min_registers..=limits.max_registers).filter(ends_step));
    let (below, above) = steps.split_at(steps.partition_point(|&count| count < block.registers));
    let limit =
        |count| vec![format!("-maxrregcount={count}"), "--override-directive-values".into()];
    let budget = |count| vec![format!("--register-budget={count}")];
    let registers =
        below.iter().rev().take(STEPS).map(limit).chain(above.iter().take(STEPS + 1).map(budget));
    let unrolling = UNROLLING.map(|copies| vec![format!("--unroll={copies}")]);
    let passes = DOUBTFUL_PASSES.map(|pass| vec![vec![format!("--disable-pass={pass}")]]);
    let schedules = (1..=SCHEDULES).map(|seed| vec![format!("--schedule-seed={seed}")]);
    [registers.collect(), unrolling.into(), schedules.collect()].into_iter().chain(passes).collect()
}

/// `assemble` gives nothing for options that do not suit the kernel. `race` checks and times
/// cubins, of which the first is always `default`.
pub fn tune(
    default: Vec<u8>,
    groups: &[Vec<Choice>],
    assemble: impl Fn(&Choice) -> Option<Vec<u8>> + Sync,
    mut race: impl FnMut(&[&[u8]]) -> Result<Standings, Failure>,
) -> Result<Tuned, Failure> {
    let trials = vec![Trial { options: Choice::new(), cubin: default, microseconds: Ok(0.0) }];
    let mut tuned = Tuned { trials, best: 0, finals: [0.0; 2] };
    let singles = tuned.add(groups.concat(), &assemble);
    tuned.race(&[vec![0], singles].concat(), &mut race)?;

    let time = |trial: &Trial| trial.microseconds.clone().unwrap_or(f64::MAX);
    let is_gain = |trial: &&Trial| time(trial) < time(&tuned.trials[0]) * (1.0 - LEAST_GAIN / 2.0);
    let best_of = |group: &Vec<Choice>| {
        let own =
            tuned.trials.iter().filter(|trial| group.contains(&trial.options)).filter(is_gain);
        own.min_by(|one, other| time(one).total_cmp(&time(other)))
    };
    let mut gains = Vec::from_iter(groups.iter().filter_map(best_of));
    gains.sort_by(|one, other| time(one).total_cmp(&time(other)));
    // The best with each of the others, and the best few together. More unrolling often pays only
    // with more registers, so those two are also tried together where neither pays alone.
    let gains = Vec::from_iter(gains.into_iter().map(|trial| trial.options.clone()));
    let pairs = gains.iter().skip(1).map(|other| [&gains[0][..], other].concat());
    let runs = (3..=gains.len()).map(|count| gains[..count].concat());
    let most = groups.iter().take(2).filter_map(|group| group.last().cloned());
    let mixes = pairs.chain(runs).chain([most.flatten().collect()]).collect();
    let mixed = tuned.add(mixes, &assemble);
    if !mixed.is_empty() {
        let mut field = [vec![0, tuned.best], mixed].concat();
        field.dedup();
        tuned.race(&field, &mut race)?;
    }
    Ok(tuned)
}

impl Tuned {
    /// Assembles the choices, and gives the indices of the trials that are new.
    fn add(
        &mut self,
        choices: Vec<Choice>,
        assemble: &(impl Fn(&Choice) -> Option<Vec<u8>> + Sync),
    ) -> Vec<usize> {
        let built =
            choices.into_par_iter().filter_map(|options| Some((assemble(&options)?, options)));
        let first = self.trials.len();
        for (cubin, options) in built.collect::<Vec<_>>() {
            if self.trials.iter().all(|trial| trial.cubin != cubin) {
                self.trials.push(Trial { options, cubin, microseconds: Ok(0.0) });
            }
        }
        (first..self.trials.len()).collect()
    }

    fn race(
        &mut self,
        field: &[usize],
        race: &mut impl FnMut(&[&[u8]]) -> Result<Standings, Failure>,
    ) -> Result<(), Failure> {
        let cubins = Vec::from_iter(field.iter().map(|&index| &self.trials[index].cubin[..]));
        let Standings { times, winner, finals } = race(&cubins)?;
        field.iter().zip(times).for_each(|(&index, time)| self.trials[index].microseconds = time);
        (self.best, self.finals) = match finals[1] < finals[0] * (1.0 - LEAST_GAIN) {
            true => (field[winner], finals),
            false => (0, [finals[0]; 2]),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use warpsmith_isa::Architecture;

    /// A "cubin" is the letters of its options, and `time` says how fast that is.
    fn search(time: impl Fn(&str) -> Option<f64>) -> Tuned {
        let groups = ["ab", "cd", "e", "="]
            .map(|group| Vec::from_iter(group.chars().map(|it| vec![it.into()])));
        let assemble = |options: &Choice| Some(options.concat().replace('=', "").into_bytes());
        let race = |cubins: &[&[u8]]| {
            let wrong = || Failure::Wrong { buffer: "out".into(), difference: String::new() };
            let times = Vec::from_iter(
                cubins.iter().map(|it| time(str::from_utf8(it).unwrap()).ok_or_else(wrong)),
            );
            let of = |index: usize| times[index].clone().unwrap_or(f64::MAX);
            let winner =
                (0..times.len()).min_by(|&one, &other| of(one).total_cmp(&of(other))).unwrap();
            Ok(Standings { winner, finals: [of(0), of(winner)], times })
        };
        tune(Vec::new(), &groups, assemble, race).unwrap()
    }

    #[test]
    fn gains_are_combined_and_wrong_results_never_win() {
        let gain = |letter| match letter {
            'a' => 10.0,
            'c' => 5.0,
            _ => -1.0,
        };
        let tuned = search(|options| {
            (options != "e").then(|| 100.0 - options.chars().map(gain).sum::<f64>())
        });
        assert_eq!(
            (tuned.trials[tuned.best].options.concat(), tuned.finals),
            ("ac".into(), [100.0, 85.0])
        );
        assert_eq!(tuned.trials.iter().filter(|trial| trial.microseconds.is_err()).count(), 1);
        assert!(
            tuned.trials.iter().all(|trial| trial.options != ["="]),
            "it gives the default's bytes"
        );
    }

    #[test]
    fn noise_keeps_the_default() {
        let tuned = search(|options| Some(100.0 - 0.2 * options.len() as f64));
        assert_eq!((tuned.best, tuned.finals), (0, [100.0; 2]));
    }

    #[test]
    fn register_choices_lie_at_the_steps_of_occupancy() {
        let block = BlockNeeds { threads: 256, registers: 70, shared_bytes: 0 };
        let groups = choices(Target::of(Architecture::SM_90).unwrap(), block);
        let counts = groups[0].iter().map(|choice| choice[0].rsplit('=').next().unwrap());
        assert_eq!(Vec::from_iter(counts), ["64", "48", "40", "80", "128", "255"]);
    }
}
