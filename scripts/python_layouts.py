"""Write native/cpython/layouts.c, the offsets of CPython's structs, from the interpreters' own headers.

Usage: python_layouts.py [--cc COMPILER] FOLDER > native/cpython/layouts.c

FOLDER is where scripts/get-pythons put the interpreters. Nothing is run, so a cross-compiler will do.
native/cpython/layout.h says what each field means.
"""

import argparse
import re
import subprocess
import textwrap
from pathlib import Path

BUILDS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t"]

HEADERS = {
    "Python.h": 9, "frameobject.h": 9, "opcode.h": 9, "internal/pycore_runtime.h": 9,
    "internal/pycore_interp.h": 9, "internal/pycore_moduleobject.h": 10, "internal/pycore_frame.h": 11,
    "internal/pycore_dict.h": 11, "internal/pycore_object.h": 11, "internal/pycore_interpframe.h": 14,
}  # fmt: skip

STRUCTS = {
    "Runtime": "_PyRuntimeState", "Interpreter": "PyInterpreterState", "Thread": "PyThreadState",
    "Gil": "struct _gil_runtime_state", "Frame": "_PyInterpreterFrame", "Code": "PyCodeObject",
    "Collector": "struct _gc_runtime_state", "Debug": "_Py_DebugOffsets",
}  # fmt: skip

# For each field, its C expression from each minor version on. `Struct:member` is an offset, and "" is absent.
FIELDS: dict[str, dict[int, str]] = {
    "runtime_interpreters": {9: "Runtime:interpreters.head"},
    "runtime_next_id": {9: "Runtime:interpreters.next_id"},
    "runtime_gil": {9: "Runtime:ceval.gil", 12: ""},
    "interpreter_next": {9: "Interpreter:next"},
    "interpreter_threads": {9: "Interpreter:tstate_head", 11: "Interpreter:threads.head"},
    "interpreter_last_thread_id": {
        9: "Interpreter:tstate_next_unique_id",
        11: "Interpreter:threads.next_unique_id",
    },
    "interpreter_gil": {12: "Interpreter:ceval.gil"},
    "interpreter_modules": {9: "Interpreter:modules", 12: "Interpreter:imports.modules"},
    "interpreter_gc": {9: "Interpreter:gc"},
    "gc_collecting": {9: "Collector:collecting"},
    "gil_waits": {9: "Gil:cond"},
    "gil_holder": {9: "Gil:last_holder"},
    "gil_locked": {9: "Gil:locked"},
    "thread_next": {9: "Thread:next"},
    "thread_interpreter": {9: "Thread:interp"},
    "thread_id": {9: "Thread:id"},
    "thread_pthread": {9: "Thread:thread_id"},
    "thread_tid": {11: "Thread:native_thread_id"},
    "thread_gilstate_count": {9: "Thread:gilstate_counter", 12: ""},
    "thread_attached": {13: "Thread:state"},
    "thread_frame": {9: "Thread:frame", 11: "", 13: "Thread:current_frame"},
    "thread_cframe": {10: "Thread:cframe", 13: ""},
    "thread_loop_hook": {9: "Thread:async_gen_firstiter"},
    "thread_loop": {14: "_PyThreadStateImpl:asyncio_running_loop"},
    "thread_tasks": {14: "_PyThreadStateImpl:asyncio_tasks_head"},
    "cframe_frame": {11: "_PyCFrame:current_frame", 13: ""},
    "cframe_previous": {10: "CFrame:previous", 11: "_PyCFrame:previous", 13: ""},
    "frame_previous": {9: "PyFrameObject:f_back", 11: "Frame:previous"},
    "frame_code": {9: "PyFrameObject:f_code", 11: "Frame:f_code", 13: "Frame:f_executable"},
    "frame_globals": {9: "PyFrameObject:f_globals", 11: "Frame:f_globals"},
    "frame_instruction": {9: "PyFrameObject:f_lasti", 11: "Frame:prev_instr", 13: "Frame:instr_ptr"},
    "frame_is_entry": {11: "Frame:is_entry", 12: ""},
    "frame_owner": {11: "Frame:owner"},
    "frame_bytecode_copy": {14: "FREE_THREADED(Frame:tlbc_index)"},
    "frame_stack_base": {10: "PyFrameObject:f_valuestack", 11: ""},
    "frame_stack_top": {
        9: "PyFrameObject:f_stacktop",
        10: "PyFrameObject:f_stackdepth",
        11: "Frame:stacktop",
        14: "Frame:stackpointer",
    },
    "frame_locals": {9: "PyFrameObject:f_localsplus", 11: "Frame:localsplus"},
    "first_shim_owner": {12: "FRAME_OWNED_BY_CSTACK", 14: "FRAME_OWNED_BY_INTERPRETER"},
    "code_size": {9: "sizeof(PyCodeObject)", 11: "Code:co_code_adaptive"},
    "code_name": {9: "Code:co_name", 11: "Code:co_qualname"},
    "code_file": {9: "Code:co_filename"},
    "code_first_line": {9: "Code:co_firstlineno"},
    "code_lines": {9: "Code:co_lnotab", 10: "Code:co_linetable"},
    "code_flags": {9: "Code:co_flags"},
    "code_names": {9: "Code:co_names"},
    "code_first_traceable": {11: "Code:_co_firsttraceable"},
    "code_bytecode_copies": {14: "FREE_THREADED(Code:co_tlbc)"},
    "return_opcode": {11: "RETURN_VALUE"},
    "return_constant_opcode": {12: "RETURN_CONST", 14: ""},
    "generator_frame": {9: "PyGenObject:gi_frame", 11: "PyGenObject:gi_iframe"},
    "object_type": {9: "PyObject:ob_type"},
    "object_body": {9: "sizeof(PyObject)"},
    "managed_dict_before": {11: "3 * sizeof(void *)", 13: "-MANAGED_DICT_OFFSET"},
    "type_name": {9: "PyTypeObject:tp_name"},
    "type_size": {9: "PyTypeObject:tp_basicsize"},
    "type_flags": {9: "PyTypeObject:tp_flags"},
    "type_base": {9: "PyTypeObject:tp_base"},
    "type_dict_offset": {9: "PyTypeObject:tp_dictoffset"},
    "type_shared_keys": {9: "PyHeapTypeObject:ht_cached_keys"},
    "text_state": {9: "PyASCIIObject:state"},
    "text_ascii": {9: "sizeof(PyASCIIObject)"},
    "text_compact": {9: "sizeof(PyCompactUnicodeObject)"},
    "bytes_data": {9: "PyBytesObject:ob_sval"},
    "tuple_items": {9: "PyTupleObject:ob_item"},
    "list_items": {9: "PyListObject:ob_item"},
    "set_mask": {9: "PySetObject:mask"},
    "set_table": {9: "PySetObject:table"},
    "module_dict": {9: "sizeof(PyObject)", 10: "PyModuleObject:md_dict"},
    "method_self": {9: "PyMethodObject:im_self"},
    "dict_keys": {9: "PyDictObject:ma_keys"},
    "dict_values": {9: "PyDictObject:ma_values"},
    "keys_log2_index_bytes": {11: "PyDictKeysObject:dk_log2_index_bytes"},
    "keys_kind": {11: "PyDictKeysObject:dk_kind"},
    "keys_count": {11: "PyDictKeysObject:dk_nentries"},
    "keys_indices": {11: "PyDictKeysObject:dk_indices"},
    "values_items": {11: "PyDictValues:values"},
}

# Where _Py_DebugOffsets, which starts _PyRuntime from 3.13, publishes a field.
PUBLISHED = {
    "runtime_interpreters": "runtime_state.interpreters_head",
    "interpreter_next": "interpreter_state.next",
    "interpreter_threads": "interpreter_state.threads_head",
    "interpreter_gil": "interpreter_state.ceval_gil",
    "interpreter_modules": "interpreter_state.imports_modules",
    "interpreter_gc": "interpreter_state.gc",
    "gc_collecting": "gc.collecting",
    "thread_next": "thread_state.next",
    "thread_interpreter": "thread_state.interp",
    "thread_pthread": "thread_state.thread_id",
    "thread_tid": "thread_state.native_thread_id",
    "thread_frame": "thread_state.current_frame",
    "frame_previous": "interpreter_frame.previous",
    "frame_code": "interpreter_frame.executable",
    "frame_instruction": "interpreter_frame.instr_ptr",
    "frame_owner": "interpreter_frame.owner",
    "frame_locals": "interpreter_frame.localsplus",
    "code_size": "code_object.co_code_adaptive",
    "code_name": "code_object.qualname",
    "code_file": "code_object.filename",
    "code_first_line": "code_object.firstlineno",
    "code_lines": "code_object.linetable",
    "object_type": "pyobject.ob_type",
    "type_name": "type_object.tp_name",
    "text_state": "unicode_object.state",
    "text_ascii": "unicode_object.asciiobject_size",
    "bytes_data": "bytes_object.ob_sval",
    "tuple_items": "tuple_object.ob_item",
}


def expressions(minor: int) -> dict[str, str]:
    """The C expression of each field that this version has."""
    chosen = {}
    for field, by_version in FIELDS.items():
        since = [version for version in by_version if version <= minor]
        if since and by_version[max(since)]:
            chosen[field] = by_version[max(since)]
    return chosen


def evaluate(compiler: str, include: Path, build: str, wanted: dict[str, str]) -> dict[str, int]:
    """Have the compiler print each constant into its assembly output."""
    minor = minor_of(build)
    lines = ["#define Py_BUILD_CORE 1"]
    if build.endswith("t"):
        lines += ["#define Py_GIL_DISABLED 1", "#define FREE_THREADED(value) value"]
    else:
        lines += ["#define FREE_THREADED(value) 0"]
    lines += [f"#include <{header}>" for header, since in HEADERS.items() if since <= minor]
    lines += ["void fields(void) {"]
    for field, expression in wanted.items():
        in_c = re.sub(
            r"(\w+):([\w.]+)",
            lambda match: f"offsetof({STRUCTS.get(match[1], match[1])}, {match[2]})",
            expression,
        )
        lines += [f'__asm__("FIELD {field} %c0" :: "i"((int)({in_c})));']
    folders = [include, include / "internal", include / "internal" / "mimalloc"]
    assembly = subprocess.run(
        [compiler, "-S", "-w", "-o-", "-xc", "-include", "stddef.h", *(f"-I{path}" for path in folders), "-"],
        input="\n".join([*lines, "}"]),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    return {field: int(value) for field, value in re.findall(r"FIELD (\S+) (\d+)", assembly)}


def minor_of(build: str) -> int:
    return int(build.removeprefix("3.").removesuffix("t"))


def wrapped(items: list[str], indent: int) -> str:
    # The placeholder keeps each item on one line.
    text = " ".join(item.replace(" ", "\0") + "," for item in items)
    return textwrap.fill(text, 110, initial_indent=" " * indent, subsequent_indent=" " * indent).replace("\0", " ")


def table(compiler: str, pythons: Path, build: str) -> str:
    # A free-threaded build has the same headers as the ordinary one, with one macro set.
    version = build.removesuffix("t")
    minor = minor_of(build)
    wanted = expressions(minor)
    if minor >= 13:
        wanted |= {f"@{field}": f"Debug:{member}" for field, member in PUBLISHED.items()}
    values = evaluate(compiler, pythons / version / "include" / f"python{version}", build, wanted)
    fields = [f".{field} = {value}" for field, value in values.items() if field in FIELDS and value]
    parts = [
        f"    {{\n        .minor = {minor}, .free_threaded = {str(build != version).lower()},",
        wrapped(fields, 8),
    ]
    if minor >= 13:
        published = [f"PUBLISHED({field}, {values['@' + field]})" for field in PUBLISHED]
        parts += ["        .published = {", wrapped(published, 12), "        },"]
    return "\n".join([*parts, "    },"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cc", default="cc")
    arguments = parser.parse_args()
    print("// Written by scripts/python_layouts.py from CPython's headers. Do not edit.")
    print('#include "cpython/layout.h"\n')
    print("#define PUBLISHED(field, position) {offsetof(struct python_layout, field), position}\n")
    print("const struct python_layout python_layouts[] = {")
    for build in BUILDS:
        print(table(arguments.cc, arguments.folder, build))
    print("    {0},\n};")


if __name__ == "__main__":
    main()
