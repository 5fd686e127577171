//! The tests of single passes. Each file in this folder is a function in text, with comments:
//!
//! - `passes:` names those to run, and `options:` and `local-bytes:` set them up.
//! - `check:`, `nextln:`, `sameln:`, `unordered:` and `not:` say what they must leave, in that order.
//!   The `filecheck` crate reads these. `$V` matches any value, and `$(x=$V)` names it `$x`.

use std::{collections::BTreeSet, error::Error, fs, path::Path, process::Command};

use filecheck::{CheckerBuilder, NO_VARIABLES};
use warpsmith::{
    cli::parse_options,
    research::{Function, run_pass, run_passes},
};

fn cases() -> Vec<(String, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "ir"));
    let files = paths.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap()));
    files.chain([("far spills".into(), far_spills())]).collect()
}

/// A case that is too long for a file: many words that pass many blocks, and one that passes few.
fn far_spills() -> String {
    let loads = (0..600).map(|it| format!("v{it}: word = LDS base:0x0, offset:{:#x}\n", 4 * it));
    let stores = (0..=600).map(|it| format!("STS base:0x0, offset:0x0, v{it}\n"));
    let blocks = (1..40).map(|it| format!("jump to block{it}\nblock{it} from block{}:\n", it - 1));
    format!(
        "// passes: far-spills
        // check: STL base:general#1, offset:0x0, v0
        // check: block40 from block39
        // nextln: $(first=$V): word = LDL base:general#1, offset:0x0
        // check: STS base:0x0, offset:0x0, $first
        // check: STS base:0x0, offset:0x0, v600
        block0:\n{}{}v600: word = S2R #SR_TID_X
        jump to block40\nblock40 from block39:\n{}exit",
        String::from_iter(loads),
        String::from_iter(blocks),
        String::from_iter(stores)
    )
}

fn setting<'t>(text: &'t str, key: &str) -> Vec<&'t str> {
    let prefix = format!("// {key}: ");
    text.lines()
        .filter_map(|line| line.strip_prefix(&prefix))
        .flat_map(str::split_whitespace)
        .collect()
}

fn check(text: &str) -> Result<(), Box<dyn Error>> {
    let checker = CheckerBuilder::new().text(r"regex: V=\bv\d+\b")?.text(text)?.finish();
    let options = parse_options(["-arch=sm_90a"].into_iter().chain(setting(text, "options")))?;
    let local_bytes = setting(text, "local-bytes").first().map_or(Ok(0), |it| it.parse())?;
    let run =
        |passes| Ok::<_, Box<dyn Error>>(run_passes(text.parse()?, passes, &options, local_bytes)?);
    let passes = setting(text, "passes");
    let (holds, explanation) = checker.explain(&run(&passes)?, NO_VARIABLES)?;
    if !holds {
        return Err(explanation.into());
    }
    // A case that holds with no pass at all tests nothing.
    match checker.check(&run(&[])?, NO_VARIABLES)? {
        true => Err("it holds without its passes".into()),
        false => Ok(()),
    }
}

#[test]
fn passes_do_what_their_files_say() {
    let failures = cases()
        .into_iter()
        .filter_map(|(name, text)| Some(format!("{name}: {}", check(&text).err()?)));
    let failures = Vec::from_iter(failures);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_pass_has_a_case_and_a_paragraph() {
    let cases = cases();
    let named =
        cases.iter().flat_map(|(_, text)| [setting(text, "passes"), setting(text, "options")]);
    let tested =
        BTreeSet::from_iter(named.flatten().map(|it| it.trim_start_matches("--disable-pass=")));
    let page = include_str!("../../docs/internals/passes.md");
    let list = Command::new(env!("CARGO_BIN_EXE_warpsmith")).args(["pass", "--list"]).output();
    let list = String::from_utf8(list.unwrap().stdout).unwrap();
    assert!(list.contains("dead-code"));
    for line in list.lines() {
        let name = line.split(' ').next().unwrap();
        assert!(page.contains(&format!("**`{name}`**")), "passes.md lacks {name}");
        // These read PTX, and the tests of generated code cover them.
        let reads_ptx = line.contains("lowering");
        assert!(reads_ptx || tested.contains(name), "no case runs {name}");
    }
}

#[test]
fn a_pass_that_cannot_run_says_why() {
    let text = "block0:\n v0: word = S2R #SR_TID_X\n STS base:v0, offset:0x0, v0\n exit";
    let function: Function = text.parse().unwrap();
    let options = parse_options(["-arch=sm_90a"]).unwrap();
    for (passes, complaint) in [
        (&["unrol"][..], "these can: simplify, dead-code"),
        (&["fusion"], "a part of the pass 'select'"),
        (&["inline"], "reads PTX"),
        (&["control"], "must come after 'emit'"),
        (&["emit"], "v0 has no register"),
        (&["allocate", "simplify"], "cannot follow 'allocate'"),
    ] {
        let error = run_passes(function.clone(), passes, &options, 0).unwrap_err();
        assert!(error.contains(complaint), "{passes:?}: {error}");
    }
    let mut allocated = function;
    run_pass(&mut allocated, "allocate").unwrap();
    assert!(allocated.to_string().contains("v0: word in 0 = S2R"));
}
