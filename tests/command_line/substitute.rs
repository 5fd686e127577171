//! `exec` and `shim`, under a shell and under the real callers that are installed.

use std::fs;

use warpsmith::container::find_cubins;

use super::{Folder, MODULE, common};

const PROGRAM: &str = "\
#include <cuda_runtime.h>
__global__ void twice(int *x) { x[threadIdx.x] *= 2; }
int main() { twice<<<1, 32>>>(nullptr); }
";

impl Folder {
    /// A toolkit whose nvcc, like the real one, runs the ptxas beside itself.
    fn with_toolkit(self) -> Self {
        fs::create_dir_all(self.0.path().join("cuda/bin")).unwrap();
        let files =
            ["cuda/version.json", "cuda/bin/nvcc.profile", "cuda/bin/ptxas", "cuda/bin/python"];
        let folder = files.into_iter().fold(self, |folder, name| folder.with(name, "theirs"));
        let folder = folder.with("cuda/bin/nvcc", "#!/bin/sh\n\"${0%/*}/ptxas\" \"$@\"\n");
        folder.shell("chmod +x cuda/bin/nvcc");
        folder
    }

    /// The architectures for which a program has the kernel of [`PROGRAM`], in a cubin of ours.
    fn architectures_in(&self, program: &str) -> Vec<String> {
        let mut cubins = find_cubins(&self.read(program).unwrap(), None).unwrap();
        cubins.retain(|found| !found.cubin.kernels.is_empty());
        assert!(cubins.iter().all(|it| it.bytes.windows(9).any(|text| text == b"warpsmith")));
        cubins.iter().map(|found| found.cubin.architecture.to_string()).collect()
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
    assert_eq!(folder.read("cuda/bin/ptxas").unwrap(), b"theirs");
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
fn nvcc_builds_a_program_for_several_architectures() {
    let Some(nvcc) = common::tool("nvcc") else { return };
    let folder = Folder::new().with("main.cu", PROGRAM);
    let numbers = [75, 80, 89, 90];
    let targets = numbers.map(|it| format!("-gencode=arch=compute_{it},code=sm_{it}")).join(" ");
    let run = folder.run(&format!("exec --strict {} -c main.cu {targets}", nvcc.display()));
    assert_eq!(run.status, 0, "{}", run.stderr);
    assert_eq!(folder.architectures_in("main.o"), numbers.map(|it| format!("sm_{it}")));
    assert_eq!(folder.run("check main.o").status, 0);
}

#[test]
fn a_cmake_project_builds_unchanged() {
    let Some((nvcc, cmake)) = common::tool("nvcc").zip(common::tool("cmake")) else { return };
    let project =
        "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nadd_executable(p main.cu)\n";
    let folder = Folder::new().with("main.cu", PROGRAM).with("CMakeLists.txt", project);
    // In a toolkit from pip, nvcc does not find its own libraries.
    let libraries = format!("LIBRARY_PATH={}", nvcc.with_file_name("../lib").display());
    for step in ["-B", "--build"] {
        let words = ["exec", "--strict", "env", &libraries, cmake.to_str().unwrap(), step, "build"];
        let run = folder.run_words(&words);
        assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
    }
    assert_eq!(folder.architectures_in("build/p").len(), 1);
}
