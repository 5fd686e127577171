//! Branches, calls, convergence and block barriers.

use warpsmith_isa::{INSTRUCTION_SIZE, Modifier::*, Opcode};

use super::{Action, infallible};
use crate::{
    Trap,
    block::{Arrival, BARRIER_COUNT, Reduction},
    lanes::{ALL_LANES, LANE_COUNT, has_lane, lanes_in},
    operands::{Condition, Operands, Source, Word},
    paths::{Manner, State},
    system_calls,
    warp::Step,
};

/// An instruction with predicate sources that narrow its lanes, as a second guard would.
fn conditional(it: &mut Operands, run: impl Fn(&mut Step) -> Result<(), Trap> + 'static) -> Action {
    let [first, second] = [(); 2].map(|()| it.condition(Condition::TRUE));
    Box::new(move |step| {
        step.lanes &= step.test(first) & step.test(second);
        if step.lanes == 0 { Ok(()) } else { run(step) }
    })
}

/// `BRA`. With `.DIV`, `.CONV` or `.U`, the running lanes go or stay together.
pub fn branch(it: &mut Operands) -> Action {
    let mode = it.choose([DIV, CONV, U].map(|mode| (mode, mode)));
    let (needs_one, target) = (it.has(ANY), it.target().unwrap_or(0));
    let mask = if it.value_count() > 0 { it.integer() } else { Source::fixed(ALL_LANES) };
    conditional(it, move |step| {
        let (running, live) = (step.warp.paths.running.lanes, step.warp.paths.live);
        let is_diverged =
            || step.read_first(mask) & live & !step.lanes != 0 || step.lanes != running;
        let leaving = match mode {
            None => step.lanes,
            Some(U) if needs_one || step.lanes == running => running,
            Some(DIV) if is_diverged() => running,
            Some(CONV) if !is_diverged() => running,
            Some(_) => return Ok(()),
        };
        step.warp.paths.branch(leaving, target);
        Ok(())
    })
}

/// `BRX`, `CALL` and `RET`. Return addresses are the code's own business, so that all three only
/// jump: to a pair of registers plus a place in the kernel, or to an absolute address.
pub fn jump(it: &mut Operands) -> Action {
    if matches!(it.opcode, Opcode::CALL | Opcode::RET) && !(it.has(NOINC) || it.has(NODEC)) {
        return it.refuse("the hardware's count of calls");
    }
    it.ignore(&[REL]);
    let may_leave_module = it.has(ABS) && it.opcode == Opcode::CALL;
    let (base, target) = (it.wide_integer(), it.target().unwrap_or(0));
    let displacement = match it.opcode {
        Opcode::BRX | Opcode::BRXU if it.value_count() > 0 => {
            it.immediate().wrapping_add(it.address + INSTRUCTION_SIZE)
        }
        _ => target.wrapping_add(it.immediate()),
    };
    conditional(it, move |step| {
        let bases = step.read_pair(base);
        let targets =
            step.each(|lane| bases[lane].wrapping_add_signed((displacement as i32).into()));
        if may_leave_module
            && lanes_in(step.lanes).any(|lane| targets[lane] >= system_calls::FIRST_ADDRESS)
        {
            return system_calls::call(step, &targets);
        }
        if let Some(lane) = lanes_in(step.lanes).find(|&lane| targets[lane] > u32::MAX.into()) {
            return Err(Trap::in_lane(lane, format!("a jump to {:#x}", targets[lane])));
        }
        step.warp.paths.scatter(step.lanes, targets.map(|target| target as u32));
        Ok(())
    })
}

/// `EXIT`
pub fn exit(it: &mut Operands) -> Action {
    conditional(it, |step| {
        step.warp.paths.exit(step.lanes);
        Ok(())
    })
}

/// `BPT`
pub fn trap(it: &mut Operands) -> Action {
    it.ignore(&[TRAP, INT]);
    it.immediate();
    Box::new(|_| Err(Trap::fault("the kernel trapped")))
}

/// `BSSY`, `BSYNC` and `BREAK`
pub fn convergence(it: &mut Operands) -> Action {
    let (opcode, barrier) = (it.opcode, it.barrier_result().or(it.barrier_source()).unwrap_or(0));
    it.ignore(&[RELIABLE, RECONVERGENT]);
    // Lanes go on from their `BSYNC`, whatever place `BSSY` names.
    it.target();
    conditional(it, move |step| {
        let (lanes, paths) = (step.lanes, &mut step.warp.paths);
        match opcode {
            Opcode::BSSY => paths.barriers[barrier] |= lanes,
            Opcode::BSYNC => paths.converge(barrier, lanes),
            _ => paths.escape(barrier, lanes),
        }
        Ok(())
    })
}

/// `BMOV`, between a convergence barrier and a register.
pub fn move_barrier(it: &mut Operands) -> Action {
    it.ignore(&[_32]);
    let (to, from, clears) = (it.barrier_result(), it.barrier_source(), it.has(CLEAR));
    let (source, result) = (it.words(1), it.result(1));
    infallible(move |step| {
        let mask =
            from.map_or(step.read_first(source.into()), |from| step.warp.paths.barriers[from]);
        step.write(result, &[mask; LANE_COUNT]);
        if let Some(from) = from.filter(|_| clears) {
            step.warp.paths.barriers[from] = 0;
        }
        if let Some(to) = to {
            step.warp.paths.barriers[to] = mask;
        }
    })
}

/// `WARPSYNC`
pub fn meet(it: &mut Operands) -> Action {
    let mask = if it.has(ALL) { Source::fixed(ALL_LANES) } else { it.integer() };
    let mask_register = if let Word::General(index) = mask.word { Some(index) } else { None };
    let manners = [
        (COLLECTIVE, Manner::Collective { mask_register }),
        (EXCLUSIVE, Manner::Exclusive(it.address)),
    ];
    let manner = it.choose(manners).unwrap_or(Manner::Plain(it.address));
    let end = it.target().unwrap_or(0);
    conditional(it, move |step| {
        let masks = step.read(mask);
        if let Some(lane) = lanes_in(step.lanes).find(|&lane| !has_lane(masks[lane], lane)) {
            let message = format!("the lane is not in its mask {:#010x}", masks[lane]);
            return Err(Trap::in_lane(lane, message));
        }
        // Hardware would take whatever the waiting lanes have in this register for their mask.
        if let Manner::Collective { mask_register: Some(own) } = manner
            && let Some(other) = step.warp.paths.mask_registers().find(|&other| other != own)
        {
            let message =
                format!("deadlock or a false meeting: other lanes wait with masks in R{other}");
            return Err(Trap::fault(message));
        }
        step.warp.paths.meet(step.lanes, masks, manner, end);
        Ok(())
    })
}

/// `ENDCOLLECTIVE`
pub fn end_collective(it: &mut Operands) -> Action {
    conditional(it, |step| {
        step.warp.paths.end_collective(step.lanes);
        Ok(())
    })
}

/// `YIELD` and `NANOSLEEP`. With `.WARP` the whole warp sleeps, so none of its parts gives way.
pub fn give_way(it: &mut Operands) -> Action {
    it.ignore(&[RAND, SYNCS]);
    let yields = !it.has(WARP);
    it.integer();
    conditional(it, move |step| {
        if yields {
            step.warp.paths.park(step.lanes, State::Yielded);
        }
        step.warp.ends_turn = true;
        Ok(())
    })
}

/// `BAR`. Where both its number and its count are in a register, they share one.
pub fn block_barrier(it: &mut Operands) -> Action {
    it.ignore(&[SYNC, RED, DEFER_BLOCKING]);
    let waits = !it.has(ARV);
    let reduction =
        it.choose([(POPC, Reduction::Count), (AND, Reduction::All), (OR, Reduction::Any)]);
    let (number, count, vote) = (it.integer(), it.integer(), it.condition(Condition::TRUE));
    let is_packed = matches!((number.word, count.word), (Word::General(_), Word::General(_)));
    Box::new(move |step| {
        let barrier = step.read_first(number) as usize % BARRIER_COUNT;
        let count = step.read_first(count) >> if is_packed { 16 } else { 0 };
        let declared = step.device.kernel.barrier_count;
        if barrier >= declared.into() {
            return Err(Trap::fault(format!(
                "barrier {barrier} is not among the {declared} declared"
            )));
        } else if !(count as usize).is_multiple_of(LANE_COUNT) {
            return Err(Trap::fault(format!("a barrier for {count} threads, not whole warps")));
        }
        // Hardware counts the whole warp, whichever lanes come. Any others would count it again.
        if step.warp.missed_barrier & step.lanes != 0 {
            return Err(Trap::fault("the warp comes to a block barrier in separate parts"));
        }
        step.warp.missed_barrier = step.warp.paths.live & !step.lanes;
        step.warp.arrival = Some(Arrival {
            barrier,
            thread_count: (count != 0).then_some(count),
            waits,
            reduction,
            votes: (step.test(vote) & step.lanes).count_ones(),
            voters: step.lanes.count_ones(),
        });
        (step.warp.is_at_barrier, step.warp.ends_turn) = (waits, true);
        Ok(())
    })
}

/// `B2R.RESULT`
pub fn barrier_result(it: &mut Operands) -> Action {
    if !it.has(RESULT) {
        return it.refuse("the state of a block barrier");
    }
    let (result, flag) = (it.result(1), it.flag());
    infallible(move |step| {
        let value = step.warp.barrier_result;
        step.write(result, &[value; LANE_COUNT]);
        step.set(flag, if value == 0 { 0 } else { ALL_LANES });
    })
}
