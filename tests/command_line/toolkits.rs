//! Real toolkits, build systems and compiler caches, and what differs by release of CUDA.

use std::path::Path;

use warpsmith::{Architecture, Options, assemble};
use warpsmith_cubin::{Cubin, find_cubins};
use warpsmith_emulator::Emulator;
use warpsmith_runner::{Buffer, ElementType, Launch};

use super::{Folder, common};

const PROGRAM: &str = "\
__global__ void twice(int *x) { x[threadIdx.x] *= 2; }
int main() { twice<<<1, 32>>>(nullptr); }
";

const PROJECT: [(&str, &str); 3] = [
    (
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)
         project(p CUDA)
         add_executable(p main.cu library.cu)
         set_target_properties(p PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
         set_target_properties(p PROPERTIES CUDA_ARCHITECTURES \"75;80;86;89;90;100;120\")",
    ),
    (
        "library.cu",
        "#include <cstdio>
         __device__ int table[4] = {1, 2, 3, 4};
         __device__ int lookup(int i) { if (i > 31) printf(\"%d\", i); return table[i & 3]; }",
    ),
    (
        "main.cu",
        "extern __device__ int lookup(int);
         __shared__ int tile[64];
         __global__ void reverse(int *x) {
             tile[threadIdx.x] = lookup(threadIdx.x);
             __syncthreads();
             x[threadIdx.x] = tile[63 - threadIdx.x];
         }
         int main() { reverse<<<1, 64>>>(nullptr); }",
    ),
];

impl Folder {
    /// For each cubin with a kernel: its architecture, and whether its note names warpsmith.
    fn cubins_in(&self, program: &str) -> Vec<(String, bool)> {
        let mut cubins = find_cubins(&self.read(program).unwrap(), None).unwrap();
        cubins.retain(|found| !found.cubin.kernels.is_empty());
        let is_ours = |bytes: &[u8]| bytes.windows(9).any(|text| text == b"warpsmith");
        cubins.iter().map(|it| (it.cubin.architecture.to_string(), is_ours(&it.bytes))).collect()
    }
}

#[test]
fn nvcc_builds_a_program_for_several_architectures() {
    let Some(nvcc) = common::tool("nvcc") else { return };
    let folder = Folder::new().with("main.cu", PROGRAM);
    let numbers = [75, 80, 89, 90, 100, 120];
    let targets = numbers.map(|it| format!("-gencode=arch=compute_{it},code=sm_{it}")).join(" ");
    let line = format!("exec --strict --cuda-release=13.0 {} -c main.cu {targets}", nvcc.display());
    let run = folder.run(&line);
    assert_eq!(run.status, 0, "{}", run.stderr);
    assert_eq!(folder.cubins_in("main.o"), numbers.map(|it| (format!("sm_{it}"), true)));
    assert_eq!(folder.run("check main.o").status, 0);
}

/// `nvcc` is the name on `PATH` of a link to a toolkit's nvcc.
fn cmake_builds_the_project(nvcc: &str) {
    let Some((nvcc, cmake)) = common::tool(nvcc).zip(common::tool("cmake")) else { return };
    let nvcc = nvcc.canonicalize().unwrap();
    let toolkit = nvcc.parent().and_then(Path::parent).unwrap().to_str().unwrap();
    let folder = PROJECT.into_iter().fold(Folder::new(), |it, (name, text)| it.with(name, text));
    // In CUDA 13.0's wheels, nvcc does not find its own libraries.
    let libraries = format!("LIBRARY_PATH={toolkit}/lib");
    let [_, build] = ["-B", "--build"].map(|step| {
        let cmake = ["env", &libraries, cmake.to_str().unwrap(), step, "build"];
        let run = folder.run_words(&[&["exec", "--toolkit", toolkit], &cmake[..]].concat());
        assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
        run.stderr
    });
    assert!(build.contains("assembled 14 modules (7 kernels)\n"), "{build}");
    assert!(build.contains("tested on the emulator only"), "{build}");
    assert_eq!(folder.cubins_in("build/p").len(), 7);
    assert_eq!(folder.run("check build/p").status, 0);
}

#[test]
fn cmake_builds_with_cuda_12_8_from_conda() {
    cmake_builds_the_project("nvcc-12.8");
}

#[test]
fn cmake_builds_with_the_usual_toolkit() {
    cmake_builds_the_project("nvcc");
}

#[test]
fn cmake_builds_with_cuda_13_5_from_pip() {
    cmake_builds_the_project("nvcc-13.5");
}

/// Builds one file in turn with each assembler. `setup` and `statistics` are commands of a shell.
fn a_cache_keeps_the_assemblers_apart(
    cache: &str,
    setup: &str,
    statistics: &str,
) -> Option<String> {
    common::tool("nvcc").and(common::tool(cache))?;
    let folder = Folder::new().with("main.cu", PROGRAM);
    folder.run("shim --cuda-release=13.0 shim");
    let exec =
        format!("'{}' exec --cuda-release=13.0 {cache} nvcc", env!("CARGO_BIN_EXE_warpsmith"));
    let (plain, shim) = (format!("{cache} nvcc"), format!("{cache} $PWD/shim/bin/nvcc"));
    let turns = [(&plain, false), (&exec, true), (&plain, false), (&shim, true), (&exec, true)];
    let outcomes = turns.map(|(nvcc, _)| {
        let run =
            folder.shell(&format!("{setup}; rm -f a.o; {nvcc} -arch=sm_90 -c main.cu -o a.o"));
        (run.status == 0).then(|| folder.cubins_in("a.o")[0].1).ok_or(run.stderr)
    });
    let statistics = folder.shell(&format!("{setup}; {statistics}")).stdout;
    assert_eq!(outcomes, turns.map(|(_, is_ours)| Ok(is_ours)));
    Some(statistics)
}

#[test]
fn ccache_keeps_the_assemblers_apart() {
    for check in ["mtime", "content", "%compiler% --version"] {
        let setup = format!("export CCACHE_DIR=$PWD/ccache CCACHE_COMPILERCHECK='{check}'");
        let statistics =
            a_cache_keeps_the_assemblers_apart("ccache", &setup, "ccache --print-stats");
        // One for each assembler.
        let has_two_misses = |text: &str| text.contains("\ncache_miss\t2\n");
        assert!(statistics.as_deref().is_none_or(has_two_misses), "{statistics:?}");
    }
}

#[test]
fn sccache_keeps_the_assemblers_apart() {
    let setup =
        "export SCCACHE_DIR=$PWD/sccache SCCACHE_SERVER_UDS=$PWD/socket SCCACHE_IDLE_TIMEOUT=120";
    let statistics = a_cache_keeps_the_assemblers_apart("sccache", setup, "sccache --stop-server");
    assert!(
        statistics.as_ref().is_none_or(|it| it.contains("Cache hits (CUBIN)")),
        "{statistics:?}"
    );
}

/// Keeps forty values across a call to the driver, and sums them. It needs PTX 9.2.
fn crowded_module() -> String {
    let each = |text: &str| String::from_iter((0..40).map(|it| text.replace('#', &it.to_string())));
    let (loads, sums) = (each("ld.volatile.u32 r#, [a];"), each("add.u32 sum, sum, r#;"));
    format!(
        ".version 9.5\n.target sm_80\n.address_size 64
        .extern .func (.param .b64 block) malloc(.param .b64 size);
        .entry k(.param .u64 in, .param .u64 out) .language \"cuda c++\" {{
            .reg .b32 r<40>, sum; .reg .b64 a; .local .b32 slot; .param .b64 size, block;
            ld.param.u64 a, [in]; {loads}
            st.param.b64 [size], 8; call (block), malloc, (size);
            bar.sync 2;
            mov.u32 sum, 0; {sums}
            st.volatile.local.u32 [slot], sum; ld.volatile.local.u32 sum, [slot];
            ld.param.u64 a, [out]; st.global.u32 [a], sum;
        }}"
    )
}

#[test]
fn each_release_has_its_container_and_the_same_results() {
    let mut launch = Launch::new("k", [1; 3], [32, 1, 1]);
    launch.pass_buffer(Buffer::input("in", ElementType::U32, 3_u32.to_le_bytes().into()));
    launch.pass_buffer(Buffer::output("out", ElementType::U32, 120_u32.to_le_bytes().into()));
    // The ABI and its version, ELF's own version, and the flags, as that release's ptxas has them.
    for (release, architecture, header) in [
        ("12.4", "sm_80", (0x33, 7, 124, 0x50_0550)),
        ("12.4", "sm_90", (0x33, 7, 124, 0x5a_055a)),
        ("12.8", "sm_90a", (0x33, 7, 128, 0x5a_0d5a)),
        ("12.8", "sm_100a", (0x41, 8, 1, 0x600_640a)),
        ("13.0", "sm_120", (0x41, 8, 1, 0x600_7802)),
        ("13.5", "sm_90", (0x41, 8, 1, 0x600_5a04)),
    ] {
        let mut options = Options::new(architecture.parse::<Architecture>().unwrap());
        options.cuda_release = release.parse().unwrap();
        let bytes = assemble(&crowded_module(), &options).unwrap().cubin;
        let word = |at: usize| u32::from_le_bytes(bytes[at..][..4].try_into().unwrap());
        assert_eq!((bytes[7], bytes[8], word(20), word(48)), header);
        let cubin = Cubin::read(&bytes).unwrap();
        assert_eq!((cubin.architecture, cubin.kernels[0].barrier_count), (options.architecture, 3));
        assert_eq!(cubin.write()[..24], bytes[..24]);
        launch.run(&mut Emulator::default(), &bytes).unwrap();
    }
}

#[test]
fn what_a_release_or_warpsmith_lacks_is_refused_by_name() {
    let clusters = ".reqntid 32 .reqnctapercluster 2 .blocksareclusters {";
    for (release, start, name) in [
        ("12.8", clusters, ".blocksareclusters needs CUDA 13"),
        ("13.5", "{ fabric.submit;", "fabric"),
        ("13.5", "{ .reg .b32 a; mov.u32 a, %perctamemorysize;", ".minperctamemory"),
    ] {
        let mut options = Options::new(Architecture::SM_90);
        options.cuda_release = release.parse().unwrap();
        let module = format!(".version 9.5\n.target sm_90\n.entry k() {start} ret; }}");
        let errors = assemble(&module, &options).unwrap_err().to_string();
        assert!(errors.contains(name), "{errors}");
    }
}
