import dataclasses
import html
import json
import pickle
import subprocess
import sys

import pytest
import warpsmith
from conftest import ROOT


def test_the_cubin_is_the_commands(command, vadd, tmp_path):
    words = [command, "-arch=sm_90a", "-O1", "-", "-o", tmp_path / "cubin"]
    subprocess.run(words, input=vadd.encode(), check=True)
    assert warpsmith.assemble(vadd, "sm_90a", ["-O1"]).cubin == (tmp_path / "cubin").read_bytes()


def test_text_bytes_and_files_are_alike(vadd, tmp_path):
    path = tmp_path / "k.ptx"
    path.write_bytes(b"\xef\xbb\xbf// caf\xe9\r\n" + vadd.replace("\n", "\r\n").encode())
    forms = [vadd, vadd.encode() + b"\0", path]
    assert len({warpsmith.assemble(form).cubin for form in forms}) == 1
    with pytest.raises(ValueError, match="pathlib.Path"):
        warpsmith.assemble(str(path))
    with pytest.raises(warpsmith.AssemblyError, match="UTF-16"):
        warpsmith.assemble(vadd.encode("utf-16"))
    with pytest.raises(warpsmith.AssemblyError):
        warpsmith.assemble(vadd + "\0.entry lost() {}")


def test_the_architecture_is_the_modules_own_unless_one_is_named(vadd):
    older = vadd.replace("sm_90", "sm_80")
    assert warpsmith.assemble(older).arch == "sm_80"
    module = warpsmith.assemble(older, options=["-arch", "sm_89"])
    assert (module.arch, module.warnings) == ("sm_89", ())


def test_resources_warnings_and_the_log(vadd):
    module = warpsmith.assemble(vadd, options=["-v", "-maxrregcount=2"])
    assert f"Used {module.kernels['vadd'].registers} registers" in module.log
    assert [(it.severity, it.line) for it in module.warnings] == [("warning", None)]


def test_errors_have_lines_and_survive_pickling(vadd):
    line = 1 + vadd[: vadd.index("%tid.x")].count("\n")
    with pytest.raises(warpsmith.AssemblyError) as caught:
        warpsmith.assemble(vadd.replace("%tid.x", "%tidd.x"), name="add.ptx")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.line, error.errors[0].file) == (line, "add.ptx")
    assert str(error).startswith(f"add.ptx, line {line}: error: Unknown symbol")
    assert f"ptxas add.ptx, line {line}; error" in error.log


@pytest.mark.parametrize("option", ["--zz", "-arch=compute_90", "--version", "k.ptx", "-arch=sm_1"])
def test_bad_options_are_errors(vadd, option):
    with pytest.raises(warpsmith.AssemblyError):
        warpsmith.assemble(vadd, options=[option])


def test_other_threads_run_meanwhile(vadd, tmp_path):
    # The assembler waits for its options in a pipe, which only another thread can fill.
    script = """if True:
        import os, sys, threading, warpsmith
        os.mkfifo("options")
        threading.Thread(target=lambda: open("options", "w").write("-arch=sm_90a")).start()
        print(warpsmith.assemble(sys.argv[1], options=["-optf=options", "-arch=sm_90a"]).arch)"""
    words = [sys.executable, "-c", script, vadd]
    assert subprocess.check_output(words, cwd=tmp_path, timeout=120) == b"sm_90a\n"


def test_the_report_has_all_that_the_json_has():
    ptx = ROOT / "ptx-tests/sgemm-8x8/kernel.ptx"
    options = ["-maxrregcount=40", "-override-directive-values"]
    report = warpsmith.assemble(ptx, options=options).explain(block_size=128)
    [kernel] = report.kernels.values()
    assert dataclasses.asdict(kernel) == json.loads(report.json)["kernels"][0]
    assert kernel.spills[0].stores > 0 and kernel.occupancy.block_size == 128
    assert kernel.name in str(report)


def test_a_notebook_gets_the_page_in_a_frame(vadd):
    report = warpsmith.assemble(vadd + '// "></iframe><script>').explain()
    start, page, end = report._repr_html_().partition(html.escape(report.html))
    assert start.startswith("<iframe") and page and end == '"></iframe>'


def test_the_listing_is_the_commands(command, vadd, tmp_path):
    module, path = warpsmith.assemble(vadd), tmp_path / "k.cubin"
    path.write_bytes(module.cubin)
    listing = subprocess.check_output([command, "dis", "--control", path], text=True)
    assert warpsmith.disassemble(path, control=True) == listing
    assert "FADD" in warpsmith.disassemble(module, kernel="vadd")
    for wrong in ({"kernel": "other"}, {"arch": "sm_80"}, {"arch": "x"}):
        with pytest.raises(warpsmith.CubinError):
            warpsmith.disassemble(module, **wrong)


def test_check_finds_a_missing_wait(vadd):
    module = warpsmith.assemble(vadd)
    assert warpsmith.check(module) == []
    cubin, lines = (
        bytearray(module.cubin),
        warpsmith.disassemble(module, encoding=True).splitlines(),
    )
    line = next(it for it in lines if "FADD" in it)
    start = cubin.index(int(line.split()[-2], 16).to_bytes(8, "little"))
    waits = 0x3F << 116
    word = int.from_bytes(cubin[start : start + 16], "little") & ~waits
    cubin[start : start + 16] = word.to_bytes(16, "little")
    hazard = warpsmith.check(cubin)[0]
    assert (
        hazard.kernel == "vadd" and f"/*{hazard.address:04x}*/" in line and "wait" in hazard.message
    )
    with pytest.raises(warpsmith.CubinError):
        warpsmith.check(module.cubin[:200])
