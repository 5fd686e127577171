//! The `serialize` pass: runs instructions of the uniform datapath on behalf of single lanes, in a
//! waterfall loop if need be.
//!
//! PTX means a bulk copy once for each lane that passes its guard, with that lane's operands. The
//! machine runs it once for the warp. That is the same if one lane at most passes, or if the lanes
//! agree on the operands and running it twice changes nothing. Otherwise the loop elects one lane
//! on each trip.
//!
//! It needs reconverged code with the marks of `lone-lanes`. It leaves each such instruction with
//! operands that are uniform, and with a uniform guard unless it counts the lanes itself.

use warpsmith_isa::{Modifier, Opcode, SpecialRegister, Target};

use crate::ir::{
    Block, Build, Builder, Convergence, Function, Inst, Instruction, Machine, Op, Operand, Traits,
    Type, cfg, lut,
};

const BOTH: Operand = Operand::literal(lut::A & lut::B);
/// How many instructions back an election is looked for.
const ELECTION_REACH: usize = 512;

/// How often the machine must run an instruction for lanes that agree on its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Once,
    OnceEach,
    /// It counts the lanes that pass its guard by itself.
    OnceUnderGuard,
}

fn need(instruction: &Instruction) -> Option<Need> {
    use Opcode::*;
    let machine = instruction.machine()?;
    match machine.opcode {
        SYNCS if machine.has(Modifier::EXCH) => Some(Need::Once),
        UBLKCP if machine.has(Modifier::G) => Some(Need::Once),
        UBLKPF | UTMASTG | UTMAPF | UTMACCTL | UTMACMDFLUSH => Some(Need::Once),
        UBLKCP | UBLKRED | UTMALDG | UTMAREDG => Some(Need::OnceEach),
        UTCHMMA | UTCIMMA | UTCQMMA | UTCOMMA | UTCCP | UTCSHIFT | UTCBAR => Some(Need::OnceEach),
        UGETNEXTWORKID => Some(Need::OnceEach),
        UMEMSETS => Some(Need::Once),
        ARRIVES => Some(Need::OnceUnderGuard),
        _ => None,
    }
}

/// Whether the machine runs the instruction once for the warp, where PTX means once for each lane.
pub fn runs_once_per_warp(instruction: &Instruction) -> bool {
    need(instruction).is_some()
}

pub fn has_candidates(function: &Function) -> bool {
    function.layout().any(|(_, inst)| runs_once_per_warp(&function[inst]))
}

pub fn add_waterfall_loops(function: &mut Function, target: &Target) {
    if !has_candidates(function) {
        return;
    }
    let convergence = Convergence::new(function);
    let mut builder = Builder::new(function);
    for block in builder.function.order.clone() {
        for inst in builder.open(block) {
            let instruction = &builder.function[inst];
            let Some(need) = need(instruction) else {
                builder.keep(inst);
                continue;
            };
            builder.span = instruction.span;
            let mut values = instruction.sources().iter().filter_map(|source| source.value());
            let is_alone =
                instruction.machine().is_some_and(|it| it.traits.contains(Traits::ONE_LANE));
            let guard = instruction.guard();
            if is_alone
                || need != Need::OnceEach
                    && values.all(|value| convergence.is_uniform_at(inst, value))
            {
                run_for(&mut builder, inst, guard, &convergence);
            } else {
                add_waterfall_loop(
                    &mut builder,
                    inst,
                    guard.unwrap_or(Operand::TRUE),
                    &convergence,
                    target,
                );
            }
        }
    }
    cfg::reorder(function);
}

/// Runs the instruction once, with the operands of the lanes that pass `guard`, if any do.
fn run_for(builder: &mut Builder, inst: Inst, guard: Option<Operand>, convergence: &Convergence) {
    for position in 0..builder.function[inst].sources().len() {
        let source = builder.function[inst].operands[position];
        let varies = source.value().is_some_and(|value| !convergence.is_uniform_at(inst, value));
        if source.ty == Type::Predicate && source.value().is_some() {
            let vote = match guard.filter(|_| varies) {
                Some(guard) => {
                    builder.test(Opcode::PLOP3, &[], &[source, guard, Operand::TRUE, BOTH])
                }
                None => source,
            };
            let vote = builder.test(Opcode::VOTEU, &[Modifier::ANY], &[vote]);
            builder.function[inst].operands[position] = builder.make_uniform(vote);
        } else if varies {
            let copy = builder.value(Machine::TO_UNIFORM, Type::Word, &[source.plain()]);
            let copy = builder.make_uniform(copy);
            if let Some(guard) = guard {
                let copier = definition(builder, copy);
                builder.function[copier].set_guard(guard);
            }
            builder.function[inst].operands[position] = copy.with_role(source.role);
        }
    }
    if let Some(mut guard) = guard {
        if need(&builder.function[inst]) != Some(Need::OnceUnderGuard) {
            if some_lane_passes(builder, guard) {
                builder.function[inst].operands.pop();
                return builder.keep(inst);
            }
            guard = builder.test(Opcode::VOTEU, &[Modifier::ANY], &[guard]);
            builder.make_uniform(guard);
        }
        builder.function[inst].set_guard(guard);
    }
    builder.keep(inst);
}

/// Whether `guard` is that of a lane which was elected among those that run the block together.
fn some_lane_passes(builder: &Builder, guard: Operand) -> bool {
    let (function, block) = (&*builder.function, &builder.function[builder.block]);
    let is_election = |election: &Instruction| {
        election.opcode() == Some(Opcode::ELECT) && election.operands.is_empty()
    };
    block.is_converged
        && !guard.is_inverted()
        && function.definition(guard).is_some_and(is_election)
        && block.insts.iter().rev().take(ELECTION_REACH).any(|&it| it == definition(builder, guard))
}

/// Runs the instruction for one lane after another. The warp does not diverge in the loop.
fn add_waterfall_loop(
    builder: &mut Builder,
    inst: Inst,
    guard: Operand,
    convergence: &Convergence,
    target: &Target,
) {
    let [body, after] = open_loop(builder);
    let waiting = builder.value(Op::Phi, Type::Predicate, &[guard, guard]);
    let (phi, elected) = (definition(builder, waiting), elect(builder, waiting, target));
    let mut both =
        |left, right| builder.test(Opcode::PLOP3, &[], &[left, right, Operand::TRUE, BOTH]);
    let [chosen, others] = [both(waiting, elected), both(waiting, elected.inverted())];
    run_for(builder, inst, Some(chosen), convergence);
    builder.function[phi].operands[1] = others;
    let has_more = builder.test(Opcode::VOTE, &[Modifier::ANY], &[others]);
    builder.emit(Op::Branch, &[], &[has_more]);
    debug_assert_eq!(builder.block, body);
    builder.block = after;
}

fn definition(builder: &Builder, result: Operand) -> Inst {
    builder.function[result.value().expect("it is a result")].definition.unwrap()
}

/// Among the `waiting` lanes, true in just one.
fn elect(builder: &mut Builder, waiting: Operand, target: &Target) -> Operand {
    if target.has_opcode(Opcode::ELECT) {
        let elected = builder.test(Opcode::ELECT, &[], &[]);
        let election = definition(builder, elected);
        builder.function[election].set_guard(waiting);
        return elected;
    }
    let all = builder.word(Opcode::VOTE, &[Modifier::ANY], &[waiting]);
    let lower = builder.word(Opcode::S2R, &[], &[Operand::special(SpecialRegister::LTMASK)]);
    let ahead = builder.word(Opcode::LOP3, &[], &[all, lower, Operand::ZERO, BOTH]);
    builder.test(
        Opcode::ISETP,
        &[Modifier::EQ, Modifier::AND],
        &[ahead, Operand::ZERO, Operand::TRUE],
    )
}

/// Goes on in a block that leads to itself, or else to one that takes the current block's place.
/// The caller ends the first with a branch that all lanes take alike. Returns both.
pub fn open_loop(builder: &mut Builder) -> [Block; 2] {
    let (function, before) = (&mut *builder.function, builder.block);
    let [body, after] = [(); 2].map(|()| {
        let block = function.add_block(function[before].rank);
        function[block].is_cold = function[before].is_cold;
        function[block].is_converged = function[before].is_converged;
        block
    });
    cfg::move_successors(function, before, after);
    function.add_jump(before, body, builder.span);
    function.add_edge(body, body);
    function.add_edge(body, after);
    builder.block = body;
    [body, after]
}
