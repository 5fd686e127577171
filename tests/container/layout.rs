//! Before Hopper no driver has judged our cubins, so they are held to ptxas's, record by record.

use std::{fs, process::Command};

use goblin::elf::{
    Elf, SectionHeader,
    section_header::{SHT_REL, SHT_RELA},
};
use rayon::prelude::*;
use warpsmith::cli::parse_options;

use crate::common::tool;

const RECORDS: u32 = 0x7000_0000;
/// The records that only some ways of compiling a kernel need: the stack of reconvergence, frames
/// of callees that were not inlined, added votes, jump tables and loads that were widened.
const INCIDENTAL: [u8; 5] = [0x1e, 0x11, 0x31, 0x34, 0x44];
/// Those that hold symbols, offsets in the code, or what allocation came to.
const VARYING: [u8; 8] = [0x0a, 0x0f, 0x12, 0x1c, 0x28, 0x29, 0x2f, 0x46];

const REFERENCES: &str = ".version 8.0\n.target sm_90\n.address_size 64
    .global .texref image; .global .surfref canvas;
    .entry k(.param .u64 .ptr.global.align 16 out, .param .u8 unused) {
        .reg .b32 %x, %y; .reg .b64 %out; ld.param.u64 %out, [out]; mov.u32 %x, %tid.x;
        tex.1d.v4.u32.s32 {%x, %y, %y, %y}, [image, {%x}]; bar.sync 0;
        suld.b.1d.b32.trap {%x}, [canvas, {%x}]; st.global.u32 [%out], %x;
    }";

/// A line for everything in the file that does not depend on the instructions.
fn outline(file: &[u8]) -> Vec<String> {
    let elf = Elf::parse(file).unwrap();
    let name = |index: usize| &elf.shdr_strtab[elf.section_headers[index].sh_name];
    let mut lines = vec![format!("{:?} {:#x}", elf.header.e_ident, elf.header.e_flags)];
    for (index, section) in elf.section_headers.iter().enumerate() {
        let &SectionHeader { sh_type, sh_flags, sh_link, sh_entsize, sh_addralign, .. } = section;
        let (own, link) = (name(index), name(sh_link as usize));
        // Either assembler may choose to keep literals in a bank.
        if own.starts_with(".nv.constant2.") {
            continue;
        }
        let is_sized = own.starts_with(".nv.constant0.") || own.starts_with(".nv.shared.");
        let size = is_sized.then_some(section.sh_size);
        let target = [SHT_REL, SHT_RELA].contains(&sh_type).then(|| name(section.sh_info as usize));
        lines.push(format!(
            "{own} {sh_type:#x} {sh_flags:#x} {link} {sh_entsize} {sh_addralign} {size:?} {target:?}"
        ));
        if sh_type == RECORDS {
            lines.extend(records(&file[section.file_range().unwrap()]));
        }
    }
    let segments = elf.program_headers.iter();
    lines.extend(segments.map(|it| format!("segment {} {}", it.p_type, it.p_flags)));
    lines
}

fn records(mut bytes: &[u8]) -> Vec<String> {
    let mut lines = Vec::new();
    while let [format, id, low, high, ..] = *bytes {
        let length = if format == 4 { u16::from_le_bytes([low, high]).into() } else { 0 };
        let record = bytes.split_off(..4 + length).unwrap();
        let shown = if VARYING.contains(&id) { &record[..2] } else { record };
        lines.extend((!INCIDENTAL.contains(&id)).then(|| format!("record {shown:02x?}")));
    }
    lines
}

#[test]
fn older_cubins_have_the_sections_and_records_of_ptxas() {
    let Some(ptxas) = tool("ptxas") else { return };
    let cases = ["vadd", "reduce", "histogram", "local-median", "call-conventions"];
    let cases =
        cases.map(|case| fs::read_to_string(format!("ptx-tests/{case}/kernel.ptx")).unwrap());
    let sources = [&cases[..], &[REFERENCES.into()]].concat();
    ["sm_75", "sm_80", "sm_86", "sm_87", "sm_89"].into_par_iter().for_each(|architecture| {
        let folder = tempfile::tempdir().unwrap();
        let (module, cubin) = (folder.path().join("case.ptx"), folder.path().join("case.cubin"));
        for source in &sources {
            let source = source.replace(".target sm_90", &format!(".target {architecture}"));
            fs::write(&module, &source).unwrap();
            let mut command = Command::new(&ptxas);
            command.args(["-arch", architecture]).arg(&module).arg("-o").arg(&cubin);
            assert!(command.status().unwrap().success());
            let options = parse_options(["-arch", architecture]).unwrap();
            let ours = warpsmith::assemble(&source, &options).unwrap().cubin;
            assert_eq!(outline(&ours), outline(&fs::read(&cubin).unwrap()), "{source}");
        }
    });
}
