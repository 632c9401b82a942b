"""The page of `perflat diff --html`."""

import re

import pytest

from tests.report.page.looking import box, expect, press_button, table
from tests.scene import MARKUP, make_scene
from tests.synthetic import MAIN, Synthetic

pytestmark = pytest.mark.heavy


def test_the_differential_flame_graph_and_its_table(perflat, open_page):
    # The install path differs, and the second side has two runs.
    for name, preprocess_ms in (("old", 400), ("new1", 1000), ("new2", 1000)):
        (folder := perflat.folder / name).mkdir()
        make_scene(folder, preprocess_ms).write(perflat.folder / f"{name}.data")
    perflat.run("diff", "old.data", "vs", "new1.data", "new2.data", "--html", "diff.html")
    page = open_page(perflat.folder / "diff.html")

    expect(page.locator(".figures dd")).to_have_text(["1.000 s", "1.600 s", "+600 ms (+60.0%)", "+1.200 s (+75.0%)"])
    top = table(page, "Changes").locator("tbody tr").first
    expect(top.locator("td")).to_contain_text(
        ["preprocess", "400 ms", "1.000 s", "+600 ms* +150.0%", "slower in itself"]
    )
    slower = box(page, "preprocess, 1.000 s, 62.5%")
    expect(slower).to_contain_class("fill-slower")
    expect(box(page, "forward, 300 ms, 18.8%")).to_contain_class("fill-same")
    expect(box(page, f"{MARKUP}, 40.0 ms, 2.5%")).to_have_text(MARKUP)
    slower.hover()
    expect(page.get_by_role("tooltip").locator("dd")).to_have_text(["400 ms → 1.000 s: +600 ms +150.0%"] * 2)
    press_button(page, "Widths before")
    expect(box(page, "preprocess, 400 ms, 40.0%")).to_contain_class("fill-slower")
    expect(table(page, "Changes").locator("tr", has_text="idle_loop").locator("td")).to_have_text(
        [re.compile(".*"), "idle_loop", "0", "0", "0", re.compile("±.*"), "+600 ms* +150.0%", "more CPU time"]
    )
    press_button(page, "CPU")
    expect(box(page, "idle_loop, 400 ms, 25.0%")).to_contain_class("fill-slower")


def test_a_gain_has_the_other_colour_though_the_script_was_renamed(perflat, open_page):
    for script, ms in (("old.py", 300), ("new.py", 100)):
        run = Synthetic(ms + 100)
        run.run(MAIN, 0, 100, [f"{script}|<module>", "helpers.py|<module>"])
        run.run(MAIN, 100, ms + 100, [f"{script}|<module>", f"{script}|work"])
        run.write(perflat.folder / f"{script}.data")
    perflat.run("diff", "old.py.data", "new.py.data", "--html", "diff.html")
    page = open_page(perflat.folder / "diff.html")
    expect(box(page, "work, 300 ms, 75.0%")).to_contain_class("fill-faster")
    expect(box(page, "<module>, 100 ms, 25.0%")).to_contain_class("fill-same")
    expect(page.get_by_role("list", name="Warnings")).to_contain_text("sampling noise alone")


def test_a_function_whose_self_time_rose_and_whose_total_fell(perflat, open_page):
    for name, own_ms, called_ms in (("old", 100, 500), ("new", 300, 50)):
        run = Synthetic(own_ms + called_ms)
        run.run(MAIN, 0, own_ms, ["work"])
        run.run(MAIN, own_ms, own_ms + called_ms, ["work", "helper"])
        run.write(perflat.folder / f"{name}.data")
    perflat.run("diff", "old.data", "new.data", "--html", "diff.html")
    page = open_page(perflat.folder / "diff.html")
    expect(table(page, "Changes").locator("tr", has_text="work")).to_contain_text("slower in itself")
    expect(table(page, "Changes").locator("th")).to_contain_text(["Self before", "Self after"])
    work = box(page, "work, 600 ms, 100.0%")
    expect(work).to_contain_class("fill-faster")
    expect(page.locator(".legend")).to_contain_text("less total time")
    work.hover()
    expect(page.get_by_role("tooltip").locator("dd")).to_contain_text(["600 ms → 350 ms", "100 ms → 300 ms"])
    press_button(page, "Colour by self")
    expect(work).to_contain_class("fill-slower")
