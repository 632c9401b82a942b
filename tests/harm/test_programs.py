"""What a program does with signals, stacks, descriptors and processes."""

import sys

import pytest

from perflat.recording.tables import PollCause
from tests.harm.comparing import SAMPLED, assert_recorded, assert_same, assert_unharmed, run_alone
from tests.harness import WORKLOADS

pytestmark = pytest.mark.heavy

C_CASES = {
    ("signals.c", "system_calls"): [SAMPLED],
    ("signals.c", "own_handler"): [SAMPLED, PollCause.OWN_HANDLER],
    ("signals.c", "ignored_across_exec"): [SAMPLED, PollCause.OWN_HANDLER],
    ("signals.c", "handler_by_raw_call"): [SAMPLED, PollCause.SILENT],
    ("signals.c", "defaults_restored"): [SAMPLED],
    ("signals.c", "defaults_restored_by_raw_call"): [SAMPLED, PollCause.SILENT],
    ("signals.c", "own_sigprof"): [SAMPLED],
    ("signals.c", "masks"): [SAMPLED, PollCause.BLOCKS_SIGNAL],
    ("signals.c", "tiny_alternate_stack"): [SAMPLED, PollCause.SMALL_STACK],
    ("signals.c", "own_alternate_stack"): [SAMPLED],
    ("signals.c", "small_stacks"): [SAMPLED],
    ("signals.c", "errno_kept"): [SAMPLED],
    ("processes.c", "closed_descriptors"): [SAMPLED],
    ("processes.c", "process_storm"): [SAMPLED],
    ("processes.c", "thread_storm"): [SAMPLED],
    ("processes.c", "exec_from_thread"): [SAMPLED],
    ("processes.c", "main_thread_leaves"): [SAMPLED],
    ("processes.c", "shell_commands"): [SAMPLED],
    ("processes.c", "longest_arguments"): [SAMPLED],
    ("processes.c", "filter_that_kills"): [SAMPLED, PollCause.SECCOMP],
    ("processes.c", "strict_mode"): [SAMPLED, PollCause.SECCOMP],
    ("processes.c", "new_namespaces"): [SAMPLED],
}
PYTHON_CASES = {
    "zeromq": [SAMPLED],
    "subprocesses": [SAMPLED],
    "own_handlers": [SAMPLED, PollCause.OWN_HANDLER],
    "wakeup_descriptor_and_sigprof": [SAMPLED],
    "masks": [SAMPLED, PollCause.BLOCKS_SIGNAL],
    "fault_handler": [SAMPLED],
    "small_thread_stacks": [SAMPLED],
    "process_pools": [SAMPLED],
    "greenlets": [SAMPLED],
    "data_loader": [SAMPLED],
}


@pytest.mark.parametrize(("source", "case"), C_CASES)
def test_a_c_program(perflat, built, source, case):
    assert_unharmed(perflat, built(source), case, how=C_CASES[source, case])


def test_the_case_for_interrupted_calls_can_fail(perflat, built):
    assert "interrupted: no" in run_alone(perflat, built("signals.c"), "system_calls").stdout
    assert "interrupted: yes" in run_alone(perflat, built("signals.c"), "system_calls_under_alarm").stdout


@pytest.mark.parametrize("case", PYTHON_CASES)
def test_a_python_program_launched_and_under_profile(perflat, case):
    command = [sys.executable, WORKLOADS / "harm" / "python_cases.py", case]
    alone = run_alone(perflat, *command)
    assert_same(alone, perflat.run("record", "-q", "--backend", "timer", "--", *command, check=False))
    assert_recorded(perflat, PYTHON_CASES[case])
    (perflat.folder / "perflat.data").unlink()
    assert_same(alone, run_alone(perflat, *command, "profile"))
    assert_recorded(perflat, PYTHON_CASES[case])
