//! The emulator on small programs: it computes what hardware does, and reports wrong code.

use std::time::Duration;

use warpsmith_cubin::{Cubin, Kernel, Parameter};
use warpsmith_emulator::Emulator;
use warpsmith_isa::{self as isa, Architecture};
use warpsmith_runner::{Buffer, ElementType, Failure, Launch};

/// Leaves the thread's number in R0, the address of its output word in R2 and R3, the descriptor
/// in UR4, and whether the thread is odd in P0.
const PROLOGUE: &str = "
    LDC R1, c[0x0][0x28]
    S2R R0, SR_TID.X
    ULDC.64 UR4, c[0x0][0x208]
    LDC.64 R2, c[0x0][0x210]
    IMAD.WIDE R2, R0, 0x4, R2
    LOP3.LUT P0, RZ, R0, 0x1, RZ, 0xc0, !PT";
const EPILOGUE: &str = "
    STG.E desc[UR4][R2.64], R4
    EXIT";
const THREADS: u32 = 64;

/// A kernel with 16 usable registers, one barrier and 256 shared bytes, whose result is R4.
fn cubin(body: &str) -> Vec<u8> {
    let text = format!("{PROLOGUE}\n{body}\n{EPILOGUE}");
    let (mut labels, mut lines) = (Vec::new(), Vec::new());
    for line in text.split(['\n', ';']).map(str::trim).filter(|line| !line.is_empty()) {
        let address = lines.len() as u32 * isa::INSTRUCTION_SIZE;
        match line.strip_suffix(':') {
            Some(label) => labels.push((label, address)),
            None => lines.push((line, address)),
        }
    }
    let find = |name: &str| labels.iter().find(|label| label.0 == name).map(|label| label.1);
    let encode = |&(line, address)| {
        let instruction = isa::parse(line, isa::Generation::REFERENCE, &find)
            .unwrap_or_else(|error| panic!("{line}: {error}"));
        isa::encode(&instruction, address).unwrap()
    };
    let kernel = Kernel {
        name: "k".into(),
        code: lines.iter().map(encode).collect(),
        register_count: 18,
        shared_size: Some(256),
        barrier_count: 1,
        parameters: vec![Parameter { offset: 0, size: 8 }],
        ..Kernel::default()
    };
    Cubin { kernels: vec![kernel], ..Cubin::new(Architecture::SM_90) }.write()
}

fn run(body: &str, seed: u64, expected: impl Fn(u32) -> u32) -> Result<(), Failure> {
    let mut launch = Launch::new("k", [1; 3], [THREADS, 1, 1]);
    let expected = (0..THREADS).flat_map(|thread| expected(thread).to_le_bytes()).collect();
    launch.pass_buffer(Buffer::output("out", ElementType::U32, expected));
    let mut emulator = Emulator { seed, time_limit: Duration::from_secs(1), ..Emulator::default() };
    launch.run(&mut emulator, &cubin(body)).map(drop)
}

#[track_caller]
fn assert_gives(body: &str, expected: impl Fn(u32) -> u32) {
    for seed in 0..4 {
        assert_eq!(run(body, seed, &expected), Ok(()), "{body}");
    }
}

#[track_caller]
fn assert_exposes(body: &str, intended: impl Fn(u32) -> u32) {
    let is_wrong = |seed| matches!(run(body, seed, &intended), Err(Failure::Wrong { .. }));
    assert!((0..4).any(is_wrong), "{body}");
}

#[track_caller]
fn assert_reports(body: &str, parts: &[&str]) {
    let message = run(body, 0, |_| 0).unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{body} gave: {message}");
}

#[test]
fn instructions_compute_their_edge_cases() {
    let cases = [
        // Negating zero carries, and three addends carry twice.
        ("IADD3 RZ, P1, R0, -RZ, RZ; IADD3.X R4, RZ, RZ, RZ, P1, !PT", 1),
        ("MOV R5, 0xffffffff; IADD3 RZ, P1, P2, R5, R5, R5; IADD3.X R4, RZ, RZ, RZ, P1, P2", 2),
        ("MOV R5, 0xffffffff; IMAD.HI.U32 R4, R5, R5, RZ", 0xffff_fffe),
        ("MOV R5, 0xffffffff; IMAD.HI R4, R5, 0x2, RZ", u32::MAX),
        ("MOV R5, 0x80000000; SHF.R.S32.HI R4, RZ, 0x63, R5", u32::MAX),
        ("MOV R5, 0x1; SHF.L.U64.HI R4, R5, 0x40, RZ", 0),
        ("MOV R5, 0x80000001; SHF.L.W.U32.HI R4, R5, 0x21, R5", 3),
        ("MOV R5, 0x8012; PRMT R4, R5, 0x9901, RZ", 0xffff_1280),
        ("MOV R5, 0x1c; BMSK R4, R5, 0x8", 0xf000_0000),
        ("MOV R5, 0xffffffff; FLO R4, R5", u32::MAX),
        ("UMOV UR6, 0x3; ULEA UR7, UR6, UR6, 0x4; UIMAD UR7, UR7, UR6, URZ; MOV R4, UR7", 153),
        ("MOV R5, 0x3; IMAD R4, R5, c[0x0][0x0], RZ", 3 * THREADS),
        ("MOV R5, 0x3f800000; FADD.RP R4, R5, 1e-30", 0x3f80_0001),
        ("MOV R5, 0x3f800000; FADD.RM R4, R5, -R5", 0x8000_0000),
        ("MOV R5, 0x1; FADD.FTZ R4, R5, R5", 0),
        ("MOV R5, 0x7f800000; FMUL R4, R5, RZ", 0x7fff_ffff),
        ("FMNMX R4, RZ, -RZ, PT", 0x8000_0000),
        ("MOV R5, 0x40003c00; HFMA2 R4, R5.H1_H1, R5.H0_NH1, RZ", 0xc400_4000),
        ("MOV R5, 0x7fc00000; F2I.NTZ R4, R5", 0),
        ("MOV R5, 0x7f000000; F2I.NTZ R4, R5", 0x7fff_ffff),
        ("MOV R5, 0xffffffff; I2F.U32.RZ R4, R5", 0x4f7f_ffff),
        ("I2F.U64 R4, 0x80000000", 0x5f00_0000),
        ("MOV R5, 0x7f000000; F2FP.F16.F32.PACK_AB R4, R5, 1", 0x7c00_3c00),
        ("MOV R6, 0x0; MOV R7, 0x3ff00000; DADD.RP R4, R6, 2.2250738585072013831e-308", 1),
    ];
    for (body, expected) in cases {
        assert_gives(body, |_| expected);
    }
}

#[test]
fn registers_and_shared_memory_start_as_garbage() {
    assert_exposes("NOP", |_| 0);
    assert_exposes("MOV R4, UR9", |_| 0);
    assert_exposes("LDS R4, [RZ+0x400]", |_| 0);
}

#[test]
fn lanes_meet_only_when_told_to() {
    let exchange = |before: &str, after: &str| {
        format!("{before}; @P0 BRA `(join); NOP; join:; {after}; SHFL.BFLY PT, R4, R0, 0x1, 0x1f")
    };
    assert_gives(&exchange("BSSY B0, `(join)", "BSYNC B0"), |thread| thread ^ 1);
    assert_gives(&exchange("", "WARPSYNC.ALL"), |thread| thread ^ 1);
    assert_exposes(&exchange("", ""), |thread| thread ^ 1);
}

#[test]
fn a_collective_joins_lanes_from_different_branches() {
    let arm = |end: &str| {
        format!(
            "WARPSYNC.COLLECTIVE.ALL `({end}); SHFL.BFLY PT, R4, R0, 0x1, 0x1f; ENDCOLLECTIVE; {end}:"
        )
    };
    let (even, odd) = (arm("a"), arm("b"));
    let body =
        format!("@P0 BRA `(odd); {even}; BRA `(end); odd:; {odd}; VIADD R4, R4, 0x100; end:");
    assert_gives(&body, |thread| (thread ^ 1) + 0x100 * (thread & 1));
}

#[test]
fn diverged_lanes_share_their_uniform_registers() {
    let body = "UMOV UR6, 0x1; @P0 BRA `(odd); UMOV UR6, 0x2; odd:; MOV R4, UR6";
    assert_exposes(body, |thread| 2 - (thread & 1));
}

#[test]
fn warps_run_ahead_where_a_barrier_is_missing() {
    let swap = |barrier: &str| {
        format!(
            "LEA R5, R0, 0x400, 0x2; STS [R5], R0; {barrier}
             LOP3.LUT R5, R5, 0x80, RZ, 0x3c, !PT; LDS R4, [R5]"
        )
    };
    assert_gives(&swap("BAR.SYNC.DEFER_BLOCKING 0x0"), |thread| thread ^ 32);
    assert_exposes(&swap(""), |thread| thread ^ 32);
}

#[test]
fn a_lane_that_spins_must_yield() {
    let handshake = |pause: &str| {
        format!(
            "STS [RZ+0x400], RZ; BAR.SYNC.DEFER_BLOCKING 0x0; BSSY B0, `(join); @P0 BRA `(join)
             spin:; {pause}; LDS R4, [RZ+0x400]; ISETP.EQ.AND P1, PT, R4, RZ, PT; @P1 BRA `(spin)
             join:; BSYNC B0; MOV R4, 0x7; STS [RZ+0x400], R4"
        )
    };
    assert_gives(&handshake("YIELD"), |_| 7);
    assert_reports(
        &handshake(""),
        &["no result in 1 s", "0xaaaaaaaa of warp 0 wait at", "BSYNC B0"],
    );
}

#[test]
fn bad_accesses_are_reported_with_their_instruction_and_thread() {
    let past_the_end =
        ["out-of-bounds global read", "byte 256 of out", "thread [63, 0, 0]", "LDG.E R4"];
    assert_reports("LDG.E R4, desc[UR4][R2.64+0x4]", &past_the_end);
    assert_reports("@P0 LDG.E.64 R4, desc[UR4][R2.64+-0x2]", &["misaligned global read of 8"]);
    assert_reports("STS [RZ+0x500], R0", &["out-of-bounds shared write"]);
    assert_reports("STS [RZ], R0", &["out-of-bounds shared write"]);
    assert_reports("STL [R1], R0", &["out-of-bounds local write"]);
    assert_reports("LDC R4, c[0x0][0x218]", &["out-of-bounds read", "bank 0"]);
    assert_reports("UMOV UR5, URZ", &["is not a memory descriptor"]);
}

#[test]
fn bad_registers_and_barriers_are_reported() {
    assert_gives("MOV R15, 0x1; MOV R4, R15", |_| 1);
    assert_reports("MOV R16, 0x1", &["R16", "the kernel may use"]);
    assert_reports("BAR.SYNC.DEFER_BLOCKING 0x1", &["barrier 1 is not among the 1 declared"]);
    assert_reports("BRA 0x1000", &["left the kernel's code"]);
    assert_reports("BPT.TRAP 0x1", &["trapped"]);
}

#[test]
fn deadlocks_are_reported() {
    assert_reports(
        "BAR.SYNC.DEFER_BLOCKING 0x0, 0x60",
        &["deadlock", "warp 1 wait at", "BAR.SYNC"],
    );
    assert_reports("@P0 BRA `(apart); apart:; BAR.SYNC.DEFER_BLOCKING 0x0", &["separate parts"]);
}

#[test]
fn what_is_not_modelled_is_an_error() {
    assert_reports("PMTRIG 0x1", &["does not model PMTRIG"]);
    assert_reports("UTMASTG.3D.IM2COL [UR8], [UR16]", &["does not model the modifier .IM2COL"]);
}

/// The low half has the NaN that marks an element out of bounds, and the high one is 2 * 2 + 2.
#[test]
fn a_factor_out_of_bounds_clears_its_half() {
    assert_gives("MOV R5, 0x40007ff7; HFMA2.OOB R4, R5, R5, R5", |_| 0x4600_0000);
}
