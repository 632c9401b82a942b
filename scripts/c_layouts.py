"""Print the C header of perflat/recording/tables.py. native/Makefile runs this, with the standard library alone.

table JIT_CODE, SAMPLES   ->  struct jit_code_record, struct sample_record, and TABLE_JIT_CODE, TABLE_SAMPLES
enum NodeType, Source     ->  enum node_type { NODE_... }, enum source_kind { SOURCE_... }
integer NO_CPU            ->  #define NO_CPU
"""

import re
import runpy
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

TABLES = Path(__file__).resolve().parent.parent / "perflat/recording/tables.py"
SCALAR_TYPES = {"u": "uint{}_t", "i": "int{}_t"}
TIME_FIELD_COUNTS = {"time_ns": 1, "start_ns": 2}  # How many times a record begins with, by its first field.
FLOAT_TYPES = {"<f4": "float", "<f8": "double"}


def declaration(name: str, field_type: Any, structs: dict[str, Any]) -> str:
    if isinstance(field_type, tuple):
        return declaration(f"{name}[{field_type[1]}]", field_type[0], structs)
    if isinstance(field_type, list):
        return next(f"struct {struct} {name}" for struct, fields in structs.items() if fields == field_type)
    if field_type in FLOAT_TYPES:
        return f"{FLOAT_TYPES[field_type]} {name}"
    kind, size_bytes = field_type.lstrip("<")[0], int(field_type.lstrip("<")[1:])
    if kind == "S":
        return f"char {name}[{size_bytes}]"
    return f"{SCALAR_TYPES[kind].format(8 * size_bytes)} {name}"


def column_widths(field_type: Any) -> str:
    """A digit for each column of the delta encoding, which takes at most 4 bytes at a time."""
    if isinstance(field_type, tuple):
        return column_widths(field_type[0]) * int(field_type[1])
    if isinstance(field_type, list):
        return "".join(column_widths(member) for _, member in field_type)
    size_bytes = int(field_type.lstrip("<")[1:])
    return "4" * (size_bytes // 4) + "2" * (size_bytes % 4 // 2) + "1" * (size_bytes % 2)


def record_name(table_name: str) -> str:
    return re.sub(r"(?<=ch|ss)es$|s$", "", re.sub(r"ies$", "y", table_name.lower())) + "_record"


def enum_definition(enum: type[Enum]) -> str:
    words = [word.lower() for word in re.findall(r"[A-Z][a-z0-9]*", enum.__name__)]
    members = "".join(f"    {words[0].upper()}_{name} = {item.value},\n" for name, item in enum.__members__.items())
    return f"enum {'_'.join(words if len(words) > 1 else [*words, 'kind'])} {{\n{members}}};"


def header(names: dict[str, Any]) -> Iterator[str]:
    public = {name: value for name, value in names.items() if not name.startswith("_")}
    tables = {name: value for name, value in public.items() if isinstance(value, names["Table"])}
    structs = {name.lower(): value for name, value in public.items() if isinstance(value, list)}
    records = {record_name(name): table.fields for name, table in tables.items()}

    yield "// Generated from perflat/recording/tables.py.\n#pragma once\n\n#include <stdint.h>"
    for name, value in public.items():
        if type(value) is int:
            yield f"#define {name} {value}"
        elif isinstance(value, type) and issubclass(value, Enum) and value.__members__:
            yield enum_definition(value)
    for name, fields in {**structs, **records}.items():
        members = "".join(f"    {declaration(field, field_type, structs)};\n" for field, field_type in fields)
        yield f"struct __attribute__((packed)) {name} {{\n{members}}};"
    yield "enum table {\n" + "".join(f"    TABLE_{name},\n" for name in [*tables, "COUNT"]) + "};"
    yield "#define TABLE_LAYOUTS" + "".join(
        f' \\\n    {{"{table.tag.decode()}", sizeof(struct {record_name(name)}), '
        f'{TIME_FIELD_COUNTS.get(table.fields[0][0], 0)}, "{column_widths(table.fields)}"}},'
        for name, table in tables.items()
    )


if __name__ == "__main__":
    print("\n\n".join(header(runpy.run_path(str(TABLES)))))
