//! Waits early where the registers in flight would leave no room for those of the next `wgmma`.

use rustc_hash::{FxHashMap, FxHashSet};
use warpsmith_isa::{Modifier, Modifiers, Opcode};

use super::{
    FIRST_REGISTER, Phase,
    flights::{Flights, flights_on_entry},
    repair::{Remedy, Repair, Word},
};
use crate::{
    Span,
    ir::{Block, Function, Inst, Liveness, Lockstep, Machine, Operand, Traits, Type, Value},
};

/// Adds the waits that keep the `wgmma`s within `limit` general registers.
pub fn make_room(function: &mut Function, limit: u32) -> Vec<Repair> {
    let (liveness, lockstep) = (Liveness::new(function, |_| true), Lockstep::new(function));
    let mut repairs = Vec::new();
    for (block, flights) in flights_on_entry(function, &liveness).iter() {
        let is_wgmma = |&inst: &Inst| Phase::of(&function[inst]) == Some(Phase::Start);
        if !function[block].insts.iter().any(is_wgmma) {
            continue;
        }
        let is_general =
            |value: Value| function[value].ty == Type::Word && !lockstep.is_uniform(value);
        let demand = Demand::new(function, &liveness, block, is_general);
        for (position, cause) in
            demand.crowded_places(function, block, flights.clone(), limit).into_iter().rev()
        {
            let next = function[block].insts[position];
            let (span, needs_fence) =
                (function[next].span, Phase::of(&function[next]) != Some(Phase::Fence));
            let wait = wait(function, span);
            let fence = if needs_fence { Some(fence(function, span)) } else { None };
            function[block].insts.splice(position..position, std::iter::once(wait).chain(fence));
            repairs.push(Repair { remedy: Remedy::Room, span, cause });
        }
    }
    repairs
}

/// The last resort: no register is in flight while anything else runs.
pub fn wait_after_each_mma(function: &mut Function) -> Vec<Repair> {
    let mut repairs = Vec::new();
    function.rewrite(|builder, inst| {
        let (wgmma, span) = (&builder.function[inst], builder.function[inst].span);
        match Phase::of(wgmma) {
            Some(Phase::Start) => {
                let mut flights = Flights::default();
                flights.step(wgmma);
                let repair = |cause| Repair { remedy: Remedy::Room, span, cause };
                repairs.extend(flights.oldest().map(repair));
                let steps = [fence(builder.function, span), inst, wait(builder.function, span)];
                steps.into_iter().for_each(|step| builder.keep(step));
            }
            Some(_) => {}
            None => builder.keep(inst),
        }
    });
    repairs
}

fn fence(function: &mut Function, span: Span) -> Inst {
    create(function, &[Modifier::ARRIVE], &[], span)
}

fn wait(function: &mut Function, span: Span) -> Inst {
    let modifiers = [Modifier::DEPBAR, Modifier::LE, Modifier::gsb0];
    create(function, &modifiers, &[Operand::literal(0)], span)
}

fn create(
    function: &mut Function,
    modifiers: &[Modifier],
    sources: &[Operand],
    span: Span,
) -> Inst {
    let machine = Machine::new(Opcode::WARPGROUP, Modifiers::new(modifiers));
    function.create(machine.with_traits(Traits::ALIGNED).into(), &[], sources.into(), span)
}

/// The general registers that a block needs, apart from those that only `wgmma`s keep busy.
struct Demand {
    /// After each instruction.
    counts: Vec<u32>,
    last_uses: FxHashMap<Value, usize>,
}

impl Demand {
    fn new(
        function: &Function,
        liveness: &Liveness,
        block: Block,
        is_general: impl Fn(Value) -> bool,
    ) -> Self {
        let live_out = liveness.live_out[block].iter().copied().filter(|&value| is_general(value));
        let mut live: FxHashSet<Value> = live_out.collect();
        let mut last_uses = FxHashMap::from_iter(live.iter().map(|&value| (value, usize::MAX)));
        let mut counts = vec![0; function[block].insts.len()];
        for (position, &inst) in function[block].insts.iter().enumerate().rev() {
            counts[position] = live.len() as u32;
            for result in &function[inst].results {
                live.remove(result);
            }
            for value in function[inst].uses().filter(|&value| is_general(value)) {
                live.insert(value);
                last_uses.entry(value).or_insert(position);
            }
        }
        Self { counts, last_uses }
    }

    /// The positions that need a wait before them, each with a register that it frees.
    fn crowded_places(
        &self,
        function: &Function,
        block: Block,
        mut flights: Flights,
        limit: u32,
    ) -> Vec<(usize, Word)> {
        let is_full = |flights: &Flights| flights.len() as u32 + FIRST_REGISTER > limit;
        // The open batch's fence, and what would be in flight after a wait before it.
        let (mut places, mut fence, mut batch) = (Vec::new(), None, Flights::default());
        for (position, &inst) in function[block].insts.iter().enumerate() {
            let (instruction, oldest) =
                (&function[inst], Phase::of(&function[inst]).and_then(|_| flights.oldest()));
            flights.step(instruction);
            batch.step(instruction);
            match (Phase::of(instruction), oldest) {
                (Some(Phase::Fence), _) => (fence, batch) = (Some(position), Flights::default()),
                (Some(Phase::Commit | Phase::Wait), _) => fence = None,
                (Some(Phase::Start), Some(cause)) => {
                    let held = |flights: &Flights| {
                        let is_dead = |value: &Value| {
                            self.last_uses.get(value).is_none_or(|&last| last <= position)
                        };
                        flights.values().filter(is_dead).count() as u32
                    };
                    let is_crowded = self.counts[position] + held(&flights) > limit
                        && held(&batch) < held(&flights);
                    let would_gain = batch.len() < flights.len();
                    if (is_crowded || is_full(&flights))
                        && would_gain
                        && let Some(fence) = fence.take()
                    {
                        places.push((fence, cause));
                        flights = batch.clone();
                    }
                    if is_full(&flights) {
                        places.push((position, cause));
                        (fence, flights) = (None, Flights::default());
                        flights.step(instruction);
                    }
                }
                _ => {}
            }
        }
        places
    }
}
