"""What goes into a page, and what is left out of a large one. No browser is needed here."""

import base64
import gzip
import os
import random
import re
import subprocess
from collections import Counter

import numpy as np
import pytest

from perflat.report.page import document, lanes, profile_page
from perflat.report.page.gathering import gather
from perflat.report.page.profile_data import profile_data
from perflat.report.page.stacks import MAX_NODES
from tests.analysis.requests.scenario import Scenario
from tests.scene import MARKUP, ODD_FOLDER, add_operator, make_scene
from tests.synthetic import MAIN, Synthetic


def run_cells(data):
    return {name: column[data["cells"]["part"] == 0] for name, column in data["cells"].items()}


def self_us(data, metric="latency"):
    names = np.array(data["functions"]["name"])[data["frames"]["function"][data["nodes"]["frame"]]]
    sums = Counter()
    cells = run_cells(data)
    for name, time in zip(names[cells["node"]], cells[metric].tolist(), strict=True):
        sums[name] += time
    return sums


@pytest.fixture(scope="module")
def varied():
    """3,000 ms. Each has a new stack, and every other one ends in the same function."""
    rng, run = random.Random(7), Scenario(3000)
    for ms in range(3000):
        callers = [f"caller{rng.randrange(40)}" for _ in range(4)]
        run.run(MAIN, ms, ms + 1, ["main", callers[0], *callers, f"leaf{ms}" if ms % 2 else "hot"])
        add_operator(run, f"op{ms % 3}", ms + 0.1, ms + 0.5 + ms / 10_000)
        run.begin(ms, "often" if ms % 100 else "seldom").end(ms + 0.2 + ms / 10_000)
    return run.profile()


def test_with_room_nothing_is_left_out(varied):
    data = profile_data(gather([varied], 1), 1, with_source=False)
    assert data["omissions"] == []
    assert self_us(data) == {"hot": 1_500_000, **{f"leaf{ms}": 1000 for ms in range(1, 3000, 2)}}


def test_without_room_the_totals_stay_exact_and_the_page_says_what_went(varied):
    data = profile_data(gather([varied], 1), 0.005, with_source=False)
    sums = self_us(data)
    assert (sum(sums.values()), sum(self_us(data, "cpu").values())) == (3_000_000, 3_000_000)
    assert len(data["nodes"]["frame"]) <= 0.005 * MAX_NODES
    assert sums["hot"] > 0.6 * 1_500_000, "a function that many rare paths reach keeps its time"
    stacks, operators, requests = data["omissions"]
    assert f"{sums['[rare calls]'] / 3e6:.1%} of the time has lost its innermost function" in stacks

    cells = run_cells(data)
    assert set(np.bincount(cells["slice"], cells["latency"])[:-1]) == {data["slice_us"]}
    assert "operators that are shorter than" in operators
    assert data["operators"]["cells"]["started"].sum() == 3000
    assert "of the 3,000 requests are listed" in requests
    listed = data["requests"]
    assert dict(zip(listed["names"], np.bincount(listed["name"], listed["stands_for"]), strict=True)) == {
        "seldom": 30,
        "often": 2970,
    }
    assert 3000 in listed["id"], "the slowest is listed"


def test_a_page_over_the_limit_is_made_again_with_less_detail(varied, monkeypatch):
    full_bytes = len(profile_page([varied]))
    monkeypatch.setattr(document, "MAX_PAGE_BYTES", full_bytes - 5_000)
    assert len(profile_page([varied])) <= full_bytes - 5_000


def test_lanes_blend_states_that_change_too_often_and_keep_the_busiest_threads(monkeypatch):
    monkeypatch.setattr(lanes, "MAX_LANES", 2)
    run = Synthetic(1000)
    idle, busy = run.thread(101), run.thread(102)
    run.run(idle, 0, 1, ["nothing"], cpu=1)
    for ms in range(1000):
        run.run(busy, ms, ms + 0.2, ["work"])
    data = profile_data(gather([run.profile()], 1), 0.001, with_source=False)
    assert [lane["tid"] for lane in data["lanes"]] == [100, 102]
    assert ["2 busiest of the 3 threads" in data["omissions"][0], "each state's share" in data["omissions"][1]] == [
        True,
        True,
    ]
    segments = data["segments"]
    in_lane = segments["lane"] == 1
    assert np.average(segments["running"][in_lane], weights=segments["length"][in_lane]) == pytest.approx(50, abs=1)


def sources_of(*files, **meta):
    run = Synthetic(10 * len(files), **meta)
    for number, file in enumerate(files):
        run.run(MAIN, 10 * number, 10 * number + 10, [f"{file}|<module>:20"])
    return profile_data(gather([run.profile()], 1), 1, with_source=True)


def test_only_python_files_are_read_and_only_near_sampled_lines(tmp_path):
    text = "".join(f"line {number}\n" for number in range(1, 100))
    for name, start in (("a.py", ""), ("tool", "#!/usr/bin/env python3\n"), ("private.key", "")):
        (tmp_path / name).write_text(start + text)
    (tmp_path / "link.py").symlink_to("private.key")
    os.mkfifo(tmp_path / "pipe.py")
    data = sources_of(*(tmp_path / name for name in ("a.py", "tool", "private.key", "link.py", "pipe.py", "gone.py")))
    read = {os.path.basename(data["functions"]["places"][file["place"]]): file["lines"] for file in data["sources"]}
    assert set(read) == {"a.py", "tool"}
    assert read["a.py"] == [(line, f"line {line}") for line in range(17, 24)]
    assert data["omissions"] == ["Python files that could not be read have no source here: 4 of 6."]


@pytest.mark.parametrize(
    ("meta", "note"),
    [
        ({"started_at": "2001-01-01T00:00:00+00:00"}, "has changed since"),
        ({"host": "elsewhere"}, "another host"),
        ({"started_at": "2101-01-01T00:00:00+00:00"}, "^$"),
    ],
)
def test_source_that_may_not_match_is_marked(tmp_path, meta, note):
    (tmp_path / "a.py").write_text("pass\n" * 30)
    assert re.search(note, sources_of(tmp_path / "a.py", **meta)["sources"][0]["note"])


def test_view_writes_one_file_with_no_name_in_its_markup(perflat):
    make_scene(perflat.folder, command=["python", MARKUP]).write(perflat.folder / "run.data")
    assert "Wrote out.html" in perflat.run("view", "-i", "run.data", "-o", "out.html").stderr
    assert sorted(os.listdir(perflat.folder)) == [ODD_FOLDER, "out.html", "run.data"]
    page = (perflat.folder / "out.html").read_text()
    assert MARKUP not in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    assert b"def preprocess" in unpacked(page)
    assert b"def preprocess" not in unpacked(perflat.run("view", "-i", "run.data", "-o", "-", "--no-source").stdout)


def unpacked(page):
    return gzip.decompress(base64.b64decode(re.search(r'<script id="data"[^>]*>([^<]*)', page)[1]))


@pytest.mark.parametrize(("flags", "opens"), [([], True), (["--no-open"], False)])
def test_view_opens_a_browser_from_a_terminal(perflat, flags, opens):
    Synthetic(10).write(perflat.folder / "perflat.data")
    browser = perflat.folder / "browser"
    browser.write_text('#!/bin/sh\necho "$1" > opened\n')
    browser.chmod(0o755)
    controller, terminal = os.openpty()
    environment = {**os.environ, "BROWSER": str(browser)}
    subprocess.run(perflat.argv("view", *flags), cwd=perflat.folder, env=environment, stderr=terminal, check=True)
    for fd in (controller, terminal):
        os.close(fd)
    opened = [path.read_text().strip() for path in perflat.folder.glob("opened")]
    assert opened == [(perflat.folder / "perflat.html").as_uri()] * opens
