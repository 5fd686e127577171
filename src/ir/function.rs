//! The arenas that hold a function's blocks, instructions and values.

use std::ops::{Index, IndexMut};

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl, packed_option::PackedOption};
use smallvec::SmallVec;
use warpsmith_graph::{Block, FlowGraph};
use warpsmith_isa::{Modifier, Opcode, RegisterFile};

use super::{Calls, Instruction, Op, Operand, Operands, Source, Type, analyses::Analyses};
use crate::Span;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Inst(u32);
entity_impl!(Inst, "inst");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);
entity_impl!(Value, "v");

/// The block that defines each value.
pub type Homes = SecondaryMap<Value, PackedOption<Block>>;

/// A list of this many edges is searched in no time.
const FEW_EDGES: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    /// Phis first, and one terminator last.
    pub insts: Vec<Inst>,
    /// No block occurs twice in either list.
    pub successors: SmallVec<[Block; 2]>,
    pub predecessors: SmallVec<[Block; 2]>,
    /// Where it was last put in a long list of predecessors, which spares searching that.
    edge_hint: u32,
    /// Where it would like to be: the layout follows ranks as far as the edges allow.
    pub rank: u32,
    /// Whether it runs so rarely that it belongs out of line.
    pub is_cold: bool,
    /// Whether it heads a loop that must not be unrolled.
    pub keeps_rolled: bool,
    /// Whether all the warp's living lanes are proved to run all of it together. `reconverge` sets
    /// this.
    pub is_converged: bool,
    /// How many of the kernel's highest registers the warp does not own here.
    pub withheld: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct ValueData {
    pub ty: Type,
    /// Whether it lives in the uniform datapath, once for the whole warp.
    pub is_uniform: bool,
    /// Whether the emulator is to assert that it is the same in every lane wherever the warp is
    /// converged.
    pub is_same_in_warp: bool,
    /// Whether a `wgmma` may be using its register, so that moving it costs a wait.
    pub is_pinned: bool,
    /// The one register of its file that it may live in. Keep such values short-lived.
    pub fixed: Option<u8>,
    pub definition: PackedOption<Inst>,
}

impl ValueData {
    /// The registers that it is allocated from. A slot has none.
    pub fn file(&self) -> Option<RegisterFile> {
        match (self.ty, self.is_uniform) {
            (Type::Slot, _) => None,
            (Type::Predicate, false) => Some(RegisterFile::Predicate),
            (Type::Predicate, true) => Some(RegisterFile::UniformPredicate),
            (Type::Word | Type::Wide, false) => Some(RegisterFile::General),
            (Type::Word | Type::Wide, true) => Some(RegisterFile::Uniform),
        }
    }
}

/// A function in SSA form. What no block lists is not part of it, and stays in the arenas until
/// they are compacted.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub blocks: PrimaryMap<Block, BlockData>,
    pub insts: PrimaryMap<Inst, Instruction>,
    pub values: PrimaryMap<Value, ValueData>,
    /// The reachable blocks, entry first. Each follows its predecessors, back edges apart, and the
    /// blocks of a loop are together. `cfg::reorder` restores this after edits.
    pub order: Vec<Block>,
    pub calls: Calls,
    pub(super) analyses: Analyses,
}

impl FlowGraph for Function {
    fn block_count(&self) -> usize {
        self.blocks.len()
    }

    fn block_order(&self) -> &[Block] {
        &self.order
    }

    fn successors(&self, block: Block) -> &[Block] {
        &self[block].successors
    }

    fn predecessors(&self, block: Block) -> &[Block] {
        &self[block].predecessors
    }

    fn is_cold(&self, block: Block) -> bool {
        self[block].is_cold
    }
}

impl Function {
    pub fn entry(&self) -> Block {
        self.order[0]
    }

    pub fn add_block(&mut self, rank: u32) -> Block {
        self.blocks.push(BlockData { rank, ..BlockData::default() })
    }

    pub fn add_edge(&mut self, from: Block, to: Block) {
        self[from].successors.push(to);
        self.add_predecessor(to, from);
    }

    /// Lists an edge at its target alone.
    pub fn add_predecessor(&mut self, to: Block, from: Block) {
        self[to].predecessors.push(from);
        self.set_predecessor(to, self[to].predecessors.len() - 1, from);
    }

    pub fn set_predecessor(&mut self, to: Block, index: usize, from: Block) {
        self[to].predecessors[index] = from;
        if index >= FEW_EDGES {
            self[from].edge_hint = index as u32;
        }
    }

    /// A value that nothing defines yet.
    pub fn add_value(&mut self, ty: Type) -> Value {
        self.values.push(ValueData {
            ty,
            is_uniform: false,
            is_same_in_warp: false,
            is_pinned: false,
            fixed: None,
            definition: None.into(),
        })
    }

    /// A value of the same type and file as `model` that nothing defines yet.
    pub fn add_value_like(&mut self, model: Value) -> Value {
        self.values.push(ValueData { definition: None.into(), ..self[model] })
    }

    /// Makes an instruction the definition of its results. It is in no block yet.
    pub fn add_instruction(&mut self, instruction: Instruction) -> Inst {
        for &result in &instruction.results {
            self.values[result].definition = self.insts.next_key().into();
        }
        self.insts.push(instruction)
    }

    /// An instruction with new results of the given types. It is in no block yet.
    pub fn create(&mut self, op: Op, types: &[Type], operands: Operands, span: Span) -> Inst {
        let results = types.iter().map(|&ty| self.add_value(ty)).collect();
        self.add_instruction(Instruction { op, results, operands, span })
    }

    /// A copy of `inst` with results of its own. It is in no block yet.
    pub fn duplicate(&mut self, inst: Inst) -> Inst {
        let mut copy = self[inst].clone();
        copy.results.iter_mut().for_each(|result| *result = self.add_value_like(*result));
        self.add_instruction(copy)
    }

    /// Ends `block` with a jump to `target`.
    pub fn add_jump(&mut self, block: Block, target: Block, span: Span) {
        let jump = self.create(Op::Jump, &[], Operands::new(), span);
        self[block].insts.push(jump);
        self.add_edge(block, target);
    }

    pub fn operand(&self, value: Value) -> Operand {
        Operand::new(Source::Value(value), self[value].ty)
    }

    /// The first result of `inst`, as an operand.
    pub fn result(&self, inst: Inst) -> Operand {
        self.operand(self[inst].results[0])
    }

    /// The instruction that computes the operand's value, whatever its adjustment.
    pub fn definition(&self, operand: Operand) -> Option<&Instruction> {
        Some(&self[self[operand.value()?].definition.expand()?])
    }

    /// The operands of the neutral operation `op`, if that is what computes `operand`.
    pub fn matches<const N: usize>(&self, operand: Operand, op: Op) -> Option<[Operand; N]> {
        let definition = self.definition(operand).filter(|definition| definition.op == op)?;
        definition.operands.as_slice().try_into().ok().filter(|_| operand.adjust.is_empty())
    }

    pub fn phi_count(&self, block: Block) -> usize {
        self[block].insts.iter().take_while(|&&inst| self[inst].op == Op::Phi).count()
    }

    pub fn phis(&self, block: Block) -> &[Inst] {
        &self[block].insts[..self.phi_count(block)]
    }

    /// The instructions between the phis and the terminator.
    pub fn body(&self, block: Block) -> &[Inst] {
        let insts = &self[block].insts;
        &insts[self.phi_count(block)..insts.len() - 1]
    }

    pub fn terminator(&self, block: Block) -> Inst {
        self[block].insts[self[block].insts.len() - 1]
    }

    /// Puts `insts` just before the block's terminator.
    pub fn append(&mut self, block: Block, insts: impl IntoIterator<Item = Inst>) {
        let end = self[block].insts.len() - 1;
        self[block].insts.splice(end..end, insts);
    }

    /// Puts `insts` just after the block's phis.
    pub fn prepend(&mut self, block: Block, insts: impl IntoIterator<Item = Inst>) {
        let start = self.phi_count(block);
        self[block].insts.splice(start..start, insts);
    }

    /// Whether lanes that enter the block do nothing but end, or end the whole kernel.
    pub fn only_exits(&self, block: Block) -> bool {
        let trap = Op::machine(Opcode::BPT, &[Modifier::TRAP]);
        match self[block].insts[..] {
            // An edge that has been split.
            [only] if self[only].op == Op::Jump && self[block].predecessors.len() == 1 => {
                let next = self[block].successors[0];
                self[next].predecessors.len() > 1 && self.only_exits(next)
            }
            [only] => self[only].op == Op::Exit,
            [first, last] => self[first].op == trap && self[last].op == Op::Exit,
            _ => false,
        }
    }

    /// Which operand of the phis of `to` belongs to the edge that comes from `from`.
    pub fn edge_index(&self, from: Block, to: Block) -> usize {
        let (sources, hint) = (&self[to].predecessors, self[from].edge_hint as usize);
        if sources.get(hint) == Some(&from) {
            return hint;
        }
        let position = sources.iter().position(|&block| block == from);
        position.expect("the blocks are joined by an edge")
    }

    /// Every instruction with its block, in layout order.
    pub fn layout(&self) -> impl DoubleEndedIterator<Item = (Block, Inst)> {
        self.order
            .iter()
            .flat_map(|&block| self[block].insts.iter().map(move |&inst| (block, inst)))
    }

    /// How many instructions its blocks have.
    pub fn size(&self) -> usize {
        self.order.iter().map(|&block| self[block].insts.len()).sum()
    }

    /// The place of each block in the layout.
    pub fn positions(&self) -> SecondaryMap<Block, u32> {
        let mut positions = SecondaryMap::with_default(u32::MAX);
        positions.resize(self.blocks.len());
        self.order.iter().zip(0..).for_each(|(&block, position)| positions[block] = position);
        positions
    }

    /// Whether any block can be reached from itself.
    pub fn has_cycle(&self) -> bool {
        let positions = self.positions();
        let goes_back = |&block: &Block| {
            self[block].successors.iter().any(|&next| positions[next] <= positions[block])
        };
        self.order.iter().any(goes_back)
    }

    /// How many operands read each value.
    pub fn use_counts(&self) -> SecondaryMap<Value, u32> {
        let mut counts = self.value_map(0);
        for (_, inst) in self.layout() {
            self[inst].uses().for_each(|value| counts[value] += 1);
        }
        counts
    }

    pub fn homes(&self) -> Homes {
        let mut homes = self.value_map(None.into());
        for (block, inst) in self.layout() {
            self[inst].results.iter().for_each(|&result| homes[result] = block.into());
        }
        homes
    }

    /// Whether the value may be read beyond its block. Lanes on other paths may overwrite any
    /// uniform predicate, and the uniform registers that hold what only part of the warp wrote.
    pub fn outlasts_block(&self, homes: &Homes, value: Value) -> bool {
        !self[value].is_uniform
            || self[value].ty != Type::Predicate
                && homes[value].expand().is_some_and(|home| self[home].is_converged)
    }

    /// A side table that has room for every value.
    pub fn value_map<T: Clone>(&self, default: T) -> SecondaryMap<Value, T> {
        let mut map = SecondaryMap::with_default(default);
        map.resize(self.values.len());
        map
    }
}

macro_rules! index_by {
    ($($key:ty => $field:ident: $output:ty),*) => {$(
        impl Index<$key> for Function {
            type Output = $output;

            fn index(&self, key: $key) -> &$output {
                &self.$field[key]
            }
        }

        impl IndexMut<$key> for Function {
            fn index_mut(&mut self, key: $key) -> &mut $output {
                &mut self.$field[key]
            }
        }
    )*};
}

index_by!(Block => blocks: BlockData, Inst => insts: Instruction, Value => values: ValueData);
