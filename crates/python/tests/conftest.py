"""These tests run on the installed wheel, and need no GPU."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def vadd():
    return (ROOT / "ptx-tests/vadd/kernel.ptx").read_text()


@pytest.fixture(scope="session")
def command():
    return Path(sysconfig.get_path("scripts"), "warpsmith")


@pytest.fixture(scope="session")
def tool():
    """Finds a program on PATH. Without it the test is skipped, unless CI forbids that."""

    def find(name):
        path = shutil.which(name)
        if path is None and "WARPSMITH_REQUIRE_TOOLS" not in os.environ:
            pytest.skip(f"{name} is not on PATH")
        assert path, f"{name} is not on PATH"
        return Path(path)

    return find
