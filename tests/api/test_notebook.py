"""perflat in a real Jupyter kernel."""

import re

import pytest

from tests.browser import chromium, offline_page

pytestmark = pytest.mark.heavy

CELLS = [
    "import perflat\ndef slow(n):\n    for i in range(n): i * i  # <b>the hot line</b>",
    "with perflat.profile() as prof:\n    slow(5_000_000)",
    "prof",
    "print(ascii(str(prof)))\nprof.save()",
    "%%perflat -o second\n\nx = 3\nsum(range(20_000_000))\n1 / 0",
    "print(x, second.report()['line'][0])",
    "%reload_ext perflat",
    "%%perflat --wrong\nx = 4",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def outputs(folder):
    import nbclient
    import nbformat

    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": folder}}).execute()
    return [cell.outputs for cell in notebook.cells]


def test_a_profile_is_one_output_that_names_cells(outputs):
    (shown,), (printed,) = outputs[2:4]
    assert not outputs[1] and "\x1b" not in shown.data["text/html"] and "\\x1b" not in printed.text
    for text in (shown.data["text/plain"], shown.data["text/html"], printed.text):
        assert re.search(r"slow +Cell In\[1\]:3", text)


def test_a_saved_recording_keeps_the_names(outputs, folder, perflat):
    rows = perflat.json("report", "-i", folder / "perflat.data", "--latency", "--sort", "line")["rows"]
    assert rows[0]["line"] == "Cell In[1]:3"


def test_the_magic_profiles_a_cell_that_fails(outputs):
    shown, error = outputs[4]
    assert "<iframe" in shown.data["text/html"] and error.ename == "ZeroDivisionError"
    assert outputs[5][0].text == "3 Cell In[5]:4\n"
    assert not outputs[6] and "--wrong" in outputs[7][0].text


def test_the_inline_page_runs_and_shows_the_cells_source(outputs):
    from playwright.sync_api import expect

    with chromium() as browser, offline_page(browser) as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.set_content(outputs[2][0].data["text/html"])
        frame = page.frame_locator("iframe")
        frame.get_by_role("tab", name="Source").click()
        expect(frame.locator("main")).to_contain_text("# <b>the hot line</b>")
        assert not faults
