"""`make conformance` must be able to fail."""

import pytest
from click.testing import CliRunner

from scripts.conformance.__main__ import main
from tests.record.perf_data.perf_file import serial_then_parallel


@pytest.mark.heavy
def test_a_wrong_count_or_a_missing_file_fails(tmp_path):
    (tmp_path / "perf-data").mkdir()
    for name in ("right", "wrong"):
        (tmp_path / "perf-data" / f"{name}.data").write_bytes(serial_then_parallel().to_bytes())
    rows = "| `right` | 120 |\n| `wrong` | 1,120 |\n| `missing` | 1 |\n"
    (tmp_path / "README.md").write_text(f"## perf-data\n\n| File | Samples, of all events |\n|---|---|\n{rows}")
    result = CliRunner().invoke(main, [str(tmp_path)])
    assert result.exit_code == 1
    assert [line.split()[0] for line in result.output.splitlines()] == ["ok", "FAIL", "FAIL"]
