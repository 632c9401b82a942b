"""Selecting a time range, with the mouse and from the keyboard."""

import pytest

from tests.report.page.looking import (
    box,
    colour_of,
    expect,
    expect_column,
    expect_row,
    expect_selected,
    field,
    lane,
    open_tab,
    own_lines,
    pixel,
    point_at,
    press_button,
    table,
    type_range,
)
from tests.scene import MARKUP

pytestmark = pytest.mark.heavy


def shown_range(page):
    return [float(field(page, label).input_value()) for label in ("From", "To")]


def test_a_range_narrows_every_view(page):
    type_range(page, 0.3, 0.5)
    expect(page.locator(".figures dd")).to_have_text(["200 ms", "400 ms", "100 ms", "1.5"])
    expect(own_lines(page).locator("td:nth-child(3) b")).to_have_text(["50.0%", "50.0%", "0.0%"])
    expect(page.locator(".whose")).to_contain_text("perflat report --time 0.3,0.5")
    expect(box(page, "preprocess, 100 ms, 50.0%")).to_be_visible()
    expect(page.locator(".flame")).not_to_contain_text("save")
    open_tab(page, "Source")
    expect(page.locator('[data-line="9"] td').first).to_have_text("100 ms 50.0%")
    expect(page.locator('[data-line="10"] td').first).to_have_text("")
    open_tab(page, "Regions")
    expect_row(page, "Regions", [MARKUP, "1", *["80.0 ms"] * 4, "160 ms", "2.0", *["80.0 ms"] * 4])
    open_tab(page, "Operators")
    expect_column(page, "Operators", 3, ["50.0 ms", "90.0 ms", "10.0 ms"])
    open_tab(page, "Requests")
    expect_column(page, "Single requests", 2, ["2"])

    press_button(page, "Clear range")
    expect(page.get_by_role("group", name="Selection")).to_be_focused()
    expect_column(page, "Single requests", 2, ["2", "1", "3"])
    open_tab(page, "Flame graph")  # It was hidden while the range changed.
    expect(box(page, "preprocess, 400 ms, 40.0%")).to_be_visible()


def test_a_range_is_dragged_and_zoomed_to(page):
    plot = page.locator(".plot-area")
    point_at(page, plot, 0.77)
    page.mouse.down()
    point_at(page, plot, 0.33)
    page.mouse.up()
    expect(page.locator(".chips")).to_contain_text(" to ")
    assert shown_range(page) == pytest.approx((0.33, 0.77), abs=0.003)
    press_button(page, "Zoom to range")
    expect(page.get_by_role("button", name="Zoom out")).to_be_enabled()
    expect(page.get_by_role("button", name="Zoom to range")).to_be_focused()
    assert pixel(lane(page, "101"), 0.25, 0.5) == colour_of(page, "useful")


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        (["0.3", "Tab", "0.4", "Tab"], "300 ms to 400 ms"),
        (["0.3", "Enter"], "300 ms to 1.000 s"),
        (["0.15", "Tab", "0.4", "Enter"], "150 ms to 400 ms"),
        (["-5", "Tab", "1000", "Enter"], "0 to 1.000 s"),
    ],
)
def test_a_range_is_typed_over_another(open_page, scene_html, keys, shown):
    page = open_page(scene_html, "time=0.1,0.2")
    field(page, "From").select_text()
    for key in keys:
        (page.keyboard.press if key.isalpha() else page.keyboard.type)(key)
    expect_selected(page, shown)


def test_a_double_click_on_a_box_zooms_once_and_moves_nothing(open_page, scene_html):
    page = open_page(scene_html, "time=0.3,0.8")
    page.locator("main > :last-child .hint").scroll_into_view_if_needed()
    before = page.locator(".flame").bounding_box()["y"]
    box(page, "save, 100 ms, 20.0%").dblclick()
    expect(page.locator(".box")).to_have_text(["all", "main", "save", "[wait: sleep]"])
    expect_selected(page, "300 ms to 800 ms")
    assert page.locator(".flame").bounding_box()["y"] == before


def test_a_zoomed_view_follows_the_range(open_page, scene_html):
    page = open_page(scene_html, "time=0.1,0.2&view=0.1,0.2")
    page.get_by_role("group", name="Select a time range").focus()
    for _ in range(22):
        page.keyboard.press("ArrowRight")
    expect_selected(page, "210 ms to 310 ms")
    assert page.locator(".selection").bounding_box()["width"] == page.locator(".plot-area").bounding_box()["width"]


def test_everything_works_from_the_keyboard(page):
    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    banner = page.locator(".chips")
    tab_to(page.get_by_role("group", name="Select a time range"))
    for key, text in [
        ("ArrowRight", "0 to 50.0 ms"),
        ("ArrowRight", "50.0 ms to 100 ms"),
        ("Shift+ArrowRight", "50.0 ms to 150 ms"),
    ]:
        page.keyboard.press(key)
        expect(banner).to_contain_text(text)
    page.keyboard.press("Escape")
    expect(banner).to_have_text("the whole run")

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
    expect(table(page, "Functions").locator("td code").first).to_have_text("main")
