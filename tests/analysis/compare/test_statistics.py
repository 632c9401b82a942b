"""Power and false alarms, on seeded synthetic recordings."""

import numpy as np
import pytest

from perflat.analysis.compare.diff import SAMPLING_NOISE_ONLY, compare
from perflat.analysis.compare.significance import margins, share_allowance, student_threshold
from tests.analysis.compare.runs import run_of, variances
from tests.synthetic import MAIN, Synthetic

PHASES_MS = {"parse": 60, "infer": 120, "encode": 40, "log": 8, "check": 3, "tick": 0.6}


def sampled(phases, random, period_ms=2):
    """A thread that runs these (function, milliseconds) in turn, sampled at a steady rate from any offset."""
    ends = np.cumsum([length for _, length in phases])
    synthetic = Synthetic(ends[-1], period_ms)
    synthetic.run(MAIN, 0, ends[-1])
    for time in np.arange(random.uniform(0, period_ms), ends[-1], period_ms):
        synthetic.sample(MAIN, time, ["main", phases[np.searchsorted(ends, time)][0]])
    return synthetic.profile()


def noisy_run(random, noise=0.03, **slowdowns):
    """The whole run drifts, and so does each function."""
    drift = random.lognormal(0, noise)
    phases = [
        (name, ms * drift * random.lognormal(0, noise) * slowdowns.get(name, 1)) for name, ms in PHASES_MS.items()
    ]
    return run_of(sampled(phases, random))


def raises_alarm(comparison):
    return (comparison.rows["significant"] | comparison.rows["cpu_significant"]).any()


@pytest.mark.parametrize(
    ("freedom", "tail", "table"), [(1, 0.05, 12.706), (2, 0.01, 9.925), (5, 0.001, 6.869), (30, 0.05, 2.042)]
)
def test_students_threshold_matches_the_tables(freedom, tail, table):
    assert student_threshold(np.array([tail]), freedom)[0] == pytest.approx(table, abs=1e-3)


@pytest.mark.heavy
def test_an_unchanged_program_raises_an_alarm_in_at_most_5_percent_of_comparisons():
    random = np.random.default_rng(0)
    pool = [noisy_run(random, noise=0.08) for _ in range(60)]
    alarms = 0
    for before, after in [(3, 3), (2, 2), (1, 3), (4, 2)] * 25:
        runs = [pool[index] for index in random.permutation(len(pool))[: before + after]]
        alarms += raises_alarm(compare(runs[:before], runs[before:], ["function"]))
    assert alarms <= 5


@pytest.mark.parametrize(("before", "after"), [(2, 2), (3, 3), (1, 5), (10, 10)])
def test_the_bound_holds_across_many_rows_with_skewed_noise(before, after):
    random = np.random.default_rng(1)
    trials, rows = 1000, 50
    seconds = random.lognormal(0, 0.2, (before + after, trials, rows)) / np.arange(1, rows + 1)
    rates = np.concatenate([share_allowance(0.025, sizes) for sizes in seconds.mean(axis=0)])
    old, new = np.split(seconds.reshape(before + after, -1), [before])
    marked = np.abs(new.mean(axis=0) - old.mean(axis=0)) > margins(old, new, np.zeros(len(rates)), rates)
    assert 0.005 < marked.reshape(trials, rows).any(axis=1).mean() <= 0.05


def test_a_slowdown_of_20_percent_is_the_top_row_and_significant():
    random = np.random.default_rng(2)
    before = [noisy_run(random) for _ in range(5)]
    comparison = compare(before, [noisy_run(random, parse=1.2) for _ in range(5)])
    top = comparison.rows.iloc[0]
    assert (top["function"], top["symbol"], top["significant"]) == ("parse", "parse", True)
    assert abs(top["change_seconds"] - 0.012) < top["uncertainty_seconds"]
    assert comparison.rows["significant"].sum() == 1
    assert comparison.warnings == []


def test_one_recording_a_side_finds_it_too_and_says_what_it_cannot_know():
    random = np.random.default_rng(3)
    before, after = (run_of(sampled([("parse", ms), ("infer", 200)] * 2, random)) for ms in (100, 120))
    comparison = compare([before], [after], ["function"])
    assert comparison.rows[["function", "significant"]].to_numpy().tolist() == [
        ["parse", True],
        ["infer", False],
    ]
    assert comparison.warnings == [SAMPLING_NOISE_ONLY]


@pytest.mark.parametrize("children", [False, True])
def test_the_sampling_noise_is_binomial_for_phases_shorter_than_the_period(children):
    random = np.random.default_rng(4)
    phases = [(name, random.exponential(ms)) for name, ms in [("a", 0.05), ("b", 0.15)] * 10_000]
    rows = variances(sampled(phases, random), ["function"], children)
    assert rows["latency_seconds"]["a"] == pytest.approx(1000 * 0.25 * 0.75 * 0.002**2, rel=0.15)


def test_sampling_alone_raises_few_alarms_with_one_recording_a_side():
    random = np.random.default_rng(5)
    lengths = [(name, random.exponential(ms)) for name, ms in [("a", 0.1), ("b", 0.3), ("c", 0.01)] * 1000]
    pool = [run_of(sampled(lengths, random)) for _ in range(20)]
    pairs = (random.permutation(len(pool))[:2] for _ in range(60))
    assert sum(raises_alarm(compare([pool[a]], [pool[b]], ["function"])) for a, b in pairs) <= 3


def test_a_warning_that_many_recordings_share_is_said_once():
    runs = [run_of(Synthetic(10, exit_status=status).profile()) for status in (1, 2, 0)]
    for number, run in enumerate(runs):
        run.sums.recording.name = f"{number}.data"
    (warning,) = [text for text in compare(runs[:1], runs[1:]).warnings if "status" in text]
    assert warning.startswith("0.data (and 1 more like it): The command ended with status 1")
