"""The helper builds for the other processor, and records cleanly under the sanitizers."""

import os
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile

from perflat.record import helper, session
from tests.harness import ROOT, WORKLOADS

pytestmark = pytest.mark.heavy


def build_helper(folder, *settings):
    output = folder / "perflat-helper"
    make = ["make", "-s", f"-j{os.cpu_count()}", "-C", ROOT / "native", f"BUILD={folder}", f"OUTPUT={output}"]
    library = folder / "perflat-timer.so"
    subprocess.run([*make, f"PRELOAD={library}", *settings, output, library], check=True)
    return output


def test_the_helper_builds_for_aarch64_and_needs_only_libc(tmp_path):
    with build_helper(tmp_path, "CC=aarch64-linux-gnu-gcc").open("rb") as file:
        elf = ELFFile(file)
        needed = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
        assert elf["e_machine"] == "EM_AARCH64"
    assert needed - {"ld-linux-aarch64.so.1", "libpthread.so.0"} == {"libc.so.6"}
    with (tmp_path / "perflat-timer.so").open("rb") as file:
        elf = ELFFile(file)
        lacked = [one for one in elf.get_section_by_name(".dynsym").iter_symbols() if one["st_shndx"] == "SHN_UNDEF"]
        assert not list(elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED"))
        assert {one["st_info"]["bind"] for one in lacked if one.name} == {"STB_WEAK"}


@pytest.fixture(scope="module")
def sanitized_helper(tmp_path_factory):
    flags = "CFLAGS=-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    return build_helper(tmp_path_factory.mktemp("sanitized"), flags)


@pytest.mark.parametrize("backend", ["perf", "timer", "poll"])
def test_a_restless_process_tree_under_the_sanitizers(sanitized_helper, tmp_path, monkeypatch, capfd, backend):
    monkeypatch.setattr(helper, "HELPER_PATH", sanitized_helper)
    orders = r"park 20\nchurn_threads\nping_pong 5000\nwork 300\nend_churn\n"
    script = f'for round in 1 2; do printf "{orders}" | "$@" & done; for round in $(seq 300); do env true; done; wait'
    options = session.RecordOptions(str(tmp_path / "perflat.data"), period_ns=300_007, backend=backend)
    command = ["sh", "-c", script, "sh", sys.executable, str(WORKLOADS / "obedient.py")]
    result = session.record_command(command, options, {"ASAN_OPTIONS": "detect_leaks=0"})
    assert capfd.readouterr().err == ""
    assert (result.exit_code, result.warnings) == (0, []) and result.sample_count > 0
