"""What becomes of the files that are in a new recording's way."""

import os

import pytest

from perflat.errors import PerflatError
from perflat.files.kinds import RECORDING
from perflat.files.writing import OutputFile
from perflat.record.output import Output
from perflat.recording import chunks
from perflat.recording.file import read_recording
from tests.record.target import OBEDIENT_STATUS, Target


def record(path, name, exit_status=0, seconds=1, force=False, **meta):
    output = Output(str(path), force)
    output.keep()
    meta |= {"name": name, "start_ns": 0, "end_ns": seconds * 10**9, "exit_status": exit_status}
    chunks.append_document(output.fd, chunks.META_TAG, meta)
    output.close()


def names(folder):
    return [read_recording(path).meta["name"] for path in sorted(folder.iterdir())]


@pytest.mark.parametrize("mine", ["results", "results.old"])
def test_a_file_that_is_no_recording_stays(tmp_path, mine):
    record(tmp_path / "results", "first")
    (tmp_path / mine).write_text("notes")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(PerflatError, match=f"{mine} is not a recording.*--force"):
        Output(str(tmp_path / "results"))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_script_is_not_recorded_over_without_force(perflat_as_each_user):
    perflat = perflat_as_each_user
    (perflat.folder / "train.sh").write_text("touch started")
    assert "--force" in perflat.refusal("record", "-o", "train.sh", "--", "sh", "train.sh")
    assert os.listdir(perflat.folder) == ["train.sh"]
    perflat.run("record", "--force", "-o", "train.sh", "--", "true")
    assert (perflat.folder / "train.sh.old").read_text() == "touch started"


def test_an_empty_file_gives_way(tmp_path):
    (tmp_path / "made-by-mktemp").touch()
    record(tmp_path / "made-by-mktemp", "first")
    assert names(tmp_path) == ["first"]


@pytest.mark.parametrize(
    ("second", "kept"),
    [
        ({"exit_status": 2}, "first"),
        ({"exit_status": -11}, "first"),
        ({"exit_status": 0}, "second"),
        ({"exit_status": -2}, "second"),
        ({"exit_status": 1, "seconds": 3600}, "second"),
    ],
)
def test_only_a_run_that_failed_at_once_gives_way_to_an_older_one(tmp_path, second, kept):
    record(tmp_path / "run", "first")
    record(tmp_path / "run", "second", **second)
    record(tmp_path / "run", "third", exit_status=2)
    record(tmp_path / "run", "fourth", exit_status=2)
    assert names(tmp_path) == ["fourth", kept]


@pytest.mark.heavy
def test_mistyped_commands_do_not_cost_the_good_recording(perflat):
    for script in ("true", "exit 2", "exit 2"):
        perflat.run("record", "--", "sh", "-c", script, check=False)
    assert read_recording(perflat.folder / "perflat.data.old").meta["command"][-1] == "true"


def test_a_second_recorder_of_one_name_is_refused(perflat_as_each_user):
    perflat = perflat_as_each_user
    with Target.recorded(perflat) as target:
        refusal = perflat.refusal("record", "--force", "--", "touch", "started", env={"RANK": "1"})
        assert "another perflat" in refusal and "perflat-{rank}.data" in refusal
        with pytest.raises(PerflatError, match="still recording"):
            OutputFile(str(perflat.folder / "perflat.data"), RECORDING).check()
        assert target.finish()[0] == OBEDIENT_STATUS
    assert os.listdir(perflat.folder) == ["perflat.data"]


def test_a_rank_does_not_displace_another_that_has_just_ended(tmp_path, monkeypatch):
    record(tmp_path / "job", "first", rank=0)
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(PerflatError, match=r"rank 0 has just written.*\{rank\}"):
        Output(str(tmp_path / "job"))
    os.utime(tmp_path / "job", (0, 0))
    record(tmp_path / "job", "second", rank=1)
    record(tmp_path / "job", "third", rank=1)
    assert names(tmp_path) == ["third", "second"]
