import lzma
import os
import re
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from perflat.recording import chunks, tables
from perflat.recording.file import read_recording
from perflat.recording.tables import ModuleType, NodeType
from perflat.symbols import debug_files, kernel
from perflat.symbols.naming import add_names
from perflat.symbols.source_lines import source_lines
from tests.symbols.recordings import (
    build,
    functions_of,
    names_at,
    names_of,
    output,
    recording_of,
    rows_of,
    to_offsets,
)

SOURCE = """
#include <stdio.h>
#include <stdlib.h>
int exported(int x) { return puts("a") + x; }
__attribute__((noinline)) static int hidden(int x) {
    int sum = 0;
    for (int i = 0; i < x; i++)
        sum += rand();
    return sum;
}
void dies(void) { abort(); }
int main(int count, char **arguments) { return hidden(count) + exported(count); }
"""
OURS = ("exported", "hidden", "dies", "main")


@pytest.fixture
def library(tmp_path):
    (tmp_path / "demo.c").write_text(SOURCE)
    output("cc", "-g", "-O1", "-shared", "-fPIC", "demo.c", "-o", "libdemo.so", cwd=tmp_path)
    return tmp_path / "libdemo.so"


@pytest.mark.parametrize("flags", [["-shared", "-fPIC"], ["-pie", "-fPIE"], ["-no-pie"], ["-static"]])
def test_every_byte_of_a_function_has_its_name(tmp_path, flags):
    path = build(tmp_path / "demo", SOURCE, "-O1", *flags)
    functions = functions_of(path)
    expected = {address: name for name in OURS for address in functions[name]}
    assert names_at(path, list(expected)) == list(expected.values())


@pytest.mark.parametrize("flags", [["-shared", "-fPIC"], ["-no-pie"], ["-static"]])
def test_stripped_code_is_grouped_by_function_and_not_named_after_its_neighbour(tmp_path, flags):
    path = build(tmp_path / "demo", SOURCE, "-O1", *flags)
    functions = functions_of(path)
    output("strip", path)
    assert set(names_at(path, functions["hidden"])) == {f"demo+{functions['hidden'].start:#x}"}
    exported = "exported" if "-shared" in flags else f"demo+{functions['exported'].start:#x}"
    assert set(names_at(path, functions["exported"])) == {exported}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_stripped_code_without_unwind_tables_is_still_grouped(tmp_path, level):
    source = "".join(
        f"static volatile int v{n}; __attribute__((used)) static void f{n}(void) {{ v{n} = 7; }}" for n in range(4)
    )
    path = build(tmp_path / "demo", source, level, "-shared", "-fPIC", "-fno-asynchronous-unwind-tables")
    functions = functions_of(path)
    output("strip", path)
    for function in sorted((functions[f"f{n}"] for n in range(4)), key=min)[1:]:
        assert set(names_at(path, function)) == {f"demo+{function.start:#x}"}


def test_assembly_without_a_size_ends_at_the_next_symbol(tmp_path):
    source = ".globl first\nfirst: nop; nop\nsecond: nop; ret\n"
    path = build(tmp_path / "demo", source, "-shared", "-nostdlib", language="assembler")
    first = int(re.search(r"(\w+) T first", output("nm", path))[1], 16)
    assert names_at(path, range(first, first + 4)) == ["first", "first", "second", "second"]
    output("strip", path)
    assert names_at(path, [first + 3]) == [f"demo+{first:#x}"]


def test_a_return_address_past_the_end_belongs_to_the_caller(library):
    end = functions_of(library)["dies"].stop
    assert names_at(library, [end], node_type=NodeType.NATIVE_RETURN) == ["dies"]
    assert names_at(library, [end]) != ["dies"]


def test_the_best_known_alias_names_a_function(tmp_path):
    aliases = 'int __a(void) { return 1; } int grab(void) __attribute__((weak, alias("__a")));'
    path = build(tmp_path / "demo", aliases + 'static int b(void) __attribute__((used, alias("__a")));', "-shared")
    assert names_at(path, [functions_of(path)["__a"].start]) == ["grab"]
    assert names_at(path, [functions_of(path)["__a"].start], origin="perf.data") == ["__a"]


@pytest.mark.parametrize(
    ("prefix", "flags"),
    [("", []), ("", ["-Wl,-z,now"]), pytest.param("aarch64-linux-gnu-", [], marks=pytest.mark.heavy)],
)
def test_plt_stubs_are_named_as_objdump_names_them(tmp_path, prefix, flags):
    path = build(tmp_path / "demo", SOURCE, "-shared", "-fPIC", *flags, compiler=prefix + "gcc")
    stubs = re.findall(r"^(\w+) <(\w+@plt)>:", output(prefix + "objdump", "-d", path), re.M)
    assert len(stubs) >= 4
    assert names_at(path, [int(address, 16) + 4 for address, _ in stubs]) == [name for _, name in stubs]


def split_debug(library, debug):
    hidden = functions_of(library)["hidden"].start
    debug.parent.mkdir(parents=True, exist_ok=True)
    output("objcopy", "--only-keep-debug", "--compress-debug-sections", library, debug)
    output("strip", library)
    return hidden


def test_a_debug_file_is_found_by_build_id(library, tmp_path, monkeypatch):
    digits = re.search(r"Build ID: (\w+)", output("readelf", "-n", library))[1]
    hidden = split_debug(library, tmp_path / f"debug/.build-id/{digits[:2]}/{digits[2:]}.debug")
    monkeypatch.setattr(debug_files, "DEBUG_FOLDER", bytes(tmp_path / "debug"))
    recording = recording_of(library, to_offsets(library, [hidden]))
    assert names_of(recording) == ["hidden"]
    assert source_lines(recording) == ["demo.c:5"]


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_linked_debug_file_is_used_only_if_it_is_of_this_build(tmp_path, build_id):
    flags = ["-O1", "-shared", "-fPIC", f"-Wl,--build-id={build_id}"]
    library, debug = build(tmp_path / "demo", SOURCE, *flags), tmp_path / ".debug/demo.debug"
    hidden = split_debug(library, debug)
    output("objcopy", f"--add-gnu-debuglink={debug}", library)
    assert names_at(library, [hidden]) == ["hidden"]
    other = SOURCE.replace("hidden", "planted").replace('"a"', '"b"')
    output("objcopy", "--only-keep-debug", build(tmp_path / "other", other, *flags), debug)
    assert names_at(library, [hidden]) == [f"demo+{hidden:#x}"]


def test_minidebuginfo_names_local_functions(library, tmp_path):
    hidden = split_debug(library, tmp_path / "mini")
    (tmp_path / "mini.xz").write_bytes(lzma.compress((tmp_path / "mini").read_bytes()))
    output("objcopy", "--add-section", f".gnu_debugdata={tmp_path / 'mini.xz'}", library)
    assert names_at(library, [hidden]) == ["hidden"]


@pytest.mark.parametrize("change", ["deleted", "replaced", "overwritten", "fifo", "gone"])
def test_a_file_that_is_not_the_one_mapped_gives_offsets(library, tmp_path, change):
    (offset,) = to_offsets(library, [functions_of(library)["hidden"].start])
    recording = recording_of(library, [offset], module_type=ModuleType.GONE if change == "gone" else ModuleType.FILE)
    if change == "overwritten":  # The same inode and size.
        library.write_bytes(library.read_bytes().replace(b"hidden", b"others"))
        os.utime(library, (1, 1))
    elif change == "replaced":  # The same size and time.
        os.replace(shutil.copy2(library, tmp_path / "copy"), library)
    elif change != "gone":
        library.unlink()
    if change == "fifo":
        os.mkfifo(library)
    assert names_of(recording) == source_lines(recording) == [f"libdemo.so+{offset:#x}"]
    assert "libdemo.so" in recording.warnings[0] and "deleted or replaced" in recording.warnings[0]


def test_the_vdso_is_named_on_the_same_kernel_only():
    offsets = range(0, 8192, 4)
    here = names_of(recording_of("[vdso]", offsets, module_type=ModuleType.VDSO))
    assert any("clock_gettime" in name for name in here)
    elsewhere = names_of(recording_of("[vdso]", offsets, module_type=ModuleType.VDSO, kernel="2.6.32"))
    assert elsewhere == [f"[vdso]+{offset:#x}" for offset in offsets]


def test_kernel_addresses_are_named_from_kallsyms(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "KALLSYMS", tmp_path / "kallsyms")
    kernel.KALLSYMS.write_text(
        "ffffffffc0000000 t in_module\t[ext4]\nffffffff81000000 T first\n"
        "ffffffff81000100 t second.isra.0\nffffffff82000000 D table\n"
    )
    addresses = [0xFFFFFFFF810000FF, 0xFFFFFFFF81000100, 0xFFFFFFFFC0000010, 0xFFFFFFFF82000008, 16]
    unknown = kernel.UNKNOWN_KERNEL_CODE
    assert names_of(recording_of("", addresses, NodeType.KERNEL)) == [
        "first",
        "second",
        "in_module",
        unknown,
        unknown,
    ]

    assert names_of(recording_of("", addresses, NodeType.KERNEL, origin="perf.data"))[1] == "second.isra.0"

    before_boot = datetime(2001, 1, 1, tzinfo=UTC).isoformat()
    old = recording_of("", addresses, NodeType.KERNEL, started_at=before_boot)
    assert set(names_of(old)) == {unknown} and "another boot" in old.warnings[0]

    kernel.KALLSYMS.write_text("0000000000000000 T first\n")
    hidden = recording_of("", addresses, NodeType.KERNEL)
    assert set(names_of(hidden)) == {unknown} and "kptr_restrict" in hidden.warnings[0]


def test_names_and_instructions_are_kept_in_the_file(library, tmp_path):
    (offset,) = to_offsets(library, [functions_of(library)["hidden"].start])
    path = tmp_path / "perflat.data"
    path.write_bytes(chunks.FILE_HEADER)
    with open(path, "ab") as file:
        add_names(recording_of(library, [offset, offset]), file.fileno())
    stored = read_recording(path)
    (location,) = stored.table(tables.LOCATIONS)
    assert stored.documents(tables.NAMES_TAG)[0][location["name"]] == "hidden"
    assert location["instruction"].tobytes() == library.read_bytes()[offset : offset + 16]


def test_a_recording_without_native_frames_gets_an_empty_list():
    assert names_of(recording_of("", [])) == []


@pytest.mark.parametrize("version", [4, 5])
def test_source_lines_agree_with_addr2line(tmp_path, version):
    (tmp_path / "demo.c").write_text(SOURCE)
    (tmp_path / "more.c").write_text("\n\nint more(int x) {\n  return x * 3;\n}\n")
    output("cc", f"-gdwarf-{version}", "-O1", "-no-pie", "demo.c", "more.c", "-o", "demo", cwd=tmp_path)
    path = tmp_path / "demo"
    functions = functions_of(path)
    addresses = [address for name in (*OURS, "more") for address in functions[name]]
    expected = [
        Path(line.split()[0]).name for line in output("addr2line", "-e", path, *map(hex, addresses)).splitlines()
    ]
    recording = recording_of(path, to_offsets(path, [*addresses, functions["_start"].start]))
    add_names(recording)
    lines = source_lines(recording)
    assert [lines[row] for row in rows_of(recording)] == [*expected, f"demo+{functions['_start'].start:#x}"]


REPLACING_SCRIPT = """
import ctypes, os, sys, time
library = ctypes.CDLL("./libwork.so")
def work():
    end = time.thread_time() + 0.15
    while time.thread_time() < end:
        library.original(1_000_000)
if sys.argv[1] == "after":
    work()
if sys.argv[2] == "deleted":
    os.unlink("libwork.so")
elif sys.argv[2] == "replaced":
    os.replace("libother.so", "libwork.so")
work()
"""


@pytest.mark.parametrize(
    ("when", "how"), [("before", "replaced"), ("after", "replaced"), ("after", "deleted"), ("", "")]
)
def test_a_library_changed_under_a_live_program_never_gets_the_new_names(perflat, when, how):
    source = "volatile int sink; void %s(int count) { while (count--) sink += count; }"
    build(perflat.folder / "libwork.so", source % "original", "-shared", "-fPIC")
    build(perflat.folder / "libother.so", source % "impostor", "-shared", "-fPIC")
    perflat.run("record", "--", sys.executable, "-c", REPLACING_SCRIPT, when, how)
    if not how:  # Once recorded, the names no longer depend on the file.
        os.replace(perflat.folder / "libother.so", perflat.folder / "libwork.so")
    report = perflat.json("report", "--sort", "dso,symbol")
    symbols = {row["symbol"] for row in report["rows"] if row["dso"].startswith("libwork.so")}
    assert symbols and "impostor" not in symbols
    if when == "before" and perflat.user != "root" and "original" not in symbols:  # It went before it was opened.
        assert all(re.fullmatch(r"libwork\.so\+0x\w+", symbol) for symbol in symbols)
        assert any("libwork.so" in warning for warning in report["warnings"])
    else:
        assert "original" in symbols
