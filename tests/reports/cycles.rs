//! The cycle model, on loops whose time is plain from the hardware's rates.

use warpsmith::asm::{self, Controls};
use warpsmith_analysis::{
    cycles::{Conditions, Estimate, Unit, estimate},
    hazard,
};

fn estimates(code: &str, warps: u32) -> Vec<Estimate> {
    let text = format!(".sass 1\n.target sm_90\n.kernel \"k\"\n.register_count 64\n{code}\nEXIT");
    let kernel = asm::assemble(&text, Controls::Recomputed).unwrap().cubin.kernels.remove(0);
    let conditions = Conditions { warps, warps_of_block: 1, memory_latency: 400 };
    estimate(&kernel, &hazard::instructions(&kernel).unwrap(), conditions)
}

/// A loop of 64 instructions, each of which has its own register in place of `#`.
fn repeated(instruction: &str, warps: u32) -> Estimate {
    let body = (0..64).map(|index| instruction.replace('#', &(8 + index % 32).to_string()) + "\n");
    estimates(&format!("top:\n{}@P0 BRA `(top)", String::from_iter(body)), warps).remove(1)
}

#[test]
fn independent_instructions_run_at_the_rate_of_their_unit() {
    for (instruction, interval, unit) in [
        ("FADD R#, R1, 1", 1.0, Unit::Issue),
        ("IADD3 R#, R1, 0x1, RZ", 2.0, Unit::Alu),
        ("IMAD R#, R1, 0x3, RZ", 2.0, Unit::Multiply),
        ("MUFU.EX2 R#, R1", 8.0, Unit::Transcendental),
        ("LDS R#, [R1]", 4.0, Unit::Memory),
    ] {
        let Estimate { cycles, limiter, .. } = repeated(instruction, 8);
        assert_eq!(limiter, Some(unit), "{instruction}");
        assert!((1.0..1.1).contains(&(cycles / 64.0 / interval)), "{instruction}: {cycles}");
    }
}

#[test]
fn a_chain_is_limited_by_latency_until_enough_warps_hide_it() {
    let (alone, together) = (repeated("FADD R1, R1, 1", 1), repeated("FADD R1, R1, 1", 8));
    assert!(alone.limiter.is_none() && (256.0..280.0).contains(&alone.cycles), "{alone:?}");
    assert_eq!((together.limiter, together.cycles_alone), (Some(Unit::Issue), alone.cycles));
}

#[test]
fn loops_are_found_and_code_that_is_out_of_line_is_no_loop() {
    let code = "NOP
        outer:\nNOP
        inner:\n@P1 BRA `(rare)
        back:\n@P0 BRA `(inner)\n@P2 BRA `(outer)\nEXIT
        rare:\nNOP\nNOP\nBRA `(back)";
    let found =
        estimates(code, 1).into_iter().map(|it| (it.depth, it.start, it.end, it.instructions));
    assert_eq!(Vec::from_iter(found), [(0, 0, 0x50, 6), (1, 0x10, 0x40, 4), (2, 0x20, 0x30, 2)]);
}
