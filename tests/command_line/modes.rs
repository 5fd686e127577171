//! The rarer ways of running ptxas: on several inputs, for a tool, and within nvcc's time trace.

use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_emulator::Emulator;
use warpsmith_isa::RegisterFile;
use warpsmith_runner::{Buffer, ElementType, Launch};

use super::{Folder, common};

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// Runs the kernel `k`, which must store `expected` through its one parameter.
fn assert_stores(cubin: &[u8], expected: u32) {
    let mut launch = Launch::new("k", [1; 3], [1; 3]);
    launch.pass_buffer(Buffer::output("out", ElementType::U32, expected.to_le_bytes().into()));
    launch.run(&mut Emulator::default(), cubin).unwrap();
}

#[test]
fn several_inputs_share_what_is_visible_and_keep_the_rest() {
    let own = |value: u32| {
        format!(
            ".global .u32 own = {value};
             .func (.reg .u32 r) read() {{ ld.global.u32 r, [own]; ret; }}\n"
        )
    };
    let first = format!(
        "{HEADER}{} .extern .func (.reg .u32 r) other(); .extern .global .u32 common;
         .entry k(.param .u64 out) {{ .reg .u32 a, b; .reg .u64 p;
             call (a), read; call (b), other; add.u32 a, a, b;
             ld.global.u32 b, [common]; add.u32 a, a, b;
             ld.param.u64 p, [out]; st.global.u32 [p], a; }}\0",
        own(1)
    );
    let second = format!(
        "\u{feff}{HEADER}{} .visible .global .u32 common = 300;
         .visible .func (.reg .u32 r) other() {{ call (r), read; ret; }}",
        own(20)
    );
    let folder = (Folder::new().with("a.ptx", first).with("b.ptx", second))
        .with("wrong.ptx", format!("{HEADER}.entry e() {{ call read; }}"))
        .with("empty.ptx", "");
    for option in ["-O0", "-O3"] {
        let run = folder.run(&format!("{option} a.ptx b.ptx"));
        assert_eq!((run.status, &*run.stderr), (0, ""));
        assert_stores(&folder.read("elf.o").unwrap(), 321);
    }
    for (line, message) in [
        ("b.ptx wrong.ptx", "wrong.ptx, line 4; error   : Unknown symbol 'read'"),
        ("b.ptx empty.ptx a.ptx", "empty.ptx, line 1; fatal   : Missing .version"),
        ("a.ptx k.ptx", "k.ptx, line 4; error   : Duplicate definition of function 'k'"),
        ("-c -g a.ptx b.ptx", "b.ptx, line 5; error   : Duplicate definition of function 'read'"),
    ] {
        let run = folder.run(line);
        assert!(run.status == 255 && run.stderr.contains(message), "{line}: {}", run.stderr);
    }
}

#[test]
fn more_variables_than_the_bank_has_slots_are_reached() {
    const COUNT: u32 = 9000;
    let variables = String::from_iter((0..COUNT).map(|it| format!(".global .u32 v{it} = {it};\n")));
    let chosen = [0, 8189, 8190, 8191, 8192, COUNT - 1];
    let sums = chosen.map(|it| format!("ld.global.u32 b, [v{it}]; add.u32 a, a, b;")).concat();
    let module = format!(
        "{HEADER}{variables}.global .u64 pointer = generic(v8500);
         .entry k(.param .u64 out) {{ .reg .u32 a, b; .reg .u64 p;
             ld.global.u64 p, [pointer]; ld.u32 a, [p]; {sums}
             ld.param.u64 p, [out]; st.global.u32 [p], a; }}"
    );
    let folder = Folder::new().with("many.ptx", module);
    for architecture in ["sm_80", "sm_90"] {
        assert_eq!(folder.run(&format!("-arch={architecture} many.ptx")).stderr, "");
        assert_stores(&folder.read("elf.o").unwrap(), 8500 + chosen.iter().sum::<u32>());
    }
}

#[test]
fn old_forms_and_undefined_variables_get_the_warnings_of_ptxas() {
    for (case, warning) in [
        ("old-vote-without-sync", "line 22; warning : Instruction 'vote' without '.sync'"),
        ("used-extern-variable", "warning : Unresolved extern variable 'missing' in whole program"),
    ] {
        let module = format!("{}/ptx-tests/{case}/kernel.ptx", env!("CARGO_MANIFEST_DIR"));
        let run = Folder::new().run_words(&[&module]);
        assert!(run.status == 0 && run.stderr.contains(warning), "{}", run.stderr);
    }
}

#[test]
fn a_tools_patch_keeps_to_what_the_tool_saves() {
    let patch = |body: &str| {
        format!(
            "{HEADER}.global .u32 calls;
             .visible .func count(.param .b64 p) {{ .reg .b64 a; .reg .b32 v;
                 ld.param.b64 a, [p]; ld.u32 v, [a]; red.global.add.u32 [calls], v; {body} }}"
        )
    };
    for architecture in ["sm_80", "sm_90"] {
        let folder = Folder::new().with("p.ptx", patch("ret;"));
        assert_eq!(folder.run(&format!("-arch={architecture} -astoolspatch p.ptx")).stderr, "");
        let cubin = Cubin::read(&folder.read("elf.o").unwrap()).unwrap();
        let function = &cubin.kernels[0];
        assert!(!cubin.is_relocatable && function.is_tools_patch);
        assert_eq!((function.register_count, function.relocations.len()), (24, 2));
        let code = hazard::instructions(function).unwrap();
        let mut registers = code.iter().flat_map(|it| it.reads().chain(it.writes()));
        assert!(registers.all(|it| it.file != RegisterFile::Uniform));
    }
    for (body, option, message) in [
        (
            "redux.sync.add.u32 v, v, -1; st.u32 [a], v;",
            "",
            "line 6; error   : An instruction that",
        ),
        (".shared .u32 s;", "", "A .shared variable is not allowed"),
        ("} .entry k() {", "", "An entry function is not allowed"),
        ("} .extern .func f(); .visible .func g() { call f;", "", "Unresolved extern function 'f'"),
        (".extern .global .u32 e[]; st.global.u32 [e], v;", "", "Unresolved extern variable 'e'"),
        ("", "-c", "conflicts with option"),
        ("", "-maxrregcount=40", "Value '40' of 'maxrregcount' conflicts"),
    ] {
        let folder = Folder::new().with("p.ptx", patch(body));
        let run = folder.run(&format!("-astoolspatch p.ptx {option}"));
        assert!(run.status == 255 && run.stderr.contains(message), "{}", run.stderr);
    }
}

#[test]
fn nvcc_links_an_extensible_program_and_traces_its_assembly() {
    let Some(nvcc) = common::tool("nvcc") else { return };
    let program = "__global__ void child(int *x) { *x = 1; }
        __global__ void parent(int *x) { child<<<1, 1>>>(x); }";
    let folder = Folder::new().with("main.cu", program);
    let nvcc = nvcc.canonicalize().unwrap();
    let libraries = nvcc.parent().unwrap().with_file_name("lib");
    let line = format!("exec --strict {} -arch=sm_90 -ewp", nvcc.display());
    let run = folder.run(&format!("{line} -c main.cu --fdevice-time-trace=trace"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    let trace: serde_json::Value =
        serde_json::from_slice(&folder.read("trace.json").unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let own = events.iter().find(|event| event["name"] == "Total PTXAS Time").unwrap();
    assert!(own["args"]["kernels"]["_Z6parentPi"].is_u64() && own["ts"].as_u64() > Some(0));

    let nvlink = nvcc.with_file_name("nvlink");
    let search = format!("-L{}", libraries.display());
    let words = ["-arch=sm_90", "main.o", &search, "-lcudadevrt", "-o", "linked.cubin"];
    assert_eq!(folder.run_program(nvlink, &words).stderr, "");
    let linked = Cubin::read(&folder.read("linked.cubin").unwrap()).unwrap();
    assert!(linked.kernels.iter().any(|it| it.name == "__cudaCDP2LaunchDeviceV2"));
}

#[test]
fn a_trace_file_that_is_none_is_left_alone() {
    let folder = Folder::new().with("notes", "mine");
    let run = folder.run("k.ptx --fdevice-time-trace notes");
    assert!(run.status == 255 && run.stderr.contains("'notes' is not a Chrome trace"));
    assert_eq!(folder.read("notes").unwrap(), b"mine");
}
