#!/usr/bin/env python3
"""Compares warpsmith's correctly rounded div, rcp and sqrt with ptxas's, on a GPU.

    tools/exhaust.py [--assembler warpsmith] [--reference ptxas] [--bits 32] [--only div] [-O0]

Each form runs on 2^bits inputs in every rounding mode, with and without .ftz. The f32 forms of one
operand get every bit pattern. The others get random bits, edge values, and operands whose result
lies as close to a rounding boundary as it can. Results must agree bit for bit, NaNs included.
Needs cupy.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cupy

BATCH_BITS = 27
BLOCK = 256
OPERATIONS = ["rcp", "sqrt", "div"]

KERNEL = """
.visible .entry {name}(.param .u64 left, .param .u64 right, .param .u64 results)
{{
    .reg .b32 block, thread, index;
    .reg .b64 base, address;
    .reg .f{bits} a, b, result;
    mov.u32 block, %ctaid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 index, block, {block}, thread;
    ld.param.u64 base, [left];
    mad.wide.u32 address, index, {size}, base;
    ld.global.f{bits} a, [address];
    ld.param.u64 base, [right];
    mad.wide.u32 address, index, {size}, base;
    ld.global.f{bits} b, [address];
    {instruction};
    ld.param.u64 base, [results];
    mad.wide.u32 address, index, {size}, base;
    st.global.f{bits} [address], result;
    ret;
}}
"""

GENERATOR = r"""
typedef unsigned long long u64;

struct Random {
    u64 state;
    __device__ u64 next() {
        u64 z = state += 0x9e3779b97f4a7c15;
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
        z = (z ^ z >> 27) * 0x94d049bb133111eb;
        return z ^ z >> 31;
    }
    __device__ unsigned below(unsigned bound) { return __umulhi(next(), bound); }
};

template <int FRACTION, int EXPONENT> struct Maker {
    static const u64 ONE = 1ull << FRACTION, MASK = ONE - 1, TOP = (1 << EXPONENT) - 1;
    Random random;

    __device__ u64 fraction() {
        switch (random.below(8)) {
        case 0: return random.below(4);
        case 1: return MASK - random.below(4);
        case 2: return random.next() >> random.below(64);
        case 3: return ~(random.next() >> random.below(64));
        case 4: return random.next() << random.below(FRACTION + 1);
        default: return random.next();
        }
    }

    __device__ u64 exponent() {
        switch (random.below(8)) {
        case 0: return random.below(3);
        case 1: return TOP - random.below(12);
        case 2: return random.below(3 * FRACTION);
        case 3: case 4: return TOP / 2 - 8 + random.below(16);
        default: return random.next();
        }
    }

    __device__ u64 number(u64 exponent, u64 fraction) {
        u64 sign = random.below(8) == 0;
        return (sign << EXPONENT | exponent & TOP) << FRACTION | fraction & MASK;
    }

    // A significand whose product with the odd `divisor` is a tiny distance from a multiple of a
    // unit: the quotient of that multiple is then all but on a boundary.
    __device__ u64 hard_dividend(u64 divisor) {
        u64 inverse = divisor;
        for (int step = 0; step < 5; step++) inverse *= 2 - divisor * inverse;
        u64 quotient = inverse * (random.below(16) - 8ull) & (4 * ONE - 1);
        return leading(quotient, divisor);
    }

    // The same for a square: its root is found one bit at a time.
    __device__ u64 hard_square() {
        u64 distance = 8 * (u64)((long long)random.next() >> (40 + random.below(24))) + 1, root = 1;
        for (int bit = 3; bit < FRACTION + 3; bit++)
            if ((root * root - distance) >> bit & 1) root += 1ull << (bit - 1);
        root = (random.below(2) ? root : -root) & (2 * ONE - 1) | 2 * ONE;
        return leading(root, root);
    }

    // The leading bits of a product, rounded to nearest.
    __device__ u64 leading(u64 left, u64 right) {
        left <<= __clzll(left | 1), right <<= __clzll(right | 1);
        u64 high = __umul64hi(left, right);
        return ((high << __clzll(high | 1) >> (62 - FRACTION)) + 1) >> 1;
    }

    __device__ void operands(bool is_root, u64 &a, u64 &b) {
        u64 top = fraction(), bottom = fraction(), low = exponent(), high = exponent();
        switch (random.below(8)) {
        case 0: a = random.next(), b = random.next(); return;
        // A quotient among the subnormals, or next to infinity.
        case 1: high = low - TOP / 2 + 2 - random.below(FRACTION + 6); break;
        case 2: high = low + TOP / 2 - 1 + random.below(3); break;
        case 3: case 4:
            bottom |= 1;
            top = is_root ? hard_square() : hard_dividend(bottom & MASK | ONE);
        }
        a = number(high, top), b = number(low, bottom);
    }
};

template <class Bits, int FRACTION, int EXPONENT>
__global__ void generate(Bits *left, Bits *right, u64 first, int is_root) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    Maker<FRACTION, EXPONENT> maker = {{Random{first + index}.next()}};
    u64 a, b;
    maker.operands(is_root, a, b);
    left[index] = a, right[index] = b;
}
"""
GENERATORS = {32: "generate<unsigned, 23, 8>", 64: "generate<u64, 52, 11>"}


@dataclass(frozen=True)
class Form:
    operation: str
    modifiers: str
    bits: int

    @property
    def mnemonic(self) -> str:
        return f"{self.operation}.{self.modifiers}.f{self.bits}"

    @property
    def name(self) -> str:
        return self.mnemonic.replace(".", "_")

    def kernel(self) -> str:
        sources = "a, b" if self.operation == "div" else "a"
        instruction = f"{self.mnemonic} result, {sources}"
        return KERNEL.format(
            name=self.name, bits=self.bits, size=self.bits // 8, block=BLOCK, instruction=instruction
        )


def forms_of(operation: str, bits: int) -> list[Form]:
    flushes = ["", ".ftz"] if bits == 32 else [""]
    roundings = ["rn", "rz", "rm", "rp"]
    return [Form(operation, rounding + flush, bits) for flush in flushes for rounding in roundings]


def assemble(command: list[str], forms: list[Form]) -> cupy.RawModule:
    header = ".version 8.0\n.target sm_90\n.address_size 64\n"
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "forms.ptx"), Path(folder, "forms.cubin")
        source.write_text(header + "".join(form.kernel() for form in forms))
        subprocess.run([*command, "-arch=sm_90", source, "-o", cubin], check=True)
        module = cupy.RawModule(path=str(cubin))
        module.compile()
        return module


def compare(
    forms: list[Form], modules: list[cupy.RawModule], generator: cupy.RawModule, input_bits: int
) -> bool:
    """Runs the forms of one operation and type, and prints a line for each."""
    operation, bits = forms[0].operation, forms[0].bits
    count = 1 << min(input_bits, BATCH_BITS)
    shape = ((count // BLOCK,), (BLOCK,))
    left, right, got, want = (cupy.zeros(count, f"uint{bits}") for _ in range(4))
    differences = dict.fromkeys(forms, 0)
    examples: dict[Form, str] = {}
    for first in range(0, 1 << input_bits, count):
        if bits == 32 and operation != "div":
            left = cupy.arange(count, dtype="uint32") + cupy.uint32(first)
        else:
            arguments = (left, right, cupy.uint64(first), cupy.int32(operation == "sqrt"))
            generator.get_function(GENERATORS[bits])(*shape, arguments)
        for form in forms:
            for module, results in zip(modules, (got, want)):
                module.get_function(form.name)(*shape, (left, right, results))
            differs = got != want
            if differs.any():
                places = cupy.flatnonzero(differs)
                differences[form] += len(places)
                a, b, ours, theirs = (int(array[places[0]]) for array in (left, right, got, want))
                examples[form] = f", such as {ours:#x} for {theirs:#x} from {a:#x}, {b:#x}"
    for form in forms:
        summary = f"{differences[form]} of 2^{input_bits} differ{examples.get(form, '')}"
        print(f"{form.mnemonic:16} {summary}", flush=True)
    return not examples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--assembler", default="warpsmith")
    parser.add_argument("--reference", default="ptxas")
    parser.add_argument("--bits", type=int, default=32, choices=range(8, 33), metavar="8..32")
    parser.add_argument("--only", nargs="+", default=OPERATIONS, choices=OPERATIONS)
    arguments, options = parser.parse_known_args()
    groups = [forms_of(name, bits) for bits in (32, 64) for name in arguments.only]
    forms = [form for group in groups for form in group]
    commands = [[arguments.assembler, *options], [arguments.reference]]
    modules = [assemble(command, forms) for command in commands]
    generator = cupy.RawModule(code=GENERATOR, name_expressions=list(GENERATORS.values()))
    outcomes = [compare(group, modules, generator, arguments.bits) for group in groups]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
