"""Running a kernel, on the emulator or on the GPU."""

from __future__ import annotations

import abc
import operator
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex, Union

from . import _native
from ._code import Code, bytes_of
from ._module import Module

#: The size along x, or along up to three axes.
Shape = Union[SupportsIndex, Sequence[SupportsIndex]]


class _Request(NamedTuple):
    code: bytes
    assembly: _native.Assembly | None
    kernel: str
    grid: list[int]
    block: list[int]
    cluster: list[int] | None
    shared: int
    cooperative: bool
    arguments: list[object]


class _Device(abc.ABC):
    def run(
        self,
        code: Code,
        kernel: str,
        grid: Shape,
        block: Shape,
        args: Iterable[object] = (),
        *,
        shared: int = 0,
        cluster: Shape | None = None,
        cooperative: bool = False,
    ) -> None:
        """Runs a kernel to its end, and puts what it wrote into the tensors among `args`.

        An argument is a DLPack tensor on the host or a GPU, a number, None for a null pointer, or
        anything with bytes of its own, such as a NumPy scalar or a ctypes struct. `shared` counts
        the bytes of dynamic shared memory. Raises `LaunchError`, and then changes no tensor.
        """
        request = _Request(
            bytes_of(code),
            code._assembly if isinstance(code, Module) else None,
            kernel,
            _three_axes(grid),
            _three_axes(block),
            None if cluster is None else _three_axes(cluster),
            shared,
            cooperative,
            [_plain(number, value) for number, value in enumerate(args, 1)],
        )
        print(self._run(request), end="")

    @abc.abstractmethod
    def _run(self, request: _Request) -> str:
        """Gives what the kernel printed, unless that has been shown."""


class Emulator(_Device):
    """Runs kernels without a GPU, and finds their accesses out of bounds.

    `seed` picks the garbage in unset storage, and the order of warps and diverged lanes. After
    `timeout` seconds a kernel counts as hung.
    """

    def __init__(self, *, seed: int = 0, timeout: float = 20) -> None:
        self.seed = seed
        self.timeout = timeout

    def _run(self, request: _Request) -> str:
        return _native.emulate(request, self.timeout, self.seed)


class Gpu(_Device):
    """Runs kernels on the first GPU, in a process that ends along with this object.

    A kernel that faults, or hangs for `timeout` seconds, costs only that process and not the CUDA
    context of this one.
    """

    def __init__(self, *, timeout: float = 20) -> None:
        serve = "import sys; sys.path[0] = sys.argv[1]; import warpsmith; warpsmith._native.serve()"
        arguments = ["-c", serve, str(Path(__file__).parents[1])]
        self._worker = _native.Gpu(sys.executable, arguments, timeout)

    def _run(self, request: _Request) -> str:
        return self._worker.run(request)


def _three_axes(shape: Shape) -> list[int]:
    sizes = [operator.index(it) for it in (shape if isinstance(shape, Iterable) else [shape])]
    if not 1 <= len(sizes) <= 3 or not all(0 < size < 1 << 32 for size in sizes):
        raise ValueError(f"{shape} is no shape: it needs one to three sizes above 0")
    return sizes + [1] * (3 - len(sizes))


def _plain(number: int, value: Any) -> object:
    """An argument as a capsule, an int, a float or bytes."""
    if value is None:
        return 0
    if type(value) is float or isinstance(value, int):
        return value
    # NumPy's scalars are passed by value, whether or not they speak DLPack.
    is_scalar = any(base.__name__ == "generic" for base in type(value).__mro__)
    if hasattr(value, "__dlpack__") and not is_scalar:
        return _capsule(value)
    try:
        return memoryview(value).tobytes()
    except TypeError:
        kind = type(value).__name__
        raise TypeError(f"argument {number} is a {kind}: not a tensor, a number or bytes") from None


def _capsule(tensor: Any) -> object:
    try:
        return tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # Producers from before DLPack 1.0 know no versions.
        return tensor.__dlpack__()
