"""The ways in which perf can write one run: piped, compressed, system-wide, with several events, elsewhere."""

import json
import platform
import struct
import subprocess

import pytest

import perflat as api
from perflat.errors import PerflatError
from perflat.loading import load_profile
from tests.record.perf_data.perf_file import (
    BRANCH_STACK,
    CALLCHAIN,
    CPU,
    ID,
    REGISTER_COUNT,
    REGS_USER,
    STACK_USER,
    USUAL_FIELDS,
    Event,
    PerfFile,
    serial_then_parallel,
    words,
)
from tests.record.perf_data.reading import LOAD_ADDRESS, build_library, milliseconds, warning_about

KERNEL_MARK, USER_MARK, KERNEL_CODE = -128, -512, -4096 * 1024
FOREIGN, FOREIGN_ELF_MACHINE = "riscv64", 243


def packed(piped, compression):
    file = serial_then_parallel()
    if compression:
        file.compress(compression)
    return file.to_piped_bytes() if piped else file.to_bytes()


@pytest.mark.parametrize(("piped", "compression"), [(True, None), (False, 81), (False, 83), (True, 83)])
def test_packing_changes_nothing(tmp_path, piped, compression):
    (tmp_path / "input").write_bytes(packed(piped, compression))
    profile = load_profile(tmp_path / "input")
    assert milliseconds(profile, "comm") == {"serial": 90, "parallel": 10}
    assert (profile.sample_count, profile.warnings) == (120, [])
    assert profile.recording.meta["host"] == platform.node()


@pytest.mark.parametrize("compression", [None, 83])
def test_a_cut_pipe_opens_up_to_the_cut(tmp_path, compression):
    (tmp_path / "input").write_bytes(packed(True, compression)[:-301])
    profile = load_profile(tmp_path / "input")
    assert 60 < profile.sample_count < 120
    assert warning_about(profile, "cut or damaged at byte")


def test_a_file_that_unpacks_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("perflat.record.perf_data.unpacking.MAX_EXPANSION", 10)
    file = serial_then_parallel()
    file.records += file.records[-1:] * 10_000
    with pytest.raises(PerflatError, match="more than 10 times its size"):
        load_profile(file.compress(83, 4096).write(tmp_path))


def test_a_directory_is_read_from_all_its_files(tmp_path):
    file = serial_then_parallel()
    file.features[24], records = words(1), file.records
    file.records = records[:1]
    (tmp_path / "data").write_bytes(file.to_bytes())
    (tmp_path / "data.1").write_bytes(b"".join(records[1::2]))
    with pytest.raises(PerflatError, match="are missing"):
        load_profile(tmp_path)
    (tmp_path / "data.0").write_bytes(b"".join(records[2::2]))
    assert milliseconds(load_profile(tmp_path), "comm") == {"serial": 90, "parallel": 10}


def system_wide():
    """`first` runs for 30 ms on CPU 0, and `second` for the last 10 of them on CPU 1. Both CPUs then idle for 20."""
    file = PerfFile(Event(fields=USUAL_FIELDS | CPU), cpus=2)
    for cpu, (pid, name, start) in enumerate([(100, "first", 0), (200, "second", 20)]):
        file.pid = pid
        file.name(0, name, pid)
        file.switch_cpu(start, 0, pid, cpu)
        file.run(start, 30, pid, cpu=cpu)
        if name == "second":
            file.exit(25, pid)  # It goes on running while it frees its memory.
        file.switch_cpu(30, pid, 0, cpu)
        file.run(0, start, 0, cpu=cpu, in_kernel=True)
        file.run(30, 50, 0, cpu=cpu, in_kernel=True)
    file.pid = -1
    file.sample(50, -1, in_kernel=True)
    return file


def test_idle_cpus_take_no_share_of_a_system_wide_recording(tmp_path):
    profile = load_profile(system_wide().write(tmp_path))
    assert milliseconds(profile, "comm") == {"first": 25, "second": 5, "swapper": 20}
    assert milliseconds(profile, "comm", "cpu_seconds") == {"first": 30, "second": 10}
    accounting = warning_about(profile, "40 of the file's 101 samples")
    assert "60 of idle CPUs" in accounting
    assert "1 of exited threads" in accounting
    assert warning_about(profile, "system-wide")


def test_perfs_rule_counts_idle_cpus(tmp_path):
    profile = load_profile(system_wide().write(tmp_path), "perf")
    assert milliseconds(profile, "comm") == {"first": 30, "second": 10, "swapper": 60}


def several_events():
    names = [("faults", 1, 2), ("cycles:k", 0, 0), ("cycles:u", 0, 0), ("instructions:u", 0, 1)]
    file = PerfFile(*(Event(name, type, config, fields=USUAL_FIELDS | ID) for name, type, config in names))
    file.name(0, "early", is_exec=True)
    file.run(0, 10, event=2)
    file.run(0, 3, event=3, period=300)
    file.name(10, "late")
    file.run(10, 20, event=2)
    file.run(10, 11, event=3, period=100)
    file.run(10, 15, event=0)
    return file


def test_the_default_event_measures_time_and_has_samples(tmp_path):
    profile = load_profile(several_events().write(tmp_path))
    accounting = warning_about(profile, "20 of the file's 29 samples, of cycles:u")
    assert "faults (5), instructions:u (4)" in accounting


@pytest.mark.parametrize("typed", ["instructions:u", "instructions", " Instructions "])
def test_an_event_that_is_no_time_is_weighed_by_its_counts(tmp_path, typed):
    profile = load_profile(several_events().write(tmp_path), event=typed)
    assert milliseconds(profile, "comm", "cpu_seconds") == {"early": 3.6, "late": 0.4}
    assert warning_about(profile, "instructions:u is no measure of time")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("cycles", "several events named 'cycles'. Choose from: cycles:k, cycles:u"),
        ("misses", "no event named 'misses'. Choose from: faults, "),
        ("cycles:k", "no samples of cycles:k"),
    ],
)
def test_a_wrong_choice_of_event_is_explained(tmp_path, typed, message):
    with pytest.raises(PerflatError, match=message):
        load_profile(several_events().write(tmp_path), event=typed)


def test_every_reader_takes_the_event(perflat):
    path = several_events().write(perflat.folder)
    assert perflat.json("report", path, "--event", "faults")["samples"] == 5
    assert "early" not in perflat.run("export", path, "-e", "faults", "--format", "folded").stdout
    for command in (["view", path], ["diff", path, path]):
        assert "no event named" in perflat.refusal(*command, "-e", "misses")
    with pytest.raises(PerflatError, match="no event named"):
        api.load(path, event="misses")


def test_a_pipe_is_read_from_standard_input(perflat):
    run = subprocess.run(
        perflat.argv("report", "-i", "-", "--format", "json"),
        input=packed(True, 83),
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(run.stdout)["samples"] == 120


def with_library(folder, event, **options):
    """A file that has mapped a library, and the addresses of that library's `leaf`, `middle` and `outer`."""
    library, build_id = folder / "libwork.so", b"\x01" * 20
    offsets = build_library(library, ["leaf", "middle", "outer"], build_id)
    if options.get("machine") == FOREIGN:
        with open(library, "r+b") as elf:
            elf.seek(18)
            elf.write(struct.pack("<H", FOREIGN_ELF_MACHINE))
    file = PerfFile(event, **options)
    file.name(0, "program", is_exec=True)
    file.map(0, library, LOAD_ADDRESS, 1 << 16)
    file.list_build_id(library, build_id)
    return file, [LOAD_ADDRESS + offset for offset in offsets]


def inclusive(path):
    profile = load_profile(path, "perf")
    return profile, milliseconds(profile, "symbol", children=True)


def test_another_architectures_call_chains_are_read(tmp_path):
    file, (leaf, middle, outer) = with_library(tmp_path, Event(fields=USUAL_FIELDS | CALLCHAIN), machine=FOREIGN)
    file.run(0, 10, ip=leaf, stacks=words(4, USER_MARK, leaf, middle + 4, outer + 4))
    (tmp_path / "piped").write_bytes(file.to_piped_bytes())
    assert inclusive(tmp_path / "piped")[1] == {"leaf": 10, "middle": 10, "outer": 10}


def test_another_architectures_copied_stacks_give_a_flat_profile(tmp_path):
    event = Event(fields=USUAL_FIELDS | CALLCHAIN | REGS_USER | STACK_USER)
    file, (leaf, middle, outer) = with_library(tmp_path, event, machine=FOREIGN)
    # Taken for this machine's registers, these would put the sample in `middle`.
    file.run(0, 10, ip=leaf, stacks=words(0, 2, *[middle] * REGISTER_COUNT, 8, outer + 4, 8))
    profile, rows = inclusive(file.write(tmp_path))
    assert rows == {"leaf": 10}
    assert FOREIGN in warning_about(profile, "the profile is flat")


@pytest.mark.parametrize("has_index", [False, True])
def test_lbr_gives_the_callers(tmp_path, has_index):
    event = Event(fields=USUAL_FIELDS | CALLCHAIN | BRANCH_STACK, branches=1 << 11 | has_index << 17)
    file, (leaf, middle, outer) = with_library(tmp_path, event)
    # Each call is its function's very first instruction. The frame pointers lead somewhere wrong.
    calls = words(2, *[0] * has_index, middle, leaf, 0, outer, middle, 0)
    file.run(0, 6, ip=leaf + 1, stacks=words(3, USER_MARK, leaf + 1, 0x1234) + calls)
    file.run(
        6, 10, ip=KERNEL_CODE % 2**64, in_kernel=True, stacks=words(3, KERNEL_MARK, KERNEL_CODE, USER_MARK) + calls
    )
    assert inclusive(file.write(tmp_path))[1] == {"leaf": 10, "middle": 10, "outer": 10, "[unknown kernel code]": 4}


def test_other_branch_stacks_are_no_callers(tmp_path):
    file, (leaf, middle, _) = with_library(tmp_path, Event(fields=USUAL_FIELDS | BRANCH_STACK, branches=1 << 3))
    file.run(0, 10, ip=leaf, stacks=words(1, middle, leaf, 0))
    assert inclusive(file.write(tmp_path))[1] == {"leaf": 10}
