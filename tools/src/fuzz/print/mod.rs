//! A program as PTX text.

mod functions;

use std::mem;

use warpsmith::Architecture;

use self::functions::Functions;
use super::{
    families::{routines, variables},
    machine::{BLOCKS, REGION, SLOT, THREADS},
    program::{Arm, Branch, Callee, Class, Fork, Layout, Loop, Maze, Meeting, Node, Program},
};

pub const KERNEL: &str = "fuzz";
/// Where checks that never fail would go, and what happens there before the `ret` that follows.
pub const FAILURES: [(&str, &str); 2] = [("TRAP", "trap;"), ("ABORT", "call out_of_bounds;")];

/// The registers that actions may take for granted, which every function has for itself.
const OWN_REGISTERS: [(&str, &str); 7] = [
    ("%test", ".reg .pred %test;"),
    ("%offset", ".reg .b32 %offset;"),
    ("%address", ".reg .b64 %address;"),
    ("%other", ".reg .b64 %other;"),
    ("%thread", ".reg .b32 %thread;\nmov.u32 %thread, %tid.x;"),
    ("%block", ".reg .b32 %block;\nmov.u32 %block, %ctaid.x;"),
    ("%lane", ".reg .b32 %lane;\nmov.u32 %lane, %laneid;"),
];

/// The module of `program`. Its variables and its registers for addresses are set up only if the
/// body names them.
pub fn module(program: &Program, architecture: Architecture) -> String {
    let mut functions = Functions::new(program);
    let mut printer = Printer::new(&mut functions);
    printer.sequence(&program.body);
    let mut body = printer.finish("");
    let callees = functions.text();
    let is_named = |name: &str| body.contains(name) || callees.contains(name);

    let called = routines().filter(|(name, ..)| is_named(name));
    let routines: String = called
        .map(|(_, header, body)| format!("{header}\n{{\n{}}}\n\n", indented(&body)))
        .collect();
    let cluster = match is_named("barrier.cluster") {
        true => format!(".explicitcluster\n.reqnctapercluster {BLOCKS}, 1, 1\n"),
        false => String::new(),
    };
    let used = variables().into_iter().filter(|variable| is_named(variable.name));
    let (declarations, setup): (String, String) =
        used.map(|variable| (variable.declaration + "\n", indented(&variable.setup))).unzip();
    if !setup.is_empty() {
        body = setup + "\tbar.sync 0;\n" + &body;
    }
    for (name, _, definition) in kernel_registers(program).iter().rev() {
        if words(&body).any(|word| word == *name) {
            body = indented(definition) + &body;
        }
    }
    let version = if architecture.number < 100 { "8.1" } else { "8.8" };
    format!(
        ".version {version}\n.target {architecture}\n.address_size 64\n\n{declarations}{routines}{callees}\
         .visible .entry {KERNEL}(\n\t.param .u64 table, .param .u64 results, .param .u64 memory,\n\
         \t.param .u64 scalar0, .param .u64 scalar1, .param .u32 threads)\n{cluster}{{\n{}}}\n",
        with_declarations(body, program.registers)
    )
}

/// The names and numbers in some text.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"%_".contains(letter))
}

/// The body of a function, after the registers that it needs of its own.
fn with_declarations(body: String, registers: usize) -> String {
    let used = Class::ALL.iter().filter(|class| body.contains(class.prefix()));
    let numbered = used.map(|class| format!("\t.reg .{class} {}<{registers}>;\n", class.prefix()));
    let named = OWN_REGISTERS.iter().filter(|(name, _)| words(&body).any(|word| word == *name));
    numbered.chain(named.map(|(_, definition)| indented(definition))).collect::<String>() + &body
}

/// The registers that actions may take for granted, which the kernel sets up and passes to its
/// callees. Each may use those before it. No assembler can know that `%threads` is the block's size.
fn kernel_registers(program: &Program) -> [(&'static str, Class, String); 8] {
    let pointer = |name: &str| {
        format!(
            ".reg .b64 %{name};\nld.param.u64 %{name}, [{name}];\n\
             cvta.to.global.u64 %{name}, %{name};"
        )
    };
    let results = 8 * THREADS * program.results;
    [
        ("%threads", Class::B32, ".reg .b32 %threads;\nld.param.u32 %threads, [threads];".into()),
        ("%table", Class::B64, pointer("table")),
        (
            "%results",
            Class::B64,
            format!(
                "{}\nmad.wide.u32 %results, %block, {results}, %results;\n\
             mad.wide.u32 %results, %thread, 8, %results;",
                pointer("results")
            ),
        ),
        (
            "%memory",
            Class::B64,
            format!("{}\nmad.wide.u32 %memory, %block, {REGION}, %memory;", pointer("memory")),
        ),
        (
            "%tile",
            Class::B32,
            format!(
                ".shared .align 16 .b8 tile[{REGION}];\n.reg .b32 %tile;\nmov.u32 %tile, tile;"
            ),
        ),
        (
            "%global",
            Class::B64,
            format!(".reg .b64 %global;\nmad.wide.u32 %global, %thread, {SLOT}, %memory;"),
        ),
        (
            "%shared",
            Class::B32,
            format!(".reg .b32 %shared;\nmad.lo.u32 %shared, %thread, {SLOT}, %tile;"),
        ),
        (
            "%local",
            Class::B64,
            format!(
                ".local .align 16 .b8 frame[{SLOT}];\n.reg .b64 %local;\nmov.u64 %local, frame;"
            ),
        ),
    ]
}

fn indented(text: &str) -> String {
    let indent = |line: &str| if line.ends_with(':') { "" } else { "\t" };
    text.lines().flat_map(|line| [indent(line), line, "\n"]).collect()
}

/// Prints the body of one function.
struct Printer<'a> {
    functions: &'a mut Functions,
    text: String,
    /// The blocks that go after the end of the function.
    cold: String,
    labels: usize,
}

impl<'a> Printer<'a> {
    fn new(functions: &'a mut Functions) -> Self {
        Self { functions, text: String::new(), cold: String::new(), labels: 0 }
    }

    /// The whole body, with `epilogue` ahead of its `ret`.
    fn finish(self, epilogue: &str) -> String {
        let mut body = self.text + &indented(epilogue) + "\tret;\n" + &self.cold;
        for (label, instruction) in FAILURES {
            if body.contains(label) {
                body += &indented(&format!("{label}:\n{instruction}\nret;"));
            }
        }
        body
    }

    fn lines(&mut self, text: impl AsRef<str>) {
        self.text += &indented(text.as_ref());
    }

    fn sequence(&mut self, nodes: &[Node]) {
        for node in nodes {
            match node {
                Node::Action(action) => self.lines(&action.text),
                Node::Branch(branch) => self.branch(branch),
                Node::Loop(repeated) => self.repeat(repeated),
                Node::Jump { condition, target, is_break } => {
                    let label = if *is_break { "DONE" } else { "NEXT" };
                    self.lines(format!("{condition} bra {label}{};", target.0));
                }
                Node::Maze(maze) => self.maze(maze),
                Node::Meeting(meeting) => self.meeting(meeting),
                Node::Call(callee, body) => self.call(*callee, &[&[body]]),
                Node::Protocol(body) | Node::Filler(body) => self.sequence(body),
            }
        }
    }

    fn call(&mut self, callee: Callee, bodies: &[&[&[Node]]]) {
        let call = self.functions.outline(callee, bodies);
        self.lines(call);
    }

    fn arm(&mut self, arm: &Arm) {
        match arm.callee {
            Some(callee) => self.call(callee, &[&arm.lists()]),
            None => arm.lists().iter().for_each(|list| self.sequence(list)),
        }
    }

    fn meeting(&mut self, meeting: &Meeting) {
        let Meeting { counter, rounds, first_rounds, arms: [first, second], layout, .. } = meeting;
        self.labels += 1;
        let id = self.labels;
        let count = format!("add.u32 {counter}, {counter}, 1;");
        let is_over = format!("setp.ge.u32 %test, {counter}, {rounds};");
        let if_repeated = |lines: String| if *rounds > 1 { lines } else { String::new() };
        self.lines(format!(
            "mov.u32 {counter}, 0;\nROUND{id}:\nsetp.ge.u32 %test, {counter}, {first_rounds};"
        ));
        match *layout {
            Layout::Diamond | Layout::Switch => {
                self.lines(match layout {
                    Layout::Diamond => format!("@%test bra SECOND{id};"),
                    _ => format!(
                        "selp.u32 %offset, 1, 0, %test;\n\
                         ARMS{id}: .branchtargets FIRST{id}, SECOND{id};\n\
                         brx.idx %offset, ARMS{id};\nFIRST{id}:"
                    ),
                });
                self.arm(first);
                self.lines(format!("bra MET{id};\nSECOND{id}:"));
                self.arm(second);
                self.lines(format!("MET{id}:"));
            }
            Layout::Dispatch(callee) => self.call(callee, &[&first.lists(), &second.lists()]),
            Layout::Successive => {
                self.lines(format!("@%test bra SECOND{id};"));
                self.arm(first);
                self.lines(format!("{count}\n{}", if_repeated(format!("bra ROUND{id};"))));
                self.lines(format!("SECOND{id}:\n{is_over}\n@%test bra MET{id};"));
                self.arm(second);
                self.lines(if_repeated(format!("{count}\nbra SECOND{id};")));
                return self.lines(format!("MET{id}:"));
            }
        }
        self.lines(if_repeated(format!("{count}\n{is_over}\n@!%test bra ROUND{id};")));
    }

    fn branch(&mut self, Branch { condition, then, otherwise, is_cold }: &Branch) {
        self.labels += 1;
        let id = self.labels;
        if *is_cold {
            self.lines(format!("{condition} bra COLD{id};"));
            let hot = mem::take(&mut self.text);
            self.lines(format!("COLD{id}:"));
            self.sequence(then);
            self.lines(format!("bra JOIN{id};"));
            self.cold += &mem::replace(&mut self.text, hot);
        } else if otherwise.is_empty() {
            self.lines(format!("{} bra JOIN{id};", condition.negated()));
            self.sequence(then);
        } else {
            self.lines(format!("{} bra ELSE{id};", condition.negated()));
            self.sequence(then);
            self.lines(format!("bra JOIN{id};\nELSE{id}:"));
        }
        self.sequence(otherwise);
        self.lines(format!("JOIN{id}:"));
    }

    fn repeat(&mut self, repeated: &Loop) {
        let Loop { id, counter, trips, .. } = repeated;
        let (id, test) = (id.0, format!("setp.lt.u32 %test, {counter}, {trips};"));
        self.lines(format!("mov.u32 {counter}, 0;\nLOOP{id}:"));
        if !repeated.may_unroll {
            self.lines(".pragma \"nounroll\";");
        }
        if repeated.tests_first {
            self.lines(format!("{test}\n@!%test bra DONE{id};"));
        }
        self.sequence(&repeated.body);
        self.lines(format!("NEXT{id}:\nadd.u32 {counter}, {counter}, 1;"));
        let guard = if repeated.tests_first { String::new() } else { test + "\n@%test " };
        self.lines(format!("{guard}bra LOOP{id};\nDONE{id}:"));
    }

    fn maze(&mut self, Maze { entrance, rooms, fuel, visits }: &Maze) {
        self.labels += 1;
        let id = self.labels;
        let fork = |Fork { condition, taken, not_taken }: &Fork| {
            format!("{condition} bra ROOM{id}_{taken};\nbra ROOM{id}_{not_taken};")
        };
        let way_out = format!("ROOM{id}_{}", rooms.len());
        self.lines(format!("mov.u32 {fuel}, {visits};\n{}", fork(entrance)));
        for (room, (body, exits)) in rooms.iter().enumerate() {
            self.lines(format!("ROOM{id}_{room}:"));
            self.sequence(body);
            self.lines(format!("sub.u32 {fuel}, {fuel}, 1;\nsetp.eq.u32 %test, {fuel}, 0;"));
            self.lines(format!("@%test bra {way_out};\n{}", fork(exits)));
        }
        self.lines(format!("{way_out}:"));
    }
}
