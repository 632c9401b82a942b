"""Everything leads somewhere, and the address keeps the selection. The numbers are those of scenes.py."""

import html

import pytest

from perflat.report.page import profile_page
from tests.report.page.looking import (
    box,
    choose_measure,
    click_bar,
    expect,
    expect_column,
    expect_marked,
    expect_selected,
    field,
    follow,
    open_tab,
    own_lines,
    press_button,
    table,
    type_range,
)
from tests.report.page.scenes import server, training_loop

pytestmark = pytest.mark.heavy

COMPREHENSION = "return [decode(item) for item in items]"


def test_a_finding_leads_to_its_line(loop):
    loop.get_by_role("list", name="Findings").get_by_role("link", name="data/__init__.py:152").first.press("Enter")
    expect_marked(loop, COMPREHENSION)


def test_a_shared_link_to_a_line_shows_it(open_page, loop_html):
    expect_marked(open_page(loop_html, "tab=Source&file=data/__init__.py&line=152"), COMPREHENSION)


def test_a_warning_leads_to_its_line(open_page, tmp_path):
    profile = training_loop(tmp_path).profile()
    profile.notes.append("So model/__init__.py:4 may have too much, unlike other/train.py:2.")
    (tmp_path / "page.html").write_bytes(profile_page([profile]))
    page = open_page(tmp_path / "page.html")
    page.get_by_role("list", name="Warnings").get_by_role("link").click()
    expect_marked(page, "return x @ w")


def test_an_overview_row_leads_to_its_line(loop):
    follow(own_lines(loop), "head model/__init__.py:4")
    expect_marked(loop, "return x @ w")


@pytest.mark.parametrize(
    ("function", "line"),
    [("load.<locals>.<listcomp>", COMPREHENSION), ("mkl_blas_def_sgemm_kernel_0_zen", "return mlp(x)")],
)
def test_a_function_leads_to_its_line_or_to_the_one_that_calls_it(loop, function, line):
    open_tab(loop, "Functions")
    follow(table(loop, "Functions"), function)
    expect_marked(loop, line)


@pytest.mark.parametrize("way", ["link", "key", "control"])
def test_a_flame_box_leads_to_its_line(page, way):
    save = box(page, "save, 100 ms, 10.0%")
    if way == "key":
        save.press("s")
    else:
        save.click(modifiers=["Control"] * (way == "control"))
    if way == "link":
        follow(page.locator(".zoomed"), "app.py:6")
    expect_marked(page, "time.sleep(0.1)")


@pytest.mark.parametrize(
    ("sort", "name", "row", "lines", "total"),
    [
        ("Region", "compute", 2, ["forward", "head"], "180 ms"),
        ("Layer", "h.*.mlp", 3, ["forward"], "120 ms"),
        ("Operator", "aten::addmm", 5, ["forward"], "56.0 ms"),
    ],
)
def test_a_name_in_its_table_or_on_the_timeline_narrows_every_view(loop, sort, name, row, lines, total):
    choose_measure(loop, "CPU")
    open_tab(loop, f"{sort}s")
    table(loop, f"{sort}s").get_by_role("link", name=name, exact=True).press("Enter")
    chosen = loop.get_by_role("region", name=f"Selected {sort.lower()}")
    expect(chosen).to_be_focused()
    expect(chosen.locator("tbody code")).to_have_text(lines)
    expect(own_lines(loop).locator("code")).to_have_text(lines)
    open_tab(loop, "Flame graph")
    expect(box(loop, f"all, {total}, 100.0%")).to_be_visible()
    press_button(loop, f"Clear {sort.lower()}")
    expect_selected(loop)

    click_bar(loop, "100", 43 / 420, row)
    expect_selected(loop, f"{sort} {name}")
    follow(chosen, "forward model/__init__.py:2")
    expect_marked(loop, "return mlp(x)")


def test_a_region_has_its_own_findings(loop):
    findings = loop.get_by_role("list", name="Findings")
    expect(findings).to_contain_text("data/__init__.py")
    open_tab(loop, "Regions")
    follow(table(loop, "Regions"), "compute")
    expect(findings).not_to_contain_text("data/__init__.py")
    expect(findings).to_contain_text("model/__init__.py:2")
    expect(loop.locator(".whose")).to_have_text("")


def test_a_request_shows_its_own_path_and_what_ran_instead(open_run):
    page = open_run(server(), "tab=Requests")
    follow(table(page, "Single requests"), "2")
    expect_selected(page, "Request 2: quick")
    expect(table(page, "Lines on its critical path").locator("tbody td:first-child")).to_have_text(
        ["result app.py:1 [queued: pool]", "lookup app.py:1"]
    )
    expect(table(page, "What ran instead").locator("td")).to_have_text(["50.0 ms", "pool", "slow", "handle > render"])
    open_tab(page, "Flame graph")
    expect(box(page, "lookup, 20.0 ms, 28.6%")).to_be_visible()
    expect(page.locator(".flame")).not_to_contain_text("render")

    press_button(page, "Clear request")
    click_bar(page, "Requests", 0.2, 0)
    expect_selected(page, "Request 1: slow")
    for number, shown in ((3, "Request 3: ping"), (99, "The whole run: this page has no Request 99")):
        field(page, "Go to id").fill(str(number))
        page.keyboard.press("Enter")
        expect_selected(page, shown)
    follow(table(page, "Requests by name"), "ping")
    expect_column(page, "Single requests", 2, ["3", "4"])


def test_reload_back_and_a_shared_link_keep_the_selection(loop):
    type_range(loop, 0.1, 0.2)
    press_button(loop, "Zoom to range")
    click_bar(loop, "100", 0.5, 1)
    choose_measure(loop, "CPU")
    open_tab(loop, "Flame graph")
    loop.locator(".box", has_text="forward").click()
    loop.get_by_label("Search functions").press_sequentially("mkl")
    expect(loop.locator(".box.match")).to_have_count(1)
    shown = loop.locator("main").aria_snapshot()
    assert "time=0.1,0.2&view=0.1,0.2&region=step" in loop.url

    loop.reload()
    expect(loop.locator(".lane").first).to_be_visible()
    assert loop.locator("main").aria_snapshot().replace(" [active]", "") == shown.replace(" [active]", "")
    loop.go_back()
    expect(loop.get_by_label("Search functions")).to_have_value("")
    for _ in range(4):
        loop.go_back()
    expect_selected(loop, "100 ms to 200 ms")
    loop.go_forward()
    expect_selected(loop, "Region step", "100 ms to 200 ms")


def test_an_address_that_makes_no_sense_shows_the_whole_run(open_page, scene_html):
    page = open_page(scene_html, "time=x,1&view=9&tab=Nope&measure=toString&zoom=99.a&file=gone.py&line=%&layer=<b>")
    expect_selected(page, "The whole run: this page has no Layer <b>")
    expect(box(page, "all, 1.000 s, 100.0%")).to_be_visible()


def test_the_links_work_in_a_frame_without_an_address(open_page, loop_html, tmp_path):
    framed = f'<iframe sandbox="allow-scripts" width=1200 height=720 srcdoc="{html.escape(loop_html.read_text())}">'
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8><main>{framed}</iframe></main>")
    page = open_page(tmp_path / "notebook.html")
    frame = page.frame_locator("iframe")
    follow(own_lines(frame), "head model/__init__.py:4")
    expect_marked(frame, "return x @ w")
    assert page.url.endswith("notebook.html#")
