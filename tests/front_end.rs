//! The front end, from PTX text to a checked module or to diagnostics.

mod common;

use std::{collections::BTreeSet, fs, process::Command};

use proptest::prelude::*;
use warpsmith::{
    Architecture, Severity,
    ptx::{self, signatures::EXAMPLE_DECLARATIONS, *},
};

const HEADER: &str = ".version 9.0\n.target sm_90a\n.address_size 64\n";
/// The line on which [`module`] starts the body.
const BODY_LINE: usize = 6;

fn module(declarations: &str, body: &str) -> String {
    format!(
        "{HEADER}{declarations}\n.entry k(.param .u64 data) {{ .reg .pred %p; .reg .b16 %h; \
         .reg .b32 %x, %r<4>; .reg .f32 %f; .reg .b64 %w; .reg .v2 .b32 %v;\n{body}\n}}\n"
    )
}

fn accepted(source: &str) -> Module<'_> {
    ptx::check(source, Architecture::SM_90A).unwrap_or_else(|errors| panic!("{errors}{source}"))
}

/// The line and the text of each error.
fn errors(source: &str) -> Vec<(usize, String)> {
    let diagnostics = ptx::check(source, Architecture::SM_90A).expect_err(source).0;
    let line = |one: &warpsmith::Diagnostic| one.span.map_or(0, |span| span.line(source));
    diagnostics.iter().map(|one| (line(one), one.message.clone())).collect()
}

fn instructions(declarations: &str, body: &str) -> Vec<Instruction> {
    let source = module(declarations, body);
    let kernel = accepted(&source).functions.into_iter().find(|(_, it)| it.name == "k").unwrap().1;
    let instruction = |statement| match statement {
        Statement::Instruction(instruction) => Some(instruction),
        _ => None,
    };
    kernel.body.unwrap().statements.into_iter().filter_map(instruction).collect()
}

fn initializer(declarations: &str) -> Initializer {
    let source = module(declarations, "");
    accepted(&source)
        .variables
        .values()
        .find(|it| it.name == "g")
        .unwrap()
        .initializer
        .clone()
        .unwrap()
}

#[test]
fn constants_take_their_operands_type() {
    for (line, bits) in [
        ("mov.u32 %x, -1;", 0xffff_ffff),
        ("mov.u16 %h, 0x12345;", 0x2345),
        ("mov.u32 %x, 017 + 0b11 * 2U;", 21),
        ("mov.u32 %x, 1 << 2 + 1 | 1 == 1;", 9),
        ("mov.u32 %x, 10 - 3 - 2;", 5),
        ("mov.u32 %x, 0 ? 1 : 2 > 1 ? WARP_SZ : 3;", 32),
        ("mov.u64 %w, -8 >> 1;", -4i64 as u64),
        ("mov.u64 %w, (.u64)-8 >> 62;", 3),
        ("mov.u64 %w, -7 % 4;", 1),
        ("mov.u64 %w, -1 < 1U;", 0),
        ("mov.u64 %w, (-9223372036854775807 - 1) / -1;", 1 << 63),
        ("mov.f32 %f, 3.0 / 2.0;", 0x3fc0_0000),
        ("mov.f32 %f, 0d3FF8000000000000;", 0x3fc0_0000),
        ("mov.b32 %x, 0f7FC00001;", 0x7fc0_0001),
        ("mov.pred %p, 4;", 1),
    ] {
        assert_eq!(instructions("", line)[0].operands[1], Operand::Immediate(bits), "{line}");
    }
}

#[test]
fn a_truth_table_keeps_its_low_bits() {
    let line = "lop3.b32 %x, %x, %x, %x, (0xf0 & 0xcc) ^ ~0xaa;";
    assert_eq!(instructions("", line)[0].operands[4], Operand::Immediate(0x95));
}

#[test]
fn rare_spellings_are_accepted() {
    let declarations = ".align 8 .global .u32 g; .global .texref t; .file 1 \"a\", 7";
    let body = "@%is_explicit_cluster tex.2d.v4.f32.f32 {%f, _, _, _}|%p, [t, {1.0, %f}];";
    let [read, fetch] = &instructions(declarations, body)[..] else { panic!() };
    assert_eq!(read.operands[0], Operand::Register(fetch.guard.unwrap().register));
    let Operand::Indexed(parts) = &fetch.operands[1] else { panic!() };
    assert!(
        matches!(&parts[1], Operand::Vector(axes) if axes[0] == Operand::Immediate(0x3f80_0000))
    );
}

#[test]
fn mnemonics_keep_their_words_in_order() {
    let load = &instructions("", "@!%p ld .global.nc /* */ .v2.b32 %v, [%w + -8];")[0];
    assert_eq!(load.to_string(), "ld.global.nc.v2.b32");
    assert!(load.guard.unwrap().negated);
    assert!(matches!(&load.operands[0], Operand::Vector(lanes) if lanes.len() == 2));
    assert!(matches!(load.operands[1], Operand::Address(Address { offset: -8, .. })));
}

#[test]
fn inner_scopes_hide_outer_names() {
    let body = "mov.b32 %r1, %r3; { .reg .b32 %r<2>; mov.b32 %r1, %r3; bra L; L: } L: bra L;";
    let [outer, inner, forward, backward] = &instructions("", body)[..] else { panic!() };
    assert_ne!(outer.operands[0], inner.operands[0]);
    assert_eq!(outer.operands[1], inner.operands[1]);
    assert_ne!(forward.operands, backward.operands);
}

#[test]
fn registers_exist_only_once_used() {
    let source = module("", ".reg .b32 %many<2147483647>; mov.b32 %many2147483646, %v.y;");
    let module = accepted(&source);
    assert_eq!(module.functions.values().next().unwrap().body.as_ref().unwrap().registers.len(), 3);
}

#[test]
fn computed_operands_become_instructions() {
    let all = instructions(".global .u64 a[4];", "ld.global.u64 %w, a[%x + 1]; not.b32 %x, %x+4;");
    let mnemonics: Vec<_> = all.iter().map(Instruction::to_string).collect();
    assert_eq!(mnemonics, ["mov.u64", "mad.wide.u32", "ld.global.u64", "add.u32", "not.b32"]);
    assert!(matches!(all[2].operands[1], Operand::Address(Address { offset: 8, .. })));
}

#[test]
fn calls_have_one_shape_and_skip_aliases() {
    let functions = ".func f(.reg .b32 a) { ret; } .func g(.reg .b32 a); .alias g, f;";
    let body = "call g, (5); P: .callprototype (.reg .b32 _) _ (); call (%x), %w, P;";
    let [direct, indirect] = &instructions(functions, body)[..] else { panic!() };
    let five = Operand::List([Operand::Immediate(5)].into());
    let callee = Operand::Function(FunctionId::from_u32(0));
    assert_eq!(direct.operands[..], [Operand::List([].into()), callee, five]);
    assert!(matches!(indirect.operands[..], [_, Operand::Register(_), _, Operand::Prototype(_)]));
}

#[test]
fn initializers_are_laid_out() {
    let rows = initializer(".global .s16 g[][2] = {{1}, {-2, 300}};");
    assert_eq!(rows.bytes, [1, 0, 0, 0, 0xfe, 0xff, 44, 1]);
    assert_eq!(initializer(".const .b8 g[4] = {7, 0xff00(0x1234), -1};").bytes, [7, 0x12, 0xff]);
    let table = initializer(".global .u16 g[] = {0, 19, 255, 010, 256, 2 + 1, 7};");
    assert_eq!(table.bytes, [0, 0, 19, 0, 255, 0, 8, 0, 0, 1, 3, 0, 7, 0]);
    let pointers = initializer(".global .u32 a; .global .u8 g[2] = {1, 0xff00(generic(a) + 4)};");
    let symbol = Symbol::Variable(VariableId::from_u32(0));
    let fixup = Fixup { offset: 1, size: 1, first_byte: 1, symbol, addend: 4, is_generic: true };
    assert_eq!(pointers.fixups, [fixup]);
}

#[test]
fn debugging_directives_are_kept() {
    let directives =
        r#".file 1 "jos\303\251\\a.cu" .section .debug_str { name: .b8 1, 2 .b32 name+3 }"#;
    let source = module(directives, ".loc 1 7 2, function_name name, inlined_at 1 9 4\nret;");
    let module = accepted(&source);
    assert_eq!(module.files[0].path, r"josé\a.cu");
    assert_eq!(module.sections[0].bytes, [1, 2, 0, 0, 0, 0]);
    assert_eq!(module.sections[0].references[0].addend, 3);
    let body = module.functions.values().next().unwrap().body.as_ref().unwrap();
    assert_eq!(body.locations.values().next().unwrap().inlined.unwrap().at.line, 9);
}

#[test]
fn the_way_a_file_was_saved_does_not_matter() {
    let plain = module("", "ret; // x ≥ n");
    for source in
        [format!("\u{feff}{plain}"), plain.replace('\n', "\r\n"), format!("# 1 \"x\"\n{plain}\0\n")]
    {
        assert_eq!(accepted(&source).functions.len(), 1);
    }
}

#[test]
fn mistakes_are_named_with_their_lines() {
    let declarations = ".shared .u32 s; .func f(.param .b64 a);";
    for (line, message) in [
        ("add.u32 %x, %x, %r4;", "Unknown symbol '%r4'"),
        ("add.u32 %x, %x, %w;", "operand 3 must fit type .u32"),
        ("add.s32 %x, %x, %f;", "operand 3 must fit type .s32"),
        ("add.f32 %f, %f, 1;", "operand 3 must fit type .f32"),
        ("add.u32 %x, %x;", "wrong number of operands"),
        ("add.ftz.u32 %x, %x, 1;", "Illegal modifier '.ftz'"),
        ("add.fast.u32 %x, %x, 1;", "Unknown modifier '.fast'"),
        ("mul.u32 %x, %x, 1;", "requires modifier '.lo' or '.hi'"),
        ("xor.f32 %f, %f, %f;", "Unexpected instruction types"),
        ("mov.u32 %tid.x, %x;", "operand 1 must be a register"),
        ("ld.global.u32 %x, [s];", "state space .shared"),
        ("ld.global.u32 %x, [%x];", "a 64-bit address"),
        ("ld.global.v4.b32 %v, [%w];", "a vector of 4 elements"),
        ("st.param.u64 [data], %w;", "input parameter"),
        ("cp.async.ca.global.shared [%w], [%x], 4;", "Illegal combination"),
        ("bar.sync 16;", "must be 0 to 15"),
        ("vadd2.u32.u32.u32 %x.h01, %x, %x, %x;", "selector"),
        ("add.f32x2 %w, %w, %w;", "requires .target sm_100"),
        ("vote.all.pred %p, %p;", "without '.sync'"),
        ("wmma.load.c.sync.row.m8n8k4.f64 {%w, %w}, [%w];", "requires '.aligned'"),
        ("call f, (%x);", "operand 1 must fit type .b64"),
        ("elect.sync %x, -1;", "must be a pair"),
        ("call f, (data);", "not the parameter itself"),
        ("call f;", "must have 1 arguments"),
        ("bra INNER; { INNER: }", "Unknown symbol 'INNER'"),
        (".reg .b32 %r2;", "Duplicate definition of variable '%r2'"),
        (".global .u32 g[1] = {1, 2};", "Too many elements"),
        (".local .u32 big[1 << 40];", "larger than the limit"),
        ("mov.u32 %x, 1 / 0;", "division by zero"),
        ("mov.u32 %x 1;", "Parsing error near '1': syntax error"),
    ] {
        let found = errors(&module(declarations, line));
        assert!(
            matches!(&found[..], [(BODY_LINE, text)] if text.contains(message)),
            "{line} {found:?}"
        );
    }
}

#[test]
fn old_versions_imply_that_wmma_is_aligned() {
    accepted(
        ".version 6.2\n.target sm_70\n.address_size 64\n.entry k() { .reg .b32 %r; .reg .b64 %w;
        wmma.load.c.sync.row.m16n16k16.f16 {%r, %r, %r, %r}, [%w]; }",
    );
}

#[test]
fn errors_accumulate_up_to_a_limit() {
    assert_eq!(errors(&module("", &"frobnicate;\n".repeat(3))).len(), 3);
    let many = errors(&module("", &"frobnicate;\n".repeat(1000)));
    assert_eq!(many.len(), limits::MAX_DIAGNOSTICS + 1);
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| module("", &format!("{}ret;{}", "{".repeat(depth), "}".repeat(depth)));
    accepted(&nested(limits::MAX_NESTING - 1));
    assert!(errors(&nested(limits::MAX_NESTING))[0].1.contains("Nesting is deeper"));
}

#[test]
fn the_version_probe_gets_one_line() {
    let message = "Unsupported .version 99.99; current version is '9.5'";
    assert_eq!(errors(".version 99.99"), [(1, message.into())]);
}

#[test]
fn unknown_pragmas_are_warnings() {
    let source = module("", ".pragma \"nounroll\", \"fast\";");
    let warnings = accepted(&source).warnings;
    assert!(matches!(&warnings[..], [one] if one.severity == Severity::Warning));
}

#[test]
fn targets_assemble_for_compatible_architectures() {
    for (target, architecture, is_compatible) in [
        ("sm_52", "sm_90a", true),
        ("compute_90", "sm_120", true),
        ("sm_90", "sm_89", false),
        ("sm_90a", "sm_90", false),
        ("sm_90a", "sm_100a", false),
        ("sm_100f", "sm_103", true),
        ("sm_100f", "sm_120f", false),
        ("sm_91", "sm_100", false),
    ] {
        let source = format!(".version 9.0\n.target {target}");
        let outcome = ptx::check(&source, architecture.parse().unwrap());
        assert_eq!(outcome.is_ok(), is_compatible, "{target} for {architecture}");
    }
}

/// A module with examples from every line of the signature table that its header allows.
fn examples(version: Version, target: Architecture) -> String {
    const PER_SIGNATURE: usize = 5;
    let mut lines = BTreeSet::new();
    for &opcode in Opcode::ALL {
        for mnemonics in opcode.signatures().iter().map(|it| it.mnemonics(opcode)) {
            assert!(!mnemonics.is_empty(), "a signature of {opcode} accepts nothing");
            for mnemonic in mnemonics.iter().step_by(mnemonics.len() / PER_SIGNATURE + 1) {
                let mut forms = mnemonic.forms().unwrap();
                forms.retain(|form| {
                    form.requirements.iter().all(|it| it.check(version, target).is_ok())
                });
                lines.extend(forms.iter().map(|form| form.example(mnemonic) + "\n"));
            }
        }
    }
    let body: String = lines.into_iter().collect();
    format!(
        ".version {version}\n.target {target}\n.address_size 64\n.func callee() {{ ret; }}\n\
         .entry k() {{ {EXAMPLE_DECLARATIONS}\n{body}}}"
    )
}

#[test]
fn the_signatures_own_examples_are_accepted() {
    for target in ["sm_90a", "sm_103a", "sm_120a"].map(|name| name.parse().unwrap()) {
        ptx::check(&examples(Version::NEWEST, target), target)
            .unwrap_or_else(|errors| panic!("{errors}"));
    }
}

#[test]
fn ptxas_accepts_the_signatures_examples() {
    let Some(ptxas) = common::tool("ptxas") else { return };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("examples.ptx");
    fs::write(&path, examples(Version { major: 9, minor: 0 }, Architecture::SM_90A)).unwrap();
    let output = Command::new(ptxas).arg("-arch=compute_90a").arg(path).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_corpus_is_accepted() {
    let Some(corpus) = common::corpus() else { return };
    let children = |folder| fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path());
    let cases = children(corpus).flat_map(children);
    let sources: Vec<_> =
        cases.filter_map(|case| fs::read_to_string(case.join("kernel.ptx")).ok()).collect();
    assert!(!sources.is_empty());
    for source in &sources {
        let target = source.lines().find_map(|line| line.strip_prefix(".target ")).unwrap();
        let architecture = target.split([',', ' ']).next().unwrap().parse().unwrap();
        let module = ptx::check(source, architecture).unwrap_or_else(|errors| panic!("{errors}"));
        assert_eq!(module.warnings, []);
    }
}

const VARIED: &str = "
    .global .v2 .u32 a [ 2 ] [ 1 ] = { { { 1 , 2 } } , { { 3 } } } ;
    .global .u64 b = generic ( a ) + 4 ;
    .func ( .param .b32 r ) f ( .reg .v2 .b32 v , .param .b8 rest [ ] ) ;
    .func ( .param .b32 r ) f ( .reg .v2 .b32 v , .param .b8 rest [ ] ) { ret ; }
    .entry k ( .param .u64 .ptr .global .align 8 p ) .maxntid 32 , 2 {
      .reg .b32 %r < 4 > ; .reg .v2 .b32 %v ; .reg .pred %p ; .local .u32 l < 2 > ;
      T : .branchtargets L ; C : .calltargets f ; L : @ ! %p brx.idx %r1 , T ;
      { .param .b32 x ; call ( x ) , f , ( %v ) ; } ld.global.v2.u32 { %r0 , _ } , a [ %r1 + 1 ] ;
      setp.eq.u32 %p | _ , %v.x , ( 1 << 2 ) / 2 ; vmad.u32.u32.u32 %r0 , - %r1.b0 , %r2 , %r3 ;
    }";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_modules_are_accepted_or_explained(
        edits: [(prop::sample::Index, prop::sample::Index); 2],
        count in 0..=2usize,
    ) {
        let mut words: Vec<_> = VARIED.split_whitespace().collect();
        for (place, word) in &edits[..count] {
            *place.get_mut(&mut words) = *word.get(&words);
        }
        let source = format!("{HEADER}{}", words.join(" "));
        if let Err(diagnostics) = ptx::check(&source, Architecture::SM_90A) {
            prop_assert!(count > 0, "{diagnostics}");
            prop_assert!(diagnostics.0.iter().any(|one| one.severity >= Severity::Error));
        }
    }
}
