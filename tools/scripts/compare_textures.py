#!/usr/bin/env python3
"""Runs every texture and surface form from warpsmith's code and from ptxas's, and compares them.

Launch files have neither mipmaps nor references, so this talks to the driver itself. It needs a GPU
of compute capability 9.0, except with --ptx, which only prints the module.
"""

import argparse
import ctypes
import random
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

THREADS, RESULT_BYTES, LEVELS = 64, 32, 3
LAYERED, SURFACE, CUBE = 1, 2, 4
# Width, height, depth or layers, and the array's flags.
ARRAYS = {
    "1d": (16, 0, 0, 0), "2d": (16, 16, 0, 0), "3d": (16, 16, 16, 0),
    "a1d": (16, 0, 4, LAYERED), "a2d": (16, 16, 4, LAYERED),
    "cube": (16, 16, 6, CUBE), "acube": (16, 16, 24, CUBE | LAYERED),
}
AXES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2, "cube": 3, "acube": 3}


@dataclass(frozen=True)
class Form:
    """One instruction, the kind of object that it needs, and whether lanes name different ones."""

    text: str
    geometry: str
    kind: str
    varies: bool = False
    # `Tex` or `Surf`, if it names references.
    reference: str = ""


def vector(items: list[str]) -> str:
    return "{" + ", ".join(items + items[-1:] * (len(items) == 3)) + "}"


def operands(prefix: str, geometry: str, layered: bool = False) -> str:
    layer = ["%layer"] * (layered and geometry.startswith("a"))
    return vector(layer + [f"{prefix}{axis}" for axis in range(AXES[geometry])])


def texture_forms() -> Iterator[Form]:
    four = "{%o0, %o1, %o2, %o3}"
    results = {"v4.f32": four, "v4.s32": four + "|%resident", "v2.f16x2": "{%o0, %o1}"}
    for geometry, mode, shifts, compares in product(ARRAYS, ["", ".level", ".grad"], [0, 1], [0, 1]):
        if shifts and "cube" in geometry or compares and geometry == "3d":
            continue
        extra = {"": [], ".level": ["%level"], ".grad": [operands("%dx", geometry), operands("%dy", geometry)]}[mode]
        extra += [operands("%shift", geometry)] * shifts + ["%f2"] * compares
        for types, result in list(results.items())[:3 if mode == ".grad" or not extra else 1]:
            words = [result, f"[%handle, {operands('%f', geometry, True)}]", *extra]
            yield Form(f"tex{mode}.{geometry}.{types}.f32 {', '.join(words)}", geometry, "mipmap", bool(shifts))
        if mode != ".grad" and not compares and "cube" not in geometry:
            words = [four, f"[%handle, {operands('%i', geometry, True)}]", *["%layer"] * len(mode[:1]), *extra[len(mode[:1]):]]
            yield Form(f"tex{mode}.{geometry}.v4.u32.s32 {', '.join(words)}", geometry, "mipmap")
    for mask in range(1, 16):
        some = vector([f"%o{index}" if mask >> index & 1 else f"%unused{index}" for index in range(4)])
        yield Form(f"@%odd tex.2d.v4.f32.f32 {some}, [%handle, {{%f0, %f1}}]", "2d", "mipmap", mask % 2 == 0)
    for component, geometry, shift in product("rgba", ["2d", "a2d", "cube", "acube"], ["", ", {%shift0, %shift1}"]):
        if not (shift and "cube" in geometry):
            place = f"[%handle, {operands('%f', geometry, True)}]"
            yield Form(f"tld4.{component}.{geometry}.v4.f32.f32 {four}, {place}{shift}", geometry, "mipmap")
    for extent in ["width", "height", "depth"]:
        yield Form(f"txq.{extent}.b32 %o0, [%handle]", "3d", "mipmap", True)
        yield Form(f"txq.level.{extent}.b32 %o0, [%handle], %layer", "3d", "mipmap")
        yield Form(f"suq.{extent}.b32 %o0, [%handle]", "3d", "surface4")


def surface_forms() -> Iterator[Form]:
    data = {"b8": (1, "{%o0}"), "b16": (2, "{%o0}"), "b32": (4, "{%o0}"), "v2.b32": (8, "{%o0, %o1}"),
            "v4.b32": (16, "{%o0, %o1, %o2, %o3}")}

    def place(geometry: str, size: int, edge: str) -> tuple[str, str]:
        setup = f"mad.lo.u32 %i0, %i0, {size}, {0 if edge == 'trap' else 4 * size};\n"
        return setup, f"[%handle, {operands('%i', geometry, True)}]"

    for geometry, edge, (types, (size, words)) in product(list(ARRAYS)[:5], ["trap", "clamp", "zero"], data.items()):
        setup, where = place(geometry, size, edge)
        yield Form(f"{setup}suld.b.{geometry}.{types}.{edge} {words}, {where}", geometry, f"surface{size}", edge == "zero")
        # Lanes may share a texel, so all store the same.
        yield Form(f"{setup}sust.b.{geometry}.{types}.{edge} {where}, {words}", geometry, f"surface{size}", edge == "zero")
    for geometry in list(ARRAYS)[:3]:
        for types, (size, words) in list(data.items())[2:]:
            yield Form(f"sust.p.{geometry}.{types}.zero {place(geometry, 1, 'trap')[1]}, {words}", geometry, f"surface{size}")
        for operation, kind in [("add", "u32"), ("min", "s32"), ("max", "u32"), ("and", "b32"), ("or", "b32")]:
            setup, where = place(geometry, 4, "clamp")
            yield Form(f"{setup}sured.b.{operation}.{geometry}.{kind}.clamp {where}, %noise", geometry, "surface4")
            yield Form(f"sured.p.{operation}.{geometry}.b32.zero {where}, %noise", geometry, "surface4")


def reference_forms() -> Iterator[Form]:
    """The host binds `texture0` and `surface0` to the first image, and the others to the second."""
    four, point = "{%o0, %o1, %o2, %o3}", "{%f0, %f1, %f2, %f2}"
    choose = "mov.u64 %handle, {0}0; @%odd mov.u64 %handle, {0}1; istypep.texref %resident, %handle;\n"
    for text in [
        f"tex.3d.v4.f32.f32 {four}, [texture1, {point}]",
        f"tex.3d.v4.u32.s32 {four}, [texture0, {{%i0, %i1, %i2, %i2}}]",
        f"{choose.format('texture')}tex.level.3d.v4.f32.f32 {four}, [%handle, {point}], %level",
        f"tex.grad.3d.v4.f32.f32 {four}, [texture1, {point}], {operands('%dx', '3d')}, {operands('%dy', '3d')}",
        "txq.width.b32 %o0, [texture0]",
    ]:
        yield Form(text, "3d", "mipmap", reference="Tex")
    for text in [
        "suld.b.2d.b32.trap {%o0}, [surface1, {8, %i1}]; sust.b.2d.b32.trap [surface0, {4, %i1}], {%o0}",
        f"{choose.format('surface')}suld.b.2d.b32.trap {{%o0}}, [%handle, {{12, %i1}}]",
    ]:
        yield Form(text, "2d", "surface4", reference="Surf")


def kernel(index: int, form: Form) -> str:
    """Each thread gets coordinates, gradients, offsets and a level from the bits of a hash."""
    setup = "".join(f"""bfe.u32 %i{axis}, %noise, {4 + 9 * axis}, 4;
bfe.s32 %shift{axis}, %noise, {7 + 5 * axis}, 3;
bfe.u32 %t, %noise, {2 + 7 * axis}, 9; cvt.rn.f32.u32 %f{axis}, %t; mad.rn.f32 %f{axis}, %f{axis}, 0.003, -0.4;
bfe.u32 %t, %noise, {3 + 8 * axis}, 6; cvt.rn.f32.u32 %dx{axis}, %t; mul.f32 %dx{axis}, %dx{axis}, 0.002;
bfe.u32 %t, %noise, {6 + 8 * axis}, 6; cvt.rn.f32.u32 %dy{axis}, %t; mul.f32 %dy{axis}, %dy{axis}, -0.002;
""" for axis in range(3))
    return f""".visible .entry k{index}(.param .u64 first, .param .u64 second, .param .u64 out) {{
.reg .b32 %t, %noise, %layer, %i<3>, %shift<3>, %o<4>, %unused<4>;
.reg .f32 %level, %f<3>, %dx<3>, %dy<3>;
.reg .b64 %handle, %out;
.reg .pred %odd, %resident;
mov.u32 %t, %tid.x; ld.param.u64 %out, [out]; mad.wide.u32 %out, %t, {RESULT_BYTES}, %out;
mad.lo.u32 %noise, %t, 0x9e3779b1, 0x7f4a7c15; shr.u32 %layer, %noise, 30;
setp.lt.s32 %odd, %noise, 0; setp.lt.u32 %resident, %t, 21;
ld.param.u64 %handle, [first];
{"@%resident ld.param.u64 %handle, [second];" * form.varies}
cvt.rn.f32.u32 %level, %t; mul.f32 %level, %level, 0.04;
{setup}mov.b32 %o0, 0x3f123456; mov.b32 %o1, 2; mov.b32 %o2, 3; mov.b32 %o3, 4;
{form.text};
st.global.v4.b32 [%out], {{%o0, %o1, %o2, %o3}};
@%resident st.global.b32 [%out+16], 1;
}}
"""


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))

    def call(self, name: str, *arguments: object) -> None:
        widened = [ctypes.c_uint64(one) if isinstance(one, int) else one for one in arguments]
        if status := getattr(self.library, name)(*widened):
            raise RuntimeError(f"{name} gave error {status}")

    def make(self, name: str, *arguments: object) -> int:
        made = ctypes.c_uint64()
        self.call(name, ctypes.byref(made), *arguments)
        return made.value


class Image:
    """An array of random texels, and a texture or surface object for it."""

    def __init__(self, driver: Driver, geometry: str, kind: str, seed: int) -> None:
        self.driver, self.seed = driver, seed
        width, height, depth, flags = ARRAYS[geometry]
        self.texel = 16 if kind == "mipmap" else int(kind.removeprefix("surface"))
        if kind == "mipmap":
            descriptor = struct.pack("3Q3I4x", width, height, depth, 0x20, 4, flags)
            whole = driver.make("cuMipmappedArrayCreate", descriptor, LEVELS)
            self.levels = [(driver.make("cuMipmappedArrayGetLevel", whole, level), width >> level, height >> level,
                            depth if flags else depth >> level) for level in range(LEVELS)]
            self.array = whole
            # Clamped, linear within and between levels, with normalized coordinates.
            sampling = struct.pack("7I3f64x", 1, 1, 1, 1, 2, 1, 1, 0, 0, LEVELS - 1)
            self.handle = driver.make("cuTexObjectCreate", struct.pack("2Q128x", 1, whole), sampling, None)
        else:
            channels = max(self.texel // 4, 1)
            descriptor = struct.pack("3Q3I4x", width, height, depth, min(self.texel, 3), channels, flags | SURFACE)
            self.array = array = driver.make("cuArray3DCreate_v2", descriptor)
            self.levels = [(array, width, height, depth)]
            self.handle = driver.make("cuSurfObjectCreate", struct.pack("2Q128x", 0, array))
        generator = random.Random(seed)
        self.texels = struct.pack("16384f", *(generator.random() for _ in range(16384))) * 2

    def bind(self, module: int, kind: str, number: int) -> None:
        name = f"{'texture' if kind == 'Tex' else 'surface'}{number}"
        reference = self.driver.make(f"cuModuleGet{kind}Ref", module, name.encode())
        if kind == "Surf":
            self.driver.call("cuSurfRefSetArray", reference, self.array, 0)
            return
        self.driver.call("cuTexRefSetMipmappedArray", reference, self.array, 1)
        self.driver.call("cuTexRefSetFilterMode", reference, 1)
        self.driver.call("cuTexRefSetFlags", reference, 2)

    def transfer(self, upload: bool) -> bytes:
        """Resets the texels, or reads them."""
        contents = b""
        for level, (array, width, height, depth) in enumerate(self.levels):
            extent = (width * self.texel, max(height, 1), max(depth, 1))
            buffer = ctypes.create_string_buffer(self.texels[400 * level:][:extent[0] * extent[1] * extent[2]])
            host = struct.pack("32x7Q", 1, ctypes.addressof(buffer), 0, 0, 0, *extent[:2])
            device = struct.pack("32x7Q", 3, 0, 0, array, 0, 0, 0)
            self.driver.call("cuMemcpy3D_v2", (host + device if upload else device + host) + struct.pack("3Q", *extent))
            contents += buffer.raw
        return contents


def run(driver: Driver, module: int, index: int, images: list[Image], out: int) -> bytes:
    """What the threads stored, and then what the images hold."""
    for image in images:
        image.transfer(upload=True)
    values = [ctypes.c_uint64(value) for value in (images[0].handle, images[1].handle, out)]
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    stored = ctypes.create_string_buffer(THREADS * RESULT_BYTES)
    driver.call("cuMemsetD8_v2", out, 0, len(stored))
    function = driver.make("cuModuleGetFunction", module, f"k{index}".encode())
    driver.call("cuLaunchKernel", function, 1, 1, 1, THREADS, 1, 1, 0, None, arguments, None)
    driver.call("cuMemcpyDtoH_v2", stored, out, len(stored))
    return stored.raw + b"".join(image.transfer(upload=False) for image in images)


def compare(forms: list[Form], cubins: list[bytes]) -> int:
    driver, images, differing = Driver(), {}, 0
    modules = [driver.make("cuModuleLoadData", cubin) for cubin in cubins]
    out = driver.make("cuMemAlloc_v2", THREADS * RESULT_BYTES)
    for index, form in enumerate(forms):
        key = (form.geometry, form.kind)
        if key not in images:
            images[key] = [Image(driver, *key, seed) for seed in (1, 2)]
        try:
            for module, number in product(modules, range(2 * bool(form.reference))):
                images[key][number].bind(module, form.reference, number)
            wanted, got = (run(driver, module, index, images[key], out) for module in modules)
        except RuntimeError as error:
            sys.exit(f"k{index}: {form.text}: {error}")
        if wanted != got:
            differing += 1
            wanted_floats, got_floats = (struct.unpack_from(f"{THREADS * 8}f", one) for one in (wanted, got))
            distance = max(abs(left - right) for left, right in zip(wanted_floats, got_floats))
            print(f"k{index} differs by up to {distance:.4f}: {form.text}")
    print(f"{len(forms) - differing} of {len(forms)} forms give the same bytes")
    return int(differing > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assembler", default="warpsmith")
    parser.add_argument("--only", default="", metavar="TEXT", help="the forms that contain this")
    parser.add_argument("--ptx", action="store_true", help="print the module and stop")
    options = parser.parse_args()
    forms = [form for form in [*texture_forms(), *surface_forms(), *reference_forms()] if options.only in form.text]
    module = ".version 8.0\n.target sm_90\n.address_size 64\n"
    if any(form.reference for form in forms):
        module += ".global .texref texture0, texture1;\n.global .surfref surface0, surface1;\n"
    module += "".join(map(kernel, range(len(forms)), forms))
    if options.ptx:
        print(module, end="")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        source, cubin, cubins = Path(folder, "forms.ptx"), Path(folder, "forms.cubin"), []
        source.write_text(module)
        for assembler in ("ptxas", options.assembler):
            subprocess.run([assembler, "-arch=sm_90", source, "-o", cubin], check=True)
            cubins.append(cubin.read_bytes())
    return compare(forms, cubins)


if __name__ == "__main__":
    sys.exit(main())
