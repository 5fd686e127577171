//! `compare` and `reduce`. warpsmith itself is the reference, and a script around it the culprit.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{Ending, PROGRAM, Scene, WARPSMITH, assert_has};

const CASE: &str = "cases/0001-follow.toml";

impl Scene {
    fn judge(&self, arguments: &[&str]) -> Ending {
        let (command, rest) = arguments.split_at(1);
        self.warpsmith(&[command, &["--emulate", "--ptxas", WARPSMITH], rest].concat())
    }

    /// Writes `./faulty`, an assembler that applies a `sed` script to the PTX where `fusion`
    /// runs.
    fn plant(&self, script: &str) {
        let text = format!(
            "#!/bin/sh\n\
             for word; do case $word in *.ptx) module=$word;; -O0 | --disable-pass=fusion) module=; break;; esac; done\n\
             [ -z \"$module\" ] || sed -i '{script}' \"$module\"\n\
             exec '{WARPSMITH}' \"$@\"\n"
        );
        // A shell writes it, since a file that this process has open cannot be run by its threads.
        fs::write(self.path("text"), text).unwrap();
        assert!(
            std::process::Command::new("cp")
                .args(["text", "faulty"])
                .current_dir(&self.0)
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(self.path("faulty"), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn a_program_is_captured_and_compared_in_one_command() {
    let Some(scene) = Scene::with_program() else { return };
    let ending =
        scene.judge(&[&["compare", "--json=all.json", "--markdown=all.md"], &PROGRAM[..]].concat());
    assert_eq!(ending.status, 0, "{}", ending.errors);
    assert_has(&ending.output, "same bits\n1 same, 0 differ\n");
    assert_has(&scene.read("all.md"), "| 0001-follow | - |");
    let json: serde_json::Value = serde_json::from_str(&scene.read("all.json")).unwrap();
    assert_eq!(json["launches"][0]["result"], "same");
    assert_eq!(json["not_captured"]["launched in a graph"][0], "in_graph");
}

#[test]
fn a_wrong_result_a_fault_and_a_refusal_are_rows() {
    let Some(scene) = Scene::with_cases() else { return };
    for (script, result) in [
        ("s/add.u32/sub.u32/", "DIFFERS: 128 of 128 s32, by up to 200"),
        ("s/%i, 4, %out/%i, 8, %out/", "FAILS: out-of-bounds global read"),
        ("s/add.u32/odd.u32/", "FAILS: "),
    ] {
        scene.plant(script);
        let ending = scene.judge(&["compare", "cases", "--assembler=./faulty"]);
        assert_eq!(ending.status, 1);
        assert_has(&ending.output, result);
    }
}

#[test]
fn on_the_emulator_a_recorded_input_is_compared_as_a_result() {
    let Some(scene) = Scene::with_program() else { return };
    // It writes back what it read, so the capture sees no change.
    let writes_back = scene.read("kernel.ptx").replacen("ret;", "st.u32 [%in], %word; ret;", 1);
    fs::write(scene.path("kernel.ptx"), writes_back).unwrap();
    assert_eq!(scene.capture(&[]).status, 0);
    scene.plant("s/\\[%in\\], %word/[%in], %sum/");
    assert_has(&scene.judge(&["compare", "cases", "--assembler=./faulty"]).output, "DIFFERS");
}

#[test]
fn reduce_names_the_pass_and_leaves_a_smaller_case_that_still_differs() {
    let Some(scene) = Scene::with_cases() else { return };
    assert_has(&scene.judge(&["reduce", CASE]).errors, "there is nothing to reduce: same bits");
    scene.plant("s/add.u32/sub.u32/");
    let ending = scene.judge(&["reduce", CASE, "--assembler=./faulty", "--option=-O1"]);
    assert_has(&ending.output, "The grid went from [4, 1, 1] to [1, 1, 1]");
    assert_has(&scene.read("reduced/README.md"), "The pass at fault is `fusion`");
    assert_eq!(scene.judge(&["compare", "reduced", "--assembler=./faulty"]).status, 1);
    assert_has(&scene.warpsmith(&["run", "--emulate", "reduced"]).output, "1 passed, 0 failed");
}

#[test]
fn a_missing_ptxas_is_named() {
    let Some(scene) = Scene::with_cases() else { return };
    let ending = scene.warpsmith(&["compare", "cases", "--emulate", "--ptxas=./absent"]);
    assert_eq!(ending.status, 2);
    assert_has(&ending.errors, "cannot run ./absent");
}
