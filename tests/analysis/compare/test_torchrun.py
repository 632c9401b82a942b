"""A real two-rank job on loopback."""

import os
import subprocess
import sys

import pytest

from perflat.analysis.compare.ranks import RankTimes, compare_ranks
from perflat.loading import load_profile
from tests.harness import WORKLOADS

pytestmark = pytest.mark.heavy


def test_the_function_planted_in_one_rank_is_the_top_difference(perflat):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    record = perflat.argv("record", "-o", "rank{rank}.data", "--", sys.executable, WORKLOADS / "two_ranks.py")
    job = subprocess.run(
        [*torchrun, *loopback, *record],
        cwd=perflat.folder,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert job.returncode == 0, job.stderr

    paths = [str(perflat.folder / f"rank{rank}.data") for rank in (0, 1)]
    comparison = compare_ranks([RankTimes(load_profile(path)) for path in paths])
    top = comparison.differences[0]
    assert (top.function, top.rank, comparison.straggler) == ("repair_labels (two_ranks.py)", 1, 1)
    # The fast rank spends about that time in the collective, which must not count as its own.
    assert comparison.peer_seconds[0] > top.seconds / 2

    text = " ".join(perflat.run("report", *reversed(paths)).stdout.split())
    assert "The straggler is rank 1" in text
    assert "in repair_labels (two_ranks.py)" in text
