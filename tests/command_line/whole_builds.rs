//! Build trees and Triton's caches: their goldens, their reports, and kernels that are replaced.

use std::{fs, process::Command};

use warpsmith_cubin::Cubin;

use super::{Folder, MODULE, common};

const GOLDEN_JOB: &str =
    "diff goldens build --no-new-spills --no-lost-occupancy --max-instruction-growth 10";
const POLYMUL: &str = include_str!("../../ptx-tests/polymul-spill/kernel.ptx");

const PROJECT: &str = r#"
cmake_minimum_required(VERSION 3.18)
project(kernels CUDA)
add_library(kernels STATIC kernels.cu)
set_target_properties(kernels PROPERTIES CUDA_ARCHITECTURES "80;86;90")
"#;
const KERNELS: &str = r#"
namespace {
template <int N> __global__ void __launch_bounds__(1024, 2) mix(float *data, int trips) {
  float sums[N];
  for (int i = 0; i < N; i++) sums[i] = data[i + threadIdx.x];
  while (trips--)
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = sums[i] * sums[(i + 1) % N] + 1;
  for (int i = 0; i < N; i++) data[i + threadIdx.x] = sums[i];
}
}
void launch(float *data) { mix<4><<<1, 1>>>(data, 9); }
"#;

impl Folder {
    #[track_caller]
    fn expect(&self, line: &str, status: i32, parts: &[&str]) -> String {
        let run = self.run(line);
        let text = run.stdout + &run.stderr;
        assert!(
            run.status == status && parts.iter().all(|it| text.contains(it)),
            "{}: {text}",
            run.status
        );
        text
    }

    /// Assembles a variant of a kernel into a folder of Triton's cache.
    fn cache(&self, letter: &str, options: &str, shared: u32) {
        let entry = format!("build/{}", letter.repeat(52));
        fs::create_dir_all(self.0.path().join(&entry)).unwrap();
        self.expect(&format!("p.ptx {options} -o {entry}/polymul.cubin"), 0, &[]);
        let json = format!(r#"{{"name": "polymul", "num_warps": 4, "shared": {shared}}}"#);
        fs::write(self.0.path().join(entry).join("polymul.json"), json).unwrap();
    }
}

#[test]
fn goldens_of_a_cmake_build_outlast_a_move_and_catch_a_spill() {
    let (Some(nvcc), Some(_)) = (common::tool("nvcc"), common::tool("cmake")) else { return };
    let build = |kernels: &str| {
        let folder = Folder::new().with("CMakeLists.txt", PROJECT).with("kernels.cu", kernels);
        // NVIDIA's wheels have `lib` where nvcc looks for `lib64`.
        let root = nvcc.ancestors().nth(2).unwrap().display();
        let script =
            format!("export LIBRARY_PATH={root}/lib; cmake -B build && cmake --build build");
        let run = folder.shell(&script);
        assert_eq!(run.status, 0, "{}", run.stderr);
        folder
    };
    let (here, there) = (build(KERNELS), build(KERNELS));
    here.expect("diff goldens build --bless", 0, &[]);
    here.expect("check build --arch sm_86", 0, &[]);
    there.shell(&format!("cp -r {}/goldens .", here.0.path().display()));
    there.expect(GOLDEN_JOB, 0, &["6 same, 0 changed, 0 added, 0 removed"]);
    there.expect("diff goldens build --arch sm_86 --kernel mix", 0, &["2 same"]);
    let there = there.with(
        "kernels.cu",
        KERNELS.replace("float sums[N];", "constexpr int M = 12 * N;\n#define N M\nfloat sums[N];"),
    );
    assert_eq!(there.shell("cmake --build build").status, 0);
    let title = "libkernels.a: (anonymous namespace)::mix<4>(float*, int) for sm_90: changed";
    there.expect(GOLDEN_JOB, 1, &[title, "spill stores grew from 0", "0 added, 0 removed"]);
}

#[test]
fn goldens_of_a_triton_cache_outlast_new_hashes_and_catch_a_spill() {
    let folder = Folder::new().with("p.ptx", POLYMUL);
    let refill = |variants: [(&str, &str, u32); 2]| {
        folder.shell("rm -rf build");
        variants
            .into_iter()
            .for_each(|(letter, options, shared)| folder.cache(letter, options, shared));
    };
    refill([("A", "", 1024), ("B", "-maxrregcount=32", 8192)]);
    folder.expect("diff goldens build --bless", 0, &["goldens: 1"]);
    let golden = folder.read("goldens/polymul.sass");
    refill([("D", "", 1024), ("C", "-maxrregcount=32", 8192)]);
    folder.expect(GOLDEN_JOB, 0, &["2 same, 0 changed"]);
    folder.expect("diff goldens build --bless", 0, &[]);
    assert!(golden.is_some() && folder.read("goldens/polymul.sass") == golden);
    refill([("E", "-maxrregcount=40", 1024), ("F", "-maxrregcount=32", 8192)]);
    folder.expect(GOLDEN_JOB, 1, &["spill stores grew from 0", "1 same, 1 changed"]);
    refill([("G", "", 120_000), ("H", "-maxrregcount=32", 8192)]);
    folder.expect(GOLDEN_JOB, 1, &["1024 -> 120000", "limited by shared memory"]);
}

#[test]
fn kernels_are_paired_by_architecture() {
    let folder = Folder::new().with("k.ptx", MODULE.replace("sm_90", "sm_80"));
    folder.expect("k.ptx -arch=sm_80 -o 80.cubin", 0, &[]);
    folder.expect("k.ptx -arch=sm_90 -o 90.cubin", 0, &[]);
    folder.expect("fatbin create -o one.fatbin 80.cubin 90.cubin", 0, &[]);
    folder.expect("fatbin create -o other.fatbin 90.cubin 80.cubin", 0, &[]);
    folder.expect("diff one.fatbin other.fatbin", 0, &["2 same"]);
    folder.expect("diff one.fatbin 90.cubin", 1, &["k for sm_80: removed", "1 same"]);
    folder.expect("diff one.fatbin 90.cubin --arch sm_90", 0, &["1 same"]);
    folder.expect("diff 80.cubin 90.cubin", 1, &["1 changed"]);
}

#[test]
fn a_report_ranks_the_kernels_of_a_build() {
    let many = (0..300).map(|it| format!(".visible .entry _Z4idleILi{it}EEvv() {{ ret; }}\n"));
    let folder = Folder::new()
        .with("p.ptx", POLYMUL)
        .with("many.ptx", MODULE.to_owned() + &String::from_iter(many));
    let script = "ptxas many.ptx && ptxas p.ptx -maxrregcount=32";
    let run = folder.run_words(&["exec", "--report-dir", "report", "sh", "-c", script]);
    assert!(run.stderr.contains("reported on 302 kernels"), "{}", run.stderr);
    let index = String::from_utf8(folder.read("report/index.html").unwrap()).unwrap();
    folder.shell("mkdir site && echo mine > site/index.html");
    folder.expect("exec --report-dir site true", 2, &["would be lost"]);

    let Some(browser) = common::tool("chromium") else { return };
    let title = |page: &str| {
        let mut command = Command::new(&browser);
        command.args([
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--dump-dom",
        ]);
        command.arg(format!("--user-data-dir={}/profile", folder.0.path().display()));
        let url = format!("file://{}/report/{page}", folder.0.path().display());
        let shown = String::from_utf8(command.arg(url).output().unwrap().stdout).unwrap();
        shown.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0.to_owned()
    };
    let probe = |page: &str, script: &str| {
        let page = page.replace("</body>", &format!("<script>{script}</script></body>"));
        fs::write(folder.0.path().join("report/probe.html"), page).unwrap();
    };
    probe(
        &index,
        r##"
        const links = () => [...document.querySelectorAll("#rows a")];
        const [first, count] = [links()[0].text, links().length];
        Object.assign(byId("filter"), { value: "IDLE <217>" }).dispatchEvent(new Event("input"));
        document.title = [first, count, links().map((it) => it.getAttribute("href"))].join(" ");"##,
    );
    let shown = title("probe.html");
    let (page, kernel) = shown.strip_prefix("polymul 200 ").expect(&shown).split_once('#').unwrap();
    let page = String::from_utf8(folder.read(&format!("report/{page}")).unwrap()).unwrap();
    probe(&page, "document.title = state.kernel.name");
    assert_eq!(title(&format!("probe.html#{kernel}")), "_Z4idleILi217EEvv");
}

#[test]
fn an_edited_kernel_takes_the_place_of_its_namesake() {
    let folder = Folder::new()
        .with("k.ptx", format!("{MODULE}.visible .entry other() {{ ret; }}"))
        .with("edit.ptx", MODULE.replace("%tid.x", "%ctaid.y"))
        .with("wider.ptx", MODULE.replace(".u64 out", ".u64 out, .param .u32 more"));
    let code = |file| {
        Vec::from_iter(
            Cubin::read(&folder.read(file).unwrap()).unwrap().kernels.into_iter().map(|it| it.code),
        )
    };
    for name in ["k", "edit", "wider"] {
        folder.expect(&format!("{name}.ptx -o {name}.cubin"), 0, &[]);
    }
    folder.expect(
        "exec --replace k=edit.cubin ptxas k.ptx -o out.cubin",
        0,
        &["replaced k for sm_90"],
    );
    assert_eq!(code("out.cubin"), [code("edit.cubin").remove(0), code("k.cubin").remove(1)]);
    assert_ne!(code("out.cubin"), code("k.cubin"));
    folder.expect("exec --replace edit.cubin true", 1, &["did not replace k"]);
    folder.expect("exec --replace wider.cubin ptxas k.ptx", 255, &["other parameters"]);
    let run = folder.run_words(&[
        "exec",
        "--replace",
        "k=k.cubin",
        "sh",
        "-c",
        "ptxas k.ptx && ptxas edit.ptx",
    ]);
    assert!(run.status == 255 && run.stderr.contains("different kernels of this name"));
}
