//! The ptxas command line, as callers see it.

mod bad_input;
#[path = "../common/mod.rs"]
mod common;
mod fatbins;
mod jit;
mod modes;
mod substitute;
mod toolkits;
mod whole_builds;

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    process::{Command, Stdio},
};

use tempfile::TempDir;
use warpsmith::{Architecture, OptimizationLevel, cli::parse_options};
use warpsmith_cubin::{Cubin, Kernel};
use warpsmith_isa::{Control, Instruction, encode};

const MODULE: &str = "\
.version 8.0
.target sm_90
.address_size 64
.visible .entry k(.param .u64 out)
{
.reg .b64 %address;
.reg .b32 %thread;
ld.param.u64 %address, [out];
mov.u32 %thread, %tid.x;
st.global.u32 [%address], %thread;
ret;
}
";

struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

/// A folder that holds `k.ptx`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap()).with("k.ptx", MODULE)
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.0.path().join(name)).ok()
    }

    fn run(&self, line: &str) -> Run {
        self.run_words(&line.split_whitespace().collect::<Vec<_>>())
    }

    fn run_words(&self, words: &[&str]) -> Run {
        self.run_program(env!("CARGO_BIN_EXE_warpsmith"), words)
    }

    fn shell(&self, script: &str) -> Run {
        self.run_program("sh", &["-c", script])
    }

    /// Runs with the module on standard input.
    fn run_program(&self, program: impl AsRef<OsStr>, words: &[&str]) -> Run {
        let mut command = Command::new(program);
        command.env("XDG_CACHE_HOME", self.0.path().join("cache"));
        command.args(words).current_dir(&self.0).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The program need not read it.
        let _ = child.stdin.take().unwrap().write_all(MODULE.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().unwrap();
        Run { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

fn options(line: &str) -> warpsmith::Options {
    parse_options(line.split_whitespace()).unwrap()
}

#[test]
fn every_spelling_of_a_value_is_read() {
    for line in ["-arch=sm_90a", "-arch sm_90a", "--gpu-name=sm_90a", "--gpu-name sm_90a -m64"] {
        assert_eq!(options(line).architecture, Architecture::SM_90A, "{line}");
    }
    for line in ["-O0", "-O=0", "--opt-level 0", "-g", "-O3 -O0", "-g -O0 -lineinfo"] {
        assert_eq!(options(line).level, OptimizationLevel::O0, "{line}");
    }
    for line in ["", "-O", "-O5"] {
        assert_eq!(options(line).level, OptimizationLevel::O3, "{line}");
    }
    assert!(!options("--fmad false").fuse_multiply_add);
    assert_eq!(options("--disable-pass a,b --disable-pass=c").disabled_passes, ["a", "b", "c"]);
}

#[test]
fn register_limits_are_kept_within_the_architecture() {
    let limits = [("40", Some(40)), ("0x20", Some(32)), ("10", Some(24)), ("300", None)];
    for (value, limit) in limits.into_iter().chain([("archmax", Some(255))]) {
        assert_eq!(options(&format!("-maxrregcount={value}")).max_registers, limit, "{value}");
    }
}

#[test]
fn the_options_of_real_callers_are_accepted() {
    for line in [
        "-arch=sm_90a -m64 -g --dont-merge-basicblocks --return-at-end",
        "-arch=sm_90a --Ofast-compile=max -split-compile=2 -split-compile=2 --generate-line-info",
        "-lineinfo -suppress-debug-info --fmad=false -v --regAllocOptLevel=2 --gpu-name=sm_90a",
        "-arch=sm_90a --warn-on-spills -dlcm=ca -o out",
        "-jobserver -arch=sm_90a -v2 --enable-func-clone-sc=true --apply-controls tuned.bin",
    ] {
        assert_eq!(options(line).architecture, Architecture::SM_90A, "{line}");
    }
}

#[test]
fn a_bad_option_is_named_and_nothing_is_written() {
    let folder = Folder::new().with("loop", "-optf loop");
    for (line, message) in [
        ("--bogus", "Unknown option '-bogus'"),
        ("--arch=sm_90", "Unknown option '-arch'"),
        ("-gpu-name=sm_90", "Unknown option '-gpu-name'"),
        ("-oFILE", "Unknown option '-oFILE'"),
        ("-arch=sm_91", "Value 'sm_91' is not defined for option 'gpu-name'"),
        ("-arch=sm_110", "Value 'sm_110' is not defined for option 'gpu-name': warpsmith"),
        ("--cuda-release=11.8", "'11.8' is not a CUDA release from 12.0 to 13.5"),
        ("-m32", "Value '32' is not defined for option 'machine'"),
        ("-maxrregcount=many", "Invalid value 'many' for option 'maxrregcount'"),
        ("-fmad=1", "'1': expected true or false"),
        ("-Ox", "'x': expected a number"),
        ("-o", "argument expected after '-o'"),
        ("-v=1", "no argument expected after '-v'"),
        ("-g -O3", "Optimized debugging not supported"),
        ("-sp-bounds-check", "Option '--sp-bounds-check' (-sp-bounds-check) is not supported"),
        ("-dlcm=wb", "Value 'wb' is not a cache operator of a load"),
        ("-maxregcount=9", "Unknown option '-maxregcount'; did you mean -maxrregcount?"),
        ("-optf missing", "Could not open options file 'missing'"),
        ("-optf loop", "More than 256 options files"),
    ] {
        let run = folder.run(&format!("k.ptx {line}"));
        assert_eq!(run.status, 255, "{line}");
        assert!(
            run.stderr.starts_with(&format!("warpsmith fatal   : {message}")),
            "{}",
            run.stderr
        );
        assert_eq!(folder.read("elf.o"), None);
    }
}

#[test]
fn version_and_help_have_what_callers_parse() {
    let folder = Folder::new();
    let version = folder.run("--version").stdout;
    assert_eq!(version.lines().nth(3), Some("Cuda compilation tools, release 13.0, V13.0.88"));
    assert_eq!(version.matches("release").count(), 1);

    let older = folder.run("--cuda-release 12.8.93 --version").stdout;
    assert_eq!(older.lines().nth(3), Some("Cuda compilation tools, release 12.8, V12.8.93"));
    assert_eq!(
        folder.run("--list-arch").stdout,
        "75\n80\n86\n87\n88\n89\n90\n100\n103\n120\n121\n"
    );

    let versions = folder.run("--list-version").stdout;
    assert!(versions.starts_with("1.0\n") && versions.ends_with("\n9.4\n9.5\n"));

    let (bare, help) = (folder.run(""), folder.run("-h"));
    assert!(bare.status == 0 && (5..=25).contains(&bare.stdout.lines().count()));
    let quoted: Vec<_> = help.stdout.split('\'').filter(|part| part.starts_with("sm_")).collect();
    assert_eq!(quoted.join(" ").replace("sm_", ""), "75 80 86 87 88 89 90 90a 100 103 120 121");
}

#[test]
fn the_version_probe_of_xla_gets_one_quoted_version() {
    let run = Folder::new().run_words(&["-arch=compute_90", "--input-as-string", ".version 99.99"]);
    assert_eq!(run.status, 255);
    assert!(run.stderr.starts_with("warpsmith application ptx input, line 1; fatal   : "));
    assert_eq!(run.stderr.split('\'').skip(1).collect::<Vec<_>>()[0], "9.5");
    assert_eq!(run.stderr.matches('\'').count(), 2);
}

#[test]
fn a_virtual_architecture_checks_and_writes_nothing() {
    let folder = Folder::new().with("bad.ptx", MODULE.replace("%tid.x", "zz"));
    assert_eq!(folder.run("-arch=compute_120 -m64 -c k.ptx").status, 0);
    assert_eq!(folder.read("elf.o"), None);
    let run = folder.run("-arch=compute_90 bad.ptx");
    assert_eq!(run.status, 255);
    assert!(run.stderr.starts_with("warpsmith bad.ptx, line 9; error   : "), "{}", run.stderr);
    assert!(run.stderr.ends_with("\nwarpsmith fatal   : Ptx assembly aborted due to errors\n"));
}

#[test]
fn warnings_can_be_hidden_or_made_errors() {
    let folder = Folder::new();
    let outcome = |more| {
        let run = folder.run(&format!("-arch=compute_90 -O1 -O2 k.ptx {more}"));
        (run.status, run.stderr.split(':').next().unwrap().to_owned())
    };
    assert_eq!(outcome(""), (0, "warpsmith warning ".into()));
    assert_eq!(outcome("-Werror"), (255, "warpsmith error   ".into()));
    assert_eq!(outcome("-Werror -w"), (0, "".into()));
}

#[test]
fn every_way_of_giving_the_module_makes_the_same_cubin() {
    let folder = Folder::new()
        .with("latin1.ptx", [b"// \xa9\n", MODULE.as_bytes()].concat())
        .with("a b.ptx", MODULE)
        .with("options", "\"a b.ptx\"\r\n-o out");
    assert_eq!(folder.run("k.ptx").stderr, "");
    let cubin = folder.read("elf.o").unwrap();
    assert!(cubin.starts_with(b"\x7fELF"));
    for input in [&["-"][..], &["latin1.ptx"], &["-ias", MODULE], &["-optf", "options"]] {
        assert_eq!(folder.run_words(&[input, &["-o", "out"]].concat()).stderr, "");
        assert_eq!(folder.read("out").as_ref(), Some(&cubin), "{input:?}");
        fs::remove_file(folder.0.path().join("out")).unwrap();
    }
}

#[test]
fn a_failure_leaves_an_earlier_cubin_alone() {
    let folder = Folder::new().with("bad.ptx", MODULE.replace("ret;", "ret")).with("elf.o", "old");
    for line in ["bad.ptx", "missing.ptx", "k.ptx -e other", "k.ptx -maxrregcount=1 -Werror"] {
        assert_eq!(folder.run(line).status, 255, "{line}");
        assert_eq!(folder.read("elf.o").unwrap(), b"old");
    }
}

#[test]
fn being_killed_while_writing_leaves_an_earlier_cubin_alone() {
    let folder = Folder::new().with("elf.o", "old");
    // The cubin is larger than the one block that a file may have.
    let script =
        format!("ulimit -c 0; ulimit -f 1; '{}' k.ptx; exit $?", env!("CARGO_BIN_EXE_warpsmith"));
    assert!(folder.shell(&script).status > 128);
    assert_eq!(folder.read("elf.o").unwrap(), b"old");
}

#[test]
fn an_output_stays_a_link_and_an_open_file_gets_the_cubin() {
    let folder = Folder::new().with("old", "old").with("held", "");
    folder.shell("chmod 640 old; ln -s old link; ln -s new dangling");
    let held = fs::File::open(folder.0.path().join("held")).unwrap();
    for output in ["elf.o", "link", "dangling", "held"] {
        assert_eq!(folder.run(&format!("k.ptx -o {output}")).stderr, "");
    }
    let cubin = folder.read("elf.o").unwrap();
    assert!(folder.read("old").unwrap() == cubin && folder.read("new").unwrap() == cubin);
    assert_eq!(held.metadata().unwrap().len(), cubin.len() as u64);
    assert_eq!(folder.shell("stat -c %a old").stdout, "640\n");
}

#[test]
fn no_output_replaces_an_input() {
    let folder = Folder::new();
    folder.shell("ln -s k.ptx link");
    folder.run("k.ptx --emit sass=k.sass");
    let inputs = || ["k.ptx", "k.sass", "elf.o"].map(|name| folder.read(name).unwrap());
    let before = inputs();
    for line in [
        "k.ptx -o ./k.ptx",
        "k.ptx -o link",
        "k.ptx --emit sass=k.ptx",
        "asm k.sass -o k.sass",
        "fatbin create elf.o -o elf.o",
    ] {
        let run = folder.run(line);
        assert!(run.status != 0 && run.stderr.contains("is also an input"), "{line}");
    }
    assert_eq!(inputs(), before);
}

#[test]
#[cfg(target_os = "linux")]
fn a_failed_write_is_an_error() {
    let folder = Folder::new();
    assert_eq!(folder.run("k.ptx -o /dev/null").status, 0);
    std::os::unix::fs::symlink("/dev/full", folder.0.path().join("full")).unwrap();
    for output in ["full", "missing/out"] {
        let run = folder.run(&format!("k.ptx -o {output}"));
        assert_eq!(run.status, 255);
        assert!(run.stderr.contains(&format!("Output file '{output}' could not be")));
    }
}

#[test]
fn cache_options_act_as_the_operators_would() {
    let copy = |load: &str, store: &str| {
        let accesses = format!("ld.global{load}.u32 %thread, [%address+64]; st.global{store}");
        MODULE.replace("st.global", &accesses)
    };
    for (written, options, meant) in [
        (("", ""), "-dlcm=cg -dscm=wt", (".cg", ".wt")),
        ((".cs", ".cs"), "-dlcm=cg -dscm=wt", (".cs", ".cs")),
        ((".cs", ".cs"), "-flcm=cv -fscm=cg", (".cv", ".cg")),
        ((".nc", ".volatile"), "-flcm=cv -fscm=cg", (".nc", ".volatile")),
    ] {
        let folder =
            Folder::new().with("a", copy(written.0, written.1)).with("b", copy(meant.0, meant.1));
        assert_eq!(
            folder.run(&format!("a -o x {options}")).stderr + &folder.run("b -o y").stderr,
            ""
        );
        assert_eq!(folder.run("dis x").stdout, folder.run("dis y").stdout, "{written:?} {options}");
    }
}

#[test]
fn launch_bounds_come_from_the_kernel_before_the_command_line() {
    let folder = Folder::new()
        .with("two.ptx", format!("{MODULE}.visible .entry j() .maxntid 1024 {{ ret; }}"));
    let bounds = |options: &str| {
        assert_eq!(folder.run(&format!("two.ptx {options}")).stderr, "");
        let mut kernels = Cubin::read(&folder.read("elf.o").unwrap()).unwrap().kernels;
        kernels.sort_by(|a, b| b.name.cmp(&a.name));
        Vec::from_iter(
            kernels.iter().map(|it| (it.max_threads.map(|[x, y, z]| x * y * z), it.register_limit)),
        )
    };
    assert_eq!(bounds("-maxntid 256,2 -minnctapersm 2")[0], (Some(512), Some(64)));
    assert_eq!(bounds("-maxntid 512 -e j"), [(Some(1024), Some(64))]);
    assert_eq!(bounds("-maxrregcount 40"), [(None, Some(40)), (Some(1024), Some(64))]);
    assert_eq!(bounds("-maxrregcount 40 -override-directive-values")[1], (Some(1024), Some(40)));
}

#[test]
fn the_functions_of_an_object_have_a_register_limit_of_their_own() {
    let each = |text: &str| String::from_iter((0..40).map(|it| text.replace('#', &it.to_string())));
    let (loads, stores) = (each("ld.volatile.u32 r#, [a];"), each("st.volatile.u32 [a], r#;"));
    let function =
        format!(".visible .func f(.reg .b64 a) {{ .reg .b32 r<40>; {loads} {stores} ret; }}");
    let folder = Folder::new().with("f.ptx", format!("{MODULE}{function}"));
    let report = |options| folder.run(&format!("-c -v f.ptx {options}")).stderr;
    let frames = |options| {
        Vec::from_iter(report(options).lines().filter(|it| it.contains("spill")).map(String::from))
    };
    assert_eq!(frames("-func-maxrregcount=24"), frames("-maxrregcount=24"));
    assert_eq!(frames("-func-maxrregcount=255 -maxrregcount=24"), frames(""));
    assert_ne!(frames("-func-maxrregcount=24"), frames(""));
}

#[test]
fn completions_have_the_commands_and_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Folder::new().run(&format!("completions {shell}")).stdout;
        assert!(script.contains("extract") && script.contains("gpu-name"), "{shell}");
    }
}

#[test]
fn verbose_names_each_kernel() {
    let run = Folder::new().run("k.ptx -v -e k");
    assert!(run.stderr.contains("warpsmith info    : Compiling entry function 'k' for 'sm_90'\n"));
}

#[test]
fn check_tells_clean_code_from_hazards_and_from_other_files() {
    let cubin = |register_count| {
        let code = ["MOV R8, RZ", "EXIT"].map(|text| {
            let control = Control { stall: 5, ..Control::default() };
            encode(&Instruction { control, ..text.parse().unwrap() }, 0).unwrap()
        });
        let kernel =
            Kernel { name: "k".into(), code: code.into(), register_count, ..Kernel::default() };
        Cubin { kernels: vec![kernel], ..Cubin::new(Architecture::SM_90) }.write()
    };
    let folder = Folder::new().with("good", cubin(11)).with("bad", cubin(10));
    assert_eq!(folder.run("check good").status, 0);
    let run = folder.run("check good bad");
    assert_eq!(run.status, 1);
    assert!(run.stdout.starts_with("bad: k: at 0x0000, R8 needs a register count of 11"));
    assert_eq!(folder.run("check bad k.ptx").status, 2);

    let folder = folder.with("bare", Cubin::new(Architecture::SM_90).write());
    assert_eq!((folder.run("check bare").status, folder.run("check bare good").status), (2, 0));
}
