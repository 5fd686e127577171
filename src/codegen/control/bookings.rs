//! Chooses the scoreboards of each instruction of variable latency, sharing one where that delays
//! least. Times count instructions along the layout.

use warpsmith_isa::{RegisterFile, Scoreboard, timing::Class};

use super::{
    scoreboards::{
        awaited_results, has_late_effect, is_late_fence, late_sources, writes_behind_shared_reads,
    },
    touches::Touches,
};
use crate::codegen::code::{Code, Step, UNITS};

/// About how long an instruction takes to read its late sources.
const READ_LATENCY: u32 = 16;
/// When a source is taken to be overwritten if its own block leaves it alone.
const BEYOND_BLOCK: u32 = 8;
/// Work of this latency keeps off some scoreboards, so that quick work never has to wait with it.
const SLOW: u32 = 200;
const KEPT_FOR_QUICK: usize = 2;
const NEVER: u32 = u32::MAX;
/// What a scoreboard costs that nothing is using. It is kept for later if sharing costs nothing.
const FREE_COST: u32 = 1;
/// What sharing costs for each cycle of delay, and for waits that are far from each other.
const DELAY_COST: u32 = 2;
const DISTANT_WAITS_COST: u32 = 2;

/// When an instruction's results and its late sources are next needed, if they need a scoreboard.
#[derive(Clone, Copy, Default)]
struct Needs {
    results: Option<Wait>,
    sources: Option<Wait>,
}

#[derive(Clone, Copy)]
struct Wait {
    time: u32,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    OwnBlock,
    LaterBlock,
    /// After the back edge of the innermost loop, where the times tell nothing.
    NextTrip,
}

/// The times at which a scoreboard's work is done and at which it is first awaited.
#[derive(Clone, Copy, Default)]
struct Booking {
    done: u32,
    awaited: u32,
}

/// Uses the scoreboards from `first` on.
pub fn choose(code: &mut Code, touches: &Touches, first: u8) {
    let needs = find_needs(code, touches);
    let steps = || code.blocks.iter().flat_map(|block| &block.steps).zip(&needs);
    let slow_waits = || steps().filter(|it| is_slow(it.0)).filter_map(|it| it.1.results);
    let has_slow_loads = slow_waits().next().is_some();
    // Anything else that shared a scoreboard with a prefetch would end it at the top of the loop.
    let prefetches = slow_waits().any(|wait| wait.place == Place::NextTrip);
    let (first, end) = (usize::from(first), Scoreboard::COUNT - usize::from(prefetches));
    let first_slow = first + KEPT_FOR_QUICK;
    let mut bookings = [Booking::default(); Scoreboard::COUNT];
    let steps = code.blocks.iter_mut().flat_map(|block| &mut block.steps);
    for ((step, needs), now) in steps.zip(needs).zip(0..) {
        let mut book = |wait: Wait, latency: u32| {
            let choices = match (latency >= SLOW, wait.place) {
                (true, Place::NextTrip) => end..end + 1,
                // A load that hits the cache must not have to wait with one that misses.
                (true, Place::LaterBlock) => first_slow..end - 1,
                (true, _) => first_slow..end,
                // Nor must the first load of the next trip wait for what this one leaves pending.
                (false, Place::NextTrip) if has_slow_loads => first..first_slow,
                (false, _) => first..end,
            };
            let new = Booking { done: now + latency, awaited: wait.time };
            Scoreboard(choices.start as u8 + share(&mut bookings[choices], now, new))
        };
        let (latency, control) = (step.cost().latency, &mut step.instruction.control);
        control.write_scoreboard = needs.results.map(|wait| book(wait, latency.into()));
        control.read_scoreboard = needs.sources.map(|wait| book(wait, READ_LATENCY));
    }
}

fn is_slow(step: &Step) -> bool {
    u32::from(step.cost().latency) >= SLOW
}

fn find_needs(code: &Code, touches: &Touches) -> Vec<Needs> {
    let mut end: u32 = code.blocks.iter().map(|block| block.steps.len() as u32).sum();
    let mut needs = vec![Needs::default(); end as usize];
    let mut next_touch = [NEVER; UNITS];
    // With each write, whether it is ordered behind the reads of shared memory.
    let mut next_write = [(NEVER, false); UNITS];
    // The first block and the end of each loop around the current block, the innermost last.
    let mut loops: Vec<(usize, u32)> = Vec::new();
    for (index, block) in code.blocks.iter().enumerate().rev() {
        loops.retain(|&(header, _)| header <= index);
        loops.extend(block.successors.iter().filter(|&&to| to <= index).map(|&to| (to, end)));
        let ends_thread =
            block.successors.is_empty() && !block.steps.iter().any(Step::leaves_function);
        let start = end - block.steps.len() as u32;
        for (step, time) in block.steps.iter().zip(start..end).rev() {
            let touched = touches.of(index, (time - start) as usize);
            if !step.has_fixed_latency() {
                let results = awaited_results(step, touched).map(|unit| next_touch[unit]).min();
                let is_foreign = |&unit: &usize| touched.writes.iter().all(|it| it.unit() != unit);
                let overwritten = |unit: usize| match next_write[unit] {
                    (write, is_in_order) if write < end => {
                        (!is_in_order || step.class != Class::Shared).then_some(write)
                    }
                    (write, _) => {
                        (!ends_thread || step.reads_late(RegisterFile::Uniform)).then_some(write)
                    }
                };
                let sources =
                    late_sources(step, touched).filter(is_foreign).filter_map(overwritten).min();
                let wait = |touch: u32, time: u32| {
                    let place = match loops.last() {
                        _ if touch < end => Place::OwnBlock,
                        Some(&(_, loop_end)) if touch >= loop_end => Place::NextTrip,
                        _ => Place::LaterBlock,
                    };
                    Wait { time, place }
                };
                let (soon, guess) = (wait(time, time + 1), end + BEYOND_BLOCK);
                let sources = sources.map(|it| wait(it, if it < end { it } else { guess }));
                // Once the results are there, the sources have been read.
                let sources = sources.filter(|it| results.is_none_or(|results| it.time < results));
                let results = results.map(|it| wait(it, if it == NEVER { guess } else { it }));
                needs[time as usize] = Needs {
                    results: results.or(has_late_effect(step).then_some(soon)),
                    sources: sources.or(is_late_fence(step).then_some(soon)),
                };
            }
            let is_in_order = writes_behind_shared_reads(step);
            for unit in touched.writes.iter().map(|result| result.unit()) {
                (next_write[unit], next_touch[unit]) = ((time, is_in_order), time);
            }
            touched.reads.iter().for_each(|source| next_touch[source.unit()] = time);
        }
        end = start;
    }
    needs
}

/// Adds new work to the booking where it delays the others' waits, and they delay its wait, least.
fn share(bookings: &mut [Booking], now: u32, new: Booking) -> u8 {
    let delay = |waiter: Booking, other: Booking| {
        other.done.saturating_sub(waiter.done.max(waiter.awaited))
    };
    let cost = |old: Booking| match old.awaited <= now {
        true => FREE_COST,
        false => {
            let are_distant = old.awaited.abs_diff(new.awaited) > READ_LATENCY;
            DELAY_COST * (delay(old, new) + delay(new, old))
                + DISTANT_WAITS_COST * u32::from(are_distant)
        }
    };
    let index = (0..bookings.len()).min_by_key(|&index| cost(bookings[index])).unwrap_or(0);
    let old = &mut bookings[index];
    *old = match old.awaited <= now {
        true => new,
        false => Booking { done: old.done.max(new.done), awaited: old.awaited.min(new.awaited) },
    };
    index as u8
}
