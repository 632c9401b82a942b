"""The page's figures are the text's, for the same narrowing."""

import shlex

import pytest

from tests.harness import USERS, Perflat
from tests.report.page.looking import expect, table
from tests.report.page.scenes import server, training_loop
from tests.scene import add_region, make_scene

pytestmark = pytest.mark.heavy

SECONDS_PER_UNIT = {"s": 1, "ms": 1e-3, "µs": 1e-6}


def number(cell):
    """A time in seconds, or a plain number. Less than a microsecond is shown as 0."""
    figure, unit = [*cell.replace(",", "").split(), ""][:2]
    return None if figure == "–" else float(figure) * SECONDS_PER_UNIT.get(unit, 1)


def shown(page, label, columns):
    """By name, the figures of these columns."""
    expect(table(page, label)).to_be_visible()
    titles, *rows = table(page, label).evaluate(
        "table => [...table.rows].map(row => [...row.cells].map(cell => "
        "(cell.querySelector('code') ?? cell).textContent))"
    )
    return {row[0]: [number(row[titles.index(title)]) for title in columns] for row in rows}


def assert_same(on_page, rows, key, fields):
    """To the three digits that the page shows."""
    assert set(on_page) == {row[key] for row in rows}
    for row in rows:
        assert on_page[row[key]] == pytest.approx([row[name] for name in fields], rel=0.005, abs=1e-6), row[key]


def with_recursion(folder):
    run = make_scene(folder)
    outer = add_region(run, "loop", 805, 990)
    add_region(run, "task", 810, 900, inside=outer)
    add_region(run, "loop", 820, 840, inside=add_region(run, "task", 815, 950, inside=outer))
    add_region(run, "loop", 960, 980, inside=outer)
    return run


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    found = {}
    for name, make in {"loop": training_loop, "scene": with_recursion, "server": lambda _: server()}.items():
        found[name] = Perflat(folder := tmp_path_factory.mktemp(name), USERS[0])
        make(folder).write(folder / "perflat.data")
        found[name].run("view")
    return found


@pytest.mark.parametrize(
    ("scene", "address", "flags"),
    [
        ("loop", "", ""),
        ("loop", "time=0.033,0.177", "--time 0.033,0.177"),
        ("loop", "region=step", "--region step"),
        ("loop", "region=compute&time=0.043,0.2", "--region compute --time 0.043,0.2"),
        ("scene", "time=0.33,0.77", "--time 0.33,0.77"),
        ("scene", "region=model", "--region model"),
        ("server", "request=2", "--request-id 2"),
        ("server", "request=4", "--request-id 4"),
        ("server", "requests=ping", "--request ping"),
    ],
)
def test_functions_and_warnings(open_page, commands, scene, address, flags):
    perflat = commands[scene]
    page = open_page(perflat.folder / "perflat.html", f"tab=Functions&{address}")
    report = perflat.json("report", "--children", "--sort", "symbol", *shlex.split(flags))
    columns = [f"{matrix} {measure}" for matrix in ("Self", "Total") for measure in ("critical", "latency", "CPU")]
    fields = [f"{matrix}{measure}_seconds" for matrix in ("self_", "") for measure in ("critical", "latency", "cpu")]
    assert_same(shown(page, "Functions", columns), report["rows"], "symbol", fields)
    figures = [number(text) for text in page.locator(".figures dd").all_text_contents()[:3]]
    assert figures == pytest.approx([report[f"{name}_seconds"] for name in ("wall", "cpu", "spin")], rel=0.005)
    if not page.locator(".whose").text_content():
        for label in ("findings", "warnings"):
            assert page.locator(f".{label} li").all_text_contents() == [text.replace("`", "") for text in report[label]]


@pytest.mark.parametrize(("scene", "region"), [("loop", ""), ("loop", "compute"), ("scene", ""), ("scene", "task")])
def test_regions(open_page, commands, scene, region):
    perflat = commands[scene]
    page = open_page(perflat.folder / "perflat.html", f"tab=Regions&region={region}")
    columns = ["Total", "Self", "Average", "CPU", "Min", "p50", "p99", "Max", *["Critical"] * (not region)]
    fields = [f"{title.lower().replace('average', 'avg')}_seconds" for title in columns]
    rows = perflat.json("regions", *["--region", region] * bool(region))["rows"]
    assert_same(shown(page, "Regions", ["Calls", *columns]), rows, "region", ["calls", *fields])


@pytest.mark.parametrize("region", ["", "compute"])
def test_operators(open_page, commands, region):
    perflat = commands["loop"]
    page = open_page(perflat.folder / "perflat.html", f"tab=Operators&region={region}")
    columns = ["Total", "Self", "Spin", *["Critical"] * (not region)]
    rows = perflat.json("ops", *["--region", region] * bool(region))["rows"]
    fields = ["calls", *(f"{title.lower()}_seconds" for title in columns)]
    assert_same(shown(page, "Operators", ["Calls", *columns]), rows, "op", fields)


def test_layers(open_page, commands):
    page = open_page(commands["loop"].folder / "perflat.html", "tab=Layers")
    rows = [row for row in commands["loop"].json("report", "--sort", "block")["rows"] if row["block"] != "[no layer]"]
    assert_same(
        shown(page, "Layers", ["Self critical", "Self CPU"]), rows, "block", ["critical_seconds", "cpu_seconds"]
    )


def test_requests(open_page, commands):
    page = open_page(commands["server"].folder / "perflat.html", "tab=Requests")
    on_page = shown(page, "Requests by name", ["Count", "p50", "p90", "p99", "Max", "Average"])
    fields = ["count", *(f"{name}_seconds" for name in ("p50", "p90", "p99", "max", "avg"))]
    assert_same(on_page, commands["server"].json("requests")["names"], "name", fields)
