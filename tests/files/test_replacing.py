"""A command replaces only what it could have written, keeps it private, and changes nothing if it fails."""

import gzip
import io
import os
import stat

import pandas as pd
import pytest

from perflat import load
from perflat.bench.plot import check_plot_path, save_plot
from perflat.errors import PerflatError
from perflat.files.kinds import EXPORT, PAGE, PLOT, RECORDING
from perflat.files.writing import OutputFile
from tests.harness import NOBODY, USERS
from tests.scene import make_scene

SCRIPT = "learning_rate = 1\n"
WRITERS = {
    "view": ["view", "--no-open", "-o"],
    "diff": ["diff", "perflat.data", "perflat.data", "--html"],
    "export": ["export", "--format", "folded", "-o"],
}


@pytest.fixture
def with_recording(perflat_as_each_user):
    folder = perflat_as_each_user.folder
    make_scene(folder).write(folder / "perflat.data")
    return perflat_as_each_user


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("writer", WRITERS)
def test_only_a_commands_own_output_is_replaced_unasked(with_recording, writer):
    perflat, command = with_recording, WRITERS[writer]
    script = perflat.folder / "train.py"
    script.write_text(SCRIPT)
    assert "--force" in perflat.refusal(*command, "train.py")
    assert script.read_text() == SCRIPT
    perflat.run(*command, "train.py", "--force")
    assert script.read_text() != SCRIPT
    script.chmod(0o644)
    perflat.run(*command, "train.py")
    assert mode_of(script) == 0o600
    script.chmod(0o400)
    assert "write-protected" in perflat.refusal(*command, "train.py")
    assert not list(perflat.folder.glob(".perflat-*"))


@pytest.mark.parametrize("name", ["folded", "speedscope", "pprof", "perfetto", "perfetto.json", "parquet"])
def test_each_export_is_known_again(perflat, name):
    make_scene(perflat.folder).write(perflat.folder / "perflat.data")
    perflat.run("export", "--format", name.removesuffix(".json"), "-o", name)
    with open(perflat.folder / name, "rb") as file:
        assert [kind for kind in (EXPORT, PAGE, PLOT, RECORDING) if kind.describes(file)] == [EXPORT]


@pytest.mark.parametrize(
    "content",
    [
        b"x = 1\n",
        b"a = 1; b = 2\n",
        b"alice 30\nbob 25\n",
        b"no newline",
        b"<!doctype html><title>Mine</title>",
        b'{"$schema":"https://www.speedscope.app/file-format-schema.json","profiles":[],"exporter":"py-spy"}',
        b'{"traceEvents":[]}',
        b"\x89PNG\r\n",
        b"PERFILE2",
        gzip.compress(b"my archive", mtime=0),
        pd.DataFrame({"label": [1]}).to_parquet(),
    ],
    ids=lambda content: repr(content[:16]),
)
def test_files_that_look_alike_are_not_ours(tmp_path, content):
    (tmp_path / "mine").write_bytes(content)
    for kind in (EXPORT, PAGE, PLOT, RECORDING):
        with pytest.raises(PerflatError, match="that perflat wrote"):
            OutputFile(str(tmp_path / "mine"), kind).check()


def test_a_link_stays_and_its_file_changes_only_on_success(tmp_path):
    real, link = tmp_path / "real", tmp_path / "latest"
    real.write_bytes(b"a;b 1\n")
    link.symlink_to("real")
    with pytest.raises(KeyboardInterrupt), OutputFile(str(link), EXPORT).open() as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert real.read_bytes() == b"a;b 1\n"
    with OutputFile(str(link), EXPORT).open() as file:
        file.write(b"a;b 2\n")
    assert link.is_symlink() and real.read_bytes() == b"a;b 2\n"
    assert sorted(os.listdir(tmp_path)) == ["latest", "real"]
    if "root" in USERS:
        os.lchown(link, NOBODY, NOBODY)
        with pytest.raises(PerflatError, match="another user's"):
            OutputFile(str(link), EXPORT, force=True).check()


def test_an_open_descriptor_is_added_to(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"earlier\n")
        with OutputFile(f"/dev/fd/{log.fileno()}", EXPORT).open() as file:
            file.write(b"a;b 1\n")
    assert (tmp_path / "log").read_bytes() == b"earlier\na;b 1\n"


def test_view_says_that_the_page_holds_source(perflat):
    make_scene(perflat.folder).write(perflat.folder / "perflat.data")
    assert "holds the source" in perflat.run("view", "--no-open").stderr
    assert "source" not in perflat.run("view", "--no-open", "--no-source").stderr


def test_save_replaces_only_a_recording(tmp_path):
    path, script = tmp_path / "perflat.data", tmp_path / "train.py"
    make_scene(tmp_path).write(path)
    script.write_text(SCRIPT)
    content, recorded = path.read_bytes(), load(path)
    with pytest.raises(PerflatError, match="force=True"):
        recorded.save(script)
    assert script.read_text() == SCRIPT
    recorded.save(path)
    recorded.save(script, force=True)
    assert (path.read_bytes(), script.read_bytes(), mode_of(script)) == (content, content, 0o600)


@pytest.mark.parametrize("image_format", ["png", "svg", "pdf"])
def test_a_plot_replaces_only_a_plot_of_bench(tmp_path, image_format):
    from matplotlib.figure import Figure

    path, figure = tmp_path / f"plot.{image_format}", io.BytesIO()
    Figure(figsize=(1, 1)).savefig(figure, format=image_format)
    path.write_bytes(figure.getvalue())
    with pytest.raises(PerflatError, match="--force"):
        check_plot_path(str(path))
    row = {"target": "a", "params": {}, "count": 1, "p10_seconds": 1, "p50_seconds": 2, "p90_seconds": 3}
    save_plot([row], str(path), force=True)
    check_plot_path(str(path))
    assert mode_of(path) == 0o600
