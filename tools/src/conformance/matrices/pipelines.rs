//! Random pipelines of warpgroup products, with their right results.
//!
//! Fences and waits are strewn at random, so that many are missing. warpsmith adds those, and each
//! product then has its effect in program order. All the elements of a factor are the same, so
//! that a product adds one number to every word of its accumulator.

use std::fmt::Write;

use fastrand::Rng;
use warpsmith_runner::{Buffer, ElementType, Launch};

const THREADS: u32 = 128;
const DEPTH: u32 = 32;
const FRAGMENTS: usize = 3;
const MAX_NESTING: u32 = 2;

/// A condition, which all threads agree on. The assembler can know that only of the first kind.
#[derive(Clone, Copy)]
enum Condition {
    Parameter,
    Loaded,
}

enum Statement {
    Fence,
    Commit,
    Wait(u8),
    /// `A` is a fragment, or else the first tile. `B` is the tile that the clock picks.
    Product {
        sum: usize,
        fragment: Option<usize>,
        clears_unless: Option<Condition>,
    },
    /// Advances the clock, and fills a fragment with its low bits.
    Tick(usize),
    /// Changes every so many words of an accumulator.
    Scale {
        sum: usize,
        step: usize,
    },
    Clear(usize),
    Copy {
        from: usize,
        to: usize,
    },
    If(Condition, Vec<Statement>),
    Repeat(u32, Vec<Statement>),
}

pub struct Pipeline {
    /// The words of each accumulator.
    widths: Vec<usize>,
    statements: Vec<Statement>,
}

/// The state of one thread.
struct Thread {
    clock: u32,
    fragments: [u32; FRAGMENTS],
    sums: Vec<Vec<u32>>,
}

impl Pipeline {
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let widths =
            (0..random.usize(1..=3)).map(|_| [4, 8, 12, 32, 32, 64, 64, 128][random.usize(..8)]);
        let mut pipeline = Self { widths: widths.collect(), statements: Vec::new() };
        pipeline.statements = pipeline.sequence(random, 0);
        pipeline
    }

    fn sequence(&self, random: &mut Rng, nesting: u32) -> Vec<Statement> {
        use Statement::*;
        let mut statements = Vec::new();
        for _ in 0..random.usize(2..7) {
            let [sum, to] = [(); 2].map(|()| random.usize(..self.widths.len()));
            let condition = [Condition::Parameter, Condition::Loaded][random.usize(..2)];
            let statement = match random.u8(..if nesting < MAX_NESTING { 14 } else { 11 }) {
                0..4 => {
                    statements.extend((random.u8(..5) > 0).then_some(Fence));
                    for sum in [sum, sum, to].into_iter().take(random.usize(1..=3)) {
                        let fragment = random.bool().then(|| random.usize(..FRAGMENTS));
                        let clears_unless = (random.u8(..6) == 0).then_some(condition);
                        statements.push(Product { sum, fragment, clears_unless });
                    }
                    if random.u8(..6) > 0 { Commit } else { continue }
                }
                4..6 => Wait(random.u8(..3)),
                6..8 => Tick(random.usize(..FRAGMENTS)),
                8 => Scale { sum, step: [1, 5][random.usize(..2)] },
                9 => Clear(sum),
                10 => Copy { from: sum, to },
                11 => If(condition, self.sequence(random, nesting + 1)),
                _ => Repeat(random.u32(1..4), self.sequence(random, nesting + 1)),
            };
            statements.push(statement);
        }
        statements
    }

    /// The number and the word of each accumulator register.
    fn words(&self) -> impl Iterator<Item = (usize, usize)> {
        self.widths
            .iter()
            .enumerate()
            .flat_map(|(sum, &width)| (0..width).map(move |word| (sum, word)))
    }

    pub fn module(&self) -> String {
        let mut body = String::new();
        for ((sum, word), number) in self.words().zip(0..) {
            _ = writeln!(body, "mad.lo.u32 %s{sum}_{word}, thread, 7, {number};");
        }
        self.write(&self.statements, 0, &mut body);
        for ((sum, word), number) in self.words().zip(0..) {
            _ = writeln!(body, "st.global.u32 [out+{}], %s{sum}_{word};", 4 * THREADS * number);
        }
        // With no distance between its core matrices, a tile takes 128 bytes.
        format!(
            ".version 8.7
.target sm_90a
.address_size 64
.visible .entry pipeline(.param .u64 zeros, .param .u64 output, .param .u32 zero) .reqntid {THREADS} {{
.shared .align 128 .b8 tiles[512];
.reg .b32 %s0_<128>, %s1_<128>, %s2_<128>, %a<{}>, %trips<{MAX_NESTING}>, thread, clock, hidden, t, u;
.reg .b64 in, out, first, tile;
.reg .pred p;
ld.param.u64 in, [zeros]; ld.param.u64 out, [output]; ld.param.u32 clock, [zero];
mov.u32 thread, %tid.x; mad.wide.u32 in, thread, 4, in; mad.wide.u32 out, thread, 4, out;
ld.global.u32 hidden, [in];
{}mov.u32 u, tiles; bfe.u32 t, u, 4, 14; cvt.u64.u32 first, t; mad.lo.u32 u, thread, 4, u;
shr.u32 t, thread, 5; mad.lo.u32 t, t, 0x01010101, 0x01010101; st.shared.u32 [u], t;
fence.proxy.async; bar.sync 0;
{body}ret;
}}
",
            4 * FRAGMENTS,
            String::from_iter((0..4 * FRAGMENTS).map(|word| format!("mov.b32 %a{word}, hidden;\n"))),
        )
    }

    fn write(&self, statements: &[Statement], nesting: u32, text: &mut String) {
        let list = |prefix: &str, words: std::ops::Range<usize>| {
            format!("{{{}}}", Vec::from_iter(words.map(|word| format!("{prefix}{word}"))).join(","))
        };
        let test = |condition| {
            let other = if matches!(condition, Condition::Loaded) { "hidden" } else { "0" };
            format!("and.b32 t, clock, 2; setp.eq.u32 p, t, {other};\n")
        };
        let each = |words: std::ops::Range<usize>, step, line: &dyn Fn(usize) -> String| {
            String::from_iter(words.step_by(step).map(|word| line(word) + ";\n"))
        };
        for statement in statements {
            let label = text.len();
            let lines = match *statement {
                Statement::Fence => "wgmma.fence.sync.aligned;\n".into(),
                Statement::Commit => "wgmma.commit_group.sync.aligned;\n".into(),
                Statement::Wait(pending) => format!("wgmma.wait_group.sync.aligned {pending};\n"),
                Statement::Product { sum, fragment, clears_unless } => format!(
                    "{}and.b32 t, clock, 3; mad.wide.u32 tile, t, 8, first;
wgmma.mma_async.sync.aligned.m64n{}k{DEPTH}.s32.s8.s8 {}, {}, tile, {};\n",
                    clears_unless.map(test).unwrap_or_default(),
                    2 * self.widths[sum],
                    list(&format!("%s{sum}_"), 0..self.widths[sum]),
                    fragment.map_or("first".into(), |at| list("%a", 4 * at..4 * at + 4)),
                    clears_unless.map_or("1", |_| "p"),
                ),
                Statement::Tick(at) => {
                    let fill = |word| format!("mad.lo.u32 %a{word}, t, 0x01010101, hidden");
                    format!(
                        "add.u32 clock, clock, 1; and.b32 t, clock, 7;\n{}",
                        each(4 * at..4 * at + 4, 1, &fill)
                    )
                }
                Statement::Scale { sum, step } => each(0..self.widths[sum], step, &|word| {
                    format!("mad.lo.u32 %s{sum}_{word}, %s{sum}_{word}, 3, clock")
                }),
                Statement::Clear(sum) => {
                    each(0..self.widths[sum], 1, &|word| format!("mov.b32 %s{sum}_{word}, 0"))
                }
                Statement::Copy { from, to } => {
                    each(0..self.widths[from].min(self.widths[to]), 1, &|word| {
                        format!("mov.b32 %s{to}_{word}, %s{from}_{word}")
                    })
                }
                Statement::If(condition, ref body) => {
                    _ = writeln!(text, "{}@!p bra past{label};", test(condition));
                    self.write(body, nesting + 1, text);
                    format!("past{label}:\n")
                }
                Statement::Repeat(trips, ref body) => {
                    let left = format!("%trips{nesting}");
                    _ = writeln!(
                        text,
                        "ld.param.u32 t, [zero]; add.u32 {left}, t, {trips};\nagain{label}:"
                    );
                    self.write(body, nesting + 1, text);
                    format!(
                        "sub.u32 {left}, {left}, 1; setp.ne.u32 p, {left}, 0; @p bra again{label};\n"
                    )
                }
            };
            text.push_str(&lines);
        }
    }

    pub fn launch(&self) -> Launch {
        let run = |thread: u32| {
            let mut numbers = 7 * thread..;
            let sums = self.widths.iter().map(|&width| numbers.by_ref().take(width).collect());
            let mut state = Thread { clock: 0, fragments: [0; FRAGMENTS], sums: sums.collect() };
            state.run(&self.statements);
            state.sums.concat()
        };
        let threads = Vec::from_iter((0..THREADS).map(run));
        let words = (0..threads[0].len()).flat_map(|word| threads.iter().map(move |it| it[word]));
        let mut launch = Launch::new("pipeline", [1; 3], [THREADS, 1, 1]);
        launch.pass_buffer(Buffer::input("zeros", ElementType::U32, vec![0; 4 * THREADS as usize]));
        launch.pass_buffer(Buffer::output(
            "output",
            ElementType::U32,
            words.flat_map(u32::to_le_bytes).collect(),
        ));
        launch.pass_bytes([0; 4]);
        launch
    }
}

impl Thread {
    fn run(&mut self, statements: &[Statement]) {
        for statement in statements {
            let holds = self.clock & 2 == 0;
            match *statement {
                Statement::Fence | Statement::Commit | Statement::Wait(_) => {}
                Statement::Product { sum, fragment, clears_unless } => {
                    let term =
                        DEPTH * fragment.map_or(1, |at| self.fragments[at]) * (self.clock % 4 + 1);
                    let kept = u32::from(holds || clears_unless.is_none());
                    self.sums[sum]
                        .iter_mut()
                        .for_each(|word| *word = term.wrapping_add(*word * kept));
                }
                Statement::Tick(at) => {
                    self.clock += 1;
                    self.fragments[at] = self.clock % 8;
                }
                Statement::Scale { sum, step } => {
                    for word in self.sums[sum].iter_mut().step_by(step) {
                        *word = word.wrapping_mul(3).wrapping_add(self.clock);
                    }
                }
                Statement::Clear(sum) => self.sums[sum].fill(0),
                Statement::Copy { from, to } => {
                    let source = self.sums[from].clone();
                    self.sums[to].iter_mut().zip(source).for_each(|(word, new)| *word = new);
                }
                Statement::If(_, ref body) if holds => self.run(body),
                Statement::If(..) => {}
                Statement::Repeat(trips, ref body) => (0..trips).for_each(|_| self.run(body)),
            }
        }
    }
}
