//! The cluster's barrier, the cancelling of clusters, and the registers that a block's warps trade.

use warpsmith_isa::Modifier::*;

use super::{
    Action,
    bulk::Run,
    mbarrier::{Change, signal_later},
};
use crate::{
    Trap,
    lanes::{ALL_LANES, LANE_COUNT},
    memory::{RANK_SHIFT, Space, in_cluster, with_rank},
    operands::Operands,
    sanitizer::SplitBarrier,
    warp::Step,
};

fn expect_whole_warp(step: &Step) -> Result<(), Trap> {
    match step.warp.paths.live & !step.lanes {
        0 => Ok(()),
        absent => Err(Trap::fault(format!("lanes {absent:#010x} of the warp are elsewhere"))),
    }
}

/// `UCGABAR_ARV`
pub fn arrive(_: &mut Operands) -> Action {
    Box::new(|step| {
        expect_whole_warp(step)?;
        if !step.device.is_explicit_cluster() {
            return Err(Trap::fault("the kernel was not launched in clusters"));
        } else if std::mem::replace(&mut step.warp.at_cluster_barrier, step.lanes) != 0 {
            return Err(Trap::fault("a second arrival at the cluster's barrier before it opened"));
        }
        step.note_arrival(SplitBarrier::Cluster, ALL_LANES);
        Ok(())
    })
}

/// `UCGABAR_WAIT`, which is executed again until the barrier has opened.
pub fn wait(_: &mut Operands) -> Action {
    Box::new(|step| {
        if step.warp.at_cluster_barrier != 0 {
            step.warp.stall();
        } else {
            step.note_passage(SplitBarrier::Cluster, step.lanes);
        }
        Ok(())
    })
}

/// `UGETNEXTWORKID`. Its answer has the first block of the cancelled cluster, and whether there is one.
pub fn cancel_cluster(it: &mut Operands) -> Action {
    const BYTES: usize = 16;
    it.ignore(&[SELFCAST]);
    let (tells_all, addresses) = (it.has(BROADCAST), Run::in_registers(it, 2));
    Box::new(move |step| {
        let (words, shape) = (addresses.words(step), step.device.cluster_shape());
        let answer = step.device.unstarted.next().map_or(0, |id| {
            let [x, y, z] = [0, 1, 2].map(|axis| u128::from(id[axis] * shape[axis]));
            1 << 64 | z << 48 | y << 32 | x
        });
        let own = words[0] >> RANK_SHIFT;
        for rank in if tells_all { 0..shape.iter().product() } else { own..own + 1 } {
            let [place, barrier] = [0, 1].map(|word| with_rank(words[word], rank));
            signal_later(step, step.lanes, barrier, Change::delivery(BYTES as u32), move |step| {
                step.store(Space::Generic, 0, in_cluster(place), BYTES, answer)
            });
        }
        Ok(())
    })
}

/// `USETMAXREG`
pub fn set_register_limit(it: &mut Operands) -> Action {
    it.ignore(&[CTAPOOL, DEALLOC]);
    let (asks, limit, flag) = (it.has(TRY_ALLOC), it.immediate(), it.flag());
    Box::new(move |step| {
        expect_whole_warp(step)?;
        let old = step.warp.register_limit;
        if !step.device.kernel.changes_register_limit {
            return Err(Trap::fault("the kernel does not declare that it trades registers"));
        } else if limit != old && asks != (limit > old) {
            return Err(Trap::fault(format!("it cannot go from {old} registers to {limit}")));
        }
        let left = (step.block.spare_registers + old).checked_sub(limit);
        step.set(flag, if left.is_some() { ALL_LANES } else { 0 });
        let Some(left) = left else {
            step.warp.ends_turn = true;
            return Ok(());
        };
        (step.block.spare_registers, step.warp.register_limit) = (left, limit);
        let kept = limit.saturating_sub(step.device.target.limits.reserved_registers);
        for register in step.warp.general.iter_mut().skip(kept as usize) {
            *register = [step.device.noise.next(); LANE_COUNT];
        }
        Ok(())
    })
}
