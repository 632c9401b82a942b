"""The harm suite: a program must do under the timer backend just what it does alone."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import WORKLOADS, Perflat


@pytest.fixture
def perflat(tmp_path):
    return Perflat(tmp_path, "ordinary")


@pytest.fixture(scope="session")
def built():
    """Builds a C program of the suite once, where any user may run it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)

        def build(source, *flags, compiler="cc"):
            program = Path(folder, "".join([compiler, source, *flags]).replace("/", ""))
            if not program.exists():
                source_path = WORKLOADS / "harm" / source
                subprocess.run(
                    [compiler, "-O2", "-pthread", "-Wl,-z,now", "-o", program, source_path, *flags], check=True
                )
            return program

        yield build
