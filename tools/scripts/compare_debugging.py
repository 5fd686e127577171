#!/usr/bin/env python3
"""Stops the programs of tests/debugger in cuda-gdb, built by ptxas and by warpsmith.

It holds what each build prints to the programs' comments. It needs a GPU, nvcc and cuda-gdb.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "tests/debugger"
PROGRAMS = [
    ["scalars.cu"],
    ["memory.cu"],
    ["calls.cu"],
    ["spills.cu", "-maxrregcount=24"],
    ["linked.cu", "library.cu", "-rdc=true"],
]
SECONDS = 120


@dataclass(frozen=True)
class Stop:
    place: str
    # It is the first thread's visit of this number.
    visit: int
    values: dict[str, str]


def stops_of(file: str) -> list[Stop]:
    stops = []
    for number, line in enumerate((SOURCES / file).read_text().splitlines(), 1):
        if found := re.search(r"// stop (\d+): (.*)", line):
            # ptxas chooses for itself which values it keeps.
            prints = [one.split(" = ", 1) for one in found[2].split("; ") if "<optimized out>" not in one]
            stops.append(Stop(f"{file}:{number}", int(found[1]), dict(prints)))
    return stops


def commands(stops: list[Stop]) -> str:
    """Each breakpoint prints its own values, so their order does not matter."""
    lines = []
    for stop in stops:
        lines += [f"tbreak {stop.place}", f"ignore $bpnum {stop.visit - 1}", "commands"]
        for expression in stop.values:
            lines += [f"select-frame {expression.count('up ')}", f"echo @ {stop.place} {expression} =\\040",
                      f"output {expression.replace('up ', '')}", "echo \\n"]
        lines.append("end")
    return "\n".join([*lines, *["continue"] * len(stops), ""])


def debug(build: list[str], stops: list[Stop]) -> list[dict[str, str]]:
    """What is printed at each stop."""
    with tempfile.TemporaryDirectory() as folder:
        program, script = Path(folder, "program"), Path(folder, "commands")
        subprocess.run([*build, "-o", program], cwd=SOURCES, check=True)
        script.write_text("set print repeats unlimited\nset cuda break_on_launch application\nrun\n" + commands(stops))
        debugger = ["cuda-gdb", "-quiet", "-nx", "-batch", "-x", str(script), str(program)]
        output = subprocess.run(debugger, stdout=subprocess.PIPE, text=True, timeout=SECONDS, check=False).stdout
    # A reference is printed after its type and address.
    output = re.sub(r"= (\([^)]*\) )?@0x[0-9a-f]+: ", "= ", output)
    return [dict(re.findall(rf"^@ {re.escape(stop.place)} (.*?) = (.*)", output, re.MULTILINE)) for stop in stops]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warpsmith", type=Path)
    parser.add_argument("--arch", default="sm_90")
    arguments = parser.parse_args()
    total = right = same = 0
    for words in PROGRAMS:
        stops = [stop for word in words if word.endswith(".cu") for stop in stops_of(word)]
        nvcc = ["nvcc", "-G", "-g", f"-arch={arguments.arch}", *words]
        substituted = [str(arguments.warpsmith.resolve()), "exec", "--strict", "--", *nvcc]
        for stop, theirs, ours in zip(stops, debug(nvcc, stops), debug(substituted, stops), strict=True):
            for name, printed in [("ptxas", theirs), ("warpsmith", ours)]:
                if printed != stop.values:
                    print(f"{stop.place}: {name} has {printed}, not {stop.values}", flush=True)
            total, right, same = total + 1, right + (ours == stop.values), same + (ours == theirs == stop.values)
    print(f"{right} of {total} stops are right, and ptxas's code prints the same at {same} of those")
    sys.exit(right < total)


if __name__ == "__main__":
    main()
