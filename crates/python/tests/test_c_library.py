"""The C library, as the wheel installs it."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
import warpsmith
from conftest import ROOT

LIBRARIES = Path(sysconfig.get_path("data"), "lib")


def output(*words, **environment):
    return subprocess.check_output(list(map(str, words)), env=os.environ | environment)


@pytest.fixture(scope="module")
def build(tool, tmp_path_factory):
    def build(header, *flags):
        program = tmp_path_factory.mktemp("client") / "client"
        source = ROOT / "crates/capi/tests/client.c"
        output(
            tool("cc"), "-Wall", "-Werror", f"-DHEADER=<{header}>", source, "-o", program, *flags
        )
        return program

    return build


def flags(tool, *options):
    words = [tool("pkg-config"), "--cflags", "--libs", *options, "warpsmith"]
    return output(*words, PKG_CONFIG_PATH=str(LIBRARIES / "pkgconfig")).decode().split()


@pytest.fixture(scope="module")
def client(build, tool):
    return build("warpsmith.h", *flags(tool), f"-Wl,-rpath,{LIBRARIES}")


def test_the_shared_library_keeps_the_contract(client):
    output(client, "contract")


def test_so_does_the_static_one(build, tool):
    static = [
        it.replace("-lwarpsmith_ptx", "-l:libwarpsmith_ptx.a") for it in flags(tool, "--static")
    ]
    output(build("warpsmith.h", *static), "contract")


def test_a_program_for_nvidias_header_links_with_either_library(build, tool):
    toolkit = tool("ptxas").parents[1]
    for library in (toolkit / "lib/libnvptxcompiler_static.a", LIBRARIES / "libwarpsmith_ptx.a"):
        others = ["-lm", "-lpthread", "-ldl", "-lstdc++"]
        output(build("nvPTXCompiler.h", f"-I{toolkit}/include", library, *others), "contract")


def test_it_gives_the_commands_cubin(client, command, tmp_path):
    words = [ROOT / "ptx-tests/vadd/kernel.ptx", "-arch=sm_90a", "-O1", "-lineinfo"]
    output(command, *words, "-o", tmp_path / "cubin")
    assert output(client, "cubin", *words) == (tmp_path / "cubin").read_bytes()


def test_threads_and_forks_get_the_same_cubin_and_no_thread_stays(client, tmp_path):
    # Large enough to be compiled in parallel, and with a built-in routine.
    body = "ld.global.f32 %x, [%p]; div.rn.f32 %x, %x, 3.0;" + "add.f32 %x, %x, 1.0;" * 800
    start = "(.param .u64 p) { .reg .b64 %p; .reg .f32 %x; ld.param.u64 %p, [p];"
    kernels = (f".entry k{it}{start} {body} st.global.f32 [%p], %x; }}" for it in range(4))
    (tmp_path / "k.ptx").write_text(
        ".version 8.0 .target sm_90 .address_size 64" + " ".join(["", *kernels])
    )
    output(client, "threads", tmp_path / "k.ptx")


def test_compilations_leak_nothing(client):
    words = [client, "growth", ROOT / "ptx-tests/vadd/kernel.ptx", 400]
    # Blocks in a thread's cache would count as being in use.
    assert int(output(*words, GLIBC_TUNABLES="glibc.malloc.tcache_count=0")) == 0


def test_the_versions_agree(tool):
    words = [tool("pkg-config"), "--modversion", LIBRARIES / "pkgconfig/warpsmith.pc"]
    assert output(*words).decode().strip() == warpsmith.__version__
