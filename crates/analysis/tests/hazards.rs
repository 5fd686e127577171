//! The hazard checker on small programs: each rule, with the nearest program that keeps it.

use warpsmith_analysis::hazard;
use warpsmith_cubin::Kernel;
use warpsmith_isa::{Generation, Instruction, Scoreboard};

/// The hazards of a listing, in a kernel of 64 registers. A line is a stall, then any of `w0` and
/// `r0` (set a scoreboard), `+0` (wait on one) and `stay` (do not yield), then `|`, then SASS.
fn check(listing: &str) -> Vec<String> {
    check_on(Generation::Sm90, listing)
}

fn check_on(generation: Generation, listing: &str) -> Vec<String> {
    let code =
        Vec::from_iter(listing.lines().map(|it| Instruction { generation, ..instruction(it) }));
    let kernel = Kernel { register_count: 64, ..Kernel::default() };
    hazard::check(&kernel, &code).iter().map(|one| one.describe(&code).to_string()).collect()
}

fn instruction(line: &str) -> Instruction {
    let (control, text) = line.split_once('|').unwrap();
    let mut instruction: Instruction = text.trim().parse().expect(text);
    instruction.control.yields = true;
    for word in control.split_whitespace() {
        let number = || word.trim_start_matches(['w', 'r', '+']).parse::<u8>().unwrap();
        let control = &mut instruction.control;
        match &word[..1] {
            "w" => control.write_scoreboard = Some(Scoreboard(number())),
            "r" => control.read_scoreboard = Some(Scoreboard(number())),
            "+" => control.wait_mask |= 1 << number(),
            "s" => control.yields = false,
            _ => control.stall = number(),
        }
    }
    instruction
}

/// `listing` is clean with `right` in place of `?`, and has one hazard with `wrong` there.
#[track_caller]
fn assert_rule(listing: &str, right: &str, wrong: &str, message: &str) {
    assert_eq!(check(&listing.replace('?', right)), [""; 0]);
    let found = check(&listing.replace('?', wrong));
    assert!(found.len() == 1 && found[0].contains(message), "{found:#?}");
}

#[test]
fn what_tells_other_threads_waits_for_a_fence() {
    let listing = "2 w0 | FENCE.VIEW.ASYNC.S
                   6 ? | BAR.SYNC.DEFER_BLOCKING 0x0
                   5 | EXIT";
    assert_rule(listing, "+0", "", "could overtake the earlier instruction: a wait on SB0");
    let listing = "6 r1 | MEMBAR.SC.CTA
                   2 ? | STS [R2], R3
                   5 | EXIT";
    assert_rule(listing, "+1", "", "could overtake the earlier instruction: a wait on SB1");
}

#[test]
fn nothing_is_pending_at_the_end_of_a_collective() {
    let listing = "2 w0 | SHFL.IDX PT, R4, R4, R4, R4
                   5 ? | ENDCOLLECTIVE
                   5 | EXIT";
    assert_rule(listing, "+0", "", "at the edge of a collective");
}

#[test]
fn a_message_names_both_instructions() {
    let listing = "4 | IADD3 R2, R3, R4, RZ
                   1 | FADD R5, R2, R2
                   5 | EXIT";
    let expected = "\
at 0x0010, R2 is read before it has been written: the gap is 4 and must be 5 cycles
    /*0000*/ IADD3 R2, R3, R4, RZ
    /*0010*/ FADD R5, R2, R2";
    assert_eq!(check(listing), [expected]);
}

#[test]
fn a_gap_is_measured_along_the_shortest_path() {
    let listing = "? | ISETP.NE.AND P0, PT, R2, RZ, PT
                   5 | @P1 BRA 0x30
                  15 | NOP
                   5 | @P0 EXIT
                   5 | EXIT";
    assert_rule(listing, "8", "7", "must be 13");
}

#[test]
fn a_load_stays_pending_round_a_loop() {
    let listing = "5 ? | FADD R3, R3, R2
                   2 w1 | LDS R2, [R4]
                   5 | @P0 BRA 0x0
                   5 | EXIT";
    assert_rule(listing, "+1", "+0", "a wait on SB1 is missing");
}

#[test]
fn a_wait_needs_two_cycles_to_see_its_scoreboard() {
    let listing = "? w0 | S2R R2, SR_TID.X
                   1 +0 | MOV R3, R2
                   5 | EXIT";
    assert_rule(listing, "2", "1", "one cycle after");
}

#[test]
fn a_store_reads_its_sources_late() {
    let listing = "15 ? | STS [R4], R2
                   1 +0 | MOV R2, RZ
                   5 | EXIT";
    assert_rule(listing, "r0", "", "overwritten before it has been read");
}

#[test]
fn only_a_load_of_the_same_queue_covers_an_earlier_one() {
    let listing = "4 | LDS R2, [R4]
                   2 w0 | ?
                   1 +0 | MOV R6, R2
                   5 | EXIT";
    assert_rule(listing, "LDS R3, [R5]", "LDL R3, [R5]", "nothing that could be waited on");
}

#[test]
fn stores_and_shared_memory_read_their_sources_in_one_order() {
    let listing = |first: &str, second: &str| {
        format!("4 | {first}\n2 r0 | {second}\n1 +0 | MOV R2, RZ\n5 | EXIT")
    };
    assert_rule(
        &listing("STS [R4], R2", "?"),
        "STL [R1], R3",
        "LDL R3, [R1]",
        "before it has been read",
    );
    assert_rule(
        &listing("?", "STS [R4], R3"),
        "STL [R1], R2",
        "LDL RZ, [R2]",
        "before it has been read",
    );
}

#[test]
fn texture_fetches_read_their_sources_in_order() {
    let listing = "1 w5 | TEX.LL RZ, R24, R16, R22, UR4, 0x0, 2D, 0x1
                   2 r1 w5 | ?
                   1 +1 | MOV R17, RZ
                   5 | EXIT";
    let fetch = "TEX.LL RZ, R29, R18, R22, UR4, 0x0, 2D, 0x1";
    assert_rule(listing, fetch, "LDS R29, [R18]", "before it has been read");
}

#[test]
fn tensor_loads_read_their_sources_in_order() {
    let listing = "1 | UTMALDG.3D [UR16], [UR36]
                   2 r4 | ? [UR8], [UR38]
                   1 +4 | UMOV UR16, URZ
                   5 | EXIT";
    assert_rule(listing, "UTMALDG.3D", "UTMASTG.3D", "before it has been read");
}

#[test]
fn double_products_finish_in_order() {
    let listing = "4 w5 | DMMA.8x8x4 R4, R20, R22, R4
                   4 w5 | DMMA.8x8x4 R8, R20, R24, R8
                   4 | DEPBAR.LE SB5, 0x1
                   1 | MOV R2, ?
                   5 | EXIT";
    assert_rule(listing, "R4", "R8", "a wait on SB5 is missing");
}

#[test]
fn a_gap_that_ptxas_leaves_is_enough_and_one_cycle_less_is_not() {
    for (first, gap, second) in [
        ("P2R R5, PR, RZ, 0x2", 4, "ISETP.NE.AND P0, PT, R5, RZ, PT"),
        ("P2R R5, PR, RZ, 0x2", 5, "STL [R1], R5"),
        ("@P3 DSETP.NEU.AND P0, PT, R6, RZ, PT", 6, "ISETP.NE.AND P0, PT, R5, RZ, PT"),
        ("HFMA2.MMA R7, -RZ, RZ, 0, 0", 5, "@P0 HADD2.F32 R7, -RZ, R4.H0_H0"),
        ("IMAD.WIDE.U32 R14, R12, R7, R8", 4, "IMAD.WIDE.U32 R12, R14, UR5, RZ"),
        ("DMUL R6, R8, R10", 4, "@!P0 CS2R R6, SRZ"),
        ("VOTEU.ANY UP0, P0", 5, "@UP0 UMOV UR4, UR6"),
        ("R2UR UR8, R14", 9, "ULOP3.LUT UR8, UR9, 0x1, UR7, 0x48, !UPT"),
    ] {
        let listing = format!("? | {first}\n1 | {second}\n5 | EXIT");
        assert_rule(&listing, &gap.to_string(), &(gap - 1).to_string(), &format!("must be {gap}"));
    }
    assert_eq!(check("1 | FSEL R0, RZ, R3, P0\n1 w0 | FCHK P0, R14, R6\n5 | EXIT"), [""; 0]);
    let listing = "1 | CCTL.IVALL\n1 w0 | ?\n5 | EXIT";
    assert_rule(listing, "LDL R2, [R1]", "LDG.E R2, desc[UR4][R4.64]", "it issues too soon");
}

#[test]
fn a_guarded_write_leaves_the_earlier_one_pending() {
    let listing = "2 w0 | @P0 LDS R2, [R4]
                   4 | @!P0 MOV R2, RZ
                   1 ? | MOV R3, R2
                   5 | EXIT";
    assert_rule(listing, "+0", "", "a wait on SB0 is missing");
}

#[test]
fn opposite_guards_exclude_each_other_until_their_predicate_changes() {
    let listing = "2 w0 | @P0 LDS R2, [R4]
                  13 | ISETP.NE.AND ?, PT, R5, RZ, PT
                   1 | @!P0 MOV R2, RZ
                   5 | EXIT";
    assert_rule(listing, "P1", "P0", "before an earlier write has landed");
}

#[test]
fn a_counted_wait_retires_only_the_older_loads() {
    let listing = "4 w2 | LDS R2, [R4]
                   4 w2 | LDS R3, [R5]
                   4 | DEPBAR.LE SB2, 0x1
                   1 | MOV R6, ?
                   5 | EXIT";
    assert_rule(listing, "R2", "R3", "a wait on SB2 is missing");
}

#[test]
fn a_call_returns_with_its_own_pending_loads_and_the_callees() {
    let listing = "2 w0 | LDS R2, [R4]
                   5 | CALL.REL.NOINC 0x60
                   4 ? | FADD R3, R2, R8
                   5 | CALL.REL.NOINC 0x60
                   1 | MOV R3, R2
                   5 | EXIT
                   2 w1 | LDL R8, [R4]
                   5 | RET.REL.NODEC R20 0x0";
    assert_eq!(check(&listing.replace('?', "+0 +1")), [""; 0]);
    assert!(check(&listing.replace('?', "+1"))[0].contains("R2 is read before"));
    assert!(check(&listing.replace('?', "+0"))[0].contains("R8 is read before"));
}

#[test]
fn an_accumulator_is_pinned_until_its_group_is_awaited() {
    let listing = "4 | HGMMA.64x8x16.F32 R24, gdesc[UR4], R24
                   4 | HGMMA.64x8x16.F32 R24, gdesc[UR8], R24, gsb0
                   2 | WARPGROUP.DEPBAR.LE gsb0, ?
                   1 | MOV R2, R27
                   5 | EXIT";
    assert_rule(listing, "0x0", "0x1", "a wait for the warpgroup is missing");
}

#[test]
fn a_barrier_holds_back_memory_but_not_arithmetic() {
    let listing = "1 | BAR.SYNC.DEFER_BLOCKING 0x0
                   ? | MOV R3, RZ
                   1 | STS [R4], R2
                   5 | EXIT";
    assert_rule(listing, "5", "4", "it issues too soon");
}

#[test]
fn control_words_must_be_valid() {
    assert_rule("? stay | NOP\n5 | EXIT", "11", "12", "needs the yield flag");
    assert_rule("5 ? | BMOV.32 B6, R2\n5 | EXIT", "r0", "w0", "never releases a write scoreboard");
    assert_rule("1 ? | FADD R2, R3.reuse, R4\n5 | EXIT", "stay", "", "with the yield flag");
    assert_rule("5 | ? EXIT", "", "@P0", "can leave the kernel's code");
}

#[test]
fn a_cached_register_must_not_be_overwritten() {
    let listing = "4 stay | FADD ?, R3.reuse, R4
                   1 | FADD R6, R3, R5
                   5 | EXIT";
    assert_rule(listing, "R2", "R3", "R3 comes from the reuse cache");
}

#[test]
fn registers_are_aligned_and_within_the_count() {
    let mut code = ["1 | DADD R2, R4, R6", "5 | EXIT"].map(instruction);
    code[0].results[0].index = 3;
    let hazards = hazard::check(&Kernel { register_count: 64, ..Kernel::default() }, &code);
    assert!(matches!(hazards[0].fault, hazard::Fault::Misaligned { alignment: 2, .. }));
    assert_rule("1 | MOV ?, RZ\n5 | EXIT", "R61", "R62", "needs a register count of 65");
}

#[test]
fn the_runs_of_a_double_product_are_aligned_to_their_lengths() {
    assert_rule("1 | DMMA.16x8x8 R16, ?, R32, R16\n5 | EXIT", "R8", "R4", "a multiple of 8");
}

#[test]
fn a_cluster_waits_only_once_its_arrival_has_counted() {
    let barrier = |stall| check(&format!("{stall} | UCGABAR_ARV\n1 | UCGABAR_WAIT\n5 | EXIT"));
    assert!(barrier(5)[0].contains("the gap is 5 and must be 6"));
    assert_eq!(barrier(6), [""; 0]);
}

#[test]
fn only_turing_keeps_no_order_between_two_writes() {
    let listing = "2 | MOV R2, RZ\n1 | @P0 MOV R2, R3\n5 | EXIT";
    assert_eq!(check_on(Generation::Sm80, listing), [""; 0]);
    assert!(check_on(Generation::Sm75, listing)[0].contains("the gap is 2 and must be 4"));
}

#[test]
fn only_a_blocking_barrier_before_hopper_waits_for_a_store_to_read() {
    let listing =
        |barrier| format!("4 | STS [R4], R2\n6 | {barrier} 0x0\n1 | MOV R2, RZ\n5 | EXIT");
    for generation in [Generation::Sm75, Generation::Sm80] {
        assert_eq!(check_on(generation, &listing("BAR.SYNC")), [""; 0]);
        let found = check_on(generation, &listing("BAR.SYNC.DEFER_BLOCKING"));
        assert!(found[0].contains("before it has been read"));
    }
    assert!(check(&listing("BAR.SYNC"))[0].contains("before it has been read"));
}

#[test]
fn only_a_small_product_has_read_its_sources_after_one_cycle() {
    let listing = "1 | HMMA.?.F32.TF32 R4, R16, R20, R4\n1 | MOV R20, RZ\n5 | EXIT";
    assert_rule(listing, "1684", "1688", "must be 7");
}

#[test]
fn the_adder_negates_only_one_of_its_first_two_sources() {
    let listing = "1 | IADD3 R2, ?\n5 | EXIT";
    assert_rule(listing, "-R3, R4, -R5", "-R3, -c[0x0][0x210], R5", "cannot negate both");
}
