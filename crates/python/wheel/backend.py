"""Builds the wheel: maturin's, with the command and the C library added.

maturin builds either an extension or a program. The rest goes in as the wheel's data.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin

#: As pyproject.toml names it.
DATA = Path("target/wheel-data")


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """The setting `profile` is Cargo's, and `release` by default."""
    profile = (config_settings or {}).get("profile", "release")
    built = Path(os.environ.get("CARGO_TARGET_DIR", "target"), profile.replace("dev", "debug"))
    try:
        subprocess.run(["cargo", "build", "--locked", "--profile", profile], check=True)
        subprocess.run(["install", "-Dst", DATA / "scripts", built / "warpsmith"], check=True)
        subprocess.run(["crates/capi/install", DATA / "data", profile], check=True)
        subprocess.run(["strip", "--strip-debug", *DATA.glob("data/lib/lib*")], check=True)
        settings = {"maturin.build-args": ["--profile", profile, "--compatibility", "pypi"]}
        return maturin.build_wheel(wheel_directory, settings, metadata_directory)
    finally:
        # Otherwise a later run of maturin alone would pack a stale command.
        shutil.rmtree(DATA, ignore_errors=True)
