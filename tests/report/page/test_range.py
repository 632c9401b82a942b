"""Selecting a time range, with the mouse and from the keyboard."""

import pytest

from tests.harness import USERS, Perflat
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
    type_range,
)
from tests.scene import MARKUP

pytestmark = pytest.mark.heavy


def shown_range(page):
    return [float(page.get_by_role("spinbutton", name=label).input_value()) for label in ("From", "To")]


def test_a_range_narrows_every_view(page):
    type_range(page, 0.3, 0.5)
    expect(page.locator(".figures dd")).to_have_text(["200 ms", "400 ms", "100 ms", "1.5"])
    expect(page.get_by_role("region", name="Latency").locator("li b")).to_have_text(["50.0%", "50.0%"])
    expect(page.get_by_role("region", name="CPU time").locator("li b")).to_have_text(["50.0%", "25.0%", "25.0%"])
    expect(box(page, "preprocess, 100 ms, 50.0%")).to_be_visible()
    expect(page.locator(".flame")).not_to_contain_text("save")
    open_tab(page, "Functions")
    expect_row(
        page, "Functions", ["main", "app.py", "python", "0 0.0%", "200 ms 100.0%", "0 0.0%", "300 ms 75.0%", "1.5"]
    )
    open_tab(page, "Source")
    expect(page.locator('[data-line="9"] td').first).to_have_text("100 ms 50.0%")
    expect(page.locator('[data-line="10"] td').first).to_have_text("")
    open_tab(page, "Regions")
    expect_column(page, "Regions", 1, ["prepare", MARKUP, "model"])
    expect_column(page, "Regions", 2, ["1", "1", "1"])
    expect_column(page, "Regions", 4, ["100 ms", "80.0 ms", "20.0 ms"])
    open_tab(page, "Operators")
    expect_column(page, "Operators", 3, ["50.0 ms", "90.0 ms"])
    open_tab(page, "Requests")
    expect_column(page, "Single requests", 2, ["2"])

    press_button(page, "Clear range")
    expect_column(page, "Single requests", 2, ["2", "1", "3"])
    open_tab(page, "Flame graph")  # It was hidden while the range changed.
    expect(box(page, "preprocess, 400 ms, 40.0%")).to_be_visible()


def test_a_dragged_range_has_the_numbers_of_the_report(page, scene_html):
    plot = page.locator(".plot-area")
    point_at(page, plot, 0.77)
    page.mouse.down()
    point_at(page, plot, 0.33)
    page.mouse.up()
    expect(page.locator(".selection")).to_be_visible()
    start, end = shown_range(page)
    assert (start, end) == pytest.approx((0.33, 0.77), abs=0.003)

    report = Perflat(scene_html.parent, USERS[0]).json("report", "--sort", "function", "--time", f"{start},{end}")
    shares = {row["function"]: row["latency_seconds"] / (end - start) for row in report["rows"]}
    latency = page.get_by_role("region", name="Latency")
    for name in ("forward", "preprocess", "save"):
        expect(latency.locator("li", has_text=name).locator("b")).to_have_text(f"{shares[name]:.1%}")

    press_button(page, "Zoom to range")
    expect(page.get_by_role("button", name="Zoom out")).to_be_enabled()
    assert pixel(page.locator(".lane canvas").last, 0.25, 0.5) == colour_of(page, "useful")
    plot.click(force=True)
    expect(page.locator(".selection")).to_have_count(0)


def test_a_request_selects_its_own_time(page):
    open_tab(page, "Requests")
    table(page, "Single requests").get_by_role("button", name="700 ms").click()
    expect(page.get_by_role("region", name="Latency").locator("li code")).to_have_text(["save"])
    expect(page.get_by_role("region", name="CPU time").locator("li")).to_have_count(0)
    assert shown_range(page) == [0.7, 0.8]


def test_a_range_beyond_the_recording_is_cut_to_it(page):
    type_range(page, -5, 1e9)
    expect(page.locator(".range-banner")).to_contain_text("Showing 0 to 1.000 s")


def test_everything_works_from_the_keyboard(page):
    def tab_to(target):
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    banner = page.locator(".range-banner")
    tab_to(page.get_by_role("group", name="Select a time range"))
    for key, text in [
        ("ArrowRight", "0 to 50.0 ms"),
        ("ArrowRight", "50.0 ms to 100 ms"),
        ("Shift+ArrowRight", "50.0 ms to 150 ms"),
    ]:
        page.keyboard.press(key)
        expect(banner).to_contain_text(text)
    page.keyboard.press("Escape")
    expect(banner).to_have_count(0)

    tab_to(box(page, "all, 1.000 s, 100.0%"))
    for key in ("ArrowDown", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(box(page, "forward, 300 ms, 30.0%")).to_be_focused()
    expect(page.get_by_role("tooltip").locator("strong")).to_have_text("forward")
    page.keyboard.press("Enter")
    expect(page.locator(".flame")).not_to_contain_text("preprocess")
    expect(box(page, "forward, 300 ms, 30.0%")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".flame")).to_contain_text("preprocess")

    page.get_by_role("tab", name="Flame graph").focus()
    page.keyboard.press("ArrowRight")
    tab_to(page.get_by_role("button", name="Total CPU"))
    page.keyboard.press("Space")
    expect(table(page, "Functions").locator("td").first).to_have_text("main")
