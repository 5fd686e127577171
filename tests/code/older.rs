//! What the machines other than Hopper need of the code, and the emulator would not miss.

use warpsmith::cli::parse_options;
use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_isa::{Instruction, Modifier, Opcode, Register, RegisterFile};

/// The words and the instructions of a kernel in which `%at` is a thread's own global address.
fn compile(architecture: &str, body: &str) -> (Vec<u128>, Vec<Instruction>) {
    let source = format!(
        ".version 9.5\n.target {architecture}\n.address_size 64
        .extern .func (.param .b64 result) malloc(.param .b64 size);
        .entry k(.param .u64 data) {{ .reg .b32 %r<40>; .reg .b64 %at; .shared .b64 cells[8];
        ld.param.u64 %at, [data]; mov.u32 %r0, %tid.x; mad.wide.u32 %at, %r0, 256, %at; {body} }}"
    );
    let options = parse_options(["-arch", architecture, "--verify"]).unwrap();
    let mut cubin = Cubin::read(&warpsmith::assemble(&source, &options).unwrap().cubin).unwrap();
    let kernel = cubin.kernels.remove(0);
    let code = hazard::instructions(&kernel).unwrap();
    assert_eq!(hazard::check(&kernel, &code), []);
    (kernel.code, code)
}

#[test]
fn turings_driver_may_overwrite_what_any_function_may() {
    let each = |text: fn(u32) -> String| String::from_iter((0..30).map(text));
    let body = each(|it| format!("ld.volatile.global.b32 %r{it}, [%at + {}];", 8 * it))
        + "{ .param .b64 size, block; st.param.b64 [size], 8; call (block), malloc, (size); }"
        + &each(|it| format!("st.global.b32 [%at + {}], %r{it};", 8 * it + 4));
    let keeps_scratch = |architecture| {
        let code = compile(architecture, &body).1;
        let loaded = code.iter().filter(|it| it.opcode == Opcode::LDG).map(|it| it.results[0]);
        Vec::from_iter(loaded).iter().any(|run| run.index >= 32 && run.index & 4 == 0)
    };
    assert!(keeps_scratch("sm_80") && !keeps_scratch("sm_75"));
}

#[test]
fn turings_products_never_reuse_their_first_factor() {
    let product = |sum: u32| {
        let sums = format!("{{%r{sum}, %r{}}}", sum + 1);
        format!(
            "ld.global.v2.b32 {sums}, [%at + {0}]; ld.global.b32 %r3, [%at + {0} + 128];
            mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {sums}, {{%r1, %r2}}, {{%r3}}, {sums};",
            4 * sum
        )
    };
    let sums = [4, 6, 8, 10];
    let stores =
        sums.map(|it| format!("st.global.v2.b32 [%at + {}], {{%r{it}, %r{}}};", 4 * it, it + 1));
    let body = "ld.global.v2.b32 {%r1, %r2}, [%at];".to_owned()
        + &sums.map(product).concat()
        + &stores.concat();
    let reuses = |architecture| {
        let code = compile(architecture, &body).1;
        code.iter().any(|it| it.opcode == Opcode::HMMA && it.control.reuse_mask & 1 != 0)
    };
    assert!(reuses("sm_80") && !reuses("sm_75"));
}

#[test]
fn turings_global_atomics_name_no_third_register() {
    let (words, code) =
        compile("sm_75", "atom.global.exch.b32 %r1, [%at], %r0; st.b32 [%at], %r1;");
    let at = code.iter().position(|it| it.opcode == Opcode::ATOMG).unwrap();
    assert_eq!((words[at] >> 64) as u8, RegisterFile::General.capacity());
}

#[test]
fn idle_loads_come_before_asynchronous_copies_and_their_arrivals() {
    let body = "st.shared.b32 [cells], %r0; cp.async.ca.shared.global [cells + 8], [%at], 4;
        cp.async.mbarrier.arrive.noinc.shared.b64 [cells + 16];";
    let code = compile("sm_80", body).1;
    let is_idle = |it: &&Instruction| it.opcode == Opcode::LDS && it.guard != Register::PT;
    let idle_before = |opcode| {
        let at = code.iter().position(|it| it.opcode == opcode).unwrap();
        code[..at].iter().rev().take_while(is_idle).count()
    };
    assert_eq!([Opcode::LDGSTS, Opcode::ARRIVES].map(idle_before), [3, 4]);
}

#[test]
fn null_handles_and_addresses_get_registers() {
    let body = "atom.global.add.u32 %r1, [0], %r0; mov.b64 %at, 0;
        suld.b.1d.b32.trap {%r2}, [%at, {%r1}]; tex.1d.v4.u32.s32 {%r3, %r4, %r5, %r6}, [%at, {%r2}];
        atom.global.cas.b32 %r7, [8], 0, %r3;";
    for architecture in ["sm_75", "sm_80"] {
        let opcodes = Vec::from_iter(compile(architecture, body).1.iter().map(|it| it.opcode));
        assert!([Opcode::ATOMG, Opcode::SULD, Opcode::TLD].iter().all(|it| opcodes.contains(it)));
    }
}

#[test]
fn singles_become_bytes_where_nothing_packs_two() {
    let body = "cvt.rzi.s8.f32 %r1, %r0; cvt.rni.u8.f32 %r2, %r0; st.v2.b32 [%at], {%r1, %r2};";
    for (architecture, opcode) in
        [("sm_75", Opcode::F2I), ("sm_80", Opcode::F2I), ("sm_86", Opcode::F2IP)]
    {
        let (_, code) = compile(architecture, body);
        assert_eq!(code.iter().filter(|it| it.opcode == opcode).count(), 2, "{architecture}");
    }
}

#[test]
fn blackwells_slow_units_are_left_time_between_instructions() {
    let body = ".reg .f64 %d<4>; ld.global.v2.f64 {%d0, %d1}, [%at];
        add.f64 %d2, %d0, %d1; mul.f64 %d3, %d0, %d1; st.global.v2.f64 [%at], {%d2, %d3};";
    for (architecture, least, is_scoreboarded) in
        [("sm_100", 2, false), ("sm_103", 64, true), ("sm_120", 64, true)]
    {
        let code = compile(architecture, body).1;
        let is_double = |it: &Instruction| matches!(it.opcode, Opcode::DADD | Opcode::DMUL);
        let (first, last) =
            (code.iter().position(is_double).unwrap(), code.iter().rposition(is_double).unwrap());
        assert_eq!(code[first..last].iter().map(|it| it.control.stall).sum::<u8>(), least);
        assert_eq!(code[last].control.write_scoreboard.is_some(), is_scoreboarded);
    }
}

#[test]
fn only_a_module_that_can_meet_another_block_has_the_driver_copy_there() {
    let calls = |architecture, before, [multicast, mask]: [&str; 2]| {
        let body = format!(
            "{before} cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes{multicast}
            [%r0], [%at], 16, [cells]{mask};"
        );
        let code = compile(architecture, &body).1;
        let has_multicast = code.iter().any(|it| it.modifiers.contains(Modifier::MULTICAST));
        assert_eq!(has_multicast, architecture == "sm_100" && !mask.is_empty());
        code.iter().any(|it| it.opcode == Opcode::CALL)
    };
    let (unicast, multicast) = (["", ""], [".multicast::cluster", ", 3"]);
    assert!(!calls("sm_120", "", unicast));
    assert!(calls("sm_120", "mapa.shared::cluster.u32 %r0, %r0, 1;", unicast));
    assert!(calls("sm_120", "barrier.cluster.arrive; barrier.cluster.wait;", unicast));
    assert!(calls("sm_120", "", multicast));
    assert!(!calls("sm_100", "", multicast));
}

#[test]
fn registers_are_not_traded_where_the_driver_copies() {
    let trades = |architecture: &str| {
        let source = format!(
            ".version 8.8 .target {architecture} .address_size 64
            .entry k(.param .u64 from) .maxnreg 128 {{
                .shared .align 16 .b8 cells[32]; .reg .b64 %at; ld.param.u64 %at, [from];
                setmaxnreg.dec.sync.aligned.u32 40;
                cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
                    [cells], [%at], 16, [cells + 16], 3;
            }}"
        );
        let options = parse_options([&format!("-arch={architecture}")]).unwrap();
        let cubin = Cubin::read(&warpsmith::assemble(&source, &options).unwrap().cubin).unwrap();
        let code = hazard::instructions(&cubin.kernels[0]).unwrap();
        code.iter().any(|it| it.opcode == Opcode::USETMAXREG)
    };
    assert!(trades("sm_100a") && !trades("sm_120a"));
}

#[test]
fn an_elected_product_gets_its_descriptors_from_the_uniform_datapath() {
    let body = ".reg .pred %p<3>; .reg .b64 %descriptor;
        ld.global.b32 %r1, [%at]; shfl.sync.idx.b32 %r1, %r1, 0, 31, -1; mov.b32 %r2, 0;
        again: .pragma \"nounroll\";
        mad.lo.u32 %r3, %r2, 48, %r1; bfe.u32 %r3, %r3, 4, 14; mov.b64 %descriptor, {%r3, 0x4040};
        setp.ne.u32 %p2, %r2, 0; elect.sync _|%p0, -1;
        @%p0 tcgen05.mma.cta_group::1.kind::f16 [%r1], %descriptor, %descriptor, 0x4100010, %p2;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 100; @%p1 bra again;";
    let code = compile("sm_100a", body).1;
    let count = |opcode| code.iter().filter(|it| it.opcode == opcode).count();
    assert_eq!([Opcode::UIMAD, Opcode::USHF, Opcode::ELECT].map(count), [1, 1, 0]);
}
