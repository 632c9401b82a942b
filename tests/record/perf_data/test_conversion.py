"""Hand-written perf.data files, whose right answers are exact."""

import os

import pytest

from perflat.errors import PerflatError
from perflat.loading import load_profile
from tests.record.perf_data.perf_file import (
    CONTEXT_SWITCH,
    CPU,
    FREQUENCY,
    ID,
    IDENTIFIER,
    PERIOD,
    READ,
    TIME,
    USUAL_FIELDS,
    USUAL_FLAGS,
    Event,
    PerfFile,
    serial_then_parallel,
)
from tests.record.perf_data.reading import LOAD_ADDRESS, build_library, milliseconds, warning_about


@pytest.mark.parametrize("model", ["perf", "wall"])
@pytest.mark.parametrize("fields", [USUAL_FIELDS, USUAL_FIELDS | CPU, USUAL_FIELDS & ~PERIOD])
def test_records_are_weighed_in_time_order(tmp_path, model, fields):
    profile = load_profile(serial_then_parallel(Event(fields=fields)).write(tmp_path), model)
    assert milliseconds(profile, "comm") == {"serial": 90, "parallel": 10}
    assert milliseconds(profile, "comm", "cpu_seconds") == {"serial": 90, "parallel": 30}
    assert milliseconds(profile, "parallelism") == {1: 90, 3: 10}
    assert profile.warnings == []


def test_perfs_counter_is_kept_within_the_cpu_count(tmp_path):
    profile = load_profile(serial_then_parallel(cpus=2).write(tmp_path), "perf")
    assert milliseconds(profile, "parallelism") == {1: 90, 2: 15}


def test_periods_in_cycles_keep_their_proportions(tmp_path):
    file = PerfFile(Event("cycles", type=0))
    file.name(0, "slow", is_exec=True)
    file.run(0, 10, period=1_000_000)
    file.name(10, "fast")
    file.run(10, 20, period=3_000_000)
    assert milliseconds(load_profile(file.write(tmp_path), "perf"), "comm") == {"slow": 5, "fast": 15}


def test_a_fixed_number_of_cycles_takes_the_time_between_samples(tmp_path):
    file = serial_then_parallel(Event("cycles", type=0, rate=3_000_000, flags=USUAL_FLAGS & ~FREQUENCY))
    assert load_profile(file.write(tmp_path)).mean_period_ns == 1_000_000


@pytest.mark.parametrize(("id_field", "dummy_field"), [(ID, 0), (IDENTIFIER, CPU)])
def test_both_sorts_of_core_count_and_other_events_do_not(tmp_path, id_field, dummy_field):
    fields = USUAL_FIELDS | id_field
    file = PerfFile(
        Event("page-faults", config=2, fields=fields),
        Event("cpu_atom/cycles/P", type=0, config=10 << 32, fields=fields),
        Event("cpu_core/cycles/P", type=4, config=0x3C, fields=fields),
        Event("dummy:u", config=9, fields=fields | dummy_field),
    )
    for event, name in enumerate(["faulting", "atom", "core"]):
        file.name(10 * event, name)
        file.run(10 * event, 10 * event + 10, event=event)
    profile = load_profile(file.write(tmp_path), "perf")
    assert milliseconds(profile, "comm") == {"atom": 10, "core": 10}
    assert "10 of other events, which --event shows: page-faults (10)" in warning_about(profile, "cpu_core")


def test_a_file_without_switches_gives_cpu_time_and_the_flag(tmp_path):
    file = PerfFile(Event(flags=USUAL_FLAGS & ~CONTEXT_SWITCH))
    file.name(0, "first", is_exec=True)
    file.fork(0, 101)
    file.name(0, "second", 101)
    file.exit(100)
    for time in range(1, 31):
        file.sample(time)
    for time in range(21, 31):
        file.sample(time, 101)
    profile = load_profile(file.write(tmp_path))
    assert milliseconds(profile, "comm", "cpu_seconds") == {"first": 30, "second": 10}
    assert "--switch-events" in warning_about(profile, "perf record --latency")
    assert len(profile.warnings) == 1


def test_losses_are_reported(tmp_path):
    file = serial_then_parallel()
    file.lose(50, 1234)
    assert "-m" in warning_about(load_profile(file.write(tmp_path)), "lost 1,234 records")


@pytest.mark.parametrize("size_is_written", [True, False])
def test_a_cut_file_opens_up_to_the_cut(tmp_path, size_is_written):
    file = serial_then_parallel()
    whole = file.to_bytes()
    cut = bytearray(whole[: whole.index(file.records[51]) + 20])
    if not size_is_written:  # As perf leaves it when it is killed.
        cut[48:56] = bytes(8)
    (tmp_path / "perf.data").write_bytes(cut)
    profile = load_profile(tmp_path / "perf.data", "perf")
    assert milliseconds(profile, "comm") == {"serial": 50}
    assert warning_about(profile, f"at byte {len(cut) - 20:,}")


def with_feature(bit):
    file = serial_then_parallel()
    file.features[bit] = bytes(32)
    return file.to_bytes()


def with_record(type, body):
    file = serial_then_parallel()
    file.add(type, body)
    return file.to_bytes()


def with_event(**fields):
    return serial_then_parallel(Event(**fields)).to_bytes()


REFUSED = {
    "big-endian": b"2ELIFREP" + bytes(200),
    "old format": b"PERFFILE" + bytes(200),
    "damaged": serial_then_parallel().to_bytes()[:150],
    "data.0, data.1, ... are missing": with_feature(24),
    "before its list of events": b"PERFILE2\x10" + bytes(200),
    "AUX area": with_record(71, bytes(40)),
    "hardware trace": with_feature(18),
    "perf stat record": with_feature(19),
    "lacks timestamps": with_event(fields=USUAL_FIELDS & ~TIME),
    "through its leader": with_event(fields=USUAL_FIELDS | READ),
    "--overwrite": with_event(flags=USUAL_FLAGS | 1 << 27),
    "deferred": with_event(flags=USUAL_FLAGS | 1 << 38),
}


@pytest.mark.parametrize("words", REFUSED)
def test_other_variants_are_refused_by_name(tmp_path, words):
    (tmp_path / "input").write_bytes(REFUSED[words])
    with pytest.raises(PerflatError, match=f"input .*{words}"):
        load_profile(tmp_path / "input")


def test_a_file_without_samples_is_refused(perflat):
    file = PerfFile()
    file.name(0, "true", is_exec=True)
    assert "holds no samples" in perflat.refusal("report", "-i", file.write(perflat.folder))


@pytest.mark.parametrize("identity", ["mapping", "header", "inode"])
def test_a_rebuilt_library_never_lends_its_names(tmp_path, monkeypatch, identity):
    monkeypatch.setenv("HOME", str(tmp_path))
    library, build_id = tmp_path / "libwork.so", b"\x01" * 16
    (offset,) = build_library(library, ["old_name"], build_id)
    file = PerfFile()
    file.name(0, "program", is_exec=True)
    file.map(0, library, LOAD_ADDRESS, 1 << 16, build_id * (identity == "mapping"), library.stat().st_ino)
    if identity == "header":
        file.list_build_id(library, build_id)
    file.run(0, 10, ip=LOAD_ADDRESS + offset)
    path = file.write(tmp_path)
    assert milliseconds(load_profile(path, "perf"), "symbol") == {"old_name": 10}

    original = library.read_bytes()
    assert build_library(tmp_path / "new.so", ["new_name"], b"\x02" * 16) == [offset]
    library.write_bytes((tmp_path / "new.so").read_bytes())  # The inode stays the same.
    os.utime(path, (0, path.stat().st_mtime - 1))
    profile = load_profile(path, "perf")
    assert milliseconds(profile, "symbol") == {f"libwork.so+{offset:#x}": 10}
    assert warning_about(profile, "libwork.so")

    if identity != "inode":
        cached = tmp_path / f".debug{library}" / build_id.hex() / "elf"
        cached.parent.mkdir(parents=True)
        cached.write_bytes(original)
        profile = load_profile(path, "perf")
        assert milliseconds(profile, "symbol") == {"old_name": 10}
        assert milliseconds(profile, "dso") == {"libwork.so": 10}


def test_another_boots_kernel_gets_no_names(tmp_path):
    with open("/proc/kallsyms") as symbols:
        text_address = next(int(line.split()[0], 16) for line in symbols if line.split()[1] in "tT")
    file = PerfFile()
    file.map_kernel(0xFFFFFFFF00001000)
    file.name(0, "program", is_exec=True)
    file.run(0, 10, ip=text_address + 0x1000, in_kernel=True)
    profile = load_profile(file.write(tmp_path), "perf")
    assert milliseconds(profile, "symbol") == {"[unknown kernel code]": 10}


def test_another_machine_is_the_reason_for_missing_names(tmp_path):
    file = PerfFile(host="build-7")
    file.name(0, "program", is_exec=True)
    file.map(0, "/opt/libwork.so", LOAD_ADDRESS, 1 << 16, b"\x03" * 20)
    file.run(0, 10, ip=LOAD_ADDRESS)
    file.run(10, 20, ip=0xFFFFFFFF81001000, in_kernel=True)
    profile = load_profile(file.write(tmp_path))
    assert "another machine (build-7" in warning_about(profile, "Kernel functions")
    assert "perf archive" in warning_about(profile, "libwork.so")
    assert not any("kptr_restrict" in warning or "deleted" in warning for warning in profile.warnings)
