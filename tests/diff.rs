//! `warpsmith diff` and `warpsmith dis`, as their users see them.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use warpsmith::Architecture;
use warpsmith_cubin::{
    Cubin, Kernel,
    fatbin::{self, Image},
};
use warpsmith_isa::{INSTRUCTION_SIZE, Instruction, encode};

const ROOMY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sass-golden/ptxas/polymul.sass");
const SPILLING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sass-golden/ptxas/polymul-spill.sass");

const CODE: [&str; 5] =
    ["S2R R0, SR_TID.X", "MOV R2, 0x1", "@P0 BRA 0x40", "IADD3 R0, R0, R2, RZ", "EXIT"];

fn kernel(code: &[&str], register_count: u32) -> Kernel {
    let word = |(text, address): (&&str, u32)| {
        let mut instruction: Instruction = text.parse().unwrap();
        instruction.control.stall = 1;
        encode(&instruction, address).unwrap()
    };
    let closing = format!("BRA {:#x}", code.len() as u32 * INSTRUCTION_SIZE);
    let code = [code, &[&closing]].concat();
    let code = code.iter().zip((0..).step_by(INSTRUCTION_SIZE as usize)).map(word).collect();
    Kernel { name: "k".into(), code, register_count, ..Kernel::default() }
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn cubin(&self, name: &str, kernel: Kernel) -> &Self {
        let (architecture, kernels) = (Architecture::SM_90, vec![kernel]);
        let cubin = Cubin { kernels, ..Cubin::new(architecture) };
        self.write(name, cubin.write())
    }

    /// The status, and all that was printed.
    fn run(&self, arguments: &[&str]) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warpsmith"));
        let output = command.args(arguments).current_dir(&self.0).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    #[track_caller]
    fn expect(&self, line: &str, status: i32, part: &str) -> &Self {
        let (actual, output) = self.run(&line.split(' ').collect::<Vec<_>>());
        assert!(actual == status && output.contains(part), "status {actual}:\n{output}");
        self
    }
}

#[test]
fn dis_lists_code_with_labels() {
    let folder = Folder::new();
    let listing = "
k:
        /*0000*/                   S2R R0, SR_TID.X ;
        /*0010*/                   MOV R2, 0x1 ;
        /*0020*/               @P0 BRA `(.L_x_0) ;
        /*0030*/                   IADD3 R0, R0, R2, RZ ;
.L_x_0:
        /*0040*/                   EXIT ;
";
    folder.cubin("a.cubin", kernel(&CODE, 8)).expect("dis a.cubin", 0, listing);
    folder.expect("dis a.cubin --control", 0, "// stall 1");
    folder.expect("dis a.cubin --kernel other", 2, "no kernel named 'other'");
    folder.cubin("odd.cubin", Kernel { code: vec![0], ..kernel(&[], 8) });
    folder.expect("dis odd.cubin", 2, "is not a known instruction");
}

#[test]
fn json_has_the_figures_that_ptxas_reports() {
    let (status, output) =
        Folder::new().run(&["diff", ROOMY, SPILLING, "--no-new-spills", "--format=json"]);
    let report: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((status, &report["version"], &report["passed"]), (1, &json!(1), &json!(false)));
    let kernel = &report["kernels"][0];
    let figures = |side: &str| {
        let keys = ["registers", "stack_bytes", "spill_store_bytes", "spill_load_bytes"];
        keys.map(|key| kernel[side][key].as_u64().unwrap())
    };
    assert_eq!(figures("before"), [96, 0, 0, 0]);
    assert_eq!(figures("after"), [32, 1352, 2756, 3048]);
    assert_eq!(kernel["broken_limits"].as_array().unwrap().len(), 2);
}

#[test]
fn with_limits_only_a_broken_one_fails() {
    let folder = Folder::new();
    folder.cubin("a.cubin", kernel(&CODE, 32)).cubin("b.cubin", kernel(&CODE, 40));
    folder.expect("diff a.cubin a.cubin", 0, "1 same");
    folder.expect("diff a.cubin b.cubin", 1, "32 -> 40");
    folder.expect("diff a.cubin b.cubin --no-new-spills --max-register-growth 8", 0, "1 changed");
    folder.expect(
        "diff a.cubin b.cubin --max-register-growth 7",
        1,
        "registers grew from 32 to 40",
    );
    folder.expect("diff a.cubin b.cubin --no-lost-occupancy", 1, "fell from 64 to 48 warps");
    folder.expect("diff a.cubin b.cubin --no-lost-occupancy --threads 32", 0, "1 changed");
    folder.expect(
        "diff a.cubin b.cubin --no-lost-occupancy --dynamic-shared 99000",
        0,
        "1 changed",
    );

    let longer = kernel(&[&CODE[..], &["EXIT"]].concat(), 32);
    folder.cubin("c.cubin", Kernel { shared_size: Some(64), stack_size: 8, ..longer });
    folder.expect("diff a.cubin c.cubin --max-instruction-growth 20", 0, "EXIT +1");
    folder.expect("diff a.cubin c.cubin --max-instruction-growth 19", 1, "instructions grew");
    folder.expect("diff a.cubin c.cubin --max-shared-growth 63", 1, "from 0 to 64");
    folder.expect("diff a.cubin c.cubin --max-stack-growth 0", 1, "from 0 to 8");
}

#[test]
fn register_names_and_order_can_be_ignored() {
    let folder = Folder::new();
    let [first, second, branch, add, exit] = CODE;
    folder.cubin("a.cubin", kernel(&CODE, 8));
    folder.cubin(
        "renamed.cubin",
        kernel(&[first, "MOV R3, 0x1", branch, "IADD3 R0, R0, R3, RZ", exit], 8),
    );
    folder.cubin("swapped.cubin", kernel(&[second, first, branch, add, exit], 8));
    folder.cubin("hoisted.cubin", kernel(&[first, add, branch, second, exit], 8));
    folder.expect(
        "diff a.cubin renamed.cubin --code --ignore control",
        1,
        "-    MOV R2, 0x1\n+    MOV R3, 0x1\n",
    );
    folder.expect("diff a.cubin renamed.cubin --ignore registers", 0, "1 same");
    folder.expect("diff a.cubin swapped.cubin --ignore registers", 1, "1 changed");
    folder.expect("diff a.cubin swapped.cubin --ignore order", 0, "1 same");
    folder.expect("diff a.cubin hoisted.cubin --ignore order,registers", 1, "1 changed");
}

#[test]
fn blessing_makes_the_goldens_match_the_build() {
    let folder = Folder::new();
    let bounded =
        Kernel { shared_size: Some(256), max_threads: Some([64, 1, 1]), ..kernel(&CODE, 8) };
    folder.cubin("build/x/a.v2.cubin", bounded).cubin("build/b.cubin", kernel(&CODE, 8));
    folder.expect("diff golden build --bless", 0, ": 2").expect("diff golden build", 0, "2 same");
    folder.expect("diff golden build/b.cubin", 0, "1 same");

    folder.write("golden/notes.txt", "kept");
    fs::remove_file(folder.0.path().join("build/b.cubin")).unwrap();
    folder.cubin("build/c.cubin", kernel(&["STL [R1], R0", "EXIT"], 8));
    folder.expect("diff golden build", 1, "1 same, 0 changed, 1 added, 1 removed");
    folder.expect("diff golden build --no-new-spills", 1, "limits broken: 2");
    folder.expect("diff golden build --bless", 0, "deleted golden/b.sass\n");
    folder.expect("diff golden build", 0, "2 same");
    let exists = |name| Path::exists(&folder.0.path().join(name));
    assert!(exists("golden/notes.txt") && exists("golden/x/a.v2.sass") && !exists("golden/b.sass"));
}

#[test]
fn blessing_touches_only_goldens() {
    let folder = Folder::new();
    let names =
        ["build/k.cubin", "golden/mine.cubin", "golden/mine2.sass", "k.ptx", "notes/k.sass"];
    folder.cubin(names[0], kernel(&CODE, 8)).cubin(names[1], kernel(&CODE, 9));
    folder.write(names[2], fs::read(ROOMY).unwrap());
    folder.write(names[3], ".version 8.0\n.target sm_90\n").write(names[4], "body { color: red }");
    std::os::unix::fs::symlink("build", folder.0.path().join("link")).unwrap();
    let contents = || names.map(|name| fs::read(folder.0.path().join(name)).unwrap());
    let before = contents();
    for sides in [". build", "build .", "link build", "build/new build", "build build/k.cubin"] {
        let (status, _) = folder.run(&Vec::from_iter(format!("diff {sides} --bless").split(' ')));
        assert_eq!(status, 2, "{sides}");
    }
    folder.expect("diff . build --bless", 2, "must lie apart from the build");
    folder.expect("diff k.ptx build/k.cubin --bless", 2, "k.ptx: it is no golden");
    folder.expect("diff notes build --bless", 2, "k.sass: it is no golden");
    folder.expect("diff golden build --bless", 0, "kept golden/mine.cubin");
    assert_eq!(contents(), before);

    folder.write("golden/k.sass", "<<<<<<< ours\nResource usage:\n Function k:\n");
    folder.expect("diff golden build --bless", 0, ": 1").expect(
        "diff golden build/k.cubin",
        0,
        "1 same",
    );
}

#[test]
fn nothing_is_no_pass() {
    let folder = Folder::new();
    folder.write("bare/data.cubin", Cubin::new(Architecture::SM_90).write());
    folder.expect("diff bare bare", 2, "no kernel to compare");
    folder.expect("diff golden bare --bless", 2, "no kernel to compare");

    let listing = fs::read_to_string(ROOMY).unwrap();
    let until = |part| &listing[..listing.find(part).unwrap()];
    let from = |part| &listing[listing.find(part).unwrap()..];
    folder.write("whole.sass", &listing);
    let gap = [until("/*0100*/"), from("/*0200*/")].concat();
    for cut in [until("/*0100*/"), until("/*0000*/"), until("Function : "), &gap] {
        folder.write("cut.sass", cut);
        folder.expect("diff whole.sass cut.sass --no-new-spills", 2, "cut short");
    }
}

#[test]
fn code_that_cannot_be_read_is_named() {
    let folder = Folder::new();
    let cubin =
        Cubin { kernels: vec![kernel(&CODE, 8)], ..Cubin::new(Architecture::SM_90) }.write();
    let ours = Image::of_cubin(cubin).unwrap();
    let later = Image { architecture: "sm_110".parse().unwrap(), ..ours.clone() };
    let source = Image::of_ptx("", Architecture::SM_90, (8, 0));
    folder.write("a.fatbin", fatbin::write(&[ours, later, source]));
    let note = "a.fatbin: passed over every cubin image for sm_110\n";
    folder.expect("diff a.fatbin a.fatbin", 0, &format!("{note}{note}kernels: 1 same"));
    folder.expect("diff a.fatbin a.fatbin --format json", 0, note.trim_end());
    assert!(folder.run(&["check", "a.fatbin"]).1.contains(note));

    let listing = fs::read_to_string(ROOMY).unwrap();
    folder.write("two.sass", listing.replace("sm_90", "sm_110") + &listing);
    folder.expect("diff two.sass two.sass", 0, "passed over polymul for sm_110");
    folder.cubin("odd.cubin", Kernel { code: vec![0], ..kernel(&[], 8) });
    folder.expect("diff odd.cubin odd.cubin", 0, "k: passed over 1 unknown instructions");
}

#[test]
fn a_name_stays_text_in_markdown() {
    let folder = Folder::new();
    folder.cubin("a.cubin", kernel(&CODE, 8));
    folder.cubin("b.cubin", Kernel { name: "<b>|x".into(), ..kernel(&CODE, 8) });
    folder.expect("diff a.cubin b.cubin --format markdown", 1, r"| \<b\>\|x | added | 8 |");
}

#[test]
fn trouble_is_status_two() {
    let folder = Folder::new();
    let listing = fs::read_to_string(ROOMY).unwrap();
    folder.write("whole.sass", &listing).write("empty/readme", "").write("text", "hello");
    folder.write("cut.sass", &listing[..listing.find("/*0020*/").unwrap() + 20]);
    folder.write("bare.sass", &listing[listing.find("code for").unwrap()..]);
    folder.write("later.sass", listing.replace("sm_90", "sm_110"));
    folder.expect("diff whole.sass missing", 2, "missing: ");
    folder.expect("diff whole.sass text", 2, "neither a cubin nor a listing");
    folder.expect("diff whole.sass cut.sass", 2, "cut short");
    folder.expect("diff whole.sass later.sass", 2, "sm_110 cannot be compared");
    folder.expect("diff empty empty", 2, "no device code and no .sass file");
    folder.expect("diff whole.sass bare.sass", 0, "1 same");
    folder.expect("diff whole.sass bare.sass --no-lost-occupancy", 2, "-res-usage");
    folder.expect("diff new.cubin whole.sass --bless", 2, "cannot be made from a listing");
}
