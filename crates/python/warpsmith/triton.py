"""Makes Triton, and with it torch.compile, assemble within the process."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from . import _native
from ._errors import AssemblyError
from ._module import assemble

_COMPILER = "triton.backends.nvidia.compiler"
#: What torch.compile adds to the keys of all its caches.
_TAG_VARIABLE = "TORCH_COMPILE_CACHE_KEY_TAG"


@functools.cache
def install() -> None:
    """Replaces Triton's ptxas from now on. Call it before anything is compiled.

    The caches of Triton and torch.compile get keys of their own for this build of warpsmith.
    """
    compiler = import_module(_COMPILER)
    if not hasattr(compiler, "knobs"):
        raise ImportError("this needs Triton 3.4 or later; `warpsmith exec` serves older ones")
    build = "warpsmith-" + hashlib.sha256(Path(_native.__file__).read_bytes()).hexdigest()[:16]
    usual_hash = compiler.CUDABackend.hash

    def own_hash(backend: object) -> str:
        _reach_workers()
        return f"{usual_hash(backend)}-{build}"

    compiler.CUDABackend.hash = own_hash
    compiler.CUDABackend.make_cubin = _make_cubin
    _tag_torch_caches(build)


def _make_cubin(backend: Any, ptx: str, metadata: object, settings: Any, capability: int) -> bytes:
    compiler = import_module(_COMPILER)
    knobs = compiler.knobs
    # The driver is known to take the cubins of the release that Triton came with.
    ptxas = compiler.get_ptxas
    release = (ptxas(capability) if ptxas.__code__.co_argcount else ptxas()).version
    options = ["-v", f"--cuda-release={release}", *(settings.ptx_options or "").split()]
    if knobs.nvidia.disable_ptxas_opt:
        options.append("-O0")
    if not knobs.compilation.disable_line_info:
        options.append("-g" if knobs.nvidia.disable_ptxas_opt else "-lineinfo")
    if not settings.enable_fp_fusion:
        options.append("--fmad=false")
    try:
        module = assemble(ptx, compiler.sm_arch_from_capability(capability), options)
    except AssemblyError as error:
        # Autotuners know this one, and pass over the candidate.
        raise compiler.PTXASError(error.log) from error
    if getattr(knobs.nvidia, "dump_ptxas_log", False):
        print(module.log)
    return module.cubin


def _tag_torch_caches(build: str) -> None:
    """torch.compile keeps whole graphs, with their cubins, under keys that name no assembler."""
    config: Any = sys.modules.get("torch.compiler.config")
    tag = config.cache_key_tag if config else os.environ.get(_TAG_VARIABLE, "")
    if config:
        config.cache_key_tag = tag if tag.endswith(build) else tag + build
    elif not tag.endswith(build):
        os.environ[_TAG_VARIABLE] = tag + build
    if helpers := sys.modules.get("torch.utils._triton"):
        helpers.triton_hash_with_backend.cache_clear()


def _reach_workers() -> None:
    """torch.compile asks for the back end's hash, and then sends kernels to other processes.

    Doing this no sooner spares Triton's other users the seconds that importing its compiler takes.
    """
    if "torch._inductor.codegen.triton" in sys.modules:
        pool: Any = import_module("torch._inductor.async_compile")
        pool._worker_compile_triton = _compile_in_worker


def _compile_in_worker(*arguments: object) -> object:
    install()
    return import_module("torch._inductor.runtime.compile_tasks")._worker_compile_triton(*arguments)
