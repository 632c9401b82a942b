import pytest

from tests.native.unwind.drivers import AARCH64, HOST, Builder


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    return Builder(HOST, tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="session")
def aarch64(tmp_path_factory):
    return Builder(AARCH64, tmp_path_factory.mktemp("aarch64"))


@pytest.fixture(params=["host", pytest.param("aarch64", marks=pytest.mark.heavy)])
def builder(request):
    return request.getfixturevalue(request.param)
