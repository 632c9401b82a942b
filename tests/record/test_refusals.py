"""What can be known to fail is refused before the command starts, and leaves earlier recordings alone."""

import os
import socket
import stat

import pytest

from perflat.record.output import expand_output_name
from perflat.recording.chunks import FILE_HEADER
from tests.harness import NOBODY, USERS, Perflat

STARTS = ["--", "touch", "started"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("program", "status", "cause"),
    [
        ("no-such-command", 127, "command not found"),
        ("plain", 127, "Write ./plain"),
        ("./plain", 126, "Permission denied"),
        ("./orphan", 127, "interpreter was not found"),
    ],
)
def test_a_command_that_cannot_run(perflat, program, status, cause):
    for name in ("perflat.data", "perflat.data.old", "plain"):
        (perflat.folder / name).write_bytes(FILE_HEADER + name.encode())
    (perflat.folder / "orphan").write_text("#!/no/such/interpreter\n")
    (perflat.folder / "orphan").chmod(0o755)
    before = contents(perflat.folder)
    result = perflat.run("record", "--", program, check=False)
    assert result.returncode == status
    assert cause in result.stderr and result.stderr.count("\n") == 1
    assert contents(perflat.folder) == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "missing/perflat.data"], "No such file"),
        (["-o", "."], "is a folder"),
        (["-o", "-"], "standard output"),
        (["-o", "/dev/full"], "No space left"),
        (["-o", "{rank}.data"], "RANK"),
        (["-F", "0"], "from 1 to 10000"),
        (["-F", "99", "-c", "1000000"], "Give one"),
        (["--duration", "nan"], "not a time"),
        (["--duration", "0"], "between a millisecond"),
        (["-p", "1,x"], "not a process id"),
        (["-p", "1", "--ops"], "--ops cannot"),
    ],
)
def test_bad_options(perflat, flags, cause):
    assert cause in perflat.refusal("record", *flags, *STARTS)
    assert not contents(perflat.folder)


def test_nothing_to_record(perflat):
    assert "Name a command" in perflat.refusal("record")


def test_a_folder_that_the_user_may_not_write_to(tmp_path):
    perflat = Perflat(tmp_path, "ordinary")
    (tmp_path / "locked").mkdir(mode=0o555)
    assert "Permission denied" in perflat.refusal("record", "-o", "locked/perflat.data", *STARTS)
    assert not (tmp_path / "started").exists()


def test_a_link_is_followed_unless_another_user_planted_it(perflat):
    link, destination = perflat.folder / "perflat.data", perflat.folder / "elsewhere"
    link.symlink_to(destination)
    if "root" in USERS:
        os.lchown(link, NOBODY, NOBODY)
        assert "another user's" in perflat.refusal("record", *STARTS)
        assert not destination.exists()
        os.lchown(link, 0, 0)
    perflat.run("record", *STARTS)
    assert link.is_symlink() and destination.stat().st_size > 0


def test_recordings_are_private_and_the_last_is_kept(perflat_as_each_user):
    folder = perflat_as_each_user.folder
    for name in ("perflat.data", "perflat.data.old"):
        (folder / name).write_bytes(FILE_HEADER + name.encode())
    perflat_as_each_user.run("record", "--", "true", umask=0)
    assert sorted(contents(folder)) == ["perflat.data", "perflat.data.old"]
    assert (folder / "perflat.data.old").read_bytes() == FILE_HEADER + b"perflat.data"
    assert stat.S_IMODE((folder / "perflat.data").stat().st_mode) == 0o600


def test_a_recording_that_the_command_removes_is_pointed_out(perflat):
    errors = perflat.run("record", "--", "rm", "perflat.data").stderr
    assert "was removed" in errors and "wrote" not in errors


def test_the_output_name_takes_the_rank_the_host_and_the_pid(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("RANK", "5")
    assert expand_output_name("{rank}-{host}-{pid}-{x}") == f"5-{socket.gethostname()}-{os.getpid()}-{{x}}"
