//! Imports run one way, as docs/architecture.md says. Cargo enforces that between crates, and this
//! holds its tables to Cargo's word and to the compiler's own modules.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

use serde_json::Value;

type Uses = BTreeMap<String, BTreeSet<String>>;

/// The rows of the table whose first column has this title, each with the names in its last.
fn documented(title: &str) -> Uses {
    let page = include_str!("../docs/architecture.md");
    let lines = page.lines().skip_while(|line| !line.starts_with(&format!("| {title} |")));
    let rows = lines.skip(2).take_while(|line| line.starts_with('|'));
    let names = |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(String::from));
    let row = |line: &str| {
        let cells = Vec::from_iter(line.trim_matches('|').split('|'));
        (names(cells[0]).remove(0), names(cells[cells.len() - 1]).into_iter().collect())
    };
    rows.map(row).collect()
}

#[test]
fn crates_depend_on_those_that_the_table_says() {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let name =
        |it: &Value| it["name"].as_str().unwrap().trim_start_matches("warpsmith-").to_owned();
    let uses = |package: &Value| {
        let all = package["dependencies"].as_array().unwrap().iter();
        let own = all.filter(|it| it["path"].is_string() && it["kind"].is_null());
        (name(package), own.map(name).collect())
    };
    let packages = metadata["packages"].as_array().unwrap();
    assert_eq!(Uses::from_iter(packages.iter().map(uses)), documented("crate"));
}

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => {
            fs::read_to_string(path).unwrap()
        }
        Err(_) => String::new(),
    }
}

/// The first word of each path that starts at `crate::`, with `crate::{a, b::c}` giving two.
fn imported(text: &str) -> BTreeSet<&str> {
    fn first_word(path: &str) -> &str {
        path.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap()
    }
    let mut words = BTreeSet::new();
    for (start, prefix) in text.match_indices("crate::") {
        let (rest, mut depth) = (&text[start + prefix.len()..], 0);
        words.insert(first_word(rest));
        for (at, letter) in rest.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => _ = words.insert(first_word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    words
}

#[test]
fn modules_import_only_those_that_the_table_says() {
    let (allowed, root) = (documented("module"), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    // The names that lib.rs exports stand for the modules that define them.
    let library = fs::read_to_string(root.join("lib.rs")).unwrap();
    let home = |word: &str| {
        let mut exports = library.split("pub use ").skip(1).filter_map(|it| it.split_once("::"));
        let names = |list: &str| list.split(|it: char| !it.is_alphanumeric()).any(|it| it == word);
        exports.find(|it| !word.is_empty() && names(it.1)).map_or(word, |it| it.0).to_owned()
    };
    let mut found = Uses::new();
    for path in fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        let is_other = |it: &String| it != module && it != "diagnostic" && allowed.contains_key(it);
        if !["lib", "main"].contains(&module) {
            let uses = imported(&sources(&path)).into_iter().map(home).filter(is_other).collect();
            found.insert(module.into(), uses);
        }
    }
    assert_eq!(found, allowed);
}
