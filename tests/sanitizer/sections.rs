//! Calls between sections, with the lines of the functions that they reach.

use warpsmith_cubin::{Cubin, LineTables};
use warpsmith_runner::Role;

use super::{COUNT, assemble, bytes, common::tool, launch, run_tool, sanitize};

/// `k` calls two functions through pointers: `factorial`, which recurses, and `put`, which stores the
/// result at the thread's index divided by the number of blocks, so that a larger grid races.
const PTX: &str = ".version 8.0
.target sm_90
.address_size 64
.visible .func (.param .b32 r) factorial(.param .b32 n) { .reg .b32 a, b; .reg .pred p;
  ld.param.b32 a, [n]; mov.b32 b, 1; setp.eq.u32 p, a, 0; @p bra done; sub.u32 b, a, 1;
  { .param .b32 x, y; st.param.b32 [x], b; call (y), factorial, (x); ld.param.b32 b, [y]; }
  mul.lo.u32 b, b, a; done: st.param.b32 [r], b; ret; }
.visible .func put(.param .b64 to, .param .b32 value) { .reg .b64 q; .reg .b32 v;
  ld.param.b64 q, [to]; ld.param.b32 v, [value];
  st.global.b32 [q], v;
  ret; }
.visible .global .u64 pointer = factorial, other = put;
.visible .entry k(.param .u64 in, .param .u64 out, .param .u64 zeros) { .reg .b32 t, v, n; .reg .b64 q;
  mov.u32 t, %tid.x; and.b32 v, t, 7; ld.global.u64 q, [pointer];
  { .param .b32 x, y; shape: .callprototype (.param .b32 _) _ (.param .b32 _);
    st.param.b32 [x], v; call (y), q, (x), shape; ld.param.b32 v, [y]; }
  mov.u32 n, %nctaid.x; div.u32 t, t, n; ld.param.u64 q, [out]; mad.wide.u32 q, t, 4, q;
  { .param .b64 x; .param .b32 y; st.param.b64 [x], q; st.param.b32 [y], v;
    store: .callprototype _ (.param .b64 _, .param .b32 _);
    ld.global.u64 q, [other]; call q, (x, y), store; } }
";

fn assert_runs_and_names_lines(cubin: &[u8]) {
    let sections = Cubin::read(cubin).unwrap().kernels;
    assert_eq!(sections.iter().filter(|section| section.is_function).count(), 2);
    let factorials = (0..COUNT as i32).map(|i| if i < 64 { (1..=i % 8).product() } else { 0 });
    let out = Role::Output { expected: Some(bytes(factorials)), tolerance: None };
    assert_eq!(sanitize(&launch("k", [1, 64], out), cubin, 0), Ok(()));
    let report = sanitize(&launch("k", [2, 64], Role::Scratch), cubin, 0).unwrap_err().to_string();
    assert!(report.starts_with("1 finding in k\n     race: byte"), "{report}");
    assert_eq!(report.matches("at PTX line 10 ").count(), 2, "{report}");
}

#[test]
fn linked_objects_of_both_assemblers() {
    let (Some(ptxas), Some(nvlink)) = (tool("ptxas"), tool("nvlink")) else { return };
    let theirs = run_tool(&ptxas, "-c -lineinfo", PTX.as_bytes(), "ptx");
    for object in [assemble(PTX, "-c"), theirs] {
        assert_runs_and_names_lines(&run_tool(&nvlink, "-m64", &object, "o"));
    }
}

#[test]
fn debug_builds_of_ptxas() {
    let Some(ptxas) = tool("ptxas") else { return };
    assert_runs_and_names_lines(&run_tool(&ptxas, "-g", PTX.as_bytes(), "ptx"));
}

#[test]
fn a_damaged_line_table_is_an_error_or_other_lines() {
    let cubin = assemble(include_str!("faulty.ptx"), "--entry=sum_read_early");
    let elf = goblin::elf::Elf::parse(&cubin).unwrap();
    let is_table = |name| elf.shdr_strtab.get_at(name) == Some(".debug_line");
    let table = elf.section_headers.iter().find(|section| is_table(section.sh_name)).unwrap();
    let line = |cubin: &[u8]| {
        LineTables::read(cubin).map(|tables| tables.source("sum_read_early", 0x40).cloned())
    };
    assert_eq!(&*line(&cubin).unwrap().unwrap().place.file, "faulty.cu");
    let places = table.file_range().unwrap().flat_map(|at| [0, 0x80, 0xff].map(|byte| (at, byte)));
    let refused = places.filter(|&(at, byte)| {
        let mut damaged = cubin.clone();
        damaged[at] = byte;
        line(&damaged).is_err()
    });
    assert!(refused.count() > 0);
}
