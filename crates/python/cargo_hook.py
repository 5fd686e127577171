"""Adds what Cargo builds to the wheel: the extension, the command and the C library."""

import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CargoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = Path(os.environ.get("WARPSMITH_BUILT") or build_release())
        self.stage = Path(tempfile.mkdtemp())
        command = Path(shutil.copy(built / "warpsmith", self.stage))
        extension = Path(shutil.copy(built / "lib_native.so", self.stage))
        prefix = self.stage / "prefix"
        subprocess.run(["crates/capi/install", prefix, built], check=True)
        libraries = prefix.glob("lib/lib*")
        subprocess.run(["strip", "--strip-unneeded", command, extension, *libraries], check=True)

        build_data["force_include"][str(extension)] = "warpsmith/_native.abi3.so"
        build_data["shared_scripts"][str(command)] = "warpsmith"
        build_data["shared_data"].update({str(it): it.name for it in prefix.iterdir()})
        glibc = platform.libc_ver()[1].replace(".", "_")
        build_data.update(
            pure_python=False, tag=f"cp39-abi3-manylinux_{glibc}_{platform.machine()}"
        )

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.stage)


def build_release() -> Path:
    """One run of Cargo builds all three, so that they share the compiler."""
    packages = [f"--package=warpsmith{suffix}" for suffix in ("", "-capi", "-python")]
    subprocess.run(["cargo", "build", "--locked", "--release", *packages], check=True)
    return Path(os.environ.get("CARGO_TARGET_DIR", "target"), "release")
