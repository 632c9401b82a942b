"""Each view of the page, in Chromium. The numbers are those of tests/scene.py."""

import re

import pytest

from perflat.analysis.query.operators import operator_table
from perflat.report.page import profile_page, stack_sums
from tests.marked import Marked
from tests.report.page.looking import (
    box,
    choose_measure,
    colour_of,
    expect,
    expect_column,
    expect_row,
    lane,
    open_tab,
    own_lines,
    pixel,
    point_at,
    press_button,
    table,
    type_range,
)
from tests.report.page.scenes import training_loop
from tests.scene import MARKUP, ODD_NAMES, SHOWN_FOLDER
from tests.synthetic import MAIN, Synthetic
from tests.traces import item_in_a_loop

pytestmark = pytest.mark.heavy


def test_the_first_screen_has_the_findings_and_the_users_lines_in_each_measure(page):
    cells = own_lines(page).locator("td")
    expect(cells.nth(0)).to_have_text("preprocess app.py:2")
    expect(cells.nth(4)).to_have_text("forward app.py:4 dgemm")
    for number, text in ((5, "30.0% 300 ms"), (6, "30.0% 300 ms"), (7, "37.5% 600 ms")):
        expect(cells.nth(number)).to_have_text(text)
    expect(cells.nth(12)).to_have_text("save app.py:6 [wait: sleep]")
    expect(page.locator(".figures dd")).to_have_text(["1.000 s", "1.600 s", "400 ms", "1.2"])
    findings = page.get_by_role("list", name="Findings")
    expect(findings).to_contain_text("Serial Python is 60% of the wall clock")
    for part in (table(page, "Your own lines"), findings):
        expect(part).to_be_in_viewport(ratio=1)


def test_the_flame_graph_switches_between_latency_and_cpu_and_colours_by_kind(page):
    expect(box(page, "preprocess, 400 ms, 40.0%")).to_contain_class("fill-python")
    expect(box(page, "[wait: sleep], 100 ms, 10.0%")).to_contain_class("fill-wait")
    expect(page.locator(".flame")).not_to_contain_text("idle_loop")
    widths = [box(page, label).bounding_box()["width"] for label in ("forward, 300 ms, 30.0%", "all, 1.000 s, 100.0%")]
    assert widths[0] / widths[1] == pytest.approx(0.3, abs=0.001)

    choose_measure(page, "CPU")
    expect(box(page, "idle_loop, 400 ms, 25.0%")).to_contain_class("fill-spin")
    expect(box(page, "dgemm, 600 ms, 37.5%")).to_contain_class("fill-native")
    box(page, "forward, 600 ms, 37.5%").hover()
    expect(page.get_by_role("tooltip")).to_contain_text(f"{SHOWN_FOLDER}/app.py")


def test_the_flame_graph_searches_zooms_and_inverts(open_page, scene_html):
    page = open_page(scene_html, "unfold=yes")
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

    main, worker = lane(page, "100"), lane(page, "101")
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
    times = ["0 0.0%", "300 ms 30.0%"] * 2 + ["0 0.0%", "600 ms 37.5%"]
    expect_row(page, "Functions", ["forward python app.py", *times, "2.0"], "forward")
    first = table(page, "Functions").locator("td code").first
    expect(first).to_have_text("preprocess")
    press_button(page, "Self CPU")
    expect(first).to_have_text("dgemm")
    press_button(page, "Total latency")
    expect(first).to_have_text("main")
    press_button(page, "Total latency")
    expect(first).to_have_text("idle_loop")
    page.get_by_label("Filter functions").fill("libblas")
    expect(table(page, "Functions").locator("td code")).to_have_text(["idle_loop", "dgemm"])


def test_the_source_has_each_lines_times_and_cores(page):
    open_tab(page, "Source")
    lines = {
        2: ["400 ms 40.0%", "400 ms 40.0%", "400 ms 25.0%", "1.0", "", "2", f'return "{MARKUP}"'],
        3: ["", "", "", "", "", "3", "def forward():"],
        9: ["300 ms 30.0%", "300 ms 30.0%", "600 ms 37.5%", "2.0", "", "9", "forward()"],
    }
    for line, cells in lines.items():
        expect(page.locator(f'[data-line="{line}"] td')).to_have_text(cells)


def test_the_tables_of_regions_operators_and_requests(page):
    open_tab(page, "Regions")
    expect_column(page, "Regions", 1, ["prepare", "model", MARKUP])
    expect_row(
        page, "Regions", ["model", "1", "300 ms", "300 ms", "100 ms", "300 ms", "600 ms", "2.0", *["300 ms"] * 4]
    )
    press_button(page, "Calls")
    expect_column(page, "Regions", 2, ["2", "1", "1"])

    open_tab(page, "Operators")
    expect_row(page, "Operators", ["aten::linear", "1", "280 ms", "280 ms", "80.0 ms", "280 ms", "560 ms", "2.0", "0"])

    open_tab(page, "Requests")
    expect_row(
        page,
        "Requests by name",
        ["GET /text", "2", "200 ms", "280 ms", "298 ms", "300 ms", "200 ms", "0", "200 ms", "0", "0", "0", ""],
    )
    expect_row(page, "Single requests", [MARKUP, "3", "raised", "700 ms", "100 ms", "0", "0", "0", "0", "100 ms", ""])


def test_names_stay_text_in_every_view(page):
    for name in ODD_NAMES:
        expect(box(page, f"{name}, 40.0 ms, 4.0%")).to_have_text(name)
    box(page, f"{MARKUP}, 40.0 ms, 4.0%").hover()
    expect(page.get_by_role("tooltip").locator("strong")).to_have_text(MARKUP)
    expect(page.locator(".lane span").last).to_have_text("w<b>\\x1b[2J 101")
    for tab in ("Functions", "Source", "Regions", "Requests"):
        open_tab(page, tab)
        expect(page.get_by_role("tabpanel")).to_contain_text(MARKUP)
        expect(page.get_by_role("tabpanel").locator("b")).to_have_count(0)
    expect(page.locator("script")).to_have_count(3)


def test_a_page_with_less_detail_says_so_and_counts_recursion_once(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(stack_sums, "MAX_NODES", 100)
    run = Synthetic(300)
    for ms in range(300):
        run.run(MAIN, ms, ms + 1, ["main", "walk", "walk", "walk", f"visit{ms}", "hot"])
    (tmp_path / "page.html").write_bytes(profile_page([run.profile()], with_source=False))
    page = open_page(tmp_path / "page.html")
    expect(page.get_by_role("list", name="Detail left out")).to_contain_text("[rare calls] in place of their inner")
    expect(page.locator(".flame")).to_contain_text("[rare calls]")
    open_tab(page, "Functions")
    whole = "300 ms 100.0%"
    expect_row(page, "Functions", ["hot python app.py", *[whole] * 6, "1.0"], "hot")
    expect_row(page, "Functions", ["walk python app.py", *["0 0.0%", whole] * 3, "1.0"], "walk")


def test_a_page_made_in_windows_says_how_much_its_findings_go_by(perflat, open_page):
    training_loop(perflat.folder).write(perflat.folder / "perflat.data")
    perflat.run("view", env={"PERFLAT_WINDOW_ROWS": "500"})
    page = open_page(perflat.folder / "perflat.html", "tab=Regions")
    expect(page.locator(".figures dd").first).to_have_text("420 ms")
    expect_column(page, "Regions", 2, ["20", "20"])
    expect(page.locator(".whose")).to_have_text(re.compile(r"go by an evenly spread [\d.]+% of the time"))
    type_range(page, 0.1, 0.2)
    expect(page.locator(".whose")).to_have_text(re.compile(r"those of the whole run, by an evenly spread"))


def test_the_flame_graph_folds_calls_within_libraries(loop):
    choose_measure(loop, "CPU")
    expect(loop.locator(".flame")).to_contain_text("layer h.*.mlp")
    expect(loop.locator(".flame")).not_to_contain_text("dispatch")
    press_button(loop, "Fold libraries")
    expect(loop.locator(".flame")).to_contain_text("dispatch")


def test_critical_time_leads_where_work_overlaps(loop):
    expect(loop.get_by_role("group", name="Measure").locator("[aria-pressed=true]")).to_have_text("Critical")
    expect(own_lines(loop).filter(has_text="log_stats").locator("b")).to_have_text(
        ["0.0%", re.compile("^[1-9]"), re.compile("^[1-9]")]
    )
    expect(loop.locator(".flame")).not_to_contain_text("log_stats")
    choose_measure(loop, "Latency")
    expect(loop.locator(".flame")).to_contain_text("log_stats")


def test_the_critical_path_runs_along_the_lane_that_holds_the_run_up(loop):
    path = loop.locator("canvas.path")
    top, height = path.bounding_box()["y"], path.bounding_box()["height"]
    for share, on_path, off_path in ((0.4, "200", "100"), (0.99, "100", "200")):
        on, off = ((lane(loop, title).bounding_box()["y"] - 2 - top) / height for title in (on_path, off_path))
        assert (pixel(path, share + 0.003, on), pixel(path, share + 0.003, off)) == (colour_of(loop, "path"), [0, 0, 0])


def test_a_lane_is_named_for_its_threads_function(open_run):
    run = Synthetic(10)
    run.run(run.thread(101), 0, 10, ["consume"])
    expect(open_run(run).locator(".lane")).to_have_text(["python 100", "consume 101"])


def test_lanes_go_by_process_and_time_and_hundreds_of_threads_take_few_rows(open_run):
    run = Synthetic(100)
    run.run(MAIN, 0, 100, ["main"])
    for number in range(64):
        run.run(run.thread(300 + number, 20, name=f"blas-{number}"), 20, 30, ["blas.so!gemm"], cpu=1 + number)
    for number in range(200):
        run.thread(1000 + number, 50, pid=1000 + number, name="worker")
    run.thread(900, 10, name="early")
    run.thread(150, 40, pid=150, name="loader")
    page = open_run(run)
    titles = [
        "Process 100 python",
        "python 100",
        "early 900",
        "64 × blas-0",
        "Process 150 loader",
        "loader 150",
        "200 processes: worker",
    ]
    expect(page.locator(".lanes > h3, .lane")).to_have_text(titles)
    assert pixel(lane(page, "64 ×"), 0.25, 0.1) == colour_of(page, "useful")
    press_button(page, "64 × blas-0")
    page.get_by_role("button", name="Show more threads").click()
    expect(page.locator(".lane", has_text="blas-")).to_have_count(65)


def test_operators_in_a_range_after_collection_stopped(open_page, loop_html):
    page = open_page(loop_html, "tab=Operators&time=0.32,0.4")
    expect_column(page, "Operators", 1, ["[not collected]"])
    page = open_page(loop_html, "tab=Operators&time=0.29,0.32")
    expect_column(page, "Operators", 1, ["[not collected]", "[outside any operator]"])


def test_an_operators_spin_cpu_and_cores_can_be_reconciled(open_run):
    run = Marked(300)
    run.thread(101)
    run.run(MAIN, 0, 300, ["main", "blas.so!gemm"])
    run.run(101, 0, 100, ["blas.so!gemm"], cpu=1, caller=["main"])
    run.run(101, 100, 300, ["blas.so!idle*"], cpu=1)
    run.operator("mm", 0, 300)
    page = open_run(run, "tab=Operators")
    expect(table(page, "Operators").locator("th")).to_contain_text(["Total", "Useful CPU", "Cores", "Spin"])
    expect_row(page, "Operators", ["mm", "1", *["300 ms"] * 4, "400 ms", "1.3", "200 ms"])


def test_source_files_have_telling_names_and_a_range_keeps_the_file(loop):
    open_tab(loop, "Source")
    files = loop.get_by_label("Source file")
    shown = files.input_value()
    assert {"data/__init__.py", "model/__init__.py"} < {o.get_attribute("value") for o in files.locator("option").all()}
    type_range(loop, 0.4, 0.42)
    expect(loop.locator(".chips")).to_contain_text("400 ms")
    assert files.input_value() == shown == "data/__init__.py"
    expect(files.locator("option[value='model/__init__.py']")).to_contain_text("%")


def test_functions_fit_a_narrow_window_with_whole_names(open_page, loop_html):
    page = open_page(loop_html, "tab=Functions", width=900)
    assert page.locator(".scroller").evaluate("frame => frame.scrollWidth <= frame.clientWidth")
    expect(table(page, "Functions").locator("th")).to_have_count(8)
    line_counts = (
        table(page, "Functions")
        .locator("td code")
        .evaluate_all("names => names.map(name => new Set([...name.getClientRects()].map(box => box.top)).size)")
    )
    assert set(line_counts) == {1}
    expect(table(page, "Functions")).to_contain_text("mkl_blas_def_sgemm_kernel_0_zen")


def test_a_gpu_stream_has_a_lane_with_its_kernels(open_page, tmp_path):
    profile = item_in_a_loop().load(tmp_path)
    (tmp_path / "page.html").write_bytes(profile_page([profile]))
    page = open_page(tmp_path / "page.html", "measure=critical")
    stream = lane(page, "GPU 0 stream 7")
    assert [pixel(stream, share, 0.25) for share in (0.2, 0.6)] == [colour_of(page, name) for name in ("gpu", "idle")]
    point_at(page, stream, 0.2, y=42)
    expect(page.get_by_role("tooltip").locator("strong")).to_contain_text("gemm")
    expect(page.locator(".box", has_text="gemm")).to_contain_class("fill-gpu")
    open_tab(page, "Functions")
    expect(table(page, "Functions").locator("tr", has_text="gemm").locator(".swatch")).to_contain_class("fill-gpu")
    open_tab(page, "Operators")
    rows = table(page, "Operators").locator("tbody tr")
    for name, seconds in operator_table(profile)[["op", "critical_seconds"]].to_numpy():
        expect(rows.filter(has_text=name).locator("td").nth(3)).to_have_text(f"{seconds * 1e6:.0f} µs")
