//! Every directive, attribute and pragma changes the cubin or gets a message.
//!
//! The matches here have no catch-all, so a new keyword does not compile until it has an example.

use strum::{IntoEnumIterator, VariantArray};
use warpsmith::{
    Diagnostic, Diagnostics,
    cli::parse_options,
    ptx::{Directive, Pragma},
};
use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_isa::Opcode;

/// Its capitals are the places that a test fills in.
const MODULE: &str = ".version 9.4\n.target sm_90a TARGET\n.address_size 64
FIRST .global VARIABLE .u32 total;
.visible .func callee() CALLEE { trap; }
.entry k(.param .u64 POINTER data, .param .u32 count) KERNEL {
    .reg .b64 a; .reg .b32 n, v, w, sum; .reg .pred p;
    ld.param.u64 a, [data]; ld.param.u32 n, [count]; ld.global.u32 sum, [total];
    again: STATEMENT ld.global.u32 v, [a]; add.u32 sum, sum, v; add.u64 a, a, 128;
    sub.u32 n, n, 1; setp.gt.s32 p, n, 0; @p bra again;
    ld.param.u64 a, [data]; st.global.u32 [a], sum; st.global.u32 [a+4], sum;
    call callee; st.global.u32 [total], 1;
}
LAST";

type Places<'a> = &'a [(&'a str, &'a str)];

/// The cubin, which is empty after an error, and the messages.
fn assemble(places: Places, option: &str) -> (Vec<u8>, Vec<Diagnostic>) {
    let fill = |word: &'static str| match word.trim_end() {
        name if name.len() > 1 && name.bytes().all(|it| it.is_ascii_uppercase()) => {
            let text = places.iter().find(|place| place.0 == name).map_or("", |place| place.1);
            word.replace(name, text)
        }
        _ => word.into(),
    };
    let source = String::from_iter(MODULE.split_inclusive([' ', '\n']).map(fill));
    let options = parse_options(["-arch=sm_90a", "--disable-pass=inline", option]).unwrap();
    match warpsmith::assemble(&source, &options) {
        Ok(assembled) => (assembled.cubin, assembled.warnings),
        Err(Diagnostics(errors)) => (Vec::new(), errors),
    }
}

#[track_caller]
fn assert_changes_cubin(place: &str, others: &str, text: &str) {
    let (before, _) = assemble(&[(place, others)], "-O3");
    let (after, messages) = assemble(&[(place, &format!("{others} {text}"))], "-O3");
    assert!(!before.is_empty() && messages.is_empty(), "{text}: {messages:?}");
    assert!(before != after, "{text} changes nothing");
}

#[track_caller]
fn assert_says(places: Places, option: &str, wanted: &str) {
    let (_, messages) = assemble(places, option);
    let is_wanted = |one: &Diagnostic| {
        format!("{}: {}", one.severity, one.message).starts_with(wanted) && one.span.is_some()
    };
    assert!(messages.iter().any(is_wanted), "{places:?}: {messages:?}");
}

fn count(cubin: &[u8], opcode: Opcode) -> usize {
    let kernel = Cubin::read(cubin).unwrap().kernels.into_iter().find(|it| it.name == "k").unwrap();
    let code = hazard::instructions(&kernel).unwrap();
    code.iter().filter(|instruction| instruction.opcode == opcode).count()
}

#[test]
fn no_directive_is_dropped() {
    use Directive::*;
    for directive in Directive::VARIANTS {
        let (alone, counted) = (directive.to_string(), format!("{directive} 32"));
        match directive {
            MaxThreads | RequiredThreads | MaxRegisters | RequiredCluster | MaxClusterRank
            | BlockMemory => {
                assert_changes_cubin("KERNEL", "", &counted);
            }
            MinBlocks => assert_changes_cubin("KERNEL", ".maxntid 64", &counted),
            ExplicitCluster => assert_changes_cubin("KERNEL", ".reqnctapercluster 2", &alone),
            BlocksAreClusters => {
                assert_changes_cubin("KERNEL", ".reqntid 32 .reqnctapercluster 2", &alone);
            }
            NoReturn => assert_changes_cubin("CALLEE", "", &alone),
            PreservedRegisters | PreservedControlRegisters => {
                assert_says(&[("CALLEE", &counted)], "-O3", &format!("info: {alone} is ignored"));
                let places = [("CALLEE", &*counted), ("STATEMENT", "mov.u64 a, callee;")];
                assert_says(&places, "-c", &format!("error: {alone} is not supported"));
            }
        }
    }
}

#[test]
fn no_pragma_is_dropped() {
    for pragma in Pragma::iter() {
        let assert_noted = |text: &str| {
            let pragma = format!(".pragma \"{text}\";");
            assert_says(&[("STATEMENT", &pragma)], "-O3", "info: Pragma");
            for place in ["FIRST", "KERNEL"] {
                assert_says(&[(place, &pragma)], "-O3", "error: Pragma");
            }
        };
        match pragma {
            Pragma::NoUnroll => {
                assert!(count(&assemble(&[], "-O3").0, Opcode::LDG) > 2);
                for place in ["FIRST", "KERNEL", "STATEMENT", "LAST"] {
                    let (cubin, _) = assemble(&[(place, ".pragma \"nounroll\";")], "-O3");
                    assert_eq!(count(&cubin, Opcode::LDG), 2, "{place}");
                }
            }
            Pragma::UsedBytesMask(_) => {
                assert_changes_cubin("STATEMENT", "", ".pragma \"used_bytes_mask 0x7\";");
            }
            Pragma::EnableSharedSpilling => assert_noted("enable_smem_spilling"),
            Pragma::MmaThroughput => assert_noted("mma_throughput"),
            Pragma::Frequency(_) => assert_noted("frequency 99999999999"),
        }
    }
    assert_says(&[("KERNEL", ".pragma \"blocksareclusters\";")], "-O3", "warning: Invalid pragma");
}

#[test]
fn no_attribute_is_dropped() {
    assert_changes_cubin("TARGET", "", ", debug");
    assert_changes_cubin("VARIABLE", "", ".attribute(.managed)");
    assert_changes_cubin("VARIABLE", "", ".align 64");
    assert_changes_cubin("POINTER", ".ptr .global", ".align 8");
    for space in [".global", ".shared", ".local", ".const"] {
        assert_changes_cubin("POINTER", ".ptr", space);
    }
}

#[test]
fn a_kernel_that_takes_all_its_registers_may_trade_them() {
    let source = include_str!("../../ptx-tests/register-trade/kernel.ptx");
    let outcome = |bounds| {
        let options = parse_options(["-arch=sm_90a"]).unwrap();
        let assembled = warpsmith::assemble(&source.replace(".maxnreg 56", bounds), &options);
        assembled.map(|it| (it.warnings.len(), it.report.kernels[0].registers)).unwrap()
    };
    // The taker has 64 words live, which is more than a block of 1024 threads leaves it.
    assert_eq!(outcome(".maxntid 1024"), (0, 64));
    assert_eq!(outcome(".maxntid 256").0, 2, "there, both instructions are ignored");
}

#[test]
fn what_cannot_be_honoured_gets_a_message() {
    let decrease = "setmaxnreg.dec.sync.aligned.u32 120;";
    #[rustfmt::skip]
    let cases: [(Places, &str); 14] = [
        (&[("KERNEL", ".maxnreg 8")], "warning: .maxnreg 8 of entry 'k' is out of range, and becomes 24"),
        (&[("KERNEL", ".maxnreg 300")], "warning: .maxnreg 300"),
        (&[("KERNEL", ".minnctapersm 2")], "warning: .minnctapersm of entry 'k' is ignored: neither"),
        (&[("KERNEL", ".maxntid 1024 .minnctapersm 4")], "warning: .minnctapersm"),
        (&[("KERNEL", ".reqntid 32 .blocksareclusters")], "error: Directive .blocksareclusters needs"),
        (&[("KERNEL", ".maxntid 384 .minnctapersm 2"), ("STATEMENT", decrease)], "error: 'setmaxnreg.dec' to 120"),
        (&[("KERNEL", ".maxntid 384"), ("STATEMENT", decrease)], "info: 'setmaxnreg' is ignored"),
        (&[("FIRST", ".func callee() .noreturn;")], "error: Function 'callee' does not match"),
        (&[("FIRST", ".func (.reg .b32 r) f() .noreturn;")], "error: Directive .noreturn is not allowed"),
        (&[("FIRST", ".extern .entry j() .maxntid 32;")], "error: The directives of kernel 'j'"),
        (&[("FIRST", ".func f(.param .u64 .ptr .const p);")], "error: Attribute .ptr"),
        (&[("VARIABLE", ".attribute(.managed(1))")], "error: Only attribute .managed"),
        (&[("STATEMENT", "ld.global.u32 w, [a].unified;")], "fatal: Attribute .unified"),
        (&[("POINTER", ".ptr .const"), ("STATEMENT", "ld.const.u32 w, [n];")], "error: The address of a constant"),
    ];
    for (places, wanted) in cases {
        assert_says(places, "-O3", wanted);
    }
}

#[test]
fn an_intermediate_source_gets_one_note() {
    let section = ".nv_intermediate_source_section { .code_block { .ir_name: \"TileIR\"
        .sourceFileName: 1 .source_begin { any \" /* text é .source_end } }";
    let lines = ".loc_intermediate 1 7 1 .loc_intermediate 1 8 1";
    let (cubin, messages) = assemble(&[("STATEMENT", lines), ("LAST", section)], "-O3");
    assert_eq!((cubin, messages.len()), (assemble(&[], "-O3").0, 1));
    assert_says(&[("LAST", section)], "-O3", "info: The intermediate source is ignored");
    let unclosed = section.replace(".source_end", "");
    assert_says(&[("LAST", &unclosed)], "-O3", "fatal: Parsing error near '.source_begin'");
}

#[test]
fn registers_are_not_traded_where_a_callee_is_compiled_apart() {
    let release = "setmaxnreg.dec.sync.aligned.u32 40;";
    let trades = |first, statement: &str, option| {
        let statement = format!("{release} {statement}");
        let places = [("FIRST", first), ("KERNEL", ".maxnreg 128"), ("STATEMENT", &statement)];
        let (cubin, messages) = assemble(&places, option);
        let trades = count(&cubin, Opcode::USETMAXREG) > 0;
        let says_so = messages.iter().any(|it| it.message.starts_with("'setmaxnreg' is ignored"));
        assert_ne!(trades, says_so, "{messages:?}");
        trades
    };
    assert!(trades("", "", "-c"));
    assert!(!trades(".extern .func other();", "call other;", "-c"));
    assert!(!trades("", "shape: .callprototype _ (); call a, (), shape;", "-c"));
}

#[test]
fn registers_are_traded_wherever_their_count_at_entry_is_known() {
    let trades = "setmaxnreg.inc.sync.aligned.u32 200; setmaxnreg.dec.sync.aligned.u32 160;";
    for (directive, option) in [(".maxnreg 128", "-O3"), ("", "-maxrregcount=128")] {
        let (cubin, messages) = assemble(&[("KERNEL", directive), ("STATEMENT", trades)], option);
        assert!(messages.is_empty() && count(&cubin, Opcode::USETMAXREG) >= 2, "{messages:?}");
        assert_eq!(Cubin::read(&cubin).unwrap().kernels[0].register_count, 128);
    }
}
