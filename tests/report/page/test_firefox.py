"""The main paths, in Firefox."""

import pytest

from perflat.report.page import profile_page
from tests.firefox import ENTER, TAB, firefox
from tests.report.page.scenes import server

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def tab(launched):
    yield launched
    assert launched.errors == []


def test_from_a_finding_to_its_line_and_back(tab, loop_html):
    tab.open(loop_html.as_uri())
    tab.press(".findings a", "data/__init__.py:152")
    tab.expect_texts(".marked:focus code", ["return [decode(item) for item in items]"])
    tab.expect("(({ top }) => top > 0 && top < innerHeight)(document.activeElement.getBoundingClientRect())", True)
    tab.evaluate("history.back()")
    tab.expect_texts("[aria-selected=true]", ["Flame graph"])


def test_a_range_a_region_and_a_zoom_make_a_link_to_share(tab, scene_html):
    tab.open(scene_html.as_uri())
    tab.press(".plot-area", shares=(0.1, 0.2))
    tab.expect("location.hash.startsWith('#time=')", True)
    tab.evaluate("(field => (field.focus(), field.select()))(document.querySelector('[type=number]'))")
    tab.type(f"0.65{TAB}0.8{ENTER}")
    tab.expect_texts(".chip span", ["650 ms to 800 ms"])
    tab.press("[aria-label='python over time']", shares=(0.69,), y=25)
    tab.expect_texts(".chip span", ["Region model", "650 ms to 800 ms"])
    tab.press("[role=tab]", "Flame graph")
    tab.press(".box", "forward")
    tab.expect_texts(".zoomed a", ["app.py:4"])

    tab.open(tab.evaluate("location.href"))
    tab.expect_texts(".figures dd", ["50.0 ms", "100 ms", "0", "2.0"])
    tab.expect_texts(".zoomed a", ["app.py:4"])


def test_a_single_request(tab, tmp_path):
    (tmp_path / "page.html").write_bytes(profile_page([server().profile()]))
    tab.open(f"{(tmp_path / 'page.html').as_uri()}#tab=Requests")
    tab.press("[aria-label='Single requests'] a", "2")
    tab.expect_texts("[aria-label='What ran instead'] td", ["50.0 ms", "pool", "slow", "handle > render"])
