"""Whatever the windows, the page is the whole run's, and what is held for it does not grow with them."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from perflat.analysis.build import Analysis
from perflat.report.page import lanes, parts, stack_sums
from perflat.report.page.bars import Bars, LongestBars
from perflat.report.page.gathering import gather
from perflat.report.page.packing import thinned
from perflat.report.page.profile_data import profile_data
from perflat.report.page.slices import Grid
from tests.analysis.requests.test_windows import random_server
from tests.analysis.windows.comparing import random_windows
from tests.analysis.windows.random_marks import add_random_marks
from tests.analysis.windows.test_equal_results import random_pipeline, random_waits
from tests.harness import heavy
from tests.report.page.scenes import training_loop
from tests.synthetic import MAIN, Synthetic

MEASURES = ("latency", "cpu", "critical")


def page_data(run, rng=None, margin_ms=3, most=12):
    analysis = Analysis(run.recording())
    plan = random_windows(rng, analysis, margin_ms, most) if rng else [analysis.whole]
    return profile_data(gather(analysis.profiles(plan), len(plan)), 1, with_source=False)


def stacks_of(data):
    names, stacks = np.array(data["functions"]["name"])[data["frames"]["function"][data["nodes"]["frame"]]], []
    for name, parent in zip(names.tolist(), data["nodes"]["parent"].tolist(), strict=True):
        stacks.append((*(stacks[parent] if parent >= 0 else ()), name))
    return stacks


def summed(keys, columns, names):
    sums = Counter()
    for name in names:
        for key, value in zip(keys, columns[name].tolist(), strict=True):
            sums[name, *key] += value
    return sums


def assert_close(found, expected, within_us=3):
    """Cells are rounded to microseconds."""
    assert {key for key in {*found, *expected} if abs(found[key] - expected[key]) > within_us} == set()


def cells_of(data, frames=slice(None)):
    cells, stacks = data["cells"], [stack[frames] for stack in stacks_of(data)]
    keys = zip(cells["part"], map(stacks.__getitem__, cells["node"]), cells["kind"], cells["slice"], strict=True)
    return summed(list(keys), cells, MEASURES)


def with_regions_paths_summed(sums):
    """A region's critical time is spread evenly over each sample, which a window's edge may cut in two."""
    totals = Counter()
    for (measure, part, *rest), value in sums.items():
        totals[measure, part, *(rest[:-1] if measure == "critical" and part else rest)] += value
    return totals


def without_the_run(sums):
    return Counter({key: value for key, value in sums.items() if key[1] > 0})


def on_lanes(data, table):
    """Its rows, with a thread's id for its lane."""
    rows = pd.DataFrame({name: column for name, column in table.items() if name != "names"})
    rows["lane"] = np.array([lane["tid"] for lane in data["lanes"]])[rows["lane"]]
    if "names" in table:
        rows["name"] = np.array(table["names"], object)[rows["name"]]
    return sorted(rows.itertuples(index=False))


def path_lengths(data):
    legs = on_lanes(data, data["paths"])
    return summed([(leg.part, leg.lane) for leg in legs], pd.DataFrame(legs), ["length"])


@pytest.mark.parametrize("seed", [0, 1, *heavy(range(2, 8))])
def test_the_runs_own_part(seed):
    """The stacks are compared as far as tests/analysis/windows shows them to be equal."""
    rng = np.random.default_rng(seed)
    run, frames = (random_pipeline(rng), slice(None)) if seed % 2 else (random_waits(rng, 5), slice(-1, None))
    found, whole = page_data(run, rng), page_data(run)
    assert_close(cells_of(found, frames), cells_of(whole, frames))
    assert_close(path_lengths(found), path_lengths(whole))
    assert on_lanes(found, found["segments"]) == on_lanes(whole, whole["segments"])
    assert sorted(found["lanes"], key=str) == sorted(whole["lanes"], key=str)
    for field in ("wall_us", "slice_us", "first_measure", "omissions"):
        assert found[field] == whole[field]


def call_sums(data, title):
    table, (parent, name) = data[title], data["regions"]["chains"].values()
    chains = [()]
    for outer, region in zip(parent.tolist(), name.tolist(), strict=True):
        chains.append((*chains[outer + 1], data["regions"]["names"][region]))
    cells = table["cells"]
    rows = zip(cells["chain"].tolist(), cells["name"].tolist(), cells["slice"].tolist(), strict=True)
    keys = [(chains[chain + 1], table["names"][name], number) for chain, name, number in rows]
    counts = summed(keys, cells, ["started", "ended"])
    return +counts, summed(keys, cells, ["total", "own", "critical", "cpu", "useful", "spin"])


def assert_same_marks(found, whole, frames):
    assert [part["name"] for part in found["parts"]] == [part["name"] for part in whole["parts"]]
    assert_close(*(with_regions_paths_summed(cells_of(data, frames)) for data in (found, whole)), within_us=10)
    for title in ("regions", "operators"):
        (counts, times), (all_counts, all_times) = call_sums(found, title), call_sums(whole, title)
        assert counts == all_counts
        assert_close(times, all_times)
        bars = [on_lanes(data, data[title]["bars"] | {"names": data[title]["names"]}) for data in (found, whole)]
        assert bars[0] == bars[1]
    assert sorted(found["regions"]["listed"]["length"]) == sorted(whole["regions"]["listed"]["length"])


@pytest.mark.parametrize("seed", [0, *heavy([4, 7])])
def test_regions_and_operators(seed, monkeypatch):
    monkeypatch.setattr(parts, "_MOST_ANALYSED", 4)
    rng = np.random.default_rng(seed)
    run = add_random_marks(random_waits(rng, 3), rng, range(MAIN, MAIN + 3), 300)
    assert_same_marks(page_data(run, rng, margin_ms=300, most=5), page_data(run), slice(-1, None))


def test_a_training_loop_with_its_layers_and_findings(tmp_path):
    run = training_loop(tmp_path)
    found, whole = page_data(run, np.random.default_rng(3), margin_ms=45, most=6), page_data(run)
    assert_same_marks(found, whole, slice(None))
    assert on_lanes(found, found["layers"]["bars"]) == on_lanes(whole, whole["layers"]["bars"]) != []
    assert found["parts"] == whole["parts"]


@pytest.mark.parametrize("seed", [0, *heavy([1, 2])])
def test_requests(seed):
    rng = np.random.default_rng(seed)
    run = random_server(rng, 25)
    found, whole = page_data(run, rng, margin_ms=10, most=6), page_data(run)
    for sums_of in (cells_of, path_lengths):
        assert_close(without_the_run(sums_of(found)), without_the_run(sums_of(whole)))
    assert found["omissions"] == whole["omissions"] != []
    assert [part["name"] for part in found["parts"]] == [part["name"] for part in whole["parts"]]
    for data in (found, whole):
        data["requests"]["instead"] = {key: sorted(rows, key=str) for key, rows in data["requests"]["instead"].items()}
    assert whole["requests"]["instead"]
    np.testing.assert_equal(found["requests"], whole["requests"])


def test_past_their_room_the_sums_stay_exact_and_the_page_says_what_went(monkeypatch):
    for module, name, value in [
        (stack_sums, "_MAX_CELLS", 1000),
        (stack_sums, "MAX_NODES", 150),
        (lanes, "_MAX_SEGMENTS", 50),
    ]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "600")
    run = Synthetic(2000)
    for ms in range(0, 2000, 4):
        run.run(MAIN, ms, ms + 3, ["main", f"caller{ms}", "hot"])
    analysis = Analysis(run.recording())
    plan = analysis.plan()
    gathered = gather(analysis.profiles(plan), len(plan))
    assert len(plan) > 4
    assert sum(len(sums.cells) for sums in gathered.tables.stacks._pile.tables) < 3000

    data = profile_data(gathered, 1, with_source=False)
    cells, stacks = data["cells"], stacks_of(data)
    assert set(np.bincount(cells["slice"], cells["latency"])[:-1]) == {data["slice_us"]}
    cpu_us = summed([(stacks[node],) for node in cells["node"]], cells, ["cpu"])
    assert sum(time for (_, stack), time in cpu_us.items() if stack[-1] == "hot") == pytest.approx(1_500_000, abs=50)
    assert max(stack.count("[rare calls]") for stack in stacks) == 1
    assert ["too many different stacks" in data["omissions"][0], "each state's share" in data["omissions"][1]] == [
        True,
        True,
    ]
    segments = data["segments"]
    assert len(segments["lane"]) <= 50
    assert np.average(segments["running"], weights=segments["length"]) == pytest.approx(0.75 * 250, abs=1)
    assert data["parts"][0]["excerpt_share"] < 1


def test_the_longest_bars_are_those_of_all_windows():
    lengths_ns, longest = np.random.default_rng(1).permutation(1000) * 1000, LongestBars(20)
    for rows in np.split(np.arange(1000), 50):
        longest.add(Bars(rows * 0, rows * 10**6, rows * 10**6 + lengths_ns[rows], rows))
        assert len(longest.held()) <= 3 * 21
    data, (omission,) = longest.data("calls", np.zeros(1, int), Grid(0, 10**9, 1000), 1)
    assert sorted(data["length"]) == list(range(979, 1000))
    assert "shorter than 979 us" in omission


def test_a_list_that_is_thinned_again_and_again_keeps_its_counts_and_its_spread():
    rng = np.random.default_rng(2)
    group, seconds = (rng.random(100_000) < 0.1).astype(int), rng.exponential(1, 100_000)
    rows, stands_for = np.zeros((2, 0), int)
    for fresh in np.split(np.arange(100_000), 50):
        rows, stands_for = np.append(rows, fresh), np.append(stands_for, np.ones_like(fresh))
        kept, stands_for = thinned(group[rows], seconds[rows], stands_for, 3000)
        rows = rows[kept]
    assert len(rows) <= 3003
    assert np.bincount(group[rows], stands_for).tolist() == np.bincount(group).tolist()
    assert set(np.argsort(seconds)[-300:]) <= set(rows)
    assert np.average(seconds[rows], weights=stands_for) == pytest.approx(1, abs=0.06)
