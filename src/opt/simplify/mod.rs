//! The `simplify` pass: constant folding, algebraic simplification and global value numbering, in
//! one walk down the layout.
//!
//! Each instruction is offered to the rules, whose new instructions are offered to them in turn.
//! What no rule replaces is looked up among the pure instructions that dominate it.
//!
//! It needs only SSA form. It leaves immediates on the right, the constant parts of addresses in
//! their offset fields, and the same graph of blocks. What it made unused is left for `dead-code`.

mod address;
mod algebra;
mod bytes;
mod comparison;
mod division;
mod floats;
mod halves;
mod known_bits;
mod signs;

use std::{hash::BuildHasher, sync::Arc};

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::smallvec;
use warpsmith_isa::Opcode;

use crate::ir::{
    Binary, Block, Build, Builder, Dominators, Function, Inst, Op, Operand, Operands, Results,
    Source, Type, Value,
};

/// How many rules may be under way at once. It keeps the work for one instruction bounded.
const MAX_NESTING: u32 = 8;

/// While the function `awaits_contraction`, equal multiplications are not merged: their uses decide
/// which of them are fused.
pub fn simplify(function: &mut Function, awaits_contraction: bool) {
    let mut simplifier = Simplifier {
        awaits_contraction,
        dominators: function.dominators(),
        use_counts: function.use_counts(),
        possible_bits: function.value_map(u64::MAX),
        numbered: FxHashMap::with_capacity_and_hasher(function.size(), FxBuildHasher),
        nesting: 0,
        builder: Builder::new(function),
    };
    for block in simplifier.builder.function.order.clone() {
        for inst in simplifier.builder.open(block) {
            let builder = &mut simplifier.builder;
            builder.span = builder.function[inst].span;
            builder.substitution.apply_to(&mut builder.function[inst].operands);
            if let Some(replacements) = simplifier.visit(inst) {
                simplifier.replace(inst, &replacements);
            }
        }
    }
    simplifier.builder.finish_phis();
}

struct Simplifier<'f> {
    awaits_contraction: bool,
    builder: Builder<'f>,
    dominators: Arc<Dominators>,
    /// As they were before the pass, so only a guide to what pays.
    use_counts: SecondaryMap<Value, u32>,
    /// The bits of each value that may be set.
    possible_bits: SecondaryMap<Value, u64>,
    /// The latest pure instruction with each hash.
    numbered: FxHashMap<u64, (Inst, Block)>,
    nesting: u32,
}

impl Simplifier<'_> {
    /// Keeps the instruction, or returns what its results are to be replaced by.
    fn visit(&mut self, inst: Inst) -> Option<Results> {
        if self.nesting < MAX_NESTING {
            self.nesting += 1;
            let folded = self.fold(inst);
            self.nesting -= 1;
            if folded.is_some() {
                return folded;
            }
        }
        if let Some(twin) = self.find_twin(inst) {
            return Some(self.results(twin));
        }
        self.note_possible_bits(inst);
        self.builder.keep(inst);
        None
    }

    fn replace(&mut self, inst: Inst, replacements: &[Operand]) {
        for (&old, new) in self.builder.function[inst].results.iter().zip(replacements) {
            if let Some(new) = new.value() {
                self.use_counts[new] += self.use_counts[old];
            }
        }
        self.builder.replace(inst, replacements);
    }

    fn results(&self, inst: Inst) -> Results {
        let function = &self.builder.function;
        function[inst].results.iter().map(|&result| function.operand(result)).collect()
    }

    fn matches<const N: usize>(&self, operand: Operand, op: Op) -> Option<[Operand; N]> {
        self.builder.function.matches(operand, op)
    }

    fn fold(&mut self, inst: Inst) -> Option<Results> {
        let instruction = &self.builder.function[inst];
        let folded = match (instruction.op, &instruction.operands[..]) {
            (Op::Phi, _) => self.fold_phi(inst),
            (Op::Copy, &[source]) => Some(source),
            (Op::Binary(Binary::ShiftLeft), &[half, distance])
                if distance.bits() == Some(16) && self.is_permuted_half(half) =>
            {
                Some(self.raise_half(half))
            }
            (Op::Binary(binary), &[left, right]) => self.fold_binary(binary, left, right),
            (Op::Compare(condition, sign), &[left, right]) => {
                self.fold_comparison(condition, sign, left, right)
            }
            (Op::Select, &[predicate, left, right]) => self.fold_select(predicate, left, right),
            (Op::Pack, &[low, high]) => self.fold_pack(low, high),
            (Op::Low, &[wide]) => self.fold_low(wide),
            (Op::High, &[wide]) => self.fold_high(wide),
            (Op::Machine(_), _) => return self.fold_machine(inst),
            _ => None,
        };
        folded.map(|operand| smallvec![operand])
    }

    fn fold_phi(&mut self, inst: Inst) -> Option<Operand> {
        let own = self.builder.function.result(inst);
        let incoming = self.builder.function[inst].operands.iter().filter(|&&one| one != own);
        let mut defined = incoming.clone().filter(|one| !one.is_undefined());
        let Some(&first) = defined.next() else { return Some(Operand::undefined(own.ty)) };
        // A value need not dominate a phi that it reaches along only some of the edges.
        let is_available =
            first.value().is_none() || !incoming.clone().any(|one| one.is_undefined());
        (is_available && defined.all(|&one| one == first)).then_some(first)
    }

    fn fold_machine(&mut self, inst: Inst) -> Option<Results> {
        match self.builder.function[inst].guard() {
            Some(Operand::TRUE) => self.builder.function[inst].clear_guard(),
            Some(Operand::FALSE) => {
                let undefined =
                    self.results(inst).into_iter().map(|result| Operand::undefined(result.ty));
                let tied = self.builder.function[inst].tied().iter().map(|old| old.plain());
                return Some(tied.chain(undefined).take(self.results(inst).len()).collect());
            }
            _ => {}
        }
        if let Some(folded) = self.fold_float(inst) {
            // Once wide values are split, a double is two results.
            let is_split = folded.ty == Type::Wide && self.results(inst)[0].ty == Type::Word;
            return match is_split {
                true => folded.fixed_words().map(Results::from),
                false => Some(smallvec![folded]),
            };
        }
        self.fold_address(inst);
        let instruction = &self.builder.function[inst];
        let machine = instruction.machine()?;
        let folded = match (machine.opcode, &instruction.operands[..]) {
            (Opcode::PRMT, &[low, selector, high]) if machine.modifiers.is_empty() => {
                let selector = selector.bits()? as u32;
                self.fold_packing(low, high, selector)
                    .or_else(|| self.fold_permutation(low, high, selector))
            }
            (Opcode::LDGSTS, _) => return self.fold_zero_fill(inst),
            (Opcode::LDC, &[base, place]) => return self.fold_constant_load(inst, base, place),
            _ => None,
        };
        folded.map(|operand| smallvec![operand])
    }

    /// A copy that ends in no zeros is a plain one. Its implicit operand counts them.
    fn fold_zero_fill(&mut self, inst: Inst) -> Option<Results> {
        let copy = &mut self.builder.function[inst];
        let position = copy.position(crate::ir::Role::Implicit)?;
        if copy.operands[position].is_zero() {
            copy.operands.remove(position);
            copy.op = copy.machine()?.without(warpsmith_isa::Modifier::ZFILL).into();
        }
        None
    }

    /// A load from a fixed place in a constant bank needs no instruction.
    fn fold_constant_load(&mut self, inst: Inst, base: Operand, place: Operand) -> Option<Results> {
        use warpsmith_isa::Modifier::_64;
        let Source::Constant { bank, offset } = place.source else { return None };
        let modifiers = self.builder.function[inst].machine()?.modifiers;
        let results = self.results(inst);
        let is_whole = modifiers.without(_64).is_empty() && results[0].ty == Type::Word;
        let words = (0..results.len() as u32)
            .map(|word| Operand::constant(Type::Word, bank, offset + 4 * word));
        (base.is_zero() && is_whole && offset % 4 == 0).then(|| words.collect())
    }

    /// An earlier instruction with the same results. If there is none, this one is remembered.
    fn find_twin(&mut self, inst: Inst) -> Option<Inst> {
        let (function, block) = (&*self.builder.function, self.builder.block);
        let instruction = &function[inst];
        if instruction.op == Op::Phi
            || instruction.guard().is_some()
            || !instruction.facts().is_pure()
            || self.awaits_contraction && super::contract::is_contractible_multiply(instruction)
        {
            return None;
        }
        let shape = |inst: Inst| {
            function[inst].results.iter().map(|&one| (function[one].ty, function[one].is_uniform))
        };
        let hash = FxBuildHasher.hash_one((instruction.op, &instruction.operands[..]));
        let entry = self.numbered.entry(hash).or_insert((inst, block));
        let (twin, home) = *entry;
        if twin != inst
            && self.dominators.dominates(home, block)
            && (function[twin].op, &function[twin].operands)
                == (instruction.op, &instruction.operands)
            && shape(twin).eq(shape(inst))
        {
            return Some(twin);
        }
        *entry = (inst, block);
        None
    }
}

impl Build for Simplifier<'_> {
    fn emit(&mut self, op: Op, types: &[Type], operands: &[Operand]) -> Results {
        let span = self.builder.span;
        let inst = self.builder.function.create(op, types, Operands::from_slice(operands), span);
        self.visit(inst).unwrap_or_else(|| self.results(inst))
    }
}
