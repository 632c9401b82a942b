"""What users of perf and python type out of habit."""

import click
import pytest

from perflat.cli import record, run
from perflat.cli.habits import MAX_HZ


def parsed(line, command=record.command):
    return command.make_context("perflat record", line.split()).params


@pytest.mark.parametrize(("typed", "hz"), [("999", 999), ("1k", 1000), ("2.5K", 2500), ("4kHz", 4000), ("99Hz", 99)])
def test_a_rate_as_people_write_it(typed, hz):
    assert parsed(f"-F {typed} true")["frequency_hz"] == hz


def test_the_highest_rate_is_within_the_kernels():
    with open("/proc/sys/kernel/perf_event_max_sample_rate") as file:
        assert parsed("-F max true")["frequency_hz"] == min(int(file.read()), MAX_HZ)


@pytest.mark.parametrize("flag", ["--call-graph dwarf", "--call-graph=dwarf,16384", "-g --call-graph fp"])
def test_call_graphs_are_always_on(flag):
    assert parsed(f"{flag} python app.py") == parsed("python app.py")


@pytest.mark.parametrize("command", [record.command, run.command])
@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("-F 11k true", "from 1 to 10000, such as 999, 2k or max"),
        ("-ag sleep 1", "`perflat record -p PID,PID`"),
        ("-e cycles true", "Leave out -e"),
        ("-m 512 true", "Leave out -m"),
        ("-F 99 -m http.server --bind ::1", "`perflat record -F 99 -- python -m http.server --bind ::1`"),
        ("--nonsense true", "No such option"),
    ],
)
def test_a_flag_from_elsewhere_is_answered_with_what_to_type(command, typed, advice):
    with pytest.raises(click.UsageError) as refusal:
        parsed(typed, command)
    assert advice in refusal.value.format_message()


@pytest.mark.parametrize("program", ["train.py", "./train.py", "-m"])
def test_a_script_without_its_interpreter(perflat, program):
    (perflat.folder / "train.py").write_text("print(1)")
    assert f"`-- python {program} ...`" in perflat.refusal("record", "--", program)
