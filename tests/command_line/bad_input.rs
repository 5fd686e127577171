//! What people are told about their mistakes, and that no damaged file causes a panic.

use std::fs;

use proptest::{
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed, TestRunner},
};
use warpsmith::{Architecture, ptx};
use warpsmith_cubin::{
    fatbin::{self, Compression},
    find_cubins,
};
use warpsmith_isa::listing;
use warpsmith_runner::LaunchFile;

use super::{Folder, MODULE};

#[test]
fn an_excerpt_points_at_the_word_and_suggests_another() {
    let folder = Folder::new().with("bad.ptx", MODULE.replace("], %thread", "], %thraed"));
    let excerpt = "\
error: Unknown symbol '%thraed'
  --> bad.ptx:10:27
   |
10 | st.global.u32 [%address], %thraed;
   |                           ^^^^^^^
   |
   = help: did you mean '%thread'?
";
    let run = folder.run("bad.ptx --message-format excerpt");
    assert!(run.stderr.starts_with(excerpt), "{}", run.stderr);
    assert_eq!(folder.run("bad.ptx").stderr.lines().count(), 2);
}

#[test]
fn common_mistakes_get_advice() {
    for (right, wrong, advice) in [
        ("mov.u32", "mvo.u32", "did you mean 'mov'?"),
        ("st.global", "st.globl", "did you mean '.global'?"),
        ("%tid.x", "threadIdx.x", "PTX calls it '%tid.x'"),
        ("%tid.x", "%0", "inline assembly"),
        ("mov.u32 %thread, %tid.x", ".reg .b32 r<4>; mov.u32 r4, 1", "'r<4>' declares r0 to r3"),
        ("%tid.x;", "%tid.x", "a ';' may be missing"),
        ("%thread, %tid", "%thread %tid", "a ',' or a ';' may be missing"),
        ("ret;\n}", "ret;", "cut short"),
    ] {
        let source = MODULE.replace(right, wrong);
        let errors = ptx::check(&source, Architecture::SM_90).unwrap_err();
        let hint = errors.0[0].hint.as_ref().map_or("", |hint| &hint.advice);
        assert!(hint.contains(advice), "{wrong}: {errors}{hint}");
    }
}

#[test]
fn a_message_names_its_cause() {
    let wide = MODULE.encode_utf16().flat_map(u16::to_le_bytes);
    let crowded = ".shared .b8 small[8]; .shared .b8 tile[49152];
        st.shared.u8 [small], %thread; st.shared.u8 [tile], %thread; ret;";
    let folder = Folder::new()
        .with_fatbin(Compression::None)
        .with("k.cu", "#include <cstdio>\nint main() {}")
        .with("marked.ptx", Vec::from_iter([0xff, 0xfe].into_iter().chain(wide.clone())))
        .with("wide.ptx", Vec::from_iter(wide))
        .with("crowded.ptx", MODULE.replace("ret;", crowded));
    for (line, status, cause) in [
        ("dif a b", 255, "'dif' is neither a command nor a file; did you mean 'diff'?"),
        ("disassemble k.cubin", 255, "did you mean 'dis'?"),
        ("objdump k.cubin", 255, "the commands are assemble, compare,"),
        ("k.cu", 255, "this looks like CUDA C++"),
        ("k.cubin", 255, "this is machine code"),
        ("k.fatbin", 255, "this is machine code"),
        ("marked.ptx", 255, "UTF-16"),
        ("wide.ptx", 255, "UTF-16"),
        ("k.ptx -optf marked.ptx", 255, "UTF-16"),
        ("asm marked.ptx -o out", 2, "UTF-16"),
        ("k.ptx -e j", 255, "Unknown function j; it has k\n"),
        ("dis k.cubin --kernel j", 2, "no kernel named 'j'; it has k\n"),
        ("cycles k.cubin --kernel j", 2, "no kernel named 'j'; it has k\n"),
        ("crowded.ptx", 255, "max); largest first: tile (49152 bytes), small (8 bytes)\n"),
        ("k.ptx --print-after=unrol", 255, "Pass 'unrol' cannot be listed; these can: all,"),
        ("k.ptx -arch=compute_90 --explain", 255, "A virtual architecture has no code to explain"),
    ] {
        let run = folder.run(line);
        assert!(run.status == status && run.stderr.contains(cause), "{line}: {}", run.stderr);
    }
}

#[test]
fn every_pass_that_is_listed_can_be_named() {
    let folder = Folder::new();
    for architecture in ["sm_80", "sm_90"] {
        let module = MODULE.replace("sm_90", "sm_80");
        let list = |passes: &str| {
            let passes = format!("--print-after={passes}");
            folder.run_words(&["-arch", architecture, "-ias", &module, &passes])
        };
        let all = list("all").stdout;
        let names = Vec::from_iter(all.lines().filter_map(|line| line.strip_prefix("// k after ")));
        let run = list(&names.join(","));
        assert!(run.stdout == all && !all.is_empty(), "{}", run.stderr);
    }
}

#[test]
fn an_excerpt_keeps_escapes_and_long_lines_from_the_terminal() {
    let comment = format!("/* \x1b[2J {} \x1b[2J */", "é".repeat(100_000));
    let folder =
        Folder::new().with("bad.ptx", MODULE.replace("ret;", &format!("{comment} x; {comment}")));
    let stderr = folder.run("bad.ptx --message-format excerpt").stderr;
    assert!(stderr.contains('^') && !stderr.contains('\x1b') && stderr.len() < 2000, "{stderr}");
}

#[test]
fn a_listing_saved_on_windows_reads_the_same() {
    let text = Folder::new().with_fatbin(Compression::None).run("dis k.cubin --hex").stdout;
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(listing::read(&saved), listing::read(&text));
}

/// Gives `read` the same few hundred damaged copies of `bytes` in every run, of which it must
/// accept some and refuse some.
fn survives_damage(bytes: &[u8], read: impl Fn(&[u8]) -> bool) {
    let config = Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let edits = prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0xff)]), 1..3);
    let accepted = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(
        &(edits, prop::option::weighted(0.2, any::<Index>())),
        |(edits, cut)| {
            let mut bytes = bytes.to_vec();
            edits.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            accepted.update(|count| count + u32::from(read(&bytes)));
            Ok(())
        },
    );
    outcome.unwrap();
    assert!((1..300).contains(&accepted.get()), "{} were accepted", accepted.get());
}

#[test]
fn damaged_fatbins_are_read_or_refused() {
    for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
        survives_damage(
            &Folder::new().with_fatbin(compression).read("k.fatbin").unwrap(),
            |bytes| {
                let images = fatbin::images(bytes).unwrap_or_default();
                images.iter().all(|image| image.contents().is_ok())
                    & find_cubins(bytes, None).is_ok()
            },
        );
    }
}

#[test]
fn damaged_listings_are_read_or_refused() {
    let text = Folder::new().with_fatbin(Compression::None).run("dis k.cubin --hex").stdout;
    survives_damage(text.as_bytes(), |bytes| {
        listing::read(&String::from_utf8_lossy(bytes)).is_ok()
    });
}

#[test]
fn damaged_launch_files_are_read_or_refused() {
    let folder = Folder::new();
    let path = folder.0.path().join("check.toml");
    survives_damage(include_bytes!("../../ptx-tests/saxpy/check.toml"), |bytes| {
        fs::write(&path, bytes).unwrap();
        LaunchFile::load(&path).is_ok()
    });
}
