"""The ELF reader and the rules for real library code, against pyelftools and objdump."""

import platform
import random
import re
import shutil
import subprocess

import pytest
from elftools.dwarf.callframe import FDE, RegisterRule
from elftools.elf.elffile import ELFFile

DWARF_NUMBERS = {"x64": {7: "sp", 6: "fp", 3: "base"}, "AArch64": {31: "sp", 29: "fp", 19: "base"}}


@pytest.fixture
def libc(builder):
    with open(builder.machine.libc(), "rb") as file:
        yield ELFFile(file)


def compile_library(builder, folder, source, *flags):
    library = folder / "library.so"
    command = [builder.machine.compiler, "-shared", "-fPIC", "-O1", *flags, "-o", library, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return library


def disassemble(builder, path, *flags):
    """Each instruction's address, size and text."""
    command = [f"{builder.machine.prefix}objdump", "-d", "-j", ".text", "--insn-width=16", *flags, path]
    lines = re.findall(r"^ *(\w+):\t([\w ]+?) *\t(.*)", subprocess.check_output(command, text=True), re.M)
    return [(int(address, 16), len(code.replace(" ", "")) // 2, text) for address, code, text in lines]


def ask_about(builder, path, addresses):
    return builder.inspect(path, [f"code {address}" for address in addresses])


def test_rules_match_pyelftools(builder, libc):
    names = DWARF_NUMBERS[libc.get_machine_arch()]
    entries = [entry for entry in libc.get_dwarf_info().EH_CFI_entries() if isinstance(entry, FDE)]
    rows = [
        (row, entry.cie["return_address_register"])
        for entry in random.Random(0).sample(entries, 600)
        for row in {row["pc"]: row for row in entry.get_decoded().table}.values()
        if row["cfa"].reg in names and row["pc"] < entry["initial_location"] + entry["address_range"]
    ]
    assert len(rows) > 1000
    answers = ask_about(builder, libc.stream.name, [row["pc"] for row, _ in rows])
    for (row, return_column), answer in zip(rows, answers, strict=True):
        if return_column in row and row[return_column].type != RegisterRule.OFFSET:
            assert answer["table"] == ("outermost" if row[return_column].type == RegisterRule.UNDEFINED else None)
            continue
        assert answer["table"]["cfa"] == [names[row["cfa"].reg], row["cfa"].offset]
        for column, name in {**names, return_column: "return"}.items():
            if name != "sp" and column not in row:
                assert answer["table"][name] == ["unchanged", 0]
            elif name != "sp" and row[column].type == RegisterRule.OFFSET:
                assert answer["table"][name] == ["cfa", row[column].arg]


def test_inferred_rules_agree_with_the_compilers_tables(builder, libc):
    """Not everywhere: some paths never return, and some of the tables for assembly are wrong."""
    text = libc.get_section_by_name(".text")["sh_addr"]
    instructions = disassemble(builder, libc.stream.name, f"--stop-address={text + 400_000}")
    addresses = [address for address, _, text in instructions if "nop" not in text and "xchg" not in text]
    answers = ask_about(builder, libc.stream.name, random.Random(0).sample(addresses, 5000))
    listed = [answer for answer in answers if isinstance(answer["table"], dict)]
    inferred = [answer for answer in listed if answer["inferred"]]
    comparable = [one for one in inferred if one["inferred"]["cfa"][0] == one["table"]["cfa"][0]]
    agreeing = [one for one in comparable if one["inferred"]["cfa"] == one["table"]["cfa"]]
    assert len(inferred) > 0.8 * len(listed) > 3000
    assert len(agreeing) > 0.99 * len(comparable) > 2000


@pytest.mark.heavy
@pytest.mark.skipif(platform.machine() != "x86_64", reason="other instructions have one size")
def test_instruction_sizes_match_objdump(host):
    instructions = disassemble(host, host.machine.libc())
    # One of each spelling, which includes the AVX2 and AVX-512 string functions.
    kinds = {(size, re.sub(r"0x\w+|\d+|[<#].*", "", text)): address for address, size, text in instructions}
    answers = ask_about(host, host.machine.libc(), kinds.values())
    assert len(kinds) > 2000
    for (size, text), answer in zip(kinds, answers, strict=True):
        if re.match(r"(notrack |bnd )?jmp +\*|hlt|ud|int", text):
            continue
        # objdump joins fwait to the instruction after it.
        assert answer["size"] == size or text.startswith(("fst", "fclex", "finit", "fsave")), text
        assert not answer["stops"], text
        assert answer["is_spin_hint"] == (text.strip() == "pause"), text


def test_spin_hints_are_recognised(builder, tmp_path):
    source = """
    #ifdef __x86_64__
    __asm__(".text; pause; nop; rdtsc; nop; nop");
    #else
    __asm__(".text; yield; wfe; isb; nop; sev");
    #endif
    """
    library = compile_library(builder, tmp_path, source, "-nostdlib")
    instructions = disassemble(builder, library)
    answers = ask_about(builder, library, [address for address, _, _ in instructions])
    hints = [text.strip() for (_, _, text), one in zip(instructions, answers, strict=True) if one["is_spin_hint"]]
    assert hints in (["pause"], ["yield", "wfe", "isb"])


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
def test_symbols_sections_and_build_id_match_pyelftools(host, tmp_path, hash_style):
    exported = [f"exported_with_a_long_name_{number}" for number in range(200)]
    source = "".join(f"int {name}[{size}];" for size, name in enumerate(exported, 1))
    source += "static volatile int private_one; int imported(void);"
    source += "int f(void) { return private_one + imported(); }"
    library = compile_library(host, tmp_path, source, f"-Wl,--hash-style={hash_style}", "-Wl,--build-id=0xc0ffee")
    with library.open("rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        ranges = {symbol.name: [symbol["st_value"], symbol["st_size"]] for symbol in symbols}
        bss = elf.get_section_by_name(".bss").header
    expected = {
        **{f"exported {name}": ranges[name] for name in exported},
        "symbol private_one": ranges["private_one"],
        "exported private_one": None,
        "symbol imported": None,
        "symbol exported_with": None,
        "section .bss": [bss["sh_addr"], bss["sh_size"]],
        "section .bs": None,
        "build_id -": "c0ffee",
    }
    assert host.inspect(library, expected) == list(expected.values())


def test_a_file_truncated_while_mapped_reads_as_empty(host, tmp_path):
    copy = shutil.copy(host.machine.libc(), tmp_path)
    before, _, after = host.inspect(copy, ["symbol qsort", "truncate -", "symbol qsort"])
    assert before is not None
    assert after is None
