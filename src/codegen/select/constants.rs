//! The loads that stand in for constant operands, on machines where only loads read a bank.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use warpsmith_isa::{Modifier, Modifiers, Opcode};

use crate::ir::{Block, Function, Instruction, Machine, Op, Operand, Role, Source, Type};

const WORD_BYTES: u32 = 4;
/// How many words of a block's own loads stay in uniform registers for its later instructions.
const MAX_KEPT_WORDS: usize = 12;

/// Makes a move from a bank the load that it is here.
pub fn load_in_place_of_move(instruction: &mut Instruction) {
    let Some(machine) = instruction.machine() else { return };
    match (machine.opcode, instruction.operands.first()) {
        (Opcode::ULDC, _) => instruction.op = Machine { opcode: Opcode::LDCU, ..machine }.into(),
        (Opcode::MOV, Some(&place @ Operand { source: Source::Constant { .. }, .. })) => {
            instruction.op = Op::machine(Opcode::LDC, &[]);
            instruction.operands[0] = place.with_role(Role::Offset);
        }
        _ => {}
    }
}

/// A run of words in a bank, aligned to its length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span {
    bank: u8,
    offset: u32,
    pub words: u32,
}

impl Span {
    /// The load that gives all of it, and that load's operand.
    pub fn load(self, to_uniform: bool) -> (Machine, Operand) {
        let size = [(2, Modifier::_64), (4, Modifier::_128)].into_iter();
        let size = Modifiers::from_iter(size.filter(|it| it.0 == self.words).map(|it| it.1));
        let place = Operand::constant(Type::Word, self.bank, self.offset);
        match to_uniform {
            true => (Machine::new(Opcode::LDCU, size), place),
            false => (Machine::new(Opcode::LDC, size), place.with_role(Role::Offset)),
        }
    }

    /// Which of its words a constant is.
    pub fn position(self, word: Operand) -> usize {
        let Source::Constant { offset, .. } = word.source else { unreachable!("not a constant") };
        ((offset - self.offset) / WORD_BYTES) as usize
    }

    fn sources(self) -> impl Iterator<Item = Source> {
        let offsets = (self.offset..).step_by(WORD_BYTES as usize).take(self.words as usize);
        offsets.map(move |offset| Source::Constant { bank: self.bank, offset })
    }
}

/// The words of the banks that each block reads, so that one load can fetch neighbours together.
#[derive(Default)]
pub struct Demand(FxHashSet<(Block, Source)>);

impl Demand {
    pub fn new(function: &Function) -> Self {
        let reads = function.layout().flat_map(|(block, inst)| {
            let is_load = matches!(function[inst].opcode(), Some(Opcode::LDC | Opcode::ULDC));
            let words = function[inst].operands.iter().filter(move |_| !is_load);
            words.map(move |word| (block, word.source))
        });
        Self(reads.filter(|read| matches!(read.1, Source::Constant { .. })).collect())
    }

    /// The longest span around `words` of which `block` reads every word.
    pub fn span(&self, block: Block, words: &[Operand], to_uniform: bool) -> Span {
        let Source::Constant { bank, offset } = words[0].source else {
            unreachable!("not a constant")
        };
        let around = |words| Span { bank, offset: offset - offset % (WORD_BYTES * words), words };
        let lengths: &[u32] = if to_uniform { &[4, 2] } else { &[2] };
        let mut longer = lengths.iter().map(|&length| around(length));
        let is_wanted = |span: &Span| span.sources().all(|word| self.0.contains(&(block, word)));
        longer.find(is_wanted).unwrap_or(Span { bank, offset, words: words.len() as u32 })
    }
}

pub type Loaded = SmallVec<[Operand; 4]>;

/// The latest loads of one block into uniform registers. The file has no room for them all.
#[derive(Default)]
pub struct Recent(VecDeque<(Block, Span, Loaded)>);

impl Recent {
    pub fn get(&self, block: Block, span: Span) -> Option<Loaded> {
        self.0.iter().find(|it| (it.0, it.1) == (block, span)).map(|it| it.2.clone())
    }

    pub fn insert(&mut self, block: Block, span: Span, loaded: Loaded) {
        self.0.push_back((block, span, loaded));
        while self.0.iter().map(|it| it.2.len()).sum::<usize>() > MAX_KEPT_WORDS {
            self.0.pop_front();
        }
    }
}
