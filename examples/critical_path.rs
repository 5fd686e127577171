//! An assembler that schedules as the textbooks do: the longest chain goes first.
//!
//! It takes ptxas's options, and `--stall-weight=N` for how many cycles of a chain one cycle of
//! waiting outweighs. docs/internals/research.md measures it.

use std::{env, ffi::OsString, process::ExitCode, sync::Arc};

use warpsmith::{Options, research::Ready};

const USUAL_STALL_WEIGHT: i64 = 100;

fn follow_critical_path(options: &mut Options, stall_weight: i64) {
    options.heuristics.priority = Some(Arc::new(move |ready: &Ready| {
        i64::from(ready.height) - stall_weight.saturating_mul(ready.stall.into())
    }));
}

fn main() -> ExitCode {
    let own = |word: &OsString| word.to_str()?.strip_prefix("--stall-weight=")?.parse::<u16>().ok();
    let (ours, others): (Vec<_>, Vec<_>) = env::args_os().skip(1).partition(|it| own(it).is_some());
    let weight = ours.last().and_then(own).map_or(USUAL_STALL_WEIGHT, i64::from);
    warpsmith::cli::assemble_with(others, |options| follow_critical_path(options, weight))
}

#[test]
fn the_weight_changes_the_schedule() {
    let ptx = include_str!("../ptx-tests/sgemm-8x8/kernel.ptx");
    let [eager, patient] = [0, USUAL_STALL_WEIGHT].map(|weight| {
        let mut options = Options::new(warpsmith::Architecture::SM_90);
        follow_critical_path(&mut options, weight);
        warpsmith::assemble(ptx, &options).unwrap().cubin
    });
    assert_ne!(eager, patient);
}
