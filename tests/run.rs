//! Launch files, and `warpsmith run` against a stand-in for the CUDA driver.

mod common;

use std::{fs, process::Command};

use tempfile::TempDir;
use warpsmith::Architecture;
use warpsmith_cubin::{Cubin, Kernel, Parameter};
use warpsmith_runner::{Argument, ElementType, Launch, LaunchFile, Pointer, npy};

const LAUNCH: &str = r#"module = "kernel.ptx"
kernel = "k"
grid = [1, 1, 1]
block = [32, 1, 1]
args = [{ ptr = "in", offset = 4 }, { ptr = "out" }, { u32 = 5 }]

[buffers.in]
type = "u32"
count = 2
iota = 37

[buffers.out]
type = "u32"
count = 1
output = true
"#;

fn cubin() -> Cubin {
    let parameters = [(0, 8), (8, 8), (16, 4)].map(|(offset, size)| Parameter { offset, size });
    let kernel = Kernel {
        name: "k".into(),
        code: vec![0],
        parameters: parameters.into(),
        ..Kernel::default()
    };
    Cubin { kernels: vec![kernel], ..Cubin::new(Architecture::SM_90) }
}

fn load(text: &str) -> Result<Launch, String> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("check.toml"), text).unwrap();
    fs::write(folder.path().join("three.bin"), [1, 2, 3]).unwrap();
    fs::write(folder.path().join("check.short.bin"), [0]).unwrap();
    fs::write(folder.path().join("one.NPY"), npy::write(ElementType::U32, &[9, 0, 0, 0])).unwrap();
    let file = LaunchFile::load(&folder.path().join("check.toml"));
    file.map(|file| file.launch).map_err(|failure| failure.to_string())
}

fn contents(keys: &str) -> Vec<u8> {
    load(&format!("{LAUNCH}[buffers.a]\n{}", keys.replace("; ", "\n"))).unwrap().buffers[0]
        .contents()
}

#[test]
fn buffers_are_filled_as_described() {
    assert_eq!(contents("type = 'u16'; count = 2"), [0; 4]);
    assert_eq!(contents("type = 'bf16'; count = 2; value = 1"), [0x80, 0x3f, 0x80, 0x3f]);
    assert_eq!(contents("type = 's8'; count = 4; iota = 100"), [0, 100, 200, 44]);
    assert_eq!(contents("type = 'u8'; count = 5; file = 'three.bin'"), [1, 2, 3, 1, 2]);

    assert_eq!(contents("type = 'u32'; file = 'one.NPY'"), [9, 0, 0, 0]);

    // SplitMix64's first two outputs from the state 0.
    let outputs = [0xe220_a839_7b1d_cdaf_u64, 0x6e78_9e6a_a1b9_65f4];
    assert_eq!(contents("type = 'u8'; count = 2; random = { seed = 0 }"), [0xaf, 0xf4]);
    let ranged = contents("type = 's8'; count = 2; random = { min = -3, max = 3, seed = 0 }");
    assert_eq!(ranged, outputs.map(|bits| ((bits % 7) as i8 - 3) as u8));
    let float = contents("type = 'f32'; count = 1; random = { min = 0, max = 16777216, seed = 0 }");
    assert_eq!(float, ((outputs[0] >> 40) as f32).to_le_bytes());
    let long = contents("type = 'u8'; count = 1048575; random = { seed = 0 }");
    assert_eq!(long[1_048_573..], [0xaf, 0xf4]);
}

#[test]
fn arguments_are_packed() {
    let argument = |text: &str| {
        load(&LAUNCH.replace("{ u32 = 5 }", text)).unwrap().first().arguments[2].clone()
    };
    let plain = |bytes: &[u8]| Argument::Bytes { bytes: bytes.into(), pointers: Vec::new() };
    assert_eq!(argument("{ s16 = -2 }"), plain(&[0xfe, 0xff]));
    assert_eq!(argument("{ u64 = 18446744073709551615 }"), plain(&[0xff; 8]));
    assert_eq!(argument("{ f16 = 1.5 }"), plain(&[0, 0x3e]));
    let pointers = vec![(1, Pointer { buffer: 1, offset: 0 })];
    assert_eq!(
        argument("{ bytes = 'ff0000000000000000', ptrs = [{ at = 1, ptr = 'out' }] }"),
        Argument::Bytes { bytes: vec![0xff, 0, 0, 0, 0, 0, 0, 0, 0], pointers }
    );
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let windows = format!("\u{feff}{}", LAUNCH.replace('\n', "\r\n"));
    assert_eq!(load(&windows).unwrap(), load(LAUNCH).unwrap());
}

#[test]
fn mistakes_are_named() {
    let mistakes = [
        ("block =", "blocks =", "line 4: unknown field `blocks`"),
        ("module", "m\0o\0d\0u\0l\0e\0", "UTF-16"),
        ("iota", "ramp", "line 10: unknown field `ramp`"),
        ("[1, 1, 1]", "[1, 1, 1, 1]", "grid needs three numbers"),
        ("[1, 1, 1]", "[1, 0, 1]", "may be 0"),
        ("[32, 1, 1]", "[64, 32, 1]", "exceeds 1024 threads"),
        ("\"k\"", "\"other\"", "no kernel other; it has k"),
        ("u32 = 5", "i32 = 5", "argument 3: unknown key `i32`"),
        ("u32 = 5", "u32 = 1.5", "argument 3: 1.5 is no u32"),
        ("u32 = 5", "u32 = 5, offset = 1", "argument 3: expected exactly one of"),
        ("u32 = 5", "u64 = 5", "argument 3 has 8 bytes, but the kernel takes 4"),
        ("u32 = 5", "bytes = 'abc'", "pairs of hexadecimal digits"),
        ("u32 = 5", "bytes = '00', ptrs = [{ at = 0, ptr = 'in' }]", "runs past the end"),
        (", { u32 = 5 }", "", "k takes 3 arguments, not 2"),
        ("ptr = \"out\"", "ptr = \"c\"", "argument 2: there is no buffer c"),
        ("iota = 37", "iota = 37\nvalue = 1", "buffer in: give at most one of"),
        ("iota = 37", "file = 'three.bin'", "does not hold whole u32 values"),
        ("iota = 37", "file = 'one.NPY'", "holds 1 values, but the count is 2"),
        ("iota = 37", "random = { min = 2, max = 1, seed = 1 }", "2 to 1 is not a range"),
        ("count = 2", "count = 9000000000000", "exceed the limit"),
        (
            "output = true",
            "[buffers.short]\ntype = 'u8'\ncount = 2\noutput = true",
            "1 bytes, not 2",
        ),
    ];
    for (right, wrong, complaint) in mistakes {
        let checked = load(&LAUNCH.replace(right, wrong))
            .and_then(|launch| launch.kernel_in(&cubin()).map(drop).map_err(|it| it.to_string()));
        assert!(checked.as_ref().is_err_and(|it| it.contains(complaint)), "{wrong}: {checked:?}");
    }
}

/// A folder that holds a cubin and the fake driver.
struct Bench(TempDir);

impl Bench {
    fn new() -> Option<Self> {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("k.cubin"), cubin().write()).unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/fake_driver.c");
        let mut compiler = Command::new(common::tool("cc")?);
        // The driver is looked for under this name first, so that a real one does not get in.
        compiler.args(["-shared", "-fPIC", source, "-o", "libcuda.so"]).current_dir(&folder);
        assert!(compiler.status().unwrap().success());
        Some(Self(folder))
    }

    fn add(&self, name: &str, behaviour: u32, expected: Option<u32>) {
        let text = LAUNCH.replace("grid = [1", &format!("grid = [{behaviour}"));
        fs::write(self.0.path().join(format!("{name}.toml")), text).unwrap();
        if let Some(word) = expected {
            fs::write(self.0.path().join(format!("{name}.out.bin")), word.to_le_bytes()).unwrap();
        }
    }

    fn run(&self, flag: &str) -> (Option<i32>, String) {
        self.warpsmith(&["run", ".", "--cubin", "k.cubin", flag])
    }

    fn warpsmith(&self, arguments: &[&str]) -> (Option<i32>, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warpsmith"));
        command.args(arguments).current_dir(&self.0);
        let output = command.env("LD_LIBRARY_PATH", self.0.path()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    }
}

#[test]
fn launches_go_on_after_every_kind_of_failure() {
    let Some(bench) = Bench::new() else { return };
    for behaviour in 1..=6 {
        bench.add(&behaviour.to_string(), behaviour, Some(42));
    }
    bench.add("7", 1, Some(43));
    bench.add("8", 1, None);
    bench.add("bench", 2, None);
    let report = "\
ok   ./1.toml
FAIL ./2.toml: cuCtxSynchronize: ILLEGAL_ADDRESS
FAIL ./3.toml: no result in 2 s
FAIL ./4.toml: the driver's process died
FAIL ./5.toml: wrote outside out
FAIL ./6.toml: changed its input in: 1 of 2 differ, first [1] = 38, expected 37
FAIL ./7.toml: out: 1 of 1 differ, first [0] = 42, expected 43
FAIL ./8.toml: not compared, no expected file: out; --save records one
1 passed, 7 failed
";
    assert_eq!(bench.run("--timeout=2"), (Some(1), report.into()));
}

#[test]
fn only_benchmarks_are_timed() {
    let Some(bench) = Bench::new() else { return };
    bench.add("bench", 1, Some(42));
    bench.add("check", 1, Some(42));
    let report = "ok   ./bench.toml: 2000.0 us\nok   ./check.toml\n2 passed, 0 failed\n";
    assert_eq!(bench.run("--bench"), (Some(0), report.into()));
}

#[test]
fn the_path_of_a_launch_is_explained() {
    let Some(bench) = Bench::new() else { return };
    bench.add("check", 1, Some(42));
    let (status, text) = bench.run("--explain");
    let wanted = [
        "image 1, cubin for sm_90",
        "c[0x0][0x210]     8 bytes  the address of in +4",
        "c[0x0][0x220]     4 bytes  05 00 00 00",
        "The driver agrees: 32 on each of the 4 multiprocessors of the Stand-in",
        "0.01 waves of 128",
        "ms  starting the driver",
        "ms  loading the module",
    ];
    wanted.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in\n{text}"));
    assert_eq!(status, Some(0));
}

#[test]
fn buffers_come_from_and_go_to_npy_files() {
    let Some(bench) = Bench::new() else { return };
    let path = |name| bench.0.path().join(name);
    fs::write(path("in.npy"), npy::write(ElementType::U32, &[0, 0, 0, 0, 9, 0, 0, 0])).unwrap();
    let launch = LAUNCH.replace("type = \"u32\"\ncount = 2\niota = 37", "file = 'in.npy'");
    fs::write(path("check.toml"), &launch).unwrap();
    let (status, text) = bench.run("--save=.");
    assert!(status == Some(0) && text.ends_with("0 passed, 0 failed, 1 not compared\n"), "{text}");
    assert_eq!(
        fs::read(path("check.out.npy")).unwrap(),
        npy::write(ElementType::U32, &[14, 0, 0, 0])
    );

    // What was saved is now what is expected.
    fs::write(path("check.toml"), launch.replace("u32 = 5", "u32 = 6")).unwrap();
    assert!(bench.run("--save=.").1.contains("check.out.npy is not written"));
    assert!(bench.run("--save=got").1.contains("FAIL") && path("got/check.out.npy").exists());
    assert!(bench.run("--timeout=9").1.contains("first [0] = 15, expected 14"));
    fs::write(path("check.toml"), launch.replace("file =", "type = 'f32'\nfile =")).unwrap();
    assert!(bench.run("--timeout=9").1.contains("in.npy: it holds u32, not f32"));
}

#[test]
fn a_run_that_skips_everything_does_not_pass() {
    let Some(bench) = Bench::new() else { return };
    bench.add("check", 1, Some(42));
    let run = |body: &str| {
        let ptx = format!(".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {{ {body} }}");
        fs::write(bench.0.path().join("kernel.ptx"), ptx).unwrap();
        bench.warpsmith(&["run", ".", "--emulate", "--arch=sm_80"])
    };
    let (status, text) = run("barrier.cluster.arrive;");
    assert!(status == Some(2) && text.ends_with("0 passed, 0 failed, 1 skipped\n"), "{text}");
    let (status, text) = run("bogus;");
    assert!(status == Some(1) && text.starts_with("FAIL"), "{text}");
}

#[test]
fn tuning_keeps_a_cubin_that_its_options_make_again() {
    let Some(bench) = Bench::new() else { return };
    let ptx = ".version 8.0\n.target sm_90\n.address_size 64
        .entry k(.param .u64 in, .param .u64 out, .param .u32 n) {
            .reg .b64 %in, %out;\n.reg .b32 %a, %n;
            ld.param.u64 %in, [in];\nld.param.u64 %out, [out];\nld.param.u32 %n, [n];
            ld.global.u32 %a, [%in];\nadd.u32 %a, %a, %n;\nst.global.u32 [%out], %a;
        }";
    fs::write(bench.0.path().join("kernel.ptx"), ptx).unwrap();
    bench.add("right", 1, Some(42));
    let (status, text) = bench.warpsmith(&["tune", "right.toml"]);
    assert!(status == Some(0) && text.contains("*     2000.0 us  (the default)"), "{text}");
    let tuned = || fs::read(bench.0.path().join("right.tuned.cubin")).unwrap();
    let (kept, (_, command)) = (tuned(), text.split_once("with: warpsmith").unwrap());
    assert_eq!(bench.warpsmith(&Vec::from_iter(command.split_whitespace())).0, Some(0));
    assert_eq!(tuned(), kept);

    bench.add("wrong", 1, Some(43));
    assert_eq!(bench.warpsmith(&["tune", "wrong.toml"]).0, Some(1));
    assert!(!bench.0.path().join("wrong.tuned.cubin").exists());
}
