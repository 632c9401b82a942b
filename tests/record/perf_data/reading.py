"""What the tests ask of a converted file."""

import subprocess

from elftools.elf.elffile import ELFFile

from perflat.analysis.query.rows import tabulate

LOAD_ADDRESS = 0x7F0000000000


def milliseconds(profile, key, column="latency_seconds", children=False):
    table = tabulate([profile], [key], children)
    return {name: round(1000 * seconds, 6) for name, seconds in zip(table[key], table[column], strict=True) if seconds}


def warning_about(profile, words):
    (warning,) = [warning for warning in profile.warnings if words in warning]
    return warning


def build_library(path, functions, build_id):
    """Returns each function's offset. Every such library has its first at the same place."""
    command = ["cc", "-shared", "-xc", "-", "-o", path, f"-Wl,--build-id=0x{build_id.hex()}"]
    source = "".join(f"int {function}(void) {{ return 1; }}" for function in functions)
    subprocess.run(command, input=source, text=True, check=True)
    with open(path, "rb") as file:
        elf = ELFFile(file)
        symbols = [elf.get_section_by_name(".symtab").get_symbol_by_name(function)[0] for function in functions]
        return [next(elf.address_offsets(symbol["st_value"])) for symbol in symbols]
