"""The report of `Module.explain`. Its fields are those of the JSON report."""

# The annotations are read at run time, where Python 3.9 knows no `int | None`.
# ruff: noqa: FA100

import dataclasses
import functools
import html
import json
import typing
from dataclasses import dataclass, field
from typing import Any, Optional, Union


@dataclass(frozen=True)
class SourceLine:
    """A line of the program that the PTX was made from."""

    file: str
    line: int


@dataclass(frozen=True)
class Place:
    """A line of the PTX."""

    ptx_line: int
    source: Optional[SourceLine]


@dataclass(frozen=True)
class Loop:
    """A loop, by its lines of PTX."""

    label: str
    first_line: int
    last_line: int
    source: Optional[SourceLine]


@dataclass(frozen=True)
class RegisterLimit:
    """The most registers that a thread may have."""

    count: int
    set_by: str


@dataclass(frozen=True)
class LocalVariable:
    """A variable that stays in memory."""

    name: str
    bytes: int
    used_at: list[SourceLine]


@dataclass(frozen=True)
class NextStep:
    """What one more resident block would take."""

    blocks: int
    warps: int
    registers_less: int
    shared_bytes_less: int


@dataclass(frozen=True)
class Occupancy:
    """What a multiprocessor holds."""

    block_size: int
    is_assumed: bool
    shared_bytes: int
    blocks: int
    warps: int
    max_warps: int
    limiter: str
    next_step: Optional[NextStep]
    warps_by_registers: list[list[int]]


@dataclass(frozen=True)
class LiveValue:
    """A value that is live at the peak of pressure."""

    name: str
    defined: Optional[Place]
    registers: int
    role: str


@dataclass(frozen=True)
class Pressure:
    """The live registers, before spilling."""

    room: int
    peak: int
    place: Optional[Place]
    loop: Optional[Loop]
    live: list[LiveValue]
    curve: list[list[int]] = field(repr=False)


@dataclass(frozen=True)
class Spill:
    """A value that went to the stack."""

    function: str
    name: str
    defined: Optional[Place]
    stores: int
    loads: int
    loop_depth: int
    loop: Optional[Loop]
    cause: str
    crowded_at: Optional[Place]
    crowd: int
    role: str


@dataclass(frozen=True)
class Fusion:
    """PTX instructions that became one."""

    parts: list[str]
    ptx_lines: list[int]
    into: str
    changes_rounding: bool


@dataclass(frozen=True)
class Note:
    """A remark of the assembler's."""

    place: Optional[Place]
    message: str


@dataclass(frozen=True)
class Conditions:
    """What the cycle model assumed."""

    warps: int
    warps_of_block: int
    memory_latency: int


@dataclass(frozen=True)
class UnitLoad:
    """For how long a trip keeps a unit busy."""

    unit: str
    cycles: int


@dataclass(frozen=True)
class Work:
    """How many elements of work a trip does, such as flops."""

    element: str
    count: int


@dataclass(frozen=True)
class Region:
    """The estimate for one trip of a loop, or at depth 0 for the whole kernel."""

    loop: Optional[Loop]
    depth: int
    start: int
    end: int
    instructions: int
    cycles: float
    cycles_alone: float
    work: Optional[Work]
    trips: int
    share: float
    limiter: Optional[str]
    units: list[UnitLoad]


@dataclass(frozen=True)
class Advice:
    """What might help, and the options that try it."""

    message: str
    options: list[str]


@dataclass(frozen=True)
class Instruction:
    """One of the machine code."""

    address: int
    text: str
    control: str
    ptx_line: Optional[int]
    is_spill: bool


@dataclass(frozen=True)
class KernelReport:
    """All that is said about one kernel."""

    name: str
    demangled: str
    module: int
    is_from_cubin: bool
    registers: int
    register_limit: RegisterLimit
    barriers: int
    shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int
    local_bytes: int
    local_variables: list[LocalVariable]
    occupancy: Occupancy
    pressure: Pressure
    spills: list[Spill]
    fusions: list[Fusion]
    notes: list[Note]
    conditions: Conditions
    regions: list[Region]
    hot_region: Optional[int]
    advice: list[Advice]
    code: list[Instruction] = field(repr=False)
    beside: Optional["KernelReport"]


@dataclass(frozen=True, repr=False)
class Report:
    """Why a module's kernels are as they are. It prints as text, and a notebook shows its page."""

    kernels: dict[str, KernelReport]
    text: str
    json: str
    html: str

    @classmethod
    def _read(cls, text: str, data: str, page: str) -> "Report":
        kernels = _typed(list[KernelReport], json.loads(data)["kernels"])
        return cls({kernel.name: kernel for kernel in kernels}, text, data, page)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts away from the notebook's.
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 48rem; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


_fields = functools.cache(typing.get_type_hints)


def _typed(kind: Any, value: Any) -> Any:
    """A value of JSON as one of that type."""
    if value is None:
        return None
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        return kind(*(_typed(hint, value[name]) for name, hint in _fields(kind).items()))
    if typing.get_origin(kind) is Union:
        return _typed(typing.get_args(kind)[0], value)
    if typing.get_origin(kind) is list:
        return [_typed(typing.get_args(kind)[0], item) for item in value]
    return value
