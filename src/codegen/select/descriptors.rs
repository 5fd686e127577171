//! Computes the descriptors of each `wgmma` on the uniform datapath.
//!
//! Every lane of the warp is promised to give a `wgmma` the same descriptor, so it can be computed from
//! what the first lane holds, whether or not anything proves that uniform. The last steps are
//! rematerialized beside the `wgmma`: they cost no more than copies into its run of registers
//! would. All share that run, so a word that the last one left there costs nothing.
//!
//! The same is done for the requests to the asynchronous units, such as bulk copies and `tcgen05`
//! products. What `serialize` leaves them in general registers is proved to be uniform.

use std::sync::Arc;

use cranelift_entity::{SecondaryMap, packed_option::PackedOption};
use rustc_hash::FxHashMap;
use warpsmith_isa::{Modifier, Opcode};

use super::uniform::twin;
use crate::{
    Span,
    codegen::{in_flight::Phase, waterfall::runs_once_per_warp},
    ir::{Block, Function, Inst, Instruction, Loops, Op, Operand, Source, Traits, Type, Value},
    opt,
};

/// How many instructions above a `wgmma` are followed.
const MAX_DEPTH: u32 = 12;

pub fn compute_descriptors(function: &mut Function) {
    let mut mirror = Mirror {
        loops: function.loops(),
        homes: function.homes(),
        block: function.entry(),
        output: Vec::new(),
        lanes: [None; 4],
        local: FxHashMap::default(),
        crossed: FxHashMap::default(),
        crossings: FxHashMap::default(),
        function,
    };
    for block in mirror.function.order.clone() {
        (mirror.block, mirror.lanes, mirror.local) = (block, [None; 4], FxHashMap::default());
        for inst in std::mem::take(&mut mirror.function[block].insts) {
            if Phase::of(&mirror.function[inst]) == Some(Phase::Start) {
                mirror.serve(inst);
            } else if runs_once_per_warp(&mirror.function[inst]) {
                mirror.serve_operands(inst);
            }
            // The copies are scratch values, which a callee or other lanes may overwrite.
            let is_diverged = !mirror.function[block].is_converged;
            if mirror.function.call(inst).is_some()
                || is_diverged && mirror.function[inst].facts().lets_others_run
            {
                (mirror.lanes, mirror.local) = Default::default();
            }
            mirror.output.push(inst);
        }
        mirror.function[block].insts = std::mem::take(&mut mirror.output);
    }
    let crossings = mirror.crossings;
    function.rewrite(|builder, inst| {
        builder.keep(inst);
        for &crossing in crossings.get(&inst).into_iter().flatten() {
            builder.keep(crossing);
        }
    });
    for block in function.order.clone() {
        let insts = &function.insts;
        function.blocks[block].insts.sort_by_key(|&inst| insts[inst].op != Op::Phi);
    }
    opt::remove_dead_code(function);
}

struct Mirror<'f> {
    function: &'f mut Function,
    loops: Arc<Loops>,
    homes: SecondaryMap<Value, PackedOption<Block>>,
    /// The block of the current `wgmma`, and its instructions so far.
    block: Block,
    output: Vec<Inst>,
    /// What each word of the last descriptors stands for, and the value that holds it.
    lanes: [Option<(Source, Value)>; 4],
    /// The uniform copies of values that were made in that block, and those made for all blocks.
    local: FxHashMap<Value, Value>,
    crossed: FxHashMap<Value, Value>,
    /// The instructions that are to follow each definition.
    crossings: FxHashMap<Inst, Vec<Inst>>,
}

impl Mirror<'_> {
    fn serve(&mut self, wgmma: Inst) {
        for (lane, position) in Phase::descriptor_positions(&self.function[wgmma]).enumerate() {
            let word = self.function[wgmma].operands[position].bare();
            let copy = match self.lanes[lane] {
                _ if word.is_undefined() => continue,
                Some((source, copy)) if source == word.source => copy,
                _ => self.private_copy(word, self.function[wgmma].span),
            };
            self.lanes[lane] = Some((word.source, copy));
            self.function[wgmma].operands[position].source = Source::Value(copy);
        }
    }

    fn serve_operands(&mut self, operation: Inst) {
        for position in 0..self.function[operation].sources().len() {
            let operand = self.function[operation].operands[position];
            if let Some(word) = operand.value().filter(|_| operand.ty == Type::Word) {
                let copy = self.uniform(word, MAX_DEPTH);
                self.function[operation].operands[position].source = Source::Value(copy);
            }
        }
    }

    /// A uniform value that equals `word`, and that only `wgmma`s will read.
    fn private_copy(&mut self, word: Operand, span: Span) -> Value {
        let (opcode, source) = match word.source {
            Source::Value(value) => {
                let definition = self.definition(value);
                let is_cheap = self.function[definition].uses().count() == 1
                    && self.function[definition].results.len() == 1;
                if is_cheap && self.can_rematerialize(definition) {
                    let copy = self.rematerialize(definition, MAX_DEPTH);
                    return self.function[copy].results[0];
                }
                let source = self.uniform(value, MAX_DEPTH);
                (Opcode::UMOV, self.function.operand(source))
            }
            Source::Constant { .. } => (Opcode::ULDC, word),
            _ => (Opcode::UMOV, word),
        };
        let inst = self.function.create(
            Op::machine(opcode, &[]),
            &[Type::Word],
            [source][..].into(),
            span,
        );
        let copy = self.function[inst].results[0];
        self.function[copy].is_uniform = true;
        self.output.push(inst);
        copy
    }

    fn definition(&self, value: Value) -> Inst {
        self.function[value].definition.unwrap()
    }

    /// Whether the uniform datapath can do the same, and get the predicates that it needs.
    fn can_rematerialize(&self, inst: Inst) -> bool {
        let has_twin = |instruction: &Instruction| {
            let is_bare = |one: &Operand| !matches!(one.source, Source::Register(..));
            let has_uniform_form = instruction
                .machine()
                .is_some_and(|machine| twin(machine).is_some() || machine.opcode.row().is_uniform);
            has_uniform_form
                && instruction.opcode() != Some(Opcode::S2R)
                && instruction.facts().is_pure()
                && instruction.sources().len() == instruction.operands.len()
                && instruction.operands.iter().all(is_bare)
        };
        let predicates = |inst: Inst| {
            let values = self.function[inst].uses().map(|value| (value, self.function[value]));
            let varying = values.filter(|(_, data)| data.ty == Type::Predicate && !data.is_uniform);
            varying.map(|(value, _)| self.definition(value))
        };
        has_twin(&self.function[inst])
            && predicates(inst)
                .all(|source| has_twin(&self.function[source]) && predicates(source).count() == 0)
    }

    /// A uniform value that equals `value` in the first lane.
    fn uniform(&mut self, value: Value, depth: u32) -> Value {
        let known = self.local.get(&value).or(self.crossed.get(&value));
        if let Some(&copy) = known.or(self.function[value].is_uniform.then_some(&value)) {
            return copy;
        }
        let (home, definition) = (self.homes[value].unwrap(), self.definition(value));
        let is_invariant = self.loops.depth(home) < self.loops.depth(self.block);
        let is_worth_rematerializing =
            depth > 0 && !(is_invariant && self.function[home].is_converged);
        if self.function[value].ty == Type::Predicate
            || is_worth_rematerializing && self.can_rematerialize(definition)
        {
            let copy = self.rematerialize(definition, depth.saturating_sub(1));
            let [old, new] =
                [definition, copy].map(|inst| self.function[inst].results.iter().copied());
            self.local.extend(old.zip(new));
            return self.local[&value];
        }
        let hoisted = self.hoist_broadcast(definition, home);
        let source = self.function.result(hoisted.unwrap_or(definition));
        let source = if hoisted.is_some() { source } else { self.function.operand(value) };
        let (op, span) = (Op::machine(Opcode::R2UR, &[]), self.function[definition].span);
        let crossing = self.function.create(op, &[Type::Word], [source][..].into(), span);
        let copy = self.function[crossing].results[0];
        self.function[copy].is_uniform = true;
        if self.function[home].is_converged && (is_invariant || hoisted.is_some()) {
            self.crossings.entry(hoisted.unwrap_or(definition)).or_default().push(crossing);
            self.crossed.insert(value, copy);
        } else {
            self.output.push(crossing);
            self.local.insert(value, copy);
        }
        copy
    }

    /// Rematerializes an instruction here, on the uniform datapath.
    fn rematerialize(&mut self, original: Inst, depth: u32) -> Inst {
        let copy = self.function.duplicate(original);
        for position in 0..self.function[copy].operands.len() {
            if let Some(source) = self.function[copy].operands[position].value() {
                let source = self.uniform(source, depth);
                self.function[copy].operands[position].source = Source::Value(source);
            }
        }
        if let Some(machine) = self.function[copy].machine().and_then(twin) {
            self.function[copy].op = machine.into();
        }
        for result in self.function[copy].results.clone() {
            self.function[result].is_uniform = true;
        }
        self.output.push(copy);
        copy
    }

    /// Rematerializes a shuffle before the loops in which it is invariant, if the warp is
    /// converged.
    fn hoist_broadcast(&mut self, inst: Inst, home: Block) -> Option<Inst> {
        let (function, instruction) = (&*self.function, &self.function[inst]);
        instruction.machine().filter(|machine| {
            machine.opcode == Opcode::SHFL
                && machine.has(Modifier::IDX)
                && !machine.traits.contains(Traits::COLLECTIVE)
                && function[home].is_converged
        })?;
        let is_outside = |this, value: Value| {
            self.homes[value].expand().is_some_and(|block| !self.loops.contains(this, block))
        };
        let around = self.loops.around(home);
        let left =
            around.take_while(|&this| instruction.uses().all(|value| is_outside(this, value)));
        let preheaders = left.filter_map(|this| self.loops.preheader(function, this));
        let place = preheaders.filter(|&block| function[block].is_converged).last()?;
        let copy = self.function.duplicate(inst);
        self.function.append(place, [copy]);
        Some(copy)
    }
}
