import pytest

from tests.harness import USERS, Perflat
from tests.scene import make_scene


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """perflat, in a folder whose perflat.data is tests/scene.py. slow.data is another rank of that job."""
    folder = tmp_path_factory.mktemp("scene")
    make_scene(folder, rank=0, host="a").write(folder / "perflat.data")
    make_scene(folder, 900, rank=1, host="b").write(folder / "slow.data")
    return Perflat(folder, USERS[0])
