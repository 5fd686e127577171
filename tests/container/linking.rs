//! Objects that nvlink links with each other and with ptxas's, run on the emulator.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rayon::prelude::*;
use warpsmith::cli::parse_options;
use warpsmith_cubin::{AddressPart, Cubin, Linkage, Storage, Symbol};
use warpsmith_emulator::Emulator;
use warpsmith_runner::{Buffer, ElementType, Launch, LaunchFile, Role};

use crate::common::{check_hazards, tool};

const THREADS: u32 = 64;
const LAUNCH: &str = r#"
module = "program.ptx"
kernel = "linked"
grid = [1, 1, 1]
block = [64, 1, 1]
shared = 16
args = [{ ptr = "out" }]
buffers.out = { type = "u32", count = 512, output = true }
"#;

/// A parameter or a result: its declaration before the name, what follows that, and its words.
type Shape = (&'static str, &'static str, u32);
const SHAPES: [Shape; 13] = [
    (".b32", "", 1),
    (".b32", "", 1),
    (".b32", "", 1),
    (".align 8 .b8", "[8]", 2),
    (".align 4 .b8", "[8]", 2),
    (".align 4 .b8", "[12]", 3),
    (".align 16 .b8", "[16]", 4),
    (".align 8 .b8", "[24]", 6),
    (".align 32 .b8", "[32]", 8),
    (".align 4 .b8", "[44]", 11),
    (".align 16 .b8", "[48]", 12),
    (".align 4 .b8", "[52]", 13),
    (".align 16 .b8", "[80]", 20),
];

/// The two modules, with functions of many shapes that hash their arguments into their results.
struct Sources {
    program: String,
    library: String,
    /// For each thread, the hash of all those results.
    sums: Vec<u32>,
}

impl Sources {
    fn new() -> Self {
        let mut state = 1_u32;
        let mut below = |end: usize| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 16) as usize % end
        };
        let (mut declarations, mut calls) = (String::new(), String::new());
        let (mut library, mut sums) = (include_str!("library.ptx").to_owned(), vec![0_u32; 64]);
        for number in 0..16 {
            let shapes = Vec::from_iter((0..2 + below(7)).map(|_| SHAPES[below(SHAPES.len())]));
            let declared =
                shapes.iter().zip(0..).map(|(it, at)| format!(".param {} p{at}{}", it.0, it.1));
            let declared = Vec::from_iter(declared);
            let header = format!("({}) shape{number}({})", declared[0], declared[1..].join(", "));
            let words = |index: usize| {
                (0..shapes[index].2).map(move |at| format!("[p{index} + {}]", 4 * at))
            };
            let arguments = Vec::from_iter((1..shapes.len()).flat_map(words));

            _ = writeln!(declarations, ".extern .func {header};");
            _ = writeln!(
                library,
                ".visible .func {header} {{ .reg .b32 %x, %hash; mov.u32 %hash, 0;"
            );
            _ = writeln!(calls, "{{ {};", declared.join("; "));
            for (word, factor) in arguments.iter().zip(3..) {
                _ = writeln!(
                    calls,
                    "mad.lo.u32 %x, %thread, {factor}, {number}; st.param.b32 {word}, %x;"
                );
                _ = writeln!(library, "ld.param.b32 %x, {word}; mad.lo.u32 %hash, %hash, 31, %x;");
            }
            let names = Vec::from_iter((1..shapes.len()).map(|index| format!("p{index}")));
            _ = writeln!(calls, "call (p0), shape{number}, ({});", names.join(", "));
            for (word, step) in words(0).zip(0..) {
                _ = writeln!(library, "add.u32 %x, %hash, {step}; st.param.b32 {word}, %x;");
                _ = writeln!(calls, "ld.param.b32 %x, {word}; mad.lo.u32 %sum, %sum, 33, %x;");
            }
            library += "ret; }\n";
            calls += "}\n";

            let mix =
                |factor| move |hash: u32, word: u32| hash.wrapping_mul(factor).wrapping_add(word);
            for (sum, thread) in sums.iter_mut().zip(0..) {
                let sent = (3..).take(arguments.len()).map(|factor| thread * factor + number);
                let hash = sent.fold(0, mix(31));
                *sum = (0..shapes[0].2).map(|step| hash.wrapping_add(step)).fold(*sum, mix(33));
            }
        }
        let program = include_str!("program.ptx").replace("// DECLARATIONS", &declarations);
        Self { program: program.replace("// CALLS", &calls), library, sums }
    }

    /// Writes the modules, and a launch with its right results.
    fn write(&self, folder: &Path) {
        let right = (0..THREADS).flat_map(|thread| {
            let (low, sum) = (thread % 4, self.sums[thread as usize]);
            let prime = [2, 3, 5, 7][low as usize];
            let calls = THREADS / 4 * 6;
            [
                3 * low * (low + 1) / 2,
                (thread ^ 32) + 500,
                1000,
                100 + low,
                prime + 20,
                60,
                calls,
                sum,
            ]
        });
        let files = [
            ("program.ptx", self.program.as_bytes()),
            ("library.ptx", self.library.as_bytes()),
            ("check.toml", LAUNCH.as_bytes()),
            ("check.out.bin", &Vec::from_iter(right.flat_map(u32::to_le_bytes))),
        ];
        fs::create_dir_all(folder).unwrap();
        files.into_iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    }
}

fn object(ptx: &str, options: &str) -> Vec<u8> {
    let options = parse_options(options.split_whitespace().chain(["-c", "--verify"])).unwrap();
    warpsmith::assemble(ptx, &options).unwrap().cubin
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn link_and_run(nvlink: &Path, architecture: &str, objects: &[PathBuf], launch: &Launch) {
    let linked = objects[0].with_extension("cubin");
    succeed(
        Command::new(nvlink).args(["-arch", architecture]).args(objects).arg("-o").arg(&linked),
    );
    let linked = fs::read(linked).unwrap();
    check_hazards(&linked).unwrap();
    let outcome = launch.run(&mut Emulator::default(), &linked);
    assert!(outcome.is_ok(), "{objects:?}: {}", outcome.err().unwrap());
}

#[test]
fn an_object_names_what_it_needs_and_what_it_gives() {
    let cubin = Cubin::read(&object(&Sources::new().program, "-arch=sm_90")).unwrap();
    let sections = cubin.kernels.iter().map(|it| (&*it.name, it.is_function, it.linkage));
    let expected = [
        ("overridden", true, Linkage::Weak),
        ("countdown", true, Linkage::Visible),
        ("linked", false, Linkage::Visible),
    ];
    assert!(cubin.is_relocatable && sections.eq(expected));
    let find =
        |name| cubin.variables.iter().find(|it| it.name == name).map(|it| (it.storage, it.linkage));
    assert_eq!(find("exchange"), Some((Storage::Shared, Linkage::External)));
    assert_eq!(find("agreed"), Some((Storage::Global, Linkage::Common)));
    for callee in ["overridden", "swap_warps", "malloc"] {
        let call = (&Symbol::Function(callee.into()), AddressPart::Call);
        assert!(cubin.kernels[2].relocations.iter().any(|it| (&it.symbol, it.part) == call));
    }
}

/// A launch from the device names its kernel by a descriptor, which has relocations of its own.
#[test]
fn the_address_of_a_kernel_is_that_of_its_descriptor() {
    for (declaration, options) in
        [(".extern .entry child();", "-arch=sm_90 -c"), (".entry child() {}", "-arch=sm_90")]
    {
        let ptx = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n{declaration} .global .u64 stored = child;
            .entry parent() {{ .reg .b64 a; mov.u64 a, child; st.global.u64 [stored], a; }}"
        );
        let bytes =
            warpsmith::assemble(&ptx, &parse_options(options.split(' ')).unwrap()).unwrap().cubin;
        let elf = goblin::elf::Elf::parse(&bytes).unwrap();
        let is_child =
            |index| elf.strtab.get_at(elf.syms.get(index).unwrap().st_name) == Some("child");
        let relocations = elf.shdr_relocs.iter().flat_map(|(_, table)| table.iter());
        let mut kinds =
            Vec::from_iter(relocations.filter(|it| is_child(it.r_sym)).map(|it| it.r_type));
        kinds.sort_unstable();
        assert_eq!(kinds, if options.ends_with("-c") { &[35, 62, 63][..] } else { &[35, 35] });
    }
}

#[test]
fn objects_link_with_each_other_and_with_those_of_ptxas() {
    ["sm_75", "sm_80", "sm_90"].into_par_iter().for_each(link_in_every_way);
}

fn link_in_every_way(architecture: &str) {
    let (Some(nvlink), Some(ptxas)) = (tool("nvlink"), tool("ptxas")) else { return };
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("linking").join(architecture);
    let sources = Sources::new();
    sources.write(&folder);
    let modules = [("program", &sources.program), ("library", &sources.library)];
    let [programs, libraries] = modules.map(|(name, ptx)| {
        let path = |suffix: &str| folder.join(format!("{name}{suffix}"));
        succeed(
            Command::new(&ptxas)
                .args(["-c", "-arch", architecture])
                .arg(path(".ptx"))
                .arg("-o")
                .arg(path("-ptxas.o")),
        );
        let ours = ["-O3", "-g", "-maxrregcount=24"].map(|option| {
            let path = path(&format!("{option}.o"));
            fs::write(&path, object(ptx, &format!("{option} -arch={architecture}"))).unwrap();
            path
        });
        (path("-ptxas.o"), ours)
    });
    let launch = LaunchFile::load(&folder.join("check.toml")).unwrap();
    let run = |objects: [&PathBuf; 2]| {
        link_and_run(&nvlink, architecture, &objects.map(PathBuf::clone), &launch.launch)
    };
    run([&programs.0, &libraries.0]);
    libraries.1.iter().for_each(|library| run([&programs.0, library]));
    // A kernel cannot call what has more registers than it may have.
    programs.1[..2].iter().for_each(|program| run([program, &libraries.0]));
    programs.1.iter().zip(&libraries.1).for_each(|(program, library)| run([program, library]));
}

#[test]
fn an_alias_links_however_its_function_is_reached() {
    let Some(nvlink) = tool("nvlink") else { return };
    let folder = tempfile::tempdir().unwrap();
    let mut launch = Launch::new("k", [1; 3], [1; 3]);
    let role = Role::Output { expected: Some(vec![7, 0, 0, 0]), tolerance: None };
    let (name, element) = ("out", ElementType::U32);
    launch.pass_buffer(Buffer::new(name, element, 4, Vec::new(), role));
    let through = |name: &str| format!("mov.u64 q, {name}; call (x), q, shape;");
    let calls = ["call (x), f;".into(), "call (x), g;".into(), through("f"), through("g")];
    for (linkage, call) in
        [".visible", ""].iter().flat_map(|it| calls.iter().map(move |call| (it, call)))
    {
        let ptx = format!(
            ".version 8.0\n.target sm_90\n.address_size 64
            {linkage} .func (.reg .b32 r) f() {{ mov.b32 r, 7; }}
            {linkage} .func (.reg .b32 r) g(); .alias g, f;
            .visible .entry k(.param .u64 out) {{ .reg .b64 q; .reg .b32 x;
            shape: .callprototype (.reg .b32 _) _ (); {call} ld.param.u64 q, [out]; st.u32 [q], x; }}"
        );
        for options in ["-arch=sm_90", "-arch=sm_90 -g"] {
            let path = folder.path().join("alias.o");
            fs::write(&path, object(&ptx, options)).unwrap();
            link_and_run(&nvlink, "sm_90", &[path], &launch);
        }
    }
}

#[test]
fn whole_programs_pass_when_they_are_linked() {
    let Some(nvlink) = tool("nvlink") else { return };
    let folder = tempfile::tempdir().unwrap();
    for case in [
        "call-alias-pointer",
        "call-conventions",
        "const-pointer-mixed",
        "histogram",
        "polymul-spill",
    ] {
        let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx-tests");
        let launch = LaunchFile::load(&cases.join(case).join("check.toml")).unwrap();
        let (ptx, path) =
            (fs::read_to_string(&launch.module).unwrap(), folder.path().join("case.o"));
        fs::write(&path, object(&ptx, &launch.options.join(" "))).unwrap();
        link_and_run(&nvlink, "sm_90", &[path], &launch.launch);
    }
}
