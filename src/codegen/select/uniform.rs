//! The `uniform` pass: scalarization. It moves work that is the same for the whole warp to the
//! uniform datapath.
//!
//! A warp has one copy of each uniform register, whichever of its lanes are running, so only
//! blocks that all of them run together may write one. What is moved saves a register in every
//! thread and a slot in the arithmetic pipes, unless its users have to copy it back.
//!
//! It needs the blocks' flags from `reconverge`. It leaves the moved instructions with their
//! uniform opcodes and their values marked as uniform, and copies to general registers those that
//! would overflow the uniform file. `legalize` adds the other copies between the datapaths.

use cranelift_entity::EntitySet;
use warpsmith_isa::{self as isa, Generation, Opcode};

use super::{descriptors, forms, overflow};
use crate::{
    codegen::{
        in_flight::{Phase, has_flights},
        warpgroup, waterfall,
    },
    ir::{
        Block, Build, Convergence, Function, Inst, Instruction, Machine, Op, Operand, Role, Type,
        Users, Value,
    },
};

/// How many reads of a float pay for its copy to a uniform register.
const MIN_CROSSING_USES: usize = 16;
/// How many uniform instructions that read a loaded word pay for its copy.
const MIN_UNIFORM_USES: usize = 4;
/// How many values of either kind may get a copy.
const MAX_CROSSINGS: usize = 8;

pub fn use_uniform_datapath(function: &mut Function, generation: Generation) {
    let mut users = Users::new(function, |_, inst, _, _| inst);
    let convergence = Convergence::new(function);
    let loads = loads_worth_crossing(function, &convergence, &users);
    if !loads.is_empty() {
        cross_over(function, &loads);
        users = Users::new(function, |_, inst, _, _| inst);
    }
    let mut chooser = Chooser {
        generation,
        function,
        convergence,
        users,
        able: EntitySet::new(),
        chosen: EntitySet::new(),
    };
    chooser.find_able();
    chooser.choose();
    let crossing = chooser.floats_worth_crossing();
    let Chooser { chosen, .. } = chooser;
    for inst in chosen.iter() {
        if is_high_product(&function[inst]) {
            widen(function, inst);
        }
        if let Some(machine) = function[inst].machine().and_then(twin) {
            function[inst].op = machine.into();
        }
        for &result in &function.insts[inst].results {
            function.values[result].is_uniform = true;
        }
    }
    cross_over(function, &crossing);
    if has_flights(function) || waterfall::has_candidates(function) {
        descriptors::compute_descriptors(function);
    }
    overflow::move_overflow(function, generation);
    address_mbarriers_uniformly(function);
}

/// Whether it works on an mbarrier whose whole address is in the place of a general register.
fn has_plain_mbarrier(instruction: &Instruction) -> bool {
    instruction.opcode() == Some(Opcode::SYNCS)
        && matches!(instruction.operands[..], [base, offset, ..]
            if base.role == Role::Base && offset.role == Role::Offset)
}

fn address_mbarriers_uniformly(function: &mut Function) {
    let accesses = function.layout().map(|it| it.1).filter(|&it| has_plain_mbarrier(&function[it]));
    for inst in Vec::from_iter(accesses) {
        let base = function[inst].operands[0];
        if base.value().is_some_and(|value| function[value].is_uniform) {
            function[inst].operands[0].role = Role::UniformBase;
            function[inst].operands.insert(0, Operand::ZERO.with_role(Role::Base));
        }
    }
}

/// The loaded words, such as a seed, from which the warp computes many more uniform values.
fn loads_worth_crossing(
    function: &Function,
    convergence: &Convergence,
    users: &Users<Inst>,
) -> Vec<Value> {
    let is_load = |&(block, inst): &(Block, Inst)| {
        function[inst].opcode() == Some(Opcode::LDG)
            && function[inst].guard().is_none()
            && function[block].is_converged
    };
    let stays_uniform = |user: &&Inst| {
        let instruction = &function[**user];
        instruction.machine().and_then(twin).is_some()
            && instruction.results.iter().all(|&result| convergence.is_uniform(result))
    };
    let pays = |&word: &Value| {
        convergence.is_uniform(word)
            && users.of(word).iter().filter(stays_uniform).count() >= MIN_UNIFORM_USES
    };
    let words = function.layout().filter(is_load).flat_map(|(_, inst)| &function[inst].results);
    words.copied().filter(pays).take(MAX_CROSSINGS).collect()
}

/// Has the readers of each value read a uniform copy of it.
fn cross_over(function: &mut Function, values: &[Value]) {
    if values.is_empty() {
        return;
    }
    function.rewrite(|builder, inst| {
        builder.keep(inst);
        for index in 0..builder.function[inst].results.len() {
            let outer = builder.function[inst].results[index];
            if values.contains(&outer) {
                let inner = builder.function.add_value_like(outer);
                builder.function[inner].definition = inst.into();
                builder.function[inst].results[index] = inner;
                let copy = builder.value(
                    Machine::TO_UNIFORM,
                    Type::Word,
                    &[builder.function.operand(inner)],
                );
                let copy = builder.make_uniform(copy);
                builder.substitution.insert(outer, copy);
            }
        }
    });
}

/// The same operation on the uniform datapath.
pub fn twin(machine: Machine) -> Option<Machine> {
    let opcode = match machine.opcode {
        Opcode::IMAD if machine.has(isa::Modifier::HI) => return None,
        Opcode::PRMT if !machine.modifiers.is_empty() => return None,
        opcode => opcode.row().uniform_twin?,
    };
    Some(Machine { opcode, ..machine })
}

fn is_high_product(instruction: &Instruction) -> bool {
    let is_high = |it: Machine| it.opcode == Opcode::IMAD && it.has(isa::Modifier::HI);
    instruction.machine().is_some_and(|it| is_high(it) && !it.has(isa::Modifier::X))
        && instruction.results.len() == 1
}

/// The uniform datapath gives the high word of a product only together with the low one.
fn widen(function: &mut Function, product: Inst) {
    let low = function.add_value_like(function[product].results[0]);
    function[low].definition = product.into();
    function[product].results.insert(0, low);
    if let Op::Machine(machine) = &mut function[product].op {
        machine.modifiers = machine.modifiers.without(isa::Modifier::HI).with(isa::Modifier::WIDE);
    }
}

struct Chooser<'f> {
    generation: Generation,
    function: &'f Function,
    convergence: Convergence,
    users: Users<Inst>,
    /// The instructions that could move, if those that compute their operands do.
    able: EntitySet<Inst>,
    chosen: EntitySet<Inst>,
}

impl Chooser<'_> {
    fn users_of(&self, value: Value) -> impl Iterator<Item = Inst> {
        self.users.of(value).iter().copied()
    }

    fn definition(&self, value: Value) -> Inst {
        self.function[value].definition.unwrap()
    }

    fn find_able(&mut self) {
        let (function, convergence) = (self.function, &self.convergence);
        let (mut pending, exposed) = (Vec::new(), exposed_predicates(function));
        for (block, inst) in function.layout() {
            let instruction = &function[inst];
            let has_twin = match instruction.op {
                Op::Machine(machine) => {
                    (twin(machine).is_some() || is_high_product(instruction))
                        && instruction.facts().is_pure()
                }
                // Its operands are copied on the edges, so the warp must be converged there too.
                Op::Phi => {
                    function[instruction.results[0]].ty == Type::Word
                        && function[block]
                            .predecessors
                            .iter()
                            .all(|&from| function[from].is_converged)
                }
                _ => false,
            };
            if has_twin
                && function[block].is_converged
                && instruction.guard().is_none()
                && instruction.results.iter().all(|&result| {
                    convergence.is_uniform(result)
                        && function[result].fixed.is_none()
                        && !exposed.contains(result)
                })
            {
                self.able.insert(inst);
                pending.push(inst);
            }
        }
        pending.reverse();
        while let Some(inst) = pending.pop() {
            if self.able.contains(inst) && !self.has_able_neighbours(inst) {
                self.able.remove(inst);
                let instruction = &function[inst];
                pending
                    .extend(instruction.results.iter().flat_map(|&result| self.users_of(result)));
                pending.extend(predicate_uses(instruction).map(|value| self.definition(value)));
            }
        }
    }

    /// Whether its operands can be uniform, and so can all that reads a predicate of its.
    fn has_able_neighbours(&self, inst: Inst) -> bool {
        let instruction = &self.function[inst];
        let is_able = |value: Value| {
            self.function[value].is_uniform || self.able.contains(self.definition(value))
        };
        let mut predicates = instruction
            .results
            .iter()
            .filter(|&&result| self.function[result].ty == Type::Predicate);
        instruction.uses().all(is_able)
            && predicates
                .all(|&predicate| self.users_of(predicate).all(|user| self.able.contains(user)))
    }

    /// Goes up from the users, and takes what they can all read without a copy. Beside a `wgmma`,
    /// arithmetic on general registers is slow enough to be worth one.
    fn choose(&mut self) {
        let function = self.function;
        let busy = warpgroup::blocks_beside_mma(function);
        for (block, inst) in function.layout().rev() {
            if !self.able.contains(inst) || self.chosen.contains(inst) {
                continue;
            }
            let words = || {
                function[inst].results.iter().filter(|&&result| function[result].ty == Type::Word)
            };
            let mut users = words().flat_map(|&word| self.users_of(word)).peekable();
            let is_busy = busy.contains(block) && function[inst].uses().next().is_some();
            if users.peek().is_some()
                && (is_busy || users.all(|user| self.reads_freely(user, inst)))
            {
                drop(users);
                self.take_with_sources(inst);
            }
        }
    }

    /// The floats that are the same in every lane and that are read often. Only the ordinary
    /// datapath can compute them, but each read of a uniform copy spares a register bank.
    fn floats_worth_crossing(&self) -> Vec<Value> {
        let function = self.function;
        let is_candidate = |&(block, inst): &(Block, Inst)| {
            let instruction = &function[inst];
            let [result] = instruction.results[..] else { return false };
            self.convergence.is_uniform(result)
                && self.users.of(result).len() >= MIN_CROSSING_USES
                && function[result].ty == Type::Word
                && function[result].fixed.is_none()
                && function[block].is_converged
                && instruction.guard().is_none()
                && instruction.machine().is_some_and(|machine| machine.float_sources().is_some())
        };
        let candidates = Vec::from_iter(function.layout().filter(is_candidate).take(MAX_CROSSINGS));
        let mut crossing = Vec::new();
        for (_, inst) in candidates {
            let reads_well = |user: Inst| {
                let is_float =
                    function[user].machine().is_some_and(|it| it.float_sources().is_some());
                let reads_another = function[user].uses().any(|value| crossing.contains(&value));
                is_float && !reads_another && self.reads_freely(user, inst)
            };
            if self.users_of(function[inst].results[0]).all(reads_well) {
                crossing.push(function[inst].results[0]);
            }
        }
        crossing
    }

    fn reads_freely(&self, user: Inst, source: Inst) -> bool {
        let (function, instruction) = (self.function, &self.function[user]);
        if self.chosen.contains(user) || instruction.op == Op::Phi {
            return self.able.contains(user);
        }
        let is_uniform = |value: Value| {
            function[value].is_uniform || self.chosen.contains(self.definition(value))
        };
        let is_from_source = |operand: &Operand| {
            operand.value().is_some_and(|value| self.definition(value) == source)
        };
        if Phase::of(instruction) == Some(Phase::Start) {
            return instruction.operands[Phase::descriptor_positions(instruction)]
                .iter()
                .any(is_from_source);
        }
        let is_source_or_uniform = |value| self.definition(value) == source || is_uniform(value);
        let moves = |is_uniform: &dyn Fn(Value) -> bool| {
            forms::plan(self.generation, function, instruction, is_uniform)
                .map(|plan| plan.moves.len())
        };
        let mut runs = instruction.runs().filter(|run| run.iter().any(is_from_source));
        runs.all(|run| match run[0].role {
            Role::Plain => moves(&is_source_or_uniform) <= moves(&is_uniform),
            Role::Descriptor | Role::UniformBase => true,
            Role::Base => has_plain_mbarrier(instruction),
            Role::Implicit => instruction.opcode() == Some(Opcode::NOP),
            _ => false,
        })
    }

    fn take_with_sources(&mut self, inst: Inst) {
        let mut pending = vec![inst];
        while let Some(inst) = pending.pop() {
            if self.able.contains(inst) && self.chosen.insert(inst) {
                let instruction = &self.function[inst];
                pending.extend(instruction.uses().map(|value| self.definition(value)));
                let predicates = instruction
                    .results
                    .iter()
                    .filter(|&&result| self.function[result].ty == Type::Predicate);
                pending.extend(predicates.flat_map(|&predicate| self.users_of(predicate)));
            }
        }
    }
}

/// The predicates that cannot be uniform, since other lanes or a callee may overwrite any such.
fn exposed_predicates(function: &Function) -> EntitySet<Value> {
    let (mut exposed, homes) = (EntitySet::new(), function.homes());
    for &block in &function.order {
        let insts = || function[block].insts.iter();
        let calls = insts().any(|&inst| function.call(inst).is_some());
        let predicates = insts().flat_map(|&inst| predicate_uses(&function[inst]));
        exposed.extend(predicates.filter(|&value| calls || homes[value] != block.into()));
    }
    exposed
}

fn predicate_uses(instruction: &Instruction) -> impl Iterator<Item = Value> {
    instruction
        .operands
        .iter()
        .filter(|operand| operand.ty == Type::Predicate)
        .filter_map(|operand| operand.value())
}
