"""Programs of other kinds, run by a shell that has the library."""

import os
import platform
import re
import shlex
import shutil
import subprocess

import pytest

from perflat.recording.tables import PollCause
from tests.harm.comparing import SAMPLED, assert_unharmed
from tests.harness import TOOLS, WORKLOADS

pytestmark = pytest.mark.heavy


def assert_child_unharmed(perflat, *command, how):
    output = assert_unharmed(perflat, "sh", "-c", f"{shlex.join(map(str, command))} && echo ended", how=how)
    assert output.endswith("done\nended\n")


@pytest.mark.parametrize(
    ("compiler", "flags", "way"),
    [
        ("cc", [], SAMPLED),
        ("cc", ["-static"], PollCause.NOT_LOADED),
        ("cc", ["-static-pie"], PollCause.NOT_LOADED),
        ("cc", ["-fsanitize=address"], PollCause.NOT_LOADED),
        ("cc", ["-fsanitize=thread"], PollCause.NOT_LOADED),
        ("cc", ["-fsanitize=address", "-static-libasan"], None),
        ("cc", ["-fsanitize=thread", "-static-libtsan"], None),
        # musl has no headers of the kernel's.
        ("musl-gcc", ["-idirafter/usr/include", f"-idirafter/usr/include/{platform.machine()}-linux-gnu"], SAMPLED),
    ],
)
def test_a_c_program_however_it_was_linked(perflat, built, compiler, flags, way):
    program = built("processes.c", *flags, compiler=compiler)
    # Older sanitizers cannot live with the random addresses of a newer kernel.
    assert_child_unharmed(perflat, "setarch", "-R", program, "work", how=[way] if way else [])


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_the_programs_own_preload_stays_as_it_is(perflat, built, compiler):
    flags = ["-idirafter/usr/include", f"-idirafter/usr/include/{platform.machine()}-linux-gnu"] * (compiler != "cc")
    own = built("processes.c", *flags, "-shared", "-fPIC", compiler=compiler)
    way = SAMPLED if compiler == "cc" else PollCause.NOT_LOADED
    assert_child_unharmed(
        perflat, "env", f"LD_PRELOAD={own}", built("processes.c", *flags, compiler=compiler), "work", how=[way]
    )


def test_a_set_user_id_program(perflat, built, tmp_path):
    program = shutil.copy(built("processes.c"), tmp_path / "privileged")
    program.chmod(0o4755)
    assert_child_unharmed(perflat, program, "work", how=[])


def test_a_program_in_a_chroot_that_lacks_the_library(perflat, built, tmp_path):
    program = built("processes.c")
    for path in [str(program), *re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))]:
        (tmp_path / f"root{path}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / f"root{path}")
    assert_child_unharmed(perflat, "unshare", "-r", "--root=root", program, "work", how=[PollCause.NOT_LOADED])


if platform.machine() == "x86_64":

    def test_a_32_bit_program(perflat, tmp_path):
        source = 'int puts(const char *); void exit(int); void _start(void) { puts("done"); exit(0); }'
        flags = ["-m32", "-mstackrealign", "-nostdlib", "-Wl,-dynamic-linker,/lib/ld-linux.so.2"]
        command = ["cc", *flags, "-o", tmp_path / "narrow", "-xc", "-", "-xnone", "/usr/lib32/libc.so.6"]
        subprocess.run(command, input=source, text=True, check=True)
        assert_child_unharmed(perflat, "./narrow", how=[])


@pytest.mark.parametrize(("cgo", "mode"), [("0", "exe"), ("0", "pie"), ("1", "exe")])
def test_go(perflat, tmp_path, cgo, mode):
    environment = os.environ | {"CGO_ENABLED": cgo, "GOCACHE": str(TOOLS / "go-build"), "GOPATH": str(tmp_path / "go")}
    command = ["go", "build", f"-buildmode={mode}", "-o", tmp_path / "busy", WORKLOADS / "harm" / "busy.go"]
    subprocess.run(command, env=environment, check=True)
    way = PollCause.OWN_HANDLER if cgo == "1" else PollCause.NOT_LOADED
    assert_child_unharmed(perflat, "./busy", how=[way])


def test_node(perflat):
    script = """
        let sum = 0;
        for (let number = 0; number < 1e8; number++) sum += number % 7;
        const child = require('child_process').execSync('echo $LD_PRELOAD').toString();
        require('crypto').pbkdf2('a', 'b', 100000, 8, 'sha1', (_, key) => console.log(sum, child, key, '\\ndone'));
    """
    assert_child_unharmed(perflat, "node", "-e", script, how=[SAMPLED])


def test_the_jvm(perflat):
    assert_child_unharmed(perflat, "java", "-XX:-UsePerfData", WORKLOADS / "harm" / "Busy.java", how=[SAMPLED])
