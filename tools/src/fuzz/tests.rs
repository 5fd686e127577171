use std::ops::Range;

use warpsmith::{Architecture, ptx};
use warpsmith_runner::LaunchFile;

use super::*;

fn campaign(families: &[Family]) -> Campaign {
    let recipe = Recipe {
        families: families.to_vec(),
        steps: DEFAULT_STEPS,
        avoided: Vec::new(),
        architecture: Architecture::SM_90,
    };
    Campaign { recipe, level: None, max_registers: None, deadline: None }
}

#[test]
fn programs_are_well_defined_and_valid() {
    let alone = Family::value_variants().iter().map(|&family| (campaign(&[family]), 5));
    for (campaign, count) in alone.chain([(campaign(Family::value_variants()), 200)]) {
        for seed in 0..count {
            let source = campaign.case(seed).source;
            if let Err(errors) = ptx::check(&source, Architecture::SM_90) {
                panic!("{errors}{source}");
            }
        }
    }
}

#[test]
fn convergence_programs_suit_their_architecture() {
    let expected: [(_, &[_]); 3] = [
        ("sm_75", &["barrier.arrive", "nanosleep", "cas.b16", "brx.idx", ".calltargets"]),
        ("sm_80", &["redux", "mbarrier.test_wait", "cp.async.ca"]),
        ("sm_90", &["elect", "mbarrier.try_wait", "cp.async.bulk", "barrier.cluster"]),
    ];
    for (name, texts) in expected {
        let mut campaign = campaign(Family::CONVERGENCE);
        campaign.recipe.architecture = name.parse().unwrap();
        let sources = Vec::from_iter((0..200).map(|seed| campaign.case(seed).source));
        for source in &sources {
            if let Err(errors) = ptx::check(source, campaign.recipe.architecture) {
                panic!("{errors}{source}");
            }
        }
        for text in texts {
            assert!(sources.iter().any(|source| source.contains(text)), "{name} lacks {text}");
        }
    }
}

#[test]
fn a_written_case_has_the_same_launch() {
    let (case, folder) = (campaign(Family::value_variants()).case(1), tempfile::tempdir().unwrap());
    case.write(folder.path(), "two\nlines").unwrap();
    let (mut read, mut made) =
        (LaunchFile::load(&folder.path().join("check.toml")).unwrap().launch, case.launch());
    assert_eq!(read.first().arguments[3..], made.first().arguments[3..]);
    for launch in [&mut read, &mut made] {
        launch.buffers.sort_by(|a, b| a.name.cmp(&b.name));
    }
    assert_eq!(read.buffers, made.buffers);
}

#[test]
fn shrinking_keeps_little_but_the_cause() {
    let campaign = campaign(Family::value_variants());
    let has_cause = |program: &Program| {
        machine::run(program).is_ok()
            && print::module(program, Architecture::SM_90).contains("vote")
    };
    let program = (0..).map(|seed| campaign.program(seed).0).find(has_cause).unwrap();
    let smallest = shrink::shrink(program, has_cause);
    assert!(has_cause(&smallest));
    assert!(smallest.body.len() <= 6, "{}", print::module(&smallest, Architecture::SM_90));
}

#[test]
fn shrinking_keeps_a_protocol_whole() {
    let campaign = campaign(Family::CONVERGENCE);
    let text = |program: &Program| print::module(program, Architecture::SM_90);
    let has_cause = |program: &Program| {
        machine::run(program).is_ok() && text(program).contains("cp.async.bulk")
    };
    let program = (0..).map(|seed| campaign.program(seed).0).find(has_cause).unwrap();
    let smallest = text(&shrink::shrink(program, has_cause));
    for part in ["mbarrier.init", "expect_tx", "_wait.parity", "ld.shared", "mbarrier.inval"] {
        assert!(smallest.contains(part), "no {part} in {smallest}");
    }
}

fn assert_all_pass(campaign: &Campaign, seeds: Range<u64>) {
    let check = |seed| Some((seed, Judge::default().check(&campaign.case(seed)).err()?));
    let findings: Vec<_> = seeds.into_par_iter().filter_map(check).collect();
    assert!(findings.is_empty(), "{}: {findings:#?}", campaign.recipe.architecture);
}

#[test]
fn the_compiler_passes_a_slice_of_programs() {
    assert_all_pass(&campaign(Family::value_variants()), 0..300);
}

#[test]
fn the_compiler_passes_a_slice_of_convergence_programs() {
    assert_all_pass(&campaign(Family::CONVERGENCE), 0..100);
}

#[test]
fn older_architectures_pass_a_slice_of_programs() {
    for name in ["sm_75", "sm_80", "sm_87", "sm_89"] {
        let mut campaign = campaign(Family::value_variants());
        campaign.recipe.architecture = name.parse().unwrap();
        assert_all_pass(&campaign, 1000..1040);
    }
}
