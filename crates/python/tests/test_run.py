import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest
import warpsmith
from conftest import ROOT

STORE = """
.version 8.0
.target sm_90
.address_size 64
.entry store(.param .u64 out, .param .f32 x, .param .s32 n, .param .align 4 .b8 pair[8]) {
    .reg .b64 %out;
    .reg .b32 %r<4>;
    ld.param.u64 %out, [out];
    ld.param.b32 %r0, [x];
    ld.param.b32 %r1, [n];
    ld.param.b32 %r2, [pair];
    ld.param.b32 %r3, [pair + 4];
    st.global.v4.b32 [%out], {%r0, %r1, %r2, %r3};
}
"""


class Pair(ctypes.Structure):
    _fields_ = (("first", ctypes.c_int), ("second", ctypes.c_int))


class OldTensor:
    """One that speaks only DLPack from before 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.fixture
def add(vadd):
    module = warpsmith.assemble(vadd)
    return lambda *args: warpsmith.Emulator().run(module, "vadd", 2, (64, 1), args)


def floats(count):
    return np.arange(count, dtype=np.float32)


def test_results_land_in_the_arrays(add):
    a, out = floats(100), floats(100)
    add(a, OldTensor(2 * a), OldTensor(out), 100)
    assert (out == 3 * a).all()


def test_views_of_one_array_share_memory(add):
    a = floats(12)
    add(a[1:5], a[1:], a[8:], np.int32(4))
    assert a.tolist() == [*range(8), 2, 4, 6, 8]
    add(a, a, a, 2)
    assert a[:3].tolist() == [0, 2, 2]


def test_a_strided_view_is_passed_as_it_lies(add):
    a, out = floats(8), floats(8)
    add(a[::2], a[::-1][7:], out, 1)
    add(a[::2], a, out, 7)
    assert out.tolist() == [0, 2, 4, 6, 8, 10, 12, 7]


def test_a_fault_changes_nothing(add):
    a, out, frozen = floats(100), floats(50), floats(100)
    with pytest.raises(warpsmith.LaunchError, match="argument 3"):
        add(a, a, out, 100)
    frozen.flags.writeable = False
    with pytest.raises(warpsmith.LaunchError, match="read-only"):
        add(a, a, frozen, 100)
    assert (out == floats(50)).all() and (frozen == a).all()
    add(frozen, frozen, a, 100)
    assert (a == 2 * frozen).all()


def test_numbers_take_their_parameters_types():
    def store(*args):
        out = np.zeros(4, np.int32)
        warpsmith.Emulator().run(warpsmith.assemble(STORE), "store", 1, 1, [out, *args])
        return [out.view(np.float32)[0], *out[1:]]

    assert store(2, -3, Pair(4, 5)) == [2, -3, 4, 5]
    assert store(0.5, True, np.int64(7)) == [0.5, 1, 7, 0]
    for args, error, words in [
        ((1, 1.5, Pair()), TypeError, "argument 3 is a float"),
        ((1, 1 << 32, Pair()), OverflowError, "argument 3"),
        ((1, "1", Pair()), TypeError, "argument 3 is a str"),
        ((np.float64(1), 1, Pair()), warpsmith.LaunchError, "argument 2 has 8 bytes"),
        ((1, 1), warpsmith.LaunchError, "takes 4 arguments"),
    ]:
        with pytest.raises(error, match=words):
            store(*args)


def test_a_wrong_name_or_shape_is_named(vadd):
    cubin = warpsmith.assemble(vadd).cubin
    with pytest.raises(warpsmith.LaunchError, match="no kernel vad;"):
        warpsmith.Emulator().run(cubin, "vad", 1, 1)
    with pytest.raises(ValueError, match="no shape"):
        warpsmith.Emulator().run(cubin, "vadd", (1, 0), 1)


def test_the_gpu_outlives_a_fault(tool, tmp_path):
    source = ROOT / "tests/common/fake_driver.c"
    subprocess.run(
        [tool("cc"), "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so"], check=True
    )
    # This driver's kernel adds with a grid of 1, and faults with one of 2.
    script = """if True:
        import numpy as np, warpsmith
        start = ".version 8.0 .target sm_90 .address_size 64 .entry k"
        module = warpsmith.assemble(start + "(.param .u64 a, .param .u64 b, .param .u32 c) {}")
        gpu, a, b = warpsmith.Gpu(), np.array([5], np.uint32), np.array([0], np.uint32)
        try:
            gpu.run(module, "k", 2, 1, [a, b, 1])
        except warpsmith.LaunchError as error:
            print(error)
        gpu.run(module, "k", 1, 1, [a, b, 2])
        print(b)"""
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.endswith("ILLEGAL_ADDRESS\n[7]\n")
