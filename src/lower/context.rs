//! The state of one kernel's lowering, and its walk over the statements.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::{Lowered, ModuleLayout, carry::Carries, storage::Placement};
use crate::{
    Diagnostic, Span,
    ir::{
        self, Block, Build, Op, Operand, Operands, Results, Type, cfg,
        ssa::{Variable, Variables},
    },
    ptx::{self, FunctionId, LabelId, Modifier, Pragma, RegisterId, Statement, VariableId},
    target::Target,
};

/// The most instructions that a kernel may have once its calls are inlined.
const MAX_INSTRUCTIONS: usize = 8_000_000;
/// The most refusals that are reported for one kernel.
const MAX_ERRORS: usize = 100;

/// Why an instruction was not lowered.
pub enum Refusal {
    /// Nothing is known to be wrong with it, but there is no code for it.
    Unsupported,
    Because(String),
}

pub type Outcome<T = ()> = Result<T, Refusal>;

/// A function that is being lowered: the kernel, or a callee at one of its calls.
pub struct Frame<'m> {
    pub id: FunctionId,
    pub body: &'m ptx::Body<'m>,
    next_statement: usize,
    /// A 128-bit register has two variables, and this is the first.
    pub registers: SecondaryMap<RegisterId, Option<Variable>>,
    pub labels: SecondaryMap<LabelId, Option<Block>>,
    /// The words of the `.param` variables, by their numbers.
    pub parameter_words: FxHashMap<(VariableId, u64), Variable>,
    /// The call that it returns to, and the block that follows that.
    pub caller: Option<(&'m ptx::Instruction, Block)>,
    /// Where the caller goes on, if its call was guarded.
    pub skipped_to: Option<Block>,
}

impl<'m> Frame<'m> {
    pub fn new(id: FunctionId, body: &'m ptx::Body<'m>) -> Self {
        Self {
            id,
            body,
            next_statement: 0,
            registers: SecondaryMap::new(),
            labels: SecondaryMap::new(),
            parameter_words: FxHashMap::default(),
            caller: None,
            skipped_to: None,
        }
    }
}

pub struct Lowering<'m> {
    pub module: &'m ptx::Module<'m>,
    pub layout: &'m ModuleLayout,
    pub target: &'m Target,
    pub kernel: &'m ptx::Function<'m>,
    pub function: ir::Function,
    pub variables: Variables,
    pub placement: Placement,
    pub carries: Carries,
    pub warnings: Vec<Diagnostic>,
    pub frame: Frame<'m>,
    pub callers: Vec<Frame<'m>>,
    pub block: Block,
    pub span: Span,
    /// The current instruction's guard. Effects carry it, and writes to registers select by it.
    pub guard: Option<Operand>,
    /// The block after the current instruction, once its guard has become a branch.
    pub skipped_to: Option<Block>,
    /// The current instruction's modifiers that nothing has taken yet.
    modifiers: Vec<Modifier>,
    next_rank: u32,
}

impl<'m> Lowering<'m> {
    pub fn new(
        module: &'m ptx::Module<'m>,
        layout: &'m ModuleLayout,
        target: &'m Target,
        id: FunctionId,
    ) -> Self {
        let kernel = &module.functions[id];
        let body = kernel.body.as_ref().expect("only defined kernels are lowered");
        let mut function = ir::Function::default();
        function.insts.reserve(4 * body.statements.len());
        // The entry block holds only what is computed once for the whole kernel.
        let [entry, block] = [0, 1].map(|rank| function.add_block(rank));
        function.order.push(entry);
        function.add_jump(entry, block, kernel.span);
        Self {
            module,
            layout,
            target,
            kernel,
            function,
            variables: Variables::default(),
            placement: Placement::new(module, kernel, target),
            carries: Carries::default(),
            warnings: Vec::new(),
            frame: Frame::new(id, body),
            callers: Vec::new(),
            block,
            span: kernel.span,
            guard: None,
            skipped_to: None,
            modifiers: Vec::new(),
            next_rank: 2,
        }
    }

    pub fn run(mut self) -> Result<Lowered, Vec<Diagnostic>> {
        let mut errors = Vec::new();
        while errors.len() < MAX_ERRORS {
            let statement = self.frame.body.statements.get(self.frame.next_statement);
            self.frame.next_statement += 1;
            match statement {
                Some(Statement::Instruction(instruction)) => {
                    errors.extend(self.instruction(instruction).err());
                }
                Some(&Statement::Label(label)) => {
                    let block = self.label(label);
                    self.jump(block);
                    self.start(block);
                }
                Some(Statement::Pragma(Pragma::NoUnroll)) => {
                    self.function[self.block].keeps_rolled = true;
                }
                Some(Statement::Pragma(_)) => {}
                None if self.frame.caller.is_some() => self.finish_call(),
                None => break,
            }
            if self.function.insts.len() > MAX_INSTRUCTIONS {
                let message =
                    format!("Kernel has over {MAX_INSTRUCTIONS} instructions when inlined");
                return Err(vec![Diagnostic::error(self.span, message)]);
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        self.terminate(Op::Exit, &[], &[]);
        cfg::reorder(&mut self.function);
        self.variables.finish(&mut self.function);
        let storage =
            self.placement.finish(&mut self.function, self.module, self.kernel, self.target)?;
        Ok(Lowered { function: self.function, storage, warnings: self.warnings })
    }

    fn instruction(&mut self, instruction: &'m ptx::Instruction) -> Result<(), Diagnostic> {
        self.span = instruction.span;
        self.modifiers.clear();
        self.modifiers.extend(&instruction.modifiers);
        self.guard =
            instruction.guard.map(|guard| self.register(guard.register).inverted_if(guard.negated));
        let outcome = self.dispatch(instruction);
        self.guard = None;
        self.rejoin();
        let message = match (outcome, self.modifiers.first()) {
            (Ok(()), None) => return Ok(()),
            (Ok(()), Some(left)) => {
                format!("Modifier '.{left}' of '{instruction}' is not supported")
            }
            (Err(Refusal::Unsupported), _) => {
                format!("Instruction '{instruction}' is not supported")
            }
            (Err(Refusal::Because(message)), _) => message,
        };
        Err(Diagnostic::error(instruction.span, message))
    }

    /// Whether the instruction has `modifier`. One that nothing takes is an error.
    pub fn take(&mut self, modifier: Modifier) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    /// Takes the first written modifier that is among `choices`.
    pub fn take_any(&mut self, choices: &[Modifier]) -> Option<Modifier> {
        let index = self.modifiers.iter().position(|modifier| choices.contains(modifier))?;
        Some(self.modifiers.remove(index))
    }

    /// Takes the first written modifier that `table` has, and returns what it means there.
    pub fn choose<T: Copy>(&mut self, table: &[(Modifier, T)]) -> Option<T> {
        let entry = |modifier: &Modifier| table.iter().find(|entry| entry.0 == *modifier);
        let &(modifier, meaning) = self.modifiers.iter().find_map(entry)?;
        self.take(modifier);
        Some(meaning)
    }

    /// A block that gets its place in the layout when it is started.
    pub fn new_block(&mut self) -> Block {
        self.function.add_block(u32::MAX)
    }

    /// Goes on in `block`. The current one must have been terminated.
    pub fn start(&mut self, block: Block) {
        self.block = block;
        self.function[block].rank = self.next_rank;
        self.next_rank += 1;
    }

    /// Goes on in a block that rarely runs, and so is placed after all the others.
    pub fn start_cold(&mut self, block: Block) {
        self.block = block;
        self.function[block].is_cold = true;
    }

    pub fn terminate(&mut self, op: Op, operands: &[Operand], successors: &[Block]) {
        let inst = self.function.create(op, &[], Operands::from_slice(operands), self.span);
        self.function[self.block].insts.push(inst);
        successors.iter().for_each(|&next| self.function.add_edge(self.block, next));
    }

    pub fn jump(&mut self, target: Block) {
        self.terminate(Op::Jump, &[], &[target]);
    }

    pub fn fork(&mut self, predicate: Operand, if_true: Block, if_false: Block) {
        self.terminate(Op::Branch, &[predicate], &[if_true, if_false]);
    }

    /// Turns the guard into a branch around the rest of the instruction.
    pub fn unguard(&mut self) {
        if let Some(guard) = self.guard.take() {
            let (inside, after) = (self.new_block(), self.new_block());
            self.fork(guard, inside, after);
            self.start(inside);
            self.skipped_to = Some(after);
        }
    }

    /// Ends the branch that [`Self::unguard`] began, if it did.
    pub fn rejoin(&mut self) {
        if let Some(after) = self.skipped_to.take() {
            self.jump(after);
            self.start(after);
        }
    }

    /// Computes a value at the kernel's entry, where the whole warp is together.
    pub fn at_entry(&mut self, build: impl FnOnce(&mut ir::Builder) -> Operand) -> Operand {
        let mut builder = ir::Builder::new(&mut self.function);
        builder.span = self.span;
        let jump =
            builder.function[builder.block].insts.pop().expect("the entry block is terminated");
        let value = build(&mut builder);
        builder.keep(jump);
        value
    }
}

impl Build for Lowering<'_> {
    fn emit(&mut self, op: Op, types: &[Type], operands: &[Operand]) -> Results {
        let inst = self.function.create(op, types, Operands::from_slice(operands), self.span);
        if let Some(guard) = self.guard {
            let facts = self.function[inst].facts();
            if facts.is_convergent {
                self.unguard();
            } else if !facts.is_pure() {
                self.function[inst].set_guard(guard);
            }
        }
        self.function[self.block].insts.push(inst);
        self.function[inst].results.iter().map(|&result| self.function.operand(result)).collect()
    }
}
