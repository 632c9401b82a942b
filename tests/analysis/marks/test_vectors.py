"""Which instructions count as packed SIMD. The bytes are the GNU assembler's."""

import math
import sys

import pytest
from pytest import approx

from perflat.analysis.query.regions import region_table
from perflat.analysis.query.vectors import SCALAR, UNKNOWN_WIDTH, UNTELLING, decoder
from tests.marked import Marked, by
from tests.synthetic import MAIN

X86 = [
    ("add rax, rbx", "4801d8", SCALAR),
    ("addsd xmm0, xmm1", "f20f58c1", SCALAR),
    ("vfmadd231ss xmm0, xmm1, xmm2", "c4e271b9c2", SCALAR),
    ("cvtsi2sd xmm0, rax", "f2480f2ac0", SCALAR),
    ("cvttsd2si rax, xmm0", "f2480f2cc0", SCALAR),
    ("ucomisd xmm0, xmm1", "660f2ec1", SCALAR),
    ("movq xmm0, rax", "66480f6ec0", SCALAR),
    ("vpextrd eax, xmm0, 1", "c4e37916c001", SCALAR),
    ("rep movsb", "f3a4", SCALAR),
    ("addps xmm0, xmm1", "0f58c1", 128),
    ("pmaxsd xmm0, xmm1", "660f383dc1", 128),
    ("movdqu xmm0, [rax]", "f30f6f00", UNTELLING),
    ("prefetcht0 [rax]", "0f1808", UNTELLING),
    ("vmovups ymm0, [rax]", "c5fc1000", 256),
    ("vfmadd231pd ymm0, ymm1, ymm2", "c4e2f5b8c2", 256),
    ("vbroadcastsd ymm0, [rax]", "c4e27d1900", 256),
    ("vcvtps2pd ymm0, xmm1", "c5fc5ac1", 256),
    ("{vex} vpdpbusd ymm0, ymm1, ymm2", "c4e27550c2", 256),
    ("vfmadd231ps zmm0, zmm1, dword bcst [rax]", "62f27558b800", 512),
    ("vpdpbusd zmm0, zmm1, zmm2", "62f2754850c2", 512),
    ("vdpbf16ps zmm0, zmm1, zmm2", "62f2764852c2", 512),
    ("tdpbf16ps tmm0, tmm1, tmm2", "c4e26a5cc1", 512),
]
ARM = [
    ("add x0, x1, x2", "2000028b", SCALAR),
    ("fadd d0, d1, d2", "2028621e", SCALAR),
    ("mov w0, v0.s[1]", "003c0c0e", SCALAR),
    ("add v0.8b, v1.8b, v2.8b", "2084220e", 64),
    ("fmla v0.4s, v1.4s, v2.s[0]", "2010824f", 128),
    ("ldp q0, q1, [x0]", "000440ad", UNTELLING),
    ("ld1 {v0.2d}, [x0]", "007c404c", 128),
    ("fmla z0.s, p0/m, z1.s, z2.s", "2000a265", UNKNOWN_WIDTH),
]


@pytest.mark.parametrize(("machine", "cases"), [("x86_64", X86), ("aarch64", ARM)])
def test_widths(machine, cases):
    width_of = decoder(machine)
    found = {text: width_of(bytes.fromhex(code).ljust(16, b"\0")) for text, code, _ in cases}
    assert found == {text: bits for text, _, bits in cases}
    assert width_of(bytes(16)) == UNTELLING


def mixed_work():
    run = Marked(100)
    worker = run.thread(101)
    run.run(MAIN, 0, 20, ["main", "libblas.so!scalar"])
    run.run(MAIN, 20, 50, ["main", "libblas.so!narrow"])
    run.run(MAIN, 50, 100, ["main", "libblas.so!barrier*"])
    run.run(worker, 50, 100, ["libblas.so!wide"], cpu=1, caller=["main"])
    for symbol, code in [
        ("scalar", "f20f58c1"),
        ("narrow", "0f58c1"),
        ("wide", "c4e2f5b8c2"),
        ("barrier*", "f390"),
    ]:
        run.instruction(symbol, code)
    run.region("all", 0, 100)
    return run.profile()


def test_the_ratio_covers_all_threads_and_no_spin():
    row = by(region_table(mixed_work()), "region")["all"]
    assert (row["vector_ratio"], row["vector_width_bits"]) == approx((0.8, (30 * 128 + 50 * 256) / 80))


def test_without_capstone_the_ratio_is_unknown(monkeypatch):
    monkeypatch.setitem(sys.modules, "capstone", None)
    assert math.isnan(by(region_table(mixed_work()), "region")["all"]["vector_ratio"])
