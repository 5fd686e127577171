#!/usr/bin/env python3
"""Writes the cases of ptx-tests/ for mma, wmma, ldmatrix and the video instructions.

Their right values are worked out here from the PTX manual, with no assembler, emulator or GPU.
Matrices hold small integers, so that every sum is exact whatever its order and format.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, product
from pathlib import Path
from random import Random

LANES = range(32)
FOLDER = Path(__file__).resolve().parents[2] / "ptx-tests"
BITS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16}
BITS |= {"b16": 16, "tf32": 32, "f32": 32, "s32": 32, "f64": 64}

Matrix = list[list[int]]
# The row and the column of a lane's element with some index.
Layout = Callable[[int, int], tuple[int, int]]


def encode(kind: str, number: int) -> int:
    """The bits of an integer that the type holds exactly."""
    if kind == "e4m3":
        return (number < 0) << 7 | [0, 0x38, 0x40, 0x44][abs(number)]
    if kind in ("f16", "e5m2", "bf16", "tf32", "f32", "f64"):
        wide = struct.pack({"f16": ">e", "e5m2": ">e", "f64": ">d"}.get(kind, ">f"), number)
        return int.from_bytes(wide[: BITS[kind] // 8], "big")
    return number % (1 << BITS[kind])


def pack(kind: str, numbers: Sequence[int]) -> bytes:
    codes = (encode(kind, number) << BITS[kind] * index for index, number in enumerate(numbers))
    return sum(codes).to_bytes(len(numbers) * BITS[kind] // 8, "little")


class Case:
    """A kernel of one warp, the input that it reads and the output that it must write."""

    def __init__(self, name: str, summary: str) -> None:
        self.name, self.summary, self.random = name, summary, Random(name)
        self.lines: list[str] = []
        self.input, self.output, self.count = bytearray(), bytearray(), 0

    def numbers(self, kind: str, count: int) -> list[int]:
        least = {"s": -(1 << BITS[kind] - 1), "u": 0}.get(kind[0], -3)
        span = range(least, least + (1 << BITS[kind])) if kind[0] in "su" else range(-3, 4)
        choices = {"b1": range(2), "b16": range(1 << 16), "s32": range(-999, 999)}.get(kind, span)
        return [self.random.choice(choices) for _ in range(count)]

    def matrix(self, kind: str, rows: int, columns: int) -> Matrix:
        return [self.numbers(kind, columns) for _ in range(rows)]

    def registers(self, count: int, bits: int = 32) -> list[str]:
        self.count += count
        return [f"%{'d' if bits == 64 else 'r'}{n}" for n in range(self.count - count, self.count)]

    def provide(self, data: bytes) -> int:
        """Adds to the input, and returns the offset."""
        self.input += data
        return len(self.input) - len(data)

    def load(self, kind: str, lanes: Sequence[Sequence[int]]) -> list[str]:
        """Registers that hold each lane's elements."""
        size, data = max(BITS[kind] // 8, 4), [pack(kind, numbers) for numbers in lanes]
        registers = self.registers(len(data[0]) // size, 8 * size)
        for index, register in enumerate(registers):
            offset = self.provide(b"".join(own[index * size :][:size] for own in data))
            self.lines.append(f"ld.global.b{8 * size} {register}, [%in{size}+{offset}];")
        return registers

    def expect(self, kind: str, lanes: Sequence[Sequence[int]], text: str) -> None:
        """Adds an instruction whose results, written `@`, must be each lane's elements."""
        size, data = max(BITS[kind] // 8, 4), [pack(kind, numbers) for numbers in lanes]
        registers = self.registers(len(data[0]) // size, 8 * size)
        self.lines.append(text.replace("@", ", ".join(registers)))
        for index, register in enumerate(registers):
            self.lines.append(f"st.global.b{8 * size} [%out{size}+{len(self.output)}], {register};")
            self.output += b"".join(own[index * size :][:size] for own in data)

    def write(self, has_tiles: bool = False, directives: str = "") -> None:
        """With `has_tiles` the input is copied to %shared, which %generic points to as well."""
        copy = f"""\
.shared .align 128 .b8 tiles[{len(self.input)}];
mov.u64 %shared, tiles;
mul.wide.u32 %at, %lane, 4;
COPY:
add.u64 %generic, %global, %at; ld.global.b32 %word, [%generic];
add.u64 %generic, %shared, %at; st.shared.b32 [%generic], %word;
add.u64 %at, %at, 128; setp.lt.u64 %more, %at, {len(self.input)}; @%more bra COPY;
// The address passes through memory, so that its space is not known.
cvta.shared.u64 %generic, %shared;
st.volatile.global.u64 [%out8], %generic; ld.volatile.global.u64 %generic, [%out8];
bar.sync 0;"""
        body = [
            f".reg .b32 %lane, %word, %r<{self.count}>;",
            ".reg .b64 %global, %shared, %generic, %out, %at, %in4, %in8, %out4, %out8;",
            f".reg .b64 %d<{self.count}>;",
            ".reg .pred %more;",
            "ld.param.u64 %global, [in]; ld.param.u64 %out, [out]; mov.u32 %lane, %tid.x;",
            *(f"mad.wide.u32 %in{size}, %lane, {size}, %global;" for size in (4, 8)),
            *(f"mad.wide.u32 %out{size}, %lane, {size}, %out;" for size in (4, 8)),
            *(copy.splitlines() if has_tiles else []),
            *self.lines,
        ]
        folder = FOLDER / self.name
        folder.mkdir(exist_ok=True)
        (folder / "kernel.ptx").write_text(
            f"// {self.summary}\n// Written by tools/scripts/write_cases.py.\n"
            ".version 8.7\n.target sm_90\n.address_size 64\n\n"
            f".visible .entry k(.param .u64 in, .param .u64 out){directives}\n{{\n"
            + "".join(f"    {line}\n" for line in body)
            + "}\n"
        )
        (folder / "check.toml").write_text(
            'module = "kernel.ptx"\noptions = ["-arch=sm_90"]\nkernel = "k"\n'
            'grid = [1, 1, 1]\nblock = [32, 1, 1]\nargs = [{ ptr = "in" }, { ptr = "out" }]\n\n'
            f'[buffers.in]\ntype = "u32"\ncount = {len(self.input) // 4}\nfile = "in.bin"\n\n'
            f'[buffers.out]\ntype = "u32"\ncount = {len(self.output) // 4}\noutput = true\n'
        )
        (folder / "in.bin").write_bytes(self.input)
        (folder / "check.out.bin").write_bytes(self.output)


def braces(registers: Iterable[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def multiply(a: Matrix, b: Matrix, c: Matrix, words: str = "") -> Matrix:
    """`a * b + c`, where `b` is given by its columns."""
    term = operator.xor if "xor" in words else operator.mul
    return [
        [sum(map(term, row, column)) + addend for column, addend in zip(b, addends)]
        for row, addends in zip(a, c)
    ]


def transpose(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix)]


def fragment(matrix: Matrix, run: int) -> Matrix:
    """Each lane's elements: a quad shares a row, in runs, and bands of eight rows alternate."""
    starts = range(0, len(matrix[0]), 4 * run)
    return [
        [
            matrix[band + lane // 4][start + lane % 4 * run + index]
            for start, band, index in product(starts, range(0, len(matrix), 8), range(run))
        ]
        for lane in LANES
    ]


def load_factor(case: Case, kind: str, matrix: Matrix) -> str:
    return braces(case.load(kind, fragment(matrix, max(32 // BITS[kind], 1))))


def mma(case: Case, rows: int, depth: int, types: str) -> None:
    """`types` are those of D, A, B and C, and then any other words."""
    result, left, right, addend, *_ = types.split(".")
    a, b = case.matrix(left, rows, depth), case.matrix(right, 8, depth)
    c = case.matrix(addend, rows, 8)
    sources = [load_factor(case, left, a), load_factor(case, right, b)]
    sources.append(braces(case.load(addend, fragment(c, 2))))
    text = f"mma.sync.aligned.m{rows}n8k{depth}.row.col.{types} {{@}}, {', '.join(sources)};"
    case.expect(result, fragment(multiply(a, b, c, types), 2), text)


def sparse_mma(case: Case, selector: int) -> None:
    stored, b, c = case.matrix("f16", 16, 8), case.matrix("f16", 8, 16), case.matrix("f32", 16, 8)
    a, metadata = [[0] * 16 for _ in range(16)], [0x44444444] * 32
    for row in range(8):
        metadata[4 * row + selector] = 0
    for row, group in product(range(16), range(4)):
        for index, place in enumerate(sorted(case.random.sample(range(4), 2))):
            a[row][4 * group + place] = stored[row][2 * group + index]
            metadata[row % 8 * 4 + selector] |= place << row // 8 * 16 + 4 * group + 2 * index
    sources = [load_factor(case, "f16", stored), load_factor(case, "f16", b)]
    sources += [
        braces(case.load("f32", fragment(c, 2))),
        *case.load("s32", [[m] for m in metadata]),
    ]
    name = "mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
    text = f"{name} {{@}}, {', '.join(sources)}, {selector};"
    case.expect("f32", fragment(multiply(a, b, c), 2), text)


def quad_mma(case: Case, kind: str) -> None:
    """`m8n8k4` of halves: four products, each by two quads that lie half a warp apart."""

    def spread(matrices: list[Matrix], count: int, layout: Layout) -> Matrix:
        places = [[layout(lane, index) for index in range(count)] for lane in LANES]
        return [
            [matrices[lane % 16 // 4][row + lane // 16 * 4][column] for row, column in places[lane]]
            for lane in LANES
        ]

    def by_rows(lane: int, index: int) -> tuple[int, int]:
        return lane % 4, index

    def of_singles(lane: int, index: int) -> tuple[int, int]:
        return (lane & 1) + (index & 2), (index & 4) + (lane & 2) + (index & 1)

    a, b, c = ([case.matrix("f16", 8, columns) for _ in range(4)] for columns in (4, 4, 8))
    sums = by_rows if kind == "f16" else of_singles
    sources = [case.load("f16", spread(factor, 4, by_rows)) for factor in (a, b)]
    sources.append(case.load(kind, spread(c, 8, sums)))
    name = f"mma.sync.aligned.m8n8k4.row.col.{kind}.f16.f16.{kind}"
    text = f"{name} {{@}}, {', '.join(map(braces, sources))};"
    case.expect(kind, spread(list(map(multiply, a, b, c)), 8, sums), text)


def mma_cases() -> None:
    case = Case("mma-turing", "The shapes and types of mma that every target has.")
    for kind in ("f16", "f32"):
        mma(case, 16, 8, f"{kind}.f16.f16.{kind}")
        quad_mma(case, kind)
    for depth, factors in [(16, "s8.u8"), (16, "u8.s8"), (32, "s4.u4"), (32, "u4.s4")]:
        mma(case, 8, depth, f"s32.{factors}.s32")
    mma(case, 8, 128, "s32.b1.b1.s32.xor.popc")
    case.write()

    case = Case("mma-ampere", "The shapes and types of mma that came with sm_80.")
    for depth, types in [(16, "f16.f16.f16.f16"), (16, "f32.f16.f16.f32")]:
        mma(case, 16, depth, types)
    for depth, kind in [(8, "bf16"), (16, "bf16"), (4, "tf32"), (8, "tf32")]:
        mma(case, 16, depth, f"f32.{kind}.{kind}.f32")
    for depth, factors in [(16, "s8.s8"), (32, "u8.s8"), (32, "s4.u4"), (64, "u4.s4")]:
        mma(case, 16, depth, f"s32.{factors}.s32")
    for depth, logic in [(128, "and"), (256, "xor")]:
        mma(case, 16, depth, f"s32.b1.b1.s32.{logic}.popc")
    mma(case, 8, 4, "f64.f64.f64.f64")
    for selector in (0, 3):
        sparse_mma(case, selector)
    case.write()

    case = Case("mma-ada", "mma on 8-bit floats.")
    for types in ["f32.e4m3.e5m2.f32", "f32.e5m2.e4m3.f32", "f16.e4m3.e4m3.f16"]:
        mma(case, 16, 32, types)
    case.write()

    case = Case("mma-hopper", "The larger shapes of mma on doubles.")
    for depth in (4, 8, 16):
        mma(case, 16, depth, "f64.f64.f64.f64")
    # The last takes 32 registers at once, whatever limit a test puts on the command line.
    case.write(directives=" .maxnreg 48")


def wmma_case(name: str, summary: str, products: list[tuple[int, int, int, str, str]]) -> None:
    """Each product is its M, N and K, and the types of its factors and of its sum."""
    case, spaces = Case(name, summary), cycle(["global", "shared", "generic", "shared"])
    layouts = cycle(product(["row", "col"], repeat=3))
    pools: dict[str, tuple[int, list[int]]] = {}

    def load(
        part: str, shape: str, kind: str, size: tuple[int, int], layout: str
    ) -> tuple[str, Matrix]:
        if kind not in pools:
            numbers = case.numbers(kind, max(1280, 4096 // BITS[kind]))
            pools[kind] = case.provide(pack(kind, numbers)), numbers
        offset, numbers = pools[kind]
        count, length = size if layout == "row" else size[::-1]
        # Rows are padded, and the tile starts one alignment step into the pool.
        step = 128 // BITS[kind]
        stride, first = -(-length // step) * step + step, 2 * step
        lines = [numbers[first + line * stride :][:length] for line in range(count)]
        words = 8 if kind == "f16" and part != "c" else size[0] * size[1] * BITS[kind] // 1024
        bits = max(BITS[kind], 32)
        registers, space = braces(case.registers(words * 32 // bits, bits)), next(spaces)
        mnemonic = f"wmma.load.{part}.sync.aligned.{layout}.{shape}.{space}.{kind}"
        place = f"[%{space}+{offset + 32}]"
        case.lines.append(f"{mnemonic.replace('.generic', '')} {registers}, {place}, {stride};")
        return registers, lines if layout == "row" else transpose(lines)

    for rows, columns, depth, kind, total in products:
        shape, (left, right, sums) = f"m{rows}n{columns}k{depth}", next(layouts)
        left, right = (left, right) if BITS[kind] >= 8 else ("row", "col")
        a_registers, a = load("a", shape, kind, (rows, depth), left)
        b_registers, b = load("b", shape, kind, (depth, columns), right)
        registers, c = load("c", shape, total, (rows, columns), sums)
        types = f"{total}.{total}" if kind == "f16" else f"{total}.{kind}.{kind}.{total}"
        logic = ".xor.popc" if kind == "b1" else ""
        result = multiply(a, transpose(b), c, logic)
        mnemonic = f"wmma.mma{logic}.sync.aligned.{left}.{right}.{shape}.{types}"
        case.lines.append(f"{mnemonic} {registers}, {a_registers}, {b_registers}, {registers};")
        mnemonic = f"wmma.store.d.sync.aligned.{sums}.{shape}.global.{total}"
        case.lines.append(f"{mnemonic} [%out+{len(case.output)}], {registers};")
        lines = result if sums == "row" else transpose(result)
        case.output += b"".join(pack(total, line) for line in lines)
    case.input += bytes(-len(case.input) % 128)
    case.write(has_tiles=True)


def wmma_cases() -> None:
    shapes = [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
    types = [("f16", "f16"), ("f16", "f32"), ("s8", "s32"), ("u8", "s32")]
    products = [(*shape, *pair) for pair, shape in product(types, shapes)]
    products += [(8, 8, 32, "s4", "s32"), (8, 8, 32, "u4", "s32"), (8, 8, 128, "b1", "s32")]
    wmma_case("wmma-turing", "The shapes and types of wmma that every target has.", products)
    products = [(*shape, "bf16", "f32") for shape in shapes]
    products += [(16, 16, 8, "tf32", "f32"), (8, 8, 4, "f64", "f64")] * 3
    wmma_case("wmma-ampere", "The types of wmma that came with sm_80.", products)


def fragment_cases() -> None:
    """Each lane names a row of eight elements, and the rows lie in a shuffled order."""
    for stores in (False, True):
        name = "stmatrix" if stores else "ldmatrix"
        case = Case(name, f"Each form of {name}, on shared and generic addresses.")
        memory, order = case.matrix("b16", 32, 8), case.random.sample(LANES, 32)
        case.provide(b"".join(pack("b16", row) for row in memory))
        [offset] = case.load("s32", [[16 * row] for row in order])
        for count, turn, space in product((1, 2, 4), ("", ".trans"), ("shared", "generic")):
            rows = case.matrix("b16", 8 * count, 8) if stores else [memory[row] for row in order]
            tiles = [rows[8 * index :][:8] for index in range(count)]
            parts = [fragment(transpose(tile) if turn else tile, 2) for tile in tiles]
            lanes = [[number for part in parts for number in part[lane]] for lane in LANES]
            mnemonic = f"{name}.sync.aligned.m8n8.x{count}{turn}.{space}.b16".replace(
                ".generic", ""
            )
            case.lines.append(f"mad.wide.u32 %at, {offset}, 1, %{space};")
            if not stores:
                case.expect("b16", lanes, f"{mnemonic} {{@}}, [%at];")
                continue
            registers = braces(case.load("b16", lanes))
            case.lines += ["bar.sync 0;", f"{mnemonic} [%at], {registers};", "bar.sync 0;"]
            for place, row in zip(order, rows):
                memory[place] = row
            case.lines.append("mad.wide.u32 %at, %lane, 16, %shared;")
            case.expect("b16", memory, "ld.shared.v4.b32 {@}, [%at];")
        [tile] = case.load("b16", fragment(memory[:8], 2))
        turned = fragment(transpose(memory[:8]), 2)
        case.expect("b16", turned, f"movmatrix.sync.aligned.m8n8.trans.b16 @, {tile};")
        case.write(has_tiles=True)


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "absdiff": lambda a, b: abs(a - b),
    "min": min,
    "max": max,
    "avrg": lambda a, b: (a + b + (a + b >= 0)) >> 1,
    "set": lambda a, b: int(a < b),
    "shl": lambda a, b: a << b % 32,
    "shr": lambda a, b: a >> min(b, 32),
}
WIDTHS = {"": 32, "h": 16, "b": 8}


def field(word: int, bits: int, index: int, kind: str) -> int:
    number = word >> bits * index & (1 << bits) - 1
    return number - (number >> bits - 1 << bits) if kind == "s32" else number


def selected(word: int, selector: str, kind: str) -> int:
    """The part of a word that a selector such as `.b2` names."""
    return field(word, WIDTHS[selector[1:2]], int(selector[2:] or 0), kind)


def saturate(number: int, bits: int, kind: str) -> int:
    least = -(1 << bits - 1) if kind == "s32" else 0
    return max(least, min(number, least + (1 << bits) - 1))


def merge(word: int, number: int, bits: int, index: int) -> int:
    mask = (1 << bits) - 1 << bits * index
    return word & ~mask | number << bits * index & mask


def video_case() -> None:
    case = Case("video", "Each video instruction, with random types, selectors and modifiers.")
    pick, kinds = case.random.choice, ["u32", "s32"]
    edges = [0, 1, 0x7F, 0x80, 0xFF]
    words = [
        [
            int.from_bytes(bytes(pick([*edges, *case.numbers("u8", 4)]) for _ in range(4)), "big")
            for _ in range(3)
        ]
        for _ in LANES
    ]
    a, b, c = case.load("s32", words)
    selectors = ["", "", ".h0", ".h1", ".b0", ".b1", ".b2", ".b3"]

    for name, ending in product(OPERATIONS, ["", ".add", ".min", ".max", "merge", "merge"]):
        if name == "avrg":
            continue
        kind, left, right = pick(kinds), pick(kinds), "u32" if name[:2] == "sh" else pick(kinds)
        first, second = pick(selectors), pick(selectors)
        place, saturates = pick(selectors[2:]) if ending == "merge" else "", pick([False, True])
        saturates &= name != "set"
        kind, results = "u32" if name == "set" else kind, []
        for x, y, z in words:
            number = OPERATIONS[name](selected(x, first, left), selected(y, second, right))
            # The intermediate result has 34 bits.
            number = field(number, 34, 0, "s32") if name == "shl" else number
            number = saturate(number, WIDTHS[place[1:2]], kind) if saturates else number
            if place:
                number = merge(z, number, WIDTHS[place[1]], int(place[2]))
            elif ending:
                number = OPERATIONS[ending[1:]](number, selected(z, "", kind))
            results.append([number])
        types = f".{left}.{right}.lt" if name == "set" else f".{kind}.{left}.{right}"
        mode = {"shl": ".wrap", "shr": ".clamp"}.get(name, "")
        mnemonic = f"v{name}{types}{'.sat' * saturates}{mode}{'' if place else ending}"
        third = f", {c}" if ending else ""
        case.expect("s32", results, f"{mnemonic} @{place}, {a}{first}, {b}{second}{third};")

    for scale, variant, saturates in product((0, 7, 15), ["", ".po", "-a", "-c"], (False, True)):
        left, right, first, second = pick(kinds), pick(kinds), pick(selectors), pick(selectors)
        kind, results = "s32" if "s32" in (left, right) or "-" in variant else "u32", []
        for x, y, z in words:
            number = selected(x, first, left) * selected(y, second, right)
            addend = selected(z, "", kind)
            sums = {"-a": addend - number, "-c": number - addend, ".po": number + addend + 1}
            number = sums.get(variant, number + addend) >> scale
            results.append([saturate(number, 32, kind) if saturates else number])
        modifiers = ".po" * (variant == ".po") + ".sat" * saturates + f".shr{scale}" * (scale > 0)
        sources = f"{'-' * (variant == '-a')}{a}{first}, {b}{second}, {'-' * (variant == '-c')}{c}"
        case.expect("s32", results, f"vmad.{kind}.{left}.{right}{modifiers} @, {sources};")

    for name, count, ending in product(OPERATIONS, (2, 4), ["", ".sat", ".add"]):
        if name[:2] == "sh" or (name, ending) == ("set", ".sat"):
            continue
        kind, left, right, bits = pick(kinds), pick(kinds), pick(kinds), 32 // count
        firsts, seconds = (case.random.choices(range(2 * count), k=count) for _ in range(2))
        written, results = sorted(case.random.sample(range(count), pick([1, 2, count]))), []
        for x, y, z in words:
            for index in written:
                both = y << 32 | x
                number = OPERATIONS[name](
                    field(both, bits, firsts[index], left), field(both, bits, seconds[index], right)
                )
                number = saturate(number, bits, kind) if ending == ".sat" else number
                z = z + number if ending == ".add" else merge(z, number, bits, index)
            results.append([z])
        place, first, second = (
            (".h" if count == 2 else ".b") + "".join(map(str, reversed(indices)))
            for indices in (written, firsts, seconds)
        )
        types = f".{left}.{right}.lt" if name == "set" else f".{kind}.{left}.{right}"
        text = f"v{name}{count}{types}{ending} @{place}, {a}{first}, {b}{second}, {c};"
        case.expect("s32", results, text)
    case.write()


if __name__ == "__main__":
    mma_cases()
    wmma_cases()
    fragment_cases()
    video_case()
