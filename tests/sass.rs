//! The instruction table, against NVIDIA's listings and against bad input.

mod common;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use proptest::{prelude::*, test_runner::RngSeed};
use rayon::prelude::*;
use warpsmith_isa::{
    self as isa, Adjust, EncodeError, Generation, Instruction, Modifier, Modifiers, Opcode,
    Operand, OperandKind, ParseError, Register, RegisterFile, encode, listing, table,
};

fn instruction(text: &str) -> Instruction {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn general(index: u8) -> Register {
    Register::new(RegisterFile::General, index)
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives the opcodes that the listing has.
fn assert_round_trips(text: &str, source: &Path) -> BTreeSet<Opcode> {
    let mut opcodes = BTreeSet::new();
    for function in listing::read(text).unwrap().functions {
        for listed in &function.instructions {
            assert_eq!(
                function.disagreement(listed),
                None,
                "{}: {}",
                source.display(),
                listed.text
            );
            opcodes
                .insert(Generation::REFERENCE.decode(listed.word, listed.address).unwrap().opcode);
        }
    }
    assert!(!opcodes.is_empty(), "{} lists no code", source.display());
    opcodes
}

#[test]
fn every_golden_instruction_keeps_its_text_and_bits() {
    for path in entries("sass-golden/ptxas") {
        assert_round_trips(&fs::read_to_string(&path).unwrap(), &path);
    }
}

#[test]
fn samples_of_every_opcode_keep_their_text_and_bits() {
    let path = Path::new("sass-golden/forms.sass");
    let listed = assert_round_trips(&fs::read_to_string(path).unwrap(), path);
    let of_hopper = table::FORMS.iter().filter(|form| form.is_reference());
    assert_eq!(listed, of_hopper.map(|form| form.opcode).collect());
}

#[test]
fn every_corpus_instruction_keeps_its_text_and_bits() {
    let (Some(corpus), Some(ptxas), Some(nvdisasm)) =
        (common::corpus(), common::tool("ptxas"), common::tool("nvdisasm"))
    else {
        return;
    };
    let cases: Vec<_> = entries(corpus).iter().filter(|it| it.is_dir()).flat_map(entries).collect();
    cases.par_iter().map(|case| case.join("kernel.ptx")).for_each(|module| {
        let source = fs::read_to_string(&module).unwrap_or_default();
        let Some(target) = source.lines().find(|line| line.trim().starts_with(".target sm_90"))
        else {
            return;
        };
        let cubin = tempfile::NamedTempFile::new().unwrap();
        let levels = match source.len() {
            _ if target.contains("debug") => &["-O0"][..],
            ..20_000 => &["-O3", "-O0"],
            _ => &["-O3"],
        };
        for level in levels {
            stdout_of(
                Command::new(&ptxas)
                    .args(["-arch=sm_90a", level, "-o"])
                    .args([cubin.path(), &module]),
            );
            let text =
                stdout_of(Command::new(&nvdisasm).args(["-c", "-hex", "-ndf"]).arg(cubin.path()));
            assert_round_trips(&text, &module);
        }
    });
}

#[test]
fn the_fields_of_a_form_share_no_bit_and_no_modifier() {
    for form in &table::FORMS {
        let (mut bits, mut modifiers) = (form.fixed, BTreeSet::new());
        for field in form.fields {
            assert_eq!(bits & field.bits.mask(), 0, "{:?}", form.opcode);
            bits |= field.bits.mask();
            let own: BTreeSet<_> = field.choices.iter().flat_map(|it| it.modifiers()).collect();
            assert!(modifiers.is_disjoint(&own), "{:?}", form.opcode);
            modifiers.extend(own);
        }
    }
}

#[test]
fn what_is_left_out_gets_its_default() {
    use Modifier::{GE, U32};
    let [r0, r1, r2] = [0, 1, 2].map(general);
    let p0 = Register::new(RegisterFile::Predicate, 0);
    let check =
        |opcode, modifiers: &[Modifier], results: &[Register], sources: &[Operand], text| {
            let modifiers = Modifiers::new(modifiers);
            let short = Instruction::new(opcode, modifiers, results.to_vec(), sources.to_vec());
            assert_eq!(
                Generation::REFERENCE.decode(encode(&short, 0).unwrap(), 0).unwrap(),
                instruction(text)
            );
            assert_eq!(short.to_string(), text);
        };
    let table = Operand::Immediate(0xc0);
    check(Opcode::IADD3, &[], &[r0], &[r1.into(), r2.into()], "IADD3 R0, R1, R2, RZ");
    check(
        Opcode::LEA,
        &[],
        &[r0, p0],
        &[r1.into(), r2.into(), Operand::Immediate(2)],
        "LEA R0, P0, R1, R2, 0x2",
    );
    check(
        Opcode::ISETP,
        &[U32, GE],
        &[p0],
        &[r1.into(), r2.into()],
        "ISETP.GE.U32.AND P0, PT, R1, R2, PT",
    );
    check(
        Opcode::LOP3,
        &[],
        &[r0],
        &[r1.into(), r2.into(), r0.into(), table],
        "LOP3.LUT R0, R1, R2, R0, 0xc0, !PT",
    );
    check(Opcode::BRA, &[], &[], &[Operand::Target(0x40)], "BRA 0x40");
}

#[test]
fn what_has_no_encoding_is_refused() {
    let refusal = |text: &str, change: fn(&mut Instruction)| {
        let mut changed = instruction(text);
        change(&mut changed);
        encode(&changed, 0).unwrap_err()
    };
    let wide = "IMAD.WIDE R2, R0, 0x4, R4";
    assert!(matches!(refusal(wide, |it| it.results[0].index = 3), EncodeError::Misaligned(_)));
    assert!(matches!(refusal(wide, |it| it.results[0].index = 254), EncodeError::Register(_)));
    assert!(matches!(
        refusal(wide, |it| it.results[0].count = 1),
        EncodeError::RunLength { expected: 2, .. }
    ));
    assert!(matches!(
        refusal(wide, |it| it.modifiers = it.modifiers.with(Modifier::FTZ)),
        EncodeError::Modifiers(..)
    ));
    assert!(matches!(
        refusal(wide, |it| it.sources[0] = Operand::Immediate(1)),
        EncodeError::Operands(_)
    ));
    assert_eq!(refusal(wide, |it| it.control.reuse_mask = 2), EncodeError::Reuse);
    assert_eq!(refusal(wide, |it| it.control.stall = 16), EncodeError::OutOfRange(16));
    let drop_x = |it: &mut Instruction| it.modifiers = Modifiers::NONE;
    assert_eq!(refusal("IADD3.X R0, R1, R2, RZ, P0, !PT", drop_x), EncodeError::Ignored);

    for (text, expected) in [
        ("LDS R0, [R1+0x800000]", EncodeError::OutOfRange(0x80_0000)),
        ("LEA R0, R1, R2, 0x20", EncodeError::OutOfRange(32)),
        ("FADD R0, R1, c[0x0][0x2]", EncodeError::OutOfRange(2)),
        ("IMAD R0, -R1, R2, R3", EncodeError::Adjust(Adjust::NEGATE)),
        ("IADD3 R0, ~R1, R2, R3", EncodeError::Adjust(Adjust::NOT)),
        ("BAR.SYNC R1, R2", EncodeError::Conflict),
    ] {
        assert_eq!(text.parse::<Instruction>(), Err(ParseError::Encoding(expected)), "{text}");
    }
}

#[test]
fn a_bit_that_the_table_does_not_know_is_refused() {
    let word = encode(&instruction("MOV R0, R1"), 0).unwrap();
    assert!(Generation::REFERENCE.decode(word, 0).is_ok());
    assert!(Generation::REFERENCE.decode(word | 1 << 100, 0).is_err());
}

#[test]
fn the_table_says_where_operands_can_be_folded() {
    use OperandKind::{Constant, General, Immediate, Uniform};
    let plain = |opcode, sources: &[OperandKind]| {
        Generation::REFERENCE.accepts(opcode, Modifiers::NONE, sources)
    };
    assert!(plain(Opcode::FFMA, &[General, General, Immediate]));
    assert!(plain(Opcode::FFMA, &[General, Constant, General]));
    assert!(!plain(Opcode::FFMA, &[General, Uniform, Immediate]));
    assert!(!plain(Opcode::IADD3, &[General, General, Immediate]));
    assert!(!plain(Opcode::UIADD3, &[Uniform, General, Uniform]));
    assert!(!plain(Opcode::LEA, &[General, General, Immediate, Immediate]));
    assert!(!Generation::REFERENCE.accepts(
        Opcode::IMAD,
        Modifiers::new(&[Modifier::WIDE]),
        &[General, General, Immediate]
    ));
}

#[test]
fn blackwell_marks_the_spills_of_uniform_registers() {
    for (word, mark) in [
        (0x002f_e200_0900_0f00_0000_000c_0007_7c02, Modifier::SPILL),
        (0x002f_e400_004e_0000_0000_0000_070c_72ca, Modifier::FILL),
    ] {
        assert!(Generation::Sm100.decode(word, 0).unwrap().modifiers.contains(mark));
    }
}

#[test]
fn reads_and_writes_cover_every_part() {
    fn names(runs: impl Iterator<Item = Register>) -> String {
        runs.map(|run| format!("{run}*{}", run.count)).collect::<Vec<_>>().join(" ")
    }
    for (text, writes, reads) in [
        ("@!P1 LDG.E.128 R4, desc[UR6][R2.64+0x10]", "R4*4", "P1*1 UR6*2 R2*2"),
        ("SHFL.UP P0, R1, R2, 0x1, RZ", "R1*1 P0*1", "R2*1"),
        ("LDC.64 R2, c[0x3][R7+0x8]", "R2*2", "R7*1"),
        ("P2R R0, PR, RZ, 0x22", "R0*1", "P1*1 P5*1"),
        ("R2P PR, R3, 0x3", "P0*1 P1*1", "R3*1"),
        (
            "HGMMA.64x64x16.F32 R24, R88, gdesc[UR4].tnspB, R24, gsb0",
            "R24*32",
            "R88*4 UR4*4 R24*32",
        ),
        ("TEX.LL RZ, R10, R4, R13, UR4, 0x0, 3D, 0x5", "R10*2", "R4*3 R13*1 UR4*2"),
    ] {
        let instruction = instruction(text);
        assert_eq!(
            (names(instruction.writes()), names(instruction.reads())),
            (writes.into(), reads.into())
        );
    }
}

#[test]
fn reuse_slots_follow_the_role_of_a_source() {
    let slots = |text| (0..3).map(|index| instruction(text).reuse_slot(index)).collect::<Vec<_>>();
    assert_eq!(slots("FFMA R0, R1, R2, R3"), [Some(0), Some(1), Some(2)]);
    assert_eq!(slots("FFMA R0, R1, R2, 1"), [Some(0), Some(1), None]);
    assert_eq!(slots("FADD R0, R1, R2"), [Some(0), Some(2), None]);
    assert_eq!(slots("MUFU.RCP R0, R1"), [None; 3]);
}

/// The words and texts of `forms.sass`.
fn samples() -> impl Strategy<Value = (u128, String)> {
    let text = fs::read_to_string("sass-golden/forms.sass").unwrap();
    let listed = listing::read(&text).unwrap().functions.remove(0).instructions;
    prop::sample::select(Vec::from_iter(listed.iter().map(|it| (it.word, it.text.to_owned()))))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_word_is_refused_or_keeps_its_bits((word, _) in samples(), bit in 0..u128::BITS) {
        let word = word ^ 1u128 << bit;
        if let Ok(decoded) = Generation::REFERENCE.decode(word, 0) {
            prop_assert!(decoded.to_string().contains(decoded.opcode.name()));
            prop_assert!(encode(&decoded, 0).ok().is_none_or(|encoded| encoded == word));
        }
    }

    #[test]
    fn a_damaged_text_is_refused_or_can_be_encoded(
        (_, mut text) in samples(),
        place in any::<prop::sample::Index>(),
        character in prop::sample::select(Vec::from_iter("019RZP.,-+|~![]{ é".chars())),
    ) {
        let place = place.index(text.len());
        text.replace_range(place..=place, &character.to_string());
        if let Ok(parsed) = text.parse::<isa::Instruction>() {
            let decoded = Generation::REFERENCE.decode(encode(&parsed, 0).unwrap(), 0).unwrap();
            prop_assert_eq!(decoded.to_string(), parsed.to_string());
        }
    }
}
