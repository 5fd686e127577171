//! A program as PTX text.

use std::mem;

use warpsmith::Architecture;

use super::{
    families::routines,
    machine::{REGION, SLOT, THREADS},
    program::{Branch, Class, Fork, Loop, Maze, Node, Program},
};

pub const KERNEL: &str = "fuzz";
/// Where checks that never fail would go, and what happens there before the `ret` that follows.
pub const FAILURES: [(&str, &str); 2] = [("TRAP", "trap;"), ("ABORT", "call out_of_bounds;")];

/// The module of `program`. Its registers for addresses are set up only if the body names them.
pub fn module(program: &Program, architecture: Architecture) -> String {
    let mut printer = Printer::default();
    printer.sequence(&program.body);
    let mut body = printer.text + "\tret;\n" + &printer.cold;
    for (label, instruction) in FAILURES {
        if body.contains(label) {
            body += &indented(&format!("{label}:\n{instruction}\nret;"));
        }
    }
    let called = routines().filter(|(name, ..)| body.contains(name));
    let functions: String = called
        .map(|(_, header, body)| format!("{header}\n{{\n{}}}\n\n", indented(&body)))
        .collect();
    for (name, definition) in definitions(program).iter().rev() {
        if body.contains(name) {
            body = indented(definition) + &body;
        }
    }
    let used = Class::ALL.iter().filter(|class| body.contains(class.prefix()));
    let declare =
        |class: &Class| format!("\t.reg .{class} {}<{}>;\n", class.prefix(), program.registers);
    let registers: String = used.map(declare).collect();
    format!(
        ".version 8.0\n.target {architecture}\n.address_size 64\n\n{functions}\
         .visible .entry {KERNEL}(\n\t.param .u64 table, .param .u64 results, .param .u64 memory,\n\
         \t.param .u64 scalar0, .param .u64 scalar1, .param .u32 threads)\n\
         {{\n{registers}{body}}}\n"
    )
}

/// The registers that actions may take for granted. Each may use those before it.
fn definitions(program: &Program) -> [(&'static str, String); 13] {
    let pointer = |name: &str| {
        format!(
            ".reg .b64 %{name};\nld.param.u64 %{name}, [{name}];\n\
             cvta.to.global.u64 %{name}, %{name};"
        )
    };
    let results = 8 * THREADS * program.results;
    [
        ("%test", ".reg .pred %test;".into()),
        ("%offset", ".reg .b32 %offset;".into()),
        ("%address", ".reg .b64 %address;".into()),
        ("%other", ".reg .b64 %other;".into()),
        ("%thread", ".reg .b32 %thread;\nmov.u32 %thread, %tid.x;".into()),
        ("%block", ".reg .b32 %block;\nmov.u32 %block, %ctaid.x;".into()),
        ("%table", pointer("table")),
        (
            "%results",
            format!(
                "{}\nmad.wide.u32 %results, %block, {results}, %results;\n\
             mad.wide.u32 %results, %thread, 8, %results;",
                pointer("results")
            ),
        ),
        (
            "%memory",
            format!("{}\nmad.wide.u32 %memory, %block, {REGION}, %memory;", pointer("memory")),
        ),
        (
            "%tile",
            format!(
                ".shared .align 16 .b8 tile[{REGION}];\n.reg .b32 %tile;\nmov.u32 %tile, tile;"
            ),
        ),
        ("%global", format!(".reg .b64 %global;\nmad.wide.u32 %global, %thread, {SLOT}, %memory;")),
        ("%shared", format!(".reg .b32 %shared;\nmad.lo.u32 %shared, %thread, {SLOT}, %tile;")),
        (
            "%local",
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

#[derive(Default)]
struct Printer {
    text: String,
    /// The blocks that go after the end of the kernel.
    cold: String,
    labels: usize,
}

impl Printer {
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
            }
        }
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
