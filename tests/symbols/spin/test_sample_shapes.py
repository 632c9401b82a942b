"""CPUs differ in where a loop's samples land. These are counts of several shapes, on the same x86-64 code."""

import re

import pytest

from perflat.symbols.naming import add_names
from tests.symbols.recordings import build, output, recording_of, spinning_samples, to_offsets

FUNCTION = ".skip 16\n.type main, @function\nmain:\n{}\n.size main, .-main\njob: incq (%rdi)\nret\n"
LOCK = """
entry: mov $1, %edx
    jmp top
hint: pause
top: mov %edx, %eax
exchange: xchg %eax, (%rdi)
check: test %eax, %eax
    jne hint
exit: ret
"""
WORKER = """
    jmp top
poll: mov (%rsi), %rax
    test %rax, %rax
    je hint
run: call job
back: jmp top
hint: pause
top: mov (%rdx), %eax
check: test %eax, %eax
    je poll
    ret
"""
TIMED_WAIT = """
top: call *(%rbx)
    test %al, %al
    jne exit
    pause
after: mov (%rsi), %eax
skid: test %eax, %eax
    jne exit
    rdtsc
clock: cmp %rax, %r12
    ja top
exit: ret
"""
SHAPES = {
    "a held lock with a slow exchange": (LOCK, {"hint": 7, "top": 90, "exchange": 35, "check": 460}, 1),
    "a held lock with a slow pause": (LOCK, {"top": 500, "check": 100}, 1),
    "a free lock, seen on the way in": (LOCK, {"entry": 30, "top": 40, "check": 500}, 0),
    "a free lock, seen on the way out": (LOCK, {"top": 40, "check": 500, "exit": 30}, 0),
    "a free lock with few samples": (LOCK, {"top": 3, "check": 40}, 0),
    "a timed wait with a quick pause": (TIMED_WAIT, {"top": 100, "after": 30, "skid": 70, "clock": 800}, 1),
    "a worker with tiny jobs": (WORKER, {"poll": 58, "run": 18, "back": 34, "top": 61, "check": 13}, 0),
    "a worker with no jobs": (WORKER, {"poll": 58, "top": 200, "check": 250}, 1),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_verdict_holds_wherever_the_samples_land(tmp_path, shape):
    code, counts, spin_share = SHAPES[shape]
    program = build(tmp_path / "loop", FUNCTION.format(code), "-nostdlib", "-shared", language="assembler")
    labels = {name: int(address, 16) for address, name in re.findall(r"(\w+) t (\w+)", output("nm", program))}
    offsets = to_offsets(program, [labels[name] for name in counts])
    output("objcopy", *(f"--strip-symbol={name}" for name in labels if name != "main"), program)
    recording = recording_of(program, offsets, sample_counts=list(counts.values()))
    add_names(recording)

    assert spinning_samples(recording)[0].mean() == spin_share
