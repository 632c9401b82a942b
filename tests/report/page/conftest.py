"""Each module shares one browser and one tab."""

import pytest

from tests.browser import chromium, offline_page
from tests.harness import USERS, Perflat
from tests.report.page.scenes import training_loop
from tests.scene import make_scene


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser, offline_page(browser) as page:
        yield page


@pytest.fixture
def open_page(tab):
    """Any error, and any request for another file, fails the test."""
    faults, opened = [], set()
    listeners = {
        "pageerror": lambda error: faults.append(error.message),
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "request": lambda request: faults.append(request.url.partition("#")[0]),
    }

    def open_at(path, address="", width=1280):
        opened.add(path.as_uri())
        tab.goto("about:blank")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(f"{path.as_uri()}#{address}")
        tab.wait_for_selector("main")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_at
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert [fault for fault in faults if not fault.startswith(("data:", "about:")) and fault not in opened] == []


def _written(make, folder):
    make(folder).write(folder / "perflat.data")
    Perflat(folder, USERS[0]).run("view")
    return folder / "perflat.html"


@pytest.fixture(scope="session")
def scene_html(tmp_path_factory):
    return _written(make_scene, tmp_path_factory.mktemp("scene"))


@pytest.fixture(scope="session")
def loop_html(tmp_path_factory):
    return _written(training_loop, tmp_path_factory.mktemp("loop"))


@pytest.fixture
def page(open_page, scene_html):
    return open_page(scene_html)


@pytest.fixture
def loop(open_page, loop_html):
    return open_page(loop_html)


@pytest.fixture
def open_run(open_page, tmp_path):
    def open_at(run, address="", **options):
        return open_page(_written(lambda _: run, tmp_path), address, **options)

    return open_at
