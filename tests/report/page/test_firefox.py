"""The main paths, in Firefox."""

import pytest

from tests.browser import firefox_page
from tests.report.page.looking import (
    box,
    click_bar,
    colour_of,
    expect,
    expect_marked,
    expect_selected,
    follow,
    lane,
    open_tab,
    own_lines,
    pixel,
    point_at,
    table,
    type_range,
)
from tests.report.page.scenes import server

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def tab():
    with firefox_page() as page:
        yield page


def test_from_a_finding_to_its_line_and_back(loop):
    follow(loop.get_by_role("list", name="Findings"), "data/__init__.py:152")
    expect_marked(loop, "return [decode(item) for item in items]")
    loop.evaluate("history.back()")
    expect(loop.get_by_role("tab", selected=True)).to_have_text("Flame graph")


def test_a_range_a_region_and_a_zoom_survive_a_reload(page):
    assert pixel(lane(page, "101"), 0.5, 0.5) == colour_of(page, "useful")
    for share, act in ((0.2, page.mouse.down), (0.6, page.mouse.up)):
        point_at(page, page.locator(".plot-area"), share)
        act()
    expect(page.locator(".chips")).to_contain_text(" to ")
    type_range(page, 0.65, 0.8)
    click_bar(page, "100", 0.69, 1)
    open_tab(page, "Flame graph")
    box(page, "forward, 50.0 ms, 100.0%").click()
    page.reload()
    expect_selected(page, "Region model ×650 ms to 800 ms ×")
    expect(own_lines(page).locator("code")).to_have_text(["forward"])
    expect(page.locator(".zoomed")).to_have_text("forward app.py:4")


def test_a_single_request(open_run):
    page = open_run(server(), "tab=Requests")
    follow(table(page, "Single requests"), "2")
    expect(table(page, "What ran instead")).to_contain_text("handle > render")
