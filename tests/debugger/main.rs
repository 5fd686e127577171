//! Stops programs on the emulator, and prints their variables by the cubin's DWARF as cuda-gdb does.
//!
//! `stops.cuh` says how a program states its stops and their values.

#[path = "../common/mod.rs"]
mod common;
mod symbols;
mod values;

use std::{cell::RefCell, fs, path::Path, process::Command, rc::Rc};

use warpsmith::cli::parse_options;
use warpsmith_emulator::{Emulator, Observer, Stop};
use warpsmith_isa::{INSTRUCTION_SIZE, Opcode};
use warpsmith_runner::{Argument, Buffer, ElementType, Launch, Role};

use symbols::Symbols;
use values::Frame;

struct Breakpoint {
    file: String,
    line: u32,
    /// How many more times it is to be reached.
    count: u32,
    expected: String,
    printed: Option<String>,
}

struct Debugger {
    cubin: Vec<u8>,
    symbols: Option<Symbols>,
    breakpoints: Vec<Breakpoint>,
    /// The innermost is last. They come from watching calls, and not from the cubin.
    frames: Vec<Frame>,
}

impl Debugger {
    fn watch(&mut self, stop: &mut Stop) {
        let symbols = self.symbols.get_or_insert_with(|| Symbols::read(&self.cubin, stop));
        let (pc, stack) = (u64::from(stop.address), stop.register(1).unwrap().into());
        let previous = self.frames.last().map(|frame| frame.pc);
        let has_jumped = previous.is_some_and(|it| it + u64::from(INSTRUCTION_SIZE) != pc);
        match previous.map(|it| symbols.opcode(it)) {
            None => self.frames.push(Frame::default()),
            Some(Opcode::CALL) if has_jumped => self.frames.push(Frame { base: stack, pc, stack }),
            Some(Opcode::RET) => _ = self.frames.pop(),
            // The kernel's first instruction loads the stack pointer.
            _ if previous == Some(0) => self.frames[0].base = stack,
            _ => {}
        }
        let frame = self.frames.last_mut().unwrap();
        (frame.pc, frame.stack) = (pc, stack);
        for breakpoint in self.breakpoints.iter_mut().filter(|it| it.count > 0) {
            breakpoint.count -=
                u32::from(symbols.starts_line(pc, &breakpoint.file, breakpoint.line));
            if breakpoint.count > 0 {
                continue;
            }
            let prints = breakpoint.expected.split("; ").map(|print| {
                let expression = print.split_once(" = ").unwrap().0;
                let frame = self.frames[self.frames.len() - 1 - expression.matches("up ").count()];
                let value =
                    values::print(symbols, frame, expression.trim_start_matches("up "), stop);
                format!("{expression} = {}", value.as_deref().unwrap_or("<optimized out>"))
            });
            breakpoint.printed = Some(Vec::from_iter(prints).join("; "));
        }
    }
}

fn breakpoints(file: &str, source: &str) -> Vec<Breakpoint> {
    let breakpoint = |(line, text): (u32, &str)| {
        let (count, expected) = text.split_once("// stop ")?.1.split_once(": ")?;
        let (file, count, expected) = (file.into(), count.parse().ok()?, expected.into());
        Some(Breakpoint { file, line, count, expected, printed: None })
    };
    (1..).zip(source.lines()).filter_map(breakpoint).collect()
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Builds the files with each of the options, and holds every stop to its comment.
fn debug(files: &[&str], builds: &[&str]) {
    let (Some(nvcc), Some(nvlink)) = (common::tool("nvcc"), common::tool("nvlink")) else { return };
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/debugger");
    let compile = |file: &&str| {
        let mut command = Command::new(&nvcc);
        command.args((files.len() > 1).then_some("-rdc=true"));
        run(command.args(["-G", "-arch=sm_75", "-ptx", "-o", "-"]).arg(sources.join(file)))
    };
    let modules = Vec::from_iter(files.iter().map(compile));
    for build in builds {
        let (options, folder) =
            (parse_options(build.split(' ')).unwrap(), tempfile::tempdir().unwrap());
        let paths =
            Vec::from_iter(files.iter().map(|it| folder.path().join(it).with_extension("cubin")));
        for (ptx, path) in modules.iter().zip(&paths) {
            let assembled = warpsmith::assemble(ptx, &options).unwrap();
            assert_eq!(assembled.warnings, []);
            fs::write(path, assembled.cubin).unwrap();
        }
        let mut program = paths[0].clone();
        if options.is_relocatable {
            program = folder.path().join("program.cubin");
            let architecture = format!("-arch={}", options.architecture);
            run(Command::new(&nvlink).args([&architecture, "-g", "-o"]).arg(&program).args(&paths));
        }
        let stops = files
            .iter()
            .flat_map(|it| breakpoints(it, &fs::read_to_string(sources.join(it)).unwrap()));
        let stopped = stop_at(fs::read(program).unwrap(), stops.collect());
        assert!(stopped.len() >= 5);
        for Breakpoint { file, line, expected, printed, .. } in stopped {
            assert_eq!(printed, Some(expected), "{file}:{line} with {build}");
        }
    }
}

fn stop_at(cubin: Vec<u8>, breakpoints: Vec<Breakpoint>) -> Vec<Breakpoint> {
    common::check_hazards(&cubin).unwrap();
    let mut launch = Launch::new("k", [1; 3], [4, 1, 1]);
    launch.pass_buffer(Buffer::new("out", ElementType::S32, 1024, vec![0], Role::Scratch));
    launch.steps[0]
        .arguments
        .push(Argument::Bytes { bytes: 5_i32.to_le_bytes().into(), pointers: vec![] });
    let debugger = Debugger { cubin: cubin.clone(), symbols: None, breakpoints, frames: vec![] };
    let debugger = Rc::new(RefCell::new(debugger));
    let watcher = Rc::clone(&debugger);
    let observer: Observer = Box::new(move |stop| watcher.borrow_mut().watch(stop));
    launch.run(&mut Emulator { observer: Some(observer), ..Emulator::default() }, &cubin).unwrap();
    std::mem::take(&mut debugger.borrow_mut().breakpoints)
}

const BUILDS: [&str; 4] =
    ["-g -arch=sm_90", "-g -arch=sm_80", "-g -arch=sm_75", "-g -arch=sm_90 -c"];

#[test]
fn scalars_in_loops_and_scopes() {
    debug(&["scalars.cu"], &BUILDS);
}

#[test]
fn structs_and_arrays_in_every_space() {
    debug(&["memory.cu"], &BUILDS);
}

#[test]
fn inlined_and_recursive_calls() {
    debug(&["calls.cu"], &BUILDS);
}

#[test]
fn spills() {
    debug(
        &["spills.cu"],
        &["-g -arch=sm_90 -maxrregcount=24", "-g -arch=sm_86 -maxrregcount=24 -c"],
    );
}

#[test]
fn objects_that_are_linked() {
    debug(&["linked.cu", "library.cu"], &["-g -arch=sm_90 -c", "-g -arch=sm_80 -c"]);
}

#[test]
fn dwarf_that_cannot_be_read_costs_only_the_variables() {
    let ptx = ".version 8.0\n.target sm_90, debug\n.address_size 64\n.entry k() { ret; }
        .section .debug_abbrev { .b8 0 }
        .section .debug_info { .b32 900 }";
    let assembled = warpsmith::assemble(ptx, &parse_options(["-g"]).unwrap()).unwrap();
    assert!(assembled.warnings[0].message.starts_with("Variables are not described"));
}
