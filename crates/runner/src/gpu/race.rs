//! Several cubins on one launch: each is checked, and the right ones are timed against each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{arena::Arena, driver::Driver, prepared::Prepared};
use crate::{Execution, Failure, Launch};

/// How often each cubin is timed to find the fastest, and how often that one is then timed anew.
const HEATS: usize = 3;
const FINALS: usize = 9;

/// The times of a race, in microseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standings {
    /// For each cubin: its time, or why it has none.
    pub times: Vec<Result<f64, Failure>>,
    /// The index of the fastest.
    pub winner: usize,
    /// The first cubin's and the winner's, measured again so that luck in the heats does not count.
    pub finals: [f64; 2],
}

impl Driver {
    /// Where the launch has no expected contents, the first cubin's results are the right ones.
    /// `checked` is told when a cubin has run without a fault.
    pub fn race(
        &self,
        launch: &Launch,
        cubins: &[ByteBuf],
        mut checked: impl FnMut(),
    ) -> Result<Standings, Failure> {
        let arena = Arena::new(launch)?;
        let (mut wanted, mut entrants, mut times) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (index, cubin) in cubins.iter().enumerate() {
            let mut kernel = Prepared::new(&arena, cubin)?;
            kernel.fill()?;
            kernel.run_once()?;
            arena.check_guards()?;
            let mut verdict = Ok(());
            match kernel.collect() {
                Ok(Execution { mut outputs, .. }) => {
                    for buffer in &launch.buffers {
                        let Some(got) = outputs.remove(&buffer.name) else { continue };
                        match buffer
                            .expected()
                            .or(wanted.get(&buffer.name).map(|it: &ByteBuf| &it[..]))
                        {
                            Some(want) => verdict = verdict.and(buffer.compare(&got, want)),
                            None => _ = wanted.insert(&buffer.name, got),
                        }
                    }
                }
                Err(changed_input) => verdict = Err(changed_input),
            }
            if index == 0 {
                verdict.clone()?;
            }
            entrants.extend(verdict.is_ok().then_some((index, kernel)));
            times.push(verdict.map(|()| 0.0));
            checked();
        }
        let all = Vec::from_iter(entrants.keys().copied());
        let rounds = if all.len() > 2 { HEATS } else { FINALS };
        let mut heats =
            Vec::from_iter(time_in_turns(&mut entrants, &all, rounds)?.into_iter().zip(all));
        heats.iter().for_each(|&(time, index)| times[index] = Ok(time));
        heats.sort_by(|one, other| one.0.total_cmp(&other.0));
        let winner = heats[0].1;
        let finals = match winner {
            0 => vec![heats[0].0; 2],
            _ => time_in_turns(&mut entrants, &[0, winner], FINALS)?,
        };
        entrants.into_values().try_for_each(Prepared::unload)?;
        arena.release()?;
        Ok(Standings { times, winner, finals: [finals[0], finals[1]] })
    }
}

/// The median time of each. Clocks sag under load, so the order is reversed from round to round.
fn time_in_turns(
    kernels: &mut BTreeMap<usize, Prepared>,
    which: &[usize],
    rounds: usize,
) -> Result<Vec<f64>, Failure> {
    let mut samples = vec![Vec::new(); which.len()];
    for round in 0..rounds {
        for turn in 0..which.len() {
            let place = if round % 2 == 0 { turn } else { which.len() - 1 - turn };
            if let Some(kernel) = kernels.get_mut(&which[place]) {
                samples[place].push(kernel.time_batch()?);
            }
        }
    }
    Ok(samples.into_iter().map(super::driver::median).collect())
}
