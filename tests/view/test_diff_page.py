"""The page of `perflat diff --html`."""

import pytest

from tests.scene import MARKUP, make_scene
from tests.view.looking import box, expect, press_button, table

pytestmark = pytest.mark.heavy


def test_the_differential_flame_graph_and_its_table(perflat, open_page):
    # The install path differs, and the second side has two runs.
    for name, preprocess_ms in (("old", 400), ("new1", 1000), ("new2", 1000)):
        (folder := perflat.folder / name).mkdir()
        make_scene(folder, preprocess_ms).write(perflat.folder / f"{name}.data")
    perflat.run("diff", "old.data", "vs", "new1.data", "new2.data", "--html", "diff.html")
    page = open_page(perflat.folder / "diff.html")

    expect(page.locator(".figures dd")).to_have_text(["1.000 s", "1.600 s", "+600 ms (+60.0%)", "+1.200 s"])
    top = table(page, "Changes").locator("tbody tr").first
    expect(top.locator("td")).to_contain_text(["preprocess", "400 ms", "1.000 s", "+600 ms +150.0%", "slower"])
    slower = box(page, "preprocess, 1.000 s, 62.5%")
    expect(slower).to_contain_class("fill-slower")
    expect(box(page, "forward, 300 ms, 18.8%")).to_contain_class("fill-same")
    expect(box(page, f"{MARKUP}, 40.0 ms, 2.5%")).to_have_text(MARKUP)
    slower.hover()
    expect(page.get_by_role("tooltip").locator("dd")).to_have_text(["400 ms", "1.000 s", "+600 ms, +150.0%"])
    press_button(page, "Widths before")
    expect(box(page, "preprocess, 400 ms, 40.0%")).to_contain_class("fill-slower")
    press_button(page, "CPU")
    expect(box(page, "idle_loop, 400 ms, 25.0%")).to_contain_class("fill-slower")


def test_a_gain_has_the_other_colour(perflat, open_page):
    make_scene(perflat.folder, 400).write(perflat.folder / "old.data")
    make_scene(perflat.folder, 100).write(perflat.folder / "new.data")
    perflat.run("diff", "old.data", "new.data", "--html", "diff.html")
    page = open_page(perflat.folder / "diff.html")
    expect(box(page, "preprocess, 100 ms, 14.3%")).to_contain_class("fill-faster")
    expect(page.get_by_role("list", name="Warnings")).to_contain_text("sampling noise alone")
