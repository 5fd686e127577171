//! `dis --editable` and `asm`.

use std::{fs, process::Command};

use rayon::prelude::*;
use warpsmith::asm::{self, Controls};
use warpsmith_cubin::Cubin;
use warpsmith_emulator::Emulator;
use warpsmith_runner::LaunchFile;

use super::{common, launch_of, warpsmith};

const CASES: [&str; 6] =
    ["vadd", "reduce", "call-conventions", "float-division", "tensor-maps", "register-trade"];

fn ours(file: &LaunchFile) -> Vec<u8> {
    let options = warpsmith::cli::parse_options(&file.options).unwrap();
    warpsmith::assemble(&fs::read_to_string(&file.module).unwrap(), &options).unwrap().cubin
}

fn text_of(cubin: &[u8]) -> String {
    asm::print(&Cubin::read(cubin).unwrap()).to_string()
}

fn reassembled(text: &str, controls: Controls) -> Vec<u8> {
    let result = asm::assemble(text, controls).unwrap();
    assert_eq!(result.hazards, []);
    result.cubin.write()
}

/// Moves all the code, by a new instruction at the start and after each label.
fn padded(text: &str) -> String {
    text.replace("    /*0000*/", "NOP\n/*0000*/").replace(":\n", ":\nNOP\n")
}

#[test]
fn our_cubins_come_back_byte_for_byte() {
    CASES.par_iter().for_each(|name| {
        let cubin = ours(&launch_of(name));
        assert!(reassembled(&text_of(&cubin), Controls::AsWritten) == cubin, "{name}");
    });
}

#[test]
fn the_code_of_ptxas_comes_back_and_runs_even_after_it_has_moved() {
    let (Some(ptxas), Some(corpus)) = (common::tool("ptxas"), common::corpus()) else { return };
    let cases = ["basic/scan", "hpc/divrem64", "language/jump-table", "language/assert-printf"];
    cases.par_iter().for_each(|name| {
        let file = LaunchFile::load(&corpus.join(name).join("check.toml")).unwrap();
        let output = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(&ptxas);
        assert!(
            command
                .args(&file.options)
                .arg(&file.module)
                .arg("-o")
                .arg(output.path())
                .status()
                .unwrap()
                .success()
        );
        let cubin = fs::read(output.path()).unwrap();
        let again = reassembled(&text_of(&cubin), Controls::AsWritten);
        assert!(
            Cubin::read(&again).unwrap().kernels == Cubin::read(&cubin).unwrap().kernels,
            "{name}"
        );
        let moved = reassembled(&padded(&text_of(&cubin)), Controls::Recomputed);
        file.launch
            .run(&mut Emulator::default(), &moved)
            .unwrap_or_else(|fault| panic!("{name}: {fault}"));
    });
}

/// A call through a pointer lies in the middle of its block.
#[test]
fn recomputed_calls_wait_for_the_reads_of_their_arguments() {
    let Some(corpus) = common::corpus() else { return };
    let file = LaunchFile::load(&corpus.join("language/virtual-calls/check.toml")).unwrap();
    let recomputed = reassembled(&text_of(&ours(&file)), Controls::Recomputed);
    file.launch.run(&mut Emulator::default(), &recomputed).unwrap();
}

#[test]
fn moved_calls_return_to_the_right_place_or_are_refused() {
    let file = launch_of("float-division");
    let text = padded(&text_of(&ours(&file)));
    assert!(text.contains("CALL"));
    file.launch.run(&mut Emulator::default(), &reassembled(&text, Controls::Recomputed)).unwrap();

    let call =
        "/*0000*/ CALL.REL.NOINC R2 0x0\n/*0010*/ EXIT\n.L_0020:\n/*0020*/ RET.REL.NODEC R20 0x0";
    let function = r#".functions[] {"name":"f","offset":32,"size":16,"frame_size":0}"#;
    let text =
        format!(".sass 1\n.target sm_90\n.kernel \"k\"\n.register_count 24\n{function}\n{call}");
    assert!(asm::assemble(&text, Controls::Recomputed).is_ok());
    let refusal =
        asm::assemble(&text.replace("EXIT", "EXIT\nNOP"), Controls::Recomputed).err().unwrap();
    assert!(refusal.message.contains("calls through pointers"), "{refusal}");
}

#[test]
fn the_targets_of_a_computed_branch_move_together_or_not_at_all() {
    let file = launch_of("call-conventions");
    let text = text_of(&ours(&file));
    let branch = text.lines().find(|line| line.contains("BRX")).unwrap();
    let refusal = asm::assemble(&padded(&text), Controls::Recomputed).err().unwrap();
    assert!(refusal.message.contains("must keep its distance"), "{refusal}");
    let text = text.replace(branch, &format!("NOP ; stall 1\n{branch}\nBPT.TRAP 0x1 ; stall 5"));
    file.launch.run(&mut Emulator::default(), &reassembled(&text, Controls::AsWritten)).unwrap();
}

#[test]
fn an_edit_with_a_hazard_is_refused_until_the_control_words_are_recomputed() {
    let (file, folder) = (launch_of("vadd"), tempfile::tempdir().unwrap());
    let text = text_of(&ours(&file));
    let addition = text.lines().find(|line| line.contains("FADD")).unwrap();
    let sum = addition.split_whitespace().nth(2).unwrap().trim_end_matches(',');
    let negation = format!("FADD {sum}, -{sum}, -RZ ; stall 1\n");
    let edited = text.replace(addition, &format!("{addition}\n{negation}{negation}"));
    fs::write(folder.path().join("k.sass"), edited).unwrap();

    let refused = warpsmith(folder.path(), ["asm", "k.sass", "-o", "k.cubin"]);
    assert!(
        String::from_utf8_lossy(&refused.stderr)
            .contains(&format!("{sum} is read before it has been written"))
    );
    assert!(refused.status.code() == Some(1) && !folder.path().join("k.cubin").exists());
    assert!(
        warpsmith(folder.path(), ["asm", "k.sass", "-o", "k.cubin", "--recompute"])
            .status
            .success()
    );
    let cubin = fs::read(folder.path().join("k.cubin")).unwrap();
    common::check_hazards(&cubin).unwrap();
    file.launch.run(&mut Emulator::default(), &cubin).unwrap();
}

#[test]
fn mistakes_are_named_with_their_lines() {
    let text =
        ".sass 1\n.target sm_90\n.kernel \"k\"\n.register_count 8\ntop:\nBRA `(top) ; stall 5\n";
    assert!(asm::assemble(text, Controls::AsWritten).is_ok());
    let variable = r#".variables[] {"name":"v","storage":"Global","size":1,"alignment":1,"linkage":"Visible","contents":[1,2],"addresses":[]}"#;
    for (right, wrong, complaint) in [
        (".sass 1", ".sass 2", "line 1: version 2 cannot be read"),
        (".sass 1\n", "", "line 1: expected .sass"),
        ("sm_90", "sm_50", "line 2: code for sm_50"),
        ("sm_90", &format!("sm_90\n{variable}"), "too small for its contents"),
        ("sm_90", "sm_90\n.address_table[] {\"Variable\":3}", "no variable number 3"),
        (".register_count 8", ".registers 8", "line 4: unknown directive"),
        (" 8", " -8", "line 4: bad value of .register_count"),
        (" 8", " 800", "line 3: the kernel's .register_count"),
        ("top:", "top:\ntop:", "line 6: top is defined twice"),
        ("(top)", "(end)", "line 6: there is no label end"),
        ("BRA", "BRO", "line 6: `BRO` is not an opcode"),
        (" ; stall 5", "", "line 6: the control word is missing"),
        ("stall 5", "stall 16", "line 6: stall needs a number below 16"),
        ("stall 5", "wait 0,6", "line 6: wait needs a number below 6"),
    ] {
        let error = asm::assemble(&text.replace(right, wrong), Controls::AsWritten).err();
        assert!(
            error.as_ref().is_some_and(|it| it.to_string().contains(complaint)),
            "{wrong}: {error:?}"
        );
    }
}
