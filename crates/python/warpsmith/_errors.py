"""Messages about a module, and the exceptions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """An error, a warning or a note. One about a whole module has no file or line."""

    severity: Literal["info", "warning", "error", "fatal"]
    message: str
    file: str | None
    line: int | None
    hint: str | None

    def __str__(self) -> str:
        place = f"{self.file}, line {self.line}: " if self.line is not None else ""
        hint = f" ({self.hint})" if self.hint else ""
        return f"{place}{self.severity}: {self.message}{hint}"


class Error(Exception):
    """The base of warpsmith's exceptions."""


class AssemblyError(Error):
    """A module or an option was refused. `log` is what ptxas would have printed."""

    def __init__(self, diagnostics: tuple[Diagnostic, ...], log: str) -> None:
        super().__init__(diagnostics, log)
        self.diagnostics = diagnostics
        self.log = log

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        """The diagnostics that are not mere warnings or notes."""
        return tuple(it for it in self.diagnostics if it.severity in ("error", "fatal"))

    @property
    def line(self) -> int | None:
        """That of the first error."""
        return self.errors[0].line

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))


class CubinError(Error):
    """Machine code could not be read, or lacks what was asked for."""


class LaunchError(Error):
    """A kernel could not be launched, or it faulted, hung or wrote where it must not."""
