//! `init`, and launch files with variables and several kernels.

use std::fs;

use super::{Scene, assert_has};

const COUNTERS: &str = ".version 8.0\n.target sm_80\n.address_size 64
    .const .u32 step = 1;
    .global .u32 total = 5;
    .visible .entry count() {
        .reg .b32 %step;
        ld.const.u32 %step, [step];
        red.global.add.u32 [total], %step;
        ret;
    }
    .visible .entry read(.param .u64 out, .param .u32 factor) {
        .reg .b32 %total, %factor;
        .reg .b64 %out;
        ld.param.u64 %out, [out];
        ld.param.u32 %factor, [factor];
        ld.global.u32 %total, [total];
        mul.lo.u32 %total, %total, %factor;
        st.global.u32 [%out], %total;
        ret;
    }";

const IN_TURN: &str = r#"
module = "counters.ptx"
options = ["-arch=sm_90"]
kernel = "count"
grid = [2, 1, 1]
block = [4, 1, 1]

[[then]]
kernel = "read"
grid = [1, 1, 1]
block = [1, 1, 1]
args = [{ ptr = "out" }, { u32 = 2 }]

[buffers]
step = { variable = true, type = "u32", count = 1, value = 10 }
total = { variable = true, type = "u32", count = 1, output = true }
out = { type = "u32", count = 1, output = true }
"#;

#[test]
fn kernels_run_in_turn_on_variables_that_are_set_and_checked() {
    let scene = Scene::new();
    fs::write(scene.path("counters.ptx"), COUNTERS).unwrap();
    fs::write(scene.path("check.toml"), IN_TURN).unwrap();
    fs::write(scene.path("check.out.bin"), 170_u32.to_le_bytes()).unwrap();
    for (total, line) in [(85_u32, "1 passed"), (13, "1 failed")] {
        fs::write(scene.path("check.total.bin"), total.to_le_bytes()).unwrap();
        assert_has(&scene.warpsmith(&["run", "--emulate", "check.toml"]).output, line);
    }
    fs::write(scene.path("check.toml"), IN_TURN.replace("step =", "stride =")).unwrap();
    assert_has(&scene.warpsmith(&["run", "--emulate", "check.toml"]).output, "stride");
}

#[test]
fn init_writes_a_file_that_runs_and_replaces_none() {
    let scene = Scene::new();
    fs::write(scene.path("counters.ptx"), COUNTERS).unwrap();
    assert_has(&scene.warpsmith(&["init", "counters.ptx"]).errors, "choose a kernel with --kernel");
    let arguments = ["init", "counters.ptx", "--kernel=read"];
    assert_has(&scene.warpsmith(&arguments).output, "warpsmith run check.toml --save .");
    assert_has(&scene.read("check.toml"), "{ u32 = 0 },  # factor");
    assert_eq!(scene.warpsmith(&["run", "--emulate", "check.toml", "--save", "."]).status, 0);
    assert_has(&scene.warpsmith(&["run", "--emulate", "check.toml"]).output, "1 passed");
    assert_has(&scene.warpsmith(&arguments).errors, "cannot write check.toml");
}
