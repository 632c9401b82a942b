"""Finding the straggler and its cause, on jobs made by hand."""

import io

import pytest

from perflat.analysis.compare.ranks import RankTimes, compare_ranks
from perflat.analysis.query.rows import Measure
from perflat.loading import number_ranks
from perflat.recording.tables import Reason
from perflat.report.digest import Question, digest
from perflat.report.terminal.ranks import print_comparison
from perflat.report.writing.output import make_console
from tests.synthetic import MAIN, Synthetic

WALL_MS = 200
SITE = "/usr/lib/python3/site-packages"
ALL_REDUCE = ["main", "step", f"{SITE}/torch/distributed/distributed_c10d.py|all_reduce"]
MODEL = (60, ["main", "step", "libtorch_cpu.so!gemm"], None)
# How a rank can pass the time until its peers arrive: a stack, and a reason if it blocks.
WAYS_TO_WAIT = {
    "gloo": (ALL_REDUCE, Reason.LOCK),
    "ddp": (["main", "step", f"{SITE}/torch/autograd/graph.py|_engine_run_backward"], Reason.LOCK),
    "mpi polls": (["main", "step", "libmpi.so.40!PMPI_Allreduce", "libopen-pal.so.40!opal_progress"], None),
    "nccl": (["main", "log_loss"], Reason.GPU),
    "own sockets": (["main", "exchange"], Reason.SOCKET),
}


def rank(number, phases, wait=WAYS_TO_WAIT["gloo"]):
    """Phases are (ms, stack, reason). The rest of the time goes to waiting."""
    run, start = Synthetic(WALL_MS, rank=number, host=f"node{number}"), 0
    for length, stack, reason in [*phases, (WALL_MS - sum(phase[0] for phase in phases), *wait)]:
        if reason is None:
            run.run(MAIN, start, start + length, stack)
        else:
            run.blocked(MAIN, start + length / 2, stack, reason)
        start += length
    return run


def compare(*ranks):
    return compare_ranks([RankTimes(run.profile()) for run in ranks])


def summary(difference):
    return difference.function, difference.rank, round(difference.excess_seconds * 1e3, 6), difference.detail


@pytest.mark.parametrize("wait", WAYS_TO_WAIT.values(), ids=WAYS_TO_WAIT)
def test_the_slow_function_leads_though_the_other_rank_waits_even_longer(wait):
    slow = [(90, ["main", "augment"], None), (30, ["main", "log"], None), MODEL]
    comparison = compare(rank(0, [MODEL], wait), rank(1, slow, wait))
    assert [summary(row)[:3] for row in comparison.differences] == [
        ("augment (app.py)", 1, 90),
        ("log (app.py)", 1, 30),
    ]
    assert (comparison.straggler, comparison.lead_seconds) == (1, pytest.approx(0.12))
    assert comparison.peer_seconds == pytest.approx([0.14, 0.02])


@pytest.mark.parametrize("reason", [Reason.SLEEP, Reason.FILE, Reason.SOCKET, Reason.LOCK])
def test_a_rank_that_waits_for_its_own_data_is_the_straggler(reason):
    comparison = compare(rank(0, [(100, ["main", "next_batch"], reason), MODEL]), rank(1, [MODEL]))
    assert comparison.straggler == 0
    assert summary(comparison.differences[0]) == ("next_batch (app.py)", 0, 100, f"[wait: {reason.name.lower()}]")


def test_a_users_function_owns_the_library_calls_beneath_it():
    slow = [
        (ms, ["main", "augment", f"{SITE}/PIL/Image.py|{name}"], None) for ms, name in ((40, "rotate"), (30, "crop"))
    ]
    comparison = compare(rank(0, [MODEL]), rank(1, [*slow, (50, ["main", "log"], None), MODEL]))
    assert summary(comparison.differences[0]) == ("augment (app.py)", 1, 70, "rotate (Image.py)")


def test_a_function_that_is_as_long_on_every_rank_is_not_blamed_for_a_library():
    saving = (80, ["main", f"{SITE}/trainer/loop.py|save_checkpoint"], None)
    comparison = compare(rank(0, [saving, MODEL]), rank(1, [MODEL]))
    assert summary(comparison.differences[0])[:3] == ("save_checkpoint (loop.py)", 0, 80)


def test_a_model_that_a_distributed_wrapper_calls_is_own_time():
    wrapped = (70, ["main", f"{SITE}/horovod/runner.py|run", "forward"], None)
    assert compare(rank(0, [MODEL]), rank(1, [wrapped, MODEL])).own_seconds == pytest.approx([0.06, 0.13])


def test_a_native_job_is_compared_by_symbol():
    wait = (["app!main", "libmpi.so.12!MPI_Barrier"], None)
    ranks = [rank(number, [(ms, ["app!main", "app!solve"], None)], wait) for number, ms in enumerate([50, 150, 60, 70])]
    (difference,) = compare(*ranks).differences
    assert summary(difference)[:3] == ("solve (app)", 1, 90)


def printed(runs):
    text = io.StringIO()
    digests = [digest([run.profile()], 1, Question(with_rank_times=True)) for run in runs]
    number_ranks([each.recording for each in digests])
    print_comparison(make_console(text), digests, Measure.CRITICAL)
    # Only a line that names code may grow, to keep the name whole.
    assert max(len(line) for line in text.getvalue().splitlines() if "app.py" not in line) <= 80
    return " ".join(text.getvalue().split())


def test_equal_ranks_have_no_straggler():
    text = printed([rank(0, [MODEL]), rank(1, [MODEL])])
    assert "No rank stands out" in text
    assert "Differences" not in text


def test_a_large_job_lists_its_slowest_and_fastest_ranks():
    text = printed(rank(number, [MODEL] * (1 + (number == 13))) for number in range(20))
    assert "The straggler is rank 13" in text
    assert "The 4 ranks in the middle are left out" in text


def test_report_compares_several_recordings_by_default(perflat):
    rank(7, [(90, ["main", "\x1b[2Jaugment"], None), MODEL]).write(perflat.folder / "a.data")
    rank(3, [MODEL]).write(perflat.folder / "b.data")
    text = " ".join(perflat.run("report", "a.data", "b.data").stdout.split())
    assert "The straggler is rank 7, with 90.0 ms more own time" in text
    assert "90.0 ms in \\x1b[2Jaugment (app.py)" in text
