//! `exec` under programs that compile at run time: with a stand-in for the driver, and with NVIDIA's
//! own NVRTC and nvJitLink.

use warpsmith_cubin::{Cubin, fatbin};
use warpsmith_emulator::Emulator;
use warpsmith_runner::{Buffer, ElementType, Launch};

use super::{Folder, MODULE, Run, common};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command_line/jit");
const WARPSMITH: &str = env!("CARGO_BIN_EXE_warpsmith");

const CALLER: &str =
    "__device__ int f(int); extern \"C\" __global__ void k(int *p) { *p = f(*p + 20); }";
const CALLEE: &str = "__device__ int f(int x) { return 2 * x + 1; }";

impl Folder {
    #[track_caller]
    fn succeed(&self, script: &str) -> Run {
        let run = self.shell(script);
        assert_eq!(run.status, 0, "{script}\n{}{}", run.stdout, run.stderr);
        run
    }

    fn with_driver() -> Option<Self> {
        common::tool("cc")?;
        let folder = Self::new();
        folder.succeed(&format!(
            "cc -w -shared -fPIC -Wl,-Bsymbolic,-soname,libcuda.so.1 '{SOURCES}/driver.c' -o libcuda.so.1 && \
             cc -w -std=gnu17 '{SOURCES}/load.c' libcuda.so.1 -ldl -Wl,-rpath,$PWD -o load"
        ));
        Some(folder)
    }

    /// With `linked`, `opened` and `plugin`, which are compile.c in three forms.
    fn with_compilers() -> Option<Self> {
        let libraries = common::toolkit_file("lib/libnvrtc.so.13")?.with_file_name("");
        let folder =
            Self::new().with("a", CALLER).with("b", CALLEE).with("ab", [CALLER, CALLEE].concat());
        let build = format!(
            "{} -w '{SOURCES}/compile.c' -I'{libraries}../include' -L'{libraries}' \
             -Wl,--disable-new-dtags,-rpath,'{libraries}'",
            common::tool("cc")?.display(),
            libraries = libraries.display()
        );
        let linking = "-l:libnvrtc.so.13 -l:libnvJitLink.so.13";
        folder.succeed(&format!(
            "{build} {linking} -o linked && {build} -DBY_NAME -ldl -o opened && \
             {build} {linking} -shared -fPIC -o compile.so && cc '{SOURCES}/plugin.c' -ldl -o plugin"
        ));
        Some(folder)
    }

    /// Runs `line`, which may start with options of `exec`, with those variables set.
    fn exec(&self, variables: &str, line: &str) -> Run {
        self.shell(&format!("rm -f got.*; GPUS=90 {variables} '{WARPSMITH}' exec {line}"))
    }

    /// What the command makes of a file.
    fn assembled(&self, line: &str) -> Option<Vec<u8>> {
        assert_eq!(self.run(&format!("{line} -o expected")).status, 0);
        self.read("expected")
    }

    fn assert_computes_41(&self, cubin: &str) {
        let mut launch = Launch::new("k", [1; 3], [1; 3]);
        launch.pass_buffer(Buffer::output("p", ElementType::S32, 41_i32.to_le_bytes().into()));
        launch.run(&mut Emulator::default(), &self.read(cubin).unwrap()).unwrap();
    }
}

#[track_caller]
fn assert_closes_with(run: &Run, status: i32, end: &str) {
    let line = run.stderr.lines().find(|line| line.starts_with("warpsmith: ")).unwrap_or_default();
    assert!(
        run.status == status && line.ends_with(end),
        "{}: {}{}",
        run.status,
        run.stdout,
        run.stderr
    );
}

#[test]
fn the_driver_gets_cubins_under_the_callers_options() {
    let Some(folder) = Folder::with_driver() else { return };
    for (line, options) in [
        ("file k.ptx", ""),
        ("module k.ptx 7=0 13=1", "-O0 -lineinfo"),
        ("module k.ptx 7=4 11=1", "-g"),
        ("module k.ptx 31=2 32=64", "-minnctapersm=2 -maxntid=64"),
        ("module k.ptx 0=32", "-maxrregcount=32"),
        ("module k.ptx 1=1024", "-maxrregcount=64"),
        ("link k.ptx 7=1", "-c -O1"),
        ("link k.ptx 9=65626", "-c -arch=sm_90a"),
    ] {
        let run = folder.exec("", &format!("--strict ./load {line}"));
        assert_closes_with(&run, 0, "assembled 1 module (1 kernel), 1 for the driver");
        assert!(folder.read("got.1") == folder.assembled(&format!("k.ptx {options}")), "{line}");
    }
}

#[test]
fn the_drivers_logs_are_filled_within_their_sizes() {
    let Some(folder) = Folder::with_driver() else { return };
    let folder = folder.with("bad.ptx", MODULE.replace("%tid.x", "zz"));
    for way in ["module", "link"] {
        let log = folder.exec("", &format!("./load {way} k.ptx 12=1")).stdout;
        assert!(log.contains("Compiling entry function 'k' for 'sm_90'"), "{log}");
        let run = folder.exec("", &format!("./load {way} bad.ptx"));
        assert_closes_with(&run, 218, "refused 1");
        assert_eq!(run.stdout, "ptxas application ptx input, line 9; error   : Unknown symbol '");
        assert_eq!(folder.read("got.1"), None);
    }
}

#[test]
fn a_fatbins_ptx_is_assembled_for_the_gpus_that_lack_a_cubin() {
    let Some(folder) = Folder::with_driver() else { return };
    let folder = folder.with("k.ptx", MODULE.replace("sm_90", "sm_80"));
    folder.run("fatbin create k.ptx --arch sm_80 --option=-O0 -o fat");
    assert_closes_with(&folder.exec("GPUS=86", "./load library fat"), 0, "(0 kernels)");
    assert!(folder.read("got.1") == folder.read("fat"));
    for (variables, way, options) in [
        ("", "library", "-O0"),
        ("GPUS=86 CUDA_FORCE_PTX_JIT=1", "library", "-O0 -arch=sm_86"),
        ("", "objects", "-O0 -c"),
    ] {
        folder.exec(variables, &format!("./load {way} fat"));
        let got = folder.read("got.1").unwrap();
        let got = fatbin::images(&got).unwrap()[0].contents().unwrap();
        assert!(got.starts_with(&folder.assembled(&format!("k.ptx {options}")).unwrap()), "{way}");
    }
    folder.exec("GPUS=80,90", "./load library fat");
    let both = folder.read("got.1").unwrap();
    let both = fatbin::images(&both)
        .unwrap()
        .into_iter()
        .map(|it| format!("{} {}", it.kind, it.architecture));
    assert_eq!(Vec::from_iter(both), ["cubin sm_80", "cubin sm_90"]);
}

#[test]
fn what_is_not_assembled_is_named() {
    let Some(folder) = Folder::with_driver() else { return };
    for (variables, line, end) in [
        ("GPUS=70", "./load module k.ptx", "handed 1 to the driver (sm_70)"),
        ("", "--only sm_80 ./load link k.ptx", "handed 1 to the driver (sm_90)"),
        ("", "./load module k.ptx 19=1", "handed 1 to the driver (PTX with variables of the host)"),
        ("", "--no-preload ./load module k.ptx", "assembled 0 modules (0 kernels)"),
    ] {
        assert_closes_with(&folder.exec(variables, line), 0, end);
        assert_eq!(folder.read("got.1").unwrap(), MODULE.as_bytes());
    }
    assert_closes_with(&folder.exec("GPUS=70", "--strict ./load module k.ptx"), 218, "refused 1");

    let mut cubin = folder.assembled("k.ptx").unwrap();
    assert!(!folder.exec("", "./load module expected").stderr.contains("Not reached"));
    while let Some(at) = cubin.windows(9).position(|it| it == b"warpsmith") {
        cubin[at] = b'x';
    }
    let run = folder.with("foreign", cubin).exec("", "./load module foreign");
    assert!(run.stderr.contains("Not reached: 1 cubin of another assembler's"), "{}", run.stderr);
}

#[test]
fn the_drivers_modules_are_cached_by_their_options() {
    let Some(folder) = Folder::with_driver() else { return };
    for (variables, options, end) in [
        ("", "", "for the driver"),
        ("", "7=0", "for the driver"),
        ("CUDA_CACHE_DISABLE=1", "", "for the driver"),
        ("CUDA_CACHE_PATH=small CUDA_CACHE_MAXSIZE=100", "", "for the driver"),
        ("CUDA_CACHE_PATH=small CUDA_CACHE_MAXSIZE=100", "", "for the driver"),
        ("", "", "1 from the cache"),
    ] {
        let run = folder.exec(variables, &format!("--strict ./load module k.ptx {options}"));
        assert_closes_with(&run, 0, end);
    }
    assert!(folder.read("got.1") == folder.assembled("k.ptx"));
}

#[test]
fn a_shim_serves_the_driver_whatever_its_name() {
    let Some(folder) = Folder::with_driver() else { return };
    folder.run_words(&["shim", "a shim"]);
    assert_eq!(folder.succeed(". './a shim/activate'; GPUS=90 ./load module k.ptx").stderr, "");
    assert!(folder.read("got.1") == folder.assembled("k.ptx"));
}

#[test]
fn nvrtc_is_served_however_it_is_found() {
    let Some(folder) = Folder::with_compilers() else { return };
    for (line, options) in [
        ("linked ab -arch=sm_90", ""),
        ("opened ab --gpu-architecture sm_80 -fmad=false -Xptxas -O1", "-arch=sm_80 -O1"),
        ("plugin ab -arch=sm_90a -rdc=true --maxrregcount=32", "-arch=sm_90a -c -maxrregcount=32"),
        ("linked ab -G -arch sm_90 -rdc false", "-g"),
        ("linked ab -arch=sm_90 -G -dopt=on", "-lineinfo"),
    ] {
        assert_closes_with(&folder.exec("", &format!("--strict ./{line}")), 0, "1 for NVRTC");
        assert!(
            folder.read("ab.cubin") == folder.assembled(&format!("ab.ptx {options}")),
            "{line}"
        );
    }
    folder.assert_computes_41("ab.cubin");

    let run = folder.exec("", "./opened a -arch=sm_90 -Xptxas=-v");
    assert_closes_with(&run, 6, "refused 1");
    assert!(run.stdout.contains("_Z1fi"), "{}", run.stdout);
    let run = folder.exec("", "--only sm_80 ./opened ab -arch=sm_90");
    assert_closes_with(&run, 0, "handed 1 to NVRTC (sm_90)");
    folder.assert_computes_41("ab.cubin");
    for options in ["-arch=compute_90", "-arch=sm_90 -dlto", ""] {
        assert_closes_with(&folder.exec("", &format!("./linked ab {options}")), 0, "(0 kernels)");
    }
}

#[test]
fn nvjitlink_is_served_for_ptx_fatbins_and_lto() {
    let Some(folder) = Folder::with_compilers() else { return };
    folder.succeed(
        "for f in a b; do ./linked $f -arch=sm_90 -dc && ./linked $f -arch=sm_90 -dlto; done",
    );
    folder.run("fatbin create b.ptx --arch none -o b.fatbin");
    for (line, end) in [
        ("linked link -arch=sm_90 a.ptx b.ptx", "2 for nvJitLink"),
        ("opened link -arch=sm_90 a.cubin b.fatbin", "1 for nvJitLink"),
        ("plugin link -arch=sm_90 -lto a.lto b.lto", "1 for nvJitLink"),
        ("opened link -arch=sm_90 -lto a.lto b.ptx", "2 for nvJitLink"),
        ("linked link -arch=sm_90 -lto a.ptx b.lto", "functions that other inputs call)"),
    ] {
        assert_closes_with(&folder.exec("", &format!("./{line}")), 0, end);
        folder.assert_computes_41("link.cubin");
        let cubin = folder.read("link.cubin").unwrap();
        assert!(cubin.windows(9).any(|it| it == b"warpsmith"), "{line}");
    }
    let run = folder.exec("", "./linked link -arch=sm_90 -lto -O0 -verbose a.lto b.lto");
    let registers =
        Cubin::read(&folder.read("link.cubin").unwrap()).unwrap().kernels[0].register_count;
    assert!(run.stdout.contains(&format!("Used {registers} registers")), "{}", run.stdout);
    let run = folder.exec("", "./linked link -arch=sm_90 -lto a.lto");
    assert_closes_with(&run, 4, "refused 1");
    assert!(run.stdout.contains("_Z1fi"), "{}", run.stdout);
}
