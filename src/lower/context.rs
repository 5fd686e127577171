//! The state of one function's lowering, and its walk over the statements.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::{
    carry::Carries,
    storage::Placement,
    units::{Surroundings, Units},
};
use crate::{
    Diagnostic, Span,
    ir::{
        self, Block, Build, CallTarget, Callee, Convention, Op, Operand, Operands, Results, Type,
        cfg,
        ssa::{Variable, Variables},
    },
    ptx::{self, FunctionId, LabelId, Modifier, RegisterId, Statement, VariableId},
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

/// How a function's results get to its caller.
pub enum Return<'m> {
    /// In registers, and through the caller's buffer if there are too many.
    Real { buffer: Operand },
    Inlined {
        results: &'m [ptx::Operand],
        /// Where the caller goes on, if its call was guarded.
        skipped_to: Option<Block>,
        stack_top: Operand,
    },
}

/// A function that is being lowered: the unit itself, or a callee that is inlined in it.
pub struct Frame<'m> {
    pub id: FunctionId,
    pub body: &'m ptx::Body<'m>,
    next_statement: usize,
    /// A 128-bit register has two variables, and this is the first.
    pub registers: SecondaryMap<RegisterId, Option<Variable>>,
    pub labels: SecondaryMap<LabelId, Option<Block>>,
    /// The words of the `.param` variables, by their numbers.
    pub parameter_words: FxHashMap<(VariableId, u64), Variable>,
    /// The block that `ret` goes to, and what happens there. A kernel has none.
    pub returns: Option<(Block, Return<'m>)>,
}

impl<'m> Frame<'m> {
    /// The statements up to the current one, latest first.
    pub fn past(&self) -> impl Iterator<Item = &'m Statement> {
        self.body.statements[..self.next_statement].iter().rev()
    }

    pub fn new(id: FunctionId, body: &'m ptx::Body<'m>) -> Self {
        Self {
            id,
            body,
            next_statement: 0,
            registers: SecondaryMap::new(),
            labels: SecondaryMap::new(),
            parameter_words: FxHashMap::default(),
            returns: None,
        }
    }
}

pub struct Lowering<'m> {
    pub surroundings: Surroundings<'m>,
    pub units: Units,
    pub function: ir::Function,
    pub callees: FxHashMap<CallTarget, Callee>,
    /// Where `alloca` has got to, in a function that uses it.
    pub stack_top: Option<Variable>,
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
    /// The `used_bytes_mask` that stands before the current instruction.
    pub used_bytes: Option<u32>,
    /// The current instruction's modifiers that nothing has taken yet.
    modifiers: Vec<Modifier>,
    next_rank: u32,
}

impl<'m> Lowering<'m> {
    pub fn new(
        surroundings: Surroundings<'m>,
        id: FunctionId,
        convention: Convention,
        placement: Placement,
        units: Units,
    ) -> Self {
        let source = &surroundings.module.functions[id];
        let body = source.body.as_ref().expect("only defined functions are lowered");
        let mut function = ir::Function::default();
        function.calls.convention = convention;
        function.insts.reserve(4 * body.statements.len());
        // The entry block holds only what is computed once for the whole function.
        let [entry, block] = [0, 1].map(|rank| function.add_block(rank));
        function.order.push(entry);
        function.add_jump(entry, block, source.span);
        Self {
            surroundings,
            units,
            function,
            callees: FxHashMap::default(),
            stack_top: None,
            variables: Variables::default(),
            placement,
            carries: Carries::default(),
            warnings: Vec::new(),
            frame: Frame::new(id, body),
            callers: Vec::new(),
            block,
            span: source.span,
            guard: None,
            skipped_to: None,
            used_bytes: None,
            modifiers: Vec::new(),
            next_rank: 2,
        }
    }

    pub fn run(&mut self) -> Result<(), Vec<Diagnostic>> {
        let mut errors = Vec::new();
        if !self.function.is_kernel() {
            self.enter_function().map_err(|refusal| self.refuse_function(refusal))?;
        }
        self.open_stack();
        while errors.len() < MAX_ERRORS {
            let statement = self.frame.body.statements.get(self.frame.next_statement);
            self.frame.next_statement += 1;
            match statement {
                Some(Statement::Instruction(instruction)) => {
                    if let Err(error) = self.instruction(instruction) {
                        errors.push(error);
                    }
                }
                Some(&Statement::Label(label)) => {
                    let block = self.label(label);
                    self.jump(block);
                    self.start(block);
                }
                Some(&Statement::Pragma(pragma)) => self.pragma(pragma),
                None => {
                    let is_inlined = !self.callers.is_empty();
                    self.finish_function().map_err(|refusal| self.refuse_function(refusal))?;
                    if !is_inlined {
                        break;
                    }
                }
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
        std::mem::take(&mut self.variables).finish(&mut self.function);
        Ok(())
    }

    fn refuse_function(&self, refusal: Refusal) -> Vec<Diagnostic> {
        let message = match refusal {
            Refusal::Because(message) => message,
            Refusal::Unsupported => "The parameters of this function are not supported".into(),
        };
        vec![Diagnostic::error(self.span, message)]
    }

    fn instruction(&mut self, instruction: &'m ptx::Instruction) -> Result<(), Diagnostic> {
        self.span = instruction.span;
        self.modifiers.clear();
        self.modifiers.extend(&instruction.modifiers);
        self.guard =
            instruction.guard.map(|guard| self.register(guard.register).inverted_if(guard.negated));
        let outcome = self.dispatch(instruction);
        (self.guard, self.used_bytes) = (None, None);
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

    /// Whether `block` has been started, so that a jump to it goes backwards.
    pub fn has_started(&self, block: Block) -> bool {
        self.function[block].rank != u32::MAX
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

    /// Has the lanes with `condition` do something `instead` of the rest of an unguarded instruction.
    pub fn divert(
        &mut self,
        condition: Operand,
        instead: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let (diverted, rest) = (self.new_block(), self.new_block());
        let after = self.skipped_to.take().unwrap_or_else(|| self.new_block());
        self.fork(condition, diverted, rest);
        self.start_cold(diverted);
        instead(self)?;
        self.jump(after);
        self.start(rest);
        self.skipped_to = Some(after);
        Ok(())
    }

    /// Ends the branch that [`Self::unguard`] began, if it did.
    pub fn rejoin(&mut self) {
        if let Some(after) = self.skipped_to.take() {
            self.jump(after);
            self.start(after);
        }
    }

    /// Computes a value at the function's entry. In a kernel, the warp is converged there.
    pub fn at_entry(&mut self, build: impl FnOnce(&mut ir::Builder) -> Operand) -> Operand {
        let mut builder = ir::Builder::new(&mut self.function);
        // A breakpoint on the line must not stop at the entry.
        let (function, settings) =
            (&self.surroundings.module.functions[self.frame.id], self.surroundings.settings);
        builder.span = if settings.describes_frames { function.span } else { self.span };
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
