//! Changing the pipeline from outside: added passes, heuristics, and IR that has been edited.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use warpsmith::{
    Architecture, Options, assemble,
    research::{Heuristics, Opcode, Pass, Position},
};
use warpsmith_cubin::Cubin;

use super::{common, explain::SAMPLE, launch_of, ptx_of, warpsmith};

fn with(pass: Pass) -> Result<Vec<u8>, String> {
    let mut options = Options::new(Architecture::SM_90);
    options.added_passes.push(pass);
    assemble(SAMPLE, &options).map(|it| it.cubin).map_err(|errors| errors.0[0].message.clone())
}

#[test]
fn a_closure_runs_at_any_stage() {
    for position in
        [Position::After("lower"), Position::Before("uniform"), Position::Before("allocate")]
    {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let names = Arc::clone(&seen);
        with(Pass::new("look", position, move |_, name| {
            names.lock().unwrap().push(name.to_owned())
        }))
        .unwrap();
        assert_eq!(*seen.lock().unwrap(), ["sample"]);
    }
    let drop_stores =
        Pass::on_machine_code("drop-stores", Position::Before("control"), |code, _| {
            code.blocks
                .iter_mut()
                .for_each(|it| it.steps.retain(|step| step.instruction.opcode != Opcode::STG));
        });
    let kernel = Cubin::read(&with(drop_stores).unwrap()).unwrap().kernels.remove(0);
    let code = warpsmith_analysis::hazard::instructions(&kernel).unwrap();
    assert!(
        code.iter().any(|it| it.opcode == Opcode::LDG)
            && code.iter().all(|it| it.opcode != Opcode::STG)
    );
}

#[test]
fn a_pass_that_could_not_run_is_refused() {
    for position in
        [Position::After("shedule"), Position::After("allocate"), Position::Before("lower")]
    {
        assert!(
            with(Pass::new("late", position, |_, _| {})).unwrap_err().starts_with("Pass 'late'")
        );
    }
}

#[test]
fn the_worst_heuristics_give_other_code_and_the_same_results() {
    let file = launch_of("polymul-spill");
    let build = |heuristics| {
        let mut options = warpsmith::cli::parse_options(&file.options).unwrap();
        options.heuristics = heuristics;
        assemble(&ptx_of("polymul-spill"), &options).unwrap().cubin
    };
    let latest_first =
        Heuristics { priority: Some(Arc::new(|it| it.distance as i64)), eviction: None };
    let nearest_first =
        Heuristics { priority: None, eviction: Some(Arc::new(|it| -(it.distance as i64))) };
    let usual = build(Heuristics::default());
    for cubin in [latest_first, nearest_first].map(build) {
        assert_ne!(cubin, usual);
        common::check_hazards(&cubin).unwrap();
        file.launch.run(&mut warpsmith_emulator::Emulator::default(), &cubin).unwrap();
    }
}

#[test]
fn edited_ir_is_assembled() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let run =
        |line: &str| String::from_utf8(warpsmith(folder.path(), line.split(' ')).stderr).unwrap();
    let edit = |from: &str, to: &str| {
        let text = fs::read_to_string(path("k.ir")).unwrap();
        assert!(text.contains(from), "{text}");
        fs::write(path("k.ir"), text.replace(from, to)).unwrap();
    };
    for stage in ["lowered", "optimized", "selected"] {
        // Callees and routines are in the text too.
        for name in ["float-division", "call-shapes"] {
            fs::write(path("k.ptx"), ptx_of(name)).unwrap();
            assert_eq!(
                run(&format!("k.ptx --emit {stage}=k.ir")) + &run("k.ptx --edited-ir k.ir"),
                ""
            );
        }
        fs::write(path("k.ptx"), SAMPLE.replace("[%data], %sum", "[%data+1648], %sum")).unwrap();
        assert_eq!(run(&format!("k.ptx --emit {stage}=k.ir")), "");
        edit("0x670", "0x990");
        assert_eq!(run("k.ptx --edited-ir k.ir --emit sass=k.sass"), "");
        let code = fs::read_to_string(path("k.sass")).unwrap();
        assert!(code.contains("0x990") && !code.contains("0x670"), "{code}");
    }
    edit("// sample", "// simple");
    assert!(run("k.ptx --edited-ir k.ir").contains("'simple', which the module lacks"));
    edit("block0", "blob0");
    assert!(run("k.ptx --edited-ir k.ir").contains("k.ir, line 2"));
}
