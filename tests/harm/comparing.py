import subprocess
from collections import Counter

from perflat.recording.tables import PollCause, Source
from tests.record.target import recording_of, samples_from

SAMPLED = "sampled"
_FEWEST_SAMPLES = 4


def run_alone(perflat, *command):
    argv = [*perflat.prefix, *map(str, command)]
    return subprocess.run(argv, cwd=perflat.folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def assert_unharmed(perflat, *command, how):
    """`how` lists SAMPLED and the causes of polling that the recording must show, or the case proves nothing."""
    alone = run_alone(perflat, *command)
    recorded = perflat.run("record", "-q", "--backend", "timer", "--", *command, check=False, stdin=subprocess.DEVNULL)
    assert_same(alone, recorded)
    assert_recorded(perflat, how)
    return recorded.stdout


def assert_same(alone, recorded):
    assert alone.returncode == 0, alone.stderr
    assert (recorded.returncode, recorded.stdout, recorded.stderr) == (0, alone.stdout, alone.stderr), (alone, recorded)


def assert_recorded(perflat, how):
    recording = recording_of(perflat)
    counts = Counter(map(PollCause, samples_from(recording, Source.POLLED)["subject"].tolist()))
    counts[SAMPLED] = len(samples_from(recording, Source.TIMER))
    assert recording.meta["backend"] == "timer" and recording.meta["complete"]
    assert all(counts[way] >= _FEWEST_SAMPLES for way in how), counts
    assert perflat.json("report")["rows"]
