//! Occupancy, against the calculator in CUDA's `cuda_occupancy.h`.

use std::{fmt::Write, fs, process::Command};

use warpsmith_isa::{BlockNeeds, Target};

use crate::common::tool;

/// Reads a device and a block from each line, and prints how many blocks are resident.
const CALCULATOR: &str = r#"
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    int number, warps, shared, reserved, threads, registers, bytes, barriers;
    while (scanf("%d %d %d %d %d %d %d %d", &number, &warps, &shared, &reserved, &threads,
                 &registers, &bytes, &barriers) == 8) {
        cudaOccDeviceProp device;
        device.computeMajor = number / 10, device.computeMinor = number % 10;
        device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = 32 * warps;
        device.regsPerBlock = device.regsPerMultiprocessor = 65536;
        device.warpSize = 32, device.numSms = 1, device.sharedMemPerBlock = 48 << 10;
        device.sharedMemPerMultiprocessor = shared << 10, device.reservedSharedMemPerBlock = reserved;
        device.sharedMemPerBlockOptin = (shared << 10) - reserved;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.numBlockBarriers = barriers;
        kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = bytes;
        cudaOccDeviceState state;
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, bytes))
            result.activeBlocksPerMultiprocessor = 0;
        printf("%d\n", result.activeBlocksPerMultiprocessor);
    }
}"#;

/// From CUDA's programming guide: the number, warps, KiB of shared memory, and bytes reserved.
const DEVICES: [[u32; 4]; 6] = [
    [75, 32, 64, 0],
    [80, 64, 164, 1024],
    [86, 48, 100, 1024],
    [87, 48, 164, 1024],
    [89, 48, 100, 1024],
    [90, 64, 228, 1024],
];

#[test]
fn resident_blocks_are_those_of_cuda_occupancy_h() {
    let Some((nvcc, compiler)) = tool("nvcc").zip(tool("c++")) else { return };
    let (mut questions, mut answers) = (String::new(), Vec::new());
    for [number, warps, shared, reserved] in DEVICES {
        let target = Target::of(format!("sm_{number}").parse().unwrap()).unwrap();
        for threads in [1, 32, 33, 96, 128, 160, 256, 384, 640, 1024] {
            for registers in [16, 32, 33, 40, 64, 65, 72, 96, 128, 168, 169, 255] {
                for shared_bytes in [0, 1, 3000, 7169, 20_000, 49_152, 65_536, 101_376, 232_448] {
                    for barriers in [0, 1, 3, 16] {
                        let device = format_args!("{number} {warps} {shared} {reserved}");
                        _ = writeln!(
                            questions,
                            "{device} {threads} {registers} {shared_bytes} {barriers}"
                        );
                        let block = BlockNeeds { threads, registers, shared_bytes };
                        answers.push(target.occupancy_with_barriers(block, barriers).blocks);
                    }
                }
            }
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("main.cpp"), CALCULATOR).unwrap();
    fs::write(path("questions"), &questions).unwrap();
    let headers = nvcc.canonicalize().unwrap().parent().unwrap().with_file_name("include");
    let mut build = Command::new(compiler);
    assert!(
        build
            .arg("-I")
            .arg(headers)
            .arg("main.cpp")
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let input = fs::File::open(path("questions")).unwrap();
    let theirs =
        String::from_utf8(Command::new(path("a.out")).stdin(input).output().unwrap().stdout)
            .unwrap();
    assert_eq!(theirs.lines().count(), answers.len());
    for ((question, ours), theirs) in questions.lines().zip(answers).zip(theirs.lines()) {
        assert_eq!(ours.to_string(), theirs, "{question}");
    }
}
