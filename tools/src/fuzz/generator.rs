//! Makes a program from a seed, and gives the families their operands.
//!
//! Programs work on a pool of registers that all hold something from the start. Some of them are
//! uniform: only uniform steps in uniform control write those, so they can decide whether a whole
//! block reaches a barrier.

use std::{mem, rc::Rc};

use fastrand::Rng;
use warpsmith::{
    Architecture,
    ptx::{
        Version,
        signatures::{Form, Mnemonic},
    },
};

use super::{
    families::{self, Family},
    machine::{Block, Defined, Lanes, TABLE, Undefined, each},
    program::{
        Action, CallKind, Callee, Class, Condition, LoopId, Node, Program, Register, Value, mask,
    },
};

const MAX_DEPTH: usize = 5;
/// Each loop multiplies the time that a program takes.
const MAX_LOOPS: usize = 3;

/// What kind of programs to make.
#[derive(Clone)]
pub struct Recipe {
    pub families: Vec<Family>,
    /// The most steps in a program; each is a few instructions.
    pub steps: usize,
    /// Steps whose text contains one of these are left out.
    pub avoided: Vec<String>,
    /// So are those that need a later architecture than this.
    pub architecture: Architecture,
}

/// Where in a program the next step goes.
#[derive(Clone, Default)]
pub struct Context {
    /// Whether only some threads of the block may get here.
    pub is_divergent: bool,
    /// Whether threads may exit here, or may have done so.
    pub has_exits: bool,
    /// For each thread, a mask of the lanes of its warp that get here with it, if the program
    /// knows them. The mask also names lanes that have exited.
    pub members: Option<Value>,
    pub is_in_callee: bool,
    pub holds_lock: bool,
    pub depth: usize,
    /// How many loops of any kind are around it.
    pub loop_depth: usize,
    /// The loops that a jump can reach, and whether threads may go their own ways in each.
    pub loops: Vec<(LoopId, bool)>,
}

impl Context {
    /// The context of divergent code that no jump leaves, and that `members` run together.
    pub fn among(&self, members: Option<Value>) -> Self {
        Self { is_divergent: true, members, loops: Vec::new(), ..self.clone() }
    }

    /// Whether all threads of the block get here, and none has exited.
    pub fn has_whole_block(&self) -> bool {
        !self.is_divergent && !self.has_exits
    }

    /// Whether another construct may be nested here.
    pub fn may_nest(&self) -> bool {
        self.depth < MAX_DEPTH
    }

    pub fn may_loop(&self) -> bool {
        self.may_nest() && self.loop_depth < MAX_LOOPS
    }
}

/// A register that steps may read.
#[derive(Clone, Copy)]
struct Pooled {
    register: Register,
    is_uniform: bool,
    is_writable: bool,
}

pub struct Generator {
    pub random: Rng,
    pub context: Context,
    /// Whether the step being made reads and writes only uniform registers.
    pub is_uniform_step: bool,
    pub scalars: [u64; 2],
    pub results: usize,
    families: Vec<Family>,
    avoided: Vec<String>,
    architecture: Architecture,
    steps_left: usize,
    registers: usize,
    labels: usize,
    pool: Vec<Pooled>,
    /// What was written last, which later steps like to read, so that patterns form.
    latest: Option<Register>,
    nodes: Vec<Node>,
}

pub fn generate(seed: u64, recipe: &Recipe) -> Program {
    let mut random = Rng::with_seed(seed);
    // A program that leaves out some families goes deeper into the others.
    let mut families = recipe.families.clone();
    families.retain(|_| random.u8(..3) > 0);
    if families.iter().all(|family| family.weight() == 0) {
        families.clone_from(&recipe.families);
    }
    let mut generator = Generator {
        steps_left: random.usize(recipe.steps / 4..=recipe.steps),
        scalars: [0; 2].map(|_| notable(&mut random, Class::B64)),
        random,
        context: Context { members: Some(families::ALL_LANES), ..Context::default() },
        labels: 0,
        is_uniform_step: false,
        results: 0,
        families,
        avoided: recipe.avoided.clone(),
        architecture: recipe.architecture,
        registers: 0,
        pool: Vec::new(),
        latest: None,
        nodes: Vec::new(),
    };
    let table = (0..TABLE / 8).flat_map(|_| generator.table_entry().to_le_bytes()).collect();
    generator.fill_pool();
    generator.body();
    let Generator { nodes: body, registers, results, scalars, .. } = generator;
    Program { body, registers, results, table, scalars }
}

/// A constant of `class` that is more often an edge case than chance would have it.
fn notable(random: &mut Rng, class: Class) -> u64 {
    let float = |value: f64| {
        if class == Class::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
    };
    let power = 1u64 << random.u32(..class.bits());
    let sign = 1u64 << (class.bits() - 1);
    let bits = match (class.is_float(), random.u8(..10)) {
        (true, 0) => float([0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NAN][random.usize(..6)]),
        (true, 1..4) => float(f64::from(random.i32(-40..40)) / 4.0),
        (true, 4..8) => float((random.f64() - 0.5) * 2f64.powi(random.i32(-8..34))),
        (true, 8) => power,
        (false, 0..3) => random.i64(-3..=17) as u64,
        (false, 3) => power,
        (false, 4) => power - 1,
        (false, 5) => [sign, sign - 1, power.wrapping_neg()][random.usize(..3)],
        _ => random.u64(..),
    };
    bits & mask(class.bits())
}

impl Generator {
    fn table_entry(&mut self) -> u64 {
        let class = self.pick(&Class::ALL[1..]);
        notable(&mut self.random, class) | self.random.u64(..) & !mask(class.bits())
    }

    fn fill_pool(&mut self) {
        let has_pressure = self.uses(Family::Pressure);
        for class in [Class::B32, Class::B64, Class::B16, Class::F32, Class::F64, Class::Predicate]
        {
            if (class == Class::F32 && !self.uses(Family::Floats))
                || (class == Class::F64 && !self.uses(Family::Doubles))
            {
                continue;
            }
            let most = if has_pressure { 28 } else { 4 };
            for number in 0..self.random.usize(2..=most) + 2 {
                self.is_uniform_step = number < 2;
                let register = self.temporary(class);
                families::initialize(self, register);
                self.pool.push(Pooled {
                    register,
                    is_uniform: self.is_uniform_step,
                    is_writable: true,
                });
            }
        }
        self.is_uniform_step = false;
        families::initialize_memory(self);
    }

    fn body(&mut self) {
        let exits_from = self.random.usize(..=self.steps_left);
        while self.steps_left > 0 {
            self.context.has_exits = self.uses(Family::Exits) && self.steps_left <= exits_from;
            self.step();
        }
        for Pooled { register, .. } in self.pool.clone() {
            if self.random.u8(..5) > 0 {
                families::observe(self, register);
            }
        }
    }

    fn step(&mut self) {
        self.steps_left = self.steps_left.saturating_sub(1);
        let mut ticket =
            self.random.u32(..self.families.iter().map(|it| it.weight()).sum::<u32>().max(1));
        let is_drawn = |family: &Family| {
            ticket.checked_sub(family.weight()).map(|left| ticket = left).is_none()
        };
        let Some(family) = self.families.iter().copied().find(is_drawn) else { return };
        self.is_uniform_step = family.may_be_uniform()
            && !self.context.is_divergent
            && self.uses(Family::Uniform)
            && self.one_in(3);
        let (nodes, pool) = (self.nodes.len(), self.pool.len());
        family.generate(self);
        let mut step = self.nodes.split_off(nodes);
        if step.iter_mut().any(|node| node.has_text(&|text| self.avoids(text))) {
            self.pool.truncate(pool);
        } else {
            self.nodes.append(&mut step);
        }
        self.is_uniform_step = false;
        // Without this, most values would be overwritten before anything depended on them.
        if let Some(register) = self.latest.filter(|_| self.random.u8(..4) == 0) {
            families::observe(self, register);
        }
    }

    fn avoids(&self, text: &str) -> bool {
        let is_too_new = |form: &Form| {
            form.requirements.iter().any(|it| it.check(Version::NEWEST, self.architecture).is_err())
        };
        let mut mnemonics =
            text.split_whitespace().filter_map(|word| word.parse::<Mnemonic>().ok()?.forms().ok());
        self.avoided.iter().any(|it| text.contains(it))
            || self.architecture != Architecture::SM_90
                && mnemonics.any(|forms| forms.iter().all(is_too_new))
    }

    /// Some steps for the inside of a branch or a loop, after those that `start` makes.
    pub fn nested(&mut self, context: Context, start: impl FnOnce(&mut Self)) -> Vec<Node> {
        self.within(context, |generator| {
            start(generator);
            generator.steps(generator.steps_left.max(1));
        })
    }

    /// What `make` adds in another context, one level down.
    pub fn within(&mut self, context: Context, make: impl FnOnce(&mut Self)) -> Vec<Node> {
        let context = Context { depth: context.depth + 1, ..context };
        let outer =
            (mem::replace(&mut self.context, context), mem::take(&mut self.nodes), self.pool.len());
        let is_uniform_step = mem::take(&mut self.is_uniform_step);
        make(self);
        (self.context, self.is_uniform_step) = (outer.0, is_uniform_step);
        self.pool.truncate(outer.2);
        self.latest = None;
        mem::replace(&mut self.nodes, outer.1)
    }

    fn steps(&mut self, most: usize) {
        for _ in 0..self.random.usize(1..7).min(most) {
            self.step();
        }
    }

    /// Adds a few steps of any family, or none.
    pub fn filler(&mut self) {
        let most = self.pick(&[0, 0, 1, 2, 4]).min(self.steps_left);
        self.steps(most);
    }

    /// What `make` adds, taken back out of the program.
    pub fn capture(&mut self, make: impl FnOnce(&mut Self)) -> Vec<Node> {
        let start = self.nodes.len();
        make(self);
        self.nodes.split_off(start)
    }

    /// Adds what `make` does as a [`Node::Protocol`].
    pub fn protocol(&mut self, make: impl FnOnce(&mut Self)) {
        let parts = self.capture(make);
        self.push(Node::Protocol(parts));
    }

    /// A function for the steps that are made next.
    pub fn callee(&mut self) -> Callee {
        use CallKind::*;
        // The driver gives a recursive kernel a stack of fixed size, which large frames would fill.
        let may_recurse = !self.uses(Family::Pressure) && !self.context.is_in_callee;
        let kind = match self.pick(&[Direct, Direct, Indirect, Indirect, Large, Recursive]) {
            Recursive if !may_recurse => Large,
            kind => kind,
        };
        Callee { first_register: self.registers, kind }
    }

    /// Adds what `make` does, at times in a function of its own if the program has callees.
    pub fn perhaps_in_callee(&mut self, make: impl FnOnce(&mut Self)) {
        if self.uses(Family::Callees) && self.one_in(3) {
            let (callee, context) = (self.callee(), self.context.clone());
            let body = self.within(Context { is_in_callee: true, ..context }, make);
            self.push(Node::Call(callee, body));
        } else {
            make(self);
        }
    }

    pub fn label(&mut self, name: &str) -> String {
        self.labels += 1;
        format!("{name}_{}", self.labels)
    }

    /// Whether the architecture has the instruction `mnemonic`.
    pub fn supports(&self, mnemonic: &str) -> bool {
        !self.avoids(mnemonic)
    }

    pub fn uses(&self, family: Family) -> bool {
        self.families.contains(&family)
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// A new register outside the pool.
    pub fn temporary(&mut self, class: Class) -> Register {
        self.registers += 1;
        Register { class, index: self.registers - 1 }
    }

    /// Lets the steps up to the end of the current list read `register`.
    pub fn share(&mut self, register: Register, is_uniform: bool) {
        self.pool.push(Pooled { register, is_uniform, is_writable: false });
        self.latest = Some(register);
    }

    fn pooled(&mut self, is_suitable: impl Fn(&Pooled) -> bool) -> Register {
        let choices: Vec<_> =
            self.pool.iter().filter(|it| is_suitable(it)).map(|it| it.register).collect();
        self.pick(&choices)
    }

    /// A register to read.
    pub fn register(&mut self, class: Class) -> Register {
        let must_be_uniform = self.is_uniform_step;
        let is_suitable =
            |it: &Pooled| it.register.class == class && (it.is_uniform || !must_be_uniform);
        let latest =
            self.pool.iter().find(|it| Some(it.register) == self.latest && is_suitable(it));
        match latest {
            Some(latest) if self.random.u8(..5) < 2 => latest.register,
            _ => self.pooled(is_suitable),
        }
    }

    /// A register to write.
    pub fn destination(&mut self, class: Class) -> Register {
        let is_uniform = self.is_uniform_step;
        let register = self.pooled(|it| {
            it.register.class == class && it.is_writable && it.is_uniform == is_uniform
        });
        self.latest = Some(register);
        register
    }

    pub fn constant(&mut self, class: Class) -> Value {
        Value::Constant(class, notable(&mut self.random, class))
    }

    /// A register or a constant.
    pub fn value(&mut self, class: Class) -> Value {
        if class != Class::Predicate && self.one_in(5) {
            self.constant(class)
        } else {
            self.register(class).into()
        }
    }

    pub fn values<const N: usize>(&mut self, class: Class) -> [Value; N] {
        std::array::from_fn(|_| self.value(class))
    }

    /// A word that has no bits outside `bits`.
    pub fn masked(&mut self, bits: u64) -> Value {
        if self.one_in(2) {
            return Value::word(self.random.u64(..) & bits);
        }
        let source = self.register(Class::B32).into();
        self.derive("and.b32", Class::B32, [source, Value::word(bits)], |[a, b]| a & b)
    }

    pub fn condition(&mut self) -> Condition {
        Condition { register: self.register(Class::Predicate), is_negated: self.one_in(3) }
    }

    /// A guard, for some of the instructions of programs that have guards.
    pub fn guard(&mut self) -> Option<Condition> {
        (self.uses(Family::Guards) && self.one_in(4)).then(|| self.condition())
    }

    pub fn push(&mut self, node: Node) {
        self.nodes.push(node);
    }

    /// Adds lines that change nothing that the machine knows of.
    pub fn lines(&mut self, text: impl Into<String>) {
        self.collective(None, text.into(), |_, _| Ok(()));
    }

    /// Adds lines that do something to all of their threads at once. `guard` is for the last line.
    pub fn collective(
        &mut self,
        guard: Option<Condition>,
        text: String,
        effect: impl Fn(&mut Block, Lanes) -> Defined + 'static,
    ) {
        let last_line = text.rfind('\n').map_or(0, |newline| newline + 1);
        self.push(Node::Action(match guard {
            None => Action { text: text.into(), effect: Rc::new(effect) },
            Some(guard) => Action {
                text: format!("{}{guard} {}", &text[..last_line], &text[last_line..]).into(),
                effect: Rc::new(move |block, lanes| effect(block, block.select(guard, lanes)?)),
            },
        }));
    }

    /// Adds lines that each thread runs by itself.
    pub fn action(
        &mut self,
        guard: Option<Condition>,
        text: String,
        effect: impl Fn(&mut Block, usize) -> Defined + 'static,
    ) {
        self.collective(guard, text, move |block, lanes| {
            each(lanes).try_for_each(|thread| effect(block, thread))
        });
    }

    /// Makes the last `count` actions one, which shrinking cannot take apart.
    pub fn fuse(&mut self, count: usize) {
        let parts = self.nodes.drain(self.nodes.len() - count..).map(|node| match node {
            Node::Action(action) => (action.text, action.effect),
            _ => unreachable!("only actions are fused"),
        });
        let (texts, effects): (Vec<_>, Vec<_>) = parts.unzip();
        self.collective(None, texts.join("\n"), move |block, lanes| {
            effects.iter().try_for_each(|effect| effect(block, lanes))
        });
    }

    /// Adds `mnemonic target, sources`, whose `meaning` is `None` where PTX leaves it undefined.
    pub fn instruction<const N: usize, R: Into<Option<u64>>>(
        &mut self,
        guard: Option<Condition>,
        mnemonic: impl AsRef<str>,
        target: Register,
        sources: [Value; N],
        meaning: impl Fn([u64; N]) -> R + 'static,
    ) {
        let operands: String = sources.iter().map(|source| format!(", {source}")).collect();
        self.action(
            guard,
            format!("{} {target}{operands};", mnemonic.as_ref()),
            move |block, thread| {
                let mut inputs = [0; N];
                for (input, source) in inputs.iter_mut().zip(sources) {
                    *input = block.read(source, thread)?;
                }
                block.write(target, thread, meaning(inputs).into().ok_or(Undefined)?);
                Ok(())
            },
        );
    }

    /// Adds an instruction that writes to the pool, perhaps under a guard.
    pub fn compute<const N: usize, R: Into<Option<u64>>>(
        &mut self,
        mnemonic: impl AsRef<str>,
        class: Class,
        sources: [Value; N],
        meaning: impl Fn([u64; N]) -> R + 'static,
    ) {
        let (guard, target) = (self.guard(), self.destination(class));
        self.instruction(guard, mnemonic, target, sources, meaning);
    }

    /// Adds an instruction that writes to a new register, and returns that.
    pub fn derive<const N: usize>(
        &mut self,
        mnemonic: impl AsRef<str>,
        class: Class,
        sources: [Value; N],
        meaning: impl Fn([u64; N]) -> u64 + 'static,
    ) -> Value {
        let target = self.temporary(class);
        self.instruction(None, mnemonic, target, sources, meaning);
        target.into()
    }
}
