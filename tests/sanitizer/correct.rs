//! Correct programs have no finding, and give their results.

use warpsmith_runner::Role;

use super::{COUNT, SEEDS, builds, bytes, kernels_in, launch, sanitize};

/// A kernel, its blocks and their threads, how many elements of `out` it writes, and each of those.
type Program = (&'static str, [u32; 2], i32, fn(i32) -> i32);

const PROGRAMS: [Program; 24] = [
    ("reverse", [1, 64], 64, |i| 63 - i),
    ("tree_then_shuffles", [1, 128], 32, |_| (0..128).sum()),
    ("warp_scan", [1, 64], 64, |i| i % 32 + 1),
    ("halves_of_warps", [1, 64], 64, |i| i ^ 15),
    ("syncwarp_in_both_branches", [1, 64], 64, |i| i ^ 1),
    ("early_return", [1, 64], 40, |i| 39 - i),
    ("producer_and_consumer", [1, 64], 32, |i| (0..4).map(|round| 32 * round + 31 - i).sum()),
    ("neighbouring_bytes", [1, 64], 64, |i| i / 2 + i % 2 * 32),
    ("histogram", [2, 64], 16, |_| 8),
    ("atomics_made_of_loops", [1, 64], 64, |_| (0..64).sum::<i32>() + 64 + 128),
    ("all_raise_one_flag", [1, 64], 64, |_| 1),
    ("last_block_sums", [3, 64], 64, |i| 3 * i + 64 + 128),
    ("lock", [3, 64], 1, |_| (0..192).step_by(16).sum()),
    ("look_back", [3, 64], 192, |i| i),
    ("grid_barrier", [3, 64], 192, |i| 191 - i),
    ("double_buffered_copies", [1, 64], 64, |i| (0..4).map(|tile| 64 * tile + 63 - i).sum()),
    ("mbarrier_phases", [1, 64], 64, |i| 2 * (63 - i) + 64),
    ("bulk_load_pipeline", [1, 64], 32, |i| (0..4).map(|tile| 32 * tile + 31 - i).sum()),
    ("cluster_exchange", [2, 64], 128, |i| i ^ 64),
    ("local_and_heap", [1, 64], 64, |i| (i / 2).pow(2)),
    ("volatile_flag_in_shared", [1, 64], 1, |_| 42),
    ("all_write_one_value", [1, 64], 64, |_| 7),
    ("last_thread_reads", [3, 64], 1, |_| 107),
    ("bulk_store_awaited", [1, 64], 64, |i| 63 - (i ^ 1)),
];

#[test]
fn correct_programs_pass() {
    assert_eq!(kernels_in(include_str!("correct.cu")), PROGRAMS.map(|program| program.0));
    let mut failures = Vec::new();
    for (build, cubin) in builds(include_str!("correct.ptx")) {
        for (kernel, shape, written, element) in PROGRAMS {
            let expected = (0..COUNT as i32).map(|i| if i < written { element(i) } else { 0 });
            let out = Role::Output { expected: Some(bytes(expected)), tolerance: None };
            let mut launch = launch(kernel, shape, out);
            launch.steps[0].is_cooperative = kernel == "grid_barrier";
            let failure = SEEDS.into_iter().find_map(|seed| sanitize(&launch, &cubin, seed).err());
            failures.extend(failure.map(|failure| format!("{kernel}, {build}: {failure}")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
