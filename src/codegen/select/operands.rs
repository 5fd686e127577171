//! The `legalize` pass: moves into registers the operands that no encoding has room for.
//!
//! It commutes sources where that saves a move, shares moves within a block, and hoists those of
//! constants out of loops.
//!
//! It needs machine instructions whose values have their datapaths. It leaves every instruction
//! with a form that takes its operands as they are. A run, a tied operand and the operand of a phi
//! then hold only values of the right file.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpsmith_isa::{Adjust, Feature, Generation, Modifier, Opcode, OperandKind};

use super::{
    constants::{self, Demand, Loaded, Recent, Span},
    forms::{self, constant, immediate, kind_of},
};
use crate::ir::{
    Block, Builder, Function, Homes, Inst, Instruction, Loops, Machine, Op, Operand, Operands,
    Packed, Role, Source, Traits, Type, Value, lut,
};

/// How many moves may be hoisted in front of one loop.
const MAX_HOISTED: u32 = 16;
/// How many loops a move may be hoisted out of.
const MAX_HOISTED_LEVELS: usize = 4;

type Words = SmallVec<[Operand; 2]>;

/// Fails with an instruction that has no encoding wherever its operands are.
///
/// A constant that must be loaded goes to a uniform register only if `uses_uniform` allows it.
pub fn legalize_operands(
    function: &mut Function,
    generation: Generation,
    uses_uniform: bool,
) -> Result<(), Inst> {
    let has_loads = !generation.has(Feature::CONSTANT_OPERANDS);
    let mut legalizer = Legalizer {
        generation,
        uses_uniform,
        demand: has_loads.then(|| Demand::new(function)),
        loaded: FxHashMap::default(),
        recent: Recent::default(),
        loops: function.loops(),
        moved: FxHashMap::default(),
        hoisted: SecondaryMap::new(),
        homes: function.homes(),
    };
    let mut failure = None;
    function.rewrite(|builder, inst| {
        if builder.function[inst].op.is_terminator() {
            legalizer.legalize_edges(builder);
        }
        if legalizer.legalize(builder, inst).is_none() {
            failure = Some(inst);
        }
        builder.keep(inst);
    });
    if has_loads {
        function.insts.values_mut().for_each(constants::load_in_place_of_move);
    }
    failure.map_or(Ok(()), Err)
}

/// Says which instruction, if any, has sources that no form takes as they are.
pub fn verify_operands(function: &Function, generation: Generation) -> Result<(), String> {
    let is_illegal = |&inst: &Inst| {
        let plan =
            || forms::plan(generation, function, &function[inst], |it| function[it].is_uniform);
        // An address that the linker fills in stays where legalization put it, as an immediate.
        let loads_symbol = function[inst].operands.iter().any(|it| it.symbol().is_some());
        function[inst].machine().is_some()
            && !loads_symbol
            && !plan().is_some_and(|it| {
                it.moves.is_empty() && it.loads.is_empty() && it.exchange.is_none()
            })
    };
    match function.layout().map(|(_, inst)| inst).find(is_illegal) {
        Some(inst) => Err(format!("{}: no form takes its operands", function.display(inst))),
        None => Ok(()),
    }
}

struct Legalizer {
    generation: Generation,
    uses_uniform: bool,
    /// What is read of the banks, if only loads can read them.
    demand: Option<Demand>,
    /// The loads that have been made, like `moved`, but for a block's own uniform ones.
    loaded: FxHashMap<(Block, bool, Span), Loaded>,
    recent: Recent,
    loops: Arc<Loops>,
    /// What has been moved already, by the block that it was moved in and whether it is uniform.
    moved: FxHashMap<(Block, bool, Words), Words>,
    hoisted: SecondaryMap<Block, u32>,
    homes: Homes,
}

impl Legalizer {
    fn legalize(&mut self, builder: &mut Builder, inst: Inst) -> Option<()> {
        let function = &*builder.function;
        let Some(machine) = function[inst].machine() else {
            if function[inst].op == Op::Switch {
                self.put_in_file(builder, inst, 0..1, false);
            }
            return Some(());
        };
        let plan = forms::plan(self.generation, function, &function[inst], |value| {
            function[value].is_uniform
        })?;
        for (slot, to_uniform) in plan.moves {
            self.move_run(builder, inst, slot.start..slot.start + slot.length, to_uniform);
        }
        for slot in plan.loads {
            let run = slot.start..slot.start + slot.length;
            let to_uniform =
                self.suits_uniform(builder, &builder.function[inst].operands[run.clone()]);
            self.move_run(builder, inst, run, to_uniform);
        }
        let mut start = 0;
        while let Some(&first) = builder.function[inst].operands.get(start) {
            let rest = builder.function[inst].operands[start + 1..].iter();
            let run =
                start..start + 1 + rest.take_while(|next| next.role == Role::Continued).count();
            start = run.end;
            match first.role {
                Role::Base => self.put_in_file(builder, inst, run, machine.opcode.row().is_uniform),
                Role::Descriptor | Role::UniformBase => self.put_in_file(builder, inst, run, true),
                // The address that a marker names may be in either file.
                Role::Implicit if machine.opcode == Opcode::NOP && first.value().is_some() => {}
                Role::Implicit if machine.traits.contains(Traits::ANNOTATED) => {
                    self.put_in_file(builder, inst, run, false)
                }
                Role::Tied => {
                    builder.function[inst].operands[run.start] = own_register(builder, first, false)
                }
                Role::Plain if first.ty == Type::Word => {
                    // Zero stays as it is, since `-RZ` and `~RZ` have meanings of their own.
                    let operands = &mut builder.function[inst].operands;
                    let is_zero = operands[run.clone()]
                        .iter()
                        .all(|word| word.source == Source::Immediate(Packed(0)));
                    if let Some(bits) =
                        immediate(machine, &operands[run.clone()]).filter(|_| !is_zero)
                    {
                        operands.drain(run.start + 1..run.end);
                        operands[run.start] = Operand::literal(bits);
                        start = run.start + 1;
                    }
                }
                _ => {}
            }
        }
        if !builder.function[builder.block].is_converged {
            self.copy_to_scratch(builder, inst);
        }
        if let Some(pair) = plan.exchange {
            forms::exchange(&mut builder.function[inst], pair);
        }
        Some(())
    }

    /// Whether a constant that may be in either file is better loaded into the uniform one.
    fn suits_uniform(&self, builder: &Builder, words: &[Operand]) -> bool {
        let (function, words) = (&*builder.function, words.iter().map(|it| it.bare()).collect());
        self.uses_uniform
            && (function[builder.block].is_converged
                || self.hoisting_place(function, builder.block, &words, true).is_some())
    }

    /// Registers that hold a constant, loaded with its neighbours at the end of `place` or else here.
    fn shared_load(
        &mut self,
        builder: &mut Builder,
        place: Option<Block>,
        span: Span,
        to_uniform: bool,
    ) -> Loaded {
        let block = place.unwrap_or(builder.block);
        let known = self.loaded.get(&(block, to_uniform, span)).cloned();
        if let Some(loaded) = known.or_else(|| self.recent.get(block, span).filter(|_| to_uniform))
        {
            return loaded;
        }
        let ((load, source), types) =
            (span.load(to_uniform), &[Type::Word; 4][..span.words as usize]);
        let inst = create(builder, load.into(), types, [source][..].into(), to_uniform);
        let results = builder.function[inst].results.iter();
        let loaded: Loaded = results.map(|&result| builder.function.operand(result)).collect();
        match place {
            Some(block) => {
                self.hoisted[block] += span.words;
                builder.function.append(block, [inst]);
            }
            None => builder.keep(inst),
        }
        if place.is_some() || !to_uniform {
            self.loaded.insert((block, to_uniform, span), loaded.clone());
        } else if builder.function[block].is_converged {
            self.recent.insert(block, span, loaded.clone());
        }
        loaded
    }

    /// A subwarp may write only scratch uniform registers, so that is where its runs are put
    /// together. One that was computed as a whole stays where it is.
    fn copy_to_scratch(&self, builder: &mut Builder, inst: Inst) {
        let function = &*builder.function;
        let is_lasting = |value: Value| {
            function[value].is_uniform && function.outlasts_block(&self.homes, value)
        };
        let (mut start, mut copied) = (0, SmallVec::<[usize; 8]>::new());
        for run in function[inst].runs() {
            let values = run.iter().map(|word| word.value());
            let is_whole = |definition: &Instruction| {
                definition.results.iter().copied().map(Some).eq(values.clone())
            };
            if run.len() > 1 && !function.definition(run[0]).is_some_and(is_whole) {
                let words = (start..).zip(values.clone());
                copied
                    .extend(words.filter(|word| word.1.is_some_and(is_lasting)).map(|word| word.0));
            }
            start += run.len();
        }
        for position in copied {
            let copy = create_move(builder, builder.function[inst].operands[position].bare(), true);
            builder.keep(copy);
            builder.function[inst].operands[position].source = builder.function.result(copy).source;
        }
    }

    /// Makes the phis of the block's successors take plain values of their own files from it.
    fn legalize_edges(&mut self, builder: &mut Builder) {
        let block = builder.block;
        for next in builder.function[block].successors.clone() {
            let phis = builder.function.phis(next).to_vec();
            let edge = if phis.is_empty() { 0 } else { builder.function.edge_index(block, next) };
            for phi in phis {
                let is_uniform = builder.function[builder.function[phi].results[0]].is_uniform;
                let incoming = builder.function[phi].operands[edge];
                builder.function[phi].operands[edge] = own_register(builder, incoming, is_uniform);
            }
        }
    }

    fn put_in_file(
        &mut self,
        builder: &mut Builder,
        inst: Inst,
        run: std::ops::Range<usize>,
        is_uniform: bool,
    ) {
        let function = &*builder.function;
        let wanted = if is_uniform { OperandKind::Uniform } else { OperandKind::General };
        let any = Machine::new(Opcode::MOV, Default::default());
        if kind_of(any, &function[inst].operands[run.clone()], wanted, |value| {
            function[value].is_uniform
        }) != Some(wanted)
        {
            self.move_run(builder, inst, run, is_uniform);
        }
    }

    fn move_run(
        &mut self,
        builder: &mut Builder,
        inst: Inst,
        run: std::ops::Range<usize>,
        to_uniform: bool,
    ) {
        let words: Words =
            builder.function[inst].operands[run.clone()].iter().map(|word| word.bare()).collect();
        let guard = builder.function[inst]
            .guard()
            .filter(|&guard| to_uniform && is_general(builder.function, guard));
        let is_foreign = |word: &Operand| {
            word.value().is_none_or(|value| builder.function[value].is_uniform != to_uniform)
        };
        let moved = if let Some(guard) =
            guard.filter(|_| words.iter().any(|&it| is_general(builder.function, it)))
        {
            words.iter().map(|&word| guarded_uniform_copy(builder, word, guard)).collect()
        } else if words.len() <= 2 && words.iter().all(is_foreign) {
            let place = self.hoisting_place(builder.function, builder.block, &words, to_uniform);
            self.shared_move(builder, place, words, to_uniform)
        } else {
            let own = |words: &Words, builder: &mut Builder| -> Words {
                words.iter().map(|&word| own_register(builder, word, to_uniform)).collect()
            };
            // A double that is part value and part constant is put together once in a block.
            match words.len() == 2 && !to_uniform {
                true => (self.moved.entry((builder.block, false, words)))
                    .or_insert_with_key(|key| own(&key.2, builder))
                    .clone(),
                false => own(&words, builder),
            }
        };
        // Any lane's cache policy will do. Other operands come here only if they are uniform,
        // though they may be undefined under a guard.
        let instruction = &builder.function[inst];
        if to_uniform
            && instruction.guard().is_none()
            && instruction.operands[run.start].role != Role::Descriptor
        {
            for value in moved.iter().filter_map(|word| word.value()) {
                let copy = builder.function[value].definition.unwrap();
                if builder.function[copy].opcode() == Some(Opcode::R2UR) {
                    builder.function[copy].op = Machine::TO_UNIFORM.into();
                }
            }
        }
        for (operand, word) in builder.function[inst].operands[run].iter_mut().zip(moved) {
            operand.source = word.source;
        }
    }

    /// An earlier block in which to move `words` for a reader in `block`, if they are constants.
    fn hoisting_place(
        &self,
        function: &Function,
        block: Block,
        words: &Words,
        to_uniform: bool,
    ) -> Option<Block> {
        if words.iter().any(|word| word.value().is_some()) {
            return None;
        }
        // A uniform register is written only where the warp is converged, or right before its use.
        let may_hoist = |&place: &Block| !to_uniform || function[place].is_converged;
        self.preheader(function, block, words, to_uniform).filter(may_hoist).or_else(|| {
            // Where the warp may have diverged, each use would otherwise need a move of its own.
            let is_diverged = to_uniform && !function[block].is_converged;
            Some(function.entry()).filter(|entry| {
                is_diverged && may_hoist(entry) && self.has_room(*entry, words, true)
            })
        })
    }

    /// The block before the outermost loop around `block`, if it has or can take the move.
    fn preheader(
        &self,
        function: &Function,
        block: Block,
        words: &Words,
        to_uniform: bool,
    ) -> Option<Block> {
        let outermost = self
            .loops
            .around(block)
            .take(MAX_HOISTED_LEVELS)
            .last()
            .filter(|_| !function[block].is_cold)?;
        self.loops
            .preheader(function, outermost)
            .filter(|&before| self.has_room(before, words, to_uniform))
    }

    fn has_room(&self, block: Block, words: &Words, to_uniform: bool) -> bool {
        self.hoisted[block] < MAX_HOISTED
            || self.moved.contains_key(&(block, to_uniform, words.clone()))
    }

    /// Registers that hold `words`, moved at the end of `place` or else here.
    fn shared_move(
        &mut self,
        builder: &mut Builder,
        place: Option<Block>,
        words: Words,
        to_uniform: bool,
    ) -> Words {
        let key = (place.unwrap_or(builder.block), to_uniform, words.clone());
        let is_scratch = to_uniform && !builder.function[key.0].is_converged;
        if let Some(moved) = self.moved.get(&key).filter(|_| !is_scratch) {
            return moved.clone();
        }
        if let Some(demand) = self.demand.as_ref().filter(|_| constant(&words).is_some()) {
            let span = demand.span(builder.block, &words, to_uniform);
            let loaded = self.shared_load(builder, place, span, to_uniform);
            let moved: Words = words.iter().map(|&word| loaded[span.position(word)]).collect();
            if place.is_some() {
                self.moved.insert(key, moved.clone());
            }
            return moved;
        }
        let insts: SmallVec<[Inst; 2]> = match constant(&words) {
            Some(place) if to_uniform && words.len() == 2 => {
                let source = Operands::from_slice(&[Operand::new(place, Type::Word)]);
                let load = Op::machine(Opcode::ULDC, &[Modifier::_64]);
                [create(builder, load, &[Type::Word; 2], source, true)].into_iter().collect()
            }
            _ => words.iter().map(|&word| create_move(builder, word, to_uniform)).collect(),
        };
        let function = &*builder.function;
        let moved: Words = insts
            .iter()
            .flat_map(|&inst| &function[inst].results)
            .map(|&one| function.operand(one))
            .collect();
        match place {
            Some(block) => {
                self.hoisted[block] += words.len() as u32;
                builder.function.append(block, insts);
            }
            None => insts.into_iter().for_each(|inst| builder.keep(inst)),
        }
        self.moved.insert(key, moved.clone());
        moved
    }
}

fn is_general(function: &Function, operand: Operand) -> bool {
    operand.value().is_some_and(|value| !function[value].is_uniform)
}

/// `R2UR` takes any lane that runs it, and only those that pass the guard have the value.
fn guarded_uniform_copy(builder: &mut Builder, word: Operand, guard: Operand) -> Operand {
    let copy = create_move(builder, word, true);
    if builder.function[copy].opcode() == Some(Opcode::R2UR) {
        builder.function[copy].set_guard(guard);
    }
    builder.keep(copy);
    builder.function.result(copy)
}

/// The operand as a plain value of the given datapath, through a move that nothing shares.
fn own_register(builder: &mut Builder, operand: Operand, is_uniform: bool) -> Operand {
    let is_in_place =
        operand.value().is_some_and(|value| builder.function[value].is_uniform == is_uniform);
    if is_in_place && operand.adjust.is_empty()
        || operand.is_undefined() && operand.ty == Type::Word
    {
        return operand;
    }
    let inst = create_move(builder, operand.plain(), is_uniform);
    builder.keep(inst);
    Operand { adjust: Adjust::empty(), ..operand }.reading(builder.function.result(inst))
}

fn create_move(builder: &mut Builder, source: Operand, to_uniform: bool) -> Inst {
    if source.ty == Type::Predicate {
        let operands = [source, Operand::TRUE, Operand::TRUE, Operand::literal(lut::A)];
        let opcode = if to_uniform { Opcode::UPLOP3 } else { Opcode::PLOP3 };
        return create(
            builder,
            Op::machine(opcode, &[]),
            &[Type::Predicate],
            operands[..].into(),
            to_uniform,
        );
    }
    let opcode = match source.source {
        _ if !to_uniform => Opcode::MOV,
        Source::Constant { .. } => Opcode::ULDC,
        Source::Value(value) if builder.function[value].is_uniform => Opcode::UMOV,
        Source::Value(_) | Source::Register(..) => Opcode::R2UR,
        _ => Opcode::UMOV,
    };
    let source = if source.bits().is_some_and(|bits| bits != 0) {
        source.with_role(Role::Literal)
    } else {
        source
    };
    create(builder, Op::machine(opcode, &[]), &[Type::Word], [source][..].into(), to_uniform)
}

fn create(
    builder: &mut Builder,
    op: Op,
    types: &[Type],
    operands: Operands,
    is_uniform: bool,
) -> Inst {
    let function = &mut *builder.function;
    let inst = function.create(op, types, operands, builder.span);
    for &result in &function.insts[inst].results {
        function.values[result].is_uniform = is_uniform;
    }
    inst
}
