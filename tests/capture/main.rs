//! `capture`, `compare`, `reduce` and `init`, with a stand-in for the driver and on the emulator.

#[path = "../common/mod.rs"]
mod common;
mod comparing;
mod launch_files;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

const WARPSMITH: &str = env!("CARGO_BIN_EXE_warpsmith");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/capture");
const PROGRAM: [&str; 3] = ["--", "./program", "kernel.ptx"];

struct Scene(TempDir);

struct Ending {
    status: i32,
    output: String,
    errors: String,
}

impl Scene {
    fn new() -> Self {
        let scene = Self(TempDir::new().unwrap());
        fs::copy(Path::new(SOURCES).join("kernel.ptx"), scene.path("kernel.ptx")).unwrap();
        scene
    }

    fn with_program() -> Option<Self> {
        let (scene, compiler) = (Self::new(), common::tool("cc")?);
        let compile = |source: &str, options: &[&str]| {
            let mut command = Command::new(&compiler);
            command.args(["-std=gnu17", "-w"]).arg(Path::new(SOURCES).join(source)).args(options);
            assert!(command.current_dir(&scene.0).status().unwrap().success());
        };
        compile("driver.c", &["-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", "libcuda.so.1"]);
        compile("program.c", &["-fPIE", "-pie", "-ldl", "-o", "program"]);
        // `warpsmith` looks for this name first, so that a real driver does not get in.
        fs::copy(scene.path("libcuda.so.1"), scene.path("libcuda.so")).unwrap();
        Some(scene)
    }

    /// With the program's first launch in `cases`.
    fn with_cases() -> Option<Self> {
        let scene = Self::with_program()?;
        assert_eq!(scene.capture(&[]).status, 0);
        Some(scene)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn warpsmith(&self, arguments: &[&str]) -> Ending {
        let mut command = Command::new(WARPSMITH);
        command.args(arguments).current_dir(&self.0).env("LD_LIBRARY_PATH", self.0.path());
        let ended = command.output().unwrap();
        let [output, errors] =
            [ended.stdout, ended.stderr].map(|it| String::from_utf8(it).unwrap());
        Ending { status: ended.status.code().unwrap(), output, errors }
    }

    fn capture(&self, options: &[&str]) -> Ending {
        self.warpsmith(&[&["capture", "cases"], options, &PROGRAM].concat())
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn a_captured_launch_replays_with_its_pointers_and_variables() {
    let Some(scene) = Scene::with_program() else { return };
    let Ending { status, output, errors } = scene.capture(&[]);
    // 4 * (1 + 2 + 3) + 3 * 100: each launch was made once.
    assert_eq!((status, output.as_str()), (0, "324\n"), "{errors}");
    assert_has(&errors, "captured 1 launch of 1 kernel");
    assert_has(&errors, "not captured: 1 kernel launched in a graph: in_graph");
    // The variable and three allocations, of which two touch. The reservation is not among them.
    assert_eq!(scene.read("cases/0001-follow.toml").matches("[buffers.").count(), 3);
    for architecture in ["sm_90", "sm_80"] {
        let replay = scene.warpsmith(&["run", "--emulate", "cases", "--arch", architecture]);
        assert_has(&replay.output, "1 passed, 0 failed");
    }
}

#[test]
fn a_cubin_that_ptxas_makes_meanwhile_brings_its_ptx_and_options() {
    let Some((scene, ptxas)) = Scene::with_program().zip(common::tool("ptxas")) else { return };
    let script = "$0 --gpu-name=sm_90a -v -O2 kernel.ptx -o k.cubin && ./program k.cubin";
    scene.warpsmith(&["capture", "cases", "--", "sh", "-c", script, ptxas.to_str().unwrap()]);
    assert_has(&scene.read("cases/0001-follow.toml"), r#"options = ["--gpu-name=sm_90a", "-O2"]"#);
    assert_has(&scene.warpsmith(&["compare", "--emulate", "cases"]).output, "1 same, 0 differ");
}

#[test]
fn a_linked_cubin_is_traced_to_its_ptx() {
    let Some(scene) = Scene::with_program() else { return };
    scene.warpsmith(&["kernel.ptx", "-o", "linked.cubin"]);
    assert_has(&scene.capture(&[]).errors, "captured 1 launch of 1 kernel");
    assert_has(&scene.warpsmith(&["run", "--emulate", "cases"]).output, "1 passed, 0 failed");
}

#[test]
fn launches_are_chosen_by_count_and_equal_data_is_stored_once() {
    let Some(scene) = Scene::with_program() else { return };
    assert_has(
        &scene.capture(&["--skip=1", "--launches=5", "--kernel=oll"]).errors,
        "2 launches of 1 kernel",
    );
    assert_has(&scene.warpsmith(&["run", "--emulate", "cases"]).output, "2 passed, 0 failed");
    // The module, `bias`, `in` with the table that it touches, and three states of `out`.
    assert_eq!(fs::read_dir(scene.path("cases/data")).unwrap().count(), 6);
}

#[test]
fn the_program_keeps_its_results_and_status_when_nothing_can_be_captured() {
    let Some(scene) = Scene::with_program() else { return };
    let arguments =
        [&["capture", "cases", "--max-launch-size=0"], &PROGRAM[..], &["fail"]].concat();
    let Ending { status, output, errors } = scene.warpsmith(&arguments);
    assert_eq!((status, output.as_str()), (7, "324\n"));
    assert_has(&errors, "1 kernel over the limit on the bytes of a launch: follow");
}

#[test]
fn a_folder_with_files_is_refused() {
    let Some(scene) = Scene::with_cases() else { return };
    let again = scene.capture(&[]);
    assert_eq!((again.status, again.output.as_str()), (2, ""));
    assert_has(&again.errors, "it is not empty");
}
