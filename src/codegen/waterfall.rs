//! Runs instructions of the uniform datapath on behalf of single lanes.
//!
//! PTX means a bulk copy once for each lane that passes its guard, with that lane's operands. The
//! machine runs it once for the warp. That is the same if one lane at most passes, or if the lanes
//! agree on the operands and repeating it changes nothing. Otherwise a loop gives each its turn.

use cranelift_entity::{EntitySet, SecondaryMap};
use warpsmith_isa::{Modifier, Opcode, SpecialRegister, Target, WARP_SIZE};

use crate::ir::{
    Binary, Block, Build, Builder, Condition, Convergence, Function, Inst, Instruction, Machine,
    Op, Operand, Role, Source, Traits, Type, Value, cfg,
};

/// The lookup table of `a & b`.
const BOTH: Operand = Operand::literal(0xc0);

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
        ARRIVES => Some(Need::OnceUnderGuard),
        _ => None,
    }
}

fn has_any(function: &Function) -> bool {
    function.layout().any(|(_, inst)| need(&function[inst]).is_some())
}

/// Marks the instructions that one lane at most can be running, while their conditions are neutral.
pub fn find_lone_lanes(function: &mut Function, block_shape: Option<[u32; 3]>) {
    if !has_any(function) {
        return;
    }
    let numbers_lanes = block_shape.is_some_and(|[x, y, z]| x % WARP_SIZE == 0 || y == 1 && z == 1);
    let mut lone = LoneLanes { numbers_lanes, when: Default::default() };
    let (dominators, mut is_alone) = (function.dominators(), SecondaryMap::<Block, bool>::new());
    for block in function.order.clone() {
        is_alone[block] = dominators.parent(block).is_some_and(|parent| is_alone[parent])
            || matches!(function[block].predecessors[..], [from] if lone.takes(function, from, block));
        for position in 0..function[block].insts.len() {
            let inst = function[block].insts[position];
            lone.visit(function, &function[inst]);
            let instruction = &mut function[inst];
            if let (Some(machine), Some(_)) = (instruction.machine(), need(instruction))
                && (is_alone[block] || instruction.guard().is_some_and(|guard| lone.passes(guard)))
            {
                instruction.op = machine.with_traits(Traits::ONE_LANE).into();
            }
        }
    }
}

/// The conditions that single out one lane of a warp, the same one each time.
struct LoneLanes {
    /// Whether the low bits of `%tid.x` are the lane's number.
    numbers_lanes: bool,
    /// The predicates that are true in one lane only, and those that are false in one only.
    when: [EntitySet<Value>; 2],
}

impl LoneLanes {
    fn passes(&self, condition: Operand) -> bool {
        let set = &self.when[usize::from(condition.is_inverted())];
        condition == Operand::FALSE || condition.value().is_some_and(|value| set.contains(value))
    }

    fn takes(&self, function: &Function, from: Block, to: Block) -> bool {
        let branch = &function[function.terminator(from)];
        branch.op == Op::Branch
            && self.passes(branch.operands[0].inverted_if(function[from].successors[1] == to))
    }

    fn visit(&mut self, function: &Function, instruction: &Instruction) {
        let is_predicate = |result: &&Value| function[**result].ty == Type::Predicate;
        let Some(&result) = instruction.results.iter().find(is_predicate) else { return };
        let [when_true, when_false] = match (instruction.op, &instruction.operands[..]) {
            (Op::Binary(Binary::And), &[left, right]) => {
                [self.passes(left) || self.passes(right), false]
            }
            (Op::Binary(Binary::Or), &[left, right]) => {
                [false, self.passes(left.inverted()) || self.passes(right.inverted())]
            }
            (Op::Compare(condition, _), &[left, right]) if right.bits().is_some() => {
                self.comparison(function, condition, left, right)
            }
            (Op::Machine(machine), operands) if machine.opcode == Opcode::ELECT => {
                let whole_warp = Operand::word(u32::MAX).with_role(Role::Members);
                [operands.contains(&whole_warp), false]
            }
            _ => return,
        };
        for (set, holds) in self.when.iter_mut().zip([when_true, when_false]) {
            set.extend(holds.then_some(result));
        }
    }

    fn comparison(
        &self,
        function: &Function,
        condition: Condition,
        left: Operand,
        constant: Operand,
    ) -> [bool; 2] {
        let [when_equal, when_unequal] = match function.matches(left, Op::Select) {
            // A predicate that has been through a word.
            Some([flag, yes, no]) if yes.bits().is_some() && no.bits().is_some() && yes != no => {
                let [set, clear] = [self.passes(flag), self.passes(flag.inverted())];
                [
                    constant == yes && set || constant == no && clear,
                    constant == no && set || constant == yes && clear,
                ]
            }
            _ => [self.differs_in_each_lane(function, left), false],
        };
        match condition {
            Condition::Equal => [when_equal, when_unequal],
            Condition::NotEqual => [when_unequal, when_equal],
            _ => [false; 2],
        }
    }

    fn differs_in_each_lane(&self, function: &Function, word: Operand) -> bool {
        let lane_bits = u64::from(WARP_SIZE - 1);
        let word = match function.matches(word, Op::Binary(Binary::And)) {
            Some([word, mask]) if mask.bits().is_some_and(|mask| !mask & lane_bits == 0) => word,
            _ => word,
        };
        match function.definition(word).and_then(|read| read.operands.first()).map(|it| it.source) {
            Some(Source::Special(SpecialRegister::LANEID)) => true,
            Some(Source::Special(SpecialRegister::TID_X)) => self.numbers_lanes,
            _ => false,
        }
    }
}

/// Gives each such instruction uniform operands and a uniform guard, and a loop if it needs one.
pub fn serialize(function: &mut Function, target: &Target) {
    if !has_any(function) {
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
    let uniform = |builder: &mut Builder, result: Operand| {
        let value = result.value().expect("an instruction gives a value");
        builder.function[value].is_uniform = true;
        builder.function[value].definition.unwrap()
    };
    for position in 0..builder.function[inst].sources().len() {
        let source = builder.function[inst].operands[position];
        if source.value().is_some_and(|value| !convergence.is_uniform_at(inst, value)) {
            let copy = builder.value(Machine::TO_UNIFORM, Type::Word, &[source.plain()]);
            let copier = uniform(builder, copy);
            guard.into_iter().for_each(|guard| builder.function[copier].set_guard(guard));
            builder.function[inst].operands[position] = copy.with_role(source.role);
        }
    }
    if let Some(mut guard) = guard {
        if need(&builder.function[inst]) != Some(Need::OnceUnderGuard) {
            guard = builder.test(Opcode::VOTEU, &[Modifier::ANY], &[guard]);
            uniform(builder, guard);
        }
        builder.function[inst].set_guard(guard);
    }
    builder.keep(inst);
}

/// Runs the instruction for one lane after another. The warp stays together all the while.
fn add_waterfall_loop(
    builder: &mut Builder,
    inst: Inst,
    guard: Operand,
    convergence: &Convergence,
    target: &Target,
) {
    let [turn, after] = open_loop(builder);
    let waiting = builder.value(Op::Phi, Type::Predicate, &[guard, guard]);
    let (phi, elected) = (definition(builder, waiting), elect(builder, waiting, target));
    let mut both =
        |left, right| builder.test(Opcode::PLOP3, &[], &[left, right, Operand::TRUE, BOTH]);
    let [chosen, others] = [both(waiting, elected), both(waiting, elected.inverted())];
    run_for(builder, inst, Some(chosen), convergence);
    builder.function[phi].operands[1] = others;
    let has_more = builder.test(Opcode::VOTE, &[Modifier::ANY], &[others]);
    builder.emit(Op::Branch, &[], &[has_more]);
    debug_assert_eq!(builder.block, turn);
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
