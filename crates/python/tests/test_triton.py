import numpy as np
import pytest
import warpsmith

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def double(values):
    places = values + tl.arange(0, 128)
    tl.store(places, 2 * tl.load(places))


def build(**options):
    source = triton.compiler.ASTSource(double, {"values": "*fp32"})
    return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32), options)


def test_triton_assembles_in_process_under_keys_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    theirs = build()
    warpsmith.triton.install()
    monkeypatch.setattr("subprocess.run", None)
    ours = build()
    assert ours.hash != theirs.hash and ours.asm["cubin"] != theirs.asm["cubin"]

    values = np.arange(128, dtype=np.float32)
    warpsmith.Emulator().run(ours.asm["cubin"], "double", 1, 128, [values, None, None])
    assert (values == 2 * np.arange(128)).all()
    with pytest.raises(triton.runtime.errors.PTXASError, match="Unknown option"):
        build(ptx_options="--zz")
