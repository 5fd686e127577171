//! The records that compute-sanitizer reads, held to ptxas's and to the instructions they point at.

use std::{fs, process::Command};

use warpsmith::cli::parse_options;
use warpsmith_analysis::hazard;
use warpsmith_cubin::{Cubin, Kernel, MbarrierOperation};
use warpsmith_isa::{INSTRUCTION_SIZE, Instruction, Opcode, Operand};

use crate::common::tool;

const EVERYWHERE: &str = "
    mbarrier.init.shared.b64 [bars + 8], n;
    mbarrier.arrive.shared.b64 s, [a + 16]; st.global.b64 [p], s;
    mbarrier.arrive.noComplete.shared.b64 s, [a + 24], n; st.global.b64 [p + 8], s;
    mbarrier.arrive_drop.shared.b64 s, [a + 32]; st.global.b64 [p + 16], s;
    mbarrier.arrive_drop.noComplete.shared.b64 s, [a + 40], n;
    mbarrier.test_wait.shared.b64 w, [a + 48], s; @w st.global.b32 [p + 24], t;
    mbarrier.test_wait.parity.shared.b64 w, [a + 56], n; @w st.global.b32 [p + 28], t;
    cp.async.mbarrier.arrive.shared.b64 [a + 64];
    mbarrier.inval.shared.b64 [a + 72];
    st.shared.u32 [a], t; bar.warp.sync -1; ld.shared.u32 n, [a + 8];
    shfl.sync.idx.b32 n, n, 1, 31, -1; st.global.b32 [p + 32], n;
    ld.global.v4.u32 {r0, r1, r2, r3}, [p + 64]; add.u32 r0, r0, r1;
    st.global.v2.u32 [p + 128], {r0, r3};
    ld.global.u64 s, [p + 40]; cvt.u16.u32 h, t; atom.global.add.noftz.f16 h, [s + 2], h;
    barrier.sync 1;
    wmma.load.c.sync.aligned.row.m16n16k16.global.f16 {r0, r1, r2, r3}, [s];
    mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16
        {r0, r1}, {r0, r1}, {r2, r3}, {r0, r1}, n, 0;
    st.global.v2.u32 [p + 256], {r0, r1};";
const HOPPER: &str = "
    mbarrier.try_wait.shared.b64 w, [a + 80], s; @w st.global.b32 [p + 48], t;
    mbarrier.try_wait.parity.shared.b64 w, [a + 88], n, 1000; @w st.global.b32 [p + 52], t;
    mbarrier.expect_tx.shared.b64 [a + 96], n; mbarrier.complete_tx.shared.b64 [a + 104], n;
    mbarrier.arrive.expect_tx.shared.b64 _, [a + 112], n;
    tensormap.replace.tile.rank.global.b1024.b32 [p + 512], 1; prefetch.tensormap [p];
    mbarrier.arrive.shared::cluster.b64 _, [a + 120];";

fn module(architecture: &str) -> String {
    let more = if architecture == "sm_90a" { HOPPER } else { "" };
    format!(
        ".version 8.6\n.target {architecture}\n.address_size 64
        .shared .align 8 .b64 bars[64];
        .entry k(.param .u64 data) {{
            .reg .b32 a, n, t, r<4>; .reg .b64 s, p; .reg .pred w; .reg .b16 h;
            ld.param.u64 p, [data]; mov.u32 t, %tid.x; mov.u32 a, bars; mad.lo.u32 a, t, 8, a;
            ld.global.u32 n, [p]; {EVERYWHERE} {more}
        }}"
    )
}

fn ours(architecture: &str, level: &str) -> Kernel {
    let options = parse_options(["-arch", architecture, level]).unwrap();
    let cubin = warpsmith::assemble(&module(architecture), &options).unwrap().cubin;
    Cubin::read(&cubin).unwrap().kernels.remove(0)
}

/// All that does not depend on where instructions and registers lie.
fn outline(kernel: &Kernel) -> String {
    let operations = Vec::from_iter(kernel.mbarrier_accesses.iter().map(|it| it.operation));
    let operands = Vec::from_iter(kernel.mbarrier_operands.iter().map(|it| it.is_phase));
    let used_bytes = Vec::from_iter(kernel.used_bytes.iter().map(|it| it.1));
    let counts = [kernel.half_atomics.len(), kernel.warp_synchronizations.len()];
    let Kernel { mbarrier_count, uses_wmma, sparse_mma_kinds, requirements, .. } = kernel;
    format!(
        "{operations:?} {operands:?} {used_bytes:x?} {counts:?} \
         {mbarrier_count} {uses_wmma} {sparse_mma_kinds:#x} {requirements:?}"
    )
}

#[test]
fn tools_are_told_what_ptxas_tells_them() {
    let Some(ptxas) = tool("ptxas") else { return };
    let folder = tempfile::tempdir().unwrap();
    for architecture in ["sm_80", "sm_90a"] {
        fs::write(folder.path().join("k.ptx"), module(architecture)).unwrap();
        let mut command = Command::new(&ptxas);
        command.args(["-arch", architecture, "k.ptx"]).current_dir(&folder);
        assert!(command.status().unwrap().success());
        let theirs = Cubin::read(&fs::read(folder.path().join("elf.o")).unwrap()).unwrap();
        assert_eq!(outline(&ours(architecture, "-O3")), outline(&theirs.kernels[0]));
    }
}

#[test]
fn each_record_points_at_its_instruction() {
    use Opcode::*;
    for (architecture, level) in [("sm_80", "-O3"), ("sm_90a", "-O3"), ("sm_90a", "-O0")] {
        let kernel = ours(architecture, level);
        let code = hazard::instructions(&kernel).unwrap();
        let at = |offset: u32| &code[(offset / INSTRUCTION_SIZE) as usize];
        assert!(kernel.mbarrier_accesses.len() >= 9);
        for access in &kernel.mbarrier_accesses {
            let Instruction { opcode, sources, .. } = at(access.offset);
            match sources.first() {
                Some(Operand::Address(address)) => assert!(
                    matches!(opcode, SYNCS | STS | LDS | ATOMS)
                        && (address.base.index, address.offset)
                            == (access.base, access.displacement)
                ),
                _ => assert!(*opcode == NOP && access.operation != MbarrierOperation::Init),
            }
        }
        let opcodes =
            |offsets: Vec<u32>| Vec::from_iter(offsets.into_iter().map(|it| at(it).opcode));
        assert_eq!(opcodes(kernel.half_atomics.iter().map(|it| it.0).collect()), [LDG, ATOMG]);
        let meetings = opcodes(kernel.warp_synchronizations.iter().map(|it| it.offset).collect());
        assert!(matches!(meetings[..], [NOP | WARPSYNC, SHFL, BAR]), "{meetings:?}");
        // The register of the half's address must last through the loop.
        let [(load, register), (swap, same)] = kernel.half_atomics[..] else { unreachable!() };
        let between = (load..=swap).step_by(INSTRUCTION_SIZE as usize).map(at);
        let mut written = between.flat_map(|it| it.writes()).filter(|it| !it.file.is_predicate());
        assert!(register == same && written.all(|it| !it.indices().contains(&register.into())));
    }
}
