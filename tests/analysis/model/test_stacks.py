"""Which frames users see, and what kind of work a stack is."""

import numpy as np
import pytest

from perflat.analysis.core.tree import StackTree
from perflat.recording.tables import Marker
from tests.analysis.model.rows import exactly, milliseconds, stacks
from tests.synthetic import MAIN, Synthetic

START, EVAL, MALLOC = "libc.so.6!start", "libpython3.12.so!eval", "libc.so.6!malloc"


def profile_of(*frame_lists, **options):
    run = Synthetic(len(frame_lists))
    for time, frames in enumerate(frame_lists):
        run.run(MAIN, time, time + 1, frames)
    return run.profile(**options)


@pytest.mark.parametrize(
    ("frames", "shown", "kind"),
    [
        ([START, EVAL, "f", EVAL, MALLOC], "f", "python"),
        ([START, EVAL, "f", EVAL, "libnp.so!add", MALLOC], "f;add;malloc", "native"),
        ([EVAL, "f", "libnp.so!add", "libpython3.12.so!alloc"], "f;add", "native"),
        ([EVAL, "f", "libnp.so!apply", EVAL, "callback", EVAL], "f;apply;callback", "python"),
        ([EVAL, "f", EVAL, "libc.so.6!read", "[kernel]!copy"], "f;copy", "kernel"),
        (["f", Marker.NATIVE_GAP, "libblas.so!gemm"], "f;[native frames missing];gemm", "native"),
        (["f", Marker.NATIVE_GAP, EVAL, MALLOC], "f", "python"),
        ([Marker.DEPTH_CUT, EVAL, "f", "f"], "[stack cut: too deep];f;f", "python"),
        ([Marker.PYTHON_UNREADABLE, EVAL, MALLOC], "[python stack unreadable]", "python"),
        ([START, EVAL, MALLOC], "start;eval;malloc", "python"),
        ([START, "app!main", MALLOC], "start;main;malloc", "native"),
        (["main", "spawn", "calls_fork", "worker"], "calls_fork;worker", "python"),
        (["f", "/x/perflat/probes/regions.py|wrapper", EVAL, "g"], "f;g", "python"),
    ],
)
def test_what_is_shown(frames, shown, kind):
    profile = profile_of(frames)
    assert stacks(profile) == exactly({shown: 1})
    assert milliseconds(profile, "kind") == exactly({kind: 1})


def test_a_flag_shows_the_interpreters_frames_and_keeps_the_kind():
    profile = profile_of([START, EVAL, "f", EVAL, MALLOC], interpreter_frames=True)
    assert stacks(profile) == exactly({"start;eval;f;eval;malloc": 1})
    assert milliseconds(profile, "function,kind") == exactly({"f,python": 1})


def test_one_call_path_is_one_stack_however_it_was_read():
    profile = profile_of(["f", "libnp.so!apply", "g"], ["f", "g"], ["f", "g", "h"])
    assert stacks(profile) == exactly({"f;apply;g": 2, "f;apply;g;h": 1})


def test_recursion_counts_once_in_inclusive_rows():
    profile = profile_of(["a", "b", "a", "b"], ["a", "a", "libm2.so!sin"], ["b"])
    assert milliseconds(profile, "function", children=True) == exactly({"a": 2, "b": 2})
    assert milliseconds(profile, "symbol,kind", children=True) == exactly(
        {"a,python": 1, "b,python": 2, "a,native": 1, "sin,native": 1}
    )


def test_lines_of_files_with_one_name_stay_apart():
    profile = profile_of(["/a/x/util.py|f:3"], ["/a/y/util.py|f:3"], ["/v/site-packages/torch/nn.py|f:3"])
    assert set(milliseconds(profile, "line")) == {"x/util.py:3", "y/util.py:3", "torch/nn.py:3"}


@pytest.mark.parametrize("seed", range(20))
def test_tree_operations_agree_with_plain_lists(seed):
    rng = np.random.default_rng(seed)
    count = 60
    parent = np.array([0, *(rng.integers(max(node - 9, 0), node) for node in range(1, count))])
    tree = StackTree(parent, np.append(-1, rng.integers(4, size=count - 1)))

    def frames(tree, node, keep=None):
        return [tree.frame[each] for each in tree.path(node) if keep is None or keep[each]]

    keep = rng.random(count) < 0.7
    rebuilt, renumbered = tree.rebuilt(keep)
    assert [frames(rebuilt, node) for node in renumbered] == [frames(tree, node, keep) for node in range(count)]
    assert len({tuple(frames(rebuilt, node)) for node in range(len(rebuilt))}) == len(rebuilt)

    outer, inner = rng.integers(count, size=(2, 30))
    grafted, joined = tree.grafted(outer, inner)
    for pair, node in zip(zip(outer, inner, strict=True), joined, strict=True):
        assert frames(grafted, node) == frames(tree, pair[0]) + frames(tree, pair[1])

    first = [tree.frame[node] not in frames(tree, node)[:-1] for node in range(1, count)]
    assert tree.first_occurrences(tree.frame + 1)[1:].tolist() == first
