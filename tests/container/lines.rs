//! Line tables and frames, as gimli and nvdisasm read them.

use std::process::Command;

use gimli::{DebugLine, DebugLineOffset, LittleEndian};
use goblin::elf::Elf;
use warpsmith::cli::parse_options;
use warpsmith_cubin::Cubin;
use warpsmith_isa::{Generation, Opcode};

use crate::common::tool;

const PTX: &str = r#".version 8.0
.target sm_90
.address_size 64
.func (.reg .b32 %bits) count(.reg .b32 %x) {
    .loc 5 70 1
    popc.b32 %bits, %x;
    ret;
}
.visible .entry k(.param .u64 out) {
    .reg .b32 %x; .reg .b64 %at;
    .loc 1 10 1
    mov.u32 %x, %tid.x;
    .loc 1 11 1
    .loc 5 40 1, function_name OUTER, inlined_at 1 11 1
    .loc 5 3 1, function_name INNER, inlined_at 5 40 1
    brev.b32 %x, %x;
    .loc 1 12 1
    call (%x), count, (%x);
    ld.param.u64 %at, [out];
    st.global.u32 [%at], %x;
    ret;
}
.file 1 "/project/main.cu"
.file 5 "bits.h"
.section .debug_str { OUTER: .b8 111, 0
INNER: .b8 105, 0 }
"#;

fn assemble(options: &[&str]) -> Vec<u8> {
    warpsmith::assemble(PTX, &parse_options(options).unwrap()).unwrap().cubin
}

fn section<'a>(cubin: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let elf = Elf::parse(cubin).unwrap();
    let mut sections = elf.section_headers.iter();
    Some(&cubin[sections.find(|it| &elf.shdr_strtab[it.sh_name] == name)?.file_range()?])
}

/// The file's number and the line that a table gives to the first instruction with this opcode.
fn place(cubin: &[u8], table: &str, opcode: Opcode) -> (u64, u64) {
    let code = Cubin::read(cubin).unwrap().kernels.remove(0).code;
    let index = code.iter().position(|&word| {
        Generation::REFERENCE.decode(word, 0).is_ok_and(|it| it.opcode == opcode)
    });
    let table = DebugLine::new(section(cubin, table).unwrap(), LittleEndian);
    let (mut rows, mut found) =
        (table.program(DebugLineOffset(0), 8, None, None).unwrap().rows(), None);
    while let Some((_, row)) = rows.next_row().unwrap() {
        if row.address() <= 16 * index.unwrap() as u64 {
            found = Some((row.file_index(), row.line().unwrap().get()));
        }
    }
    found.unwrap()
}

#[test]
fn instructions_have_their_source_lines_and_lines_of_ptx() {
    for options in [&["-lineinfo"][..], &["-g"], &["-lineinfo", "-c"]] {
        let cubin = assemble(options);
        let expected =
            [(Opcode::BREV, (2, 3), 16), (Opcode::POPC, (2, 70), 6), (Opcode::STG, (1, 12), 20)];
        for (opcode, source, ptx_line) in expected {
            assert_eq!(place(&cubin, ".debug_line", opcode), source);
            assert_eq!(place(&cubin, ".nv_debug_line_sass", opcode).1, ptx_line);
        }
    }
}

#[test]
fn line_tables_leave_the_code_alone_and_can_be_suppressed() {
    let (plain, with_lines) = (assemble(&[]), assemble(&["-lineinfo"]));
    assert_eq!(Cubin::read(&plain).unwrap(), Cubin::read(&with_lines).unwrap());
    let mut text = section(&with_lines, ".nv_debug_ptx_txt").unwrap().split(|&byte| byte == 0);
    assert_eq!(text.nth(15).unwrap(), b"brev.b32 %x, %x;");
    assert_eq!(assemble(&["-lineinfo", "-suppress-debug-info"]), plain);
}

#[test]
fn nvidias_tools_show_inlining_and_frames() {
    let (Some(nvdisasm), Some(cuobjdump)) = (tool("nvdisasm"), tool("cuobjdump")) else { return };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, assemble(&["-g"])).unwrap();
    let show = |tool, option| {
        let output = Command::new(tool).arg(option).arg(file.path()).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let listing = show(nvdisasm, "-gi");
    for line in [
        r#"File "bits.h", line 3 inlined at "bits.h", line 40"#,
        r#"File "bits.h", line 40 inlined at "/project/main.cu", line 11"#,
    ] {
        assert!(listing.contains(line), "{listing}");
    }
    let frames = show(cuobjdump, "-elf");
    assert!(frames.contains("DW_CFA_offset_extended register R2, offset 2"), "{frames}");
}
