from contextlib import ExitStack, contextmanager

import pytest

from tests.browser import chromium, offline_page
from tests.harness import USERS, Perflat
from tests.scene import make_scene


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@contextmanager
def _watched(browser, path, **options):
    """Any error, and any request for another file, fails the test."""
    with offline_page(browser, **options) as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: faults.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("main")
        yield page
        assert [fault for fault in faults if not fault.startswith("data:")] == [path.as_uri()]


@pytest.fixture
def open_page(browser):
    with ExitStack() as stack:
        yield lambda path, **options: stack.enter_context(_watched(browser, path, **options))


@pytest.fixture(scope="session")
def scene_html(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    make_scene(folder).write(folder / "perflat.data")
    Perflat(folder, USERS[0]).run("view")
    return folder / "perflat.html"


@pytest.fixture
def page(open_page, scene_html):
    return open_page(scene_html)
