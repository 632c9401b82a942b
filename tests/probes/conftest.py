import sys
import textwrap

import pytest

from tests.harness import WORKLOADS


@pytest.fixture
def record(perflat):
    """Records a script, given as text, and returns the finished process."""

    def record_script(source, *flags, python=sys.executable, env=None, check=True):
        (perflat.folder / "script.py").write_text(textwrap.dedent(source))
        environment = {"PYTHONPATH": str(WORKLOADS), **(env or {})}
        return perflat.run("record", *flags, "--", python, "script.py", env=environment, check=check)

    return record_script
