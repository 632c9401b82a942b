"""Our decoders against capstone, on a compiler's output and on random bytes."""

import random
import re

import capstone
import pytest
from capstone import arm64, x86

from perflat.symbols.elf import Elf
from perflat.symbols.spin import aarch64, x86_64
from perflat.symbols.spin.instruction import FLAGS, Effect, Flow
from perflat.symbols.spin.x86_64_encoding import split
from tests.symbols.recordings import build

X86_REGISTERS = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di", "8", "9", "10", "11", "12", "13", "14", "15"]


def disassembler(architecture, mode):
    engine = capstone.Cs(architecture, mode)
    engine.detail = True
    return engine


def libc_windows(tmp_path, compiler, engine, count):
    """Instructions from all over a static libc, which has vector code of every generation."""
    path = build(tmp_path / "static", "int main(void) {}", "-static", compiler=compiler)
    with Elf.parse(open(path, "rb")) as elf:
        text = elf.contents(b".text")
    engine.skipdata = True
    starts = [start for start, _, name, _ in engine.disasm_lite(text, 0) if name != ".byte"]
    engine.skipdata = False
    return [text[start : start + 16] for start in random.Random(0).sample(starts, count)]


def decoded_by_both(engine, module, windows):
    for code in windows:
        theirs = next(engine.disasm(code, 0x1000, 1), None)
        ours = module.decode(code, 0x1000, lambda: False)
        if theirs and ours and ours.effect is not Effect.YIELD:
            yield theirs, ours


def x86_number(name):
    if name[1:].rstrip("bwd") in X86_REGISTERS[8:]:
        return int(name[1:].rstrip("bwd"))
    if name[1:3] == "mm":
        return x86_64.XMM0 + int(name[3:])
    return next(n for n, stem in enumerate(X86_REGISTERS) if stem in name or name in (stem[0] + "l", stem[0] + "h"))


def test_x86_64_agrees_with_capstone(tmp_path):
    engine = disassembler(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    chance = random.Random(1)
    starts = [b"", b"\x48", b"\x0f", b"\x4c\x0f", b"\x66\x0f", b"\xc5", b"\xf0"]
    windows = [chance.choice(starts) + chance.randbytes(15) for _ in range(8000)]
    real = libc_windows(tmp_path, "cc", engine, 8000)
    assert all(split(code) for code in real)
    quiet_count = 0
    for theirs, ours in decoded_by_both(engine, x86_64, windows + real):
        text = f"{theirs.bytes.hex()} {theirs.mnemonic} {theirs.op_str}"
        has_odd_prefix = theirs.bytes[0] == 0x66 and ours.flow is not Flow.NEXT  # Vendors differ.
        if (
            has_odd_prefix
            or theirs.mnemonic in ("ud0", "ud1", "extrq", "insertq")
            or "cr" in theirs.op_str
            or "dr" in theirs.op_str
        ):
            continue
        assert ours.size_bytes == theirs.size, text
        if ours.target and not ours.through_slot:
            assert ours.target == theirs.operands[0].imm % 2**64 or ours.target == theirs.operands[0].imm, text
        if ours.effect is not Effect.NONE or ours.flow is not Flow.NEXT or not theirs.operands:
            continue
        quiet_count += 1
        target, written = theirs.operands[0], {assignment.target for assignment in ours.assignments}
        only_reads = theirs.mnemonic.split()[-1].startswith(
            (
                "cmp",
                "test",
                "bt",
                "push",
                "nop",
                "prefetch",
                "bnd",
                "mul",
                "div",
                "idiv",
                "rdssp",
                "cldemote",
                "umonitor",
            )
        ) or (theirs.mnemonic == "imul" and len(theirs.operands) == 1)
        if target.type == x86.X86_OP_MEM and not only_reads:
            assert theirs.reg_name(target.mem.base) in ("rsp", "esp"), text
            assert theirs.reg_name(target.mem.index) in (None, "riz", "eiz"), text
        elif target.type == x86.X86_OP_REG and not only_reads and not re.search(r"\bmm\d", theirs.op_str):
            assert written - {FLAGS} == {x86_number(theirs.reg_name(target.reg))}, text
    assert quiet_count > 4000


@pytest.mark.heavy
def test_aarch64_agrees_with_capstone(tmp_path):
    engine = disassembler(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    quiet_count = 0
    for theirs, ours in decoded_by_both(
        engine, aarch64, libc_windows(tmp_path, "aarch64-linux-gnu-gcc", engine, 10_000)
    ):
        text = f"{theirs.mnemonic} {theirs.op_str}"
        if ours.target:
            assert ours.target % 2**64 == theirs.operands[-1].imm % 2**64, text
        elif ours.effect is Effect.NONE and theirs.operands and theirs.operands[0].type == arm64.ARM64_OP_REG:
            quiet_count += 1
            written = {assignment.target for assignment in ours.assignments}
            first = theirs.reg_name(theirs.operands[0].reg).replace("fp", "x29").replace("lr", "x30")
            if theirs.mnemonic.startswith("st"):
                assert "[sp" in theirs.op_str, text
            elif theirs.mnemonic in ("cmp", "cmn", "tst", "ccmp", "ccmn"):
                assert written == {FLAGS}, text
            elif first[1:].isdigit():
                assert first[0] in "xw" and int(first[1:]) in written, text
    assert quiet_count > 4000


@pytest.mark.parametrize(
    ("module", "code", "effect"),
    [
        (x86_64, "f390", Effect.PAUSE),
        (x86_64, "660faef1", Effect.PAUSE),  # tpause
        (x86_64, "b8180000000f05", Effect.YIELD),
        (x86_64, "b8190000000f05", Effect.NONE),
        (x86_64, "90", Effect.NONE),
        (aarch64, "3f2003d5", Effect.PAUSE),  # yield
        (aarch64, "5f2003d5", Effect.PAUSE),  # wfe
        (aarch64, "df3f03d5", Effect.PAUSE),  # isb
        (aarch64, "880f80d2010000d4", Effect.YIELD),
        (aarch64, "1f2003d5", Effect.NONE),  # nop
    ],
)
def test_a_sample_just_after_a_hint_counts_as_at_it(module, code, effect):
    assert module.hint_at(bytes.fromhex(code), bytes(8)) is effect
