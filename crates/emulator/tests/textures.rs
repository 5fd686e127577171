//! What is wrong with a texture or surface access, or beyond the emulator, is said. The cases of
//! `ptx-tests/` check the results of the others.

use warpsmith_cubin::{Cubin, Kernel, Parameter};
use warpsmith_emulator::Emulator;
use warpsmith_isa::{self as isa, Architecture};
use warpsmith_runner::{Argument, Buffer, ElementType, Launch, Layout, Pointer, Sampling, Texture};

/// Why `instruction` fails on 4 by 2 words, with their handle in UR4, `x` in R4, and zeros after it.
fn failure(instruction: &str, x: u32, sampling: Option<Sampling>) -> String {
    let text = format!(
        "ULDC.64 UR4, c[0x0][0x210]; UMOV UR6, URZ; MOV R4, {x:#x}; MOV R5, RZ; MOV R6, RZ; MOV R7, RZ
         {instruction}; EXIT"
    );
    let encode = |line: &str| {
        isa::encode(&isa::parse(line.trim(), isa::Generation::REFERENCE, &|_| None).unwrap(), 0)
            .unwrap()
    };
    let kernel = Kernel {
        name: "k".into(),
        code: text.split([';', '\n']).map(encode).collect(),
        register_count: 18,
        parameters: vec![Parameter { offset: 0, size: 8 }],
        ..Kernel::default()
    };
    let mut launch = Launch::new("k", [1; 3], [1; 3]);
    launch.buffers.push(Buffer::input("texels", ElementType::U32, vec![0; 32]));
    launch.steps[0].arguments.push(Argument::Texture(Texture {
        base: Pointer { buffer: 0, offset: 0 },
        element: ElementType::U32,
        channels: 1,
        dimensions: vec![4, 2],
        layout: Layout::Array,
        sampling,
    }));
    let cubin = Cubin { kernels: vec![kernel], ..Cubin::new(Architecture::SM_90) }.write();
    launch.run(&mut Emulator::default(), &cubin).err().map_or("none".into(), |it| it.to_string())
}

#[test]
fn bad_accesses_and_missing_features_are_named() {
    const LOAD: &str = "SULD.D.BA.2D.STRONG.SM.TRAP R0, [R4], UR4, 0x0";
    const FETCH: &str = "TLD.LZ R2, R0, R4, UR4, 0x0, 2D";
    let texture = Some(Sampling::default());
    let filtered = Some(Sampling { is_filtered: true, ..Sampling::default() });
    let cases = [
        (LOAD, 12, None, "none"),
        (LOAD, 16, None, "out-of-bounds access at [16, 0] to a surface of [4, 2] texels"),
        (LOAD, 2, None, "misaligned surface access of 4 bytes at byte 2"),
        (LOAD, 0, texture, "a surface access to a texture"),
        (&LOAD.replace("2D", "3D"), 0, None, "does not model an access to a surface of another"),
        (FETCH, 0, texture, "none"),
        (FETCH, 0, None, "a texture fetch from a surface"),
        (FETCH, 0, filtered, "can be filtered only with normalized_values"),
        (&FETCH.replace("UR4", "UR6"), 0, texture, "0x0 is not the handle"),
        (&FETCH.replace("2D", "ARRAY_2D"), 0, texture, "does not model a fetch from a texture of"),
        ("TEX.LL.DC R2, R0, R4, R6, UR4, 0x0, 2D", 0, texture, "does not model the modifier .DC"),
    ];
    for (instruction, x, sampling, wanted) in cases {
        let message = failure(instruction, x, sampling);
        assert!(message.contains(wanted), "{instruction} gave: {message}");
    }
}
