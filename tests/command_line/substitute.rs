//! `exec` and `shim`, under a shell and with made-up toolkits.

use std::fs;

use warpsmith_cubin::Cubin;

use super::{Folder, MODULE, common};

/// Like the real one, it runs the ptxas beside itself.
const NVCC: &str = r#"#!/bin/sh
[ "$1" = --version ] && echo "Build cuda_12.8" || "${0%/*}/ptxas" "$@"
"#;
const PTXAS: &str = r#"#!/bin/sh
[ "$1" = --version ] && echo "release 12.8, V12.8.93" || echo "theirs: $*"
"#;

impl Folder {
    fn with_toolkit(self) -> Self {
        self.shell("mkdir -p cuda/bin cuda/nvvm");
        let files = ["cuda/version.json", "cuda/bin/nvcc.profile", "cuda/bin/python"];
        let folder = files.into_iter().fold(self, |folder, name| folder.with(name, "theirs"));
        let folder = folder.with("cuda/bin/nvcc", NVCC).with("cuda/bin/ptxas", PTXAS);
        folder.shell("chmod +x cuda/bin/nvcc cuda/bin/ptxas");
        folder
    }

    fn release_of(&self, cubin: &str) -> String {
        Cubin::read(&self.read(cubin).unwrap()).unwrap().cuda_release.to_string()
    }
}

#[test]
fn exec_counts_what_was_assembled_and_passes_the_status_on() {
    let folder = Folder::new().with("bad.ptx", MODULE.replace("%tid.x", "zz"));
    let script = "ptxas k.ptx; $TRITON_PTXAS_PATH k.ptx; ptxas -arch=compute_90 k.ptx; \
                  ptxas -ias '.version 99.99' 2>/dev/null; ptxas bad.ptx 2>/dev/null; exit 7";
    let run = folder.run_words(&["exec", "--", "sh", "-c", script]);
    let summary = "warpsmith: assembled 2 modules (2 kernels), only checked 1, refused 1\n  \
                   ptxas bad.ptx, line 9; error   : Unknown symbol 'zz'\n";
    assert_eq!((run.status, &*run.stderr), (7, summary));

    let idle = folder.run("exec true");
    assert!(idle.stderr.starts_with("warpsmith: assembled 0 modules"));
    assert_eq!((idle.status, folder.run("exec --strict true").status), (0, 1));
    assert_eq!(folder.run("exec --strict -- ptxas k.ptx").status, 0);
    assert_eq!(folder.run("exec ./missing").status, 127);
}

#[test]
fn exec_outlasts_an_interrupt_and_passes_a_request_to_end_on() {
    let folder = Folder::new();
    let status = |script| folder.run_words(&["exec", "sh", "-c", script]).status;
    assert_eq!(status("kill -INT $PPID; exit 3"), 3);
    assert_eq!(status("kill -TERM $PPID; exec sleep 30"), 128 + 15);
}

#[test]
fn an_nvcc_that_is_named_by_its_path_is_mirrored() {
    let folder = Folder::new().with_toolkit();
    assert_eq!(folder.run("exec --strict -- cuda/bin/nvcc k.ptx -o out").status, 0);
    assert!(folder.read("out").unwrap().starts_with(b"\x7fELF"));
    assert_eq!(folder.read("cuda/bin/ptxas").unwrap(), PTXAS.as_bytes());
}

#[test]
fn a_shim_sets_a_shell_up_whatever_its_name() {
    let folder = Folder::new().with_toolkit();
    let name = "it's $(a) `shim`";
    for _ in 0..2 {
        assert_eq!(folder.run_words(&["shim", "--toolkit", "cuda", name]).stderr, "");
    }
    let run = folder.shell("XLA_FLAGS=--mine; . ./it*/activate; nvcc k.ptx && echo \"$XLA_FLAGS\"");
    assert!(run.stdout.starts_with("--mine --xla_gpu_enable"), "{}", run.stderr);
    assert_eq!(folder.read(&format!("{name}/version.json")).unwrap(), b"theirs");
    assert_eq!(folder.read(&format!("{name}/bin/python")), None);

    let run = folder.run("shim cuda");
    assert_eq!(run.stderr, "warpsmith: cannot set up cuda: it is neither empty nor a shim\n");
}

#[test]
fn an_outer_exec_counts_what_a_nested_one_assembles() {
    let folder = Folder::new().with_toolkit();
    let inner = [env!("CARGO_BIN_EXE_warpsmith"), "exec", "nvcc", "k.ptx"];
    let run = folder.run_words(&[&["exec", "--toolkit=cuda", "--strict"], &inner[..]].concat());
    let summary = "warpsmith: assembled 1 module (1 kernel)\n";
    assert_eq!((run.status, run.stderr), (0, summary.repeat(2)));
}

#[test]
fn a_shim_that_is_made_again_keeps_what_its_user_added() {
    let folder = Folder::new().with_toolkit();
    folder.shell("touch cuda/gone; cp -a cuda other; rm other/gone; echo new > other/version.json");
    folder.run("shim --toolkit cuda shim");
    folder.shell("ln -s ../k.ptx shim/mine; ln -s $PWD/cuda/bin/python shim/bin/python");
    assert_eq!(folder.run("shim --toolkit other shim").stderr, "");
    assert_eq!(folder.read("shim/mine").unwrap(), MODULE.as_bytes());
    assert_eq!(folder.read("shim/bin/python").unwrap(), b"theirs");
    assert_eq!(folder.read("shim/version.json").unwrap(), b"new\n");
    assert_eq!(folder.read("shim/gone"), None);

    folder.shell("rm shim/bin/nvcc; echo mine > shim/bin/nvcc");
    assert_eq!(folder.run("shim --toolkit other shim").status, 2);
    assert_eq!(folder.read("shim/bin/nvcc").unwrap(), b"mine\n");
}

#[test]
fn a_way_through_targets_leads_back_to_the_mirror() {
    let nvcc = "#!/bin/sh\n\"${0%/*}/../targets/x86/../../bin/ptxas\" \"$@\"\n";
    let folder = Folder::new().with_toolkit().with("cuda/bin/nvcc", nvcc);
    folder.shell("mkdir -p cuda/targets/x86/bin; ln -s ../../../bin/nvcc cuda/targets/x86/bin");
    folder.run("shim --toolkit cuda shim");
    for nvcc in ["shim/bin/nvcc", "shim/targets/x86/bin/nvcc"] {
        assert_eq!(
            folder.shell(&format!("{nvcc} k.ptx && rm elf.o && echo ours")).stdout,
            "ours\n"
        );
    }
}

#[test]
fn only_other_architectures_go_to_the_toolkits_ptxas() {
    let folder = Folder::new().with_toolkit().with("bad.ptx", "").with("options", "-arch sm_110");
    let exec = |line: &str| folder.run(&format!("exec --toolkit cuda {line}"));
    let run = exec("ptxas --novel 1 --explain --unroll 2 -optf options k.ptx");
    assert_eq!(run.stdout, "theirs: --novel 1 -arch sm_110 k.ptx\n");
    assert!(run.stderr.ends_with("(0 kernels), handed 1 to the toolkit's ptxas (sm_110)\n"));
    for (line, is_handed_over, status) in [
        ("ptxas -arch=sm_52 k.ptx", true, 0),
        ("ptxas -arch=compute_110a k.ptx", true, 0),
        ("ptxas -arch=sm_90 bad.ptx", false, 255),
        ("--only sm_80 ptxas -arch=sm_90 k.ptx", true, 0),
        ("--only sm_80,sm_90 ptxas -arch=sm_90a k.ptx", false, 0),
        ("--strict ptxas -arch=sm_110 k.ptx", false, 255),
        ("--strict --only sm_80 ptxas -arch=sm_90 k.ptx", false, 255),
        ("--only sm_110 true", false, 2),
    ] {
        let run = exec(line);
        assert_eq!(
            (run.stdout.starts_with("theirs"), run.status),
            (is_handed_over, status),
            "{line}"
        );
    }
    folder.run("shim --toolkit cuda --strict shim");
    assert!(folder.shell("shim/bin/ptxas -arch=sm_110 k.ptx").stderr.contains("--strict forbids"));
    assert_eq!(folder.shell("shim/bin/ptxas -arch=compute_110 k.ptx").status, 0);
}

#[test]
fn the_release_is_the_toolkits_even_without_nvcc() {
    let folder = Folder::new().with_toolkit();
    fs::remove_file(folder.0.path().join("cuda/bin/nvcc")).unwrap();
    let script = "ptxas --version; ptxas k.ptx; ptxas -ias '.version 99.99'";
    let run = folder.run_words(&["exec", "--toolkit=cuda", "sh", "-c", script]);
    assert!(run.stdout.contains("release 12.8, V12.8.93\n") && run.stderr.contains("is '8.7'\n"));
    assert_eq!(folder.release_of("elf.o"), "12.8.0");
    folder.run("exec --toolkit cuda --cuda-release 13.2 ptxas k.ptx");
    assert_eq!(folder.release_of("elf.o"), "13.0.88");
}

#[test]
fn an_older_driver_lowers_the_release() {
    let Some(compiler) = common::tool("cc") else { return };
    let folder = Folder::new().with_toolkit().with("cuda/bin/ptxas", PTXAS.replace("12.8", "13.1"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/fake_driver.c");
    folder.run_program(compiler, &["-shared", "-fPIC", source, "-o", "libcuda.so"]);
    let program = env!("CARGO_BIN_EXE_warpsmith");
    folder.shell(&format!("LD_LIBRARY_PATH=. '{program}' exec --toolkit cuda nvcc k.ptx"));
    assert_eq!(folder.release_of("elf.o"), "12.4.0");
}

#[test]
fn caches_can_tell_the_settings_apart() {
    let folder = Folder::new().with_toolkit();
    let probes = [
        "nvcc --version",
        "ptxas --version",
        "stat -c %Y $CUDACXX",
        "echo ${DG_JIT_CACHE_DIR##*/}",
        "echo ${TILELANG_CACHE_DIR##*/}",
        "echo ${VLLM_CACHE_ROOT##*/}",
    ];
    let [usual, elsewhere, narrowed] = ["a", "b", "c --only sm_90"].map(|shim| {
        folder.run(&format!("shim --toolkit cuda {shim}"));
        probes.map(|probe| folder.shell(&format!(". ./{}/activate; {probe}", &shim[..1])).stdout)
    });
    assert!(usual[0].starts_with("Build cuda_12.8+warpsmith."));
    assert_eq!(usual, elsewhere);
    assert!(usual.iter().zip(&narrowed).all(|(one, other)| one != other), "{narrowed:?}");
}
