"""An open, optimizing PTX assembler that stands in for NVIDIA's ptxas.

`assemble` makes a `Module`, which `Emulator` and `Gpu` run. `disassemble` and `check` read any
cubin. `warpsmith.triton.install` makes Triton and torch.compile use the assembler.
"""

from . import report, triton
from ._code import Hazard, check, disassemble
from ._devices import Emulator, Gpu
from ._errors import AssemblyError, CubinError, Diagnostic, Error, LaunchError
from ._module import Kernel, Module, assemble
from ._native import VERSION
from .report import Report

__version__ = VERSION

__all__ = [
    "AssemblyError",
    "CubinError",
    "Diagnostic",
    "Emulator",
    "Error",
    "Gpu",
    "Hazard",
    "Kernel",
    "LaunchError",
    "Module",
    "Report",
    "assemble",
    "check",
    "disassemble",
    "report",
    "triton",
]
