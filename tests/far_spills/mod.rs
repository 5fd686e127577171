//! Generated arithmetic that has a thousand words live through hundreds of blocks.

use warpsmith::cli::parse_options;
use warpsmith_emulator::Emulator;
use warpsmith_runner::{Buffer, ElementType, Launch, Role};

use crate::common;

const STEPS: usize = 2400;
const THREADS: u32 = 8;
/// These steps run twice, in a loop that reads what was computed before it.
const REPEATED: std::ops::Range<usize> = 1000..1600;

/// The earlier step whose result this one reads.
fn earlier(step: usize) -> usize {
    step * 2_654_435_761 % 1_000_003 % step
}

/// Every eighth step is a loop that lanes leave at different times.
fn is_loop(step: usize) -> bool {
    step.is_multiple_of(8)
}

fn module() -> String {
    let step = |step: usize| {
        let old = earlier(step);
        // Every other result is a word, and the rest are pairs.
        let (read, write) = (
            [format!("mov.u64 %old, %d{old};"), format!("cvt.u64.u32 %old, %w{old};")],
            [format!("mov.u64 %d{step}, %sum;"), format!("cvt.u32.u64 %w{step}, %sum;")],
        );
        let mut text = format!("{} mad.lo.u64 %sum, %sum, 3, %old;", read[old % 2]);
        if is_loop(step) {
            text = format!(
                "mov.u32 %trip, 0; STEP{step}: .pragma \"nounroll\"; {text}
                setp.lt.u32 %p, %trip, %lane; add.u32 %trip, %trip, 1; @%p bra STEP{step};"
            );
        }
        text + &write[step % 2] + "\n"
    };
    let steps = |range: std::ops::Range<usize>| String::from_iter(range.map(step));
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k(.param .u64 out) {{
        .reg .u64 %d<{STEPS}>, %sum, %old, %out; .reg .u32 %w<{STEPS}>, %lane, %trip, %round;
        .reg .pred %p;
        mov.u32 %lane, %tid.x; cvt.u64.u32 %d0, %lane; add.u64 %sum, %d0, 1; mov.u32 %round, 0;
        {} ROUND: .pragma \"nounroll\"; {}
        setp.eq.u32 %p, %round, 0; add.u32 %round, %round, 1; @%p bra ROUND;
        {} ld.param.u64 %out, [out]; mad.wide.u32 %out, %lane, 8, %out; st.global.u64 [%out], %sum;
        }}",
        steps(1..REPEATED.start),
        steps(REPEATED),
        steps(REPEATED.end..STEPS)
    )
}

fn expected(lane: u32) -> u64 {
    let (mut results, mut sum) = (vec![lane.into(); STEPS], u64::from(lane) + 1);
    for step in (1..REPEATED.end).chain(REPEATED.start..STEPS) {
        for _ in 0..=if is_loop(step) { lane } else { 0 } {
            sum = sum.wrapping_mul(3).wrapping_add(results[earlier(step)]);
        }
        results[step] = if step % 2 == 0 { sum } else { (sum as u32).into() };
    }
    sum
}

#[test]
fn values_come_back_from_the_frame() {
    let expected = Some((0..THREADS).flat_map(|lane| expected(lane).to_le_bytes()).collect());
    let role = Role::Output { expected, tolerance: None };
    let mut launch = Launch::new("k", [1; 3], [THREADS, 1, 1]);
    launch.pass_buffer(Buffer::new("out", ElementType::U64, 8 * THREADS as usize, vec![0], role));
    for option in ["-O0", "-O3", "-maxrregcount=32"] {
        let options = parse_options(["-arch=sm_90", "--print-after=far-spills", option]).unwrap();
        let assembled = warpsmith::assemble(&module(), &options).unwrap();
        let stores = assembled.listings.matches("STL").count() as u32;
        assert!(stores > 100 && assembled.report.kernels[0].frame.spill_store_bytes >= 4 * stores);
        common::check_hazards(&assembled.cubin).unwrap();
        launch.run(&mut Emulator::default(), &assembled.cubin).unwrap();
    }
}
