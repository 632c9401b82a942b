"""Each view of the page, in Chromium. The numbers are those of tests/scene.py."""

import re
import sys

import pytest

from perflat.report.page import profile_page
from tests.report.page.looking import (
    box,
    colour_of,
    expect,
    expect_column,
    expect_row,
    open_tab,
    pixel,
    point_at,
    press_button,
    table,
)
from tests.scene import MARKUP, ODD_NAMES, SHOWN_FOLDER
from tests.synthetic import MAIN, Synthetic

pytestmark = pytest.mark.heavy


def test_the_first_screen_sets_cpu_beside_latency_with_the_findings(page):
    cpu, latency = (page.get_by_role("region", name=name) for name in ("CPU time", "Latency"))
    expect(cpu.locator("li").first).to_have_text(re.compile(r"forward app.py\s*37.5%\s*600 ms"))
    expect(latency.locator("li").first).to_have_text(re.compile(r"preprocess app.py\s*40.0%\s*400 ms"))
    expect(cpu.locator(".legend .keyed")).to_have_text(["python 37.5%", "native 37.5%", "spin 25.0%"])
    expect(latency.locator(".legend .keyed")).to_have_text(["python 60.0%", "native 30.0%", "wait 10.0%"])
    expect(page.locator(".figures dd")).to_have_text(["1.000 s", "1.600 s", "400 ms", "1.2"])
    findings = page.get_by_role("list", name="Findings")
    expect(findings).to_contain_text("Serial Python is 60% of the wall clock")
    for part in (cpu, latency, findings):
        expect(part).to_be_in_viewport(ratio=1)
    assert cpu.bounding_box()["y"] == latency.bounding_box()["y"]


def test_the_flame_graph_switches_between_latency_and_cpu_and_colours_by_kind(page):
    expect(box(page, "preprocess, 400 ms, 40.0%")).to_contain_class("fill-python")
    expect(box(page, "[wait: sleep], 100 ms, 10.0%")).to_contain_class("fill-wait")
    expect(page.locator(".flame")).not_to_contain_text("idle_loop")
    widths = [box(page, label).bounding_box()["width"] for label in ("forward, 300 ms, 30.0%", "all, 1.000 s, 100.0%")]
    assert widths[0] / widths[1] == pytest.approx(0.3, abs=0.001)

    press_button(page, "CPU")
    expect(box(page, "idle_loop, 400 ms, 25.0%")).to_contain_class("fill-spin")
    expect(box(page, "dgemm, 300 ms, 18.8%").first).to_contain_class("fill-native")
    box(page, "forward, 600 ms, 37.5%").hover()
    expect(page.get_by_role("tooltip")).to_contain_text(f"{SHOWN_FOLDER}/app.py")


def test_the_flame_graph_searches_zooms_and_inverts(page):
    page.get_by_label("Search functions").fill("DGE")
    expect(page.get_by_role("status")).to_have_text("Matches hold 300 ms, 30.0%")
    expect(page.locator(".box.match")).to_have_text(["dgemm", "dgemm"])
    page.get_by_label("Search functions").fill("a")  # In main, and in much that main calls: counted once.
    expect(page.get_by_role("status")).to_have_text("Matches hold 1.000 s, 100.0%")

    box(page, "save, 100 ms, 10.0%").click()
    expect(page.locator(".box")).to_have_text(["all", "main", "save", "[wait: sleep]"])
    assert len({element.bounding_box()["width"] for element in page.locator(".box").all()}) == 1
    press_button(page, "Reset zoom")
    expect(box(page, "preprocess, 400 ms, 40.0%")).to_be_visible()

    press_button(page, "Inverted")
    box(page, "dgemm, 300 ms, 30.0%").click()
    expect(page.locator(".box")).to_have_text(["all", "dgemm", "forward", "[pool thread]", "main", "forward", "main"])
    expect(box(page, "main, 150 ms, 15.0%")).to_have_count(2)


def test_the_timeline_shows_cpus_states_regions_and_operators(page):
    chart, tip = page.locator(".uplot canvas"), page.get_by_role("tooltip")
    useful, spin = colour_of(page, "useful"), colour_of(page, "spin")
    assert [pixel(chart, x, y) for x in (0.3, 0.6) for y in (0.25, 0.6)] == [spin, useful, useful, useful]
    point_at(page, page.locator(".plot-area"), 0.2)
    expect(tip.locator("dd")).to_have_text(["1.00", "1.00"])

    main, worker = page.locator(".lane canvas").all()
    assert [pixel(worker, x, 0.5) for x in (0.2, 0.5, 0.9)] == [spin, useful, colour_of(page, "idle")]
    assert [pixel(main, 0.64, y) for y in (0.3, 0.9)] == [colour_of(page, "region"), colour_of(page, "operator")]
    point_at(page, main, 0.75)
    expect(tip.locator("dt")).to_have_text(["waiting"])
    for row, name, length in [
        (1, "model", "300"),
        (2, MARKUP, "100"),
        (3, "aten::linear", "280"),
        (4, "aten::addmm", "200"),
    ]:
        point_at(page, main, 0.5, y=17 * row + 8)
        expect(tip.locator("strong")).to_have_text(name)
        expect(tip.locator("dd").last).to_have_text(f"{length} ms")


def test_the_functions_table_sorts_and_filters(page):
    open_tab(page, "Functions")
    expect_row(
        page, "Functions", ["forward", "app.py", "python", "0 0.0%", "300 ms 30.0%", "0 0.0%", "600 ms 37.5%", "2.0"]
    )
    first = table(page, "Functions").locator("td").first
    expect(first).to_have_text("preprocess")
    press_button(page, "Self CPU")
    expect(first).to_have_text("dgemm")
    press_button(page, "Total latency")
    expect(first).to_have_text("main")
    press_button(page, "Total latency")
    expect(first).to_have_text("idle_loop")
    page.get_by_label("Filter functions").fill("libblas")
    expect_column(page, "Functions", 1, ["idle_loop", "dgemm"])


def test_the_source_has_each_lines_latency_and_cores(page):
    open_tab(page, "Functions")
    table(page, "Functions").get_by_role("button", name="app.py").first.click()
    lines = {
        2: ["400 ms 40.0%", "", "1.0", "400 ms", "2", f'return "{MARKUP}"'],
        3: ["", "", "", "", "3", "def forward():"],
        9: ["300 ms 30.0%", "", "2.0", "600 ms", "9", "forward()"],
    }
    for line, cells in lines.items():
        expect(page.locator(f'[data-line="{line}"] td')).to_have_text(cells)


def test_the_tables_of_regions_operators_and_requests(page):
    open_tab(page, "Regions")
    expect_column(page, "Regions", 1, ["prepare", MARKUP, "model"])
    expect_row(page, "Regions", ["model", "1", "300 ms", "100 ms", "300 ms", "600 ms", "0", "2.0"])
    press_button(page, "Calls")
    expect_column(page, "Regions", 2, ["2", "1", "1"])

    open_tab(page, "Operators")
    expect_row(page, "Operators", ["aten::linear", "1", "280 ms", "80.0 ms", "280 ms", "560 ms", "0", "2.0"])

    open_tab(page, "Requests")
    expect_row(
        page, "Requests by name", ["GET /text", "2", "200 ms", "280 ms", "298 ms", "0", "200 ms", "0", "0", "0", ""]
    )
    expect_row(page, "Single requests", [MARKUP, "3", "raised", "700 ms", "100 ms", "0", "0", "0", "0", "100 ms", ""])


def test_names_stay_text_in_every_view(page):
    for name in ODD_NAMES:
        expect(box(page, f"{name}, 40.0 ms, 4.0%")).to_have_text(name)
    box(page, f"{MARKUP}, 40.0 ms, 4.0%").hover()
    expect(page.get_by_role("tooltip").locator("strong")).to_have_text(MARKUP)
    expect(page.locator(".lane span").last).to_have_text("101 w<b>\\x1b[2J")
    for tab in ("Functions", "Source", "Regions", "Requests"):
        open_tab(page, tab)
        expect(page.get_by_role("tabpanel")).to_contain_text(MARKUP)
        expect(page.get_by_role("tabpanel").locator("b")).to_have_count(0)
    expect(page.locator("script")).to_have_count(3)


def test_a_page_with_less_detail_says_so_and_counts_recursion_once(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["perflat.report.page.profile_data"], "MAX_NODES", 100)
    run = Synthetic(300)
    for ms in range(300):
        run.run(MAIN, ms, ms + 1, ["main", "walk", "walk", "walk", f"visit{ms}", "hot"])
    for tid in range(101, 112):
        run.thread(tid)
    (tmp_path / "page.html").write_bytes(profile_page(run.profile(), with_source=False))
    page = open_page(tmp_path / "page.html")
    expect(page.get_by_role("list", name="Detail left out")).to_contain_text("[rare calls] in place of their inner")
    expect(page.locator(".flame")).to_contain_text("[rare calls]")
    press_button(page, "Show more of the 12 threads")
    expect(page.locator(".lane")).to_have_count(12)
    open_tab(page, "Functions")
    whole = "300 ms 100.0%"
    expect_row(page, "Functions", ["hot", "app.py", "python", whole, whole, whole, whole, "1.0"])
    expect_row(page, "Functions", ["walk", "app.py", "python", "0 0.0%", whole, "0 0.0%", whole, "1.0"])
