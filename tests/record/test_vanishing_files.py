"""Code keeps its names and its evidence of spinning when its file is gone by the time the command ends."""

import subprocess

import pytest

from perflat.recording.tables import LOCATIONS, NAMES_TAG, SpinEvidence
from tests.harness import heavy
from tests.record.target import recording_of

IN_OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
WAYS_TO_GO = {
    "deleted": ["sh", "-c", "./doomed; rm doomed"],
    "replaced": ["sh", "-c", "./doomed; cp /bin/true new; mv new doomed"],
    "unmounted": [*IN_OWN_MOUNTS, "sh", "-c", "mount -t tmpfs none /mnt && cp doomed /mnt && /mnt/doomed"],
    "chroot": [*IN_OWN_MOUNTS, "sh", "-c", "mkdir jail && mv doomed jail && chroot jail /doomed"],
}


def assert_named(perflat):
    recording = recording_of(perflat)
    (names,), locations = recording.documents(NAMES_TAG), recording.table(LOCATIONS)
    assert {"doomed_work", "doomed_spin"} <= set(names), recording.warnings
    assert (locations["evidence"][locations["name"] == names.index("doomed_spin")] & SpinEvidence.AT_PAUSE).any()
    assert not [warning for warning in recording.warnings if "doomed" in warning]


@pytest.mark.parametrize("way", ["deleted", *heavy(["replaced", "unmounted", "chroot"])])
def test_a_file_that_goes_keeps_its_names(perflat_as_each_user, way):
    perflat = perflat_as_each_user
    perflat.compile("doomed.c", *["-static"] * (way == "chroot"))
    if perflat.prefix:  # A user namespace does not carry the right to read root's folders.
        subprocess.run(["chown", "-R", "--reference", perflat.folder, perflat.folder], check=True)
    perflat.run("record", "--", *WAYS_TO_GO[way])
    assert_named(perflat)


@pytest.mark.heavy
def test_a_file_that_goes_under_the_timer_backend(perflat):
    perflat.compile("doomed.c")
    perflat.run("record", "--backend", "timer", "--", *WAYS_TO_GO["deleted"])
    assert_named(perflat)


@pytest.mark.heavy
def test_a_file_system_that_ends_with_the_command(perflat):
    """As the image of an unprivileged Apptainer does. The padding is never read, so the kernel does not have it."""
    (perflat.folder / "image").mkdir()
    with perflat.compile("doomed.c", output="image/doomed").open("ab") as program:
        program.write(bytes(16 << 20))
    script = """
        mksquashfs image image.squashfs -quiet -no-progress && rm -r image || exit
        squashfuse -f image.squashfs /mnt &
        until [ -e /mnt/doomed ]; do kill -0 $! || exit; sleep 0.01; done
        /mnt/doomed 700 && kill -9 $! && wait
    """
    perflat.run("record", "--", "unshare", "--mount", "sh", "-c", script)
    assert_named(perflat)


@pytest.mark.heavy
def test_a_file_that_is_overwritten_gives_no_wrong_names(perflat):
    perflat.compile("doomed.c")
    perflat.run("record", "--", "sh", "-c", "./doomed; cat /bin/sh > doomed")
    assert any("Code in doomed is shown by offset" in warning for warning in recording_of(perflat).warnings)
