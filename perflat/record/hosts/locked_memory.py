"""Shares the memory that the kernel lets perf events lock among the ranks of a job.

A user has one pool for all recordings. Each process may go past it by its own RLIMIT_MEMLOCK, but draws on the pool
first. So a rank that took all that it could would leave the later ones too little for the perf backend.
"""

import os
import re
import resource

from perflat.record.hosts.host import cpu_count, sysctl
from perflat.record.hosts.permissions import may_lock_any_memory

# torchrun, Open MPI, MPICH and Intel MPI, MVAPICH, Slurm. The innermost launcher comes first.
_LOCAL_SIZE_VARIABLES = (
    "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE",
)  # fmt: skip
_USUAL_LOCAL_RANKS = 8
_LEAST_RING_BYTES = (16 << 10, 8 << 10, 8 << 10)  # As native/sources/perf/perf_events.c has them.


def local_ranks() -> int:
    """How many ranks of this job the host runs."""
    for variable in _LOCAL_SIZE_VARIABLES:
        # Slurm lists every node, as in `8(x3),4`.
        if counts := re.findall(r"(?<![x0-9])[1-9][0-9]{0,5}", os.environ.get(variable, "")):
            return max(map(int, counts))
    return _USUAL_LOCAL_RANKS


def rank_share_bytes() -> int:
    """The most that each rank may lock if all are to fit. 0 if there is no limit."""
    own_bytes, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    ranks = local_ranks()
    if ranks == 1 or _is_unlimited(own_bytes):
        return 0
    return max(_pool_bytes() // ranks, own_bytes, 1)


def most_ranks() -> int | None:
    """How many can have the perf backend's smallest rings. None if there is no limit."""
    own_bytes, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    page_bytes = resource.getpagesize()
    least_bytes = cpu_count() * sum(page_bytes + max(size, page_bytes) for size in _LEAST_RING_BYTES)
    return None if _is_unlimited(own_bytes) or own_bytes >= least_bytes else _pool_bytes() // least_bytes


def _pool_bytes() -> int:
    return ((sysctl("kernel.perf_event_mlock_kb") or 0) << 10) * cpu_count()


def _is_unlimited(own_bytes: int) -> bool:
    return own_bytes == resource.RLIM_INFINITY or may_lock_any_memory() or sysctl("kernel.perf_event_paranoid") == -1
