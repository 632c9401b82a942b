"""CPython's own tests of signals, threads, processes and sockets end as they do without us."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from tests.harm.comparing import SAMPLED, assert_recorded

pytestmark = pytest.mark.heavy

# The slowest come first. Most of their time is sleep, so several run at once.
MODULES = """
    signal socket subprocess faulthandler selectors threading poll eintr fork1 threadsignals wait3 wait4 os posix select
    epoll thread threading_local queue popen pty fcntl resource mmap time sched socketserver
    asyncio.test_events asyncio.test_subprocess asyncio.test_unix_events asyncio.test_streams asyncio.test_threads
    asyncio.test_sock_lowlevel asyncio.test_selector_events asyncio.test_server asyncio.test_runners
""".split()  # noqa: SIM905
# These judge times or race by design, and fail on a busy machine with or without us.
UNSTEADY = ["StressTest", "test_itimer_virtual", "test_itimer_prof", "ScalableSelectorMixIn", "test_above_fd_setsize"]
# These need a hypervisor, a bus or a cluster, at fixed addresses that both runs would share. Without one they may hang.
BEYOND_LOOPBACK = ["*VSOCK*", "*CANTest", "ISOTPTest", "J1939Test", "*RDSTest", "TIPC*", "*QIPCRTR*", "*Bluetooth*"]
# Newer kernels lack the protocol. These then fail in threads, which at times brings their whole module down.
REMOVED = ["*UDPLITE*"]


def outcomes(prefix, folder, name):
    command = [sys.executable, "-m", "test", "-j4", "--junit-xml", f"{name}.xml", "--tempdir", name]
    command += ["--timeout=300", *(f"--ignore={pattern}" for pattern in UNSTEADY + BEYOND_LOOPBACK + REMOVED)]
    command += [f"test_{module}" for module in MODULES]
    result = subprocess.run([*prefix, *command], cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (folder / f"{name}.xml").exists(), result.stdout + result.stderr
    cases = ElementTree.parse(folder / f"{name}.xml").iter("testcase")
    return {case.get("name"): {part.tag for part in case} & {"skipped", "failure", "error"} for case in cases}


@pytest.mark.timeout(400)
def test_cpythons_tests_end_as_they_do_alone(perflat):
    recorded = perflat.argv("record", "-q", "--backend", "timer", "--")
    with ThreadPoolExecutor() as pool:
        alone, under_timer = pool.map(outcomes, [perflat.prefix, recorded], [perflat.folder] * 2, ["alone", "timer"])
    assert sum(not faults for faults in alone.values()) > 2000
    assert any(name.startswith("test.test_socket.") for name in alone)
    assert under_timer == alone
    assert_recorded(perflat, [SAMPLED])
