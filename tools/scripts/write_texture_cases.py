#!/usr/bin/env python3
"""Writes the launches of ptx-tests/ that use textures and surfaces, with their expected results.

The results follow from the PTX manual and from the programming guide's "Texture Fetching" alone.
Coordinates lie on quarters of a texel, where the hardware's weights are exact.
"""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

CASES = Path(__file__).resolve().parents[2] / "ptx-tests"
HEADER = "// Written by tools/scripts/write_texture_cases.py.\n.version 9.0\n.target sm_90\n.address_size 64\n"
CODES = {"u8": "B", "s8": "b", "u16": "H", "s16": "h", "u32": "I", "s32": "i", "f16": "e", "f32": "f"}
THREADS = 16
# A filter rounds each product and sum of values below 1, in an order of its own.
FILTERED = ", atol = 1e-6"
UNSHIFTED = (0, 0, 0)

# The channels of a texel are integers or floats, as its image's type says.
Texel = list[Any]


def pack(kind: str, values: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(values)}{CODES[kind]}", *values)


def split_mix(seed: int, step: int) -> int:
    bits = (seed + step * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


@dataclass
class Buffer:
    name: str
    kind: str
    data: bytearray
    keys: str

    @staticmethod
    def random(name: str, kind: str, count: int, low: float, high: float, seed: int) -> "Buffer":
        bits = [split_mix(seed, step + 1) for step in range(count)]
        if kind.startswith("f"):
            values = [low + (high - low) * (z >> 40) / 2**24 for z in bits]
        else:
            values = [low + z % (high - low + 1) for z in bits]
        keys = f", random = {{ min = {low}, max = {high}, seed = {seed} }}"
        return Buffer(name, kind, bytearray(pack(kind, values)), keys)

    @staticmethod
    def iota(name: str, kind: str, count: int, step: float) -> "Buffer":
        return Buffer(name, kind, bytearray(pack(kind, [i * step for i in range(count)])), f", iota = {step}")

    @staticmethod
    def zeros(name: str, kind: str, count: int = 0, keys: str = "") -> "Buffer":
        return Buffer(name, kind, bytearray(pack(kind, [0] * count)), keys)

    def values(self) -> list[Any]:
        return [one for (one,) in struct.iter_unpack("<" + CODES[self.kind], self.data)]


@dataclass
class Image:
    """A texture or a surface. Places are indices from x on, with a layer or a face last."""

    buffer: Buffer
    kind: str
    channels: int
    dims: list[int]
    offset: int = 0
    layout: str = "array"
    pitch: int = 0
    filter: bool = False
    address: tuple[str, ...] = ("clamp",) * 3
    normalized_coordinates: bool = False
    normalized_values: bool = False
    border: tuple[float, ...] = (0.0,) * 4

    def argument(self, role: str = "texture") -> str:
        keys = [f'ptr = "{self.buffer.name}"', *[f"offset = {self.offset}"] * bool(self.offset),
                f'type = "{self.kind}"', f"channels = {self.channels}", f"dims = {self.dims}"]
        keys += [f"layout = {{ pitch = {self.pitch} }}"] * bool(self.pitch)
        keys += [f'layout = "{self.layout}"'] * (self.layout != "array")
        keys += [f"{key} = true" for key in ("filter", "normalized_coordinates", "normalized_values") if getattr(self, key)]
        keys += [f"address = {list(self.address)}".replace("'", '"')] * (self.address != Image.address)
        keys += [f"border = {list(self.border)}"] * any(self.border)
        return f"{{ {role} = {{ {', '.join(keys)} }} }}"

    def extents(self) -> list[int]:
        return self.dims[:-1] if self.layout in ("layered", "cube") else self.dims

    def size(self) -> int:
        return self.channels * struct.calcsize(CODES[self.kind])

    def at(self, place: list[int]) -> int:
        x, y, z = [*place, 0, 0][:3]
        row = y + z * [*self.dims, 1][1]
        return self.offset + row * (self.pitch or self.dims[0] * self.size()) + x * self.size()

    def read(self, place: list[int]) -> Texel:
        values = struct.unpack_from(f"<{self.channels}{CODES[self.kind]}", self.buffer.data, self.at(place))
        top = {"u8": 255, "s8": 127, "u16": 65535, "s16": 32767}[self.kind] if self.normalized_values else 0
        return [max(one / top, -1.0) if top else one for one in values]

    def write(self, place: list[int], values: Texel) -> None:
        self.buffer.data[self.at(place):self.at(place) + self.size()] = pack(self.kind, values)

    def texel(self, indices: list[int], layer: Sequence[int]) -> Texel:
        place = []
        for index, extent, mode in zip(indices, self.extents(), self.address):
            if mode == "border" and not 0 <= index < extent:
                return list(self.border)
            lap, within = divmod(index, extent)
            mirrored = extent - 1 - within if lap % 2 else within
            place.append({"wrap": within, "mirror": mirrored}.get(mode, min(max(index, 0), extent - 1)))
        return self.read([*place, *layer])

    def scaled(self, point: list[float], shifts: Sequence[int]) -> list[float]:
        return [at * (extent if self.normalized_coordinates else 1) + shift
                for at, extent, shift in zip(point, self.extents(), shifts)]

    def sample(self, point: list[float], layer: Sequence[int] = (), shifts: Sequence[int] = UNSHIFTED) -> Texel:
        point = self.scaled(point, shifts)
        if not self.filter:
            return self.texel([math.floor(at) for at in point], layer)
        sides = []
        for at in point:
            first, steps = divmod(round((at - 0.5) * 256), 256)
            sides.append([(first, 1 - steps / 256), (first + 1, steps / 256)])
        corners = [(math.prod(weight for _, weight in corner), self.texel([index for index, _ in corner], layer))
                   for corner in product(*sides)]
        return [sum(weight * texel[channel] for weight, texel in corners) for channel in range(self.channels)]

    def gather(self, point: list[float], channel: int, layer: Sequence[int] = (), shifts: Sequence[int] = UNSHIFTED) -> Texel:
        i, j = (math.floor(at - 0.5) for at in self.scaled(point, shifts))
        return [self.texel(place, layer)[channel] for place in ([i, j + 1], [i + 1, j + 1], [i + 1, j], [i, j])]

    def cube(self, x: float, y: float, z: float) -> Texel:
        faces = [(x, -z, -y), (-x, z, -y), (y, x, z), (-y, x, -z), (z, x, -y), (-z, -x, -y)]
        major, s, t = max(faces)
        return self.sample([(s / major + 1) / 2, (t / major + 1) / 2], [faces.index((major, s, t))])


@dataclass
class Launch:
    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[str] = field(default_factory=list)

    def add(self, kernel: str, arguments: list[str], threads: int, grid: Sequence[int] = (1, 1, 1), note: str = "") -> None:
        listed = "".join(f"  {argument},\n" for argument in arguments)
        self.steps.append(f'kernel = "{kernel}"{note}\ngrid = {list(grid)}\nblock = [{threads}, 1, 1]\nargs = [\n{listed}]\n')

    def write(self, case: str, name: str) -> None:
        (CASES / case).mkdir(exist_ok=True)
        text = '# Written by tools/scripts/write_texture_cases.py.\nmodule = "kernel.ptx"\noptions = ["-arch=sm_90"]\n'
        text += "\n[[then]]\n".join(self.steps) + "\n[buffers]\n"
        for buffer in self.inputs + self.outputs:
            keys = buffer.keys + ", output = true" * (buffer in self.outputs)
            text += f'{buffer.name} = {{ type = "{buffer.kind}", count = {len(buffer.values())}{keys} }}\n'
        (CASES / case / f"{name}.toml").write_text(text)
        for buffer in self.outputs:
            (CASES / case / f"{name}.{buffer.name}.bin").write_bytes(buffer.data)


def pointer(buffer: Buffer, offset: int = 0) -> str:
    return f'{{ ptr = "{buffer.name}", offset = {offset} }}' if offset else f'{{ ptr = "{buffer.name}" }}'


def vector(items: list[str]) -> str:
    return "{" + ", ".join(items + items[-1:] * (len(items) == 3)) + "}"


def write_textures() -> None:
    """The kernels of ptx-tests/textures. `gather` wants handles in memory, which no launch can put there."""
    texels, out = Buffer.random("texels", "f32", 8 * 8 * 4, 0.0, 1.0, 1), Buffer.zeros("out", "f32", keys=FILTERED)
    image = Image(texels, "f32", 4, [8, 8], filter=True, normalized_coordinates=True, address=("wrap", "mirror", "clamp"))
    for y, x in product(range(8), repeat=2):
        point = [(0.75 * x - 0.5 * y) / 8, (0.5 * x + 0.75 * y) / 8]
        plain, greens = image.sample(point), image.gather(point, 1)
        out.data += pack("f32", [2 * plain[0], greens[0] + greens[3], plain[2], plain[3]])
    launch = Launch([texels], [out])
    launch.add("resample", [image.argument(), pointer(out), "{ s32 = 8 }", "{ s32 = 8 }", "{ f32 = 0.75 }", "{ f32 = 0.5 }"], 32, [1, 8, 1])
    launch.write("textures", "check")

    densities, colors = Buffer.iota("densities", "f32", 16 * 2 * 4, 0.125), Buffer.iota("colors", "f32", 32, 0.03125)
    faces, out = Buffer.iota("faces", "f32", 8 * 8 * 6, 1.0), Buffer.zeros("out", "f32")
    volume, transfer = Image(densities, "f32", 1, [16, 2, 4], normalized_coordinates=True), Image(colors, "f32", 2, [16])
    sky = Image(faces, "f32", 1, [8, 8, 6], layout="cube", normalized_coordinates=True)
    for v, u in product([0, 1 / 256], [thread / 256 for thread in range(96)]):
        light, clear = 0.0, 1.0
        for step in range(2):
            glow, opacity = transfer.sample(volume.sample([u, v, step / 2]))
            light, clear = light + clear * glow, clear * (1 - opacity)
        out.data += pack("f32", [light + clear * sky.cube(u, v, 1.0)[0]])
    launch = Launch([densities, colors, faces], [out])
    launch.add("march", [volume.argument(), transfer.argument(), sky.argument(), pointer(out), "{ s32 = 2 }"], 96, [2, 1, 1])
    launch.write("textures", "march")


def write_surfaces() -> None:
    """The kernels of ptx-tests/surfaces."""
    pixels, heights = Buffer.random("pixels", "u8", 6 * 5 * 4, 0, 255, 1), Buffer.iota("heights", "f32", 5 * 3 * 2, 0.5)
    line = Buffer.random("line", "u16", 5, 1, 65535, 2)
    flipped, slopes, layers = Buffer.zeros("flipped", "u8", 120), Buffer.zeros("slopes", "f32", 4 * 3 * 2 * 4), Buffer.iota("layers", "u16", 8 * 2 * 3, 1)
    launch = Launch([pixels, heights, line], [flipped, slopes, layers])

    source, target = Image(pixels, "u8", 4, [6, 5]), Image(flipped, "u8", 4, [6, 5])
    for x, y in product(range(6), range(5)):
        red, green, blue, alpha = source.read([x, 4 - y])
        target.write([x, y], [blue, green, red, alpha])
    launch.add("flip", [source.argument("surface"), target.argument("surface"), "{ s32 = 6 }", "{ s32 = 5 }"], 32, [1, 5, 1])

    source, target = Image(heights, "f32", 1, [5, 3, 2]), Image(slopes, "f32", 4, [4, 3, 2])
    for x, y, z in product(range(4), range(3), range(2)):
        *near, here = (source.texel(place, [])[0] for place in ([x + 1, y, z], [x, y + 1, z], [x, y, z + 1], [x, y, z]))
        target.write([x, y, z], [one - here for one in near] + [here])
    launch.add("gradient", [source.argument("surface"), target.argument("surface")], 7, [3, 2, 1])

    source, target = Image(line, "u16", 1, [5]), Image(layers, "u16", 1, [8, 2, 3], layout="layered")
    for place in product(range(7), range(2), range(2)):
        target.write(list(place), source.read([place[0]]) if place[0] < 5 else [0])
    launch.add("spread", [source.argument("surface"), target.argument("surface")], 7, [2, 2, 1])
    launch.write("surfaces", "check")


GEOMETRIES = {"1d": [8], "2d": [8, 4], "3d": [8, 4, 4], "a1d": [8, 3], "a2d": [8, 4, 3], "cube": [4, 4, 6]}


def layout_of(geometry: str) -> str:
    return "cube" if geometry == "cube" else "layered" if geometry.startswith("a") else "array"


def axes_of(geometry: str) -> int:
    return len(GEOMETRIES[geometry]) - geometry.startswith("a")


# Gives the result of a form from an image, a thread's four random numbers, and its coordinates.
TextureModel = Callable[[Image, list[int], list[float]], Sequence[float]]
# Changes the texel at a place, given a thread's four words, and gives what the thread loads.
SurfaceModel = Callable[[Image, list[int], list[int]], Sequence[int] | None]


class TextureForms:
    """Each kernel runs one form twice: on one texture, and then on another in the odd lanes."""

    def __init__(self) -> None:
        self.kernels: dict[str, str] = {}
        self.floats = Buffer.random("floats", "f32", 2048, 0.0, 1.0, 3)
        self.bits = Buffer.random("bits", "u32", 512, 0, 2**32 - 1, 4)
        self.halves = Buffer.iota("halves", "f16", 512, 0.25)
        self.points = Buffer.random("points", "s32", 4 * THREADS, -24, 39, 5)

    def start(self, kind: str, keys: str = "") -> None:
        self.launch = Launch([self.points], [Buffer.zeros("out", kind, keys=keys)])

    def image(self, geometry: str, **keys: Any) -> Image:
        # The GPU's back end has one array for each start and size, whatever its layout.
        start = 32 * list(GEOMETRIES).index(geometry)
        return replace(Image(self.floats, "f32", 4, GEOMETRIES[geometry], start, layout_of(geometry)), **keys)

    def add(self, name: str, form: str, image: Image, model: TextureModel, scale: float = 0.25, bias: float = 0.0) -> None:
        setup = "".join(f"cvt.rn.f32.s32 %f{axis}, %w{axis}; fma.rn.f32 %f{axis}, %f{axis}, %scale, %bias;\n"
                        f"and.b32 %i{axis}, %w{axis}, 2; or.b32 %i{axis}, %i{axis}, 1; "
                        f"bfe.s32 %shift{axis}, %w3, {axis}, 3; bfe.s32 %back{axis}, %w3, {axis}, 1;\n" for axis in range(3))
        run = f"{form};\nst.global.v4.b32 [%out+OFFSET], {{%o0, %o1, %o2, %o3}};\n"
        self.kernels[name] = f"""
.visible .entry {name}(.param .u64 first, .param .u64 second, .param .u64 points, .param .u64 out, .param .f32 scale, .param .f32 bias) {{
.reg .b32 %t, %layer, %w<4>, %i<3>, %shift<3>, %back<3>, %o<4>, %unused<2>; .reg .f32 %scale, %bias, %f<3>;
.reg .b64 %handle, %points, %out; .reg .pred %odd;
mov.u32 %t, %tid.x; ld.param.f32 %scale, [scale]; ld.param.f32 %bias, [bias]; ld.param.u64 %handle, [first];
ld.param.u64 %points, [points]; mad.wide.u32 %points, %t, 16, %points; ld.global.v4.b32 {{%w0, %w1, %w2, %w3}}, [%points];
ld.param.u64 %out, [out]; mad.wide.u32 %out, %t, 32, %out; and.b32 %t, %t, 1; setp.ne.u32 %odd, %t, 0;
{setup}bfe.u32 %layer, %w3, 3, 2; mov.b32 %o0, 0; mov.b32 %o1, 0; mov.b32 %o2, 0; mov.b32 %o3, 0;
{run.replace("OFFSET", "0")}@%odd ld.param.u64 %handle, [second];
{run.replace("OFFSET", "16")}}}
"""
        images, out = [image, replace(image, offset=image.offset + 1024 // (1 + (image.buffer is self.halves)))], self.launch.outputs[0]
        arguments = [*(one.argument() for one in images), pointer(self.points), pointer(out, len(out.data))]
        self.launch.add(name, [*arguments, f"{{ f32 = {scale} }}", f"{{ f32 = {bias} }}"], THREADS,
                        note=f" # from element {len(out.values())}")
        self.launch.inputs += [image.buffer] * (image.buffer not in self.launch.inputs)
        for thread, turn in product(range(THREADS), range(2)):
            words = self.points.values()[4 * thread:][:4]
            result = model(images[turn & thread], words, [word * scale + bias for word in words[:3]])
            out.data += pack(out.kind, [*result, 0, 0, 0][:4])

    @staticmethod
    def operands(prefix: str, geometry: str, layered: bool = True) -> str:
        return vector(["%layer"] * (layered and geometry.startswith("a")) + [f"{prefix}{axis}" for axis in range(axes_of(geometry))])

    @staticmethod
    def layer(image: Image, words: list[int]) -> list[int]:
        return [min(words[3] >> 3 & 3, image.dims[-1] - 1)] * (image.layout == "layered")

    @staticmethod
    def shifts(words: list[int], bits: int) -> list[int]:
        return [(words[3] >> axis) % 2**bits - (words[3] >> axis + bits - 1 & 1) * 2**bits for axis in range(3)]

    def gathered(self, channel: int, shifted: bool, image: Image, words: list[int], point: list[float]) -> Texel:
        return image.gather(point, channel, self.layer(image, words), self.shifts(words, 3) if shifted else UNSHIFTED)

    def fetched(self, geometry: str, shifted: bool, image: Image, words: list[int], _: list[float]) -> Texel:
        shifts = self.shifts(words, 1) if shifted else UNSHIFTED
        return image.read([(word & 2 | 1) + shift for word, shift in zip(words, shifts)][:axes_of(geometry)]
                          + [words[3] >> 3 & 1] * (geometry == "a2d"))

    def sample(self, geometry: str, mode: str = "", shifted: bool = False, result: str = "f32", **keys: Any) -> None:
        image, slopes = self.image(geometry, **keys), vector(["%bias"] * axes_of(geometry))
        extra = {"": "", ".level": ", %scale", ".grad": f", {slopes}, {slopes}"}[mode]
        extra += f", {self.operands('%shift', geometry, False)}" * shifted
        results = vector([f"%o{index}" if index < image.channels else f"%unused{index % 2}" for index in range(4)])
        form = f"tex{mode}.{geometry}.v4.{result}.f32 {results}, [%handle, {self.operands('%f', geometry)}]{extra}"
        name = f"tex{mode.replace('.', '_')}_{geometry}_{image.channels}x{result}" + "_offsets" * shifted
        scale = 1 / 16 if image.normalized_coordinates else 0.25
        self.add(name, form, image, lambda image, words, point: image.sample(
            point, self.layer(image, words), self.shifts(words, 3) if shifted else [0] * 3), scale, 0.0 if image.filter else scale / 8)

    def write(self) -> None:
        four, flat = "{%o0, %o1, %o2, %o3}", list(GEOMETRIES)[:5]
        repeating: dict[str, Any] = {"normalized_coordinates": True, "address": ("wrap", "mirror", "wrap")}
        filters: dict[str, dict[str, Any]] = {"nearest": {}, "filtered": {"filter": True}}
        for name, keys in filters.items():
            self.start("f32", FILTERED * bool(keys))
            for geometry in flat:
                self.sample(geometry, **keys)
                self.sample(geometry, ".level", True, **keys, **repeating)
            self.sample("2d", ".grad", **keys, address=("border", "clamp", "clamp"), border=(0.25, 0.5, 0.75, 1.0))
            self.sample("a2d", ".grad", True, **keys, normalized_coordinates=True, address=("mirror", "wrap", "clamp"))
            self.sample("2d", **keys, offset=0, pitch=160)
            self.launch.write("texture-forms", name)

        # Each point is a quarter of a step of 1/256 past one that the hardware can tell apart.
        self.start("f32", FILTERED)
        self.add("tex_1d_4xf32", f"tex.1d.v4.f32.f32 {four}, [%handle, {{%f0}}]", self.image("1d", filter=True),
                 lambda image, _, point: image.sample(point), 13 / 256, 3 + 1 / 1024)
        self.launch.write("texture-forms", "fractions")

        self.start("f32")
        self.add("tex_cube", f"tex.cube.v4.f32.f32 {four}, [%handle, {{%f0, %f1, %f2, %f2}}]",
                 self.image("cube", normalized_coordinates=True), lambda image, _, point: image.cube(*point), 1.0, -11.3125)
        self.launch.write("texture-forms", "cube")

        self.start("f32")
        for channel, (geometry, shifted) in enumerate(product(["2d", "a2d"], [False, True])):
            form = f"tld4.{'rgba'[channel]}.{geometry}.v4.f32.f32 {four}, [%handle, {self.operands('%f', geometry)}]"
            self.add(f"tld4_{'rgba'[channel]}", form + ", {%shift0, %shift1}" * shifted, self.image(geometry, **repeating),
                     partial(self.gathered, channel, shifted), 1 / 16, 1 / 128)
        self.launch.write("texture-forms", "gather")

        self.start("f32")
        for geometry, shifted in zip(["2d", "3d", "a2d", "2d"], [False, False, False, True]):
            form = f"and.b32 %layer, %layer, 1; tex.{geometry}.v4.f32.s32 {four}, [%handle, {self.operands('%i', geometry)}]"
            self.add(f"fetch_{geometry}" + "_offsets" * shifted, form + ", {%back0, %back1}" * shifted, self.image(geometry),
                     partial(self.fetched, geometry, shifted))
        self.add("fetch_linear", f"tex.1d.v4.f32.s32 {four}, [%handle, {{%w0}}]", self.image("1d", dims=[24], layout="linear"),
                 lambda image, words, _: image.read(words[:1]) if 0 <= words[0] < 24 else [0.0] * 4)
        self.add("fetch_two_components", "tex.2d.v4.f32.s32 {%unused0, %o0, %unused1, %o1}, [%handle, {%i0, %i1}]", self.image("2d"),
                 lambda image, words, _: image.read([word & 2 | 1 for word in words[:2]])[1::2])
        self.launch.write("texture-forms", "fetch")

        self.start("s32")
        for number, (kind, channels) in enumerate([("u8", 4), ("s8", 2), ("u16", 1), ("s16", 4), ("s32", 2)]):
            self.sample("2d", result="s32", buffer=self.bits, kind=kind, channels=channels, offset=16 * number)
        self.add("query", "txq.width.b32 %o0, [%handle]; txq.height.b32 %o1, [%handle]; txq.depth.b32 %o2, [%handle]",
                 self.image("3d", dims=[7, 5, 3]), lambda image, *_: image.dims)
        self.add("tex_halves", "tex.2d.v2.f16x2.f32 {%o0, %o1}, [%handle, {%f0, %f1}]", self.image("2d", buffer=self.halves, kind="f16"),
                 lambda image, _, point: struct.unpack("<2i", pack("f16", image.sample(point))), 0.25, 0.125)
        self.launch.write("texture-forms", "integers")

        # The manual does not say how the quotients of normalized values are rounded.
        self.start("f32", ", rtol = 2e-7")
        for number, (kind, channels) in enumerate([("u8", 4), ("s8", 4), ("u16", 2), ("s16", 1)]):
            self.sample("2d", buffer=self.bits, kind=kind, channels=channels, offset=16 * number, normalized_values=True)
        self.sample("2d", buffer=self.halves, kind="f16")
        self.launch.write("texture-forms", "normalized")
        (CASES / "texture-forms/kernel.ptx").write_text(HEADER + "".join(self.kernels.values()))


class SurfaceForms:
    """Each kernel runs one form, with a texel for each thread. Half of the forms use two surfaces."""

    def __init__(self) -> None:
        self.kernels = ""

    def start(self) -> None:
        self.texels, self.out, self.used = Buffer.random("texels", "u32", 2048, 0, 2**32 - 1, 6), Buffer.zeros("out", "u32"), 0
        self.launch = Launch([], [self.texels, self.out])

    def finish(self, name: str) -> None:
        del self.texels.data[self.used:]
        self.launch.write("surface-forms", name)

    def add(self, form: str, geometry: str, edge: str, kind: str, channels: int, model: SurfaceModel, counts_bytes: bool = True) -> None:
        rank, is_layered, images = len(GEOMETRIES[geometry]), geometry.startswith("a"), []
        for _ in range(1 + len(self.launch.steps) % 2):
            images.append(Image(self.texels, kind, channels, [6, 3, 3][:rank], self.used, layout_of(geometry)))
            self.used += -(-math.prod(images[0].dims) * images[0].size() // 16) * 16
        # The first coordinate of each axis, and its step. Layers are never out of range.
        lines = ([(1, 1), (0, 2), (1, 1)] if edge == "trap" else [(-2, 3), (-1, 2), (1, 2)])[:rank - is_layered] + [(0, 2)] * is_layered
        unit, fields = images[0].size() if counts_bytes else 1, [(0, 2), (2, 1), (3, 1)]
        setup = "".join(f"bfe.u32 %i{axis}, %t, {low}, {bits}; mad.lo.s32 %i{axis}, %i{axis}, {step * scale}, {first * scale};\n"
                        for axis, ((first, step), (low, bits), scale) in enumerate(zip(lines, fields, [unit, 1, 1])))
        setup += "".join(f"mad.lo.u32 %v{word}, %t, 0x9e3779b1, {word + 1}; mov.b32 %o{word}, 0;\n" for word in range(4))
        names = [f"%i{axis}" for axis in range(rank)]
        text = form.replace("PLACE", f"[%handle, {vector(names[-1:] + names[:-1] if is_layered else names)}]")
        name = "_".join(form.split()[0].split("."))
        self.kernels += f"""
.visible .entry {name}(.param .u64 first, .param .u64 second, .param .u64 out) {{
.reg .b32 %t, %i<3>, %v<4>, %o<4>; .reg .b64 %handle, %out; .reg .pred %odd;
mov.u32 %t, %tid.x; ld.param.u64 %out, [out]; mad.wide.u32 %out, %t, 16, %out; ld.param.u64 %handle, [first];
{"and.b32 %o0, %t, 1; setp.ne.u32 %odd, %o0, 0; @%odd ld.param.u64 %handle, [second];" * (len(images) - 1)}
{setup}{text};
st.global.v4.b32 [%out], {{%o0, %o1, %o2, %o3}};
}}
""".replace("\n\n", "\n")
        arguments = [images[0].argument("surface"), images[-1].argument("surface"), pointer(self.out, len(self.out.data))]
        self.launch.add(name, arguments, 2 << rank, note=f" # from element {len(self.out.values())}")
        for thread in range(2 << rank):
            image = images[-(thread % 2)]
            loaded: Sequence[int] = []
            wanted = [first + step * (thread >> low & 2**bits - 1) for (first, step), (low, bits) in zip(lines, fields)]
            place = [min(max(at, 0), extent - 1) for at, extent in zip(wanted, image.dims)]
            if edge != "zero" or place == wanted:
                loaded = model(image, place, [(thread * 0x9E3779B1 + word + 1) % 2**32 for word in range(4)]) or []
            self.out.data += pack("u32", [*loaded, 0, 0, 0, 0][:4])

    def write(self) -> None:
        def exchange(image: Image, place: list[int], words: list[int]) -> Texel:
            old = image.read(place)
            image.write(place, [word % 256 ** (image.size() // image.channels) for word in words[:image.channels]])
            return old

        def store(image: Image, place: list[int], words: list[int]) -> None:
            exchange(image, place, words)

        def reduce(combine: Callable[[int, int], int], image: Image, place: list[int], words: list[int]) -> None:
            (operand,) = struct.unpack("<" + CODES[image.kind], pack("u32", words[:1]))
            image.write(place, [combine(image.read(place)[0], operand)])

        def run(prefix: str, count: int) -> str:
            return vector([f"{prefix}{word}" for word in range(count)])

        self.start()
        sizes = [("b8", "u8", 1), ("b16", "u16", 1), ("b32", "u32", 1), ("v2.b32", "u32", 2), ("v4.b32", "u32", 4)]
        for number, (geometry, edge) in enumerate(product(list(GEOMETRIES)[:5], ["trap", "clamp", "zero"])):
            types, kind, channels = sizes[number % 5]
            suffix = f"b.{geometry}.{types}.{edge}"
            self.add(f"suld.{suffix} {run('%o', channels)}, PLACE; sust.{suffix} PLACE, {run('%v', channels)}",
                     geometry, edge, kind, channels, exchange)
        self.add("suq.width.b32 %o0, [%handle]; suq.height.b32 %o1, [%handle]; suq.depth.b32 %o2, [%handle]",
                 "3d", "trap", "u32", 1, lambda image, *_: image.dims)
        self.finish("raw")

        self.start()
        for geometry, (types, kind, channels) in zip(GEOMETRIES, sizes[2:]):
            self.add(f"sust.p.{geometry}.{types}.zero PLACE, {run('%v', channels)}", geometry, "zero", kind, channels, store, False)
        self.finish("pixels")

        self.start()
        operations: dict[str, Callable[[int, int], int]] = {
            "add": lambda a, b: (a + b) % 2**32, "min": min, "max": max, "and": int.__and__, "or": int.__or__}
        for number, (form, kind) in enumerate([("b.add.u32", "u32"), ("b.min.s32", "s32"), ("b.max.u32", "u32"), ("b.and.b32", "u32"),
                                               ("b.or.b32", "u32"), ("p.add.b32", "u32"), ("p.min.b32", "u32"), ("p.max.b32", "s32")]):
            (style, operation, types), geometry, edge = form.split("."), list(GEOMETRIES)[number % 3], ["clamp", "zero", "trap"][number // 3]
            self.add(f"sured.{style}.{operation}.{geometry}.{types}.{edge} PLACE, %v0", geometry, edge, kind, 1,
                     partial(reduce, operations[operation]), style == "b")
        self.finish("reductions")
        (CASES / "surface-forms/kernel.ptx").write_text(HEADER + self.kernels)


if __name__ == "__main__":
    write_textures()
    write_surfaces()
    TextureForms().write()
    SurfaceForms().write()
