"""Traces as people save them, and the commands that take one."""

import gzip
import json

import pytest

from perflat.analysis.build import STEP_COUNT
from perflat.analysis.query.gpu import GpuTables
from perflat.analysis.query.operators import operator_table
from perflat.errors import PerflatError
from perflat.loading import load_profile
from perflat.record.torch_trace.parsing import READ_STEPS
from tests.traces import item_in_a_loop

TEXT = item_in_a_loop().text()
SAVED = {
    "gzipped": gzip.compress(TEXT.encode()),
    "with a byte order mark": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "by PowerShell": TEXT.encode("utf-16"),
    "as a bare list, in another order": json.dumps(item_in_a_loop().events[::-1]).encode(),
    "with a name that is not UTF-8": TEXT.encode().replace(b"tokenize", b"token\xe9ze"),
    "by torch 1": TEXT.replace('"kernel"', '"Kernel"').replace('"tid": 7', '"tid": "stream 7"').encode(),
}
REFUSED = {
    "cut off after": [TEXT[:900].encode(), TEXT[:12].encode(), TEXT[:-1].encode(), SAVED["gzipped"][:-40]],
    "damaged gzip": [SAVED["gzipped"][:-8] + bytes(8)],
    "holds no trace": [gzip.compress(b"PERFLAT\0")],
    "has no traceEvents": [b'{"name": "left-pad"}'],
    "no operators, Python calls or GPU": [b'{"traceEvents": [{"ph": "X", "cat": "v8"}]}', b"[]"],
    "lack a usable time": [b"[1, 2]", b'[{"ph": "X", "cat": "kernel", "name": "k", "ts": "soon"}]'],
    "not valid JSON": [TEXT.replace('"dur": 70', '"dur": seventy').encode(), (TEXT + TEXT).encode()],
    "nests over": [b"[" * 100_000],
}


@pytest.mark.parametrize("how", SAVED)
def test_any_way_of_saving_gives_the_same(tmp_path, how):
    (tmp_path / "trace").write_bytes(SAVED[how])
    steps = []
    profile = load_profile(tmp_path / "trace", step_done=lambda count=1: steps.append(count))
    assert (profile.wall_seconds, profile.warnings) == (1e-3, [])
    assert GpuTables(profile).devices["busy_seconds"][0] == 370e-6
    assert sum(steps) == READ_STEPS + STEP_COUNT


@pytest.mark.parametrize("cause", REFUSED)
def test_other_files_get_their_cause(tmp_path, cause):
    for content in REFUSED[cause]:
        (tmp_path / "trace").write_bytes(content)
        with pytest.raises(PerflatError, match=cause):
            load_profile(tmp_path / "trace")


def test_unusable_events_are_counted(tmp_path):
    trace = item_in_a_loop()
    trace.work("unfinished", 0, 0)
    trace.events[-1]["ts"] = 0
    trace.events.append({"ph": "X", "cat": "cpu_op", "name": None, "ts": 1, "dur": 1})
    profile = trace.load(tmp_path)
    assert profile.wall_seconds == 1e-3
    assert "Left out: 2 events" in profile.warnings[0]


def test_the_commands_take_a_trace(tmp_path, perflat):
    (folder := tmp_path / "job").mkdir()
    first, _ = (item_in_a_loop(rank).save(folder / name) for rank, name in ((5, "a.json.gz"), (3, "b.json")))
    one = perflat.json("gpu", "-i", first)
    assert (one["busy_seconds"], one["span_seconds"]) == (370e-6, 943e-6)
    assert {key: one["rows"][0][key] for key in ("op", "calls")} == {"op": "aten::addmm", "calls": 1}
    both = perflat.json("gpu", folder)
    assert [device["rank"] for device in both["devices"]] == [5, 3]
    assert both["rows"][0]["gpu_seconds"] == pytest.approx(486e-6)
    assert "infer.py:20" in perflat.run("gpu", first).stdout
    assert "host-bound" in perflat.run("report", first).stdout
    slower = item_in_a_loop()
    slower.events[-1]["dur"] += 500
    assert "relu_kernel" in perflat.run("diff", first, slower.save(tmp_path / "slower.json"), "--sort", "symbol").stdout
    perflat.run("view", first, "-o", tmp_path / "page.html")
    perflat.run("export", first, "--format", "perfetto", "-o", tmp_path / "out.json")
    exported = (tmp_path / "out.json").read_text()
    assert "GPU 0 stream 7" in exported
    assert "gemm<float, 8>" in exported


@pytest.mark.heavy
@pytest.mark.parametrize("with_stack", [False, True])
def test_operators_are_those_of_key_averages(tmp_path, perflat, with_stack):
    import torch

    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(144, 8)
    model = torch.nn.Sequential(*layers)
    with torch.profiler.profile(record_shapes=True, profile_memory=True, with_stack=with_stack) as traced:
        for _ in range(3):
            model(torch.ones(2, 3, 8, 8)).sum().backward()
    traced.export_chrome_trace(str(path := tmp_path / "trace.json"))
    rows = operator_table(load_profile(path)).set_index("op").drop("[outside any operator]")
    expected = {row.key: row for row in traced.key_averages() if row.cpu_time_total}
    expected = {
        name: row
        for name, row in expected.items()
        if name in {e.name for e in traced.events() if not e.is_python_function}
    }
    assert set(rows.index) == set(expected)
    for name, row in expected.items():
        assert rows.loc[name, "calls"] == row.count, name
        assert rows.loc[name, "total_seconds"] * 1e6 == pytest.approx(row.cpu_time_total, abs=0.002 * row.count), name
        assert rows.loc[name, "self_seconds"] * 1e6 == pytest.approx(row.self_cpu_time_total, abs=0.01 * row.count), (
            name
        )
    found = perflat.json("gpu", path)
    assert (found["busy_seconds"], found["rows"]) == (0, [])
    assert "no GPU work" in found["warnings"][0]
