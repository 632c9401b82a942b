import pytest

from perflat.analysis.compare.diff import compare
from perflat.analysis.compare.matching import library_identity, symbol_identity
from perflat.recording import tables
from tests.analysis.compare.runs import run_of
from tests.synthetic import MAIN, Synthetic


def program(*stacks):
    """Each stack runs for 10 ms."""
    synthetic = Synthetic(10 * len(stacks))
    for index, stack in enumerate(stacks):
        synthetic.run(MAIN, 10 * index, 10 * index + 10, stack)
    return synthetic


def compared(before, after, keys):
    profiles = before.profile(), after.profile()
    return compare(*([run_of(profile, keys=keys, among=profiles)] for profile in profiles), keys).rows


def table(before, after, keys):
    rows = compared(before, after, keys)
    return {
        " ".join(str(row[key]) for key in keys): (
            round(1e3 * row["before_seconds"]),
            round(1e3 * row["after_seconds"]),
        )
        for row in rows.to_dict("records")
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("libgomp.so.1", "libgomp-a34b3233.so.1.0.0"),
        ("libopenblas64_p-r0-0cf96a72.3.23.dev.so", "libopenblas64_p-r0-15028c96.3.21.so"),
        ("libopenblasp-r0.3.21.so", "libopenblasp-r0.3.28.so"),
        ("libonnxruntime.so.1.17.0", "libonnxruntime.so.1.22.1"),
        ("_umath.cpython-39-x86_64-linux-gnu.so", "_umath.cpython-314t-aarch64-linux-gnu.so"),
        ("libpython3.9.so.1.0", "libpython3.12.so.1.0"),
        ("libc-2.31.so", "libc.so.6"),
    ],
)
def test_a_library_keeps_its_identity_across_versions(old, new):
    assert library_identity(old) == library_identity(new)


def test_different_libraries_and_functions_stay_apart():
    libraries = ["libavx2.so", "libavx512.so", "libtorch.so", "libtorch_cpu.so", "libz.so.1", "libz3.so"]
    assert len(set(map(library_identity, libraries))) == len(libraries)
    symbols = ["sgemm_4x4", "sgemm_8x8", "memcpy", "memcpy@plt", "ns::vec::add", "ns::add"]
    assert len(set(map(symbol_identity, symbols))) == len(symbols)


def test_native_functions_match_across_versions_and_take_the_newer_name():
    before = program(["f", "libx.so.1!absl::lts_2023::hash"], ["f", "libx.so.1!__pyx_pw_3mod_5run"])
    after = program(["f", "libx.so.2!absl::lts_2025::hash"], ["f", "libx.so.2!__pyx_pw_3mod_9run"])
    assert table(before, after, ["dso", "symbol"]) == {
        "libx.so.2 absl::lts_2025::hash": (10, 10),
        "libx.so.2 __pyx_pw_3mod_9run": (10, 10),
    }


def test_offsets_match_only_within_one_build():
    before = program(["libx.so!libx.so+0x10"], ["libx.so!libx.so+0x20"])
    after = program(["libx.so!libx.so+0x20"], ["libx.so!libx.so+0x20"])
    assert table(before, after, ["symbol"]) == {"libx.so+0x10": (10, 0), "libx.so+0x20": (10, 20)}
    after.rows[tables.MODULES][0]["size_bytes"] = 99
    assert table(before, after, ["symbol"]) == {"[unnamed code in libx.so]": (20, 20)}


def test_offsets_that_become_one_row_are_as_certain_as_one_function():
    stripped = [program(*[["libx.so!libx.so+0x10"], ["libx.so!libx.so+0x20"]] * 5) for _ in range(2)]
    stripped[1].rows[tables.MODULES][0]["size_bytes"] = 99
    named = [program(*[["libx.so!gemm"]] * 10) for _ in range(2)]
    (found,), (expected,) = (compared(*sides, ["symbol"])["uncertainty_seconds"] for sides in (stripped, named))
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("key", ["line", "srcline"])
def test_lines_follow_a_function_that_moved_within_its_file_or_to_another(key):
    before = program(["/old/before.py|work:3"], ["/old/before.py|work:5"])
    after = program(["/new/after.py|work:43"], ["/new/after.py|work:45"], ["/new/after.py|work:45"])
    after.rows[tables.CODES][0]["first_line"] = 41
    assert table(before, after, [key]) == {"after.py:43": (10, 10), "after.py:45": (10, 20)}


def test_namesakes_are_told_apart_by_their_paths_across_installs():
    old, new = "/a/lib/python3.9/site-packages", "/usr/lib/python3/dist-packages"
    before = program([f"{old}/x/util.py|run:2"], [f"{old}/y/util.py|run:2"], ["/ci/1/app/io.py|read:2"])
    after = program([f"{new}/y/util.py|run:2"], ["/ci/2/app/io.py|read:2"], ["/ci/2/new/io.py|write:2"])
    assert table(before, after, ["line"]) == {
        "x/util.py:2": (10, 0),
        "y/util.py:2": (10, 10),
        "app/io.py:2": (10, 10),
        "new/io.py:2": (0, 10),
    }


def test_methods_match_an_interpreter_that_has_no_qualified_names():
    before, after = program(["forward"]), program(["Net.forward"])
    before.add(tables.INTERPRETERS, pid=MAIN, version=0x030A00F0)
    assert table(before, after, ["function"]) == {"forward": (10, 10)}


def test_threads_match_in_the_order_of_their_birth():
    sides = []
    for tid in (7, 900):
        sides.append(synthetic := Synthetic(30))
        synthetic.run(MAIN, 0, 10, ["main"])
        synthetic.run(synthetic.thread(tid, start=10), 10, 30, ["work"])
    assert table(*sides, ["tid"]) == {"100": (10, 10), "900": (20, 20)}
