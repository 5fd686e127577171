//! Each mistake is reported with its kind, its threads and its lines.

use warpsmith_runner::Role;

use super::{SEEDS, builds, kernels_in, launch, sanitize};

const SOURCE: &str = include_str!("faulty.cu");

struct Mistake {
    kernel: &'static str,
    /// The blocks, and the threads of each.
    shape: [u32; 2],
    /// How a line of the report starts, and what else it has.
    headline: [&'static str; 2],
    /// A piece of the statement of each party.
    statements: &'static [&'static str],
    /// Whether these threads, in that order and numbered through the grid, can be the parties.
    threads: fn(&[u32]) -> bool,
}

const fn mistake(
    kernel: &'static str,
    headline: [&'static str; 2],
    statements: &'static [&'static str],
    threads: fn(&[u32]) -> bool,
) -> Mistake {
    Mistake { kernel, shape: [1, 64], headline, statements, threads }
}

impl Mistake {
    const fn on(self, shape: [u32; 2]) -> Self {
        Self { shape, ..self }
    }
}

const SHARED_RACE: [&str; 2] = ["race", "of shared memory"];
const DIVERGENT: &str = "divergent barrier";
const UNSET: &str = "uninitialized read";

#[rustfmt::skip]
const MISTAKES: [Mistake; 34] = [
    mistake("missing_barrier", SHARED_RACE, &["s[T] =", "s[63 - T]"], |t| t[0] == 63 - t[1]),
    mistake("tile_overwritten_early", SHARED_RACE, &["s[T] =", "sum +="], |t| t[0] == t[1] ^ 32),
    mistake("two_writers", SHARED_RACE, &["s[T % 32] ="; 2], |t| t[0] == t[1] ^ 32),
    mistake("missing_syncwarp", SHARED_RACE, &["s[T] =", "s[T ^ 1]"], |t| t[0] == t[1] ^ 1),
    mistake("syncwarp_for_two_warps", SHARED_RACE, &["s[T] =", "s[T ^ 32]"], |t| t[0] == t[1] ^ 32),
    mistake("syncwarp_of_halves", SHARED_RACE, &["s[T] =", "s[T - 16]"], |t| t[0] + 16 == t[1]),
    mistake("scan_in_place", SHARED_RACE, &["before + 100", "s[T - 32]"], |t| t[0] + 32 == t[1]),
    mistake("histogram_without_atomics", SHARED_RACE, &["+= 1"; 2], |t| t[0] == t[1] ^ 32),
    mistake("sum_read_early", SHARED_RACE, &["atomicAdd", "out[T] ="], |t| t[0] == t[1] + 32),
    mistake("barrier_of_wrong_pair", SHARED_RACE, &["s[T] =", "s[T ^ 64]"], |t| t[0] == t[1] ^ 64).on([1, 128]),
    mistake("copy_of_another_thread", SHARED_RACE, &["COPY_ASYNC", "s[T ^ 32]"], |t| t[0] == t[1] ^ 32),
    mistake("byte_of_a_word", ["race", "byte 3 of shared"], &["<char *>", "s[T - 32]"], |t| t == [0, 32]),
    mistake("adds_to_unset_output", [UNSET, "of out"], &["+="], |t| t[0] % 32 == 0),
    mistake("last_element_unset", [UNSET, "byte 252 of out"], &["out[63 - T]"], |t| t == [0]),
    mistake("reads_past_the_end", ["out-of-bounds global read", "byte 1024 of in"], &["193"], |t| t == [63]),
    mistake("writes_past_shared", ["out-of-bounds shared write", "has 256"], &["1024"], |t| t == [63]),
    mistake("misaligned_vector", ["misaligned global read", "byte 20 of in"], &["int2 pair"], |t| t == [5]),
    mistake("use_after_free", ["out-of-bounds global write", "freed"], &["block[2]"], |t| t == [3]),
    mistake("barrier_in_branch", [DIVERGENT, "go past"], &["__syncthreads", "out[T]"], |t| t == [32, 48]),
    mistake("lane_not_in_mask", ["the lane is not in its mask", "0x0000007f"], &["__syncwarp"], |t| t == [7]),
    mistake("lost_update", ["race", "byte 0 of zeros"], &["+="; 2], |t| t == [0, 64]).on([2, 64]),
    mistake("flag_without_fence", ["race", "byte 0 of out"], &["= 42", "out[1]"], |t| t == [0, 64]).on([2, 64]),
    mistake("fence_of_block_only", ["race", "byte 0 of out"], &["= 42", "out[1]"], |t| t == [0, 64]).on([2, 64]),
    mistake("atomic_of_block_only", ["race", "byte 0 of zeros"], &["atomicAdd"; 2], |t| t == [0, 64]).on([2, 64]),
    mistake("unset_shared", [UNSET, "byte 36 of shared"], &["s[63 - T]"], |t| t == [54]),
    mistake("unset_local", [UNSET, "local memory"], &["out[T]"], |t| t == [62]),
    mistake("unset_heap", [UNSET, "byte 4 of a block from malloc"], &["out[0]"], |t| t == [2]),
    mistake("barrier_in_each_branch", [DIVERGENT, "different"], &["first", "second"], |t| t == [0, 32]),
    mistake("arrives_twice", ["mismatched barrier", "twice"], &["BAR_ARRIVE", "BAR_SYNC"], |t| t == [0, 0]),
    mistake("counts_differ", ["mismatched barrier", "96"], &["64)", "96)"], |t| t == [0, 32]),
    mistake("arrives_without_waiting", SHARED_RACE, &["s[T] =", "s[T ^ 32]"], |t| t[0] == t[1] ^ 32),
    mistake("bulk_load_read_early", ["race", "byte 160 of shared"], &["BULK_LOAD", "out[0]"], |t| t == [0, 40]),
    mistake("bulk_store_overwritten", ["race", "byte 160 of shared"], &["BULK_STORE", "= -1"], |t| t == [0, 40]),
    mistake("block_barrier_for_cluster", SHARED_RACE, &["s[T] =", "OF_RANK"], |t| t[0] == t[1] ^ 64).on([2, 64]),
];

/// The thread and the line of faulty.cu that a line of a report names, if it names any.
fn party(text: &str, threads_per_block: u32) -> Option<(u32, usize)> {
    let number_after = |mark: &str| {
        text.split_once(mark)?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse::<u32>().ok()
    };
    let thread = number_after("of block [")? * threads_per_block + number_after("in thread [")?;
    Some((thread, number_after("at faulty.cu:")? as usize))
}

impl Mistake {
    fn line_of(&self, statement: &str) -> usize {
        let start = format!("KERNEL({})", self.kernel);
        let mut lines = SOURCE.lines().zip(1..).skip_while(|(line, _)| !line.contains(&start));
        lines.find(|(line, _)| line.contains(statement)).unwrap().1
    }

    /// Whether the report is of this mistake alone. A fault is one line, and findings follow a count.
    fn is_reported(&self, report: &str) -> bool {
        let lines = Vec::from_iter(report.lines().skip(usize::from(report.contains('\n'))));
        let mut findings = lines.chunk_by(|_, next| next.starts_with("       "));
        let wanted = Vec::from_iter(self.statements.iter().map(|it| self.line_of(it)));
        findings.all(|finding| {
            let [kind, place] = self.headline;
            let mut parties =
                Vec::from_iter(finding.iter().filter_map(|it| party(it, self.shape[1])));
            parties.sort_by_key(|&(_, line)| wanted.iter().position(|&it| it == line));
            let (threads, lines): (Vec<_>, Vec<_>) = parties.into_iter().unzip();
            finding[0].trim_start().starts_with(kind)
                && finding[0].contains(place)
                && lines == wanted
                && (self.threads)(&threads)
        })
    }
}

#[test]
fn each_mistake_is_reported_with_its_threads_and_lines() {
    assert_eq!(kernels_in(SOURCE), MISTAKES.map(|mistake| mistake.kernel));
    let mut failures = Vec::new();
    for (build, cubin) in builds(include_str!("faulty.ptx")) {
        for mistake in &MISTAKES {
            let launch = launch(mistake.kernel, mistake.shape, Role::Scratch);
            let mut reports = SEEDS.map(|seed| match sanitize(&launch, &cubin, seed) {
                Ok(()) => "nothing".into(),
                Err(failure) => failure.to_string(),
            });
            let wrong = reports.find(|report| !mistake.is_reported(report));
            failures.extend(wrong.map(|report| format!("{}, {build}: {report}", mistake.kernel)));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
