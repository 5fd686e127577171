//! `multimem`, which needs several GPUs and so has no case in `ptx-tests/`.

use std::{fs, process::Command};

use warpsmith::{
    Architecture, Options,
    ptx::{self, Version},
};
use warpsmith_analysis::hazard;
use warpsmith_cubin::Cubin;
use warpsmith_emulator::Emulator;
use warpsmith_isa::Opcode;
use warpsmith_runner::{Buffer, ElementType, Launch, Role};

use crate::common;

/// A kernel in which `body` has the address `%b64_0` of its thread's 16 bytes.
fn kernel(name: &str, body: &str) -> String {
    format!(
        ".visible .entry {name}(.param .u64 data) {{
        .reg .b16 %b16_<8>; .reg .b32 %b32_<8>; .reg .b64 %b64_<2>;
        ld.param.u64 %b64_0, [data]; mov.u32 %b32_0, %tid.x; mad.wide.u32 %b64_0, %b32_0, 16, %b64_0;
        {body} }}\n"
    )
}

fn module(kernels: &str) -> String {
    format!(".version 9.0\n.target sm_90\n.address_size 64\n{kernels}")
}

fn assemble(source: &str) -> Vec<u8> {
    warpsmith::assemble(source, &Options::new(Architecture::SM_90)).unwrap().cubin
}

/// The emulator has one device, whose memory is then all that a multicast address stands for.
#[test]
fn each_operation_gives_its_value_on_one_device() {
    let [one, two, three] = [1_f32, 2.0, 3.0].map(f32::to_bits);
    let (halves, brains) = (0x4000_3c00, 0x4000_3f80);
    let (minus_five, keep) = (-5_i32 as u32, "st.global.v2.b32 [@+8], {%b32_1, %b32_2};");
    #[rustfmt::skip]
    let cases: [(&str, [u32; 4], [u32; 4]); 15] = [
        ("st.weak.u32 [@+4], 9;", [1, 2, 3, 4], [1, 9, 3, 4]),
        ("st.release.sys.global.b64 [@+8], 0x700000006;", [1, 2, 3, 4], [1, 2, 6, 7]),
        ("red.add.u64 [@], 1;", [u32::MAX, 2, 3, 4], [0, 3, 3, 4]),
        ("red.relaxed.gpu.global.min.s32 [@], -5;", [1, 2, 3, 4], [minus_five, 2, 3, 4]),
        ("red.add.s32 [@+4], -7;", [1, 2, 3, 4], [1, minus_five, 3, 4]),
        ("red.min.u32 [@], -5;", [1, 2, 3, 4], [1, 2, 3, 4]),
        ("red.max.s64 [@], 1;", [7, u32::MAX, 3, 4], [1, 0, 3, 4]),
        ("red.release.cta.xor.b32 [@+12], 5;", [1, 2, 3, 4], [1, 2, 3, 1]),
        ("red.add.v2.f32 [@], {1.0, 2.0};", [two, one, 3, 4], [three, three, 3, 4]),
        ("red.add.f16x2 [@], %b32_1;", [halves, 2, 3, 4], [0x4400_4000, 2, 3, 4]),
        ("red.add.bf16x2 [@], %b32_1;", [brains, 2, 3, 4], [0x4080_4000, 2, 3, 4]),
        ("ld_reduce.acquire.sys.min.s32 %b32_1, [@+4];", [1, minus_five, 3, 4], [1, minus_five, minus_five, minus_five]),
        ("ld_reduce.and.b32 %b32_2, [@+8];", [1, 2, 3, 4], [1, 2, 1, 3]),
        ("ld_reduce.add.v2.f32 {%b32_2, %b32_1}, [@];", [one, two, 3, 4], [one, two, two, one]),
        ("ld_reduce.add.acc::f32.v2.f16x2 {%b32_2, %b32_1}, [@];", [halves, 0, 3, 4], [halves, 0, 0, halves]),
    ];
    for (text, before, after) in cases {
        let last = if text.starts_with("ld_reduce") { keep } else { "" };
        let body = format!("ld.global.v2.b32 {{%b32_1, %b32_2}}, [@]; multimem.{text} {last}");
        let [pattern, expected] = [before, after].map(|it| it.map(u32::to_le_bytes).concat());
        let role = Role::Output { expected: Some(expected.repeat(32)), tolerance: None };
        let mut launch = Launch::new("k", [1; 3], [32, 1, 1]);
        let (name, element) = ("data", ElementType::U32);
        launch.pass_buffer(Buffer::new(name, element, 32 * 16, pattern, role));
        let cubin = assemble(&module(&kernel("k", &body.replace('@', "%b64_0"))));
        let outcome = launch.run(&mut Emulator::default(), &cubin);
        assert!(outcome.is_ok(), "{text}: {}", outcome.err().unwrap());
    }
}

/// For each kernel, by name, the mnemonics that access memory or order it.
fn accesses(cubin: &[u8]) -> Vec<(String, Vec<String>)> {
    use Opcode::*;
    let mut kernels = Cubin::read(cubin).unwrap().kernels;
    kernels.sort_by(|left, right| left.name.cmp(&right.name));
    let of_kernel = |kernel: &warpsmith_cubin::Kernel| {
        let code = hazard::instructions(kernel).unwrap().into_iter();
        let wanted = code.filter(|it| matches!(it.opcode, LDGMC | ST | STG | REDG | MEMBAR | CCTL));
        let mnemonic = |text: String| text.split(' ').next().unwrap().to_owned();
        (kernel.name.clone(), wanted.map(|it| mnemonic(it.to_string())).collect())
    };
    kernels.iter().map(of_kernel).collect()
}

#[test]
fn an_acquire_of_any_scope_empties_the_first_level_cache() {
    for scope in ["cta", "cluster", "gpu", "sys"] {
        let body = format!("multimem.ld_reduce.acquire.{scope}.add.u32 %b32_1, [%b64_0];");
        let [(_, found)] = &accesses(&assemble(&module(&kernel("k", &body))))[..] else { panic!() };
        assert_eq!(found, &["LDGMC.E.ADD.32.STRONG.SYS", "CCTL.IVALL"]);
    }
}

#[test]
fn the_forms_take_the_accesses_and_fences_of_ptxas() {
    let Some(ptxas) = common::tool("ptxas") else { return };
    let signatures = ptx::Opcode::Multimem.signatures().iter();
    let mnemonics = signatures.flat_map(|signature| signature.mnemonics(ptx::Opcode::Multimem));
    // The stride has no factor in common with the number of choices in any group of modifiers.
    let examples = Vec::from_iter(mnemonics.step_by(11).filter_map(|mnemonic| {
        let form = mnemonic.forms().ok()?.into_iter().next()?;
        let mut needs = form.requirements.iter();
        let exists =
            needs.all(|it| it.check(Version { major: 9, minor: 0 }, Architecture::SM_90).is_ok());
        exists.then(|| form.example(&mnemonic))
    }));
    let keep = ".shared .b64 s[2]; st.shared.b16 [s], %b16_0; st.shared.b32 [s+4], %b32_0;
        st.shared.b64 [s+8], %b64_0;";
    let kernels = examples.iter().enumerate();
    let kernels =
        kernels.map(|(index, it)| kernel(&format!("k{index:04}"), &format!("{it} {keep}")));
    let (source, folder) = (module(&String::from_iter(kernels)), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("k.ptx"), &source).unwrap();
    let mut command = Command::new(ptxas);
    command.args(["-arch=sm_90", "k.ptx", "-o", "k.cubin"]).current_dir(&folder);
    assert!(command.status().unwrap().success() && examples.len() > 100);
    let theirs = accesses(&fs::read(folder.path().join("k.cubin")).unwrap());
    for ((ours, theirs), example) in accesses(&assemble(&source)).iter().zip(&theirs).zip(&examples)
    {
        assert_eq!(ours, theirs, "{example}");
    }
}
