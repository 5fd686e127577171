"""Assembling PTX."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from . import _native
from ._errors import AssemblyError, Diagnostic
from .report import Report

_MAX_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class Kernel:
    """What a kernel takes from the GPU, as in `ptxas -v`. Its callees' spills count too."""

    name: str
    registers: int
    barriers: int
    shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int


@dataclass(frozen=True, eq=False)
class Module:
    """A module that assembled. `cubin` is what the driver loads, and `log` what ptxas would print."""

    arch: str
    kernels: Mapping[str, Kernel]
    warnings: tuple[Diagnostic, ...]
    cubin: bytes = field(repr=False)
    log: str = field(repr=False)
    _assembly: _native.Assembly = field(repr=False)

    def explain(self, *, block_size: int | None = None, dynamic_shared: int = 0) -> Report:
        """Explains each kernel's registers, spills, occupancy and loops.

        The default block is the kernel's own, or one of 256 threads.
        """
        if block_size is not None and not 1 <= block_size <= _MAX_BLOCK_SIZE:
            raise ValueError(f"a block has 1 to {_MAX_BLOCK_SIZE} threads, not {block_size}")
        return Report._read(*self._assembly.explain(block_size, dynamic_shared))


def assemble(
    ptx: str | bytes | os.PathLike[str],
    arch: str | None = None,
    options: Iterable[str] = (),
    *,
    name: str | None = None,
) -> Module:
    """Assembles a module's text, or the file at a `Path`. Other threads run meanwhile.

    `arch` is a name such as "sm_90a", and by default the module's `.target`. `options` are ptxas's,
    a word each. `name` is what messages call the module. Raises `AssemblyError`.
    """
    if isinstance(options, str):
        raise TypeError("options are a list of words, as in ['-O1', '-v']")
    if isinstance(ptx, os.PathLike):
        name, ptx = name or os.fspath(ptx), Path(ptx).read_bytes()
    elif isinstance(ptx, str):
        if ptx.endswith(".ptx") and "\n" not in ptx:
            raise ValueError(f"a str is PTX itself; for a file, give pathlib.Path({ptx!r})")
        ptx = ptx.encode(errors="replace")
    words = [*options, *([f"-arch={arch}"] if arch else [])]
    names_arch = any(word.partition("=")[0] in ("-arch", "--gpu-name") for word in words)
    assembly, messages, log = _native.assemble(name or "<ptx>", ptx, words, not names_arch)
    diagnostics = tuple(Diagnostic(**fields) for fields in messages)
    if assembly is None:
        raise AssemblyError(diagnostics, log)
    kernels = {fields["name"]: Kernel(**fields) for fields in assembly.kernels()}
    return Module(assembly.architecture(), kernels, diagnostics, assembly.cubin(), log, assembly)
