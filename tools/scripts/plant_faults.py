#!/usr/bin/env python3
"""Checks that the fuzzer finds faults that are planted in the passes, one at a time.

The faults go into a copy of the tree under target/, each behind a test of an environment variable,
so that one build serves them all. The exit status is 1 if the fuzzer misses one.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "target/planted"
VARIABLE = "PLANTED_FAULT"
BATCH = 10


@dataclass(frozen=True)
class Fault:
    """`right` is some code in `file`. In `wrong`, RIGHT stands for it and PLANTED for the switch."""

    name: str
    file: str
    right: str
    wrong: str
    families: tuple[str, ...] = ()


CONVERGENCE = ("--convergence",)
FAULTS = [
    Fault("simplify: any pair of shifts is a rotation", "opt/simplify/algebra.rs",
          "distance + complement.bits()? != width", "RIGHT && !PLANTED"),
    Fault("branches: a branch that only picks phi operands is dropped", "opt/branches.rs",
          "phis.iter().all(is_same)", "(RIGHT || PLANTED)"),
    Fault("if-conversion: an instruction loses its own guard", "opt/if_conversion.rs",
          "(None, _) => taken,", "RIGHT _ if PLANTED => taken,"),
    Fault("address-spaces: a selected pointer has the space of its first choice", "opt/memory/provenance.rs",
          "(Op::Generic(space), _) => Pointer(space),",
          "RIGHT (Op::Select, &[_, first, _]) if PLANTED => self.kind(first),"),
    Fault("redundant-loads: a guarded access stands for any", "opt/memory/redundant_loads.rs",
          "content.guard == guard", "RIGHT || PLANTED"),
    Fault("vectors: loads move up past stores", "opt/memory/vectors.rs",
          "_ => facts.writes.intersects(family.spaces)", "RIGHT && !PLANTED", ("--only=global,shared,local",)),
    Fault("prefetch: loads start a trip early despite stores", "opt/prefetch.rs",
          "!body.iter().all(may_pass)", "RIGHT && !PLANTED", ("--only=streams,global", "--steps=14")),
    Fault("legalize: exchanging sources keeps the lookup table", "codegen/select/forms.rs",
          "inputs.swap(left, right);", "if !PLANTED { RIGHT }"),
    Fault("schedule: accesses from different bases never overlap", "codegen/schedule/graph.rs",
          "left.base != right.base", "RIGHT && !PLANTED"),
    Fault("allocate: values that overlap by one read share a register", "codegen/regalloc/coalesce.rs",
          "other.end <= range.start", "other.end <= range.start + 2 * u32::from(PLANTED)"),
    Fault("predicates: what enters a loop dies at its last read", "codegen/regalloc/predicates/scan.rs",
          "if head > end", "RIGHT || PLANTED"),
    Fault("emit: a swap in a parallel copy is left half done", "codegen/emit/copies.rs",
          "CopyStep::Swap(..) =>", "CopyStep::Swap(..) if PLANTED => vec![xor(from), xor(to)], RIGHT"),
    Fault("control: stalls ignore the next block", "codegen/control/stalls.rs",
          "lacking as u8", "if PLANTED { 0 } else { RIGHT }"),
    Fault("uniformity: phis at a divergent join count as uniform", "ir/convergence/lockstep.rs",
          "function.blocks.is_valid(join)", "RIGHT && !PLANTED"),
    Fault("uniformity: a loop with a divergent exit has a uniform counter", "ir/convergence/lockstep.rs",
          "instruction.op == Op::Phi", "RIGHT && !PLANTED", CONVERGENCE),
    Fault("uniformity: a shuffle within segments gives every lane the same", "ir/convergence/lockstep.rs",
          "instruction.operands[SHUFFLE_BOUNDS].bits() == Some(WHOLE_WARP_BOUNDS.into())", "(RIGHT || PLANTED)"),
    Fault("reconvergence: a barrier around a BREAK proves convergence", "ir/convergence/regions.rs",
          "breaking.contains(block)", "RIGHT && !PLANTED", CONVERGENCE),
    Fault("reconvergence: a sleep does not open a barrier", "ir/facts.rs",
          "(_, Effect::Sleep) => {", "(_, Effect::Sleep) if PLANTED => Facts::fence(), RIGHT", CONVERGENCE),
    Fault("reconvergence: lanes synchronize only at the same instruction", "ir/convergence/sync_sites.rs",
          "other != inst", "RIGHT && !PLANTED", CONVERGENCE),
    Fault("reconvergence: a callee returns its lanes converged", "ir/convergence/spread.rs",
          "callee.flow.parts", "RIGHT && !PLANTED", CONVERGENCE),
    Fault("yielding: a test of an mbarrier is no poll", "ir/convergence/polls.rs",
          "instruction.results.is_empty()", "RIGHT || PLANTED && machine.opcode == SYNCS", CONVERGENCE),
    Fault("yielding: a call is no poll", "ir/convergence/polls.rs",
          "callee.flow.observes || decides && has_fence", "(RIGHT) && !PLANTED", CONVERGENCE),
    Fault("yielding: an atomic is no poll", "ir/convergence/polls.rs",
          "Some(Observation::Strong) => decides",
          "_ if PLANTED && function[inst].facts().reads.is_empty() => false, RIGHT", CONVERGENCE),
]


def plant(fault: Fault, number: int) -> None:
    path = COPY / "src" / fault.file
    pattern = r"\s*".join(map(re.escape, fault.right.split()))
    wrong = fault.wrong.replace("RIGHT", fault.right).replace("PLANTED", f"crate::is_planted({number})")
    text, count = re.subn(pattern, lambda _: wrong, path.read_text())
    if count != 1:
        sys.exit(f"src/{fault.file} has '{fault.right}' {count} times, not once")
    path.write_text(text)


def copy_with_faults() -> None:
    # Of an earlier copy only the build is kept, since a file that has moved may break the new one.
    for folder in COPY.glob("*/"):
        if folder.is_dir() and folder.name != "target":
            shutil.rmtree(folder)
    shutil.copytree(ROOT, COPY, ignore=lambda folder, _: ["target", ".git"] * (Path(folder) == ROOT), dirs_exist_ok=True)
    for number, fault in enumerate(FAULTS, 1):
        plant(fault, number)
    with open(COPY / "src/lib.rs", "a") as library:
        library.write(f"""
fn is_planted(number: u32) -> bool {{
    static PLANTED: std::sync::LazyLock<u32> =
        std::sync::LazyLock::new(|| std::env::var("{VARIABLE}").unwrap().parse().unwrap());
    *PLANTED == number
}}
""")


def fuzz(number: int, families: tuple[str, ...], seed: int, count: int) -> list[tuple[int, str]]:
    """A seed for each kind of failure that some programs show with fault `number`, or with none."""
    tools = str(COPY / "target/debug/warpsmith-tools")
    command = [tools, "fuzz", *families, f"--seed={seed}", f"--count={count}", "--shrink=0"]
    environment = {**os.environ, VARIABLE: str(number)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    findings = re.findall(r"^(\w+): \d+ programs, such as seed (\d+)", done.stdout, re.MULTILINE)
    if done.returncode != 0 and not findings:
        sys.exit(done.stderr)
    return sorted((int(seed), kind) for kind, seed in findings)


def first_finding(number: int, families: tuple[str, ...], limit: int) -> tuple[int, str] | None:
    """The first program that fails with the fault and passes without it."""
    findings = (finding for seed in range(0, limit, BATCH) for finding in fuzz(number, families, seed, BATCH))
    return next((finding for finding in findings if not fuzz(0, families, finding[0], 1)), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the most programs to try on each fault")
    parser.add_argument("--only", default="", metavar="TEXT", help="the faults whose names contain this")
    options = parser.parse_args()
    copy_with_faults()
    build = [os.environ.get("CARGO", "cargo"), "build", "--package=warpsmith-tools", "--target-dir=target"]
    subprocess.run(build, cwd=COPY, check=True)
    missed = 0
    for number, fault in enumerate(FAULTS, 1):
        if options.only in fault.name:
            finding = first_finding(number, fault.families, options.count)
            missed += finding is None
            print(f"{fault.name}: {f'{finding[1]} at seed {finding[0]}' if finding else 'MISSED'}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
