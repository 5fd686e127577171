//! Block barriers: the order that they give, and warps that disagree about one.

use super::{
    Sanitizer,
    clock::Epoch,
    findings::{Kind, Party},
    order::Knowledge,
};
use crate::{block::Arrival, lanes::ALL_LANES, program::Program, warp::Warp};

/// One block barrier since it last opened.
#[derive(Default)]
pub struct BarrierWatch {
    arrivals: Vec<(Party, Arrival)>,
    /// What the warps that do not wait have left.
    left: Knowledge,
}

impl Sanitizer {
    /// The warp that has just run is counted at a barrier.
    pub fn arrive(
        &mut self,
        barrier: &mut BarrierWatch,
        warp: &Warp,
        arrival: Arrival,
        block_size: u32,
        program: &Program,
    ) {
        let Some(watch) = &warp.watch else { return };
        let party = self.party("arrival", watch, warp.paths.live & !warp.missed_barrier);
        let number = arrival.barrier;
        if let Some(&(earlier, _)) = barrier.arrivals.iter().find(|it| it.0.warp == party.warp) {
            self.findings.add(Kind::MismatchedBarrier, &[earlier, party], || {
                format!("a warp arrives at barrier {number} twice before it opens")
            });
        } else if let Some(&(first, other)) = barrier.arrivals.first() {
            let [theirs, ours] = [other, arrival].map(|it| it.thread_count.unwrap_or(block_size));
            let is_for_all = other.thread_count.or(arrival.thread_count).is_none();
            if theirs != ours {
                self.findings.add(Kind::MismatchedBarrier, &[first, party], || {
                    format!("barrier {number} is told to wait for {theirs} threads, and for {ours}")
                });
            } else if other.reduction != arrival.reduction {
                self.findings.add(Kind::MismatchedBarrier, &[first, party], || {
                    format!("the warps at barrier {number} do not all ask for the same reduction")
                });
            } else if is_for_all && are_different_aligned_barriers([first, party], program) {
                self.findings.add(Kind::DivergentBarrier, &[first, party], || {
                    "warps of a block wait at different aligned barriers".into()
                });
            }
        }
        barrier.arrivals.push((party, arrival));
        if !arrival.waits {
            barrier.left.join(&watch.order.publish(ALL_LANES, self.now.tick()));
        }
    }

    /// Orders all that arrived before all that waited.
    pub fn open(&mut self, barrier: &mut BarrierWatch, warps: &mut [Warp]) {
        let (mut pool, time) = (std::mem::take(&mut barrier.left), self.now.tick());
        let waiting = barrier.arrivals.drain(..).filter(|(_, arrival)| arrival.waits);
        let waiting = waiting.fold(0_u32, |set, (party, _)| set | 1 << party.warp.warp_index());
        let waits = |warp: &Warp| waiting >> warp.index & 1 != 0;
        // The barrier also waits for threads to exit, so it orders those too.
        let is_whole = warps.iter().all(|warp| waits(warp) || warp.paths.live == 0);
        let members = warps.iter_mut().filter(|warp| is_whole || waits(warp));
        let mut orders =
            Vec::from_iter(members.filter_map(|warp| Some(&mut warp.watch.as_mut()?.order)));
        if is_whole {
            orders.iter().for_each(|order| order.pool(&mut pool));
            pool.seen.add(Epoch::of_group(orders[0].warp.group(), time));
        } else {
            orders.iter().for_each(|order| pool.join(&order.publish(ALL_LANES, time)));
        }
        orders.iter_mut().for_each(|order| order.restart(&pool));
    }
}

/// Whether the two are different statements, each of which promises that the whole block executes
/// it. An assembler may copy one statement, so their addresses say nothing. Warps that trade
/// registers have roles, which cannot share code.
fn are_different_aligned_barriers(parties: [Party; 2], program: &Program) -> bool {
    let [first, second] = parties.map(|party| party.site.address());
    let is_aligned = |address| {
        let ptx = program.ptx_at(address);
        ptx.contains(".aligned") || ptx.split_whitespace().any(|word| word.starts_with("bar."))
    };
    first != second
        && !program.section_at(0).0.changes_register_limit
        && is_aligned(first)
        && is_aligned(second)
        && program.source_at(first) != program.source_at(second)
}
