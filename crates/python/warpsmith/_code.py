"""Reading machine code, whichever assembler made it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Union

from . import _native
from ._module import Module

#: A module, or the bytes or the path of a cubin, a fatbin, a program or a library.
Code = Union[Module, bytes, bytearray, str, "os.PathLike[str]"]


@dataclass(frozen=True)
class Hazard:
    """A short stall, a missing wait or the like, at the instruction with this address."""

    kernel: str
    address: int
    message: str


def bytes_of(code: Code) -> bytes:
    if isinstance(code, Module):
        return code.cubin
    return bytes(code) if isinstance(code, (bytes, bytearray)) else Path(code).read_bytes()


def disassemble(
    code: Code,
    *,
    kernel: str | None = None,
    arch: str | None = None,
    encoding: bool = False,
    control: bool = False,
) -> str:
    """Lists code in nvdisasm's syntax: all of it, or that of one kernel or architecture.

    `encoding` adds each instruction's bits, and `control` its stall and scoreboards. Raises
    `CubinError`.
    """
    return _native.disassemble(bytes_of(code), arch, kernel, encoding, control)


def check(code: Code, *, arch: str | None = None) -> list[Hazard]:
    """Finds the hazards of code, which right code has none of. Raises `CubinError`."""
    return [Hazard(*fields) for fields in _native.check(bytes_of(code), arch)]
