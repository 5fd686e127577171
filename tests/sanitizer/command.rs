//! `warpsmith run` with `--sanitize` and `--blocks`.

use std::{fs, process::Command};

use super::bytes;

/// `mark` writes `add` plus its index for each thread, and `copy` reads another block's elements.
const PTX: &str = ".version 8.0
.target sm_90
.address_size 64
.entry mark(.param .u64 out, .param .u32 add) { .reg .b32 t, b; .reg .b64 q;
  mov.u32 t, %tid.x; mov.u32 b, %ctaid.x; mad.lo.u32 t, b, 32, t; ld.param.u64 q, [out];
  mad.wide.u32 q, t, 4, q; ld.param.u32 b, [add]; add.u32 t, t, b; st.global.u32 [q], t; }
.entry copy(.param .u64 out) { .reg .b32 t; .reg .b64 q; ld.param.u64 q, [out];
  ld.global.u32 t, [q+508];
  st.global.u32 [q+512], t; }
";
const COPY: &str =
    "kernel = 'copy'\ngrid = [1, 1, 1]\nblock = [1, 1, 1]\nargs = [{ ptr = 'out' }]\n";

fn mark(add: u32) -> String {
    format!(
        "kernel = 'mark'\ngrid = [4, 1, 1]\nblock = [32, 1, 1]\nargs = [{{ ptr = 'out' }}, {{ u32 = {add} }}]\n"
    )
}

/// Runs steps on a buffer that is expected to count from 1 to 128, and then to have `last`.
fn run(steps: &str, last: i32, options: &str) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let buffer = "buffers.out = { type = 's32', count = 129, output = true }";
    let launch = format!("module = 'k.ptx'\noptions = ['-arch=sm_90']\n{buffer}\n{steps}");
    fs::write(folder.path().join("k.ptx"), PTX).unwrap();
    fs::write(folder.path().join("k.toml"), launch).unwrap();
    fs::write(folder.path().join("k.out.bin"), bytes((1..=128).chain([last]))).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_warpsmith"));
    command.current_dir(folder.path()).args(["run", "k.toml"]).args(options.split(' '));
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_says((status, text): (Option<i32>, String), wanted_status: i32, part: &str) {
    assert!(status == Some(wanted_status) && text.contains(part), "{status:?}: {text}");
}

#[test]
fn a_finding_fails_the_launch_and_names_a_line_of_ptx() {
    let report = "FAIL k.toml: 1 finding in copy
     uninitialized read: byte 508 of out
       read in thread [0, 0, 0] of block [0, 0, 0] at PTX line 8 /*";
    assert_says(run(COPY, 0, "--sanitize --seed 3"), 1, report);
}

#[test]
fn a_step_comes_after_all_of_the_one_before() {
    assert_says(
        run(&format!("{}[[then]]\n{COPY}", mark(1)), 128, "--sanitize"),
        0,
        "ok   k.toml\n",
    );
}

#[test]
fn chosen_blocks_are_compared_where_they_changed_an_output() {
    let line =
        "ok   k.toml: blocks -1,0 only, compared in the 64 of 129 elements that they changed\n";
    assert_says(run(&mark(1), 0, "--emulate --blocks -1,0"), 0, line);
    assert_says(run(&mark(2), 0, "--emulate --blocks 2"), 1, "FAIL k.toml: out: 32 of 129");
}

#[test]
fn what_other_blocks_would_have_written_is_not_uninitialized() {
    let steps = format!("{}[[then]]\n{COPY}", mark(1));
    assert_says(run(&steps, 128, "--sanitize --blocks 0"), 0, "in the 32 of 129 elements");
}

#[test]
fn blocks_must_exist_and_need_the_emulator() {
    assert_says(
        run(&mark(1), 0, "--emulate --blocks 0,4"),
        1,
        "there is no block 4 in a grid of 4",
    );
    assert_says(run(&mark(1), 0, "--emulate --blocks -5"), 1, "there is no block -5");
    assert_says(run(&mark(1), 0, "--blocks 0"), 2, "--emulate");
}
