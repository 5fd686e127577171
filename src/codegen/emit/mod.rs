//! The `emit` pass: turns the allocated IR into machine instructions.
//!
//! It lays the blocks out with the cold ones last, picks their branches, sequentializes the
//! parallel copies of phis and runs, and adds the prologue and the epilogue.
//!
//! It needs an allocation for every value, and split critical edges. It leaves code that names only
//! registers, and has neither control words nor addresses yet.

mod collectives;
mod copies;
mod frame;
mod jumps;
mod operands;

use std::cell::OnceCell;

use cranelift_entity::SecondaryMap;
use warpsmith_cubin::AddressPart;
use warpsmith_isa::{
    Adjust, Claims, Instruction, Modifier, Modifiers, Opcode, Operand, Register, RegisterFile,
    Target,
};

use self::operands::Translator;
use super::{
    code::{Code, CodeBlock, Notes, Step},
    regalloc::{Allocation, CopyStep, sequentialize},
    schedule::Ordering,
};
use crate::{
    Span,
    codegen::in_flight::Phase,
    ir::{Block, Function, Inst, Machine, Op, Role, Symbol, Traits, Value},
};

pub use self::frame::Frame;

/// An edge with no more copies than this has them guarded in front of the branch.
const MAX_GUARDED_COPIES: usize = 4;

pub fn emit(function: &Function, allocation: &Allocation, frame: &Frame, target: &Target) -> Code {
    let mut emitter = Emitter {
        function,
        allocation,
        frame,
        blocks: vec![CodeBlock::default()],
        starts: SecondaryMap::new(),
        resumptions: SecondaryMap::new(),
        references: Vec::new(),
        target,
        use_counts: OnceCell::new(),
        holds_descriptor: false,
        claims: Claims::default(),
        span: function[function.terminator(function.entry())].span,
    };
    emitter.open_frame();
    let is_emitted =
        |&block: &Block| block == function.entry() || emitter.forwarded(block).is_none();
    let mut layout: Vec<Block> = function.order.iter().copied().filter(is_emitted).collect();
    if frame.is_described {
        // A scope of the source is a range of the PTX, and must be one of the code too.
        layout[1..].sort_by_key(|&block| function[function.terminator(block)].span);
    } else {
        layout.sort_by_key(|&block| function[block].is_cold);
    }
    for (index, &block) in layout.iter().enumerate() {
        emitter.block(block, layout.get(index + 1).copied());
    }
    emitter.finish()
}

/// What a target operand will point to once every block has its place.
#[derive(Clone, Copy)]
enum Label {
    Start(Block),
    /// Just after the block's `BSYNC`.
    Resumption(Block),
}

/// Where an edge really leads.
#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Block(Block),
    Exit,
}

struct Emitter<'a> {
    function: &'a Function,
    allocation: &'a Allocation,
    frame: &'a Frame,
    blocks: Vec<CodeBlock>,
    starts: SecondaryMap<Block, usize>,
    resumptions: SecondaryMap<Block, usize>,
    /// The block and step of each instruction whose last source is a label.
    references: Vec<(usize, usize, Label)>,
    target: &'a Target,
    use_counts: OnceCell<SecondaryMap<Value, u32>>,
    /// Whether a callee has loaded its descriptor since other lanes could last run.
    holds_descriptor: bool,
    /// What holds for the instructions that are pushed now.
    claims: Claims,
    span: Span,
}

pub(super) fn instruction(
    opcode: Opcode,
    modifiers: &[Modifier],
    results: &[Register],
    sources: &[Operand],
) -> Instruction {
    Instruction::new(
        opcode,
        Modifiers::new(modifiers),
        results.iter().copied(),
        sources.iter().copied(),
    )
}

impl Emitter<'_> {
    fn current(&mut self) -> &mut CodeBlock {
        self.blocks.last_mut().expect("there is always a block")
    }

    fn push(&mut self, instruction: Instruction, ordering: Ordering) {
        let step = Step { claims: self.claims, ..Step::new(instruction, ordering, self.span) };
        self.current().steps.push(step);
    }

    fn push_with_label(&mut self, mut instruction: Instruction, label: Label) {
        instruction.sources.push(Operand::Target(0));
        let step = self.current().steps.len();
        self.references.push((self.blocks.len() - 1, step, label));
        self.push(instruction, Ordering::fence());
    }

    /// Has the linker complete the latest instruction.
    fn relocate(&mut self, symbol: Option<(Symbol, AddressPart)>) {
        if let Some(step) = self.current().steps.last_mut() {
            step.symbol = symbol;
        }
    }

    /// Starts a new block of code, and returns its index.
    fn cut(&mut self, falls_through: bool) -> usize {
        let next = self.blocks.len();
        if falls_through {
            self.current().successors.push(next);
        }
        self.blocks.push(CodeBlock::default());
        self.holds_descriptor = false;
        next
    }

    /// Where a block that needs no code of its own sends its lanes.
    fn forwarded(&self, block: Block) -> Option<Destination> {
        let function = self.function;
        match function[function.terminator(block)].op {
            _ if !function.body(block).is_empty() => None,
            Op::Exit => Some(Destination::Exit),
            // A loop of empty blocks has a header, which is kept.
            Op::Jump if function[block].predecessors.len() == 1 || self.is_forward(block) => {
                let is_empty = self.allocation.copies_after(function, block).is_empty()
                    || self.guarded_copies(block).is_some();
                is_empty.then_some(Destination::Block(function[block].successors[0]))
            }
            _ => None,
        }
    }

    fn is_forward(&self, block: Block) -> bool {
        let next = self.function[block].successors[0];
        next != block && !self.function.body(next).is_empty()
    }

    /// The few copies that are all that an edge of a branch does.
    fn guarded_copies(&self, block: Block) -> Option<Vec<CopyStep>> {
        let function = self.function;
        let [from] = function[block].predecessors[..] else { return None };
        let copies = self.allocation.copies_after(function, block);
        let is_candidate =
            function[function.terminator(from)].op == Op::Branch && function.body(block).is_empty();
        let is_cheap = copies.len() <= MAX_GUARDED_COPIES
            && copies.iter().all(|copy| copy.file == RegisterFile::General);
        (is_candidate && is_cheap).then(|| sequentialize(copies))
    }

    fn destination(&self, mut block: Block) -> Destination {
        loop {
            match self.forwarded(block) {
                Some(Destination::Block(next)) => block = next,
                Some(Destination::Exit) => return Destination::Exit,
                None => return Destination::Block(block),
            }
        }
    }

    fn block(&mut self, block: Block, next: Option<Block>) {
        let function = self.function;
        self.starts[block] = self.blocks.len() - 1;
        // Copies take some more room, and steps are too large to move when it runs out.
        self.current().steps.reserve(function[block].insts.len() * 9 / 8);
        self.claims.is_converged = function[block].is_converged;
        for burst in
            function.body(block).chunk_by(|&one, &next| function[one].op == function[next].op)
        {
            match function[burst[0]].op {
                Op::Spill | Op::Reload => self.access_slots(burst),
                _ => burst.iter().for_each(|&inst| self.instruction(block, inst)),
            }
        }
        // A terminator may take several branches, of which not every lane comes to the later ones.
        self.claims = Claims::default();
        if !function.returns(block) {
            self.terminator(block, next);
        }
    }

    /// The place that a debugger shows for an instruction. A breakpoint goes on the first of a line,
    /// so neither a hoisted move nor the upkeep of convergence may claim a line before its time.
    fn stop_of(&self, block: Block, inst: Inst) -> Span {
        let function = self.function;
        match function[inst].opcode() {
            Some(Opcode::BSSY | Opcode::BSYNC | Opcode::BREAK | Opcode::YIELD) => self.span,
            _ => function[inst].span.min(function[function.terminator(block)].span),
        }
    }

    /// Ends the block. `next` is the one that follows it in the layout.
    fn terminator(&mut self, block: Block, next: Option<Block>) {
        let function = self.function;
        let terminator = function.terminator(block);
        self.span = function[terminator].span;
        self.emit_copies(
            sequentialize(self.allocation.copies_after(function, block)),
            Register::PT,
        );
        let destinations: Vec<Destination> =
            function[block].successors.iter().map(|&to| self.destination(to)).collect();
        let next = next.map(Destination::Block);
        let last = match (function[terminator].op, &destinations[..]) {
            (Op::Branch, &[mut first, mut second]) => {
                let mut condition = self.translator(terminator).register(0);
                for (&to, adjust) in
                    function[block].successors.iter().zip([Adjust::empty(), Adjust::NOT])
                {
                    let guard = Register { adjust: condition.adjust ^ adjust, ..condition };
                    if let Some(copies) = self.guarded_copies(to) {
                        self.emit_copies(copies, guard);
                    }
                }
                // Lanes that end take a guarded `EXIT`. A branch to one would make the warp
                // diverge.
                if first != Destination::Exit
                    && (second == Destination::Exit || Some(first) == next)
                {
                    (first, second, condition.adjust) =
                        (second, first, condition.adjust ^ Adjust::NOT);
                }
                self.leave(first, condition);
                second
            }
            (Op::BranchIfDiverged, &[Destination::Block(diverged), together]) => {
                let whole_warp = Register { adjust: Adjust::NOT, ..Register::URZ };
                self.push_with_label(
                    instruction(Opcode::BRA, &[Modifier::DIV], &[], &[whole_warp.into()]),
                    Label::Start(diverged),
                );
                self.cut(true);
                together
            }
            (Op::BranchIfAny, &[Destination::Block(rare), usual]) => {
                let branch = instruction(Opcode::BRA, &[Modifier::U, Modifier::ANY], &[], &[]);
                let guard = self.translator(terminator).register(0);
                self.push_with_label(Instruction { guard, ..branch }, Label::Start(rare));
                self.cut(true);
                usual
            }
            (Op::Switch, _) => return self.switch(terminator, &destinations),
            (_, destinations) => destinations.first().copied().unwrap_or(Destination::Exit),
        };
        if Some(last) == next {
            self.cut(true);
        } else {
            self.leave(last, Register::PT);
        }
    }

    fn leave(&mut self, destination: Destination, guard: Register) {
        let guarded = |opcode| Instruction { guard, ..instruction(opcode, &[], &[], &[]) };
        match destination {
            Destination::Exit => self.push(guarded(Opcode::EXIT), Ordering::fence()),
            Destination::Block(block) => {
                self.push_with_label(guarded(Opcode::BRA), Label::Start(block))
            }
        }
        self.cut(guard != Register::PT);
    }

    fn translator(&self, inst: Inst) -> Translator<'_> {
        Translator { function: self.function, allocation: self.allocation, inst }
    }

    fn instruction(&mut self, block: Block, inst: Inst) {
        let source = &self.function[inst];
        self.span = if self.frame.is_described { self.stop_of(block, inst) } else { source.span };
        let copies = self.allocation.copies_before(self.function, inst);
        if !copies.is_empty() {
            self.emit_copies(sequentialize(copies), Register::PT);
        }
        let machine = match (source.op, self.function.call(inst)) {
            (_, Some(call)) => return self.call(inst, call),
            (Op::Machine(machine), _) if machine.opcode == Opcode::RET => {
                return self.return_to_caller();
            }
            (Op::Machine(machine), _) => machine,
            // A claim takes no code, and a split only its copies.
            _ => return,
        };
        if !self.function.is_kernel() {
            self.provide_descriptor(source);
        }
        let mut translated = self.translator(inst).instruction(machine);
        if machine.opcode == Opcode::MOV && translated.sources[0] == translated.results[0].into() {
            return;
        }
        if let Some(join) = self.translator(inst).label() {
            translated
                .results
                .extend(translated.sources.drain(..).flat_map(|barrier| barrier.registers()));
            self.push_with_label(translated, Label::Resumption(join));
        } else if machine.traits.contains(Traits::COLLECTIVE) {
            self.collective(translated);
        } else if Phase::of(source).is_some() {
            // The code no longer says which registers a fence or a wait is about.
            self.push(translated, Ordering::fence());
        } else {
            let notes = self.notes(inst, machine);
            // Scheduling does not see that a witness is read, so nothing may pass.
            let is_pinned = notes.witness.is_some_and(|witness| !witness.is_null());
            let ordering = if is_pinned { Ordering::fence() } else { Ordering::of(source) };
            let first = self.current().steps.len();
            self.push_warp_wide(translated, ordering);
            self.current().steps[first].claims.uniform_source = self.uniform_source(inst, machine);
            if let Some(step) = self.current().steps.last_mut() {
                step.notes = notes;
            }
            self.relocate(source.operands.iter().find_map(|operand| operand.symbol()));
        }
        if machine.opcode == Opcode::BSYNC {
            self.resumptions[block] = self.cut(true);
        }
    }

    /// A general register of which `inst` may assume that its lanes agree.
    fn uniform_source(&self, inst: Inst, machine: Machine) -> Option<u8> {
        let (function, is_promised) = (self.function, machine.traits.contains(Traits::UNIFORM));
        let is_agreed = |value: Value| {
            function[value].file() == Some(RegisterFile::General)
                && (is_promised || self.claims.is_converged && function[value].is_same_in_warp)
        };
        let position =
            function[inst].operands.iter().position(|it| it.value().is_some_and(is_agreed))?;
        self.allocation.source(function, inst, position).map(|index| index as u8)
    }

    fn notes(&self, inst: Inst, machine: Machine) -> Notes {
        let (source, mut notes) = (&self.function[inst], Notes::default());
        if machine.traits.contains(Traits::ANNOTATED) {
            let position = source.position(Role::Implicit);
            notes.witness =
                Some(position.map_or(Register::RZ, |it| self.translator(inst).register(it)));
        }
        if matches!(machine.opcode, Opcode::LD | Opcode::LDG | Opcode::LDS)
            && source.results.len() > 1
        {
            let uses = self.use_counts.get_or_init(|| self.function.use_counts());
            let words = source.results.iter().rev();
            notes.unused_words = words.fold(0, |bits, &word| bits << 1 | u8::from(uses[word] == 0));
        }
        notes
    }

    fn finish(mut self) -> Code {
        for (block, step, label) in self.references {
            let target = match label {
                Label::Start(start) => self.starts[start],
                Label::Resumption(join) => self.resumptions[join],
            };
            let block = &mut self.blocks[block];
            if let Some(last) = block.steps[step].instruction.sources.last_mut() {
                *last = Operand::Target(target as u32);
            }
            if let Label::Start(_) = label {
                block.successors.push(target);
            }
        }
        Code { blocks: self.blocks }
    }
}
