//! The sanitizer on small programs with one mistake each, and on correct ones.
//!
//! After a change to a `.cu` file, this makes its PTX again in this folder:
//!
//! ```text
//! nvcc -arch=sm_90 -lineinfo -ptx faulty.cu -o - | sed -E '/^\s*\.file/s|"[^"]*/|"|' > faulty.ptx
//! ```

mod command;
#[path = "../common/mod.rs"]
mod common;
mod correct;
mod faulty;
mod sections;
mod silence;

use std::{fs, path::Path, process::Command};

use warpsmith::cli::parse_options;
use warpsmith_emulator::Emulator;
use warpsmith_runner::{Buffer, ElementType, Failure, Launch, Role};

/// The ints of each buffer.
const COUNT: usize = 256;
/// Each picks another order of warps and of diverged lanes.
const SEEDS: std::ops::Range<u64> = 0..4;

fn bytes(ints: impl Iterator<Item = i32>) -> Vec<u8> {
    ints.flat_map(i32::to_le_bytes).collect()
}

/// A launch with the buffers that common.cuh describes.
fn launch(kernel: &str, [blocks, threads]: [u32; 2], out: Role) -> Launch {
    let mut launch = Launch::new(kernel, [blocks, 1, 1], [threads, 1, 1]);
    let (element, size) = (ElementType::S32, 4 * COUNT);
    launch.pass_buffer(Buffer::input("in", element, bytes(0..COUNT as i32)));
    launch.pass_buffer(Buffer::new("out", element, size, Vec::new(), out));
    launch.pass_buffer(Buffer::new("zeros", element, size, vec![0], Role::Scratch));
    launch
}

fn sanitize(launch: &Launch, cubin: &[u8], seed: u64) -> Result<(), Failure> {
    launch.run(&mut Emulator { sanitize: true, seed, ..Emulator::default() }, cubin).map(drop)
}

fn assemble(ptx: &str, options: &str) -> Vec<u8> {
    let options = parse_options(options.split(' ').chain(["-arch=sm_90", "-lineinfo"])).unwrap();
    warpsmith::assemble(ptx, &options).unwrap().cubin
}

/// What `program` writes, given `input` in a file.
fn run_tool(program: &Path, options: &str, input: &[u8], extension: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let [from, to] = [extension, "cubin"].map(|it| folder.path().join("module").with_extension(it));
    fs::write(&from, input).unwrap();
    let mut command = Command::new(program);
    command.args(options.split(' ')).arg("-arch=sm_90").arg(from).arg("-o").arg(&to);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(to).unwrap()
}

/// Our code at two levels, and that of ptxas if it is installed, each with its name.
fn builds(ptx: &str) -> Vec<(&'static str, Vec<u8>)> {
    let theirs = common::tool("ptxas").map(|it| run_tool(&it, "-lineinfo", ptx.as_bytes(), "ptx"));
    let ours = ["-O3", "-O0"].map(|level| (level, assemble(ptx, level)));
    ours.into_iter().chain(theirs.map(|cubin| ("ptxas", cubin))).collect()
}

/// The names of the kernels of a `.cu` file, in order.
fn kernels_in(source: &str) -> Vec<&str> {
    source.lines().filter_map(|line| line.split_once("KERNEL(")?.1.strip_suffix(") {")).collect()
}
