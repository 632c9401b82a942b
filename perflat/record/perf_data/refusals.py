"""Why a perf.data file is not read, and what to do instead."""

from perflat.errors import PerflatError

_VARIANTS = {
    "big-endian": ("is from a big-endian machine", "Use `perf report` for it"),
    "version 1": ("has the old format PERFFILE", "Record it again with a newer perf"),
    "hardware trace": (
        "holds a hardware trace (AUX area), such as Intel PT",
        "Turn it into samples with `perf inject --itrace=i100us --strip`, or record with -e cpu-clock",
    ),
    "counts": ("holds the counts of `perf stat record`, and no samples", "Use `perf record --latency`"),
    "overwrite": ("was recorded with --overwrite, so it lacks its beginning", "Record without it"),
    "deferred": ("has deferred call graphs", "Record with --call-graph dwarf, or with fp but not defer"),
    "group read": ("samples a group through its leader (:S)", "Record without that modifier"),
    "untimed": ("lacks timestamps or thread ids", "Record with -T, and without --per-thread"),
}


def unsupported(name: str, variant: str) -> PerflatError:
    what, remedy = _VARIANTS[variant]
    return PerflatError(f"{name} {what}, which perflat does not read. {remedy}.")


def damaged(name: str, cause: str) -> PerflatError:
    return PerflatError(f"{name} is a damaged perf.data file: {cause}. Record it again.")
